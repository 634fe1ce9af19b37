# SPDX-License-Identifier: MIT
"""`top` on a running host: tracing by itself, and attached to a collector that traces."""
import re

import pytest

from rig import rig

SCRIPT = """
ptwho top -n 1 2>out/no-module; echo $? >>out/no-module
modprobe ptwho
mkfifo ready
vmm -name guest=web01 --pin 1 --weights 3,1 --duration 0 --ready ready >/dev/null &
read -r vmm <ready

ptwho top -d 100ms -n 5 --json >out/own
ptwho top -d 300ms -n 1 --cpus 1 --json >out/one-cpu
tmux -u new-session -d -x 80 -y 24 'ptwho top -d 300ms; echo $? >out/quit'
until tmux -u capture-pane -p >out/screen && grep -q web01 out/screen; do sleep 0.2; done
tmux -u send-keys q
until test -s out/quit; do sleep 0.05; done

mkdir -p /run/ptwho
ptwho collect --set capture.enabled=no --set recorder.size=0 &
until test -S /run/ptwho/socket; do sleep 0.05; done
ptwho top -d 200ms -n 2 >out/service
ptwho top --trace -n 1 2>out/busy; echo $? >>out/busy
"""


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return rig.run("export LC_ALL=C.UTF-8\n" + SCRIPT, tmp_path_factory.mktemp("top"), status=None,
                   programs=["tmux"], copy=["/lib/terminfo", "/usr/lib/locale/C.utf8"])


def test_it_traces_by_itself_and_sees_the_guest_as_it_was_made(result):
    frames = result.json_lines("own")
    assert len(frames) == 5
    last = frames[-1]
    assert last["start"] == frames[-2]["end"] and last["unattributed"] == 0
    assert last["total"] == 2 * (last["end"] - last["start"])
    assert last["end"] - last["start"] == pytest.approx(100e6, rel=0.25)
    vm, = (row for row in last["rows"] if row["kind"] == "vm")
    assert vm["vm"] == "web01" and vm["exits"] > 0 and vm["time"] == last["cpus"][1]["guest"]
    heavy, light = (row["time"] for row in last["rows"]
                    if (row["kind"], row["where"]) == ("process", "guest"))
    assert heavy / light == pytest.approx(3, rel=0.2)


def test_it_traces_only_the_cpus_asked_for(result):
    assert [cpu["cpu"] for cpu in result.json("one-cpu")["cpus"]] == [1]


def test_its_screen(result):
    screen = result.text("screen")
    assert "(tracing)" in screen and re.search(r"1\[#{10}", screen) and "vCPU 0" in screen
    assert result.text("quit") == "0\n"


def test_it_prefers_the_service(result):
    assert result.text("service").count("(service)") == 2 and "VM web01" in result.text("service")


def test_obstacles_have_their_exit_statuses(result):
    assert result.text("no-module").endswith("\n4\n") and result.text("busy").endswith("\n6\n")
