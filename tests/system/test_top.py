# SPDX-License-Identifier: MIT
"""`top` on made-up captures, whose right answers are exact: in batches, and in tmux."""
import csv
import json
import re
import subprocess
import time
from collections import Counter

import pytest

import made
from harness import BUILD, ptwho, ptwho_json, ptwho_lines, real_trace
from made import IDLE, Recorder, Thread
from made_guests import SPACE, Vm, space
from terminal import Terminal

MS, SECOND = 10**6, 10**9
WEB, DB = Thread(30, "qemu", 0x30000), Thread(40, "qemu", 0x40000)
MAKE = Thread(50, "make", 0x50000)
HOST_EXITS, IO = 0x20, 30
ROUND = 100 * MS


def story(rounds):
    """Each round, web01 has 60% of CPU 0 and db 30%. make has a quarter of CPU 1."""
    host = Recorder()
    first = host.records[0]
    host.records[0] = first._replace(
        payload=bytes([first.payload[0] | HOST_EXITS]) + first.payload[1:])
    host.start(WEB)
    host.start(MAKE, cpu=1)
    web, db = Vm(host, WEB, "web01"), Vm(host, DB, "db")
    host.add(SPACE, 1, space(0x100000, 7, "nginx", vm=WEB.pid))
    db.queue(1)
    for start in range(0, rounds * ROUND, ROUND):
        web.run(start + 1 * MS, start + 61 * MS, 0x100000, IO)
        host.run(start + 62 * MS, DB)
        for entry in 63, 74, 85:
            db.run(start + entry * MS, start + (entry + 10) * MS, 0x200000, IO)
        host.run(start + 99 * MS, WEB)
        host.run(start + 24 * MS, IDLE, cpu=1)
        host.run(start + 99 * MS, MAKE, cpu=1)
        if start + ROUND < rounds * ROUND:
            host.tick(start + ROUND)
            host.tick(start + ROUND, cpu=1)
    return host.finish(rounds * ROUND, per_chunk=50)


def busy_cpus(threads):
    host = Recorder()
    for cpu, thread in enumerate(threads):
        host.start(thread, cpu, root=thread.root or MAKE.root)
    return host.finish(SECOND)


@pytest.fixture
def capture(tmp_path):
    (tmp_path / "story").write_bytes(story(10))
    return tmp_path / "story"


def rows_of(frame, kind):
    return {row["comm"] if kind == "process" else row["vm"]: row
            for row in frame["rows"] if row["kind"] == kind}


def test_an_interval_has_the_times_exits_and_steal_that_were_made(capture):
    frame = ptwho_lines("top", "--interval", "200ms", capture)[2]
    assert (frame["start"], frame["end"]) == (SECOND + 400 * MS, SECOND + 600 * MS)
    assert (frame["host"], frame["total"], frame["unattributed"]) == ("lab", 400 * MS, 0)
    assert [(cpu["guest"], cpu["host"], cpu["idle"]) for cpu in frame["cpus"]] == [
        (180 * MS, 20 * MS, 0), (0, 50 * MS, 150 * MS)]
    for kind in "vm", "vcpu":
        assert {name: (row["time"], row["host_time"], row["exits"], row["steal"])
                for name, row in rows_of(frame, kind).items()} == {
            "web01": (120 * MS, 6 * MS, 2, 74 * MS), "db": (60 * MS, 14 * MS, 6, 126 * MS)}
    assert rows_of(frame, "process")["nginx"]["share"] == 0.3
    assert rows_of(frame, "process")["make"]["exits"] is None


@pytest.mark.parametrize("interval", ["10ms", "37ms", "1h"])
@pytest.mark.parametrize("selection", [[], ["--from", "130ms", "--to", "-250ms"]])
def test_intervals_tile_the_time_and_add_up_to_the_report(capture, interval, selection):
    frames = ptwho_lines("top", "-d", interval, *selection, capture)
    report = ptwho_json("report", "--by", "vm", *selection, capture)
    assert all(this["end"] == after["start"] for this, after in zip(frames, frames[1:]))
    assert len({frame["end"] - frame["start"] for frame in frames[:-1]}) <= 1
    assert sum(frame["total"] for frame in frames) == report["total"]
    times = Counter()
    for frame in frames:
        times.update({name: row["time"] for name, row in rows_of(frame, "vm").items()})
        assert frame["total"] == sum(row["time"] for row in frame["rows"]
                                     if row["kind"] not in ("vm", "vcpu"))
    assert times == {row["vm"]: row["time"] for row in report["rows"] if row["where"] == "guest"}


def test_the_time_between_two_recordings_is_one_interval(tmp_path):
    for year in 0, 1:
        host = Recorder(zero=SECOND + year * 365 * 86400 * SECOND,
                        date=(1_772_000_000 + year * 365 * 86400) * SECOND)
        host.start(MAKE)
        (tmp_path / f"{year}.ptwho").write_bytes(host.finish(50 * MS))
    frames = ptwho_lines("top", "-d", "10ms", tmp_path)
    assert [frame["total"] - frame["unattributed"] for frame in frames] == (
        [10 * MS] * 5 + [0] + [10 * MS] * 5)


def test_csv_has_one_header_and_the_rows_of_json(capture):
    rows = list(csv.DictReader(ptwho("top", "-d", "500ms", "--csv", capture).stdout.splitlines()))
    assert [(int(row["end"]), row["kind"], int(row["time"])) for row in rows] == [
        (frame["end"], row["kind"], row["time"])
        for frame in ptwho_lines("top", "-d", "500ms", capture) for row in frame["rows"]]


@pytest.mark.parametrize("key, order", [
    ("share", ["web01", "db"]), ("exits", ["db", "web01"]), ("steal", ["db", "web01"]),
    ("cost", ["web01", "db"]), ("stall", ["db", "web01"]), ("switches", ["db", "web01"]),
    ("name", ["db", "web01"])])
def test_sorting(capture, key, order):
    assert re.findall(r"(?m)^[^V]*VM (\w+)", "\n".join(
        line[:110] for line in ptwho("top", "--sort", key, capture).stdout.splitlines())) == order


def test_a_count_ends_it_and_a_pipe_is_read(capture):
    done = ptwho("top", "-d", "100ms", "-n", 3, "-", stdin=capture.read_bytes())
    assert (done.stdout.count("SHARE%"), done.stderr) == (3, "")


def test_loss_is_shown_by_cause(tmp_path):
    host = Recorder()
    host.start(MAKE)
    host.load(750 * MS, MAKE.root)
    host.tick(SECOND, gap=made.RING_FULL)
    (tmp_path / "lossy").write_bytes(host.finish(SECOND))
    text = ptwho("top", "--strict", tmp_path / "lossy", status=1).stdout
    assert "? unattributed 25.0%" in text and re.search(r"25\.0 +25\.0 +ring_full", text)
    assert re.search(r"\[\|{38}\?{12}\]  75%", text)


def test_a_raw_trace_needs_its_frequency():
    trace = real_trace("skl-host-kvm.pt")
    assert "--tsc-khz" in ptwho("top", trace, status=1).stderr
    frames = ptwho_lines("top", "--tsc-khz", 2_700_000, "-d", "100ms", trace)
    assert frames[0]["end"] - frames[0]["start"] == 270_000_000
    assert sum(frame["total"] for frame in frames) == ptwho_json("report", trace)["total"]


@pytest.mark.parametrize("options, vms, processes", [
    ("--vm web01", {"web01"}, {7}), ("--comm nginx", {"web01"}, {7}),
    ("--pid 50", set(), {50}), ("--vm db --pid 7", set(), set())])
def test_a_selection_lists_fewer_rows_with_the_same_figures(capture, options, vms, processes):
    whole, = ptwho_lines("top", "--count", 1, capture)
    part, = ptwho_lines("top", "--count", 1, *options.split(), capture)
    assert set(rows_of(part, "vm")) == set(rows_of(part, "vcpu")) == vms
    assert {row["pid"] for row in part["rows"] if row["kind"] == "process"} == processes
    assert all(row in whole["rows"] for row in part["rows"]) and part["cpus"] == whole["cpus"]


@pytest.mark.parametrize("words, said", [
    ("-d 1ms FILE", "from 10ms to 1h"), ("-n 0 FILE", "from 1 up"), ("--sort size FILE", "steal"),
    ("--view pods FILE", "tree, stalls or cgroups"),
    ("--socket NONE FILE", "only one of"), ("--cpus 0 FILE", "only one of"),
    ("--socket NONE --from 1s", "need a file")])
def test_usage_errors(capture, words, said):
    paths = {"FILE": capture, "NONE": capture.with_name("none")}
    assert said in ptwho("top", *(paths.get(word, word) for word in words.split()), status=2).stderr


def test_a_socket_without_a_collector(tmp_path):
    assert "no collector listens" in ptwho("top", "--socket", tmp_path / "none", status=1).stderr


def names(lines):
    """Of the tree on the screen, with their marks."""
    at = next(nth for nth, line in enumerate(lines) if "SHARE%" in line)
    column = lines[at].index("NAME")
    return [line[column:].strip() for line in lines[at + 1:-1]
            if line and "held by" not in line]


SCREEN = """\
2026-02-25 06:13:21  500.00 ms  lab (story)
# guest 45.0%  | host 17.5%  ? unattributed 0.0%  idle 37.5%  2.3 KiB/s
0[#############################|||]100% 1[||||||||                        ] 25%
SHARE%    CPU%   COST%  STEAL%  THROT%     STALL  NAME
  30.0    60.0    63.0    37.0       -  40.00 ms  - VM web01 (pid 30)
                held by VM db (pid 40), 100%
  30.0    60.0    63.0    37.0       -  40.00 ms      vCPU 0
  30.0    60.0                                        nginx (pid 7) +idle+kernel
  17.5    35.0                                    - host
  12.5    25.0                                        make (pid 50)
   3.5     7.0                                        qemu (pid 40)
   1.5     3.0                                        qemu (pid 30)
  15.0    30.0    37.0    63.0       -  68.00 ms  - VM db (pid 40)
                held by VM web01 (pid 30), 100%
  15.0    30.0    37.0    63.0       -  68.00 ms      vCPU 0
  15.0    30.0                                        CR3 0x200000
  37.5    75.0                                      idle
   0.0     0.0                                      unattributed
"""


def test_the_screen_at_80_by_24_and_after_q(capture):
    with Terminal("echo before; ptwho top -d 500ms story", capture.parent) as terminal:
        lines = terminal.until("END")
        assert lines[:-1] == SCREEN.splitlines() + [""] * 5
        assert lines[-1].startswith("END  q quit  s sort: share")
        terminal.press("q")
        assert terminal.until("status")[:3] == ["before", "status 0", ""]


def test_keys_sort_and_fold(capture):
    with Terminal("ptwho top story", capture.parent) as terminal:
        terminal.until("END")
        terminal.press("f")
        folded = ["+ VM web01 (pid 30)", "+ host", "+ VM db (pid 40)", "idle", "unattributed"]
        assert names(terminal.until("+ host")) == folded
        terminal.press("s", "s", "s")
        assert names(terminal.until("sort: exits"))[:3] == [folded[2], folded[0], folded[1]]
        terminal.press("r")
        assert names(terminal.until("reversed"))[:3] == [folded[1], folded[0], folded[2]]
        terminal.press("Down", "Right")
        assert names(terminal.until("nginx"))[1:4] == [
            "- VM web01 (pid 30)", "vCPU 0", "nginx (pid 7) +"]
        terminal.press("Down", "Down", "Left")
        assert terminal.until("+ VM web01")[-1].endswith(" 2/7")


def test_resizing_and_scrolling(capture):
    with Terminal("ptwho top story", capture.parent) as terminal:
        first = terminal.until("END")
        terminal.resize(44, 9)
        lines = terminal.until(lambda lines: "SHARE%  NAME" in lines)
        assert len(lines) == 9 and lines[-1].startswith("END")
        assert [line[:2] + line[-5:] for line in lines[2:4]] == ["0[]100%", "1[] 25%"]
        assert names(lines) == names(first)[:2]
        terminal.press("End")
        assert names(terminal.until("  unattributed"))[-2:] == ["idle", "unattributed"]

        for size in (2, 2), (300, 3), (10, 70):
            terminal.resize(*size)
            terminal.until(lambda lines: len(lines) == size[1] and lines[-1].startswith("EN"))
        terminal.resize(132, 40)
        lines = terminal.until(lambda lines: len(lines[2]) > 120 and lines[39].startswith("END"))
        assert names(lines) == names(first)
        terminal.resize(80, 24)
        terminal.press("Home")
        terminal.until(lambda lines: lines == first)


@pytest.mark.parametrize("count", [1, 8, 40, 41, 512])
def test_every_cpu_fits_and_leaves_room_for_the_tree(tmp_path, count):
    threads = [MAKE._replace(tid=100 + cpu) if cpu % 2 == 0 else IDLE for cpu in range(count)]
    (tmp_path / "cpus").write_bytes(busy_cpus(threads))
    with Terminal("ptwho top cpus", tmp_path) as terminal:
        lines = terminal.until("END")
    cpus = lines[2:next(nth for nth, line in enumerate(lines) if "SHARE%" in line)]
    assert len(cpus) <= 8 and "make (pid 50)" in names(lines)
    if count <= 40:
        assert sorted((int(cpu), int(busy)) for cpu, busy in re.findall(
            r"(\d+)\[[| ]+\] *(\d+)%", " ".join(cpus))) == [
                (cpu, 0 if cpu % 2 else 100) for cpu in range(count)]
    else:
        assert "".join("".join(line.split()[1:]) for line in cpus) == ("90" * count)[:count]


@pytest.mark.parametrize("locale, shown", [("C.UTF-8", "日本語"), ("C", "?" * 9)])
def test_names_stay_text(tmp_path, locale, shown):
    comms = ["\x1b[2J%s\n", "日本語", "\udcff" * 15]
    (tmp_path / "odd").write_bytes(busy_cpus(
        Thread(10 + nth, comm, 0x10000 << nth) for nth, comm in enumerate(comms)))
    with Terminal(f"LC_ALL={locale} ptwho top odd", tmp_path) as terminal:
        assert sorted(names(terminal.until("END"))) == sorted([
            "- host", r"\x1b[2J%s\x0a (pid 10)", f"{shown} (pid 11)", r"\xff\x..f\xff\xff (pid 12)",
            "idle", "unattributed"])


def test_a_pause_holds_the_capture_and_an_interrupt_restores_the_terminal(tmp_path):
    (tmp_path / "long").write_bytes(story(600))
    line = "was=$(stty -g); cat long | ptwho top -d 100ms - && test $was = $(stty -g)"
    with Terminal(line, tmp_path) as terminal:
        terminal.until("VM web01")
        terminal.press("Space")
        paused = terminal.until("PAUSED")
        time.sleep(1.2)
        assert terminal.lines() == paused
        terminal.press("Space")
        terminal.until(lambda lines: lines[0] != paused[0])
        terminal.press("C-c")
        terminal.until("status 0")


@pytest.mark.parametrize("line, said", [
    ("ptwho top absent", "absent: No such file"), ("TERM=dumb ptwho top story", "use --batch"),
    ("TERM=no-such ptwho top story", "use --batch")])
def test_an_error_outlasts_the_screen(capture, line, said):
    with Terminal(line, capture.parent) as terminal:
        assert said in "".join(terminal.until("status 1"))


@pytest.fixture
def collector(tmp_path):
    """A real one, which plays a capture at its own pace."""
    (tmp_path / "long").write_bytes(story(1200))
    with subprocess.Popen([BUILD / "ptwho", "collect", "--replay", "long", "--speed", "1",
                           "--set", f"control.socket={tmp_path}/socket"], cwd=tmp_path) as process:
        while not (tmp_path / "socket").exists():
            assert process.poll() is None
            time.sleep(0.02)
        yield process
        process.terminate()


def test_batches_from_the_service(collector, tmp_path):
    with subprocess.Popen([BUILD / "ptwho", "top", "--socket", "socket", "-d", "300ms", "--json"],
                          cwd=tmp_path, stdout=subprocess.PIPE) as top:
        frames = (frame for frame in map(json.loads, top.stdout) if frame["total"])
        _, first, second = next(frames), next(frames), next(frames)
        top.terminate()
        assert top.wait() == 0
    assert first["end"] == second["start"]
    assert rows_of(second, "vm")["web01"]["share"] == pytest.approx(0.3)


def test_the_screen_shows_the_service_until_it_stops(collector, tmp_path):
    with Terminal("ptwho top --socket socket -d 500ms", tmp_path) as terminal:
        assert terminal.until("nginx (pid 7)")[0].endswith("lab (service)")
        collector.terminate()
        assert "has stopped" in terminal.until("status 1")[0]
