"""The training step, batches, and the choice of device and precision, without file access."""
