"""Fits a linear head to fixed vectors: logistic or ridge regression, whose penalty it chooses.

scikit-learn has a different estimator for each kind of head, none of which takes a class that a
fold lacks, and it fits several labels one at a time.

Shapes: E examples, H hidden size, C outputs.
"""

import dataclasses
import math
from collections.abc import Callable

import numpy as np
import scipy.optimize
import scipy.special

# From the strongest penalty to the weakest. They suit vectors whose values spread by about 0.5.
_PENALTIES = (1000.0, 300.0, 100.0, 30.0, 10.0, 3.0, 1.0, 0.3)
_FOLDS = 3
_ENOUGH_TO_CHOOSE = 1000  # No further fold is fitted once so many rows are held out.
_MOST_ITERATIONS = 60

# Takes logits and targets [E, C]. Returns the losses [E, C], and what the logits predict.
Link = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def softmax(logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    logs = scipy.special.log_softmax(logits, 1)
    return -targets * logs, np.exp(logs)


def sigmoid(logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.logaddexp(0, logits) - targets * logits, scipy.special.expit(logits)


def identity(logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.square(logits - targets) / 2, logits


@dataclasses.dataclass(frozen=True)
class Rows:
    vectors: np.ndarray  # [E, H]
    targets: np.ndarray  # [E, C]
    weights: np.ndarray  # [E, 1] or [E, C]: how much each target counts.
    texts: np.ndarray  # [E]: a number for each text, which its windows share.

    def where(self, marks: np.ndarray) -> "Rows":
        return Rows(*(x[marks] for x in (self.vectors, self.targets, self.weights, self.texts)))


def fit(rows: Rows, link: Link, prior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the kernel [C, H] and the bias [C]. The penalty draws the logits to `prior` [C]."""
    centre = rows.vectors.mean(0)
    with_ones = np.column_stack([rows.vectors - centre, np.ones(len(rows.vectors), np.float32)])
    rows, prior = dataclasses.replace(rows, vectors=with_ones), prior.astype(np.float32)

    def loss_and_gradient(solution: np.ndarray, part: Rows) -> tuple[float, np.ndarray]:
        kernel = solution.reshape(len(prior), -1).astype(np.float32)
        losses, predicted = link(part.vectors @ kernel.T + prior, part.targets)
        gradient = (part.weights * (predicted - part.targets)).T @ part.vectors
        return float(np.sum(part.weights * losses, dtype=np.float64)), gradient.ravel()

    def solve(part: Rows, penalty: float, start: np.ndarray) -> np.ndarray:
        def penalised(solution: np.ndarray) -> tuple[float, np.ndarray]:
            loss, gradient = loss_and_gradient(solution, part)
            return loss + penalty / 2 * solution @ solution, gradient + penalty * solution

        options = {"maxiter": _MOST_ITERATIONS, "maxcor": 5, "ftol": 1e-6}
        return scipy.optimize.minimize(penalised, start, (), "L-BFGS-B", True, options=options).x

    folds = _folds(rows)
    count = min(math.ceil(_ENOUGH_TO_CHOOSE * _FOLDS / len(folds)), _FOLDS)
    parts = [(rows.where(folds != fold), rows.where(folds == fold)) for fold in range(count)]
    solutions = [np.zeros(len(prior) * with_ones.shape[1])] * count
    best_penalty, best_loss = _PENALTIES[0], math.inf
    for penalty in _PENALTIES:
        pairs = zip(parts, solutions, strict=True)
        solutions = [solve(training, penalty, start) for (training, _), start in pairs]
        pairs = zip(parts, solutions, strict=True)
        loss = sum(loss_and_gradient(solution, held)[0] for (_, held), solution in pairs)
        if loss > best_loss:
            break
        best_penalty, best_loss = penalty, loss

    kernel = solve(rows, best_penalty, np.mean(solutions, 0)).reshape(len(prior), -1)
    return kernel[:, :-1], prior + kernel[:, -1] - kernel[:, :-1] @ centre


def _folds(rows: Rows) -> np.ndarray:
    """A fold for each row. The texts of each class are dealt out in turn."""
    _, places = np.unique(np.c_[rows.targets.argmax(1), rows.texts], axis=0, return_inverse=True)
    return places % _FOLDS
