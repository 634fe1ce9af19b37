# SPDX-License-Identifier: MIT
"""That the benchmarks still run. Their figures mean nothing on so little data."""
import os
import re
import subprocess
import sys

from harness import BUILD, ROOT, TRACES


def bench(*patterns, traces=TRACES):
    env = dict(os.environ, PYTHONPATH="tests:tests/support",
               PTWHO_BUILD=str(BUILD), PTWHO_TRACES=str(traces))
    return subprocess.run([sys.executable, "-B", "-m", "bench.run", "--mib", "1", "--rounds", "1",
                           *patterns], cwd=ROOT, env=env, capture_output=True, text=True)


def test_every_case_runs():
    done = bench()
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"^report/context +[\d.]+ x libipt +>= 3 +(met|MISSED)", done.stdout, re.M)


def test_a_missing_recording_is_a_skip(tmp_path):
    done = bench("report/skl-host-kvm", traces=tmp_path)
    assert done.stdout.endswith("0 met, 0 missed, 1 skipped, 0 failed\n")


def test_an_unknown_case_is_refused():
    done = bench("nothing")
    assert done.returncode == 2
    assert "report/context" in done.stderr
