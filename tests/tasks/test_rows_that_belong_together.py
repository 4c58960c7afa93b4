"""Layouts that spread one example, or one header, over several rows."""

import json

import openpyxl
import pytest

from pert_lib.messages import UserError
from pert_lib.tasks.classification.settings import ClassificationSettings
from pert_lib.tasks.entities.task import Entities
from pert_lib.tasks.split import Split


def read(task, path):
    return list(task.read(Split("train", str(path), None, labelled=True)))


def classifier(**flags):
    return ClassificationSettings.of({"output_dir": "unused", **flags}).make_task()


def write_records(path, records):
    path.write_text("".join(json.dumps(x) + "\n" for x in records))
    return path


@pytest.mark.parametrize("problem_type", [None, "multi_label"])
def test_a_row_for_each_label_is_refused_and_the_advice_works(problem_type, tmp_path):
    rows = [{"text": f"text {n}", "label": x} for n in range(12) for x in ["joy", "fear"][n % 2 :]]
    path = write_records(tmp_path / "a.jsonl", rows)
    with pytest.raises(UserError, match="6 texts stand in several rows"):
        read(classifier(problem_type=problem_type), path)
    assert len(read(classifier(problem_type="single_label"), path)) == 18


def test_a_few_contradictions_are_trained_on(tmp_path):
    rows = [{"text": f"text {n % 95}", "label": ["joy", "fear"][n % 2]} for n in range(101)]
    assert len(read(classifier(), write_records(tmp_path / "a.jsonl", rows))) == 101


def test_a_record_for_each_span_is_refused(tmp_path):
    spans = [0, 4, "PER"], [9, 13, "LOC"]
    rows = [{"text": f"Mira saw Oslo {n}", "label": [x]} for n in range(6) for x in spans]
    with pytest.raises(UserError, match="6 texts are repeated with one span at a time"):
        read(Entities(), write_records(tmp_path / "a.jsonl", rows))


def test_spans_may_be_printed_as_tuples(tmp_path):
    (path := tmp_path / "a.csv").write_text("""text,label\nMira ran,"[(0, 4, 'PER')]"\n""")
    assert [tuple(span) for x in read(Entities(), path) for span in x.spans] == [("PER", 0, 4)]


def test_a_header_of_two_rows_is_refused_but_a_merged_title_is_not(tmp_path):
    def saved(top, *merged):
        book = openpyxl.Workbook()
        for row in (*top, *([f"text {n}", n % 2, 1 - n % 2] for n in range(6))):
            book.active.append(row)
        for cells in merged:
            book.active.merge_cells(cells)
        book.save(tmp_path / "a.xlsx")
        return tmp_path / "a.xlsx"

    with pytest.raises(UserError, match="row 1: the header has several rows"):
        read(classifier(), saved([["text", "Emotions"], [None, "joy", "fear"]], "A1:A2", "B1:C1"))
    assert len(read(classifier(), saved([["Survey"], ["text", "joy", "fear"]], "A1:C1"))) == 6
