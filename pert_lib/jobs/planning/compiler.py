"""Compiles a training step with XLA, through JAX, for devices that need not be attached.

Call these functions through `isolation.compile_in_subprocess`.
"""

import re
from collections.abc import Sequence
from typing import Any

import jax
import jax.extend
from jax.experimental import topologies
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import func
from jax.interpreters import mlir
from jax.sharding import PartitionSpec

from pert_lib.jobs.planning.step import CompilerReport, Step
from pert_lib.training.on_jax import devices


def find(step: Step, platform: str) -> devices.Devices:
    """Returns compile-only TPU devices, or CPU devices, which suffice to compare two steps."""
    if platform == "cpu":
        return devices.on(jax.devices("cpu")[: step.machine.devices], step.settings)
    return devices.on(
        topologies.get_topology_desc(step.machine.topology, "tpu", **step.machine.layout).devices,
        step.settings,
    )


def described(arrays: Any, sharding: jax.sharding.Sharding) -> Any:
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), arrays)


def of_jax_step(step: Step, platform: str) -> CompilerReport:
    found = find(step, platform)
    trainer = step.trainer(found)
    state = described(trainer.variables, found.everywhere)
    batch = described(step.batch(step.rows * found.replicas), found.by_replica)
    return _compile(trainer.make_step(trainer.objective.losses_at(0)).lower(state, batch))


def of_stablehlo(step: Step, platform: str, text: str) -> CompilerReport:
    """Compiles `text`, the StableHLO of one TensorFlow replica's step, to run on every device."""
    found = find(step, platform)
    text = text.replace("mhlo.copy", "stablehlo.convert")
    with mlir.make_ir_context(), jax.enable_x64(True):  # TensorFlow counts steps in int64.
        # Keep `module` in a variable: it owns `main`, and `main` does not keep it alive.
        module = ir.Module.parse(text)
        (main,) = (op for op in module.body if op.name.value == "main")
        inputs, outputs = (
            list(map(_shape, types)) for types in (main.type.inputs, main.type.results)
        )

        def inline(context: mlir.LoweringRuleContext, *values: ir.Value) -> Sequence[ir.Value]:
            host = context.module_context
            name = mlir.merge_mlir_modules(
                host.module, "step", ir.Module.parse(text), host.symbol_table
            )
            types = [mlir.aval_to_ir_type(host, x) for x in outputs]
            return func.CallOp(types, ir.FlatSymbolRefAttr.get(name), values).results

        call = jax.extend.core.Primitive("tensorflow_step")
        call.multiple_results = True
        call.def_abstract_eval(lambda *_: outputs)
        mlir.register_lowering(call, inline)
        whole = PartitionSpec()
        mapped = jax.shard_map(
            call.bind, mesh=found.mesh, in_specs=whole, out_specs=whole, check_vma=False
        )
        updated = [int(number) for number in re.findall(r"parameter_number = (\d+)", text)]
        return _compile(
            jax.jit(mapped, donate_argnums=updated).lower(*described(inputs, found.everywhere))
        )


def _shape(tensor: Any) -> jax.core.ShapedArray:
    dtype = {"i32": "int32", "i64": "int64", "f32": "float32"}[str(tensor.element_type)]
    return jax.core.ShapedArray(tuple(tensor.shape), jax.numpy.dtype(dtype))


def _compile(lowered: jax.stages.Lowered) -> CompilerReport:
    try:
        compiled = lowered.compile()
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        return CompilerReport(overflow=str(error).strip().splitlines()[0])
    memory, cost = compiled.memory_analysis(), compiled.cost_analysis()
    return CompilerReport(
        memory.argument_size_in_bytes,
        memory.temp_size_in_bytes,
        cost["flops"],
        cost["bytes accessed"],
    )
