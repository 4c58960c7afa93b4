"""Every other form of attention against the plain one. The kernels are interpreted."""

import dataclasses
import functools

import jax
import numpy as np
import pytest

import modeling
from pert_lib.training import lean
from pert_lib.training.on_jax import flash

FORMS = {
    "lean": lean.attend,
    "lean, for a CPU": functools.partial(lean.attend, compact=False),
    "TPU": functools.partial(flash.attend, flash.INTERPRETED),
    "GPU": functools.partial(flash.attend, dataclasses.replace(flash.GPU, interpret=True)),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("length", "size", "marks", "rate"),
    [(24, 8, "input_mask", 0.0), (128, 64, "input_mask", 0.1), (330, 12, "document_ids", 0.4)],
)
def test_the_context_and_its_gradient_are_the_plain_ones(form, length, size, marks, rate):
    rng = np.random.default_rng(0)
    projected = rng.normal(0, 2 / size**0.5, (2, length, 3, 2, size)).astype("float32")
    upstream = rng.normal(size=(2, length, 2, size)).astype("float32")
    documents = -np.sort(-rng.integers(0, 4, (2, length), "int32"))
    groups = modeling.attention_groups({"input_ids": documents, marks: documents})
    shape, seed = (2, 2, length, length), jax.numpy.array([1, 2])
    mask = modeling.DropoutMask.draw(shape, rate, seed, "site") if rate else None

    @functools.partial(jax.jit, static_argnums=0)
    def results(attend):
        context, backward = jax.vjp(lambda x: attend(x, groups, mask), projected)
        return context, *backward(upstream)

    for found, wanted in zip(results(FORMS[form]), results(modeling.attend), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-5)
