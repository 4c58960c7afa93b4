"""Tagged text, and text to tag, gives the right words or a message that names the cause."""

import pytest

from pert_lib.messages import UserError
from pert_lib.tasks.entities.tags import entities_in
from pert_lib.tasks.entities.task import Entities
from pert_lib.tasks.split import Split
from pert_lib.tasks.word_order.errors import ErrorOptions
from pert_lib.tasks.word_order.task import WordOrder

JOHN = [(["John", "ran"], ["B-PER", "O"])]
BEIJING = [(["北", "京"], ["B-LOC", "I-LOC"])]


@pytest.fixture
def read(tmp_path, caplog):
    caplog.set_level("INFO", "pert")

    def read(content, labelled=True, name="f.txt", task=None, split="dev"):
        (tmp_path / name).write_bytes(content.encode())
        return list((task or Entities()).read(Split(split, f"{tmp_path}/{name}", None, labelled)))

    return read


@pytest.mark.parametrize(
    ("content", "sentences"),
    [
        ("1\tJohn\tB-PER\n2\tran\tO", JOHN),
        ("7 0 John NNP B-PER\n7 1 ran VBD O", JOHN),
        ("pos\tword\ttag\nNNP\tJohn\tB-PER\nVBD\tran\tO", JOHN),
        ("John ran\tB-PER O", JOHN),
        ("John ran\tNNP VBD\tB-PER O", JOHN),
        ("t1\tJohn\tB-PER\nt2\tran\tO", JOHN),
        ("doc1\t1\tJohn\tB-PER\ndoc1\t2\tran\tO", JOHN),
        ("id\ttokens\ttags\n4\tJohn ran\tB-PER,O", JOHN),
        ("John B-PER\u00a0\nran O \u00a0", JOHN),
        ("John\tB-PER\u200b\nran\tO", JOHN),
        ("John B-PER\nran O\n\n\ufeff-DOCSTART- O\n\n\ufeffJohn B-PER\nran O", JOHN * 2),
        ("text_a\tlabel\n北\x02京\tB-LOC\x02I-LOC", BEIJING),
        ("北\x02京\tB-LOC\x02I-LOC", BEIJING),
        ("北京\tB-LOC I-LOC", BEIJING),
        ("Acme B-Inc.\nran O", [(["Acme", "ran"], ["B-Inc.", "O"])]),
        ("B12\tB-Vitamin B-12\nran\tO", [(["B12", "ran"], ["B-Vitamin B-12", "O"])]),
        ("1984 CD B-DATE\n2001 CD B-DATE", [(["1984", "2001"], ["B-DATE", "B-DATE"])]),
        ("1 1984 m B-DATE\n2 12 m O", [(["1984", "12"], ["B-DATE", "O"])]),
        ("New York\tB-Big City\n1\tO", [(["New York", "1"], ["B-Big City", "O"])]),
    ],
)
def test_each_layout_gives_its_words_with_or_without_their_tags(content, sentences, read):
    assert [(s.words, s.tags) for s in read(content)] == sentences
    assert [s.words for s in read(content, labelled=False)] == [words for words, _ in sentences]


def test_spellings_of_a_type_are_one_type(read, caplog):
    (sentence,) = read("John B-PER\nSmith I-per")
    assert entities_in(sentence.tags) == [("PER", 0, 2)]
    assert "'per' is read as 'PER'" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("John B-PER ran O to O Rome B-LOC", "line 1: its layout is unknown"),
        ("John ran far B-PER O O", "line 1: its layout is unknown"),
        ("a O\nb O\nNew York B-LOC", "line 3: 3 columns, where other lines have 2"),
        ("a b\tO O\nJohn ran far\tB-PER O", r"line 2: 3 word\(s\) but 2 tag"),
        ("news John B-PER\nnews ran O\nnews far O", "the first column holds no words"),
        *((line, "line 1: .*B-PER") for line in ("John PERSON", "北 LOC-B", "ran 0", "a B-X.")),
    ],
)
def test_other_layouts_and_tags_are_refused(content, message, read):
    with pytest.raises(UserError, match=message):
        read(content)


def test_word_order_names_its_own_tags(read):
    with pytest.raises(UserError, match="O, B, I or E"):
        read("a X", task=WordOrder(ErrorOptions(input_format="tagged")))


@pytest.mark.parametrize("task", [Entities, WordOrder])
@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("f.txt", "\nJohn ran\n\nto Rome\n", ["", "John ran", "", "to Rome"]),
        ("f.txt", "Rome\nParis\nBonn\nOslo\n", ["Rome", "Paris", "Bonn", "Oslo"]),
        ("f.txt", "Rome\n\nParis\n", ["Rome", "", "Paris"]),
        ("f.txt", "So am I\nSend an e-mail", ["So am I", "Send an e-mail"]),
        ("f.txt", '{"id": 1, "text": "John ran"}\n{"text": ""}', ["John ran", ""]),
        ("f.txt", 'id,text\n1,"Run, John"\n2,Rome', ["Run, John", "Rome"]),
        ("f.csv", "text\nJohn ran\n\nRome", ["John ran", "", "Rome"]),
    ],
)
def test_each_line_to_tag_gives_one_text(task, name, content, texts, read):
    assert [s.text for s in read(content, False, name, task())] == texts


def test_words_without_tags_make_up_sentences_between_blank_lines(read):
    for content in ("John\nran\n\nRome\n", "1\tJohn\n2\tran\n\n1\tRome\n"):
        assert [s.words for s in read(content, False)] == [["John", "ran"], ["Rome"]]
    assert len(read("John\nran\n", False, task=Entities("columns"))) == 1


def test_a_table_without_texts_is_not_tagged_as_text(read):
    with pytest.raises(UserError, match=r"no text column.*`predict_format=text`"):
        read("1,John ran\n2,to Rome", False, "f.csv")


def test_one_line_says_what_was_understood(read, caplog, tmp_path):
    read("1\tJohn\tB-PER\n2\tran\tO\n\n1\tGo\tO")
    assert caplog.messages == [
        f"Read {tmp_path}/f.txt as a word on each line: 2 sentences, 3 words; took words from "
        "column 2, tags from column 3; ignored column 1; labels 'O' (2), 'B-PER' (1)."
    ]


def test_of_two_columns_of_entities_the_fuller_is_read_or_it_asks(read):
    assert read("John NNP I-NP B-PER\nran VBD O O")[0].tags == ["B-PER", "O"]
    nested = "Uni B-LOC O\nof I-LOC O\nOslo I-LOC B-LOC"
    assert read(nested)[0].tags == ["B-LOC", "I-LOC", "I-LOC"]
    with pytest.raises(UserError, match="columns 2 and 3 both hold entity tags"):
        read("Ann B-PER B-PER\nran O O")


def test_the_column_to_tag_may_be_named_or_numbered(read):
    for column, header in (("Prose", "id,prose\n"), ("2", "")):
        content = header + "1,John ran\n2,to Rome"
        for task in (Entities(text_column=column), WordOrder(ErrorOptions(text_field=column))):
            assert [s.text for s in read(content, False, "f.csv", task)] == ["John ran", "to Rome"]
