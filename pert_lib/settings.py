"""What a job can be told. The scripts offer each field as a flag. No framework is imported."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from pert_lib.fields import for_devices, for_evaluation, for_model, for_training, setting
from pert_lib.hardware import MACHINES
from pert_lib.models import objectives

OBJECTIVES = tuple(objectives.OBJECTIVES)
CORPUS_FORMATS = (
    "auto", "sentences", "paragraphs", "lines", "jsonl", "wikiextractor", "csv", "tsv", "parquet",
)  # fmt: skip
GRANULARITIES = ("none", "word", "ngram", "sentence")
SEGMENTERS = ("auto", "ltp", "jieba", "whitespace", "none")
PROBLEM_TYPES = ("single_label", "multi_label", "regression")
LONG_TEXTS = ("head", "head_tail", "windows")
BACKENDS = ("tensorflow", "jax")
_STRATEGIES = ("auto", "one_device", "mirrored", "multi_worker", "tpu")


@dataclasses.dataclass(frozen=True)
class ModelSettings:
    init_checkpoint: str | None = for_model(
        None, "Ours, TensorFlow 1's or Hugging Face's: a prefix, a folder or a hub name."
    )
    bert_config_file: str | None = for_model(None, "A JSON file or a preset. Default: the model's.")
    vocab_file: str | None = for_model(
        None, "A vocab.txt. Default: the model's. One that extends it makes the model grow."
    )
    do_lower_case: bool | None = for_model(
        None, "Lower-case the text. Default: the model's, or as the vocabulary shows."
    )
    keep_tokens: str | None = for_model(
        None, "Tokens never to split, with commas: [unused1],[unused2]."
    )
    num_hidden_layers: int | None = for_model(
        None, "Take only so many of the model's first layers. Default: all.", low=1
    )


@dataclasses.dataclass(frozen=True)
class EncodingSettings:
    encoding: str = setting("utf-8", "That of the data files: gbk, big5, cp1252, utf-16...")


@dataclasses.dataclass(frozen=True)
class TextSettings(EncodingSettings):
    max_unknown: float = setting(
        0.3,
        "Refuse to train on text of which more than this share is [UNK]. "
        "Unless it is given, fine-tuning by a preset or by BERT's recipe only warns.",
        low=0,
        high=1,
    )


@dataclasses.dataclass(frozen=True)
class CorpusSettings(TextSettings):
    input_format: str = setting("auto", "The layout of the text.", choices=CORPUS_FORMATS)
    text_column: str | None = setting(None, "The text's column or key: a name, or a number from 1.")
    segmenter: str = setting("auto", "What finds Chinese words.", choices=SEGMENTERS)
    ltp_model: str | None = setting(None, "LTP's cws_model.bin, its folder or its hub name.")
    deduplicate: bool = setting(False, "Drop the exact repeats of a document.")
    num_workers: int | None = setting(
        None, "Processes that make records. Default: one per core.", low=1
    )


@dataclasses.dataclass(frozen=True)
class DeviceSettings:
    use_tpu: bool = for_devices(False, "Run on a TPU.")
    tpu_name: str | None = for_devices(
        None, "local on a TPU VM, or a TPU's name or grpc:// address."
    )
    tpu_zone: str | None = for_devices(None, "The TPU's zone. Default: this machine's.")
    gcp_project: str | None = for_devices(None, "The TPU's project. Default: this machine's.")
    master: str | None = for_devices(None, "The TPU's address, in place of `tpu_name`.")
    num_tpu_cores: int = for_devices(8, "The cores expected. All that are found are used.", low=1)
    distribution_strategy: str = for_devices(
        "auto", "auto follows `use_tpu`, TF_CONFIG and the number of GPUs.", choices=_STRATEGIES
    )
    precision: str = for_devices(
        "float32",
        "The number type of matrix products. Weights stay float32.",
        choices=("float32", "bfloat16", "float16"),
    )
    use_xla: bool | None = for_devices(None, "Compile with XLA. Default: on, except on a CPU.")
    deterministic_ops: bool = for_devices(
        False, "Make a GPU repeatable to the bit, at a cost in speed."
    )
    backend: str = for_devices(
        "tensorflow", "What computes. jax needs that extra.", choices=BACKENDS
    )
    recompute: bool | None = for_devices(
        None, "Compute each layer twice, to save memory. Default: if a step would not fit."
    )
    fused_attention: bool | None = for_devices(
        None,
        "Keep attention's scores on the chip. For `backend=jax`. "
        "Default: on an H100 or H200, in bfloat16.",
    )
    max_restarts: int = for_devices(
        20, "Times that a command rejoins a cluster that lost a worker.", low=0
    )

    @property
    def dtype_policy(self) -> str:
        return self.precision if self.precision == "float32" else f"mixed_{self.precision}"


@dataclasses.dataclass(frozen=True)
class TrainingSettings(DeviceSettings, ModelSettings):
    output_dir: str = setting(
        None, "Where checkpoints and results go.", required=True, unless="plan_for"
    )
    do_train: bool = for_training(False, "Train, or resume from `output_dir`.")
    do_eval: bool = for_evaluation(False, "Evaluate, and write eval_results.txt.")
    train_batch_size: int = for_training(32, "Examples per update, over all devices.", low=1)
    eval_batch_size: int = for_evaluation(8, "Rows per evaluation step.", low=1)
    learning_rate: float = for_training(5e-5, "The rate that the linear decay starts from.", low=0)
    weight_decay_rate: float | None = for_training(None, "The weight decay. BERT's is 0.01.", low=0)
    adam_bias_correction: bool | None = for_training(
        None, "Damp the first updates, which BERT's Adam does not."
    )
    gradient_accumulation_steps: int = for_devices(1, "Parts to split each batch into.", low=1)
    random_seed: int = for_training(
        12345, "Seeds weights, order and dropout.", low=0, high=2**31 - 1
    )
    iterations_per_loop: int = for_devices(1000, "Most steps per call to the device.", low=1)
    save_checkpoints_steps: int = for_training(
        1000, "Steps between checkpoints. If not given, also one each 15 minutes.", low=1
    )
    keep_checkpoint_max: int = for_training(5, "Recent checkpoints to keep.", low=2)
    keep_checkpoint_every_steps: int = for_training(
        0, "Keep one for good at each multiple of this.", low=0
    )
    eval_every_steps: int = for_evaluation(
        0, "Steps between evaluations during training. 0: none.", low=0
    )
    keep_best_checkpoint: bool = for_evaluation(
        False, "Keep the best evaluation's weights in output_dir/best, and report from them."
    )
    best_metric: str | None = for_evaluation(
        None, "The score that picks the best checkpoint, such as loss. Default: the usual one."
    )
    early_stopping_patience: int = for_evaluation(
        0, "Stop after so many evaluations without a new best, and keep that. 0: never.", low=0
    )
    given: frozenset[str] = dataclasses.field(default=frozenset(), compare=False)

    def is_given(self, name: str) -> bool:
        """Whether the user named this setting, so that it is not the program's to choose."""
        return name in self.given or getattr(self, name) != getattr(type(self), name)

    def choosing(self, chosen: Mapping[str, Any]) -> Self:
        """Takes those that are not given. They count as given from then on, so a choice stands."""
        free = {name: value for name, value in chosen.items() if not self.is_given(name)}
        return dataclasses.replace(self, **free, given=self.given | set(free))

    def evaluating_every(self, steps: int) -> Self:
        """Each evaluation brings a checkpoint. Those that nobody asked for must not fill a disk."""
        if self.is_given("eval_every_steps"):
            return self
        return self.choosing({"eval_every_steps": steps, "keep_checkpoint_max": 2})


@dataclasses.dataclass(frozen=True)
class PretrainingSettings(CorpusSettings, TrainingSettings):
    # Left out, these follow from the model and the data. Their defaults serve BERT's own records.
    CHOSEN: ClassVar = (
        "max_seq_length", "eval_fraction", "train_batch_size", "learning_rate", "num_train_steps",
        "num_warmup_steps", "weight_decay_rate", "adam_bias_correction", "prediction_space",
        "mask_rate", "position_loss_weight", "vocab_warmup_steps", "dynamic_permutation",
        "sinusoidal_init", "query_key_init_gain", "eval_every_steps", "keep_best_checkpoint",
        "keep_checkpoint_max",
    )  # fmt: skip

    input_file: str = setting(
        None,
        "Text, or TFRecords: paths or patterns, with commas.",
        required=True,
        unless="plan_for",
    )
    eval_file: str | None = setting(None, "Held-out text or TFRecords.")
    eval_fraction: float | None = setting(
        None, "The share of a text to set aside, where there is no `eval_file`.", low=0, high=0.5
    )
    objective: str | None = for_training(
        None, "Default: the records', or perlm.", choices=OBJECTIVES
    )
    max_seq_length: int | None = setting(None, "Tokens per record. Records fix it.", low=1)
    max_predictions_per_seq: int | None = setting(
        None, "Most tokens selected per record. Default: the records', or 15% of the length.", low=1
    )
    num_train_steps: int = for_training(100000, "Updates in all.", low=1)
    num_warmup_steps: int = for_training(10000, "Updates over which the rate rises.", low=0)
    max_eval_steps: int = for_evaluation(100, "Most evaluation batches. 0: every record.", low=0)
    prediction_space: str = for_training(
        "local", "PerLM predicts positions, tokens or both.", choices=("local", "global", "both")
    )
    mask_rate: float = for_training(
        0.0, "PerLM also masks and predicts this share of the tokens.", low=0, high=0.5
    )
    position_loss_weight: float = for_training(
        1.0, "What PerLM's own loss is multiplied by.", low=0
    )
    full_prediction: bool = for_training(
        False, "PerLM predicts at every position, selected or not."
    )
    vocab_warmup_steps: int = for_training(
        0, "PerLM also predicts tokens for these first steps.", low=0
    )
    sinusoidal_init: bool = for_model(
        False, "From scratch, start the position embeddings as waves."
    )
    query_key_init_gain: float = for_model(
        0.0,
        "From scratch, start keys equal to queries, both this many times larger. 0: off.",
        low=0,
    )
    dynamic_permutation: bool = for_training(
        False, "Permute each record afresh whenever it is read."
    )
    permutation_granularity: str | None = for_training(
        None, "For `dynamic_permutation`. Default: that of the records.", choices=GRANULARITIES
    )
    plan_for: str | None = for_devices(
        None,
        "In place of training, say whether the run fits this TPU, and the least time it takes.",
        choices=tuple(MACHINES),
    )


@dataclasses.dataclass(frozen=True)
class FinetuningSettings(TextSettings, TrainingSettings):
    CHOSEN: ClassVar = (
        "max_seq_length", "learning_rate", "adam_bias_correction", "num_train_epochs",
        "eval_every_steps", "keep_best_checkpoint", "keep_checkpoint_max",
    )  # fmt: skip

    recipe: str | None = for_training(
        None,
        "Whether flags that are left out are chosen, or have BERT's defaults. Default: chosen, "
        "except for a preset or a command of the original BERT.",
        choices=("chosen", "bert"),
    )
    data_dir: str | None = setting(None, "A folder with train, dev and test files.")
    train_file: str | None = setting(None, "The training file, in place of `data_dir`'s.")
    eval_file: str | None = setting(None, "The evaluation file, in place of `data_dir`'s.")
    predict_file: str | None = setting(None, "The file to predict, in place of `data_dir`'s.")
    eval_splits: str | None = for_evaluation(
        None, "Splits of `data_dir` to score, with commas: dev,test. name=path names any file."
    )
    do_predict: bool = for_evaluation(False, "Write predictions. `predict_file` implies it.")
    eval_fraction: float = for_evaluation(
        0.1, "With no dev file, the share of the training file to set aside.", low=0, high=0.5
    )
    max_seq_length: int | None = setting(None, "Tokens per example. A model remembers it.", low=8)
    predict_batch_size: int = for_evaluation(8, "Packed rows per prediction step.", low=1)
    num_train_epochs: float = for_training(3.0, "Passes over the training data.", low=0)
    num_train_steps: int | None = for_training(
        None, "Updates, in place of `num_train_epochs`.", low=1
    )
    warmup_proportion: float = for_training(
        0.1, "The share of steps with a rising rate.", low=0, high=1
    )
    max_train_examples: int | None = setting(
        None, "Train on a fixed random sample of this size.", low=1
    )
    max_eval_examples: int | None = for_evaluation(
        None, "Score a fixed random sample of this size.", low=1
    )
    pack_sequences: bool = for_devices(True, "Let short examples share a row, for the same loss.")

    @property
    def asks_for_best(self) -> bool:
        return bool(self.keep_best_checkpoint or self.best_metric or self.early_stopping_patience)

    @property
    def asks_for_dev(self) -> bool:
        watches = self.do_train and (self.eval_every_steps or self.asks_for_best)
        return bool(self.do_eval or self.eval_splits or watches)

    @property
    def offers_dev(self) -> bool:
        """Whether a dev set is used if there can be one, without being asked for."""
        return self.do_train and self.recipe == "chosen" and not self.is_given("do_eval")

    @property
    def is_berts_command(self) -> bool:
        """Whether it names what only a user of the original BERT's scripts would."""
        return False

    def steps_for(self, epoch_size: int) -> int:
        steps = int(epoch_size / self.train_batch_size * self.num_train_epochs)
        return self.num_train_steps or max(steps, 1)
