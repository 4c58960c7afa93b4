"""Compares models, or flags, on the user's own data. `job` has the steps, from the top."""
