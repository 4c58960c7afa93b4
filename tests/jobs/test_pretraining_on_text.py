"""`run_pretraining.py` on a corpus, with the required flags and few others."""

import json
import shutil

import numpy as np
import pytest

import run_pretraining
from pert_lib import cli, fields
from pert_lib.checkpoints import bundle, sources
from pert_lib.data.corpus import loader
from pert_lib.jobs.pretraining import preparation
from pert_lib.settings.pretraining import PretrainingSettings
from tests import support
from tests.support import refusal, run

DOCUMENTS = support.documents(300)


def flags_for(text, folder, **changes):
    flags = {"input_file": text, "init_checkpoint": support.CHECKPOINT, "output_dir": folder}
    return flags | {"do_train": True, "num_workers": 1} | changes


def opened(text, folder, **changes):
    arguments = fields.as_arguments(flags_for(text, folder, **changes))
    return preparation.prepare(cli.parse(PretrainingSettings, arguments))


def tokens_in(records):
    rows = support.read_records(*records.sidecars)
    special = [support.VOCAB.read_text().split().index(x) for x in ("[CLS]", "[SEP]")]
    return int((rows["input_mask"] * ~np.isin(rows["input_ids"], special)).sum())


def history(folder):
    return [json.loads(line) for line in (folder / "eval_history.jsonl").read_text().splitlines()]


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "corpus.txt"
    path.write_text(support.as_text(DOCUMENTS))
    return path


@pytest.fixture(scope="module")
def adapted(text, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapted")
    run(run_pretraining, **flags_for(text, folder, num_train_steps=20, learning_rate=3e-3))
    return folder


def test_one_command_trains_evaluates_as_it_goes_and_reports_the_best(adapted):
    entries = history(adapted)
    assert [entry["global_step"] for entry in entries] == [4, 8, 12, 16, 20]
    assert entries[-1]["masked_lm_loss"] < entries[0]["masked_lm_loss"]
    best = min(entries, key=lambda entry: entry["loss"])
    assert support.results(adapted) == pytest.approx(best)
    assert sources.open_source(str(adapted)).step == best["global_step"]


def test_a_run_resumes_to_the_bit_with_no_recipe_flags(text, adapted, tmp_path):
    folder = shutil.copytree(adapted, tmp_path / "cut")
    _, last = bundle.steps_in(str(folder))
    bundle.remove(bundle.prefix_for(str(folder), last))
    run(run_pretraining, **flags_for(shutil.copy(text, tmp_path / "moved.txt"), folder))
    support.assert_same_state(folder, adapted)
    assert sources.open_latest(str(folder)).run["retention"]["recent"] == 2


def test_a_run_refuses_a_text_that_changed_before_it_makes_records(text, adapted, tmp_path, capsys):
    (edited := tmp_path / "edited.txt").write_text(text.read_text() + "the cat .\n")
    assert "another text" in refusal(capsys, run_pretraining, **flags_for(edited, adapted))
    assert not (adapted / "records").exists()  # Those of the run went when it finished.


@pytest.mark.parametrize(
    "content",
    [
        "\n".join(line for document in DOCUMENTS for line in document),
        support.as_text(
            [[line for document in DOCUMENTS[n::2] for line in document] for n in (0, 1)]
        ),
        "\n".join(json.dumps({"body": " ".join(document)}) for document in DOCUMENTS),
    ],
    ids=["no blank lines", "two long documents", "JSON"],
)
def test_any_layout_gives_all_its_tokens_with_a_twentieth_set_aside(content, text, tmp_path):
    (other := tmp_path / "other").write_text(content)
    wanted, found = (opened(x, tmp_path / f"of-{x.name}").inputs for x in (text, other))
    total = tokens_in(wanted.training) + tokens_in(wanted.held_out)
    assert tokens_in(found.training) + tokens_in(found.held_out) == total
    assert 0.03 < tokens_in(found.held_out) / total < 0.08


def test_long_documents_are_cut_between_sentences_and_short_ones_stay_whole():
    documents = [
        loader.Document(4, ["One. Two. Three. Four."], "paragraphs"),
        loader.Document(9, ["Five."], "paragraphs"),
    ]
    found = [(x.number, x.sentences()) for x in loader.divided(documents, 8)]
    assert found == [(0, ["One.", "Two."]), (1, ["Three.", "Four."]), (2, ["Five."])]


def test_a_text_too_small_to_divide_is_all_trained_on_briefly(tmp_path, capsys):
    (small := tmp_path / "small.txt").write_text("the a is of b .\n")
    job = opened(small, tmp_path / "out")
    assert job.inputs.held_out is None and tokens_in(job.inputs.training) == 6
    assert job.settings.num_train_steps <= 10 and not job.settings.keep_best_checkpoint


def test_an_eval_file_of_text_is_used_whole_and_nothing_else_is_set_aside(text, tmp_path):
    (dev := tmp_path / "dev.txt").write_text("the a is of b .\n")
    found, usual = (
        opened(text, tmp_path / "a", eval_file=dev).inputs,
        opened(text, tmp_path / "b").inputs,
    )
    assert tokens_in(found.held_out) == 6
    assert tokens_in(found.training) == tokens_in(usual.training) + tokens_in(usual.held_out)


def test_early_stopping_ends_a_run_that_does_not_improve(text, tmp_path):
    flags = {"learning_rate": 0, "early_stopping_patience": 2, "num_train_steps": 40}
    run(run_pretraining, **flags_for(text, tmp_path, **flags))
    assert [entry["global_step"] for entry in history(tmp_path)] == [2, 4, 6]
    assert support.results(tmp_path)["global_step"] == 2
