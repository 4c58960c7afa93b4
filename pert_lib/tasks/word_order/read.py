"""Reads real errors, or clean text to make errors in, and sets a dev set aside."""

import dataclasses
import hashlib
import itertools
import math
import random
from collections.abc import Iterable, Iterator

from pert_lib.data.corpus import holdout, loader
from pert_lib.data.examples.segmentation import Segmenter
from pert_lib.messages import UserError, log
from pert_lib.tables import formats, parquet
from pert_lib.tables.lines import numbered, peek
from pert_lib.tasks import plain_texts
from pert_lib.tasks.split import MissingSplit, Split
from pert_lib.tasks.tagging import tagged_text
from pert_lib.tasks.tagging.sentence import Sentence
from pert_lib.tasks.word_order import pairs
from pert_lib.tasks.word_order.errors import Errors, corrupt
from pert_lib.tasks.word_order.tags import LABELS, reordered

_PAIR_READERS = {"pairs": pairs.from_table, "m2": pairs.from_m2}
_FEW_ERRORS = 100  # Even with so many, the share restored has a standard error of 5 points.
_ENOUGH_SENTENCES, _MOST_COPIES = 100_000, 30


class Reader:
    def __init__(self, errors: Errors, train_file: str | None) -> None:
        """Given `train_file`, the dev split is `errors.eval_fraction` of that file."""
        self.errors, self._train_file = errors, train_file
        self.shares_file = bool(train_file)
        self.divides_text = False  # Into small documents, so that any text can be shared out.
        self.makes_enough = False  # With no `dupe_factor`, by copying a small text.
        # Each file is read once, since it may be a pipe that holds two splits.
        self._read: dict[str, list[loader.Document]] = {}
        self._read_pairs: dict[str, list[Sentence]] = {}

    @property
    def _share(self) -> float:
        return 0.02 if self.errors.eval_fraction is None else self.errors.eval_fraction

    def read(self, split: Split) -> Iterable[Sentence]:
        errors, is_training = self.errors, split.name == "train"
        shares_file = self._train_file and (is_training or (split.name == "dev" and not split.path))
        path = (
            dataclasses.replace(split, path=self._train_file) if shares_file else split
        ).locate()
        if not split.labelled:
            return map(Sentence.from_text, self._texts_to_mend(path))
        if errors.input_format == "tagged":
            real = tagged_text.read(
                path, lambda tag: tag.upper() if tag.upper() in LABELS else None, "O, B, I or E"
            )
        elif errors.input_format in _PAIR_READERS:
            real = self._real_errors(path)
            if shares_file:
                real = self._share_of_pairs(real, is_training, path)
        else:
            documents = self._documents(path, errors.input_format)
            if shares_file:
                documents = self._share_of(documents, is_training, path)
            return self._made_errors(documents, is_training)
        if not is_training:
            return real
        learnable = [sentence for sentence in real if sentence.tags is not None]
        if not errors.clean_file:
            return learnable * errors.real_copies
        made = self._made_errors(self._documents(errors.clean_file, "auto"), is_training)
        return learnable * errors.real_copies + made

    def _made_errors(self, documents: list[loader.Document], is_training: bool) -> list[Sentence]:
        errors = self.errors
        texts = [sentence for document in documents for sentence in document.sentences()]
        segmenter = Segmenter.choose(errors.segmenter, errors.ltp_model, texts[:2000])
        # Every run is scored on the same errors.
        rng = random.Random(errors.random_seed if is_training else "evaluation")
        enough = min(math.ceil(_ENOUGH_SENTENCES / max(len(texts), 1)), _MOST_COPIES)
        usual = enough if self.makes_enough and not errors.clean_file else 1  # Real errors are few.
        copies = (errors.dupe_factor or usual) if is_training else 1
        return [corrupt(text, segmenter, errors, rng) for text in texts * copies]

    def _real_errors(self, path: str) -> list[Sentence]:
        if path not in self._read_pairs:
            found = _PAIR_READERS[self.errors.input_format](path, numbered(path))
            try:
                self._read_pairs[path] = pairs.as_examples(found, path)
            except UserError as error:
                if not formats.has_suffix(path, "txt"):
                    raise
                raise UserError(
                    f"{error} It was read with `input_format={self.errors.input_format}`. If it "
                    "is clean text, pass `input_format=auto`."
                ) from None
        return self._read_pairs[path]

    def _share_of_pairs(self, real: list[Sentence], is_training: bool, path: str) -> list[Sentence]:
        def is_held_out(sentence: Sentence) -> bool:
            """By its words in any order, so that a sentence stays with its correction."""
            words = " ".join(sorted(reordered(sentence.words, ())))
            draw = int.from_bytes(hashlib.blake2b(words.encode(), digest_size=4).digest())
            return draw < self._share * 2**32

        share = [sentence for sentence in real if is_held_out(sentence) != is_training]
        if not share and not is_training:
            raise MissingSplit(
                f"No pair of {path} is set aside. Raise `eval_fraction`, or give `eval_file`."
            )
        wrong = sum(isinstance(sentence, pairs.Mistaken) for sentence in share)
        if not is_training and wrong < _FEW_ERRORS:
            log.warning(
                "Only %d wrong sentence(s) are set aside, so the scores are rough. Raise "
                "`eval_fraction`, or give `eval_file`.", wrong,
            )  # fmt: skip
        if is_training and len(share) < len(real):
            log.info("%d sentences are set aside (`eval_fraction`).", len(real) - len(share))
        return share

    def _texts_to_mend(self, path: str) -> Iterator[str]:
        head, lines = peek(numbered(path, may_be_json=False), 200)
        if self.errors.input_format in _PAIR_READERS and (
            sources := pairs.sources(path, head, lines, self.errors.input_format)
        ):
            return sources
        is_plain = self.errors.input_format in ("sentences", "paragraphs", "lines")
        is_table = self.errors.input_format in ("csv", "tsv") or plain_texts.is_table(path, head)
        if not parquet.is_parquet(path) and (is_plain or not is_table):
            return plain_texts.from_lines(path, lines)
        field = self.errors.text_field
        rows = plain_texts.from_table(path, lines, field, "`input_format=sentences`")
        return (text.replace("\n", " ") for text, _ in rows)  # Each result takes one line.

    def _documents(self, path: str, input_format: str) -> list[loader.Document]:
        if path not in self._read:
            reading = input_format, self.errors.text_field
            if reading == ("auto", "text") and pairs.holds_pairs(path):
                raise UserError(
                    f"{path} holds pairs of wrong and right sentences, and not clean text. To use "
                    "them as real errors, pass `input_format=pairs`"
                    + (", and not as `clean_file`." if path == self.errors.clean_file else ".")
                )
            self._read[path] = list(loader.read_documents([path], *reading, needs_documents=False))
            opening = (text for document in self._read[path][:20] for text in document.sentences())
            if any(map(pairs.M2_EDIT.match, itertools.islice(opening, 200))):
                raise UserError(f"{path} is M2, and not clean text. Pass `input_format=m2`.")
        return self._read[path]

    def _share_of(
        self, documents: list[loader.Document], is_training: bool, path: str
    ) -> list[loader.Document]:
        share = holdout.Share(self._share)
        if self.divides_text:
            size = sum(len(line) for document in documents for line in document.lines)
            documents = list(loader.divided(documents, int(size * self._share / 10) + 1))
        held_out = list(filter(share.takes, documents))
        if not is_training:
            if not held_out:
                lack = "no second document to set" if share.wanted else "nothing set"
                raise MissingSplit(f"{path} has {lack} aside. Give `eval_file`.")
            share.check(MissingSplit)
            return held_out
        # A fair share stays aside even with no `do_eval`, for a later one. An unfair one cannot
        # be scored, so it is trained on.
        if share.is_far_off:
            log.warning(
                "Every document is trained on, since no fair share can be set aside. A run that "
                "began with %.0f%% of the text set aside cannot resume.", 100 * share.actual,
            )  # fmt: skip
        if share.is_far_off or not held_out:
            return documents
        log.info("%.1f%% of the text is set aside (`eval_fraction`).", 100 * share.actual)
        return [document for document in documents if not document.is_held_out(share.wanted)]
