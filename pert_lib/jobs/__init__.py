"""Whole jobs: they wire together the data, the models and the training below them."""
