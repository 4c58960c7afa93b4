"""Writes a run's output files: TensorBoard summaries, evaluations, results and predictions."""

import contextlib
import json
import re
from collections.abc import Callable, Iterator, Mapping

from pert_lib import files
from pert_lib.messages import log
from pert_lib.training.run_folder import results
from pert_lib.training.run_folder.paths import RunPaths
from pert_lib.training.run_folder.summaries import Summaries


class Journal:
    """Every worker keeps the evaluation history in memory, but only the chief writes files."""

    def __init__(self, paths: RunPaths, is_chief: bool, trains: bool) -> None:
        self._paths, self._is_chief, self._trains = paths, is_chief, trains
        self.folder = paths.path
        self._summaries = Summaries(paths.path)
        self.history: list[dict[str, float]] = []

    def resume_at(self, step: int) -> None:
        if files.is_file(self._paths.file(results.HISTORY_FILE)):
            entries = results.read_history(self._paths.path)
            self.history[:] = [entry for entry in entries if entry["global_step"] <= step]

    def write(self, name: str, content: str) -> None:
        if self._is_chief:
            self._paths.check_outputs(name)
            files.write(self._paths.file(name), content)

    def deliver(self, name: str, content: str | bytes | Iterator[str]) -> None:
        """Writes a file that the user asked for, and logs its path."""
        self._paths.check_outputs(name)
        if self._is_chief:
            results.deliver(self._paths.file(name), content)

    @contextlib.contextmanager
    def delivering(self, name: str) -> Iterator[Callable[[str | bytes], None]]:
        """Like `deliver`, for a file written in pieces. Yields a function that appends a piece."""
        self._paths.check_outputs(name)
        if not self._is_chief:
            yield lambda piece: None
            return
        with files.writer(self._paths.file(name)) as add:
            yield add
        log.debug("Wrote %s.", self._paths.file(name))

    def summarize(self, kind: str, step: int, metrics: Mapping[str, float]) -> None:
        """Writes TensorBoard scalars under `kind`, which is train or eval."""
        if self._is_chief:
            self._summaries.add(kind, step, metrics)

    def record_evaluation(self, step: int, metrics: Mapping[str, float]) -> None:
        results.require_finite([metrics.get("loss", 0)])
        self.history.append({"global_step": step, **metrics})
        self.summarize("eval", step, metrics)
        self.write(results.HISTORY_FILE, "".join(json.dumps(x) + "\n" for x in self.history))

    def report(self, metrics: Mapping[str, float], name: str = results.RESULTS_FILE) -> None:
        self._paths.check_outputs(name)
        results.report(metrics, self._paths.path if self._is_chief else None, name)
        if name == results.RESULTS_FILE:
            self._keep_if_of_training(metrics)

    def report_other_splits(self, metrics: Mapping[str, float], name: str) -> None:
        """Reports the scores of splits other than dev, in the file `name`.

        They also go into eval_results.txt, which keeps any dev scores that it has for the same
        step.
        """
        self.report(metrics, name)
        if not self._is_chief:
            return
        earlier = results.saved_scores(self._paths.path)
        # The plain `loss` is that of the first split that was scored, which need not be dev.
        others = (x for x in earlier if x.endswith("_loss") and x not in ("eval_loss", "dev_loss"))
        is_of_dev = earlier.get("loss") not in map(earlier.get, others)
        if is_of_dev and earlier.get("global_step") == metrics["global_step"]:
            named = {x: y for x, y in metrics.items() if not re.match("eval_|loss", x)}
            metrics = earlier | named
        results.save(metrics, self._paths.path)
        self._keep_if_of_training(metrics)

    def _keep_if_of_training(self, metrics: Mapping[str, float]) -> None:
        if self._trains and self._is_chief:
            files.write_json(self._paths.file(results.TRAINING_SCORES_FILE), dict(metrics))

    def close(self) -> None:
        self._summaries.close()
