"""`create_vocabulary.py`."""

import collections
import json
import random
import subprocess
import sys

import pytest
import tokenizers

import create_vocabulary
import tokenization
from pert_lib.text import word_pieces
from tests import support

CONTROL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
BASE = [*CONTROL, "[unused0]", "a", "b", "[unused1]", "##a", "##b", "ab"]


def prose(lines, seed):
    """Words of made-up syllables, a few common and most rare, so that many counts are tied."""
    rng = random.Random(0)
    syllables = [a + b for a in "bdgklmnprstvz" for b in ("a", "e", "i", "o", "un", "é")]
    words = ["".join(rng.choices(syllables, k=rng.randint(1, 4))) for _ in range(3000)]
    rng, weights = random.Random(seed), [1 / rank for rank in range(1, 3001)]
    return [" ".join(rng.choices(words, weights, k=12)).capitalize() + "." for _ in range(lines)]


@pytest.fixture
def create(tmp_path):
    def run(text, name="text.txt", **flags):
        (tmp_path / name).write_text(text)
        output = tmp_path / "new.txt"
        support.run(create_vocabulary, input_file=tmp_path / name, output_file=output, **flags)
        return output.read_text().splitlines()

    return run


@pytest.fixture
def base(tmp_path):
    (tmp_path / "model").mkdir()
    (path := tmp_path / "model/vocab.txt").write_text("\n".join(BASE) + "\n")
    return path


def test_held_out_text_takes_as_few_pieces_as_with_the_librarys_own_pipeline(create):
    training, held_out = prose(1000, 1), " ".join(prose(200, 2))
    tokens = create("\n".join(training), vocab_size=600)
    assert tokens[:5] == CONTROL and len(set(tokens)) == len(tokens) == 600
    rules = tokenization.Rules(strip_accents=False)
    ours = tokenization.FullTokenizer(tokenization.parse_vocab(tokens), True, rules).tokenize(
        held_out
    )
    theirs = tokenizers.BertWordPieceTokenizer(strip_accents=False)
    theirs.train_from_iterator(training, vocab_size=600, show_progress=False)
    assert "[UNK]" not in ours
    assert len(ours) <= 1.02 * len(theirs.encode(held_out, add_special_tokens=False))


def test_another_process_learns_the_same_without_tensorflow(create, tmp_path):
    lines = prose(300, 1)
    tokens = create("\n".join(lines), vocab_size=900)
    (tmp_path / "text.jsonl").write_text("\n".join(json.dumps({"body": x}) for x in lines[::-1]))
    program = "import sys, create_vocabulary as x; x.main(); assert 'tensorflow' not in sys.modules"
    flags = [f"--input_file={tmp_path}/text.jsonl", f"--output_file={tmp_path}/again.txt"]
    flags += ["--text_column=body", "--vocab_size=900"]
    subprocess.run([sys.executable, "-c", program, *flags], cwd=support.ROOT, check=True)
    assert (tmp_path / "again.txt").read_text().splitlines() == tokens


@pytest.mark.parametrize(("lower", "word"), [(True, "école"), (False, "École")])
def test_tokens_are_normalised_as_the_tokenizer_will(lower, word, create, capsys):
    tokens = create("École, 研究 É\x1ccole\u00a0" + "x" * 201, do_lower_case=lower)
    assert [x for x in tokens if len(x) == 5 and x[0] not in "[#"] == [word]
    assert {",", "研", "究"} < set(tokens) and not {"##究", "##,", "x"} & set(tokens)
    output = capsys.readouterr().err
    assert "Read 5 words, 4 distinct" in output and "The text has only" in output


def test_an_alphabet_that_is_too_large_keeps_its_commonest_characters(create, capsys):
    characters = [chr(0x4E00 + n) for n in range(40)]
    tokens = create("".join(x * (n + 1) for n, x in enumerate(characters)), vocab_size=15)
    assert tokens == [*CONTROL, *characters[30:]]
    assert "Rare characters were left out" in capsys.readouterr().err


def test_counts_are_the_same_in_batches_and_a_large_corpus_is_sampled_evenly(create, monkeypatch):
    text = "\n\n".join(prose(100, 1))
    whole = create(text, vocab_size=200)
    monkeypatch.setattr(word_pieces, "_BATCH_CHARACTERS", 500)
    assert create(text, vocab_size=200) == whole
    monkeypatch.setattr(word_pieces, "_MOST_WORDS_REPLAYED", 4000)
    replayed = "".join(word_pieces._as_text({"aa": 9000, "bb": 1, "cc": 1, "dd": 1, "ee": 30}))
    assert collections.Counter(replayed.split()) == {"aa": 3000, "dd": 1, "ee": 10}


# The pieces saved: 研 10, aaaa 3 x 3, ba 5 x 1, abab 2 x 2. ab is there, and bbbbbbbb is seen once.
DOMAIN = "ab " * 50 + "aaaa " * 3 + "BA " * 5 + "abab " * 2 + "bbbbbbbb 研"


@pytest.mark.parametrize(
    ("flags", "slots", "end"),
    [
        ({}, ["研", "aaaa"], []),
        ({"vocab_size": 13}, ["研", "aaaa"], ["ba"]),
        ({"vocab_size": 99}, ["研", "aaaa"], ["ba", "abab"]),
        ({"vocab_size": 13, "keep_tokens": "[unused0],<e>"}, ["[unused0]", "<e>"], ["研"]),
    ],
)
def test_extending_fills_the_unused_slots_first_and_moves_no_id(flags, slots, end, create, base):
    wanted = [*BASE[:5], slots[0], *BASE[6:8], slots[1], *BASE[9:], *end]
    assert create(DOMAIN, extend=base, **flags) == wanted
    assert create(DOMAIN, extend=base.parent, **flags) == wanted


def test_slots_are_found_in_a_file_with_trailing_spaces(create, base):
    base.write_text(" \r\n".join(BASE))
    assert create(DOMAIN, extend=base)[5:9:3] == ["研", "aaaa"]


def test_a_slot_that_the_model_uses_as_a_marker_is_spared(create, base):
    (base.parent / "pert_run.json").write_text('{"tokenizer": {"special_tokens": ["[unused0]"]}}')
    assert create(DOMAIN, extend=base.parent) == [*BASE[:8], "研", *BASE[9:]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"vocab_size": 10}, "already has 12 tokens"),
        ({"extend": support.VOCAB}, "Raise --vocab_size above 96"),
        ({"extend": "{}"}, "--extend: "),
        ({"extend": "{}/absent.txt"}, "absent.txt does not exist"),
        ({"input_file": "{}/blank.txt"}, "holds no text"),
        ({"output_file": "{}/text.txt"}, "would overwrite the input"),
        ({"extend": "{}/model", "output_file": "{}/model/vocab.txt"}, "would overwrite the input"),
        ({"keep_tokens": "a b"}, "white space"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(changes, message, base, tmp_path, capsys):
    (tmp_path / "text.txt").write_text(DOMAIN)
    (tmp_path / "blank.txt").write_text(" \n\u200b\n")
    flags = {"input_file": "{}/text.txt", "output_file": "{}/new.txt", "extend": base} | changes
    flags = {name: str(value).format(tmp_path) for name, value in flags.items()}
    assert message in support.refusal(capsys, create_vocabulary, **flags)
    assert sorted(x.name for x in tmp_path.iterdir()) == ["blank.txt", "model", "text.txt"]


def test_swapped_input_and_output_spare_the_corpus(base, tmp_path, capsys):
    (corpus := tmp_path / "corpus.txt").write_text(text := "a precious line\n" * 1000)
    refusal = support.refusal(capsys, create_vocabulary, input_file=base, output_file=corpus)
    assert "does not hold a vocabulary" in refusal
    assert corpus.read_text() == text
