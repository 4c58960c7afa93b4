"""Teaches the first layers of a Chinese BERT to mend word order, and shows what it does.

python demo_wor.py [--input_file=your_sentences.txt] [--pairs_file=wrong_and_right.tsv]

It is a short form of the recipe in docs/results/word_order.md.
"""

import dataclasses
import os
from collections.abc import Sequence

from pert_lib import cli, configs, process
from pert_lib.fields import setting
from pert_lib.settings.base import Settings
from pert_lib.tasks.word_order.settings import WordOrderSettings

_SENTENCES_SHOWN = 8
_PASSED_ON = ("init_checkpoint", "num_hidden_layers", "num_train_steps")


@dataclasses.dataclass(frozen=True)
class WordOrderDemoSettings(Settings):
    input_file: str | None = setting(None, "Clean text. Default: 290 model-written sentences.")
    pairs_file: str | None = setting(None, "Real errors to learn from too, and to be scored on.")
    init_checkpoint: str = setting("google-bert/bert-base-chinese", "A hub name or a local folder.")
    output_dir: str = setting("demo_output", "Each run takes a new numbered folder in here.")
    num_hidden_layers: int = setting(3, "How many of the model's first layers to take.", low=1)
    num_train_steps: int = setting(200, "Updates in all.", low=1)


def demonstrate(settings: WordOrderDemoSettings) -> None:
    from pert_lib import api, demo
    from pert_lib.jobs.finetuning import driver
    from pert_lib.jobs.finetuning.splits import read_splits
    from pert_lib.tasks.word_order.orders import mended
    from pert_lib.tasks.word_order.pairs import order_of

    folder, text = (
        demo.new_folder(settings.output_dir),
        settings.input_file or configs.EVERYDAY_CHINESE,
    )
    given = {"recipe": "chosen", "train_file": settings.pairs_file or text, "eval_fraction": 0.15}
    given |= {"clean_file": settings.pairs_file and text, "keep_best_checkpoint": False}
    given |= {name: getattr(settings, name) for name in _PASSED_ON}
    given |= {"do_train": True, "do_eval": True, "output_dir": os.path.join(folder, "model")}
    tuning = demo.announced(WordOrderSettings, given)
    scores = driver.run(tuning)

    task = tuning.make_task()
    task.choose_defaults()
    held_out = read_splits(task, tuning).scored["dev"]
    rights = ((x.text, mended(x, order_of(x) or ())) for x in held_out)
    shown = [pair for pair in rights if pair[0] != pair[1]][:_SENTENCES_SHOWN]
    repairs = api.load(tuning.output_dir).reorder([wrong for wrong, _ in shown])
    print("\nThe first wrong sentences of the held-out text:\n")
    for (wrong, right), repair in zip(shown, repairs, strict=True):
        verdict = "right" if repair == right else f"wrong; it was {right}"
        title = "Left as is" if repair == wrong else "Changed to"
        print(f"     Given: {wrong}\n{title}: {repair}  ({verdict})\n")
    restored, changed = (scores.get(f"eval_{name}", 0) for name in ("restored", "false_alarms"))
    print(
        f"Of {len(held_out)} held-out sentences, with {'real' if settings.pairs_file else 'made'} "
        f"errors, it restores {restored:.0%} of the wrong ones and changes {changed:.0%} of the "
        "correct ones."
    )


def main(argv: Sequence[str] | None = None) -> None:
    if argv is None:
        process.prepare()
    cli.run(WordOrderDemoSettings, demonstrate, argv)


if __name__ == "__main__":
    main()
