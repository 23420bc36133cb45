"""The training sets of the shipped weights. `ship_weights.py` puts these parts together."""
