"""Entities as annotation tools save them give the right spans, tags, scores and predictions."""

import collections
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pert_lib.jobs.finetuning.splits import read_splits
from pert_lib.messages import UserError
from pert_lib.settings.finetuning import FinetuningSettings
from pert_lib.tasks.entities.decode import describe
from pert_lib.tasks.entities.task import Entities
from pert_lib.tasks.features import NO_TARGET, Setup
from pert_lib.tasks.split import Split
from pert_lib.tasks.tagging.sentence import Sentence
from pert_lib.text.word_piece_vocabulary import WordPieceVocabulary

TEXT = "Ann  Lee saw Rome."
SPANS = [("PER", 0, 8), ("LOC", 13, 17)]
WORDS, TAGS = ["Ann", "Lee", "saw", "Rome", "."], ["B-PER", "I-PER", "O", "B-LOC", "O"]
LABELS = ["O", "B-LOC", "I-LOC", "B-PER", "I-PER"]
REGIONS = [{"start": a, "end": b, "text": TEXT[a:b], "labels": [kind]} for kind, a, b in SPANS]
OFFSETS = [{"id": 5, "label": kind, "start_offset": a, "end_offset": b} for kind, a, b in SPANS]
RESULT = [
    {"type": "relation", "from_id": "a", "to_id": "b"},
    {"type": "choices", "value": {"choices": ["news"]}},
    *({"type": "labels", "value": region} for region in REGIONS),
]
LAYOUTS = {
    "doccano": {
        "id": 1,
        "text": TEXT,
        "label": [[0, 9, "PER"], ["13", 17.0, "LOC"]],
        "Comments": [],
    },
    "old doccano": {"data": TEXT, "labels": [[a, b, kind] for kind, a, b in SPANS] * 2},
    "with relations": {"text": TEXT, "entities": OFFSETS, "relations": [], "label": ["news"]},
    "annotations": {"Text": TEXT, "annotations": OFFSETS},
    "label studio": {
        "data": {"prose": TEXT},
        "annotations": [{"result": RESULT}, {"result": [], "was_cancelled": True}],
        "predictions": [{"result": RESULT[:3]}],
    },
    "ground truth": {
        "data": {"id": 1, "text": TEXT},
        "annotations": [{"result": RESULT, "ground_truth": True}, {"result": []}],
    },
    "json-min": {"text": TEXT, "annotation_id": 4, "things": REGIONS},
    "cluener": {
        "text": TEXT,
        "label": {"PER": {"Ann  Lee": [[0, 7]]}, "LOC": {"Rome": [[13, 16]]}},
    },
    "lists": {"text": TEXT, "spans": {"start": [0, 13], "end": [8, 17], "type": ["PER", "LOC"]}},
}


@pytest.fixture
def read(tmp_path, caplog):
    caplog.set_level("INFO", "pert")

    def read(*records, task=None, split="train", saved_as="lines"):
        path = tmp_path / "f"
        if saved_as == "parquet":
            pq.write_table(pa.Table.from_pylist(records), path)
        elif saved_as == "array":
            path.write_text(json.dumps(records))
        else:
            path.write_text("\n".join(x if isinstance(x, str) else json.dumps(x) for x in records))
        return list((task or Entities()).read(Split(split, str(path), None, split != "test")))

    return read


@pytest.fixture(scope="module")
def setup(tmp_path_factory):
    tokens = "[PAD] [UNK] [CLS] [SEP] [MASK] ann lee saw rome . - new york ##ers based cafe"
    (path := tmp_path_factory.mktemp("vocab") / "vocab.txt").write_text(tokens.replace(" ", "\n"))
    return Setup(WordPieceVocabulary.read(str(path)), 8, LABELS)


def perfectly(task, examples, setup):
    """What a model that has learnt its targets by heart would predict."""
    features = task.encode(examples, setup)
    return task.decode(features, [np.eye(5)[t.clip(0)] for t in features.arrays["targets"]])


@pytest.mark.parametrize("saved_as", ["lines", "array"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_entities(layout, saved_as, read, caplog):
    (sentence,) = read(LAYOUTS[layout], saved_as=saved_as)
    assert (sentence.words, sentence.tags, sentence.spans) == (WORDS, TAGS, SPANS)
    assert "WARNING" not in caplog.text


@pytest.mark.parametrize("layout", ["with relations", "json-min", "cluener", "lists"])
def test_spans_are_read_from_parquet(layout, read):
    assert read(LAYOUTS[layout], saved_as="parquet")[0].spans == SPANS


def test_tags_are_names_or_named_numbers(read, tmp_path):
    numbered = {"id": 1, "tokens": WORDS, "pos_tags": [7] * 5, "ner_tags": [3, 4, 0, 1, 0]}
    found = read(numbered, task=Entities(tag_names=LABELS)) + read(numbered | {"ner_tags": TAGS})
    feature = {"feature": {"names": LABELS, "_type": "ClassLabel"}, "_type": "Sequence"}
    metadata = {"huggingface": json.dumps({"info": {"features": {"ner_tags": feature}}})}
    pq.write_table(pa.Table.from_pylist([numbered], metadata=metadata), tmp_path / "train.parquet")
    found += Entities().read(Split("train", None, str(tmp_path), True))
    assert [(x.words, x.tags) for x in found] == [(WORDS, TAGS)] * 3


def test_a_text_with_no_entities_is_kept_and_a_task_not_done_is_counted(read, caplog):
    found = read(
        {"text": "a", "label": []},
        {"text": "b", "annotation_id": 1},
        {"text": "c", "annotation_id": ""},
        {"data": {"text": "d"}, "annotations": [{"result": []}]},
        {"data": {"text": "e"}, "annotations": []},
    )
    assert [(x.text, x.tags) for x in found] == [(text, ["O"]) for text in "abd"]
    assert (
        "2 task(s) were skipped or never annotated, and are left out. The first is on line 3"
        in caplog.text
    )


def test_offsets_that_count_an_emoji_twice_are_mended_by_the_words(read, caplog):
    region = {"start": 9, "end": 12, "text": "Ann", "labels": ["PER"]}
    assert read({"text": "Ann 😀😀 Ann", "label": [region]})[0].spans == [("PER", 7, 10)]
    assert "1 span(s) had offsets that do not fit" in caplog.text


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"text": "a", "label": [[0, 2, "X"]]}, "covers no words.*1 characters"),
        ({"text": "a", "label": [[0, 0, "X"]]}, "the end is the first character after"),
        ({"text": "a", "label": [[0, 1]]}, "needs a start, an end and a type"),
        ({"text": "a", "label": REGIONS}, "does not hold the words"),
        ({"text": "a", "label": {"X": ["a"]}}, "'label' is"),
        ({"text": "a", "label": "good"}, "no entities among 'text', 'label'"),
        ({"text": TEXT, "spans": OFFSETS, "label": REGIONS}, "could each be the spans"),
        ({"a": TEXT, "label": []}, "no text column.*`text_column`"),
        ({"data": {"text": "a"}, "annotations": [1]}, "not as Label Studio"),
        ({"tokens": ["a"], "ner_tags": [1]}, "a number with no name.*`labels=O,"),
        ({"tokens": ["a"], "ner_tags": ["PER"]}, "'PER' is no tag"),
        ({"tokens": ["a", "b"], "ner_tags": ["O"]}, "2 word.* but 1 tag"),
    ],
)
def test_other_records_are_refused_by_their_line(record, message, read):
    with pytest.raises(UserError, match=f"line 2: .*{message}"):
        read(LAYOUTS["doccano"], record)


def test_the_longest_of_overlapping_spans_is_tagged_and_the_rest_are_missed(read, setup, caplog):
    task = Entities()
    spans = [[4, 8, "LOC"], [0, 8, "PER"], [13, 17, "LOC"]]
    examples = read({"text": TEXT, "label": spans}, task=task)
    predictions = perfectly(task, examples, setup)
    assert predictions == [TAGS] and task.state.saved() == {}
    assert "1 of 3 spans overlap another" in caplog.text and "' Lee'" not in caplog.text
    scores = task.score(examples, predictions, setup)
    assert (scores["precision"], scores["recall"], scores["recall_LOC"]) == (1, 2 / 3, 1 / 2)


CUT = {
    "text": "New Yorkers saw Rome-based cafe\u0301 Ann",
    "label": [[0, 8, "LOC"], [16, 20, "LOC"], [27, 32, "LOC"], [33, 35, "PER"]],
}


def test_spans_that_cut_words_are_tagged_by_piece_and_the_model_remembers(read, setup, caplog):
    examples = read(CUT, task=(trained := Entities()))
    (task := Entities()).continue_from("tagging", trained.state.saved())
    (prediction,) = perfectly(task, examples, setup)
    found = describe(Sentence.from_text(CUT["text"]), prediction)
    assert [entity["text"] for entity in found] == ["New York", "Rome", "cafe\u0301"]
    assert prediction == ["B-LOC", "I-LOC", "O", "B-LOC", "B-LOC", "O"]
    assert "1 of 4 spans begin or end inside a word piece" in caplog.text
    assert "The first is 'An', on line 1" in caplog.text
    assert task.encode(examples, setup).arrays["targets"][-1][-2] == NO_TARGET
    assert task.score(examples, [prediction], setup)["recall"] == 3 / 4
    columns = read("New B-LOC", "Yorkers I-LOC", "saw O", split="dev", task=task)
    assert task.encode(columns, setup).arrays["targets"][0][1:-1].tolist() == [1, 2, 2, 0]
    assert task.score(columns, perfectly(task, columns, setup), setup)["f1"] == 1


def test_a_model_of_whole_words_misses_the_spans_that_cut_them(read, setup, caplog):
    examples = read(CUT, split="dev", task=(task := Entities()))
    assert task.score(examples, perfectly(task, examples, setup), setup)["recall"] == 1 / 4
    assert "3 of 4 spans begin or end inside a word," in caplog.text


def test_an_entitys_score_is_the_mean_probability_of_its_tags(setup):
    task, examples = Entities(), [Sentence.from_text("Ann Lee")]
    rows = np.log([[0.2] * 5, [0.1, 0.1, 0.1, 0.6, 0.1], [0.05] * 4 + [0.8], [0.2] * 5]) + 3
    (tags,) = task.decode(task.encode(examples, setup), [rows])
    entity = {"type": "PER", "text": "Ann Lee", "start": 0, "end": 7}
    assert describe(examples[0], tags) == [entity | {"score": 0.7}]
    assert describe(examples[0], list(tags)) == [entity]


@pytest.mark.parametrize(
    ("rows", "kept"),
    [
        ([{"id": 7, "meta": {"a": [1]}, "text": "Rome"}], {"id": 7, "meta": {"a": [1]}}),
        ([{"id": 7, "tokens": ["Rome"]}], {"id": 7, "tokens": ["Rome"]}),
        ([{"text": "Rome", "entities": [1]}], {"input_entities": [1]}),
        (
            ["id,sentence,note", '007,Rome,"a, b"'],
            {"id": "007", "sentence": "Rome", "note": "a, b"},
        ),
        (["Rome"], {}),
    ],
)
def test_predictions_keep_the_users_fields(rows, kept, read, setup):
    examples = read(*rows, split="test")
    outputs = collections.defaultdict(list)
    Entities().write([(examples, [["B-LOC"]])], setup, lambda name: outputs[name].append)
    (written,) = outputs["test_entities.jsonl"]
    entity = {"type": "LOC", "text": "Rome", "start": 0, "end": 4}
    assert json.loads(written) == kept | {"text": "Rome", "entities": [entity]}


def test_one_file_gives_a_dev_set_with_each_type(tmp_path):
    kinds = ["PER"] * 40 + ["LOC"] * 2
    rows = [{"text": f"w{i} ran", "label": [[0, len(f"w{i}"), x]]} for i, x in enumerate(kinds)]
    (path := tmp_path / "all.jsonl").write_text("\n".join(map(json.dumps, rows)))
    task = Entities()
    given = {"output_dir": "out", "train_file": str(path), "do_eval": True}
    first = read_splits(task, FinetuningSettings(do_train=True, **given))
    dev = first.scored["dev"]
    assert sorted(x.spans[0].type for x in dev) == ["LOC", *["PER"] * 4]
    assert len({x.text for x in [*first.training, *dev]}) == len(first.training) + 5 == 42
