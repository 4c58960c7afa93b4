"""The peers of `benchmarks.defaults`, each with its own defaults. A tab divides a pair of texts."""

import tempfile
from typing import Any

import numpy as np
import scipy.stats
import seqeval.metrics
from sklearn import feature_extraction, linear_model, metrics, multiclass, preprocessing

from benchmarks.labelled_data import Row
from tokenization import has_han

_NO_TARGET = -100


def _targets(kind: str, train: list[Row], test: list[Row]) -> tuple[np.ndarray, np.ndarray]:
    cells = [label for _, label in train + test]
    if kind == "regression":
        found = np.array(cells, np.float32)
    elif kind == "multi_label":
        marks = preprocessing.MultiLabelBinarizer().fit_transform([x.split(",") for x in cells])
        found = marks.astype(np.float32)
    else:
        found = preprocessing.LabelEncoder().fit_transform(cells)
    return found[: len(train)], found[len(train) :]


def _scores(kind: str, right: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    if kind == "regression":
        pearson = scipy.stats.pearsonr(right, predicted).statistic
        return {"pearson": float(pearson), "mae": float(np.abs(right - predicted).mean())}
    return {"accuracy": metrics.accuracy_score(right, predicted)} | {
        f"{mean}_f1": metrics.f1_score(right, predicted, average=mean, zero_division=0)
        for mean in ("micro", "macro")
    }


def tfidf(kind: str, train: list[Row], test: list[Row]) -> dict[str, float]:
    """Words and their pairs, or characters for Chinese, under balanced class weights."""
    if kind in ("entities", "word_order"):
        return {}
    unit = "char" if has_han(train[0][0]) else "word"
    words = feature_extraction.text.TfidfVectorizer(
        analyzer=unit, ngram_range=(1, 2), sublinear_tf=True
    )
    vectors = words.fit_transform([text for text, _ in train])
    model = linear_model.LogisticRegression(C=10, class_weight="balanced", max_iter=1000)
    return _linear(kind, model, train, test, vectors, words.transform([text for text, _ in test]))


def frozen(
    kind: str, train: list[Row], test: list[Row], name: str, layers: int | None
) -> dict[str, float]:
    """Logistic regression on the unit vectors of sentence-transformers, with no fine-tuning."""
    import sentence_transformers

    if kind in ("entities", "word_order"):
        return {}
    options = {"num_hidden_layers": layers} if layers else {}
    encoder = sentence_transformers.SentenceTransformer(name, config_kwargs=options)
    vectors, test_vectors = (
        encoder.encode([text for text, _ in rows], normalize_embeddings=True)
        for rows in (train, test)
    )
    model = linear_model.LogisticRegression(C=10, max_iter=1000)
    return _linear(kind, model, train, test, vectors, test_vectors)


def _linear(
    kind: str, model: Any, train: list[Row], test: list[Row], vectors: Any, test_vectors: Any
) -> dict[str, float]:
    """`model` is for classes. Several labels get one each, and scores get ridge regression."""
    if kind != "single_label":
        model = (
            linear_model.Ridge() if kind == "regression" else multiclass.OneVsRestClassifier(model)
        )
    targets, right = _targets(kind, train, test)
    return _scores(kind, right, model.fit(vectors, targets).predict(test_vectors))


def setfit(kind: str, train: list[Row], test: list[Row], name: str, seed: int) -> dict[str, float]:
    """SetFit in bfloat16, with 5 alike and 5 unlike pairs for each row.

    Its default takes every unlike pair and as many alike ones: on 385 rows, 38 times as many.
    """
    import datasets
    import setfit
    import torch

    if kind != "single_label":
        return {}
    targets, right = _targets(kind, train, test)
    rows = datasets.Dataset.from_dict({"text": [text for text, _ in train], "label": targets})
    model = setfit.SetFitModel.from_pretrained(name)
    with tempfile.TemporaryDirectory() as folder:
        arguments = setfit.TrainingArguments(
            folder, num_iterations=5, seed=seed, save_strategy="no", report_to="none"
        )
        with torch.autocast("cpu", torch.bfloat16, cache_enabled=False):
            setfit.Trainer(model, arguments, rows).train()
    return _scores(kind, right, np.asarray(model.predict([text for text, _ in test])))


def trainer(
    kind: str, train: list[Row], test: list[Row], name: str, layers: int | None, **arguments: Any
) -> dict[str, float]:
    """`arguments` replace the defaults of `TrainingArguments`.

    transformers has nothing that makes errors of word order.
    """
    import transformers

    if kind == "word_order":
        return {}
    transformers.set_seed(1)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    options: dict[str, Any] = {"num_hidden_layers": layers} if layers else {}
    if kind == "entities":
        tags = sorted({tag for _, row in train + test for tag in row.split()})
        model = transformers.AutoModelForTokenClassification.from_pretrained(
            name, num_labels=len(tags), **options
        )
        rows = [[_tagged(tokenizer, row, tags) for row in part] for part in (train, test)]
        logits, right = _fit(
            model, transformers.DataCollatorForTokenClassification(tokenizer), rows, arguments
        )
        gold, found = (
            [np.take(tags, x[y != _NO_TARGET]).tolist() for x, y in zip(ids, right, strict=True)]
            for ids in (right, logits.argmax(-1))
        )
        return {"f1": float(seqeval.metrics.f1_score(gold, found))}
    targets = _targets(kind, train, test)
    size = np.concatenate(targets).max() + 1 if kind == "single_label" else targets[0][0].size
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        name, num_labels=int(size), **options
    )
    rows = [
        [
            {**tokenizer(*text.split("\t"), truncation=True, max_length=512), "labels": y.tolist()}
            for (text, _), y in zip(part, labels, strict=True)
        ]
        for part, labels in zip((train, test), targets, strict=True)
    ]
    logits, right = _fit(model, transformers.DataCollatorWithPadding(tokenizer), rows, arguments)
    if kind == "regression":
        return _scores(kind, right, logits.ravel())
    return _scores(kind, right, logits > 0 if kind == "multi_label" else logits.argmax(1))


def _tagged(tokenizer: Any, row: Row, tags: list[str]) -> dict[str, Any]:
    encoded, own = tokenizer(row[0].split(), is_split_into_words=True), row[1].split()
    words = encoded.word_ids()
    labels = [
        _NO_TARGET if word in (None, before) else tags.index(own[word])
        for before, word in zip([None, *words], words, strict=False)
    ]
    return {**encoded, "labels": labels}


def _fit(
    model: Any, collator: Any, rows: list[list[dict]], arguments: dict[str, Any]
) -> tuple[np.ndarray, np.ndarray]:
    import transformers

    with tempfile.TemporaryDirectory() as folder:
        quiet = transformers.TrainingArguments(
            folder, save_strategy="no", disable_tqdm=True, **arguments
        )
        fitted = transformers.Trainer(model, quiet, collator, rows[0])
        fitted.train()
        logits, right, _ = fitted.predict(rows[1])
    return logits, right
