"""Runs a trained model over features. `predictor.Predictor` is the one way to do that.

Its two subclasses only form the batches. `on_devices` gives them the one fixed shape that a TPU
needs. `by_length` builds no input pipeline, which takes longer than a few texts take to run.
"""
