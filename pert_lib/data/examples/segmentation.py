"""Chinese word boundaries. They decide what is selected together, never how text is tokenized."""

import dataclasses
import functools
import re
import tempfile
from collections.abc import Callable, Sequence

import numpy as np

from pert_lib import files
from pert_lib.files import hub
from pert_lib.messages import UserError, log
from tokenization import HAN, Encoding, has_han

_LTP_FILE = "cws_model.bin"
_LTP_DEFAULT = "LTP/legacy"


@dataclasses.dataclass(frozen=True)
class Segmenter:
    name: str
    ltp_weights: bytes = b""

    @classmethod
    def choose(cls, name: str, ltp_model: str | None, sample: Sequence[str]) -> "Segmenter":
        """Resolves `auto` from a sample of the text, and fails early if LTP cannot be loaded."""
        text = "\n".join(sample)
        if name == "auto":
            spaced = len(re.findall(f"[{HAN}] (?=[{HAN}])", text))
            is_segmented = spaced > len(re.findall(f"[{HAN}]", text)) / 5
            name = "ltp" if ltp_model else "whitespace" if is_segmented else "jieba"
        segmenter = cls(name, _read_ltp(ltp_model or _LTP_DEFAULT) if name == "ltp" else b"")
        if name == "ltp":
            _word_splitter(segmenter)
        if len(re.findall(f"[{HAN}]", text)) > len(text) / 100:
            log.debug("Word boundaries in Chinese text: %s.", name)
        return segmenter

    def applies_to(self, sentence: str) -> bool:
        return self.name != "none" and has_han(sentence)

    def boundaries(self, sentence: str) -> list[int]:
        """Returns the character offsets at which words begin."""
        # Search for each word instead of adding up lengths, because a segmenter may drop spaces or
        # keep them inside its words.
        starts, position = [], 0
        for word in _word_splitter(self)(sentence):
            word = word.strip()
            if word and (found := sentence.find(word, position)) >= 0:
                starts.append(found)
                position = found + len(word)
        return starts

    def word_starts(self, sentences: Sequence[str], encoding: Encoding) -> np.ndarray:
        """Marks the tokens that begin a word. `encoding` needs offsets if any text is Chinese."""
        chinese = np.array([self.applies_to(sentence) for sentence in sentences], bool)
        if not chinese.any():
            return encoding.word_starts
        origins = np.cumsum([0, *(len(sentence) + 1 for sentence in sentences)])
        is_boundary = np.zeros(origins[-1], bool)
        is_boundary[origins[:-1]] = True
        for index in np.flatnonzero(chinese).tolist():
            is_boundary[origins[index] :][self.boundaries(sentences[index])] = True
        counts = np.diff(encoding.row_splits)
        word = np.cumsum(is_boundary)[np.repeat(origins[:-1], counts) + encoding.starts]
        opens_word = np.diff(word, prepend=-1) > 0
        return encoding.word_starts & (opens_word | ~np.repeat(chinese, counts))


def _read_ltp(model: str) -> bytes:
    path: str | None = files.join(model, _LTP_FILE) if files.is_folder(model) else model
    if not files.stat(model) and hub.is_name(model):
        path = hub.download(model, _LTP_FILE)
    if not path or not files.is_file(path):
        raise UserError(f"`ltp_model={model}`: no {_LTP_FILE} there. Give the file or its folder.")
    with files.reading(path), files.open_binary(path) as file:
        return file.read()


@functools.cache
def _word_splitter(segmenter: Segmenter) -> Callable[[str], Sequence[str]]:
    if segmenter.name == "jieba":
        import rjieba

        return rjieba.cut
    if segmenter.name != "ltp":
        return str.split
    try:
        # The `ltp` package wraps this one, and would bring PyTorch with it.
        from ltp_extension.perceptron import CWSModel
    except ImportError:
        raise UserError("`segmenter=ltp` needs LTP: pip install ltp_extension") from None
    with tempfile.NamedTemporaryFile(suffix=".bin") as file:
        file.write(segmenter.ltp_weights)
        file.flush()
        try:
            return CWSModel.load(file.name).predict
        except Exception as error:
            raise UserError(f"`ltp_model` is not an LTP {_LTP_FILE}: {error}") from None
