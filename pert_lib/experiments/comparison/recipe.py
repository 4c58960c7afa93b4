"""Chooses a rate and a length of training under which a comparison means something."""

from collections.abc import Collection

from pert_config import BertConfig

_LENGTHS = {"num_train_epochs", "num_train_steps"}


def choose(
    config: BertConfig, is_sparse: bool, epoch_steps: int, given: Collection[str]
) -> dict[str, object]:
    """BERT's 3 epochs at 5e-5 suit BERT-base on a large file, and barely move a small model.

    Where nearly every target is "no", as with tags or several labels, the task `is_sparse`: a
    small model first learns only that, and needs more to get past it.
    """
    is_small = config.hidden_size <= 512
    # 3e-4 for BERT-Tiny, 5e-5 for BERT-base and 2e-5 for BERT-large.
    rate = 3e-4 * (128 / config.hidden_size) * min(1, 12 / config.num_hidden_layers)
    rate *= 3.3 if is_small and is_sparse else 1
    steps = 300 * (2 if is_sparse else 1)
    recipe: dict[str, object] = {"learning_rate": float(f"{min(rate, 1e-3):.0e}")}
    if not _LENGTHS.intersection(given):  # Steps would override the epochs that were given.
        recipe |= {"num_train_steps": steps} if 3 * epoch_steps < steps else {"num_train_epochs": 3}
    return {name: value for name, value in recipe.items() if name not in given}
