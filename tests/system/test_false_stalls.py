# SPDX-License-Identifier: MIT
"""What looks like a stall and is none, and stalls whose culprit is easy to mistake."""
import struct

import pytest

from harness import ptwho, ptwho_json
from made import IDLE, SIDEBAND_LOST, SWITCH, Recorder, Thread
from made_guests import MIGRATE, VCPU_STATE, Vm
from made_machine import BLOCKED, CGROUP, HLT, HOST_FLAGS, IO, PREEMPTED, SLEEPS, THROTTLE

MS = 10**6
WEB, BATCH = Thread(30, "qemu", 0x30000), Thread(40, "qemu", 0x40000)
CRON = Thread(21, "cron", 0x21000)


class Host(Recorder):
    """web01 has just left its guest on CPU 0, at 1 us."""

    def __init__(self, reason):
        super().__init__(flags=HOST_FLAGS)
        self.start(WEB)
        self.start(IDLE, cpu=1, root=0x1000)
        self.web = Vm(self, WEB, "web01")
        self.web.run(100, 999, 0x5000, reason)

    def hand_over(self, time, thread, leave=PREEMPTED, cgroup=0):
        self.add(SWITCH, time, thread.pack() + struct.pack("<IIQQ", leave, 0, 0, cgroup), 0,
                 self.threads[0].ids)
        self.threads[0] = thread
        if thread.root:
            self.load(time, thread.root)

    def resume(self, time, **options):
        self.hand_over(time, WEB, **options)
        self.web.run(time + 100, time + 200, 0x5000, HLT)

    def cgroup(self, time, number, parent, name):
        self.add(CGROUP, time, struct.pack("<QQQ256s", number, parent, 1, name))

    def stalls(self, end, *options):
        return ptwho_json("report", "--by", "stall", *options, "-", stdin=self.finish(end))["rows"]


def test_a_sleeping_vcpu_that_is_moved_stays_halted():
    host = Host(HLT)
    host.hand_over(2000, IDLE, SLEEPS)
    host.web.queue(3000, cpu=1, kind=MIGRATE)
    host.web.queue(200 * MS, kind=MIGRATE)
    host.web.queue(200 * MS + 1)
    host.resume(200 * MS + 200)
    assert host.stalls(201 * MS) == []


def test_a_halt_whose_exit_was_lost_is_no_stall():
    host = Host(IO)
    host.add(SIDEBAND_LOST, 3000, struct.pack("<QQ", host.zero + 1500, 1), 0)
    host.hand_over(4000, IDLE, SLEEPS)
    host.web.queue(5000)
    host.hand_over(6000, WEB)
    host.hand_over(7000, IDLE, SLEEPS)
    assert host.stalls(200 * MS) == []


@pytest.mark.parametrize("enters", [False, True])
def test_a_vcpu_that_is_preempted_after_a_halt_stalls_only_if_it_then_has_work(enters):
    host = Host(HLT)
    host.hand_over(2000, CRON)
    if enters:
        host.resume(50 * MS)
    assert [(row["exit"], row["woken"]) for row in host.stalls(51 * MS)] == [
        ("HLT", False)] * enters


def test_a_vm_that_is_paused_throughout_has_no_stall():
    host = Host(HLT)
    Vm(host, BATCH, "paused")
    host.add(VCPU_STATE, -1, struct.pack("<iIII", BATCH.pid, BLOCKED, 1, 0))
    assert host.stalls(200 * MS) == []


def test_a_window_inside_a_stall_shows_all_of_it(tmp_path):
    host = Host(IO)
    for time in range(10 * MS, 1500 * MS, 10 * MS):
        host.tick(time, 0)
        host.tick(time, 1)
    host.web.run(1500 * MS, 1501 * MS, 0x5000, HLT)
    (tmp_path / "capture").write_bytes(host.finish(1502 * MS, per_chunk=50))
    whole, part = (ptwho_json("report", "--by", "stall", *window, tmp_path / "capture")["rows"]
                   for window in ([], ["--from", "400ms", "--to", "500ms"]))
    assert [(row["kind"], row["partial"]) for row in whole] == [("host_time", False)]
    assert part == whole


@pytest.mark.parametrize("processes", [48, 3000])
def test_a_neighbour_with_many_processes_outweighs_one_bystander(processes):
    host, turn = Host(IO), 96 * MS // processes
    batch = Vm(host, BATCH, "batch")
    host.hand_over(2000, CRON)
    host.hand_over(4 * MS, BATCH)
    for nth in range(processes):
        batch.run(4 * MS + nth * turn + 10, 4 * MS + (nth + 1) * turn, nth + 1 << 12, IO)
    host.resume(100 * MS + 10)
    stall = host.stalls(101 * MS, "--vm", "web01")[0]
    assert stall["culprit"] == "the VM batch"
    assert sum(held["time"] for held in stall["held_by"] if held["vm"] == "batch") == 96 * MS + 10


def test_many_processes_of_one_name_on_the_host_are_one_culprit():
    host = Host(IO)
    host.hand_over(2000, CRON)
    for nth in range(4, 100, 2):
        host.hand_over(nth * MS, Thread(100 + nth, "cc1", nth << 20))
    host.resume(100 * MS)
    assert host.stalls(101 * MS)[0]["culprit"] == "processes named cc1"


def test_a_new_cgroup_does_not_inherit_the_throttle_of_one_with_its_path():
    host = Host(IO)
    host.cgroup(1100, 1, 0, b"")
    host.cgroup(1200, 2, 1, b"web.scope")
    host.add(THROTTLE, 1300, struct.pack("<QII", 2, 0, 1), 0)
    host.cgroup(1400, 3, 1, b"web.scope")
    host.hand_over(1500, CRON)
    host.hand_over(1600, WEB, cgroup=3)
    host.hand_over(1700, CRON)
    host.resume(50 * MS, cgroup=3)
    assert host.stalls(51 * MS)[0]["culprit"] == "cron (pid 21)"


def test_cgroups_are_named_down_to_the_64th_level():
    host = Host(IO)
    for number in range(1, 1000):
        host.cgroup(1000 + number, number, number - 1, b"a")
    host.hand_over(3000, CRON, cgroup=64)
    host.hand_over(4000, WEB, cgroup=999)
    done = ptwho("report", "--by", "cgroup", "--csv", "-", stdin=host.finish(5000))
    assert "/a" * 63 in done.stdout and "/a" * 64 not in done.stdout
