"""A data job imports no TensorFlow, and writes the bytes that it wrote when it ran on it."""

import hashlib
import os
import random
import subprocess
import sys

import pytest

from tests import support

# The start of each file's SHA-256, from the code that selected and wrote with TensorFlow.
DIGESTS = {
    "--permutation_granularity=sentence --pack_sequences": "59898b53670409b3",
    "--objective=mlm": "ecb21bb1d04641ee",
    "--objective=mlm_no_nsp": "923526fc62e97fb3",
    "--dupe_factor=50 --num_workers=2 --max_seq_length=512": "251fcf7322595a90",
}
*ONE_PROCESS, WORKERS = DIGESTS


@pytest.mark.parametrize("flags", [*ONE_PROCESS, pytest.param(WORKERS, marks=pytest.mark.slow)])
def test_no_process_imports_tensorflow_and_a_seed_keeps_its_records(flags, tmp_path):
    rng, words = random.Random(0), ["the", "bed", "Oxen,", "of", "研究", "表明。", "x" * 30]
    lines = [" ".join(rng.choices(words, k=rng.randrange(12))) for _ in range(3500)]
    (tmp_path / "text").write_text("\n".join(lines), "utf-8")
    (tmp_path / "tensorflow.py").write_text("raise SystemExit('TensorFlow was imported.')")
    command = [sys.executable, support.ROOT / "create_pretraining_data.py", "--input_file=text"]
    command += [f"--vocab_file={support.VOCAB}", "--output_file=records", "--dupe_factor=1"]
    command += ["--input_format=sentences", "--segmenter=whitespace", "--num_workers=1"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [tmp_path, support.ROOT]))}
    subprocess.run([*command, *flags.split()], cwd=tmp_path, env=environment, check=True)
    assert hashlib.sha256((tmp_path / "records").read_bytes()).hexdigest()[:16] == DIGESTS[flags]
