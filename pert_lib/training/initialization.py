"""Better starts than BERT's for a model with random weights. The model stays a plain BERT.

Shapes: H hidden size, D size of one head, P the hidden units that hold only the position.
"""

from collections.abc import Iterable

import numpy as np
from keras import ops

from modeling import BertModel
from permutation import Rows
from pert_config import BertConfig
from pert_lib.data.records import cooccurrence
from pert_lib.settings.pretraining import PretrainingSettings

_OFFSETS = ((-1, 1, -2, 2), (1, -1, 3, -3))  # By head, in even layers and in odd ones.
_MOST_WAVES = 16
_FASTEST_WAVE, _SLOWEST_WAVE = 2.0, 0.02  # In radians per position.
_MARGIN = 3.0  # The attention logit of a head's own offset, over that of the next position.
# These two gains are for a width of 128. A wider model gets less, by the root of its width.
_VALUE_GAIN, _EMBEDDING_GAIN = 2.5, 5.0


def initialize(encoder: BertModel, settings: PretrainingSettings, sample: Iterable[Rows]) -> None:
    """Applies the starts that `settings` name. Only `cooccurrence_init` reads the `sample`."""
    first_unit = 0
    if settings.local_attention_init:
        init_local_attention(encoder)
        first_unit = position_units(encoder.config)
    if settings.cooccurrence_init:
        words = encoder.embeddings.words.numpy()
        blended = cooccurrence.blend_into(words[:, first_unit:], sample, settings.random_seed)
        words[:, first_unit:] = blended
        encoder.embeddings.words.assign(words)
    if settings.sinusoidal_init:
        init_sinusoidal_positions(encoder)
    if gain := settings.query_key_init_gain:
        init_equal_queries_and_keys(encoder, gain)


def init_local_attention(encoder: BertModel) -> None:
    """Starts each attention head on a token nearby.

    A random model spends thousands of steps learning to look at its neighbours. Here, the first P
    hidden units hold only cosines and sines of the position. A head's keys copy those units, and
    its queries rotate them by an offset, so position i attends most to position i + offset.
    """
    config, frequencies = encoder.config, _frequencies(encoder.config)
    head_size, units = config.hidden_size // config.num_attention_heads, position_units(config)
    narrowness = (128 / config.hidden_size) ** 0.5
    _embed_positions_apart(encoder, frequencies, _EMBEDDING_GAIN * narrowness)

    # After the layer norm each wave has an amplitude of about sqrt(2), which gives this margin.
    margin = 2 * np.sum(1 - np.cos(frequencies)) / head_size**0.5
    gain = (_MARGIN / margin) ** 0.5
    for index, layer in enumerate(encoder.encoder_layers):
        query, key, value = layer.attention.parts
        queries, keys = query.kernel.numpy(), key.kernel.numpy()  # [H, H]
        for head in range(config.num_attention_heads):
            angles = _OFFSETS[index % 2][head % 4] * frequencies
            cos, sin = np.diag(np.cos(angles)), np.diag(np.sin(angles))
            block = np.s_[:units, head * head_size : head * head_size + units]  # [P, P]
            queries[block] = gain * np.block([[cos, sin], [-sin, cos]])
            keys[block] = gain * np.eye(units)
        query.kernel.assign(queries)
        key.kernel.assign(keys)
        # What the heads read must not be drowned out by the token's own embedding.
        for dense in (value, layer.after_attention.dense):
            dense.kernel.assign(dense.kernel.numpy() * _VALUE_GAIN * narrowness)


def position_units(config: BertConfig) -> int:
    """P: a cosine and a sine for each frequency."""
    return 2 * len(_frequencies(config))


def _frequencies(config: BertConfig) -> np.ndarray:
    """The waves must fit in one head, and leave most of the hidden units to the words."""
    head_size = config.hidden_size // config.num_attention_heads
    waves = min(head_size // 2, config.hidden_size // 8, _MOST_WAVES)
    return np.geomspace(_FASTEST_WAVE, _SLOWEST_WAVE, waves)


def _embed_positions_apart(encoder: BertModel, frequencies: np.ndarray, gain: float) -> None:
    """Gives the first P units to the positions, and the others to the words.

    The layer norm cancels `gain`. But Adam's updates have a fixed size, and at BERT's smaller scale
    the noise of the early updates would erase these values.
    """
    config, embeddings, units = encoder.config, encoder.embeddings, position_units(encoder.config)
    angles = np.arange(embeddings.positions.shape[0])[:, None] * frequencies
    amplitude = 2**0.5 * config.initializer_range  # This gives the variance of a random weight.
    positions = np.zeros(embeddings.positions.shape, np.float32)
    positions[:, :units] = amplitude * np.hstack([np.cos(angles), np.sin(angles)])
    words = embeddings.words.numpy()
    words[:, :units] = 0
    embeddings.positions.assign(gain * positions)
    embeddings.words.assign(gain * words)
    if config.has_segments:
        embeddings.segments.assign(ops.zeros(embeddings.segments.shape))


def init_sinusoidal_positions(encoder: BertModel) -> None:
    """Initialises the position embeddings with sinusoids, so nearby positions start out similar."""
    length, width = encoder.embeddings.positions.shape
    column = np.arange(width)
    angles = np.arange(length)[:, None] / 10000 ** (column // 2 * 2 / width)
    waves = np.where(column % 2, np.cos(angles), np.sin(angles))
    encoder.embeddings.positions.assign(waves * 2**0.5 * encoder.config.initializer_range)


def init_equal_queries_and_keys(encoder: BertModel, gain: float = 1) -> None:
    """Copies the query weights to the keys, so each position first attends to similar ones."""
    for layer in encoder.encoder_layers:
        query, key, _ = layer.attention.parts
        query.kernel.assign(query.kernel * gain)
        key.kernel.assign(ops.copy(query.kernel.value))
