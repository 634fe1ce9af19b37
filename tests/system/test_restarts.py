# SPDX-License-Identifier: MIT
"""Two recordings with a gap between them: which VMs are the same, and what the gap is called."""
import struct

import pytest

import made
import made_guests
from collecting import Collector, read_metrics
from harness import ptwho_json
from made import Recorder, Thread

SECOND = 10**9
VMM = Thread(100, "qemu", 0x10000)
UUID = "7a1c3f52-90de-4b6b-8d11-0c5e2f6a9b01"
HLT, HOST_EXITS = 12, 0x20


def recording(second, vm_id, vmm=VMM, vmcs=0x7000, offset=5, uuid="", boot=1, ends=False):
    """One VM, which runs nginx for 300 ns and exits once."""
    host = Recorder(zero=second * SECOND, boot=boot, date=(1_772_000_000 + second) * SECOND)
    vcpu = struct.pack("<QQqQiiII16s", vmcs, vm_id, offset, 1 << 48, vmm.pid, vmm.pid, 0,
                       made_guests.LONG_MODE, b"qemu")
    first = host.records[0]
    host.records[0] = first._replace(
        payload=bytes([first.payload[0] | HOST_EXITS]) + first.payload[1:])
    host.start(vmm)
    host.add(made_guests.VM, 1, struct.pack("<QiI64s40s", vm_id, vmm.pid, 0, b"web01",
                                            uuid.encode()))
    host.add(made.VCPU, 1, vcpu)
    host.add(made_guests.SPACE, 2, made_guests.space(0x20000, 7, "nginx", vm_id))
    host.enter(100, vmcs, 0x20000)
    host.load(400, vmm.root)
    host.add(made_guests.VM_EXIT, 401, struct.pack(
        "<QQIIIIII", vm_id, host.zero + 101, 0, HLT, 1, 0, 0, 0), 0, vmm.ids)
    if ends:
        host.add(made.VCPU_END, 500, vcpu)
    return host.finish(1000)


def folder_of(path, *recordings):
    (path := path / "recordings").mkdir()
    for nth, data in enumerate(recordings):
        (path / f"{nth}.ptwho").write_bytes(data)
    return path


def guests(path, by, *options):
    return [row for row in ptwho_json("report", "--by", by, *options, path)["rows"]
            if row["vm"] and row.get("where") != "host"]


def test_a_vm_that_outlives_its_recorders_is_one_row(tmp_path):
    folder = folder_of(tmp_path, recording(1, 11), recording(3, 12), recording(5, 13))
    assert [row["time"] for row in guests(folder, "vm")] == [900]
    assert [(row["comm"], row["time"]) for row in guests(folder, "process")] == [("nginx", 900)]
    assert [row["count"] for row in guests(folder, "exit")] == [3]


def test_a_table_names_its_processes_on_both_sides(tmp_path):
    folder = folder_of(tmp_path, recording(1, 11, uuid=UUID), recording(3, 12, uuid=UUID))
    (table := tmp_path / "table.csv").write_text("cr3,pid,name\n0x20000,1,listed\n")
    rows = guests(folder, "process", "--guest-table", f"{UUID.upper()}={table}")
    assert [(row["comm"], row["time"]) for row in rows] == [("listed", 600)]


def test_a_guest_that_rebooted_meanwhile_is_known_by_its_id(tmp_path):
    folder = folder_of(tmp_path, recording(1, 11, uuid=UUID), recording(3, 12, offset=9, uuid=UUID))
    assert [row["time"] for row in guests(folder, "vm")] == [600]


@pytest.mark.parametrize("first, second", [
    ({}, {"vmm": VMM._replace(born=2)}), ({}, {"vmm": VMM._replace(pid=101)}),
    ({}, {"vmcs": 0x8000}), ({}, {"offset": 9}), ({}, {"boot": 2}), ({"ends": True}, {}),
    ({"uuid": "1"}, {"uuid": "2"})], ids=str)
def test_two_vms_are_never_merged(tmp_path, first, second):
    folder = folder_of(tmp_path, recording(1, 11, **first), recording(3, 12, **second))
    assert [row["time"] for row in guests(folder, "vm")] == [300, 300]


def test_an_older_vm_is_not_taken_for_the_one_that_followed_it(tmp_path):
    folder = folder_of(tmp_path, recording(1, 12, uuid=UUID), recording(3, 11, offset=9, uuid=UUID))
    assert [row["time"] for row in guests(folder, "vm")] == [300, 300]


def gaps(path):
    losses = ptwho_json("report", "--strict", path)["losses"]
    return {cause: loss["time"] for cause, loss in losses.items() if loss["time"]}


@pytest.mark.parametrize("boot, cause", [(1, "not_recording"), (2, "offline")])
def test_the_gap_is_offline_only_if_the_host_was_down(tmp_path, boot, cause):
    folder = folder_of(tmp_path, recording(1, 11), recording(3, 12, boot=boot))
    assert gaps(folder) == {cause: 2 * SECOND - 1000}


def test_a_cpu_that_was_unplugged_before_the_gap_stays_offline(tmp_path):
    before, after = Recorder(zero=SECOND), Recorder(zero=10 * SECOND)
    for cpu in (0, 1):
        before.start(made.IDLE, cpu, root=0x1000)
        after.start(made.IDLE, cpu, root=0x1000)
    before.tick(SECOND, 1, made.STOP)
    del before.streams[1]
    folder = folder_of(tmp_path, before.finish(5 * SECOND), after.finish(SECOND))
    assert gaps(folder) == {"not_recording": 4 * SECOND, "offline": 8 * SECOND}


def test_the_service_counts_the_gap(tmp_path):
    (path := tmp_path / "both.ptwho").write_bytes(recording(1, 11) + recording(3, 12))
    with Collector(tmp_path, path) as collector:
        assert collector.process.wait() == 0
    metrics = read_metrics(collector.metrics_file)
    assert metrics["lost_seconds_total", "not_recording"] == 2 * SECOND - 1000
    assert not metrics.get(("lost_seconds_total", "offline"))
