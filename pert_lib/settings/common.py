"""The settings that several jobs have in common."""

import dataclasses
import logging
from collections.abc import Iterable
from typing import Self

from pert_lib.fields import for_devices, for_evaluation, for_model, for_training, setting
from pert_lib.messages import log
from pert_lib.settings.base import Settings

CORPUS_FORMATS = (
    "auto", "sentences", "paragraphs", "lines", "jsonl", "wikiextractor", "csv", "tsv", "parquet",
)  # fmt: skip
SEGMENTERS = ("auto", "ltp", "jieba", "whitespace", "none")
BACKENDS = ("tensorflow", "jax")
_STRATEGIES = ("auto", "one_device", "mirrored", "multi_worker", "tpu")


def dtype_policy_of(precision: str) -> str:
    """Keras's name for computing in `precision`, with weights in float32."""
    return precision if precision == "float32" else f"mixed_{precision}"


@dataclasses.dataclass(frozen=True)
class ModelSettings(Settings):
    init_checkpoint: str | None = for_model(
        None, "Ours, TensorFlow 1's or Hugging Face's: a prefix, a folder or a hub name."
    )
    bert_config_file: str | None = for_model(None, "A JSON file or a preset. Default: the model's.")
    vocab_file: str | None = for_model(
        None,
        "A vocab.txt or a tokenizer.json. Default: the model's. A vocab.txt that extends it "
        "makes the model grow.",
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
class EncodingSettings(Settings):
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
class DeviceSettings(Settings):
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
        "Keep attention's scores on the chip, and on a GPU fuse the norms too. For `backend=jax`. "
        "Default: on an H100 or H200, in bfloat16.",
    )
    max_restarts: int = for_devices(
        20, "Times that a command rejoins a cluster that lost a worker.", low=0
    )

    @property
    def keras_backend(self) -> str | None:
        return self.backend

    @property
    def dtype_policy(self) -> str:
        return dtype_policy_of(self.precision)


@dataclasses.dataclass(frozen=True)
class TrainingSettings(DeviceSettings, ModelSettings):
    output_dir: str = setting(None, "Where checkpoints and results go.", required=True)
    do_train: bool = for_training(False, "Train, or resume from `output_dir`.")
    do_eval: bool = for_evaluation(False, "Evaluate, and write eval_results.txt.")
    train_batch_size: int = for_training(32, "Examples per update, over all devices.", low=1)
    eval_batch_size: int = for_evaluation(8, "Rows per evaluation step.", low=1)
    learning_rate: float = for_training(5e-5, "The rate that the linear decay starts from.", low=0)
    weight_decay_rate: float | None = for_training(None, "The weight decay. BERT's is 0.01.", low=0)
    adam_bias_correction: bool | None = for_training(
        None, "Damp the first updates, which BERT's Adam does not."
    )
    gradient_accumulation_steps: int = for_devices(
        1, "Parts to split each batch into.", low=1, training_only=True
    )
    random_seed: int = for_training(
        12345, "Seeds weights, order and dropout.", low=0, high=2**31 - 1, training_only=False
    )
    iterations_per_loop: int = for_devices(1000, "Most steps per call to the device.", low=1)
    save_checkpoints_steps: int = for_training(
        1000, "Steps between checkpoints. If not given, also one each 15 minutes.", low=1
    )
    keep_checkpoint_max: int = for_training(5, "Recent checkpoints to keep.", low=2)
    keep_checkpoint_every_steps: int = for_training(
        0, "Keep one for good at each multiple of this.", low=0
    )
    eval_every_steps: int = for_training(
        0, "Steps between evaluations during training. 0: none.", low=0
    )
    keep_best_checkpoint: bool = for_training(
        False, "Keep the best evaluation's weights in output_dir/best, and report from them."
    )
    best_metric: str | None = for_training(
        None, "The score that picks the best checkpoint, such as loss. Default: the usual one."
    )
    early_stopping_patience: int = for_training(
        0, "Stop after so many evaluations without a new best, and keep that. 0: never.", low=0
    )

    def log_chosen(self, title: str, names: Iterable[str]) -> None:
        """Shows those of these settings that matter most, and logs them all."""
        main = ("num_train_steps", "train_batch_size", "learning_rate", "max_seq_length")
        names = sorted(names)
        for level, shown in (
            (logging.INFO, [x for x in main if x in names]),
            (logging.DEBUG, names),
        ):
            if shown:
                log.log(
                    level, "%s: %s.", title, " ".join(f"`{x}={getattr(self, x)}`" for x in shown)
                )

    def evaluating_every(self, steps: int) -> Self:
        """Chooses an evaluation every `steps` steps, unless `eval_every_steps` is already decided.

        Each evaluation also saves a checkpoint. The user did not ask for those, so only two are
        kept.
        """
        if self.is_decided("eval_every_steps"):
            return self
        return self.choosing({"eval_every_steps": steps, "keep_checkpoint_max": 2})
