# SPDX-License-Identifier: MIT
"""Reading perf.data: a real one, and made ones for what a real one seldom holds."""
import random
import struct
import subprocess

import pytest

import made
import made_perf
from harness import BUILD, ptwho, ptwho_json, ptwho_lines, real_trace
from made import pip, tsc, vmcs
from made_perf import EXEC, ZERO, Perf


def story(data, *keys):
    return [(span["start"] - ZERO, *(span[key] for key in keys))
            for span in ptwho_lines("timeline", "-", stdin=data) if span["end"] > span["start"]]


def test_the_real_file_gives_its_known_figures():
    path = real_trace("skl-echo.perf.data")
    pips = [packet for packet in ptwho_lines("packets", path) if packet["kind"] == "pip"]
    assert (len(pips), len({packet["cr3"] for packet in pips})) == (441, 3)

    info = ptwho_json("info", "--strict", path)
    assert (info["format"], info["kernel"], info["pti"]) == ("perf", "4.14.18", True)
    assert (info["tsc_khz"], info["execs"]) == (1_200_000, 1)
    assert [(cpu["cpu"], cpu["bytes"]) for cpu in info["cpus"]] == [(0, 12240), (3, 137728)]

    report = ptwho_json("report", "--by", "space", path)
    assert report["unattributed"] == 0
    assert [(row["cr3"], row["pid"], row["comm"]) for row in report["rows"] if row["cr3"]] == [
        ("0x3fd434000", 3174, "echo")]


def test_the_real_file_has_the_thread_times_of_its_switch_records():
    path = real_trace("skl-echo.perf.data")
    spans = ptwho_lines("timeline", path)

    def ns(ticks):  # by the time_mult, time_shift and time_zero that `perf report -D` prints
        return ((ticks * 1789569706 >> 31) + 18446744041015200657) % 2**64

    ours = {(span["cpu"], span["tid"], ns(span["start"])) for span in spans}
    start, end = (ns(edge([span[key] for span in spans if span["cpu"] == 3]))
                  for edge, key in ((min, "start"), (max, "end")))
    theirs = [change for change in made_perf.switches(path)
              if change[0] == 3 and start < change[1] < end]
    assert len(theirs) == 17
    for cpu, time, _, following in theirs:
        assert any((cpu, following, time + off) in ours for off in (-1, 0, 1))

    # The trace begins after the exec, and on CPU 0 it ends before the last switch.
    rows = {row["tid"]: row["time"] / 1.2 for row in
            ptwho_json("report", "--by", "thread", "--cpus", 3, path)["rows"]}
    expected = made_perf.run_times(path, start, cpus=[3])
    assert rows[3174] == pytest.approx(expected[3174], abs=20)


def shell_and_children():
    host = Perf()
    host.name(None, 2, "kthreadd")
    host.fork(None, 9, 2)
    host.name(None, 9, "kworker/0:1")
    host.name(None, 10, "sh")
    host.start(0, 10, 0xa000)
    host.fork(500, 11, 10)
    host.run(1000, 11, 0xb000)
    host.put(1100, pip(0xe000))  # exec loads its root long before perf tells of it
    host.name(1900, 11, "ls", misc=EXEC)
    host.run(3000, 9)
    host.run(9000, 10, 0xa000)
    host.fork(9500, 12, 10)
    host.run(10000, 12, 0xb000)  # the page of another life
    host.run(11000, 10, 0xa000)
    host.fork(11500, 13, 10)
    host.run(12000, 13)  # vfork
    return host.finish(13000)


SHELL_STORY = [
    (0, "0xa000", 10, "sh", False), (1010, "0xb000", 11, "sh", False),
    (1100, "0xe000", 11, "ls", False), (3000, "0xe000", 9, "kworker/0:1", True),
    (9010, "0xa000", 10, "sh", False), (10010, "0xb000", 12, "sh", False),
    (11010, "0xa000", 10, "sh", False), (12000, "0xa000", 13, "sh", False)]


@pytest.mark.parametrize("form", [Perf.pipe, Perf.file])
def test_roots_go_to_whoever_ran_on_them(form):
    assert story(form(shell_and_children()), "cr3", "pid", "comm", "lazy") == SHELL_STORY


@pytest.mark.parametrize("kind", [made_perf.COMPRESSED, made_perf.COMPRESSED2])
def test_compressed_records_may_straddle(kind):
    host = shell_and_children()
    filler = made_perf.event(9, bytes(1000)) * 400
    host.sideband = made_perf.compress(filler + host.sideband, kind, 50)
    assert story(host.file(), "cr3", "pid", "comm", "lazy") == SHELL_STORY


def test_a_vmcs_goes_to_the_thread_that_entered_it_each_time():
    host = Perf()
    for pid, tid, comm in (30, 30, "qemu"), (30, 32, "CPU 7/KVM"), (40, 40, "lkvm"), (40, 42, "b"):
        host.name(None, pid, comm, tid)
    host.start(0, 30, 30 << 12)
    for time, pid, tid, address in (1000, 30, 32, 1), (2000, 40, 42, 2), (3000, 40, 41, 1):
        host.run(time, pid, pid << 12, tid)
        host.put(time + 100, vmcs(address << 12) + pip(0x5000, guest=True))
        host.put(time + 900, pip(pid << 12))
    guests = [span[2:] for span in story(host.finish(4000).file(), "where", "vm", "vm_pid", "vcpu")
              if span[1] == "guest"]
    assert guests == [("qemu-30", 30, 7), ("lkvm-40", 40, 1), ("lkvm-40", 40, 0)]


@pytest.mark.parametrize("comm, number", [
    ("CPU 12/KVM", 12), ("fc_vcpu 3", 3), ("vcpu7", 7), ("crosvm_vcpu254", 254),
    ("vcpu", 0), ("vcpu7-io", 0), ("my_vcpu7", 0)])
def test_a_vcpus_number_is_in_the_name_that_each_vmm_gives_its_thread(comm, number):
    host = Perf()
    host.name(None, 30, comm, 31)
    host.start(0, 30, 0x30000)
    host.run(1000, 30, tid=31)
    host.put(1100, vmcs(0x1000) + pip(0x5000, guest=True))
    host.put(1900, pip(0x30000))
    assert (1100, "guest", number) in story(host.finish(2000).file(), "where", "vcpu")


def test_a_guest_that_is_dated_into_another_process_makes_no_vm_of_it():
    host = Perf()
    host.start(0, 30, 0x30000)
    host.put(100, vmcs(0x1000) + pip(0x5000, guest=True))
    host.put(900, pip(0x30000))
    host.run(1000, 40)
    host.put(1100, pip(0x5000, guest=True))  # from the VMM's CR3, so it was before the switch
    host.put(3000, pip(0x30000) + pip(0x40000))
    rows = ptwho_json("report", "--by", "vm", "-", stdin=host.finish(9000).file())["rows"]
    assert [row["vm_pid"] for row in rows if row["where"] == "guest"] == [30]


def test_a_kernel_thread_never_gets_a_vmcs():
    host = Perf()
    host.name(None, 2, "kthreadd")
    host.start(0, 30, 0x30000)
    host.put(100, vmcs(0x1000) + pip(0x5000, guest=True))
    host.put(900, pip(0x30000))
    host.run(1000, 2)
    host.put(1900, pip(0x5000, guest=True))  # dated too early, as interpolated times may be
    host.put(2000, pip(0x30000))
    rows = ptwho_json("report", "--by", "vm", "-", stdin=host.finish(3000).file())["rows"]
    assert [(row["vm_pid"], row["time"]) for row in rows if row["where"] == "guest"] == [(30, 900)]


@pytest.mark.parametrize("pti", [False, True])
def test_pti_is_told_from_two_processes_on_adjacent_pages(pti):
    host = Perf()
    host.start(0, 10, 0xa000)
    for turn in range(1, 20):
        root = 0xa000 + turn % 2 * 0x1000
        if pti:
            host.put(turn * 1000, pip(root))
        else:
            host.run(turn * 1000, 10 + turn % 2, root)
    host.run(20000, 0)
    data = host.finish(21000).file()
    rows = ptwho_json("report", "-", stdin=data)["rows"]
    assert ptwho_json("info", "-", stdin=data)["pti"] == pti
    assert {(row["pid"], row["cr3"]) for row in rows if row["pid"]} == (
        {(10, "0xa000")} if pti else {(10, "0xa000"), (11, "0xb000")})


def test_time_between_the_tasks_of_an_unprivileged_recording_is_untraced():
    host = Perf(task=10, wide=False)
    host.name(None, 10, "make")
    host.start(0, 10, 0xa000)
    host.fork(500, 11, 10)
    host.add(made_perf.SWITCH, 1000, misc=made_perf.OUT)
    host.put(1000, b"")
    host.running = 11, 11
    host.add(made_perf.SWITCH, 5000)
    host.stream += tsc(ZERO + 5000)
    host.time = 5000
    host.put(5500, b"")
    host.sync(5500, 0xc000)
    assert story(host.finish(6000).file(), "cr3", "pid", "cause") == [
        (0, "0xa000", 10, None), (1000, None, None, "untraced"), (5000, "0xc000", 11, None)]


def test_truncated_trace_is_a_gap_even_inside_a_packet():
    host = Perf()
    host.start(0, 10, 0xa000)
    host.run(1000, 11, 0xb000)
    host.put(2000, pip(0xc000)[:5])
    host.halt(2001, flags=1)
    host.flush()
    host.sync(7000, 0xb000)
    data = host.finish(8000).file()
    assert story(data, "pid", "cause") == [
        (0, 10, None), (1010, 11, None), (2000, None, "ring_full"), (7000, 11, None)]
    assert "ring_full" in ptwho("report", "--strict", "-", stdin=data, status=1).stderr


def test_a_truncation_with_no_trace_after_it_lasts_to_the_last_record():
    host = Perf()
    host.start(0, 10, 0xa000)
    host.put(2000, b"")
    host.halt(2001, flags=1)
    host.flush()
    host.run(9000, 11)
    report = ptwho_json("report", "-", stdin=host.file())
    assert report["losses"]["ring_full"]["time"] == 9020 - 2000
    assert "-m,64M" in ptwho("report", "--strict", "-", stdin=host.file(), status=1).stderr


@pytest.mark.parametrize("flags, warns", [(0, False), (made_perf.EXCLUDE_USER, True)])
def test_a_kernel_only_recording_gets_a_warning(flags, warns):
    host = Perf(flags=flags)
    host.start(0, 10, 0xa000)
    host.run(1000, 11, 0xb000)
    stderr = ptwho("report", "-", stdin=host.finish(2000).file()).stderr
    assert stderr.count("hides entries into a guest's user mode") == warns


def test_lost_switches_are_not_guessed():
    host = Perf()
    host.start(0, 10, 0xa000)
    host.run(1000, 11, 0xb000)
    host.put(2000, pip(0xa000))
    host.add(made_perf.LOST, 3000, struct.pack("<QQ", 1, 2))
    host.running = 10, 10
    host.run(3000, 11, 0xb000)
    report = ptwho_json("report", "-", stdin=host.finish(4000).file())
    assert report["losses"]["sideband"]["time"] >= 3000 - 1020


def test_snapshots_are_joined_where_they_overlap_and_parted_where_not():
    host, starts = Perf(snapshot=True), []
    host.start(0, 10, 0xa000)
    host.run(100, 11, 0xb000)
    for turn in range(1, 10):
        host.put(turn * 1000, bytes(100))
        starts.append(len(host.stream))
        host.sync(turn * 1000, 0xb000)
    for first, last in (0, starts[2] + 50), (starts[0] - 9, starts[4]), (starts[7] - 9, None):
        host.copy(host.stream[first:last], 4096)
    assert story(host.file(), "pid", "cause") == [
        (0, 10, None), (110, 11, None), (5000, None, "untraced"), (8000, 11, None)]
    assert ptwho_json("packets", "--count", "-", stdin=host.file())["packets"]["psb"] == 7


def test_a_snapshot_with_only_a_guests_time_stamps_is_dated_back_from_its_end():
    """The ring has wrapped since another process ran, which must not be taken for the VMM."""
    host = Perf(snapshot=True)
    host.start(0, 40, 0x40000)
    host.run(1000, 30, 0x30000, tid=31)
    host.stream = b""
    for guest_time in 7_000_000, 7_100_000:
        host.stream += made.psb(tsc(guest_time), vmcs(0x1000), pip(0x5000, guest=True),
                                made.cbr(made.RATIO)) + made.cyc(100_000)
    host.time = 500_000
    host.stream += pip(0x30000)
    assert story(host.finish(500_000).file(), "where", "vm_pid") == [(300_000, "guest", 30)]


@pytest.mark.parametrize("data, words", [
    (b"2ELIFREP" + bytes(200), "big-endian"),
    (b"PERFFILE" + bytes(200), "first format"),
    (Perf().file()[:60], "header is cut"),
    (Perf(trace_type=0).file(), "no intel_pt event"),
    (Perf(trace_type=2).file(), "Intel BTS"),
    (Perf(trace_type=3).pipe(), "CoreSight"),
    (Perf(fields=made_perf.SAMPLE_AUX).file(), "--aux-sample"),
    (Perf(flags=made_perf.USE_CLOCKID).file(), "--clockid"),
    (Perf(snapshot=True).file(), "no snapshot was taken"),
    (Perf().file(), "holds no trace"),
], ids=lambda value: value if isinstance(value, str) else "")
def test_what_is_not_supported_is_refused_by_name(data, words):
    done = ptwho("report", "-", stdin=data, status=1)
    assert words in done.stderr and not done.stdout


@pytest.mark.parametrize("data", [shell_and_children().file(finished=False),
                                  shell_and_children().pipe()[:-9]], ids=["killed", "cut"])
def test_an_unfinished_file_is_read_with_a_warning(data):
    assert story(data, "cr3", "pid", "comm", "lazy")[:5] == SHELL_STORY[:5]
    assert "cut short" in ptwho("report", "--strict", "-", stdin=data, status=1).stderr


def test_a_pipe_with_nowhere_to_go_says_so(monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path / "missing"))
    assert "TMPDIR" in ptwho("info", "-", stdin=shell_and_children().pipe(), status=1).stderr


def test_no_damage_crashes_the_reader_or_the_exports(tmp_path):
    dice, host, statuses = random.Random(7), shell_and_children(), set()
    for _ in range(200):
        data = bytearray(dice.choice([host.file, host.pipe])())
        for _ in range(dice.randint(1, 6)):
            data[dice.randrange(8, len(data))] = dice.choice([0, 255, dice.randrange(256)])
        command = dice.choice([["report"], ["report", "--html", "-"]] + [
            ["export", "-o", "-", "--format", name] for name in ("perf", "perfetto")])
        (tmp_path / "in").write_bytes(data)
        statuses.add(subprocess.run([BUILD / "ptwho", *command, tmp_path / "in"], timeout=60,
                                    capture_output=True).returncode)
    assert statuses == {0, 1}
