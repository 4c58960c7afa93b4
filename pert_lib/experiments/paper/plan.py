"""Works out the grid that a table needs, with any pre-training that comes before it."""

import dataclasses
from collections.abc import Mapping, Sequence

from pert_lib import files
from pert_lib.checkpoints import bundle, model_config, model_files
from pert_lib.experiments import provenance, rows
from pert_lib.experiments.grid import Grid, Model, Workload
from pert_lib.experiments.paper import data
from pert_lib.experiments.paper.tables import BENCHMARKS, FIGURE_2_STEPS, PUBLISHED, Table
from pert_lib.experiments.rows import Row
from pert_lib.experiments.run import Run
from pert_lib.experiments.settings import SET_FOR_EACH_RUN, ExperimentSettings
from pert_lib.messages import UserError, listing, log
from pert_lib.settings.pretraining import PretrainingSettings
from pert_lib.settings.records import RecordSettings
from pert_lib.tasks.catalog import TASKS


@dataclasses.dataclass(frozen=True)
class TablePlan:
    grid: Grid
    # The files of each benchmark. A benchmark with no data is listed here, but is not in the grid.
    found: Mapping[str, data.Files]

    def only(self, benchmarks: Sequence[str]) -> "TablePlan":
        workloads = [x for x in self.grid.workloads if x.key in benchmarks]
        found = {key: self.found[key] for key in benchmarks}
        return TablePlan(dataclasses.replace(self.grid, workloads=workloads), found)


def make_plan(table: Table, settings: ExperimentSettings, tasks: Sequence[str] = ()) -> TablePlan:
    """Plans the table's runs.

    If `tasks` is given, another benchmark is included only if `output_dir` already has runs of it,
    so that the table still shows their scores.
    """
    settings.require_data_dir()
    models = _models(table, settings)
    folder = files.join(settings.output_dir, "finetuning")
    wanted = {*tasks, *(name.partition("-seed")[0] for name in files.names_in(folder))}
    workloads, found = [], {}
    for key in dict.fromkeys(column.benchmark for column in table.columns):
        if tasks and key not in wanted:
            continue
        splits = list(dict.fromkeys(c.split for c in table.columns if c.benchmark == key))
        with files.using_encoding(settings.encoding):
            found[key] = data.find(key, splits, settings.data_dir)
        if any(split in found[key].paths for split in splits):
            workloads.append(_workload(key, found[key].paths))
    seeds = range(1, (settings.num_seeds or table.seeds) + 1)
    return TablePlan(Grid(models, workloads, seeds, folder), found)


def _workload(key: str, paths: Mapping[str, str]) -> Workload:
    benchmark = BENCHMARKS[key]
    values = {
        "preset": benchmark.preset,
        "recipe": None if benchmark.preset else "bert",
        "do_train": True,
        "train_file": paths["train"],
        "eval_splits": ",".join(f"{name}={x}" for name, x in paths.items() if name != "train"),
        "eval_fraction": 0 if key.startswith("wor") else None,
    }
    return Workload.of_files(key, TASKS[benchmark.task], values, paths.values())


def _models(table: Table, settings: ExperimentSettings) -> list[Model]:
    shared = settings.checked_flags("finetuning_flags")
    given = rows.parse(settings.checkpoints, unnamed=next(iter(table.variants or ["PERT-base"])))
    if table.key == "figure2":
        given = _by_step(given)
    if table.variants and (unknown := {row.name for row in given} - table.variants.keys()):
        raise UserError(
            f"`checkpoints`: Table {table.key} has no row {listing(unknown)}. "
            f"It has {listing(table.variants)}."
        )
    models = {}
    for row in given:
        rows.refuse_reserved(row.values, SET_FOR_EACH_RUN["finetuning_flags"], f"Row {row.name}")
        models[row.name] = _opened(row._replace(values={**shared, **row.values}), settings.dry_run)

    if settings.corpus and not table.variants:
        raise UserError(
            "At full size, `corpus` is for Tables 10 to 12, and the others take `checkpoints`. To "
            "pre-train small models on it, add `scale=miniature`."
        )
    if settings.corpus and table.variants:
        paths = files.expand(settings.corpus, "corpus")
        corpus = [[files.fingerprint(path, whole) for path in paths] for whole in (True, False)]
        models = {
            name: models.get(name) or _pretrained(name, *variant, settings, corpus)
            for name, variant in table.variants.items()
        }
    if not models:
        alternative = ", or a `corpus` to pre-train on" if table.variants else ""
        raise UserError(f"Give `checkpoints`{alternative}.")
    return list(models.values())


def _opened(row: Row, dry_run: bool) -> Model:
    try:
        return Model.open(row)
    except UserError as error:
        if not (dry_run and row.checkpoint in PUBLISHED):
            raise
        log.warning("%s The costs are those of its published shape.", error)
        shape, same_vocabulary = PUBLISHED[row.checkpoint]
        vocabulary = model_files.load_vocabulary(same_vocabulary, None)
        return Model(row, row.checkpoint, config=model_config.read(shape), vocabulary=vocabulary)


def _by_step(given: Sequence[Row]) -> list[Row]:
    """Figure 2's checkpoints: those named by their steps, or those of one pre-training folder."""
    if len(given) == 1:
        _, folder, values = given[0]
        saved = bundle.steps_in(folder)
        steps = FIGURE_2_STEPS if set(FIGURE_2_STEPS) <= set(saved) else saved
        given = [Row(str(step), bundle.prefix_for(folder, step), values) for step in steps]
    if len(given) < 2 or not all(row.name.isdecimal() for row in given):
        raise UserError("Figure 2 needs a folder with several checkpoints, or STEP=path,STEP=path.")
    return sorted(given, key=lambda row: int(row.name))


def _pretrained(
    name: str,
    for_data: Mapping[str, object],
    for_training: Mapping[str, object],
    settings: ExperimentSettings,
    corpus: Sequence[object],
) -> Model:
    """Plans a model of the paper's section 6: Chinese PERT-base, pre-trained for 300,000 steps."""
    values = {
        "preset": "pert_data_zh",
        "input_file": settings.corpus,
        **for_data,
        **settings.checked_flags("data_flags"),
    }
    granularity = str(for_data.get("permutation_granularity", "none"))
    stem = files.join(settings.output_dir, "records", granularity)
    folder = provenance.folder_for(stem, values, *corpus)
    records = Run.of(name, f"{name}, records", RecordSettings, values, folder)

    values = {
        "preset": "pert_base_zh",
        "input_file": f"{records.values['output_file']}*",
        "do_train": True,
        "do_eval": True,
        "num_train_steps": 300_000,
        **for_training,
        **settings.checked_flags("pretraining_flags"),
    }
    # Tables 10, 11 and 12 share the model that has no changed settings.
    variant = name if for_data or for_training else "default"
    stem = files.join(settings.output_dir, "pretraining", variant)
    folder = provenance.folder_for(stem, values, None, None)
    training = Run.of(name, f"{name}, pre-training", PretrainingSettings, values, folder)
    row = Row(name, folder, settings.checked_flags("finetuning_flags"))
    return Model(row, identity=folder, preparation=(records, training))
