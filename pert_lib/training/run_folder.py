"""An `output_dir`: its checkpoints, the description beside them, and its results."""

import dataclasses
import json
import posixpath
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

import modeling
from pert_lib import cli, files
from pert_lib.checkpoints import bundle, sources
from pert_lib.data.vocabulary import Vocabulary
from pert_lib.messages import UserError, log
from pert_lib.training.flags import TrainingFlags

HISTORY_FILE = "eval_history.jsonl"
# What a resumed run may not change, as its refusal words it.
_IDENTITY = {
    "job": "objective or task",
    "labels": "set of labels",
    "data": "set of training data",
    "init": "--init_checkpoint",
    "do_lower_case": "--do_lower_case",
    "max_seq_length": "--max_seq_length",
}
_START_OVER = (
    "Choose a new --output_dir. To go on from these weights, pass it as --init_checkpoint."
)


@dataclasses.dataclass(frozen=True)
class Description:
    """What lies beside checkpoints, so that a later command needs only their folder."""

    config: modeling.BertConfig
    vocabulary: Vocabulary | None
    run: Mapping[str, Any]

    def write(self, folder: str) -> None:
        files.write(files.join(folder, "bert_config.json"), self.config.to_json_string())
        run = {"format_version": bundle.FORMAT_VERSION, **self.run}
        if self.vocabulary:
            files.write(files.join(folder, "vocab.txt"), self.vocabulary.text)
            run["do_lower_case"] = self.vocabulary.do_lower_case
        files.write_json(files.join(folder, sources.RUN_FILE), run)


class RunFolder:
    """Every worker reads the folder. Only the chief writes to it."""

    def __init__(self, flags: TrainingFlags, is_chief: bool) -> None:
        self.path, self._flags, self._is_chief = flags.output_dir, flags, is_chief
        if is_chief:
            files.check_writable(self.path)
        self.latest = sources.open_latest(self.path, with_slots=flags.do_train)
        self.initial = sources.open_source(flags.init_checkpoint) if flags.init_checkpoint else None
        self.history: list[dict[str, float]] = []
        self._summaries: dict[str, Any] = {}
        self._description: Description | None = None

    def file(self, name: str) -> str:
        return files.join(self.path, name)

    def source_to_use(self) -> sources.Source | None:
        """As in BERT, the folder's own checkpoint comes before `--init_checkpoint`.

        But without training, one that the folder did not start from is meant to be used.
        """
        latest, initial = self.latest, self.initial
        if latest and initial and not self._flags.do_train:
            is_other = latest.run.get("init", initial.fingerprint) != initial.fingerprint
            if self._holds(initial) or (is_other and initial.head == latest.head):
                return initial
        return latest or initial

    def _holds(self, source: sources.Source) -> bool:
        return posixpath.abspath(source.name).startswith(posixpath.abspath(self.path) + "/")

    def _identify(self, description: Description) -> dict[str, Any]:
        run = dict(description.run)
        if self.initial and not self._holds(self.initial):
            run["init"] = self.initial.fingerprint
        if description.vocabulary:
            run["do_lower_case"] = description.vocabulary.do_lower_case
        return run

    def begin_training(self, description: Description, settled_flags: TrainingFlags) -> None:
        """Records the run that is about to begin or resume."""
        earlier = self.latest.run if self.latest else {"init": None}
        run = {**earlier, **self._identify(description)}
        self._description = dataclasses.replace(description, run=run)
        if self._is_chief:
            self._description.write(self.path)
        self.write("flags.txt", "\n".join(cli.as_arguments(vars(settled_flags))) + "\n")
        if self.latest and files.is_file(self.file(HISTORY_FILE)):
            entries = read_history(self.path)
            self.history = [entry for entry in entries if entry["global_step"] <= self.latest.step]

    def check_same_run(self, new: Description) -> None:
        """Refuses to mix two runs in one folder."""
        latest, run = self.latest, self._identify(new)
        if not latest:
            return
        changed = [
            words
            for key, words in _IDENTITY.items()
            if key in run and latest.run.get(key, run[key]) != run[key]
        ]
        if latest.config and _shape(latest.config) != _shape(new.config):
            changed.insert(0, "model config")
        if (
            latest.vocabulary
            and new.vocabulary
            and latest.vocabulary.digest != new.vocabulary.digest
        ):
            changed.insert(0, "vocabulary")
        if changed:
            raise UserError(f"{self.path} holds a run with a different {changed[0]}. {_START_OVER}")
        for name, old in latest.run.get("schedule", {}).items():
            if (value := run["schedule"][name]) != old:
                log.warning("This run began with %s=%s, and now has %s.", name, old, value)

    def save(self, arrays: bundle.Arrays) -> None:
        """Writes a checkpoint, and only then removes those that are no longer wanted."""
        if not self._is_chief:
            return
        step, every = int(arrays["global_step"]), self._flags.keep_checkpoint_every_steps
        _write_checkpoint(self.path, arrays)
        passing = [s for s in bundle.steps_in(self.path) if s <= step and (not every or s % every)]
        for old in passing[: -self._flags.keep_checkpoint_max]:
            bundle.remove(bundle.prefix_for(self.path, old))
        _tidy(self.path, step)

    def save_best(self, arrays: bundle.Arrays) -> None:
        if not self._is_chief or not self._description:
            return
        folder, step = self.file("best"), int(arrays["global_step"])
        self._description.write(folder)
        _write_checkpoint(folder, arrays)
        for old in set(bundle.steps_in(folder)) - {step}:
            bundle.remove(bundle.prefix_for(folder, old))
        _tidy(folder, step)

    def write(self, name: str, content: str) -> None:
        if self._is_chief:
            files.write(self.file(name), content)

    def deliver(self, name: str, content: str) -> None:
        """Writes a file that the user asked for, and says so."""
        if self._is_chief:
            _deliver(self.file(name), content)

    def summarize(self, kind: str, step: int, metrics: Mapping[str, float]) -> None:
        """Writes TensorBoard scalars under `kind`, which is train or eval."""
        if not self._is_chief:
            return
        with files.writing(self.file(kind)):
            if kind not in self._summaries:
                self._summaries[kind] = tf.summary.create_file_writer(self.file(kind))
            with self._summaries[kind].as_default(step):
                for name, value in metrics.items():
                    tf.summary.scalar(name, value)
            self._summaries[kind].flush()

    def record_evaluation(self, step: int, metrics: Mapping[str, float]) -> None:
        self.history.append({"global_step": step, **metrics})
        self.summarize("eval", step, metrics)
        self.write(HISTORY_FILE, "".join(json.dumps(entry) + "\n" for entry in self.history))

    def report(self, metrics: Mapping[str, float], name: str = "eval_results.txt") -> None:
        report(metrics, self.path if self._is_chief else None, name)


def read_history(folder: str) -> list[dict[str, Any]]:
    """Each evaluation that was made during training."""
    path = files.join(folder, HISTORY_FILE)
    lines = enumerate(files.read_lines(path), 1)
    return [files.parse_json(line, path, number) for number, line in lines if line.strip()]


def report(
    metrics: Mapping[str, float], folder: str | None, name: str = "eval_results.txt"
) -> None:
    """Prints results and, given a folder, writes them there."""
    text = "".join(f"{key} = {metrics[key]}\n" for key in sorted(metrics))
    if folder:
        _deliver(files.join(folder, name), text)
    print(text, end="", flush=True)


def _deliver(path: str, content: str) -> None:
    files.write(path, content)
    log.info("Wrote %s.", path)


def _shape(config: modeling.BertConfig) -> modeling.BertConfig:
    return dataclasses.replace(config, hidden_dropout_prob=0, attention_probs_dropout_prob=0)


def _write_checkpoint(folder: str, arrays: bundle.Arrays) -> None:
    prefix = bundle.prefix_for(folder, int(arrays["global_step"]))
    bundle.remove(prefix)
    bundle.write(prefix, {**arrays, bundle.VERSION_KEY: np.array(bundle.FORMAT_VERSION)})


def _tidy(folder: str, step: int) -> None:
    """Removes the pieces of checkpoints that a kill cut short, and points at the latest."""
    complete = bundle.steps_in(folder)
    for name in files.names_in(folder):
        piece = re.match(r"model\.ckpt-(\d+)\.(data-|index)", name)
        if piece and int(piece[1]) not in complete:
            files.gfile.remove(files.join(folder, name))
    bundle.write_pointer(folder, [bundle.prefix_for(folder, s) for s in complete if s <= step])
