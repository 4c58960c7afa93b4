"""Names the files in an `output_dir`, and keeps them from overwriting the job's inputs."""

import posixpath

from pert_lib import fields, files, log_file
from pert_lib.checkpoints import model_config, sources
from pert_lib.checkpoints.description import CONFIG_FILE, Description
from pert_lib.checkpoints.manifest import RUN_FILE
from pert_lib.settings.common import TrainingSettings
from pert_lib.tasks.split import find_split, optional_split
from pert_lib.training.run_folder import results

SETTINGS_FILE = "flags.txt"
COUNTS_FILE = "record_counts.json"
_RUN_OUTPUTS = (
    RUN_FILE, SETTINGS_FILE, "checkpoint", results.HISTORY_FILE, results.RESULTS_FILE,
    results.SCORES_FILE, results.TRAINING_SCORES_FILE, log_file.NAME,
)  # fmt: skip
# The prediction files that tasks usually write, listed so that a clash with an input is found
# before training. Any other file is checked when it is written.
_PREDICTIONS = (
    "predict_results.txt", "test_results.tsv", "test_labels.txt", "labels.txt", "predictions.json",
    "nbest_predictions.json", "null_odds.json", "test_entities.jsonl", "test_predictions.txt",
    "corrected.txt", "test_predictions.csv", "test_predictions.tsv", "test_predictions.jsonl",
    "test_predictions.json", "test_predictions.parquet", "corrections.jsonl", "corrections.html",
)  # fmt: skip
_REPORTS = ("eval_classes.csv", "eval_confusion.svg", "eval_errors.csv")


class RunPaths:
    def __init__(self, settings: TrainingSettings) -> None:
        self.path, self._inputs = settings.output_dir, _input_files(settings)
        self.check_outputs(*_RUN_OUTPUTS, *_PREDICTIONS * getattr(settings, "do_predict", False))
        self.check_outputs(
            *_REPORTS * bool(settings.do_eval or getattr(settings, "eval_splits", ""))
        )

    def file(self, name: str) -> str:
        return files.join(self.path, name)

    def holds(self, path: str) -> bool:
        return files.canonical(path).startswith(files.canonical(self.path) + "/")

    def check_outputs(self, *names: str) -> None:
        """Refuses any of these output names that would overwrite one of the job's inputs."""
        files.refuse_overwriting(map(self.file, names), self._inputs)

    def earlier_settings(self) -> dict[str, str]:
        path = self.file(SETTINGS_FILE)
        return fields.from_arguments(list(files.read_lines(path)) if files.is_file(path) else ())

    def user_owned_files(self, description: Description, start: sources.Source | None) -> list[str]:
        """Returns the names of the folder's config and vocabulary files that must not be rewritten.

        These are the ones that are inputs of the job, or belong to the initial checkpoint `start`.
        If such a file disagrees with `description`, the run is refused.
        """
        inputs = list(self._inputs)
        if start:
            home = start.name if files.is_folder(start.name) else posixpath.dirname(start.name)
            inputs += [files.join(home, name) for name in description.model_files]
        places = {files.canonical(path) for path in inputs}
        own = [
            name
            for name in description.model_files
            if files.canonical(self.file(name)) in places and files.is_file(self.file(name))
        ]
        for name in own:
            if not _says_the_same(self.file(name), description):
                files.refuse_overwriting([self.file(name)], inputs)
        return own


def _input_files(settings: TrainingSettings) -> list[str]:
    """Returns the files that the settings name, and any test file to be read from `data_dir`."""
    values = vars(settings)
    lists = [value for name, value in values.items() if name.endswith(("_file", "_splits"))]
    paths = [*lists, *(x.rpartition("=")[2] for value in lists for x in fields.comma_list(value))]
    if values.get("data_dir") and values["do_predict"] and not values["predict_file"]:
        with optional_split():
            paths.append(find_split(values["data_dir"], "test"))
    return list(filter(None, paths))


def _says_the_same(path: str, description: Description) -> bool:
    if path.endswith(CONFIG_FILE):
        return model_config.read(path) == description.config
    vocabulary = description.vocabulary
    return not vocabulary or vocabulary.read(path).digest == vocabulary.digest
