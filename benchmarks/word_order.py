"""Table 7's claim on real errors: is PerLM a better start than MLM, at equal compute?

python -m benchmarks.word_order corpus/zh.txt out/pairs out/wor_zh

The second folder is one from `benchmarks.word_order_data`. The same command resumes. Each model's
`min_confidence` is chosen on dev.tsv, and the test files take no part in any choice.
"""

import csv
import dataclasses
import statistics
import sys
from pathlib import Path

from pert_lib import cli, hardware
from pert_lib.checkpoints import model_config
from pert_lib.cli import launch
from pert_lib.files import hub
from pert_lib.models.objectives import SELECTION_RATE

MODEL, LAYERS, LENGTH = "google-bert/bert-base-chinese", 3, 32
PERLM_STEPS, SEEDS = 800, (1, 2, 3)
# Half the preset's examples, since there are nine runs. Few layers bear a higher rate.
SHORTER = {"dupe_factor": 1, "real_copies": 2, "error_rate": 0.6, "learning_rate": 2e-4}
TESTS = ("cged2014", "nlpcc2018", "mucgec")
MOST_FALSE_ALARMS = 0.08  # On dev. It leaves a margin under the aim of 10%.


def run(script: str, product: Path, **flags: object) -> None:
    if not product.exists():
        launch.run_here(script, flags)


def steps_at_equal_compute() -> dict[str, int]:
    """MLM also scores the vocabulary at each selected position, so it gets fewer steps."""
    config = model_config.read(str(hub.download(MODEL, "config.json")))
    encoder = hardware.flops_per_token(
        dataclasses.replace(config, num_hidden_layers=LAYERS), LENGTH
    )
    perlm, mlm = (
        encoder + 6 * SELECTION_RATE * config.hidden_size * (config.hidden_size + outputs)
        for outputs in (LENGTH, config.vocab_size)
    )
    return {"perlm": PERLM_STEPS, "mlm_no_nsp": round(PERLM_STEPS * perlm / mlm)}


def continued(objective: str, steps: int, corpus: str, output: Path) -> str:
    records, model = output / f"{objective}.tfrecord", output / objective
    run(
        "create_pretraining_data", records, input_file=corpus, output_file=records,
        vocab_file=MODEL, objective=objective, max_seq_length=LENGTH, short_seq_prob=0,
        dupe_factor=1,
    )  # fmt: skip
    run(
        "run_pretraining", model / "eval_results.txt", input_file=records, output_dir=model,
        prediction_space="local", dynamic_permutation=False, train_batch_size=32,
        init_checkpoint=MODEL, num_hidden_layers=LAYERS, do_train=True, do_eval=True,
        learning_rate=2e-4, num_train_steps=steps, num_warmup_steps=steps // 10,
        adam_bias_correction=True, weight_decay_rate=0.01, save_checkpoints_steps=100,
        keep_checkpoint_max=2,
    )  # fmt: skip
    return str(model)


def by_confidence(path: Path) -> list[dict[str, float]]:
    rows = csv.DictReader(path.read_text().splitlines(), delimiter="\t")
    return [{name: float(value) for name, value in row.items()} for row in rows]


def fine_tuned(model: str, seed: int, pairs: Path, folder: Path) -> dict[str, float]:
    tests = ",".join(f"{name}={pairs}/test_{name}.tsv" for name in TESTS)
    run(
        "run_wor", folder / "eval_results.txt", preset="wor_zh", init_checkpoint=model,
        num_hidden_layers=LAYERS, train_file=pairs / "train.tsv", clean_file=pairs / "clean.txt",
        eval_splits=f"dev={pairs}/dev.tsv,{tests}", random_seed=seed, output_dir=folder,
        do_train=True, **SHORTER,
    )  # fmt: skip
    dev = by_confidence(folder / "eval_confidence.tsv")
    chosen = next((i for i, row in enumerate(dev) if row["false_alarms"] <= MOST_FALSE_ALARMS), -1)
    scores = {"min_confidence": dev[chosen]["min_confidence"]}
    for name in TESTS:
        row = by_confidence(folder / f"eval_confidence.{name}.tsv")[chosen]
        scores |= {f"{name} {x}": 100 * row[x] for x in ("restored", "false_alarms", "f1")}
    return scores


def main(corpus: str, pairs: Path, output: Path) -> None:
    models = {"untouched": MODEL} | {
        objective: continued(objective, steps, corpus, output)
        for objective, steps in steps_at_equal_compute().items()
    }
    results: dict[str, list[dict[str, float]]] = {name: [] for name in models}
    for seed in SEEDS:
        for name, model in models.items():
            results[name].append(fine_tuned(model, seed, pairs, output / f"{name}-seed{seed}"))
    for name, runs in results.items():
        print(f"\n{name}: mean, standard deviation, and each seed")
        for metric in runs[0]:
            each = [scores[metric] for scores in runs]
            spread = f"{statistics.mean(each):.1f} ± {statistics.stdev(each):.1f}"
            print(f"  {metric}: {spread}  ({', '.join(f'{x:.2f}' for x in each)})")


if __name__ == "__main__":
    cli.prepare_process()
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
