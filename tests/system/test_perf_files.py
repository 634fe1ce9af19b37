# SPDX-License-Identifier: MIT
"""Recordings of perf that are more than one file: from --switch-output, and from --kcore."""
import random
import struct

import pytest

import made
import made_flow
import made_perf
from harness import ptwho, ptwho_json, ptwho_lines
from made import pip, vmcs
from made_perf import ZERO, Perf

MS = 10**6
NAMES = {10: "sh", 11: "backup", 30: "qemu"}
VMM = 30
SWITCH = 20  # from its first record to its second


class Rotation:
    """Three processes take turns, one of them a VMM, while perf flushes and rotates at random."""

    def __init__(self, seed, folder, count=4):
        dice, host, time = random.Random(seed), Perf(), 0
        self.turns, self.paths = [(0, 10)], []
        for number in range(count):
            for pid, comm in NAMES.items():
                host.name(None, pid, comm)
            if not number:
                host.start(0, 10, 10 << 12)
            turns = dice.randint(8, 12)
            # Trace is left for the next file: from at least three turns, and so with a PSB.
            flush_at = dice.randint(1, turns - 4)
            for turn in range(turns):
                time += dice.randint(6, 9) * MS
                self.take_turn(host, time, dice.choice([pid for pid in NAMES
                                                        if pid != self.turns[-1][1]]))
                if turn == flush_at:
                    host.halt(time + 3 * MS)
                    host.flush()
            if number == count - 1:
                host.finish(time + 3 * MS)
            self.paths.append(folder / f"perf.data.20260102030405{number:02}")
            self.paths[-1].write_bytes(host.rotate())

    def take_turn(self, host, time, pid):
        self.turns.append((time + 10, pid))
        host.run(time, pid, pid << 12)
        if pid == VMM:
            host.put(time + MS, vmcs(0x1000) + pip(0x5000, guest=True))
            host.put(time + 2 * MS, pip(pid << 12))
        host.put(time + 3 * MS, b"")
        host.sync(time + 3 * MS, pid << 12)

    def check_names(self, spans):
        """Each span that names somebody lies within a turn of that process, but for the switch."""
        for span in spans:
            named = span["vm_pid"] if span["where"] == "guest" else span["pid"]
            start, end = span["start"] - ZERO + SWITCH, span["end"] - ZERO
            if named and end > start:
                ran = [pid for time, pid in self.turns if time <= start][-1:]
                ran += [pid for time, pid in self.turns if start < time < end]
                assert ran == [named], span
            assert span["vm_pid"] in (None, VMM)


@pytest.mark.parametrize("seed", range(8))
def test_rotated_files_read_together_give_every_turn(seed, tmp_path):
    rotation = Rotation(seed, tmp_path)
    spans = ptwho_lines("timeline", "--strict", *random.Random(seed).sample(rotation.paths, 4))
    rotation.check_names(spans)
    starts = {(span["start"] - ZERO, span["pid"]) for span in spans}
    assert starts >= set(rotation.turns)
    assert not [span for span in spans if span["cause"] and span["end"] > span["start"]]
    assert ptwho_lines("timeline", "--strict", tmp_path) == spans


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("chosen, lacks", [
    ([0], ["later file"]), ([1], ["earlier file", "later file"]), ([3], ["earlier file"]),
    ([1, 2], ["earlier file", "later file"]), ([0, 2, 3], ["a file between"])])
def test_some_files_say_what_is_missing_and_name_nobody_wrongly(seed, chosen, lacks, tmp_path):
    rotation = Rotation(seed, tmp_path)
    paths = [rotation.paths[index] for index in chosen]
    stderr = ptwho("report", "--strict", *paths, status=1).stderr
    assert [words for words in ("earlier file", "a file between", "later file")
            if words in stderr] == lacks
    spans = ptwho_lines("timeline", *paths)
    rotation.check_names(spans)
    assert any(span["pid"] for span in spans)


def test_a_buffer_that_overran_between_two_files_is_no_missing_file(tmp_path):
    host = Perf()
    host.name(None, 10, "sh")
    host.start(0, 10, 0xa000)
    host.put(MS, b"")
    (tmp_path / "perf.data.2026010203040500").write_bytes(host.finish(MS).rotate())
    host.offset += 256 << 10
    host.sync(5 * MS, 0xa000)
    host.put(6 * MS, b"")
    (tmp_path / "perf.data.2026010203040501").write_bytes(host.finish(6 * MS).rotate())
    assert "a file between" not in ptwho("report", tmp_path).stderr
    losses = ptwho_json("report", tmp_path)["losses"]
    assert {cause: loss["time"] for cause, loss in losses.items() if loss["time"]} == {
        "ring_full": 4 * MS}


def test_the_trace_that_a_file_lacks_is_counted_up_to_its_last_record(tmp_path):
    host = Perf()
    host.start(0, 10, 0xa000)
    host.put(20 * MS, b"")
    host.finish(20 * MS)
    host.run(50 * MS, 11, 0xb000)
    report = ptwho_json("report", "-", stdin=host.rotate())
    assert report["unattributed"] == report["losses"]["damaged"]["time"] == 30 * MS + 20


def test_a_cpu_whose_whole_trace_is_in_a_later_file_is_counted_as_lost():
    host = Perf()
    host.start(0, 10, 0xa000)
    host.sideband += made_perf.event(made_perf.ITRACE_START,
                                     struct.pack("<iiiiQQ", 11, 11, 11, 11, ZERO, 1))
    host.put(MS, b"")
    rows = ptwho_json("report", "--by", "cpu", "-", stdin=host.finish(MS).rotate())["rows"]
    assert [(row["cpu"], row["unattributed"]) for row in rows] == [(0, 0), (1, MS)]


def test_a_file_without_a_switch_is_named_by_the_thread_at_its_halt():
    host = Perf()
    host.start(0, 10, 0xa000)
    host.run(1000, 11, 0xb000)
    host.finish(2000).rotate()
    for time in 3000, 4000:
        host.sync(time, 0xb000)
        host.put(time + 1000, b"")
        host.halt(time + 1000)
    host.flush()
    rows = ptwho_json("report", "-", stdin=host.rotate())["rows"]
    assert [(row["pid"], row["time"]) for row in rows if row["time"]] == [
        (11, pytest.approx(1000, abs=2))]


def test_files_that_do_not_belong_together_are_refused_by_name(tmp_path):
    first, second = Rotation(0, tmp_path).paths[:2]
    (tmp_path / "other").write_bytes(Perf(flags=made_perf.EXCLUDE_USER).file())
    (tmp_path / "text").write_text("no trace")
    for path, words in ((first, "named twice"), (tmp_path / "other", "another recording"),
                        (tmp_path / "text", "not a perf.data"), (tmp_path / "gone", "No such")):
        done = ptwho("report", first, second, path, status=1)
        assert f"{path}" in done.stderr and words in done.stderr and not done.stdout


def test_a_folder_with_captures_is_still_read_for_those(tmp_path):
    Rotation(0, tmp_path)
    program = made_flow.Program(tmp_path / "program")
    (tmp_path / "a.ptwho").write_bytes(made.pack(made_flow.capture(program)))
    assert ptwho_json("info", tmp_path)["format"] == "capture"


KERNEL = 0xffffffff81000000


@pytest.fixture
def kcore_folder(tmp_path):
    """The kernel's one function is three NOPs and a SYSRET, and it runs once."""
    host = Perf()
    host.attr = host.attr[:8] + struct.pack("<Q", 0x403 | made_flow.BRANCH_EN) + host.attr[16:]
    host.start(0, 10, 0xa000)
    host.put(100, b"\x99\x01" + made_flow.ip_packet(0x11, KERNEL))
    host.put(200, b"\x01")
    host.run(1000, 11, 0xb000)
    (tmp_path / "data").write_bytes(host.finish(2000).file())
    (tmp_path / "kcore_dir").mkdir()
    (tmp_path / "kcore_dir/kcore").write_bytes(
        made_flow.kcore([(KERNEL, b"\x90\x90\x90\x48\x0f\x07")]))
    (tmp_path / "kcore_dir/kallsyms").write_text(
        f"{KERNEL:x} T _stext\n{KERNEL:x} T leave\n{KERNEL + 6:x} T _etext\n")
    return tmp_path


@pytest.mark.parametrize("name", ["", "/", "/data"])
def test_a_kcore_folder_is_read_with_its_kernel(kcore_folder, name):
    rows = ptwho_json("report", "--by", "function", "--strict", f"{kcore_folder}{name}")["rows"]
    assert [(row["function"], row["instructions"]) for row in rows if row["instructions"]] == [
        ("leave", 4)]


def test_a_kcore_folder_whose_kernel_is_of_no_use_says_so(kcore_folder):
    (kcore_folder / "kcore_dir/kallsyms").write_text("0000000000000000 T _stext\n")
    assert "hides the addresses" in ptwho("report", "--by", "function", kcore_folder).stderr


def test_an_export_does_not_replace_a_file_in_the_folder_that_it_reads(kcore_folder):
    before = (kcore_folder / "data").read_bytes()
    ptwho("export", "--format", "perf", "-o", kcore_folder / "data", kcore_folder, status=1)
    assert (kcore_folder / "data").read_bytes() == before
