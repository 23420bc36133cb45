"""Scoring predictions against references, and comparing networks."""
