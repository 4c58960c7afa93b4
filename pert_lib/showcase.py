"""What the demo shows: its default text, a few repairs, and the learning curve."""

import io
import textwrap
from collections.abc import Iterator, Sequence

import numpy as np
import scipy.optimize
from matplotlib import figure, ticker

from pert_lib import files
from pert_lib.checkpoints import sources
from pert_lib.data import permutation, records, stream
from pert_lib.models.perlm import PerLM
from pert_lib.settings import ModelSettings
from pert_lib.training import run_folder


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


def repairs(model_dir: str, eval_file: str, count: int = 3) -> Iterator[str]:
    """The first held-out rows, shuffled and then put in order by the model."""
    source = sources.open_source(model_dir)
    config, vocabulary = sources.resolve_with_vocabulary(ModelSettings(), source)
    model = PerLM(config)
    source.load_into(model)
    batch = next(iter(stream.evaluation_batches(records.inspect(eval_file, "eval_file", {}), 32)))
    states = model.encoder.encode(batch)[-1]
    logits = model.position_head(states, batch["perlm_positions"], batch).numpy()
    originals = permutation.restore(batch).numpy()
    for row in np.flatnonzero(np.sum(batch["perlm_weights"], 1) > 3)[:count]:
        used = batch["perlm_weights"][row].numpy() > 0
        places, shuffled = (
            batch["perlm_positions"][row].numpy()[used],
            batch["input_ids"][row].numpy(),
        )
        # Each marked token is used once, in the way that the model finds likeliest overall.
        _, choice = scipy.optimize.linear_sum_assignment(
            logits[row][used][:, places], maximize=True
        )
        repaired = shuffled.copy()
        repaired[places] = shuffled[places[choice]]
        length = int(np.sum(batch["input_mask"][row]))
        for title, ids in (
            ("Shuffled", shuffled),
            ("Repaired", repaired),
            ("Original", originals[row]),
        ):
            tokens = vocabulary.tokenizer.convert_ids_to_tokens(ids[:length].tolist())
            marked = [f"«{token}»" if i in places else token for i, token in enumerate(tokens)]
            text = " ".join(token for token in marked if token not in ("[CLS]", "[SEP]"))
            yield textwrap.fill(
                f"{title}: {text.replace(' ##', '')}", 100, subsequent_indent=" " * 10
            )
        yield ""


def moved_accuracy_by_step(model_dir: str) -> list[tuple[int, float]]:
    entries = run_folder.read_history(model_dir)
    return [(entry["global_step"], entry["perlm_moved_accuracy"]) for entry in entries]


def chance(eval_file: str, rows: int) -> float:
    """The moved accuracy, on the first `rows`, of pointing at any token of the row at random."""
    batch = next(iter(stream.evaluation_batches(records.inspect(eval_file, "eval_file", {}), rows)))
    is_moved = np.not_equal(batch["perlm_positions"], batch["perlm_labels"])
    moved = np.sum(is_moved * batch["perlm_weights"].numpy(), 1)
    lengths = np.maximum(np.sum(batch["input_mask"], 1), 1)  # Empty rows fill the batch.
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
