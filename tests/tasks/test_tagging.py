import dataclasses
import json
import random

import numpy as np
import pytest
import seqeval.metrics

import run_ner
import run_wor
from pert_lib.data.examples.segmentation import Segmenter
from pert_lib.messages import UserError
from pert_lib.tasks.entities import score
from pert_lib.tasks.entities.tags import parse_tag, retag
from pert_lib.tasks.entities.task import Entities
from pert_lib.tasks.features import Setup
from pert_lib.tasks.tagging import tagged_text
from pert_lib.tasks.tagging.sentence import Sentence
from pert_lib.tasks.word_order import orders
from pert_lib.tasks.word_order.decode import best_tags
from pert_lib.tasks.word_order.errors import ErrorOptions, corrupt
from pert_lib.tasks.word_order.pairs import order_of
from pert_lib.tasks.word_order.tags import LABELS
from pert_lib.text.word_piece_vocabulary import WordPieceVocabulary
from tests import support

BIO = ["B-PER", "I-PER", "B-PER", "O", "B-LOC"]


@pytest.mark.parametrize(
    "text",
    [
        "a B-PER\nb I-PER\nc B-PER\nd O\ne B-LOC\n",
        "-DOCSTART- -X- O O\n\na N NP I-PER\nb N NP I-PER\nc N NP B-PER\nd V VP O\ne N NP I-LOC",
        "\ufeff\r\na\tB-PER\r\nb\tE-PER\r\nc\tS-PER\r\nd\to\r\ne\tS-LOC \r\n\r\n\r\n",
    ],
)
def test_every_scheme_and_layout_gives_the_same_entities(text, tmp_path):
    (tmp_path / "f").write_bytes(text.encode())
    (sentence,) = tagged_text.read(f"{tmp_path}/f", parse_tag)
    assert (sentence.words, retag(sentence.tags, False)) == (list("abcde"), BIO)


def test_a_line_without_a_tag_is_refused(tmp_path):
    (tmp_path / "f").write_text("a O\nb\n")
    with pytest.raises(UserError, match="line 2: expected a word"):
        tagged_text.read(f"{tmp_path}/f", parse_tag)


def test_each_word_has_one_target_however_long_the_sentence_or_the_word():
    rng, labels = random.Random(0), ["O", "B-X", "I-X"]
    words = rng.choices(["a", "\u200b", "unsung", "x" * 40, "研"], k=500)
    tags = rng.choices(labels[:2], k=500)
    examples = [Sentence(words, "", [], tags), Sentence([], "", [])]
    task = Entities()
    features = task.encode(
        examples, Setup(WordPieceVocabulary.read(str(support.VOCAB)), 16, labels)
    )
    assert max(map(len, features.ids)) == 16
    assert sum((targets >= 0).sum() for targets in features.arrays["targets"]) == 500
    assert task.decode(features, [np.eye(3)[t] for t in features.arrays["targets"]]) == [tags, []]


def test_entities_are_scored_whole_overall_and_by_type():
    guess = ["B-PER", "O", "B-PER", "B-LOC", "B-LOC"]
    scores = Entities().score([Sentence([], "", [], BIO)], [guess], Setup(None, 8, BIO))
    assert (scores["precision"], scores["recall"]) == (2 / 4, 2 / 3)
    assert (scores["f1_PER"], scores["f1_LOC"]) == (1 / 2, 2 / 3)


def test_entities_are_found_and_scored_as_seqeval_does_whatever_the_tags():
    rng, tags = random.Random(0), ["O", "O", *(f"{x}-{y}" for x in "BIES" for y in ("A", "B-C"))]
    gold, guessed = ([rng.choices(tags, k=n % 9 + 1) for n in range(300)] for _ in range(2))
    examples = [Sentence(row, "", [], row) for row in gold]
    scores = score.scores(examples, guessed, tags, tags_pieces=False)
    report = seqeval.metrics.classification_report(gold, guessed, output_dict=True)
    for suffix, row in (("", "micro avg"), ("_A", "A"), ("_B-C", "B-C")):
        wanted = [report[row][name] for name in ("precision", "recall", "f1-score")]
        assert [scores[x + suffix] for x in ("precision", "recall", "f1")] == pytest.approx(wanted)


def test_a_tagger_learns_and_tags_plain_text(tagger, tmp_path):
    assert support.results(tagger)["eval_f1"] > 0.95
    (path := tmp_path / "plain.txt").write_text("the  Cat is in bed .\nto sing 42 and a b .\n")
    support.run(
        run_ner, init_checkpoint=tagger, predict_file=path, do_predict=True, output_dir=tmp_path
    )
    lines = (tmp_path / "test_entities.jsonl").read_text().splitlines()
    found = [json.loads(line)["entities"] for line in lines]
    assert all(0.5 < entity.pop("score") <= 1 for entities in found for entity in entities)
    assert found == [
        [{"type": "ANIMAL", "text": "Cat", "start": 5, "end": 8}],
        [{"type": "NUMBER", "text": "42", "start": 8, "end": 10}],
    ]


def test_the_papers_example_is_mended_by_its_tags():
    sentence = Sentence.from_text("我每天一个吃苹果")
    assert (
        orders.mended(sentence, order_of(dataclasses.replace(sentence, tags="OOOBIEOO")))
        == "我每天吃一个苹果"
    )


@pytest.mark.parametrize(
    "text",
    [
        "研究表明，汉字的顺序并不一定影响阅读，比如 PERT 模型在2022年发表。",
        "The cat's well-kept bed isn't in the U.S., and it costs 3.50 now or never at all.",
    ],
)
def test_the_tags_of_a_made_error_mend_it(text):
    rng, errors = random.Random(0), ErrorOptions(error_rate=1)
    made = [corrupt(text, Segmenter("jieba"), errors, rng) for _ in range(300)]
    assert np.mean([sentence.text != text for sentence in made]) > 0.8
    assert {orders.mended(s, order_of(s)) for s in made} == {text}


def test_decoding_gives_whole_spans_only():
    scores = np.log([[0.4, 0.1, 0.4, 0.1], [0.1, 0.6, 0.2, 0.1], [0.2, 0.1, 0.4, 0.3]])
    assert best_tags(scores, LABELS) == ["O", "B", "E"]


def test_a_model_learns_from_clean_text_to_repair_sentences(repairer, tmp_path):
    assert support.results(repairer)["eval_f1"] > 0.8
    (path := tmp_path / "wrong.txt").write_text("a c b d e f\n\na b c d e f\n")
    support.run(
        run_wor, init_checkpoint=repairer, predict_file=path, do_predict=True, output_dir=tmp_path
    )
    assert (tmp_path / "corrected.txt").read_text() == "a b c d e f\n\na b c d e f\n"
