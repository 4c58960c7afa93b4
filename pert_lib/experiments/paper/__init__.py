"""Reproduces the tables of the paper. Start reading at `job.run`."""
