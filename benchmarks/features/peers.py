"""The peer's side of each row. Its arguments are a function's name and the row's flags, as JSON.

Each does the least that gives the result: it checks no input, and writes no report. Training is
`Trainer`'s, in bfloat16 where ours is. Prediction runs batches of 32 that are sorted by length.
"""

import json
import sys
from collections.abc import Sequence
from typing import Any

from benchmarks.features import inputs

Example = dict[str, Any]
_NO_TARGET, _BATCH_SIZE = -100, 32
_TAGS = ["O", "B-Entity", "I-Entity"]
_CLASSES = {
    "run_classifier": "AutoModelForSequenceClassification",
    "run_ner": "AutoModelForTokenClassification",
    "run_squad": "AutoModelForQuestionAnswering",
}


def _load(script: str, name: str, **options: Any) -> tuple[Any, Any]:
    import transformers

    model = getattr(transformers, _CLASSES[script]).from_pretrained(name, **options)
    return transformers.AutoTokenizer.from_pretrained(name), model


def _split(encoded: Any, **columns: Sequence[Any]) -> list[Example]:
    names = [name for name in ("input_ids", "token_type_ids") if name in encoded]
    columns = {name: encoded[name] for name in names} | columns
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _labelled(script: str, tokenizer: Any, path: str) -> list[Example]:
    if script == "run_classifier":
        rows = inputs.table(path)
        names = sorted({row["label"] for row in rows})
        encoded = tokenizer([row["text"] for row in rows], truncation=True, max_length=128)
        return _split(encoded, labels=[names.index(row["label"]) for row in rows])
    if script == "run_ner":
        sentences = inputs.tagged(path)
        encoded = tokenizer([words for words, _ in sentences], is_split_into_words=True)
        labels = [_tag_ids(encoded.word_ids(i), tags) for i, (_, tags) in enumerate(sentences)]
        return _split(encoded, labels=labels)
    asked = inputs.questions(path)
    encoded = tokenizer(
        [x["question"] for x in asked], [x["context"] for x in asked], truncation="only_second",
        max_length=384, stride=128, return_overflowing_tokens=True,
    )  # fmt: skip
    starts, ends = [], []
    for window, number in enumerate(encoded["overflow_to_sample_mapping"]):
        first = (answer := asked[number]["answers"][0])["answer_start"]
        starts.append(encoded.char_to_token(window, first, 1) or 0)
        ends.append(encoded.char_to_token(window, first + len(answer["text"]) - 1, 1) or 0)
    return _split(encoded, start_positions=starts, end_positions=ends)


def _tag_ids(words: Sequence[int | None], tags: Sequence[str]) -> list[int]:
    return [
        _NO_TARGET if word in (None, before) else "OBI".index(tags[word or 0][0])
        for before, word in zip([None, *words], words, strict=False)
    ]


def _fit(script: str, tokenizer: Any, model: Any, examples: list[Example], output: str) -> None:
    import transformers

    from pert_lib import hardware

    arguments = transformers.TrainingArguments(
        output, per_device_train_batch_size=_BATCH_SIZE, num_train_epochs=1, save_strategy="no",
        use_cpu=True, bf16=hardware.cpu_has_bfloat16(),
    )  # fmt: skip
    collator = transformers.DataCollatorWithPadding
    if script == "run_ner":
        collator = transformers.DataCollatorForTokenClassification
    trainer = transformers.Trainer(model, arguments, collator(tokenizer), examples)
    trainer.train()
    trainer.save_model()


def _answers(tokenizer: Any, model: Any, examples: Sequence[Example]) -> list[Any]:
    """For each example, the index of the largest logit in each of the model's outputs."""
    import torch

    order = sorted(range(len(examples)), key=lambda i: len(examples[i]["input_ids"]))
    found: dict[int, Any] = {}
    for first in range(0, len(order), _BATCH_SIZE):
        members = order[first : first + _BATCH_SIZE]
        names = examples[0].keys() & {"input_ids", "token_type_ids"}
        batch = tokenizer.pad(
            {x: [examples[i][x] for i in members] for x in names}, return_tensors="pt"
        )
        with torch.inference_mode():
            outputs = [x.argmax(-1).tolist() for x in model.eval()(**batch).values()]
        found.update(zip(members, zip(*outputs, strict=True), strict=True))
    return [found[index] for index in range(len(examples))]


def _score(script: str, examples: Sequence[Example], answers: Sequence[Any]) -> float:
    pairs = list(zip(examples, answers, strict=True))
    if script == "run_classifier":
        return sum(x["labels"] == label for x, (label,) in pairs) / len(pairs)
    if script == "run_squad":
        return sum((x["start_positions"], x["end_positions"]) == y for x, y in pairs) / len(pairs)
    import seqeval.metrics

    kept = [
        [(_TAGS[a], _TAGS[b]) for a, b in zip(x["labels"], tags, strict=False) if a != _NO_TARGET]
        for x, (tags,) in pairs
    ]
    return seqeval.metrics.f1_score(*([[x[side] for x in row] for row in kept] for side in (0, 1)))


def train(script: str, init_checkpoint: str, train_file: str, output: str, **_: Any) -> Any:
    sizes = {"run_classifier": 13, "run_ner": len(_TAGS), "run_squad": 2}
    tokenizer, model = _load(script, init_checkpoint, num_labels=sizes[script])
    _fit(script, tokenizer, model, _labelled(script, tokenizer, train_file), output)
    return tokenizer, model


def evaluate(script: str, init_checkpoint: str, eval_file: str, **_: Any) -> None:
    tokenizer, model = _load(script, init_checkpoint)
    examples = _labelled(script, tokenizer, eval_file)
    print(_score(script, examples, _answers(tokenizer, model, examples)))


def predict(script: str, init_checkpoint: str, predict_file: str, **_: Any) -> None:
    tokenizer, model = _load(script, init_checkpoint)
    if script == "run_ner":
        examples = _split(tokenizer(inputs.lines(predict_file)))
    else:
        examples = _labelled(script, tokenizer, predict_file)
    print(_answers(tokenizer, model, examples))


def teach(
    init_checkpoint: str, teacher: str, train_file: str, unlabelled_file: str, output: str, **_: Any
) -> None:
    """The two models share a vocabulary, and the student learns the teacher's likeliest tags."""
    tokenizer, model = _load("run_ner", teacher)
    taught = _split(tokenizer(inputs.lines(unlabelled_file)))
    for example, (tags,) in zip(taught, _answers(tokenizer, model, taught), strict=True):
        example["labels"] = tags[: len(example["input_ids"])]
    _, student = _load("run_ner", init_checkpoint, num_labels=len(_TAGS))
    _fit(
        "run_ner", tokenizer, student, taught + _labelled("run_ner", tokenizer, train_file), output
    )


def embed(init_checkpoint: str, input_file: str, **_: Any) -> None:
    import sentence_transformers

    model = sentence_transformers.SentenceTransformer(init_checkpoint)
    print(model.encode(inputs.lines(input_file)).shape)


def export(init_checkpoint: str, format: str, output: str, **_: Any) -> None:
    import torch

    tokenizer, model = _load("run_ner", init_checkpoint, attn_implementation="eager")
    tokenizer.save_pretrained(output)
    if format == "huggingface":
        model.save_pretrained(output)
        return
    axes = {name: {0: "batch", 1: "length"} for name in ("input_ids", "attention_mask")}
    torch.onnx.export(
        model, tuple(torch.ones(2, 2, 8, dtype=torch.int64)), f"{output}/model.onnx",
        input_names=list(axes), dynamic_axes=axes, dynamo=False,
    )  # fmt: skip


def compare(
    train_file: str, eval_file: str, checkpoints: str, num_seeds: int, output: str, **_: Any
) -> None:
    for row in checkpoints.split(",") * num_seeds:
        tokenizer, model = train("run_ner", row.split()[0].partition("=")[2], train_file, output)
        examples = _labelled("run_ner", tokenizer, eval_file)
        print(_score("run_ner", examples, _answers(tokenizer, model, examples)))


def vocabulary(input_file: str, vocab_size: int, output: str, **_: Any) -> None:
    import tokenizers

    tokenizer = tokenizers.BertWordPieceTokenizer()
    tokenizer.train([input_file], vocab_size)
    tokenizer.save(output)


if __name__ == "__main__":
    globals()[sys.argv[1]](**json.loads(sys.argv[2]))
