# SPDX-License-Identifier: MIT
"""--vm, --pid, --comm and --cpus."""
import pytest

from harness import ptwho, ptwho_json, ptwho_lines
from made import RING_FULL, Recorder, Thread

QEMU, VCPU = Thread(30, "qemu", 0x30000), Thread(30, "qemu", 0x30000, tid=31)
LONG = Thread(20, "systemd-journal", 0x20000)


@pytest.fixture(scope="module")
def capture():
    host = Recorder()
    host.start(QEMU, cpu=0)
    host.start(LONG, cpu=1)
    host.run(100, VCPU)
    host.vcpu(0, 0x77000, VCPU)
    host.enter(120, 0x77000, 0x1000)
    host.load(420, QEMU.root)
    host.run(424, LONG._replace(tid=21, comm="worker"))
    host.put(900, b"", cpu=1)
    host.tick(950, cpu=1, gap=RING_FULL)
    return host.finish(1000)


@pytest.mark.parametrize("options, time, unattributed", [
    (["--vm", "30"], 424, 50),
    (["--vm", "qe*", "--vm", "none"], 424, 50),
    (["--pid", "30"], 124, 50),
    (["--pid", "21,31"], 600, 50),
    (["--comm", "systemd-journald"], 1526, 50),
    (["--comm", "work?r", "--cpus", "0"], 576, 0),
    (["--cpus", "1", "--from", "800ns"], 150, 50),
    (["--vm", "30", "--to", "200ns"], 200, 0),
])
def test_only_the_selected_time_is_counted(capture, options, time, unattributed):
    report = ptwho_json("report", *options, "-", stdin=capture)
    assert sum(row["selected"] for row in report["rows"]) == report["selected"] == time
    assert report["unattributed"] == unattributed
    spans = ptwho_lines("timeline", *options, "-", stdin=capture)
    assert sum(span["end"] - span["start"] for span in spans if not span["cause"]) == time


def test_a_selection_that_matches_nothing_says_so(capture):
    done = ptwho("report", "--csv", "--vm", "web01", "-", stdin=capture)
    assert "matches the selection" in done.stderr
    assert done.stdout.startswith("where,cr3,") and done.stdout.count("\n") == 1


@pytest.mark.parametrize("command, option, value", [
    (["report"], "--vm", "web01"), (["info"], "--vm", "web*"), (["events"], "--vm", "31"),
    (["report"], "--guest-table", "web01={}/table"),
    (["export", "--format", "perfetto", "-o", "{}/out"], "--guest-root", "web01={}"),
])
def test_a_name_that_no_vm_has_is_told_with_those_that_exist(capture, tmp_path, command, option,
                                                             value):
    (tmp_path / "table").write_text("cr3,pid,name\n0x1000,1,init\n")
    name, _, rest = value.partition("=")

    def warnings(vm):
        words = [word.format(tmp_path) for word in (*command, option, vm + f"={rest}" * bool(rest))]
        return [line for line in ptwho(*words, "--vm", "qemu-30", "-", stdin=capture).stderr
                .splitlines() if "no VM" in line]

    said, = warnings(name)
    assert f"'{name}'" in said and said.endswith("the VMs are qemu-30")
    assert not warnings("qemu-30")


@pytest.mark.parametrize("options, roots", [
    (["--vm", "30"], ["0x30000", "0x30000", "0x1000", "0x30000"]),
    (["--pid", "21"], ["0x20000"]),
    (["--cpus", "0", "--from", "120ns", "--to", "424ns"], ["0x1000", "0x30000"]),
])
def test_packets_and_info_take_the_selected_bytes(capture, options, roots):
    packets = ptwho_lines("packets", *options, "-", stdin=capture)
    assert [packet["cr3"] for packet in packets if packet["kind"] == "pip"] == roots
    counts = ptwho_json("packets", "--count", *options, "-", stdin=capture)["packets"]
    assert counts["pip"] == len(roots)
    assert ptwho_json("info", *options, "-", stdin=capture)["trace_bytes"] == sum(
        packet["size"] for packet in packets)
