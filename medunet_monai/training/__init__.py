"""The parts of a training run that the configs wire together."""
