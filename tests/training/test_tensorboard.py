import json
import re
import subprocess
import sys
import time
import urllib.error
import urllib.request

import pytest

from pert_lib.training.run_folder import results


def test_tensorboard_starts_and_serves_a_runs_scores(classifier):
    command = [sys.executable, "-m", "tensorboard.main", f"--logdir={classifier}"]
    command += ["--host=127.0.0.1", "--port=0", "--load_fast=false"]
    history = results.read_history(str(classifier))
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            said = ""
            while not (address := re.search(r"http://127\.0\.0\.1:\d+", said)):
                said += server.stderr.readline() or pytest.fail(f"TensorBoard ended: {said}")
            url = f"{address[0]}/data/plugin/scalars/scalars?run=eval&tag=eval_accuracy"
            points, deadline = [], time.monotonic() + 60
            while len(points) < len(history) and time.monotonic() < deadline:
                try:
                    with direct.open(url, timeout=60) as answer:
                        points = json.load(answer)
                except urllib.error.HTTPError:  # It is still reading the folder.
                    time.sleep(0.1)
        finally:
            server.kill()
    assert [step for _, step, _ in points] == [0, 50, 100, 150]
    assert [x for *_, x in points] == pytest.approx([x["eval_accuracy"] for x in history])
