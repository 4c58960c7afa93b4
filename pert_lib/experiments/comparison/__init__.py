"""Compares models, or flags, on the user's own data. Start reading at `job.run`."""
