"""`plan_for`: what a pre-training run asks of a TPU, found without one."""
