# SPDX-License-Identifier: MIT
"""Exits, steal and stalls from the tracepoints in a made perf.data."""
import random
import subprocess

import pytest

from harness import BUILD, ptwho, ptwho_json
from made import pip, vmcs
from made_perf import ZERO, PerfWithTracepoints

US = 1000
INTERRUPT, CPUID, HLT = 1, 10, 12
KVM = ["kvm_entry", "kvm_exit"]


def recording(names, **options):
    """A vCPU is preempted for 3 ms. Then it halts for 4 ms, and waits for 2 ms after its wake."""
    host = PerfWithTracepoints(names, **options)

    def in_guest(start, end, reason):
        host.hit(start * US, "kvm_entry")
        host.put(start * US, vmcs(0x1000) + pip(0x5000, guest=True))
        host.put(end * US, pip(0x30000))
        host.hit(end * US, "kvm_exit", exit_reason=reason, isa=1)

    for pid, tid, comm in (30, 30, "qemu"), (30, 31, "CPU 0/KVM"), (40, 40, "backup"):
        host.name(None, pid, comm, tid)
    host.start(0, 40, 0x40000)
    host.run(100 * US, 30, 0x30000, tid=31)
    in_guest(200, 500, CPUID)
    in_guest(510, 900, INTERRUPT)
    host.run(1000 * US, 40, 0x40000, preempts=True)
    host.run(4000 * US, 30, 0x30000, tid=31)
    in_guest(4100, 4900, HLT)
    host.run(5000 * US, 40, 0x40000)
    host.hit((9000 if "sched_wakeup" not in names else 8900) * US, "sched_waking", pid=31)
    host.hit(9000 * US, "sched_wakeup", pid=31, prio=120)
    host.run(11000 * US, 30, 0x30000, tid=31)
    in_guest(11100, 11900, HLT)
    return host


def rows(host, by, *options):
    return ptwho_json("report", "--strict", "--by", by, *options, "-", stdin=host.pipe())["rows"]


@pytest.mark.parametrize("wakes", [["sched_wakeup"], ["sched_waking"],
                                   ["sched_waking", "sched_wakeup"]])
def test_steal_and_stalls_are_those_of_the_story(wakes):
    host = recording(KVM + wakes).finish(12000 * US)
    (vcpu,) = [row for row in rows(host, "vcpu") if row["vm"]]
    assert (vcpu["steal"], vcpu["halted"], vcpu["blocked"]) == (5000 * US, 4000 * US, 0)
    assert [(holder["comm"], holder["time"]) for holder in vcpu["held_by"]] == [
        ("backup", 5000 * US)]
    assert [(row["start"] - ZERO, row["time"], row["steal"]) for row in rows(host, "stall")] == [
        (900 * US, 3200 * US, 3000 * US), (9000 * US, 2100 * US, 2000 * US)]


def test_a_waking_just_before_the_sleep_makes_that_a_wait():
    host = recording(KVM + ["sched_waking"])
    host.hit(11990 * US, "sched_waking", pid=31)
    host.run(12000 * US, 40, 0x40000)
    host.run(13000 * US, 30, 0x30000, tid=31)
    (vcpu,) = [row for row in rows(host.finish(14000 * US), "vcpu") if row["vm"]]
    assert (vcpu["steal"], vcpu["halted"]) == (6000 * US, 4000 * US)


def test_exits_need_no_wakes_but_steal_and_stalls_do():
    host = recording(KVM).finish(12000 * US)
    assert {row["reason"]: (row["count"], row["time"]) for row in rows(host, "exit")} == {
        "CPUID": (1, 10 * US), "EXTERNAL_INTERRUPT": (1, 3200 * US), "HLT": (2, 6200 * US)}
    assert [row["steal"] for row in rows(host, "vcpu") if row["vm"]] == [None]
    assert "sched:sched_wakeup" in ptwho("report", "--by", "stall", "-", stdin=host.pipe(),
                                         status=1).stderr


def test_tracepoints_that_were_only_sampled_are_not_counted():
    host = recording(KVM + ["sched_wakeup"], period=10).finish(12000 * US)
    assert "kvm:kvm_exit" in ptwho("report", "--by", "exit", "-", stdin=host.pipe(),
                                   status=1).stderr


def test_no_damage_to_samples_or_formats_crashes_the_reader():
    dice, statuses = random.Random(3), set()
    whole = recording(KVM + ["sched_waking"]).finish(12000 * US).pipe()
    for _ in range(100):
        data = bytearray(whole)
        for _ in range(dice.randint(1, 6)):
            data[dice.randrange(8, len(data))] = dice.choice([0, 255, dice.randrange(256)])
        statuses.add(subprocess.run(
            [BUILD / "ptwho", "report", "--by", dice.choice(["vcpu", "exit", "stall"]), "-"],
            input=data, timeout=60, capture_output=True).returncode)
    assert statuses == {0, 1}


def test_stalls_are_measured_and_shown_in_time_and_not_in_ticks():
    """At 250 MHz the same ticks last four times as long."""
    host = recording(KVM + ["sched_wakeup"], tick_ns=4).finish(12000 * US)
    assert [row["time"] for row in rows(host, "stall", "--min", "10ms")] == [3200 * US]
    for command in (["report", "--by", "stall"], ["report", "--html", "-"], ["top", "--batch"]):
        assert "12.80 ms" in ptwho(*command, "-", stdin=host.pipe()).stdout
