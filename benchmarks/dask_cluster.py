"""The launcher's peak memory on a Dask cluster, for a text and for ten copies of it.

python -m benchmarks.dask_cluster en.txt google-bert/bert-base-uncased
"""

import sys
import tempfile
from pathlib import Path

import distributed

from benchmarks.prediction_memory import peak_megabytes

SCRIPT = Path(__file__).parents[1] / "create_pretraining_data.py"


def main(text: Path, vocabulary: str) -> None:
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        options = f"--runner=DaskRunner --dask_client_address={cluster.scheduler_address}"
        for copies in (1, 10):
            with tempfile.TemporaryDirectory() as folder:
                with (corpus := Path(folder, "text.txt")).open("wb") as file:
                    file.writelines(text.read_bytes() + b"\n" for _ in range(copies))
                megabytes = peak_megabytes(
                    SCRIPT,
                    f"--input_file={corpus}",
                    f"--output_file={folder}/out",
                    f"--vocab_file={vocabulary}",
                    "--dupe_factor=1",
                    "--num_shards=16",
                    f"--beam_options={options}",
                )
                print(
                    f"{corpus.stat().st_size / 1e6:,.0f} MB of text: {megabytes:,.0f} MB",
                    flush=True,
                )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
