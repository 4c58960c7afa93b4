"""Runs a trained model over features. All prediction goes through `predictor.Predictor`.

Its two subclasses differ only in how they form batches. `on_devices` gives every batch one fixed
shape, as a TPU needs. `by_length` feeds NumPy arrays directly, since building an input pipeline
takes longer than running a few texts.
"""
