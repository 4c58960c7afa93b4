import json

import numpy as np
import pytest

import run_squad
from pert_lib.checkpoints import sources
from pert_lib.messages import UserError
from pert_lib.tasks import saved_head
from pert_lib.tasks.features import Setup
from pert_lib.tasks.questions import read as questions
from pert_lib.tasks.questions import score as answer_scores
from pert_lib.tasks.questions.decode import Answer
from pert_lib.tasks.questions.options import SpanOptions
from pert_lib.tasks.questions.read import Question
from pert_lib.tasks.questions.task import ReadingComprehension
from pert_lib.tasks.split import Split
from pert_lib.text.word_piece_vocabulary import WordPieceVocabulary
from tests import support


@pytest.mark.parametrize(
    ("predictions", "gold", "exact_match", "f1"),
    [
        ("cmrc2018_dev.json", "cmrc2018/squad-style-data/cmrc2018_dev.json", 42.032, 75.767),
        ("squad1_dev.json", "squad/dev-v1.1.json", 44.749, 71.255),
        ("squad2_dev.json", "squad/dev-v2.0.json", 53.126, 65.653),
    ],
)
def test_scores_equal_the_official_scripts(
    predictions, gold, exact_match, f1, shared, data, tmp_path
):
    predictions = shared / "reference/predictions" / predictions
    support.run(
        run_squad, predictions_file=predictions, predict_file=data / gold, output_dir=tmp_path
    )
    wanted = {"eval_exact_match": exact_match / 100, "eval_f1": f1 / 100}
    assert support.results(tmp_path) == pytest.approx(wanted, abs=1e-4)


def test_cmrc_counts_the_longest_unbroken_run():
    question = Question("q", "什么？", "", ["《研究表明》", "无关"])
    assert answer_scores.score([question], {"q": "研究表明。"}, "auto") == {
        "exact_match": 1,
        "f1": 1,
    }
    assert answer_scores.score([question], {"q": "研究不表明了"}, "auto")["f1"] == pytest.approx(
        0.4
    )


def through_tokens(examples, vocabulary, length, **options):
    """Decodes the logits of a model that is sure of each training target."""
    task = ReadingComprehension(SpanOptions(**options))
    features = task.encode(examples, Setup(vocabulary, length), training=True)
    logits = [np.zeros((length, 2)) for _ in features.arrays["targets"]]
    for scores, target in zip(logits, features.arrays["targets"], strict=True):
        scores[target, [0, 1]] = 9
    return [answer.text for answer in task.decode(features, logits)]


def test_cmrc_answers_survive_the_trip_to_tokens_and_back(data, from_hub):
    vocabulary = WordPieceVocabulary.read(from_hub("google-bert/bert-base-chinese"))
    examples = questions.read(f"{data}/cmrc2018/squad-style-data/cmrc2018_train.json")
    found = through_tokens(examples, vocabulary, 512, n_best_size=2)
    survived = np.mean([text == q.answers[0] for text, q in zip(found, examples, strict=True)])
    print(f"{survived:.2%} of the answers survive.")
    assert survived >= 0.99


def test_an_answer_in_a_late_window_is_cut_from_the_source_text():
    context = "a b " * 50 + "研究  The CÁT, 表明" + " c" * 40
    question = Question("q", "a", context, ["究  The CÁT"], (201, 211))
    options = {"doc_stride": 8, "max_query_length": 4}
    assert through_tokens(
        [question], WordPieceVocabulary.read(str(support.VOCAB)), 24, **options
    ) == ["究  The CÁT"]


def test_wrong_offsets_are_found_again_and_counted(tmp_path, caplog):
    entries = [
        {"id": start, "question": "?", "answers": [{"text": "ox", "answer_start": start}]}
        for start in (0, 8, -1)
    ]
    paragraph = {"context": "ox and an ox", "qas": entries}
    (path := tmp_path / "q.json").write_text(json.dumps({"data": [{"paragraphs": [paragraph]}]}))
    with caplog.at_level("INFO", "pert"):
        assert [q.span for q in questions.read(str(path))] == [(0, 2), (10, 12), (0, 2)]
    assert "2 answer_start values are wrong" in caplog.text


def test_both_cmrc_layouts_hold_the_same_questions(data):
    own, like_squad = (
        questions.read(f"{data}/cmrc2018/{layout}/cmrc2018_dev.json")
        for layout in ("data", "squad-style-data")
    )
    assert [(q.id, q.text.strip(), q.context) for q in own] == [
        (q.id, q.text.strip(), q.context) for q in like_squad
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"data": [{"paragraphs": [{"qas": []}]}]}', "'context' is missing"),
        ('{"data": [', "cut short"),
    ],
)
def test_a_bad_file_is_refused(content, message, tmp_path):
    (tmp_path / "q.json").write_text(content)
    with pytest.raises(UserError, match=message):
        questions.read(f"{tmp_path}/q.json")


def test_a_model_learns_to_answer_and_to_abstain(reader):
    assert support.results(reader)["eval_exact_match"] > 0.9
    answers, nbest, odds = (
        json.loads((reader / f"{name}.json").read_text())
        for name in ("predictions", "nbest_predictions", "null_odds")
    )
    assert list(answers) == list(nbest) == list(odds) == [str(number) for number in range(60)]
    assert {"", "42"} <= set(answers.values())
    for key, answer in answers.items():
        assert (answer == "") == (odds[key] > 0)
        assert nbest[key][0]["text"] == answer
        assert sum(entry["probability"] for entry in nbest[key]) == pytest.approx(1)
    assert saved_head.name_in(sources.open_source(str(reader))) == "span"


def test_scores_never_overwrite_the_predictions_that_are_scored(tmp_path, capsys):
    (path := tmp_path / "eval_results.txt").write_text('{"1": "42"}')
    flags = {
        "predict_file": support.write_questions(tmp_path / "q.json", 3),
        "output_dir": tmp_path,
    }
    assert "would overwrite" in support.refusal(capsys, run_squad, **flags, predictions_file=path)
    assert path.read_text() == '{"1": "42"}'


def test_the_whole_file_and_not_a_block_settles_the_language(tmp_path):
    qas = [
        {"id": number, "question": text, "answers": ["《研究表明》"]}
        for number, text in enumerate(("What?", "什么？", "什么？"))
    ]
    (path := tmp_path / "q.json").write_text(json.dumps({"context": "", "qas": qas}))
    task = ReadingComprehension(SpanOptions())
    english, *_ = task.read(Split("test", str(path), None, False))
    answer = Answer("研究表明。", 0, 5, 1.0, 0.0, [])
    assert task.score([english], [answer], None)["exact_match"] == 1  # Only by CMRC's rule.
