"""Records, runs and exports of every release open here, and give what they gave."""

import importlib
import json
import re
import shutil
import tarfile

import pytest

from pert_lib.checkpoints import bundle
from pert_lib.training.run_folder import results
from tests import support
from tests.releases import record

ARCHIVES = sorted((support.ROOT / "tests/fixtures/releases").glob("*.tar.xz"))
NUMBER = re.compile(r"(-?\d+\.\d+(?:e-?\d+)?)")
PREDICTIONS = re.compile(r"test_|labels|corrected|.*predictions|null_odds")


def recorded(archive):
    with tarfile.open(archive) as opened:
        return json.load(opened.extractfile("./recorded.json"))


def cases(part):
    return [
        pytest.param(archive, folder, x, id=f"{archive.name.removesuffix('.tar.xz')}-{folder}")
        for archive in ARCHIVES
        for folder, x in recorded(archive)[part].items()
    ]


@pytest.fixture
def unpacked(archive, tmp_path, monkeypatch):
    with tarfile.open(archive) as opened:
        opened.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def assert_same_text(found, wanted):
    """The last digits of a float32 depend on the processor."""
    found, wanted = NUMBER.split(found), NUMBER.split(wanted)
    assert found[::2] == wanted[::2]
    assert list(map(float, found[1::2])) == pytest.approx(list(map(float, wanted[1::2])), abs=1e-4)


def as_given(found, wanted):
    """`found` without the keys that later releases have added."""
    if isinstance(wanted, dict):
        return {key: as_given(found[key], x) for key, x in wanted.items()}
    if isinstance(wanted, list):
        return [as_given(*pair) for pair in zip(found, wanted, strict=True)]
    return found


@pytest.mark.parametrize(("archive", "folder", "wanted"), cases("answers"))
def test_the_api_gives_the_same_answers(archive, folder, wanted, unpacked):
    if archive.name.startswith("0.1."):  # It took a folder for its last checkpoint, not its best.
        shutil.rmtree(unpacked / folder / "best", ignore_errors=True)
    assert_same_text(json.dumps(as_given(record.answers(folder), wanted)), json.dumps(wanted))


@pytest.mark.slow
@pytest.mark.parametrize(("archive", "folder", "command"), cases("commands"))
def test_a_runs_own_command_takes_it_up_and_gives_the_same_results(folder, command, unpacked):
    (script, flags), run = command, unpacked / folder
    scores, steps = support.results(run), bundle.steps_in(folder)
    written = {path: path.read_text() for path in run.iterdir() if PREDICTIONS.match(path.name)}
    assert written or script == "run_pretraining"
    for path in (*written, run / "eval_results.txt"):
        path.unlink()
    support.run(importlib.import_module(script), *flags.split(), output_dir=folder)
    assert bundle.steps_in(folder) == steps
    assert as_given(support.results(run), scores) == pytest.approx(scores, abs=1e-4)
    for path, text in written.items():
        found = path.read_text()
        if path.suffix == ".jsonl":
            rows = [list(map(json.loads, x.splitlines())) for x in (found, text)]
            found, text = json.dumps(as_given(*rows)), json.dumps(rows[1])
        assert_same_text(found, text)


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda archive: archive.name)
def test_a_runs_scores_are_found(unpacked):
    assert results.saved_scores("tagger") == support.results("tagger")
