# SPDX-License-Identifier: MIT
"""The whole path, from the module to the report, against what the simulator really ran."""
import collections

import pytest

from rig import rig
from rig.oracle import Recording
from rig.truth import parse

JOBS = 200
JOB_WORK_US = 400

# `old` is older than the trace. All VMs use the same guest CR3s.
BUSY_HOST = f"""
modprobe ptwho
mkfifo ready
vmm -name guest=old --weights 3,1 --pin 1 --duration 0 --ready ready >>out/who &
read -r old <ready
ptwho record -o out/busy.ptwho -- sh -c '
    vmm -name guest=new --weights 1,1 --pin 1 --duration 150 --tsc-offset 4000000000 &
    vmm -name guest=mover --pin 0,1 --migrate 20 --duration 150 --tsc-khz 300000 &
    spawn --parallel 2 --work {JOB_WORK_US} {JOBS}
    wait
    spawn --prefix vforked --vfork --work {JOB_WORK_US} 5
    spawn --prefix heir --from-thread --work {JOB_WORK_US} 3
    spin --name team --threads 3 --duration 40 --sleep 200
    spin --name before --rename after --pin 0 --duration 20' >>out/who
kill $old
"""


@pytest.fixture(scope="module", params=["on", "off"])
def busy(request, tmp_path_factory):
    result = rig.run(BUSY_HOST, tmp_path_factory.mktemp("busy"), append=f"pti={request.param}")
    recording = Recording(result, "busy.ptwho")
    recording.who = result.text("who")
    assert recording.info["pti"] == (request.param == "on")
    return recording


def test_spans_tile_time(busy):
    busy.check_tiling()


def test_contexts_come_in_the_true_order(busy):
    busy.check_order()


def test_each_context_has_its_true_time(busy):
    busy.check_dates()
    busy.check_times(share=0.01)


def test_little_is_unattributed(busy):
    report = busy.report("process")
    assert report["unattributed"] < 0.01 * report["total"]
    assert set(report["losses"]) <= {"unstated"}


def test_every_process_is_named(busy):
    assert all(span["comm"] and span["pid"] is not None
               for span in busy.spans if span["where"] == "host")
    rows = {row["pid"]: row for row in busy.report("process")["rows"] if row["where"] == "host"}
    jobs = parse(busy.who, "process")
    assert len(jobs) == JOBS + 8
    for job in jobs:
        assert rows[job.pid]["comm"] == job.name
        assert rows[job.pid]["time"] > JOB_WORK_US * 1000


def test_a_thread_that_execs_goes_on_as_its_process(busy):
    heirs = [job for job in parse(busy.who, "process") if job.name.startswith("heir")]
    assert len(heirs) == 3
    for heir in heirs:
        process, = busy.report("process", "--pid", heir.pid)["rows"]
        threads = busy.report("thread", "--pid", heir.pid)["rows"]
        assert len({row["tid"] for row in threads}) == 2
        assert (threads[0]["tid"], threads[0]["comm"]) == (heir.pid, heir.name)
        assert process["time"] > threads[0]["time"] > JOB_WORK_US * 1000


def test_reused_roots_go_to_their_new_owners(busy):
    owners = collections.defaultdict(set)
    for row in busy.report("space")["rows"]:
        if row["where"] == "host" and row["comm"].startswith("job"):
            owners[row["cr3"]].add(row["pid"])
    # Each job has two spaces: the copy from fork, and its own from exec.
    assert sum(map(len, owners.values())) == 2 * JOBS > 10 * len(owners)


def test_threads_that_share_a_root_are_told_apart(busy):
    rows = {row["tid"]: row for row in busy.report("thread")["rows"] if row["where"] == "host"}
    team = [thread for thread in parse(busy.who, "thread") if thread.name[:4] == "team"]
    assert len(team) == 3
    for thread in team:
        assert rows[thread.tid]["comm"] == thread.name
        assert rows[thread.tid]["time"] > 2e6
    process, = busy.report("process", "--pid", team[0].pid)["rows"]
    assert process["comm"] == "team"
    assert process["time"] == sum(rows[thread.tid]["time"] for thread in team)


def test_a_renamed_process_has_its_last_name(busy):
    assert len(busy.report("process", "--comm", "after")["rows"]) == 1


def test_idle_time_is_not_charged_to_the_root_it_borrows(busy):
    idle = [span for span in busy.spans if span["pid"] == 0 and span["where"] == "host"]
    owned = {span["cr3"] for span in busy.spans if span["where"] == "host" and not span["lazy"]}
    assert idle and all(span["lazy"] for span in idle)
    assert {span["cr3"] for span in idle} & owned


def test_equal_roots_in_different_vms_stay_apart(busy):
    rows = [row for row in busy.report("space")["rows"] if row["where"] == "guest"]
    time = {(row["vm_pid"], int(row["cr3"], 16)): row["time"] for row in rows}
    spaces = parse(busy.who, "space")
    assert len({space.cr3 for space in spaces}) == 2
    assert all((space.pid, space.cr3) in time for space in spaces)
    heavy, light = spaces[:2]
    ratio = time[heavy.pid, heavy.cr3] / time[light.pid, light.cr3]
    assert ratio == pytest.approx(3, rel=0.03)


def test_each_vcpu_is_one_row_wherever_it_ran(busy):
    rows = [row for row in busy.report("vcpu")["rows"] if row["where"] == "guest"]
    vcpus = parse(busy.who, "vcpu")
    assert sorted(row["vm_pid"] for row in rows) == sorted(vcpu.pid for vcpu in vcpus)
    cpus = collections.defaultdict(set)
    for span in busy.spans:
        if span["where"] == "guest":
            cpus[span["vm_pid"]].add(span["cpu"])
    assert sorted(map(len, cpus.values())) == [1, 1, 2]


def test_a_guest_runs_between_spans_of_its_own_thread(busy):
    threads = {vcpu.pid: vcpu.tid for vcpu in parse(busy.who, "vcpu")}
    for cpu in busy.cpus:
        spans = busy.spans_of(cpu)
        for host, guest in zip(spans, spans[1:]):
            if host["where"] == "host" and guest["where"] == "guest":
                assert host["tid"] == threads[guest["vm_pid"]]


@pytest.mark.parametrize("by", ["space", "process", "thread", "vm", "vcpu", "cpu"])
def test_rows_add_up(busy, by):
    report = busy.report(by)
    assert report["total"] == sum(span["end"] - span["start"] for span in busy.spans)
    assert sum(row["time"] for row in report["rows"]) + report["unattributed"] == report["total"]


def test_a_stalled_reader_gives_gaps_and_nothing_false(tmp_path):
    result = rig.run("""
        modprobe ptwho
        ptwho record -o out/stall.ptwho --ring-size 64K --tick 2ms -- sh -c '
            vmm --weights 1,1,1 --slice 10 --pin 1 --duration 220 >/dev/null &
            sleep 0.03; kill -STOP $PPID; sleep 0.12; kill -CONT $PPID; wait'
    """, tmp_path)
    stall = Recording(result, "stall.ptwho")
    stall.check_tiling()
    stall.check_no_false_context(slack_ns=5000)

    gaps = [span for span in stall.spans_of(1) if span["cause"] == "ring_full"]
    longest = max(gaps, key=lambda gap: gap["end"] - gap["start"])
    assert 40e6 < longest["end"] - longest["start"] < 200e6
    assert any(span["where"] == "guest" and span["start"] >= longest["end"] for span in stall.spans)
    assert set(stall.report("cpu")["losses"]) == {"ring_full", "unstated"}
    assert "ring" in result.stderr
