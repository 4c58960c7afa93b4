"""What the readers of corpora and of task data have in common."""
