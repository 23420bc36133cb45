"""Handing a bundle on: what may leave, and as which kind of file."""
