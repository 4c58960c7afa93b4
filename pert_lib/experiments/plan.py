"""Works out the commands that a table needs."""

import dataclasses
from collections.abc import Mapping, Sequence

from pert_config import BertConfig
from pert_lib import fields, files
from pert_lib.checkpoints import bundle, model_config, model_files, sources
from pert_lib.data.records import shards
from pert_lib.experiments import data, passed_flags, provenance
from pert_lib.experiments.tables import BENCHMARKS, FIGURE_2_STEPS, PUBLISHED, Table
from pert_lib.messages import UserError, listing, log
from pert_lib.text.vocabulary import Vocabulary

# Overriding one of these would give a row or a seed the score of another.
_SET_BY_THE_PLAN = {
    "data_flags": ("input_file", "output_file"),
    "pretraining_flags": ("input_file", "output_dir"),
    "finetuning_flags": (
        "init_checkpoint", "random_seed", "train_file", "eval_splits", "output_dir",
    ),
}  # fmt: skip


@dataclasses.dataclass(frozen=True)
class Request:
    """The flags of `run_experiments.py` that decide what is run."""

    checkpoints: str | None
    corpus: str | None
    data_dir: str
    output_dir: str
    num_seeds: int
    data_flags: str
    pretraining_flags: str
    finetuning_flags: str
    dry_run: bool = False


@dataclasses.dataclass(frozen=True)
class Command:
    script: str
    flags: Mapping[str, object]
    folder: str  # Named after a digest of all that the result depends on, so none is ever stale.
    product: str  # The file whose presence shows that the command has finished.

    @property
    def is_done(self) -> bool:
        return files.is_file(self.product)

    @property
    def log_file(self) -> str:
        return files.join(self.folder, "log.txt")


@dataclasses.dataclass(frozen=True)
class System:
    """A row of the table."""

    name: str
    checkpoint: str
    identity: str
    preparation: Sequence[Command] = ()
    earlier_identity: str | None = None  # As the first release saw it, where that differs.
    config: BertConfig | None = None
    vocabulary: Vocabulary | None = None


@dataclasses.dataclass(frozen=True)
class Plan:
    systems: Sequence[System]
    runs: Mapping[tuple[str, str], Sequence[Command]]  # By system and benchmark: one per seed.
    found: Mapping[str, data.Files]  # By benchmark.

    @property
    def commands(self) -> list[Command]:
        wanted = [command for system in self.systems for command in system.preparation]
        wanted += [command for group in self.runs.values() for command in group]
        return list({command.folder: command for command in wanted}.values())

    def only(self, benchmarks: Sequence[str]) -> "Plan":
        runs = {key: group for key, group in self.runs.items() if key[1] in benchmarks}
        return Plan(self.systems, runs, {key: self.found[key] for key in benchmarks})


def make_plan(table: Table, request: Request, tasks: Sequence[str] = ()) -> Plan:
    """With `tasks`, the others are planned only if they have runs, whose scores the table shows."""
    if not files.is_folder(request.data_dir):
        raise UserError(f"--data_dir: {request.data_dir} is not a folder.")
    extra = _extra_flags(request, "finetuning_flags")
    systems = _systems(table, request)
    runs, all_found = {}, {}
    folder = files.join(request.output_dir, "finetuning")
    wanted = {*tasks, *(name.partition("-seed")[0] for name in files.names_in(folder))}
    for key in dict.fromkeys(column.benchmark for column in table.columns):
        if tasks and key not in wanted:
            continue
        splits = list(dict.fromkeys(c.split for c in table.columns if c.benchmark == key))
        all_found[key] = found = data.find(key, splits, request.data_dir)
        if not (scored := [f"{s}={found.paths[s]}" for s in splits if s in found.paths]):
            continue
        contents = [files.fingerprint(path, whole=True) for path in found.paths.values()]
        flags: dict[str, object] = {
            "preset": BENCHMARKS[key].preset,
            "recipe": None if BENCHMARKS[key].preset else "bert",
            "do_train": True,
            "train_file": found.paths["train"],
            "eval_splits": ",".join(scored),
            "eval_fraction": 0 if key.startswith("wor") else None,
        }
        for system in systems:
            runs[system.name, key] = [
                command_for(
                    BENCHMARKS[key].script,
                    {**flags, "init_checkpoint": system.checkpoint, "random_seed": seed, **extra},
                    files.join(folder, f"{key}-seed{seed}"),
                    [system.identity, contents],
                    [system.earlier_identity or system.identity, contents],
                )
                for seed in range(1, request.num_seeds + 1)
            ]
    return Plan(systems, runs, all_found)


def command_for(
    script: str, flags: dict[str, object], stem: str, inputs: object, earlier_inputs: object = None
) -> Command:
    folder = provenance.folder_for(stem, flags, inputs, earlier_inputs)
    if script == "create_pretraining_data":
        flags = {**flags, "output_file": files.join(folder, "train.tfrecord")}
        count = int(str(flags.get("num_shards", 1)))
        first = shards.paths_for(str(flags["output_file"]), count)[0]
        return Command(
            script, flags, folder, shards.sidecar_path(first)
        )  # It is the last to arrive.
    return Command(
        script, {**flags, "output_dir": folder}, folder, files.join(folder, "eval_results.txt")
    )


def _extra_flags(request: Request, name: str) -> dict[str, object]:
    """The flags that the user wrote in `--name`."""
    return passed_flags.parse(getattr(request, name), f"--{name}", _SET_BY_THE_PLAN[name])


def _systems(table: Table, request: Request) -> list[System]:
    items = [
        item.partition("=")[::2] if "=" in item else ("", item)
        for item in fields.comma_list(request.checkpoints)
    ]
    if table.key == "figure2":
        items = _steps(items)
    named = {name or next(iter(table.variants or ["PERT-base"])): path for name, path in items}
    if len(named) < len(items):
        raise UserError("--checkpoints: give each model its own name, as in PERT-base=path.")
    if table.variants and (unknown := named.keys() - table.variants.keys()):
        raise UserError(
            f"--checkpoints: Table {table.key} has no row {listing(unknown)}. "
            f"It has {listing(table.variants)}."
        )
    systems = {name: _given(name, path, request.dry_run) for name, path in named.items()}
    if request.corpus and not table.variants:
        raise UserError("--corpus is for Tables 10 to 12. The others take --checkpoints.")
    if request.corpus and table.variants:
        paths = files.expand(request.corpus, "corpus")
        corpus = [[files.fingerprint(path, whole) for path in paths] for whole in (True, False)]
        systems = {
            name: systems.get(name) or _pretrained(name, *flags, request, corpus)
            for name, flags in table.variants.items()
        }
    if not systems:
        raise UserError(
            "Give --checkpoints" + ", or a --corpus to pre-train on" * bool(table.variants) + "."
        )
    return list(systems.values())


def _given(name: str, path: str, dry_run: bool) -> System:
    try:
        source = sources.open_source(path)
    except UserError as error:
        if not (dry_run and path in PUBLISHED):
            raise
        log.warning("%s The costs are those of its published shape.", error)
        shape, same_vocabulary = PUBLISHED[path]
        vocabulary = model_files.load_vocabulary(same_vocabulary, None)
        return System(name, path, path, config=model_config.read(shape), vocabulary=vocabulary)
    identities = provenance.of_model(source), (), source.earlier_fingerprints[0]
    return System(name, path, *identities, source.config, source.vocabulary)


def _steps(items: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
    """Figure 2's checkpoints by step: those named, or those of one pre-training folder."""
    if len(items) == 1:
        folder = items[0][1]
        saved = bundle.steps_in(folder)
        steps = FIGURE_2_STEPS if set(FIGURE_2_STEPS) <= set(saved) else saved
        items = [(str(step), bundle.prefix_for(folder, step)) for step in steps]
    if len(items) < 2 or not all(name.isdecimal() for name, _ in items):
        raise UserError("Figure 2 needs a folder with several checkpoints, or STEP=path,STEP=path.")
    return sorted(items, key=lambda item: int(item[0]))


def _pretrained(
    name: str,
    for_data: Mapping[str, object],
    for_training: Mapping[str, object],
    request: Request,
    corpus: Sequence[object],
) -> System:
    """Section 6 trains Chinese PERT-base for 300,000 steps."""
    records = command_for(
        "create_pretraining_data",
        {
            "preset": "pert_data_zh",
            "input_file": request.corpus,
            **for_data,
            **_extra_flags(request, "data_flags"),
        },
        files.join(
            request.output_dir, "records", str(for_data.get("permutation_granularity", "none"))
        ),
        *corpus,
    )
    flags = {
        "preset": "pert_base_zh",
        "input_file": f"{records.flags['output_file']}*",
        "do_train": True,
        "do_eval": True,
        "num_train_steps": 300_000,
        **for_training,
        **_extra_flags(request, "pretraining_flags"),
    }
    stem = name if for_data or for_training else "default"  # All three tables share this one.
    model = command_for(
        "run_pretraining", flags, files.join(request.output_dir, "pretraining", stem), None, None
    )
    return System(name, model.folder, model.folder, (records, model))
