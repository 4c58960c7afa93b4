"""Excel's files, and those of the annotation tools, give what a plain file gives."""

import csv
import json

import openpyxl
import pytest

import create_vocabulary
from pert_lib import files
from pert_lib.data.corpus import loader
from pert_lib.messages import UserError
from pert_lib.tasks.classification.task import Classification
from pert_lib.tasks.entities.task import Entities
from pert_lib.tasks.questions.task import ReadingComprehension
from pert_lib.tasks.split import Split
from pert_lib.tasks.word_order.task import WordOrder
from tests import support
from tests.tasks.test_misreads import entities

ANN_AND_OSLO = [[("PER", "Ann")], [("LOC", "Oslo")]]


def read(task, path, labelled=True):
    return list(task.read(Split("train" if labelled else "test", str(path), None, labelled)))


def save(path, rows):
    if path.suffix == ".csv":
        with path.open("w", newline="") as file:
            csv.writer(file).writerows(rows)
        return path
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.create_sheet("Empty")
    book.save(path)
    return path


@pytest.mark.parametrize(
    ("encoding", "text"),
    [("gbk", "很好"), ("big5", "電影"), ("cp1252", "café"), ("utf-16", "很好")],
)
def test_an_encoding_is_asked_for_and_then_followed(encoding, text, tmp_path, capsys):
    (path := tmp_path / "f.csv").write_text(f"text,label\n{text},a\nx,b\n", encoding)
    flags = {"input_file": path, "output_file": tmp_path / "vocab.txt"}
    assert "--encoding" in support.refusal(capsys, create_vocabulary, **flags)
    support.run(create_vocabulary, **flags, encoding=encoding)
    assert text[-1] in flags["output_file"].read_text()
    with files.using_encoding(encoding):
        assert read(Classification(), path)[0].text_a == text


def test_an_encoding_that_is_unknown_or_not_the_files_is_refused(tmp_path, capsys):
    (path := tmp_path / "f.csv").write_text("text\ncafé\n", "utf-8-sig")
    flags = {"input_file": path, "output_file": tmp_path / "vocab.txt"}
    assert "unknown" in support.refusal(capsys, create_vocabulary, **flags, encoding="ansi-x")
    assert "but UTF-8" in support.refusal(capsys, create_vocabulary, **flags, encoding="cp1252")


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_every_task_reads_a_table(suffix, tmp_path):
    path, texts = tmp_path / f"f.{suffix}", ['He said "no", twice', "one\ntwo", "a;b"]
    save(path, [["Reviews"], [], ["body", "label"], *zip(texts, [1, 0, 1.0], strict=True)])
    assert [(x.text_a, x.label) for x in read(Classification(), path)] == [*zip(texts, "101")]  # noqa: B905
    assert [x.lines for x in loader.read_documents([str(path)])] == [x.split("\n") for x in texts]
    save(path, zip(["text", *texts[::2]]))
    assert [x.text_a for x in read(Classification(), path, labelled=False)] == texts[::2]

    save(path, [["word", "tag"], ["Ann", "B-PER"], ['"', "O"], [], ["Oslo", "B-LOC"], [",", "O"]])
    assert entities(found := read(Entities(), path)) == ANN_AND_OSLO
    assert [x.words for x in found] == [["Ann", '"'], ["Oslo", ","]]
    assert [x.words for x in read(Entities(), path, labelled=False)] == [x.words for x in found]

    save(path, [["Question", "Context", "Answer"], ["Who?", "Bo met [Ann].", "[Ann]"]])
    assert [x.span for x in read(ReadingComprehension(), path)] == [(7, 12)]
    save(path, [["wrong", "right"], ["I an apple eat", "I eat an apple"]])
    assert "".join(read(WordOrder(), path)[0].tags) == "OBIE"


def test_a_workbook_with_two_sheets_or_cut_short_is_refused(tmp_path):
    book = openpyxl.load_workbook(path := save(tmp_path / "f.xlsx", [["text", "label"], ["a", 1]]))
    book["Empty"].append(["more"])
    book.save(path)
    with pytest.raises(UserError, match="several sheets with data: 'Sheet', 'Empty'"):
        read(Classification(), path)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(UserError, match="truncated"):
        read(Classification(), path)


def tagged_as(line):
    sentences = ([("Ann", "B-PER"), ("#", "O")], [("Oslo", "B-LOC"), ("froze", "O")])
    return "".join(
        f"# sent_id = {number}\n# text = {words[0][0]} O\n"
        + "".join(line.format(n=n, word=x, tag=y) + "\n" for n, (x, y) in enumerate(words, 1))
        + "\n"
        for number, words in enumerate(sentences)
    )


@pytest.mark.parametrize(
    "line",
    [
        "{n}\t{word}\t{tag}\t-\t-",
        "{n}\t{word}\t_\tX\t_\t_\t0\troot\t_\tSpaceAfter=No|NER={tag}",
        "{n}\t{word}\t_\tX\t_\t_\t0\troot\t_\t_\t{tag}",
        "{word} _ _ {tag}",
    ],
)
def test_comments_and_conll_us_columns_are_read(line, tmp_path):
    (path := tmp_path / "f.conllu").write_text(tagged_as(line))
    assert entities(found := read(Entities(), path)) == ANN_AND_OSLO
    assert [x.words for x in found] == [["Ann", "#"], ["Oslo", "froze"]]


@pytest.mark.parametrize(
    ("line", "cause"),
    [("{n}\t{word}\t_\tX\t_\t_\t0\troot\t_\t_", "has no entities"), ("{tag} {word}", "unknown")],
)
def test_no_tag_takes_the_blame_for_a_layout(line, cause, tmp_path):
    (path := tmp_path / "f.txt").write_text(tagged_as(line))
    with pytest.raises(UserError, match=cause):
        read(Entities(), path)


def test_brats_files_are_read_alone_or_as_a_folder(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"Ann ran\r\n\r\nin Oslo\r\n")
    (tmp_path / "a.ann").write_text(
        "T2\tLOC 14 18\tOslo\nR1\tIn Arg1:T1 Arg2:T2\nT1\tPER 0 3\tAnn\n"
    )
    assert entities(read(Entities(), tmp_path / "a.ann")) == ANN_AND_OSLO
    assert entities(read(Entities(), tmp_path)) == ANN_AND_OSLO
    (tmp_path / "a.txt").write_bytes(b"Ann ran\n\nin Oslo\n")
    with pytest.raises(UserError, match=r"a\.ann, line 1: .* Has that file changed"):
        read(Entities(), tmp_path)


def test_label_studios_csv_is_read(tmp_path):
    def spans(start, text, kind):
        return json.dumps(
            [{"start": start, "end": start + len(text), "text": text, "labels": [kind]}]
        )

    rows = [
        ["annotation_id", "id", "label", " Text "],
        [1, 1, spans(0, "Ann", "PER"), "Ann ran"],
        [2, 2, spans(3, "Oslo", "LOC"), "in Oslo"],
        [3, 3, "", "[1]"],
        ["", 4, "", "Nobody has read Bo"],
    ]
    assert entities(read(Entities(), save(tmp_path / "f.csv", rows))) == [*ANN_AND_OSLO, []]


def studios(text, choices):
    return {"data": {"text": text}, "annotations": [{"result": [{"value": {"choices": choices}}]}]}


@pytest.mark.parametrize(
    "records",
    [
        [{"text": "x", "cats": {"a": 1, "b": 0}}, {"text": "y", "cats": {"a": 0.0, "b": 1.0}}],
        [studios("x", ["a"]), {"data": {"text": "z"}, "annotations": []}, studios("y", ["b"])],
        [
            {"text": "x", "accept": ["a"], "answer": "accept"},
            {"text": "z", "accept": ["a"], "answer": "ignore"},
            {"text": "y", "accept": ["b"], "answer": "accept"},
        ],
    ],
)
def test_the_classes_of_spacy_label_studio_and_prodigy_are_read(records, tmp_path):
    (path := tmp_path / "f.json").write_text(json.dumps(records))
    assert [(x.text_a, x.label) for x in read(Classification(), path)] == [("x", "a"), ("y", "b")]


@pytest.mark.parametrize("scheme", ["s3", "hdfs"])
def test_a_scheme_that_tensorflow_lacks_is_called_unsupported(scheme):
    with pytest.raises(UserError, match="scheme is not supported"):
        files.require_file(f"{scheme}://localhost/train.csv")
