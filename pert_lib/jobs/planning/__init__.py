"""`plan_for`: estimates a pre-training run's memory and time on a TPU, without needing one."""
