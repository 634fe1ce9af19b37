# SPDX-License-Identifier: MIT
"""The history through SIGKILL, faults of the disk, corrupt files and steps of the wall clock."""
import json
import os
import random
import shutil
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from collecting import Collector
from harness import ptwho, ptwho_json
from histories import (DAY, HOUR, MINUTE, ON_THE_HOUR, SECOND, TIERS, at, figures, fill, only_tiers,
                       query, quiet_host)
from made_machine import Machine


@pytest.fixture(scope="module")
def endless(tmp_path_factory):
    path = tmp_path_factory.mktemp("endless") / "endless.ptwho"
    path.write_bytes(quiet_host(2 * HOUR, tick=SECOND // 2))
    return path


def keeping(folder, replay, speed=20, **options):
    return Collector(folder, replay, "--speed", speed, capture={"enabled": "no"},
                     history={"directory": folder / "history"}, **options)


def kept(history):
    """The time that it holds, or 0 while it holds none."""
    return ptwho_json("history", history)["total"] if any(history.glob("*.db")) and any(
        query(file, "SELECT * FROM sqlite_master") and query(file, "SELECT * FROM intervals")
        for file in history.glob("*.db")) else 0


def totals_by_tier(history):
    return {tier: kept(only_tiers(history, tier)) for tier in TIERS}


def test_sigkill_in_any_write_leaves_sound_files_and_nothing_counts_twice(faulty, tmp_path):
    capture, history = tmp_path / "capture", tmp_path / "history"
    capture.write_bytes(Machine(1, ticks=1, slowness=600, date=ON_THE_HOUR - 3 * SECOND).data)
    expected, dice, kills, before = figures("report", capture), random.Random(1), 0, 0
    # Each start goes on where the last was killed, so the kills also hit its recovery.
    while True:
        (tmp_path / "history-kill").write_bytes(bytes(dice.randrange(1, 40 + 6 * kills)))
        with Collector(tmp_path, capture, env=faulty, capture={"enabled": "no"},
                       history={"directory": history}) as collector:
            if collector.process.wait(120) != -signal.SIGKILL:
                break
        kills += 1
        for file in history.glob("*.db"):
            assert query(file, "PRAGMA integrity_check") == [("ok",)]
        now = kept(history)
        assert before <= now <= expected["total"]
        before = now
    collector.wait()
    assert kills > 5 and not list(history.glob("*.corrupt"))
    for tier in TIERS:
        assert figures("history", only_tiers(history, tier)) == expected


def test_what_was_read_before_sigkill_stays_and_reaches_the_coarser_tiers(endless, tmp_path):
    history = tmp_path / "history"
    with keeping(tmp_path, endless, speed=5) as collector:
        seen = collector.until(lambda: kept(history) >= 3 * SECOND and kept(history))
        assert not any(history.glob("hours-*"))
    left = kept(history)
    assert left >= seen
    (tmp_path / "later").write_bytes(quiet_host(MINUTE, ON_THE_HOUR + DAY, boot=2))
    fill(history, tmp_path / "later")
    assert totals_by_tier(history) == dict.fromkeys(TIERS, left + MINUTE)


@pytest.mark.parametrize("fault, cause", [("full", "No space left on device; free some space"),
                                          ("stall", "the disk is stalled")])
def test_a_failing_disk_costs_what_is_counted_and_holds_up_nothing(fault, cause, endless, faulty,
                                                                   tmp_path):
    history, switch = tmp_path / "history", tmp_path / f"history-{fault}"
    with keeping(tmp_path, endless, speed=40, env=faulty) as collector:
        collector.until(lambda: kept(history))
        switch.touch()
        collector.says(cause)
        collector.until(lambda: collector.metrics()["history_dropped_seconds_total"])
        assert "daemon" in ptwho("top", "--socket", collector.socket, "--batch", "--count",
                                 1).stdout
        switch.unlink()
        collector.says("again; it lacks")
        collector.until(lambda: ptwho_json("history", history)["gaps"])
        metrics = collector.stop().metrics()
    assert not metrics["dropped_seconds_total", "analysis"]
    left = metrics["traced_seconds_total"] - metrics["history_dropped_seconds_total"]
    assert totals_by_tier(history) == dict.fromkeys(TIERS, left)
    assert "has no data from" in ptwho("history", history).stderr


def test_a_paced_replay_stores_the_same_through_its_child_process(tmp_path):
    capture = tmp_path / "capture"
    capture.write_bytes(Machine(1, ticks=1, slowness=600, date=ON_THE_HOUR - 3 * SECOND).data)
    fill(tmp_path / "unpaced", capture)
    with keeping(tmp_path, capture, speed=10) as collector:
        collector.wait()
    assert figures("history", tmp_path / "history") == figures("report", capture)
    paced, unpaced = ([row | {"capture": None} for row in
                       ptwho_json("history", "--by", "stall", tmp_path / name)["rows"]]
                      for name in ("history", "unpaced"))
    assert paced == unpaced != []


def test_the_historys_process_is_started_again(endless, tmp_path):
    history = tmp_path / "history"
    with keeping(tmp_path, endless, speed=5) as collector:
        collector.until(lambda: kept(history))
        child, = (pid for file in Path(f"/proc/{collector.process.pid}/task").glob("*/children")
                  for pid in file.read_text().split())
        os.kill(int(child), signal.SIGKILL)
        collector.says("its process has died")
        collector.says("again; it lacks")
        metrics = collector.stop().metrics()
    left = metrics["traced_seconds_total"] - metrics["history_dropped_seconds_total"]
    assert totals_by_tier(history) == dict.fromkeys(TIERS, left)


def test_a_vanished_directory_is_made_again(endless, tmp_path):
    history = tmp_path / "history"
    with keeping(tmp_path, endless) as collector:
        collector.until(lambda: kept(history))
        history.rename(tmp_path / "gone")
        collector.until(lambda: kept(history))
        collector.stop()
    assert len(set(totals_by_tier(history).values())) == 1


def test_a_second_collector_is_refused(endless, tmp_path):
    with keeping(tmp_path, endless) as collector:
        collector.until(lambda: kept(tmp_path / "history"))
        assert "another collector" in fill(tmp_path / "history", endless, status=1).stderr


def test_a_reload_turns_it_off_and_on(endless, tmp_path):
    history = tmp_path / "history"
    with keeping(tmp_path, endless) as collector:
        collector.until(lambda: kept(history))
        collector.reload(history={"enabled": "no"})
        collector.until(lambda: any(history.glob("hours-*")) and not any(history.glob("*-wal")))
        traced = collector.metrics()["traced_seconds_total"]
        collector.until(lambda: collector.metrics()["traced_seconds_total"] > traced + 2 * SECOND)
        collector.reload(history={"enabled": "yes"})
        collector.until(lambda: ptwho_json("history", history)["gaps"])
        collector.stop()
    answer = ptwho_json("history", history)
    gaps = sum(gap["end"] - gap["start"] for gap in answer["gaps"])
    assert answer["total"] + gaps == answer["end"] - answer["start"]


@pytest.fixture(scope="module")
def two_minutes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two-minutes")
    (folder / "capture").write_bytes(quiet_host(2 * MINUTE))
    fill(folder / "history", folder / "capture")
    return folder / "history"


@pytest.mark.parametrize("tier", TIERS)
@pytest.mark.parametrize("damage", [lambda data: b"junk" + data[4:], lambda data: data[:5000],
                                    lambda data: data[:4096] + b"\xff" * (len(data) - 4096)],
                         ids=["header", "cut", "pages"])
def test_a_corrupt_file_is_set_aside_and_the_other_tiers_answer(tier, damage, two_minutes,
                                                                tmp_path):
    history = shutil.copytree(two_minutes, tmp_path / "history")
    file, = history.glob(f"{tier}-*")
    file.write_bytes(damaged := damage(file.read_bytes()))
    done = ptwho("history", "--json", history)
    assert f"{file}: the file is corrupt" in done.stderr
    assert json.loads(done.stdout)["total"] == 2 * MINUTE

    (tmp_path / "later").write_bytes(quiet_host(MINUTE, ON_THE_HOUR + 5 * MINUTE, boot=2))
    assert "is set aside" in fill(history, tmp_path / "later").stderr
    assert file.with_suffix(".db.corrupt").read_bytes() == damaged
    assert kept(history) == kept(only_tiers(history, "hours")) == 3 * MINUTE


def test_a_reader_that_locks_the_hours_costs_no_time(two_minutes, tmp_path):
    history = shutil.copytree(two_minutes, tmp_path / "history")
    (tmp_path / "later").write_bytes(quiet_host(MINUTE // 2, ON_THE_HOUR + 5 * MINUTE, boot=2))
    with closing(sqlite3.connect(next(history.glob("hours-*")))) as database:
        database.execute("BEGIN")
        database.execute("SELECT * FROM intervals")
        fill(history, tmp_path / "later")
    assert totals_by_tier(history) == {"seconds": 150 * SECOND, "minutes": 150 * SECOND,
                                       "hours": 120 * SECOND}
    fill(history, tmp_path / "later")
    assert totals_by_tier(history) == dict.fromkeys(TIERS, 150 * SECOND)


def test_a_lower_retention_frees_room_on_a_full_disk(faulty, tmp_path):
    history, capture = tmp_path / "history", tmp_path / "capture"
    capture.write_bytes(quiet_host(2 * MINUTE, ON_THE_HOUR - MINUTE))
    fill(history, capture)
    capture.write_bytes(quiet_host(MINUTE, ON_THE_HOUR + 5 * MINUTE, boot=2))
    (tmp_path / "history-full").touch()
    with Collector(tmp_path, capture, env=faulty,
                   history={"directory": history, "keep-seconds": "1m"}) as collector:
        collector.wait(1)
    assert totals_by_tier(history) == {"seconds": MINUTE, "minutes": 2 * MINUTE,
                                       "hours": 2 * MINUTE}


def test_a_later_releases_file_is_left_alone(two_minutes, tmp_path):
    history = shutil.copytree(two_minutes, tmp_path / "history")
    file, = history.glob("hours-*")
    with closing(sqlite3.connect(file)) as database:
        database.execute("PRAGMA user_version = 1000")
    data = file.read_bytes()
    assert "a later release" in ptwho("history", history).stderr
    assert "upgrade ptwho" in fill(history, two_minutes.with_name("capture"), status=1).stderr
    assert file.read_bytes() == data


@pytest.mark.parametrize("step", [HOUR, -HOUR, -40 * SECOND - 7, SECOND // 3, 3650 * DAY])
def test_a_step_of_the_wall_clock_is_logged_and_no_time_counts_twice(step, tmp_path):
    history, capture = tmp_path / "history", tmp_path / "capture"
    capture.write_bytes(quiet_host(2 * MINUTE, tick=SECOND, steps={70: step}))
    said = fill(history, capture, "keep-seconds=1h").stderr
    assert f"the wall clock stepped {'back' if step < 0 else 'forward'}" in said
    fill(history, capture)
    assert totals_by_tier(history) == dict.fromkeys(TIERS, 2 * MINUTE)

    passes = (ON_THE_HOUR, 70 * SECOND), (ON_THE_HOUR + 70 * SECOND + step, 50 * SECOND)
    for date, _ in passes:
        start = date // SECOND * SECOND + 20 * SECOND
        end = start + 25 * SECOND
        answer = ptwho_json("history", "--from", at(start), "--to", at(end), history)
        assert answer["total"] == sum(max(0, min(end, first + length) - max(start, first))
                                      for first, length in passes)
