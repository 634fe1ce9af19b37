# SPDX-License-Identifier: MIT
"""A guest's idle loop, kernel threads, threads and cgroups, in made-up captures."""
import random
import re
import struct
from collections import Counter

import pytest

import made
from harness import ptwho, ptwho_json, ptwho_lines
from made import Recorder, Thread
from made_guests import (ESTIMATED, FORGET, GUEST_CGROUP, GUEST_SWITCH, LONG_MODE, SPACE, UNKNOWN,
                         Vm, guest_cgroup, guest_switch, space, thread)

MS = 10**6
VMM = Thread(30, "qemu", 0x30000)
A, B = 0x100000, 0x200000
IDLE, KWORKER = thread(0, 0, "swapper/0"), thread(0, 5, "kworker/0:1")
CRON, NGINX, WORKER = thread(A, 7, "cron"), thread(B, 8, "nginx"), thread(B, 8, "worker", tid=9)
MIXED = "idle+kernel"


class Guest:
    """It enters on cron's root at 1 ms, and leaves at 11 ms. Times are in ms."""

    def __init__(self, path):
        self.host, self.path = Recorder(), path
        self.host.start(VMM)
        self.vm = Vm(self.host, VMM, "web01")
        self.host.add(SPACE, 0, space(A, 7, "cron", VMM.pid))
        self.host.add(SPACE, 0, space(B, 8, "nginx", VMM.pid))
        self.load(1, A)

    def load(self, time, root):
        self.host.enter(int(time * MS), self.vm.vmcs, root)

    def switch(self, time, who, **options):
        self.host.add(GUEST_SWITCH, int(time * MS), guest_switch(VMM.pid, who, **options))

    def name_cgroup(self, time, number, path):
        self.host.add(GUEST_CGROUP, int(time * MS), guest_cgroup(VMM.pid, number, path))

    def finish(self):
        self.host.load(11 * MS, VMM.root)
        self.path.write_bytes(self.host.finish(12 * MS))
        return self.path

    def times(self, *fields, by="thread"):
        """By epochs, after a check that the ordered analysis has the same sums."""
        path, summed, ordered = self.finish(), Counter(), Counter()
        for row in ptwho_json("report", "--by", by, path)["rows"]:
            if row["where"] == "guest":
                summed[tuple(row[field] for field in fields)] += row["time"]
        for span in ptwho_lines("timeline", path):
            if span["where"] == "guest":
                ordered[tuple(span[field] for field in fields)] += span["end"] - span["start"]
        assert by != "thread" or summed == +ordered
        return {key: time / MS for key, time in summed.items()}


@pytest.fixture
def guest(tmp_path):
    return Guest(tmp_path / "capture")


def test_idle_kernel_threads_and_threads_are_cut_out(guest):
    for time, who in (0, CRON), (2, IDLE), (5, KWORKER), (7, NGINX), (8, WORKER), (10, IDLE):
        guest.switch(time, who)
    guest.load(7, B)
    assert guest.times("pid", "tid", "comm", "includes", "named_by") == {
        (7, 7, "cron", None, "agent"): 1, (0, 0, "swapper", None, "agent"): 4,
        (5, 5, "kworker/0:1", None, "agent"): 2, (8, 8, "nginx", None, "agent"): 1,
        (8, 9, "worker", None, "agent"): 2}
    tree = ptwho("report", guest.path).stdout
    assert "[kworker/0:1] (pid 5)" in tree and MIXED not in tree
    assert sum(row["time"] for row in ptwho_json("report", "--by", "process", guest.path)["rows"]
               if row["comm"] == "nginx") == 3 * MS


def test_the_earlier_thread_has_the_time_up_to_the_pip(guest):
    for time, who in (0, CRON), (2, IDLE), (4, NGINX), (7, CRON):
        guest.switch(time, who)
    guest.load(4.5, B)
    guest.load(7.25, A)
    assert guest.times("tid") == {(7,): 4.75, (0,): 2.5, (8,): 2.75}


def test_the_trace_is_believed_against_a_switch(guest):
    guest.switch(0, IDLE)
    guest.switch(0.5, CRON)
    guest.load(4, B)
    assert guest.times("pid", "tid") == {(7, 7): 3, (8, None): 7}


@pytest.mark.parametrize("command", [
    ["report"], ["report", "--by", "process"], ["report", "--by", "space", "--csv"],
    ["report", "--by", "thread", "--json"], ["timeline"], ["top", "--batch"],
    ["top", "--json"]], ids=" ".join)
def test_without_switches_the_row_says_what_it_includes(guest, command):
    lines = ptwho(*command, guest.finish()).stdout.splitlines()
    rows = [line for line in lines if "cron" in line]
    assert rows and all(MIXED in row for row in rows)


@pytest.mark.parametrize("how", ["dropped", "forgotten", "damaged"])
def test_a_thread_is_not_named_after_its_switches_are_lost(guest, how):
    guest.switch(0, CRON)
    guest.switch(2, KWORKER)
    if how == "dropped":
        guest.switch(4, KWORKER, flags=UNKNOWN)
    elif how == "forgotten":
        guest.host.add(FORGET, 4 * MS, struct.pack("<Q", VMM.pid))
    else:
        guest.host.add(made.SIDEBAND_LOST, 4 * MS,
                       struct.pack("<QQII", guest.host.zero + 4 * MS, 0, 0, 0))
    assert guest.times("tid", "includes") == {(7, None): 1, (5, None): 2, (None, MIXED): 7}


def test_a_row_is_marked_if_any_of_its_time_is(guest):
    guest.switch(2, CRON)
    assert guest.times("comm", "includes", by="process") == {("cron", MIXED): 10}


def test_samples_are_marked_and_hold_only_on_their_root(guest):
    idle_on_a = IDLE[:24] + struct.pack("<Q", A) + IDLE[32:]
    guest.switch(0, CRON, flags=ESTIMATED)
    guest.switch(3, idle_on_a, flags=ESTIMATED)
    guest.load(6, B)
    assert guest.times("pid", "owner_estimated") == {(7, True): 2, (0, True): 3, (8, True): 5}
    assert "cron (pid 7) (estimated)" in ptwho("report", guest.path).stdout


@pytest.mark.parametrize("flags, times", [(0, {(7,): 10}), (ESTIMATED, {(7,): 5, (0,): 5})],
                         ids=["switch", "sample"])
def test_only_a_switch_tells_who_runs_on_the_kernels_root(guest, flags, times):
    guest.host.add(SPACE, 0, space(0x300000, 0, "kernel", VMM.pid))
    guest.switch(0, CRON, flags=flags)
    guest.load(6, 0x300000)
    assert guest.times("pid") == times


def test_a_vcpu_is_known_by_its_apic_id(guest):
    guest.host.add(made.VCPU, 0, struct.pack(
        "<QQqQiiII16sII", guest.vm.vmcs, VMM.pid, 0, 2**48, VMM.pid, VMM.pid, 6, LONG_MODE,
        b"qemu", 2, 0))
    guest.switch(0, KWORKER, apic_id=6)
    guest.switch(0, IDLE, apic_id=8)
    assert guest.times("vcpu", "pid") == {(6, 0): 10}


def test_a_thread_has_the_guests_own_cgroup(guest):
    guest.name_cgroup(0, 1, "/system.slice/cron.service")
    guest.switch(0, CRON, cgroup=1)
    guest.name_cgroup(3, 1, "/batch.slice")
    guest.switch(4, CRON, cgroup=1)
    guest.finish()
    spans = ptwho_lines("timeline", "--vm", "web01", "--cgroup", "cron.service", guest.path)
    assert [(span["cgroup"], span["end"] - span["start"]) for span in spans] == [
        ("/system.slice/cron.service", 3 * MS)]


@pytest.mark.parametrize("command", [["timeline"], ["top", "--json"]])
def test_a_guest_cannot_put_itself_into_a_cgroup_of_the_host(guest, command):
    guest.name_cgroup(0, 1, "/machine.slice/other.scope")
    guest.switch(0, CRON, cgroup=1)
    command = [*command, "--cgroup", "other.scope", guest.finish()]
    assert "cron" not in ptwho(*command).stdout
    assert "cron" in ptwho(*command, "--vm", "web01").stdout


def test_a_guest_cannot_make_the_host_keep_any_number_of_paths(guest):
    for nth in range(5000):
        guest.name_cgroup(1 + nth / 1000, 1, f"/c{nth}")
        guest.switch(1 + nth / 1000, CRON, cgroup=1)
    spans = [span for span in ptwho_lines("timeline", guest.finish()) if span["comm"] == "cron"]
    assert 4000 < len({span["cgroup"] for span in spans}) <= 4097
    assert spans[-1]["cgroup"] is None


@pytest.mark.parametrize("seed", range(3))
def test_vcpus_that_move_between_cpus_have_the_time_of_the_script(tmp_path, seed):
    """Three vCPUs take turns on two CPUs over many epochs, and their guests switch at random."""
    dice, host, expected = random.Random(seed), Recorder(), Counter()
    vmms = [Thread(30 + nth, "qemu", 0x30000 + (nth << 16)) for nth in range(3)]
    for cpu in range(2):
        host.start(vmms[cpu], cpu)
    vms = [Vm(host, vmm, f"vm{vmm.pid}") for vmm in vmms]
    threads = {7: (CRON, A), 8: (NGINX, B), 9: (WORKER, B), 0: (IDLE, 0), 5: (KWORKER, 0)}
    running = {vm: [7, A] for vm in vms}
    for vm in vms:
        host.add(SPACE, 0, space(A, 7, "cron", vm.thread.pid))
        host.add(SPACE, 0, space(B, 8, "nginx", vm.thread.pid))
        host.add(GUEST_SWITCH, 0, guest_switch(vm.thread.pid, CRON))
    for start in range(MS, 600 * MS, 10 * MS):
        for cpu, vm in enumerate(dice.sample(vms, 2)):
            state, now, end = running[vm], start + 1000, start + 9 * MS
            host.run(start, vm.thread, cpu)
            host.enter(now, vm.vmcs, state[1], cpu)
            for time in [*sorted(dice.sample(range(now + 1, end), dice.randrange(6))), end]:
                expected[vm.thread.pid, state[0]] += time - now
                now = time
                if time == end:
                    break
                state[0] = dice.choice(list(threads))
                who, root = threads[state[0]]
                host.add(GUEST_SWITCH, time, guest_switch(vm.thread.pid, who))
                if root and root != state[1]:
                    state[1] = root
                    host.put(time, made.pip(root, guest=True), cpu)
            host.load(end, vm.thread.root, cpu)
            host.tick(end + 1000, cpu)
    path = tmp_path / "capture"
    path.write_bytes(host.finish(601 * MS))

    ordered = Counter()
    for span in ptwho_lines("timeline", path):
        if span["where"] == "guest":
            ordered[span["vm_pid"], span["tid"]] += span["end"] - span["start"]
    assert ordered == expected
    for count in 1, 3:
        rows = ptwho_json("report", "--by", "thread", "--threads", count, path)["rows"]
        assert {(row["vm_pid"], row["tid"]): row["time"] for row in rows
                if row["where"] == "guest"} == expected


def test_the_metrics_count_the_time_that_may_be_idle(guest, tmp_path):
    guest.switch(2, IDLE)
    file = tmp_path / "metrics.prom"
    ptwho("collect", "--replay", guest.finish(), "--set", f"metrics.file={file}")
    mixed = re.findall(r'^ptwho_process_mixed_seconds_total.*process="(\w+)"} (\S+)',
                       file.read_text(), re.M)
    assert mixed == [("cron", "0.001000000")]
