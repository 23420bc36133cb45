"""Segmenting whole scans, a few slices at a time."""
