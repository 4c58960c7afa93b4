"""The task of `run_wor.py`. The head for its tags is in `tagging/`."""

import dataclasses
import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pert_lib.data import holdout
from pert_lib.messages import UserError, log
from pert_lib.tasks.features import Features, Setup
from pert_lib.tasks.split import Split
from pert_lib.tasks.tagging import windows
from pert_lib.tasks.tagging.sentence import Sentence
from pert_lib.tasks.task import Blocks, Output, Task, TaskState, TrainingDefaults
from pert_lib.tasks.word_order import (
    chinese_scripts,
    decode,
    orders,
    pointing,
    score,
    search,
    write,
)
from pert_lib.tasks.word_order.decode import Repair
from pert_lib.tasks.word_order.errors import ErrorOptions
from pert_lib.tasks.word_order.read import REAL_FORMATS, Example, Reader
from pert_lib.tasks.word_order.tags import LABELS

# Pre-training asks its head mostly about positions that were moved, so without fine-tuning the head
# proposes too many moves and needs a high threshold.
_UNTUNED_CONFIDENCES = {"positions": 0.99}
_HEADS = ("tagging", *search.SCORES)
# Fewer correct sentences than this cannot show that only a few in a hundred are changed.
_FEWEST_CORRECT = 100


class WordOrderState(TaskState, frozen=True):
    min_confidence: float = 0
    errors: ErrorOptions | None = None


class WordOrder(Task):
    job = "word_order"
    state: WordOrderState
    baseline_rule = "changes nothing"

    always_holds_out_dev = True

    def __init__(
        self,
        errors: ErrorOptions | None = None,
        given: Collection[str] | None = None,
        *,
        clean_file: str | None = None,
        ltp_model: str | None = None,
        min_confidence: float | None = None,
        head: str | None = None,
        trains: bool = False,
    ) -> None:
        """`given` names the fields of `errors` that override a model's saved ones. Default: all."""
        self._reader, self._clean_file = Reader(errors or ErrorOptions(), ltp_model), clean_file
        values = vars(errors) if errors else {}
        self._given = {name: x for name, x in values.items() if given is None or name in given}
        self.state = WordOrderState.of({"min_confidence": min_confidence})
        # A model that was never fine-tuned can only use its pre-training head.
        self._is_head_settled, self._is_confidence_given = bool(head), min_confidence is not None
        self._is_fine_tuned = trains
        self._set_head(head or ("tagging" if trains else "positions"))

    def _set_head(self, head: str) -> None:
        self.head, self._points = head, head in search.SCORES
        self.fixed_labels = () if self._points else LABELS
        # Copies with fresh errors replace further epochs. A pointer head gets fewer steps, because
        # it soon memorizes the text.
        self.training_defaults = TrainingDefaults(
            1000 if self._points else 3000, 2.5, epochs=1, wide_rate=2.5
        )

    def choose_defaults(self) -> None:
        self._set_head(self.head if self._is_head_settled else "pointer")
        reader, shapes = self._reader, "learnt" if self._points else "one_word"
        reader.makes_enough = True
        reader.errors = dataclasses.replace(
            reader.errors, error_shapes=reader.errors.error_shapes or shapes
        )
        self.is_tunable = not self._is_confidence_given

    @property
    def headline_metric(self) -> str:
        """Pointer heads count whole sentences: span F1 omits errors that tags cannot express."""
        return "restorable" if self._points else self.best_metric

    def continue_from(self, head: str, run: Mapping[str, Any]) -> None:
        super().continue_from(head, run)
        if head in _HEADS and not self._is_head_settled:
            self._set_head(head)
        self._is_head_settled = True
        self._is_fine_tuned |= run.get("job") == self.job
        if saved := self.state.errors:
            self._reader.likely_format = saved.input_format
            asked: Any = {"input_format": "auto"} if saved.input_format in REAL_FORMATS else {}
            self._reader.errors = dataclasses.replace(saved, **asked | self._given)
        used, remembered = self.state.min_confidence, WordOrderState.of(run).min_confidence
        self.is_tuned = bool(remembered) and run.get("finished", True)
        # A preset may have set the value without the user noticing.
        if remembered and used != remembered:
            log.info("Using `min_confidence=%g`, and not the model's own %g.", used, remembered)

    def read(self, split: Split) -> Iterable[Example]:
        if not split.labelled:
            return self._reader.read_unlabelled(split.locate())
        input_format, found = self._reader.examples(split.locate())
        if split.name == "train":
            errors = dataclasses.replace(self._reader.errors, input_format=input_format)
            self.state = self.state.model_copy(update={"errors": errors})
            if self._clean_file and input_format not in REAL_FORMATS:
                raise UserError(
                    f"`clean_file` goes with real errors, but {split.locate()} is clean text too. "
                    "Join the two files, or pass `input_format=pairs`, m2 or tagged."
                )
        return found

    def texts_of(self, example: Example) -> tuple[str, ...]:
        return (example.text,)

    def key_of(self, example: Example) -> int:
        """Ignores order and script, so a sentence shares a split with all of its reorderings."""
        return holdout.key(chinese_scripts.simplified(example.text), in_any_order=True)

    def extra_training_examples(self) -> list[Example]:
        return self._reader.clean_text(self._clean_file) if self._clean_file else []

    def prepare_examples(self, examples: list[Example], training: bool) -> list[Sentence]:
        return self._reader.with_errors(examples, training, self._points)

    def encode(
        self, examples: Sequence[Sentence], setup: Setup, training: bool = False
    ) -> Features:
        if self._points:
            return pointing.encode(examples, setup, self.head)
        if not self.can_reuse_head(setup.labels, LABELS):
            raise UserError(
                "This model tags something else than word order. Train one with run_wor.py."
            )
        ids, splits = windows.word_tokens(examples, setup.vocabulary)
        label_ids = ([setup.labels.index(tag) for tag in x.tags or ()] for x in examples)
        return windows.encode(examples, label_ids, ids, splits, setup)

    def decode(self, features: Features, logits: Sequence[np.ndarray]) -> list[Repair]:
        if not self._points:
            by_word = windows.word_logits(features.examples, features, logits)
            found = (decode.from_tags(scores, features.setup.labels) for scores in by_word)
        else:
            rows = zip(features.origins, logits, strict=True)
            found = (
                decode.from_pointers(own, features.examples[index], self.head)
                for index, own in itertools.groupby(rows, lambda row: row[0].sentence)
            )
        least = self.state.min_confidence
        if not (self._is_fine_tuned or self._is_confidence_given):
            least = _UNTUNED_CONFIDENCES.get(self.head, least)
        return [dataclasses.replace(x, least=least) for x in found]

    def baseline(self, features: Features) -> list[Repair]:
        return [Repair((), [0] * len(sentence.words)) for sentence in features.examples]

    def can_tune_on(self, dev: Sequence[Sentence]) -> bool:
        wrong = sum(map(score.is_wrong, dev))
        return wrong > 0 and len(dev) - wrong >= _FEWEST_CORRECT

    def tune(self, features: Features, logits: Sequence[np.ndarray]) -> str:
        least = score.least_confidence(features.examples, self.decode(features, logits))
        self.state = self.state.model_copy(update={"min_confidence": least})
        return f"`min_confidence={least:g}`"

    def score(
        self, examples: Sequence[Sentence], predictions: Sequence[Repair], setup: Setup
    ) -> dict[str, float]:
        scores = score.scores(examples, predictions)
        if "restored" in scores:
            scores["restorable"] = score.restorable(examples, predictions)
        return scores

    def reports(
        self, examples: Sequence[Sentence], predictions: Sequence[Repair], setup: Setup
    ) -> Mapping[str, str]:
        pairs = zip(examples, predictions, strict=True)
        changed = ((x, repair) for x, repair in pairs if len(x.words) < 20 and repair.describe(x))
        for sentence, repair in itertools.islice(changed, 3):
            new = orders.mended(sentence, repair.order)
            verdict = "right" if score.comes_out_right(sentence, repair) else "wrong"
            log.info(
                "     Given: %s\nChanged to: %s (%s)",
                sentence.text,
                new,
                verdict,
                extra={"quotes_text": True},
            )
        restored, kept = score.outcomes(examples, predictions)
        log.info(
            "Restored %d of %d wrong sentences, and changed %d of %d correct ones.",
            sum(restored), len(restored), kept.count(False), len(kept),
        )  # fmt: skip
        return {"eval_confidence.tsv": score.by_confidence(examples, predictions)}

    def write(self, blocks: Blocks, setup: Setup, output: Output) -> None:
        write.predictions(blocks, output)
