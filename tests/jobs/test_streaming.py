"""Prediction in blocks gives what the whole file would, and reads its file once."""

import contextlib
import io
import json
import os
import re

import pytest

import extract_features
import run_classifier
import run_ner
import run_squad
import run_wor
from pert_lib import files
from pert_lib.messages import UserError
from pert_lib.tables import json_records
from pert_lib.tables.lines import numbered_pieces
from pert_lib.tasks.classification.task import Classification
from pert_lib.tasks.entities.task import Entities
from pert_lib.tasks.questions import shapes as question_shapes
from pert_lib.tasks.questions.task import ReadingComprehension
from pert_lib.tasks.word_order.task import WordOrder
from pert_lib.training import batching
from tests import support

TEXTS = sorted((text for document in support.documents(12) for text in document), key=len)
TABLE = "text\n" + "\n".join(TEXTS) + "\n"
SPAN = {"max_query_length": 8, "doc_stride": 12, "version_2_with_negative": True}


@contextlib.contextmanager
def pipe(content):
    reading, writing = os.pipe()
    os.write(writing, content.encode())
    os.close(writing)
    yield f"/dev/fd/{reading}"
    os.close(reading)


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("script", "task", "model"),
    [
        (run_classifier, Classification, "classifier"),
        (run_ner, Entities, "tagger"),
        (run_wor, WordOrder, "repairer"),
        (run_squad, ReadingComprehension, "reader"),
    ],
)
@pytest.mark.slow
def test_blocks_from_a_pipe_give_the_whole_files_results_in_one_shape_under_one_bar(
    script, task, model, request, tmp_path, monkeypatch
):
    flags = {"init_checkpoint": request.getfixturevalue(model), "do_predict": True}
    flags |= SPAN if script is run_squad else {}
    (path := tmp_path / "input").write_text(TABLE if script is run_classifier else TABLE[5:])
    if script is run_squad:
        support.write_questions(path, len(TEXTS))
    monkeypatch.setattr(task, "block_size", None)
    support.run(script, **flags, predict_file=path, output_dir=tmp_path / "whole")

    shapes, batches = [], batching.batches

    def watched(features, plan):
        shapes.append((plan.members.shape[1:], plan.rows, plan.length))
        return batches(features, plan)

    monkeypatch.setattr(batching, "batches", watched)
    monkeypatch.setattr(task, "block_size", 17)
    monkeypatch.setattr("pert_lib.terminal._SECONDS_BETWEEN_BARS", 0)
    with pipe(path.read_text()) as piped, contextlib.redirect_stderr(Terminal()) as terminal:
        support.run(script, **flags, predict_file=piped, output_dir=tmp_path / "blocks")
    assert len(shapes) > 1 and len(set(shapes)) == 1
    assert set(re.findall(r"\| Predicting: \d+/(\d+)", terminal.getvalue())) == {str(len(TEXTS))}
    assert sorted(os.listdir(tmp_path / "blocks")) == sorted(os.listdir(tmp_path / "whole"))
    for whole in (x for x in (tmp_path / "whole").iterdir() if x.name != "pert.log"):
        if whole.name == "eval_results.txt":
            wanted = pytest.approx(support.results(whole.parent), abs=1e-12)
            assert support.results(tmp_path / "blocks") == wanted
        else:
            assert (tmp_path / "blocks" / whole.name).read_text() == whole.read_text()


def test_a_bad_last_row_is_refused_before_training(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(Classification, "block_size", 2)
    support.write_table(tmp_path / "train.csv", 8)
    (tmp_path / "test.csv").write_text(TABLE + '"open\n')
    flags = {"data_dir": tmp_path, "init_checkpoint": support.CHECKPOINT, "do_train": True}
    message = support.refusal(
        capsys, run_classifier, **flags, do_predict=True, output_dir=tmp_path / "out"
    )
    assert f"test.csv, line {len(TEXTS) + 2}: a quote is left open" in message
    assert not list((tmp_path / "out").glob("model.ckpt*"))


def test_a_failure_in_a_later_block_leaves_the_earlier_results(
    classifier, tmp_path, capsys, monkeypatch
):
    def fail_at_last(self, features, logits, decode=Classification.decode):
        if features.examples[-1].text_a == TEXTS[-1]:
            raise UserError("The last block.")
        return decode(self, features, logits)

    monkeypatch.setattr(Classification, "block_size", 30)
    monkeypatch.setattr(Classification, "decode", fail_at_last)
    (earlier := tmp_path / "test_labels.txt").write_text("earlier\n")
    with pipe(TABLE) as piped:
        flags = {"init_checkpoint": classifier, "predict_file": piped, "output_dir": tmp_path}
        assert "last block" in support.refusal(capsys, run_classifier, **flags, do_predict=True)
    assert os.listdir(tmp_path) == [earlier.name] and earlier.read_text() == "earlier\n"


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("size", [1, 7, 50])
def test_one_json_document_is_read_a_paragraph_at_a_time(size, indent, tmp_path):
    question = {"id": 12345, "question": 'a, "b", é?', "is_impossible": True}
    paragraphs = [{"qas": [question], "context": f"{n}, \\, x" * 9} for n in range(30)]
    document = {"data": [{"paragraphs": paragraphs, "title": "a,b"}], "version": 1.25}
    (path := tmp_path / "q.json").write_text(json.dumps(document, indent=indent))
    pieces = list(numbered_pieces(str(path), size))
    assert max(len(text) for _, text in pieces) < 100
    records = [x for _, x in json_records.read(pieces, "q.json", ("data", "paragraphs"))]
    assert records[:30] == [{"data": [{"paragraphs": [x]}]} for x in paragraphs]
    keys = question_shapes.Keys()
    assert not [x for rest in records[30:] for x in question_shapes.entries(rest, "", keys)]
    assert set(keys.ignored) == {"'title'", "'version'"}

    path.write_text(broken := path.read_text().replace('"17, ', '?"17, '))
    with pytest.raises(json.JSONDecodeError) as wanted:
        json.loads(broken)
    with pytest.raises(UserError, match=rf"line {wanted.value.lineno}:.* {wanted.value.colno}\)"):
        list(json_records.read(numbered_pieces(str(path), size), "q.json", ("data", "paragraphs")))


def test_features_are_extracted_from_a_pipe(tmp_path):
    with pipe("a b\n\nc ||| b\n") as piped:
        flags = {"input_file": piped, "output_file": tmp_path / "out.jsonl"}
        support.run(extract_features, init_checkpoint=support.CHECKPOINT, **flags)
    rows = map(json.loads, files.read_lines(f"{tmp_path}/out.jsonl"))
    assert [" ".join(x["token"] for x in row["features"]) for row in rows] == [
        "[CLS] a b [SEP]",
        "[CLS] [SEP]",
        "[CLS] c [SEP] b [SEP]",
    ]
