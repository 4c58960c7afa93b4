"""What a job can be told. The scripts offer each field as a flag. No framework is imported."""

import dataclasses

from pert_lib.fields import setting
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
    init_checkpoint: str | None = setting(
        None, "Ours, TensorFlow 1's or Hugging Face's: a prefix, a folder or a hub name."
    )
    bert_config_file: str | None = setting(None, "A JSON file or a preset. Default: the model's.")
    vocab_file: str | None = setting(
        None, "A vocab.txt. Default: the model's. One that extends it makes the model grow."
    )
    do_lower_case: bool | None = setting(
        None, "Lower-case the text. Default: the model's, or True."
    )
    keep_tokens: str | None = setting(
        None, "Tokens never to split, with commas: [unused1],[unused2]."
    )
    num_hidden_layers: int | None = setting(
        None, "Take only so many of the model's first layers. Default: all.", low=1
    )


@dataclasses.dataclass(frozen=True)
class CorpusSettings:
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
    use_tpu: bool = setting(False, "Run on a TPU.")
    tpu_name: str | None = setting(None, "local on a TPU VM, or a TPU's name or grpc:// address.")
    tpu_zone: str | None = setting(None, "The TPU's zone. Default: this machine's.")
    gcp_project: str | None = setting(None, "The TPU's project. Default: this machine's.")
    master: str | None = setting(None, "The TPU's address, in place of `tpu_name`.")
    num_tpu_cores: int = setting(8, "The cores expected. All that are found are used.", low=1)
    distribution_strategy: str = setting(
        "auto", "auto follows `use_tpu`, TF_CONFIG and the number of GPUs.", choices=_STRATEGIES
    )
    precision: str = setting(
        "float32", "Of products. Weights stay float32.", choices=("float32", "bfloat16", "float16")
    )
    use_xla: bool | None = setting(None, "Have TensorFlow compile. Default: on, but for a CPU.")
    deterministic_ops: bool = setting(
        False, "Make a GPU repeatable to the bit, at a cost in speed."
    )
    backend: str = setting("tensorflow", "What computes. jax needs that extra.", choices=BACKENDS)
    recompute: bool | None = setting(
        None, "Compute each layer twice, to save memory. Default: if a step would not fit."
    )
    fused_attention: bool = setting(
        False, "Keep attention's scores on the chip. For `backend=jax`."
    )
    max_restarts: int = setting(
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
    do_train: bool = setting(False, "Train, or resume from `output_dir`.")
    do_eval: bool = setting(False, "Evaluate, and write eval_results.txt.")
    train_batch_size: int = setting(32, "Examples per update, over all devices.", low=1)
    eval_batch_size: int = setting(8, "Rows per evaluation step.", low=1)
    learning_rate: float = setting(5e-5, "The rate that the linear decay starts from.", low=0)
    weight_decay_rate: float | None = setting(
        None, "Default: 0.1 for PerLM, otherwise 0.01.", low=0
    )
    adam_bias_correction: bool | None = setting(
        None, "Damp the first updates, which BERT's Adam does not. Default: on for PerLM only."
    )
    gradient_accumulation_steps: int = setting(1, "Parts to split each batch into.", low=1)
    random_seed: int = setting(12345, "Seeds weights, order and dropout.", low=0, high=2**31 - 1)
    iterations_per_loop: int = setting(1000, "Most steps per call to the device.", low=1)
    save_checkpoints_steps: int = setting(1000, "Steps between checkpoints.", low=1)
    keep_checkpoint_max: int = setting(5, "Recent checkpoints to keep.", low=2)
    keep_checkpoint_every_steps: int = setting(
        0, "Keep one for good at each multiple of this.", low=0
    )
    eval_every_steps: int = setting(0, "Steps between evaluations during training. 0: none.", low=0)
    keep_best_checkpoint: bool = setting(
        False, "Keep the best evaluation's weights in output_dir/best, and report from them."
    )
    best_metric: str | None = setting(
        None, "The score that picks the best checkpoint, such as loss. Default: the task's."
    )
    early_stopping_patience: int = setting(
        0, "Stop after so many evaluations without a new best, and keep that. 0: never.", low=0
    )
    given: frozenset[str] = dataclasses.field(default=frozenset(), compare=False)

    def is_given(self, name: str) -> bool:
        """Whether the user named this setting, so that it is not the program's to choose."""
        return name in self.given or getattr(self, name) != getattr(type(self), name)


@dataclasses.dataclass(frozen=True)
class PretrainingSettings(CorpusSettings, TrainingSettings):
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
    objective: str | None = setting(None, "Default: the records', or perlm.", choices=OBJECTIVES)
    max_seq_length: int | None = setting(None, "Tokens per record. Records fix it.", low=1)
    max_predictions_per_seq: int | None = setting(
        None, "Most tokens selected per record. Default: the records', or 15% of the length.", low=1
    )
    num_train_steps: int = setting(100000, "Updates in all.", low=1)
    num_warmup_steps: int = setting(10000, "Updates over which the rate rises.", low=0)
    max_eval_steps: int = setting(100, "Most evaluation batches. 0: every record.", low=0)
    prediction_space: str = setting(
        "local", "PerLM predicts positions, tokens or both.", choices=("local", "global", "both")
    )
    mask_rate: float = setting(
        0.0, "PerLM also masks and predicts this share of the tokens.", low=0, high=0.5
    )
    position_loss_weight: float = setting(1.0, "What PerLM's own loss is multiplied by.", low=0)
    full_prediction: bool = setting(False, "PerLM predicts at every position, selected or not.")
    vocab_warmup_steps: int = setting(0, "PerLM also predicts tokens for these first steps.", low=0)
    sinusoidal_init: bool = setting(False, "From scratch, start the position embeddings as waves.")
    query_key_init_gain: float = setting(
        0.0,
        "From scratch, start keys equal to queries, both this many times larger. 0: off.",
        low=0,
    )
    dynamic_permutation: bool = setting(False, "Permute each record afresh whenever it is read.")
    permutation_granularity: str | None = setting(
        None, "For `dynamic_permutation`. Default: that of the records.", choices=GRANULARITIES
    )
    plan_for: str | None = setting(
        None,
        "In place of training, say whether the run fits this TPU, and the least time it takes.",
        choices=tuple(MACHINES),
    )


@dataclasses.dataclass(frozen=True)
class FinetuningSettings(TrainingSettings):
    data_dir: str | None = setting(None, "A folder with train, dev and test files.")
    train_file: str | None = setting(None, "The training file, in place of `data_dir`'s.")
    eval_file: str | None = setting(None, "The evaluation file, in place of `data_dir`'s.")
    predict_file: str | None = setting(None, "The file to predict, in place of `data_dir`'s.")
    eval_splits: str | None = setting(
        None, "Splits of `data_dir` to score, with commas: dev,test. name=path names any file."
    )
    do_predict: bool = setting(False, "Predict, and write the predictions.")
    max_seq_length: int | None = setting(
        None, "Tokens per example. Default: as fine-tuned, or 128 (run_squad: 384).", low=8
    )
    predict_batch_size: int = setting(8, "Rows per prediction step.", low=1)
    num_train_epochs: float = setting(3.0, "Passes over the training data.", low=0)
    num_train_steps: int | None = setting(None, "Updates, in place of `num_train_epochs`.", low=1)
    warmup_proportion: float = setting(0.1, "The share of steps with a rising rate.", low=0, high=1)
    max_train_examples: int | None = setting(
        None, "Train on a fixed random sample of this size.", low=1
    )
    max_eval_examples: int | None = setting(
        None, "Score a fixed random sample of this size.", low=1
    )
    pack_sequences: bool = setting(True, "Let short examples share a row. Same loss, less padding.")

    def steps_for(self, epoch_size: int) -> int:
        steps = int(epoch_size / self.train_batch_size * self.num_train_epochs)
        return self.num_train_steps or max(steps, 1)
