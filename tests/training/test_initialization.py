"""The starts of a model with random weights."""

import collections
import itertools

import numpy as np
import pytest
from scipy import sparse

import create_pretraining_data
import modeling
from pert_lib.data.records import cooccurrence, inspection, stream
from pert_lib.training import initialization
from tests import support


@pytest.mark.parametrize(("width", "heads"), [(128, 4), (128, 2), (256, 8)])
def test_each_head_starts_on_its_own_neighbour_throughout_a_long_row(width, heads):
    encoder = modeling.BertModel(modeling.BertConfig(500, width, 2, heads, 4 * width))
    initialization.init_local_attention(encoder)
    ids, places = np.random.default_rng(0).integers(500, size=(1, 512)), np.arange(512)
    states = encoder.embeddings(ids, 0 * ids, places[None], seed=None)

    query, key, _ = encoder.encoder_layers[0].attention.parts
    queries, keys = (np.reshape(dense(states), (512, heads, -1)) for dense in (query, key))
    offsets = np.einsum("iad,jad->aij", queries, keys).argmax(-1) - places
    for of_head, wanted in zip(offsets, itertools.cycle((-1, 1, -2, 2))):
        assert np.mean(of_head == wanted) > 0.95


@pytest.mark.parametrize("objective", ["perlm", "mlm_no_nsp"])
def test_pairs_are_counted_in_the_original_order_and_within_documents(objective, tmp_path):
    lines = ["the cat is in bed", "a ox is in the bed", "sing"] * 20
    (text := tmp_path / "text").write_text("\n\n".join(lines))
    flags = {"input_file": text, "output_file": tmp_path / "records", "vocab_file": support.VOCAB}
    flags |= {"objective": objective, "pack_sequences": True, "max_seq_length": 32}
    support.run(create_pretraining_data, **flags, dupe_factor=1, masked_lm_prob=0.5, num_workers=1)
    records = inspection.inspect(str(tmp_path / "records"), "input_file", {})
    vocabulary = records.vocabulary()
    tokens = np.array(vocabulary.tokens)

    pairs = cooccurrence.count_pairs(stream.sample(records, seed=0), len(tokens)).tocoo()
    cells = zip(tokens[pairs.row], tokens[pairs.col], strict=True)
    found = dict(zip(cells, pairs.data, strict=True))
    written = [vocabulary.tokenizer.tokenize(line) for line in lines]
    wanted = collections.Counter(pair for x in written for pair in itertools.pairwise(x))
    of_text = {pair: count for pair, count in found.items() if "[" not in "".join(pair)}
    assert of_text.keys() == wanted.keys()
    assert all(count <= wanted[pair] for pair, count in of_text.items())
    assert ("[SEP]", "[CLS]") not in found


def test_tokens_with_the_same_neighbours_on_the_same_side_get_the_same_vector():
    pairs = np.zeros((9, 9))
    pairs[0, [1, 2]] = pairs[[1, 2], 3] = 50  # 1 and 2 stand between 0 and 3.
    pairs[3, 4] = pairs[4, 0] = 50  # 4 has those neighbours too, the other way round.
    pairs[5, 6] = pairs[6, 7] = 5
    vectors = cooccurrence.word_vectors(sparse.csr_array(pairs), 16, seed=0)
    assert vectors[1] @ vectors[2] == pytest.approx(1)
    assert abs(vectors[1] @ vectors[4]) < 0.1
    assert not vectors[8].any()  # It was never seen.
