"""Teaches the first layers of a Chinese BERT to mend word order, and shows what it does.

python demo_wor.py [--input_file=your_sentences.txt] [--pairs_file=wrong_and_right.tsv]

It is a short form of the recipe in docs/word_order.md.
"""

import dataclasses
import os
from collections.abc import Sequence

from pert_lib import cli, configs, fields
from pert_lib.cli import launch
from pert_lib.fields import setting as flag

_SENTENCES_SHOWN = 8
_PASSED_ON = ("init_checkpoint", "num_hidden_layers", "num_train_steps")


@dataclasses.dataclass(frozen=True)
class Flags:
    input_file: str | None = flag(None, "Clean text. Default: 290 model-written sentences.")
    pairs_file: str | None = flag(None, "Real errors to learn from too, and to be scored on.")
    init_checkpoint: str = flag("google-bert/bert-base-chinese", "A hub name or a local folder.")
    output_dir: str = flag("demo_output", "Each run takes a new numbered folder in here.")
    num_hidden_layers: int = flag(3, "How many of the model's first layers to take.", low=1)
    num_train_steps: int = flag(200, "Updates in all.", low=1)


def demonstrate(flags: Flags) -> None:
    import run_wor
    from pert_lib import api, showcase
    from pert_lib.jobs.finetuning.splits import Splits
    from pert_lib.tasks.word_order.orders import mended
    from pert_lib.tasks.word_order.pairs import order_of

    showcase.skip_xlas_greeting()
    folder, text = (
        showcase.new_folder(flags.output_dir),
        flags.input_file or configs.EVERYDAY_CHINESE,
    )
    given = {"recipe": "chosen", "train_file": flags.pairs_file or text, "eval_fraction": 0.15}
    given |= {"clean_file": flags.pairs_file and text, "keep_best_checkpoint": False}
    given |= {name: getattr(flags, name) for name in _PASSED_ON}
    given |= {"do_train": True, "do_eval": True, "output_dir": os.path.join(folder, "model")}
    launch.run_here("run_wor", given)

    settings = cli.parse(run_wor.Flags, fields.as_arguments(given))
    (task := run_wor.task_for(settings)).choose_defaults()
    held_out = Splits(task, settings).scored["dev"]
    rights = ((x.text, mended(x, order_of(x) or ())) for x in held_out)
    shown = [pair for pair in rights if pair[0] != pair[1]][:_SENTENCES_SHOWN]
    repairs = api.load(settings.output_dir).reorder([wrong for wrong, _ in shown])
    print("\nThe first wrong sentences of the held-out text:\n")
    for (wrong, right), repair in zip(shown, repairs, strict=True):
        verdict = "right" if repair == right else f"wrong; it was {right}"
        title = "Left as is" if repair == wrong else "Changed to"
        print(f"     Given: {wrong}\n{title}: {repair}  ({verdict})\n")
    scores = launch.read_results(os.path.join(settings.output_dir, "eval_results.txt"))
    restored, changed = (scores.get(f"eval_{name}", 0) for name in ("restored", "false_alarms"))
    print(
        f"Of {len(held_out)} held-out sentences, with {'real' if flags.pairs_file else 'made'} "
        f"errors, it restores {restored:.0%} of the wrong ones and changes {changed:.0%} of the "
        "correct ones."
    )


def main(argv: Sequence[str] | None = None) -> None:
    if argv is None:
        cli.prepare_process()
    cli.run(Flags, demonstrate, argv)


if __name__ == "__main__":
    main()
