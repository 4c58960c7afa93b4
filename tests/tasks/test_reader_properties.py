"""What is written in a supported layout reads back the same. Anything else is a UserError."""

import contextlib
import csv
import io
import json

import hypothesis
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pert_lib.data.corpus import loader
from pert_lib.messages import UserError
from pert_lib.tasks.classification.task import Classification
from pert_lib.tasks.entities.task import Entities
from pert_lib.tasks.questions import read as questions
from pert_lib.tasks.split import Split
from pert_lib.tasks.word_order.errors import ErrorOptions
from pert_lib.tasks.word_order.task import WordOrder

seeded = hypothesis.settings(
    max_examples=120,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
# A BOM, a line ending, and whether the last line has one.
SAVINGS = st.tuples(st.sampled_from(["", "\ufeff"]), st.sampled_from(["\n", "\r\n"]), st.booleans())
TEXTS = st.text("ab 研1,;|\"'\t\n{[\\", min_size=1, max_size=12).filter(lambda x: x == x.strip())
WORDS = st.text("abO研1,\"'-#", min_size=1, max_size=4)
JSON_STYLES = st.sampled_from(["lines", "array", "indented array", "indented objects"])


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    folder = tmp_path_factory.mktemp("properties")

    def save(content, saving=("", "\n", True), name="f.txt"):
        bom, ending, ends_last_line = saving
        content = content if ends_last_line else content.removesuffix("\n")
        (folder / name).write_bytes((bom + content.replace("\n", ending)).encode())
        return f"{folder}/{name}"

    return save


def few(items):
    return st.lists(items, min_size=1, max_size=4)


def as_json(records, style):
    indent = 1 if "indented" in style else None
    values = [records] if "array" in style else records
    return "".join(json.dumps(x, indent=indent, ensure_ascii=not indent) + "\n" for x in values)


@seeded
@given(
    st.lists(st.tuples(TEXTS, st.sampled_from(["pos", "neg"])), min_size=1, max_size=6),
    st.permutations(["text", "label", "id"]),
    st.sampled_from("\t,;|") | JSON_STYLES,
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.booleans(),
    SAVINGS,
)
def test_a_table_reads_back(save, rows, header, style, quoting, labelled, saving):
    header = header if labelled else ["text"]
    records = [{key: {"text": x, "label": y, "id": "7"}[key] for key in header} for x, y in rows]
    if len(style) > 1:
        content = as_json(records, style)
    else:
        # Between tabs, such a text cannot be told from two rows with stray quotes.
        hypothesis.assume(style != "\t" or not any("\t" in x and "\n" in x for x, _ in rows))
        hypothesis.assume(labelled or style in "\t,")  # One column shows no separator.
        is_marked = labelled or quoting == csv.QUOTE_ALL  # Or two lines may be two texts.
        hypothesis.assume(is_marked or not any("\n" in x for x, _ in rows))
        writer = csv.DictWriter(
            out := io.StringIO(), header, delimiter=style, quoting=quoting, lineterminator="\n"
        )
        writer.writeheader()
        writer.writerows(records)
        content = out.getvalue()
    path = save(content, saving, "f.tsv" if style == "\t" else "f.csv")
    examples = list(Classification().read(Split("train", path, None, labelled)))
    assert [(x.text_a, x.label) for x in examples] == [
        (x, y if labelled else None) for x, y in rows
    ]


TAG_LAYOUTS = {
    "spaces": lambda pairs: "".join(f"{word} {tag}\n" for word, tag in pairs) + "\n",
    "tabs": lambda pairs: "".join(f"{word}\t{tag}\n" for word, tag in pairs) + "\n",
    "conll": lambda pairs: "".join(f"{word} NN I-NP {tag}\n" for word, tag in pairs) + "\n",
    "counted": lambda pairs: "".join(f"{i}\t{w}\t{t}\n" for i, (w, t) in enumerate(pairs)) + "\n",
    "lines": lambda pairs: "\t".join(map(" ".join, zip(*pairs, strict=True))) + "\n",
    "ernie": lambda pairs: "\t".join(map("\x02".join, zip(*pairs, strict=True))) + "\n",
}


@seeded
@given(
    few(few(st.tuples(WORDS, st.sampled_from(["O", "B-X", "I-X"])))),
    st.sampled_from(list(TAG_LAYOUTS)),
    SAVINGS,
)
def test_tagged_sentences_read_back(save, sentences, layout, saving):
    sentences = [[("John", "B-X"), ("ran", "O")], *sentences]
    path = save("".join(map(TAG_LAYOUTS[layout], sentences)), saving)
    found = Entities().read(Split("dev", path, None, True))
    assert [list(zip(s.words, s.tags, strict=True)) for s in found] == sentences
    assert [s.words for s in Entities().read(Split("test", path, None, False))] == [
        s.words for s in found
    ]


@seeded
@given(
    st.lists(st.tuples(TEXTS, TEXTS, TEXTS), min_size=1, max_size=4),
    st.sampled_from(["squad", "cmrc", "records"]),
    JSON_STYLES,
    SAVINGS,
)
def test_questions_read_back(save, triples, shape, style, saving):
    wanted, records = [], []
    for number, (text, before, answer) in enumerate(triples):
        id, context, start = str(number), before + answer, len(before)
        if shape == "cmrc":
            start = context.index(answer)
            entry = {"query_id": id, "query_text": text, "answers": [answer]}
            records.append({"context_text": context, "qas": [entry]})
        elif shape == "squad":
            entry = {
                "id": id,
                "question": text,
                "answers": [{"text": answer, "answer_start": start}],
            }
            records.append({"data": [{"paragraphs": [{"context": context, "qas": [entry]}]}]})
        else:
            answers = {"text": [answer], "answer_start": [start]}
            records.append({"id": id, "question": text, "context": context, "answers": answers})
        wanted.append(questions.Question(id, text, context, [answer], (start, start + len(answer))))
    assert questions.read(save(as_json(records, style), saving)) == wanted


@seeded
@given(
    few(few(few(WORDS).map(" ".join))),
    st.sampled_from(["plain", "wiki"]) | JSON_STYLES,
    SAVINGS,
)
def test_documents_read_back(save, documents, style, saving):
    texts = ["\n".join(lines) for lines in documents]
    if style == "plain":
        content = "\n\n".join(texts) + "\n"
    elif style == "wiki":
        content = "".join(f'<doc id="1">\n{text}\n</doc>\n' for text in texts)
    else:
        content = as_json([{"id": 1, "text": text} for text in texts], style)
    assert [d.lines for d in loader.read_documents([save(content, saving)])] == documents


KEYS = ["text", "label", "data", "paragraphs", "context", "qas", "id", "question", "answers"]
PIECES = [*KEYS, *'\t\t,,;|""\n\n\n  {}[]:\x02\ufeff\u3000\xa0', "O", "B-X", "1", "0.5", "研"]
PIECES += ["<doc ", "</doc>", "-DOCSTART-", "text,label\n", "text\tlabel\n", '{"text": ']
VALUES = st.recursive(
    st.sampled_from([None, True, -1, 10**30, 0.5, float("nan"), "", "a", "\ud800"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from([*KEYS, "answer_start", "is_impossible"]), inner)
    ),
    max_leaves=6,
)
ENTRY = {"id": 1, "question": "a", "context": "a"}
ANYTHING = st.one_of(
    st.lists(st.sampled_from(PIECES), max_size=20).map("".join),
    VALUES.map(json.dumps),
    VALUES.map(lambda value: json.dumps(ENTRY | {"answers": value})),
)


@hypothesis.settings(seeded, max_examples=300)
@given(ANYTHING, st.sampled_from(["f.txt", "f.csv", "f.tsv"]), st.booleans())
def test_anything_else_is_read_as_text_or_refused(save, content, name, labelled):
    path = save(content, name=name)
    tasks = [Entities(), Entities("columns"), WordOrder(ErrorOptions(input_format="tagged"))]
    tasks += [Classification(), Classification("cola"), Classification(None, {"text": "1"})]
    tasks += [Classification(None, {"text": "2", "label": "1"})]
    texts = []
    for task in tasks:
        with contextlib.suppress(UserError):
            split = Split("train", path, None, labelled)
            split.require_examples(len(examples := list(task.read(split))))
            texts += [x.text_a if task.job == "classification" else x.text for x in examples]
            if labelled:
                task.labels_in(examples)
    with contextlib.suppress(UserError):
        texts += [text for q in questions.read(path) for text in (q.text, *(q.answers or ()))]
    with contextlib.suppress(UserError):
        texts += [text for part in loader.read_documents([path]) for text in part.sentences()]
    assert [text.encode(errors="ignore").decode() for text in texts] == texts
