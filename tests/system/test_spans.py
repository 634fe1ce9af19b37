# SPDX-License-Identifier: MIT
"""ptwho/span.h gives what `ptwho timeline` and `ptwho report` print."""
import errno
import json
import os
import subprocess
from collections import Counter

import pytest

import made
import spans
from collecting import simulate
from harness import BUILD, ROOT, ptwho_json, ptwho_lines
from made import RING_FULL, Recorder, Thread
from spans import GROUPINGS, as_in_json, only

MS, SECOND = 10**6, 10**9
DATE = 1_772_000_000 * SECOND
AFTER_START, BEFORE_END, WALL = 1, 2, 3
EVERYTHING = ["spans=1", *(f"by={by}" for by in range(len(GROUPINGS)))]
FORMAT_1 = ROOT / "tests/data/format-1.ptwho"
QEMU, VCPU = Thread(30, "qemu", 0x30000), Thread(30, "qemu", 0x30000, tid=31)
BACKUP = Thread(20, "backup", 0x20000)

# What the library and the command both have of a row. The command has null where it does not apply.
WHO = ["where", "cr3", "vmcs", "vm", "vm_pid", "vcpu", "nested", "pid", "tid", "comm"]
SUMS = ["cpu", "time", "bytes", "switches", "user_time", "host_time", "guest_time", "idle_time",
        "unattributed"]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    program = spans.build(tmp_path_factory.mktemp("program"))

    def read(*words, result=0, stdin=None):
        output = subprocess.run([program, *map(str, words)], input=stdin, check=True, timeout=300,
                                stdout=subprocess.PIPE).stdout
        lines = [json.loads(line) for line in output.splitlines()]
        assert lines[-1]["result"] == result
        return lines
    return read


def part(start, per_chunk=1000, **host):
    """100 ms of two CPUs, with a guest, a lazy CR3, a PTI pair and a gap."""
    recorder = Recorder(pti=True, **host)
    recorder.records[0] = recorder.records[0]._replace(time=recorder.zero + start - 1)
    recorder.start(QEMU, 0, start)
    recorder.start(BACKUP, 1, start)
    recorder.run(start + 10 * MS, VCPU)
    recorder.vcpu(start + 11 * MS, 0x77000, VCPU)
    recorder.enter(start + 12 * MS, 0x77000, 0x4000)
    recorder.load(start + 42 * MS, QEMU.root)
    recorder.run(start + 43 * MS, BACKUP._replace(tid=21, comm="worker"))
    recorder.load(start + 50 * MS, BACKUP.root | 0x1000)
    recorder.load(start + 60 * MS, BACKUP.root)
    recorder.run(start + 70 * MS, made.IDLE)
    recorder.put(start + 90 * MS, b"", cpu=1)
    recorder.tick(start + 95 * MS, cpu=1, gap=RING_FULL)
    return recorder.finish(start + 100 * MS, per_chunk=per_chunk)


@pytest.fixture
def folder(tmp_path):
    for name, start in ("c", 0), ("a", 100), ("b", 400):
        (tmp_path / f"{name}.ptwho").write_bytes(part(start * MS))
    return tmp_path


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    path = tmp_path_factory.mktemp("busy") / "busy.ptwho"
    simulate(path, cpus=3, vms=3, ticks=100, part_ticks=30, slices=4, exits=2)
    return path


def by_cpu(lines):
    return sorted(lines, key=lambda line: line["cpu"])


def check_equal(lines, *arguments):
    timeline, ours = by_cpu(ptwho_lines("timeline", *arguments)), by_cpu(only("span", lines))
    assert timeline and len(ours) == len(timeline)
    for span, theirs in zip(map(as_in_json, ours), timeline):
        keys = [*WHO, "cpu", "start", "end", "clock", "lazy", "cause", "estimated", "offset",
                "bytes"]
        assert [span[key] for key in keys] == [theirs[key] for key in keys]

    for by, totals in zip(GROUPINGS, only("totals", lines), strict=True):
        report = ptwho_json("report", "--by", by, *arguments)
        for key in "start", "end", "total", "estimated", "unattributed":
            assert totals[key] == report[key]
        assert (totals["name"] or None) == report["host"]
        assert {cause: loss for cause, loss in totals["losses"].items() if loss["count"]} == (
            report["losses"])
        # The command also lists the vCPUs that only waited.
        rows = [row for row in report["rows"]
                if by != "vcpu" or row["switches"] or row["host_time"]]
        for row, theirs in zip(map(as_in_json, totals["rows"]), rows, strict=True):
            keys = WHO + [key for key in SUMS if theirs.get(key) is not None]
            assert {key: row[key] for key in keys} == {key: theirs[key] for key in keys}


def selections(vm, pid, start):
    return [
        ([], []),
        ([f"vm={vm}"], ["--vm", vm]),
        ([f"pid={pid}"], ["--pid", pid]),
        (["comm=back*"], ["--comm", "back*"]),
        (["cpus=1"], ["--cpus", "1"]),
        ([f"from={start + 20 * MS}", f"to={start + 65 * MS}"],
         ["--from", start + 20 * MS, "--to", start + 65 * MS]),
        ([f"from_base={AFTER_START}", f"from={15 * MS}", f"to_base={BEFORE_END}", f"to={8 * MS}"],
         ["--from", "15ms", "--to", "-8ms"]),
        ([f"vm={vm}", "cpus=0", f"to_base={AFTER_START}", f"to={90 * MS}"],
         ["--vm", vm, "--cpus", "0", "--to", "90ms"]),
    ]


@pytest.mark.parametrize("source", ["file", "files", "directory"])
@pytest.mark.parametrize("settings, options", [
    *selections("30", 21, SECOND),
    ([f"from_base={WALL}", f"from={DATE + 50 * MS}"], ["--from", "@1772000000.05"])])
def test_made_captures_read_as_in_the_command(library, folder, source, settings, options):
    paths = {"file": [folder / "c.ptwho"], "files": [folder / "b.ptwho", folder / "c.ptwho"],
             "directory": [folder]}[source]
    check_equal(library(*EVERYTHING, *settings, *paths), *options, *paths)


@pytest.mark.parametrize("nth", range(len(selections("", 0, 0))))
def test_the_kept_capture_reads_as_in_the_command(library, nth):
    settings, options = selections("*01", 123, ptwho_json("report", FORMAT_1)["start"])[nth]
    check_equal(library(*EVERYTHING, *settings, FORMAT_1), *options, FORMAT_1)


def test_a_raw_trace_is_in_ticks(library, tmp_path):
    (path := tmp_path / "raw.pt").write_bytes(b"".join(
        made.psb(made.tsc(1000 * nth), made.pip(0x1000 * nth)) for nth in range(1, 5)))
    lines = library(*EVERYTHING, path)
    check_equal(lines, path)
    assert all(line["flags"] & spans.TSC and not line.get("wall_time") for line in lines[:-1])


def test_each_cpu_has_its_spans_in_order_with_no_hole(library, busy):
    reached = {}
    for span in only("span", library("spans=1", "threads=3", busy)):
        assert span["start"] == reached.get(span["cpu"], SECOND) <= span["end"]
        reached[span["cpu"]] = span["end"]
    assert reached == dict.fromkeys(range(3), 2 * SECOND)


def test_a_span_has_its_date_its_user_time_and_its_kind(library, folder):
    lines = only("span", library("spans=1", folder / "c.ptwho"))
    assert {span["wall_time"] - span["start"] for span in lines} == {DATE - SECOND}
    assert sum(span["user_time"] for span in lines if span["comm"] == "worker") == 10 * MS
    idle, = (span for span in lines if span["flags"] & spans.IDLE)
    assert idle["flags"] & spans.KERNEL and idle["end"] - idle["start"] == 30 * MS


def test_totals_are_the_same_however_they_are_read(library, busy):
    expected = only("totals", library("by=1", "threads=1", busy))
    assert expected[0]["total"] == 3 * SECOND
    for words in ["threads=4"], ["spans=1"], ["events=1"], ["events=1", "threads=2"]:
        assert only("totals", library("by=1", *words, busy)) == expected
    assert only("totals", library("by=1", "-", stdin=busy.read_bytes())) == expected


def test_only_a_reader_without_events_gets_threads_unasked(library, busy):
    totals = ["by=1", f"totals_period={100 * MS}"]
    assert (library(*totals, busy)[-1]["threads"] > 1) == (len(os.sched_getaffinity(0)) > 1)
    assert library(*totals, "threads=1", busy)[-1]["threads"] == 1
    assert library(*totals, "events=1", busy)[-1]["threads"] == 1


def test_gaps_are_counted_only_with_events(library, folder):
    assert library("by=1", folder / "c.ptwho")[-1]["gaps"] == -1
    assert library("by=1", "events=1", folder / "c.ptwho")[-1]["gaps"] == 1


@pytest.mark.parametrize("selection", [[], ["vm=vm1"], [f"from={SECOND + 650 * MS}"]])
@pytest.mark.parametrize("by", range(len(GROUPINGS)))
def test_periods_add_up_to_the_whole(library, busy, by, selection):
    def sums(periods):
        found = Counter()
        for row in (row for totals in periods for row in totals["rows"]):
            for key in "time", "bytes", "switches", "host_time":
                found[row["cpu"], row["where"], row["vm_pid"], row["pid"], key] += row[key]
        return +found

    periods = only("totals", library(f"by={by}", f"totals_period={100 * MS}", *selection, busy))
    assert len(periods) >= 3
    spans.check_periods(periods, has_all_rows=not selection)
    assert all(row["time"] or row["bytes"] or row["switches"] or row["host_time"]
               for totals in periods for row in totals["rows"])
    whole = only("totals", library(f"by={by}", *selection, busy))
    assert sums(periods) == sums(whole)
    assert (periods[0]["start"], periods[-1]["end"]) == (whole[0]["start"], whole[0]["end"])


@pytest.mark.parametrize("words", [["spans=1"], ["by=0", "by=1", f"totals_period={100 * MS}"]])
def test_a_callback_can_end_the_read(library, busy, words):
    assert len(library(*words, "fail=3", busy, result=42)) == 3 + 1


def test_a_stopped_reader_gives_the_totals_so_far(library, busy):
    lines = library("spans=1", "by=1", "stop=1", busy)
    totals, = only("totals", lines)
    assert 0 < totals["total"] < 3 * SECOND and not lines[-1]["truncated"]
    assert totals["total"] == sum(span["end"] - span["start"] for span in only("span", lines))


def test_damage_in_a_directory_is_counted(library, folder):
    (folder / "b.ptwho").write_bytes(part(400 * MS, per_chunk=5)[:-9])
    (folder / "notes.ptwho").write_text("not a capture")
    os.utime(folder / "b.ptwho", (0, 0))
    os.utime(folder / "notes.ptwho", (0, 0))
    lines = library(*EVERYTHING, folder)
    assert (lines[-1]["skipped_files"], lines[-1]["truncated"]) == (1, 1)
    check_equal(lines, folder)


def test_what_cannot_be_read_has_its_errno(library, folder, tmp_path_factory):
    (text := folder / "notes.txt").write_text("not a capture")
    for error, *words in [
            (errno.ENOENT, folder / "missing"), (errno.ENOENT, folder, folder / "missing"),
            (errno.ENODATA, tmp_path_factory.mktemp("empty")),
            (errno.EBADMSG, text), (errno.EBADMSG, folder, text),
            (errno.ERANGE, f"from={9 * SECOND}", folder),
            (errno.ERANGE, f"from={SECOND + 250 * MS}", f"to={SECOND + 300 * MS}", folder),
            (errno.EDOM, f"from={2 * SECOND}", f"to={SECOND}", folder),
            (errno.EINVAL, "cpus=x", folder), (errno.EINVAL, "to_base=4", folder),
            (errno.EINVAL, "by=7", folder), (errno.EINVAL, "threads=1025", folder)]:
        assert len(library("by=0", *words, result=-error)) == 1
    library("by=0", f"from_base={BEFORE_END}", "from=1", "-", stdin=part(0), result=-errno.EDOM)
    (folder / "d.ptwho").write_bytes(part(600 * MS, name="other"))
    library("by=0", folder, result=-errno.EXDEV)


def test_the_options_of_an_older_program_end_before_the_new_fields(library, folder):
    assert library("by=1", "size=64", "cpus=x", folder) == library("by=1", folder)


def test_the_default_capture_can_be_read_with_a_time_range(tmp_path):
    (tmp_path / "trace.ptwho").write_bytes(part(0))
    report = subprocess.check_output([BUILD / "ptwho", "report", "--json", "--from", "-10ms"],
                                     cwd=tmp_path)
    assert json.loads(report)["total"] == 2 * 10 * MS
