"""The scores from which a comparison estimates how much another dev set would change its result."""

import dataclasses
from collections.abc import Mapping, Sequence

from pert_lib import files

FILE = "eval_jackknife.json"


@dataclasses.dataclass(frozen=True)
class Jackknife:
    """Scores on the unseen examples of a dev set: those whose text is in no training file."""

    examples: int
    overlap: int  # The number of other examples, which are left out.
    digest: str  # It is equal for two runs if they have the same unseen examples.
    scores: Mapping[str, float]
    # The examples are dealt into groups, alike in every run. These are the scores without each.
    without_group: Sequence[Mapping[str, float]]


def read(folder: str) -> Jackknife:
    return Jackknife(**files.read_json_object(files.join(folder, FILE)))
