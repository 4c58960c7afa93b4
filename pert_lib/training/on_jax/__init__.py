"""The JAX back end. Nothing here imports TensorFlow."""
