# SPDX-License-Identifier: MIT
"""How `report` scales: with cores, and up to a capture of 40 times the usual size (10 GiB)."""
import functools
import os
import subprocess
import time
from types import SimpleNamespace

from bench.measure import PROGRAMS, PTWHO, Case, Result, Skip, cpu_seconds, usage_of
from harness import ptwho_json


def capture(bench, times):
    path = bench.folder / f"{times}.ptwho"
    if not path.exists():
        with path.open("wb") as file:
            subprocess.run([PROGRAMS / "long_capture", str(times * bench.size)], stdout=file,
                           check=True)
    return path


def speedup(source, command=("report",)):
    def wall_seconds(threads, path):
        start = time.monotonic()
        usage_of(PTWHO, *command, "--threads", threads, path)
        return time.monotonic() - start

    def run(bench):
        if len(os.sched_getaffinity(0)) < 2:
            raise Skip("there is only one core")
        path = source(bench)
        rounds = [(wall_seconds(1, path), wall_seconds(2, path)) for _ in range(3 * bench.rounds)]
        one, two = map(min, zip(*rounds))
        return Result(one / two, f"{path.stat().st_size / 1e6 / two:5.0f} MB/s by the clock")
    return run


def report_under_time(bench, path, stdin=None):
    """GNU time starts it, since a child of this process would inherit our peak size."""
    figures = bench.folder / "time"
    usage_of("time", "-o", figures, "-f", "%U %S %M", PTWHO, "report", "--strict", path,
             stdin=stdin)
    user, system, kib = map(float, figures.read_text().split())
    return SimpleNamespace(seconds=user + system, mib=kib / 1024)


@functools.cache
def from_file(bench, times):
    return report_under_time(bench, capture(bench, times))


@functools.cache
def from_pipe(bench, times):
    with subprocess.Popen([PROGRAMS / "long_capture", str(times * bench.size)],
                          stdout=subprocess.PIPE) as source:
        return report_under_time(bench, "-", source.stdout)


def tenfold(bench):
    """Straight from their maker, so that it does not matter which the page cache would hold."""
    small, large = (from_pipe(bench, times).seconds for times in (4, 40))
    return Result(large / max(small, 0.01), f"{small:.2f} s, then {large:.2f} s")


def memory(read):
    return lambda bench: Result(read(bench, 40).mib, "peak resident set")


def window(bench):
    path = capture(bench, 40)
    # Near the end, where the index is walked furthest, and at several places within a recording.
    times = []
    for before_end in 0, 700, 1400, 2100:
        options = "--from", f"-{before_end + 1000}ms", "--to", f"-{before_end}ms"
        if not before_end:
            assert ptwho_json("report", *options, path)["total"] == 16 * 10**9
        times.append(bench.best(lambda: cpu_seconds(PTWHO, "report", *options, path)))
    whole = from_file(bench, 40).seconds
    return Result(whole / max(times), f"{max(times):.3f} s at worst, of {whole:.1f} s")


CASES = [
    *(Case(f"threads/{name}", speedup(lambda bench, name=name: bench.trace(name)), 1.7, "x one",
           input=name) for name in ("skl-host-kvm", "skl-echo-cpu3", "clx-hello-cyc", "context")),
    Case("threads/capture", speedup(lambda bench: capture(bench, 1)), 1.7, "x one", input="long"),
    Case("long/tenfold", tenfold, 11, "x", lower_is_better=True, input="long"),
    Case("long/memory-pipe", memory(from_pipe), 128, "MiB", lower_is_better=True, input="long"),
    Case("long/memory-file", memory(from_file), 128, "MiB", lower_is_better=True, input="long"),
    Case("long/window", window, 100, "x full", input="long"),
]
