"""Scores a fine-tuned model on the job's labelled splits, and reports beside a baseline."""

import dataclasses
import hashlib
import itertools
import json
import posixpath
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from pert_lib.jobs.finetuning import baseline_check
from pert_lib.jobs.finetuning.preparation import Job
from pert_lib.prediction.predictor import Logits, mean_loss
from pert_lib.tasks.features import Features
from pert_lib.training.loop import Metrics
from pert_lib.training.run_folder import jackknife
from pert_lib.training.run_folder.results import RESULTS_FILE

SUMMARY_FILE = "eval_summary.txt"


class Evaluation(NamedTuple):
    scores: dict[str, float]  # Under the names that eval_results.txt uses.
    verdict: str | None  # A warning, if the model is hardly better than the baseline.


def evaluate(job: Job, step: int) -> Evaluation:
    scores = {name: score(job, split, name) for name, split in job.data.scored.items()}
    first = next(iter(scores))
    results = {"global_step": step, **as_eval(scores[first])}
    if job.settings.eval_splits or len(scores) > 1:
        results |= {f"{split}_{name}": x for split in scores for name, x in scores[split].items()}
    if "dev" in scores:
        job.folder.journal.report(results)
    else:
        job.folder.journal.report_other_splits(results, _named_for(first, RESULTS_FILE))
    verdicts = [_compare_with_baseline(job, split, found, step) for split, found in scores.items()]
    return Evaluation(results, verdicts[0])


def score(job: Job, features: Features, split: str | None = None) -> Metrics:
    """Scores `features`. With a `split` name, also writes reports and measures training overlap."""
    task, examples, setup = job.task, features.examples, features.setup
    logits = job.predictor.logits(features, job.settings.eval_batch_size)
    predictions = task.decode(features, logits.rows)
    scores = task.score(examples, predictions, setup)
    if split:
        is_first = split == next(iter(job.data.scored))
        if is_first and job.settings.do_train and job.settings.jackknife_groups:
            _save_jackknife(job, features, logits, predictions)
        for name, content in task.reports(examples, predictions, setup).items():
            job.folder.journal.deliver(_named_for(split, name), content)
    if split and any(repeats := job.data.repeats[split]):
        scores["overlap"] = sum(repeats) / len(repeats)
        if rest := [index for index, is_seen in enumerate(repeats) if not is_seen]:
            unseen = task.score([examples[i] for i in rest], [predictions[i] for i in rest], setup)
            main_metrics = (task.best_metric, task.headline_metric)
            scores |= {f"unseen_{name}": unseen[name] for name in main_metrics if name in unseen}
    return {name: float(x) for name, x in (scores | {"loss": logits.loss}).items() if x is not None}


def _save_jackknife(job: Job, features: Features, logits: Logits, predictions: list[Any]) -> None:
    """Scores the unseen examples of `features`: all of them, and then without each group."""
    task, examples, owners = job.task, features.examples, features.owners()

    def scores_of(marks: np.ndarray) -> dict[str, float]:
        kept, predicted = (list(itertools.compress(x, marks)) for x in (examples, predictions))
        loss = mean_loss(list(itertools.compress(logits.losses, marks[owners])))
        found = task.score(kept, predicted, features.setup) | {"loss": loss}
        return {name: float(x) for name, x in found.items() if x is not None}

    # Examples with one text, such as the questions about one context, share their luck. So they
    # stay in one group.
    keys = np.array(list(map(task.key_of, examples)))
    is_unseen = np.array([key not in job.data.training_texts for key in keys.tolist()])
    texts = np.unique(keys[is_unseen])
    count = min(job.settings.jackknife_groups or 0, len(texts)) if len(texts) > 1 else 0
    groups = np.searchsorted(texts, keys) % max(count, 1)
    found = jackknife.Jackknife(
        examples=int(is_unseen.sum()),
        overlap=int((~is_unseen).sum()),
        digest=hashlib.sha256(keys[is_unseen].tobytes()).hexdigest()[:16],
        scores=scores_of(is_unseen) if len(texts) else {},
        without_group=[scores_of(is_unseen & (groups != group)) for group in range(count)],
    )
    job.folder.journal.write(jackknife.FILE, json.dumps(dataclasses.asdict(found)) + "\n")


def as_eval(scores: Metrics) -> dict[str, float]:
    """Renames scores as BERT does: accuracy becomes eval_accuracy, and loss has both names."""
    loss = {"loss": scores["loss"]} if "loss" in scores else {}
    return {f"eval_{name}": value for name, value in scores.items()} | loss


def _compare_with_baseline(job: Job, split: str, scores: Metrics, step: int) -> str | None:
    task, features = job.task, job.data.scored[split]
    baseline = task.score(features.examples, task.baseline(features), features.setup)
    source = "from cross-validation" if job.data.folds else f"on {_name_of(job, split)}"
    title = f"Scores {source}, beside a rule that {task.baseline_rule}:"
    notes = "".join(f"\n{note}" for note in _notes(job, split, scores, step))
    whole = baseline_check.table(scores, baseline, title) + notes
    job.folder.journal.write(_named_for(split, SUMMARY_FILE), whole + "\n")
    print(baseline_check.table(baseline_check.overall(scores), baseline, title) + notes, flush=True)

    metric = task.headline_metric
    if not baseline_check.is_no_better(scores, baseline, metric, len(features.examples)):
        return None
    return (
        f"This model is hardly better than a rule that {task.baseline_rule}: its {metric} is "
        f"{scores[metric]:.4g}, and the rule's {baseline[metric]:.4g}."
    )


def _notes(job: Job, split: str, scores: Metrics, step: int) -> Iterator[str]:
    """Says what makes these scores better or worse than those on new texts would be."""
    features = job.data.scored[split]
    if job.data.folds:
        yield f"These scores are cross-validated in {job.data.folds.saved['count']} folds."
        yield "The saved model was trained on all the rows, so it is likely to be a little better."
    if job.settings.do_train and job.settings.keep_best_checkpoint and features is job.data.watched:
        yield f"The model of step {step} was kept as the best here, so new texts may score less."
        if not step:
            yield "Step 0 has only its last layer trained. Training the whole model did no better."
    if job.data.tuning.examples is features.examples:
        yield f"The decision threshold was chosen on this {split} set, so new texts may score less."
    if overlap := scores.get("overlap"):
        name = _name_of(job, split)
        yield f"{overlap:.1%} of {name} was trained on, so these scores are too high."


def _name_of(job: Job, split: str) -> str:
    """A file that a finished model is scored on may well be a test set, so it goes by its name."""
    if split == "dev" and job.settings.eval_file and not job.settings.do_train:
        return posixpath.basename(job.settings.eval_file.rstrip("/"))
    return f"the {split} set"


def _named_for(split: str, name: str) -> str:
    """A report's file name for a split: eval_errors.csv for dev, eval_errors.test.csv for test."""
    mark = "" if split == "dev" else "." + re.sub(r"\W", "_", split)
    return mark.join(posixpath.splitext(name))
