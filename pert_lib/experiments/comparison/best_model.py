"""Copies the best run's model to a fixed path, since a run's folder name holds a digest."""

from pert_lib import files
from pert_lib.checkpoints import bundle, sources, tokenizer_files, trained_texts
from pert_lib.checkpoints.description import Description
from pert_lib.experiments import runner
from pert_lib.experiments.comparison.request import ORIGIN_FILE
from pert_lib.training.run_folder.paths import SETTINGS_FILE
from pert_lib.training.run_folder.results import TRAINING_SCORES_FILE


def replace(folder: str, row: str, run_folder: str) -> None:
    """Writes the model, with its texts, settings and scores. The weights come last."""
    source = sources.open_source(run_folder)
    assert source.config  # Every run saves one.
    texts = trained_texts.read(source.name, source.run)
    runner.remove_checkpoints(folder)
    for name in tokenizer_files.NAMES:  # The model before may have had other such files.
        files.remove(files.join(folder, name))
    files.write(files.join(folder, ORIGIN_FILE), f"Row {row}, from {source.name}\n")
    for name in (SETTINGS_FILE, TRAINING_SCORES_FILE):
        files.write(files.join(folder, name), files.read_text(files.join(run_folder, name)) + "\n")
    Description(source.config, source.vocabulary, source.run, texts).write(folder)
    bundle.write(prefix := bundle.prefix_for(folder, source.step), source.arrays)
    bundle.write_pointer(folder, [prefix])
