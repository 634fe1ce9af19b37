# SPDX-License-Identifier: MIT
"""The collector's whole path, from a ring in memory to files and metrics, on all its threads."""
import json
import shutil
import subprocess
from types import SimpleNamespace

from bench.measure import PROGRAMS, Case, Result, Skip
from collecting import read_metrics, simulate
from harness import TRACES

# For each CPU and second: 100 ticks, `slices` switches in each, `exits` in each vCPU's slice.
LOADS = {"quiet": dict(slices=3, exits=5, jobs=0), "busy": dict(slices=11, exits=11, jobs=1)}
HOSTS = [(16, 30), (64, 125), (256, 500)]


def through_ring(bench, capture):
    """The figures of the fastest round, with the metrics that it left."""
    def once():
        folder = bench.folder / "collected"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        done = subprocess.run([PROGRAMS / "ring", capture, folder], check=True, text=True,
                              capture_output=True)
        run = SimpleNamespace(**json.loads(done.stdout),
                              metrics=read_metrics(folder / "ptwho.prom"))
        lost = sum(value for key, value in run.metrics.items()
                   if key[0] in ("lost_seconds_total", "dropped_seconds_total"))
        assert lost <= run.metrics["traced_seconds_total"] / 100
        return run
    rounds = [once() for _ in range(bench.rounds)]
    best = min(rounds, key=lambda run: run.seconds)
    best.zstd = min(run.zstd for run in rounds)
    return best


def branches(bench):
    raw, capture = TRACES / "skl-echo-cpu3.pt", bench.folder / "prolonged.ptwho"
    if not raw.exists():
        raise Skip(f"{raw.name} is not in {TRACES}; set PTWHO_TRACES")
    subprocess.run([PROGRAMS / "prolong", raw, str(bench.size), capture], check=True)
    run = through_ring(bench, capture)
    return Result(run.trace / 1e6 / run.seconds,
                  f"{run.zstd / run.seconds:.2f} x zstd -1 at {run.records / 1e6 / run.zstd:.0f} "
                  f"MB/s, packed {run.trace / run.written:.1f}:1, "
                  f"drain {run.drain / run.seconds:.0%}")


def host(cpus, vms, load):
    def measure(bench):
        plan, capture = LOADS[load], bench.folder / "host.ptwho"
        bytes_a_tick = cpus * plan["slices"] * plan["exits"] * 100
        ticks = max(1, bench.size // bytes_a_tick)
        truth = simulate(capture, cpus=cpus, vms=vms, vcpus=4, ticks=ticks,
                         part_ticks=min(750, max(1, (8 << 20) // bytes_a_tick)), **plan)
        run, seconds = through_ring(bench, capture), ticks / 100
        assert run.metrics["cpu_seconds_total", "guest"] == truth["guest"]
        return Result(run.seconds / seconds,
                      f"{run.records / 1e6 / seconds:.1f} MB/s in, "
                      f"{run.written / 1e9 / seconds * 3600:.1f} GB/h out, "
                      f"{run.memory >> 20} MiB, drain {run.drain / run.seconds:.0%}")
    return Case(f"collect/{cpus}-cpus-{load}", measure, unit="cores", input="host")


CASES = [Case("collect/skl-echo-cpu3", branches, 200, unit="MB/s", input="prolonged"),
         *(host(cpus, vms, load) for cpus, vms in HOSTS for load in LOADS)]
