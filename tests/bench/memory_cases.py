# SPDX-License-Identifier: MIT
"""The peak memory of `report` on hosts with many VMs, and with many short processes."""
from bench.measure import PTWHO, Case, Result, usage_of
from collecting import simulate

FULL_SIZE = 256 << 20  # the bench's default size, at which the cases have the figures below


def scaled(bench, count):
    return max(count * bench.size // FULL_SIZE, 1)


def peak_mib(bench, *arguments):
    """GNU time starts the command, since a child of this process would inherit our peak size."""
    figure = bench.folder / "time"
    usage_of("time", "-o", figure, "-f", "%M", PTWHO, "report", "--strict", *arguments)
    return int(figure.read_text()) / 1024


def exits_by_process(cpus, vms, ticks):
    def run(bench):
        path = bench.folder / "vms.ptwho"
        simulate(path, exact=0, cpus=cpus, vms=vms, vcpus=4, ticks=scaled(bench, ticks),
                 part_ticks=10, slices=11, exits=11, jobs=1)
        plain, exits = (peak_mib(bench, "--by", by, path) for by in ("process", "exit,process"))
        return Result(exits / plain, f"{exits:.0f} MiB, and {plain:.0f} by process")
    return run


def short_processes(bench):
    path = bench.folder / "jobs.ptwho"
    truth = simulate(path, exact=0, cpus=4, vms=2, vcpus=2, ticks=scaled(bench, 10_000),
                     part_ticks=1000, slices=27, jobs=25)
    return Result(peak_mib(bench, path), f"for {truth['jobs']:,} processes")


CASES = [
    *(Case(f"memory/exits-{cpus}", exits_by_process(cpus, vms, ticks), 2, "x process",
           lower_is_better=True, input=f"vms-{cpus}")
      for cpus, vms, ticks in ((4, 500, 1000), (64, 125, 100), (256, 500, 20))),
    Case("memory/short-processes", short_processes, 128, "MiB", lower_is_better=True, input="jobs"),
]
