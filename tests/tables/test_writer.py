"""Predictions come back with the user's rows, in the user's format."""

import contextlib
import datetime
import functools
import json

import numpy as np
import pyarrow.parquet
import pytest

from pert_lib import files
from pert_lib.files.temporary import blocks_of
from pert_lib.messages import UserError
from pert_lib.tables import spreadsheet
from pert_lib.tasks.classification.task import Classification
from pert_lib.tasks.features import Setup
from pert_lib.tasks.split import Split


def joined(path, content=None, head="classification", block=2, **columns):
    """The file that comes back, where a text with a cat gets 0.75 and 0.25."""
    if content is not None:
        path.write_bytes(content.encode())
    (task := Classification()).continue_from(head, {"job": "classification", "columns": columns})
    blocks = [
        (rows, np.float32([[0.75, 0.25] if "cat" in x.text_a else [0.1, 0.9] for x in rows]))
        for rows in blocks_of(task.read(Split("test", str(path), None, False)), block)
    ]
    with contextlib.ExitStack() as stack:
        output = lambda name: stack.enter_context(files.writer(f"{path.parent}/out/{name}"))  # noqa: E731
        task.write(blocks, Setup(None, 8, ["home", "farm"]), functools.cache(output))
    (result,) = (path.parent / "out").glob("test_predictions.*")
    return result


@pytest.mark.parametrize(
    ("name", "content", "columns", "suffix", "wanted"),
    [
        (
            "t.csv",
            '\ufeffid;Body;delta\r\n007;"a; ""cat""\r\nb";-1,5\r\n8;=ox()\r\n;;\r\n9;cat;@x\r\n',
            {"text": "body"},
            ".csv",
            '\ufeffid;Body;delta;predicted_label;probability\n007;"a; ""cat""\nb";-1,5;home;0.75\n'
            "8;'=ox();;farm;0.9\n;;;farm;0.9\n9;cat;'@x;home;0.75\n",
        ),
        (
            "t.tsv",
            "probability\ttext\n1\tcat\n",
            {"text": "body"},
            ".tsv",
            "probability\ttext\tpredicted_label\tprobability_2\n1\tcat\thome\t0.75\n",
        ),
        (
            "t.tsv",
            "x\tcat\ny\tox\n",
            {"text": "2"},
            ".tsv",
            "x\tcat\thome\t0.75\ny\tox\tfarm\t0.9\n",
        ),
        (
            "t.txt",
            "a cat, too\n\nreview\n",
            {"text": "2", "label": "1"},
            ".tsv",
            "text\tpredicted_label\tprobability\na cat, too\thome\t0.75\n\tfarm\t0.9\n"
            "review\tfarm\t0.9\n",
        ),
    ],
)
def test_a_table_comes_back_with_two_more_columns(name, content, columns, suffix, wanted, tmp_path):
    result = joined(tmp_path / name, content, **columns)
    assert (result.suffix, result.read_bytes().decode()) == (suffix, wanted)


@pytest.mark.parametrize("is_array", [False, True])
def test_json_keeps_its_values(is_array, tmp_path):
    records = [{"id": 2**60 + i, "text": "=猫 cat", "label": {"a": [None]}} for i in range(5)]
    content = json.dumps(records, indent=1) if is_array else "\n".join(map(json.dumps, records))
    result = joined(tmp_path / "t.json", content, "multi_label").read_text()
    added = {"predicted_labels": ["home"], "probability_home": 0.75, "probability_farm": 0.25}
    found = json.loads(result) if is_array else list(map(json.loads, result.splitlines()))
    assert found == [record | added for record in records]


@pytest.mark.parametrize("block", [2, 5])
def test_parquet_keeps_its_types(block, tmp_path):
    columns = {"id": np.arange(7, dtype=np.int8), "text": ["cat", "ox", "ox"] * 2 + ["cat"]}
    table = pyarrow.table(columns | {"day": [datetime.date(2020, 1, 1)] * 7})
    pyarrow.parquet.write_table(table, tmp_path / "t.parquet", row_group_size=3)
    result = pyarrow.parquet.read_table(joined(tmp_path / "t.parquet", block=block))
    assert result.select(table.column_names).equals(table)
    assert result["predicted_label"].to_pylist() == ["home", "farm", "farm"] * 2 + ["home"]


def test_a_model_of_pairs_refuses_single_texts(tmp_path):
    with pytest.raises(UserError, match=r"no text_b column \(answer"):
        joined(tmp_path / "t.csv", "query\ncat\n", text="query", text_b="answer")


def test_formulas_stay_text_and_numbers_stay_numbers():
    for cell in ("=1+1", "+A1", "-1+2", "@SUM(A1)", " =1", "\t=1", "\n=1", "＝1", "- item"):
        assert spreadsheet.as_text(cell) == f"'{cell}"
    for cell in ("-1", "-0.5", "-1,234.5", "+3", "-1e-05", "-5%", "-", "a=b", ""):
        assert spreadsheet.as_text(cell) == cell
