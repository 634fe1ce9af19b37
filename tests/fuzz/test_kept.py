# SPDX-License-Identifier: MIT
"""Replays each target's seeds, and every input that once found a fault, under ASan and UBSan."""
import subprocess

import pytest

from fuzz import run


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
