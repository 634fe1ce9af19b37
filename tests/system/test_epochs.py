# SPDX-License-Identifier: MIT
"""Attribution by epochs, on odd captures: right names, bounded memory, any number of threads."""
import json
import os
import random
import struct
import subprocess
from collections import Counter

import pytest

import made
from harness import BUILD, ptwho_json, ptwho_lines
from made import Recorder, Thread
from made_guests import FORGET, HORIZON, MIGRATE, SPACE, SPACE_END, VCPU_STATE, VM, Vm, space

MS = 10**6
WEB, DB = Thread(30, "qemu", 0x30000), Thread(40, "qemu", 0x40000)
A, IO, READY = 0x100000, 30, 2
HOST_SIDEBAND, HOST_EXITS = 0x2, 0x20


def set_flags(host, on=0, off=0):
    payload = host.records[0].payload
    host.records[0] = host.records[0]._replace(
        payload=bytes([payload[0] & ~off | on]) + payload[1:])


def rename(host, time, thread, name):
    host.add(VM, time, struct.pack("<QiI64s", thread.pid, thread.pid, 0, name.encode()))


def lose_sideband(host, since, time, cpu=made.NO_CPU):
    host.add(made.SIDEBAND_LOST, time, struct.pack("<QQII", host.zero + since, 1, 0, 0), cpu)


def restless_host(seed, cpus=6):
    """Guests' CR3s, with and without PTI halves, change hands while the guests run."""
    dice, host = random.Random(seed), Recorder()
    threads = [Thread(30 + cpu, "qemu", 0x30000 + (cpu << 16)) for cpu in range(cpus)]
    roots, now = [A + (nth << 12) for nth in range(5)], 0
    for cpu, thread in enumerate(threads):
        host.start(thread, cpu)
    vms = [Vm(host, thread, f"vm{thread.pid}") for thread in threads]
    for tick in range(1, 30):
        for now in range(max(now + MS // 10, (tick - 1) * 30 * MS + MS), tick * 30 * MS, MS // 5):
            cpu, pid, luck = dice.randrange(cpus), dice.randrange(1, 9), dice.random()
            named = space(dice.choice(roots), pid, f"p{pid}", vms[cpu].thread.pid,
                          dice.choice([0, *roots]))
            if luck < 0.6:
                host.enter(now, vms[cpu].vmcs, dice.choice(roots), cpu)
            elif luck < 0.7:
                vms[cpu].run(now, now + 1000, dice.choice(roots), IO, cpu)
            elif luck < 0.98:
                host.add(SPACE if luck < 0.85 else SPACE_END, now, named)
            elif luck < 0.995:
                host.add(FORGET, now, named[:8])
            else:
                lose_sideband(host, now - MS // 20, now, dice.choice([cpu, made.NO_CPU]))
        for cpu in range(cpus):
            host.tick(tick * 30 * MS, cpu)
    return host.finish(900 * MS)


@pytest.mark.parametrize("seed", range(4))
def test_epochs_give_the_names_that_the_ordered_path_gives(seed):
    capture, expected = restless_host(seed), Counter()
    for span in ptwho_lines("timeline", "-", stdin=capture):
        if span["where"] == "guest":
            expected[span["vm"], span["comm"], span["cr3"]] += span["end"] - span["start"]
    assert len(expected) > 100
    for threads in 1, 3:
        times = Counter()
        for row in ptwho_json("report", "--by", "space", "--threads", threads, "-",
                              stdin=capture)["rows"]:
            if row["where"] == "guest":
                times[row["vm"], row["comm"], row["cr3"]] += row["time"]
        assert times == expected


def test_a_late_guest_does_not_get_the_names_of_a_later_time():
    host = Recorder()
    host.start(DB)
    vm = Vm(host, WEB, "web01")
    host.add(SPACE, 1, space(A, 7, "early", vm=WEB.pid))
    host.add(SPACE, 100 * MS, space(A, 8, "later", vm=WEB.pid))
    for time in range(100 * MS, 1000 * MS, 100 * MS):
        host.tick(time)
    # CPU 1 is first heard of when the names of its time are gone.
    host.start(WEB, cpu=1)
    vm.run(10 * MS, 20 * MS, A, IO, cpu=1)
    vm.run(950 * MS, 951 * MS, A, IO, cpu=1)
    capture = host.finish(1000 * MS)
    rows = ptwho_json("report", "--by", "process", "-", stdin=capture)["rows"]
    assert [(row["comm"], row["time"]) for row in rows if row["where"] == "guest"] == [
        ("later", MS)]
    assert [span["start"] - host.zero for span in ptwho_lines("timeline", "-", stdin=capture)
            if span["comm"] == "later"] == [950 * MS]


def test_an_event_after_an_agent_fell_silent_has_no_name():
    host = Recorder()
    host.start(WEB)
    vm = Vm(host, WEB, "web01")
    host.add(SPACE, 1, space(A, 7, "nginx", vm=WEB.pid))
    host.add(HORIZON, 5 * MS, struct.pack("<Q", WEB.pid))
    host.enter(MS, vm.vmcs, A)
    for time in 2 * MS, 8 * MS:
        host.put(time, b"\x02\x12\x78\x56\x34\x12")
    events = ptwho_lines("events", "--context", "-", stdin=host.finish(10 * MS))
    assert ["nginx" in str(event) for event in events if event["name"] == "ptwrite"] == [
        True, False]


def test_the_name_of_a_renamed_vm_in_top_does_not_depend_on_the_threads(tmp_path):
    host = Recorder()
    host.start(WEB)
    host.start(WEB, cpu=1)
    vm = Vm(host, WEB, "old")
    vm.run(MS, 2 * MS, A, IO, cpu=1)
    rename(host, 3 * MS, WEB, "new")
    vm.run(4 * MS, 5 * MS, A, IO)
    (path := tmp_path / "capture").write_bytes(host.finish(10 * MS))
    # top takes a thread for each core that it may use.
    cores = [str(core) for core in os.sched_getaffinity(0)]
    for allowed in cores[0], ",".join(cores):
        frame = json.loads(subprocess.check_output(
            ["taskset", "-c", allowed, BUILD / "ptwho", "top", "--json", "-d", "1s", path]))
        assert {row["vm"] for row in frame["rows"] if row["where"] == "guest"} == {"new"}


def test_an_exit_is_not_named_for_another_vm_of_its_thread():
    host = Recorder()
    host.start(WEB)
    web, db = Vm(host, WEB, "web01"), Vm(host, DB, "db")
    # The thread's latest vCPU record is now of db.
    host.add(made.VCPU, 1, struct.pack("<QQqQiiII16s", db.vmcs, DB.pid, 0, 2**48, WEB.pid, WEB.pid,
                                       0, 2, b"qemu"))
    web.run(MS, 2 * MS, A, IO)
    # An overflow hides the entry, so that only the exit's record tells of web01.
    host.streams[0]["bytes"] = made.OVF
    set_flags(host, on=HOST_EXITS)
    capture = host.finish(10 * MS)
    frame, = ptwho_lines("top", "-d", "1s", "-", stdin=capture)
    assert [(row["vm"], row["exits"]) for row in frame["rows"]
            if row["kind"] == "vm" and row["exits"]] == [(None, 1)]
    assert [row["vm"] for row in ptwho_json("report", "--by", "exit", "-", stdin=capture)["rows"]
            ] == [None]


def test_many_losses_on_many_cpus_take_little_memory(tmp_path):
    host = Recorder()
    for cpu in range(256):
        host.start(WEB, cpu)
    for _ in range(20_000):
        lose_sideband(host, MS, 2 * MS)
    (path := tmp_path / "capture").write_bytes(host.finish(10 * MS))
    # GNU time starts the command, since a child of this process would inherit our peak size.
    done = subprocess.run(["time", "-f", "%M", BUILD / "ptwho", "report", "--json", path],
                          capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["total"] == 256 * 10 * MS
    assert int(done.stderr.split()[-1]) < 128 << 10


def test_cr3s_are_folded_anew_after_a_reboot_without_pti(tmp_path):
    for boot, pti in (1, True), (2, False):
        host = Recorder(zero=boot * 10**9, boot=boot, pti=pti, date=(1_772_000_000 + boot) * 10**9)
        host.start(WEB, root=0x31000)
        set_flags(host, off=HOST_SIDEBAND)
        host.records = [record for record in host.records if record.type != made.THREAD]
        (tmp_path / f"{boot}.ptwho").write_bytes(host.finish(boot * MS))
    rows = ptwho_json("report", "--by", "space", tmp_path)["rows"]
    assert {row["cr3"]: row["time"] for row in rows} == {"0x30000": MS, "0x31000": 2 * MS}


def test_a_vcpu_that_waits_on_every_cpu_in_turn_has_all_its_holders(tmp_path):
    """Several threads then add to one vCPU's sums, which matters most under TSan."""
    host, cpus, moves = Recorder(), 8, 8000
    set_flags(host, on=HOST_EXITS)
    pairs = [[Thread(100 + 2 * cpu + nth, "job", 0x1000000 + (2 * cpu + nth << 13))
              for nth in (0, 1)] for cpu in range(cpus)]
    for cpu in range(cpus):
        host.start(pairs[cpu][0], cpu)
    vm = Vm(host, WEB, "web01")
    host.add(VCPU_STATE, MS, struct.pack("<iIII", WEB.pid, READY, 0, 0))
    for nth in range(moves):
        time, cpu = MS + nth * 1000, nth % cpus
        vm.queue(time, cpu, MIGRATE)
        host.run(time + 500, pairs[cpu][(nth // cpus + 1) % 2], cpu)
    host.run(MS + moves * 1000, WEB, cpu)
    vm.run(10 * MS, 11 * MS, A, IO, cpu)
    for cpu in range(cpus - 1):
        host.run(12 * MS, made.IDLE, cpu)
    (path := tmp_path / "capture").write_bytes(host.finish(20 * MS))
    one, four = (ptwho_json("report", "--by", "vcpu", "--threads", count, path) for count in (1, 4))
    row, = (row for row in one["rows"] if row["vm"] == "web01")
    assert [holder["time"] for holder in row["held_by"]] == [moves * 1000 // (2 * cpus)] * 2 * cpus
    assert one == four
