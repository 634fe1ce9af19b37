# SPDX-License-Identifier: MIT
"""What `record` and `check` say before they touch the machine."""
from pathlib import Path

import pytest

from harness import ptwho, ptwho_json

HAS_PT = " intel_pt" in Path("/proc/cpuinfo").read_text()
HAS_MODULE = Path("/dev/ptwho").exists()


@pytest.mark.parametrize("arguments, expected", [
    ("--mode fast", "context or branches"),
    ("--duration 0", "above zero"),
    ("--duration soon", "such as 500ms"),
    ("--cpus 3-1", "a list of CPUs"),
    ("--cpus 8192", "below 8192"),
    ("--ring-size 3M", "a power of two from 64K to 1G"),
    ("--ring-size 32K", "a power of two from 64K to 1G"),
    ("--ring-size 2G", "a power of two from 64K to 1G"),
    ("--sideband-size 0", "a power of two from 4K"),
    ("--history 1K", "64K or more"),
    ("--tick 10", "from 100us to 1s"),
    ("--psb-period 16", "from 0 to 15"),
    ("--range 0x1000", "a first and a last address"),
    ("--range 9-1", "a first and a last address"),
    ("--range " + "1" * 40 + "-2", "a first and a last address"),
    ("--range 1-2 " * 5, "no more than 4 ranges"),
    ("--cr3 root", "a physical address"),
])
def test_bad_values_are_refused_by_name(arguments, expected, tmp_path):
    done = ptwho("record", "-o", tmp_path / "capture", *arguments.split(), status=2)
    assert arguments.split()[0] in done.stderr and expected in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(HAS_MODULE, reason="this machine would be traced")
def test_a_machine_that_cannot_trace(tmp_path):
    status = 4 if HAS_PT else 3
    old = tmp_path / "old"
    old.write_text("precious")
    done = ptwho("record", "-o", old, "--", "touch", tmp_path / "ran", status=status)
    assert list(tmp_path.iterdir()) == [old] and old.read_text() == "precious"

    first = next(check for check in ptwho_json("check", status=status)["checks"]
                 if check["status"] == "failed")
    assert f"{first['detail']}; {first['remedy']}" in done.stderr
    assert first["remedy"] in ptwho("check", status=status).stdout
    assert ptwho("check", "--csv", status=status).stdout.startswith("name,status,detail,remedy")
