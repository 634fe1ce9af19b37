# SPDX-License-Identifier: MIT
"""40 hosts from long_history.c on two ClickHouse shards. The times are on the wall clock.

Each host has a week of hours and the last hour's minutes. Less than 256 MiB shrinks all three.
"""
import atexit
import contextlib
import functools
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

import clickhouse
from bench.measure import PROGRAMS, PTWHO, Case, Result, Skip, cpu_seconds, usage_of
from harness import BUILD

END = 492_240  # 2026-02-26, in hours since 1970


class Fleet:
    def __init__(self, size, stack):
        share = min(size / (256 << 20), 1)
        self.hosts, self.hours, self.minutes = (max(2, round(n * share)) for n in (40, 168, 60))
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory("", "bench-", BUILD)))
        self.servers = stack.enter_context(clickhouse.running(self.folder, 2))
        self.url = self.servers[0].url
        usage_of(PTWHO, "push", "--server", self.servers[1].url, "--create")
        self.push_seconds = sum(self.push(f"host{nth}") for nth in range(self.hosts))
        while any(server.ask("SELECT 1 FROM system.merges") for server in self.servers):
            time.sleep(1)

    def push(self, host):
        (history := self.folder / host).mkdir()
        usage_of(PROGRAMS / "long_history", history, host, END, 0, self.minutes, self.hours)
        seconds = cpu_seconds(PTWHO, "push", "--server", self.url, history)
        shutil.rmtree(history)
        return seconds

    def servers_seconds(self):
        return sum(int(field) for server in self.servers for field in
                   Path(f"/proc/{server.process.pid}/stat").read_text().split()[13:15]) / 100

    def peak_mib(self):
        return max(int(re.search(r"VmHWM:\s*(\d+)", Path(
            f"/proc/{server.process.pid}/status").read_text())[1]) for server in self.servers) >> 10


@functools.cache
def fleet_of(size):
    stack = contextlib.ExitStack()
    atexit.register(stack.close)
    try:
        return Fleet(size, stack)
    except pytest.skip.Exception as reason:
        raise Skip(reason) from None


def pushing(bench):
    fleet = fleet_of(bench.size)
    intervals = fleet.hosts * (fleet.hours + fleet.minutes)
    return Result(fleet.push_seconds / intervals * 1000,
                  f"of CPU an interval; {fleet.hosts} hosts with {fleet.hours} hours and "
                  f"{fleet.minutes} minutes; the servers took "
                  f"{fleet.servers_seconds() / intervals * 1000:.0f} ms and {fleet.peak_mib()} MiB")


def storage(tier):
    def run(bench):
        rows = [server.ask("SELECT sum(bytes_on_disk), sum(rows) FROM system.parts WHERE active "
                           f"AND database = 'ptwho' AND partition LIKE '%{tier}%'")[0]
                for server in fleet_of(bench.size).servers]
        size, count = (sum(map(int, column)) for column in zip(*rows))
        return Result(size / count / 1000, f"an interval; {size / 1e6:.0f} MB in all")
    return run


def asking(*options):
    def run(bench):
        fleet, before = fleet_of(bench.size), fleet_of(bench.size).servers_seconds()

        def seconds():
            start = time.monotonic()
            subprocess.run([PTWHO, "history", "--server", fleet.url, "--limit", "10", *options],
                           check=True, capture_output=True, text=True)
            return time.monotonic() - start

        best = bench.best(seconds)
        spent = (fleet.servers_seconds() - before) / bench.rounds
        return Result(best, f"the servers took {spent:.1f} s of CPU, and have had "
                      f"{fleet.peak_mib()} MiB")
    return run


CASES = [Case(f"fleet/{name}", run, unit=unit, input="fleet") for name, run, unit in [
    ("push", pushing, "ms"),
    ("disk-hours", storage("hours"), "kB"),
    ("disk-minutes", storage("minutes"), "kB"),
    ("vms-30m", asking("--from", "-30m"), "s"),
    ("vms-day", asking("--from", "-1d"), "s"),
    ("vms-week", asking(), "s"),
    ("trend-week", asking("--step", "1h"), "s"),
    ("stalls-week", asking("--by", "stall"), "s"),
    ("processes-week", asking("--by", "process"), "s"),
    ("holders-week", asking("--by", "holder"), "s"),
    ("holders-week-1-vm", asking("--by", "holder", "--vm", "host1-vm7"), "s"),
    ("holders-week-1-host", asking("--by", "holder", "--host", "host1"), "s"),
]]
