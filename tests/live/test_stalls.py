# SPDX-License-Identifier: MIT
"""Four ways to stall a real KVM guest, against the simulator's log."""
import pytest

from harness import ptwho, ptwho_json
from rig.oracle import NS_PER_TICK
from rig.steps import Steps

CAUSES = ["job", "neighbour", "quota", "sleep", "spin"]

# The recorder keeps to CPU 0. web01 runs on CPU 1, where another VM is halted throughout.
SCRIPT = r"""
modprobe ptwho
mkfifo ready
C=/sys/fs/cgroup
echo +cpu >$C/cgroup.subtree_control; mkdir $C/web.scope
printf 'cr3,pid,name\n0x20000,7,nginx\n' >web.csv
printf 'cr3,pid,name\n0x20000,9,xz\n' >batch.csv
mark=0
record() {
    ptmodel mark $mark
    step $1 taskset 1 ptwho record -o out/$1.ptwho --guest-table web01=web.csv \
        --guest-table batch01=batch.csv -- sh -c "sleep 0.01; $2; sleep 0.02"
    ptmodel mark $((mark + 1)); mark=$((mark + 2))
}

vmm -name guest=asleep --pin 1 --halt 4000000 --duration 0 --ready ready >/dev/null &
read -r asleep <ready
vmm -name guest=web01 --pin 1 --cpuid 1 --duration 0 --ready ready >/dev/null &
read -r web <ready
echo $web >$C/web.scope/cgroup.procs
record job '/usr/bin/chrt -f 1 spin --name backup --pin 1 --duration 117'
record neighbour '/usr/bin/chrt -f 1 vmm -name guest=batch01 --pin 1 --rounds 300'
record quota "echo 10000 100000 >$C/web.scope/cpu.max; sleep 0.25; echo max >$C/web.scope/cpu.max"
kill $web; wait $web
record sleep 'vmm -name guest=web01 --pin 1 --io 1 --io-sleep 60 --rounds 20'
record spin 'vmm -name guest=web01 --pin 1 --io 1 --io-spin 40 --rounds 20'
"""


@pytest.fixture(scope="module", params=["6.1", pytest.param("6.12", marks=pytest.mark.slow),
                                        pytest.param("latest", marks=pytest.mark.slow)])
def steps(request, tmp_path_factory):
    return Steps(SCRIPT, tmp_path_factory.mktemp("stalls"), kernel=request.param,
                 programs=["chrt"])


def stalls(steps, cause, *options):
    return ptwho_json("report", "--by", "stall", *options, steps.out / f"{cause}.ptwho")["rows"]


def longest_absence(steps, cause):
    """The longest time between two of web01's spans in its guest, in ns."""
    rows = ptwho_json("report", "--vm", "web01", steps.out / f"{cause}.ptwho")["rows"]
    vmcs, = {int(row["vmcs"], 16) for row in rows if row["vmcs"]}
    truth, first = steps.result.truth, 2 * CAUSES.index(cause)
    spans = [span for span in truth.spans(1, truth.mark(first), truth.mark(first + 1))
             if span.nr and span.vmcs == vmcs]
    return max(after.start - span.end for span, after in zip(spans, spans[1:])) * NS_PER_TICK


@pytest.mark.parametrize("cause, kind, culprit", [
    ("job", "steal", "backup (pid "), ("neighbour", "steal", "xz (pid 9) in batch01"),
    ("quota", "throttled", "the quota of web.scope"), ("sleep", "blocked", "its own thread"),
    ("spin", "host_time", "its own thread"),
])
def test_the_first_row_is_the_stall_with_its_kind_and_culprit(steps, cause, kind, culprit):
    first = stalls(steps, cause)[0]
    print(f"length: {first['time'] / longest_absence(steps, cause):.5f} of the log's")
    assert first["time"] == pytest.approx(longest_absence(steps, cause), rel=0.01)
    assert (first["vm"], first["vcpu"], first["comm"], first["named_by"], first["kind"]) == (
        "web01", 0, "nginx", "table", kind)
    assert not first["partial"]
    assert first["time"] == first["steal"] + first["blocked"] + first["host_time"]
    if cause in ("sleep", "spin"):
        assert first["exit"] == "IO_INSTRUCTION"
    lines = ptwho("report", "--by", "stall", steps.out / f"{cause}.ptwho").stdout.splitlines()
    assert lines[3].startswith(first["date"]) and culprit in lines[3]


def test_a_halted_vcpu_is_not_stalled(steps):
    row, = ptwho_json("report", "--by", "vcpu", "--vm", "asleep", steps.out / "job.ptwho")["rows"]
    assert row["halted"] > 10**8 and stalls(steps, "job", "--vm", "asleep") == []


def test_the_worst_wait_is_the_stalls_steal(steps):
    row, = ptwho_json("report", "--by", "vcpu", "--vm", "web01", steps.out / "job.ptwho")["rows"]
    assert row["wait_p50"] <= row["wait_p99"] <= row["wait_max"]
    assert row["wait_max"] == pytest.approx(stalls(steps, "job")[0]["steal"], rel=0.01)
