"""The tokenizer inside a SavedModel, against the one in Python and against the original's ids."""

import functools
import json
import random

import numpy as np
import pytest
import tensorflow as tf

import tokenization
from pert_lib.jobs.export import graph_rows
from pert_lib.jobs.export.graph_tokenizer import GraphTokenizer
from pert_lib.tasks.features import Features, Setup
from pert_lib.text.word_piece_vocabulary import WordPieceVocabulary
from tests import support

AWKWARD = [
    *"abSΣΣσİéª研究，。'.#1 \t\n",
    *"\u2028\u200b\x00\x01\x02\u0301\u02b0\ufffd\uffff≠한\uf900\U00020000\U0002b820\ue000😀",
    *("the", "ing", "of OX", "<E>", "é" * 100, "a" * 100),
]
EXTRA = ["σ", "##σ", "ς", "##ς", "S", "é", "##é", "#", "=", "ᄒ", "##ᅡ", "##ᆫ", "<E>", "of ox"]
KEPT = {"special_tokens": ("S", "<E>", "#"), "added_tokens": ("é", "ᄒ", "研", "of ox")}
KEPT["whole_words"] = ("a", "the")
RULES = [
    (True, {}),
    (True, KEPT),
    (False, {"strip_accents": True, "tokenize_chinese_chars": False, **KEPT}),
]


def by_text(tokenizer, texts):
    """Ids, starts and ends."""
    tokens, splits = tokenizer.tokenize(tf.constant(texts))
    return [[row.tolist() for row in np.split(x.numpy(), splits.numpy()[1:-1])] for x in tokens]


def in_python(tokenizer, texts):
    found = tokenizer.encode_batch(texts, offsets=True)
    return [[row.tolist() for row in found.rows(x)] for x in (found.ids, found.starts, found.ends)]


def awkward_vocabulary(do_lower_case, rules):
    tokens = dict.fromkeys([*support.VOCAB.read_text().split(), *EXTRA])
    return WordPieceVocabulary(tuple(tokens), do_lower_case, tokenization.Rules(**rules))


def awkward_texts():
    rng = random.Random(0)
    texts = ["".join(rng.choices(AWKWARD, k=rng.randint(0, 10))) for _ in range(2000)]
    return [*texts, "a" * 200, "é" * 200, "a" * 201]


@pytest.mark.parametrize(("do_lower_case", "rules"), RULES)
def test_awkward_texts_get_the_ids_and_offsets_of_python(do_lower_case, rules):
    tokenizer, texts = awkward_vocabulary(do_lower_case, rules).tokenizer, awkward_texts()
    assert by_text(GraphTokenizer(tokenizer), texts) == in_python(tokenizer, texts)


def test_invalid_utf8_is_dropped_as_in_python():
    tokenizer, rng = tokenization.FullTokenizer(str(support.VOCAB)), random.Random(0)
    parts = [
        b"a",
        b"b ",
        "研".encode(),
        *(bytes([x]) for x in b"\x80\xa0\xbf\xc0\xc3\xe7\xed\xf0\xf4\xff"),
    ]
    texts = [b"".join(rng.choices(parts, k=rng.randint(1, 8))) for _ in range(2000)]
    decoded = list(map(tokenization.convert_to_unicode, texts))
    assert by_text(GraphTokenizer(tokenizer), texts) == in_python(tokenizer, decoded)


@pytest.mark.slow
def test_every_case_matches_the_original(from_hub):
    @functools.cache
    def tokenizer_for(name, do_lower_case):
        path = from_hub(f"google-bert/{name}")
        return GraphTokenizer(tokenization.FullTokenizer(path, do_lower_case))

    lines = (support.ROOT / "tests/fixtures/tokenization_cases.jsonl").read_text().splitlines()
    for case in map(json.loads, lines):
        ids, *_ = by_text(tokenizer_for(case["vocab"], case["do_lower_case"]), [case["text"]])
        assert ids == [case["ids"]], case["text"]


@pytest.mark.parametrize("way", ["head", "tail", "head_tail", "windows"])
def test_long_texts_and_pairs_are_cut_as_in_training(way):
    vocabulary, rng = WordPieceVocabulary.read(str(support.VOCAB)), random.Random(0)
    sizes = (0, 1, 5, 6, 7, 13, 14, 15, 40, 157)
    pairs = [[" ".join(rng.choices("abcdefg", k=k)) for k in (a, b)] for a in sizes for b in sizes]
    features = Features(Setup(vocabulary, 16))
    features.add_texts(pairs, way)

    texts = tf.unstack(tf.constant(pairs), axis=1)
    rows = graph_rows.lay_out(
        GraphTokenizer(vocabulary.tokenizer), vocabulary.special, *texts, 16, way
    )
    ids, mask, segments = (
        rows.inputs[x].numpy() for x in ("input_ids", "input_mask", "segment_ids")
    )
    assert [row[real == 1].tolist() for row, real in zip(ids, mask, strict=True)] == [
        row.tolist() for row in features.ids
    ]
    assert (mask - segments).sum(1).tolist() == features.first_lengths
    assert rows.owners.numpy().tolist() == features.origins
    assert rows.is_cut.numpy().sum() == features.too_long
