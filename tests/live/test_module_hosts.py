# SPDX-License-Identifier: MIT
"""The module on each kind of CPU and each kernel, and across suspend and kexec."""
import errno
import shutil
import subprocess

import pytest

from harness import ROOT
from rig import rig
from rig.rings import (ABI, IN_PHASE, KERNELS, KIB, MEDIUM, MIB, MS, ODD_TICK, OFFLINE, ONLINE,
                       SMALL, START, STOP, Run, tracing)

SUSPEND = "'sh:echo +2 >/sys/class/rtc/rtc0/wakealarm; echo mem >/sys/power/state'"


@pytest.fixture(scope="module")
def broadwell(tmp_path_factory):
    guest = "vmm --duration 20 >/dev/null"
    beside_guest = "vmm --duration 60 & sleep 0.04; ringsteps info start >out/vmx-on.json; wait"
    return Run(tmp_path_factory.mktemp("broadwell"), {
        "laps": f"ring:{MIB} tick:500000 pin:0 start work:55 stop report",
        "overrun": f"{SMALL} start work:5 stop",
        "recorder": f"ring:{MIB} tick:500000 pin:0 flags:{ABI.OVERWRITE} start stall:36 snapshot:1",
        "mtc": f"flags:{ABI.MTC} start",
        "too-large": f"ring:{1 << 30} 'sh:grep MemAvailable /proc/meminfo >@.free' start",
        "vmx": f"ring:{4 * MIB} cpus:1 pin:0 start 'sh:{guest}' sleep:10 stop report",
    }, after=beside_guest, cpu="broadwell")


def test_broadwell_streams_branches_through_single_entry_tables(broadwell):
    stream = broadwell.verified("laps")[0]
    assert stream.size > MIB and not stream.gaps and stream.count_packets()["tnt8"]
    assert broadwell.answers("laps")["cpu0"]["region_bytes"] == MIB // 8


def test_broadwell_reports_a_tick_that_outgrows_its_region(broadwell):
    stream = broadwell.verified("overrun")[0]
    assert stream.gaps == {ABI.GAP_RING_FULL} and max(len(t.data) for t in stream.ticks) == 8192


def test_broadwell_has_a_flight_recorder(broadwell):
    stream = broadwell.verified("recorder")[0]
    assert not stream.gaps and stream.size > MIB // 4


def test_broadwell_refuses_by_name(broadwell):
    assert broadwell.refusal("mtc") == (
        errno.EOPNOTSUPP, ABI.REASON_UNSUPPORTED, ABI.OPTION_MTC_PERIOD, 0)
    assert broadwell.refusal("vmx-on") == (errno.EBUSY, ABI.REASON_VMX_ON, 0, 0)
    assert broadwell.answers("vmx-on")["info"]["reason"] == ABI.REASON_VMX_ON


def test_broadwell_leaves_room_for_a_table_for_each_page(broadwell):
    available = int(broadwell.text("too-large.free").split()[1]) * KIB
    rings_and_tables = 2 * 2 * broadwell.answers("too-large")["start"]["max"]
    assert available / 3 < rings_and_tables < available * 3 / 4


def test_broadwell_waits_out_a_guest(broadwell):
    stream, counters = broadwell.verified("vmx")[1], broadwell.answers("vmx")["cpu1"]
    assert stream.gaps == {ABI.GAP_DISABLED} and stream.ticks[-1].data
    assert (counters["disabled"], counters["msr_faults"]) == (1, 0)


def test_sapphire_rapids_takes_every_option(tmp_path):
    newer = (ABI.BRANCHES | ABI.NO_TNT | ABI.PTWRITE | ABI.FUP_ON_PTWRITE | ABI.POWER_EVENTS
             | ABI.CYC_THRESHOLD)
    run = Run(tmp_path, {
        "guest": f"{MEDIUM} start 'sh:vmm --duration 10 >/dev/null' stop",
        "newer": f"{MEDIUM} flags:{newer} cyc:5 start work:2 sleep:5 stop",
        "events": f"{MEDIUM} flags:{ABI.EVENT_TRACE | ABI.KERNEL_ONLY} start sleep:5 stop",
    }, cpu="sapphire-rapids")
    assert not run.verified("guest")[0].gaps
    counts = run.verified("newer")[0].count_packets()
    assert counts["tip"] and counts["exstop"] and not counts["tnt8"]
    # This libipt does not know CFE, the packet of Event Trace.
    assert b"\x02\x13" in run.streams("events")[0].ticks[1].data


def test_hybrid_cores_are_checked_one_by_one(tmp_path):
    psb = f"flags:{ABI.PSB_PERIOD} psb:5"
    run = Run(tmp_path, {
        "both": f"{MEDIUM} start work:4 pin:1 work:4 stop",
        "power": f"flags:{ABI.POWER_EVENTS} start",
        "psb": f"{psb} start",
        "ranges": f"flags:{ABI.BRANCHES} range:1,2 range:3,4 start",
        "subset": f"{MEDIUM} {psb} cpus:0 start work:2 stop",
        "latecomer": f"{MEDIUM} {psb} {OFFLINE} start {ONLINE} work:2 stop report",
    }, cpu="hybrid")
    assert [stream.size > 10000 for stream in run.verified("both").values()] == [True, True]
    assert run.refusal("power")[1:] == (ABI.REASON_UNSUPPORTED, ABI.OPTION_POWER_EVENTS, 0)
    assert run.refusal("psb")[1:] == (ABI.REASON_BAD_VALUE, ABI.OPTION_PSB_PERIOD, 1)
    assert run.refusal("ranges")[1:] == (ABI.REASON_BAD_VALUE, ABI.OPTION_RANGE_COUNT, 1)
    assert list(run.verified("subset")) == list(run.verified("latecomer")) == [0]
    status = run.answers("latecomer")["status"]
    assert (status["option"], status["cpu"], status["legal"]) == (ABI.OPTION_PSB_PERIOD, 1, 0xf)


@pytest.mark.parametrize("cpu, reason", [("no-pt", ABI.REASON_NO_PT),
                                         ("hypervisor", ABI.REASON_HYPERVISOR)])
def test_without_pt_no_register_is_touched(tmp_path, cpu, reason):
    run = Run(tmp_path, {"start": "info start"}, before="ptmodel status >out/before",
              after="cat /dev/ptwho; ptmodel status >out/after", cpu=cpu)
    assert run.refusal("start") == (errno.ENODEV, reason, 0, 0)
    assert run.answers("start")["info"]["reason"] == reason
    assert "accesses=" in run.text("before") and run.text("after") == run.text("before")


@pytest.mark.parametrize("kernel", ["6.12", "latest"])
def test_newer_kernels(tmp_path, kernel):
    run = Run(tmp_path, {
        "trace": f"{MEDIUM} start 'sh:vmm --duration 10 >/dev/null' {OFFLINE} {ONLINE} "
                 "'sh:ptrival try 1 >@.perf' work:3 stop",
        "stall": f"{SMALL} start stall:20 read:4096",
        "killed": f"{SMALL} start kill",
    }, after="badcalls >out/badcalls; ptrival runs 10 >out/perf-runs", kernel=kernel)
    streams = run.verified("trace")
    assert not streams[0].gaps and streams[1].edges == [START, STOP] * 2
    assert run.verified("stall")[0].gaps == {ABI.GAP_RING_FULL}
    assert run.text("trace.perf").split() == [str(errno.EBUSY)] * 2
    assert run.text("badcalls").startswith("0 of ") and run.text("perf-runs") == "10\n"


@pytest.mark.slow
@pytest.mark.parametrize("kernel", KERNELS)
def test_four_cpus_go_and_come_under_load(tmp_path, kernel):
    def flip(cpus):
        return (f"for state in 0 1; do for n in {cpus}; do "
                "echo $state >/sys/devices/system/cpu/cpu$n/online; done; done")

    load = f"({flip('3 1 2')}; touch flipped) & until [ -e flipped ]; do vmm --duration 10; done"
    calls = (f"(until [ -s out/badcalls ]; do {flip('2 3')}; done) & "
             "badcalls >out/badcalls; wait")
    run = Run(tmp_path, {
        "steady": f"ring:{8 * MIB} tick:{2 * MS} start 'sh:{load} >/dev/null' work:3 stop report",
    }, after=calls, cpus=4, kernel=kernel)
    streams = run.verified("steady")
    assert [streams[cpu].edges for cpu in range(4)] == [[START, STOP]] + 3 * [[START, STOP] * 2]
    assert [streams[cpu].gaps for cpu in range(4)] == [set()] + 3 * [{ABI.GAP_OFFLINE}]
    assert run.text("badcalls").startswith("0 of ")


@pytest.mark.parametrize("kernel", KERNELS)
def test_suspend_to_ram(tmp_path, kernel):
    steps = f"ring:{16 * MIB} {ODD_TICK} start sleep:200 work:3 {SUSPEND} work:25 sleep:200"
    run = Run(tmp_path, {"s3": f"{steps} stop report"}, kernel=kernel,
              after="ptrival runs 3 >out/perf-runs; dmesg >out/dmesg")
    assert "Waking up from system sleep state S3" in run.text("dmesg")
    for cpu, stream in run.verified("s3").items():
        assert stream.edges == [START, STOP] * 2 and stream.gaps == {ABI.GAP_OFFLINE}
        assert run.answers("s3")[f"cpu{cpu}"]["msr_faults"] == 0
        assert stream.phases == [IN_PHASE] * 2
    assert run.text("perf-runs") == "3\n"


@pytest.mark.slow
def test_pt_is_off_after_kexec(tmp_path):
    result = rig.run("""
        if [ "$RIG_BOOT" = 1 ]; then
            modprobe ptwho
            ringsteps start 'sh:ptmodel status; rigctl kexec'
        fi
        ptmodel status
        ls /sys/bus/event_source/devices/intel_pt/type
    """, tmp_path, boot_files=True, timeout=900)
    assert tracing(result.stdout) == [1, 1, 0, 0]


@pytest.mark.slow
def test_plain_kbuild_works_as_dkms_needs(tmp_path):
    shutil.copy(ROOT / "Kbuild", tmp_path)
    shutil.copy(ROOT / "Makefile", tmp_path)
    for name in ("kmod", "include"):
        shutil.copytree(ROOT / name, tmp_path / name)
    headers = subprocess.check_output([rig.RUN, "--kdir"], text=True).strip()
    subprocess.run(["make", "-C", headers, f"M={tmp_path}"], check=True)
    assert b"name=ptwho" in (tmp_path / "ptwho.ko").read_bytes()
