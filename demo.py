"""Continues a small BERT with PerLM for two minutes, and shows what it has learned.

python demo.py [--input_file=your_text.txt]
"""

import dataclasses
import os
import statistics
from collections.abc import Sequence

from pert_lib import cli, files
from pert_lib.cli import launch
from pert_lib.fields import setting as flag

_EVAL_BATCH_SIZE, _EVAL_STEPS = 32, 30
_SENTENCES_SHOWN = 5


@dataclasses.dataclass(frozen=True)
class Flags:
    input_file: str | None = flag(None, "Your text. Default: prose that ships with Python.")
    init_checkpoint: str = flag(
        "google/bert_uncased_L-2_H-128_A-2", "A hub name or a local folder."
    )
    output_dir: str = flag("demo_output", "Each run takes a new numbered folder in here.")
    num_train_steps: int = flag(800, "Updates in all.", low=1)


def _run(script: str, **flags: object) -> None:
    launch.run_here(script, flags)


def demonstrate(flags: Flags) -> None:
    from pert_lib import showcase
    from pert_lib.checkpoints import sources

    sources.open_source(flags.init_checkpoint)  # With no hub, this says so at once.
    showcase.skip_xlas_greeting()
    folder = showcase.new_folder(flags.output_dir)
    text, train, held_out, model, curve = (
        os.path.join(folder, name)
        for name in ("text.txt", "train.tfrecord", "eval.tfrecord", "model", "curve.png")
    )
    if not flags.input_file:
        files.write(text, showcase.python_prose())

    _run(
        "create_pretraining_data",
        input_file=flags.input_file or text,
        output_file=train,
        eval_output_file=held_out,
        eval_fraction=0.1,
        vocab_file=flags.init_checkpoint,
        # On short rows with four words to place, a small model leaves "point at yourself" soonest.
        max_seq_length=20,
        masked_lm_prob=0.22,
        short_seq_prob=0,
        dupe_factor=3,
        num_workers=None if flags.input_file else 1,
    )
    _run(
        "run_pretraining",
        input_file=train,
        eval_file=held_out,
        init_checkpoint=flags.init_checkpoint,
        do_eval=True,
        eval_batch_size=_EVAL_BATCH_SIZE,
        max_eval_steps=_EVAL_STEPS,
        output_dir=model,
        do_train=True,
        prediction_space="local",  # Positions alone learn word order soonest.
        weight_decay_rate=0.1,
        train_batch_size=80,
        learning_rate=7e-4,
        num_train_steps=flags.num_train_steps,
        num_warmup_steps=flags.num_train_steps // 10,
        eval_every_steps=max(flags.num_train_steps // 5, 1),
    )

    chance = showcase.chance(held_out, _EVAL_BATCH_SIZE * _EVAL_STEPS)
    points = showcase.moved_accuracy_by_step(model)
    showcase.plot(points, curve, chance)
    repairs = showcase.held_out_repairs(model, held_out)
    print("\nThe first plain sentences of the held-out text. Told that the «marked» words are")
    print("out of order, the model picks another order for them:\n")
    print("\n".join(showcase.lines_for(repairs, _SENTENCES_SHOWN)))
    if repairs:
        right = statistics.mean(repair.is_right for repair in repairs)
        guessed = statistics.mean(repair.odds_of_a_guess for repair in repairs)
        print(f"Of {len(repairs)} shuffled texts it restores {right:.0%}; guessing, {guessed:.0%}.")
    print(f"Held-out moved accuracy: {chance:.1%} by chance, {points[-1][1]:.1%} after training.")
    print(f"The learning curve is in {curve}.\n\nNext, teach it to mend word order, and export it:")
    tuned = os.path.join(folder, "wor")
    tuning = {"init_checkpoint": model, "train_file": flags.input_file or text, "output_dir": tuned}
    tuning["do_train"] = "true"
    export = {
        "init_checkpoint": model,
        "export_dir": os.path.join(folder, "export"),
        "format": "huggingface",
    }
    print(f"  {launch.as_text('run_wor', tuning)}\n  {launch.as_text('export_model', export)}")


def main(argv: Sequence[str] | None = None) -> None:
    if argv is None:
        cli.prepare_process()
    cli.run(Flags, demonstrate, argv)


if __name__ == "__main__":
    main()
