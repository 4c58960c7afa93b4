"""Checks our step on a GPU against the CPU's, then times PERT-base there beside compiled PyTorch.

python -m benchmarks.accelerator --report=report.json
It needs JAX, Keras, NumPy and PyTorch, and no TensorFlow. With no GPU it runs at toy size.
Each side has a process of its own. A group of sides is timed in turns, once all have compiled.
"""

import argparse
import contextlib
import dataclasses
import importlib.metadata
import itertools
import json
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import workload


@dataclasses.dataclass(frozen=True)
class Size:
    layers: int
    width: int
    rows: int
    length: int
    steps: int = 1


BASE = Size(12, 768, 52, 512, steps=20)  # 52 rows: the paper's 416, over 8 devices.
TOY = Size(1, 64, 2, 64, steps=2)
CHECKED = Size(2, 384, 4, 384)
ROUNDS = 5
FUSED = {"precision": "bfloat16", "fused_attention": True}
OURS: Mapping[str, Mapping[str, Any]] = {
    "fused": FUSED,
    "plain": {"precision": "bfloat16", "fused_attention": False},
    "fused, recomputed": FUSED | {"recompute": True},
    "fused, Muon": FUSED | {"optimizer": "muon"},
}
PEERS = {"PyTorch": False, "PyTorch, cuDNN's attention": True}
# One GPU cannot hold all the sides at once.
GROUPS = (("fused", "fused, Muon", *PEERS), ("plain", "fused, recomputed"))
# The flags, attention's dropout, and the most that the gradient may differ from the CPU's float32.
CHECKS: Mapping[str, tuple[Mapping[str, Any], float, float]] = {
    "float32": ({}, 0.1, 5e-3),  # A GPU's products keep 10 bits.
    "plain": (OURS["plain"], 0.1, 3e-2),
    "fused": (FUSED, 0.1, 3e-2),
    "fused, recomputed": (OURS["fused, recomputed"], 0.1, 3e-2),
    "fused, no dropout in attention": (FUSED, 0.0, 3e-2),
}
_train: Callable[[int], object]


def our_trainer(size: Size, flags: Mapping[str, Any], batch: Any, **config: Any) -> Any:
    import modeling
    from objectives import PerLM
    from pert_lib.settings.common import DeviceSettings
    from pert_lib.training import backends, update
    from pert_lib.training.on_jax import devices

    optimizer = (flags := dict(flags)).pop("optimizer", "adam")
    found = devices.connect(DeviceSettings(distribution_strategy="one_device", **flags))
    shape = modeling.BertConfig(**workload.shape(size.layers, size.width), **config)
    objective = PerLM(shape, dtype=found.dtype_policy)
    schedule = update.Schedule(size.rows, 1, 1e-4, 10**6, 0, 0.1, 0, optimizer=optimizer)
    return backends.trainer(objective, schedule, found, lambda _: itertools.repeat(batch))


def describe() -> dict[str, Any]:
    import jax

    from pert_lib import hardware

    device = jax.devices()[0]
    return {
        "device": device.device_kind,
        "platform": device.platform,
        "peak_flops": hardware.peak_flops(device.device_kind),
        "versions": {name: importlib.metadata.version(name) for name in ("jax", "keras", "torch")},
    }


def gradient(size: Size, flags: Mapping[str, Any], dropout: float) -> np.ndarray:
    """That of one step on rows of unequal lengths, read from Adam's first moments."""
    from pert_lib.training import initialization

    batch = workload.perlm_batch(size.rows, size.length)
    batch["input_mask"][0, size.length // 2 :] = 0
    for name in ("perlm_positions", "perlm_labels"):
        batch[name][0] //= 2
    trainer = our_trainer(size, flags, batch, attention_probs_dropout_prob=dropout)
    initialization.init_equal_queries_and_keys(trainer.objective.encoder, 2)  # Or all look alike.
    trainer.train(1)
    state = trainer.snapshot()
    return np.hstack([state[name].ravel() for name in state if name.endswith("adam_m")])


def start(side: str, size: Size, platform: str) -> int:
    """Builds and compiles a side. Returns the FLOPs of our step."""
    global _train
    batch = workload.perlm_batch(size.rows, size.length)
    if side in PEERS:
        from benchmarks import torch_peer

        shape, device = workload.shape(size.layers, size.width), platform.replace("gpu", "cuda")
        _train = torch_peer.trainer(
            shape, batch, device, torch_peer.Encoder, PEERS[side],
            precision="float32" if device == "cpu" else "bfloat16", compiles=device != "cpu",
        )  # fmt: skip
        _train(3)
        return 0
    trainer = our_trainer(size, OURS[side], batch)
    _train = trainer.train
    _train(3)
    return trainer.flops_per_step


def seconds_per_step(steps: int) -> float:
    began = time.perf_counter()
    _train(steps)
    return (time.perf_counter() - began) / steps


def _process(platforms: str | None = None, count: int = 1) -> ProcessPoolExecutor:
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(count, context, _prepare, (platforms,))


def _prepare(platforms: str | None) -> None:
    os.environ |= {"KERAS_BACKEND": "jax", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    if platforms:
        os.environ["JAX_PLATFORMS"] = platforms


def check(size: Size, processes: int) -> dict[str, Any]:
    with _process("cpu", processes) as cpu, _process(None, processes) as device:
        rates = {rate for _, rate, _ in CHECKS.values()}
        exact = {rate: cpu.submit(gradient, size, {}, rate) for rate in rates}
        running = {name: device.submit(gradient, size, *x[:2]) for name, x in CHECKS.items()}
        results = {}
        for name, (_, rate, limit) in CHECKS.items():
            found, wanted = running[name].result(), exact[rate].result()
            error = float(np.linalg.norm(found - wanted) / np.linalg.norm(wanted))
            results[name] = {"error": error, "limit": limit, "passed": error < limit}
            print(f"Gradient, {name}: {error:.1e} from the CPU's (limit {limit:g})", flush=True)
    return results


def time_group(
    sides: Sequence[str], size: Size, platform: str
) -> tuple[dict[str, list[float]], int]:
    """Returns each side's seconds a step, in every round, and the FLOPs of a step."""
    seconds: dict[str, list[float]] = {side: [] for side in sides}
    with contextlib.ExitStack() as stack:
        pools = {side: stack.enter_context(_process()) for side in sides}
        starting = [pool.submit(start, side, size, platform) for side, pool in pools.items()]
        flops = max(started.result() for started in starting)
        for _, side in itertools.product(range(ROUNDS), sides):
            seconds[side].append(pools[side].submit(seconds_per_step, size.steps).result())
    return seconds, flops


def measure(size: Size, machine: Mapping[str, Any]) -> dict[str, Any]:
    platform, peak = machine["platform"], machine["peak_flops"]
    rounds: dict[str, list[float]] = {}
    for group in GROUPS:
        sides = [side for side in group if platform == "gpu" or not PEERS.get(side)]
        timed, flops = time_group(sides, size, platform)
        rounds |= timed
    seconds = {side: statistics.median(times) for side, times in rounds.items()}
    best_peer = min(median for side, median in seconds.items() if side in PEERS)
    return {
        side: {
            "seconds": rounds[side],
            "tokens_per_second": size.rows * size.length / median,
            "utilisation": peak and flops / median / peak,
            "times_pytorch": best_peer / median,
        }
        for side, median in seconds.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report", type=Path, default=Path("accelerator_report.json"))
    path = parser.parse_args().report
    path.parent.mkdir(parents=True, exist_ok=True)
    with _process() as device:
        report = device.submit(describe).result()
    is_toy = report["platform"] != "gpu"
    print("No GPU: this is a toy run on the CPU, whose times mean nothing." if is_toy else report)
    report["checks"] = check(TOY, 1) if is_toy else check(CHECKED, len(CHECKS))
    size = TOY if is_toy else BASE
    report |= {"is_toy": is_toy, "size": dataclasses.asdict(size), "sides": measure(size, report)}
    for side, found in report["sides"].items():
        used = f", {found['utilisation']:.1%} utilisation" if found["utilisation"] else ""
        rate, ratio = found["tokens_per_second"], found["times_pytorch"]
        print(f"{side}: {rate:,.0f} tokens/s{used}, {ratio:.2f} times the faster PyTorch")
    print("The targets, on an H100: 1.2 times PyTorch, and 40% utilisation.")
    path.write_text(json.dumps(report, indent=2) + "\n")
    print(f"Wrote {path}.")
    if failed := [name for name, found in report["checks"].items() if not found["passed"]]:
        raise SystemExit(f"The step differs from the CPU's: {'; '.join(failed)}.")


if __name__ == "__main__":
    main()
