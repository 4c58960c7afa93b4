"""Prepares the text that every model of a miniature is pre-trained on, and its vocabulary."""

import dataclasses
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence

from pert_lib import files, messages
from pert_lib.data import holdout
from pert_lib.data.corpus import loader
from pert_lib.experiments import provenance
from pert_lib.experiments.grid import Workload
from pert_lib.experiments.miniature import design
from pert_lib.jobs import vocabulary
from pert_lib.messages import UserError, log
from pert_lib.settings.vocabulary import VocabularySettings
from pert_lib.tasks.split import Split
from tokenization import has_han

_OF_READING = ("input_format", "text_column", "encoding")
_LEAST_CHINESE = 0.1  # The share of its sentences that a corpus for Chinese tasks must have.


@dataclasses.dataclass(frozen=True)
class Text:
    corpus: str  # A sentence on each line, and a blank line between documents.
    vocab_file: str
    characters: int


def prepare(
    patterns: str, workloads: Iterable[Workload], data_flags: Mapping[str, str], output_dir: str
) -> Text:
    """Copies the corpus without the sentences of any dev set, unless that has been done before."""
    paths, workloads = files.expand(patterns, "corpus"), list(workloads)
    reading = {name: data_flags[name] for name in _OF_READING if name in data_flags}
    inputs = [*paths, *(workload.values["eval_file"] for workload in workloads)]
    fingerprints = [files.fingerprint(path, whole=True) for path in inputs]
    folder = provenance.folder_for(files.join(output_dir, "text"), reading, fingerprints, None)
    corpus, vocab_file = files.join(folder, "corpus.txt"), files.join(folder, "vocab.txt")

    if not files.is_file(corpus):
        with (
            files.using_encoding(reading.get("encoding", "utf-8")),
            files.removed_if_unused(folder),
        ):
            with messages.logging_to(logging.NullHandler()):  # These files have been read before.
                dev = [x for workload in workloads for x in _dev_sentences(workload)]
            documents = loader.read_documents(
                paths, reading.get("input_format", "auto"), reading.get("text_column")
            )
            files.write(corpus, _without(documents, dev))
    if not (vocab_file := data_flags.get("vocab_file", vocab_file)).startswith(folder):
        log.info("Using the vocabulary of %s.", vocab_file)
    elif not files.is_file(vocab_file):
        values = {"input_file": corpus, "input_format": "sentences", "output_file": vocab_file}
        vocabulary.create(VocabularySettings.of(values | {"vocab_size": design.VOCABULARY_SIZE}))
    return Text(corpus, vocab_file, sum(map(len, files.read_lines(corpus))))


def without_reading(data_flags: Mapping[str, str]) -> dict[str, str]:
    """Drops the flags that say how to read the user's corpus, since the runs read its copy."""
    return {name: value for name, value in data_flags.items() if name not in _OF_READING}


def _dev_sentences(workload: Workload) -> Iterator[str]:
    task = workload.kind.of({**workload.values, "output_dir": "unused"}).make_task()
    for example in task.read(Split("dev", workload.values["eval_file"], None, labelled=True)):
        for text in filter(None, task.texts_of(example)):
            yield from (text, *loader.split_sentences(text))


def _without(documents: Iterable[loader.Document], dev: Sequence[str]) -> Iterator[str]:
    """Yields the documents without the `dev` sentences. Refuses a corpus of no use for them."""
    held = set(map(holdout.key, dev))
    read = written = chinese = 0
    for document in documents:
        sentences = document.sentences()
        if kept := [sentence for sentence in sentences if holdout.key(sentence) not in held]:
            yield "\n".join(kept) + "\n\n"
        read, written = read + len(sentences), written + len(kept)
        chinese += sum(map(has_han, kept))
    if not written:
        raise UserError("`corpus` has no sentence that is not in a dev set.")
    if sum(map(has_han, dev)) > len(dev) / 2 and chinese < _LEAST_CHINESE * written:
        raise UserError(
            f"The tasks are in Chinese, but only {chinese:,} of the {written:,} sentences of "
            "`corpus` are. Give it Chinese text."
        )
    log.info(
        "Pre-training on %s sentences. Another %s are left out, since a dev set has them.",
        f"{written:,}", f"{read - written:,}",
    )  # fmt: skip
