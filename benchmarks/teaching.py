"""BERT-Tiny alone, its teacher, and BERT-Tiny taught, on jobs of `benchmarks.defaults`.

python -m benchmarks.teaching DATA OUTPUT_DIR [--columns=alone,taught,adapted] [--seeds=3] [JOB...]

The unlabelled text is the data set's training file without its labels. `adapted` pre-trains the
student on that text before it is taught. The first seed fine-tunes the teacher, and its time counts
that and the labelling. The other seeds reuse both. The same command resumes.
"""

import argparse
import pathlib
import shutil

from benchmarks import commands, defaults
from benchmarks import labelled_data as sets
from pert_lib import process
from pert_lib.data import holdout

_MOST_TEXTS = 20_000
# The reader of each job's data set.
JOBS = {
    "banking77_10": sets.banking77,
    "sst2_300": sets.sst2,
    "goemotions": sets.goemotions,
    "conll": sets.conll,
}


class Comparison:
    def __init__(self, name: str, data: pathlib.Path, folder: pathlib.Path, teacher: str) -> None:
        self.job, read = defaults.JOBS[name], JOBS[name]
        self._folder, self._teacher = folder, teacher
        self._rows = self.job.make(data)
        folder.mkdir(parents=True, exist_ok=True)
        # Teaching leaves out the test texts that it is told of. Adapting does not know of any.
        taken = {holdout.key(text) for rows in self._rows for text, _ in rows}
        others = [x for x in sets.shuffled(read(data, "train")) if holdout.key(x[0]) not in taken]
        self._corpus = sets.save_text(folder / "unlabelled.txt", others[:_MOST_TEXTS])
        self._first = folder / "taught_1"

    def alone(self, seed: int) -> dict:
        return defaults.ours(self.job, self._rows, self._folder / f"alone_{seed}", random_seed=seed)

    def taught(self, seed: int) -> dict:
        return self._taught(self.job, self._folder / f"taught_{seed}", seed)

    def adapted(self, seed: int) -> dict:
        """All the seeds start from one adapted model."""
        model = self._folder / "adapted_model"
        flags = {"input_file": self._corpus, "init_checkpoint": self.job.model, "do_train": True}
        commands.run_here("run_pretraining", flags | {"output_dir": model})
        job = self.job._replace(model=str(model))
        return self._taught(job, self._folder / f"adapted_{seed}", seed)

    def teacher(self, seed: int) -> dict:
        (scored,), folder = self._first.glob("scored.*"), self._folder / "teacher"
        flags = {"init_checkpoint": self._first / "model/teacher", "output_dir": folder}
        script = defaults.SCRIPTS.get(self.job.kind, "run_classifier")
        commands.run_here(script, flags | {"eval_file": scored, "do_eval": True})
        return defaults.scores_in(folder)

    def _taught(self, job: defaults.Job, folder: pathlib.Path, seed: int) -> dict:
        teacher: object = self._teacher
        if folder != self._first:
            teacher, labels = self._first / "model/teacher", "model/teacher_labels"
            shutil.copytree(self._first / labels, folder / labels, dirs_exist_ok=True)
        flags = {"teacher": teacher, "unlabelled_file": self._corpus, "random_seed": seed}
        return defaults.ours(job, self._rows, folder, **flags)

    def measure(self, column: str, seed: int) -> dict:
        saved = self._folder / f"{column}_{seed}.json"
        return defaults.measured_once(saved, lambda: getattr(self, column)(seed))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=pathlib.Path)
    parser.add_argument("output_dir", type=pathlib.Path)
    parser.add_argument("jobs", nargs="*", default=list(JOBS))
    parser.add_argument("--columns", default="alone,taught")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--teacher", default=commands.MINILM)
    arguments = parser.parse_intermixed_args()
    columns, seeds = arguments.columns.split(","), range(1, arguments.seeds + 1)
    lines = [
        f"| Job | Score | teacher | {' | '.join(columns)} |",
        "|---" * (3 + len(columns)) + "|",
    ]
    for name in arguments.jobs:
        comparison = Comparison(
            name, arguments.data, arguments.output_dir / name, arguments.teacher
        )
        comparison.measure("taught", 1)
        runs = [[comparison.measure("teacher", 1)]]
        runs += [[comparison.measure(column, seed) for seed in seeds] for column in columns]
        cells = (defaults.cell(comparison.job, of_column) for of_column in runs)
        lines.append(f"| {name} | {comparison.job.metric} | {' | '.join(cells)} |")
        print(lines[-1], flush=True)
    print("\n".join(lines))


if __name__ == "__main__":
    process.prepare()
    main()
