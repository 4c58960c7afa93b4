"""The API's side of each row. Its arguments are a function's name and the row's flags, as JSON."""

import json
import sys
from typing import Any

from benchmarks.features import inputs
from pert_lib import api, flag_text
from pert_lib.experiments import rows
from pert_lib.tasks.catalog import BY_SCRIPT


def train(script: str, output: str, train_file: str, **keywords: Any) -> None:
    api.finetune(BY_SCRIPT[script].TASK, train_file, output_dir=output, **keywords)


def evaluate(init_checkpoint: str, eval_file: str, **_: Any) -> None:
    print(api.load(init_checkpoint).evaluate(eval_file))


def predict(script: str, init_checkpoint: str, predict_file: str, **_: Any) -> None:
    model = api.load(init_checkpoint)
    match script:
        case "run_classifier":
            print(model.classify([row["text"] for row in inputs.table(predict_file)]))
        case "run_ner":
            print(model.tag(inputs.lines(predict_file)))
        case "run_squad":
            asked = inputs.questions(predict_file)
            print(model.answer([x["question"] for x in asked], [x["context"] for x in asked]))
        case "run_wor":
            print(model.reorder(inputs.lines(predict_file)))


def embed(init_checkpoint: str, input_file: str, **_: Any) -> None:
    print(api.load(init_checkpoint).embed(inputs.lines(input_file)).shape)


def export(init_checkpoint: str, output: str, format: str, **_: Any) -> None:
    api.load(init_checkpoint).export(output, format)


def compare(
    script: str, output: str, train_file: str, checkpoints: str, finetuning_flags: str, **more: Any
) -> None:
    models = {
        x.name: {"init_checkpoint": x.checkpoint, **x.values} for x in rows.parse(checkpoints)
    }
    shared = flag_text.read(finetuning_flags, "finetuning_flags")
    api.compare(train_file, models, output_dir=output, **shared, **more)


if __name__ == "__main__":
    globals()[sys.argv[1]](**json.loads(sys.argv[2]))
