"""Checks that the documents set aside hold about the share of the text that was asked for."""

import dataclasses

from pert_lib.data.corpus.loader import Document
from pert_lib.messages import UserError, log

# Whole documents never give the exact share, least of all a small one.
_ODDS_TOLERANCE, _SHARE_TOLERANCE = 3, 0.15


@dataclasses.dataclass
class Share:
    wanted: float
    held_characters: int = 0
    characters: int = 0

    def takes(self, document: Document) -> bool:
        """Counts the document, and says whether it is set aside."""
        size, is_held_out = sum(map(len, document.lines)), document.is_held_out(self.wanted)
        self.characters += size
        self.held_characters += size * is_held_out
        return is_held_out

    @property
    def actual(self) -> float:
        return self.held_characters / max(self.characters, 1)

    @property
    def is_off(self) -> bool:
        low, high = sorted((self.actual * (1 - self.wanted), self.wanted * (1 - self.actual)))
        return self.held_characters > 0 and high > _ODDS_TOLERANCE * low

    @property
    def is_far_off(self) -> bool:
        return self.is_off and abs(self.actual - self.wanted) > _SHARE_TOLERANCE

    def check(self, refusal: type[UserError] = UserError) -> None:
        said = f"The documents set aside hold {self.actual:.1%} of the text"
        cause = (
            f"{said}, though `eval_fraction` is {self.wanted:g}: there are too few documents, or "
            "their sizes differ too much. Divide the long ones with blank lines, or keep the "
            "held-out text in a file of its own."
        )
        if self.is_far_off:
            raise refusal(cause)
        if self.is_off:
            log.warning("%s", cause)
        elif self.held_characters:
            log.info("%s.", said)
