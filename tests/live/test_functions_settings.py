# SPDX-License-Identifier: MIT
"""The instruction flow under each CPU's other settings, and with the kernel that perf copies."""
import re
import shutil
import subprocess

import pytest

from folded import folded, stacks_of
from harness import BUILD, ptwho_json
from rig import rig

pytestmark = pytest.mark.slow

PROGRAM = BUILD / "rig/bin/branchy"
ROUNDS = 20
SETTINGS = {
    "skylake": ["--no-ret-compression", "--no-cyc --mtc-period 3", "--psb-period 0",
                "--user-only --no-ret-compression", "--range {recurse}"],
    "broadwell": [""],
    "sapphire-rapids": ["--ptwrite --fup-on-ptwrite", "--power-events", "--event-trace"],
}


def bounds_of(name):
    symbols = subprocess.check_output(["nm", "-S", PROGRAM], text=True)
    start, size = (int(word, 16)
                   for word in re.search(rf"(\w+) (\w+) t {name}$", symbols, re.M).groups())
    return start, start + size - 1


def root_in(folder):
    (folder / "root/usr/bin").mkdir(parents=True, exist_ok=True)
    shutil.copy(PROGRAM, folder / "root/usr/bin")
    return "--root", folder / "root"


@pytest.mark.parametrize("cpu", SETTINGS)
def test_counts_are_the_simulators(cpu, tmp_path):
    subprocess.run(["make", f"O={BUILD}", "rig-programs"], cwd=rig.RUN.parents[2], check=True,
                   capture_output=True)
    first, last = bounds_of("recurse")
    run = rig.run("set -e; modprobe ptwho\n" + "".join(
        f"ptwho record --mode branches --code none -o out/{nth}.ptwho "
        f"{options.format(recurse=f'{first:#x}-{last:#x}')} "
        f"-- branchy {ROUNDS} {'--ptwrite' * ('--ptwrite' in options)}\n"
        for nth, options in enumerate(SETTINGS[cpu])), tmp_path, cpu=cpu)
    true = sum(line.times for line in run.truth.events("executed")
               if first <= line.ip <= last) // len(SETTINGS[cpu])
    found = {}
    for nth, options in enumerate(SETTINGS[cpu]):
        report = ptwho_json("report", "--by", "function", *root_in(tmp_path),
                            run.out / f"{nth}.ptwho")
        found[options] = report["mismatches"], sum(
            row["instructions"] for row in report["rows"] if row["function"] == "recurse")
    assert found == dict.fromkeys(SETTINGS[cpu], (0, true))


def test_the_kernel_that_perf_copies(tmp_path):
    """It is copied while our hooks are in place, as they are in the trace."""
    run = rig.run(f"""
        set -e
        modprobe ptwho
        ptwho record --mode branches --code none -o out/trace.ptwho -- branchy {ROUNDS}
        ptwho record -o /dev/null -- perf record -q -N -B --no-bpf-event --kcore \\
            -e dummy -o out/copy true
        """, tmp_path, programs=["perf"], timeout=900)
    stacks = stacks_of(folded(run.out / "trace.ptwho", "--kernel", run.out / "copy/kcore_dir",
                              *root_in(tmp_path)), "branchy")
    assert any(re.search("main;fill_fresh_pages;asm_exc_page_fault;exc_page_fault;", stack)
               for stack in stacks)
