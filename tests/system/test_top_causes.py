# SPDX-License-Identifier: MIT
"""What `top` says of costs, quotas, holders, stalls and cgroups, against a made host's record."""
import csv
import errno
import functools
import json
import re
import socket
import struct
from collections import Counter

import pytest

from collecting import Collector, simulate
from harness import ptwho, ptwho_json, ptwho_lines
from made import Recorder, Thread
from made_guests import Vm
from made_machine import LOSSES, Machine, is_below
from terminal import Terminal

MS = 10**6
EXITS, CGROUP_V1 = 0x20, 0x800
CSV_OF_0_1 = ("host,clock,start,end,kind,where,cr3,vmcs,vm,vm_pid,vcpu,nested,pid,tid,comm,time,"
              "share,switches,host_time,exits,steal,")

machine = functools.cache(Machine)


def frames_of(host, *options):
    return ptwho_lines("top", *options, "-", stdin=host.data)


def rows_of(frames, kind):
    return [row for frame in frames for row in frame["rows"] if row["kind"] == kind]


def name_of(who):
    return who["vm"], who["vcpu"], who["pid"]


def reported_stalls(host):
    return ptwho_json("report", "--by", "stall", "--min", "100us", "--limit", 20000, "-",
                      stdin=host.data)["rows"]


@pytest.mark.parametrize("interval", ["10ms", "1h"])
@pytest.mark.parametrize("seed", range(3))
def test_intervals_add_up_to_what_was_made(seed, interval):
    host = machine(seed)
    frames = frames_of(host, "-d", interval)
    held, times, cgroups = Counter(), Counter(), Counter()
    for row in rows_of(frames, "vcpu"):
        for holder in row["held_by"]:
            held[name_of(row), name_of(holder)] += holder["time"]
        held.update({(name_of(row), quota["cgroup"]): quota["time"]
                     for quota in row["throttled_by"]})
    for row in rows_of(frames, "vm"):
        times.update({(row["vm"], part): row[part] for part in ("time", "host_time", "vmm_time")})
        assert sum(thread["time"] for thread in row["vmm_threads"]) == row["vmm_time"]
    for frame in frames:
        cgroups.update({row["cgroup"]: row["time"] for row in frame["cgroups"]})
        for row in frame["cgroups"]:
            assert row["subtree_time"] == sum(other["time"] for other in frame["cgroups"]
                                              if is_below(other["cgroup"], row["cgroup"]))
    assert (+times, +cgroups) == (host.times, host.cgroup_times)
    assert held == host.held


@pytest.mark.parametrize("losses", [(), LOSSES])
@pytest.mark.parametrize("seed", range(3))
def test_holders_and_throttling_add_up_to_steal_in_each_interval(seed, losses):
    frames = frames_of(machine(seed, losses), "-d", "10ms")
    # After a loss, a guest may be known only by its VMCS.
    rows = [row for row in rows_of(frames, "vm") + rows_of(frames, "vcpu") if row["vm"]]
    assert any(row["throttled"] for row in rows)
    for row in rows:
        assert sum(quota["time"] for quota in row["throttled_by"]) == row["throttled"]
        assert sum(holder["time"] for holder in row["held_by"]) + row["throttled"] == row["steal"]


@pytest.mark.parametrize("interval", ["10ms", "1h"])
@pytest.mark.parametrize("seed", range(3))
def test_stalls_are_those_of_the_report(seed, interval):
    host = machine(seed)
    stalls, frames = reported_stalls(host), frames_of(host, "-d", interval)
    counts, times = Counter(), Counter()
    for frame in frames:
        assert all(stall in stalls for stall in frame["stalls"])
        for row in rows_of([frame], "vm"):
            counts[row["vm"]] += row["stall_count"]
            times[row["vm"]] += row["stall_time"]
            assert row["worst_stall"] == max(
                (stall["time"] for stall in frame["stalls"] if stall["vm"] == row["vm"]), default=0)
    assert +counts == Counter(stall["vm"] for stall in stalls)
    assert sum(times.values()) == sum(stall["time"] for stall in stalls)
    listed = sorted((stall["time"] for frame in frames for stall in frame["stalls"]), reverse=True)
    assert listed[:32] == [stall["time"] for stall in stalls[:32]]
    assert all(len(frame["stalls"]) <= 32 + len(rows_of([frame], "vm")) for frame in frames)


@pytest.mark.parametrize("options, vms, comms, cgroups", [
    ("--vm id-2", {"vm2"}, "vm2-.", {"/", "/machine.slice", "/machine.slice/b.scope"}),
    ("--comm vm2-1", {"vm2"}, "vm2-1", {"/", "/machine.slice", "/machine.slice/b.scope"}),
    ("--cgroup system.slice", set(), "backup|cron|make",
     {"/", "/system.slice", "/system.slice/backup.service", "/system.slice/cron.service"})])
def test_selecting_changes_no_figure(options, vms, comms, cgroups):
    host = machine(0)
    (whole,), (part,) = frames_of(host), frames_of(host, *options.split())
    assert {row["vm"] for row in rows_of([part], "vm") + part["stalls"]} == vms
    assert {bool(re.fullmatch(comms, row["comm"])) for row in rows_of([part], "process")} == {True}
    assert {row["cgroup"] for row in part["cgroups"]} == cgroups
    for key in "rows", "stalls", "cgroups":
        assert all(row in whole[key] for row in part[key])
    lines = ptwho("top", "-", stdin=host.data).stdout.splitlines()
    fewer = ptwho("top", *options.split(), "-", stdin=host.data).stdout.splitlines()
    assert set(fewer) < set(lines)


def test_csv_has_the_new_columns_last_and_a_table_for_each_view():
    host = machine(0)
    frame, = frames_of(host)

    def table(view):
        return ptwho("top", "--csv", "--view", view, "-", stdin=host.data).stdout.splitlines()

    assert table("tree")[0].startswith(CSV_OF_0_1)
    for view, key, fields in (
            ("tree", "rows", ["vmm_time", "throttled", "stall_count", "stall_time", "worst_stall"]),
            ("stalls", "stalls", ["start", "time", "kind", "quota"]),
            ("cgroups", "cgroups", ["cgroup", "subtree_time", "guest_time", "throttled"])):
        assert [[row[field] for field in fields] for row in csv.DictReader(table(view))] == [
            ["" if row[field] is None else str(row[field]) for field in fields]
            for row in frame[key]]
    assert [row["held_time"] for row in csv.DictReader(table("tree"))] == [
        str(row["held_by"][0]["time"]) if row["held_by"] else "" for row in frame["rows"]]


def neighbours(names, flags=EXITS):
    """The second VM takes the first's CPU for 20 ms."""
    threads = [Thread(pid, "qemu", pid << 16) for pid in (30, 40)]
    host = Recorder(flags=flags)
    host.start(threads[0])
    first, second = (Vm(host, thread, name) for thread, name in zip(threads, names))
    first.run(1 * MS, 10 * MS, 0x1000, 30)
    host.run(11 * MS, second.thread)
    second.run(12 * MS, 30 * MS, 0x1000, 30)
    host.run(31 * MS, first.thread)
    first.run(32 * MS, 60 * MS, 0x1000, 30)
    return host.finish(61 * MS)


@pytest.mark.parametrize("columns", [80, 160])
@pytest.mark.parametrize("name", ["web", "sandbox-" + "0123456789abcdef" * 3, "日本語" * 7])
def test_namesakes_are_told_apart_on_the_screen(tmp_path, name, columns):
    (tmp_path / "two").write_bytes(neighbours([name, name]))
    with Terminal("ptwho top two", tmp_path, columns) as terminal:
        screen = "\n".join(terminal.until("END"))
        assert re.search(r"22\.00 ms  - VM .*\(pid 30\)\s+(held by )?VM .*\(pid 40\), 100%", screen)
        terminal.press("v", "s")
        screen = "\n".join(terminal.until("sort: longest"))
        assert re.search(r"06:13:20\.010 +22\.00 ms .*\[30\] vCPU 0 .*\[40\]\n", screen)


def test_keys_change_the_view_and_help_comes_and_goes(tmp_path):
    host = machine(0)
    (tmp_path / "host").write_bytes(host.data)
    worst = reported_stalls(host)[0]
    busy = next(vm for vm, part in host.times if part == "vmm_time")
    with Terminal(f"ptwho top --vm {worst['vm']} --vm {busy} host", tmp_path, 120, 40) as terminal:
        tree = terminal.until("END")
        assert any(re.search(r"^ +[\d.]+ +[\d.]+ +qemu \(tid 1\d0\)$", line) for line in tree)
        terminal.press("2", "s")
        lines = terminal.until("sort: longest")
        assert f"{worst['vm']} vCPU {worst['vcpu']} stalled" in lines[-4]
        terminal.press("v")
        lines = terminal.until("CGROUP")
        assert [line.split()[-1] for line in lines[4:6]] == ["/", "machine.slice"]
        terminal.press("?")
        assert "COST%" in "".join(terminal.until("? back"))
        terminal.press("?", "v")
        terminal.until(lambda lines: lines == tree)


def test_cgroup_v1_is_named_as_the_reason(tmp_path):
    (tmp_path / "old").write_bytes(neighbours(["web", "db"], EXITS | CGROUP_V1))
    done = ptwho("top", "--json", "--view", "cgroups", tmp_path / "old")
    assert done.stderr.count("only cgroup v1") == 1 and json.loads(done.stdout)["cgroups"] is None
    with Terminal("ptwho top old", tmp_path) as terminal:
        terminal.until("held by VM db (pid 40) or a quota")
        terminal.press("3")
        terminal.until("the host has only cgroup v1")


def test_the_service_sends_holders_and_stalls_and_refuses_a_client_of_0_1(tmp_path):
    simulate(tmp_path / "host", ticks=1200, tick_ms=100)
    with Collector(tmp_path, tmp_path / "host", "--speed", 1) as collector:
        collector.until(collector.socket.exists)
        frame = collector.until(lambda: next((
            frame for frame in ptwho_lines("top", "--socket", collector.socket, "-n", 1)
            if frame["stalls"] and any(row["steal"] for row in frame["rows"])), None))
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(str(collector.socket))
            client.sendall(struct.pack("<IHH", 1 << 24, 0, 0))
            version, _, error = struct.unpack("<IHH", client.makefile("rb").read())
    assert version >> 24 > 1 and error == errno.EPROTO
    stalls = ptwho_json("report", "--by", "stall", "--min", "100us", "--limit", 20000, "--from",
                        frame["start"], "--to", frame["end"], tmp_path / "host")["rows"]
    assert frame["stalls"][0] in stalls
    for row in rows_of([frame], "vm"):
        assert sum(holder["time"] for holder in row["held_by"]) == row["steal"]
