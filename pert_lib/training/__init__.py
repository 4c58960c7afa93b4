"""Devices, batching, the training step and loop, and the folder that a run writes to."""
