# SPDX-License-Identifier: MIT
"""`report --by vcpu` and `--by exit` on made-up captures, whose right answers are exact."""
import csv
import random
import re
import struct
import subprocess

import pytest

from harness import ptwho, ptwho_json
from made import IDLE, SIDEBAND_LOST, SWITCH, Recorder, Thread
from made_guests import MIGRATE, SPACE, VCPU_STATE, Vm, space

WEB, BATCH = Thread(30, "qemu", 0x30000), Thread(40, "qemu", 0x40000)
MAKE = Thread(50, "make", 0x50000)
A, B = 0x100000, 0x200000
CPUID, HLT, IO = 10, 12, 30
HALTED = 3
HOST_EXITS = 0x20


def recorder(*threads):
    host = Recorder()
    first = host.records[0]
    host.records[0] = first._replace(
        payload=bytes([first.payload[0] | HOST_EXITS]) + first.payload[1:])
    for cpu, thread in enumerate(threads):
        host.start(thread, cpu)
    return host


def sleep(host, time, successor):
    host.add(SWITCH, time, successor.pack() + struct.pack("<II", 1, 0), 0, host.threads[0].ids)
    host.threads[0] = successor
    if successor.root:
        host.load(time, successor.root)


def save(host, folder, end=10_000):
    (folder / "capture").write_bytes(host.finish(end))
    return folder / "capture"


@pytest.fixture
def story(tmp_path):
    host = recorder(WEB, MAKE)
    web, batch = Vm(host, WEB, "web01"), Vm(host, BATCH, "batch")
    host.add(VCPU_STATE, -1, struct.pack("<iIII", BATCH.pid, HALTED, 0, 0))
    host.add(SPACE, 1, space(A, 7, "nginx", vm=WEB.pid))
    web.run(100, 1000, A, IO)
    batch.queue(1050)
    sleep(host, 1100, BATCH)  # blocked
    web.queue(1500)
    batch.run(1200, 3000, A, HLT)
    sleep(host, 3100, WEB)
    web.run(3200, 4000, B, HLT)
    sleep(host, 4100, IDLE)
    web.queue(7000)
    web.queue(7200, cpu=1, kind=MIGRATE)
    host.run(8000, WEB, cpu=1)
    web.run(8100, 9000, A, IO, cpu=1)
    return save(host, tmp_path)


def vcpus(*arguments):
    rows = ptwho_json("report", "--by", "vcpu", *arguments)["rows"]
    return {row["vm"]: row for row in rows if row["vm"]}


def parts(row):
    return [row[key] for key in ("time", "host_time", "halted", "blocked", "steal")]


def holders(row):
    return [(holder["vm"] or holder["comm"], holder["time"]) for holder in row["held_by"]]


def test_a_vcpus_time_is_all_accounted_for(story):
    rows = vcpus(story)
    assert parts(rows["web01"]) == [2600, 1500, 2900, 400, 2600]
    assert parts(rows["batch"]) == [1800, 200, 7950, 0, 50]
    assert holders(rows["web01"]) == [("batch", 1600), ("make", 800), ("swapper", 200)]
    assert holders(rows["batch"]) == [("web01", 50)]


def test_waits_are_selected_too(story):
    rows = vcpus("--vm", "web01", "--from", "2us", "--to", "7500ns", story)
    assert list(rows) == ["web01"]
    assert parts(rows["web01"]) == [800, 200, 2900, 0, 1600]
    assert holders(vcpus("--cpus", "1", story)["web01"]) == [("make", 800)]


def test_people_and_spreadsheets_get_the_holder(story):
    assert "web01 vCPU 0  batch vCPU 0" in ptwho("report", "--by", "vcpu", story).stdout
    rows = csv.DictReader(ptwho("report", "--by", "vcpu", "--csv", story).stdout.splitlines())
    assert ("web01", "2600", "batch vCPU 0", "1600") in [
        (row["vm"], row["steal"], row["held_by"], row["held_time"]) for row in rows]


def test_waits_are_as_long_as_the_scheduler_says(tmp_path):
    def switch(time, thread, leave, delay):
        host.add(SWITCH, time, thread.pack() + struct.pack("<IIQ", leave, 2, delay), 0,
                 host.threads[0].ids)
        host.threads[0] = thread
        host.load(time, thread.root)

    host = recorder(BATCH)
    web, batch = Vm(host, WEB, "web01"), Vm(host, BATCH, "batch")
    host.add(VCPU_STATE, -1, struct.pack("<iIII", WEB.pid, HALTED, 0, 0))
    web.queue(1000)
    batch.run(100, 1100, A, IO)
    switch(1300, WEB, leave=0, delay=20)
    switch(5000, BATCH, leave=1, delay=3980)
    rows = vcpus(save(host, tmp_path))
    assert parts(rows["web01"]) == [0, 3700, 6280, 0, 20]
    assert holders(rows["web01"]) == [("batch", 20)]
    assert (rows["batch"]["steal"], holders(rows["batch"])) == (3980, [("web01", 3980)])


def test_a_vcpu_that_sleeps_throughout_has_a_row(tmp_path):
    host = recorder(MAKE)
    Vm(host, WEB, "web01")
    host.add(VCPU_STATE, -1, struct.pack("<iIII", WEB.pid, HALTED, 0, 0))
    assert parts(vcpus(save(host, tmp_path))["web01"]) == [0, 0, 10_000, 0, 0]


@pytest.mark.parametrize("how", ["lost sideband", "an untraced CPU"])
def test_steal_is_not_guessed(tmp_path, how):
    host = recorder(WEB)
    web = Vm(host, WEB, "web01")
    host.run(1000, MAKE)
    if how == "lost sideband":
        host.add(SIDEBAND_LOST, 5000, struct.pack("<QQ", host.zero + 3000, 1))
    else:
        web.queue(3000, cpu=5, kind=MIGRATE)
    assert vcpus(save(host, tmp_path))["web01"]["steal"] == 2000


def test_a_capture_without_exits_says_so(tmp_path):
    host = Recorder()
    host.start(WEB)
    Vm(host, WEB, "web01").run(100, 200, A, IO)
    assert vcpus(save(host, tmp_path))["web01"]["steal"] is None
    assert "does not say why" in ptwho("report", "--by", "exit", tmp_path / "capture",
                                       status=1).stderr


def exits(by, *arguments, keys=("vm", "reason", "count", "time")):
    rows = ptwho_json("report", "--by", by, *arguments)["rows"]
    return [tuple(row[key] for key in keys) for row in rows]


def test_exits_by_reason_and_by_process(story):
    assert exits("exit", story) == [
        ("web01", "IO_INSTRUCTION", 2, 2200), ("batch", "HLT", 1, None), ("web01", "HLT", 1, 4100)]
    assert exits("exit,process", "--vm", "web01", story, keys=("comm", "cr3", "count")) == [
        ("nginx", None, 2), (None, hex(B), 1)]
    assert exits("exit", "--comm", "nginx", "--to", "5us", story) == [
        ("web01", "IO_INSTRUCTION", 1, 2200)]


def test_percentiles_are_within_their_bound(tmp_path):
    host, dice, now = recorder(WEB), random.Random(5), 100
    web = Vm(host, WEB, "web01")
    gaps = [int(dice.lognormvariate(8, 1.5)) + 2 for _ in range(1000)]
    for gap in [*gaps, 0]:
        web.run(now, now + 50, A, CPUID)
        now += 50 + gap
    (total, median, p99, most), = exits("exit", save(host, tmp_path, now + 100),
                                        keys=("time", "median", "p99", "max"))
    gaps.sort()
    assert (total, most) == (sum(gaps), gaps[-1])
    assert (median, p99) == pytest.approx((gaps[499], gaps[989]), rel=0.016)


def test_exit_reasons_have_the_kernels_names_and_newer_ones(tmp_path):
    expanded = subprocess.check_output(["cc", "-E", "-P", "-include", "asm/vmx.h", "-"],
                                       input="VMX_EXIT_REASONS", text=True)
    names = {int(number): name for number, name in re.findall(r'(\d+), "(\w+)"', expanded)}
    assert names[CPUID] == "CPUID"
    names |= {76: "SEAMCALL", 77: "TDCALL", 84: "MSR_READ_IMM", 85: "MSR_WRITE_IMM", 35: "0x23"}
    host, now = recorder(WEB), 100
    web = Vm(host, WEB, "web01")
    # Each reason's count tells its number.
    for number in names:
        for _ in range(number + 1):
            web.run(now, now + 5, A, number)
            now += 10
    rows = ptwho_json("report", "--by", "exit", save(host, tmp_path, now))["rows"]
    assert {row["count"] - 1: row["reason"] for row in rows} == names


def test_dropped_exits_are_counted_and_spoil_no_time(tmp_path):
    host = recorder(WEB)
    web = Vm(host, WEB, "web01")
    web.run(100, 200, A, CPUID)
    web.run(5000, 5100, A, 999, dropped=40)
    path = save(host, tmp_path)
    assert exits("exit", path) == [
        ("web01", None, 40, None), ("web01", "CPUID", 1, None), ("web01", "0x3e7", 1, None)]
    assert "40 exits came too fast" in ptwho("report", "--by", "exit", "--strict", path,
                                             status=1).stderr


@pytest.fixture
def namesakes(tmp_path):
    """Two VMs called web01 keep each other waiting."""
    host = recorder(WEB)
    first, second = Vm(host, WEB, "web01"), Vm(host, BATCH, "web01")
    second.queue(50)
    first.run(100, 200_000, A, IO)
    host.run(200_100, BATCH)
    second.run(200_200, 400_000, A, IO)
    host.run(400_100, WEB)
    first.run(400_200, 500_000, A, IO)
    return save(host, tmp_path, end=600_000)


@pytest.mark.parametrize("command, form", [
    ("report", "VM web01 (pid {})"), ("report --by vcpu", "web01[{}] vCPU 0"),
    ("report --by stall --min 100us", "web01[{}] vCPU 0"), ("timeline", "web01 {} 0"),
    ("report --by exit", "web01 {}"), ("report --by process", "web01 {}")])
def test_vms_of_one_name_are_told_apart(namesakes, command, form):
    text = " ".join(ptwho(*command.split(), namesakes).stdout.split())
    assert form.format(WEB.pid) in text and form.format(BATCH.pid) in text
    assert "web01 vCPU" not in text


@pytest.mark.parametrize("command, forms", [
    ("export --format perfetto -o", ["VM web01 (pid {})", "web01[{}]: CR3"]),
    ("report --html", ["VM web01 (pid {})", '"label":"web01[{}]"'])])
def test_vms_of_one_name_are_told_apart_in_viewers(namesakes, tmp_path, command, forms):
    ptwho(*command.split(), tmp_path / "out", namesakes)
    for form in forms:
        for vmm in (WEB, BATCH):
            assert form.format(vmm.pid).encode() in (tmp_path / "out").read_bytes()
