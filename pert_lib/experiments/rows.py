"""The models that an experiment is asked to compare, each a row of its report."""

import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from pert_lib import flag_text
from pert_lib.messages import UserError


class Row(NamedTuple):
    name: str
    checkpoint: str
    values: Mapping[str, Any]  # Settings of fine-tuning, for this row alone.


def parse(checkpoints: str | None, unnamed: str | None = None) -> list[Row]:
    """Parses `checkpoints`, as in base=MODEL,slow=MODEL `--learning_rate=1e-5`.

    A model without a name is called `unnamed` or, if that is None, by its own text.
    """
    rows: dict[str, Row] = {}
    # A flag's value may hold commas, in single quotes.
    for item in re.findall(r"(?:='[^']*'|[^,])+", checkpoints or ""):
        if not (item := item.strip()):
            continue
        model, *flags = re.split(r"\s+(?=--)", item, maxsplit=1)
        name, _, path = model.partition("=") if "=" in model else (unnamed or item, "", model)
        name, path = name.strip(), path.strip()
        if not name or not path or not name.isprintable() or model.startswith("--"):
            raise UserError(f"`checkpoints`: {item!r} must read NAME=model, and then any flags.")
        if name in rows:
            raise UserError(f"`checkpoints` has two rows named {name}. Give each its own name.")
        rows[name] = Row(name, path, flag_text.read("".join(flags), f"Row {name}"))
    return list(rows.values())


def refuse_reserved(values: Mapping[str, Any], reserved: Collection[str], origin: str) -> None:
    """Refuses settings that the experiment sets for each run, such as `random_seed`.

    Overriding one would report one row's or seed's score as another's.
    """
    if taken := [name for name in reserved if name in values]:
        raise UserError(f"{origin} may not hold `{taken[0]}`, which is set for each run.")
