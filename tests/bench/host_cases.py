# SPDX-License-Identifier: MIT
"""`report --by vcpu` on a busy host of 256 CPUs: beside release 0.1.0, 16 CPUs and two threads."""
import shutil
import subprocess

from bench.collect_cases import LOADS
from bench.measure import PTWHO, Case, Result, Skip, cpu_seconds
from bench.scale_cases import speedup
from collecting import simulate
from harness import BUILD, ROOT

RELEASED = "446eb1b"
REPORT = "report", "--by", "vcpu"
BUSY = dict(LOADS["busy"], vcpus=4)


def released_build():
    folder = BUILD / f"released-{RELEASED}"
    if not folder.exists():
        if not shutil.which("git"):
            raise Skip("git is not installed")
        tree = subprocess.run(["git", "-C", ROOT, "archive", RELEASED], capture_output=True)
        if tree.returncode:
            raise Skip(f"commit {RELEASED} is not here; use a full clone")
        folder.mkdir()
        subprocess.run(["tar", "-xC", folder], input=tree.stdout, check=True)
    subprocess.run(["make", "-C", folder, "-j2", "O=build", "build/ptwho",
                    "build/tests/bench/simulate"], check=True, capture_output=True, text=True)
    return folder / "build"


def ticks(bench):
    """One second at the usual size."""
    return max(1, 100 * bench.size >> 28)


def one_thread(program, path):
    return cpu_seconds(program, *REPORT, "--threads", 1, path)


def in_turns(bench, first, second):
    return map(min, zip(*((first(), second()) for _ in range(bench.rounds))))


def beside_release(bench):
    """Both read one file: that release's own, with a part every 8 MiB as its recorder cut them."""
    old, path = released_build(), bench.folder / "released.ptwho"
    plan = dict(BUSY, cpus=256, vms=500, ticks=ticks(bench), part_ticks=2)
    subprocess.run([old / "tests/bench/simulate", path, *(f"{k}={v}" for k, v in plan.items())],
                   check=True, capture_output=True, text=True)
    theirs, ours = in_turns(bench, lambda: one_thread(old / "ptwho", path),
                            lambda: one_thread(PTWHO, path))
    return Result(theirs / ours,
                  f"{ours:.2f} s for {ticks(bench)} ticks, {RELEASED} {theirs:.2f} s")


def capture(bench, cpus, vms):
    """The same CPU time for any size, in the five parts a second that the service cuts at 256."""
    path = bench.folder / f"{cpus}.ptwho"
    if not path.exists():
        simulate(path, exact=0, cpus=cpus, vms=vms, ticks=ticks(bench) * 256 // cpus,
                 part_ticks=20, **BUSY)
    return path


def per_cpu(bench):
    large, small = in_turns(bench, lambda: one_thread(PTWHO, capture(bench, 256, 500)),
                            lambda: one_thread(PTWHO, capture(bench, 16, 30)))
    return Result(large / small, f"{large:.2f} s for 256 CPUs, {small:.2f} s for 16")


CASES = [
    Case("host/beside-release", beside_release, 5, "x faster", input="busy"),
    Case("host/per-cpu", per_cpu, 1.5, "x 16 CPUs", lower_is_better=True, input="busy"),
    Case("host/threads", speedup(lambda bench: capture(bench, 256, 500), REPORT), 1.7, "x one",
         input="busy"),
]
