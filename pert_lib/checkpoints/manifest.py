"""`pert_run.json`: what a run was made from, and what a later command needs to use its model."""

from typing import Annotated, Any, cast

import pydantic
from typing_extensions import TypedDict

from pert_lib import files, objective_kinds, releases
from pert_lib.messages import UserError

RUN_FILE = "pert_run.json"
# This file holds the `holdout.key` of each training text, as little-endian int64.
TEXTS_FILE = "trained_texts.bin"
FORMAT_VERSION = 1


class SavedRetention(TypedDict):
    recent: int
    every: int
    for_good: list[int]  # The steps whose checkpoints are never deleted.


class HeldOut(TypedDict):
    """The dev set that was taken from the training file."""

    share: float
    rows: str  # A digest of all the rows of the training file.


class SavedFolds(TypedDict):
    """The cross-validation of a run that was trained on all its rows."""

    count: int
    rows: str  # As in `HeldOut`.


class Taught(TypedDict):
    """Digests of the teacher, and of the unlabelled texts that it labelled."""

    teacher: str
    texts: str


class Manifest(TypedDict, total=False):
    """Any entry may be absent: older releases wrote fewer, and other programs write none."""

    format_version: int
    # The model.
    job: str  # The objective, or the task.
    labels: list[str]
    problem_type: str
    max_seq_length: int
    do_lower_case: bool
    tokenizer: dict[str, Any]
    sentence_embedding: dict[str, Any]
    never_saw_masks: bool  # Only in an export: see the function of this name.
    license: str  # From the card of the published model that this one descends from.
    vocabulary: Annotated[str, pydantic.Field(pattern=r"^\d+-")]  # Its size and its digest.
    # The run that trained the model. `init`, `data`, `shards` and `dev` hold digests.
    init: str | None
    data: str
    shards: list[str]
    dev: str
    dev_examples: int
    schedule: dict[str, Any]
    retention: SavedRetention
    keeps_best: bool
    best_metric: str | None  # None means the task's default metric.
    held_out: HeldOut
    folds: SavedFolds
    trained_texts: int  # The number of keys in `TEXTS_FILE`. Earlier releases lack it.
    unsampled_texts: int  # How many of those keys, at the end, `max_train_examples` left out.
    has_unlisted_texts: bool  # The run began from a fine-tuned model that listed no texts.
    # The share of the training rows, after removing any dev set, that is used to tune thresholds.
    tuning_share: float
    tuning_is_capped: bool  # See `holdout.marks`. Releases up to 0.3 had no cap.
    chosen: dict[str, Any]  # The settings of a run under `recipe=chosen`.
    taught: Taught
    finished: bool  # Whether fine-tuning has ended. Releases up to 0.3 do not say.
    dropped_at_end: list[str]  # Of "earlier_checkpoints" and "optimizer", in fine-tuning.


_OF_THE_RUN = (
    "format_version", "data", "shards", "init", "schedule", "retention", "keeps_best",
    "best_metric", "chosen", "tuning_share", "dev_examples", "tuning_is_capped", "finished",
    "dropped_at_end",
    "unsampled_texts", "has_unlisted_texts", "taught", "folds",
)  # fmt: skip
_SHAPE = pydantic.TypeAdapter(Manifest)


def checked(values: Any, origin: str) -> Manifest:
    """Validates a manifest. Task-specific entries pass through, for `TaskState` to check."""
    try:
        _SHAPE.validate_python(values, strict=True)
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        entry = ".".join(map(str, fault["loc"])) or "its content"
        raise UserError(f"{origin}: {entry} is not as PERT wrote it. {fault['msg']}.") from None
    return releases.upgraded_run(values)


def read(path: str | None) -> Manifest:
    return checked(files.read_json(path), path) if path else Manifest()


def for_export(run: Manifest) -> Manifest:
    """Returns the entries that an exported model keeps, without those about the training run."""
    # If the run has a `TEXTS_FILE`, "held_out" is of no use without it, so it is left out too.
    left_out = {*_OF_THE_RUN, *["held_out"] * ("trained_texts" in run)}
    kept = cast(Manifest, {key: x for key, x in run.items() if key not in left_out})
    return kept | Manifest(never_saw_masks=True) if never_saw_masks(run) else kept


def never_saw_masks(run: Manifest) -> bool:
    """Whether this is PerLM with no `mask_rate`. Its token head, if any, cannot fill a mask."""
    if not (schedule := run.get("schedule")):
        return run.get("never_saw_masks", False)
    kind = objective_kinds.OBJECTIVES.get(run.get("job", ""))
    return bool(kind and kind.permutes and not schedule.get("mask_rate"))
