# SPDX-License-Identifier: MIT
"""What a history keeps: each tier against `report` and against the made host's own record."""
import random
import shutil
from collections import Counter

import pytest

from collecting import Collector, simulate
from harness import ROOT, ptwho, ptwho_json
from histories import (HOUR, MINUTE, ON_THE_HOUR, SECOND, TIERS, at, check_each_tier, figures, fill,
                       only_tiers, query, quiet_host, summed)
from made import Recorder, Thread
from made_machine import LOSSES, Machine


def machine_in(folder, seed, losses=()):
    """Three minutes, with an hour's end in the second."""
    date = ON_THE_HOUR - MINUTE - random.Random(seed).randrange(MINUTE)
    machine = Machine(seed, losses, slowness=3000, date=date)
    (folder / "capture").write_bytes(machine.data)
    fill(folder / "history", folder / "capture")
    return machine, folder / "history", folder / "capture"


@pytest.mark.parametrize("seed, losses", [(1, ()), (2, ()), (3, ("trace",))])
def test_each_tier_sums_to_the_report(seed, losses, tmp_path):
    _, history, capture = machine_in(tmp_path, seed, losses)
    whole = check_each_tier(history, capture)
    assert all(whole[name] for name in ("vms", "vcpus", "guest processes", "cgroups", "holders"))
    assert bool(whole["losses"]) == bool(losses)
    check_each_tier(history, capture, "--from", at(ON_THE_HOUR))

    # Its ends come from the seconds, and its middle from the minutes.
    dice = random.Random(seed)
    options = ("--from", at(ON_THE_HOUR - dice.randrange(1, 60) * SECOND),
               "--to", at(ON_THE_HOUR + MINUTE))
    assert figures("history", *options, history) == figures("report", *options, capture)


def test_lost_sideband_gives_no_name_more_than_the_report_does(tmp_path):
    """A span that is cut at a second's end cannot wait to learn who ran, so more stays unknown."""
    _, history, capture = machine_in(tmp_path, 3, LOSSES)
    kept, reported = figures("history", history), figures("report", capture)
    assert kept["total"] == reported["total"]
    assert kept["losses"]["sideband"] >= reported["losses"]["sideband"] > 0
    for name in "vms", "vcpus", "host processes", "guest processes", "cgroups":
        assert kept[name] and kept[name] <= reported[name]


def test_the_hours_hold_what_really_ran(tmp_path):
    machine, history, capture = machine_in(tmp_path, 5)
    hours = only_tiers(history, "hours")
    vms = [row for row in ptwho_json("history", hours)["rows"] if row["vm"]]
    assert summed(vms, ["vm"], ["time", "host_time", "vmm_time"]) == +machine.times
    steal = Counter()
    for ((vm, _, _), _), time in machine.held.items():
        steal[vm, "steal"] += time
    assert summed(vms, ["vm"], ["steal"]) == steal
    exits = ptwho_json("report", "--by", "exit", capture)["rows"]
    assert sum(row["exits"] for row in vms) == sum(row["count"] for row in exits)

    fields = "vm", "vcpu", "comm", "date", "time", "kind", "steal", "throttled", "exit", "culprit"
    kept, reported = ([[row[field] for field in fields] for row in ptwho_json(
        command, "--by", "stall", "--limit", 20, source)["rows"]]
        for command, source in (("history", hours), ("report", capture)))
    assert len(kept) == 20 and kept == reported


def test_intervals_lie_on_the_wall_clocks_boundaries_and_the_views_add_up(tmp_path):
    _, history, capture = machine_in(tmp_path, 6)
    expected = figures("report", capture)
    for tier, length in TIERS.items():
        intervals, times = [], Counter()
        for file in sorted(history.glob(f"{tier}-*.db")):
            intervals += query(file, "SELECT date, monotonic_end - monotonic_start FROM intervals")
            times.update(dict(query(file, "SELECT vm, sum(time) FROM vms WHERE vm NOTNULL "
                                          "GROUP BY vm")))
        assert all(date % length == 0 for date, _ in intervals[1:])
        assert [date + time for date, time in intervals[:-1]] == [date for date, _ in intervals[1:]]
        assert +times == {vm: time for (vm, _, field), time in expected["vms"].items()
                          if field == "time"}


def test_churn_cannot_swell_an_interval_or_change_its_sums(tmp_path):
    """Each of 12,000 processes has a name of its own."""
    truth = simulate(tmp_path / "capture", ticks=600, slices=12, jobs=10, exits=1)
    fill(history := tmp_path / "history", tmp_path / "capture")
    for tier in TIERS:
        file, = history.glob(f"{tier}-*.db")
        most, = query(file, "SELECT max(n) FROM (SELECT count(*) n FROM processes "
                            "WHERE what IN ('host', 'guest') GROUP BY date)")[0]
        assert most == 1200
        rows = ptwho_json("history", "--by", "process", only_tiers(history, tier))["rows"]
        assert sum(row["time"] for row in rows) == truth["total"]
        assert sum(row["time"] for row in rows if row["where"] == "guest") == truth["guest"]


def test_short_lived_processes_are_folded_by_name(tmp_path):
    host, daemon = Recorder(zero=HOUR), Thread(9, "daemon", 0x9000)
    host.start(daemon)
    for nth in range(100):
        host.run((2 * nth + 1) * SECOND // 100, Thread(100 + nth, "sh", 0x100000 + (nth << 13),
                                                       born=HOUR + 2 * nth * SECOND // 100))
        host.run((2 * nth + 2) * SECOND // 100, daemon)
    (tmp_path / "capture").write_bytes(host.finish(3 * SECOND))
    fill(tmp_path / "history", tmp_path / "capture")
    file, = (tmp_path / "history").glob("hours-*.db")
    assert query(file, "SELECT comm, pid, time FROM processes ORDER BY comm") == [
        ("daemon", 9, 2 * SECOND), ("sh", None, SECOND)]


def test_a_vm_is_one_row_across_reboots_and_pids(tmp_path):
    (captures := tmp_path / "captures").mkdir()
    expected = Counter()
    for boot in 1, 2:
        machine = Machine(boot, slowness=100, boot=boot, date=ON_THE_HOUR + boot * 10 * MINUTE)
        (captures / f"{boot}.ptwho").write_bytes(machine.data)
        expected += machine.times
    fill(tmp_path / "history", captures)
    answer = ptwho_json("history", tmp_path / "history")
    vms = [row for row in answer["rows"] if row["vm"]]
    assert len(vms) == len({row["vm"] for row in vms})
    assert summed(vms, ["vm"], ["time", "host_time", "vmm_time"]) == expected
    gap, = answer["gaps"]
    assert gap["end"] == ON_THE_HOUR + 20 * MINUTE and not answer["unattributed"]


def test_a_replay_of_the_services_own_directory_adds_only_what_is_missing(tmp_path):
    truth = simulate(tmp_path / "capture", ticks=1500, part_ticks=70, jobs=0, slices=4)
    with Collector(tmp_path, tmp_path / "capture", capture={"file_size": "64K"}) as collector:
        files = collector.wait().files()
    assert len(files) > 3
    history = tmp_path / "history"
    fill(history, files[2])
    part = ptwho_json("history", history)["total"]
    assert part == ptwho_json("report", files[2])["total"] < truth["total"]

    for _ in range(2):
        done = ptwho("collect", "--config", collector.config, "--replay", collector.captures,
                     "--set", "capture.enabled=no", "--set", f"history.directory={history}")
        assert "not counted again" in done.stderr
        assert check_each_tier(history, tmp_path / "capture")["total"] == truth["total"]
    assert collector.files() == files
    refusal = ptwho("collect", "--config", collector.config, "--replay", collector.captures,
                    status=2)
    assert "capture.enabled=no" in refusal.stderr


def test_each_tier_keeps_its_retention_and_the_coarser_ones_answer_for_the_rest(tmp_path):
    (tmp_path / "capture").write_bytes(quiet_host(HOUR, ON_THE_HOUR - 7 * HOUR - 30 * MINUTE))
    fill(history := tmp_path / "history", tmp_path / "capture", "keep-seconds=10m",
         "keep-minutes=20m")
    kept = {tier: ptwho_json("history", only_tiers(history, tier))["total"] for tier in TIERS}
    assert kept == {"seconds": 10 * MINUTE, "minutes": 30 * MINUTE, "hours": HOUR}
    assert ptwho_json("history", history)["total"] == HOUR

    done = ptwho("history", "--from", "10m", "--to", "20m", history)
    assert "the range is widened" in done.stderr and "30.0 min of CPU time" in done.stdout
    assert "the step is" in ptwho("history", "--step", "1s", history).stderr


def test_the_finest_tier_gives_way_to_the_budget(tmp_path):
    simulate(tmp_path / "capture", ticks=2400, tick_ms=1000, vms=8, jobs=0, slices=17, exits=1)
    fill(history := tmp_path / "history", tmp_path / "capture", "budget=16M")
    assert sum(file.stat().st_size for file in history.iterdir()) <= 16 << 20
    kept = {tier: ptwho_json("history", only_tiers(history, tier))["total"] for tier in TIERS}
    assert 0 < kept["seconds"] < kept["minutes"] == kept["hours"] == 2 * 40 * MINUTE


def test_a_history_of_schema_1_opens_and_grows(tmp_path):
    """Never write it again. The figures are the made host's own record of what ran."""
    total, time, steal = 9_003_437_103, 33_051_478, 342_232_553
    history = shutil.copytree(ROOT / "tests/data/history-1", tmp_path / "history")
    history.chmod(0o700)
    for tier in TIERS:
        answer = ptwho_json("history", only_tiers(history, tier))
        web = next(row for row in answer["rows"] if row["vm"] == "vm1")
        assert (answer["total"], web["vm_id"], web["time"], web["steal"]) == (
            total, "id-1", time, steal)
        assert ptwho_json("history", "--by", "stall", only_tiers(history, tier))["rows"]
    (tmp_path / "capture").write_bytes(quiet_host(MINUTE, ON_THE_HOUR + MINUTE))
    fill(history, tmp_path / "capture")
    assert ptwho_json("history", history)["total"] == total + MINUTE
