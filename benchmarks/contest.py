"""Times our code and its peers in turns, so that a slow spell of the machine falls on all."""

import time
from collections.abc import Callable, Mapping

import cpuinfo
import torch

from benchmarks import workload
from pert_lib import hardware

# It does its share of the work for a turn, and returns the tokens in it, less any padding.
Side = Callable[[int], int]
_PEAK_SIZE = 2048


def precisions() -> tuple[str, ...]:
    """Without its instructions, bfloat16 is emulated, and nobody's best."""
    return ("float32", "bfloat16") if hardware.cpu_has_bfloat16() else ("float32",)


def peak(precision: str) -> float:
    """The FLOPs a second of a large product, in the faster of the two libraries."""
    import tensorflow as tf

    theirs = torch.rand(_PEAK_SIZE, _PEAK_SIZE).to(getattr(torch, precision))
    ours = tf.cast(theirs.float().numpy(), precision)
    products = (lambda: theirs @ theirs, lambda: ours @ ours)
    return 2 * _PEAK_SIZE**3 / min(workload.median_seconds(x, 5) for x in products)


def speeds(sides: Mapping[str, Side], turns: int) -> dict[str, float]:
    """Tokens a second. Turn 0 compiles, and does not count."""
    tokens, seconds = dict.fromkeys(sides, 0), dict.fromkeys(sides, 0.0)
    for turn in range(turns + 1):
        for name, side in sides.items():
            began, done = time.perf_counter(), side(turn)
            if turn:
                tokens[name] += done
                seconds[name] += time.perf_counter() - began
    return {name: tokens[name] / seconds[name] for name in sides}


def report(rates: Mapping[str, float], flops_per_token: float, precision: str) -> None:
    """A side whose name begins with "Ours" is no peer."""
    best = max(rate for name, rate in rates.items() if not name.startswith("Ours"))
    most, processor = peak(precision), cpuinfo.get_cpu_info()["brand_raw"]
    print(f"{processor}, {torch.get_num_threads()} threads, {precision}: {most / 1e9:.0f} GFLOP/s")
    print("| Program | Tokens/s | Times the best peer | Share of the peak |\n|---|---|---|---|")
    for name, rate in rates.items():
        share = rate * flops_per_token / most
        print(f"| {name} | {rate:,.0f} | {rate / best:.2f} | {share:.0%} |", flush=True)
