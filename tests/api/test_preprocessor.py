import json
import random

import keras
import numpy as np
import pytest
import tensorflow as tf

from pert_lib import api
from pert_lib.jobs.preprocessor import Preprocessor
from pert_lib.tasks.features import Features, Setup
from pert_lib.text.word_piece_vocabulary import WordPieceVocabulary
from tests import support
from tests.jobs.test_graph_tokenizer import RULES, awkward_texts, awkward_vocabulary


def unpadded(inputs, name="input_ids"):
    pairs = zip(inputs[name].numpy(), inputs["input_mask"].numpy(), strict=True)
    return [row[real == 1].tolist() for row, real in pairs]


@pytest.mark.parametrize(("do_lower_case", "rules"), RULES)
def test_awkward_texts_get_the_ids_of_python(do_lower_case, rules):
    vocabulary, texts = awkward_vocabulary(do_lower_case, rules), awkward_texts()
    found = [ids[1:-1] for ids in unpadded(Preprocessor(vocabulary, 1024)(texts))]
    assert found == [row.tolist() for row in vocabulary.tokenizer.encode_batch(texts).rows()]


@pytest.mark.slow
def test_every_case_matches_the_original(from_hub):
    lines = (support.ROOT / "tests/fixtures/tokenization_cases.jsonl").read_text().splitlines()
    cases = list(map(json.loads, lines))
    for name, lowers in {(x["vocab"], x["do_lower_case"]) for x in cases}:
        own = [x for x in cases if (x["vocab"], x["do_lower_case"]) == (name, lowers)]
        layer = Preprocessor(WordPieceVocabulary.read(from_hub(f"google-bert/{name}"), lowers), 512)
        found = unpadded(layer([x["text"] for x in own]))
        assert [ids[1:-1] for ids in found] == [x["ids"] for x in own]


def test_pairs_are_cut_as_in_training():
    vocabulary, rng = WordPieceVocabulary.read(str(support.VOCAB)), random.Random(0)
    sizes = (0, 1, 5, 6, 7, 13, 14, 15, 40)
    pairs = [[" ".join(rng.choices("abcdefg", k=k)) for k in (a, b)] for a in sizes for b in sizes]
    (features := Features(Setup(vocabulary, 16))).add_texts(pairs)
    dataset = tf.data.Dataset.from_tensor_slices(tuple(map(list, zip(*pairs, strict=True))))
    layer = Preprocessor(vocabulary, 16)
    for batches in (dataset.batch(100).map(layer), dataset.map(layer).batch(100)):
        inputs = next(iter(batches))
        assert unpadded(inputs) == [row.tolist() for row in features.ids]
        assert [x.count(0) for x in unpadded(inputs, "segment_ids")] == features.first_lengths
    assert layer([])["input_ids"].shape == (0, 16)


def test_a_keras_model_learns_from_strings_and_is_saved(tmp_path):
    loaded = api.load(support.CHECKPOINT, max_seq_length=8, keep_tokens=["[MASK]"])
    texts = keras.Input((), dtype="string")
    states = loaded.encoder(loaded.preprocessor(texts))["sequence_output"]
    model = keras.Model(texts, keras.layers.Dense(1)(first := states[:, 0]))
    strings = tf.constant(["The CAT", "an ox[MASK]"])
    wanted = loaded.embed(["The CAT", "an ox[MASK]"], "cls")
    np.testing.assert_allclose(keras.Model(texts, first)(strings), wanted, atol=1e-5)
    model.compile(keras.optimizers.Adam(1e-3), "mse")
    losses = model.fit(strings, np.array([1.0, -1.0]), epochs=10, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    model.save(tmp_path / "mine.keras")
    again = keras.models.load_model(tmp_path / "mine.keras")
    np.testing.assert_array_equal(again(strings), model(strings))
