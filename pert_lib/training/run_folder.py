"""An `output_dir`: its checkpoints, the description beside them, and its results."""

import contextlib
import dataclasses
import json
import posixpath
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from pert_lib import claims, cli, files
from pert_lib.checkpoints import bundle, sources
from pert_lib.checkpoints.description import (
    BEST_FOLDER,
    CONFIG_FILE,
    RUN_FILE,
    VOCAB_FILE,
    Description,
)
from pert_lib.data import records
from pert_lib.data.vocabulary import Vocabulary
from pert_lib.messages import UserError, log
from pert_lib.tasks.task import find_split, optional_split
from pert_lib.training import results, retention, run_identity
from pert_lib.training.flags import TrainingFlags
from pert_lib.training.results import HISTORY_FILE, read_history, report
from pert_lib.training.retention import Retention
from pert_lib.training.summaries import Summaries

__all__ = ["HISTORY_FILE", "Description", "RunFolder", "read_history", "report"]

_FLAGS_FILE = "flags.txt"
_COUNTS_FILE = "record_counts.json"
_RUN_OUTPUTS = (RUN_FILE, _FLAGS_FILE, HISTORY_FILE, "checkpoint", "eval_results.txt")
# The tasks' usual files, so that a clash is found before training. Any other is found on writing.
_PREDICTIONS = (
    "predict_results.txt", "test_results.tsv", "test_labels.txt", "labels.txt", "predictions.json",
    "nbest_predictions.json", "null_odds.json", "test_entities.jsonl", "test_predictions.txt",
    "corrected.txt",
)  # fmt: skip
_START_AFRESH = "in a new --output_dir, with a lower --learning_rate or a longer warm-up"


class RunFolder:
    """Every worker reads the folder. Only the chief writes to it, and only one job trains in it."""

    def __init__(self, flags: TrainingFlags, is_chief: bool) -> None:
        self.path, self._flags, self._is_chief = flags.output_dir, flags, is_chief
        if is_chief:
            files.check_writable(self.path)
        if flags.do_train:
            with self._claimed():  # A second job is refused now, and not after reading its data.
                pass
        self._steps = bundle.steps_in(self.path)
        latest = sources.open_latest(self.path, with_slots=flags.do_train)
        self.latest = latest and dataclasses.replace(latest, is_resumed=flags.do_train)
        self.initial = sources.open_source(flags.init_checkpoint) if flags.init_checkpoint else None
        self.history: list[dict[str, float]] = []
        self._summaries = Summaries(self.path)
        self._description: Description | None = None
        self._retention = Retention(flags.keep_checkpoint_max, flags.keep_checkpoint_every_steps)
        self._confirm_claim: Callable[[], None] = lambda: None
        self._inputs = _input_files(flags)
        self.check_outputs(*_RUN_OUTPUTS, *_PREDICTIONS * getattr(flags, "do_predict", False))

    def file(self, name: str) -> str:
        return files.join(self.path, name)

    def check_outputs(self, *names: str) -> None:
        """Refuses names under which the folder holds one of the job's inputs."""
        files.refuse_overwriting(map(self.file, names), self._inputs)

    def open_records(self, patterns: str, flag: str) -> records.RecordSet:
        """Records in the order in which the run began. Those without a note are counted once."""
        path = self.file(_COUNTS_FILE)
        known = files.read_json_object(path) if files.is_file(path) else {}
        found = records.inspect(patterns, flag, known)
        if found.counted.keys() - known.keys() and self._is_chief:
            files.write_json(path, known | found.counted)
        if not self.latest:
            return found
        if "shards" in self.latest.run:
            return found.ordered_as(self.latest.run["shards"])
        return found.ordered_as_patterns(self._earlier_flags().get(flag, ""))

    def source_to_use(self) -> sources.Source | None:
        """As in BERT, the folder's own checkpoint comes before `--init_checkpoint`.

        But without training, one that the folder did not start from is meant to be used.
        """
        latest, initial = self.latest, self.initial
        if not latest or self._flags.do_train:
            return latest or initial
        if initial:
            is_other = not run_identity.began_from(latest, initial)
            if self._holds(initial.name) or (is_other and initial.head == latest.head):
                return initial
        return sources.prefer_best(self.path, latest)

    def _holds(self, path: str) -> bool:
        return files.canonical(path).startswith(files.canonical(self.path) + "/")

    @property
    def _origin(self) -> sources.Source | None:
        """`--init_checkpoint`, unless it is the run's own."""
        return None if not self.initial or self._holds(self.initial.name) else self.initial

    def check_same_run(self, new: Description) -> None:
        """Refuses to mix two runs in one folder."""
        if self.latest:
            run_identity.check(self.path, self.latest, new, self._origin)
            keeps_best = getattr(self._flags, "keep_best_checkpoint", False)
            run_identity.check_dev_set(self.path, self.latest, new, keeps_best)

    def _claimed(self) -> contextlib.AbstractContextManager[Callable[[], None]]:
        refusal = (
            f"Another job is training in {self.path}. Wait for it to end, or choose another "
            "--output_dir."
        )
        if self._is_chief:
            return claims.hold(self.file(".claim"), refusal)
        return contextlib.nullcontext(lambda: None)

    @contextlib.contextmanager
    def training(self, description: Description, settled_flags: TrainingFlags) -> Iterator[None]:
        """Keeps other jobs from training here for the block, in which the run begins or resumes."""
        with self._claimed() as self._confirm_claim, contextlib.closing(self._summaries):
            if self._is_chief and bundle.steps_in(self.path) != self._steps:
                raise UserError(
                    f"Another job trained in {self.path} while this one was starting. Choose "
                    "another --output_dir."
                )
            self.begin_training(description, settled_flags)
            yield
        self._steps = bundle.steps_in(self.path)

    def begin_training(self, description: Description, settled_flags: TrainingFlags) -> None:
        """Records the run that is about to begin or resume."""
        latest = self.latest
        if latest:
            self._retention = self._resumed_retention(latest)
        run = {
            **(latest.run if latest else {"init": None}),
            **run_identity.identify(description, self._origin),
            "retention": dataclasses.asdict(self._retention),
            "keeps_best": getattr(settled_flags, "keep_best_checkpoint", False),
        }
        if latest and latest.step == run.get("schedule", {}).get("num_train_steps"):
            # A finished run is not changed by a command that leaves the flag out.
            run["keeps_best"] |= latest.run.get("keeps_best", True)
        self._description = dataclasses.replace(description, run=run)
        if latest and files.is_file(self.file(HISTORY_FILE)):
            entries = read_history(self.path)
            self.history = [entry for entry in entries if entry["global_step"] <= latest.step]
        if not self._is_chief:
            return
        self._confirm_claim()
        self._description.write(self.path, self._users_own(description))
        self.write(_FLAGS_FILE, "\n".join(cli.as_arguments(vars(settled_flags))) + "\n")
        if latest:  # The job before may have ended between saving and tidying.
            retention.tidy(self.path, bundle.step_of(latest.name), self._retention)

    def _earlier_flags(self) -> dict[str, str]:
        path = self.file(_FLAGS_FILE)
        lines = files.read_lines(path) if files.is_file(path) else ()
        return dict(line.removeprefix("--").partition("=")[::2] for line in lines)

    def _resumed_retention(self, latest: sources.Source) -> Retention:
        earlier = Retention.of_earlier_run(latest.run, self._earlier_flags(), self._steps)
        named = files.canonical(bundle.prefix_of(self._flags.init_checkpoint or ""))
        inputs = [
            s for s in self._steps if files.canonical(bundle.prefix_for(self.path, s)) == named
        ]
        earlier = dataclasses.replace(earlier, for_good=[*earlier.for_good, *inputs])
        return earlier.followed_by(self._flags, self._steps)

    def _users_own(self, description: Description) -> list[str]:
        """The config and vocabulary, where they lie in this folder and are inputs."""
        inputs = list(self._inputs)
        if self.initial and not self.latest:
            home = self.initial.name
            home = home if files.is_folder(home) else posixpath.dirname(home)
            inputs += [files.join(home, name) for name in (CONFIG_FILE, VOCAB_FILE)]
        places = {files.canonical(path) for path in inputs}
        own = [
            name
            for name in (CONFIG_FILE, VOCAB_FILE)
            if files.canonical(self.file(name)) in places and files.is_file(self.file(name))
        ]
        for name in own:
            if not _says_the_same(self.file(name), description):
                files.refuse_overwriting([self.file(name)], inputs)
        return own

    def save(self, arrays: bundle.Arrays) -> None:
        """Writes a checkpoint, and only then removes those that are no longer wanted."""
        if not all(np.isfinite(array).all() for array in arrays.values()):
            step = int(arrays["global_step"])
            raise UserError(f"The weights of step {step} are not finite. {self.remedy(step - 1)}")
        if self._is_chief:
            self._confirm_claim()
            retention.save(self.path, arrays, self._retention)

    def save_best(self, arrays: bundle.Arrays) -> None:
        if self._is_chief and self._description:
            self._confirm_claim()
            self._description.write(self.file(BEST_FOLDER))
            retention.save(self.file(BEST_FOLDER), arrays, None)

    def open_best(self) -> sources.Source | None:
        """After training: the checkpoint to report from, if that is the best and not the last."""
        run = self._description.run if self._description else {}
        return sources.open_best(self.path, run)

    def remedy(self, sound_step: int) -> str:
        """What to do about a run that diverged, some time after the update to `sound_step`."""
        if not (saved := bundle.steps_in(self.path)):
            return "Nothing was saved. Try a lower --learning_rate or a longer warm-up."
        if saved[-1] >= sound_step:
            return (
                f"The checkpoint of step {saved[-1]} may be the cause, and this folder would "
                f"resume from it. Start again {_START_AFRESH}."
            )
        return (
            f"The checkpoint of step {saved[-1]} is intact, but may already be diverging. It is "
            f"safest to start again {_START_AFRESH}."
        )

    def write(self, name: str, content: str) -> None:
        if self._is_chief:
            self.check_outputs(name)
            files.write(self.file(name), content)

    def deliver(self, name: str, content: str | Iterator[str]) -> None:
        """Writes a file that the user asked for, and says so."""
        self.check_outputs(name)
        if self._is_chief:
            results.deliver(self.file(name), content)

    @contextlib.contextmanager
    def delivering(self, name: str) -> Iterator[Callable[[str], None]]:
        """As `deliver`, for a file that is made piece by piece. Yields what adds a piece."""
        self.check_outputs(name)
        if not self._is_chief:
            yield lambda piece: None
            return
        with files.writer(self.file(name)) as add:
            yield add
        log.info("Wrote %s.", self.file(name))

    def summarize(self, kind: str, step: int, metrics: Mapping[str, float]) -> None:
        """Writes TensorBoard scalars under `kind`, which is train or eval."""
        if self._is_chief:
            self._summaries.add(kind, step, metrics)

    def record_evaluation(self, step: int, metrics: Mapping[str, float]) -> None:
        results.require_finite([metrics.get("loss", 0)])
        self.history.append({"global_step": step, **metrics})
        self.summarize("eval", step, metrics)
        self.write(HISTORY_FILE, "".join(json.dumps(entry) + "\n" for entry in self.history))

    def report(self, metrics: Mapping[str, float], name: str = "eval_results.txt") -> None:
        self.check_outputs(name)
        report(metrics, self.path if self._is_chief else None, name)


def _input_files(flags: TrainingFlags) -> list[str]:
    """The files that the flags name, or that `--data_dir` may stand for."""
    values = vars(flags)
    lists = [value for name, value in values.items() if name.endswith(("_file", "_splits"))]
    paths = [*lists, *(x.rpartition("=")[2] for value in lists for x in cli.comma_list(value))]
    if values.get("data_dir") and values["do_predict"] and not values["predict_file"]:
        with optional_split():
            paths.append(find_split(values["data_dir"], "test"))
    return list(filter(None, paths))


def _says_the_same(path: str, description: Description) -> bool:
    if path.endswith(CONFIG_FILE):
        return sources.read_config(path) == description.config
    vocabulary = description.vocabulary
    return not vocabulary or Vocabulary.read(path).digest == vocabulary.digest
