# SPDX-License-Identifier: MIT
"""Snapshots that carry code, decoded on this machine, which has neither the kernel nor the
programs. Only CPU 1 is traced, since a recorder that traces its own branches never catches up."""
import re

import pytest

from folded import folded
from harness import ptwho_json
from rig import service
from rig.service import BOOT

pytestmark = pytest.mark.slow

SCRIPT = BOOT + """
set -e
units=/etc/systemd/system/ptwho.service.d
mkdir -p $units /home/user
cp /usr/bin/spin /home/user/spin
printf '[Service]\\nCPUAffinity=0\\nWatchdogSec=0\\n' >$units/rig.conf
cat >/etc/ptwho/ptwho.conf <<END
[trace]
mode = branches
cpus = 1
[capture]
enabled = no
keep-free = 0
[recorder]
code = all
[trigger]
stall = 15ms
after = 0
END
taskset -p 1 $$
logged() { until grep -q "$1" out/journal; do sleep 0.2; done; }

systemctl start ptwho
ptwho snapshot
logged 'needs the drop-in'
systemctl stop ptwho
cp out/journal out/without

# KVM patches the kernel as a VM starts, so the VM is older than the trace.
mkfifo ready
vmm -name guest=web01 --pin 1 --duration 0 --halt 2000 --ready ready >/dev/null &
read -r _ <ready
cp /usr/share/ptwho/code.conf $units
systemctl daemon-reload
systemctl start ptwho
taskset 2 chrt -f 50 /home/user/spin --name hog --duration 25 >/dev/null
logged 'stall trigger'
cp $(sed -n 's|.*stall trigger.*: \\(/var/[^"]*\\)".*|\\1|p' out/journal | head -1) out/stall.ptwho
systemctl stop ptwho
kill $!

ptwho record --overwrite --mode branches --cpus 1 --trigger request --code user \\
    -o out/last.ptwho -- taskset 2 spin --name hog --duration 2 >/dev/null
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    service.install(root)
    return service.run(SCRIPT, tmp_path_factory.mktemp("service"), root, programs=["chrt"])


def test_a_stalls_culprit_is_seen_down_to_the_function(run):
    path = run.out / "stall.ptwho"
    stall = ptwho_json("report", "--by", "stall", "--strict", path)["rows"][0]
    assert stall["vm"] == "web01" and stall["held_by"][0]["comm"] == "hog"

    window = "--from", stall["start"], "--to", stall["end"], "--cpus", 1
    rows = ptwho_json("report", "--by", "function", *window, path)["rows"]
    assert (rows[0]["comm"], rows[0]["function"]) == ("hog", "spin_until")
    assert {"/home/user/spin", "[kernel]"} <= {row["file"] for row in rows if row["instructions"]}
    assert not [row for row in rows if row["comm"] == "hog" and row["function"] == "[no image]"]
    assert any(re.match("hog;.*;main;", stack) for stack in folded(*window, path))


def test_without_the_drop_in_the_log_asks_for_it(run):
    assert "cannot save the kernel's code" in run.text("without")
    assert "cannot save" not in run.text("journal").removeprefix(run.text("without"))


def test_record_with_a_trigger_saves_code_too(run):
    rows = ptwho_json("report", "--by", "function", "--comm", "hog", run.out / "last.ptwho")["rows"]
    assert any(row["file"] == "/usr/bin/spin" and row["instructions"] for row in rows)
