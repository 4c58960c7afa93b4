"""The update of `update.py` on JAX: one pure function of the state, mapped over the devices."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import keras
from jax.sharding import PartitionSpec

from pert_lib.training import update
from pert_lib.training.interface import Batch
from pert_lib.training.on_jax.devices import AXIS, Devices

Arrays = dict[str, jax.Array]


class _TrackingScope(keras.StatelessScope):
    """Records which weights are read. As in BERT, unused weights get no update and no decay."""

    def __init__(self, mapping: Sequence[tuple[keras.Variable, jax.Array]]) -> None:
        super().__init__(mapping)
        self.read: set[int] = set()

    def get_current_value(self, variable: keras.Variable) -> jax.Array:
        self.read.add(id(variable))
        return super().get_current_value(variable)


class Trainer(update.Trainer):
    devices: Devices
    _counter_dtype = "int32"  # JAX has no int64 by default.

    @functools.cached_property
    def variables(self) -> list[keras.Variable]:
        """Every variable that a step reads or writes."""
        return [*self._weights.values(), *self._state().values(), self._totals]

    @functools.cached_property
    def make_step(self) -> Callable[[tuple[str, ...]], Any]:
        """Given the losses, returns `step(values of the variables, batch) -> values, tokens`."""

        @functools.cache
        def make(losses: tuple[str, ...]) -> Any:
            mapped = jax.shard_map(
                functools.partial(self._replica_step, losses),
                mesh=self.devices.mesh,
                in_specs=(PartitionSpec(), PartitionSpec(AXIS)),
                out_specs=PartitionSpec(),
                check_vma=False,  # If True, JAX would all-reduce every micro-batch's gradient.
            )
            return self.devices.jit(mapped, donate_argnums=0)

        return make

    def _run(self, losses: tuple[str, ...], num_steps: int) -> None:
        if self._batches is None:
            make_batches = functools.partial(self._batches_from, self.step)
            self._batches = self.devices.distribute(make_batches)
        step, values, running = self.make_step(losses), self.devices.replicate(self.variables), None
        for _ in range(num_steps):
            values, queued = step(values, next(self._batches))
            # Keep exactly one step queued behind the running one. The devices then never idle, and
            # queued batches do not fill their memory.
            jax.block_until_ready(running)
            running = queued
        for variable, value in zip(self.variables, values, strict=True):
            variable.assign(value)

    def _only_if(self, condition: jax.Array, assign: Callable[[], None]) -> None:
        before = [variable.value for variable in self.variables]
        assign()
        for variable, old in zip(self.variables, before, strict=True):
            variable.assign(jnp.where(condition, variable.value, old))

    def _replica_step(
        self, losses: Sequence[str], values: Sequence[jax.Array], batch: Batch
    ) -> tuple[list[jax.Array], jax.Array]:
        self._prepare_for(batch)
        with keras.StatelessScope(list(zip(self.variables, values, strict=True))):
            counts = jax.lax.psum(self._counts(losses, batch), AXIS)
            gradients, sums = self._gradients(losses, batch, counts)
            tokens = jnp.sum(batch["input_mask"], dtype=jnp.float32)
            gradients, sums, tokens = jax.lax.psum((gradients, sums, tokens), AXIS)
            self._apply(gradients, sums, tokens)
            return [variable.value for variable in self.variables], tokens

    def _gradients(
        self, losses: Sequence[str], batch: Batch, counts: jax.Array
    ) -> tuple[Arrays, jax.Array]:
        """This replica's share of the gradient of the global batch's mean loss."""
        parts = self.schedule.gradient_accumulation_steps
        weights = {name: variable.value for name, variable in self._trained.items()}
        frozen = [variable for variable in self._weights.values() if not variable.trainable]
        constants = [(x, x.value) for x in (self._step, self._loss_scale, *frozen)]
        reached: set[int] = set()

        @functools.partial(jax.grad, has_aux=True)
        def of_part(weights: Arrays, part: Batch, index: jax.Array | int) -> Any:
            mapping = [(self._weights[name], value) for name, value in weights.items()]
            with _TrackingScope(mapping + constants) as scope:
                result = self._loss(losses, part, counts, jax.lax.axis_index(AXIS) * parts + index)
            reached.update(scope.read)
            return result

        def add_part(index: jax.Array, totals: Any) -> Any:
            part = {name: x.reshape(parts, -1, *x.shape[1:])[index] for name, x in batch.items()}
            return jax.tree.map(jnp.add, totals, of_part(weights, part, index))

        if parts == 1:
            gradients, sums = of_part(weights, batch, 0)
        else:
            zeros = jax.tree.map(jnp.zeros_like, (weights, self._totals.value[:-1]))
            gradients, sums = jax.lax.fori_loop(0, parts, add_part, zeros)
        return {n: x for n, x in gradients.items() if id(self._weights[n]) in reached}, sums
