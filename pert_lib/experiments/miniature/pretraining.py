"""Plans a miniature's pre-training: one text, one start and one budget of FLOPs for all rows."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from permutation import SELECTION_RATE
from pert_config import BertConfig
from pert_lib import files, hardware
from pert_lib.checkpoints import model_config, model_files
from pert_lib.experiments import provenance, rows
from pert_lib.experiments.grid import Model
from pert_lib.experiments.miniature import design, text
from pert_lib.experiments.rows import Row
from pert_lib.experiments.run import Run
from pert_lib.experiments.settings import ExperimentSettings
from pert_lib.jobs.pretraining import recipe
from pert_lib.settings.pretraining import PretrainingSettings
from pert_lib.settings.records import RecordSettings

_OF_A_ROW = ("objective", "permutation_granularity", "prediction_space", "full_prediction")
# The default recipe's choices that every objective can share. Its larger selection at the start is
# not among them, since MLM's records cannot be selected afresh.
_SHARED = (
    "train_batch_size", "learning_rate", "weight_decay_rate", "adam_bias_correction",
    "decay_proportion", "optimizer", "local_attention_init", "cooccurrence_init",
    "num_warmup_steps", "precision",
)  # fmt: skip
# A token loss at the start would blur Table 11.
_OF_PERLM = {
    "dynamic_permutation": True,
    "initial_selection_rate": SELECTION_RATE,
    "vocab_warmup_steps": 0,
}
_MOST_COPIES = 10


def refuse_reserved(settings: ExperimentSettings) -> None:
    for name in ("data_flags", "pretraining_flags"):
        reserved = (*_OF_A_ROW, *_OF_PERLM, "init_checkpoint")
        rows.refuse_reserved(settings.checked_flags(name), reserved, f"`{name}`")


def models(settings: ExperimentSettings, prepared: text.Text) -> dict[str, Model]:
    """Every row's model, by its key in `design.VARIANTS`, with the runs that make it."""
    planner = _Planner(settings, prepared)
    return {key: planner.model(key) for key in design.VARIANTS}


class _Planner:
    def __init__(self, settings: ExperimentSettings, prepared: text.Text) -> None:
        self._settings, self._text = settings, prepared
        self._of_records = {
            **design.RECORDS,
            "input_file": prepared.corpus,
            "input_format": "sentences",
            "vocab_file": prepared.vocab_file,
            **text.without_reading(settings.checked_flags("data_flags")),
        }
        self._length = int(self._of_records["max_seq_length"])
        self._given = {**design.PRETRAINING, **settings.checked_flags("pretraining_flags")}
        size = len(model_files.load_vocabulary(prepared.vocab_file, None).tokens)
        self._config = _shape(self._given, size)
        self._default = self._with_recipe({})

    def model(self, key: str) -> Model:
        variant, default = design.VARIANTS[key], self._default
        is_mlm = "objective" in variant.values
        steps = round(default.num_train_steps * self._flops({}) / self._flops(variant.values))
        own = self._with_recipe({"num_train_steps": steps})
        passes = steps * own.train_batch_size * self._length / self._text.characters
        # PerLM permutes its records afresh at each reading, where MLM needs a copy for each pass.
        copies = min(math.ceil(passes), _MOST_COPIES) if is_mlm else 1
        records = self._records(variant.values.get("objective", "perlm"), copies)

        values = {
            **{name: getattr(own, name) for name in _SHARED},
            **({} if is_mlm else _OF_PERLM),
            **self._given,
            "input_file": records.values["output_file"],
            "do_train": True,
            "do_eval": True,
            "num_train_steps": steps,
            "random_seed": own.random_seed + (key == design.REPEAT),
            **variant.values,
        }
        stem = files.join(self._settings.output_dir, "pretraining", key)
        folder = provenance.folder_for(stem, values, None, None)
        # This is added after the folder is named, because the held-out records are not made yet.
        values["eval_file"] = records.values["eval_output_file"]
        stage = "first weights" if key == design.UNTRAINED else "pre-training"
        training = Run.of(key, f"{key}, {stage}", PretrainingSettings, values, folder)
        # The usual rate of fine-tuning is meant for longer runs, from a better model.
        finetuning = {"learning_rate": default.learning_rate, "adam_bias_correction": True}
        row = Row(key, folder, finetuning | self._settings.checked_flags("finetuning_flags"))
        return Model(row, identity=folder, preparation=(records, training))

    def _records(self, objective: str, copies: int) -> Run:
        values = {"dupe_factor": copies, **self._of_records, "objective": objective}
        stem = files.join(self._settings.output_dir, "records", objective)
        folder = provenance.folder_for(stem, values, None, None)
        values["eval_output_file"] = files.join(folder, "held_out.tfrecord")
        return Run.of(objective, f"{objective}, records", RecordSettings, values, folder)

    def _with_recipe(self, changes: Mapping[str, Any]) -> PretrainingSettings:
        """The settings that `run_pretraining.py` would choose for this model and text."""
        values = {"input_file": self._text.corpus, "output_dir": "unused", "objective": "perlm"}
        given = PretrainingSettings.of(
            {**self._given, **values, "max_seq_length": self._length, **changes}
        )
        data = recipe.DataSummary(max(self._text.characters // self._length, 1))
        return recipe.for_training(given, self._config, recipe.Start.RANDOM, data, replicas=1)

    def _flops(self, values: Mapping[str, Any]) -> float:
        """The FLOPs of one token, for a row with these settings."""
        is_mlm = "objective" in values
        space = values.get("prediction_space", "global" if is_mlm else "local")
        share = 1 if values.get("full_prediction") else SELECTION_RATE
        return hardware.pretraining_flops_per_token(
            self._config,
            self._length,
            position_share=0 if space == "global" else share,
            token_share=0 if space == "local" else share,
            is_mlm=is_mlm,
        )


def _shape(values: Mapping[str, Any], vocab_size: int) -> BertConfig:
    config = model_config.read(values["bert_config_file"], vocab_size)
    layers = int(values.get("num_hidden_layers", config.num_hidden_layers))
    return dataclasses.replace(config, vocab_size=vocab_size, num_hidden_layers=layers)
