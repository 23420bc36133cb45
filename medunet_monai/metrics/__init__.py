"""Measures of agreement between two label maps, on numpy and scipy alone."""
