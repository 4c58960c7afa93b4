"""The list of fine-tuning heads. Training, loading and every export follow from it."""

from collections.abc import Mapping, Sized

from pert_lib.tasks.classification.head import Classifier, MultiLabelClassifier, Regressor
from pert_lib.tasks.head import Head
from pert_lib.tasks.questions.head import SpanFinder
from pert_lib.tasks.tagging.head import Tagger
from pert_lib.tasks.word_order.heads import NextPointer, PositionPointer

# Where heads share a scope, the first listed is used for a model that states no `problem_type`.
HEADS: dict[str, Head] = {
    head.name: head
    for head in (
        Classifier(), MultiLabelClassifier(), Regressor(), Tagger(), SpanFinder(), NextPointer(),
        PositionPointer(),
    )
}  # fmt: skip


def among(arrays: Mapping[str, Sized], problem_type: str | None) -> Head | None:
    """The head whose weights are among `arrays`."""
    present = [head for head in HEADS.values() if head.sizing_weight in arrays]
    stated = [
        head
        for head in present
        if problem_type
        and head.problem_type == problem_type
        and len(arrays[head.sizing_weight]) >= head.fewest_outputs
    ]
    return next(iter(stated + present), None)
