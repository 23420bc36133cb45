"""The bundle format: its layout, and reading and writing its plan, weights, metadata and card."""
