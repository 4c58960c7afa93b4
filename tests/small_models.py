"""Small tokenizers of RoBERTa's and XLM-R's kinds, and random models that have them."""

import json

import numpy as np
import safetensors.numpy
from tokenizers import (
    AddedToken,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

from pert_lib.checkpoints import bundle, families, huggingface
from tests import support

SPECIAL = ["<s>", "<pad>", "</s>", "<unk>"]
MASK = AddedToken("<mask>", lstrip=True, special=True)
ROWS = 330  # Of the embedding table. The last few have no token, as in the multilingual MiniLM.
AWKWARD = [
    "the cat  and   the ox",
    " a cafe\u0301, a café 😀👍🏽 of\tthe\nbed ",
    "研究the cat。ﬁ ｏｘ a\u200bb",
    "a </s> <mask> [SEP]",
    "",
]


def byte_level():
    pipeline = Tokenizer(models.BPE())
    pipeline.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(
        vocab_size=ROWS - 10,
        special_tokens=SPECIAL,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    pipeline.train_from_iterator([f"{word} {word}" for word in support.WORDS], trainer)
    pipeline.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), True, False)
    pipeline.decoder = decoders.ByteLevel()
    pipeline.add_special_tokens([MASK])
    return pipeline


def unigram(special=SPECIAL):
    pieces = ["▁", *(f"▁{word}" for word in support.WORDS), *"abcdefghinostxé,.。研究😀", "研究"]
    pipeline = Tokenizer(models.Unigram([(x, -1.0) for x in special + pieces], unk_id=3))
    pipeline.normalizer = normalizers.NFKC()
    pipeline.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    )
    pipeline.post_processor = processors.TemplateProcessing(
        "<s> $A </s>", "<s> $A </s> </s> $B </s>", [("<s>", 0), ("</s>", 2)]
    )
    pipeline.decoder = decoders.Metaspace()
    pipeline.add_special_tokens([*SPECIAL, MASK])
    return pipeline


def write_model(folder, pipeline, model_type="roberta", **config):
    """Saves the reference encoder and its token head as transformers would, with a `pipeline`."""
    folder.mkdir(exist_ok=True)
    family, rng = families.FAMILIES[model_type], np.random.default_rng(0)
    arrays = bundle.read(str(support.CHECKPOINT))
    arrays = {name: x for name, x in arrays.items() if name.startswith(("bert/", "cls/pred"))}
    arrays["bert/embeddings/word_embeddings"] = rng.normal(0, 0.3, (ROWS, 32)).astype("f")
    arrays["cls/predictions/output_bias"] = rng.normal(size=ROWS).astype("f")
    segments = "bert/embeddings/token_type_embeddings"
    arrays[segments] = arrays[segments][:1]
    stored = huggingface.to_pytorch(arrays, family)
    safetensors.numpy.save_file(stored, folder / "model.safetensors", {"format": "pt"})
    shape = json.loads((support.REFERENCE / "bert_config.json").read_text())
    shape |= {"model_type": model_type, "vocab_size": ROWS, "type_vocab_size": 1, **config}
    (folder / "config.json").write_text(json.dumps(shape))
    pipeline.save(str(folder / "tokenizer.json"))
    return folder
