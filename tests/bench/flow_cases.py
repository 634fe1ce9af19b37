# SPDX-License-Identifier: MIT
"""`report --by function` on one thread, against perf and libipt, on a trace from the rig.

The trace is of user mode alone, so that all three have all of its code. One more case follows a
large program and the kernel, whose blocks and stacks do not fit in the cache.
"""
import functools
import re
import shutil
import subprocess
import sys
import sysconfig
from types import SimpleNamespace

from bench.measure import PROGRAMS, PTWHO, Case, Result, Skip, cpu_seconds
from harness import BUILD, ptwho, ptwho_json
from rig import rig

PROGRAM = BUILD / "rig/bin/branchy"
SCRIPT = """
modprobe ptwho
taskset 1 ptwho record --mode branches --user-only --cpus 1 --ring-size 64M --strict \\
    -o out/trace.ptwho -- taskset 2 branchy 10000
"""
PYTHON_SCRIPT = f"""
modprobe ptwho
taskset 1 ptwho record --mode branches --cpus 1 --ring-size 128M --strict -o out/python.ptwho \\
    -- taskset 2 {sys.executable} -c 'import argparse, ast, decimal, json, re'
"""


def run_in_rig(bench, script, **options):
    if bench.size < 16 << 20:
        raise Skip("the rig is left out of runs under 16 MiB")
    return rig.run(script, bench.folder, **options).out


def report_seconds(capture):
    return cpu_seconds(PTWHO, "report", "--by", "function", "--threads", 1, capture)


@functools.cache
def inputs(bench):
    folder = run_in_rig(bench, SCRIPT)
    files = SimpleNamespace(capture=folder / "trace.ptwho", perf=folder / "perf.data",
                            raw=folder / "raw.pt", root=folder / "root")
    ptwho("export", "--format", "perf", "-o", files.perf, files.capture)
    ptwho("export", "--format", "raw", "-o", files.raw, files.capture)
    (files.root / "usr/bin").mkdir(parents=True)
    shutil.copy(PROGRAM, files.root / "usr/bin")
    files.instructions = ptwho_json("report", "--by", "function", files.capture)["instructions"]
    return files


def against(bench, name, seconds):
    files = inputs(bench)
    rounds = [(seconds(), report_seconds(files.capture)) for _ in range(bench.rounds)]
    theirs, ours = map(min, zip(*rounds))
    millions = files.instructions / 1e6
    return Result(theirs / ours,
                  f"{millions / ours:4.0f} M instr./s, {name} {millions / theirs:.0f}")


def perf_report(itrace):
    def run(bench):
        files = inputs(bench)
        command = ["perf", "report", "--stdio", "-f", "-i", files.perf, "--symfs", files.root,
                   f"--itrace={itrace}"]
        text = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        assert re.search(r"--+.*qsort", text), "perf drew no call graph"
        return against(bench, "perf", lambda: cpu_seconds(*command))

    return run


def libipt_blocks(bench):
    files = inputs(bench)
    segments = subprocess.check_output(["readelf", "-lW", PROGRAM], text=True)
    offset, address, size = re.search(r"LOAD +(\w+) (\w+) \w+ (\w+) \w+ R E", segments).groups()

    def seconds():
        spent, found = subprocess.check_output(
            [PROGRAMS / "blocks", files.raw, PROGRAM, offset, size, address]).split()
        assert abs(int(found) - files.instructions) < files.instructions / 100, found
        return float(spent)

    return against(bench, "libipt", seconds)


def large_program(bench):
    folder = run_in_rig(bench, PYTHON_SCRIPT, copy=[sys.executable, sysconfig.get_path("stdlib")])
    report = ptwho_json("report", "--by", "function", "--strict", folder / "python.ptwho")
    seconds = min(report_seconds(folder / "python.ptwho") for _ in range(bench.rounds))
    calls = sum(row["calls"] for row in report["rows"])
    return Result(report["instructions"] / 1e6 / seconds,
                  f"{report['decoded_bytes'] >> 20} MiB, "
                  f"a call in {report['instructions'] // calls} instructions")


# A sample every 100 us is perf's default. At 100 ns it comes near to seeing each call.
CASES = [Case("function/perf", perf_report("i100usg"), 8, "x perf", input="flow"),
         Case("function/perf-100ns", perf_report("i100nsg"), None, "x perf", input="flow"),
         Case("function/libipt", libipt_blocks, 6, input="flow"),
         Case("function/python", large_program, None, "M instr/s", input="python")]
