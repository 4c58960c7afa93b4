"""A CPU's shortcuts against the plain forms in `modeling.py`."""

import gc
import weakref

import numpy as np
import pytest
import tensorflow as tf

import modeling
from pert_lib.training.on_tensorflow import devices, on_cpu
from tests import steps

CONFIG = modeling.BertConfig(50, 8, 2, 2, 1024, initializer_range=0.2)
DOCUMENTS = np.array([[1, 1, 1, 2, 2] + [0] * 5, [3] * 9 + [0], [0] * 10], np.int32)


def loss_and_gradient(model, batch, kernels):
    model.encoder.kernels = kernels
    with tf.GradientTape() as tape:
        sums = model.measure(batch, tf.constant([1, 2]), model.losses_at(0))
        loss = tf.reduce_sum(sums[:, 0])
    found = tape.gradient(loss, [x.value for x in model.trainable_weights])
    return sums.numpy(), np.hstack(
        [np.ravel(tf.convert_to_tensor(x)) for x in found if x is not None]
    )


@pytest.mark.parametrize("kind", steps.KINDS)
def test_the_shortcuts_keep_the_loss_and_the_gradient_with_dropout(kind):
    rng, batch = np.random.default_rng(0), steps.batch_of(kind, *DOCUMENTS.shape)
    for name, x in batch.items():
        x[...] = 1 if "weights" in name else rng.integers(0, 50 if "ids" in name else 2, x.shape)
    batch["segment_ids"] %= 2
    if "perlm_positions" in batch:
        batch["perlm_positions"][...] = np.arange(9)
    batch["input_mask"][...] = DOCUMENTS > 0
    if "document_ids" in batch:
        batch["document_ids"] = DOCUMENTS
    if "starts" in batch:
        batch["starts"][...], batch["lengths"][...] = [0, 3, 10] * 2, [3, 2, 9] * 2
    if kind == "tagging":
        batch["targets"][np.arange(10) >= batch["lengths"][:, None]] = -1
    model, batch = (
        steps.model_of(kind, CONFIG, "float32"),
        tf.nest.map_structure(tf.constant, batch),
    )
    plain = loss_and_gradient(model, batch, modeling.Kernels())
    for ours, wanted in zip(loss_and_gradient(model, batch, on_cpu.KERNELS), plain, strict=True):
        assert np.linalg.norm(ours - wanted) < 1e-5 * np.linalg.norm(wanted)


@pytest.mark.parametrize("dtype", [tf.float32, tf.bfloat16, tf.float16])
@pytest.mark.parametrize("mask", [DOCUMENTS > 0, DOCUMENTS < 0])
def test_only_tokens_are_computed_even_if_a_replica_has_none(mask, dtype):
    def double(x):
        rows.append(len(x))
        return x @ (2 * tf.eye(4, dtype=dtype))

    rows, x = [], tf.ones([*mask.shape, 4], dtype)
    inputs = {"starts": None, "input_mask": tf.cast(mask, tf.int32)}
    at = on_cpu.KERNELS.positionwise(inputs, False)
    np.testing.assert_array_equal(at(double, x), 2 * x.numpy() * mask[..., None])
    assert rows == [mask.sum()]


@pytest.mark.parametrize(("tokens", "computed"), [(0, 0), (5, 32), (32, 32), (33, 64), (65, 70)])
def test_training_rounds_the_tokens_up_so_that_few_shapes_are_compiled(tokens, computed):
    mask = np.random.default_rng(0).permutation(70).reshape(7, 10) < tokens
    inputs = {"starts": None, "input_mask": tf.cast(mask, tf.int32)}
    found = on_cpu.KERNELS.positionwise(inputs, True)(tf.identity, tf.ones([7, 10, 1]))[..., 0]
    assert found.numpy().sum() == computed
    assert found.numpy()[mask].all()


@pytest.mark.parametrize("dtype", [tf.float32, tf.bfloat16])
def test_the_compiled_activation_is_right_in_a_graph_and_lets_the_graph_go(dtype):
    def with_slope(function, x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            result = function(x)
        return tf.cast([result, tape.gradient(result, x)], tf.float32)

    def wide(x):
        return tf.cast(modeling.gelu(tf.cast(x, tf.float32)), x.dtype)

    x = tf.cast(tf.linspace(-6.0, 6.0, 1024)[None], dtype)
    compiled = on_cpu.KERNELS.compile_activation(wide)
    step = tf.function(lambda x: with_slope(compiled, x), autograph=False)
    rounding = 2**-7 if dtype == tf.bfloat16 else 0
    np.testing.assert_allclose(step(x), with_slope(wide, x), rtol=rounding, atol=1e-5)
    graph = weakref.ref(step.get_concrete_function(x).graph)
    del step
    gc.collect()
    assert graph() is None


def test_a_label_far_behind_has_its_loss_and_a_tie_goes_to_the_first():
    losses, best = on_cpu.KERNELS.loss_and_prediction(
        tf.constant([[500.0, 0], [3, 3]]), tf.constant([1, 1])
    )
    np.testing.assert_allclose(losses, [500, np.log(2)], rtol=1e-6)
    assert best.numpy().tolist() == [0, 0]


@pytest.mark.parametrize(("platform", "use_xla"), [("cpu", False), ("cpu", True), ("gpu", False)])
def test_a_compiler_and_a_gpu_keep_their_fixed_shapes(platform, use_xla):
    found = devices.Devices(tf.distribute.get_strategy(), use_xla=use_xla, platform=platform)
    at = found.kernels(False).positionwise({"starts": None, "input_mask": tf.ones([1, 1])}, True)
    assert (at is modeling.everywhere) == (use_xla or platform == "gpu")


def test_grading_lets_the_steps_graph_go():
    step = tf.function(lambda *x: on_cpu.KERNELS.loss_and_prediction(*x), autograph=False)
    graph = weakref.ref(step.get_concrete_function(tf.ones([1, 2]), tf.constant([1])).graph)
    del step
    gc.collect()
    assert graph() is None
