"""Real Slurm on one machine, in a network namespace of its own."""

import os
import re
import shutil
import socket
import subprocess
import sys
from dataclasses import replace

import pytest

from npumake.fleet.execute.estimates import estimate
from npumake.fleet.execute.job_files import StepSize

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
MinJobAge=600
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=4000
PartitionName=main Nodes=ALL Default=YES State=UP
"""

# Raises the namespace's loopback. It gets a second address, since getaddrinfo takes 127.0.0.1 alone for no network.
LOOPBACK = """
import fcntl, socket, struct
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 0x49))
fcntl.ioctl(socket.socket(), 0x8916, struct.pack("16sH2x4s16x", b"lo:1", socket.AF_INET, socket.inet_aton("127.0.0.2")))
"""

# The process namespace takes the daemons along when this ends.
CLUSTER = """
set -e
"$PYTHON" -c "$LOOPBACK"
cd "$CLUSTER"
munged --force --socket=$PWD/munge.socket --key-file=$PWD/munge.key --pid-file=$PWD/munge.pid \\
    --log-file=$PWD/munge.log --seed-file=$PWD/munge.seed
slurmctld
slurmd -N "$HOST"
timeout 60 bash -c 'until sinfo --noheader | grep -q idle; do sleep 0.5; done'
touch started
cd "$PROJECT"
"$PYTHON" -m npumake build --profile slurm --until mxq --snakemake "$OPTIONS"
scontrol --oneliner show jobs >"$CLUSTER/jobs"
"""
OPTIONS = "--slurm-no-account --slurm-status-command squeue --slurm-init-seconds-before-status-checks 1"


def test_estimates_grow_with_the_model_and_its_samples(first_build):
    (graph,) = (first_build / ".npumake").glob("import/[!.]*/")
    unbuilt = graph.with_name("not imported")
    step = StepSize(str(graph), source_bytes=10**8, samples=100, is_fork_safe=True)
    jobs = [(step, graph)], [(step, unbuilt)], [(replace(step, samples=10**5), unbuilt)], [(step, unbuilt)] * 3
    small, large, long, shared = (estimate("stats", each) for each in jobs)
    assert shared.mem_mb == large.mem_mb and shared.minutes > large.minutes
    assert small.mem_mb < large.mem_mb < long.mem_mb
    assert small.threads == 1 < long.threads and large.minutes < long.minutes


@pytest.mark.slow
def test_slurm_builds_the_same_package(built, first_build, tmp_path_factory):
    pytest.importorskip("snakemake_executor_plugin_slurm")
    if os.geteuid() or not all(map(shutil.which, ["slurmctld", "slurmd", "munged", "unshare"])):
        pytest.skip("a private Slurm needs root, and Debian's slurm-wlm and munge")
    folder, host = tmp_path_factory.mktemp("slurm"), socket.gethostname().partition(".")[0]
    (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder, host=host))
    (folder / "munge.key").write_bytes(os.urandom(64))
    # Snakemake's job steps drop SLURM_CONF.
    (folder / "srun").write_text(f'#!/bin/sh\nSLURM_CONF={folder}/slurm.conf exec {shutil.which("srun")} "$@"\n')
    (folder / "srun").chmod(0o755)
    for stage in ("stats", "partition", "mxq"):
        shutil.rmtree(built / ".npumake" / stage)

    env = {"CLUSTER": folder, "PROJECT": built.folder, "PYTHON": sys.executable, "HOST": host, "OPTIONS": OPTIONS}
    env |= {"LOOPBACK": LOOPBACK, "SLURM_CONF": folder / "slurm.conf", "PATH": f"{folder}:{os.environ['PATH']}"}
    command = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child", "bash", "-c", CLUSTER]
    run = subprocess.run(command, env=os.environ | env, capture_output=True, text=True, timeout=300)
    if not (folder / "started").exists():
        pytest.skip(f"Slurm cannot start here: {run.stderr[-300:]}")
    assert run.returncode == 0, run.stdout + run.stderr
    assert set(built.steps("built")) == {"stats", "partition", "mxq"} and built.read() == first_build.read()
    asked = re.findall(r"JobState=COMPLET.* TimeLimit=(\S+) .* MinMemoryNode=(\S+) ", (folder / "jobs").read_text())
    assert asked == [("00:06:00", "501M")] * 2, "the partition report is made locally"
