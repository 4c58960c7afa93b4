"""Continues a small BERT with PerLM for two minutes, and shows what it has learned.

python demo.py [--input_file=your_text.txt]
"""

import dataclasses
import os
import statistics
from collections.abc import Sequence

from pert_lib import cli, files, flag_text, process
from pert_lib.fields import setting
from pert_lib.settings.base import Settings
from pert_lib.settings.pretraining import PretrainingSettings
from pert_lib.settings.records import RecordSettings

_EVAL_BATCH_SIZE, _EVAL_STEPS = 32, 30
_SENTENCES_SHOWN = 5


@dataclasses.dataclass(frozen=True)
class DemoSettings(Settings):
    input_file: str | None = setting(None, "Your text. Default: prose that ships with Python.")
    init_checkpoint: str = setting(
        "google/bert_uncased_L-2_H-128_A-2", "A hub name or a local folder."
    )
    output_dir: str = setting("demo_output", "Each run takes a new numbered folder in here.")
    num_train_steps: int = setting(800, "Updates in all.", low=1)


def demonstrate(settings: DemoSettings) -> None:
    from pert_lib import demo
    from pert_lib.checkpoints import sources
    from pert_lib.demo import curve, repairs
    from pert_lib.demo.text import python_prose
    from pert_lib.jobs import make_records
    from pert_lib.jobs.pretraining import driver as pretraining

    sources.open_source(settings.init_checkpoint)  # With no hub, this says so at once.
    folder = demo.new_folder(settings.output_dir)
    text, train, held_out, model, picture = (
        os.path.join(folder, name)
        for name in ("text.txt", "train.tfrecord", "eval.tfrecord", "model", "curve.png")
    )
    if not settings.input_file:
        files.write(text, python_prose())

    for_records = {
        "input_file": settings.input_file or text,
        "output_file": train,
        "eval_output_file": held_out,
        "eval_fraction": 0.1,
        "vocab_file": settings.init_checkpoint,
        # On short rows with four words to place, a small model leaves "point at yourself" soonest.
        "max_seq_length": 20,
        "masked_lm_prob": 0.22,
        "short_seq_prob": 0,
        "dupe_factor": 3,
        "num_workers": None if settings.input_file else 1,
    }
    make_records.run(demo.announced(RecordSettings, for_records))

    for_training = {
        "input_file": train,
        "eval_file": held_out,
        "init_checkpoint": settings.init_checkpoint,
        "do_eval": True,
        "eval_batch_size": _EVAL_BATCH_SIZE,
        "max_eval_steps": _EVAL_STEPS,
        "output_dir": model,
        "do_train": True,
        "prediction_space": "local",  # Positions alone learn word order soonest.
        "weight_decay_rate": 0.1,
        "train_batch_size": 80,
        "learning_rate": 7e-4,
        "num_train_steps": settings.num_train_steps,
        "num_warmup_steps": settings.num_train_steps // 10,
        "eval_every_steps": max(settings.num_train_steps // 5, 1),
    }
    pretraining.run(demo.announced(PretrainingSettings, for_training))

    chance = curve.chance(held_out, _EVAL_BATCH_SIZE * _EVAL_STEPS)
    points = curve.moved_accuracy_by_step(model)
    curve.plot(points, picture, chance)
    found = repairs.held_out_repairs(model, held_out)
    print("\nThe first plain sentences of the held-out text. Told that the «marked» words are")
    print("out of order, the model picks another order for them:\n")
    print("\n".join(repairs.lines_for(found, _SENTENCES_SHOWN)))
    if found:
        right = statistics.mean(repair.is_right for repair in found)
        guessed = statistics.mean(repair.odds_of_a_guess for repair in found)
        print(f"Of {len(found)} shuffled texts it restores {right:.0%}; guessing, {guessed:.0%}.")
    print(f"Held-out moved accuracy: {chance:.1%} by chance, {points[-1][1]:.1%} after training.")
    print(
        f"The learning curve is in {picture}.\n\nNext, teach it to mend word order, and export it:"
    )
    tuned = os.path.join(folder, "wor")
    tuning = {
        "init_checkpoint": model,
        "train_file": settings.input_file or text,
        "output_dir": tuned,
    }
    tuning["do_train"] = "true"
    export = {
        "init_checkpoint": model,
        "export_dir": os.path.join(folder, "export"),
        "format": "huggingface",
    }
    print(" ", flag_text.as_command("run_wor", tuning))
    print(" ", flag_text.as_command("export_model", export))


def main(argv: Sequence[str] | None = None) -> None:
    if argv is None:
        process.prepare()
    cli.run(DemoSettings, demonstrate, argv)


if __name__ == "__main__":
    main()
