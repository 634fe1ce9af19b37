# SPDX-License-Identifier: MIT
"""The collector on a replay: files, budgets, faults of the disk, snapshots and churn."""
import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from collecting import Collector, simulate
from harness import BUILD, ptwho, ptwho_json, ptwho_lines

SECOND, KIB, MIB = 10**9, 1 << 10, 1 << 20
CPUS = 2


@pytest.fixture(scope="module")
def minute(tmp_path_factory):
    """In parts of a second, each about 50 KiB in a file."""
    path = tmp_path_factory.mktemp("minute") / "minute.ptwho"
    return SimpleNamespace(path=path, **simulate(path, ticks=6000, vms=3, vm_starts=4, slices=5))


@pytest.fixture(scope="module")
def endless(tmp_path_factory):
    """Ten minutes in parts of half a second, for tests that act while it plays."""
    path = tmp_path_factory.mktemp("endless") / "endless.ptwho"
    simulate(path, ticks=12000, tick_ms=50, part_ticks=10, slices=5, exits=10)
    return path


def collect(folder, replay, status=0, **settings):
    with Collector(folder, replay, **settings) as collector:
        return collector.wait(status)


def sizes(files):
    return [file.stat().st_size for file in files]


def number(file):
    return int(file.name.split("-")[1])


def lost(report, cause):
    return report["losses"].get(cause, {"time": 0})["time"]


def test_live_totals_equal_the_report_and_what_ran(minute, tmp_path):
    collector = collect(tmp_path, minute.path, capture={"file_age": "10s"})
    metrics = collector.metrics()
    report = ptwho_json("report", "--by", "vm", "--strict", collector.captures)
    vms = {row["vm"]: row for row in report["rows"] if row["vm"]}
    assert len(vms) == 3 + 4
    assert metrics["traced_seconds_total"] == report["total"] == minute.total
    assert metrics["cpu_seconds_total", "guest"] == minute.guest
    for name, row in vms.items():
        assert metrics["vm_guest_seconds_total", name] == row["time"]
        assert metrics["vm_host_seconds_total", name] == row["host_time"]
    assert sum(metrics["vm_steal_seconds_total", name] for name in vms) == minute.steal
    assert sum(metrics["vm_exits_total", name] for name in vms) == minute.exits
    assert metrics["written_bytes_total"] == metrics["stored_bytes"] == sum(
        sizes(collector.files()))
    assert report == ptwho_json("report", "--by", "vm", minute.path)


def test_files_rotate_by_age_and_each_stands_alone(minute, tmp_path):
    collector = collect(tmp_path, minute.path, capture={"file_age": "10s"})
    assert collector.files()[1].name == "capture-00000002-20260225T061330Z.ptwho"
    reports = [ptwho_json("report", "--by", "process", "--strict", file)
               for file in collector.files()]
    assert [report["total"] for report in reports] == [10 * SECOND * CPUS] * 6
    for report in reports:
        assert report["unattributed"] == 0
        assert all(row["vm"] or row["comm"] or row["time"] < SECOND // 100
                   for row in report["rows"])
    assert {file.stat().st_mode & 0o777 for file in collector.files()} == {0o600}


def test_the_budget_takes_only_its_own_oldest_files(minute, tmp_path):
    captures = tmp_path / "captures"
    captures.mkdir()
    precious = [captures / name for name in (
        "trace.ptwho", "capture-1.ptwho", "capture-00000001-20200101T000000Z.ptwho.keep")]
    for file in precious:
        file.write_bytes(bytes(MIB))
    link = captures / "capture-00000002-20200101T000000Z.ptwho"
    link.symlink_to(precious[0])
    earlier = captures / "capture-00000007-20990101T000000Z.ptwho"
    earlier.write_bytes(bytes(KIB))

    collector = collect(tmp_path, minute.path, capture={"file_size": "200K", "budget": "1M"})
    assert sizes(precious) == [MIB] * 3 and link.exists() and not earlier.exists()
    files = sorted(set(collector.files()) - {link, *precious})
    assert number(files[0]) > 8
    assert [number(file) - number(files[0]) for file in files] == list(range(len(files)))
    assert all(200 * KIB <= size < 280 * KIB for size in sizes(files[:-1]))
    assert 500 * KIB < sum(sizes(files)) <= MIB
    assert ptwho_json("report", "--strict", *files)["end"] == 61 * SECOND


def test_old_files_give_way_to_keep_free(minute, faulty, tmp_path):
    (tmp_path / "size").write_bytes(bytes(4 * MIB))
    collector = collect(tmp_path, minute.path, env=faulty,
                        capture={"file_size": "200K", "keep_free": "1M"})
    assert 500 * KIB < sum(sizes(collector.files())) <= MIB  # 2 MiB are for the next write
    assert collector.metrics()["dropped_seconds_total", "capture"] == 0


def test_a_disk_that_others_have_filled_costs_no_history(minute, tmp_path):
    before = collect(tmp_path, minute.path).files()
    collector = collect(tmp_path, minute.path, status=1, capture={"keep_free": "1000T"})
    assert collector.files() == before
    assert collector.log.read_text().count("captures: the disk is too full to leave keep-free") == 1
    assert collector.metrics()["dropped_seconds_total", "capture"] == minute.total


def dropped(collector):
    return collector.metrics()["dropped_seconds_total", "capture"]


def check_recovery(collector):
    """What the metrics count as dropped is the gap in the files, and analysis lost nothing."""
    written = collector.metrics()["written_bytes_total"]
    collector.until(lambda: collector.metrics()["written_bytes_total"] > written + 50 * KIB)
    metrics = collector.stop().metrics()
    done = ptwho("report", "--json", collector.captures)
    report = ptwho_json("report", collector.captures)
    assert "the disk did not keep up" in done.stderr and "damaged" not in done.stderr
    assert lost(report, "slow_writer") > SECOND
    assert lost(report, "slow_writer") == pytest.approx(dropped(collector), abs=SECOND // 10)
    assert report["unattributed"] - lost(report, "slow_writer") < SECOND // 100
    assert metrics["lost_seconds_total", "slow_writer"] == metrics[
        "dropped_seconds_total", "analysis"]
    return report


def test_a_full_disk(endless, faulty, tmp_path):
    with Collector(tmp_path, endless, "--speed", 4, env=faulty) as collector:
        collector.until(lambda: collector.metrics()["written_bytes_total"])
        (tmp_path / "full").touch()
        collector.says("No space left on device; free some space")
        collector.until(lambda: dropped(collector) > 2 * SECOND)
        (tmp_path / "full").unlink()
        collector.says("again")
        report = check_recovery(collector)
    assert report["total"] == collector.metrics()["traced_seconds_total"]
    assert collector.log.read_text().count("No space") == 1
    assert len(collector.files()) == 2


def test_a_vanished_directory(endless, tmp_path):
    with Collector(tmp_path, endless, "--speed", 4) as collector:
        collector.until(lambda: collector.metrics()["written_bytes_total"])
        shutil.rmtree(collector.captures)
        collector.says("has vanished")
        collector.says("again;")
        collector.until(lambda: dropped(collector))
        collector.stop()
    report = ptwho_json("report", collector.captures)
    assert lost(report, "slow_writer") == pytest.approx(dropped(collector), abs=SECOND // 10)
    assert report["rows"]


def test_a_stalled_disk_holds_up_neither_analysis_nor_the_socket(endless, faulty, tmp_path):
    with Collector(tmp_path, endless, "--speed", 4, env=faulty,
                   capture={"backlog": "1M"}) as collector:
        collector.until(lambda: collector.metrics()["written_bytes_total"])
        (tmp_path / "stall").touch()
        collector.says("the disk is stalled")
        traced = collector.metrics()["traced_seconds_total"]
        collector.until(lambda: collector.metrics()["traced_seconds_total"] > traced + 2 * SECOND)
        assert collector.metrics()["backlog_bytes", "capture"] <= MIB
        assert "vm1" in ptwho("top", "--socket", collector.socket, "--batch", "--count", 1).stdout
        (tmp_path / "stall").unlink()
        collector.says("the disk has caught up")
        recorded = ptwho_json("report", "--strict", snapshot(collector))
        report = check_recovery(collector)
    assert report["total"] == collector.metrics()["traced_seconds_total"]
    assert recorded["start"] == report["start"] and not recorded["unattributed"]


def test_analysis_that_falls_behind_counts_its_gap(minute, tmp_path):
    """No analysis takes a minute in 6 ms."""
    with Collector(tmp_path, minute.path, "--speed", 10000,
                   capture={"backlog": "64K", "enabled": "no"}) as collector:
        metrics = collector.wait().metrics()
    assert "analysis is too slow" in collector.log.read_text()
    attributed = sum(metrics["cpu_seconds_total", mode] for mode in ("guest", "host", "idle"))
    assert 0 < attributed == pytest.approx(
        minute.total - metrics["dropped_seconds_total", "analysis"], rel=0.05)
    assert metrics["lost_seconds_total", "slow_writer"] == pytest.approx(
        metrics["traced_seconds_total"] - attributed, abs=SECOND // 100)


def snapshot(collector):
    return Path(ptwho("snapshot", "--socket", collector.socket).stdout.rstrip("\n"))


def traced_for(collector, seconds):
    collector.until(lambda: collector.metrics()["traced_seconds_total"] > seconds * CPUS * SECOND)


def test_the_flight_recorder_alone_keeps_its_time(endless, tmp_path):
    with Collector(tmp_path, endless, "--speed", 10, capture={"enabled": "no"},
                   recorder={"time": "3s"}) as collector:
        traced_for(collector, 6)
        assert collector.socket.stat().st_mode & 0o777 == 0o600
        paths = [snapshot(collector), snapshot(collector)]
        collector.stop()
    assert len(set(paths)) == 2 and not collector.captures.exists()
    assert not collector.socket.exists()
    for path in paths:
        report = ptwho_json("report", "--by", "vm", "--strict", path)
        assert 2.5 * SECOND <= report["end"] - report["start"] <= 4 * SECOND
        assert {row["vm"] for row in report["rows"]} == {None, "vm1", "vm2"}
        assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("enabled", ["yes", "no"])
def test_the_flight_recorder_fills_its_size_with_compressed_parts(minute, tmp_path, enabled):
    """Uncompressed, its 2 MiB would hold what takes a fifth of that in a file."""
    collector = collect(tmp_path, minute.path, capture={"enabled": enabled, "backlog": "64K"},
                        recorder={"size": "2M"})
    metrics = collector.metrics()
    stored = metrics["recorder_reach_seconds"] / (60 * SECOND) * minute.path.stat().st_size
    assert MIB < stored < metrics["recorder_bytes"] <= metrics["recorder_limit_bytes"] == 2 * MIB


def test_a_snapshot_is_a_piece_of_the_captures_and_its_reach_is_shown(endless, tmp_path):
    with Collector(tmp_path, endless, "--speed", 10, recorder={"time": "4s"}) as collector:
        traced_for(collector, 10)
        done = ptwho("snapshot", "--socket", collector.socket)
        frame = ptwho_json("top", "--socket", collector.socket, "--count", 1, "-d", "100ms")
        reach = collector.stop().metrics()["recorder_reach_seconds"]
    part = ptwho_json("report", "--by", "vcpu", "--strict", done.stdout.strip())
    said = float(re.search(r"holds the last ([\d.]+) s", done.stderr)[1]) * SECOND
    assert said == pytest.approx(part["end"] - part["start"], abs=SECOND // 100)
    for time in said, reach, frame["recorder_reach"]:
        assert 4 * SECOND <= time <= 4.5 * SECOND + 1  # it forgets a part at a time
    spans = [ptwho_lines("timeline", "--from", part["start"] + SECOND, "--to", part["end"] - SECOND,
                         path) for path in (done.stdout.strip(), collector.captures)]
    assert spans[0] and spans[0] == spans[1]


def test_the_default_size_follows_the_cpus_within_a_share_of_memory(tmp_path):
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    limits = []
    for cpus in 2, 12, 1024:
        simulate(tmp_path / "host", cpus=cpus, vms=cpus, vcpus=1, ticks=2, slices=2, jobs=0)
        limits.append(collect(tmp_path, tmp_path / "host").metrics()["recorder_limit_bytes"])
    assert limits[2] <= max(memory // 32, 64 * MIB)
    assert limits[:2] == [64 * MIB, min(12 * 8 * MIB, limits[2])]


def test_wraps_take_no_room_in_the_flight_recorder(tmp_path):
    """Two CPUs that switch seldom write 2 MB of trace a second, four times its size."""
    simulate(tmp_path / "host", exact=0, ticks=1500, part_ticks=20, slices=3, exits=1, jobs=0)
    assert ptwho_json("info", tmp_path / "host")["trace_bytes"] > 15 * 2 * 10**6
    with Collector(tmp_path, tmp_path / "host", "--speed", 1,
                   recorder={"size": "512K"}) as collector:
        traced_for(collector, 2)
        path = snapshot(collector)
        collector.stop()
    part = ptwho_json("report", "--strict", path)
    assert part["end"] - part["start"] > SECOND
    assert ptwho_json("info", path)["trace_bytes"] > 4 * 512 * KIB


def test_snapshot_explains_each_refusal(endless, tmp_path):
    def refusal(status=1):
        return ptwho("snapshot", "--socket", tmp_path / "socket", status=status).stderr

    assert "no collector listens" in refusal()
    (tmp_path / "snapshots").touch()
    with Collector(tmp_path, endless, "--speed", 1) as collector:
        traced_for(collector, 0)
        assert f"{tmp_path}/snapshots: Not a directory" in refusal()
        collector.reload(recorder={"size": 0})
        collector.says("in force")
        assert "recorder is off" in refusal()

        clients = [socket.socket(socket.AF_UNIX) for _ in range(24)]
        for client in clients:
            client.connect(str(collector.socket))
        assert "too many clients" in refusal(6)
        clients[0].sendall(b"snapshot")
        while clients[0].recv(64):
            pass
        assert "recorder is off" in refusal()
        collector.stop()


def test_snapshot_gives_up_on_a_stopped_collector_and_leaves_no_request(endless, tmp_path):
    with Collector(tmp_path, endless, "--speed", 1) as collector:
        traced_for(collector, 0)
        collector.process.send_signal(signal.SIGSTOP)
        os.waitpid(collector.process.pid, os.WUNTRACED)
        assert "it is stopped" in ptwho("snapshot", "--socket", collector.socket, status=1).stderr
        collector.process.send_signal(signal.SIGCONT)
        path = snapshot(collector)
        collector.stop()
    assert list(path.parent.iterdir()) == [path]


def test_idle_tops_leave_room_for_a_snapshot(endless, tmp_path):
    with Collector(tmp_path, endless, "--speed", 1) as collector, contextlib.ExitStack() as stack:
        traced_for(collector, 0)
        words, tops = ["top", "--json", "--interval", "100ms", "--socket", collector.socket], []
        for _ in range(16):
            top = subprocess.Popen([BUILD / "ptwho", *words], stdout=subprocess.PIPE)
            stack.enter_context(top)
            stack.callback(top.kill)
            assert top.stdout.readline()
            top.send_signal(signal.SIGSTOP)
            tops.append(top)
        assert "close another top" in ptwho(*words, status=6).stderr
        assert ptwho_json("report", "--strict", snapshot(collector))["rows"]
        tops[0].kill()
        collector.until(lambda: not subprocess.run([BUILD / "ptwho", *words, "--count", "1"],
                                                   capture_output=True).returncode)
        collector.stop()


@pytest.mark.slow
def test_a_client_that_asks_nothing_loses_its_place_but_a_slow_top_does_not(endless, tmp_path):
    with Collector(tmp_path, endless, "--speed", 1) as collector:
        traced_for(collector, 0)
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(str(collector.socket))
            assert ptwho_lines("top", "--interval", "12s", "--count", 1, "--socket",
                               collector.socket)
            client.settimeout(90)
            assert client.recv(64) == b""


def test_a_second_collector_is_refused_but_a_dead_one_is_replaced(endless, minute, tmp_path):
    with Collector(tmp_path, endless, "--speed", 1) as first:
        first.until(first.files)
        again = ("collect", "--config", first.config, "--replay", minute.path)
        assert "another collector listens" in ptwho(*again, status=6).stderr
        assert "another collector writes there" in ptwho(
            *again, "--set", "control.socket=", "--set", "metrics.file=", status=1).stderr
        assert len(first.files()) == 1
    assert first.socket.exists()
    ptwho(*again)


def test_a_reload_takes_all_or_nothing(endless, tmp_path):
    moved = tmp_path / "moved"
    with Collector(tmp_path, endless, "--speed", 4) as collector:
        collector.until(collector.files)
        collector.reload(capture={"directory": moved, "budget": "lots"},
                         trace={"guest_table": f"vm1={tmp_path}/missing.csv"})
        collector.says("the old settings stay in force")
        assert "ptwho.conf:4: budget = lots: expected a size" in collector.log.read_text()
        snapshot(collector)
        assert not moved.exists()

        collector.settings.pop("trace")
        collector.socket = tmp_path / "socket2"
        collector.reload(capture={"budget": "1G"}, control={"socket": collector.socket})
        collector.until(lambda: moved.exists() and sum(sizes(moved.iterdir())))
        snapshot(collector)
        assert not (tmp_path / "socket").exists()
        metrics = collector.stop().metrics()
    report = ptwho_json("report", "--strict", collector.captures, moved)
    assert report["total"] == metrics["traced_seconds_total"]


def test_a_replay_takes_only_a_capture(tmp_path):
    (tmp_path / "text").write_text("hello")
    assert "not a capture" in ptwho("collect", "--replay", tmp_path / "text", status=1).stderr
    assert "holds no capture" in ptwho("collect", "--replay", tmp_path, status=1).stderr
    assert "needs --replay" in ptwho("collect", "--speed", 2, status=2).stderr


@pytest.mark.slow
def test_a_days_churn_leaves_memory_and_descriptors_flat(heap_logged, tmp_path):
    day = tmp_path / "day.ptwho"
    truth = simulate(day, ticks=86400, tick_ms=1000, part_ticks=60, vms=4, vcpus=1, slices=8,
                     jobs=6, exits=1, vm_starts=10000)
    assert truth["jobs"] > 10**6 and truth["vm_starts"] == 10000
    heap, resident, descriptors = ([[] for _ in range(25)] for _ in range(3))

    def sample():
        """By the hour that is being written."""
        process = Path(f"/proc/{collector.process.pid}")
        hour = max(map(number, collector.files()), default=0)
        heap[hour] += map(int, log.read().split())
        resident[hour].append(int((process / "statm").read_text().split()[1]) * 4 * KIB)
        descriptors[hour].append(len(os.listdir(process / "fd")))
        return hour

    with (Collector(tmp_path, day, capture={"backlog": "1M", "budget": "8M", "file_size": "4M"},
                    recorder={"size": "1M"}, env=heap_logged) as collector,
          (tmp_path / "heap").open() as log):
        for hour in range(24):  # a busy machine may take longer for the day than until() waits
            collector.until(lambda: sample() >= hour)
        metrics = collector.wait().metrics()

    def early(hours):
        return sum(hours[2:9], [])

    def late(hours):
        return sum(hours[16:24], [])

    # Tables fill and are emptied many times an hour, so only the peaks can be compared.
    # 15 hours bring 650,000 processes and 6,000 VMs: 8 bytes left of the one would show, or 900.
    assert max(late(heap)) < max(early(heap)) + 5 * MIB
    # What malloc() has given back to the kernel at any moment is a matter of chance.
    assert min(late(resident)) < 1.5 * max(early(resident))
    assert min(late(descriptors)) <= max(early(descriptors)) < 20
    assert metrics["cpu_seconds_total", "guest"] == truth["guest"]
    assert sum(key[0] == "process_seconds_total" for key in metrics) == 200 + 1
