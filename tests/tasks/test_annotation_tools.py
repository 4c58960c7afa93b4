"""A cell or a label is read as its tool meant it, or the run says why it cannot be."""

import json
import unicodedata

import numpy as np
import openpyxl
import pytest

from pert_lib.messages import UserError
from pert_lib.tables.cells import structured
from pert_lib.tasks.classification.task import Classification, TextOptions
from pert_lib.tasks.entities.decode import describe
from pert_lib.tasks.entities.task import Entities
from pert_lib.tasks.features import Setup
from pert_lib.tasks.tagging.sentence import Sentence
from tests.tasks.test_misreads import entities, read, table  # noqa: F401
from tests.tasks.test_ordinary_files import read as read_file
from tests.tasks.test_ordinary_files import save
from tests.tasks.test_problems import VOCABULARY

# ruff: noqa: F811
MIRA_AND_OSLO = [[("PER", "Mira"), ("LOC", "Oslo")]]


@pytest.mark.parametrize(
    "value",
    [["Mira", "it's", 'a "b" c', "x y"] * 20, [1, -2, 30], [0.5, 1.0], [[0, 3], [4, 7]], []],
)
def test_a_list_is_the_same_however_it_was_printed(value):
    scalars = [np.array(x)[()] for x in value]
    for cell in (json.dumps(value), str(value), str(np.array(value)), str(scalars)):
        assert structured(cell) == value
    assert structured(str({"a": np.array(value, object)})) == {"a": value}


@pytest.mark.parametrize("cell", ["[citation needed]", "[1] A note", "{open}", "[print(1)]"])
def test_other_cells_stay_text(cell):
    assert structured(cell) == cell


@pytest.mark.parametrize("gap", [" ", ", "])
@pytest.mark.parametrize("header", ["tokens", "text"])
def test_lists_of_words_are_trained_on_and_predicted(read, gap, header):
    words, tags = f"['Mira'{gap}'visited'{gap}'Oslo']", f"['B-PER'{gap}'O'{gap}'B-LOC']"
    labelled = f'{header},tags\n"{words}","{tags}"\n'
    assert entities(read(Entities(), labelled)) == MIRA_AND_OSLO
    for content in (labelled, f'{header}\n"{words}"\n'):
        assert read(Entities(), content, split="test")[0].words == ["Mira", "visited", "Oslo"]


def test_a_list_that_numpy_cut_short_is_refused(read):
    with pytest.raises(UserError, match="line 2: NumPy left most"):
        read(Entities(), f"tokens,tags\n{np.array(['a'] * 2000)},{np.array(['O'] * 2000)}\n")


@pytest.mark.parametrize(
    "span",
    [
        {"start": 3, "end": 4, "entity": "头痛"},
        {"start_idx": 3, "end_idx": 4, "entity": "头痛"},
        {"start": 4, "end": 5, "mention": "头痛"},
        {"start": 3, "end": 5, "word": "头痛", "id": "痛苦"},
    ],
)
def test_any_key_that_repeats_a_spans_text_checks_its_offsets(read, span):
    record = {"text": "他昨天头痛得厉害。", "entities": [span | {"type": "sym"}]}
    assert entities(read(Entities(), [record], "f.jsonl")) == [[("sym", "头痛")]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("北0\tB-GPE\n京1\tI-GPE\n", "a number after it"),
        ("Ann B-PER Ann B-PER\nran O ran O\n", "layout is unknown"),
        ([{"text": "Ann ran", "spans": [], "_view_id": "ner", "answer": "accept"}], "partial"),
        ("tokens\ttags\n" + "['a']\t['O']\n" * 2 + "a\t['O']\n", "line 4: 'a' is no list"),
        ([{"entities": [[0, 4, "PER"]], "id": 1}], "layout is unknown"),
    ],
)
def test_entities_that_would_be_misread_are_refused(read, content, message):
    with pytest.raises(UserError, match=message):
        read(Entities(), content, "f.txt")


def test_a_type_is_one_in_any_unicode_form(read):
    kinds = [unicodedata.normalize(form, "CAFÉ") for form in ("NFC", "NFD")]
    spans = [{"text": "a", "label": [[0, 1, kind]]} for kind in kinds]
    for content in ("".join(f"a B-{kind}\n\n" for kind in kinds), spans):
        labels = Entities().labels_in(read(Entities(), content, "f.txt"))
        assert labels == ["O", f"B-{kinds[0]}", f"I-{kinds[0]}"]


def test_a_tagger_whose_labels_have_no_prefixes_finds_entities():
    task, sentence = Entities(), Sentence.from_text("a b to c")
    features = task.encode([sentence], Setup(VOCABULARY, 8, ["O", "PER", "LOC"]))
    (tags,) = task.decode(features, [np.eye(3)[[0, 1, 1, 0, 2, 0]]])
    found = [(x["type"], x["text"]) for x in describe(sentence, tags)]
    assert found == [("PER", "a b"), ("LOC", "c")]


def test_conllu_gives_the_words_of_raw_text(read):
    rows = [("1-2", "Ann's", "_"), (1, "Ann", "NER=B-PER"), (2, "'s", "_"), ("3-4", "del", "_")]
    rows += [(3, "de", "_"), (4, "el", "NER=B-LOC"), ("4.1", "x", "_"), (5, "Prado", "NER=I-LOC")]
    content = "".join(f"{n}\t{word}" + "\t_" * 7 + f"\t{misc}\n" for n, word, misc in rows)
    (sentence,) = read(Entities(), content, "f.conllu")
    assert sentence.words == ["Ann", "'s", "del", "Prado"]
    assert sentence.tags == ["B-PER", "O", "B-LOC", "I-LOC"]


@pytest.mark.parametrize(("mark", "shift"), [("", 0), ("\ufeff", 0), ("\ufeff", 1)])
def test_brat_has_no_triggers_and_may_count_a_bom(mark, shift, tmp_path, caplog):
    caplog.set_level("INFO", "pert")
    (tmp_path / "a.txt").write_text(f"{mark}Mira visited Oslo\n")
    spans = [("PER", 0, "Mira"), ("Visit", 5, "visited"), ("LOC", 13, "Oslo")]
    lines = [f"T{a}\t{kind} {a + shift} {a + shift + len(x)}\t{x}\n" for kind, a, x in spans]
    (tmp_path / "a.ann").write_text(mark + "".join(lines) + "E1\tVisit:T5 Who:T0\n")
    assert entities(read_file(Entities(), tmp_path)) == MIRA_AND_OSLO
    assert "1 event trigger(s) are left out" in caplog.text
    assert [x.text for x in read_file(Entities(), tmp_path, False)] == ["Mira visited Oslo"]


@pytest.mark.parametrize("start", [6, 7])
def test_brats_offsets_may_count_carriage_returns_or_not(start, tmp_path):
    (tmp_path / "a.txt").write_bytes(b"Hello\r\nMira visited Oslo\r\n")
    lines = f"T1\tPER {start} {start + 4}\tMira\r\nT2\tLOC {start + 13} {start + 17}\tOslo\r\n"
    (tmp_path / "a.ann").write_bytes(lines.encode())
    assert entities(read_file(Entities(), tmp_path)[1:]) == MIRA_AND_OSLO


@pytest.mark.parametrize("count", [1, 2])
def test_spacys_pairs_are_read_as_lines_and_as_an_array(read, count):
    pairs = [["Mira visited Oslo", {"entities": [[0, 4, "PER"], [13, 17, "LOC"]]}]] * count
    for content in (pairs, json.dumps(pairs, indent=2)):
        assert entities(read(Entities(), content, "f.json")) == MIRA_AND_OSLO * count
        assert len(read(Entities(), content, "f.json", "test")) == count
    assert read(Classification(), [["a", {"cats": {"x": 0, "y": 1}}]], "f.json")[0].label == "y"


def test_an_unannotated_task_of_json_min_is_left_out(read):
    span = {"start": 0, "end": 4, "labels": ["PER"]}
    records = [{"text": "new", "id": 1}, {"text": "Mira ran", "annotation_id": 7}]
    found = read(Entities(), [records[0], records[1] | {"label": [span]}], "f.json")
    assert entities(found) == [[("PER", "Mira")]]
    found = read(Classification(), [records[0], records[1] | {"sentiment": "pos"}], "f.json")
    assert [(x.text_a, x.label) for x in found] == [("Mira ran", "pos")]


def task_of(*annotations):
    results = (
        [{"from_name": name, "value": {"choices": [x]}} for name, x in choices.items()]
        for choices in annotations
    )
    return {"data": {"text": "a film"}, "annotations": [{"result": x} for x in results]}


def test_one_of_label_studios_controls_is_the_label(read):
    tasks = [task_of({"sentiment": "pos", "urgency": "low"})]
    with pytest.raises(UserError, match="'sentiment', 'urgency' could each be the label"):
        read(Classification(), tasks, "f.json")
    task = Classification(columns={"label": "urgency"})
    assert read(task, tasks, "f.json")[0].label == "low"
    (later := Classification()).continue_from(task.head, task.state.saved())
    assert read(later, tasks, "f.json")[0].label == "low"
    assert read(later, tasks, "f.json", "test")[0].text_a == "a film"


def test_the_majority_of_annotators_decides(read, caplog):
    caplog.set_level("INFO", "pert")
    tasks = [task_of(*({"mood": x} for x in votes)) for votes in ("nnp", "pp")]
    assert [x.label for x in read(Classification(), tasks, "f.json")] == ["n", "p"]
    assert "1 text on which annotators disagree" in caplog.text


def test_a_rejected_binary_label_is_a_negative(read):
    answers = ("accept", "reject", "ignore")
    records = [{"text": x, "label": "SPAM", "answer": x, "_task_hash": 1} for x in answers]
    assert [x.label for x in read(Classification(), records, "f.jsonl")] == ["SPAM", "not SPAM"]


@pytest.mark.parametrize("gap", [" ", "\t"])
def test_fasttexts_lines_are_trained_on_and_predicted(read, gap):
    content = f"__label__tea{gap}how long, then\n__label__milk{gap}hot\n"
    found = read(task := Classification(), content, "f.txt")
    assert [(x.text_a, x.label) for x in found] == [("how long, then", "tea"), ("hot", "milk")]
    assert read(task, content, "f.txt", "test")[1].text_a == "hot"

    content += f"__label__tea __label__milk{gap}some text\n"
    task = Classification()
    assert task.labels_in(read(task, content, "f.txt")) == ["milk", "tea"]
    assert task.head == "multi_label"


def test_a_cell_of_fasttexts_labels_is_several(read):
    task = Classification(columns={"label": "1", "text": "2"})
    found = read(task, "__label__a __label__b\tone\n__label__c\ttwo\n", "f.tsv")
    assert task.labels_in(found) == ["__label__a", "__label__b", "__label__c"]


def test_a_lone_column_gets_no_advice_to_name_another(read):
    with pytest.raises(UserError, match="layout is unknown") as refusal:
        read(Classification(), "tea: how long\nmilk: hot\n", "f.txt")
    assert "_column`" not in str(refusal.value)


def test_of_a_column_of_classes_and_columns_of_marks_it_asks(read):
    content = "text,mood,verified,shared\na,glad,0,1\nb,sad,1,1\nc,glad,1,0\n"
    with pytest.raises(UserError, match="`label_column=mood` or `label_column=verified,shared`"):
        read(Classification(), content)
    task = Classification(columns={"label": "verified,shared"})
    assert task.labels_in(read(task, content)) == ["verified", "shared"]


@pytest.mark.parametrize("problem", [None, "multi_label"])
def test_doccanos_joined_labels_are_asked_about(read, problem):
    task = Classification(options=TextOptions(problem_type=problem))
    with pytest.raises(UserError, match="'food#price' may be several labels"):
        task.labels_in(read(task, table(["food#price", "service", "C#"])))


def edited(path, rows, edit):
    book = openpyxl.load_workbook(save(path, rows))
    edit(book.active)
    book.save(path)
    return path


def test_a_workbook_is_read_as_it_is_shown(tmp_path):
    def edit(sheet):
        sheet.merge_cells("B2:B3")
        sheet["B4"].number_format = "00000"
        sheet["D3"], sheet["A5000"] = "ask Ann", " "

    rows = [["text", "label"], ["a", "x"], ["b"], ["c", 501], ["d", 7]]
    path = edited(tmp_path / "f.xlsx", rows, edit)
    found = [(x.text_a, x.label) for x in read_file(Classification(), path)]
    assert found == [("a", "x"), ("b", "x"), ("c", "00501"), ("d", "7")]
    assert len(read_file(Classification(), path, False)) == 4


def test_a_formula_with_no_value_is_refused(tmp_path):
    path = save(tmp_path / "f.xlsx", [["text", "label"], ["a", "x"], ["=UPPER(A2)", "y"]])
    with pytest.raises(UserError, match="cell A3: the formula has no stored value"):
        read_file(Classification(), path)
