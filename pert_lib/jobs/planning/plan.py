"""Says what a run would take on a TPU, and what to change if it does not fit."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from pert_lib import hardware, objective_kinds
from pert_lib.checkpoints import resolution, sources
from pert_lib.jobs.planning import isolation
from pert_lib.jobs.planning.step import CompilerReport, Step
from pert_lib.jobs.pretraining import recipe
from pert_lib.messages import UserError, log
from pert_lib.settings.pretraining import PretrainingSettings
from pert_lib.training import cluster, precision
from pert_lib.training.on_tensorflow import devices

_STEP_NAMES = {"tensorflow": "TensorFlow's step", "jax": "JAX's step"}
_MOST_REMEDIES_COMPILED = 3
# The largest ratio seen of the formula's memory estimate to the compiler's (PERT-base in float32).
_WORST_OVERESTIMATE = 1.4
_LARGE_CORPUS = recipe.DataSummary(rows=10**8)
_COMPILER = "pert_lib.jobs.planning.compiler"


def describe(settings: PretrainingSettings) -> Step:
    """Builds the `Step` to plan for, with defaults for the settings that the data would decide.

    No training records are read.
    """
    cluster.check_for_tpu(settings)
    cluster.check_backend(settings)
    needs_source = settings.init_checkpoint and not settings.bert_config_file
    source = sources.open_source(settings.init_checkpoint or "") if needs_source else None
    config, _ = resolution.resolve(dataclasses.replace(settings, vocab_file=None), source)
    length = resolution.usable_length(settings.max_seq_length, 512, config)
    if (settings.max_predictions_per_seq or 0) > length:
        raise UserError(f"`max_predictions_per_seq` is more than the length, {length}.")
    if settings.input_file:
        log.info("`input_file` is not read: `objective` and `max_seq_length` describe the records.")
    if settings.num_tpu_cores != PretrainingSettings.num_tpu_cores:
        log.warning("`num_tpu_cores` is ignored: the plan is for one %s.", settings.plan_for)
    objective = objective_kinds.OBJECTIVES[settings.objective or objective_kinds.DEFAULT.name]
    decay = settings.weight_decay_rate
    settings = dataclasses.replace(
        settings,
        objective=objective.name,
        max_seq_length=length,
        max_predictions_per_seq=settings.max_predictions_per_seq
        or objective.predictions_for(length),
        weight_decay_rate=objective.weight_decay_rate if decay is None else decay,
    )
    machine = hardware.MACHINES[settings.plan_for or ""]
    start = recipe.Start.TRAINED if settings.init_checkpoint else recipe.Start.RANDOM
    settings = recipe.for_training(settings, config, start, _LARGE_CORPUS, machine.devices)
    if recipe.is_chosen_for(settings, _LARGE_CORPUS):
        settings = precision.chosen(settings, is_faster=True, config=config)
    return Step(settings, config, machine)


def report(settings: PretrainingSettings, platform: str = "tpu") -> None:
    step = describe(settings)
    needs = step.memory_estimate()
    step = _with_recompute_decided(step, needs)
    settings, machine = step.settings, step.machine
    print(
        f"Machine: {settings.plan_for}, {machine.devices} devices of {_gib(machine.chip.memory)}."
    )
    print(
        f"Step: {settings.objective}, {step.rows} rows of {needs.length} tokens on each device, "
        f"{needs.rows} at a time, in {settings.precision}, "
        f"with{'' if settings.recompute else 'out'} recomputation, "
        f"and {'fused' if settings.fused_attention else 'plain'} attention."
    )
    print(
        f"Parameters: {needs.parameters:,}, or {_gib(needs.state)} with Adam's moments.", flush=True
    )
    if needs.least > machine.chip.memory:
        problem = f"the weights, moments and layers' inputs alone take {_gib(needs.least)}"
        raise UserError(
            f"The run does not fit a {settings.plan_for}: {problem}. {_advice(step, needs)}"
        )
    if platform == "tpu" and not isolation.has_tpu_compiler():
        _report_by_formula(step, needs)
    else:
        _report_by_compiler(step, needs, platform)


def _with_recompute_decided(step: Step, needs: hardware.MemoryEstimate) -> Step:
    """Decides an unset `recompute` (gradient checkpointing) by the rule that training uses."""
    if step.settings.recompute is not None:
        return step
    chip = step.machine.chip if step.settings.backend == "jax" else hardware.ASSUMED_BY_TENSORFLOW
    return step.changed(recompute=needs.needs_recompute(chip.memory))


def _report_by_formula(step: Step, needs: hardware.MemoryEstimate) -> None:
    limit, estimate = step.machine.chip.memory, needs.estimate(bool(step.settings.recompute))
    print("By formula, for either back end's step, on each device:")
    print(f"  Memory: not checked. A rough estimate is {_gib(estimate)} of {_gib(limit)}.")
    print(f"  FLOPs: {step.flops / 1e12:.3g} T a step, in the encoder's products.")
    print("  Bytes moved: not counted.")
    _print_bound(step, step.flops, 0)
    print(
        "Memory was not checked, since the TPU's compiler, libtpu, is not installed for JAX. "
        "It needs no TPU. In this project's folder: pip install '.[tpu]'"
    )
    if estimate > _WORST_OVERESTIMATE * limit:
        raise UserError(f"By that estimate, the run is far from fitting. {_advice(step, needs)}")
    if estimate > limit:
        log.warning("By that estimate, the run may not fit. %s", _advice(step, needs))


def _report_by_compiler(step: Step, needs: hardware.MemoryEstimate, platform: str) -> None:
    limit, backend = step.machine.chip.memory, "jax"
    figures = _compile_and_print(step, backend, platform)
    if step.settings.backend == "tensorflow":
        try:
            figures, backend = _compile_and_print(step, "tensorflow", platform), "tensorflow"
        except (RuntimeError, ValueError) as error:
            log.warning(
                "TensorFlow's step did not get through JAX's compiler (%s). The verdict is for "
                "JAX's step.", str(error).strip().splitlines()[0],
            )  # fmt: skip
    if figures.fits(limit):
        print(f"{_STEP_NAMES[backend]} fits a {step.settings.plan_for}.")
        return
    advice = "No setting that was tried makes it fit. Choose a larger machine or a smaller batch."
    for changes in itertools.islice(_remedies(step, needs), _MOST_REMEDIES_COMPILED):
        log.info("Trying %s.", _as_advice(changes))
        if compile_step(step.changed(**changes), backend, platform).fits(limit):
            advice = f"It fits with {_as_advice(changes)}."
            break
    raise UserError(f"{_STEP_NAMES[backend]} does not fit a {step.settings.plan_for}. {advice}")


def compile_step(step: Step, backend: str, platform: str) -> CompilerReport:
    if backend == "jax":
        return isolation.compile_in_subprocess(f"{_COMPILER}:of_jax_step", step, platform)
    settings = step.settings
    one = devices.Devices(
        tf.distribute.get_strategy(), settings.dtype_policy, True, recompute=settings.recompute
    )
    with tf.device("CPU:0"):
        trainer = step.changed(train_batch_size=step.rows).trainer(one)
        update = tf.function(
            trainer.make_step(trainer.objective.losses_at(0)), jit_compile=True, autograph=False
        )
        batch = tf.nest.map_structure(tf.constant, step.batch(step.rows))
        text = update.experimental_get_compiler_ir(batch)(stage="stablehlo")
    return isolation.compile_in_subprocess(f"{_COMPILER}:of_stablehlo", step, platform, text)


def _compile_and_print(step: Step, backend: str, platform: str) -> CompilerReport:
    log.info("Compiling %s, which may take minutes.", _STEP_NAMES[backend])
    figures, limit = compile_step(step, backend, platform), step.machine.chip.memory
    note = ", less its sum over the devices" if backend == "tensorflow" else ""
    print(f"{_STEP_NAMES[backend]}{note}, by the {platform.upper()}'s compiler, on each device:")
    if figures.overflow:
        print(f"  Memory: more than {_gib(limit)}. {figures.overflow}", flush=True)
        return figures
    print(
        f"  Memory: {_gib(figures.arguments + figures.temporaries)} of {_gib(limit)}, of which "
        f"{_gib(figures.temporaries)} are temporaries."
    )
    once = " The loop of accumulation is counted once." * (
        step.settings.gradient_accumulation_steps > 1
    )
    print(f"  FLOPs: {figures.flops / 1e12:.3g} T a step.{once}")
    print(f"  Bytes moved: {figures.bytes_moved / 1e9:.3g} GB a step.{once}")
    _print_bound(step, max(figures.flops, step.flops), figures.bytes_moved)
    return figures


def _print_bound(step: Step, flops: float, bytes_moved: float) -> None:
    chip, steps = step.machine.chip, step.settings.num_train_steps
    seconds, reason = max(
        (flops / chip.flops, "FLOPs"), (bytes_moved / chip.bandwidth, "bandwidth")
    )
    print(
        f"  Time: at least {seconds * steps / 86400:.3g} days for {steps:,} steps. This is a lower "
        f"bound, at the published peak {reason}, and no forecast.",
        flush=True,
    )


def _remedies(step: Step, needs: hardware.MemoryEstimate) -> Iterator[dict[str, Any]]:
    """Yields changes of settings that should make the step fit, the least drastic first.

    They turn on recomputation or add accumulation steps, so the training result stays the same. The
    fit is judged by the formula's estimate.
    """
    now = step.settings.gradient_accumulation_steps
    for parts in range(now, step.rows + 1):
        smaller = dataclasses.replace(needs, rows=step.rows // parts)
        if step.rows % parts or smaller.estimate(recompute=True) > step.machine.chip.memory:
            continue
        changes: dict[str, Any] = {} if step.settings.recompute else {"recompute": True}
        if changes := changes | ({"gradient_accumulation_steps": parts} if parts > now else {}):
            yield changes


def _advice(step: Step, needs: hardware.MemoryEstimate) -> str:
    changes = next(_remedies(step, needs), None)
    return (
        f"Try {_as_advice(changes)}." if changes else "Choose a larger machine or a smaller model."
    )


def _as_advice(changes: dict[str, Any]) -> str:
    return " ".join(f"`{name}={value}`".replace("=True", "") for name, value in changes.items())


def _gib(size: float) -> str:
    return f"{size / hardware.GIB:.2f} GiB"
