"""Where release 0.1 had `pert_lib.text.vocabulary`."""

from pert_lib.text.vocabulary import Vocabulary

__all__ = ["Vocabulary"]
