"""A user's own Snakefile reuses the rules, and Snakemake's executors and profiles pass through."""

import subprocess
import sys

import pytest
from projects import PACKAGE

OWN = """
import npumake

rule all:
    input: "shipped.mxq"

{use}

rule ship:
    input: "build/net/aries-rb/model.mxq"
    output: "shipped.mxq"
    shell: "cp -L {{input:q}} {{output:q}}; echo >>shipments"
"""
INCLUDE = "include: npumake.RULES"
MODULE = (
    'module npu:\n    snakefile: npumake.RULES\n    config: {"manifests": "net.yaml"}\n\nuse rule * from npu as npu_*'
)


def snakemake(project, *arguments, status=0):
    command = [sys.executable, "-m", "snakemake", "--cores", "2", *arguments]
    run = subprocess.run(command, cwd=project.folder, capture_output=True, text=True, timeout=600)
    assert run.returncode == status, run.stdout + run.stderr
    return run.stdout + run.stderr


@pytest.mark.parametrize("use", [pytest.param(INCLUDE, marks=pytest.mark.slow), MODULE], ids=["include", "module"])
def test_an_own_rule_gets_the_current_package(built, first_build, use):
    (built / "Snakefile").write_text(OWN.format(use=use))
    built.manifest(compile={"quantization": {"range": "minmax"}})
    snakemake(built)
    assert built.read("shipped.mxq") == built.read() != first_build.read()
    assert set(built.steps("built")) == {"mxq", "eval"} and built.stale() == {}


@pytest.mark.slow
def test_an_own_rule_runs_again_only_for_another_package_and_never_past_a_gate(built, first_build):
    (built / "Snakefile").write_text(OWN.format(use=INCLUDE))
    built.manifest("unasked", compile={"quantization": {"range": "minmax"}})
    for _ in range(2):
        snakemake(built)
    assert built.read("shipments") == b"\n" and built.read("shipped.mxq") == first_build.read()
    assert built.steps("skipped", model="unasked")["mxq"] == "Snakemake was not asked for it"

    built.manifest(gates={"max_latency_ms": 1e-9})
    assert "gate max_latency_ms" in snakemake(built, status=1)
    assert built.read("shipments") == b"\n" and not built.has(PACKAGE)


@pytest.mark.slow
def test_a_profile_reaches_snakemake_and_jobs_carry_estimates(built):
    (built / "profile").mkdir()
    (built / "profile/config.yaml").write_text("executor: dryrun\ncores: 1")
    built.manifest(compile={"quantization": {"range": "minmax"}})
    before = built.published()
    printed = built.run("build", "--profile", "profile", status=2)
    assert "Snakemake started no step" in printed and "dry-run" in printed
    assert before.keys() - built.published().keys() == {PACKAGE, "build/net/aries-rb/eval.json"}, "they are outdated"
    assert "add --executor" in built.run("build", "--jobs", 4, status=2)
