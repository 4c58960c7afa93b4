"""The two classes that a `DataProcessor` written for the original BERT builds on."""

import csv
import dataclasses
import importlib
import os
import runpy
import sys
from typing import Any

from pert_lib import files
from pert_lib.messages import UserError
from pert_lib.tables import delimited


@dataclasses.dataclass
class InputExample:
    guid: Any
    text_a: str
    text_b: str | None = None
    label: Any = None
    _: dataclasses.KW_ONLY
    # From a table: the label as it stood there (a text, a list, or a cell for each label's column).
    label_cell: Any = dataclasses.field(default=None, compare=False, repr=False)
    # From a table to predict: the row's number, and all its cells.
    row: Any = dataclasses.field(default=None, compare=False, repr=False)


class DataProcessor:
    def get_train_examples(self, data_dir: str) -> list[InputExample]:
        raise NotImplementedError

    def get_dev_examples(self, data_dir: str) -> list[InputExample]:
        raise NotImplementedError

    def get_test_examples(self, data_dir: str) -> list[InputExample]:
        raise NotImplementedError

    def get_labels(self) -> list[str]:
        raise NotImplementedError

    @classmethod
    def _read_tsv(cls, input_file: str, quotechar: str | None = None) -> list[list[str]]:
        found = files.read_lines(input_file, encoding=files.DATA_ENCODING.get())
        lines = (line + "\n" for line in found)
        with delimited.long_cells():
            return [row for row in csv.reader(lines, delimiter="\t", quotechar=quotechar) if row]


def load(reference: str) -> type[DataProcessor]:
    """Finds the class that `file.py:Class` or `module:Class` names."""
    place, _, name = reference.rpartition(":")
    try:
        if place.endswith(".py"):
            sys.path.append(os.path.dirname(os.path.abspath(place)))
            return runpy.run_path(place)[name]
        return vars(importlib.import_module(place))[name]
    except (ImportError, OSError, KeyError, ValueError) as error:
        raise UserError(f"`processor={reference}` must name a file.py:Class ({error!r}).") from None
