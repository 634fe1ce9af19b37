# SPDX-License-Identifier: MIT
"""How `report` scales: with cores, and up to a capture of 40 times the usual size (10 GiB)."""
import functools
import os
import subprocess
import time

from bench.measure import PROGRAMS, PTWHO, Case, Result, Skip, cpu_seconds, cpu_time, usage_of
from harness import ptwho_json


def capture(bench, times):
    path = bench.folder / f"{times}.ptwho"
    if not path.exists():
        with path.open("wb") as file:
            subprocess.run([PROGRAMS / "long_capture", str(times * bench.size)], stdout=file,
                           check=True)
    return path


def speedup(source):
    def wall_seconds(threads, path):
        start = time.monotonic()
        usage_of(PTWHO, "report", "--threads", threads, path)
        return time.monotonic() - start

    def run(bench):
        if len(os.sched_getaffinity(0)) < 2:
            raise Skip("there is only one core")
        path = source(bench)
        rounds = [(wall_seconds(1, path), wall_seconds(2, path)) for _ in range(3 * bench.rounds)]
        one, two = map(min, zip(*rounds))
        return Result(one / two, f"{path.stat().st_size / 1e6 / two:5.0f} MB/s by the clock")
    return run


@functools.cache
def full_read(path):
    return usage_of(PTWHO, "report", "--strict", path)


def tenfold(bench):
    """Through a pipe, so that it does not matter which of the two the page cache holds."""
    small, large = (cpu_time(through_pipe(capture(bench, times))) for times in (4, 40))
    return Result(large / small, f"{small:.2f} s, then {large:.2f} s")


@functools.cache
def through_pipe(path):
    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as cat:
        return usage_of(PTWHO, "report", "--strict", "-", stdin=cat.stdout)


def memory(read):
    return lambda bench: Result(read(capture(bench, 40)).ru_maxrss / 1024, "peak resident set")


def window(bench):
    path = capture(bench, 40)
    # Near the end, where the index is walked furthest, and at several places within a recording.
    times = []
    for before_end in 0, 700, 1400, 2100:
        options = "--from", f"-{before_end + 1000}ms", "--to", f"-{before_end}ms"
        if not before_end:
            assert ptwho_json("report", *options, path)["total"] == 16 * 10**9
        times.append(bench.best(lambda: cpu_seconds(PTWHO, "report", *options, path)))
    whole = cpu_time(full_read(path))
    return Result(whole / max(times), f"{max(times):.3f} s at worst, of {whole:.1f} s")


CASES = [
    *(Case(f"threads/{name}", speedup(lambda bench, name=name: bench.trace(name)), 1.7, "x one",
           input=name) for name in ("skl-host-kvm", "skl-echo-cpu3", "clx-hello-cyc", "context")),
    Case("threads/capture", speedup(lambda bench: capture(bench, 1)), 1.7, "x one", input="long"),
    Case("long/tenfold", tenfold, 11, "x", lower_is_better=True, input="long"),
    Case("long/memory-pipe", memory(through_pipe), 128, "MiB", lower_is_better=True, input="long"),
    Case("long/memory-file", memory(full_read), 128, "MiB", lower_is_better=True, input="long"),
    Case("long/window", window, 100, "x full", input="long"),
]
