"""The two classes that a `DataProcessor` written for the original BERT builds on."""

import csv
import dataclasses
from typing import Any

from pert_lib import files
from pert_lib.tables import delimited


@dataclasses.dataclass
class InputExample:
    guid: Any
    text_a: str
    text_b: str | None = None
    label: Any = None
    _: dataclasses.KW_ONLY
    # The label as the table had it: a string, a list, or a mapping from label columns to cells.
    label_cell: Any = dataclasses.field(default=None, compare=False, repr=False)
    # For a table to predict: the row's number, and all its cells.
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


# The user's own processors, by `task_name`. Programs add theirs to `run_classifier.PROCESSORS`.
PROCESSORS: dict[str, type[DataProcessor]] = {}
