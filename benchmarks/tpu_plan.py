"""What compilers say of a PERT-base step: bfloat16, 52 rows of 512 on a device. Nothing is run.

python -m benchmarks.tpu_plan
The peer is the same model with `modeling.Kernels()`, which leaves everything to the compiler.
The TPU's rows need the `tpu` extra. The CPU's figures compare steps, and are not a TPU's.
"""

from typing import TYPE_CHECKING, Any, NamedTuple
from unittest import mock

from pert_lib import cli, fields, process
from pert_lib.hardware import GIB
from pert_lib.jobs.planning import isolation
from pert_lib.settings.pretraining import PretrainingSettings

if TYPE_CHECKING:
    from pert_lib.jobs.planning.step import CompilerReport, Step


class Case(NamedTuple):
    platform: str
    machine: str
    flags: dict[str, Any]
    target: str


CASES = (
    Case("cpu", "v3-8", {}, "240 GB moved"),
    Case("cpu", "v3-8", {"recompute": True}, "8 GiB of temporaries"),
    Case("tpu", "v3-8", {}, "85 GB moved"),
    Case("tpu", "v3-8", {"recompute": True}, "6 GiB of temporaries"),
    Case("tpu", "v5e-8", {"fused_attention": True}, "80 GB moved"),
)


def of_peer(step: "Step", platform: str) -> "CompilerReport":
    import modeling
    from pert_lib.jobs.planning import compiler
    from pert_lib.training.on_jax.devices import Devices

    with mock.patch.object(Devices, "kernels", lambda *_, **__: modeling.Kernels()):
        return compiler.of_jax_step(step, platform)


def main() -> None:
    process.prepare()
    from pert_lib.jobs.planning import plan

    peers = {}
    for platform, machine, flags, target in CASES:
        name = " ".join([machine if platform == "tpu" else "CPU", *fields.as_arguments(flags)])
        if platform == "tpu" and not isolation.has_tpu_compiler():
            print(f"{name}: not compiled, for want of libtpu (target: {target})")
            continue
        common = "--preset=pert_base_zh --precision=bfloat16 --backend=jax --norecompute"
        step = plan.describe(
            cli.parse(PretrainingSettings, [*common.split(), f"--plan_for={machine}"])
        )
        if (platform, machine) not in peers:
            peers[platform, machine] = isolation.compile_in_subprocess(
                "benchmarks.tpu_plan:of_peer", step, platform
            )
        ours, peer = (
            plan.compile_step(step.changed(**flags), "jax", platform),
            peers[platform, machine],
        )
        print(
            f"{name}: {ours.temporaries / GIB:.1f} GiB of temporaries (peer: "
            f"{peer.temporaries / GIB:.1f}), {ours.bytes_moved / 1e9:.0f} GB moved (peer: "
            f"{peer.bytes_moved / 1e9:.0f}), {ours.flops / 1e12:.1f} TFLOP (target: {target}) "
            f"{ours.overflow or peer.overflow}",
            flush=True,
        )


if __name__ == "__main__":
    main()
