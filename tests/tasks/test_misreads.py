"""Where two readings of a column, a cell or an offset fit, the data decides or the run asks."""

import csv
import json
import random

import pytest

from pert_lib.data.corpus import loader
from pert_lib.messages import UserError
from pert_lib.tasks.classification.task import Classification
from pert_lib.tasks.entities import spans
from pert_lib.tasks.entities.task import Entities
from pert_lib.tasks.split import Split
from pert_lib.tasks.word_order.pairs import WrongSentence
from pert_lib.tasks.word_order.task import WordOrder
from tests import support


@pytest.fixture
def read(tmp_path):
    def reading(task, content, name="f.csv", split="train"):
        if not isinstance(content, str):
            content = "".join(json.dumps(record) + "\n" for record in content)
        (path := tmp_path / name).write_text(content)
        return list(task.read(Split(split, str(path), None, labelled=split == "train")))

    return reading


def table(labels, header="text,label"):
    return header + "\n" + "".join(f'Flat {n},"{label}"\n' for n, label in enumerate(labels))


def entities(sentences):
    return [[(x.type, s.text[x.start : x.end]) for x in spans.gold(s)] for s in sentences]


@pytest.mark.parametrize(
    "header", ["correct\tshuffled", "Correct\tmine", "mine\tWRONG", "original\tscrambled"]
)
def test_one_known_name_settles_both_columns_of_pairs(read, header):
    found = read(WordOrder(), f"{header}\nI eat an apple\tI an apple eat\n", "f.tsv")
    assert [x.text for x in found if isinstance(x, WrongSentence)] == ["I an apple eat"]


def test_pairs_under_names_that_settle_nothing_are_refused(read):
    with pytest.raises(UserError, match="Name the two `wrong` and `right`"):
        read(WordOrder(), "original\tmine\n" + "I eat an apple\tI an apple eat\n" * 3, "f.tsv")


def test_of_two_columns_that_could_be_the_label_it_asks(read):
    rows = "good film,pos,0.98\nbad film,neg,0.71\n"
    with pytest.raises(UserError, match="'sentiment', 'score' could each be the label"):
        read(Classification(), "text,sentiment,score\n" + rows)
    assert read(Classification(), "text,Label,score\n" + rows)[0].label == "pos"
    assert read(Classification(), "正文,标签,id\n" + rows)[0].label == "pos"
    assert read(Classification(), "tweet,sentiment,id\n" + rows)[0].label == "pos"


@pytest.mark.parametrize(
    ("labels", "outcome"),
    [
        ([50000 + 5000 * (n % 574) for n in range(1000)], "regression"),
        ([n % 77 for n in range(1000)], "classification"),
        ([100 + n % 17 for n in range(1000)], "classification"),
        ([50000 + 5000 * (n % 40) for n in range(1000)], "may be classes or scores"),
        ([n % 101 for n in range(1000)], "may be classes or scores"),
        ([n % 5 / 2 for n in range(100)], "may be classes or scores"),
        ([f"{n % 60}%" for n in range(200)], "are amounts"),
        (["joy", "fear", "joy#fear"], "may be several labels"),
        ([f"name{n}" for n in range(100)], "nearly as many as the rows"),
        (["food,price", "food,service"] * 9, "may be several labels or one class"),
        (["Arts, Crafts & Sewing", "Clothing, Shoes & Jewelry"] * 9, "classification"),
        (["[0.2, 0.8]", "[0.9, 0.1]"], "may be several|list of scores"),
    ],
)
def test_labels_are_classes_or_scores_or_it_asks(read, labels, outcome):
    task = Classification()
    if " " in outcome:
        with pytest.raises(UserError, match=outcome):
            task.labels_in(read(task, table(labels)))
    else:
        assert task.labels_in(read(task, table(labels))) and task.head == outcome


def test_a_list_of_probabilities_is_refused(read):
    with pytest.raises(UserError, match="a list of scores"):
        read(Classification(), [{"text": "a", "label": [0.2, 0.8]}], "f.jsonl")


def test_label_studios_choices_are_several_labels(read):
    cells = ['{""choices"": [""billing"", ""refund""]}', "billing"]
    task = Classification()
    assert task.labels_in(read(task, table(cells))) == ["billing", "refund"]
    assert task.head == "multi_label"


@pytest.mark.parametrize(
    ("header", "mark", "ids"),
    [
        ("sentence_id\twords\tlabels\n", "\t", ["0", "0", "1", "1"]),
        ("sentence_id,words,labels\n", ",", ["7", "7", "3", "3"]),
        ("Sentence #,Word,Tag\n", ",", ["Sentence: 1", "", "Sentence: 2", ""]),
        ("utterance,word,tag\n", ",", ["a", "a", "b", "b"]),
        ("doc_id,sent_id,token,label\n", ",", ["1,0", "1,0", "2,0", "2,0"]),
        ("", "\t", ["0", "0", "1", "1"]),
    ],
)
def test_each_id_is_a_sentence(read, header, mark, ids):
    rows = zip(ids, ["Ann", "ran", "Oslo", "froze"], ["B-PER", "O", "B-LOC", "O"], strict=True)
    found = read(Entities(), header + "".join(mark.join(row) + "\n" for row in rows), "f.txt")
    assert entities(found) == [[("PER", "Ann")], [("LOC", "Oslo")]]


def test_only_what_prodigys_user_accepted_counts(read):
    span = {"start": 9, "end": 14, "label": "CITY"}
    records = [
        {"text": "Ann eats toast", "spans": [span], "answer": "reject"},
        {"text": "Ann is in", "answer": "accept"},
        {"text": "Ann is at Paris", "spans": [span | {"start": 10, "end": 15}], "answer": "accept"},
    ]
    assert entities(read(Entities(), records, "f.jsonl")) == [[], [("CITY", "Paris")]]


@pytest.mark.parametrize("includes_end", [False, True])
@pytest.mark.parametrize("encoding", ["utf-32-le", "utf-16-le", "utf-8"])
@pytest.mark.parametrize("seed", range(5))
def test_spans_that_are_written_and_read_are_the_same_entities(read, seed, encoding, includes_end):
    rng, records, wanted = random.Random(seed), [], []

    def size(words):
        return len(" ".join(words).encode(encoding)) // len("a".encode(encoding))

    for _ in range(20):
        words = rng.choices(["mary", "jones", "ran", "😀", "café", ","], k=6)
        words.insert(at := rng.randrange(7), name := rng.choice(["Ann Lee", "Zoë"]))
        end = size(words[: at + 1])
        span = [end - size([name]), end - includes_end, "PER"]
        records.append({"text": " ".join(words), "label": [span]})
        wanted.append([("PER", name)])
    assert entities(read(Entities(), records, "f.jsonl")) == wanted


def test_one_span_inside_a_word_moves_no_other(read):
    records = [
        {"text": "Germans, Ann, Bo, Cy.", "label": [[0, 6, "A"], [9, 12, "B"], [14, 16, "B"]]}
    ]
    assert entities(read(Entities(), records, "f.jsonl")) == [
        [("A", "German"), ("B", "Ann"), ("B", "Bo")]
    ]


def test_offsets_that_fit_no_reading_are_refused(read):
    found = read(Entities(), [{"text": "mary jones ran", "label": [[2, 7, "PER"]]}] * 3, "f.jsonl")
    with pytest.raises(UserError, match=r"3 of 3 spans .* too many to leave out"):
        spans.all_tagged(found, "word")


def test_unusual_types_are_read(read):
    found = read(Entities(), "Acme\tB-Inc.\nB12\tB-Vitamin B-12\n", "f.txt")
    assert entities(found) == [[("Inc.", "Acme"), ("Vitamin B-12", "B12")]]


@pytest.mark.parametrize(
    "content",
    ['text\n"fine\ndull\nsuperb"\nbad\n', 'id, text\n1, "fine\n2, dull\n3, superb"\n4, bad\n'],
)
def test_lines_between_stray_quotes_are_not_one_text(read, content):
    with pytest.raises(UserError, match="line 2: a quote opens here"):
        read(Classification(), content, split="test")


def test_texts_of_several_lines_are_read_where_the_file_shows_that_it_has_them(read, tmp_path):
    texts = ["Dear Ann,\n\nthanks", "one\ntwo", "three"]
    with (path := tmp_path / "written.csv").open("w", newline="") as file:
        csv.writer(file).writerows(zip(["text", *texts]))
    assert [x.text_a for x in read(Classification(), path.read_text(), split="test")] == texts


def documents(path, content):
    path.write_text(content)
    return [x.lines for x in loader.read_documents([str(path)], lone_lines="any")]


def test_a_repeated_header_is_no_document(tmp_path):
    assert documents(tmp_path / "f.csv", "ID,Text\n1,a b\nID,Text\n2,c d\n") == [["a b"], ["c d"]]


def test_the_fence_around_a_table_from_markdown_is_no_document(tmp_path):
    assert documents(tmp_path / "f.tsv", "```tsv\ntext\tid\na b\t1\n```\n") == [["a b"]]


def test_a_line_of_several_sentences_is_a_document(tmp_path):
    assert len(documents(tmp_path / "f.txt", "A cat sat. It slept.\nAn ox ran. It fell.\n")) == 2
    wrapped = "A cat sat. It slept and\nthen it ran. It fell on\nthe bed.\n"
    assert len(documents(tmp_path / "f.txt", wrapped)) == 1


def test_lines_that_share_no_more_with_their_neighbours_are_documents(tmp_path):
    rng = random.Random(0)
    lines = [f"{' '.join(rng.choices(support.WORDS, k=6))} topic{n // 5}" for n in range(200)]
    assert len(documents(tmp_path / "f.txt", "\n".join(lines))) == 1
    assert len(documents(tmp_path / "f.txt", "\n".join(rng.sample(lines, 200)))) == 200


def test_columns_are_judged_by_what_they_hold(read):
    rows = [
        (f"Film {n}", n % 2, ["no", "yes"][n % 2], n / 7, f"so it is said {n}") for n in range(9)
    ]

    def as_csv(header, *columns):
        return header + "".join("\n" + ",".join(str(row[i]) for i in columns) for row in rows)

    assert len(read(Classification(), as_csv("text,label,label_text", 0, 1, 2))) == 9
    with pytest.raises(UserError, match="'score', 'is_spam' could each be the label"):
        read(Classification(), as_csv("text,is_spam,score", 0, 1, 3))
    with pytest.raises(UserError, match="text_b_column=reply"):
        read(Classification(), as_csv("text,reply,label", 0, 4, 1))


def test_words_that_nothing_divides_are_refused(read):
    with pytest.raises(UserError, match="nothing divides its 600 words"):
        read(Entities(), "Ann B-PER\nran O\n" * 300, "f.txt")
