# SPDX-License-Identifier: MIT
"""The collector's whole path, from a ring in memory to files and metrics, on all its threads."""
import functools
import json
import os
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from bench.measure import PROGRAMS, Case, Result, Skip
from collecting import read_metrics, simulate
from harness import TRACES

# For each CPU and second: 100 ticks, `slices` switches in each, `exits` in each vCPU's slice.
LOADS = {"quiet": dict(slices=3, exits=5, jobs=0), "busy": dict(slices=11, exits=11, jobs=1)}
TARGET_RATE = 200  # MB/s
HOSTS = [(16, 30), (64, 125), (256, 500)]

# The instructions that a dump takes for each thread and each open file, by `livesource cost` in the
# rig on Linux 6.1. Each is counted as 1 ns: that is an assumption, not a measurement on hardware.
THREAD_NS, FILE_NS = 1750, 680
# Also assumed: a VMM has its 4 vCPUs' threads and 4 others, and the kernel has threads on each CPU.
VM_THREADS, VM_FILES, CPU_THREADS = 8, 100, 10


def play(bench, capture, *pace, **options):
    folder = bench.folder / "collected"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    done = subprocess.run([PROGRAMS / "ring", capture, folder, *pace], check=True, text=True,
                          capture_output=True, **options)
    return SimpleNamespace(**json.loads(done.stdout), metrics=read_metrics(folder / "ptwho.prom"))


def summed(run, name):
    return sum(value for key, value in run.metrics.items() if key[0] == name)


def through_ring(bench, capture, dump_ns=0):
    """The figures of the fastest round, with the metrics that it left."""
    rounds = [play(bench, capture, "0", str(dump_ns)) for _ in range(bench.rounds)]
    for run in rounds:
        assert not summed(run, "dropped_seconds_total")
        assert summed(run, "lost_seconds_total") <= run.metrics["traced_seconds_total"] / 100
    best = min(rounds, key=lambda run: run.seconds)
    best.zstd = min(run.zstd for run in rounds)
    return best


def prolonged(bench):
    raw, capture = TRACES / "skl-echo-cpu3.pt", bench.folder / "prolonged.ptwho"
    if not raw.exists():
        raise Skip(f"{raw.name} is not in {TRACES}; set PTWHO_TRACES")
    if not capture.exists():
        subprocess.run([PROGRAMS / "prolong", raw, str(bench.size), capture], check=True)
    return capture


def paced(bench):
    """As a ring that does not wait, with every thread on one core. That core has to be free."""
    core = {max(os.sched_getaffinity(0))}
    runs = [play(bench, prolonged(bench), str(TARGET_RATE),
                 preexec_fn=lambda: os.sched_setaffinity(0, core)) for _ in range(bench.rounds)]
    dropped = min(summed(run, "dropped_seconds_total") / run.metrics["traced_seconds_total"]
                  for run in runs)
    return Result(100 * dropped, f"at {TARGET_RATE} MB/s on one core")


def branches(bench):
    run = through_ring(bench, prolonged(bench))
    return Result(run.trace / 1e6 / run.seconds,
                  f"{run.zstd / run.seconds:.2f} x zstd -1 at {run.records / 1e6 / run.zstd:.0f} "
                  f"MB/s, packed {run.trace / run.written:.1f}:1, "
                  f"drain {run.drain / run.seconds:.0%}")


@functools.cache
def follow(bench, cpus, vms, load):
    """The cores that the collector takes for a made host: in all, and on its busiest thread."""
    plan, capture = LOADS[load], bench.folder / "host.ptwho"
    bytes_a_tick = cpus * plan["slices"] * plan["exits"] * 100
    ticks = max(1, bench.size // bytes_a_tick)
    truth = simulate(capture, exact=0, cpus=cpus, vms=vms, vcpus=4, ticks=ticks, part_ticks=1,
                     **plan)
    dump_ns = (vms * VM_THREADS + cpus * CPU_THREADS) * THREAD_NS + vms * VM_FILES * FILE_NS
    run, seconds = through_ring(bench, capture, dump_ns), ticks / 100
    dumps = run.cuts * dump_ns / 1e9
    assert run.metrics["cpu_seconds_total", "guest"] == pytest.approx(truth["guest"], rel=0.005)
    whole = Result((run.seconds + dumps) / seconds,
                   f"{vms} VMs, {run.records / 1e6 / seconds:.1f} MB/s in, "
                   f"{run.written / 1e9 / seconds * 3600:.1f} GB/h out, "
                   f"{run.memory >> 20} MiB, {run.cuts / seconds:.1f} dumps/s of "
                   f"{dump_ns / 1e6:.0f} ms; cores: drain {run.drain / seconds:.3f} and its "
                   f"dumps {dumps / seconds:.3f}, capture "
                   f"{run.capture / seconds:.3f}, analysis "
                   f"{(run.seconds - run.drain - run.capture) / seconds:.3f}")
    busiest = Result(max(run.drain + dumps, run.busiest) / seconds,
                     f"drain {(run.drain + dumps) / seconds:.2f}, busiest of the others "
                     f"{run.busiest / seconds:.2f}, on {len(os.sched_getaffinity(0))} cores")
    return whole, busiest


def host(cpus, vms, load):
    return Case(f"collect/{cpus}-cpus-{load}", lambda bench: follow(bench, cpus, vms, load)[0],
                3 if (cpus, load) == (256, "busy") else None, unit="cores", lower_is_better=True,
                input="host")


CASES = [Case("collect/skl-echo-cpu3", branches, TARGET_RATE, unit="MB/s", input="prolonged"),
         Case("collect/skl-echo-cpu3-paced", paced, 0, unit="% dropped", lower_is_better=True,
              input="prolonged"),
         *(host(cpus, vms, load) for cpus, vms in HOSTS for load in LOADS),
         Case("collect/256-cpus-thread", lambda bench: follow(bench, 256, 500, "busy")[1], 0.7,
              unit="cores", lower_is_better=True, input="host")]
