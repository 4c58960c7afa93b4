"""The paper's classification data sets and the rest of GLUE, as they are published."""

import dataclasses
from collections.abc import Mapping, Sequence

TEXT_B_NAMES = ("text_b", "sentence2", "hypothesis", "hypo", "#2 String", "question2", "text_pair")
LABEL_NAMES = (
    "label",
    "gold_label",
    "Quality",
    "labels",
    "class",
    "category",
    "target",
    "is_duplicate",
    "score",
)
_BINARY = ("0", "1")
_INFERENCE = ("contradiction", "entailment", "neutral")  # In BERT's order.
_ENTAILMENT = ("entailment", "not_entailment")
_NEWS = tuple(str(code) for code in range(100, 117) if code not in (105, 111))
_PAIR_THEN_LABEL = {"text": 0, "text_b": 1, "label": 2}


@dataclasses.dataclass(frozen=True)
class Dataset:
    labels: Sequence[str] = ()
    is_pair: bool = False
    metric: str = "accuracy"  # Reported besides accuracy, and decides the best checkpoint.
    positions: Mapping[str, int] | None = None  # The columns of files that have no header.
    files: Mapping[str, str] = dataclasses.field(default_factory=dict)  # Where names are unusual.
    extra_splits: Sequence[str] = ()
    language: str | None = None  # The rows to read from a file that has several languages.
    columns: Mapping[str, str] = dataclasses.field(default_factory=dict)  # Where names are unusual.
    problem_type: str = "single_label"


DATASETS = {
    "xnli": Dataset(
        _INFERENCE, True, files={"train": "multinli/multinli.train.zh.tsv"}, language="zh"
    ),
    "lcqmc": Dataset(_BINARY, True, positions=_PAIR_THEN_LABEL),
    "bq": Dataset(_BINARY, True, positions=_PAIR_THEN_LABEL),
    "chnsenticorp": Dataset(_BINARY, positions={"label": 0, "text": 1}),
    "tnews": Dataset(_NEWS),
    "ocnli": Dataset(_INFERENCE, True, files={"train": "train.50k.json"}),
    "mnli": Dataset(
        _INFERENCE,
        True,
        files={"dev": "dev_matched.tsv", "test": "test_matched.tsv"},
        extra_splits=("dev_mismatched",),
    ),
    "sst2": Dataset(_BINARY),
    "cola": Dataset(_BINARY, metric="mcc", positions={"label": 1, "text": 3}),
    "mrpc": Dataset(_BINARY, True, metric="f1"),
    "stsb": Dataset((), True, metric="pearson", problem_type="regression"),
    "rte": Dataset(_ENTAILMENT, True),
    "qnli": Dataset(_ENTAILMENT, True, columns={"text": "question", "text_b": "sentence"}),
    "qqp": Dataset(_BINARY, True, metric="f1"),
    "wnli": Dataset(_BINARY, True),
}
