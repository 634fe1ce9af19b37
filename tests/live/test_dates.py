# SPDX-License-Identifier: MIT
"""Dates and overflows against the simulator's log, on CPUs that have the habits of real ones."""
import pytest

from rig import rig
from rig.oracle import EXACT_NS, Recording
from rig.truth import parse

RATE_ERROR, TICK_NS = 0.001, 10**7  # of the model's nominal cycle rate; the default tick
OVERFLOW_TICKS = [20_000, 200_000, 700_000] * 3
SHORT_OVERFLOW_TICKS = [20_000] * 9

# CPU 1 never sleeps. CPU 0 does in nearly every tick, for lengths that it changes.
# In the last recording the guest changes its CR3 every 20 us and makes no exit of its own, so that
# an overflow ends inside it. Only an interrupt takes it out, and those are milliseconds apart.
SCRIPT = f"""
modprobe ptwho
mkfifo ready
vmm -name guest=busy --weights 3,1 --io 1 --pin 1 --duration 0 --ready ready >out/who &
read -r vm <ready
ptmodel mark 0
taskset 1 ptwho record -o out/dates -- sh -c '
    spin --pin 0 --duration 30
    for sleep in 1200 7000; do
        spin --pin 0 --sleep $sleep --duration 70 & spin --pin 0 --sleep $sleep --duration 70; wait
    done' >/dev/null
ptmodel mark 1
ptmodel mark 2
taskset 1 ptwho record -o out/overflows -- sh -c '
    for ticks in {" ".join(map(str, OVERFLOW_TICKS))}; do
        sleep 0.007; ptmodel overflow 1 $ticks; ptmodel overflow 0 $ticks
    done; sleep 0.02'
ptmodel mark 3
kill $vm; wait

vmm -name guest=busy --weights 1,1 --slice 20 --pin 1 --duration 0 --ready ready >out/who-inside &
read -r vm <ready
ptmodel mark 4
taskset 1 ptwho record -o out/inside -- sh -c '
    for ticks in {" ".join(map(str, SHORT_OVERFLOW_TICKS))}; do
        sleep 0.001; ptmodel overflow 1 $ticks
    done; sleep 0.01'
ptmodel mark 5
kill $vm
"""


@pytest.fixture(scope="module", params=["skylake", "sapphire-rapids", "hybrid"])
def run(request, tmp_path_factory):
    return rig.run(SCRIPT, tmp_path_factory.mktemp("dates"), cpu=request.param)


@pytest.fixture(scope="module")
def dates(run):
    return Recording(run, "dates", 0)


@pytest.fixture(scope="module")
def overflows(run):
    return Recording(run, "overflows", 1)


@pytest.mark.parametrize("cpu", [0, 1], ids=["sleeping", "busy"])
def test_each_change_is_dated_within_3_us(dates, cpu):
    """Until the cycle rate is learnt, dates are marked, and off by the nominal rate's error."""
    every = dates.changes(cpu)
    assert all(abs(change.time - change.true_time) <= EXACT_NS + RATE_ERROR * TICK_NS
               for change in every)
    changes = [change for change in every if not change.estimated]
    assert len(changes) > len(every) / 2
    worst = max(abs(change.time - change.true_time) for change in changes)
    print(f"{len(changes)} changes, the worst {worst:.0f} ns off")
    assert worst <= EXACT_NS


def test_only_the_first_ticks_are_estimated(dates):
    """By the third tick, each CPU has been through one without a sleep."""
    for cpu in dates.cpus:
        learnt = dates.capture.of("clock", cpu=cpu)[3].time
        later = [change for change in dates.changes(cpu) if change.time > learnt]
        assert later and not any(change.estimated for change in later)


def test_the_trace_is_mostly_wraps(dates):
    data = b"".join(record.payload for record in dates.capture.of("trace", cpu=1))
    assert data.count(b"\xff\xfe") * 2 > 0.7 * len(data)
    assert 1e6 < len(data) / (dates.info["duration"] / 1e9) < 2.5e6


@pytest.mark.parametrize("cpu", [0, 1], ids=["sleeping", "busy"])
def test_the_time_that_an_overflow_dropped_is_unknown(overflows, cpu):
    to_ns = overflows.monotonic(cpu)
    edges = [to_ns(line.tsc) for line in
             overflows.truth.events("overflow", "overflow-end", cpu=cpu)
             if line.tsc <= overflows.window[1]]
    dropped = list(zip(edges[::2], edges[1::2], strict=True))
    shown = sum(max(0, min(end, span["end"]) - max(start, span["start"]))
                for start, end in dropped
                for span in overflows.spans_of(cpu) if span["cause"] == "overflow")
    share = shown / sum(end - start for start, end in dropped)
    print(f"{share:.4%} of it")
    assert len(dropped) == len(OVERFLOW_TICKS) and share >= 0.98


def spans_after_overflows(recording):
    spans = recording.spans_of(1)
    return [span for gap, span in zip(spans, spans[1:])
            if gap["cause"] == "overflow" and span["cause"] != "overflow"]


def guest_owners(recording):
    return {(span["vm"], span["vm_pid"], span["vcpu"]) for span in recording.spans_of(1)
            if span["where"] == "guest"}


def test_after_an_overflow_the_guest_is_still_its_vcpus(run):
    """The first PIP after the OVF is the guest's, and no VMCS packet comes with it."""
    vcpu, = parse(run.text("who-inside"), "vcpu")
    inside = Recording(run, "inside", 2)
    assert any(span["where"] == "guest" for span in spans_after_overflows(inside))
    assert guest_owners(inside) == {("busy", vcpu.pid, 0)}


def test_after_an_overflow_a_vm_entry_is_still_its_vcpus(run, overflows):
    vcpu, = parse(run.text("who"), "vcpu")
    assert guest_owners(overflows) == {("busy", vcpu.pid, 0)}
