"""A classifier served as ONNX Runtime's guide for transformers prescribes."""

import os
from collections.abc import Callable
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnx
import onnxruntime
import torch
import transformers
from onnxruntime import quantization
from onnxruntime.transformers import optimizer

INPUTS = ["input_ids", "attention_mask", "token_type_ids"]


def export(folder: str) -> dict[str, str]:
    """Writes the optimised model in each precision, and returns their paths."""
    # The optimiser knows attention only in its plain form.
    model = transformers.BertForSequenceClassification.from_pretrained(
        folder, attn_implementation="eager", return_dict=False
    )
    paths = {name: f"{folder}/{name}.onnx" for name in ("traced", "float32", "int8")}
    torch.onnx.export(
        model, tuple(torch.ones(3, 2, 8, dtype=torch.int64)), paths["traced"],
        input_names=INPUTS, dynamic_axes={name: {0: "batch", 1: "length"} for name in INPUTS},
        opset_version=17, dynamo=False,
    )  # fmt: skip
    heads, width = model.config.num_attention_heads, model.config.hidden_size
    optimised = optimizer.optimize_model(paths.pop("traced"), "bert", heads, width)
    if optimised.get_fused_operator_statistics()["Attention"] < model.config.num_hidden_layers:
        raise SystemExit(
            "ONNX Runtime's optimiser fused no attention: the peer is not at its best."
        )
    optimised.save_model_to_file(paths["float32"])
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(
        paths["float32"], paths["int8"], per_channel=True, reduce_range=True, extra_options=options
    )
    return paths


def classifier(folder: str, path: str, batch_size: int) -> Callable[[list[str]], list[Any]]:
    """It sorts the texts by their tokens, and pads each batch to its longest."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    names = transformers.AutoConfig.from_pretrained(folder).id2label
    session = onnxruntime.InferenceSession(path)

    def classify(texts: list[str]) -> list[Any]:
        encoded, labels = tokenizer(texts), dict[int, int]()
        order = sorted(range(len(texts)), key=lambda row: len(encoded["input_ids"][row]))
        for first in range(0, len(order), batch_size):
            rows = order[first : first + batch_size]
            batch = {name: [encoded[name][row] for row in rows] for name in INPUTS}
            (logits,) = session.run(None, dict(tokenizer.pad(batch, return_tensors="np")))
            labels.update(zip(rows, logits.argmax(1).tolist(), strict=True))
        return [{"label": names[labels[row]]} for row in range(len(texts))]

    return classify
