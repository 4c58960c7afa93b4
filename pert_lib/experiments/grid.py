"""The runs of an experiment: each model is fine-tuned on each workload, under each seed."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pert_config import BertConfig
from pert_lib import files
from pert_lib.checkpoints import sources
from pert_lib.experiments import provenance
from pert_lib.experiments.rows import Row
from pert_lib.experiments.run import Run
from pert_lib.messages import UserError
from pert_lib.tasks.settings import TaskSettings
from pert_lib.text.vocabulary import Vocabulary


@dataclasses.dataclass(frozen=True)
class Model:
    """A row, and what is known of its model."""

    row: Row
    identity: str  # A digest of its weights, its config and its tokenizer.
    weights: str = ""  # The checkpoint itself, where the row names a folder.
    first_identity: str = ""  # The digest that release 0.1 computed, to find its finished runs.
    config: BertConfig | None = None
    vocabulary: Vocabulary | None = None
    # For a model that does not exist yet, the runs that make its records and pre-train it.
    preparation: Sequence[Run] = ()

    @classmethod
    def open(cls, row: Row) -> "Model":
        try:
            source = sources.open_source(row.checkpoint)
        except UserError as error:
            reason = str(error).removeprefix("`init_checkpoint`: ")
            raise type(error)(f"`checkpoints`: {reason}") from None
        return cls(
            row,
            provenance.of_model(source),
            source.name,
            source.earlier_fingerprints[0],
            source.config,
            source.vocabulary,
        )


@dataclasses.dataclass(frozen=True)
class Workload:
    """A task with its data and its settings."""

    key: str  # The prefix of its runs' folder names. It may be empty in a grid with one workload.
    kind: type[TaskSettings]
    values: Mapping[str, Any]
    fingerprints: Mapping[str, str]  # The fingerprint of each data file, by path.
    inputs: object  # Anything beyond `values` that goes into the digest in a run's folder name.

    @classmethod
    def of_files(
        cls, key: str, kind: type[TaskSettings], values: Mapping[str, Any], paths: Iterable[str]
    ) -> "Workload":
        """A workload whose runs are named after the contents of its data files."""
        fingerprints = {path: files.fingerprint(path, whole=True) for path in paths}
        return cls(key, kind, values, fingerprints, list(fingerprints.values()))


@dataclasses.dataclass(frozen=True)
class Grid:
    models: Sequence[Model]
    workloads: Sequence[Workload]
    seeds: Sequence[int]
    folder: str

    @functools.cached_property
    def cells(self) -> dict[tuple[str, str], list[Run]]:
        """Maps (row name, workload key) to that cell's runs, one for each seed."""
        return {
            (model.row.name, workload.key): [
                self.run_for(model, workload, {"random_seed": seed}, f"seed{seed}", f"seed {seed}")
                for seed in self.seeds
            ]
            for workload in self.workloads
            for model in self.models
        }

    @property
    def runs(self) -> list[Run]:
        """Every distinct run, in the order to do them.

        All rows finish a seed before the next seed starts, so an interrupted experiment has the
        same seeds for every row.
        """
        runs = [run for model in self.models for run in model.preparation]
        for workload in self.workloads:
            by_row = (self.cells[model.row.name, workload.key] for model in self.models)
            runs += [run for of_seed in zip(*by_row, strict=True) for run in of_seed]
        return list({run.folder: run for run in runs}.values())

    def run_for(
        self, model: Model, workload: Workload, changes: Mapping[str, Any], stem: str, title: str
    ) -> Run:
        row = model.row
        values = {**workload.values, "init_checkpoint": row.checkpoint, **row.values, **changes}
        folder = provenance.folder_for(
            files.join(self.folder, "-".join(filter(None, (workload.key, stem)))),
            values,
            [model.identity, workload.inputs],
            [model.first_identity or model.identity, workload.inputs],
        )
        title = ", ".join(filter(None, (row.name, workload.key, title)))
        return Run.of(row.name, title, workload.kind, values, folder, workload.fingerprints)
