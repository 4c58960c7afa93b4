"""Scores a pre-training model on the job's held-out records."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence

from modeling import Tensor
from objectives import Objective
from pert_lib.data.examples.masking import AddedMasks
from pert_lib.data.records import stream
from pert_lib.jobs.pretraining import repermuting
from pert_lib.jobs.pretraining.preparation import Job

_MASKED_LOSS = "masked_lm_loss"


class Evaluator:
    """Scores the model when called. It caches its compiled steps, as training calls it often."""

    def __init__(self, job: Job, model: Objective) -> None:
        self._job, self._model = job, model
        training = job.inputs.training
        self._records = job.inputs.held_out or training
        self._permuter = repermuting.for_scoring(job.settings, training, self._records)
        self._mappers: dict[Sequence[str], Callable] = {}

    def __call__(self) -> dict[str, float]:
        return self.to_save(self.with_baselines())

    def to_save(self, scores: Mapping[str, float]) -> dict[str, float]:
        return {name: x for name, x in scores.items() if name not in self._model.progress_only}

    def with_baselines(self) -> dict[str, float]:
        model = self._model
        losses = model.losses_at(model.switch_step)
        if masks := self._job.masks:
            # Score the position loss on unmasked input, so that it is comparable with runs that
            # have no `mask_rate`. The masked tokens get a second pass.
            plain = tuple(name for name in losses if name != _MASKED_LOSS)
            sums = self._sums(plain, None) + self._sums((_MASKED_LOSS,), masks)
        else:
            sums = self._sums(losses, None)
        return model.means(sums, losses)

    def _sums(self, losses: Sequence[str], masks: AddedMasks | None) -> Tensor:
        job, model, data = self._job, self._model, self._records
        size = job.devices.round_up(job.settings.eval_batch_size)
        count = math.ceil(sum(data.counts) / size)
        if losses not in self._mappers:
            self._mappers[losses] = job.devices.mapper(
                lambda batch: model.measure(batch, None, losses)[None], model.weights
            )
        batches = self._mappers[losses](
            functools.partial(
                stream.evaluation_batches, data, size, masks=masks, permuter=self._permuter
            ),
            min(count, job.settings.max_eval_steps or count),
        )
        with data.locating_corruption():
            return sum(by_replica.sum(0, dtype="float64") for by_replica in batches)
