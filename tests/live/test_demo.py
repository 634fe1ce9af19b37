# SPDX-License-Identifier: MIT
"""What `make demo` shows."""
import re

from harness import ROOT
from rig import rig


def test_the_demo_ends_in_a_report_on_two_guests(tmp_path):
    result = rig.run((ROOT / "tests/rig/demo.sh").read_text(), tmp_path)
    assert sorted(re.findall(r"^VM (\w+)", result.stdout, re.M)) == ["db01", "web01"]
    assert "backup (pid" in result.stdout and "0.00% unattributed" in result.stdout
