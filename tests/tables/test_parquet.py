import datetime
import decimal
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pert_lib.tables import lines, parquet
from pert_lib.tasks.classification.task import Classification
from pert_lib.tasks.questions import read as questions
from pert_lib.tasks.split import Split

CLASSES = {"names": ["bad", "good"], "_type": "ClassLabel"}


@pytest.fixture
def save(tmp_path):
    def save(columns, **features):
        metadata = {"huggingface": json.dumps({"info": {"features": features}})}
        table = pa.table(columns, metadata=metadata if features else None)
        pq.write_table(table, tmp_path / "rows", row_group_size=2)
        return f"{tmp_path}/rows"

    return save


def rows(path):
    return [json.loads(text) for _, text in lines.numbered(path)]


def test_values_that_json_lacks_lose_nothing(save):
    columns = {
        "day": [datetime.date(2022, 3, 14), None],
        "price": [decimal.Decimal("0.10"), decimal.Decimal("12345678901234567890.12")],
        "raw": ["研".encode(), b"\xff"],
        "score": pa.array([3.8, float("nan")], pa.float32()),
    }
    assert [list(row.values()) for row in rows(save(columns))] == [
        ["2022-03-14", "0.10", "研", 3.8],
        [None, "12345678901234567890.12", {"base64": "/w=="}, None],
    ]


@pytest.mark.parametrize(
    "tags",
    [[CLASSES], *({"feature": CLASSES, "_type": kind} for kind in ("Sequence", "List"))],
)
def test_class_numbers_become_their_names(tags, save):
    path = save({"id": [0, 1], "label": [1, -1], "tags": [[0, 1], []]}, label=CLASSES, tags=tags)
    assert rows(path) == [
        {"id": 0, "label": "good", "tags": ["bad", "good"]},
        {"id": 1, "label": None, "tags": []},
    ]
    assert [parquet.class_names(path, name) for name in ("tags", "id")] == [["bad", "good"], []]


def test_a_published_data_set_has_its_own_labels_in_hugging_faces_copy(save):
    path = save({"sentence": ["a", "b", "c"], "label": [1, 0, 1]}, label=CLASSES)
    examples = Classification("sst2").read(Split("train", path, None, True))
    assert [example.label for example in examples] == ["1", "0", "1"]


def test_a_classifier_reads_parquet(save):
    path = save({"sentence": ["a\nb", "c", "d"], "label": [1, 0, 1]}, label=CLASSES)
    examples = Classification().read(Split("train", path, None, True))
    assert [(x.text_a, x.label) for x in examples] == [
        ("a\nb", "good"),
        ("c", "bad"),
        ("d", "good"),
    ]


def test_questions_are_read_from_hugging_faces_parquet(save):
    answers = [{"text": ["b"], "answer_start": [4]}, {"text": [], "answer_start": []}]
    path = save(
        {"id": ["1", "2"], "question": ["q", "r"], "context": ["b a b"] * 2, "answers": answers}
    )
    assert questions.read(path) == [
        questions.Question("1", "q", "b a b", ["b"], (4, 5)),
        questions.Question("2", "r", "b a b", []),
    ]
