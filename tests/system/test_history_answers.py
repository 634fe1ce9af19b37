# SPDX-License-Identifier: MIT
"""What `ptwho history` is asked: selections, trends, comparisons, stalls and the page."""
import csv
import io
import re
import shutil
import sqlite3
import time
from collections import Counter
from contextlib import closing
from html.parser import HTMLParser
from types import SimpleNamespace

import pytest

from collecting import Collector
from harness import ptwho, ptwho_json
from histories import (DAY, MINUTE, ON_THE_HOUR, SECOND, at, fill, only_tiers, query, quiet_host,
                       summed)
from made import Recorder, Thread
from made_machine import Machine
from made_stalls import stalling_capture

LATER = ON_THE_HOUR + 7 * DAY


@pytest.fixture(scope="module")
def weeks(tmp_path_factory):
    """A minute of one host, and another minute a week later."""
    folder = tmp_path_factory.mktemp("weeks")
    machines = [Machine(boot, ticks=3, slowness=2000, boot=boot, date=date)
                for boot, date in ((1, ON_THE_HOUR), (2, LATER))]
    for nth, machine in enumerate(machines):
        (folder / f"{nth}.ptwho").write_bytes(machine.data)
    fill(folder / "history", folder)
    return SimpleNamespace(history=folder / "history", first=folder / "0.ptwho",
                           second=folder / "1.ptwho")


def times(rows, *keys):
    return {key[:-1]: time for key, time in summed(rows, keys, ["time"]).items()}


@pytest.mark.parametrize("by, keys", [("vm", ["vm"]), ("process", ["where", "comm"]),
                                      ("stall", ["vm", "date"])])
@pytest.mark.parametrize("selection", [
    ["--vm", "vm1"], ["--vm", "id-5"], ["--vm", "vm[14]"], ["--comm", "vm1-2"],
    ["--cgroup", "/machine.slice/b.scope"]], ids=" ".join)
def test_a_selection_gives_the_reports_rows(by, keys, selection, weeks):
    options = ["--by", by, *selection] + ["--limit", 3] * (by == "stall")
    kept, reported = ([row for row in rows if row["where"] == "guest"] for rows in (
        ptwho_json("history", *options, "--from", at(LATER), weeks.history)["rows"],
        ptwho_json("report", *options, weeks.second)["rows"]))
    assert kept and times(kept, *keys) == times(reported, *keys)


def test_a_selection_of_nobody_says_so(weeks):
    done = ptwho("history", "--vm", "'; DROP TABLE intervals; --", "--csv", weeks.history)
    assert "nothing in that time matches" in done.stderr and done.stdout.count("\n") == 1


def test_each_step_equals_the_report_of_its_time(weeks):
    rows = ptwho_json("history", "--from", at(LATER), "--step", "20s", weeks.history)["rows"]
    for start in range(LATER, LATER + MINUTE, 20 * SECOND):
        reported = ptwho_json("report", "--by", "vm", "--from", at(start), "--to",
                              at(start + 20 * SECOND), weeks.second)["rows"]
        assert times([row for row in rows if row["start"] == start], "vm") == times(reported, "vm")


def test_a_sparkline_follows_the_load_and_shows_where_there_is_no_data(tmp_path):
    busy, other = Thread(9, "busy", 0x9000), Thread(10, "other", 0xa000)
    for boot in 1, 2:
        host = Recorder(boot=boot, date=ON_THE_HOUR + (boot - 1) * 5 * SECOND)
        host.start(busy)
        host.run(SECOND + SECOND // 2, other)
        (tmp_path / f"{boot}.ptwho").write_bytes(host.finish(3 * SECOND))
    fill(tmp_path / "history", tmp_path)
    done = ptwho("history", "--by", "process", "--step", "1s", tmp_path / "history")
    assert re.search(r"^busy.* █▅▁··█▅▁\b", done.stdout.replace("\n", "x\n"), re.M), done.stdout
    assert "has no data from" in done.stderr


def test_compare_gives_the_change_against_a_week_before(weeks):
    options = "--by", "process", "--comm", "backup"
    rows = ptwho_json("history", *options, "--from", at(LATER), "--to", at(LATER + 2 * MINUTE),
                      "--compare", "7d", weeks.history)["rows"]
    before, now = (sum(row["time"] for row in ptwho_json("report", *options, capture)["rows"])
                   for capture in (weeks.first, weeks.second))
    sums = summed(rows, [], ["time", "previous_time"])
    assert (sums["previous_time", ], sums["time", ]) == (before, now)
    assert sum(row["change"] for row in rows) == now - before
    assert "has no data" in ptwho("history", "--from", at(LATER), "--compare", "1d",
                                  weeks.history).stderr


def test_a_vmm_whose_pid_had_several_vms_is_charged_to_none_of_them(tmp_path):
    (tmp_path / "capture").write_bytes((machine := Machine(1)).data)
    fill(tmp_path / "history", tmp_path / "capture")
    rows = ptwho_json("history", "--by", "process", tmp_path / "history")["rows"]
    vmms = [row for row in rows if row["comm"] == "qemu"]
    assert sum(row["time"] for row in vmms) == sum(
        time for (_, part), time in machine.times.items() if part != "time")
    for row in (row for row in vmms if row["vm"]):
        assert row["time"] <= sum(machine.times[row["vm"], part]
                                  for part in ("host_time", "vmm_time"))


def test_the_shares_of_holders_add_up_for_each_of_two_vms_with_one_id(weeks, tmp_path):
    history = only_tiers(shutil.copytree(weeks.history, tmp_path / "history"), "hours")
    for file in history.iterdir():
        with closing(sqlite3.connect(file)) as database, database:
            database.execute("UPDATE subjects SET vm_id = '100' WHERE vm NOTNULL")
    shares = summed(ptwho_json("history", "--by", "holder", history)["rows"], ["vm"], ["share"])
    assert len(shares) > 1 and shares == pytest.approx(dict.fromkeys(shares, 1), abs=1e-4)


def test_a_clock_that_was_once_far_ahead_does_not_move_relative_times(tmp_path):
    date = time.time_ns() // MINUTE * MINUTE - 10 * MINUTE
    (tmp_path / "capture").write_bytes(quiet_host(
        MINUTE, date, tick=SECOND, steps={20: 1000 * DAY, 23: -1000 * DAY}))
    fill(tmp_path / "history", tmp_path / "capture")
    assert ptwho_json("history", "--from", "-1d", tmp_path / "history")["total"] == 57 * SECOND


def test_csv_has_the_rows_of_json(weeks):
    for by in "vm", "vcpu", "process", "cgroup", "holder", "stall", "host":
        rows = ptwho_json("history", "--by", by, weeks.history)["rows"]
        table = csv.DictReader(io.StringIO(ptwho("history", "--by", by, "--csv",
                                                 weeks.history).stdout))
        assert rows and [(row["host"], int(row["time"])) for row in table] == [
            ("lab", row["time"]) for row in rows]


def test_a_stall_names_its_capture_while_that_exists(tmp_path):
    (tmp_path / "played").write_bytes(stalling_capture())
    with Collector(tmp_path, tmp_path / "played",
                   history={"directory": tmp_path / "history"}) as collector:
        stored, = collector.wait().files()
    (tmp_path / "played").unlink()

    def worst():
        return ptwho_json("history", "--by", "stall", tmp_path / "history")["rows"][0]

    stall = worst()
    assert (stall["vm"], stall["comm"], stall["capture"]) == ("web01", "nginx", str(stored))
    assert "<b>backup" in stall["culprit"]
    assert ptwho_json("report", "--by", "stall", "--from", stall["date"],
                      stored)["rows"][0]["time"] == stall["time"]
    stored.unlink()
    assert worst() == {**stall, "capture": None}


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = Counter(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1

    def handle_data(self, data):
        self.text += data


def test_names_stay_text_in_every_output(tmp_path):
    names = ["<script>x", "a'); DROP--", "=1+1,\"", "\x1b[2J", "caf\udce9", r"\xc3\xa9vil"]
    host = Recorder(name="<i>lab")
    host.start(Thread(9, names[0], 0x9000))
    for nth, name in enumerate(names[1:], 1):
        host.run(nth * SECOND, Thread(9 + nth, name, 0x9000 + (nth << 13)))
    (tmp_path / "capture").write_bytes(host.finish(len(names) * SECOND))
    fill(history := tmp_path / "history", tmp_path / "capture")
    kept, reported = (times(ptwho_json(command, "--by", "process", source)["rows"], "comm")
                      for command, source in (("history", history),
                                              ("report", tmp_path / "capture")))
    assert len(kept) == len(names) and kept == reported
    assert len(query(next(history.glob("hours-*")), "SELECT comm FROM processes")) == len(names)
    assert "\x1b" not in ptwho("history", "--by", "process", history).stdout

    ptwho("history", "--by", "process", "--html", tmp_path / "page.html", history)
    page = Page((tmp_path / "page.html").read_text())
    assert page.tags["svg"] and not page.tags["script"] and not page.tags["i"]
    assert "<script>x" in page.text and "<i>lab" in page.text


@pytest.mark.parametrize("options, status, words", [
    (["--cpus", "0"], 2, "use --cpus with 'ptwho report'"),
    (["--by", "exit"], 2, "vm, vcpu, process"),
    (["--step", "10ms"], 2, "whole seconds"),
    (["--step", "1s"], 1, "raise --step"),
    (["--from", "1772002800"], 2, "put @ before it"),
    (["--by", "stall", "--step", "1m"], 2, "--sort worst_stall"),
    (["--by", "process", "--sort", "steal"], 2, "sort by another field"),
    (["--from", "@1", "--to", "@2"], 1, "it reaches from"),
    (["--host", "other"], 1, "no data for that time and host"),
])
def test_a_question_that_has_no_answer_gets_its_remedy(options, status, words, weeks):
    assert words in ptwho("history", *options, weeks.history, status=status).stderr


def test_what_is_no_history_is_named(weeks, tmp_path):
    assert "collect --replay" in ptwho("history", tmp_path, status=1).stderr
    assert "ptwho report" in ptwho("history", weeks.first, status=1).stderr
