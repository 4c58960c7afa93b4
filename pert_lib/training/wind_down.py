"""Ends a run early, once its training loss shows that the model has learnt its rows.

Stopping at that moment would lose the gain of the last steps at a falling rate. So the rate falls
to 0 over as many steps again.
"""

from collections.abc import Callable
from typing import NamedTuple

import keras
from keras import ops

from modeling import Tensor

_STEPS_AVERAGED = 10


class Goal(NamedTuple):
    loss: float
    earliest_step: int  # A low loss before this step does not count.


class WindDown:
    """The learning rate of each step. Its state is in variables, which a checkpoint holds."""

    def __init__(
        self,
        goal: Goal,
        usual_rate: Callable[[Tensor], Tensor],
        make_variable: Callable[[float], keras.Variable],
    ) -> None:
        self._goal, self._usual_rate = goal, usual_rate
        self._recent_loss = make_variable(0.0)
        self._learnt_at = make_variable(0.0)  # 0 until the goal is reached.
        self.state = {"pert/recent_loss": self._recent_loss, "pert/learnt_at": self._learnt_at}

    def __call__(self, step: Tensor) -> Tensor:
        learnt_at = ops.convert_to_tensor(self._learnt_at)
        left = ops.clip(2 - ops.cast(step, "float32") / ops.maximum(learnt_at, 1.0), 0, 1)
        return self._usual_rate(step) * ops.where(learnt_at > 0, left, 1.0)

    @property
    def last_step(self) -> int | None:
        """None until the goal is reached."""
        return 2 * int(self._learnt_at.numpy()) or None

    def record(self, steps_done: Tensor, loss: Tensor) -> None:
        """Takes the mean loss of the latest step."""
        done = ops.cast(steps_done, "float32")
        recent, learnt_at = map(ops.convert_to_tensor, (self._recent_loss, self._learnt_at))
        recent += (loss - recent) / ops.minimum(done, _STEPS_AVERAGED)
        is_reached = (recent <= self._goal.loss) & (done >= self._goal.earliest_step)
        self._recent_loss.assign(recent)
        self._learnt_at.assign(ops.where(is_reached & (learnt_at < 1), done, learnt_at))
