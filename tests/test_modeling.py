import keras
import numpy as np
import pytest
import scipy.special
import tensorflow as tf

import modeling
import optimization
from objectives import MaskedLM, PerLM
from pert_lib.checkpoints import bundle, loading, sources
from pert_lib.training.on_tensorflow import devices
from pert_lib.training.on_tensorflow.trainer import Trainer
from pert_lib.training.update import Schedule
from tests import support

EXPECTED = dict(support.expected())
BATCH = {name: tf.constant(x.reshape(4, -1)) for name, x in list(EXPECTED.items())[:7]}
INPUTS = {name: BATCH[name] for name in ("input_ids", "input_mask", "segment_ids")}
SOURCE = sources.open_source(str(support.CHECKPOINT))


def loaded(layer):
    loading.assign(SOURCE, layer)
    return layer


def test_encoder_outputs_match_the_original():
    outputs = loaded(modeling.BertModel(SOURCE.config))(INPUTS)
    real = EXPECTED["input_mask"] > 0
    states = outputs["sequence_output"].numpy()
    np.testing.assert_allclose(states[real], EXPECTED["sequence_output"][real], rtol=0, atol=1e-5)
    np.testing.assert_allclose(
        outputs["pooled_output"], EXPECTED["pooled_output"], rtol=0, atol=1e-5
    )


def test_losses_match_the_original():
    model = loaded(MaskedLM(SOURCE.config))
    metrics = model.means(model.measure(BATCH, None, ()).numpy(), ())
    for name in ("masked_lm_loss", "next_sentence_loss"):
        assert metrics[name] == pytest.approx(EXPECTED[name], abs=1e-5)


def test_ten_updates_match_the_original():
    model = loaded(MaskedLM(SOURCE.config))
    schedule = Schedule(4, 1, 1e-2, 10, 3, 0.01, 0)
    trainer = Trainer(
        model, schedule, devices.single(), lambda _: tf.data.Dataset.from_tensors(BATCH)
    )
    losses = [model.means(trainer.train(1).sums, model.losses_at(0))["loss"] for _ in range(10)]
    np.testing.assert_allclose(losses, EXPECTED["loss_before_each_step"], rtol=0, atol=1e-4)
    ours, theirs = trainer.snapshot(), bundle.read(str(support.REFERENCE / "model.ckpt-10"), True)
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=0, atol=1e-4, err_msg=name)


def test_the_optimizer_follows_the_same_path_through_the_keras_interface():
    model = loaded(MaskedLM(SOURCE.config))
    optimizer, losses = optimization.create_optimizer(1e-2, 10, 3), []
    for _ in range(5):
        with tf.GradientTape() as tape:
            sums = model.measure(BATCH, None, ())
            losses.append(sums[0, 0] / sums[0, 1] + sums[2, 0] / sums[2, 1])
        optimizer.apply(tape.gradient(losses[-1], model.weights), model.weights)
    np.testing.assert_allclose(losses, EXPECTED["loss_before_each_step"][:5], rtol=0, atol=1e-4)


def test_bias_correction_makes_a_steady_gradient_move_at_the_rate():
    weight = keras.Variable([0.0])
    optimizer = optimization.create_optimizer(0.1, 10**9, 0, 0.0, bias_correction=True)
    for _ in range(5):
        optimizer.apply([tf.constant([0.5])], [weight])
    assert weight.numpy()[0] == pytest.approx(-0.5, abs=1e-3)


def test_a_flat_rate_decays_only_over_its_last_share():
    schedule = optimization.WarmupLinearDecay(2.0, 100, 10, decay_proportion=0.4)
    rates = [float(schedule(step)) for step in (0, 5, 10, 60, 80, 100)]
    assert rates == pytest.approx([0, 1, 2, 2, 1, 0])


@pytest.mark.parametrize("shape", [(16, 48), (48, 16)])
def test_muons_update_has_the_gradients_singular_vectors_and_even_singular_values(shape):
    gradient = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    gradient *= np.geomspace(1, 0.1, shape[1], dtype=np.float32)
    left, _, right = np.linalg.svd(gradient, full_matrices=False)
    in_their_basis = left.T @ np.asarray(optimization.orthogonalize(gradient)) @ right.T
    values = np.diag(in_their_basis)
    np.testing.assert_allclose(in_their_basis, np.diag(values), atol=1e-4)
    assert values.min() > 0.65 and values.max() < 1.25


def test_muons_update_in_bfloat16_is_near_that_in_float32():
    gradient = keras.ops.array(np.random.default_rng(0).normal(size=(16, 48)), "float32")
    rough, exact = (optimization.orthogonalize(gradient, x) for x in ("bfloat16", "float32"))
    assert rough.dtype == exact.dtype
    assert 0 < np.linalg.norm(rough - exact) < 0.1 * np.linalg.norm(exact)


def test_perlm_head_is_the_papers_formula():
    rng = np.random.default_rng(0)
    head = modeling.PerLMHead(SOURCE.config)
    for variable in head.weights:
        variable.assign(rng.normal(size=variable.shape) / 3)
    w = {k.split("/")[-1]: v.numpy() for k, v in modeling.named_variables(head).items()}
    states, positions = EXPECTED["sequence_output"], EXPECTED["masked_lm_positions"]

    x = np.take_along_axis(states, positions[:, :, None], 1) @ w["kernel"] + w["bias"]
    x = x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
    x = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True) * w["gamma"] + w["beta"]
    logits = x @ states.transpose(0, 2, 1) + w["output_bias"][:16]
    wanted = scipy.special.softmax(np.where(EXPECTED["input_mask"][:, None], logits, -np.inf), -1)

    found = tf.nn.softmax(head(tf.constant(states), tf.constant(positions), INPUTS))
    np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-5)


def test_a_fresh_perlm_head_starts_near_a_uniform_guess():
    model = PerLM(modeling.BertConfig(96, 256, 1, 4, 64))
    logits = model.position_head(
        model.encoder.encode(INPUTS)[-1], BATCH["masked_lm_positions"], INPUTS
    )
    assert logits.numpy()[0, :, :8].std() < 1.5


def test_dropout_is_unbiased_independent_and_repeatable():
    def masks(seeds, site="a"):
        return np.array(
            [modeling.dropout(tf.ones((64, 96)), 0.1, tf.constant(s), site) for s in seeds]
        )

    drawn = masks([[7, step] for step in range(100)])
    assert drawn.mean() == pytest.approx(1, abs=0.002)
    dropped = drawn == 0
    others = (
        masks([[8, step] for step in range(100)]),
        masks([[7, step] for step in range(100)], "b"),
    )
    neighbours = [np.roll(dropped, 1, axis) for axis in range(3)] + [other == 0 for other in others]
    for other in neighbours:
        assert (dropped & other).mean() == pytest.approx(0.01, abs=0.001)
    for axis, size in enumerate(dropped.shape):
        assert dropped.mean(axis).std() == pytest.approx(0.3 / size**0.5, rel=0.1)
    np.testing.assert_array_equal(drawn[:1], masks([[7, 0]]))


def test_a_seed_draws_the_masks_of_the_first_release():
    dropped = modeling.dropout(tf.ones((3, 2, 5, 7)), 0.5, tf.constant([9, 4]), "site").numpy() == 0
    assert (
        np.packbits(dropped).tobytes().hex()
        == "3260a579e2e4c159d1be913e48904709236491324aebf6d965da00"
    )


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16"])
def test_mixed_precision_keeps_weights_softmax_and_loss_in_float32(policy):
    model = loaded(MaskedLM(SOURCE.config, dtype=policy))
    measure = tf.function(lambda: model.measure(BATCH, None, ()), autograph=False)
    operations = measure.get_concrete_function().graph.get_operations()
    types = {
        kind: {op.outputs[0].dtype.name for op in operations if kind in op.type}
        for kind in ("Softmax", "MatMul")
    }
    assert types == {"Softmax": {"float32"}, "MatMul": {policy.removeprefix("mixed_")}}
    assert {variable.dtype for variable in model.weights} == {"float32"}
    loss = model.means(measure().numpy(), ())["masked_lm_loss"]
    assert loss == pytest.approx(EXPECTED["masked_lm_loss"], abs=0.05)


def test_the_encoder_trains_saves_and_reloads_inside_a_keras_model(tmp_path):
    config = modeling.BertConfig.from_json_file(
        support.config_with(tmp_path, hidden_dropout_prob=0.1)
    )
    inputs = {name: keras.Input((None,), dtype="int32", name=name) for name in INPUTS}
    pooled = loaded(modeling.BertModel(config))(inputs)["pooled_output"]
    head = keras.layers.Dense(1, kernel_initializer=keras.initializers.GlorotUniform(seed=0))
    model = keras.Model(inputs, head(pooled))
    assert not np.allclose(model(INPUTS, training=True), model(INPUTS, training=True))
    model.compile(optimization.create_optimizer(1e-3, 100, 0), "mse")
    losses = model.fit(INPUTS, np.arange(4.0), epochs=8, shuffle=False, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    model.save(tmp_path / "model.keras")
    np.testing.assert_array_equal(
        keras.saving.load_model(tmp_path / "model.keras")(INPUTS), model(INPUTS)
    )
