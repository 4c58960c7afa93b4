"""Each of the paper's data sets, as published: its rows are counted, and made into batches."""

import numpy as np
import pytest

import run_classifier
import run_ner
import run_squad
from pert_lib.tasks.classification.task import Classification
from pert_lib.tasks.entities.task import Entities
from pert_lib.tasks.questions.options import SpanOptions
from pert_lib.tasks.questions.task import ReadingComprehension
from pert_lib.tasks.split import Split
from pert_lib.training.loop import Loop
from tests import support

# By preset. The first file is trained on, and the last is scored.
ROWS = {
    "xnli": {"xnli/google/multinli/multinli.train.zh.tsv": 8, "xnli/ernie/dev.tsv": 2490},
    "lcqmc": {"lcqmc/dev.txt": 500},
    "bq": {"bq_corpus/csv_sample/train.txt": 5, "bq_corpus/dev.tsv": 500},
    "chnsenticorp": {"chnsenticorp/train.tsv": 9600, "chnsenticorp/dev.tsv": 1200},
    "tnews": {"tnews/test.json": 5000, "tnews/dev.json": 5000},
    "ocnli": {"ocnli/train.10k.json": 9985, "ocnli/dev.json": 2950},
    "mnli": {"glue/MNLI/train.tsv": 6, "glue/MNLI/dev_mismatched.tsv": 5},
    "sst2": {"glue/SST-2/train.tsv": 60614, "glue/SST-2/dev.tsv": 872},
    "cola": {"glue/CoLA/train.tsv": 8551, "glue/CoLA/dev.tsv": 1043},
    "mrpc": {"glue/MRPC/train.tsv": 3668, "glue/MRPC/dev.tsv": 408},
    "cmrc2018": {
        "cmrc2018/data/cmrc2018_dev.json": 3219,
        "cmrc2018/squad-style-data/cmrc2018_train.json": 10142,
    },
    "drcd": {"drcd/DRCD_dev.json": 3524},
    "squad1": {"squad/dev-v1.1.json": 10570},
    "squad2": {"squad/dev-v2.0.json": 6078},
    "msra_ner": {"msra_ner/msra_test_bio.txt": 3442},
    "peoples_daily": {"peoples_daily/train.txt": 50658, "peoples_daily/dev.txt": 4631},
}
# Tracing a step takes seconds, so it is done once for each head and each extra metric.
TRAINED = ("cola", "mrpc", "cmrc2018", "msra_ner")


@pytest.mark.parametrize("preset", ROWS)
@pytest.mark.slow
def test_a_data_set_has_its_rows_and_goes_through_its_preset(preset, data, tmp_path, monkeypatch):
    flags = {}
    if preset in ("msra_ner", "peoples_daily"):
        script, task = run_ner, Entities()
    elif preset in ("cmrc2018", "drcd", "squad1", "squad2"):
        script, flags = run_squad, {"max_query_length": 8}
        task = ReadingComprehension(SpanOptions(version_2_with_negative=True))
    else:
        script, task = run_classifier, Classification(preset)
    counts = {
        name: len(task.read(Split("dev", f"{data}/{name}", None, True))) for name in ROWS[preset]
    }
    assert counts == ROWS[preset]

    paths = [data / name for name in counts]
    flags |= {"train_file": paths[0], "eval_file": paths[-1], "do_train": True, "do_eval": True}
    flags |= {"max_train_examples": 200, "max_eval_examples": 5, "num_train_steps": 2}
    flags |= {"init_checkpoint": support.CHECKPOINT, "max_seq_length": 64, "train_batch_size": 4}
    if not (is_trained := preset in TRAINED):
        flags["do_eval"], flags["eval_every_steps"] = False, 1
        monkeypatch.setattr(Loop, "run", lambda loop: batches.extend(loop.trainer._batches_from(0)))
    batches = []
    support.run(
        script,
        **flags,
        preset=preset,
        output_dir=tmp_path,
        bert_config_file=support.config_with(tmp_path, num_hidden_layers=1),
    )
    if not is_trained:
        assert [int(np.sum(batch["lengths"] > 0)) for batch in batches] == [4, 4]
        return
    results = support.results(tmp_path)
    assert results["global_step"] == 2
    assert results.keys() & {"eval_accuracy", "eval_f1"}


@pytest.mark.parametrize(
    ("name", "folder", "split", "rows"),
    [
        ("mnli", "glue/MNLI", "dev", 5),
        ("mnli", "glue/MNLI", "test_mismatched", 5),
        ("mrpc", "glue/MRPC", "test", 1725),
        ("sst2", "glue/SST-2", "test", 5),
        ("bq", "bq_corpus", "test", 500),
        ("ocnli", "ocnli", "test", 3000),
        ("xnli", "xnli/google", "train", 8),
    ],
)
def test_a_split_is_found_in_its_folder_and_needs_no_labels(name, folder, split, rows, data):
    examples = Classification(name).read(Split(split, None, f"{data}/{folder}", False))
    assert len(list(examples)) == rows
