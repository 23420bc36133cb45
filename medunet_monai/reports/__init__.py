"""Everything that a batch prediction writes, and the figures of a training run."""
