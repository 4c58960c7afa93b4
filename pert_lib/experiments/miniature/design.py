"""The models of a miniature, the tasks that they are scored on, and the claims that they test."""

import dataclasses
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from pert_lib.experiments.paper.tables import TABLES, Column

SEEDS = 3
VOCABULARY_SIZE = 6000  # With BERT's 21,128, embeddings would be most of a small model's weights.
RECORDS: Mapping[str, Any] = {"max_seq_length": 128, "pack_sequences": True, "eval_fraction": 0.01}
PRETRAINING: Mapping[str, Any] = {
    "bert_config_file": "pert_tiny_zh",
    "num_train_steps": 5000,
    "train_batch_size": 16,
    "eval_batch_size": 32,
    "max_eval_steps": 16,
}
FINETUNING: Mapping[str, Any] = {
    "recipe": "chosen",
    "max_seq_length": 128,
    "train_batch_size": 32,
    "keep_best_checkpoint": False,  # The dev set gives the score, so it must not choose the step.
    "eval_batch_size": 32,
    "jackknife_groups": 10,
}


@dataclasses.dataclass(frozen=True)
class Variant:
    """A row: how its model is pre-trained, where that differs from the paper's PerLM."""

    title: str
    values: Mapping[str, Any] = dataclasses.field(default_factory=dict)


# The untrained row keeps the weights that all the others start from, so that no row is credited
# with what that start already knows.
UNTRAINED, DEFAULT, REPEAT = "untrained", "perlm", "perlm_again"
VARIANTS = {
    UNTRAINED: Variant("No pre-training", {"learning_rate": 0, "num_train_steps": 1}),
    DEFAULT: Variant("PerLM"),
    REPEAT: Variant("PerLM, with another seed"),
    "mlm": Variant("MLM", {"objective": "mlm_no_nsp"}),
    "sentence": Variant("Within a sentence", {"permutation_granularity": "sentence"}),
    "ngram": Variant("Within an n-gram", {"permutation_granularity": "ngram"}),
    "word": Variant("Within a word", {"permutation_granularity": "word"}),
    "global": Variant("Predicting tokens", {"prediction_space": "global"}),
    "both": Variant("Predicting both", {"prediction_space": "both"}),
    "full": Variant("Predicting everywhere", {"full_prediction": True}),
}


@dataclasses.dataclass(frozen=True)
class SmallTask:
    title: str
    metric: str
    values: Mapping[str, Any]  # Its settings of fine-tuning, beyond `FINETUNING`.


# The keys are those of the paper's `BENCHMARKS`.
TASKS = {
    "cmrc2018": SmallTask(
        "CMRC 2018",
        "f1",
        {
            "num_train_steps": 400,
            "train_batch_size": 16,
            "max_train_examples": 2000,
            "max_eval_examples": 600,
            "doc_stride": 96,
            "max_query_length": 24,
        },
    ),
    "peoples_daily": SmallTask(
        "People's Daily",
        "f1",
        {"num_train_steps": 300, "max_train_examples": 10_000, "max_eval_examples": 2500},
    ),
    # Equal thresholds pick the likeliest class, as the paper does.
    "tnews": SmallTask(
        "TNEWS",
        "accuracy",
        {
            "task_name": "tnews",
            "num_train_steps": 400,
            "max_train_examples": 13_000,
            "max_eval_examples": 5000,
            "thresholds": "100=0.5",
        },
    ),
    "ocnli": SmallTask("OCNLI", "accuracy", {"task_name": "ocnli", "num_train_steps": 300}),
    "wor_wikipedia": SmallTask(
        "Word order",
        "f1",
        {"head": "tags", "num_train_steps": 600, "min_confidence": 0, "dupe_factor": 1},
    ),
}


@dataclasses.dataclass(frozen=True)
class Claim:
    """The paper finds that the default PerLM leads, or trails, its `rival` on these `tasks`."""

    table: str
    text: str
    rival: str  # A key of `VARIANTS`.
    paper_rows: tuple[str, str]  # The paper's names for PerLM and the rival, in this table.
    tasks: Sequence[str] = tuple(TASKS)
    sign: int = 1  # -1 if the paper has PerLM behind.

    @property
    def paper_difference(self) -> float:
        """PerLM's lead in the paper: on the same tasks, or in the table's own average."""
        table = TABLES[self.table]
        columns = [-1]
        if not table.variants:
            columns = [table.columns.index(Column(x, "dev", TASKS[x].metric)) for x in self.tasks]
        own, rivals = (table.paper_rows()[name] for name in self.paper_rows)
        return statistics.fmean(own[index][-1] - rivals[index][-1] for index in columns)


_PERT_AND_BERT = ("PERT-base", "BERT-base")
CLAIMS = (
    Claim("4", "PerLM beats MLM on reading", "mlm", _PERT_AND_BERT, ["cmrc2018"]),
    Claim(
        "5", "PerLM loses to MLM on classification", "mlm", _PERT_AND_BERT, ["tnews", "ocnli"], -1
    ),
    Claim("6", "PerLM beats MLM on entities", "mlm", _PERT_AND_BERT, ["peoples_daily"]),
    Claim("7", "PerLM beats MLM on word order", "mlm", _PERT_AND_BERT, ["wor_wikipedia"]),
    Claim(
        "10",
        "Permuting anywhere beats permuting within a sentence",
        "sentence",
        ("none", "sentence"),
    ),
    Claim("10", "Permuting anywhere beats permuting within an n-gram", "ngram", ("none", "ngram")),
    Claim("10", "Permuting anywhere beats permuting within a word", "word", ("none", "word")),
    Claim("11", "Predicting positions beats predicting tokens", "global", ("local", "global")),
    Claim("11", "Predicting positions beats predicting both", "both", ("local", "both")),
    Claim(
        "12",
        "Predicting only the selected tokens beats predicting everywhere",
        "full",
        ("partial", "full"),
    ),
)
