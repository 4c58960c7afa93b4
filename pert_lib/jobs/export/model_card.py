"""The README.md of a Hugging Face export: what the model is, how it was trained, how it scored."""

import json
import re
from collections.abc import Mapping
from typing import Any

from pert_lib import __version__, fields
from pert_lib.checkpoints import families, mean_pooling
from pert_lib.files import hub
from pert_lib.jobs.export.contents import Contents
from pert_lib.tasks.classification.task import KEPT_END
from pert_lib.text.word_piece_vocabulary import WordPieceVocabulary
from pert_lib.training.run_folder import origin, paths

# The card shows only these settings, since others may reveal a path or the name of a machine.
_SETTINGS = (
    "task_name", "problem_type", "objective", "max_seq_length",
    "max_train_examples", "class_weights", "early_stopping_patience", "keep_best_checkpoint",
    "doc_stride", "version_2_with_negative", "precision", "backend",
)  # fmt: skip
# These scores do not hold for an export whose probabilities are shifted by its thresholds.
_OF_PROBABILITIES = ("loss", "average_precision", "auc")
_PIPELINES = {
    "BertModel": "feature-extraction",
    "BertForSequenceClassification": "text-classification",
    "BertForTokenClassification": "token-classification",
    "BertForQuestionAnswering": "question-answering",
}


def text(contents: Contents, family: families.Family) -> str:
    source, config = contents.source, contents.config
    architecture, folder = family.their_class(contents.architecture), origin.output_dir_of(source)
    flags = fields.from_arguments(origin.lines_in(folder, paths.SETTINGS_FILE))
    base = _on_the_hub(flags.get("init_checkpoint", "") if folder else source.name)
    metadata = {
        "library_name": "transformers",
        "pipeline_tag": _PIPELINES.get(contents.architecture),
        "base_model": base,
        "license": source.run.get("license"),
        "tags": [family.model_type, "pert"],
    }
    training = {name: flags[name] for name in _SETTINGS if name in flags}
    training |= source.run.get("schedule", {})
    if source.run.get("chosen", {}).get("target_loss"):  # A low loss may have ended the run sooner.
        training["num_train_steps"] = f"at most {training['num_train_steps']}"
    for name in training.keys() & {"objective_class", "permutation_rule"}:
        training[name] = training[name].rpartition(":")[2]  # The part before the colon is a path.
    if flags:
        other = "a local checkpoint" if flags.get("init_checkpoint") else "random weights"
        training = {"started from": base or other, **training}
    if "taught" in source.run:
        training["taught by"] = _on_the_hub(flags.get("teacher", "")) or "a local checkpoint"
    if source.run.get("finished") is False:
        training["state of the run"] = "unfinished"
    if source.step:
        training["step of these weights"] = str(source.step)
    job = f", trained for {_code(job)}" if (job := source.run.get("job")) else ""
    pooling = "One more layer takes the mean of the tokens' states. "
    sections = [
        "---\n" + "".join(f"{k}: {json.dumps(x)}\n" for k, x in metadata.items() if x) + "---",
        f"# {architecture}",
        f"An encoder of {config.num_hidden_layers} layers and width {config.hidden_size}{job}. "
        f"{pooling if mean_pooling.is_in(contents.arrays) else ''}"
        f"It reads {'lower-cased' if contents.vocabulary.do_lower_case else 'cased'} text. "
        f"PERT {__version__} exported it.",
        f"```python\nfrom transformers import AutoTokenizer, {architecture}\n\n"
        'name = "this model\'s folder or hub name"\n'
        "tokenizer = AutoTokenizer.from_pretrained(name)\n"
        f"model = {architecture}.from_pretrained(name)\n```",
        *_on_passing_words(contents),
        *_on_long_texts(contents),
        "## Scores",
        *_scores(contents),
        "## Training",
        _table("Setting", training) or "No record of their training came with these weights.",
    ]
    if license_name := source.run.get("license"):
        sections += [
            "## Licence",
            f"The model that it started from is under {_code(license_name)}.",
        ]
    if contents.thresholds:
        rule = "A text has each label whose probability is above its threshold."
        sections += ["## Thresholds", rule, _table("Label", contents.thresholds)]
    if contents.labels:
        sections += ["## Labels", _table("Output", dict(enumerate(contents.labels)))]
    return "\n\n".join(sections) + "\n"


def _on_passing_words(contents: Contents) -> list[str]:
    if contents.head_name != "tagging" or isinstance(contents.vocabulary, WordPieceVocabulary):
        return []
    return [
        "Give the tokenizer whole texts, with their spaces. With `is_split_into_words`, some "
        "tokenizers lose the space before each word, and the tags are then far worse."
    ]


def _on_long_texts(contents: Contents) -> list[str]:
    if not (contents.head and contents.head.reads_pooler):
        return []
    length = contents.max_seq_length
    if end := KEPT_END.get(contents.long_texts):
        reads = f"It was trained on the {end} {length} tokens of a text, and more may mislead it."
    else:
        reads = (
            f"It then reads the first {length} tokens of a text. PERT reads other parts of a "
            "longer text too, so its answers for such a text differ."
        )
    return [
        f"Call the tokenizer, or a pipeline, with `truncation=True`. {reads}",
        '```python\ninputs = tokenizer(["your text"], truncation=True, padding=True, '
        'return_tensors="pt")\nprint(model(**inputs).logits)\n```',
    ]


def _scores(contents: Contents) -> list[str]:
    """The table of scores, and then what they were measured on."""
    run, found = contents.source.run, origin.scores_of(contents.source)
    outdated = _OF_PROBABILITIES if contents.shifts_probabilities else ()
    shown = {x: f"{found[x]:.4f}" for x in found if x != "loss" and not x.endswith(outdated)}
    if not shown:
        return ["No scores were recorded for these weights."]
    notes = []
    if count := run.get("dev_examples"):
        notes.append(f"They are from {count:,} examples.")
    if folds := run.get("folds"):
        notes.append(
            f"They are cross-validated in {folds['count']} folds, and these weights were then "
            "trained on all the rows."
        )
    table = _table("Metric", shown)
    return [table, " ".join(notes)] if notes else [table]


def _on_the_hub(name: str) -> str | None:
    """Returns the Hugging Face hub id in `name`, or None if `name` is not a hub model.

    A relative path such as "runs/base" looks like a hub id too, so the model must also be in the
    download cache.
    """
    try:
        cached = hub.is_name(name) and hub.cached(name, "config.json")
    except ValueError:
        return None
    return name.partition("@")[0] if isinstance(cached, str) else None


def _table(heading: str, rows: Mapping[Any, Any]) -> str:
    cells = (" | ".join(_code(x).replace("|", r"\|") for x in row) for row in rows.items())
    body = "\n".join(f"| {row} |" for row in cells)
    return body and f"| {heading} | Value |\n|---|---|\n{body}"


def _code(value: object) -> str:
    """Formats `value` as a Markdown code span, so that no Markdown or HTML in it is rendered."""
    # A backslash before a pipe would cancel the escape that `_table` adds, so separate the two.
    line = " ".join(str(value).split()).replace(r"\|", r"\ |")
    if "`" not in line:
        return f"`{line or ' '}`"
    fence = "`" * (max(map(len, re.findall("`+", line))) + 1)
    return f"{fence} {line} {fence}"
