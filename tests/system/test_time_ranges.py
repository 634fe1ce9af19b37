# SPDX-License-Identifier: MIT
"""--from and --to where the wall clock steps, however the recording is split into files."""
import gzip
import itertools
import json
import lzma
import os
import random
import subprocess
from typing import NamedTuple

import pytest

import made
from harness import BUILD, ptwho, ptwho_json, ptwho_lines
from made import Recorder, Thread

SECOND = 10**9
MINUTE, HOUR = 60 * SECOND, 3600 * SECOND
YEAR = 365 * 24 * HOUR
DATE = 1_772_000_000 * SECOND  # 2026-02-25 06:13:20 UTC
UPTIME = 1000 * SECOND


class Minute(NamedTuple):
    """A minute of the host's life. Each has a process of its own, and begins with a tick."""
    pid: int
    boot: int
    time: int  # after UPTIME
    date: int  # what the wall clock shows as it begins


def life(count, steps={}, reboots={}):
    """Before minute n the wall clock is set by steps[n], and the host is down for reboots[n]."""
    minutes, boot, time, date = [], 1, 0, DATE
    for nth in range(count):
        if nth in reboots:
            boot, time, date = 200 - nth, 0, date + reboots[nth]
        date += steps.get(nth, 0)
        minutes.append(Minute(100 + nth, boot, time, date))
        time, date = time + MINUTE, date + MINUTE
    return minutes


def part(minutes, ballast=0):
    """The records of one recording, within a boot."""
    host = Recorder(zero=UPTIME, boot=minutes[0].boot, date=minutes[0].date - minutes[0].time)
    host.records[0] = host.records[0]._replace(time=UPTIME + minutes[0].time - 1)
    for minute in minutes:
        thread = Thread(minute.pid, "job", minute.pid << 12)
        host.offset = minute.date - minute.time - UPTIME
        if minute is minutes[0]:
            host.start(thread, time=minute.time)
        else:
            host.run(minute.time, thread)
            host.tick(minute.time)
        if ballast:
            host.add(0x7f01, minute.time + 1, random.Random(minute.pid).randbytes(ballast))
    host.finish(minutes[-1].time + MINUTE)
    return host.records


def capture(*parts, per_chunk=8, **options):
    return made.pack([record for minutes in parts for record in part(minutes, **options)],
                     per_chunk)


def cut_at(items, places):
    edges = sorted({0, *places, len(items)})
    return [items[start:end] for start, end in zip(edges, edges[1:])]


def write(folder, files):
    folder.mkdir()
    for nth, data in enumerate(files):
        (folder / f"{nth}.ptwho").write_bytes(data)
    return folder


def selected(*arguments, **options):
    """Each pid's time."""
    rows = ptwho_json("report", "--strict", "--by", "process", *arguments, **options)["rows"]
    return {row["pid"]: row["time"] for row in rows}


def between(minutes, start, end):
    """What ran between two points of the recorded time."""
    times = {minute.pid: min(end, (nth + 1) * MINUTE) - max(start, nth * MINUTE)
             for nth, minute in enumerate(minutes)}
    return {pid: time for pid, time in times.items() if time > 0}


def shown(minutes, date):
    """The points of the recorded time at which the wall clock showed the date."""
    return [nth * MINUTE + date - minute.date for nth, minute in enumerate(minutes)
            if 0 <= date - minute.date < MINUTE]


def date_at(minutes, point):
    return minutes[point // MINUTE].date + point % MINUTE


def at(date):
    return f"@{date // SECOND}.{date % SECOND:09}"


@pytest.mark.parametrize("seed", range(25))
def test_any_split_with_any_steps_selects_what_the_whole_does(seed, tmp_path):
    dice = random.Random(seed)
    count = dice.randrange(4, 30)
    sizes = [2 * MINUTE, HOUR, 400 * 24 * HOUR, dice.randrange(10**6, 5 * MINUTE)]
    steps = {nth: dice.choice([-1, 1]) * dice.choice(sizes)
             for nth in dice.sample(range(1, count), dice.randrange(4))}
    minutes = life(count, steps)
    parts = cut_at(minutes, dice.sample(range(1, count), dice.randrange(1, min(count, 8))))
    files = [capture(*group) for group in cut_at(parts, dice.choices(range(len(parts)), k=4))]
    dice.shuffle(files)
    (tmp_path / "whole").write_bytes(capture(minutes))
    (tmp_path / "joined").write_bytes(b"".join(files))
    sources = tmp_path / "whole", tmp_path / "joined", write(tmp_path / "split", files)

    total = count * MINUTE
    start, end = sorted(dice.sample(range(1, total), 2))
    first = shown(minutes, date_at(minutes, start))[0]
    last = min(point for point in shown(minutes, date_at(minutes, end)) if point > first)
    for options, expected in [
            ([], (0, total)),
            (["--from", f"{start}ns", "--to", f"-{total - end}ns"], (start, end)),
            (["--from", f"-{total - start}ns", "--to", UPTIME + end], (start, end)),
            (["--from", at(date_at(minutes, start)), "--to", at(date_at(minutes, end))],
             (first, last))]:
        for source in sources:
            assert selected(*options, source) == between(minutes, *expected), (options, source)


@pytest.mark.parametrize("step", [2 * MINUTE, -2 * MINUTE, -HOUR])
def test_six_files_with_a_step_after_the_first(step, tmp_path):
    minutes = life(60, {10: step})
    folder = write(tmp_path / "split", map(capture, cut_at(minutes, range(0, 60, 10))))
    assert selected("--from", "-5m", folder) == between(minutes, 55 * MINUTE, HOUR)
    assert selected("--from", "5m", "--to", "25m", folder) == between(
        minutes, 5 * MINUTE, 25 * MINUTE)
    assert selected("--from", at(minutes[25].date), "--to", at(minutes[35].date),
                    folder) == between(minutes, 25 * MINUTE, 35 * MINUTE)


def test_steps_are_found_in_a_file_that_is_too_long_to_read_for_them(tmp_path, monkeypatch):
    """Reading from the start would meet the damage, and fail --strict."""
    monkeypatch.setenv("TZ", "UTC")
    minutes = life(60, {17: HOUR, 31: -3 * HOUR, 44: 2 * HOUR + 1})
    data = bytearray(capture(*cut_at(minutes, range(0, 60, 15)), ballast=60_000))
    data[200_000] ^= 1
    (path := tmp_path / "long").write_bytes(data)
    for nth in 16, 17, 30, 31, 43, 44:
        options = "--from", at(minutes[nth].date + SECOND), "--to", at(minutes[50].date), path
        assert selected(*options) == between(minutes, nth * MINUTE + SECOND, 50 * MINUTE)
    dates = [span["date"][11:19] for span in ptwho_lines("timeline", "--dates", "--from", "29m",
                                                         "--to", "33m", path)]
    assert dates == ["07:42:20", "07:43:20", "04:44:20", "04:45:20"]


def test_a_date_that_the_clock_skipped_or_showed_twice():
    minutes = life(10, {3: HOUR, 7: -2 * MINUTE})
    data = capture(minutes)
    assert selected("--from", at(DATE + 30 * MINUTE), "-", stdin=data) == between(
        minutes, 3 * MINUTE, HOUR)
    done = ptwho("report", "--json", "--from", at(minutes[5].date), "-", stdin=data)
    assert json.loads(done.stdout)["total"] == 5 * MINUTE
    assert "set back" in done.stderr and "the second is 420.000000000s" in done.stderr
    assert not ptwho("report", "--from", at(minutes[4].date), "-", stdin=data).stderr


@pytest.mark.parametrize("steps", [{}, {2: HOUR}, {5: -50 * YEAR, 6: 50 * YEAR}],
                         ids=["steady", "set in the first boot", "second boot begins in 1976"])
def test_boots_joined_in_any_order_read_as_their_directory(steps, tmp_path):
    minutes = life(10, steps, reboots={5: 10 * MINUTE})
    files = [capture(group) for group in cut_at(minutes, [5, 7])]
    folder = write(tmp_path / "split", files)
    assert selected("--from", "-5m", folder) == between(minutes, 5 * MINUTE, HOUR)
    assert selected("--from", at(minutes[8].date), folder) == between(minutes, 8 * MINUTE, HOUR)
    assert ptwho_json("report", folder)["losses"]["offline"]["time"] == 10 * MINUTE
    for options in [], ["--from", "-16m"]:
        expected = ptwho_json("report", "--strict", *options, folder)
        for order in itertools.permutations(files):
            (tmp_path / "joined").write_bytes(b"".join(order))
            assert ptwho_json("report", "--strict", *options, tmp_path / "joined") == expected


def test_joined_files_on_standard_input(tmp_path):
    minutes = life(9)
    first, second, third = map(capture, cut_at(minutes, [3, 6]))
    (path := tmp_path / "joined").write_bytes(third + first + second)
    with open(path) as file:
        said = subprocess.check_output([BUILD / "ptwho", "report", "--json", "--strict", "-"],
                                       stdin=file)
    assert json.loads(said)["total"] == 9 * MINUTE
    assert selected("--from", "-8m", "-", stdin=third + first + second) == between(
        minutes, MINUTE, HOUR)
    for data in third + first + second, first + third + second:
        assert "not in time order" in ptwho("report", "--strict", "-", stdin=data, status=1).stderr
    assert selected("-", stdin=first + second + third + second) == between(minutes, 0, HOUR)


def test_a_capture_that_comes_twice_in_a_pipe_counts_once():
    data = capture(life(3))
    once, twice = (ptwho_json("report", "--by", "cpu", "-", stdin=data * count) for count in (1, 2))
    assert twice == once and once["rows"][0]["bytes"]


def test_a_cut_file_hides_none_that_is_joined_after_it(tmp_path):
    minutes = life(20)
    first, second = map(capture, cut_at(minutes, [10]))
    for lost in 1, 60:
        (path := tmp_path / "joined").write_bytes(second[:-lost] + first)
        assert selected("--to", "9m", path) == between(minutes, 0, 9 * MINUTE)
        assert "cut short" in ptwho("report", "--strict", path, status=1).stderr


@pytest.mark.parametrize("form", [[], ["-u"], ["-R"], ["-Ins"], ["--rfc-3339=s"],
                                  ["-u", "+%Y%m%dT%H%M%SZ"]])
@pytest.mark.parametrize("zone", ["CET-1CEST,M3.5.0,M10.5.0/3", "<+0545>-5:45"])
def test_what_date_prints_is_a_time(form, zone, monkeypatch):
    monkeypatch.setenv("TZ", zone)
    monkeypatch.setenv("LC_ALL", "C")
    minutes = life(3)
    text = subprocess.check_output(["date", "-d", at(DATE + 70 * SECOND), *form], text=True)
    assert selected("--from", text.strip(), "-", stdin=capture(minutes)) == between(
        minutes, 70 * SECOND, HOUR)


def test_a_local_time_that_occurs_twice(monkeypatch):
    monkeypatch.setenv("TZ", "AAA0BBB,J1,J56/7:15")  # at 06:15 UTC, 07:15 becomes 06:15
    data = capture(life(3))
    done = ptwho("report", "--json", "--from", "2026-02-25 07:14:20", "-", stdin=data)
    assert json.loads(done.stdout)["total"] == 2 * MINUTE
    assert "occurs twice" in done.stderr and "2026-02-25T07:14:20.000000000+00:00" in done.stderr
    assert not ptwho("report", "--from", "2026-02-25 07:14:20 BBB", "-", stdin=data).stderr


@pytest.mark.parametrize("command", ["report", "timeline", "info", "top"])
def test_a_whole_number_that_is_not_on_the_clock(command, tmp_path):
    (path := tmp_path / "one").write_bytes(capture(life(1)))
    for option, number, status in [("--from", 30, 0), ("--from", DATE // SECOND, 0),
                                   ("--to", 30, 1), ("--to", DATE, 0)]:
        said = ptwho(command, "--json", option, number, path, status=status).stderr
        assert said.count(f"{option} {number} is a whole number") == 1 and "30s" in said
    for number in 0, UPTIME - SECOND, UPTIME + SECOND:
        assert not ptwho(command, "--json", "--from", number, path).stderr


def test_an_empty_file_is_a_loss_unless_a_killed_recorder_left_it(tmp_path):
    minutes = life(2)
    folder = write(tmp_path / "split", [capture(minutes), b""])
    os.utime(folder / "0.ptwho", (2000, 2000))
    os.utime(folder / "1.ptwho", (3000, 3000))
    assert selected(folder) == between(minutes, 0, HOUR)
    os.utime(folder / "1.ptwho", (1000, 1000))
    assert "1.ptwho holds no" in ptwho("report", "--strict", folder, status=1).stderr
    (folder / "1.ptwho").rename(folder / "capture-00000001-20260225T061320Z.ptwho")
    assert "Z.ptwho is empty" in ptwho("report", "--strict", folder).stderr


@pytest.mark.parametrize("name, compress", [("1.ptwho.gz", gzip.compress),
                                            ("1.ptwho.xz", lzma.compress),
                                            ("1.ptwho", gzip.compress)])
def test_a_compressed_capture_in_a_directory_is_named(name, compress, tmp_path):
    first, second = map(capture, cut_at(life(2), [1]))
    folder = write(tmp_path / "split", [first])
    (folder / "0.ptwho.sha256").write_text("no capture")
    (folder / name).write_bytes(compress(second))
    said, = ptwho("report", "--strict", folder, status=1).stderr.splitlines()
    assert f"{name} is compressed" in said
    (folder / "1.ptwho").write_bytes(second)
    assert len(selected(folder)) == 2


def test_info_counts_each_thread_once(tmp_path):
    old = [Thread(10, "init", 0x10000), Thread(20, "db", 0x20000), Thread(20, "io", 0x20000, 21)]
    child = Thread(30, "child", 0x30000, born=UPTIME + SECOND)
    files = []
    for nth in range(3):
        host = Recorder(zero=UPTIME + nth * MINUTE, date=DATE + nth * MINUTE)
        for thread in old + [child] * bool(nth):
            host.add(made.THREAD, -1, thread.pack())
        host.start(made.IDLE if nth == 1 else old[0])
        if not nth:
            host.add(made.FORK, SECOND, child.pack(), 0, old[0].ids)
        files.append(host.finish(MINUTE))
    folder = write(tmp_path / "split", files)
    facts = ptwho_json("info", folder)
    assert (facts["threads_at_start"], facts["forks"]) == (3, 1)
    assert ptwho_json("info", folder / "1.ptwho")["threads_at_start"] == 4
