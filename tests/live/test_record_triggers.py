# SPDX-License-Identifier: MIT
"""`record --overwrite --trigger` on a real kernel. test_service.py has the service's trigger."""
import re

import pytest

from harness import ptwho_json, ptwho_lines
from rig.steps import Steps

SCRIPT = """
modprobe ptwho
cat >work <<'END'
said() { until grep -q "$1" out/marks.err; do sleep 0.05; done; }
spawn --prefix before 1
mark-trigger >out/pid
spawn --prefix after 1
said 'marker trigger'
mark-trigger
kill -USR1 $PPID
said 'to out/marks.3'
END
echo precious >out/marks.1
step marks ptwho record --overwrite --ptwrite --trigger marker --trigger after=200ms \\
    -o out/marks -- sh -e work

cat >work <<'END'
kill -USR1 $PPID
until grep -q 'request trigger' out/loss.err; do sleep 0.05; done
kill -USR1 $PPID
until grep -q SIGUSR1 out/loss.err; do sleep 0.05; done
kill -STOP $PPID
spawn --work 0 15
kill -CONT $PPID
END
step loss ptwho record --overwrite --sideband-size 4K --trigger loss --trigger request \\
    --trigger after=0 --strict -o out/loss -- sh -e work

cat >work <<'END'
mkfifo ready
vmm -name guest=web01 --pin 1 --duration 0 --ready ready &
read -r _ <ready
sleep 0.05
taskset 2 chrt -f 50 spin --name hog --duration 80
sleep 0.05
kill $!
wait $!
END
step stall ptwho record --overwrite --trigger stall=60ms -o out/stall -- sh -e work
"""


@pytest.fixture(scope="module")
def steps(tmp_path_factory):
    return Steps(SCRIPT, tmp_path_factory.mktemp("triggers"), cpu="sapphire-rapids",
                 programs=["chrt"])


def names(path):
    return {span["comm"] for span in ptwho_lines("timeline", "--strict", path)}


def test_a_marker_names_its_process_and_its_snapshot_holds_both_sides(steps):
    pid = int(steps.result.text("pid"))
    line, = re.findall("marker trigger.*", steps.expect("marks", 0).stderr)
    assert f"marker {pid} came from mark-trigger (pid {pid}) on the host" in line
    assert line.endswith(": out/marks.2") and steps.result.text("marks.1") == "precious\n"
    assert {"before0", "mark-trigger", "after0"} <= names(steps.out / "marks.2")


def test_sigusr1_and_the_end_write_as_without_triggers(steps):
    steps.expect("marks", 0, "to out/marks.3: the last", "to out/marks: the last")
    ends = [ptwho_json("report", steps.out / name)["end"]
            for name in ("marks.2", "marks.3", "marks")]
    assert ends == sorted(ends) and "before0" in names(steps.out / "marks")


def test_a_request_and_dropped_sideband_each_get_a_snapshot(steps):
    said = steps.expect("loss", 1, "request trigger", "--strict is set").stderr
    path = re.search("loss trigger: .* with the cause sideband; .*: out/(.*)", said)[1]
    assert ptwho_json("report", steps.out / path)["losses"]["sideband"]["time"]
    assert sorted(file.name for file in steps.out.glob("loss.[0-9]")) == ["loss.1", "loss.2"]


def test_sigusr1_in_the_cool_down_says_that_it_is_skipped(steps):
    steps.expect("loss", 1, "SIGUSR1 is skipped: the last request is still in its cool-down")


def test_a_stall_is_saved_even_if_the_recording_ends_just_after_it(steps):
    steps.expect("stall", 0, "stall trigger: web01 vCPU 0 stalled for", "hog (pid", ": out/stall.1")
    stall = ptwho_json("report", "--by", "stall", steps.out / "stall.1")["rows"][0]
    assert stall["time"] > 60e6 and stall["held_by"][0]["comm"] == "hog"
