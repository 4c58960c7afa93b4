"""Where a command's results go, and what a user is likely to run next."""

import posixpath

from pert_lib import flag_text, log_file
from pert_lib.messages import log
from pert_lib.settings.base import Settings
from pert_lib.settings.finetuning import FinetuningSettings
from pert_lib.settings.pretraining import PretrainingSettings
from pert_lib.settings.records import RecordSettings
from pert_lib.settings.vocabulary import VocabularySettings

_NEW_RUN = {"output_dir": "FOLDER", "do_train": "true"}


def folder_of(settings: Settings) -> str | None:
    values = vars(settings)
    of_file = posixpath.dirname(values.get("output_file") or "")
    return values.get("output_dir") or values.get("export_dir") or of_file


def log_next_step(settings: Settings) -> None:
    """Words in capitals stand for what only the user knows."""
    values: dict[str, str | None]
    match settings:
        case FinetuningSettings(do_train=True, do_predict=False, predict_file=None):
            _log_folder(settings.output_dir)
            script, values = settings.SCRIPT, {"output_dir": settings.output_dir}
            values["predict_file"] = "FILE"
        case FinetuningSettings(do_train=True):
            _log_folder(settings.output_dir)
            script, values = "export_model", {"init_checkpoint": settings.output_dir}
            values |= {"export_dir": "FOLDER", "format": "huggingface"}
        case PretrainingSettings(do_train=True, plan_for=None):
            _log_folder(settings.output_dir)
            script, values = "run_classifier", {"init_checkpoint": settings.output_dir}
            values |= {"train_file": "FILE", **_NEW_RUN}
        case RecordSettings():
            records = settings.output_file + "-*" * (settings.num_shards > 1)
            script, values = "run_pretraining", {"input_file": records}
            values |= {"eval_file": settings.eval_output_file, "init_checkpoint": "MODEL"}
            values |= _NEW_RUN
        case VocabularySettings():
            model = "MODEL" if (settings.extend or "").endswith(".txt") else settings.extend
            script, values = "run_pretraining", {"input_file": settings.input_file}
            start = {"init_checkpoint": model} if settings.extend else {"bert_config_file": "SHAPE"}
            values |= {"vocab_file": settings.output_file, **start, **_NEW_RUN}
        case _:
            return
    log.info("Next: %s", flag_text.as_command(script, values).replace("do_train=true", "do_train"))


def _log_folder(folder: str) -> None:
    log.info("The model is in %s, and the details of this run in its %s.", folder, log_file.NAME)
