# SPDX-License-Identifier: MIT
"""A time that a command prints is, given to --from, that same moment."""
import csv
import datetime
import random
import re

import pytest

import made
from harness import ROOT, ptwho, ptwho_json, ptwho_lines
from made import Recorder, Thread

SECOND = 10**9
# A second before clocks in Berlin go back, so that local times repeat.
DATE = int(datetime.datetime.fromisoformat("2026-10-25T00:59:59+00:00").timestamp()) * SECOND


def part(start, error=0, **host):
    """One second, in which each span has a pid of its own. The wall clock is off by `error`."""
    dice = random.Random(start)
    recorder = Recorder(date=DATE + error + host.pop("later", 0), **host)
    recorder.records[0] = recorder.records[0]._replace(time=recorder.zero + start - 1)
    first = 100 * (1 + start // SECOND + 10 * host.get("boot", 0))
    recorder.start(Thread(first, "job", first << 12), time=start)
    for pid, time in enumerate(sorted(dice.sample(range(1, SECOND), 3)), first + 1):
        recorder.run(start + time, Thread(pid, "job", pid << 12))
    return recorder.finish(start + SECOND - 1)


def joined(*parts):
    return made.pack([record for data in parts for _, records in made.chunks(data)
                      for record in records])


@pytest.fixture(params=["file", "directory", "boots"])
def source(request, tmp_path, monkeypatch):
    """As on a real host, each part has measured the wall clock anew. Once, that was set."""
    monkeypatch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
    files = [joined(part(0), part(SECOND, error=37))]
    if request.param != "file":
        files.append(joined(part(2 * SECOND, error=60 * SECOND), part(3 * SECOND, 60 * SECOND - 9)))
    if request.param == "boots":
        files += [part(nth * SECOND, nth * 11, boot=2, later=500 * SECOND) for nth in (0, 1)]
    for nth, data in enumerate(files):
        (tmp_path / f"{nth}.ptwho").write_bytes(data)
    return tmp_path / "0.ptwho" if request.param == "file" else tmp_path


def spans(*options):
    """(start, length, pid), as the table has them."""
    return re.findall(r"^ *\d+ +(\S+) +(\S+ \S+) +host +\S+ +(\d+)",
                      ptwho("timeline", *options).stdout, re.M)


@pytest.mark.parametrize("style", [[], ["--dates"]])
def test_a_spans_start_selects_that_span_and_nothing_before_it(source, style):
    whole = spans(*style, source)
    assert len(whole) >= 8
    for nth, (start, _, _) in enumerate(whole):
        assert spans(*style, "--from", start, source) == whole[nth:]


def test_a_date_ends_a_selection_in_any_file(source):
    whole = spans("--dates", source)
    for nth in range(0, len(whole), 4):
        assert spans("--dates", "--to", whole[nth + 1][0], source) == whole[:nth + 1]


def test_a_selection_changes_no_printed_time(source):
    for (start, *rest), (date, *_) in zip(spans(source), spans("--dates", source)):
        assert spans("--from", date, source)[0] == (start, *rest)
        assert spans("--dates", "--from", start, source)[0][0] == date
        assert spans("--pid", rest[1], source) == [(start, *rest)]


def events(*options):
    return [line.split(None, 1) for line in ptwho("events", *options).stdout.splitlines()[1:]]


@pytest.mark.parametrize("style", [[], ["--dates"]])
def test_events_and_the_timeline_tell_one_time(source, style):
    switches = {time for time, rest in events(*style, source) if " switch " in rest}
    assert switches == {start for start, _, pid in spans(*style, source) if int(pid) % 100}


@pytest.mark.parametrize("style", [[], ["--dates"]])
def test_the_times_of_a_recorded_host(style):
    path = ROOT / "tests/data/format-2.ptwho"
    options = "--providers=pt,kvm", path
    listed, exact = events(*style, *options), ptwho_lines("events", *options)
    for nth in random.Random(1).sample(range(len(listed)), 8):
        assert ptwho_lines("events", "--from", listed[nth][0], *options) == [
            event for event in exact if event["time"] >= exact[nth]["time"]]


def test_an_event_before_the_start_is_not_one_before_the_end():
    path = ROOT / "tests/data/format-2.ptwho"
    options = "--providers=process,kvm", path
    listed = events(*options)
    early = sorted({time for time, _ in listed if time.startswith("start-")})
    assert len(early) > 10
    for time in early[0], early[len(early) // 2], early[-1]:
        assert events("--from", time, *options) == listed[[row[0] for row in listed].index(time):]


def test_a_date_has_its_zone_and_is_a_further_field_for_scripts(source):
    dates = [start for start, _, _ in spans("--dates", source)]
    assert dates[0] == "2026-10-25T02:59:59.000000000+02:00"
    assert dates[4] == "2026-10-25T02:00:00.000000000+01:00"
    for command in ["timeline"], ["events"], ["top", "-d", "1s", "--to", "2s"]:
        plain, dated = (ptwho_lines(*command, *style, source) for style in ([], ["--dates"]))
        assert [row.pop("date") for row in dated][0].startswith("2026-10-25T02:59:5")
        assert dated == plain
        texts = (ptwho(*command, "--csv", *style, source).stdout for style in ([], ["--dates"]))
        plain, dated = (list(csv.reader(text.splitlines())) for text in texts)
        assert [row[:-1] for row in dated] == plain and dated[0][-1] == "date"


def test_top_info_and_messages(source):
    options = "-d", "300000007ns", "--to", "1900ms", source
    ends = re.findall(r"^2026\S+", ptwho("top", *options).stdout, re.M)
    assert [ptwho_json("report", "--from", end, source)["start"] for end in ends[:5]] == [
        view["end"] for view in ptwho_lines("top", *options)[:5]]

    for selection in [], ["--from", "-0.5s"]:
        facts = dict(re.findall(r"^(date|start) +(\S+)", ptwho("info", *selection, source).stdout,
                                re.M))
        assert spans("--dates", "--from", facts["start"], source)[0][0] == facts["date"]

    date = re.search(r" traced from (\S+),", ptwho("report", "--dates", source).stdout)[1]
    assert date == spans("--dates", source)[0][0]
    message = ptwho("report", "--from", "9h", source, status=1).stderr
    assert re.search(r"covers (\S+) to", message)[1] == spans("--dates", source)[0][0]


def test_without_a_clock_times_are_ticks():
    stream = (made.psb(made.tsc(5000), made.pip(0x1000), made.cbr(made.RATIO)) + made.cyc(70) +
              made.pip(0x2000) + made.cyc(30) + made.psb(made.tsc(5100), made.pip(0x2000)))
    table = ptwho("timeline", "--dates", "-", stdin=stream).stdout
    start = table.splitlines()[2].split()[1]
    span, = ptwho_lines("timeline", "--dates", "--from", start, "-", stdin=stream)
    assert (start, span["start"], span["cr3"], span["date"]) == ("5070", 5070, "0x2000", None)
