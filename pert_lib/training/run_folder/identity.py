"""Checks that a command resumes the run that its folder holds, and not a different run."""

import dataclasses
from typing import Any

from pert_config import BertConfig
from pert_lib.checkpoints import bundle
from pert_lib.checkpoints.description import Description
from pert_lib.checkpoints.loading import START_OVER
from pert_lib.checkpoints.manifest import Manifest
from pert_lib.checkpoints.sources import Source
from pert_lib.messages import UserError, log

# The manifest entries that a resumed run may not change, and how the error message names each.
_IDENTITY = {
    "job": "objective or task",
    "problem_type": "`problem_type`",
    "labels": "set of labels",
    "do_lower_case": "`do_lower_case`",
    "tokenizer": "`keep_tokens`, or other settings of the tokenizer",
    "max_seq_length": "`max_seq_length`",
    "long_texts": "`long_texts`",
    "class_weights": "`class_weights`",
    "data": "set of training data",
    "shards": "set of training data",
    "init": "`init_checkpoint`",
}


def identify(description: Description, initial: Source | None) -> Manifest:
    """The entries of `pert_run.json` that say what a run is made from."""
    run = Manifest(**description.run)
    if initial:
        run["init"] = initial.fingerprint
    if vocabulary := description.vocabulary:
        run |= Manifest(
            do_lower_case=vocabulary.do_lower_case, tokenizer=vocabulary.settings["tokenizer"]
        )
    return run


def began_from(latest: Source, initial: Source) -> bool:
    """Returns whether `latest`'s run started from `initial`, or did not record its start."""
    recorded = latest.run.get("init", initial.fingerprint)
    return recorded in (initial.fingerprint, *initial.earlier_fingerprints)


def check(folder: str, latest: Source, new: Description, initial: Source | None) -> None:
    """Refuses to mix two runs in one folder."""
    run = identify(new, None if initial and began_from(latest, initial) else initial)
    # Pre-training records are already tokenized, so the tokenizer settings cannot change them.
    exempt = ("do_lower_case", "tokenizer") if "shards" in run else ()
    changed = [
        words
        for key, words in _IDENTITY.items()
        if key in run and key not in exempt and latest.run.get(key, run.get(key)) != run.get(key)
    ]
    if (was := latest.run.get("taught")) != (now := run.get("taught")):
        is_same_teacher = was and now and was["teacher"] == now["teacher"]
        sample = "sample of `unlabelled_file`, which also depends on the dev and test files"
        changed.append(sample if is_same_teacher else "`teacher`")
    if latest.config and _shape(latest.config) != _shape(new.config):
        changed.insert(0, "model config")
    if latest.vocabulary and new.vocabulary and latest.vocabulary.digest != new.vocabulary.digest:
        changed.insert(0, "vocabulary")
    if changed:
        raise UserError(f"{folder} holds a run with a different {changed[0]}. {START_OVER}")
    before = _settings(latest.run, latest.config)
    for name, value in _settings(run, new.config).items():
        if before.get(name, value) != value:
            log.warning("This run began with %s=%s, and now has %s.", name, before[name], value)


def check_can_go_on(folder: str, latest: Source, new: Description) -> None:
    """Refuses to lengthen a finished run that has dropped Adam's moments.

    With no moments and no warm-up, its next updates would be several times too large.
    """
    before, now = (x.run.get("schedule", {}).get("num_train_steps", 0) for x in (latest, new))
    if latest.run.get("finished") and now > before and not any(map(bundle.is_slot, latest.arrays)):
        raise UserError(
            f"The run in {folder} has finished, and kept its weights but not its optimizer. "
            f"{START_OVER}"
        )


def check_dev_set(folder: str, latest: Source, new: Description, keeps_best: bool) -> None:
    metric = latest.run.get("best_metric")
    if keeps_best and latest.run.get("keeps_best") and metric != new.run.get("best_metric"):
        raise UserError(
            f"{folder} holds a run whose best checkpoint was picked by another metric, "
            f"{metric or 'the usual one'}. Leave out `best_metric`, or choose a new `output_dir`."
        )
    before, now = latest.run.get("dev"), new.run.get("dev")
    if before and now and before != now:
        problem = f"{folder} holds a run that was evaluated on a different dev set"
        if keeps_best:
            raise UserError(
                f"{problem}, so `keep_best_checkpoint` cannot compare the scores. Use the same dev "
                "set and `max_eval_examples`, or a new `output_dir`. Without `do_train`, any set "
                "can be scored."
            )
        log.warning("%s. Its earlier scores do not compare with the new ones.", problem)


def _shape(config: BertConfig) -> BertConfig:
    return dataclasses.replace(config, hidden_dropout_prob=0, attention_probs_dropout_prob=0)


def _settings(run: Manifest, config: BertConfig | None) -> dict[str, Any]:
    return {**run.get("schedule", {}), **(config.to_dict() if config else {})}
