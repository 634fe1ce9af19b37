# SPDX-License-Identifier: MIT
"""The module on Skylake: streaming, loss, the flight recorder, and living beside others."""
import errno
import re

import pytest

from harness import ROOT
from rig.rings import (ABI, CPU1, IN_PHASE, KERNELS, KIB, MEDIUM, MIB, MS, ODD_TICK, OFFLINE,
                       ONLINE, SLOWNESS, SMALL, START, STOP, Run, packets, parse, tracing)

PARAMETERS = "/sys/module/kvm_intel/parameters"
# The largest ring that has only 256 marks, so that on an idle CPU they run out before its bytes.
FEW_MARKS = f"pin:0 ring:{256 * KIB}"
SLOW_START = f"pin:0 ring:{128 * MIB}"


def once_allocating(online):
    """A step that turns CPU 1 on or off in the background, as soon as 8 MiB have been taken."""
    free = "{ read _; read _ free _; } </proc/meminfo"
    return (f"'sh:{free}; low=$((free - 8192)); "
            f"(while [ $free -gt $low ]; do {free}; done; echo {online} >{CPU1}) &'")


SCENARIOS = {
    "defaults": "info pin:0 start work:25 stop report",
    "laps": f"{SMALL} start work:40 stop report",
    "guest": f"{MEDIUM} start 'sh:vmm --duration 20 >/dev/null' stop",
    "stall": f"{SMALL} start work:3 stall:30 work:10 stop report",
    "long-stall": f"{FEW_MARKS} tick:200000 cpus:1 start sleep:80 idle:10 drain sleep:5 stop "
                  "report",
    "stalled-stop": f"{FEW_MARKS} tick:200000 cpus:1 start sleep:80 stop",
    "idle": f"ring:{MIB} tick:{5 * MS} start idle:1000 stop",
    "rotate": f"{MEDIUM} start work:5 drain to:@.second work:5 stop",
    "read": f"{SMALL} start stall:20 read:256",
    "tail": f"{SMALL} start work:3 drain tail:0xffffffffffffffff stall:8 tail:0 stall:8 "
            "tail:100000 stall:8 drain work:5 stop report",
    # Any snapshot may cost the trace a gap, so the ring is overwritten before the next one.
    "recorder": f"{SMALL} flags:{ABI.OVERWRITE} start stall:30 snapshot:0 to:@.slow stall:30 "
                "snapshot:20 to:@.after stall:30 snapshot:0",
    "idle-recorder": f"{FEW_MARKS} tick:{MS} flags:{ABI.OVERWRITE} start sleep:300 snapshot:0",
    "overflow": f"{MEDIUM} start 'sh:ptmodel overflow 0 20000' work:5 stop report",
    "error": f"{MEDIUM} start 'sh:ptmodel error 0' work:5 stop report",
    "lost": f"{MEDIUM} start 'sh:ptmodel lose 0' work:5 stop report",
    "refused": f"{MEDIUM} start 'sh:ptmodel refuse 0' work:8 stop report",
    "refused-start": f"{SMALL} 'sh:ptmodel refuse 1' start",
    "branches": f"{MEDIUM} flags:{ABI.BRANCHES} start work:2 stop",
    "no-retc": f"{MEDIUM} flags:{ABI.BRANCHES | ABI.NO_RET_COMPRESSION} start work:2 stop",
    "user": f"{MEDIUM} flags:{ABI.BRANCHES | ABI.USER_ONLY} start work:2 stop",
    "range": f"{MEDIUM} flags:{ABI.BRANCHES} range:0x1000,0x1fff start work:2 stop",
    "cr3": f"{MEDIUM} flags:{ABI.BRANCHES | ABI.CR3_FILTER} cr3:0x1000 start work:2 stop",
    "timing": f"{MEDIUM} flags:{ABI.MTC | ABI.NO_CYC | ABI.PSB_PERIOD} mtc:9 start work:2 stop",
    "bad-mtc": f"flags:{ABI.MTC} mtc:4 start",
    "no-ptwrite": f"flags:{ABI.PTWRITE} start",
    "no-such-cpu": "cpus:0,4000 start",
    "too-large": f"ring:{1 << 30} start",
    "first": f"{MEDIUM} start 'sh:ringsteps info start >out/second.json; "
             "ptrival try 0 >out/perf-during' work:3 stop 'sh:ptrival try 0 >out/perf-after'",
    "closed": f"{MEDIUM} start 'sh:ptmodel status >@.before' close 'sh:ptmodel status >@.after'",
    "killed": f"{SMALL} start work:2 kill",
    "after-kill": f"'sh:ptmodel status >@.status' {SMALL} start work:2 stop",
    "hotplug": f"{MEDIUM} start work:3 {OFFLINE} work:3 {ONLINE} pin:1 work:5 "
               f"{OFFLINE} {ONLINE} work:3 stop report",
    "phase": f"pin:0 ring:{MIB} {ODD_TICK} start sleep:200 {OFFLINE} {ONLINE} sleep:200 stop",
    "latecomer": f"{MEDIUM} {OFFLINE} start work:3 {ONLINE} 'sh:ptrival try 1 >@.perf' work:5 "
                 f"{OFFLINE} stop {ONLINE}",
    "last-marks": f"{MEDIUM} cpus:1 latency:{MS} start sleep:10 note {OFFLINE} send idle:10 "
                  f"{ONLINE}",
    "leaves-early": f"{SLOW_START} {once_allocating(0)} start work:2 stop",
    "comes-early": f"{SLOW_START} {once_allocating(1)} start work:2 stop",
}

AFTER = f"""
ptrival cpu 'ringsteps start' >out/perf-cpu.json
ptrival task 'ringsteps start' >out/perf-task.json
modprobe msr
ptrival msr 'ringsteps ring:65536 start; ptmodel status >out/foreign.status' >out/foreign.json
ptrival runs 100 >out/perf-runs
registers() {{
    for msr in 0x560 0x561 0x570 0x572 0x580 0x581; do
        dd if=/dev/cpu/0/msr bs=8 count=1 iflag=skip_bytes skip=$((msr)) 2>/dev/null
    done
}}
registers >out/registers.before
ringsteps {SMALL} flags:{ABI.BRANCHES | ABI.CR3_FILTER} cr3:0x5000 range:1,2 start >out/filters.json
registers >out/registers.after
badcalls >out/badcalls
dd if=/dev/ptwho of=out/cat bs=65536 count=3 2>/dev/null

mount -t tmpfs none {PARAMETERS}
echo 1 >{PARAMETERS}/pt_mode
ringsteps start >out/pt-mode.json
umount {PARAMETERS}
unshare -m sh -c 'mount -t tmpfs none /sys/bus/event_source; ringsteps start' >out/no-pmu.json
stat -c %a /dev/ptwho >out/mode
echo confidentiality >/sys/kernel/security/lockdown
ringsteps info start >out/lockdown.json
"""


@pytest.fixture(scope="module", params=KERNELS)
def run(tmp_path_factory, request):
    # At the shortest period, a slow kernel would do little but tick.
    period = 100000 * SLOWNESS.get(request.param, 1)
    late_tick = f"pin:0 ring:{4 * MIB} tick:{period} start {OFFLINE} stop report {ONLINE}"
    return Run(tmp_path_factory.mktemp("module"), {"late-tick": late_tick, **SCENARIOS},
               after=AFTER, kernel=request.param)


def test_defaults_trace_every_cpu_without_loss(run):
    streams, answers = run.verified("defaults"), run.answers("defaults")
    assert sorted(streams) == [0, 1]
    for cpu, stream in streams.items():
        assert (stream.ring_bytes, stream.tick_ns) == (16 * MIB, 10 * MS)
        assert stream.edges == [START, STOP] and not stream.gaps
        counters = answers[f"cpu{cpu}"]
        assert counters["bytes"] == stream.size and counters["ticks"] == len(stream.ticks) - 2
        assert counters["region_bytes"] == MIB and counters["msr_faults"] == 0
    assert set(streams[0].count_packets()) - {"pad", "vmcs"} == {
        "psb", "psbend", "tsc", "cbr", "cyc", "pip"}


def test_info_describes_the_host(run):
    info = run.answers("defaults")["info"]
    assert info["flags"] == ABI.INFO_PTI and info["reason"] == ABI.REASON_NONE
    assert info["tsc_khz"] == pytest.approx(200000, rel=0.01)
    assert info["page_offset_base"] == 0xffff888000000000
    assert run.text("mode") == "600\n"


def test_clock_pairs_follow_the_tsc(run):
    first, *_, last = run.streams("defaults")[0].ticks
    assert (last.tsc - first.tsc) * 5 == pytest.approx(last.time - first.time, rel=0.001)


def test_a_small_ring_goes_round_without_loss(run):
    stream = run.verified("laps")[0]
    assert stream.size > 3 * stream.ring_bytes and not stream.gaps


def test_guests_are_traced(run):
    ticks = [tick for stream in run.verified("guest").values() for tick in stream.ticks]
    assert any(packet.name == "pip" and packet.flag
               for tick in ticks if tick.data for packet in packets(tick.data)[0])


def test_a_stalled_reader_gets_a_gap_and_no_false_byte(run):
    stream = run.verified("stall")[0]
    lost = [tick for tick in stream.ticks if tick.gap]
    assert stream.gaps == {ABI.GAP_RING_FULL} and run.answers("stall")["cpu0"]["ring_full"] >= 1
    assert 10 * MS < (lost[-1].time - lost[0].time) / run.slowness < 35 * MS
    assert not stream.ticks[-1].gap and stream.ticks[-2].data


def test_a_stall_that_uses_up_the_marks_is_one_long_gap(run):
    stream = run.verified("long-stall")[1]
    (last, tick), = [pair for pair in zip(stream.ticks, stream.ticks[1:]) if pair[1].gap]
    assert tick.gap == ABI.GAP_RING_FULL and tick.time - last.time > 20 * MS
    assert stream.ticks[-2].data and run.answers("long-stall")["cpu1"]["ring_full"] == 1


def test_the_stop_always_finds_a_mark(run):
    streams = run.verified("stalled-stop")
    assert list(streams) == [1]
    assert (streams[1].ticks[-1].kind, streams[1].ticks[-1].gap) == (STOP, ABI.GAP_RING_FULL)


def test_an_idle_host_wakes_the_reader_once_per_latency(run):
    assert len(run.verified("idle")[1].ticks) > 190
    assert 8 <= run.answers("idle")["idle"]["wakeups"] <= 12


def test_a_restated_stream_stands_alone(run):
    first, second = run.verified("rotate"), run.verified("rotate.second")
    assert [second[cpu].ticks[0].tsc for cpu in (0, 1)] == [
        first[cpu].ticks[-1].tsc for cpu in (0, 1)]


def test_read_gives_whole_records_in_the_smallest_buffer(run):
    stream = run.verified("read")[0]
    assert stream.size > 56 * KIB and stream.gaps == {ABI.GAP_RING_FULL}
    assert stream.edges == [START, STOP]


def test_read_alone_starts_a_trace(run):
    streams = parse((run.result.out / "cat").read_bytes())
    assert sorted(streams) == [0, 1]
    assert all(packets(stream.ticks[1].data)[0][0].name == "psb" for stream in streams.values())


def test_the_manuals_example_gives_raw_trace(run, tmp_path, monkeypatch):
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/abi.md").read_text(), re.DOTALL)[1]
    monkeypatch.chdir(tmp_path)
    exec(example.replace("/dev/ptwho", str(run.result.out / "laps")), {})
    stream = run.streams("laps")[0]
    assert (tmp_path / "cpu0.pt").read_bytes() == b"".join(tick.data for tick in stream.ticks)


def test_nonsense_in_the_tail_is_ignored(run):
    stream = run.verified("tail")[0]
    assert run.answers("tail")["cpu0"]["bad_tails"] >= 15
    assert stream.gaps == {ABI.GAP_RING_FULL} and not stream.ticks[-1].gap


@pytest.mark.parametrize("name", ["recorder", "recorder.slow", "recorder.after"])
def test_a_wrapped_snapshot_is_whole(run, name):
    stream = run.verified(name)[0]
    assert not stream.gaps and 32 * KIB < stream.size < 64 * KIB


def test_the_recorder_goes_on_after_a_snapshot(run):
    slow, after = run.streams("recorder.slow")[0], run.streams("recorder.after")[0]
    assert after.ticks[0].time - slow.ticks[-1].time > 30 * MS * run.slowness


def test_an_idle_recorder_is_bounded_by_its_marks(run):
    stream = run.verified("idle-recorder")[1]
    assert len(stream.ticks) == 256 * 3 // 4 + 1 and not stream.gaps


def test_overflow_is_left_in_the_trace(run):
    stream = run.verified("overflow")[0]
    assert stream.count_packets()["ovf"] == 1 and not stream.gaps


@pytest.mark.parametrize("name, gap, counter", [
    ("error", ABI.GAP_HW_ERROR, "hw_error"),
    ("lost", ABI.GAP_DISABLED, "disabled"),
    ("refused", ABI.GAP_DISABLED, "disabled"),
])
def test_a_hardware_fault_costs_one_tick(run, name, gap, counter):
    streams, counters = run.verified(name), run.answers(name)["cpu0"]
    assert [tick.gap for tick in streams[0].ticks if tick.gap] == [gap] and not streams[1].gaps
    assert streams[0].ticks[-1].data
    assert counters[counter] == 1 and counters["msr_faults"] == (name == "refused")


def test_options_change_the_packets(run):
    branches, no_retc, timing, in_range = (run.verified(name)[0].count_packets()
                                           for name in ("branches", "no-retc", "timing", "range"))
    user, in_space = (run.verified(name, contexts=False)[0].count_packets()
                      for name in ("user", "cr3"))
    assert branches["tnt8"] > 1000 and not branches["mtc"]
    assert no_retc["tip"] / no_retc["pip"] > 1.5 * branches["tip"] / branches["pip"]
    assert timing["mtc"] and timing["tma"] and not timing["cyc"] and timing["psb"] > 5
    assert user["tip.pge"] > 100 and not user["pip"]
    assert not in_range["tnt8"] and not in_space["tnt8"]


@pytest.mark.parametrize("name, refusal", {
    "bad-mtc": (errno.EINVAL, ABI.REASON_BAD_VALUE, ABI.OPTION_MTC_PERIOD, 0),
    "no-ptwrite": (errno.EOPNOTSUPP, ABI.REASON_UNSUPPORTED, ABI.OPTION_PTWRITE, 0),
    "no-such-cpu": (errno.ENXIO, ABI.REASON_CPU_OFFLINE, ABI.OPTION_CPUS, 4000),
    "too-large": (errno.ENOMEM, ABI.REASON_NO_MEMORY, ABI.OPTION_RING_BYTES, -1),
    "refused-start": (errno.EIO, ABI.REASON_HARDWARE, 0, 1),
    "second": (errno.EBUSY, ABI.REASON_BUSY_OPENER, 0, -1),
    "perf-cpu": (errno.EBUSY, ABI.REASON_BUSY_PERF, 0, 0),
    "perf-task": (errno.EBUSY, ABI.REASON_BUSY_PERF, 0, 0),
    "foreign": (errno.EBUSY, ABI.REASON_BUSY_FOREIGN, 0, 0),
    "pt-mode": (errno.EBUSY, ABI.REASON_PT_MODE, 0, -1),
    "no-pmu": (errno.ENODEV, ABI.REASON_NO_PMU, 0, -1),
    "lockdown": (errno.EPERM, ABI.REASON_LOCKDOWN, 0, -1),
}.items())
def test_refusal(run, name, refusal):
    assert run.refusal(name) == refusal


def test_refusals_carry_the_remedy(run):
    assert run.answers("bad-mtc")["start"]["legal"] == 0x249
    assert run.answers("too-large")["start"]["max"] in (128 * MIB, 256 * MIB)
    assert run.answers("lockdown")["info"]["page_offset_base"] == 0


def test_a_second_opener_learns_of_the_first_and_does_it_no_harm(run):
    second = run.answers("second")
    assert second["info"]["pid"] == second["start"]["pid"] == run.answers("first")["start"]["self"]
    assert not run.verified("first")[0].gaps


def test_a_foreign_tracer_is_left_alone(run):
    assert tracing(run.text("foreign.status")) == [1, 0]


def test_perf_is_refused_only_while_ptwho_traces(run):
    assert run.text("perf-during").split() == [str(errno.EBUSY)] * 2
    assert run.text("perf-after").split() == ["0", "0"]


def test_each_later_perf_run_gets_its_own_trace(run):
    assert run.text("perf-runs") == "100\n"


def test_the_registers_are_left_as_perf_had_them(run):
    before, after = ((run.result.out / f"registers.{when}").read_bytes()
                     for when in ("before", "after"))
    assert run.refusal("filters")[0] == 0
    assert len(before) == 6 * 8 and any(before[:8]) and after == before


def test_closing_stops_the_trace_although_the_rings_are_mapped(run):
    assert tracing(run.text("closed.before")) == [1, 1]
    assert tracing(run.text("closed.after")) == [0, 0]


def test_a_killed_collector_frees_pt(run):
    assert tracing(run.text("after-kill.status")) == [0, 0]
    assert run.verified("after-kill")[0].size


def test_bad_calls_get_their_errors(run):
    assert re.fullmatch(r"0 of 2\d\d calls got the wrong answer\n", run.text("badcalls"))


def test_hotplug_ends_and_restarts_one_stream(run):
    streams = run.verified("hotplug")
    assert streams[0].edges == [START, STOP] and not streams[0].gaps
    assert streams[1].edges == [START, STOP] * 3 and streams[1].gaps == {ABI.GAP_OFFLINE}
    assert run.answers("hotplug")["cpu1"]["offline"] == 2


def test_all_cpus_tick_in_phase_even_after_hotplug(run):
    streams = run.verified("phase")
    assert (streams[0].phases, streams[1].phases) == ([IN_PHASE], [IN_PHASE] * 2)


def test_a_late_tick_is_counted_and_loses_nothing(run):
    """While a CPU goes down, the others wait with interrupts off."""
    assert run.answers("late-tick")["cpu0"]["late_ticks"] > 0
    assert run.answers("defaults")["cpu0"]["late_ticks"] == 0
    assert not run.verified("late-tick")[0].gaps


def test_a_cpu_that_comes_online_later_is_claimed_and_traced(run):
    streams = run.verified("latecomer")
    assert streams[1].edges == [START, STOP] and streams[1].size and not streams[1].gaps
    assert streams[1].ticks[0].time > streams[0].ticks[1].time
    assert run.text("latecomer.perf").split()[0] == str(errno.EBUSY)


def test_hotplug_does_not_wait_while_a_start_allocates(run):
    assert list(run.verified("leaves-early")) == [0]
    streams = run.verified("comes-early")
    assert streams[1].edges == [START, STOP] and streams[1].size


def test_a_reader_hears_of_a_stop_that_came_while_it_drained(run):
    assert run.verified("last-marks")[1].edges == [START, STOP]
