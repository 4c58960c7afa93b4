"""Compares a model with a baseline that ignores the text, and explains a poor result."""

from collections.abc import Mapping

from pert_lib.jobs.finetuning import recipe
from pert_lib.settings.finetuning import FinetuningSettings
from pert_lib.tasks.features import Features
from pert_lib.training import best

# The share of the gap from the baseline to a perfect score that a model must close.
_LEAST_GAIN = 0.05
_FEW_ROWS, _FEW_STEPS = 500, 200


def table(scores: Mapping[str, float], baseline: Mapping[str, float], title: str) -> str:
    rows = (f"{scores[x]:12.4f} {baseline[x]:12.4f}  {x}" for x in baseline if x in scores)
    return "\n".join([title, f"{'model':>12} {'rule':>12}", *rows])


def overall(scores: Mapping[str, float]) -> dict[str, float]:
    """Leaves out the scores by type of entity, such as f1_PER."""
    prefixes = tuple(f"{name}_" for name in scores)
    return {name: x for name, x in scores.items() if not name.startswith(prefixes)}


def is_no_better(
    scores: Mapping[str, float], baseline: Mapping[str, float], metric: str, rows: int
) -> bool:
    """Whether the model closes too little of the gap between the baseline and a perfect score.

    The bar is higher for a dev set of few `rows`, where luck alone closes more of the gap.
    """
    if metric not in scores or metric not in baseline:
        return False
    perfect = 0 if best.is_lower_better(metric) else 1
    gap = abs(perfect - baseline[metric])
    return (
        gap > 0
        and abs(perfect - scores[metric]) > (1 - max(_LEAST_GAIN, min(rows**-0.5, 0.5))) * gap
    )


def likeliest_cause(settings: FinetuningSettings, training: Features) -> str:
    """Advice for a model that is no better than the baseline.

    `settings` must be as the user gave them, before the recipe filled in the rest.
    """
    rows, unknown = len(training.examples), training.setup.vocabulary.special.unknown
    if not rows and "long_texts" in settings.given:
        return "It may have learnt from another part of each text. Leave out `long_texts`."
    if not rows:
        return "If it did better in training, check that this data is like that."
    if not settings.init_checkpoint:
        return "It started from random weights. Pass a pre-trained model as `init_checkpoint`."
    if sum((ids == unknown).sum() for ids in training.ids) > 0.1 * sum(training.sizes()):
        return "Its vocabulary lacks much of the text. Start from a model for this language."
    if training.too_long > rows / 2:
        return "Most texts are cut. Pass `long_texts=windows`, or raise `max_seq_length`."
    if settings.recipe == "bert" or settings.is_berts_command:
        return "BERT's settings suit large models and files. Try `recipe=chosen`."
    lengths = filter(settings.is_given, recipe.LENGTHS)
    if (name := next(lengths, None)) and settings.steps_for(training.epoch_size) < _FEW_STEPS:
        return f"It trained for too few steps. Leave out `{name}`."
    if settings.is_given("learning_rate"):
        return "The rate may not suit this model. Leave out `learning_rate`."
    if rows < _FEW_ROWS:
        return f"{rows} examples are few. Add more, or start from a larger model."
    return (
        "Check that the right columns were read, and that the text shows the answer. If so, start "
        "from a larger model."
    )
