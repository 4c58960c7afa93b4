"""Starts a new classifier as the best linear model of its frozen encoder's vectors.

A random head spends most of a short run on learning its own weights, and until then sends noise
into the encoder. Shapes: E features, H hidden size, C outputs.
"""

import numpy as np
from keras import ops

from pert_config import POOLER_ACTIVATIONS
from pert_lib.checkpoints import mean_pooling, sentence_embedding
from pert_lib.checkpoints.sources import Source
from pert_lib.messages import UserError, log
from pert_lib.prediction.on_devices import OnDevices
from pert_lib.tasks import saved_head
from pert_lib.tasks.classification import probe
from pert_lib.tasks.classification.head import Classifier
from pert_lib.tasks.classification.mean_pooling import MeanPooledHead
from pert_lib.tasks.features import Features
from pert_lib.tasks.head import Head
from pert_lib.tasks.model import TaskModel
from pert_lib.tasks.settings import TaskSettings
from pert_lib.training.interface import Batch

# Where the encoder is trained afterwards, more rows would add time and no accuracy.
_MOST_FEATURES = 4096
_MOST_OUTPUTS = 1000  # The fit holds every target in memory, and its time grows with the outputs.
# The standard deviation that the pooler's inputs get. Its activation is nearly linear there.
_SPREAD = 0.5


def with_asked_pooling(
    settings: TaskSettings, head: Head, source: Source | None, is_new_run: bool
) -> Source | None:
    """Drops a trained classifier that pools in another way than `pooling` asks for."""
    asked = getattr(settings, "pooling", None)
    if not (asked and source and head.sizing_weight in source.arrays):
        return source
    if asked == (own := "mean" if mean_pooling.is_in(source.arrays) else "cls"):
        return source
    if not is_new_run:
        raise UserError(f"{source.name} was trained with `pooling={own}`. Leave out `pooling`.")
    log.info("The checkpoint's head has `pooling=%s`, so a new one is trained.", own)
    return saved_head.without(source, head.name)


def applies(settings: TaskSettings, head: Head, source: Source | None, outputs: int) -> bool:
    """Whether the run begins by fitting its head: a new classifier, on a trained encoder."""
    is_wanted = settings.recipe == "chosen" or getattr(settings, "pooling", None) == "mean"
    is_new = bool(source and head.sizing_weight not in source.arrays)
    return is_wanted and is_new and isinstance(head, Classifier) and outputs <= _MOST_OUTPUTS


def pools_mean(settings: TaskSettings, head: Head, source: Source | None, is_fitted: bool) -> bool:
    """Whether the head reads the mean of the states. If not, it reads that of [CLS]."""
    if source and head.sizing_weight in source.arrays:
        return mean_pooling.is_in(source.arrays)
    if asked := getattr(settings, "pooling", None):
        return asked == "mean"
    try:
        own = sentence_embedding.pooling_of(source) if source and is_fitted else None
    except UserError:  # Modules that PERT lacks. The mean serves any encoder.
        own = None
    return is_fitted and not (own and own.poolings == ("cls",))


class HeadFitter:
    """Reads the training texts once, and can then fit the head to any part of them."""

    def __init__(
        self,
        model: TaskModel,
        training: Features,
        predictor: OnDevices,
        settings: TaskSettings,
        reads_all: bool,
    ) -> None:
        """Also sets the model's pooler. Unless it `reads_all`, a large file is sampled."""
        head = model.head
        assert isinstance(head, Classifier)
        self._model, self._head, count = model, head, len(training.ids)
        shuffled = np.random.default_rng(settings.random_seed).permutation(count)
        self._indices = indices = np.sort(shuffled if reads_all else shuffled[:_MOST_FEATURES])
        log.debug("Fitting the head to the frozen encoder, on %s rows.", f"{len(indices):,}")

        def run(batch: Batch) -> tuple[np.ndarray]:
            return (ops.cast(head.summary(model.encoder, model.layer, batch, None), "float32"),)

        reader = OnDevices(run, predictor.devices, predictor.pack, model.weights)
        found = reader.logits(training.inputs_at(indices), settings.eval_batch_size)
        vectors = self._start_pooler(np.array(found.rows))

        size, unit = len(training.setup.labels), model.unit_of(head.sizing_weight)
        targets, weights = training.rows_of("targets", indices), training.shares()[indices, None]
        if "target_weights" in training.arrays:
            weights = weights * training.rows_of("target_weights", indices).reshape(
                len(indices), -1
            )
        self._prior = head.prior(size, *training.weighted_targets()) / unit
        self._rows = probe.Rows(
            vectors,
            head.as_outputs(targets, size) / np.float32(unit),
            weights.astype(np.float32),
            training.owners()[indices],
        )

    def fit(self, marks: np.ndarray | None = None) -> None:
        """Sets the head's weights. `marks` says which training features to use, if not all."""
        rows = self._rows if marks is None else self._rows.where(marks[self._indices])
        kernel, bias = probe.fit(rows, self._head.link, self._prior)
        self._model.layer.kernel.assign(kernel.astype(np.float32))
        self._model.layer.bias.assign(bias.astype(np.float32))

    def _start_pooler(self, summaries: np.ndarray) -> np.ndarray:
        """Makes the pooler centre and scale its inputs [E, H], and returns its outputs.

        A published pooler was trained for next-sentence prediction, or not at all. Centring
        matters to dropout, which would otherwise make noise of what all texts share.
        """
        layer, encoder = self._model.layer, self._model.encoder
        centre = summaries.mean(0)
        scale = np.float32(_SPREAD / max((summaries - centre).std(), 1e-3))
        kernel = np.eye(len(centre), dtype=np.float32)
        # ReLU and GELU are linear only above 0.
        is_centred = POOLER_ACTIVATIONS[encoder.config.family] == "tanh"
        bias = np.full_like(centre, 0 if is_centred else 2 * _SPREAD)
        if isinstance(layer, MeanPooledHead):
            layer.norm.gamma.assign(np.full_like(centre, scale))
            layer.norm.beta.assign(-scale * centre)
            summaries = scale * (summaries - centre)
        else:
            kernel, bias = scale * kernel, bias - scale * centre
        encoder.pooler.kernel.assign(kernel)
        encoder.pooler.bias.assign(bias)
        return ops.convert_to_numpy(ops.cast(encoder.pool(summaries), "float32"))
