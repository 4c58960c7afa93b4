"""The flags that several scripts share. Nothing here imports TensorFlow."""

import dataclasses

from pert_lib.cli import flag
from pert_lib.training.hardware import MACHINES

OBJECTIVES = ("perlm", "mlm", "mlm_no_nsp")
GRANULARITIES = ("none", "word", "ngram", "sentence")
CORPUS_FORMATS = ("auto", "sentences", "paragraphs", "jsonl", "wikiextractor")
SEGMENTERS = ("auto", "ltp", "jieba", "whitespace", "none")
BACKENDS = ("tensorflow", "jax")
_STRATEGIES = ("auto", "one_device", "mirrored", "multi_worker", "tpu")


@dataclasses.dataclass(frozen=True)
class ModelFlags:
    init_checkpoint: str | None = flag(
        None, "Ours, TensorFlow 1's or Hugging Face's: a prefix, a folder or a hub name."
    )
    bert_config_file: str | None = flag(None, "A JSON file or a preset. Default: the model's.")
    vocab_file: str | None = flag(None, "A vocab.txt. Default: the model's.")
    do_lower_case: bool | None = flag(None, "Lower-case the text. Default: the model's, or True.")
    _: dataclasses.KW_ONLY  # So that the fields of subclasses keep their places.
    keep_tokens: str | None = flag(None, "Tokens never to split, with commas: [unused1],[unused2].")


@dataclasses.dataclass(frozen=True)
class DeviceFlags:
    use_tpu: bool = flag(False, "Run on a TPU.")
    tpu_name: str | None = flag(None, "`local` on a TPU VM, or a TPU's name or grpc:// address.")
    tpu_zone: str | None = flag(None, "The TPU's zone. Default: this machine's.")
    gcp_project: str | None = flag(None, "The TPU's project. Default: this machine's.")
    master: str | None = flag(None, "The TPU's address, in place of --tpu_name.")
    num_tpu_cores: int = flag(8, "The cores expected. All that are found are used.", low=1)
    distribution_strategy: str = flag(
        "auto", "auto follows --use_tpu, TF_CONFIG and the number of GPUs.", choices=_STRATEGIES
    )
    precision: str = flag(
        "float32", "Of products. Weights stay float32.", choices=("float32", "bfloat16", "float16")
    )
    use_xla: bool | None = flag(None, "Have TensorFlow compile. Default: on, but for a CPU.")
    deterministic_ops: bool = flag(False, "Make a GPU repeatable to the bit, at a cost in speed.")
    _: dataclasses.KW_ONLY
    backend: str = flag("tensorflow", "What computes. jax needs that extra.", choices=BACKENDS)
    recompute: bool | None = flag(
        None, "Compute each layer twice, to save memory. Default: if a step would not fit."
    )
    fused_attention: bool = flag(False, "Keep attention's scores on the chip. For --backend=jax.")

    @property
    def dtype_policy(self) -> str:
        return self.precision if self.precision == "float32" else f"mixed_{self.precision}"


@dataclasses.dataclass(frozen=True)
class TrainingFlags(DeviceFlags, ModelFlags):
    output_dir: str = flag(
        None, "Where checkpoints and results go.", required=True, unless="plan_for"
    )
    do_train: bool = flag(False, "Train, or resume from --output_dir.")
    do_eval: bool = flag(False, "Evaluate, and write eval_results.txt.")
    train_batch_size: int = flag(32, "Examples per update, over all devices.", low=1)
    eval_batch_size: int = flag(8, "Rows per evaluation step.", low=1)
    learning_rate: float = flag(5e-5, "The rate that the linear decay starts from.", low=0)
    weight_decay_rate: float | None = flag(None, "Default: 0.1 for PerLM, otherwise 0.01.", low=0)
    adam_bias_correction: bool | None = flag(
        None, "Damp the first updates, which BERT's Adam does not. Default: on for PerLM only."
    )
    gradient_accumulation_steps: int = flag(1, "Parts to split each batch into.", low=1)
    random_seed: int = flag(12345, "Seeds weights, order and dropout.", low=0, high=2**31 - 1)
    iterations_per_loop: int = flag(1000, "Most steps per call to the device.", low=1)
    save_checkpoints_steps: int = flag(1000, "Steps between checkpoints.", low=1)
    keep_checkpoint_max: int = flag(5, "Recent checkpoints to keep.", low=2)
    keep_checkpoint_every_steps: int = flag(0, "Keep one for good at each multiple of this.", low=0)
    eval_every_steps: int = flag(0, "Steps between evaluations during training. 0: none.", low=0)


@dataclasses.dataclass(frozen=True)
class PretrainingFlags(TrainingFlags):
    input_file: str = flag(
        None, "TFRecords: paths or patterns, with commas.", required=True, unless="plan_for"
    )
    eval_file: str | None = flag(None, "Held-out TFRecords. Default: --input_file.")
    objective: str | None = flag(None, "Default: that of the records.", choices=OBJECTIVES)
    max_seq_length: int | None = flag(None, "Default: that of the records.", low=1)
    max_predictions_per_seq: int | None = flag(None, "Default: that of the records.", low=1)
    num_train_steps: int = flag(100000, "Updates in all.", low=1)
    num_warmup_steps: int = flag(10000, "Updates over which the rate rises.", low=0)
    max_eval_steps: int = flag(100, "Most evaluation batches. 0: every record.", low=0)
    prediction_space: str = flag(
        "local", "PerLM predicts positions, tokens or both.", choices=("local", "global", "both")
    )
    full_prediction: bool = flag(False, "PerLM predicts at every position, selected or not.")
    vocab_warmup_steps: int = flag(0, "PerLM also predicts tokens for these first steps.", low=0)
    sinusoidal_init: bool = flag(False, "From scratch, start the position embeddings as waves.")
    query_key_init_gain: float = flag(
        0.0,
        "From scratch, start keys equal to queries, both this many times larger. 0: off.",
        low=0,
    )
    dynamic_permutation: bool = flag(False, "Permute each record afresh whenever it is read.")
    permutation_granularity: str | None = flag(
        None, "For --dynamic_permutation. Default: that of the records.", choices=GRANULARITIES
    )
    plan_for: str | None = flag(
        None,
        "In place of training, say whether the run fits this TPU, and the least time it takes.",
        choices=tuple(MACHINES),
    )


@dataclasses.dataclass(frozen=True)
class FinetuningFlags(TrainingFlags):
    data_dir: str | None = flag(None, "A folder with train, dev and test files.")
    train_file: str | None = flag(None, "The training file, in place of --data_dir's.")
    eval_file: str | None = flag(None, "The evaluation file, in place of --data_dir's.")
    predict_file: str | None = flag(None, "The file to predict, in place of --data_dir's.")
    eval_splits: str | None = flag(
        None, "Splits of --data_dir to score, with commas: dev,test. name=path names any file."
    )
    do_predict: bool = flag(False, "Predict, and write the predictions.")
    max_seq_length: int | None = flag(
        None, "Tokens per example. Default: as fine-tuned, or 128 (run_squad: 384).", low=8
    )
    predict_batch_size: int = flag(8, "Rows per prediction step.", low=1)
    num_train_epochs: float = flag(3.0, "Passes over the training data.", low=0)
    num_train_steps: int | None = flag(None, "Updates, in place of --num_train_epochs.", low=1)
    warmup_proportion: float = flag(0.1, "The share of steps with a rising rate.", low=0, high=1)
    keep_best_checkpoint: bool = flag(
        False, "Keep the best evaluation's weights in output_dir/best, and report from them."
    )
    max_train_examples: int | None = flag(
        None, "Train on a fixed random sample of this size.", low=1
    )
    max_eval_examples: int | None = flag(None, "Score a fixed random sample of this size.", low=1)
    pack_sequences: bool = flag(True, "Let short examples share a row. Same loss, less padding.")
