import collections
import dataclasses
import itertools
import json
import random
import textwrap

import numpy as np
import pytest

import run_wor
from benchmarks import word_order_data, word_order_training
from pert_lib import api
from pert_lib.data.examples.segmentation import Segmenter
from pert_lib.messages import UserError
from pert_lib.tasks.split import Split
from pert_lib.tasks.word_order import orders
from pert_lib.tasks.word_order import score as word_order_scores
from pert_lib.tasks.word_order.decode import Repair, from_tags, with_confidence
from pert_lib.tasks.word_order.errors import ErrorOptions, corrupt
from pert_lib.tasks.word_order.pairs import Pair, order_of
from pert_lib.tasks.word_order.tags import LABELS, align, reordered, spans_in
from pert_lib.tasks.word_order.task import WordOrder
from tests import support

PAIRS = [
    ("我每天一个吃苹果", "我每天吃一个苹果"),
    ("Often I go there, too", "I often go there, too"),
    ("他来了", "他来了"),
    ("a b c", "c b a"),
]
TAGS = {
    "我每天一个吃苹果": "OOOBIEOO",
    "我每天吃一个苹果": "OOOOOOOO",
    "Often I go there, too": "BEOOOO",
    "I often go there, too": "OOOOOO",
    "他来了": "OOO",
    "a b c": None,
    "c b a": "OOO",
}
WORDS = support.WORDS[:3], support.WORDS[3:6], support.WORDS[6:9]
TSV = "".join(f"{wrong}\t{right}\n" for wrong, right in PAIRS)


def repair_of(tags):
    return Repair(list(map(orders.Move.of_span, spans_in(tags))), [0] * len(tags))


def read(path, content, split="dev", labelled=True, **errors):
    path.write_bytes(content.encode())
    errors.setdefault("input_format", "m2" if path.suffix == ".m2" else "pairs")
    task = WordOrder(ErrorOptions(**errors), head="tagging")
    found = list(task.read(Split(split, str(path), None, labelled)))
    return task.prepare_examples(found, split == "train")


def tags_of(sentences):
    return {x.text: x.tags and "".join(x.tags) for x in sentences}


def every_tagging(length):
    for tags in itertools.product(LABELS, repeat=length):
        spans = spans_in(tags)
        if sum(end - first for first, _, end in spans) == length - tags.count("O"):
            yield spans


def test_alignment_finds_the_smallest_tagging_exactly_where_one_exists():
    taggings, outcomes = list(every_tagging(6)), set()
    for wrong in ("abcdef", "abacab", "aabbac"):
        smallest = {}
        for spans in taggings:
            size = len(spans), sum(end - first for first, _, end in spans)
            right = reordered(wrong, spans)
            smallest[right] = min(size, smallest.get(right, size))
        for right in set(itertools.permutations(wrong)):
            spans = align(wrong, right)
            outcomes.add(spans is None)
            assert (spans is not None) == (right in smallest)
            if spans is not None:
                assert reordered(wrong, spans) == right
                assert (len(spans), sum(end - first for first, _, end in spans)) == smallest[right]
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", TSV),
        ("a.txt", "\ufeff" + TSV.replace("\n", "\r\n\r\n")),
        ("a.tsv", "My pairs\nWrong\tRight\n" + TSV),
        ("a.csv", "id,target,source\n" + "".join(f'1,"{b}","{a}"\n' for a, b in PAIRS)),
        ("a.jsonl", "".join(json.dumps({"src": a, "tgt": b}) + "\n" for a, b in PAIRS)),
        ("a.tsv", "错误句子\t正确句子\n" + TSV),
    ],
)
def test_pairs_give_tags_where_those_can_express_them(name, content, tmp_path):
    assert tags_of(read(tmp_path / name, content)) == TAGS
    assert "a b c" not in tags_of(read(tmp_path / name, content, "train"))
    read_unlabelled = read(tmp_path / name, content, "test", labelled=False)
    assert [x.text for x in read_unlabelled if x.text] == [wrong for wrong, _ in PAIRS]


M2 = """S 他 们 喜 欢 很 猫 猫
T0-A0 他 们 很 喜 欢 猫
A 2 5|||W|||很 喜 欢|||REQUIRED|||-NONE-|||0
A 6 7|||R|||-NONE-|||REQUIRED|||-NONE-|||0
T0-A1 他 们 很 喜 欢 猫
A 2 2|||M|||很|||REQUIRED|||-NONE-|||0
A 4 6|||R|||-NONE-|||REQUIRED|||-NONE-|||0

S she goes often there
A 1 1|||M:ADV|||often|||REQUIRED|||-NONE-|||0
A 2 3|||U:ADV||||||REQUIRED|||-NONE-|||0
A 2 4|||R:WO|||there often|||REQUIRED|||-NONE-|||1

S it rains
A -1 -1|||noop|||-NONE-|||REQUIRED|||-NONE-|||0
"""


def test_m2_keeps_the_errors_of_order_and_mends_the_others(tmp_path):
    sentences = read(tmp_path / "a.m2", M2)
    assert tags_of(sentences) == {
        "他们喜欢很猫": "OOBIEO",
        "他们很喜欢猫": "OOOOOO",
        "she goes often there": "OBEO",
        "she often goes there": "OOOO",
        "she goes there often": "OOOO",
        "it rains": "OO",
    }
    second_annotators = word_order_scores.scores([sentences[2]], [repair_of("OOBE")])
    assert (second_annotators["restored"], second_annotators["f1"]) == (1, 0)
    assert read(tmp_path / "a.m2", M2, "test", labelled=False)[0].text == "他们喜欢很猫猫"


@pytest.mark.parametrize(
    ("name", "content", "input_format", "message"),
    [
        ("a.tsv", "1\ta b\tb a\n", "pairs", "line 1: more than two fields, and no header"),
        ("a.tsv", "a b\tb a\nc d\t\n", "pairs", "line 2: one side of the pair is empty"),
        ("a.jsonl", '{"text": "a b"}', "pairs", "line 1: no right column"),
        ("a.m2", M2.replace("A 2 4", "A 2 9"), "m2", "line 12: the edit lies outside"),
        ("a.m2", M2.replace("A 6 7", "A 4 7"), "m2", "line 4: the edit overlaps"),
        ("a.m2", TSV, "m2", "line 1: not M2"),
        ("a.txt", "他来了\n他走了\n", "pairs", "line 1: .*clean text, pass `input_format=auto`"),
    ],
)
def test_faulty_real_errors_are_refused_by_line(name, content, input_format, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read(tmp_path / name, content, input_format=input_format)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.m2", M2),
        ("a.tsv", TSV),
        ("a.csv", "id,wrong,right\n1,b a,a b\n"),
        ("a.jsonl", '{"text": "b a", "target": "a b"}'),
    ],
)
def test_real_errors_are_recognised(name, content, tmp_path):
    assert read(tmp_path / name, content, input_format="auto") == read(tmp_path / name, content)


def test_a_model_remembers_that_its_files_are_pairs(tmp_path):
    (path := tmp_path / "a.tsv").write_text("a b\ta b\nc d\tc d\n")
    (task := WordOrder()).continue_from("tagging", {"errors": vars(ErrorOptions("pairs"))})
    assert [x.text for x in task.read(Split("test", str(path), None, False))] == ["a b", "c d"]


def clean_sentences(path, lines, input_format="auto"):
    path.write_text("\n".join(lines))
    task = WordOrder(ErrorOptions(input_format))
    return [x.text for x in task.read(Split("train", str(path), None, True))]


def test_lines_of_clean_text_are_joined_only_if_they_were_wrapped(tmp_path):
    path, openings = tmp_path / "a.txt", [f"It was{' very' * n} good." for n in range(12)]
    comments = [f"{opening} Thanks again" for opening in openings]
    apart = [text for opening in openings for text in (opening, "Thanks again")]
    assert clean_sentences(path, comments) == apart
    assert clean_sentences(path, ["", *comments[:3], "", *comments[3:]]) == apart
    assert f"Thanks again {openings[1]}" in clean_sentences(path, comments, "paragraphs")
    assert clean_sentences(path, textwrap.wrap(" ".join(openings * 3), 72)) == openings * 3


@pytest.mark.parametrize("row", ["a b c,a b c", "a b c,x y z"])
def test_a_table_whose_second_text_is_no_reordering_is_clean_text(row, tmp_path):
    (sentence,) = read(tmp_path / "a.csv", f"text,target\n{row}\n", input_format="auto")
    assert sorted(sentence.words) == ["a", "b", "c"]


def test_pairs_that_change_words_are_counted_or_refused(tmp_path, caplog):
    assert len(read(tmp_path / "a.tsv", "b a\ta b\nc d\tc e\n", "train")) == 3
    assert "1 of 2 wrong sentences, such as 'c d', change words" in caplog.text
    with pytest.raises(UserError, match="2 of 2 wrong sentences"):
        read(tmp_path / "a.tsv", "b a\ta f\nc d\tc e\n")


def test_training_on_both_scripts_of_chinese_takes_each_sentence_in_both(tmp_path):
    (task := WordOrder(ErrorOptions(real_copies=20))).choose_defaults()
    for other, count in (("我们学习汉语\t我们汉语学习", 4), ("我們學習漢語\t我們漢語學習", 8)):
        (path := tmp_path / "a.tsv").write_text(f"书他看\t他看书\n{other}\n")
        found = task.prepare_examples(task.read(Split("train", str(path), None, True)), True)
        assert len({x.text for x in found}) == count
        assert {"".join(x.words) for x in found} == {x.text for x in found}


def test_whole_sentences_are_scored_and_one_beyond_the_tags_is_never_restored(tmp_path):
    sentences = read(tmp_path / "a.tsv", TSV)
    guesses = TAGS | {"Often I go there, too": "OBEOOO", "他来了": "BEO", "a b c": "BIE"}
    scores = word_order_scores.scores(sentences, [repair_of(guesses[x.text]) for x in sentences])
    assert (scores["restored"], scores["false_alarms"]) == (1 / 3, 1 / 4)
    assert (scores["precision"], scores["recall"]) == (1 / 3, 1 / 2)


def test_confidence_is_the_geometric_mean_of_a_spans_tags():
    rows = [[0.7, 0.1, 0.1, 0.1], [0.1, 0.8, 0.05, 0.05], [0.3, 0.1, 0.15, 0.45]]
    found = with_confidence(np.log(rows) + 3, LABELS)
    assert found == {(1, 2, 3): pytest.approx(0.6)}
    repair = from_tags(np.log(rows), LABELS)
    assert dataclasses.replace(repair, least=0.59).tags == ["O", "B", "E"]
    assert dataclasses.replace(repair, least=0.61).tags == ["O", "O", "O"]
    assert repair.move_probabilities == pytest.approx([0.3, 0.9, 0.7])


def test_clean_text_with_no_real_errors_is_refused_with_the_fix(tmp_path, capsys):
    flags = {"preset": "wor_zh", "clean_file": "a.txt", "do_train": True, "output_dir": tmp_path}
    assert "--input_format=auto" in support.refusal(capsys, run_wor, **flags)


def test_old_seeds_keep_their_errors():
    rng, text = random.Random(7), "the quick brown fox, at last, jumps over the lazy dog"
    made = [corrupt(text, Segmenter("none"), ErrorOptions(), rng).text for _ in range(3)]
    made += [corrupt("我每天吃一个苹果，他也喜欢", Segmenter("jieba"), ErrorOptions(), rng).text]
    assert made == [
        "the quick brown fox, at last, jumps over lazy dog the",
        "the quick brown fox, at last, jumps the lazy over dog",
        "the quick brown fox, at last, jumps over the lazy dog",
        "我吃每天一个苹果，他也喜欢",
    ]


def test_errors_of_real_shapes_move_whole_phrases_and_their_tags_undo_them():
    rng, text = random.Random(0), " ".join(f"w{index}" for index in range(14))
    parts = collections.Counter()
    for _ in range(2000):
        wrong = corrupt(text, Segmenter("none"), ErrorOptions(error_shapes="real"), rng)
        spans = spans_in(wrong.tags)
        assert orders.mended(wrong, order_of(wrong)) == text
        parts.update((middle - first, end - middle) for first, middle, end in spans)
    assert parts.most_common(1)[0][0] == (1, 1)
    assert parts.keys() >= {(2, 2), (3, 2), (1, 6)}


def test_published_sets_become_pairs_with_no_sentence_in_two_parts(tmp_path):
    def cged(sentence, correction, owner):
        mistake = f"<MISTAKE {owner}>\n<TYPE>Disorder</TYPE>\n<CORRECTION>{correction}</CORRECTION>"
        return f'<SENTENCE id="A-1">{sentence}</SENTENCE>\n{mistake}\n</MISTAKE>\n'

    switch = {"sentence": "戊己庚", "operation": json.dumps([{"Switch": [2, 0, 1]}])}
    for name, content in {
        "cged2014/A_test.sgml": cged("甲乙", "乙甲", 'id="A-1"'),
        "cged2015/Training.sgml": cged("甲乙", "乙甲", 'start_off="1"') + cged("丙丁", "丁丙", ""),
        "mucgec/dev.txt": "1\t子丑\t没有错误\n2\t寅卯\t寅辰\t卯寅\n",
        "fcgec/valid.json": json.dumps({"x": switch}),
    }.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(content)
    word_order_data.main(tmp_path, tmp_path / "out")
    written = {path.stem: path.read_text() for path in (tmp_path / "out").glob("*.tsv")}
    assert written.pop("train", "") + written.pop("dev", "") == "丙丁\t丁丙\n"
    assert written == {
        "test_cged2014": "甲乙\t乙甲\n",
        "test_mucgec": "子丑\t子丑\n寅卯\t卯寅\n",
        "test_fcgec": "戊己庚\t庚戊己\n",
    }


@pytest.mark.slow
def test_the_first_layer_learns_from_pairs_and_keeps_its_confidence(tmp_path, capsys):
    rows = [(f"{b} {a} {c}", f"{a} {b} {c}") for a, b, c in itertools.product(*WORDS)]
    (pairs := tmp_path / "pairs.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in rows))
    (clean := tmp_path / "clean.txt").write_text("".join(f"{right}\n" for _, right in rows[:8]))
    flags = {"input_format": "pairs", "eval_file": pairs, "output_dir": tmp_path / "out"}
    training = {"train_file": pairs, "clean_file": clean, "real_copies": 2, "do_train": True}
    training |= {"init_checkpoint": support.CHECKPOINT, "num_hidden_layers": 1}
    training |= {"learning_rate": 5e-3, "num_train_steps": 200, "max_seq_length": 16}
    training["keep_best_checkpoint"] = False  # At a confidence of 1, every step scores 0.
    support.run(run_wor, **flags, **training, do_eval=True, min_confidence=1)
    log = capsys.readouterr().err
    assert f"Chosen for {4 * len(rows) + 8} rows" in log
    assert "leaves out encoder weights" not in log
    assert support.results(tmp_path / "out")["eval_restored"] == 0
    table = (tmp_path / "out/eval_confidence.tsv").read_text().splitlines()
    assert table[:2] == ["min_confidence\trestored\tfalse_alarms\tf1", "0\t1.0000\t0.0000\t1.0000"]

    model, (wrong, right) = api.load(tmp_path / "out"), rows[-1]
    assert len(model.encoder.encoder_layers) == 1
    assert (model.reorder(wrong), model.reorder(wrong, min_confidence=0.3)) == (wrong, right)
    support.run(run_wor, **flags, do_eval=True, min_confidence=0)
    assert support.results(tmp_path / "out")["eval_restored"] == 1
    assert "Using --min_confidence=0, and not the model's own 1." in capsys.readouterr().err
    support.run(run_wor, **flags, **training, min_confidence=0.3)
    assert api.load(tmp_path / "out").reorder(wrong) == right
    refusal = support.refusal(capsys, run_wor, **flags, **training | {"num_hidden_layers": 2})
    assert "a different model config" in refusal


def test_a_training_sentence_too_like_a_tests_is_left_out(tmp_path):
    held = set(word_order_training.marks_of("我們明天早上一起去圖書館看書，好嗎？"))
    texts = (
        "他说我们明天早上，一起去图书馆。",
        "好吗我们明天早上一起去图书馆看书",
        "我们明天早上一起去图书室",
    )
    word_order_data.write_training({"set": [Pair(x, x) for x in texts]}, held, tmp_path)
    assert (tmp_path / "clean.txt").read_text().split() == [texts[2]]
    word_order_data.write_unlabelled(texts, held, tmp_path)
    assert (tmp_path / "unlabelled.txt").read_text().split() == [texts[2]]
