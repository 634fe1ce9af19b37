# SPDX-License-Identifier: MIT
"""Replays each target's seeds, and every input that once found a fault, under ASan and UBSan."""
import os
import subprocess
import sys

import pytest

from fuzz import run
from harness import BUILD, ROOT

# The day's churn measures memory, which the sanitizer uses too.
THREADED = ["tests/system/test_threads.py", "tests/system/test_collect.py", "-k", "not churn"]


@pytest.mark.parametrize("target", run.TARGETS)
def test_kept_inputs_and_seeds(tmp_path, target):
    if not run.program(target).exists():
        pytest.skip("`make fuzzers` has not been run")
    for nth, seed in enumerate(run.SEEDS[target]()):
        (tmp_path / f"seed-{nth}").write_bytes(seed)
    inputs = [*tmp_path.iterdir(), *run.KEPT.glob(f"{target}/*")]
    done = subprocess.run([run.program(target), *run.LIMITS, *inputs], cwd=tmp_path,
                          capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stderr[-4000:]
    assert done.stderr.count("Executed ") == len(inputs)


@pytest.mark.slow
def test_the_threaded_paths_under_tsan():
    if not (BUILD / "tsan/ptwho").exists():
        pytest.skip("`make tsan` has not been run")
    environment = dict(os.environ, PTWHO_BUILD=str(BUILD / "tsan"), TSAN_OPTIONS="halt_on_error=1")
    subprocess.run([sys.executable, "-m", "pytest", "-m", "not slow", *THREADED], cwd=ROOT,
                   env=environment, check=True)
