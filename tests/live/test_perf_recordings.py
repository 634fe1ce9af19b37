# SPDX-License-Identifier: MIT
"""perf's other ways to record, in the rig: tracepoints, rotated files, snapshots and --kcore."""
import bisect
import collections
import re

import pytest

import made_perf
from harness import ptwho, ptwho_json, ptwho_lines
from rig import rig
from rig.truth import TSC_HZ

NS_PER_TICK = 1e9 / TSC_HZ
RECORD = "perf record -q -N -B --no-bpf-event"
KVM = "kvm:kvm_entry,kvm:kvm_exit"
# The kernel leaves this out of a wait that preempts, and perf's records do not say how long it was.
WAKE_TO_SWITCH_NS = 6000 * NS_PER_TICK
VMS = "web", "batch", "roam"

START = """
set -e
context=intel_pt/cyc,branch=0,mtc=0/
mkfifo ready
start() {
    name=$1; shift
    vmm --duration 0 --ready ready "$@" >out/$name & read -r x <ready
    vms="$vms $!"
}
delays() {
    for tid in $(sed -n 's/^vcpu.* tid=//p' out/web out/batch out/roam); do
        cat /proc/$tid/schedstat
    done >>out/delays
}
start web --pin 1 --halt 1500 --cpuid 2
start batch --pin 1 --weights 1,2
start roam --pin 0,1 --migrate 7 --halt 300 --io 1
kill -STOP $vms; sleep 0.05; delays
run="kill -CONT $vms; spin --name backup --pin 0 --duration 60; kill -STOP $vms; sleep 0.03"
mkdir -p out/root/usr/bin
cp /usr/bin/branchy out/root/usr/bin
"""

SCRIPT = START + f"""
{RECORD} -a -e $context -e {KVM},sched:sched_wakeup,sched:sched_migrate_task -o out/all.data \\
    -- sh -c "$run"
delays
{RECORD} -a -S -m,128K -e intel_pt// -o out/snapshot.data -- sh -c \\
    "kill -CONT $vms; spin --name other --pin 1 --duration 30; kill -USR2 \\$PPID; sleep 0.03
     kill -STOP $vms"
kill -KILL $vms

{RECORD} -e intel_pt//u -o out/default.data -- branchy 5
"""

# perf takes seconds of the rig's time to end a rotated file, and ignores signals meanwhile.
SLOW_SCRIPT = START + f"""
{RECORD} -a -e $context -e {KVM},sched:sched_waking -o - -- sh -c "$run" >out/waking.data
delays

mkdir out/rotated
ptmodel mark 0
{RECORD} -a -m,256K -e $context --switch-output -o out/rotated/perf.data -- sh -c \\
    "for file in 1 2 3; do $run; kill -USR2 \\$PPID; sleep 4; done; $run"
ptmodel mark 1
kill -KILL $vms
{RECORD} -e intel_pt/mtc=0/u -o out/untimed.data -- branchy 5
"""


@pytest.fixture(scope="module")
def slow_run(tmp_path_factory):
    return rig.run(SLOW_SCRIPT, tmp_path_factory.mktemp("slow"), programs=["perf"])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return rig.run(SCRIPT, tmp_path_factory.mktemp("recordings"), programs=["perf"])


def vcpus(run):
    """Each VM's pid, and the tid of its one vCPU."""
    return [tuple(map(int, re.search(r"vcpu pid=(\d+) index=0 tid=(\d+)", run.text(vm)).groups()))
            for vm in VMS]


def rows(by, *arguments):
    return ptwho_json("report", "--by", by, *arguments)["rows"]


@pytest.mark.parametrize("fixture, name", [
    ("run", "all.data"), pytest.param("slow_run", "waking.data", marks=pytest.mark.slow)])
def test_steal_is_the_kernels_run_delay(request, fixture, name):
    run = request.getfixturevalue(fixture)
    delays = [int(line.split()[1]) for line in run.text("delays").splitlines()]
    found = {row["vm_pid"]: row for row in rows("vcpu", "--strict", run.out / name)}
    for (pid, _), before, after in zip(vcpus(run), delays, delays[len(VMS):]):
        assert found[pid]["steal"] * NS_PER_TICK == pytest.approx(
            after - before, abs=found[pid]["slices"] * WAKE_TO_SWITCH_NS)
    web, batch, _ = (found[pid] for pid, _ in vcpus(run))
    assert batch["halted"] == 0 < web["halted"]
    assert web["vm_pid"] in {holder["vm_pid"] for holder in batch["held_by"][:2]}


def test_steal_is_the_time_from_each_of_perfs_wakes_and_preemptions_to_its_switch(run):
    """Without --guest-code, perf hides the wakes by interrupts that came while a guest ran."""
    text = made_perf.perf("script", "-i", run.out / "all.data", "--no-itrace", "--ns",
                          "--guest-code", "--show-switch-events", "-F", "tid,time,event,trace")
    found = {row["vm_pid"]: row["steal"] for row in rows("vcpu", run.out / "all.data")}
    for pid, tid in vcpus(run):
        steal, since, runs = 0, None, False
        for running, s, ns, what in re.findall(r"(\d+) +(\d+)\.(\d{9}): (.*)", text):
            if re.search(rf" OUT .*/{tid} *$", what):
                steal, since, runs = steal + int(s + ns) - (since or int(s + ns)), None, True
            elif int(running) == tid and " OUT " in what:
                since, runs = int(s + ns) if "preempt" in what else None, False
            elif re.search(rf"sched_wakeup:.* pid={tid} ", what) and not runs:
                since = since or int(s + ns)
        assert found[pid] * NS_PER_TICK == pytest.approx(steal, rel=1e-4) and steal


def test_exits_are_those_that_perf_prints(run):
    path = run.out / "all.data"
    text = made_perf.perf("script", "-i", path, "--no-itrace", "-F", "pid,event,trace")
    exits = re.findall(r"(\d+) +kvm:kvm_exit:.* reason (\w+)", text)
    theirs = collections.Counter((int(pid), reason) for pid, reason in exits)
    ours = {(row["vm_pid"], row["reason"]): row["count"] for row in rows("exit", path)}
    assert ours == theirs and {"CPUID", "HLT", "IO_INSTRUCTION"} <= {reason for _, reason in ours}


def test_stalls_are_the_long_absences_between_perfs_exits_and_entries(run):
    text = made_perf.perf("script", "-i", run.out / "all.data", "--no-itrace", "--ns",
                          "-F", "tid,time,event")
    pid, tid = vcpus(run)[1]  # It never halts, so each absence is a stall.
    hits = [(int(s + ns), kind) for s, ns, kind in
            re.findall(rf"^ *{tid} +(\d+)\.(\d+): +kvm:kvm_(\w+)", text, re.M)]
    absences = [back - left for (left, kind), (back, _) in zip(hits, hits[1:])
                if kind == "exit" and back - left >= 10**6]
    stalls = [row for row in rows("stall", "--limit", 1000, run.out / "all.data")
              if row["vm_pid"] == pid and not row["partial"]]
    assert sorted(row["time"] * NS_PER_TICK for row in stalls) == pytest.approx(
        sorted(absences), abs=2 * NS_PER_TICK) and absences


def rotated(run):
    paths = sorted((run.out / "rotated").iterdir())
    assert len(paths) == 4
    return paths


@pytest.mark.slow
def test_rotated_files_together_have_the_simulators_guest_times(slow_run):
    run = slow_run
    first, last = (mark.tsc for mark in run.truth.events("mark"))
    true, found = collections.Counter(), collections.Counter()
    spans = ptwho_lines("timeline", *reversed(rotated(run)))
    # Its buffer fills while perf ends a file, and that CPU may then stay untraced.
    for cpu in 0, 1:
        gaps = [span for span in spans if span["cpu"] == cpu and span["cause"] == "ring_full"]
        for span in run.truth.spans(cpu):
            if span.nr and first < span.start < last:
                true[hex(span.vmcs), hex(span.cr3)] += span.end - span.start - sum(
                    max(0, min(span.end, gap["end"]) - max(span.start, gap["start"]))
                    for gap in gaps)
    assert {span["cause"] for span in spans} <= {None, "unstated", "ring_full"}
    for span in spans:
        if span["where"] == "guest":
            found[span["vmcs"], span["cr3"]] += span["end"] - span["start"]
    # A gap's start is an estimate, by a cycle rate that may be 0.1% off during a run of 60 ms.
    assert len(+true) == 4 and found == pytest.approx(true, rel=0.001, abs=60_000 / NS_PER_TICK)
    assert {span["vm_pid"] for span in spans if span["where"] == "guest"} == dict(vcpus(run)).keys()
    assert ptwho_lines("timeline", run.out / "rotated") == spans


@pytest.mark.slow
@pytest.mark.parametrize("chosen", [[0], [1], [2], [3], [0, 2, 3]], ids=str)
def test_some_rotated_files_give_nobody_more_than_the_whole_does(slow_run, chosen):
    run = slow_run
    paths = [rotated(run)[index] for index in chosen]
    assert "--switch-output" in ptwho("report", "--strict", *paths, status=1).stderr
    whole = collections.defaultdict(list)
    for span in ptwho_lines("timeline", run.out / "rotated"):
        whole[span["cpu"]].append(span)
    named = wrong = 0
    # One short file may be too little to learn the cycle rate. Its dates are then estimates, which
    # drift against those of the whole, so only each owner's sum of those is compared.
    excess = collections.Counter()
    for span in ptwho_lines("timeline", *paths):
        key, others = "vm_pid" if span["where"] == "guest" else "pid", whole[span["cpu"]]
        if span[key] is None:
            continue
        first = bisect.bisect(others, span["start"], key=lambda other: other["end"])
        last = bisect.bisect_left(others, span["end"], key=lambda other: other["start"])
        named += span["end"] - span["start"]
        for other in others[first:last]:
            overlap = min(span["end"], other["end"]) - max(span["start"], other["start"])
            if span["estimated"]:
                excess[span["vm_pid"] or span["pid"]] += overlap
                excess[other["vm_pid"] or other["pid"]] -= overlap
            elif other[key] != span[key]:
                wrong += overlap
    assert wrong + (+excess).total() < named / 1000


def test_a_wrapped_snapshot_has_only_the_real_vms(run):
    found = rows("vcpu", "--strict", run.out / "snapshot.data")
    assert set() < {row["vm_pid"] for row in found if row["vm"]} <= dict(vcpus(run)).keys()


def perfs_instructions(path, *options):
    """The time and the symbol of each instruction."""
    text = made_perf.perf("script", "-i", path, "--itrace=i1i", "--ns", "-F", "time,ip,sym",
                          *options)
    return [(int(s + ns), name) for s, ns, name in re.findall(r"(\d+)\.(\d{9}): +\w+ (\S+)", text)]


@pytest.mark.slow
def test_without_cyc_and_mtc_no_instruction_goes_to_idle(slow_run):
    found = rows("function", "--root", slow_run.out / "root", slow_run.out / "untimed.data")
    assert {row["comm"] for row in found if row["instructions"]} == {"branchy"}


def test_perfs_default_recording_has_perfs_instructions(run):
    path, root = run.out / "default.data", run.out / "root"
    theirs = collections.Counter(symbol for _, symbol in perfs_instructions(path, "--symfs", root))
    report = ptwho_json("report", "--by", "function", "--root", root, path)
    ours = {row["function"]: row["instructions"] for row in report["rows"] if row["instructions"]}
    assert {row["comm"] for row in report["rows"] if row["instructions"]} == {"branchy"}
    assert report["instructions"] == theirs.total() and report["estimated"] == report["total"]
    for function in "recurse", "compare", "sort", "main":
        assert ours[function] == theirs[function]


def test_mtcs_date_functions_as_in_perf(run):
    """Both place its 24 calls by MTC packets, but perf guesses differently between two."""
    function = "intel_check_word.constprop.0"
    listed = perfs_instructions(run.out / "default.data", "--symfs", run.out / "root")
    theirs = sum(later - time for (time, name), (later, _) in zip(listed, listed[1:])
                 if name == function)
    (row,) = [row for row in rows("function", "--root", run.out / "root", run.out / "default.data")
              if row["function"] == function]
    assert row["self"] * NS_PER_TICK == pytest.approx(theirs, rel=0.2)


@pytest.mark.slow
def test_a_kcore_folder_has_the_kernel_instructions_that_perf_finds(tmp_path):
    run = rig.run(f"{RECORD} --kcore -m,4M -e intel_pt/cyc/k -o out/kernel -- branchy 5",
                  tmp_path, programs=["perf"], timeout=900)
    theirs = collections.Counter(symbol for _, symbol in perfs_instructions(run.out / "kernel"))
    done = ptwho("report", "--by", "function", run.out / "kernel")
    assert "only kernel mode" in done.stderr
    ours = collections.Counter()
    for row in rows("function", run.out / "kernel"):
        ours[row["function"]] += row["instructions"]
    for function in "do_syscall_64", "handle_mm_fault":
        assert ours[function] == theirs[function] > 0
