"""The training step and its checkpointed state, written in `keras.ops` for both back ends.

Keras's `fit` is not used: it fails with several workers and with gradient accumulation, and its
optimizers clip each replica's gradient separately.
"""

import abc
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

import modeling
import optimization
from modeling import Tensor
from objectives import Objective
from pert_lib import hardware
from pert_lib.messages import UserError, log
from pert_lib.training import precision
from pert_lib.training.interface import Batch, Devices, MakeBatches
from pert_lib.training.wind_down import Goal, WindDown

_FIRST_LOSS_SCALE = 2.0**15
_STEPS_TO_DOUBLE_SCALE = 2000
# 2**32 divided by the golden ratio, as in Fibonacci hashing: its multiples spread out evenly.
_GOLDEN_RATIO_OF_2_TO_32 = 2654435761


@dataclasses.dataclass(frozen=True)
class Schedule:
    train_batch_size: int
    gradient_accumulation_steps: int
    learning_rate: float
    num_train_steps: int
    num_warmup_steps: int
    weight_decay_rate: float
    random_seed: int
    adam_bias_correction: bool = False
    decay_proportion: float = 1.0
    optimizer: str = "adam"
    precision: str | None = None  # That of the training steps. None: the model's own.

    @property
    def is_idle(self) -> bool:
        """Whether the run only saves its first weights, as that of a frozen encoder does."""
        return (self.learning_rate, self.num_train_steps) == (0, 1)

    def micro_batch_size(self, devices: Devices) -> int:
        """The micro-batch size: the examples that one replica handles in one forward pass."""
        return self.micro_batch_size_among(devices.replicas)

    def micro_batch_size_among(self, replicas: int) -> int:
        parts = replicas * self.gradient_accumulation_steps
        if self.train_batch_size % parts:
            raise UserError(
                f"`train_batch_size={self.train_batch_size}` must be a multiple of {parts}: "
                f"{replicas} device(s) times "
                f"`gradient_accumulation_steps={self.gradient_accumulation_steps}`."
            )
        return self.train_batch_size // parts


@dataclasses.dataclass
class Totals:
    """Sums over the steps of one or more calls to `Trainer.train`."""

    sums: Any = 0.0  # [metrics, 2]: weighted sums and total weights; see `Objective.measure`.
    tokens: float = 0.0
    failures: float = 0.0  # Steps whose loss or gradient was not finite.


class Trainer(abc.ABC):
    """Replicas add up their gradients, and each applies the same update to its own copy.

    A back end supplies the differentiation, the sums over replicas, and the loop over batches.
    """

    _counter_dtype: str

    def __init__(
        self, objective: Objective, schedule: Schedule, devices: Devices, batches_from: MakeBatches
    ) -> None:
        schedule.micro_batch_size(devices)
        self.objective, self.schedule, self.devices = objective, schedule, devices
        self.flops_per_step = 0  # Known once a step has been built.
        # For data that is held in memory a part at a time: `batches_from` is then called anew at
        # each multiple of this many steps, and need give no batch beyond the next one.
        self.steps_per_dataset: int | None = None
        self._batches_from = batches_from
        self._batches: Any = None
        self._weights = modeling.named_variables(objective)
        self._trained = {name: x for name, x in self._weights.items() if x.trainable}
        self._wind_down: WindDown | None = None
        self._scales_loss = objective.compute_dtype == "float16"
        is_bfloat16 = (schedule.precision or objective.compute_dtype) == "bfloat16"
        with devices.scope():
            self.optimizer = optimization.create_optimizer(
                schedule.learning_rate,
                schedule.num_train_steps,
                schedule.num_warmup_steps,
                schedule.weight_decay_rate,
                schedule.adam_bias_correction,
                schedule.decay_proportion,
                use_muon=schedule.optimizer == "muon",
                muon_dtype="bfloat16" if is_bfloat16 else "float32",
            )
            self.optimizer.build(list(self._trained.values()))
            self._step = _variable(0, self._counter_dtype)
            self._loss_scale = _variable(_FIRST_LOSS_SCALE if self._scales_loss else 1.0)
            self._finite_steps = _variable(0, self._counter_dtype)
            # The metrics' sums, then a row for tokens and failures.
            self._totals = _variable(np.zeros([len(objective.metric_names) + 1, 2]))

    @property
    def step(self) -> int:
        return int(self._step.numpy())

    @property
    def last_step(self) -> int:
        """The step at which training ends, as far as is known now."""
        planned = self.schedule.num_train_steps
        return min((self._wind_down and self._wind_down.last_step) or planned, planned)

    @property
    def steps_ahead(self) -> int:
        """How many more steps are sure to come. `train` is given no more than these."""
        step, left = self.step, self.last_step - self.step
        # If the next step reaches the goal, the run ends at twice that step.
        return min(left, step + 2) if self._wind_down and not self._wind_down.last_step else left

    def end_on_reaching(self, goal: Goal) -> None:
        """Call this before any step. The objective's first metric must be its loss."""
        with self.devices.scope():
            self.optimizer.schedule = self._wind_down = WindDown(
                goal, self.optimizer.schedule, _variable
            )

    @property
    def learning_rate(self) -> float:
        """The rate as users know it. Adam's bias correction is not part of that."""
        rate = float(self.optimizer.schedule(self.step))
        if self.schedule.adam_bias_correction:
            rate /= float(optimization.bias_correction_at(float(self.step)))
        return rate

    def snapshot(self, with_slots: bool = True) -> dict[str, np.ndarray]:
        state = self._state(with_slots)
        arrays = {name: np.asarray(x.numpy()) for name, x in {**self._weights, **state}.items()}
        units = {name: self.objective.unit_of(name) for name in self._weights}
        arrays |= {name: arrays[name] * unit for name, unit in units.items() if unit != 1}
        return {n: x.astype(np.int64) if x.dtype.kind == "i" else x for n, x in arrays.items()}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Restores the optimizer's state and the step. The caller must load the model's weights."""
        for name, variable in self._state().items():
            if name in arrays:
                variable.assign(arrays[name])
        self._batches = None

    def start_over(self) -> None:
        """Goes back to step 0, with new batches. The caller must reset the model's weights."""
        for variable in self._state().values():
            variable.assign(np.zeros(variable.shape, variable.dtype))
        self._loss_scale.assign(_FIRST_LOSS_SCALE if self._scales_loss else 1.0)
        self._batches = None

    def train(self, num_steps: int) -> Totals:
        """Runs `num_steps` updates, and waits for the last."""
        self._totals.assign(np.zeros(self._totals.shape, np.float32))
        if self.schedule.is_idle:  # Tracing the step would take longer than all else in the run.
            self._step.assign(1)
            return Totals(np.zeros([len(self.objective.metric_names), 2]))
        with precision.computing_in(self.schedule.precision, self.objective):
            losses, every = tuple(self.objective.losses_at(self.step)), self.steps_per_dataset
            while every and num_steps >= (left := every - self.step % every):
                self._run(losses, left)
                self._batches, num_steps = None, num_steps - left
            if num_steps:
                self._run(losses, num_steps)
        totals = self._totals.numpy().astype(np.float64)
        return Totals(totals[:-1], *totals[-1])

    @abc.abstractmethod
    def _run(self, losses: tuple[str, ...], num_steps: int) -> None: ...

    @abc.abstractmethod
    def _only_if(self, condition: Tensor, assign: Callable[[], None]) -> None: ...

    def _state(self, with_slots: bool = True) -> dict[str, Any]:
        state = {"global_step": self._step}
        if self._scales_loss and with_slots:
            state |= {"pert/loss_scale": self._loss_scale, "pert/finite_steps": self._finite_steps}
        if self._wind_down:
            state |= self._wind_down.state
        for name, variable in self._trained.items() if with_slots else ():
            state |= {f"{name}/{key}": slot for key, slot in self.optimizer.slots(variable).items()}
        return state

    def _prepare_for(self, batch: Batch) -> None:
        """Chooses the kernels, now that the shape of a replica's batch is known."""
        (rows, length), devices = batch["input_ids"].shape, self.devices
        encoder, parts = self.objective.encoder, self.schedule.gradient_accumulation_steps
        per_token = hardware.flops_per_token(encoder.config, length)
        self.flops_per_step = devices.replicas * rows * length * per_token
        recompute = devices.recompute
        if recompute is None and devices.memory:
            needed = memory_estimate(self.objective, rows // parts, length, devices.fused_attention)
            recompute = needed.needs_recompute(devices.memory)
            if recompute and not encoder.kernels.recompute:
                log.info(
                    "A step would take about %.1f GiB of %.1f, so each layer is computed twice "
                    "instead of kept. The result is the same. `recompute=false` turns that off.",
                    needed.estimate(False) / hardware.GIB, devices.memory / hardware.GIB,
                )  # fmt: skip
        encoder.kernels = devices.kernels(bool(recompute))

    def _counts(self, losses: Sequence[str], batch: Batch) -> Tensor:
        """This replica's total label weight for each loss.

        Summed over the replicas, these are the denominators of the global batch's mean losses.
        """
        weights = self.objective.metric_weights(batch)
        return ops.stack([ops.sum(weights[name]) for name in losses])

    def _loss(
        self, losses: Sequence[str], part: Batch, counts: Tensor, part_number: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Returns a micro-batch's share of the global batch's mean loss, and its metrics' sums.

        The loss is multiplied by the loss scale, which is 1 except in float16.
        """
        seed = dropout_seed(self.schedule.random_seed, self._step.value, part_number)
        sums = self.objective.measure(part, seed, losses)
        names, scale_of = self.objective.metric_names, self.objective.scale_of
        totals = ops.stack([sums[names.index(name), 0] * scale_of(name) for name in losses])
        return ops.sum(totals / ops.maximum(counts, 1.0)) * self._loss_scale.value, sums

    def _norm(self, gradients: Sequence[Tensor]) -> Tensor:
        return optimization.global_norm(gradients)

    def _apply(self, gradients: dict[str, Tensor], sums: Tensor, tokens: Tensor) -> None:
        scale = ops.convert_to_tensor(self._loss_scale)
        if self._scales_loss:
            gradients = {name: gradient / scale for name, gradient in gradients.items()}
        norm = self._norm(list(gradients.values()))
        is_finite = ops.isfinite(norm)

        def update() -> None:
            pairs = ((gradient, self._weights[name]) for name, gradient in gradients.items())
            self.optimizer.apply_summed(pairs, norm, self._step.value)

        if self._scales_loss:
            # An overflow skips the update and halves the scale.
            self._only_if(is_finite, update)
            streak = ops.cast(is_finite, self._counter_dtype) * (self._finite_steps.value + 1)
            grown = ops.where(streak == _STEPS_TO_DOUBLE_SCALE, scale * 2, scale)
            self._loss_scale.assign(ops.where(is_finite, grown, ops.maximum(scale / 2, 1.0)))
            self._finite_steps.assign(streak % _STEPS_TO_DOUBLE_SCALE)
        else:
            update()
        failed = ~ops.isfinite(ops.sum(sums)) | (~is_finite & (scale <= 1))
        last_row = ops.stack([tokens, ops.cast(failed, "float32")])[None]
        self._totals.assign(self._totals.value + ops.concatenate([sums, last_row]))
        if self._wind_down:
            self._wind_down.record(self._step.value + 1, sums[0, 0] / ops.maximum(sums[0, 1], 1e-9))
        self._step.assign(self._step.value + 1)


def memory_estimate(
    objective: Objective, rows: int, length: int, fused: bool
) -> hardware.MemoryEstimate:
    element_bytes = 4 if objective.compute_dtype == "float32" else 2
    config, parameters = objective.encoder.config, objective.count_params()
    return hardware.MemoryEstimate(config, parameters, rows, length, element_bytes, fused)


def dropout_seed(seed: int, step: Tensor, part_number: Tensor) -> Tensor:
    """The dropout seed for one micro-batch of one step. `part_number` counts over all replicas."""
    # Spread the seeds apart. With plain `seed + part_number`, micro-batch 1 of seed 0 would get the
    # same masks as micro-batch 0 of seed 1.
    spread = seed * _GOLDEN_RATIO_OF_2_TO_32 % 2**30
    return ops.stack([spread + ops.cast(part_number, "int32"), ops.cast(step, "int32")])


def _variable(value: Any, dtype: str = "float32") -> keras.Variable:
    return keras.Variable(np.asarray(value, dtype), dtype=dtype, trainable=False, autocast=False)
