# SPDX-License-Identifier: MIT
"""Captures that are cut, damaged, joined or from the future, and files that are no captures."""
import gzip
import json
import os
import random
import resource
import subprocess
from types import SimpleNamespace

import pytest

import made
import made_columns
from collecting import simulate
from harness import BUILD, ptwho, ptwho_json, ptwho_lines
from made import Recorder, Thread

MS, SECOND = 10**6, 10**9
THREADS = [Thread(10, "even", 0x10000), Thread(20, "odd", 0x20000)]


def take_turns(host, start, end, step=MS):
    """Two processes swap at every step, each time just before a tick."""
    host.start(THREADS[start // step % 2], time=start)
    for time in range(start + step, end, step):
        host.run(time, THREADS[time // step % 2])
        host.tick(time)
    return host


def times(*arguments, **options):
    report = ptwho_json("report", "--by", "process", *arguments, **options)
    return {row["comm"]: row["time"] for row in report["rows"]}


@pytest.fixture(scope="module")
def capture():
    return take_turns(Recorder(), 0, 40 * MS).finish(40 * MS, per_chunk=12)


def check_nothing_false(data):
    """Returns the time attributed, all of which must be to the right process."""
    done = subprocess.run([BUILD / "ptwho", "timeline", "--csv", "--strict", "-"], input=data,
                          capture_output=True)
    assert done.returncode == 1 and done.stderr
    header, *rows = [line.split(",") for line in done.stdout.decode().splitlines()] or [[]]
    spans = [span for row in rows if (span := dict(zip(header, row)))["where"] == "host"]
    for span in spans:
        first, last = int(span["start"]) - SECOND, int(span["end"]) - SECOND
        assert span["comm"] == THREADS[first // MS % 2].comm and last <= first // MS * MS + MS
    return sum(int(span["end"]) - int(span["start"]) for span in spans)


def test_a_cut_file_gives_its_whole_chunks(capture):
    starts = [offset for offset, _ in made.chunks(capture)]
    found = {size: check_nothing_false(capture[:size])
             for size in [*range(1, 70), *range(70, len(capture), 13), len(capture) - 1]}
    for size, time in found.items():
        whole = sum(start <= size for start in starts[1:])
        assert time >= (3 * whole - 1) * MS


def test_damage_anywhere_costs_only_its_chunk(capture):
    dice = random.Random(1)
    for at in [*range(0, 64, 3), *dice.sample(range(len(capture)), 150)]:
        damaged = bytearray(capture)
        damaged[at] ^= 0xff
        # A chunk holds four turns, and the turn on each side of it lacks its end or its start.
        assert check_nothing_false(bytes(damaged)) >= 34 * MS, at


def test_a_missing_chunk_is_a_gap_with_a_warning(capture):
    starts = [offset for offset, _ in made.chunks(capture)]
    done = ptwho("report", "--json", "-", stdin=capture[:starts[3]] + capture[starts[4]:])
    assert "1 chunks lost" in done.stderr and '"damaged": {"time"' in done.stdout


def test_unknown_records_chunks_and_fields_are_stepped_over():
    host = take_turns(Recorder(), 0, 4 * MS)
    host.add(0x7f01, MS, b"news", cpu=0)
    host.finish(4 * MS)
    longer = [record if record.type == made.TRACE else
              record._replace(payload=record.payload + bytes(200)) for record in host.records]
    data = made.file_header() + made.chunk(host.records, 0, kind=9) + made.chunk(longer, 1)
    assert times("--strict", "-", stdin=data) == {"even": 2 * MS, "odd": 2 * MS}


@pytest.mark.parametrize("data, cause, remedy", [
    (b"", "is empty", "ptwho record"),
    (b"some text\n" * 99, "no PSB packet", "ptwho record"),
    (bytes(300_000), "no PSB packet", "ptwho record"),
    (b"\x7fELF" + made.psb(), "an ELF file", "ptwho record"),
    (gzip.compress(made.psb()), "a gzip file", "decompress it"),
    (made.file_header()[:5], "no chunk is whole", "record it again"),
    (made.file_header(version=3), "newer than version 2", "use a newer ptwho"),
    (made.pack(Recorder().records + [made.Record(made.END)]), "holds no trace", "ptwho check"),
], ids=["empty", "text", "zeros", "elf", "gzip", "stub", "future", "no-trace"])
def test_a_useless_input_fails_with_cause_and_remedy(data, cause, remedy):
    for command in "report", "timeline":
        done = ptwho(command, "-", stdin=data, status=1)
        assert cause in done.stderr and remedy in done.stderr and not done.stdout


def test_a_missing_file_and_bad_options():
    assert "check the path" in ptwho("report", "/no/such.ptwho", status=1).stderr
    assert "expected space, process" in ptwho("report", "--by", "color", "-", status=2).stderr
    assert "no option --bye" in ptwho("report", "--bye", "-", status=2).stderr
    assert "only one of" in ptwho("report", "--json", "--csv", "-", status=2).stderr
    assert "no command" in ptwho("reprot", status=2).stderr


def test_a_closed_pipe_is_quiet_and_a_failed_write_is_an_error(capture):
    reader, writer = os.pipe()
    os.close(reader)
    for restore_signals in True, False:
        done = subprocess.run([BUILD / "ptwho", "timeline", "--json", "-"], input=capture,
                              stdout=writer, stderr=subprocess.PIPE,
                              restore_signals=restore_signals)
        assert not done.stderr
    os.close(writer)
    for command in "report", "timeline", "info":
        with open("/dev/full", "wb") as full:
            done = subprocess.run([BUILD / "ptwho", command, "--json", "-"], input=capture,
                                  stdout=full, stderr=subprocess.PIPE)
        assert done.returncode == 1 and b"No space left" in done.stderr


def rotated(start, end, **host):
    """A file as a collector cuts it: it ends at a tick, and repeats the switch before its start."""
    recorder = Recorder(**host)
    recorder.records[0] = recorder.records[0]._replace(time=recorder.zero + start - 1)
    if start:
        recorder.threads[0] = THREADS[start // SECOND % 2]
        recorder.switch(start - SECOND, THREADS[1 - start // SECOND % 2])
    take_turns(recorder, start, end, SECOND)
    recorder.run(end, THREADS[end // SECOND % 2])
    return recorder.finish(end, kind=made.TICK, per_chunk=5)


def in_one_file(files):
    """As `record` writes a long capture: recordings in a row, under one file header."""
    return made.pack([record for file in files for at, records in made.chunks(file)
                      for record in records if record.type > made.CPU or at == 16], per_chunk=5)


@pytest.fixture
def folder(tmp_path):
    for name, start in ("c", 0), ("a", 10), ("b", 20):
        (tmp_path / f"{name}.ptwho").write_bytes(rotated(start * SECOND, (start + 10) * SECOND))
    (tmp_path / "notes.txt").write_text("not a capture")
    return tmp_path


def test_a_directory_its_files_and_their_concatenation_read_alike(folder):
    files = [folder / f"{name}.ptwho" for name in "cab"]
    expected = {"even": 15 * SECOND, "odd": 15 * SECOND}
    assert times("--strict", folder) == times(*reversed(files)) == expected
    assert times("--strict", "-", stdin=b"".join(file.read_bytes() for file in files)) == expected
    assert ptwho_json("report", folder)["unattributed"] == 0


def test_a_snapshot_beside_the_files_is_not_counted_twice(folder):
    (folder / "snapshot.ptwho").write_bytes(rotated(8 * SECOND, 14 * SECOND))
    assert times(folder) == {"even": 15 * SECOND, "odd": 15 * SECOND}


@pytest.mark.parametrize("options, even, odd", [
    (["--from", "-2.5s"], 1, 1.5),
    (["--from", "9.5s", "--to", "+11s"], 1, 0.5),
    (["--to", 3 * SECOND], 1, 1),
    (["--from", "2026-02-25 06:13:41 UTC", "--to", "2026-02-25T07:13:42.25+01:00"], 0.25, 1),
    (["--from", "@1772000028.5"], 0.5, 1),
])
def test_a_time_range(folder, tmp_path_factory, options, even, odd):
    joined = tmp_path_factory.mktemp("joined") / "all.ptwho"
    joined.write_bytes(in_one_file((folder / f"{name}.ptwho").read_bytes() for name in "cab"))
    for source in folder, joined:
        assert times("--strict", *options, source) == {"even": even * SECOND, "odd": odd * SECOND}


def test_a_late_window_is_found_without_reading_what_comes_before(tmp_path):
    data = bytearray(in_one_file(rotated(at * SECOND, (at + 10) * SECOND) for at in (0, 10)))
    data[[at for at, _ in made.chunks(bytes(data))][2] + 60] ^= 1
    (path := tmp_path / "long.ptwho").write_bytes(data)
    ptwho("report", "--strict", path, status=1)
    assert times("--strict", "--from", "18s", path) == {"even": SECOND, "odd": SECOND}


def test_a_later_boot_follows_on_by_the_wall_clock(folder):
    date = (1_772_000_000 + 100) * SECOND
    (folder / "d.ptwho").write_bytes(rotated(0, 4 * SECOND, boot=2, date=date))
    report = ptwho_json("report", "--strict", folder)
    assert report["losses"]["offline"]["time"] == 70 * SECOND
    # The later boot's processes are others, although they have the same pids.
    rows = ptwho_json("report", "--by", "process", folder)["rows"]
    assert sorted((row["comm"], row["time"] / SECOND) for row in rows) == [
        ("even", 2), ("even", 15), ("odd", 2), ("odd", 15)]
    assert times("--from", "-1m", folder) == {"even": 2 * SECOND, "odd": 2 * SECOND}
    assert ptwho_lines("timeline", "--from", "-1s", folder)[0]["start"] == 4 * SECOND


def test_what_cannot_be_joined_or_selected_is_refused(folder, tmp_path_factory):
    assert "select none" in ptwho("report", "--from", "1h", folder, status=1).stderr
    assert "swap" in ptwho("report", "--from", "2s", "--to", "1s", folder, status=1).stderr
    assert "expected a time" in ptwho("report", "--from", "01/02/2026", folder, status=2).stderr
    assert "by itself" in ptwho("report", folder, folder / "notes.txt", status=1).stderr
    assert "no capture" in ptwho("report", tmp_path_factory.mktemp("empty"), status=1).stderr
    (folder / "d.ptwho").write_bytes(rotated(40 * SECOND, 42 * SECOND, name="other"))
    assert "another host" in ptwho("report", folder, status=1).stderr


@pytest.fixture(scope="module")
def in_columns(tmp_path_factory):
    """Three recordings of a chunk each, by ptwho's own writer."""
    path = tmp_path_factory.mktemp("columns") / "host.ptwho"
    simulate(path, exact=0, ticks=6, part_ticks=2)
    assert [kind for _, kind, _, _ in made.bodies(path.read_bytes())] == [made.COLUMNS] * 3
    return path.read_bytes()


def test_columns_read_as_the_records_that_the_manual_makes_of_them(in_columns):
    plain = made.pack([record for _, records in made.chunks(in_columns) for record in records],
                      per_chunk=10**6)
    for command in ["timeline"], ["events"], ["report", "--by", "exit"]:
        assert (ptwho(*command, "--strict", "--json", "-", stdin=in_columns).stdout ==
                ptwho(*command, "--strict", "--json", "-", stdin=plain).stdout)


@pytest.mark.parametrize("name", made_columns.NAMES)
def test_a_column_that_is_cut_short_costs_only_its_chunk(in_columns, name):
    """The checksums are right, so it is joining that has to notice."""
    _, (start, kind, size, body), (end, *_) = made.bodies(in_columns)
    sizes, index = list(made_columns.SIZES.unpack_from(body)), made_columns.NAMES.index(name)
    cut = made_columns.SIZES.size + sum(sizes[:index + 1])
    sizes[index] -= 1
    body = made_columns.SIZES.pack(*sizes) + body[made_columns.SIZES.size:cut - 1] + body[cut:]
    data = in_columns[:start] + made.chunk_of(body, size, 1, kind) + in_columns[end:]
    info = ptwho_json("info", "-", stdin=data)
    assert (info["chunks"], info["lost_chunks"], info["complete"]) == (2, 1, True)


def test_a_busy_host_takes_under_half_of_what_version_1_took(tmp_path):
    simulate(tmp_path / "host", exact=0, cpus=16, vms=30, vcpus=4, ticks=2, slices=11, exits=11)
    data = (tmp_path / "host").read_bytes()
    version_1 = b"".join(made.chunk(records) for _, records in made.chunks(data))
    assert len(data) <= len(version_1) / 2


def cap_address_space():
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))


@pytest.mark.parametrize("stored, plain, record_size", [
    (2**32 - 1, 64, 0), (None, 2**32 - 1, 0), (None, 2**22 + 1, 0), (None, None, 2**32 - 1)])
def test_sizes_past_the_limits_are_refused_in_2_gib(capture, tmp_path, stored, plain, record_size):
    """Their checksums are right. The sound chunks after them are still read."""
    liar = SimpleNamespace(time=0, type=0,
                           pack=lambda: made.RECORD.pack(record_size, 3, 0, 0, 0, 0, 0))
    chunk = made.chunk([liar])
    fields = list(made.CHUNK.unpack_from(chunk))
    fields[2:4] = stored or fields[2], plain or fields[3]
    (path := tmp_path / "liar.ptwho").write_bytes(
        capture[:16] + made.with_crc(made.CHUNK.pack(*fields)) + chunk[48:] + capture[16:])
    done = subprocess.run([BUILD / "ptwho", "report", "--json", path], capture_output=True,
                          check=True, preexec_fn=cap_address_space)
    assert b"is damaged" in done.stderr and json.loads(done.stdout)["total"] == 40 * MS
