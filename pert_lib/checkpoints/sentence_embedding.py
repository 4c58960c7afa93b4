"""Reads and writes the files in which sentence-transformers says how a model pools."""

import dataclasses
from typing import Any, cast

import pydantic

from pert_lib import files
from pert_lib.checkpoints import model_files
from pert_lib.checkpoints.manifest import Manifest
from pert_lib.checkpoints.sources import Source
from pert_lib.checkpoints.tokenizer_files import Locate, read_optional
from pert_lib.files import hub
from pert_lib.messages import UserError
from pert_lib.pooling import MODES, Pooling

_ENTRY = "sentence_embedding"  # The key of the pooling in an exported model's manifest.
# What older configs call each of `MODES`.
_OLDER_KEYS = (
    "cls_token", "max_tokens", "mean_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens",
    "lasttoken",
)  # fmt: skip


def as_entry(pooling: Pooling) -> Manifest:
    return cast(Manifest, {_ENTRY: dataclasses.asdict(pooling)})


def pooling_of(source: Source) -> Pooling | None:
    """Returns the pooling of a sentence-transformers model, or of our export of one, or None."""
    name = source.name
    is_named = hub.is_name(name) and not (files.is_file(name) or files.is_file(f"{name}.index"))
    try:
        # Prefer the sentence-transformers files to our manifest, because that library may have
        # changed them since our export.
        has_files = not source.is_fine_tuned and (files.is_folder(name) or is_named)
        values: Any = (has_files and _read(model_files.locator(name))) or source.run.get(_ENTRY)
        return pydantic.TypeAdapter(Pooling).validate_python(values) if values else None
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        reason = " ".join([*map(str, fault["loc"]), fault["msg"]])
    except (AttributeError, LookupError, TypeError) as error:
        reason = f"its files are not as that library saves them ({error!r})"
    except Unsupported as error:
        reason = str(error)
    raise Unsupported(f"PERT cannot embed with {name} as sentence-transformers does: {reason}.")


def is_trained_for_it(source: Source) -> bool:
    """Whether the model was trained to embed sentences."""
    # Our export of any other encoder has the files of sentence-transformers too, but no entry.
    if "vocabulary" in source.run:
        return _ENTRY in source.run
    try:
        return bool(pooling_of(source))
    except Unsupported:
        return True


class Unsupported(UserError):
    """The model is valid, but computes its embeddings in a way that PERT does not implement."""


def write(pooling: Pooling, width: int, folder: str, splits_special_tokens: bool) -> None:
    """Writes the files that `_read` reads.

    They use the older layout of sentence-transformers, which all its releases can open.
    """
    kinds = ["Transformer", "Pooling", *["Normalize"] * pooling.normalize]
    modules = [
        {
            "idx": index,
            "name": str(index),
            "path": f"{index}_{kind}" if index else "",
            "type": f"sentence_transformers.models.{kind}",
        }
        for index, kind in enumerate(kinds)
    ]
    config: dict[str, Any] = {"word_embedding_dimension": width}
    if list(pooling.poolings) == [x for x in MODES if x in pooling.poolings]:
        keys = zip(MODES, _OLDER_KEYS, strict=True)
        config |= {f"pooling_mode_{key}": name in pooling.poolings for name, key in keys}
    else:
        config["pooling_mode"] = list(pooling.poolings)
    whole: dict[str, Any] = {"truncate_dim": pooling.truncate_dim}
    if pooling.prompt:
        whole |= {"prompts": {"default": pooling.prompt}, "default_prompt_name": "default"}
    contents = {
        "modules": modules,
        "1_Pooling/config": config,
        "sentence_bert_config": {
            "max_seq_length": pooling.max_seq_length,
            "do_lower_case": pooling.do_lower_case,
            "tokenizer_args": {"split_special_tokens": splits_special_tokens},
        },
        "config_sentence_transformers": whole,
    }
    for name, values in contents.items():
        files.write_json(files.join(folder, f"{name}.json"), values)


def _read(locate: Locate) -> dict[str, Any] | None:
    if not (listed := locate("modules.json")):
        return None
    modules = files.read_json(listed)
    kinds = [module["type"].rpartition(".")[2] for module in modules]
    if kinds not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
        raise Unsupported(f"its modules are {', '.join(kinds)}")
    if not (path := locate(name := f"{modules[1]['path']}/config.json")):
        raise Unsupported(f"it has no {name}")
    pooling = files.read_json_object(path)
    encoder, tokenizer, whole = (
        read_optional(locate(f"{name}.json"))
        for name in ("sentence_bert_config", "tokenizer_config", "config_sentence_transformers")
    )
    prompt = whole["prompts"][key] if (key := whole.get("default_prompt_name")) else ""
    if prompt and not pooling.get("include_prompt", True):
        raise Unsupported("it leaves its prompt out of the pooling")
    if encoder.get("processing_kwargs"):
        raise Unsupported("it has processing_kwargs")
    older = [
        x for x, key in zip(MODES, _OLDER_KEYS, strict=True) if pooling.get(f"pooling_mode_{key}")
    ]
    modes = pooling.get("pooling_mode") or older or "mean"
    return {
        "poolings": [modes] if isinstance(modes, str) else modes,
        "normalize": "Normalize" in kinds,
        # transformers saves a model_max_length of 1e30 for a tokenizer that has no limit.
        "max_seq_length": encoder.get("max_seq_length")
        or min(tokenizer.get("model_max_length") or 0, 1 << 30),
        "do_lower_case": encoder.get("do_lower_case", False),
        "prompt": prompt,
        "truncate_dim": whole.get("truncate_dim"),
    }
