# SPDX-License-Identifier: MIT
"""What `make demo` shows."""
import re

from harness import ROOT
from rig import rig


def test_the_demo_leads_with_a_stall_and_ends_in_a_report_on_its_guests(tmp_path):
    result = rig.run((ROOT / "tests/rig/demo.sh").read_text(), tmp_path, programs=["chrt"])
    worst = re.search(r"^DATE.*\n(.*)", result.stdout, re.M)[1]
    assert "web01 vCPU 0" in worst and "vacuumdb (pid 877) in db01" in worst
    assert sorted(re.findall(r"^VM (\w+)", result.stdout, re.M)) == ["ci01", "db01", "web01"]
    assert "backup (pid" in result.stdout and "0.00% unattributed" in result.stdout
