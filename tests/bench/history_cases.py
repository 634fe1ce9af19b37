# SPDX-License-Identifier: MIT
"""The history of a made host of 64 CPUs and 125 VMs: its size, its cost and its answers."""
import configparser
import functools
import shutil
import subprocess

from bench.measure import PROGRAMS, PTWHO, Case, Result, cpu_seconds
from collecting import simulate
from harness import ROOT

END_HOUR = 492240  # since 1970: midnight on a Thursday, at which a file of each tier ends
FILE_SECONDS = {"seconds": 600, "minutes": 86400, "hours": 7 * 86400}
UNIT_SECONDS = {"h": 3600, "d": 86400}


def scaled(bench, count):
    """All of it at the default size of 256 MiB, and less on less."""
    return max(1, min(count, count * bench.size >> 28))


@functools.cache
def history(bench):
    """One whole file of seconds, two of minutes and five of hours."""
    (folder := bench.folder / "history").mkdir()
    subprocess.run([PROGRAMS / "long_history", folder, "made", str(END_HOUR),
                    *(str(scaled(bench, count)) for count in (600, 2 * 1440, 5 * 168))], check=True)
    return folder


def default_retention(tier):
    settings = configparser.ConfigParser(strict=False, comment_prefixes=["# "], allow_no_value=True)
    settings.read(ROOT / "data/ptwho.conf")
    text = settings["history"][f"#keep-{tier}"]
    return int(text[:-1]) * UNIT_SECONDS[text[-1]]


def size(bench):
    """Files share nothing, so a tier takes its largest file's size for each that it may have."""
    sizes = {tier: max(file.stat().st_size for file in history(bench).glob(f"{tier}-*")) *
             (-(-default_retention(tier) // period) + 1) / 1e9
             for tier, period in FILE_SECONDS.items()}
    return Result(sum(sizes.values()), ", ".join(f"{tier} {size:.2f}"
                                                 for tier, size in sizes.items()))


def top_ten(bench, minutes):
    """The range ends within a minute, so that every tier has a part in it."""
    ends = "--from", f"-{scaled(bench, minutes) + 7}m", "--to", f"-{scaled(bench, 440)}s"
    seconds = {by: bench.best(lambda: cpu_seconds(PTWHO, "history", "--by", by, "--limit", 10,
                                                  *ends, history(bench)))
               for by in ("vm", "vcpu", "process", "cgroup", "holder", "stall")}
    return Result(max(seconds.values()), ", ".join(f"{by} {time:.2f}"
                                                   for by, time in seconds.items()))


def writing(bench):
    """Every vCPU runs in every second, but seldom, so that little else is in the difference."""
    seconds, capture, folder = scaled(bench, 120), bench.folder / "host.ptwho", bench.folder / "new"
    simulate(capture, cpus=64, vms=125, vcpus=4, ticks=2 * seconds, tick_ms=500, part_ticks=120,
             slices=12, jobs=1, exits=1)

    def replay(*options):
        shutil.rmtree(folder, ignore_errors=True)
        return cpu_seconds(PTWHO, "collect", "--replay", capture, *options)

    without = bench.best(replay)
    with_history = bench.best(lambda: replay("--set", f"history.directory={folder}"))
    return Result(100 * (with_history - without) / seconds,
                  f"128 new processes a second; the replay alone {100 * without / seconds:.1f}")


def case(name, run, target, unit):
    return Case(f"history/{name}", run, target, unit=unit, lower_is_better=True, input="history")


CASES = [case("400-days", size, 5, "GB"), case("writing", writing, 2, "% of core"),
         case("top-of-day", lambda bench: top_ten(bench, 1440), 0.2, "s"),
         case("top-of-month", lambda bench: top_ten(bench, 30 * 1440), 1, "s")]
