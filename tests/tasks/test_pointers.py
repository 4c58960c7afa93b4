"""The heads that point can express any reordering, and never add or lose a character."""

import html.parser
import itertools
import json
import random
import shutil

import numpy as np
import pytest

import run_wor
from pert_lib import api
from pert_lib.checkpoints import sources
from pert_lib.data.examples.segmentation import Segmenter
from pert_lib.jobs.finetuning.splits import read_splits
from pert_lib.tasks.features import Setup
from pert_lib.tasks.split import Split
from pert_lib.tasks.tagging.sentence import Sentence
from pert_lib.tasks.word_order import chinese_scripts, orders, pairs, score, search
from pert_lib.tasks.word_order.decode import Repair
from pert_lib.tasks.word_order.errors import ErrorOptions, corrupt
from pert_lib.tasks.word_order.heads import NextPointer
from pert_lib.tasks.word_order.orders import Move
from pert_lib.tasks.word_order.read import Clean
from pert_lib.tasks.word_order.task import WordOrder
from pert_lib.text.word_piece_vocabulary import WordPieceVocabulary
from tests import support
from tests.conftest import fine_tune
from tests.jobs.test_serving import export

VOCABULARY = WordPieceVocabulary.read(str(support.VOCAB))
HEADS = pytest.mark.parametrize("head", ["pointer", "positions"])


def repairs(head, sentences, length, logits_for):
    task = WordOrder(head=head, min_confidence=0)
    features = task.encode(sentences, Setup(VOCABULARY, length))
    return task.decode(features, list(map(logits_for, features.arrays["targets"])))


def perfect(targets):
    return 9.0 * (targets[:, None] == np.arange(len(targets)))


@HEADS
def test_every_order_of_five_words_is_expressed_and_found(head):
    right = ["the", "cat", "singing", "42", "ox"]
    found = [pairs.Pair(" ".join(x), " ".join(right)) for x in itertools.permutations(right)]
    sentences = pairs.as_examples(found, "f")
    assert len(sentences) == 120
    for sentence, repair in zip(sentences, repairs(head, sentences, 32, perfect), strict=True):
        assert orders.mended(sentence, repair.order) == " ".join(right)


@HEADS
def test_several_errors_of_a_long_sentence_are_found_in_windows(head):
    words = [f"{a}{b}" for a in "abcd" for b in "abcdefghij"]
    moves = [Move(1, 2, 2, 4), Move(14, 15, 16, 17), Move(22, 24, 24, 25), Move(38, 39, 39, 40)]
    wrong = " ".join(words[i] for i in orders.after(moves, range(40)))
    sentence, _ = pairs.as_examples([pairs.Pair(wrong, " ".join(words))], "f")
    (repair,) = repairs(head, [sentence], 42, perfect)
    assert orders.mended(sentence, repair.order) == " ".join(words)
    assert len(repair.describe(sentence)) == 4
    assert max(repair.move_probabilities[5:12]) < 0.01 < 0.4 < min(repair.move_probabilities[38:])


@HEADS
@pytest.mark.parametrize("seed", range(5))
def test_whatever_the_logits_only_the_moves_change_the_text(head, seed):
    rng, noise = random.Random(seed), np.random.default_rng(seed)
    parts = ["The", " ", "  ", ",", "猫", "singing", "x" * 40, "\u200b", "é", "\t"]
    sentences = [Sentence.from_text("".join(rng.choices(parts, k=k))) for k in (0, 1, 2, 9, 60)]
    found = repairs(head, sentences, 16, lambda x: 5 * noise.normal(size=(len(x), len(x))))
    for sentence, repair in zip(sentences, found, strict=True):
        text, mended = sentence.text, orders.mended(sentence, repair.order)
        assert sorted(mended) == sorted(text)
        assert sorted(Sentence.from_text(mended).words) == sorted(sentence.words)
        for move in repair.describe(sentence):
            assert sentence.text[move["start"] : move["end"]] == move["text"]
            text = text[: move["start"]] + move["replacement"] + text[move["end"] :]
        assert text == mended


@HEADS
def test_no_move_leaves_its_sentence(head):
    sentences, noise = (
        [Sentence.from_text("猫在这。A cat sang. The ox ran off.")],
        np.random.default_rng(0),
    )
    (repair,) = repairs(head, sentences, 64, lambda x: 5 * noise.normal(size=(len(x), len(x))))
    assert repair.moves
    for first, end in ((0, 4), (4, 8), (8, 13)):
        assert sorted(repair.order[first:end]) == list(range(first, end))


@HEADS
def test_all_the_moved_words_are_doubted_and_their_neighbours_are_not(head):
    sentence, _ = pairs.as_examples([pairs.Pair("a e f g b c d h", "a b c d e f g h")], "f")
    (repair,) = repairs(head, [sentence], 32, perfect)
    np.testing.assert_allclose(repair.move_probabilities, [0, 1, 1, 1, 1, 1, 1, 0], atol=0.01)


@HEADS
def test_a_moves_gain_is_the_change_in_the_orders_log_probability(head):
    edges, logits = np.array([1, 2, 4, 5, 8, 9]), np.random.default_rng(0).normal(size=(10, 10))

    def total(order):  # Each row's normaliser is the same for every order.
        if head == "pointer":
            return logits[[0, *(edges[x + 1] - 1 for x in order)], [*edges[order], 9]].sum()
        return logits[range(1, 9), [i for x in order for i in range(*edges[x : x + 2])]].sum()

    order = [2, 0, 1, 4, 3]
    cuts = [x for x in itertools.product(range(6), repeat=4) if x[0] < x[1] <= x[2] < x[3]]
    gains, _ = search.SCORES[head](logits, edges).at(order)[1](np.array(cuts).T)
    wanted = [total(orders.after([Move(*x)], order)) - total(order) for x in cuts]
    np.testing.assert_allclose(gains, wanted, atol=1e-9)


def test_varied_errors_are_undone_by_their_order_and_some_are_beyond_the_tags():
    text, rng = "我们要认真讨论并解决这个问题，大家都很努力", random.Random(0)
    errors = ErrorOptions(error_shapes="varied", error_rate=1)
    made = [corrupt(text, Segmenter("jieba"), errors, rng) for _ in range(300)]
    assert {orders.mended(x, pairs.order_of(x)) for x in made} == {text}
    assert 10 < sum(x.tags is None for x in made) < 100
    assert any("解决并讨论" in x.text for x in made)


def made_errors(real, clean, shapes=None):
    task = WordOrder(ErrorOptions(error_shapes=shapes, error_rate=1), trains=True)
    task.choose_defaults()
    real = pairs.as_examples([pairs.Pair(*x) for x in real], "f")
    made = task.prepare_examples([*real, *[Clean(clean, 0)] * 200], True)
    return [chinese_scripts.simplified(x.text) for x in made]


@pytest.mark.parametrize(
    ("wrong", "right", "clean", "habitual"),
    [
        ("n{} eats Often x{}", "n{} Often eats x{}", "so we often eats the red fish there today",
         "so we eats often the red fish there today"),
        ("n{}學習經常x{}", "n{}經常學習x{}", "我们在家经常学习很多新的东西",
         "我们在家学习经常很多新的东西"),
    ],
    ids=["in any case", "in either script"],
)  # fmt: skip
def test_made_errors_fall_where_the_real_ones_do(wrong, right, clean, habitual):
    real = [(wrong.format(n, n), right.format(n, n)) for n in range(100)]
    learnt, varied = (made_errors(real, clean, x).count(habitual) for x in (None, "varied"))
    assert learnt > 3 * varied and learnt > 10


def test_without_real_errors_the_made_ones_are_varied():
    clean = "so we often eat the red fish there today"
    assert made_errors([], clean) == made_errors([], clean, "varied")


def test_a_wide_models_new_pointer_starts_without_noise_and_others_are_left_alone():
    head, narrow = NextPointer(), sources.open_source(str(support.CHECKPOINT)).arrays
    assert not head.start(narrow, 1, None, None)
    trained = {name: np.ones(768) for name in narrow}
    start = head.start(trained, 1, None, None)
    query, key = (start[f"cls/pointer/{x}/kernel"] for x in ("query", "key"))
    assert not (query @ key.T).any() and np.abs(query + key).min() > 0
    assert not head.start({**trained, **start}, 1, None, None)


def test_the_confidence_restores_most_while_it_changes_few_correct_sentences():
    wrong, right = pairs.as_examples([pairs.Pair("b a", "a b")], "f")
    sure = [0.95, 0.85, 0.6, 0.9, 0.69, 0.55] + [0] * 17
    found = [Repair([Move(0, 1, 1, 2, x)] * bool(x), [0, 0]) for x in sure]
    assert score.least_confidence([wrong] * 3 + [right] * 20, found) == 0.7


@pytest.mark.parametrize("seed", range(20))
def test_the_confidence_is_within_2_points_of_the_best_that_changes_at_most_6_percent(seed):
    wrong, right = pairs.as_examples([pairs.Pair("b a", "a b")], "f")
    rng = np.random.default_rng(seed)
    mends, harms = rng.uniform(0.2, 1, 123), rng.uniform(-1.5, 0.9, 283)
    examples = [wrong] * len(mends) + [right] * len(harms)
    found = [Repair([Move(0, 1, 1, 2, x)] * int(x > 0.5), [0, 0]) for x in (*mends, *harms)]
    best = max((mends >= x).mean() for x in np.arange(50, 100) / 100 if (harms >= x).mean() <= 0.06)
    chosen = score.least_confidence(examples, found)
    assert (harms >= chosen).mean() <= 0.06 and (mends >= chosen).mean() >= best - 0.02
    assert score.restorable(examples, found) == best


def test_a_second_move_that_spoils_a_repair_is_kept_out_by_the_confidence():
    wrong, right = pairs.as_examples([pairs.Pair("b a c d", "a b c d")], "f")
    found = [Repair([Move(0, 1, 1, 2, 0.9), Move(2, 3, 3, 4, 0.645)], [0] * 4), Repair([], [0] * 4)]
    assert score.least_confidence([wrong, right], found) == 0.65


def test_the_best_step_restores_most_within_the_allowance_however_bold_its_moves_are():
    wrong, right = pairs.as_examples([pairs.Pair("b a", "a b")], "f")
    task, examples = WordOrder(head="pointer"), [wrong] * 4 + [right] * 4
    timid, bold = (
        task.score(examples, [Repair([Move(0, 1, 1, 2, x)] * bool(x), [0, 0]) for x in sure], None)
        for sure in ([0.9, *[0] * 7], [0.9, 0.9, 0.9, 0, 0.6, 0.6, 0.6, 0.6])
    )
    assert timid["sentence_accuracy"] > bold["sentence_accuracy"]
    assert (timid[task.headline_metric], bold[task.headline_metric]) == (0.25, 0.75)


def write_pairs(path, numbers):
    path.write_text("".join(f"a c b {n}\ta b c {n}\n" for n in numbers))
    return path


@pytest.mark.parametrize(("dev_pairs", "uses_dev"), [(100, True), (99, False), (0, False)])
def test_a_dev_file_chooses_the_confidence_if_it_has_enough_correct_sentences(
    dev_pairs, uses_dev, tmp_path
):
    flags = ["--output_dir=unused", "--recipe=chosen", "--do_train"]
    flags += [f"--train_file={write_pairs(tmp_path / 'train.tsv', range(100, 2100))}"]
    flags += [f"--eval_file={write_pairs(tmp_path / 'dev.tsv', range(dev_pairs))}"] * (
        dev_pairs > 0
    )
    settings = support.task_settings(run_wor, *flags)
    (task := settings.make_task()).choose_defaults()
    splits = read_splits(task, settings)
    tuning, dev = ({x.text for x in part} for part in (splits.tuning, splits.scored["dev"]))
    assert tuning == dev if uses_dev else tuning and tuning.isdisjoint(dev)
    assert (len(splits.training) == 4000) == uses_dev and not any(splits.repeats["dev"])


@pytest.mark.slow
def test_the_scores_say_that_dev_chose_the_confidence(tmp_path):
    flags = {"init_checkpoint": support.CHECKPOINT, "output_dir": (model := tmp_path / "m")}
    flags |= {"train_file": write_pairs(tmp_path / "train.tsv", range(100, 300)), "do_train": True}
    flags |= {"num_train_steps": 300, "eval_every_steps": 300, "learning_rate": 2e-3}
    support.run(run_wor, **flags, eval_file=write_pairs(tmp_path / "dev.tsv", range(100)))
    assert "threshold was chosen on this dev set" in (model / "eval_summary.txt").read_text()
    scores = api.load(model).scores
    assert scores["eval_restored"] == scores["eval_restorable"] > 0.9


@pytest.mark.slow
def test_a_finished_run_keeps_its_stored_confidence_when_it_is_repeated(repairer, tmp_path):
    model = shutil.copytree(repairer, tmp_path / "model")
    run = json.loads((path := model / "pert_run.json").read_text()) | {"min_confidence": 0.4321}
    del run["finished"]  # As release 0.3 wrote it.
    path.write_text(json.dumps(run))
    files = {"train_file": repairer.parent / "clean.txt", "eval_file": repairer.parent / "dev.txt"}
    fine_tune(run_wor, tmp_path, **files, num_train_steps=300)
    assert json.loads(path.read_text())["min_confidence"] == 0.4321


def test_results_keep_the_rows_columns_and_text_stays_text(tmp_path):
    (path := tmp_path / "f.csv").write_text("id,moves,text\n7,x,<b> a  The\n8,y,fine\n")
    task, written = WordOrder(), {}
    sentences = list(task.read(Split("test", str(path), None, False)))
    found = [Repair([Move(3, 4, 4, 5, 0.75)], [0] * 5), Repair([], [0])]
    task.write([(sentences, found)], None, lambda name: written.setdefault(name, []).append)
    move = {"start": 4, "end": 10, "text": "a  The", "replacement": "The  a", "confidence": 0.75}
    assert json.loads(written["corrections.jsonl"][0]) == {
        "id": "7", "input_moves": "x", "text": "<b> a  The", "corrected": "<b> The  a",
        "moves": [move],
    }  # fmt: skip
    parser, tags = html.parser.HTMLParser(), []
    parser.handle_starttag = lambda tag, _: tags.append(tag)
    parser.feed(page := "".join(written["corrections.html"]))
    assert "b" not in tags and "<ins>The  a</ins>" in page and "1 of 2 sentences" in page


def test_a_perlm_checkpoint_reorders_with_its_own_head(plain):
    model = api.load(plain)
    scores = model.order_scores("the singing, ox")
    assert [(x["text"], x["start"]) for x in scores] == [
        ("the", 0), ("singing", 4), (",", 11), ("ox", 13),
    ]  # fmt: skip
    assert all(0 < x["score"] < 1 for x in scores)
    assert sorted(model.reorder("the singing, ox", 0)) == sorted("the singing, ox")
    assert model.embed("ox").ndim == 1
    with pytest.raises(api.UserError, match="Fine-tune it first"):
        api.load(support.CHECKPOINT).reorder("a b")


@pytest.mark.slow
def test_a_corrector_from_perlms_head_is_exported_with_its_results(plain, tmp_path):
    (text := tmp_path / "clean.txt").write_text(support.as_text(support.documents(40)))
    flags = {"train_file": text, "head": "positions", "num_train_steps": 2, "dupe_factor": 1}
    support.run(run_wor, **flags, init_checkpoint=plain, output_dir=tmp_path / "m", do_train=True)
    assert json.loads((tmp_path / "m/pert_run.json").read_text())["min_confidence"] >= 0.5
    exports = (export(tmp_path / "m", tmp_path / x, format=x) for x in ("onnx", "huggingface"))
    wanted, *others = (
        [x["score"] for x in api.load(folder).order_scores("the cat a sing")]
        for folder in (tmp_path / "m", *exports)
    )
    np.testing.assert_allclose(others, [wanted] * 2, atol=1e-4)


def test_the_default_corrector_points_and_runs_in_int8(repairer, tmp_path):
    assert "cls/pointer/distance_bias" in support.state(repairer)
    for folder in (repairer, export(repairer, tmp_path, format="onnx", int8=True)):
        moves, none = api.load(folder).corrections(["a b d c e f", "a b c d e f"])
        assert [(x["start"], x["replacement"]) for x in moves] == [(4, "c d")] and not none
