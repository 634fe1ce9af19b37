# SPDX-License-Identifier: MIT
"""What perf records in the rig, and what perf and Perfetto make of what ptwho records there."""
import collections
import re

import pytest

import made_perf
from harness import ptwho, ptwho_json, ptwho_lines
from rig import rig
from rig.truth import TSC_HZ
from viewers.perfetto import exported

NS_PER_TICK = 1e9 / TSC_HZ
BRANCHY_ROUNDS = 5

LOAD = """
vmm -name guest=web01,debug-threads=on --weights 3,1 --pin 0 --rounds 30 &
vmm -name guest=db01,debug-threads=on --weights 1,1,2 --vcpus 2 --halt 500 --io 3 --pin 1,0 \\
    --rounds 15 &
spin --name backup --pin 1 --duration 30 --sleep 700
wait
"""

SCRIPT = f"""
set -e
record="perf record -q -N -B --no-bpf-event"
context=intel_pt/cyc,branch=0,mtc=0/
ptmodel mark 0
# The cycle rate is learnt between two PSBs with no sleep, so each CPU first spins across a few.
$record -a -z -e $context -o out/file.data -- sh -c '
    spin --pin 0 --duration 40 & spin --pin 1 --duration 40; wait; sh load > out/file.txt'
ptmodel mark 1
$record -a -e $context -o - -- sh -c 'sh load > out/pipe.txt' > out/pipe.data
$record --per-thread -e $context -o out/thread.data -- spin --duration 10 --sleep 500
$record -e $context -o out/task.data -- spin --duration 10 --sleep 500 --threads 2 --pin 0
$record -a -m,8K -e intel_pt// -o out/truncated.data -- true
$record -a -Se -m,8K -e intel_pt/psb_period=0/ -o out/snapshot.data -- \\
    sh -c 'kill -USR2 $PPID; spin --duration 10'
modprobe ptwho
ptwho record --providers task -o out/own.ptwho -- sh load > out/own.txt
ptwho record --mode branches --code none -o out/branches.ptwho -- branchy {BRANCHY_ROUNDS}
mkdir -p out/root/usr/bin
cp /usr/bin/branchy out/root/usr/bin
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return rig.run(SCRIPT, tmp_path_factory.mktemp("perf"),
                   files={"load": LOAD}, programs=["perf"])


def guest_shares(run, name):
    """Percent of all guest time, by the VM's number of spaces (2 or 3), vCPU and CR3."""
    output = run.text(name.split(".")[0] + ".txt")
    spaces = collections.Counter(re.findall(r"space pid=(\d+)", output))
    times = collections.Counter()
    for span in ptwho_lines("timeline", "--strict", run.out / name):
        if span["where"] == "guest":
            vm = spaces[str(span["vm_pid"])]
            times[vm, span["vcpu"], span["cr3"]] += span["end"] - span["start"]
    return {key: 100 * time / times.total() for key, time in times.items()}


@pytest.mark.parametrize("name", ["file.data", "pipe.data"])
def test_perf_and_ptwho_record_the_same_guests(run, name):
    ours = guest_shares(run, "own.ptwho")
    assert len(ours) == 2 + 2 * 3
    assert guest_shares(run, name) == pytest.approx(ours, abs=3)


def test_guest_times_are_the_simulators(run):
    first, last = (mark.tsc for mark in run.truth.events("mark"))
    true, found = collections.Counter(), collections.Counter()
    for span in run.truth.spans(0) + run.truth.spans(1):
        if span.nr and first < span.start < last:
            true[hex(span.vmcs), hex(span.cr3)] += span.end - span.start
    for span in ptwho_lines("timeline", run.out / "file.data"):
        if span["where"] == "guest":
            assert not span["estimated"]
            found[span["vmcs"], span["cr3"]] += span["end"] - span["start"]
    assert len(true) == 8 and found == pytest.approx(true, rel=0.001)


def test_each_vmcs_finds_its_thread(run):
    stated = re.findall(r"vcpu pid=(\d+) index=(\d+) tid=(\d+)", run.text("file.txt"))
    rows = ptwho_json("report", "--by", "thread", run.out / "file.data")["rows"]
    found = {(row["vm_pid"], row["vcpu"], row["tid"]) for row in rows
             if row["where"] == "host" and row["vcpu"] is not None}
    assert found == {tuple(map(int, ids)) for ids in stated} and len(found) == 3


def test_the_pipe_form_reads_the_same_from_a_pipe_and_as_a_file(run, tmp_path):
    piped = ptwho("timeline", "--json", "-", stdin=(run.out / "pipe.data").read_bytes()).stdout
    (tmp_path / "file.data").write_bytes(made_perf.as_file((run.out / "pipe.data").read_bytes()))
    assert made_perf.switches(tmp_path / "file.data")
    assert ptwho("timeline", "--json", tmp_path / "file.data").stdout == piped != ""


@pytest.mark.parametrize("name, comms", [("file.data", {"backup"}), ("task.data", {"spin-1"})])
def test_thread_times_are_those_of_perfs_switch_records(run, name, comms):
    expected = made_perf.run_times(run.out / name)
    rows = [row for row in ptwho_json("report", "--by", "thread", run.out / name)["rows"]
            if row["comm"] in comms]
    assert len(rows) == len(comms)
    for row in rows:
        assert row["time"] * NS_PER_TICK == pytest.approx(expected[row["tid"]], rel=0.01)


def test_per_thread_counts_no_sleep(run):
    report = ptwho_json("report", "--by", "process", run.out / "thread.data")
    (row,) = report["rows"]
    sleeps = report["losses"]["untraced"]
    assert row["comm"] == "spin" and sleeps["count"] >= 8
    assert sleeps["time"] * NS_PER_TICK / sleeps["count"] == pytest.approx(500_000, rel=0.2)


def test_each_truncation_is_a_gap(run):
    dump = made_perf.perf("script", "-D", "--no-itrace", "-i", run.out / "truncated.data")
    truncations = len(re.findall(r"PERF_RECORD_AUX .*size: 0x\w+ flags: 0x1 \[T\]", dump))
    info = ptwho_json("info", run.out / "truncated.data")
    assert info["gaps"] == {"ring_full": truncations} and truncations
    assert ptwho_json("packets", "--count", run.out / "truncated.data")["errors"] == 0


def test_time_between_snapshots_is_untraced(run):
    report = ptwho_json("report", "--strict", run.out / "snapshot.data")
    assert report["losses"]["untraced"]["time"] * NS_PER_TICK > 5e6
    assert "perf" in {row["comm"] for row in report["rows"]}


@pytest.mark.parametrize("name", ["own.ptwho", "branches.ptwho", "truncated.data"])
def test_perf_finds_every_pip_of_our_export_and_no_bad_packet(run, name, tmp_path):
    ptwho("export", "--format", "perf", "-o", tmp_path / "perf.data", run.out / name)
    dump = made_perf.perf("script", "-D", "-i", tmp_path / "perf.data")
    pips = ptwho_json("packets", "--count", run.out / name)["packets"]["pip"]
    assert (dump.count(" PIP "), dump.count("Bad packet")) == (pips, 0) and pips


def test_perf_follows_every_call_of_a_branch_capture(run, tmp_path):
    ptwho("export", "--format", "perf", "-o", tmp_path / "perf.data", run.out / "branches.ptwho")
    text = made_perf.perf("script", "-i", tmp_path / "perf.data", "--symfs", run.out / "root",
                          "--itrace=c", "-F", "comm,addr,sym,ip")
    calls = collections.Counter(re.findall(r"^ *branchy .*=> +\w+ (\S+)", text, re.M))
    # By branchy.c: each round recurses 101 deep and 4 deep.
    assert [calls[name] for name in ("sort", "unwind", "recurse")] == [
        BRANCHY_ROUNDS, BRANCHY_ROUNDS, 105 * BRANCHY_ROUNDS]


@pytest.fixture(scope="module")
def trace(run, tmp_path_factory):
    with exported(tmp_path_factory.mktemp("perfetto"), run.out / "own.ptwho") as trace:
        yield trace


def sums(trace, categories, *keys, what="sum(dur)"):
    keys = ", ".join(keys)
    return {row[:-1]: row[-1] for row in trace.rows(
        f"select {keys}, {what} from drawn where category in {(*categories, '')} group by {keys}")}


def rows(run, by, *options):
    return ptwho_json("report", "--by", by, *options, run.out / "own.ptwho")["rows"]


def group(row):
    return f"VM {row['vm']} (pid {row['vm_pid']})"


def test_perfetto_sums_each_cpu_and_process_as_the_report_does(run, trace):
    assert sums(trace, ["guest", "host", "gap"], "track") == {
        (f"CPU {row['cpu']}{suffix}",): row[key] for row in rows(run, "cpu")
        for suffix, key in (("", "time"), (" gaps", "unattributed")) if row[key]}
    processes = rows(run, "process")
    assert sums(trace, ["process"], "parent", "track") == {
        (group(row), f"CR3 {row['cr3']}"): row["time"] for row in processes if row["vm"]}
    assert sums(trace, ["host"], "extract_arg(arg_set_id, 'debug.pid')") == {
        (row["pid"],): row["time"] for row in processes if row["where"] == "host"}


def test_perfetto_sums_vcpus_steal_and_exits_as_the_report_does(run, trace):
    vcpus = [row for row in rows(run, "vcpu") if row["vm"]]
    assert sums(trace, ["vcpu"], "parent", "track") == {
        (group(row), f"vCPU {row['vcpu']}"): row["time"] + row["host_time"] for row in vcpus}
    assert sums(trace, ["wait"], "parent", "track", "name") == {
        (group(row), f"vCPU {row['vcpu']} waits", wait): row[wait]
        for row in vcpus for wait in ("steal", "halted", "blocked") if row[wait]}
    assert len(vcpus) == 3 and all(row["steal"] for row in vcpus)
    for key, what in ("count", "count(*)"), ("time", "sum(dur)"):
        assert sums(trace, ["exit"], "parent", "name", what=what) == {
            (group(row), row["reason"]): row[key] or 0 for row in rows(run, "exit")} != {}


def test_perfetto_marks_the_stalls_of_the_report(run, trace):
    stalls = rows(run, "stall", "--min", "100us", "--limit", 10000)
    assert sorted(trace.rows("select ts, dur from slice where category = 'stall'")) == sorted(
        (row["start"], row["time"]) for row in stalls) != []


def test_perfetto_sums_task_states_as_the_report_does(run, trace):
    tasks = rows(run, "task")
    assert sums(trace, ["thread"], "name")["running",] == sum(row["time"] for row in tasks)
    assert sums(trace, ["thread"], "name", what="max(dur)") == {
        ("running",): max(row["longest_poll"] for row in tasks),
        ("waiting",): max(row["latency_max"] or 0 for row in tasks)}
