"""A GPU's kernel for dropout, residual and norm against the plain model. It is interpreted."""

import functools

import jax
import keras
import numpy as np
import pytest

import modeling
from pert_lib.training.on_jax import residual_norm

FUSED = modeling.Kernels(
    residual_norm=functools.partial(residual_norm.add_and_normalize, interpret=True)
)


@pytest.mark.parametrize(
    ("width", "shape", "seed"),
    [(24, (3, 23), (1, 2)), (520, (2, 16), None)],
)
def test_the_states_and_every_gradient_are_the_plain_ones(width, shape, seed):
    config = modeling.BertConfig(50, width, 1, 2, 32)
    encoder, rng = modeling.BertModel(config), np.random.default_rng(0)
    # Biases start at 0 and gains at 1, which would hide a kernel that left them out.
    values = [x.numpy() + rng.normal(0, 0.1, x.shape).astype("float32") for x in encoder.weights]
    inputs = {"input_ids": rng.integers(0, 50, shape, "int32")}
    upstream = rng.normal(size=(*shape, width)).astype("float32")

    def states(values):
        with keras.StatelessScope(list(zip(encoder.weights, values, strict=True))):
            return encoder.encode(inputs, seed and jax.numpy.array(seed))[-1]

    def results(kernels):
        @jax.jit
        def run(values):
            output, backward = jax.vjp(states, values)
            return [output, *backward(upstream)[0]]

        encoder.kernels = kernels
        return run(values)

    for found, wanted in zip(results(FUSED), results(modeling.Kernels()), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-5 * max(1, np.abs(wanted).max()))
