# SPDX-License-Identifier: MIT
"""Recordings that lack their past: after dropped sideband, after a cut, in a flight recorder."""
import pytest

from harness import ptwho_json, ptwho_lines
from rig import records, truth
from rig.records import Capture
from rig.steps import Steps

# The VM is older than every recording, and is seen only through their dumps.
SCRIPT = """
modprobe ptwho
mkfifo ready
vmm --duration 0 --halt 30000 --slice 100 --ready ready >out/vm &
vm=$!
read x <ready

cat >flood <<'END'
kill -STOP $PPID
spawn --work 0 15 >/dev/null
sleep 100 &
echo $! >out/unseen
kill -CONT $PPID
sleep 0.05
spawn --prefix late 2 >out/late
END
step flood ptwho record --cpus 0 --sideband-size 4K -o out/flood -- taskset 1 sh flood

step storm ptwho record --sideband-size 4K -o out/storm -- \\
    sh -c 'livesource flood; sleep 0.6; spawn --prefix after 2' >/dev/null

cat >fly <<'END'
spawn --prefix early 2 >/dev/null
spin --name busy --threads 2 --sleep 50 --duration 250 >/dev/null
spawn --prefix middle 2 >/dev/null
kill -USR1 $PPID
until [ -s out/flight.1 ]; do sleep 0.02; done
spawn --prefix final 2 >/dev/null
END
step flight ptwho record --overwrite --history 64K --ring-size 1M -o out/flight -- sh fly

step branches ptwho record --overwrite --mode branches --code none --ring-size 1M -o out/branches \\
    -- sh -c 'spawn --prefix early 2; spin --pin 0,1 --threads 2 --duration 60' >/dev/null
step wraps ptwho record --overwrite --ring-size 256K --tick 10ms --cpus 1 -o out/wraps -- \\
    spin --pin 1 --duration 600

step cut livesource cut out/cut0 out/cut1 /dev/full out/cut3
kill $vm
"""


@pytest.fixture(scope="module")
def steps(tmp_path_factory):
    return Steps(SCRIPT, tmp_path_factory.mktemp("bounds"))


def check_stands_alone(steps, name):
    capture = Capture(steps.out / name)
    capture.check_order()
    for cpu in 0, 1:
        capture.check_switches(cpu)
        assert next(r for r in capture.stream(cpu) if r.kind == "trace").payload[:16] == records.PSB
    assert len(capture.check_owners(steps.result.text("truth.log"))) == 1
    report = ptwho_json("report", "--by", "vm", steps.out / name)
    assert report["unattributed"] < report["total"] / 100
    assert truth.parse(steps.result.text("vm"), "vcpu")[0].pid in [
        row["vm_pid"] for row in report["rows"]]
    return capture


def test_dropped_sideband_is_counted_and_the_state_told_again(steps):
    capture = Capture(steps.out / "flood")
    capture.check_order()
    losses = capture.of("lost")
    assert {loss.cpu for loss in losses} == {0, records.NO_CPU}
    assert all(capture.records[0].time < loss.since < loss.time for loss in losses)
    steps.expect("flood", 0, f"lost {sum(loss.count for loss in losses)} sideband records")
    assert {switch.cpu for switch in capture.of("switch")} == {0}

    pid = int(steps.result.text("unseen"))
    assert not capture.of("fork", pid=pid)
    assert capture.of("thread", pid=pid)[0].time > losses[0].time
    assert capture.of("vcpu")[-1].time > losses[0].time


def test_attribution_resumes_after_dropped_sideband(steps):
    spans = ptwho_lines("timeline", steps.out / "flood")
    assert "sideband" in {span["cause"] for span in spans}
    assert {"late0", "late1"} <= {span["comm"] for span in spans}


def dumps_of(capture):
    """The times of each dump's first and last record, in the order of the file."""
    dumps = []
    for record in capture.records:
        if record.kind == "kernel_space" and record.comm == "init_mm":
            dumps.append([record.time, record.time])
        elif record.kind == "thread":
            dumps[-1][1] = record.time
    return dumps


def test_drops_in_every_round_do_not_bring_a_dump_in_every_round(steps):
    """Dumps are paced by their CPU time, and only the clock's time is seen here: hence 10%."""
    steps.expect("storm", 0)
    repairs = dumps_of(Capture(steps.out / "storm"))[1:]
    assert len(repairs) > 2
    assert sum(end - start for start, end in repairs[:-1]) < (repairs[-1][0] - repairs[0][0]) / 10


def test_a_loss_of_the_shared_ring_lasts_until_its_dump(steps):
    capture = Capture(steps.out / "storm")
    capture.check_order()
    starts = [start for start, _ in dumps_of(capture)]
    losses = capture.of("lost", cpu=records.NO_CPU)
    assert losses[-1].time <= starts[-1]
    assert any(not loss.count for loss in losses)
    for loss, later in zip(losses, losses[1:]):
        assert later.since == loss.time or any(loss.time <= at <= later.time for at in starts)
    assert {"after0", "after1"} <= {span["comm"]
                                    for span in ptwho_lines("timeline", steps.out / "storm")}


@pytest.mark.parametrize("name, holds", [("flight.1", "middle1"), ("flight", "final1")])
def test_a_flight_recorder_keeps_the_latest_whole(steps, name, holds):
    assert "warning" not in steps.expect("flight", 0, f"to out/{name}:").stderr
    capture = check_stands_alone(steps, name)
    names = {record.comm for record in capture.of("exec")}
    assert holds in names and "early0" not in names
    kept = sum(32 + len(record.payload) for record in capture.records if record.number > 0xff)
    assert kept < 2 * 64 << 10


def test_a_flight_recorder_of_branches_keeps_what_its_rings_hold(steps):
    steps.expect("branches", 0)
    capture = Capture(steps.out / "branches")
    capture.check_order()
    assert 1 << 19 < sum(len(record.payload) for record in capture.of("trace", cpu=0)) < 1 << 20


def test_a_flight_recorder_is_not_spent_on_wraps(steps):
    """Its 256 KiB would hold 0.2 s of this CPU's trace as it was written."""
    steps.expect("wraps", 0)
    info = ptwho_json("info", "--strict", steps.out / "wraps")
    assert info["duration"] > 0.6e9 and info["trace_bytes"] > 3 * 256 << 10


@pytest.mark.parametrize("name", ["cut0", "cut1", "cut3"])
def test_each_part_of_a_cut_trace_stands_alone(steps, name):
    steps.expect("cut", 0)
    check_stands_alone(steps, name)


def test_parts_meet_at_one_clock(steps):
    first, second = Capture(steps.out / "cut0"), Capture(steps.out / "cut1")
    for cpu in 0, 1:
        assert first.of("clock", cpu=cpu)[-1].tsc == second.of("clock", cpu=cpu)[0].tsc
