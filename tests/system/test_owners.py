# SPDX-License-Identifier: MIT
"""How the trace and the sideband together name each span."""
import random
import struct

import pytest

import made
from harness import ptwho, ptwho_json, ptwho_lines
from made import IDLE, Recorder, Thread

VMCS = 0x77000
SH, DB = Thread(10, "sh", 0x10000), Thread(20, "db", 0x20000)
QEMU = Thread(30, "qemu", 0x30000)


def story(host, end, fields=("comm",)):
    """Each span's fields, or its cause if it is unknown, and its end."""
    return [(*([span["cause"]] if span["cause"] else (span[field] for field in fields)),
             span["end"] - host.zero)
            for span in ptwho_lines("timeline", "-", stdin=host.finish(end))]


@pytest.mark.parametrize("skew", [-30, 0, 30])
def test_a_switch_takes_effect_at_its_pip(skew):
    host = Recorder()
    host.start(SH)
    host.switch(100 + skew, DB)
    host.load(100, DB.root)
    assert story(host, 200, ("tid",)) == [(10, 100), (20, 200)]


def test_kernel_threads_and_idle_keep_the_last_root():
    host = Recorder()
    host.start(SH)
    host.run(100, Thread(5, "kworker"))
    host.run(200, IDLE)
    host.run(300, SH)
    assert story(host, 400, ("comm", "cr3", "lazy")) == [
        ("sh", "0x10000", False, 100), ("kworker", "0x10000", True, 200),
        ("swapper", "0x10000", True, 300), ("sh", "0x10000", False, 400)]


def test_a_vfork_child_execs_out_of_its_parents_space():
    host, child, ls = Recorder(), SH._replace(pid=11), Thread(11, "ls", 0x50000)
    host.start(SH)
    host.run(100, child)
    host.add(made.EXEC_BEGIN, 150, ls._replace(comm="sh").pack(), cpu=0)
    host.load(200, ls.root)
    host.add(made.EXEC, 250, ls.pack(), cpu=0)
    assert story(host, 300, ("pid", "comm", "cr3")) == [
        (10, "sh", "0x10000", 100), (11, "sh", "0x10000", 200), (11, "ls", "0x50000", 300)]


def test_a_pid_and_its_root_may_be_used_again():
    host = Recorder()
    host.start(SH)
    host.run(100, DB)
    host.run(200, SH._replace(born=2))
    rows = ptwho_json("report", "--by", "process", "-", stdin=host.finish(500))["rows"]
    assert [(row["pid"], row["time"]) for row in rows] == [(10, 300), (10, 100), (20, 100)]


def test_a_vmcs_page_goes_to_the_next_vm():
    host, other = Recorder(), Thread(40, "crosvm", 0x40000)
    host.start(QEMU)
    for time, vmm in (100, QEMU), (500, other):
        host.run(time - 50, vmm)
        host.vcpu(time + 5, VMCS, vmm)  # after the entry, as skew may have it
        host.enter(time, VMCS, 0x1000)
        host.load(time + 100, vmm.root)
        host.vcpu(time + 200, VMCS, vmm, kind=made.VCPU_END)
    host.enter(800, VMCS, 0x1000)
    host.load(850, other.root)
    rows = ptwho_json("report", "--by", "vm", "-", stdin=host.finish(900))["rows"]
    assert [(row["vm_pid"], row["time"]) for row in rows if row["where"] == "guest"] == [
        (30, 100), (40, 100), (None, 50)]


def test_lost_sideband_makes_the_host_unknown_but_not_the_guest():
    host = Recorder()
    host.start(QEMU)
    host.vcpu(1, VMCS, QEMU)
    host.enter(200, VMCS, 0x1000)
    host.load(300, QEMU.root)
    host.load(350, DB.root)
    host.add(made.SIDEBAND_LOST, 400, struct.pack("<QQ", host.zero + 100, 3))
    host.add(made.THREAD, 410, DB.pack(running=True), cpu=0)
    assert story(host, 500, ("where", "pid")) == [
        ("host", 30, 100), ("sideband", 200), ("guest", None, 300), ("sideband", 350),
        ("sideband", 400), ("host", 20, 500)]


def test_a_full_ring_is_unknown_from_the_last_packet_to_the_next_psb():
    host = Recorder()
    host.start(SH)
    host.run(100, DB)
    host.put(150, made.pip(0x99000)[:5])
    host.switch(500, SH)
    host.streams[0]["context"] = made.pip(SH.root)
    host.tick(1000, gap=made.RING_FULL)
    assert story(host, 1200) == [("sh", 100), ("db", 150), ("ring_full", 1000), ("sh", 1200)]


def test_a_cpu_goes_offline_and_comes_back():
    host = Recorder()
    host.start(SH)
    host.tick(100, kind=made.STOP)
    host.tick(700, kind=made.START)
    assert story(host, 800) == [("sh", 100), ("offline", 700), ("sh", 800)]


def random_host(seed):
    """Four CPUs whose records come in uneven batches, and the time that each thread really got."""
    dice, host, truth = random.Random(seed), Recorder(), {}
    threads = [Thread(pid, f"p{pid}", pid << 16, tid)
               for pid in (1, 2, 3) for tid in (pid, pid + 8)]
    threads += [IDLE, Thread(7, "kworker")]
    for cpu in range(4):
        host.start(threads[cpu], cpu)
    for period in range(0, 2 * 10**9, 10**8):
        for cpu in dice.sample(range(4), 4):
            times = [period, *sorted(dice.sample(range(period + 1, period + 10**8), 9))]
            for start, end in zip(times, times[1:] + [period + 10**8]):
                host.run(start, thread := dice.choice(threads), cpu)
                tid = thread.tid or thread.pid
                truth[tid] = truth.get(tid, 0) + end - start
            host.tick(period + 10**8, cpu)
    return host, truth


@pytest.mark.parametrize("seed", range(5))
def test_totals_equal_the_schedule(seed):
    host, truth = random_host(seed)
    data = host.finish(2 * 10**9)
    report = ptwho_json("report", "--by", "thread", "-", stdin=data)
    assert {row["tid"]: row["time"] for row in report["rows"] if row["time"]} == truth
    ends = [span["end"] for span in ptwho_lines("timeline", "-", stdin=data)]
    assert ends == sorted(ends)


def test_csv_rows_carry_the_hosts_name():
    for name, cell in ("lab", "lab"), ("=a,b", '"\'=a,b"'):
        host = Recorder(name=name)
        host.start(SH)
        header, row = ptwho("report", "--csv", "-", stdin=host.finish(5)).stdout.splitlines()
        assert header.split(",").index("host") == 15 and f",{cell}," in row


def test_names_stay_text_in_every_output():
    host, names = Recorder(name="a\x1b[2Jb"), ['=1+"x",y', "a\nb\x1b[0m\x9b", "caf\udce9\\", "日本語"]
    host.start(SH)
    for nth, name in enumerate(names, 1):
        host.run(nth, Thread(nth, name, nth << 20))
    data = host.finish(5)
    rows = ptwho_json("report", "-", stdin=data)["rows"]
    assert [row["comm"] for row in rows[1:]] == [*names[:2], "caf\\xe9\\", names[3]]
    assert ''',"'=1+""x"",y",''' in ptwho("report", "--csv", "-", stdin=data).stdout
    for command in ["report"], ["report", "--csv"], ["report", "--json"], ["timeline"], ["info"]:
        lines = ptwho(*command, "-", stdin=data).stdout.split("\n")
        assert all(line.isprintable() for line in lines)
