"""The step of `update.py` on TensorFlow, with `GradientTape`, all-reduce and an in-graph loop."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import orbit
import tensorflow as tf

from objectives import Objective
from pert_lib.training import update
from pert_lib.training.interface import Batch, MakeBatches
from pert_lib.training.on_tensorflow import on_cpu, quiet
from pert_lib.training.on_tensorflow.devices import Devices
from pert_lib.training.update import Schedule


class Trainer(update.Trainer, orbit.AbstractTrainer):
    devices: Devices
    _counter_dtype = "int64"  # TensorFlow keeps int32 variables off a GPU.

    def __init__(
        self,
        objective: Objective,
        schedule: Schedule,
        devices: Devices,
        batches_from: MakeBatches,
    ) -> None:
        orbit.AbstractTrainer.__init__(self)
        if devices.platform != "tpu":  # With a remote TPU, this process compiles nothing.
            quiet.hide_xlas_first_message()
        super().__init__(objective, schedule, devices, batches_from)
        self._loops: dict[tuple[str, ...], Any] = {}
        if not (devices.use_xla or devices.replicas > 1 or devices.platform == "tpu"):
            self.optimizer.kernel = _update_in_one_pass

    def _norm(self, gradients: Sequence[tf.Tensor]) -> tf.Tensor:
        return (
            tf.linalg.global_norm(gradients) if self.optimizer.kernel else super()._norm(gradients)
        )

    def _run(self, losses: tuple[str, ...], num_steps: int) -> None:
        if self._batches is None:
            make_batches = functools.partial(self._batches_from, self.step)
            self._batches = iter(self.devices.distribute(make_batches))
        if losses not in self._loops:
            replica_step = self.make_step(losses)
            run = lambda batches: self.devices.strategy.run(replica_step, (next(batches),))  # noqa: E731
            self._loops[losses] = tf.function(orbit.utils.create_tf_while_loop_fn(run))
        self._loops[losses](self._batches, tf.constant(num_steps))

    def _only_if(self, condition: tf.Tensor, assign: Callable[[], None]) -> None:
        tf.cond(condition, assign, lambda: None)

    def make_step(self, losses: Sequence[str]) -> Callable[[Batch], None]:
        """Returns what each replica does in one update."""
        compute_gradients = self.devices.compile(functools.partial(self._gradients, losses))
        # Compile the update even if `use_xla` is off, unless the optimizer has its own fused
        # kernel. Unfused, the update makes a dozen passes over every weight.
        apply_gradients = self.devices.compile(self._apply, always=not self.optimizer.kernel)

        @tf.autograph.experimental.do_not_convert
        def step(batch: Batch) -> None:
            self._prepare_for(batch)
            context = tf.distribute.get_replica_context()
            counts = _summed(context, self._counts(losses, batch))
            gradients, sums = compute_gradients(batch, counts, context.replica_id_in_sync_group)
            tokens = tf.reduce_sum(tf.cast(batch["input_mask"], tf.float32))
            apply_gradients(*_summed(context, (gradients, sums, tokens)))

        return step

    def _gradients(
        self, losses: Sequence[str], batch: Batch, counts: tf.Tensor, replica: tf.Tensor
    ) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
        """This replica's share of the gradient of the global batch's mean loss."""
        parts = self.schedule.gradient_accumulation_steps
        variables = {name: variable.value for name, variable in self._trained.items()}
        reached: set[str] = set()

        def of_part(part: Batch, index: tf.Tensor | int) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
            if self.devices.platform == "cpu" and not self.devices.use_xla:
                part = on_cpu.without_empty_rows(part)
            with tf.GradientTape() as tape:
                loss, sums = self._loss(losses, part, counts, replica * parts + index)
            found = tape.gradient(loss, variables)
            reached.update(name for name, gradient in found.items() if gradient is not None)
            return {name: tf.convert_to_tensor(found[name]) for name in sorted(reached)}, sums

        if parts == 1:
            return of_part(batch, 0)

        split = {name: tf.reshape(x, [parts, -1, *x.shape[1:]]) for name, x in batch.items()}

        def add_part(index: tf.Tensor, totals: dict[str, tf.Tensor], sums: tf.Tensor) -> Any:
            gradients, more = of_part({name: x[index] for name, x in split.items()}, index)
            totals = {name: total + gradients.get(name, 0.0) for name, total in totals.items()}
            return index + 1, totals, sums + more

        zeros = {name: tf.zeros(variable.shape) for name, variable in variables.items()}
        start = 0, zeros, tf.zeros([len(self.objective.metric_names), 2])
        _, totals, sums = tf.while_loop(
            lambda i, *_: i < parts, add_part, start, parallel_iterations=1
        )
        return {name: totals[name] for name in sorted(reached)}, sums


@tf.function(jit_compile=True, autograph=False)
def _update_in_one_pass(
    rule: Callable[..., Any],
    constants: Sequence[float],
    gradient: tf.Tensor,
    clip: tf.Tensor,
    state: Sequence[tf.Variable],
    rate: tf.Tensor,
) -> None:
    """Applies `optimization.adam` or `muon` to one weight, as a fused kernel.

    XLA never frees what it has compiled. This function is at module level so that all runs in a
    process, with any model, reuse its compiled forms.
    """
    change, mean, square = rule(gradient * clip, state, rate, constants)
    state[0].assign_sub(change)
    state[1].assign(mean)
    state[2].assign(square)


def _summed(context: tf.distribute.ReplicaContext, values: Any) -> Any:
    """Sums `values` over the replicas, avoiding `all_reduce` if there is only one.

    `all_reduce` permanently registers a gradient function, which keeps the whole graph in memory.
    """
    return context.all_reduce("SUM", values) if context.num_replicas_in_sync > 1 else values
