# SPDX-License-Identifier: MIT
"""Steal, quotas, cgroups, stalls and selections on made hosts, against the maker's own record."""
import bisect
import functools
import subprocess
from collections import Counter

import pytest

from collecting import simulate
from harness import BUILD, ptwho, ptwho_json, ptwho_lines
from made import IDLE, Recorder
from made_machine import LOSSES, PATHS, Machine, is_below

SEEDS = range(4)
LOSSY = [(seed, (kind,)) for kind in LOSSES for seed in SEEDS] + [(seed, LOSSES) for seed in SEEDS]
PARTS = ("vm", "vcpu", "start", "end", "steal", "throttled", "blocked", "host_time")
MIN_STALL = 100_000

machine = functools.cache(Machine)


def report(host, by, *options):
    return ptwho_json("report", "--by", by, *options, "-", stdin=host.data)


def vcpu_rows(host, *options):
    return [row for row in report(host, "vcpu", *options)["rows"] if row["vm"]]


def name_of(who):
    return who["vm"], who["vcpu"], who["pid"]


def all_stalls(host, *options):
    return report(host, "stall", "--min", "100us", "--limit", 20000, *options)["rows"]


def parts(stall):
    return tuple(stall[key] for key in PARTS)


def holders(stall):
    found = Counter()
    for holder in stall["held_by"]:
        found[holder["vm"], holder["pid"]] += holder["time"]
    return found


@pytest.mark.parametrize("seed", SEEDS)
def test_steal_goes_to_its_holder_or_its_quota(seed):
    host, found = machine(seed), Counter()
    for row in vcpu_rows(host):
        found.update({(name_of(row), name_of(held)): held["time"] for held in row["held_by"]})
        found.update({(name_of(row), quota["cgroup"]): quota["time"]
                      for quota in row["throttled_by"]})
    assert found == host.held
    assert {cause for _, cause in found} >= {"/machine.slice", "/machine.slice/a.scope"}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_vms_whole_cost(seed):
    host = machine(seed)
    rows = [row for row in report(host, "vm")["rows"] if row["vm"]]
    assert +Counter({(row["vm"], part): row[part] for row in rows
                     for part in ("time", "host_time", "vmm_time")}) == host.times
    assert all(row["vm_id"] == "id-" + row["vm"][2:] for row in rows)


@pytest.mark.parametrize("seed", SEEDS)
def test_each_cgroup_has_its_time_and_that_of_those_below_it(seed):
    host = machine(seed)
    rows = {row["cgroup"]: row for row in report(host, "cgroup")["rows"] if row["cgroup"]}
    assert set(rows) == set(PATHS)
    for path, row in rows.items():
        assert row["time"] == host.cgroup_times[path]
        assert row["subtree_time"] == sum(time for other, time in host.cgroup_times.items()
                                          if is_below(other, path))
    assert rows[PATHS[2]]["guest_time"] > 0 == rows[PATHS[5]]["guest_time"]


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("seed", SEEDS)
def test_each_stall_is_found_with_its_parts_and_holders(seed, threads):
    host = machine(seed)
    true = {parts(stall): stall for stall in host.stalls
            if stall["end"] - stall["start"] >= MIN_STALL}
    rows = all_stalls(host, "--threads", threads)
    assert [row["time"] for row in rows] == sorted((row["time"] for row in rows), reverse=True)
    whole = {parts(row): row for row in rows if not row["partial"]}
    assert len(true) > 50 and set(whole) == set(true)
    for key, row in whole.items():
        assert row["comm"] == true[key]["comm"]
        assert (row["exit"] == "IO_INSTRUCTION") == bool(row["comm"])
        assert row["woken"] == (row["exit"] is None)
        if len(true[key]["held_by"]) <= 4:
            assert holders(row) == true[key]["held_by"]


def test_the_limit_keeps_the_longest():
    host = machine(0)
    assert report(host, "stall", "--min", "100us", "--limit", 3)["rows"] == all_stalls(host)[:3]
    assert report(host, "stall", "--limit", 20000)["rows"] == [
        row for row in all_stalls(host) if row["time"] >= 10**6]


@pytest.mark.slow
def test_memory_for_stalls_does_not_grow_with_the_input(tmp_path):
    """Both hosts start more processes, which all hold a vCPU, than any of the caches keeps."""
    def peak_kib(ticks):
        simulate(tmp_path / "host", exact=0, cpus=8, vms=8, ticks=ticks, jobs=5, exits=1)
        done = subprocess.run(["time", "-f", "%M", BUILD / "ptwho", "report", "--by", "stall",
                               "--threads", "1", tmp_path / "host"],
                              capture_output=True, text=True, check=True)
        assert " vCPU " in done.stdout
        return int(done.stderr.split()[-1])

    assert peak_kib(2400) < 1.5 * peak_kib(600)


@pytest.mark.parametrize("seed, losses", LOSSY)
def test_holders_and_throttling_add_up_and_nobody_holds_itself(seed, losses):
    host = machine(seed, losses)
    rows = vcpu_rows(host)
    for row in rows + all_stalls(host):
        assert sum(held["time"] for held in row["held_by"]) + row["throttled"] == row["steal"]
        assert (row["vm"], row["vcpu"]) not in [(held["vm"], held["vcpu"])
                                                for held in row["held_by"]]
    assert sum(row["steal"] for row in rows) > 0


@pytest.mark.parametrize("seed, losses", LOSSY)
def test_loss_blames_nobody_for_more_than_they_held(seed, losses):
    host = machine(seed, losses)
    for row in vcpu_rows(host):
        for quota in row["throttled_by"]:
            assert quota["time"] <= sum(time for (waiter, cause), time in host.held.items()
                                        if waiter == name_of(row) and cause in PATHS)
        for held in row["held_by"]:
            if held["vcpu"] is not None:
                assert held["time"] <= host.held[name_of(row), name_of(held)]
    true = {(stall["vm"], stall["vcpu"], stall["start"], stall["end"]) for stall in host.stalls}
    assert {parts(row)[:4] for row in all_stalls(host) if not row["partial"]} <= true


@pytest.mark.parametrize("seed, losses", LOSSY)
def test_no_span_has_a_dead_owner(seed, losses):
    host, named = machine(seed, losses), 0
    for span in ptwho_lines("timeline", "-", stdin=host.data):
        runs = host.runs[span["cpu"]]
        first, last = (bisect.bisect_left(runs, (span[key] - host.zero,))
                       for key in ("start", "end"))
        if span["vm"]:
            named += 1
            assert {vm for _, _, vm, _ in runs[first:last]} <= {span["vm"]}, span
        if span["where"] == "guest" and span["comm"]:
            assert span["comm"].startswith(span["vm"] + "-")
        if span["where"] == "host" and span["pid"] is not None:
            assert {pid for *_, pid in runs[first:last]} <= {span["pid"]}, span
    assert named > 100


@pytest.mark.parametrize("who", [["--vm", "vm2"], ["--vm", "id-3"], ["--comm", "backup"],
                                 ["--comm", "vm1-2"], ["--pid", "111"], ["--cgroup", "a.scope"]])
@pytest.mark.parametrize("when", [[], ["--from", "50us", "--to", "31ms", "--cpus", "0-1"]])
def test_a_selected_row_equals_the_same_row_unselected(who, when):
    host, found = machine(1, LOSSES), 0
    for by in "space", "process", "thread", "vm", "vcpu", "cpu", "cgroup", "stall":
        options = [*when, *["--limit", 20000] * (by == "stall")]
        whole, part = report(host, by, *options), report(host, by, *options, *who)
        for result in whole, part, *whole["rows"], *part["rows"]:
            result.pop("selected", None)
        assert all(row in whole["rows"] for row in part["rows"])
        assert {**part, "rows": 0} == {**whole, "rows": 0}
        found += 0 < len(part["rows"]) < len(whole["rows"])
    assert found >= (1 if when else 4)


def test_a_window_inside_a_stall_shows_the_wait():
    host = machine(0)
    stall = max(host.stalls, key=lambda stall: stall["steal"] * (not stall["blocked"]))
    start, end = stall["start"] + 1, stall["end"] - 1
    options = "--vm", stall["vm"], "--from", start, "--to", end
    result = report(host, "vcpu", *options)
    row, = (row for row in result["rows"] if row["vcpu"] == stall["vcpu"])
    assert (result["start"], result["end"], row["time"]) == (start, end, 0)
    assert row["steal"] + row["host_time"] == end - start
    assert ptwho("report", "--by", "vcpu", *options, "-", stdin=host.data).stderr == ""
    assert parts(stall) in map(parts, all_stalls(host, *options))


@pytest.mark.parametrize("pattern, paths", [
    ("backup.service", [5]), ("/system.slice/", [4, 5, 6]), ("system.slice/cron.service", [6]),
    ("/sys/fs/cgroup/machine.slice", [2, 3]), ("*.scope", [2, 3]), ("/", [2, 3, 4, 5, 6]),
])
def test_a_cgroup_is_selected_with_those_below_it(pattern, paths):
    host = machine(0)
    assert report(host, "process", "--cgroup", pattern)["selected"] == sum(
        host.cgroup_times[PATHS[nth]] for nth in paths)


@pytest.mark.parametrize("flags, words", [(0x800, "only cgroup v1"), (0, "has no cgroups")])
@pytest.mark.parametrize("options", [["--by", "cgroup"], ["--cgroup", "a.scope"]])
def test_an_input_without_cgroups_says_why(flags, words, options):
    host = Recorder(flags=flags)
    host.start(IDLE, root=0x1000)
    assert words in ptwho("report", *options, "-", stdin=host.finish(100)).stderr


def test_new_csv_columns_follow_those_of_the_first_release():
    header = ptwho("report", "--by", "vcpu", "--csv", "-", stdin=machine(0).data).stdout
    assert header.startswith(
        "where,cr3,vmcs,vm,vm_pid,vcpu,nested,pid,tid,comm,time,share,host_time,halted,blocked,"
        "steal,switches,bytes,held_by,held_time,host,cgroup,vm_id,named_by,includes,"
        "owner_estimated,throttled,")


@pytest.mark.parametrize("options, words", [
    (["--by", "stall", "--min", "10us"], "100us or more"),
    (["--by", "stall", "--limit", "0"], "1 to"),
    (["--by", "vcpu", "--min", "1ms"], "only with --by stall"),
])
def test_bad_bounds_are_refused(options, words):
    assert words in ptwho("report", *options, "-", status=2).stderr


def test_a_later_boot_has_the_stalls_and_exits_that_it_has_alone(tmp_path):
    hosts = [Machine(boot, boot=boot, date=(1_772_000_000 + 60 * boot) * 10**9) for boot in (1, 2)]
    for nth, host in enumerate(hosts):
        (tmp_path / f"{nth}.ptwho").write_bytes(host.data)
    together = ptwho_json("report", "--by", "stall", "--min", "100us", "--limit", 20000, tmp_path)
    alone = [stall for host in hosts for stall in all_stalls(host)]
    assert sorted((row["date"], row["time"], row["vm"]) for row in together["rows"]) == \
        sorted((row["date"], row["time"], row["vm"]) for row in alone)
    exits = ptwho_json("report", "--by", "exit", tmp_path)["rows"]
    assert sum(row["time"] or 0 for row in exits) == \
        sum(row["time"] or 0 for host in hosts for row in report(host, "exit")["rows"]) > 0
