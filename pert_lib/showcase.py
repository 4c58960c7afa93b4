"""What the demo shows: its default text, a few repairs, and the learning curve."""

import collections
import dataclasses
import io
import math
import os
import re
import textwrap
from collections.abc import Iterator, Sequence

import numpy as np
import scipy.optimize
import tensorflow as tf
from matplotlib import figure, ticker

from pert_lib import files
from pert_lib.checkpoints import loading, resolution, sources
from pert_lib.data.records import inspection, stream
from pert_lib.models.perlm import PerLM
from pert_lib.settings import ModelSettings
from pert_lib.training.run_folder.results import read_history


def new_folder(parent: str) -> str:
    taken = [int(name) for name in files.names_in(parent) if name.isdecimal()]
    return os.path.join(parent, str(max(taken, default=0) + 1))


def python_prose() -> str:
    """The paragraphs of Python's own reference, each once, with a blank line between topics."""
    from pydoc_data.topics import topics

    seen: set[str] = set()
    documents = []
    for _, topic in sorted(topics.items()):
        blocks = (" ".join(block.split()) for block in topic.split("\n\n"))
        prose = (b for b in blocks if len(b) > 60 and sum(map(str.isalpha, b)) > 0.65 * len(b))
        if fresh := [block for block in dict.fromkeys(prose) if block not in seen]:
            seen.update(fresh)
            documents.append("\n".join(fresh))
    return "\n\n".join(documents) + "\n"


@dataclasses.dataclass(frozen=True)
class Repair:
    """A held-out text: as it was written, as the model got it, and as the model put it back."""

    original: Sequence[str]
    shuffled: Sequence[str]
    restored: Sequence[str]
    places: Sequence[int]  # Of the selected tokens.

    @property
    def is_right(self) -> bool:
        return self.restored == self.original

    @property
    def odds_of_a_guess(self) -> float:
        """That the right order is drawn, among all of the selected tokens' but the one given."""
        repeats = collections.Counter(self.original[place] for place in self.places).values()
        orders = math.factorial(len(self.places)) // math.prod(map(math.factorial, repeats))
        return 1 / (orders - 1)

    @property
    def is_easy_to_read(self) -> bool:
        """Plain sentences in which only whole words moved. The model's answer plays no part."""
        text = "".join(self.original).replace("[CLS]", "").replace("[SEP]", "").replace("##", "")
        is_plain = re.fullmatch(r"[^\W\d_]+([,.，。、][^\W\d_]+)*[.。]", text)
        moved = [self.original[place] for place in self.places]
        return bool(is_plain) and len(moved) >= 3 and all(map(str.isalpha, moved))

    def lines(self) -> Iterator[str]:
        rows = [("Shuffled", self.shuffled, ""), ("Restored", self.restored, "  (right)")]
        if not self.is_right:
            rows[1:] = [("Restored", self.restored, "  (wrong)"), ("Original", self.original, "")]
        for title, tokens, verdict in rows:
            marked = (f"«{token}»" if i in self.places else token for i, token in enumerate(tokens))
            text = " ".join(token for token in marked if token not in ("[CLS]", "[SEP]"))
            text = re.sub(r" ##| (?=[,.])", "", text)
            yield textwrap.fill(f"{title}: {text}{verdict}", 100, subsequent_indent=" " * 10)


def held_out_repairs(model_dir: str, eval_file: str, rows: int = 1024) -> list[Repair]:
    """Those of the first `rows` whose text the shuffle changed, in the order of the file."""
    source = sources.open_source(model_dir)
    config, vocabulary = resolution.resolve_with_vocabulary(ModelSettings(), source)
    model = PerLM(config)
    loading.assign(source, model)
    batch = _first_rows(eval_file, rows)
    logits = model.position_head(model.encoder.encode(batch)[-1], batch["perlm_positions"], batch)
    words, repairs = vocabulary.tokenizer.convert_ids_to_tokens, []
    for row, scores in enumerate(np.asarray(logits)):
        used, ids = batch["perlm_weights"][row] > 0, batch["input_ids"][row]
        places, shuffled = batch["perlm_positions"][row][used], ids[batch["input_mask"][row] > 0]
        original, restored = shuffled.copy(), shuffled.copy()
        original[places] = shuffled[batch["perlm_labels"][row][used]]
        if (original != shuffled).any():
            restored[places] = _likeliest_other_order(scores[used][:, places], shuffled[places])
            repairs.append(Repair(words(original), words(shuffled), words(restored), list(places)))
    return repairs


def _likeliest_other_order(scores: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """Uses each token once. Some place must get another token, so each is tried as that place."""
    options = []
    for place, token in enumerate(tokens):
        allowed = scores.copy()
        allowed[place, tokens == token] = -np.inf
        options.append(scipy.optimize.linear_sum_assignment(allowed, maximize=True))
    _, choice = max(options, key=lambda option: scores[option].sum())
    return tokens[choice]


def lines_for(found: Sequence[Repair], count: int) -> Iterator[str]:
    """The first that are easy to read or, where the text has too few such, simply the first."""
    by_ending: dict[tuple[str, ...], Repair] = {}  # The records hold each text several times.
    for repair in sorted(found, key=lambda repair: not repair.is_easy_to_read):
        by_ending.setdefault(tuple(repair.original[-5:]), repair)
    for repair in list(by_ending.values())[:count]:
        yield from repair.lines()
        yield ""


def repairs(model_dir: str, eval_file: str, count: int = 3) -> Iterator[str]:
    """The first held-out rows, shuffled and then put in order by the model."""
    return lines_for(held_out_repairs(model_dir, eval_file), count)


def _first_rows(eval_file: str, rows: int) -> dict[str, np.ndarray]:
    found = inspection.inspect(eval_file, "eval_file", {})
    return next(stream.evaluation_batches(found, min(rows, sum(found.counts))).as_numpy_iterator())


def moved_accuracy_by_step(model_dir: str) -> list[tuple[int, float]]:
    entries = read_history(model_dir)
    return [(entry["global_step"], entry["perlm_moved_accuracy"]) for entry in entries]


def chance(eval_file: str, rows: int) -> float:
    """The moved accuracy, on the first `rows`, of pointing at any token of the row at random."""
    batch = _first_rows(eval_file, rows)
    is_moved = np.not_equal(batch["perlm_positions"], batch["perlm_labels"])
    moved = np.sum(is_moved * batch["perlm_weights"], 1)
    lengths = np.sum(batch["input_mask"], 1)
    return float(np.sum(moved / lengths) / max(moved.sum(), 1))


def plot(points: Sequence[tuple[int, float]], path: str, baseline: float | None = None) -> None:
    picture = figure.Figure((6, 3.6), layout="constrained")
    axes = picture.subplots()
    axes.plot(*zip(*points, strict=True), marker="o")
    if baseline is not None:
        axes.axhline(baseline, color="grey", linestyle="--", label="Chance")
        axes.legend()
    axes.set(xlabel="Step", ylabel="Held-out moved accuracy", ylim=(0, None))
    axes.set_title("How often the model finds a displaced token")
    axes.yaxis.set_major_formatter(ticker.PercentFormatter(1, 0))
    axes.grid(alpha=0.3)
    picture.savefig(image := io.BytesIO(), format="png", dpi=130)
    files.write(path, image.getvalue())


def skip_xlas_greeting() -> None:
    """XLA announces its first compilation, whatever the log level. Here it does so to nobody."""
    terminal = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
            tf.function(tf.square, jit_compile=True)(tf.constant(1.0))
    finally:
        os.dup2(terminal, 2)
        os.close(terminal)
