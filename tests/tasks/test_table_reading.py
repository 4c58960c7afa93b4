"""Tables that could be misread give the right rows, or a message that names the cause."""

import pytest

from pert_lib.messages import UserError
from pert_lib.tasks.classification.task import Classification
from pert_lib.tasks.split import Split

NUMBERED = {"text": "1", "label": "2"}
TWO = [("good", "1"), ("bad", "0")]


@pytest.fixture
def read(tmp_path, caplog):
    caplog.set_level("INFO", "pert")

    def read(content, name="t.csv", labelled=True, **columns):
        (tmp_path / name).write_bytes(content.encode())
        task = Classification(None, columns)
        examples = task.read(Split("train", f"{tmp_path}/{name}", None, labelled))
        if not labelled:
            return [example.text_a for example in examples]
        task.labels_in(examples)
        return [(example.text_a, example.label) for example in examples]

    return read


def labelled(*labels):
    return "text\tlabel\n" + "".join(f"row {i}\t{label}\n" for i, label in enumerate(labels))


@pytest.mark.parametrize(
    "header",
    ["", "text,label\n", "Blurb,Verdict\n", "文本,标签\n", "0,1\n", "Reviews\n\ntext,label\n"],
)
def test_a_header_is_no_example_when_columns_are_numbered(header, read):
    assert read(header + "good,1\nbad,0\n", **NUMBERED) == TWO


def test_a_table_to_predict_has_its_header_below_a_title_or_above_a_usual_name(read):
    assert read("Source,shop\nreview,sentiment\ngood,pos\n", labelled=False) == ["good"]
    assert read("body,label\nreview,pos\nbad,neg\n", labelled=False) == ["review", "bad"]


def test_a_header_stands_out_among_labels_that_repeat_and_a_class_does_not(read, caplog):
    rows = "a,pos\nb,neg\nc,pos\nd,neg\n"
    assert len(read("blurb,verdict\n" + rows, **NUMBERED)) == 4
    assert "line 1 is taken for a header: 'blurb', 'verdict'" in caplog.text
    assert all(x.quotes_text for x in caplog.records if x.levelname == "WARNING")
    assert len(read("review,topic\n" + rows + "e,topic\n", **NUMBERED)) == 6


@pytest.mark.parametrize("header", ['"text"\t"label"', "Reviews\tMarch\ntext\tlabel"])
def test_a_header_between_tabs_may_be_quoted_or_have_a_title(header, read):
    assert read(header + "\ngood\t1\nbad\t0\n", "t.tsv", **NUMBERED) == TWO


def test_one_column_may_be_numbered_and_another_named(read):
    assert read("blurb,label\ngood,1\nbad,0\n", text="1") == TWO


@pytest.mark.parametrize(
    ("name", "content", "columns", "texts"),
    [
        ("t.csv", 'text\ngood\n\n""\nbad\n\n', {}, ["good", "", "", "bad"]),
        ("t.tsv", 'text\n\ngood\n""\n', {}, ["", "good", ""]),
        ("t.csv", "id,text\n1,good\n,\n\n3,bad\n,\n", {}, ["good", "", "bad"]),
        ("t.txt", 'text\n"one\n\ntwo"\nbad\n', {}, ["one\n\ntwo", "bad"]),
        ("t.txt", 'text\n"one\ntwo\n', {}, ['"one', "two"]),
        ("t.csv", "\ufefftext\na\n\ufefftext\nb\n", {}, ["a", "b"]),
        ("t.txt", "good, really\nbad, very\nfine", NUMBERED, ["good, really", "bad, very", "fine"]),
        ("t.txt", "good, really\nbad, very", NUMBERED, ["good, really", "bad, very"]),
        ("t.txt", '\n"a;b\nc;d"\n', {"text": "1"}, ["", '"a;b', 'c;d"']),
        ("t.txt", "good,1\nbad,0\n", NUMBERED, ["good", "bad"]),
        ("t.txt", "Great article\nbad\n", {"text": "1"}, ["Great article", "bad"]),
        ("t.txt", '["x"] is a list\nbad\n', {"text": "1"}, ['["x"] is a list', "bad"]),
        ("t.csv.txt", "good, really\nbad\n", {"text": "1"}, ["good, really", "bad"]),
        ("t.txt", "text,id\ngood,1\nbad,2\n", {"text": "1"}, ["good", "bad"]),
        ("t.csv", "text\ngood\nbad\n", NUMBERED, ["good", "bad"]),
    ],
)
def test_each_row_to_predict_gives_one_text(name, content, columns, texts, read):
    assert read(content, name, labelled=False, **columns) == texts


def test_a_row_without_a_header_is_never_cut_at_a_comma(read):
    with pytest.raises(UserError, match=r"line 3: 1 field.*double quotes"):
        read("good, really\nbad, very\nfine", labelled=False, text="1")


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        (
            'text\tlabel\tnote\n"Great film\t1\tx\nawful\t0\tx\nsize 12"\t0\tx\nok\t1',
            [('"Great film', "1"), ("awful", "0"), ('size 12"', "0"), ("ok", "1")],
        ),
        ('label\ttext\n1\t"a\n0\tb"\n', [('"a', "1"), ('b"', "0")]),
        ('label\ttext\n1\t"a\nb"\n0\t"c, d"\n', [("a\nb", "1"), ("c, d", "0")]),
        ('text,label\n"Well, no\nthanks",0\nyes,1\n', [("Well, no\nthanks", "0"), ("yes", "1")]),
        ("\ufefftext,label\ngood,1\n\ufefftext,label\nbad,0\n", TWO),
        ('Text,Label\ngood,1\n\ufeff"text","label"\nbad,0\n', TWO),
        ('{"text": "good", "label": 1}\n\ufeff{"text": "bad", "label": 0}', TWO),
        ('{\n"text": "good",\n"label": 1\n}\n{\n"text": "b\\ud800ad",\n"label": 0\n}', TWO),
        ("text,label,note\ngood,1,x,\nbad,0,,\n", TWO),
    ],
)
def test_quotes_and_joined_files_give_the_right_rows(content, rows, read):
    assert read(content, "t.txt") == rows


@pytest.mark.parametrize(
    ("content", "message"),
    [
        *((labelled(0, x, 1), "line 3: .* missing value") for x in ("NaN", "NA", "#N/A", "?")),
        (labelled("pos", "-", "neg"), "line 3: .* missing value"),
        (labelled("pos", "neg", "#VALUE!"), "line 4: .* missing value"),
        (labelled("4", "5", "4,5"), "line 4: .* several labels or a score.*problem_type"),
        (labelled("a", "b", "a/b"), "line 4: .* divide them with commas"),
        (labelled("1,250", "3,500", "7"), "line 2: .* decimals or thousands"),
        (labelled("0.25", "1,250.5", "0.75", "2"), "line 3: .* not a plain number"),
        (labelled("0.25", "", "0.75", "0.5"), "line 3: the label is empty"),
        ("text,a,b\nx,0,1\ny,1,0\nz,1,\n", "line 4: the column 'b' holds ''"),
        ('{"text": "a", "label": [["x"]]}', "line 1: .* single value"),
        ("text,label,note\nslow, dull,neg,", "line 2: 4 field"),
        ("text,label,note\nok,pos,\n1,000 bugs,neg,", "line 3: 4 field"),
        ("text,label,note\nok,pos,x\nslow, dull,neg\nbad,neg", "line 3: the label would be 'dull'"),
        ('text,label\n"Great,1\nawful,0\nsize 12",0\nok,1', "line 2: a quote opens here"),
        ("text,label\na,1\nlabel,text\n0,b\n", "line 3: .*another order"),
        ('[\n{"text": "a", "label": 1},\n{"text": "b"}\n]', "line 3: no label column"),
        ('[\n{"text": "a", "label": 1}\n', "line 2: not valid JSON, or cut short"),
    ],
    ids=lambda value: value[-24:],
)
def test_what_is_no_table_of_classes_is_refused_at_its_line(content, message, read):
    with pytest.raises(UserError, match=message):
        read(content, "t.txt")


@pytest.mark.parametrize(
    ("labels", "warning"),
    [
        (["0", "1"] * 20 + ["20"], "line 42: no other row has the label '20'"),
        (["none", "Science", "Fiction", "Science Fiction"], "is taken for one class"),
    ],
)
def test_labels_that_may_be_classes_are_kept_with_a_warning(labels, warning, read, caplog):
    assert [label for _, label in read(labelled(*labels), "t.tsv")] == labels
    assert warning in caplog.text


def test_one_line_says_what_was_understood(read, caplog, tmp_path):
    read("index\ttitle\tsentence\tlabel\n0\tq\ta\tyes\n\n1\tq\tb\tno\n2\tq\tc\tno\n", "t.tsv")
    assert caplog.messages == [
        f"Read {tmp_path}/t.tsv as TSV: 3 rows, 1 blank row skipped; took text from "
        "'sentence', label from 'label'; ignored 'index', 'title'; labels 'no' (2), 'yes' (1).",
        "Taking `problem_type=single_label`, since each row has one label.",
    ]


def test_of_a_second_column_of_texts_it_asks(read):
    with pytest.raises(UserError, match="For pairs, pass `text_b_column=text2`"):
        read(content := "text,text2,label\na,b,0\nc,d,1\n")
    assert read(content, text="text2") == [("b", "0"), ("d", "1")]


def test_a_short_first_text_with_a_rare_label_is_an_example(read):
    assert len(read("Great article,sport\na,x\nb,y\nc,x\nd,y\n", **NUMBERED)) == 5


def test_stray_quotes_take_no_rows_from_a_file_to_predict(read, caplog):
    with pytest.raises(UserError, match="line 2: a quote opens here, and takes in 3 lines"):
        read('id,text\n1,"Great film\n2,awful\n3,size 12"\n4,ok\n', labelled=False)
    assert read('id,text\n1,"Well\nwell, well"\n', labelled=False) == ["Well\nwell, well"]


def test_a_comma_with_no_space_makes_no_class_unless_the_next_column_is_in_use(read):
    with pytest.raises(UserError, match="line 2: the label would be 'dull'"):
        read("text,label,note\nslow,dull,neg\na,neg\nb,pos\n")
    assert read("text,label,guess\nslow,rare,neg\na,neg,pos\n")[0] == ("slow", "rare")


def test_a_class_may_be_named_with_the_words_of_others_but_many_such_are_sets(read):
    assert len(read(labelled("Science", "Fiction", "Science Fiction"), "t.tsv")) == 3
    with pytest.raises(UserError, match="several labels"):
        read(labelled("a", "b", "c", "a b", "b c", "a c"), "t.tsv")
