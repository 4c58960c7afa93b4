"""Holds out whole documents, and checks that they are about the requested share of the text."""

import collections
import itertools
from collections.abc import Iterable, Iterator

from pert_lib.data import holdout
from pert_lib.data.corpus.loader import Document
from pert_lib.messages import UserError, log


def key_of(document: Document) -> int:
    return holdout.key("".join(document.lines))


def of(documents: Iterable[Document], share: float) -> Iterator[tuple[bool, Document]]:
    """Yields (is held out, document). All the parts of a long document go with its first."""
    if not share:
        yield from zip(itertools.repeat(False), documents)
        return
    sizes, number, is_held = collections.Counter[bool](), -1, False
    with holdout.HoldoutSplitter(share) as divider:
        for document in documents:
            if document.number != number:
                number, is_held = document.number, divider.takes(key_of(document))
            sizes[is_held] += sum(map(len, document.lines))
            yield is_held, document
    if sizes[True]:
        _check(sizes[True] / sizes.total(), share)


def _check(actual: float, wanted: float) -> None:
    """Refuses a held-out share that is far from the requested one. See `holdout.is_far_off`."""
    said = f"The documents set aside hold {actual:.1%} of the text"
    if holdout.is_far_off(actual, wanted):
        raise UserError(
            f"{said}, though `eval_fraction` is {wanted:g}: there are too few documents, or "
            "their sizes differ too much. Divide the long ones with blank lines, or keep the "
            "held-out text in a file of its own."
        )
    log.info("%s.", said)
