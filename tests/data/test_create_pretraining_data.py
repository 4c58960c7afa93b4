import collections
import gzip
import json
import re
import subprocess
import time

import numpy as np
import pytest

import create_pretraining_data as script
import tokenization
from pert_lib import files
from pert_lib.data import creation
from pert_lib.data.corpus import loader as corpus_reader
from pert_lib.data.examples.segmentation import Segmenter
from pert_lib.data.runners import disk_shuffle
from pert_lib.messages import UserError
from tests import support

TOKENIZER = tokenization.FullTokenizer(str(support.VOCAB))
SMALL = {"vocab_file": support.VOCAB, "max_seq_length": 32, "dupe_factor": 1, "num_workers": 1}


def create(input_file, output_file, **flags):
    support.run(script, input_file=input_file, output_file=output_file, **SMALL | flags)
    return output_file


def text_tokens(ids):
    return collections.Counter(ids[ids > 3].tolist())


def test_records_have_the_documented_fields_and_hold_all_the_text(corpus, tmp_path):
    rows = support.read_records(create(corpus, tmp_path / "out", dupe_factor=3))
    assert {name: x.shape[1] for name, x in rows.items()} == {
        **dict.fromkeys(
            ["input_ids", "input_mask", "segment_ids", "word_starts", "sentence_starts"], 32
        ),
        **dict.fromkeys(["perlm_positions", "perlm_labels", "perlm_weights"], 4),
    }
    ids = TOKENIZER.convert_tokens_to_ids(TOKENIZER.tokenize(corpus.read_text()))
    assert text_tokens(rows["input_ids"]) == collections.Counter(ids * 3)
    whole = " ".join(map(str, ids))
    for row in support.unpermuted(rows):
        assert " ".join(map(str, row[row > 3])) in whole


def test_mlm_records_are_berts(corpus, tmp_path):
    path = create(corpus, tmp_path / "out", objective="mlm", dupe_factor=4, max_seq_length=64)
    rows = support.read_records(path)
    assert len(rows) == 7 and rows["masked_lm_ids"].shape[1] == 20
    np.testing.assert_array_equal(
        rows["masked_lm_weights"].sum(1), np.maximum(1, np.round(rows["input_mask"].sum(1) * 0.15))
    )
    row, slot = np.nonzero(rows["masked_lm_weights"])
    rows["input_ids"][row, rows["masked_lm_positions"][row, slot]] = rows["masked_lm_ids"][
        row, slot
    ]
    whole = " ".join(map(str, TOKENIZER.encode_batch([corpus.read_text()]).ids))
    follows = np.array([" ".join(map(str, ids[ids > 3])) in whole for ids in rows["input_ids"]])
    is_random, is_whole = rows["next_sentence_labels"][:, 0] == 1, rows["input_mask"][:, -1] == 0
    assert 0.45 < is_random.mean() < 0.8
    assert follows[~is_random & is_whole].all() and follows[is_random].mean() < 0.1


def test_the_number_of_workers_changes_nothing(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(creation, "_CHUNK_CHARACTERS", 0)
    monkeypatch.setattr(creation, "_MIN_CHUNK_CHARACTERS", 1000)
    one, three = (create(corpus, tmp_path / str(n), num_workers=n).read_bytes() for n in (1, 3))
    assert one == three != create(corpus, tmp_path / "other", random_seed=1).read_bytes()


def test_held_out_documents_are_whole_and_apart(tmp_path):
    letters = "abcdefghijklmnopqrst"
    (tmp_path / "in").write_text(support.as_text([[f"{letter} " * 50] for letter in letters]))
    create(
        tmp_path / "in", tmp_path / "train", eval_output_file=tmp_path / "eval", eval_fraction=0.2
    )
    train, held_out = (
        support.read_records(tmp_path / name)["input_ids"] for name in ("train", "eval")
    )
    assert list(text_tokens(held_out).values()) == [50] * 4
    assert len(text_tokens(train)) == 16 and not text_tokens(train) & text_tokens(held_out)
    assert list(train[:, 1]) != sorted(train[:, 1])


@pytest.mark.parametrize("sizes", [(400, 400), (3, 400), (400, 3), (70, 5, 200, 5, 70)], ids=str)
def test_a_random_next_sentence_is_from_another_book(sizes, tmp_path, monkeypatch):
    monkeypatch.setattr(corpus_reader, "_PART_CHARACTERS", 300)
    monkeypatch.setattr(creation, "_CHUNK_CHARACTERS", 0)
    monkeypatch.setattr(creation, "_MIN_CHUNK_CHARACTERS", 800)
    books = [[f"{letter} " * 4] * size for letter, size in zip("abcde", sizes, strict=False)]
    (tmp_path / "in").write_text(support.as_text(books))
    rows = support.read_records(create(tmp_path / "in", tmp_path / "out", objective="mlm"))
    ids, (row, slot) = rows["input_ids"], np.nonzero(rows["masked_lm_weights"])
    ids[row, rows["masked_lm_positions"][row, slot]] = rows["masked_lm_ids"][row, slot]
    books_in_row = [len(text_tokens(row)) for row in ids]
    assert books_in_row == list(1 + rows["next_sentence_labels"][:, 0])
    assert len(set(ids[:, 1])) == len(sizes)


@pytest.mark.parametrize(
    ("content", "objective", "said"),
    [
        ("a b\nc a\nb c\n", "perlm", "1 document, 3 lines"),
        ("a b\nc a\nb c\n", "mlm", "Warning: The training text is one document"),
        ("a b\n\n" * 9, "mlm", 'Warning: 100.0% .* "random next", because most documents are one'),
        ('{"id": 1, "text": "a"}\n{"text": ""}', "perlm", "1 empty document.*ignored 'id'"),
    ],
)
def test_what_was_understood_of_a_corpus_is_said(content, objective, said, tmp_path, capsys):
    (tmp_path / "in").write_text(content)
    create(tmp_path / "in", tmp_path / "out", objective=objective)
    assert re.search(said, capsys.readouterr().err, re.DOTALL)


def test_a_shuffle_too_large_for_memory_is_still_uniform(monkeypatch):
    monkeypatch.setattr(disk_shuffle, "_IN_MEMORY_BYTES", 400)
    with disk_shuffle.DiskShuffle([0]) as pile:
        pile.add(np.arange(20000, dtype=np.int32)[:, None].view(np.uint8))
        order = np.frombuffer(b"".join(pile.drain()), np.int32)
    assert sorted(order) == list(range(20000))
    assert (np.diff(order) > 0).mean() == pytest.approx(0.5, abs=0.01)
    assert abs(np.corrcoef(order, np.arange(20000))[0, 1]) < 0.03


DOCS = [["The cat is in bed.", "Dr. J. Ox sings!", "It is 4.2 to 1."], ["研究表明。", "表明研究。"]]
PARAGRAPHS = [" ".join(document) for document in DOCS]
LAYOUTS = {
    "sentences": support.as_text(DOCS),
    "windows": "\ufeff\r\n"
    + support.as_text(DOCS).replace("\n\n", "\n \n\n").replace("\n", "\r\n"),
    "paragraphs": "\n\n".join(PARAGRAPHS),
    "wrapped": "The cat is\nin bed. Dr. J. Ox\nsings! It is 4.2 to 1.\n\n研究表明。表明\n研究。",
    "jsonl": "\n\n".join(json.dumps({"id": 1, "Text": text}) for text in PARAGRAPHS),
    "array": json.dumps([{"text": text} for text in PARAGRAPHS], indent=1),
    "strings": json.dumps(PARAGRAPHS),
    "wiki": "".join(f'<doc id="1">\n{d[0]}\n\n{" ".join(d[1:])}\n</doc>\n' for d in DOCS),
}


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_sentences(layout, suffix, tmp_path):
    path = tmp_path / f"in{suffix}"
    path.write_bytes((gzip.compress if suffix else bytes)(LAYOUTS[layout].encode()))
    assert [document.sentences() for document in corpus_reader.read_documents([str(path)])] == DOCS


@pytest.mark.parametrize(("name", "opening"), [("en_doc", "<doc "), ("zh_json", "{")])
def test_real_wikiextractor_output_gives_each_document(name, opening, data):
    path = data / "wikiextractor" / name
    documents = list(corpus_reader.read_documents([str(path)]))
    assert len(documents) == sum(line.startswith(opening) for line in path.read_text().split("\n"))
    assert sum(len(d.sentences()) for d in documents) > 2 * sum(len(d.lines) for d in documents)


@pytest.fixture(scope="module")
def ltp_model(tmp_path_factory):
    perceptron = pytest.importorskip("ltp_extension.perceptron")
    folder = tmp_path_factory.mktemp("ltp")
    (folder / "words").write_text("研究 表明 。\n表明 研究 。\n" * 20)
    trainer = perceptron.CWSTrainer()
    trainer.epoch, trainer.verbose = 3, False
    trainer.load_train_data(str(folder / "words"))
    trainer.train().save(str(folder / "cws_model.bin"))
    return folder


@pytest.mark.parametrize(
    ("name", "text", "chosen", "starts"),
    [
        ("auto", "研究表明。", "jieba", [1, 0, 1, 0, 1]),
        ("auto", "研 究表明 。", "whitespace", [1, 1, 0, 0, 1]),
        ("ltp", "研究表明。", "ltp", [1, 0, 1, 0, 1]),
        ("none", "研究表明。", "none", [1, 1, 1, 1, 1]),
    ],
)
def test_segmenters_mark_chinese_words(name, text, chosen, starts, request):
    model = str(request.getfixturevalue("ltp_model")) if name == "ltp" else None
    sentences = [text, "ox a"]
    segmenter = Segmenter.choose(name, model, sentences)
    found = segmenter.word_starts(sentences, TOKENIZER.encode_batch(sentences, offsets=True))
    assert (segmenter.name, found.tolist()) == (chosen, [*starts, 1, 0, 1])


@pytest.mark.parametrize(("language", "model"), [("en", "uncased"), ("zh", "chinese")])
def test_real_corpus_has_the_papers_shares(language, model, data, from_hub, tmp_path, capsys):
    vocab = from_hub(f"google-bert/bert-base-{model}")
    path = create(
        data / f"corpus/{language}.txt", tmp_path / "out", vocab_file=vocab, max_seq_length=512
    )
    said = capsys.readouterr().err.partition("Selected")[2]
    selected, kept, *ngrams = map(float, re.findall(r"([\d.]+)%", said)[:6])
    rows = support.read_records(path)
    measured = 100 * rows["perlm_weights"].sum() / rows["input_mask"].sum()
    assert rows["perlm_weights"].shape[1] == 76
    assert [selected, measured] == pytest.approx([15, 15], abs=0.5)
    assert kept == pytest.approx(10, abs=1) and ngrams == pytest.approx([40, 30, 20, 10], abs=2)


@pytest.mark.parametrize(
    ("name", "content", "flags", "message"),
    [
        ("in", b"", {}, "holds no text"),
        ("in", "\u200b\n".encode(), {}, "holds no text"),
        ("in", "a\nb\n研究".encode("gbk"), {}, "line 3: this is not UTF-8"),
        ("in", "a b".encode("utf-16"), {}, "line 1: this is not UTF-8"),
        ("in.gz", gzip.compress(b"a b c\n" * 999)[:-12], {}, "truncated"),
        ("in", b'{"text": "a"}\n{"text": "b', {}, "line 2: not valid JSON"),
        ("in", b'{"text": ' + b"[" * 10**5, {}, "too deep"),
        ("in", b'{"id": 1, "prose": "a"}', {}, "text_column"),
        ("in", b'<doc id="1">\na\n', {}, "line 1: this <doc> is never closed"),
        ("in", b"1\ta b\n2\tc a", {}, "line 1: no text under"),
        ("in", b"<!DOCTYPE html>\n<p>a", {}, "is HTML or XML"),
        ("in", b"a\n\n" + b"b c\n" * 99, {"eval_output_file": "{}/eval"}, "hold 99.7% of the"),
        ("in", b"a" * (10**7 + 1), {}, "line 1: over 10,000,000"),
        ("in", b"a", {"input_file": "{}/*.nothing"}, "no file matches"),
        ("in", b"a", {"output_file": "{}/in"}, "named twice"),
        ("in", b"a", {"vocab_file": "{}/in"}, "has no [UNK]"),
        ("in", b"a", {"eval_output_file": "{}/eval"}, "at least two documents"),
        ("in", b"a", {"num_shards": 2}, "cannot fill 2 shards"),
        ("in", b"a", {"segmenter": "ltp", "ltp_model": "{}/in"}, "ltp"),
        ("in", b"a", {"max_seq_length": 2}, "max_seq_length"),
        ("out-00000-of-00002", b"a", {}, "earlier run"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_and_leaves_nothing(name, content, flags, message, tmp_path, capsys):
    (tmp_path / name).write_bytes(content)
    flags = {key: str(value).format(tmp_path) for key, value in flags.items()}
    paths = {"input_file": tmp_path / name, "output_file": tmp_path / "out"}
    assert message in support.refusal(capsys, script, **SMALL | paths | flags)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_the_wrong_casing_is_warned_of_with_the_unknown_share(tmp_path, capsys):
    (tmp_path / "in").write_text("The a b c")
    create(tmp_path / "in", tmp_path / "out", do_lower_case=False)
    assert re.search(r"no capitals.*25% of the text's tokens", capsys.readouterr().err, re.DOTALL)


def test_a_kill_while_writing_leaves_no_shard(corpus, tmp_path):
    flags = SMALL | {"dupe_factor": 300, "num_shards": 200, "max_seq_length": 128}
    command = support.command(
        script.__name__, input_file=corpus, output_file=tmp_path / "out", **flags
    )
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        second = tmp_path / ".out-00001-of-00200.partial"
        while not (second.exists() and second.stat().st_size):
            assert process.poll() is None
            time.sleep(0.002)
        process.kill()
    assert all(path.name.startswith(".") for path in tmp_path.iterdir())
    assert (tmp_path / ".out-00000-of-00200.partial").stat().st_size


def test_text_from_standard_input_gives_the_records_of_its_file(corpus, tmp_path):
    flags = {"vocab_file": support.VOCAB, "max_seq_length": 48, "dupe_factor": 2, "num_workers": 1}
    support.run(script, **flags, input_file=corpus, output_file=tmp_path / "file")
    command = support.command(
        "create_pretraining_data", **flags, input_file="/dev/stdin", output_file=tmp_path / "pipe"
    )
    subprocess.run(command, input=corpus.read_bytes(), check=True)
    assert (tmp_path / "pipe").read_bytes() == (tmp_path / "file").read_bytes() != b""


def test_a_corpus_named_as_the_output_is_spared_and_records_are_replaced(corpus, tmp_path, capsys):
    (other := tmp_path / "other.txt").write_text(text := "a precious line\n" * 1000)
    flags = {"input_file": corpus, "vocab_file": support.VOCAB, "output_file": other}
    assert "does not hold records" in support.refusal(capsys, script, **flags)
    assert other.read_text() == text
    create(corpus, tmp_path / "first", random_seed=1)
    other.write_bytes(first := (tmp_path / "first").read_bytes())  # With no sidecar, as BERT's.
    create(corpus, other, random_seed=2)
    assert other.read_bytes() != first


def test_the_stem_of_shards_is_answered_with_their_pattern(corpus, tmp_path):
    create(corpus, tmp_path / "train", num_shards=2)
    with pytest.raises(UserError, match=r"For its shards, write '.*train-\*'"):
        files.expand(str(tmp_path / "train"), "input_file")
