"""BERT's encoder in Keras 3, with the PerLM, MLM, NSP and fine-tuning heads.

DistilBERT and ELECTRA differ from it only in their embeddings and their pooler.

Shapes: B rows, N positions, H hidden size, A attention heads, D size of one head,
K predictions per row, V vocabulary, C classes.

Only `keras.ops` is used, so the file also runs on Keras's JAX backend.
"""

import dataclasses
import functools
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from pert_config import POOLER_ACTIVATIONS, BertConfig, activation_name

__all__ = [
    "BertConfig",
    "BertModel",
    "Kernels",
    "LinearHead",
    "MaskedLMHead",
    "PerLMHead",
    "dropout",
    "gelu",
    "get_activation",
    "named_variables",
]

Tensor = Any
Recompute = Callable[[Callable[..., Tensor]], Callable[..., Tensor]]
Positionwise = Callable[[Callable[[Tensor], Tensor], Tensor], Tensor]
MASKED = -1e4  # Added to a float32 logit, it leaves a probability of exactly 0.


def gelu(x: Tensor, approximate: bool = True) -> Tensor:
    if approximate:  # The tanh form, in fewer passes: (1 + tanh(u)) / 2 is sigmoid(2u).
        return x * ops.sigmoid(x * (1.5957691216057308 + 0.07135481627260025 * ops.square(x)))
    return 0.5 * x * (1 + ops.erf(x * 0.7071067811865476))


def get_activation(name: str, gelu_approximate: bool = True) -> Callable[[Tensor], Tensor]:
    activations = {
        "gelu": lambda x: gelu(x, gelu_approximate),
        "relu": ops.relu,
        "tanh": ops.tanh,
        "linear": lambda x: x,
    }
    return activations[activation_name(name)]


@functools.cache
def activation_in_float32(name: str, gelu_approximate: bool) -> Callable[[Tensor], Tensor]:
    """Returns the activation, computed in float32 and cast back to its input's dtype.

    The result is cached so that all layers get the same function, and share its compiled form.
    """
    activation = get_activation(name, gelu_approximate)
    return lambda x: ops.cast(activation(ops.cast(x, "float32")), x.dtype)


def named_variables(layer: keras.Layer) -> dict[str, keras.Variable]:
    """The layer's weights under the names that BERT's checkpoints give them."""
    # A standard Keras layer names its weights just "kernel" and "bias". A head may contain such
    # layers, so the weights of a head ("cls.") are named by their full paths.
    return {
        (x.path if x.path.startswith("cls.") else x.name).replace(".", "/"): x
        for x in layer.weights
    }


def weight_seed(seed: int, name: str) -> int:
    """Derives a weight's seed from its name.

    The weight then gets the same initial value whichever other heads the model has.
    """
    return zlib.crc32(f"{seed} {name}".encode()) >> 1


def _scramble(x: Tensor) -> Tensor:
    """One round of an int32 hash. Products wrap around."""
    x = x * 0x45D9F3B
    return ops.bitwise_xor(x, ops.bitwise_and(ops.right_shift(x, 16), 0xFFFF))


class DropoutMask(NamedTuple):
    """A dropout mask, stored as one random odd int32 for each row and one for each column.

    An element is kept if the product of its two numbers, which wraps around and is uniform over
    int32, reaches a threshold set by `rate`. That costs one multiplication per element, gives the
    same mask on every device and backend, and lets a kernel compute any tile of the mask by itself.
    """

    rows: Tensor  # [..., 1]
    columns: Tensor
    rate: float

    @classmethod
    def draw(
        cls, shape: Sequence[Tensor], rate: float, seed: Tensor | None, site: str
    ) -> "DropoutMask | None":
        """Returns None if nothing is to be dropped: without a `seed`, or at a `rate` of 0."""
        if seed is None or not rate:
            return None
        stream = _scramble(_scramble(seed[0]) + (zlib.crc32(site.encode()) >> 1))
        # Build the row indices by broadcasting one axis at a time. With a single `arange` over all
        # rows, the compiler would store every index.
        rows, stride = stream + shape[-1], 1
        for axis, size in enumerate(reversed(shape[:-1]), 1):
            rows += ops.reshape(ops.arange(size, dtype="int32") * stride, (size, *[1] * axis))
            stride *= size
        row_keys, column_keys = (
            ops.bitwise_or(_scramble(_scramble(_scramble(_scramble(counter)) + seed[1])), 1)
            for counter in (rows, stream + ops.arange(shape[-1], dtype="int32"))
        )
        return cls(row_keys, column_keys, rate)

    def kept(self) -> Tensor:
        return self.rows * self.columns >= round(self.rate * 2**32) - 2**31

    def apply(self, x: Tensor) -> Tensor:
        return x * (ops.cast(self.kept(), x.dtype) * (1 / (1 - self.rate)))


def dropout(x: Tensor, rate: float, seed: Tensor | None, site: str) -> Tensor:
    """Dropout as a pure function of an int32 `seed` of shape [2] and the name of the `site`.

    Keras's own layer keeps state, and draws the same mask on every replica. If `seed` is None, `x`
    is returned unchanged.
    """
    mask = DropoutMask.draw(ops.shape(x), rate, seed, site)
    return mask.apply(x) if mask else x


def gather_positions(values: Tensor, positions: Tensor) -> Tensor:
    """Picks `positions` [B, K] from `values` [B, N, H], giving [B, K, H]."""
    flat = ops.reshape(values, (-1, values.shape[-1]))
    return ops.take(flat, flat_positions(positions, ops.shape(values)[1]), axis=0)


def flat_positions(positions: Tensor, length: int) -> Tensor:
    """Turns positions within rows [B, K] into indices into all B * N positions."""
    rows = ops.arange(ops.shape(positions)[0], dtype="int32")
    return ops.cast(positions, "int32") + rows[:, None] * length


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """The loss of each label under float32 `logits`, which have one more axis."""
    return ops.sparse_categorical_crossentropy(labels, logits, from_logits=True)


def loss_and_prediction(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The loss of each label, and the label that the `logits` rank first."""
    return cross_entropy(logits, labels), ops.argmax(logits, axis=-1)


def attention_groups(inputs: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
    """Returns group ids for queries and keys. A query attends only to the keys of its own group.

    In packed rows the group is the document id, and both shapes are [B, N]. Otherwise all queries
    are in group 1 (shape [1, 1]), and the keys [B, N] are in group 1, or 0 for padding.
    """
    if "document_ids" in inputs:
        return inputs["document_ids"], inputs["document_ids"]
    mask = inputs.get("input_mask", ops.ones_like(inputs["input_ids"]))
    return ops.ones((1, 1), "int32"), ops.cast(ops.cast(mask, "bool"), "int32")


def _visible(groups: Sequence[Tensor]) -> Tensor:
    return ops.equal(groups[0][:, :, None], groups[1][:, None, :])


def visibility(inputs: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
    """Returns which positions each position may see, and its index within its own document.

    Their shapes are [B, 1, N] and [1, N], or [B, N, N] and [B, N] for packed rows.
    """
    index = ops.arange(ops.shape(inputs["input_ids"])[1], dtype="int32")[None, :]
    visible = _visible(attention_groups(inputs))
    if "document_ids" in inputs:
        return visible, index - ops.argmax(ops.cast(visible, "int32"), axis=-1)
    return visible, index


def _mask_bias(visible: Tensor) -> Tensor:
    return ops.cast(ops.logical_not(visible), "float32") * MASKED


def attention_bias(groups: Sequence[Tensor]) -> Tensor:
    """Returns the additive mask for the attention scores [B, A, N, N]: 0 or `MASKED`."""
    return _mask_bias(_visible(groups))[:, None]


def attend(projected: Tensor, groups: Sequence[Tensor], mask: DropoutMask | None) -> Tensor:
    """Standard attention, from stacked queries, keys and values [B, N, 3, A, D] to [B, N, A, D].

    The queries are already scaled by 1 / sqrt(D). `groups` comes from `attention_groups`, and
    `mask` is the dropout mask for the attention weights [B, A, N, N].
    """
    query, key, value = ops.unstack(ops.transpose(projected, (2, 0, 3, 1, 4)))  # [B, A, N, D]
    scores = ops.matmul(query, ops.swapaxes(key, -1, -2))  # [B, A, N, N]
    weights = ops.softmax(ops.cast(scores, "float32") + attention_bias(groups))
    weights = ops.cast(weights, value.dtype)
    return ops.transpose(ops.matmul(mask.apply(weights) if mask else weights, value), (0, 2, 1, 3))


def everywhere(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Applies a position-wise `function` to every position of `x`, padding included."""
    return function(x)


@dataclasses.dataclass(frozen=True)
class Kernels:
    """The parts of the encoder's computation that a back end may replace, for speed or memory.

    No replacement changes a result by more than rounding.
    """

    attend: Callable[[Tensor, Sequence[Tensor], DropoutMask | None], Tensor] = attend
    # Gradient checkpointing, like `keras.remat`: the wrapped function keeps only its arguments, and
    # is run again in the backward pass.
    recompute: Recompute | None = None  # For whole layers, to save memory.
    recompute_cheap: Recompute | None = None  # For activations and norms, to save bandwidth.
    # Compiles the activation by itself. Used in training when the whole step is not compiled.
    compile_activation: Recompute | None = None
    # Takes the inputs and `is_training`, and returns a replacement for `everywhere` that may skip
    # the padding positions.
    positionwise: Callable[[Mapping[str, Tensor], bool], Positionwise] = lambda *_: everywhere
    # The number of zero columns that pad the feed-forward layer, in training, to a width that suits
    # the CPU's cache.
    feed_forward_padding: Callable[[BertConfig], int] = lambda _: 0
    loss_and_prediction: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]] = loss_and_prediction
    # Does all that `_Residual.call` does in one kernel, and adds the bias of the matmul before it.
    residual_norm: Callable[..., Tensor] | None = None


class _Block(keras.Layer):
    """A layer that creates its weights in `__init__`, named as in BERT and seeded by name."""

    def __init__(self, config: BertConfig, scope: str, seed: int = 0, **kwargs: Any) -> None:
        # Casts are explicit, so that softmax, normalisation and loss stay in float32.
        super().__init__(**{**kwargs, "autocast": False})
        self.config, self.scope, self.seed = config, scope, seed
        self.built = True

    def block(self, kind: type["_Block"], name: str, **kwargs: Any) -> Any:
        common = {"name": name.replace("/", "_"), "dtype": self.dtype_policy}
        return kind(self.config, self._path_to(name), self.seed, **common, **kwargs)

    def weight(self, name: str, *shape: int, fill: float | None = None) -> keras.Variable:
        path = self._path_to(name)
        if fill is None:
            seed = weight_seed(self.seed, path)
            initializer = keras.initializers.TruncatedNormal(0, self.config.initializer_range, seed)
        else:
            initializer = keras.initializers.Constant(fill)
        # Keras allows no slash in a name.
        name = path.replace("/", ".")
        return self.add_weight(
            shape=shape, initializer=initializer, name=name, autocast=False, aggregation="none"
        )

    def _path_to(self, name: str) -> str:
        return f"{self.scope}/{name}".strip("/")

    def project(self, x: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
        """Computes `x @ kernel + bias` as a single 2-D matmul, whatever the rank of `x`."""
        flat = ops.cast(ops.reshape(x, (-1, x.shape[-1])), self.compute_dtype)
        product = ops.matmul(flat, ops.cast(kernel, self.compute_dtype))
        if bias is not None:
            product += ops.cast(bias, self.compute_dtype)
        return ops.reshape(product, (*ops.shape(x)[:-1], kernel.shape[1]))

    def activate(self, x: Tensor, recompute: Recompute | None = None) -> Tensor:
        choice = self.config.hidden_act, self.config.gelu_approximate
        if not recompute:
            return get_activation(*choice)(x)
        # The compiler fuses the activation into one kernel, so float32 costs no extra memory
        # traffic, and it avoids rounding to half precision after each operation.
        return recompute(activation_in_float32(*choice))(x)

    def drop(self, x: Tensor, seed: Tensor | None) -> Tensor:
        return dropout(x, self.config.hidden_dropout_prob, seed, self.scope)


class _Dense(_Block):
    def __init__(self, *args: Any, inputs: int = 0, units: int = 0, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        units = units or self.config.hidden_size
        self.kernel = self.weight("kernel", inputs or self.config.hidden_size, units)
        self.bias = self.weight("bias", units, fill=0)

    def call(self, x: Tensor, padded_inputs: int = 0, padded_units: int = 0) -> Tensor:
        kernel, bias = self.kernel, self.bias
        if padded_inputs or padded_units:
            kernel = ops.pad(kernel, [[0, padded_inputs], [0, padded_units]])
            bias = ops.pad(bias, [[0, padded_units]])
        return self.project(x, kernel, bias)


class _LayerNorm(_Block):
    def __init__(self, *args: Any, units: int = 0, gain: float = 1, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.gamma = self.weight("gamma", units or self.config.hidden_size, fill=gain)
        self.beta = self.weight("beta", units or self.config.hidden_size, fill=0)

    def call(self, x: Tensor, recompute: Recompute | None = None) -> Tensor:
        normalize = recompute(self._normalize) if recompute else self._normalize
        return normalize(x, *map(ops.convert_to_tensor, (self.gamma.value, self.beta.value)))

    def _normalize(self, x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
        x = ops.cast(x, "float32")
        centred = x - ops.mean(x, axis=-1, keepdims=True)
        variance = ops.mean(ops.square(centred), axis=-1, keepdims=True)
        normal = centred * ops.rsqrt(variance + self.config.layer_norm_eps)
        return ops.cast(normal * gamma + beta, self.compute_dtype)


class _Embeddings(_Block):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        config, width = self.config, self.config.embedding_width
        self.words = self.weight("word_embeddings", config.vocab_size, width)
        if config.has_segments:
            self.segments = self.weight("token_type_embeddings", config.type_vocab_size, width)
        self.positions = self.weight("position_embeddings", config.max_position_embeddings, width)
        self.norm = self.block(_LayerNorm, "LayerNorm", units=width)
        is_narrow = width != config.hidden_size
        self.projection = self.block(_Dense, "projection", inputs=width) if is_narrow else None

    def call(self, ids: Tensor, segments: Tensor, positions: Tensor, seed: Tensor) -> Tensor:
        summed = ops.take(self.words, ids, axis=0)
        if self.config.has_segments:
            summed += ops.take(self.segments, segments, axis=0)
        x = self.drop(self.norm(summed + ops.take(self.positions, positions, axis=0)), seed)
        return self.projection(x) if self.projection else x  # [B, N, H]


class _SelfAttention(_Block):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.parts = [self.block(_Dense, name) for name in ("query", "key", "value")]

    def call(
        self, x: Tensor, groups: Sequence[Tensor], seed: Tensor, kernels: Kernels, at: Positionwise
    ) -> Tensor:
        rows, length, width = ops.shape(x)
        heads = self.config.num_attention_heads
        scales = ((width // heads) ** -0.5, 1, 1)
        # One matmul computes queries, keys and values. The 1 / sqrt(D) scaling of the scores is
        # folded into the query's weights.
        matrices = [part.kernel * scale for part, scale in zip(self.parts, scales, strict=True)]
        biases = [part.bias * scale for part, scale in zip(self.parts, scales, strict=True)]
        kernel, bias = ops.concatenate(matrices, axis=1), ops.concatenate(biases)
        fused = at(lambda x: self.project(x, kernel, bias), x)
        fused = ops.reshape(fused, (rows, length, 3, heads, width // heads))
        rate = self.config.attention_probs_dropout_prob
        mask = DropoutMask.draw((rows, heads, length, length), rate, seed, self.scope)
        return ops.reshape(kernels.attend(fused, groups, mask), (rows, length, width))


class _Residual(_Block):
    def __init__(self, *args: Any, inputs: int = 0, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.dense = self.block(_Dense, "dense", inputs=inputs)
        self.norm = self.block(_LayerNorm, "LayerNorm")

    def apply_dense(self, x: Tensor, kernels: Kernels, padded_inputs: int = 0) -> Tensor:
        if kernels.residual_norm:  # It will add the bias.
            return self.project(x, self.dense.kernel, None)
        return self.dense(x, padded_inputs=padded_inputs)

    def call(self, projected: Tensor, shortcut: Tensor, seed: Tensor, kernels: Kernels) -> Tensor:
        """Dropout, residual connection and layer norm, of the result of `apply_dense`."""
        if not kernels.residual_norm:
            summed = self.drop(projected, seed) + shortcut
            return self.norm(summed, recompute=kernels.recompute_cheap)
        mask = DropoutMask.draw(projected.shape, self.config.hidden_dropout_prob, seed, self.scope)
        weights = (x.value for x in (self.dense.bias, self.norm.gamma, self.norm.beta))
        return kernels.residual_norm(
            projected, shortcut, *weights, mask, self.config.layer_norm_eps
        )


class _TransformerLayer(_Block):
    """One encoder layer: self-attention, then the feed-forward network.

    In `call`, `only` is as in `BertModel.encode`, and `at(function, x)` applies a position-wise
    function, as `everywhere` does.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        inner = self.config.intermediate_size
        self.attention = self.block(_SelfAttention, "attention/self")
        self.after_attention = self.block(_Residual, "attention/output")
        self.intermediate = self.block(_Dense, "intermediate/dense", units=inner)
        self.after_intermediate = self.block(_Residual, "output", inputs=inner)

    def call(
        self,
        x: Tensor,
        groups: Sequence[Tensor],
        seed: Tensor,
        only: Tensor,
        kernels: Kernels,
        at: Positionwise,
    ) -> Tensor:
        def feed_forward(x: Tensor) -> Tensor:
            padding, fuse = 0, kernels.recompute_cheap
            if seed is not None:
                padding = kernels.feed_forward_padding(self.config)
                fuse = fuse or kernels.compile_activation
            inner = self.activate(self.intermediate(x, padded_units=padding), fuse)
            return self.after_intermediate.apply_dense(inner, kernels, padding)

        context = self.attention(x, groups=groups, seed=seed, kernels=kernels, at=at)
        if only is not None:
            at = everywhere
            context, x = (
                ops.take(ops.reshape(states, (-1, x.shape[-1])), only, axis=0)
                for states in (context, x)
            )
        mixed = at(lambda x: self.after_attention.apply_dense(x, kernels), context)
        x = self.after_attention(mixed, x, seed=seed, kernels=kernels)
        return self.after_intermediate(at(feed_forward, x), x, seed=seed, kernels=kernels)


@keras.saving.register_keras_serializable("pert")
class BertModel(_Block):
    """The encoder, as a Keras layer.

    It takes a dict of `input_ids` and, optionally, `input_mask` and `segment_ids`, each [B, N].
    With `document_ids` (0 for padding) a row holds several documents that cannot see each other.
    It returns `sequence_output` [B, N, H] and `pooled_output` [B, H].
    """

    def __init__(self, config: BertConfig, seed: int = 0, *inputs: Any, **kwargs: Any) -> None:
        if inputs or isinstance(seed, bool) or kwargs.keys() & {"is_training", "input_ids"}:
            raise TypeError(
                "BertModel is a Keras layer: make it with BertModel(config), and then call it with "
                "its inputs. docs/migrating.md shows how to move code from the original BERT."
            )
        config.check_heads()
        super().__init__(config, "bert", seed, **kwargs)
        self.embeddings = self.block(_Embeddings, "embeddings")
        self.encoder_layers = [
            self.block(_TransformerLayer, f"encoder/layer_{index}")
            for index in range(config.num_hidden_layers)
        ]
        self.pooler = self.block(_Dense, "pooler/dense")
        self.seed_generator = keras.random.SeedGenerator(seed)
        self.kernels = Kernels()

    def call(self, inputs: Mapping[str, Tensor], training: bool = False) -> dict[str, Tensor]:
        seed = ops.cast(self.seed_generator.next(), "int32") if training else None
        states = self.encode(inputs, seed)[-1]
        return {"sequence_output": states, "pooled_output": self.pool(states[:, 0])}

    def encode(
        self, inputs: Mapping[str, Tensor], seed: Tensor = None, only: Tensor = None
    ) -> list[Tensor]:
        """Returns every layer's output, with dropout if a `seed` is given.

        `only` holds indices into all B * N positions. The last layer is then computed just there,
        and its output has the shape of `only`, plus H.
        """
        groups, (_, positions) = attention_groups(inputs), visibility(inputs)
        segments = inputs.get("segment_ids", ops.zeros_like(inputs["input_ids"]))
        outputs = [self.embeddings(inputs["input_ids"], segments, positions, seed=seed)]
        at = self.kernels.positionwise(inputs, seed is not None)
        options = {"groups": groups, "seed": seed, "at": at}
        for layer in self.encoder_layers:
            wanted = only if layer is self.encoder_layers[-1] else None
            outputs.append(self._run(layer, outputs[-1], only=wanted, **options))
        return outputs[1:]

    def _run(self, layer: _TransformerLayer, x: Tensor, **options: Any) -> Tensor:
        options["kernels"] = self.kernels
        if not self.kernels.recompute or options["seed"] is None:
            return layer(x, **options)

        def pure_layer(x: Tensor, *weights: Tensor) -> Tensor:
            with keras.StatelessScope(list(zip(layer.weights, weights, strict=True))):
                return layer(x, **options)

        weights = (ops.convert_to_tensor(weight.value) for weight in layer.weights)
        return self.kernels.recompute(pure_layer)(x, *weights)

    def pool(self, first_states: Tensor) -> Tensor:
        activate = get_activation(POOLER_ACTIVATIONS[self.config.family], gelu_approximate=False)
        return activate(self.pooler(first_states))

    def get_embedding_table(self) -> keras.Variable:
        return self.embeddings.words

    def compute_output_spec(self, inputs: Mapping[str, Tensor], training: bool = False) -> Any:
        rows, length = inputs["input_ids"].shape
        width, dtype = self.config.hidden_size, self.compute_dtype
        return {
            "sequence_output": keras.KerasTensor((rows, length, width), dtype),
            "pooled_output": keras.KerasTensor((rows, width), dtype),
        }

    def get_config(self) -> dict[str, Any]:
        shared = {"name": self.name, "trainable": self.trainable, "dtype": self.dtype_policy.name}
        return {**shared, "config": self.config.to_dict(), "seed": self.seed}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "BertModel":
        return cls(**{**config, "config": BertConfig.from_dict(config["config"])})


class PerLMHead(_Block):
    """Predicts, for each selected position, where the permutation moved its original token."""

    def __init__(
        self, config: BertConfig, seed: int = 0, scope: str = "cls/perlm", **kwargs: Any
    ) -> None:
        super().__init__(config, scope, seed, **kwargs)
        self.dense = self.block(_Dense, "transform/dense")
        # The logits are dot products of two layer-normalised vectors. With an initial gain of 1
        # they start out huge, and training collapses to a uniform guess.
        self.norm = self.block(_LayerNorm, "transform/LayerNorm", gain=config.hidden_size**-0.5)
        self.bias = self.weight("output_bias", config.max_position_embeddings, fill=0)

    def call(
        self, states: Tensor, positions: Tensor, inputs: Mapping[str, Tensor], seed: Tensor = None
    ) -> Tensor:
        """Returns logits [B, K, N]. If `positions` is None, every position is selected."""
        selected = states if positions is None else gather_positions(states, positions)  # [B, K, H]
        queries = self.norm(self.drop(self.activate(self.dense(selected)), seed))  # Equation 4.
        logits = ops.matmul(queries, ops.transpose(states, (0, 2, 1)))  # [B, K, N]

        visible, places = visibility(inputs)
        if "document_ids" in inputs:
            visible = gather_positions(visible, positions)
        bias = ops.take(self.bias, places)[:, None, :]
        return ops.cast(logits, "float32") + bias + _mask_bias(visible)  # Equation 5.


class PointerHead(_Block):
    """Predicts, for every position, the position of the token that should follow it.

    `call` takes the same arguments as `PerLMHead.call`.
    """

    WIDTH, REACH = 128, 32
    # Adam moves each weight by about the learning rate, whatever the size of its gradient. Scaling
    # the head's outputs by these factors lets a new head learn faster than the encoder.
    PRODUCT_SCALE, BIAS_SCALE = 0.3, 8.0

    def __init__(self, config: BertConfig, seed: int = 0, **kwargs: Any) -> None:
        super().__init__(config, "cls/pointer", seed, **kwargs)
        self.query, self.key = (self.block(_Dense, x, units=self.WIDTH) for x in ("query", "key"))
        self.bias = self.weight("distance_bias", 2 * self.REACH + 1, fill=0)

    def call(
        self, states: Tensor, positions: None, inputs: Mapping[str, Tensor], seed: Tensor = None
    ) -> Tensor:
        states = self.drop(states, seed)
        products = ops.matmul(self.query(states), ops.transpose(self.key(states), (0, 2, 1)))
        index = ops.arange(ops.shape(states)[1], dtype="int32")
        distances = ops.clip(index[None, :] - index[:, None], -self.REACH, self.REACH)  # [N, N]
        # A fixed bonus for distance +1 makes an untrained head keep the input's order.
        trust = 6.0 * (np.arange(-self.REACH, self.REACH + 1) == 1).astype(np.float32)
        bias = ops.take(self.bias * self.BIAS_SCALE + trust, distances + self.REACH)
        scaled = ops.cast(products, "float32") * self.PRODUCT_SCALE
        return scaled + bias + _mask_bias(visibility(inputs)[0])  # [B, N, N]


class MaskedLMHead(_Block):
    """Scores states [..., H] against the word embeddings [V, H]."""

    def __init__(self, config: BertConfig, seed: int = 0, **kwargs: Any) -> None:
        super().__init__(config, "cls/predictions", seed, **kwargs)
        self.dense = self.block(_Dense, "transform/dense", units=config.embedding_width)
        self.norm = self.block(_LayerNorm, "transform/LayerNorm", units=config.embedding_width)
        self.bias = self.weight("output_bias", config.vocab_size, fill=0)

    def call(self, states: Tensor, embedding_table: Tensor) -> Tensor:
        transformed = self.norm(self.activate(self.dense(states)))
        logits = self.project(transformed, ops.transpose(embedding_table), self.bias)
        return ops.cast(logits, "float32")  # [..., V]


class LinearHead(_Block):
    """Scores states [..., H] for C classes. `scope` is one of `pert_config.LinearScope`."""

    def __init__(
        self, config: BertConfig, scope: str, classes: int, seed: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(config, scope, seed, **kwargs)
        self.kernel = self.weight("output_weights", classes, config.hidden_size)
        self.bias = self.weight("output_bias", classes, fill=0)

    def call(self, states: Tensor, seed: Tensor = None) -> Tensor:
        logits = self.project(self.drop(states, seed), ops.transpose(self.kernel), self.bias)
        return ops.cast(logits, "float32")  # [..., C]
