"""Peak memory of `--do_predict`, on real data repeated to some size and to ten times that.

python -m benchmarks.prediction_memory MODEL glue/SST-2/dev.tsv squad/dev-v1.1.json

MODEL gives the vocabulary. The weights are those of one narrow layer, trained for one step: a real
model would take long, and its memory would hide the file's. `--checkout` measures another version.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import workload

SCRIPTS = ("run_classifier", "run_ner", "run_wor", "run_squad")


def write_rows(table: Path, script: str, count: int, path: Path) -> None:
    texts = [line.split("\t")[0] for line in table.read_text().splitlines()[1:]]
    with path.open("w") as file:
        file.write("text\n" * (script == "run_classifier"))
        file.writelines(f"{text}\n" for text in itertools.islice(itertools.cycle(texts), count))


def write_questions(squad: Path, count: int, path: Path) -> None:
    """One document on one line, as SQuAD is published. Each copy of a question has its own id."""
    paragraphs = (
        x for article in json.loads(squad.read_text())["data"] for x in article["paragraphs"]
    )
    copies, done = [], 0
    for paragraph in itertools.cycle(paragraphs):
        qas = [x | {"id": str(n)} for n, x in enumerate(paragraph["qas"][: count - done], done)]
        copies.append(paragraph | {"qas": qas})
        if (done := done + len(qas)) == count:
            break
    with path.open("w") as file:
        json.dump({"data": [{"paragraphs": copies}]}, file)


def write_training_data(options: argparse.Namespace, script: str, path: Path) -> None:
    if script == "run_squad":
        write_questions(options.squad, 32, path)
    elif script == "run_ner":
        path.write_text("Ann B-PER\nleft O\nRome B-LOC\n\nIBM B-ORG\nis O\nAmerican B-MISC\n")
    elif script == "run_wor":
        write_rows(options.table, script, 32, path)
    else:
        path.write_text(options.table.read_text())


def peak_megabytes(script: Path, *flags: str) -> float:
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen([sys.executable, script, *flags], stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(log.read().decode())
    return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def measure(options: argparse.Namespace, script: str, folder: Path) -> None:
    program, data = options.checkout / f"{script}.py", folder / "data"
    shared = f"--output_dir={folder}/model", "--predict_batch_size=32"
    (config := folder / "config.json").write_text(json.dumps(workload.shape(1, 64)))
    model = f"--bert_config_file={config}", f"--vocab_file={options.model}"
    write_training_data(options, script, data)
    training = "--do_train", "--num_train_steps=1", f"--train_file={data}"
    peak_megabytes(program, *shared, *training, *model)
    size, peaks = options.questions if script == "run_squad" else options.rows, []
    for count in (size, 10 * size):
        if script == "run_squad":
            write_questions(options.squad, count, data)
        else:
            write_rows(options.table, script, count, data)
        began = time.monotonic()
        peaks.append(peak_megabytes(program, *shared, "--do_predict", f"--predict_file={data}"))
        seconds = time.monotonic() - began
        print(f"{script}: {count:,} in {peaks[-1]:,.0f} MB and {seconds:.0f} s", flush=True)
    print(f"{script}: {peaks[1] / peaks[0]:.2f} times the memory (target: 1.1)", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("table", type=Path, help="TSV with a header, a text and then a label")
    parser.add_argument("squad", type=Path)
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--questions", type=int, default=2_000)
    parser.add_argument("--scripts", nargs="+", choices=SCRIPTS, default=SCRIPTS)
    parser.add_argument("--checkout", type=Path, default=Path(__file__).parent.parent)
    options = parser.parse_args()
    for script in options.scripts:
        with tempfile.TemporaryDirectory() as folder:
            measure(options, script, Path(folder))


if __name__ == "__main__":
    main()
