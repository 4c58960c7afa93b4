import concurrent.futures
import functools
import hashlib
import json
import pickle
import random
import sys

import pytest

import tokenization
from tests import support

CASES = (support.ROOT / "tests/fixtures/tokenization_cases.jsonl").read_text().splitlines()
AWKWARD = [
    *"abcdeSTΣσİé研究，。'-#1 \t\n\u2028\u200b\x00\u0301\ufffd한豈\U00020000😀",
    "the",
    "ing",
    "e" * 201,
]
tokenizer_for = functools.cache(tokenization.FullTokenizer)


def test_every_case_matches_the_original(from_hub):
    for case in map(json.loads, CASES):
        tokenizer = tokenizer_for(from_hub(f"google-bert/{case['vocab']}"), case["do_lower_case"])
        assert tokenizer.convert_tokens_to_ids(tokenizer.tokenize(case["text"])) == case["ids"]
        assert tokenizer.encode_batch([case["text"]]).ids.tolist() == case["ids"]


@pytest.mark.parametrize("name", ["corpus/en.txt", "corpus/zh.txt"])
def test_real_corpus_has_the_digest_of_the_original(name, shared, data, from_hub):
    wanted = json.loads((shared / "reference/tokenization_digests.json").read_text())[name]
    tokenizer = tokenizer_for(from_hub(f"google-bert/{wanted['vocab']}"), True)
    lines = (data / name).read_bytes().decode().split("\n")[: wanted["lines"]]
    text = "".join(" ".join(map(str, row)) + "\n" for row in tokenizer.encode_batch(lines).rows())
    assert hashlib.sha256(text.encode()).hexdigest() == wanted["sha256"]


KEPT = {"special_tokens": ("S", "#"), "added_tokens": ("é", "a", "研")}


@pytest.mark.parametrize("do_lower_case", [True, False])
@pytest.mark.parametrize(
    "rules",
    [
        {},
        {"strip_accents": False, **KEPT},
        {"strip_accents": True, "tokenize_chinese_chars": False},
    ],
)
def test_batch_path_equals_the_word_by_word_rules(do_lower_case, rules):
    extra = ["σ", "##σ", "ς", "##ς", "S", "##T", "é", "#", "\u2028", "##\u2028", "a"]
    vocab = tokenization.parse_vocab([*support.VOCAB.read_text().split(), *extra])
    tokenizer = tokenization.FullTokenizer(vocab, do_lower_case, tokenization.Rules(**rules))
    tokenizer = pickle.loads(pickle.dumps(tokenizer))
    rng = random.Random(0)
    texts = ["".join(rng.choices(AWKWARD, k=rng.randint(0, 12))) for _ in range(4000)]
    for text in texts[:200]:  # A few words take another path.
        ids = tokenizer.encode_batch([text]).ids
        assert tokenizer.convert_ids_to_tokens(ids) == tokenizer.tokenize(text), ascii(text)
    encoding = tokenizer.encode_batch(texts, offsets=True)
    columns = map(encoding.rows, (encoding.ids, encoding.starts, encoding.ends))
    for text, ids, starts, ends in zip(texts, *columns, strict=True):
        assert tokenizer.convert_ids_to_tokens(ids) == tokenizer.tokenize(text), ascii(text)
        assert all(0 <= start < end <= len(text) for start, end in zip(starts, ends, strict=True))
        assert list(starts) == sorted(starts)


def test_many_words_at_once_split_as_each_does_alone():
    """Random vocabularies, whose pieces share bytes and often lead to a dead end."""
    rng = random.Random(0)

    def word(longest):
        return "".join(rng.choices("abzéè한함😀", k=rng.randint(1, longest)))

    for size in (0, 5, 30, 300):
        tokens = ["[UNK]", "", "##", "a b", "a", "##a", "a" * 201]
        tokens += [rng.choice(["", "##"]) + word(4) for _ in range(size)]
        tokenizer = tokenization.FullTokenizer(tokenization.parse_vocab(tokens), False)
        text = " ".join([word(6) for _ in range(2000)] + ["a" * 200, "a" * 201, "\ud800"])
        wanted = tokenizer.tokenize(text)
        encoding = tokenizer.encode_batch([text])
        assert tokenizer.convert_ids_to_tokens(encoding.ids) == wanted
        assert encoding.word_starts.tolist() == [not x.startswith("##") for x in wanted]


def test_offsets_point_into_the_source_text():
    text = "  The Be\u0301d,研\u200b究 😀😀 o\x00x"
    found = tokenizer_for(str(support.VOCAB)).tokenize_with_offsets(text)
    assert [(token, text[start:end]) for token, start, end in found] == [
        ("the", "The"),
        ("b", "B"),
        ("##ed", "e\u0301d"),
        (",", ","),
        ("研", "研"),
        ("究", "究"),
        ("[UNK]", "😀😀"),
        ("o", "o\x00"),
        ("##x", "x"),
    ]


def test_kept_tokens_have_their_own_offsets_and_never_span_two_texts():
    vocab = tokenization.parse_vocab([*support.VOCAB.read_text().split(), "<E>", "of ox"])
    rules = tokenization.Rules(special_tokens=("<E>",), added_tokens=("of ox",))
    tokenizer = tokenization.FullTokenizer(vocab, True, rules)
    found = tokenizer.tokenize_with_offsets("a<E>b Of OX")
    assert found == [("a", 0, 1), ("<E>", 1, 4), ("b", 4, 5), ("of ox", 6, 11)]
    assert vocab["of ox"] not in tokenizer.encode_batch(["of", "ox"]).ids
    assert tokenizer.encode_batch([]).rows() == []


def test_threads_that_share_a_tokenizer_get_the_ids_of_one_thread():
    letters = [chr(point) for point in range(0x4E00, 0x6E00)]
    tokenizer = tokenization.FullTokenizer(tokenization.parse_vocab(["[UNK]", *letters]))
    texts = ["".join(letters[start : start + 32]) for start in range(0, len(letters), 32)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            rows = list(pool.map(lambda text: tokenizer.encode_batch([text]).ids, texts))
    finally:
        sys.setswitchinterval(interval)
    assert [index for row in rows for index in row] == list(range(1, len(letters) + 1))


def test_names_of_googles_models_imply_their_casing():
    tokenization.validate_case_matches_checkpoint(True, "uncased_L-12_H-768_A-12/bert_model.ckpt")
    with pytest.raises(ValueError, match="do_lower_case=False"):
        tokenization.validate_case_matches_checkpoint(
            True, "multi_cased_L-12_H-768_A-12/bert_model.ckpt"
        )
