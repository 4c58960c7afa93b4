"""`--plan_for`. The CPU's compiler stands in for the TPU's, unless libtpu is installed."""

import dataclasses
import re
import subprocess

import pytest

import modeling
import run_pretraining
from pert_lib import cli, fields, hardware
from pert_lib.jobs.planning import isolation, plan
from pert_lib.jobs.planning.step import CompilerReport
from pert_lib.messages import UserError
from pert_lib.settings.pretraining import PretrainingSettings
from tests import support

TINY = {"bert_config_file": support.REFERENCE / "bert_config.json", "train_batch_size": 64}


def parsed(**flags):
    return cli.parse(PretrainingSettings, fields.as_arguments({"plan_for": "v3-8"} | flags))


@pytest.fixture
def no_libtpu(monkeypatch):
    monkeypatch.setattr(isolation, "has_tpu_compiler", lambda: False)


def test_without_libtpu_a_plan_gives_what_it_can_and_says_what_it_cannot(no_libtpu, capsys):
    support.run(run_pretraining, preset="pert_base_zh", plan_for="v3-8")
    printed = capsys.readouterr().out
    encoder, head = 102_267_648, 768 * 768 + 3 * 768 + 512  # bert-base-chinese, and PerLM's head.
    days = 2e6 * 52 * 512 * 6 * 12 * (12 * 768**2 + 2 * 512 * 768) / 61.5e12 / 86400
    for part in (f"{encoder + head:,}", f"at least {days:.2f} days", "lower bound", "'.[tpu]'"):
        assert part in printed
    assert "Memory was not checked" in printed
    assert "fits" not in printed


@pytest.mark.parametrize(
    "flags",
    [{"preset": f"pert_{size}_{text}"} for size in ("base", "large") for text in ("en", "zh")]
    + [{"bert_config_file": "pert_large_en", "objective": "mlm", "train_batch_size": 256}],
)
def test_the_papers_runs_and_berts_are_estimated_to_fit_a_v3(flags, no_libtpu, capsys):
    support.run(run_pretraining, **flags, plan_for="v3-8")
    printed = capsys.readouterr()
    assert "float32, with recomputation" in printed.out
    assert float(re.search(r"estimate is ([\d.]+)", printed.out)[1]) < 12
    assert "Warning" not in printed.err


@pytest.mark.parametrize(
    ("layers", "width", "millions", "rows", "gib"),
    [(12, 768, 103, 52, 10.93), (24, 1024, 327, 16, 11.66), (2, 768, 32, 52, 3.03)],
)
def test_the_estimate_is_near_what_a_v3s_compiler_gave(layers, width, millions, rows, gib):
    config = modeling.BertConfig(21128, width, layers, width // 64, 4 * width)
    needs = hardware.MemoryEstimate(config, millions * 10**6, rows, 512, 2)
    assert gib < needs.estimate(recompute=False) / hardware.GIB < 1.15 * gib


def test_a_run_that_cannot_fit_is_refused_with_flags_that_help(no_libtpu, capsys):
    flags = {"preset": "pert_base_zh", "plan_for": "v5e-8", "train_batch_size": 8192}
    message = support.refusal(capsys, run_pretraining, **flags)
    support.run(run_pretraining, *re.search(r"Try (.*)\.", message)[1].split(), **flags)
    assert "Warning" not in capsys.readouterr().err
    shipped = flags | {"train_batch_size": 416, "plan_for": "v3-8", "recompute": False}
    assert "Try --recompute." in support.refusal(capsys, run_pretraining, **shipped)
    flags["train_batch_size"] = 100
    assert "multiple of 8" in support.refusal(capsys, run_pretraining, **flags)


@pytest.mark.slow
def test_both_steps_go_through_a_compiler_and_are_named(capsys, monkeypatch):
    # Freed memory is overwritten, so a use of it crashes the compiler's process every time.
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0:glibc.malloc.perturb=165")
    plan.report(parsed(**TINY), "cpu")
    printed = capsys.readouterr().out
    assert re.findall(r"(\w+)'s step.*by the CPU's compiler", printed) == ["JAX", "TensorFlow"]
    on_jax, on_tensorflow = map(float, re.findall(r"FLOPs: ([\d.e-]+)", printed))
    by_formula = plan.describe(parsed(**TINY)).flops / 1e12
    assert by_formula < on_jax < 1.5 * by_formula
    assert on_tensorflow == pytest.approx(on_jax, rel=0.1)
    assert printed.endswith("TensorFlow's step fits a v3-8.\n")


def test_an_overflow_names_only_flags_that_were_compiled_and_fit(monkeypatch):
    def compile_step(step, backend, platform):
        fits = step.settings.recompute and step.settings.gradient_accumulation_steps > 1
        return CompilerReport(1, 1, 1, 1) if fits else CompilerReport(overflow="RESOURCE_EXHAUSTED")

    monkeypatch.setattr(plan, "compile_step", compile_step)
    with pytest.raises(UserError, match=r"fits with `recompute` `gradient_accumulation_steps=2`\."):
        plan.report(parsed(**TINY), "cpu")
    assert not dataclasses.replace(CompilerReport(), temporaries=2).fits(1)


@pytest.mark.slow
def test_a_plan_needs_no_network():
    offline = ["unshare", "--net", "--map-root-user"]
    if subprocess.run([*offline, "true"], check=False).returncode:
        pytest.skip("This system cannot take a process off the network.")
    command = support.command("run_pretraining", **TINY, plan_for="v5e-8")
    done = subprocess.run([*offline, *command], capture_output=True, text=True, check=True)
    assert "lower bound" in done.stdout
    assert ("by the TPU's compiler" in done.stdout) == isolation.has_tpu_compiler()
