import collections
import json
import random
import tracemalloc

import pytest

import create_pretraining_data as script
from pert_lib.data.corpus import duplicates
from pert_lib.data.corpus import loader as corpus_reader
from pert_lib.data.corpus.loader import Document
from tests import support
from tests.data import jobs


@pytest.mark.parametrize("order", ["in pairs", "at random"])
def test_the_records_are_those_of_a_corpus_without_repeats(order, watched, tmp_path, monkeypatch):
    monkeypatch.setattr(corpus_reader, "_PART_CHARACTERS", 60)
    unique = support.documents(40)
    unique += [unique[3][:-1], [*unique[3], "a"], ["a b", "c"], ["a", "b c"], ["A b", "c"]]
    repeated = [document for document in unique for _ in range(2)]
    if order == "at random":
        random.Random(0).shuffle(repeated)
    (tmp_path / "repeated").write_text(support.as_text(repeated))
    (tmp_path / "unique").write_text(support.as_text(dict.fromkeys(map(tuple, repeated))))
    jobs.run(tmp_path / "repeated", tmp_path / "dropped", deduplicate=True, eval_fraction=0.25)
    jobs.run(tmp_path / "unique", tmp_path / "clean", eval_fraction=0.25)
    assert jobs.contents(tmp_path / "dropped") == jobs.contents(tmp_path / "clean")


def test_no_held_out_document_has_a_twin_in_training(tmp_path):
    (tmp_path / "in").write_text(support.as_text([[f"{letter} " * 9] for letter in "abcdefg"]))
    for deduplicate in (False, True):
        flags = jobs.flags(f"{tmp_path}/in,{tmp_path}/in", tmp_path, num_shards=1)
        support.run(script, **flags, deduplicate=deduplicate)
        train, held_out = (
            set(support.read_records(tmp_path / name)["input_ids"][:, 1])
            for name in ("train", "eval")
        )
        assert len(train | held_out) == 7 and train.isdisjoint(held_out)


def test_memory_grows_with_neither_the_number_nor_the_length_of_documents():
    def documents():
        yield from (Document(number, [str(number)], "sentences") for number in range(20_000))
        for number in (20_000, 20_001):
            yield from (Document(number, [f"{n:50000}"], "sentences") for n in range(100))

    counts = collections.Counter()
    tracemalloc.start()
    parts = sum(1 for _ in duplicates.drop(documents(), counts))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (parts, counts) == (20_100, {"repeated_documents": 1}) and peak < 1 << 20


def test_the_summary_counts_what_was_used_and_dropped(tmp_path, capsys):
    texts = ["a b c", "", "a b c", "the ☃ c a b", " a b c\n", " "]
    (tmp_path / "in").write_text("\n".join(json.dumps({"text": "a", "body": x}) for x in texts))
    flags = jobs.SMALL | {"input_file": tmp_path / "in", "output_file": tmp_path / "out"}
    support.run(script, **flags, text_column="body", deduplicate=True)
    assert (
        "Used 2 documents with 8 tokens, of which 12.50% are [UNK]. "
        "Dropped 2 empty documents and 2 repeated documents."
    ) in capsys.readouterr().err
    both = {"text_column": "body", "text_field": "title"}
    assert "Give only one" in support.refusal(capsys, script, **flags, **both)
