"""Record creation as a whole process, at length 512 with 5 copies: time and peak memory.

python -m benchmarks.data_creation en.txt zh.txt [--ours_only]
Model Garden takes about 20 seconds for each megabyte, which is most of the benchmark's time.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from pert_lib.files import hub

ONE_WORKER = ["-m", "create_pretraining_data", "--num_workers=1"]
TWO_WORKERS = ["-m", "create_pretraining_data", "--num_workers=2"]
MLM = ["--objective=mlm", "--do_whole_word_mask"]
MODEL_GARDEN = ["-m", "official.nlp.data.create_pretraining_data", "--do_whole_word_mask"]


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # The peak over all the job's processes, with shared pages counted once.


def run_once(command: list[str]) -> Cost:
    sizes, finished = [0], threading.Event()

    def watch(process: psutil.Process) -> None:
        while not finished.wait(0.2):
            with contextlib.suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                sizes.append(sum(member.memory_full_info().pss for member in family))

    os.sync()  # An earlier run's writes are not this one's cost.
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        job = subprocess.Popen(
            [*command, f"--output_file={folder}/records"], stderr=subprocess.PIPE
        )
        threading.Thread(target=watch, args=[psutil.Process(job.pid)], daemon=True).start()
        _, messages = job.communicate()
        seconds = time.perf_counter() - began
        finished.set()
    if job.returncode:
        raise SystemExit(messages.decode())
    return Cost(seconds, max(sizes) / 1e6)


def measure(title: str, program: list[str], text: Path, vocab: str, repeats: int = 1) -> Cost:
    """The median time and the greatest memory."""
    flags = [f"--input_file={text}", f"--vocab_file={vocab}", "--dupe_factor=5"]
    flags += ["--max_seq_length=512", "--max_predictions_per_seq=76"]
    runs = sorted(run_once([sys.executable, *program, *flags]) for _ in range(repeats))
    cost = Cost(runs[repeats // 2].seconds, max(run.megabytes for run in runs))
    print(f"{title}: {cost.seconds:.1f} s, {cost.megabytes:,.0f} MB", flush=True)
    return cost


def compare(title: str, ratio: float, target: str) -> None:
    print(f"  {title}: {ratio:.2f} times (target: {target})", flush=True)


def main(english_text: Path, chinese_text: Path, ours_only: bool) -> None:
    english = english_text, str(hub.download("google-bert/bert-base-uncased", "vocab.txt"))
    chinese = chinese_text, str(hub.download("google-bert/bert-base-chinese", "vocab.txt"))
    perlm = measure("English, PerLM", TWO_WORKERS, *english, 3)
    alone = measure("English, PerLM, one worker", ONE_WORKER, *english, 3)
    compare("Two workers' speed over one's", alone.seconds / perlm.seconds, "1.7")
    mlm = measure("English, MLM and NSP", [*TWO_WORKERS, *MLM], *english, 3)
    jieba = measure("Chinese, PerLM, jieba", [*TWO_WORKERS, "--segmenter=jieba"], *chinese, 3)

    with tempfile.TemporaryDirectory() as folder:
        (tenfold := Path(folder, "text")).write_bytes((english_text.read_bytes() + b"\n") * 10)
        longer = measure("Ten times the English, PerLM", TWO_WORKERS, tenfold, english[1])
    compare("Memory over that for the text once", longer.megabytes / perlm.megabytes, "1")
    peak = max(cost.megabytes for cost in (perlm, mlm, jieba, longer))
    print(f"  Most memory of any run: {peak:,.0f} MB (target: under 600)", flush=True)
    if ours_only:
        return

    theirs = measure("Model Garden, English, MLM and NSP", MODEL_GARDEN, *english)
    compare("Our speed over it, with PerLM", theirs.seconds / perlm.seconds, "40")
    compare("Our speed over it, with MLM and NSP", theirs.seconds / mlm.seconds, "40")
    theirs = measure("Model Garden, Chinese, which finds no words", MODEL_GARDEN, *chinese)
    compare("Our speed over it, with PerLM and jieba", theirs.seconds / jieba.seconds, "20")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("english_text", type=Path)
    parser.add_argument("chinese_text", type=Path)
    parser.add_argument("--ours_only", action="store_true", help="Leave Model Garden out.")
    main(**vars(parser.parse_args()))
