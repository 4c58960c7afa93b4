"""The layout of the paper's tables, and its own figures."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from pathlib import Path


@dataclasses.dataclass(frozen=True)
class Benchmark:
    title: str
    task: str  # A key of `catalog.TASKS`.
    folders: Sequence[str]  # Subfolders of `data_dir` to look in. The first that exists is used.
    preset: str | None


def _classifier(title: str, preset: str, *folders: str) -> Benchmark:
    return Benchmark(title, "classification", folders or (preset,), preset)


_WOR_DOMAINS = {
    "wikipedia": "Wikipedia",
    "formal": "Formal Doc.",
    "customs": "Customs",
    "legal": "Legal",
}
BENCHMARKS = {
    "cmrc2018": Benchmark("CMRC 2018", "questions", ("cmrc2018",), "cmrc2018"),
    "drcd": Benchmark("DRCD", "questions", ("drcd",), "drcd"),
    "squad1": Benchmark("SQuAD", "questions", ("squad",), "squad1"),
    "squad2": Benchmark("SQuAD 2.0", "questions", ("squad",), "squad2"),
    "xnli": _classifier("XNLI", "xnli", "xnli/google", "xnli"),
    "lcqmc": _classifier("LCQMC", "lcqmc"),
    "bq": _classifier("BQ Corpus", "bq", "bq_corpus"),
    "chnsenticorp": _classifier("ChnSentiCorp", "chnsenticorp"),
    "tnews": _classifier("TNEWS", "tnews"),
    "ocnli": _classifier("OCNLI", "ocnli"),
    "mnli": _classifier("MNLI", "mnli", "glue/MNLI"),
    "sst2": _classifier("SST-2", "sst2", "glue/SST-2"),
    "cola": _classifier("CoLA", "cola", "glue/CoLA"),
    "mrpc": _classifier("MRPC", "mrpc", "glue/MRPC"),
    "msra_ner": Benchmark("MSRA-NER", "entities", ("msra_ner",), "msra_ner"),
    "peoples_daily": Benchmark("People's Daily", "entities", ("peoples_daily",), "peoples_daily"),
} | {
    f"wor_{name}": Benchmark(title, "word_order", (f"wor/{name}",), None)
    for name, title in _WOR_DOMAINS.items()
}
_METRIC_TITLES = {
    "exact_match": "EM",
    "f1": "F1",
    "precision": "P",
    "recall": "R",
    "accuracy": "Acc",
    "mcc": "M.C.",
}


@dataclasses.dataclass(frozen=True)
class Column:
    benchmark: str
    split: str
    metric: str

    @property
    def title(self) -> str:
        return f"{BENCHMARKS[self.benchmark].title} {self.split} {_METRIC_TITLES[self.metric]}"


@dataclasses.dataclass(frozen=True)
class Table:
    key: str
    title: str
    columns: Sequence[Column]
    seeds: int
    shows_max: bool = False
    is_comparable: bool = True  # False where the paper's data is private, or its values not given.
    # For section 6: each row's flags for making the records, and for pre-training.
    variants: Mapping[str, tuple[Mapping[str, object], Mapping[str, object]]] | None = None

    def paper_rows(self) -> dict[str, list[tuple[float, ...]]]:
        """By row, each cell's numbers: (max, mean), (mean,), or none where the paper has none."""
        lines = (Path(__file__).parent / "paper.tsv").read_text("utf-8").splitlines()[1:]
        return {
            name: [tuple(map(float, re.findall(r"[\d.]+", cell))) for cell in cells]
            for key, name, *cells in (line.split("\t") for line in lines)
            if key == self.key
        }


def _columns(benchmarks: str, splits: str, metrics: str) -> list[Column]:
    return [
        Column(b, s, m) for b in benchmarks.split() for s in splits.split() for m in metrics.split()
    ]


_CMRC = _columns("cmrc2018", "dev test challenge", "exact_match f1")
_NEWS_AND_OCNLI = _columns("tnews ocnli", "dev", "accuracy")
_ANALYSIS = _CMRC + _columns("xnli", "dev test", "accuracy") + _NEWS_AND_OCNLI
_PRF = "precision recall f1"
_TABLES = [
    Table(
        "4",
        "Chinese reading comprehension",
        _CMRC + _columns("drcd", "dev test", "exact_match f1"),
        10,
        True,
    ),
    Table(
        "5",
        "Chinese text classification",
        _columns("xnli lcqmc bq chnsenticorp", "dev test", "accuracy") + _NEWS_AND_OCNLI,
        10,
        True,
    ),
    Table(
        "6",
        "Chinese named entities",
        _columns("msra_ner", "test", _PRF) + _columns("peoples_daily", "dev", _PRF),
        10,
        True,
    ),
    Table(
        "7",
        "Word order recovery",
        _columns(" ".join(f"wor_{name}" for name in _WOR_DOMAINS), "dev", _PRF),
        1,
        is_comparable=False,
    ),
    Table(
        "9",
        "English tasks",
        _columns("squad1 squad2", "dev", "exact_match f1")
        + _columns("mnli sst2", "dev", "accuracy")
        + _columns("cola", "dev", "mcc")
        + _columns("mrpc", "dev", "accuracy"),
        5,
    ),
    Table(
        "10",
        "Permutation granularity",
        _ANALYSIS,
        5,
        variants={"none": ({}, {})}
        | {unit: ({"permutation_granularity": unit}, {}) for unit in ("word", "ngram", "sentence")},
    ),
    Table(
        "11",
        "Prediction space",
        _ANALYSIS,
        5,
        variants={"local": ({}, {})}
        | {space: ({}, {"prediction_space": space}) for space in ("global", "both")},
    ),
    Table(
        "12",
        "Partial or full prediction",
        _ANALYSIS,
        5,
        variants={"partial": ({}, {}), "full": ({}, {"full_prediction": True})},
    ),
    Table(
        "figure2",
        "Scores by pre-training step",
        _columns("cmrc2018 drcd", "dev", "f1")
        + _columns("xnli lcqmc bq chnsenticorp tnews ocnli", "dev", "accuracy")
        + _columns("msra_ner", "test", "f1")
        + _columns("peoples_daily", "dev", "f1"),
        5,
        is_comparable=False,
    ),
]
TABLES = {table.key: table for table in _TABLES}
FIGURE_2_STEPS = (300_000, 500_000, 1_000_000, 1_300_000, 1_500_000, 2_000_000)
# The authors' checkpoints on the hub, each with its shape and a model that has its vocabulary.
PUBLISHED = {
    f"hfl/{language}-pert-{size}": (f"pert_{size}_{code}", f"google-bert/bert-base-{kind}")
    for language, code, kind in (("chinese", "zh", "chinese"), ("english", "en", "uncased"))
    for size in ("base", "large")
}
