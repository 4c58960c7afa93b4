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
_MUON_MOMENTUM = 0.95
# The root mean square of Muon's update, per unit of the rate. Adam's is about 0.2, and Muon does
# best with about twice that, so one `learning_rate` serves both.
_MUON_RMS = 0.4
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # The odd quintic that Muon's authors tuned.


def bias_correction_at(step: Tensor) -> Tensor:
    """What Adam's bias correction multiplies an update by, for betas of 0.9 and 0.999."""
    return ops.sqrt(1 - 0.999 ** (step + 1)) / (1 - 0.9 ** (step + 1))


@keras.saving.register_keras_serializable("pert")
class WarmupLinearDecay(keras.optimizers.schedules.LearningRateSchedule):
    """BERT's learning rate schedule: linear warm-up from 0, then linear decay to 0.

    The decay is measured from step 0, not from the end of warm-up. With 10% warm-up, for example,
    the rate rises to `init_lr`, drops to 0.9 * `init_lr`, and falls from there.

    Without Adam's bias correction, early updates are up to 6 times as large as the rate implies.
    `bias_correction` folds the correction for betas of 0.9 and 0.999 into the rate.

    With a `decay_proportion` below 1, the rate stays flat after warm-up, and decays only over that
    last share of the steps.
    """

    def __init__(
        self,
        init_lr: float,
        num_train_steps: int,
        num_warmup_steps: int,
        bias_correction: bool = False,
        decay_proportion: float = 1.0,
    ) -> None:
        self.init_lr = init_lr
        self.num_train_steps = num_train_steps
        self.num_warmup_steps = num_warmup_steps
        self.bias_correction = bias_correction
        self.decay_proportion = decay_proportion

    def __call__(self, step: Tensor) -> Tensor:
        step = ops.cast(step, "float32")
        rising = step / max(self.num_warmup_steps, 1)
        remaining = 1 - step / max(self.num_train_steps, 1)
        falling = ops.clip(remaining / self.decay_proportion, 0, 1)
        rate = self.init_lr * ops.where(step < self.num_warmup_steps, rising, falling)
        if self.bias_correction:
            rate *= bias_correction_at(step)
        return rate

    def get_config(self) -> dict[str, Any]:
        return dict(vars(self))


@keras.saving.register_keras_serializable("pert")
class AdamWeightDecayOptimizer(keras.optimizers.Optimizer):
    """Adam without bias correction, with weight decay added to the update.

    The weights whose paths match a pattern of `use_muon_for` get `muon`'s update instead.
    """

    # A back end may set this to a fused function that applies `adam` or `muon` to one weight.
    kernel: Callable[..., None] | None = None

    def __init__(
        self,
        learning_rate: Any,
        weight_decay_rate: float = 0.0,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-6,
        exclude_from_weight_decay: Sequence[str] | None = None,
        use_muon_for: Sequence[str] = (),
        muon_dtype: str = "float32",
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.weight_decay_rate = weight_decay_rate
        self.beta_1, self.beta_2, self.epsilon = beta_1, beta_2, epsilon
        self.schedule = learning_rate
        self.undecayed = list(exclude_from_weight_decay or ())
        self.use_muon_for, self.muon_dtype = list(use_muon_for), muon_dtype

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
                self.kernel(*self._rule_for(variable), gradient, clip, state, rate)
            else:
                self.update_step(gradient * clip, variable, rate)

    def slots(self, variable: keras.Variable) -> dict[str, keras.Variable]:
        """The two moments of `variable`, under the suffixes of BERT's checkpoints."""
        index = self._index_by_id[id(variable)]
        return {"adam_m": self._means[index], "adam_v": self._squares[index]}

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        mean_slot, square_slot = self.slots(variable).values()
        state, (rule, constants) = (variable, mean_slot, square_slot), self._rule_for(variable)
        change, mean, square = rule(gradient, state, learning_rate, constants)
        self.assign_sub(variable, change)
        self.assign(mean_slot, mean)
        self.assign(square_slot, square)

    def _rule_for(self, variable: Any) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        """Returns `adam` or `muon`, and the constants to call it with."""
        # Match the whole path. Keras's `exclude_from_weight_decay` matches only the last part, so
        # it would see `gamma` but not the `LayerNorm` before it.
        path = self._trained[self._index_by_id[id(variable)]].path
        is_decayed = not any(re.search(pattern, path) for pattern in self.undecayed)
        decay = self.weight_decay_rate * is_decayed
        if any(re.search(pattern, path) for pattern in self.use_muon_for):
            return muon, (self.muon_dtype, decay)
        return adam, (self.beta_1, self.beta_2, self.epsilon, decay)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "weight_decay_rate": self.weight_decay_rate,
            "beta_1": self.beta_1,
            "beta_2": self.beta_2,
            "epsilon": self.epsilon,
            "exclude_from_weight_decay": self.undecayed,
            "use_muon_for": self.use_muon_for,
            "muon_dtype": self.muon_dtype,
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


def muon(
    gradient: Tensor, state: Sequence[Any], rate: Tensor, constants: tuple[str, float]
) -> tuple[Tensor, Tensor, Tensor]:
    """Muon (Jordan et al., 2024) for one matrix, with the arguments and results of `adam`.

    The update is the Nesterov momentum with its singular values brought near 1. The momentum is
    kept in Adam's m, and v is not used.
    """
    (weight, mean, square), (dtype, decay) = state, constants
    mean = _MUON_MOMENTUM * mean + (1 - _MUON_MOMENTUM) * gradient
    direction = orthogonalize(_MUON_MOMENTUM * mean + (1 - _MUON_MOMENTUM) * gradient, dtype)
    update = direction * (_MUON_RMS * max(gradient.shape) ** 0.5)
    return rate * (update + decay * weight), mean, ops.convert_to_tensor(square)


def orthogonalize(matrix: Tensor, dtype: str = "float32") -> Tensor:
    """Keeps the singular vectors, and moves each singular value to between about 0.7 and 1.2.

    The matmuls are in `dtype`. The result need only be rough, so bfloat16 is precise enough.
    """
    is_tall = matrix.shape[0] > matrix.shape[1]
    x = ops.transpose(matrix) if is_tall else matrix
    x = ops.cast(x / (global_norm([x]) + 1e-12), dtype)
    a, b, c = _NEWTON_SCHULZ
    for _ in range(5):
        gram = ops.matmul(x, ops.transpose(x))
        x = a * x + ops.matmul(b * gram + c * ops.matmul(gram, gram), x)
    return ops.cast(ops.transpose(x) if is_tall else x, matrix.dtype)


def global_norm(gradients: Sequence[Tensor]) -> Tensor:
    return ops.sqrt(ops.sum(ops.stack([ops.sum(ops.square(gradient)) for gradient in gradients])))


def create_optimizer(
    init_lr: float,
    num_train_steps: int,
    num_warmup_steps: int,
    weight_decay_rate: float = 0.01,
    bias_correction: bool = False,
    decay_proportion: float = 1.0,
    use_muon: bool = False,
    muon_dtype: str = "float32",
) -> AdamWeightDecayOptimizer:
    """By default, the optimizer as BERT sets it up, with gradients clipped to a global norm of 1.

    With `use_muon`, Muon updates the matrices of the encoder's layers, and Adam all else.
    """
    return AdamWeightDecayOptimizer(
        WarmupLinearDecay(
            init_lr, num_train_steps, num_warmup_steps, bias_correction, decay_proportion
        ),
        use_muon_for=[r"bert\.encoder\..*\.kernel$"] if use_muon else [],
        muon_dtype=muon_dtype,
        weight_decay_rate=weight_decay_rate,
        exclude_from_weight_decay=["LayerNorm", "layer_norm", "bias"],
        global_clipnorm=1.0,
    )
