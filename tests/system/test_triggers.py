# SPDX-License-Identifier: MIT
"""Triggers, on made-up captures in which each event has a known time and cause."""
import os
import re
import signal
import struct
import subprocess
from pathlib import Path

import pytest

import made
from bench.collect_cases import LOADS
from collecting import Collector, eventually, simulate
from harness import BUILD, ptwho, ptwho_json
from made import Thread
from made_guests import SPACE, Vm, space

MS, SECOND, KIB = 10**6, 10**9, 1 << 10
WEB, BACKUP = Thread(30, "qemu", 0x30000), Thread(50, "backup", 0x50000)
NGINX = 0x100000
CPUID, HOST_EXITS, RING_FULL, OFFLINE = 10, 0x20, 2, 10
UNITS = {"ns": 1, "us": 1000, "ms": MS, "s": SECOND}


def marker(code, kind=12):
    return b"\x02\x32" + struct.pack("<Q", 0xb7a << 52 | kind << 48 | code)


class Host(made.Recorder):
    """One CPU, on which web01 runs whenever nothing else does. Each second is a part."""

    def __init__(self):
        super().__init__()
        first = self.records[0]
        self.records[0] = first._replace(
            payload=bytes([first.payload[0] | HOST_EXITS]) + first.payload[1:])
        self.start(WEB)
        self.vm = Vm(self, WEB, "web01")
        self.add(SPACE, -1, space(NGINX, 7, "nginx", vm=WEB.pid))
        self.opening, self.now = list(self.records), 0

    def guest(self, until):
        """Leaves the guest 10 ns before `until`."""
        while self.now < until:
            end = min(until, self.now // (100 * MS) * 100 * MS + 100 * MS)
            self.vm.run(self.now + 10, end - 10, NGINX, CPUID)
            self.now = end
            if end % (100 * MS) == 0:
                self.tick(end)
            if end % SECOND == 0:
                self.begin_part()
        return self

    def begin_part(self):
        self.add(made.END, self.now)
        self.records += [record._replace(time=record.time + self.now) for record in self.opening
                         if record.type not in (made.CLOCK, made.THREAD)]
        self.add(made.THREAD, self.now - 1, self.threads[0].pack(running=True), 0)
        self.tick(self.now, kind=made.START)

    def hog(self, start, length):
        """The host's backup preempts the guest. The stall is 20 ns longer."""
        self.guest(start).run(start, BACKUP)
        for self.now in range(start // SECOND * SECOND + SECOND, start + length, SECOND):
            self.tick(self.now)
            self.begin_part()
        self.now = start + length
        self.run(self.now, WEB)
        return self

    def mark(self, time, code, in_guest=False, kind=12):
        self.guest(time)
        if in_guest:
            self.enter(time, self.vm.vmcs, NGINX)
        else:
            self.run(time, BACKUP)
        self.put(time + 1, marker(code, kind))
        if in_guest:
            self.load(time + 2, WEB.root)
        else:
            self.run(time + 2, WEB)
        return self

    def lose(self, start, length, cause=RING_FULL):
        self.guest(start).now += length
        self.tick(self.now, gap=cause)
        return self

    def save(self, folder, seconds):
        self.guest(seconds * SECOND - 1000)
        (folder / "host").write_bytes(self.finish(self.now))
        return folder / "host"


def replay(folder, capture, recorder={}, **trigger):
    with Collector(folder, capture, trigger=trigger, recorder=recorder,
                   capture={"enabled": "no"}) as collector:
        return collector.wait()


def logged(collector):
    return [line for line in collector.log.read_text().splitlines() if
            re.search(r"(stall|loss|marker|request) trigger", line)]


def path_in(line):
    return Path(line.rsplit(": ", 1)[1])


def extent(path):
    """From the start of the made-up host's time."""
    report = ptwho_json("report", path)
    return report["start"] - SECOND, report["end"] - SECOND


def said_reach(line):
    return [float(number) * UNITS[unit] for number, unit in
            re.findall(r"([\d.]+) (\w+) (?:before|after) it", line)]


def counts(collector, kind):
    metrics = collector.metrics()
    return [metrics["triggers_total", kind, outcome] for outcome in ("saved", "skipped", "failed")]


def snapshots(folder):
    return sorted((folder / "snapshots").glob("*"))


def stalls_in(path, least="10ms"):
    return [(row["start"] - SECOND, row["time"]) for row in
            ptwho_json("report", "--by", "stall", "--min", least, "--limit", 1000, "--strict",
                       path)["rows"]]


def test_a_stall_at_the_limit_fires_and_its_line_names_the_culprit(tmp_path):
    host = Host().hog(1010 * MS, 10 * MS - 21).hog(50_010 * MS, 10 * MS - 20)
    collector = replay(tmp_path, host.save(tmp_path, 60), stall="10ms")
    line, = logged(collector)
    assert "web01 vCPU 0 stalled for 10.00 ms" in line and "nginx (pid 7)" in line
    assert "backup (pid 50) held its CPU" in line
    assert stalls_in(path_in(line)) == [(50_010 * MS - 9, 10 * MS)]
    assert counts(collector, "stall") == [1, 0, 0]


@pytest.mark.parametrize("vm, fires", [("db01", False), ("w?b*", True)])
def test_only_the_named_vms_stalls_fire(tmp_path, vm, fires):
    capture = Host().hog(1010 * MS, 20 * MS).save(tmp_path, 5)
    assert counts(replay(tmp_path, capture, stall="10ms", vm=vm), "stall") == [fires, 0, 0]


def test_a_stall_that_outlasts_before_is_held_whole(tmp_path):
    capture = Host().hog(20_500 * MS, 7 * SECOND).save(tmp_path, 40)
    line, = logged(replay(tmp_path, capture, stall="1s", before="1s"))
    assert stalls_in(path_in(line)) == stalls_in(capture) == [(20_500 * MS - 9, 7 * SECOND + 20)]
    assert extent(path_in(line))[0] == 19 * SECOND


def test_the_line_says_if_the_recorder_has_lost_a_stalls_start(tmp_path):
    capture = Host().hog(20_500 * MS, 7 * SECOND).save(tmp_path, 40)
    line, = logged(replay(tmp_path, capture, {"time": "2s"}, stall="1s"))
    assert "stalled for 7.000 s" in line and "the snapshot lacks its start" in line


@pytest.fixture(scope="module")
def thousand(tmp_path_factory):
    host = Host()
    for second in range(1000):
        host.hog(second * SECOND + 10 * MS, 20 * MS)
    return host.save(tmp_path_factory.mktemp("thousand"), 1000)


def test_a_thousand_stalls_stay_within_the_budget_at_every_moment(thousand, tmp_path):
    most = 0

    def ended():
        """Stopped, so that the sizes are all of one moment."""
        nonlocal most
        os.kill(pid, signal.SIGSTOP)
        state = os.waitid(os.P_PID, pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        most = max(most, sum(path.stat().st_size for path in snapshots(tmp_path)))
        os.kill(pid, signal.SIGCONT)
        return state.si_code != os.CLD_STOPPED

    with Collector(tmp_path, thousand, capture={"enabled": "no"},
                   trigger=dict(stall="10ms", cool_down=0, after=0, budget="256K")) as collector:
        pid = collector.process.pid
        eventually(ended, 300)
        collector.wait()
    saved, skipped, failed = counts(collector, "stall")
    lines = logged(collector)
    assert (saved + skipped, failed) == (1000, 0) and len(lines) == saved > 900
    assert 128 * KIB < most <= 256 * KIB
    assert snapshots(tmp_path) == sorted(map(path_in, lines[-len(snapshots(tmp_path)):]))
    assert (999_010 * MS - 9, 20 * MS + 20) in stalls_in(path_in(lines[-1]))


def test_a_thousand_stalls_get_a_snapshot_a_minute_by_default(thousand, tmp_path):
    assert counts(replay(tmp_path, thousand, stall="10ms"), "stall") == [17, 983, 0]


@pytest.mark.slow
def test_a_snapshot_of_the_busy_64_cpu_host_reaches_ten_seconds_back(tmp_path):
    """The host of docs/performance.md, in the parts that the service would cut."""
    simulate(tmp_path / "host", exact=0, cpus=64, vms=125, vcpus=4, ticks=1400, part_ticks=19,
             hog_tick=1150, **LOADS["busy"])
    with Collector(tmp_path, tmp_path / "host", trigger={"stall": "30ms"}) as collector:
        collector.process.wait(900)
        line, = logged(collector.wait())
    (start, length), *_ = stalls_in(path_in(line), "30ms")
    first, last = extent(path_in(line))
    assert start == pytest.approx(11_490 * MS, abs=10 * MS) and length > 50 * MS
    assert first <= start - 10 * SECOND and start + length + 2 * SECOND <= last


def test_a_marker_gets_the_time_around_it_and_one_line(tmp_path):
    at = 100 * SECOND + 250 * MS
    host = Host().mark(5 * SECOND + MS, 1, kind=4).mark(at, 42)
    collector = replay(tmp_path, host.save(tmp_path, 300), marker="yes")
    line, = logged(collector)
    assert "marker trigger: marker 42 came from backup (pid 50) on the host" in line
    assert [path_in(line)] == snapshots(tmp_path)
    assert re.fullmatch(r"snapshot-\d{8}T\d{6}Z\.ptwho", path_in(line).name)
    assert path_in(line).stat().st_mode & 0o777 == 0o600
    start, end = extent(path_in(line))
    assert (start, end) == (70 * SECOND, 103 * SECOND)  # 30 s and 2 s, in whole parts
    assert said_reach(line) == pytest.approx([at - start, end - at], abs=10 * MS)
    assert counts(collector, "marker") == [1, 0, 0]
    ptwho("report", "--strict", path_in(line))


@pytest.mark.parametrize("settings, fires", [({}, False), ({"vm": "db*"}, False),
                                             ({"vm": "web*"}, True), ({"vm": WEB.pid}, True)])
def test_a_guests_marker_counts_only_if_its_vm_is_named(tmp_path, settings, fires):
    capture = Host().mark(2050 * MS, 9, in_guest=True).save(tmp_path, 5)
    lines = logged(replay(tmp_path, capture, marker="yes", **settings))
    assert ["marker 9 came from nginx (pid 7) in VM web01" in line for line in lines] == [
        True] * fires


def test_lost_trace_fires_but_an_offline_cpu_does_not(tmp_path):
    host = Host().lose(3010 * MS, 20 * MS, OFFLINE).lose(10_010 * MS, 30 * MS)
    line, = logged(replay(tmp_path, host.save(tmp_path, 20), loss="yes", before="3s"))
    assert re.search(r"loss trigger: 30\.\d+ ms of CPU time was lost, with the cause ring_full",
                     line)
    start, end = extent(path_in(line))
    assert start <= 7 * SECOND and 12 * SECOND < end
    assert ptwho_json("report", path_in(line))["losses"]["ring_full"]["time"] >= 30 * MS


def test_nothing_fires_unless_it_is_set(tmp_path):
    host = Host().mark(1050 * MS, 1).lose(2010 * MS, 30 * MS).hog(3010 * MS, 80 * MS)
    assert not logged(replay(tmp_path, host.save(tmp_path, 6))) and not snapshots(tmp_path)


def test_each_kind_has_its_own_cool_down(tmp_path):
    host = Host()
    for second in range(1, 26):
        host.mark(second * SECOND + 50 * MS, second)
        if second == 5:
            host.lose(5510 * MS, MS)
    collector = replay(tmp_path, host.save(tmp_path, 30), marker="yes", loss="yes", cool_down="10s")
    lines = [line for line in logged(collector) if "marker" in line.split(": ")[2]]
    assert [int(re.search(r"marker (\d+) came", line)[1]) for line in lines] == [1, 11, 21]
    assert ["(9 skipped since the last)" in line for line in lines] == [False, True, True]
    assert counts(collector, "marker") == [3, 22, 0] and counts(collector, "loss") == [1, 0, 0]


def stall_lengths(collector):
    return [round(float(re.search(r"stalled for ([\d.]+) ms", line)[1]))
            for line in logged(collector)]


def test_a_stall_twice_as_long_as_the_last_saved_fires_in_the_cool_down(tmp_path):
    host = Host()
    for nth, length in enumerate([11, 21, 23, 45, 12, 47]):
        host.hog(nth * 5 * SECOND + 1010 * MS, length * MS)
    collector = replay(tmp_path, host.save(tmp_path, 30), stall="10ms")
    assert stall_lengths(collector) == [11, 23, 47] and counts(collector, "stall") == [3, 3, 0]


def test_a_stall_twice_as_long_takes_the_place_of_one_that_waits(tmp_path):
    host = Host().hog(1010 * MS, 11 * MS).hog(1510 * MS, 12 * MS).hog(2010 * MS, 80 * MS)
    collector = replay(tmp_path, host.save(tmp_path, 10), stall="10ms")
    assert stall_lengths(collector) == [80] and counts(collector, "stall") == [1, 2, 0]
    line, = logged(collector)
    assert "(2 skipped since the last)" in line and len(stalls_in(path_in(line))) == 3


@pytest.mark.parametrize("first", range(4))
def test_the_earliest_marker_of_all_cpus_fires(tmp_path, first):
    host = made.Recorder()
    for cpu in range(4):
        host.start(Thread(60 + cpu, "app", 0x60000 + cpu * 0x2000), cpu)
    for cpu in range(4):
        host.put(MS + (cpu - first) % 4 * 100, marker(cpu), cpu)
    (tmp_path / "host").write_bytes(host.finish(2 * MS))
    collector = replay(tmp_path, tmp_path / "host", marker="yes")
    line, = logged(collector)
    assert f"marker trigger: marker {first} came from app (pid {60 + first})" in line
    assert counts(collector, "marker") == [1, 3, 0]


def test_an_event_just_before_the_end_is_still_saved(tmp_path):
    line, = logged(replay(tmp_path, Host().mark(4950 * MS, 1).save(tmp_path, 5), marker="yes"))
    assert extent(path_in(line)) == (0, 5 * SECOND - 1000)


def test_the_budget_takes_only_triggered_snapshots_and_outlives_a_restart(tmp_path):
    host = Host()
    for second in range(3, 180, 3):
        host.mark(second * SECOND + 50 * MS, second)
    capture = host.save(tmp_path, 180)
    with Collector(tmp_path, capture, "--speed", 1) as collector:
        collector.until(lambda: collector.metrics()["recorder_reach_seconds"])
        by_hand = Path(ptwho("snapshot", "--socket", collector.socket).stdout.strip())
        collector.stop()
    folder = by_hand.parent
    settings = dict(marker="yes", cool_down=0, after=0, before="10s")
    earlier = [path_in(line) for line in logged(replay(tmp_path, capture, **settings))]
    renamed = earlier.pop().rename(folder / "ticket-4711.ptwho")
    alike, link = (folder / f"snapshot-2020010{day}T000000Z.ptwho" for day in (1, 2))
    alike.write_bytes(bytes(100 * KIB))
    link.symlink_to(renamed)
    precious = {by_hand, renamed, alike, link}
    for path in precious:
        os.utime(path, (1, 1))

    written = list(map(path_in, logged(replay(tmp_path, capture, budget="64K", **settings))))
    kept = set(snapshots(tmp_path)) - precious
    assert precious < set(snapshots(tmp_path)) and len(written) == 59
    assert kept == set(written[-len(kept):])
    sizes = [path.stat().st_size for path in kept]
    assert 64 * KIB - 2 * max(sizes) < sum(sizes) <= 64 * KIB


def test_a_snapshot_is_shortened_to_fit_the_budget(tmp_path):
    capture = Host().mark(500 * SECOND + MS, 1).save(tmp_path, 503)
    line, = logged(replay(tmp_path, capture, {"time": "1h"}, marker="yes", before="1h",
                          budget="64K"))
    assert 60 * KIB < path_in(line).stat().st_size <= 64 * KIB
    start, end = extent(path_in(line))
    assert 0 < start < 500 * SECOND < end


def test_a_snapshot_that_cannot_fit_deletes_nothing(tmp_path):
    replay(tmp_path, Host().mark(1050 * MS, 5).save(tmp_path, 5), marker="yes")
    before = snapshots(tmp_path)
    simulate(tmp_path / "host", cpus=8, vms=8, hog_tick=50)
    line, = logged(replay(tmp_path, tmp_path / "host", stall="30ms", budget="64K"))
    assert "stalled for" in line and "raise the triggers' budget" in line
    assert snapshots(tmp_path) == before != []


def test_a_failed_snapshot_is_logged_with_its_event_and_counted(tmp_path):
    (tmp_path / "snapshots").touch()
    collector = replay(tmp_path, Host().mark(1050 * MS, 5).save(tmp_path, 5), marker="yes")
    line, = logged(collector)
    assert "marker 5 came from backup" in line and "snapshots: Not a directory" in line
    assert counts(collector, "marker") == [0, 0, 1]


def mark_each_second(folder, seconds):
    host = Host()
    for second in range(1, seconds):
        host.mark(second * SECOND + 50 * MS, second)
    return host.save(folder, seconds)


def test_a_failed_snapshot_starts_a_short_pause_and_no_cool_down(faulty, tmp_path):
    (tmp_path / "full").touch()
    with Collector(tmp_path, mark_each_second(tmp_path, 20), env=faulty,
                   capture={"enabled": "no"}, trigger={"marker": "yes"}) as collector:
        lines = logged(collector.wait())
    assert all("No space left" in line for line in lines) and not snapshots(tmp_path)
    # 2 s of `after`, and 5 s of pause.
    assert [int(re.search(r"marker (\d+) came", line)[1]) for line in lines] == [1, 8, 15]


def test_snapshots_give_way_to_keep_free_unless_that_would_not_help(faulty, tmp_path):
    capture = mark_each_second(tmp_path, 100)

    def run(keep_free):
        with Collector(tmp_path, capture, env=faulty,
                       capture={"enabled": "no", "keep_free": keep_free},
                       trigger=dict(marker="yes", cool_down=0, after=0, before="10s")) as collector:
            return logged(collector.wait())

    (tmp_path / "size").write_bytes(bytes((3072 + 64) * KIB))  # 2 MiB are for a capture's chunk
    written, kept = list(map(path_in, run("1M"))), snapshots(tmp_path)
    sizes = [path.stat().st_size for path in kept]
    assert len(kept) < len(written) and set(kept) == set(written[-len(kept):])
    assert 64 * KIB - 2 * max(sizes) < sum(sizes) <= 64 * KIB
    lines = run("2M")
    assert lines and all("keep-free" in line for line in lines) and snapshots(tmp_path) == kept


@pytest.fixture(scope="module")
def quiet(tmp_path_factory):
    return Host().save(tmp_path_factory.mktemp("quiet"), 600)


def request(collector, status=0):
    collector.until(lambda: collector.metrics()["recorder_reach_seconds"])
    return ptwho("snapshot", "--trigger", "--socket", collector.socket, status=status)


def test_a_request_waits_for_its_snapshot_and_keeps_to_the_cool_down(quiet, tmp_path):
    with Collector(tmp_path, quiet, "--speed", 4, trigger={"cool_down": "1h"}) as collector:
        path = Path(request(collector).stdout.strip())
        line, = logged(collector)
        assert path_in(line) == path and said_reach(line)[1] >= 2 * SECOND
        assert "cool-down" in request(collector, 6).stderr
        collector.reload(trigger={"request": "no"})
        collector.says("in force")
        assert "request = yes" in request(collector, 1).stderr
        assert counts(collector.stop(), "request") == [1, 1, 0]


def test_a_stop_answers_a_request_that_still_waits(quiet, tmp_path):
    command = [BUILD / "ptwho", "snapshot", "--trigger", "--socket", tmp_path / "socket"]
    with Collector(tmp_path, quiet, "--speed", 1, trigger={"after": "60s"}) as collector:
        collector.until(lambda: collector.metrics()["recorder_reach_seconds"])
        clients = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
        collector.until(lambda: counts(collector, "request")[1])  # so the other one has fired
        collector.stop()
    said = "".join(client.communicate()[0] for client in clients)
    assert sorted(client.returncode for client in clients) == [0, 6]
    assert [Path(said.strip())] == snapshots(tmp_path)


def test_a_stalled_snapshot_holds_up_neither_draining_nor_analysis(faulty, tmp_path):
    capture = Host().mark(1050 * MS, 1).save(tmp_path, 600)
    (tmp_path / "stall").touch()
    with Collector(tmp_path, capture, "--speed", 5, env=faulty, capture={"enabled": "no"},
                   trigger={"marker": "yes", "after": 0}) as collector:
        collector.until(lambda: snapshots(tmp_path))
        traced = collector.metrics()["traced_seconds_total"]
        collector.until(lambda: collector.metrics()["traced_seconds_total"] > traced + 8 * SECOND)
        assert not logged(collector)
        (tmp_path / "stall").unlink()
        collector.says("marker 1 came")
        assert collector.stop().metrics()["dropped_seconds_total", "analysis"] == 0


def test_a_reload_sets_a_trigger(tmp_path):
    with Collector(tmp_path, mark_each_second(tmp_path, 600), "--speed", 5) as collector:
        collector.until(lambda: collector.metrics()["traced_seconds_total"] > 2 * SECOND)
        assert not logged(collector)
        collector.reload(trigger={"marker": "yes"})
        collector.says("marker trigger")


@pytest.mark.parametrize("settings, words", [
    ("trigger.stall=10", "a duration from 100us"), ("trigger.stall=50us", "a duration from 100us"),
    ("trigger.stall=yes", "such as 10ms"), ("trigger.after=2m", "from 0 to 60s"),
    ("trigger.budget=2", "64K or more"), ("trigger.vm=", "a VM's name"),
    ("trigger.marker=yes", "ptwrite"), ("trigger.loss=yes recorder.size=0", "need the flight"),
    ("trigger.stall=1ms trace.providers=no-exits", "sideband of VM exits"),
    ("trigger.stall=1ms trace.no-sideband=yes", "sideband of VM exits")])
def test_settings_that_could_never_fire_are_refused(settings, words):
    sets = [f"--set={setting}" for setting in settings.split()]
    assert words in ptwho("collect", "--check", "-c", os.devnull, *sets, status=2).stderr


@pytest.mark.parametrize("arguments, words", [
    ("--trigger stall=10ms", "needs --overwrite"),
    ("--overwrite --trigger loss -o -", "a file's name"),
    ("--overwrite --trigger stall", "such as 10ms"),
    ("--overwrite --trigger stal=1ms", "stall=TIME"),
    ("--overwrite --trigger after=1s", "no trigger is set"),
    ("--overwrite --trigger marker", "ptwrite")])
def test_record_refuses_them_too(arguments, words, tmp_path):
    assert words in ptwho("record", "-o", tmp_path / "out", *arguments.split(), status=2).stderr
    assert not list(tmp_path.iterdir())
