"""BERT's optimizer and schedule, on `keras.ops` alone.

`keras.optimizers.AdamW` is a different algorithm: it corrects the bias of both moments.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import keras
from keras import ops

__all__ = ["AdamWeightDecayOptimizer", "WarmupLinearDecay", "create_optimizer", "global_norm"]

Tensor = Any


@keras.saving.register_keras_serializable("pert")
class WarmupLinearDecay(keras.optimizers.schedules.LearningRateSchedule):
    """BERT's learning rate schedule: linear warm-up from 0, then linear decay to 0.

    The decay is measured from step 0, not from the end of warm-up. With 10% warm-up, for example,
    the rate rises to `init_lr`, drops to 0.9 * `init_lr`, and falls from there.

    Without Adam's bias correction, early updates are up to 6 times as large as the rate implies.
    `bias_correction` folds the correction for betas of 0.9 and 0.999 into the rate.
    """

    def __init__(
        self,
        init_lr: float,
        num_train_steps: int,
        num_warmup_steps: int,
        bias_correction: bool = False,
    ) -> None:
        self.init_lr = init_lr
        self.num_train_steps = num_train_steps
        self.num_warmup_steps = num_warmup_steps
        self.bias_correction = bias_correction

    def __call__(self, step: Tensor) -> Tensor:
        step = ops.cast(step, "float32")
        rising = step / max(self.num_warmup_steps, 1)
        falling = ops.maximum(1 - step / max(self.num_train_steps, 1), 0)
        rate = self.init_lr * ops.where(step < self.num_warmup_steps, rising, falling)
        if self.bias_correction:
            rate *= ops.sqrt(1 - 0.999 ** (step + 1)) / (1 - 0.9 ** (step + 1))
        return rate

    def get_config(self) -> dict[str, Any]:
        return dict(vars(self))


@keras.saving.register_keras_serializable("pert")
class AdamWeightDecayOptimizer(keras.optimizers.Optimizer):
    """Adam without bias correction, with weight decay added to the update."""

    # A back end may set this to a fused function that applies `adam` to one weight.
    kernel: Callable[..., None] | None = None

    def __init__(
        self,
        learning_rate: Any,
        weight_decay_rate: float = 0.0,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-6,
        exclude_from_weight_decay: Sequence[str] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.weight_decay_rate = weight_decay_rate
        self.beta_1, self.beta_2, self.epsilon = beta_1, beta_2, epsilon
        self.schedule = learning_rate
        self.undecayed = list(exclude_from_weight_decay or ())

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if not self.built:
            super().build(variables)
            self._trained = tuple(variables)
            self._means, self._squares = self.add_optimizer_variables(
                variables, ["adam_m", "adam_v"]
            )
            # On TensorFlow, Keras passes `update_step` the variable's underlying value, or one
            # replica's copy of it. Map each of these objects to the variable's index.
            self._index_by_id = {
                id(form): index
                for index, variable in enumerate(variables)
                for form in (*getattr(variable.value, "values", ()), variable.value, variable)
            }

    def apply(self, grads: Sequence[Tensor], trainable_variables: Any = None) -> None:
        # Make the gradients dense. An embedding's sparse gradient repeats a row for each use of the
        # token, so the norm used for clipping would be wrong.
        pairs = zip(grads, trainable_variables or self._trained, strict=True)
        dense = [x if x is None else ops.zeros(like.shape) + x for x, like in pairs]
        super().apply(dense, trainable_variables)

    def apply_summed(
        self, pairs: Iterable[tuple[Tensor, keras.Variable]], norm: Tensor, step: Tensor
    ) -> None:
        """Like `apply`, for gradients that are already summed over replicas, of known `norm`.

        `apply` would all-reduce them again, which is not possible inside a compiled step.
        """
        rate = self.schedule(step) if callable(self.schedule) else self.learning_rate
        clip = self.global_clipnorm / ops.maximum(norm, self.global_clipnorm)
        for gradient, variable in pairs:
            if self.kernel:
                state = [x.value for x in (variable, *self.slots(variable).values())]
                self.kernel(gradient, clip, state, rate, self._constants_for(variable))
            else:
                self.update_step(gradient * clip, variable, rate)

    def slots(self, variable: keras.Variable) -> dict[str, keras.Variable]:
        """The two moments of `variable`, under the suffixes of BERT's checkpoints."""
        index = self._index_by_id[id(variable)]
        return {"adam_m": self._means[index], "adam_v": self._squares[index]}

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        mean_slot, square_slot = self.slots(variable).values()
        state, constants = (variable, mean_slot, square_slot), self._constants_for(variable)
        change, mean, square = adam(gradient, state, learning_rate, constants)
        self.assign_sub(variable, change)
        self.assign(mean_slot, mean)
        self.assign(square_slot, square)

    def _constants_for(self, variable: Any) -> tuple[float, ...]:
        # Match the whole path. Keras's `exclude_from_weight_decay` matches only the last part, so
        # it would see `gamma` but not the `LayerNorm` before it.
        path = self._trained[self._index_by_id[id(variable)]].path
        is_decayed = not any(re.search(pattern, path) for pattern in self.undecayed)
        return self.beta_1, self.beta_2, self.epsilon, self.weight_decay_rate * is_decayed

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "weight_decay_rate": self.weight_decay_rate,
            "beta_1": self.beta_1,
            "beta_2": self.beta_2,
            "epsilon": self.epsilon,
            "exclude_from_weight_decay": self.undecayed,
        }


def adam(
    gradient: Tensor, state: Sequence[Any], rate: Tensor, constants: Sequence[float]
) -> tuple[Tensor, Tensor, Tensor]:
    """Takes `state` = (weight, m, v). Returns what to subtract from the weight, and new m and v."""
    (weight, mean, square), (beta_1, beta_2, epsilon, decay) = state, constants
    mean = beta_1 * mean + (1 - beta_1) * gradient
    square = beta_2 * square + (1 - beta_2) * ops.square(gradient)
    update = mean / (ops.sqrt(square) + epsilon)
    return rate * (update + decay * weight if decay else update), mean, square


def global_norm(gradients: Sequence[Tensor]) -> Tensor:
    return ops.sqrt(ops.sum(ops.stack([ops.sum(ops.square(gradient)) for gradient in gradients])))


def create_optimizer(
    init_lr: float,
    num_train_steps: int,
    num_warmup_steps: int,
    weight_decay_rate: float = 0.01,
    bias_correction: bool = False,
) -> AdamWeightDecayOptimizer:
    """The optimizer as BERT sets it up, with gradients clipped to a global norm of 1."""
    return AdamWeightDecayOptimizer(
        WarmupLinearDecay(init_lr, num_train_steps, num_warmup_steps, bias_correction),
        weight_decay_rate=weight_decay_rate,
        exclude_from_weight_decay=["LayerNorm", "layer_norm", "bias"],
        global_clipnorm=1.0,
    )
