# SPDX-License-Identifier: MIT
"""The threaded paths under TSan. live/test_live_under_tsan.py has the live drain."""
import json
import os
import subprocess
import sys

import pytest

from collecting import read_metrics, simulate
from harness import BUILD, ROOT

TSAN = BUILD / "tsan"
ENVIRONMENT = dict(os.environ, PTWHO_BUILD=str(TSAN), TSAN_OPTIONS="halt_on_error=1")

pytestmark = [pytest.mark.slow,
              pytest.mark.skipif(not (TSAN / "ptwho").exists(), reason="needs `make tsan`")]
needs_cores = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2,
                                 reason="on one core, it starts no workers")


def run(program, *arguments):
    """TSan ends a program with status 66 at its first report."""
    done = subprocess.run([TSAN / program, *arguments], env=ENVIRONMENT, capture_output=True,
                          text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-8000:]
    return done.stdout


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    """vCPUs that wait for each other, and VMs and processes that come and go, in several parts."""
    path = tmp_path_factory.mktemp("tsan") / "host.ptwho"
    return path, simulate(path, cpus=8, vms=5, vcpus=4, ticks=120, part_ticks=50, vm_starts=3)


@pytest.mark.parametrize("command", [
    "report", "report --by vcpu", "report --by cpu", "report --by process --from 100ms --to 900ms",
    "report --by stall --limit 1000"])
def test_epochs(host, command):
    one, four = (run("ptwho", *command.split(), "--threads", count, host[0]) for count in "14")
    assert len(one) > 400 and one == four


@needs_cores
def test_top_on_a_file(host):
    path, truth = host
    frames = run("ptwho", "top", "--json", "--interval", "150ms", path).splitlines()
    assert sum(json.loads(frame)["total"] for frame in frames) == truth["total"]


@needs_cores
def test_the_collector_from_the_drain_to_its_files_and_metrics(host, tmp_path):
    path, truth = host
    figures = json.loads(run("tests/bench/ring", path, tmp_path))
    assert figures["records"] > 4 << 20, "too few chunks to keep the compressing workers busy"
    assert read_metrics(tmp_path / "ptwho.prom")["traced_seconds_total"] == truth["total"]
    stored = json.loads(run("ptwho", "report", "--json", *tmp_path.glob("*.ptwho")))
    assert stored["total"] == truth["total"]


@pytest.mark.parametrize("name", ["capture_test", "collect_test"])
def test_units(name):
    assert "[       OK ]" in run(f"tests/unit/{name}")


# Those that are left out measure memory, which the sanitizer uses too.
@pytest.mark.parametrize("name", ["test_threads.py", "test_epochs.py", "test_collect.py",
                                  "test_triggers.py"])
def test_other_tests_again(name):
    subprocess.run([sys.executable, "-m", "pytest", "-m", "not slow", f"tests/system/{name}",
                    "-k", "not churn and not little_memory"], cwd=ROOT, env=ENVIRONMENT, check=True)
