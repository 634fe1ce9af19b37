# SPDX-License-Identifier: MIT
"""`ptwho check` and `record` on each kind of machine that cannot trace, or not everything."""
import json
import re

import pytest

from rig.records import Capture
from rig.steps import Steps

RECORD = "ptwho record --no-sideband --ring-size 1M --duration 2ms"
SELFTEST = "ptwho check --selftest --json"
LINES = ["trace", "coverage", "names", "time", "guest", "guest-time", "skew", "ring", "overhead"]


def findings(step):
    """By name; of those that share one, the last."""
    report = json.loads(step.stdout)
    assert report["ok"] == (step.status == 0)
    return {check["name"]: check for check in report["checks"]}


SKYLAKE = f"""
step no-module ptwho check --selftest --json
modprobe ptwho
step no-permission unprivileged ptwho check --json
step selftest ptwho check --selftest
step perf perf stat -o /dev/null -e intel_pt// -a -- {RECORD}
echo integrity >/sys/kernel/security/lockdown
rmmod ptwho
step integrity ptwho check --json
step integrity-record {RECORD}
mkdir -p /var/lib/shim-signed/mok /var/lib/dkms
touch /var/lib/shim-signed/mok/MOK.der
step ubuntu ptwho check --json
touch /var/lib/dkms/mok.pub
step debian ptwho check --json
"""

CONFIDENTIAL = f"""
modprobe ptwho
echo confidentiality >/sys/kernel/security/lockdown
step check ptwho check --json
step record {RECORD}
"""


@pytest.fixture(scope="module")
def skylake(tmp_path_factory):
    return Steps(SKYLAKE, tmp_path_factory.mktemp("check"), programs=["perf"])


def test_no_module(skylake):
    found = findings(skylake.expect("no-module", 4))
    assert [found[name]["status"] for name in ("cpu", "module", "selftest")] == [
        "ok", "failed", "skipped"]
    assert "modprobe ptwho" in found["module"]["remedy"]


def test_no_permission(skylake):
    found = findings(skylake.expect("no-permission", 5))
    assert [found[name]["status"] for name in ("module", "permission", "sideband")] == [
        "ok", "failed", "failed"]


def test_selftest(skylake):
    _, block, verdict = skylake.expect("selftest", 0).stdout.split("```\n")
    assert verdict.startswith("The selftest passed")
    lines = [line.split() for line in block.splitlines()[1:]]
    assert {line[0] for line in lines} == {"ok"}, block
    assert [line[1] for line in lines[-len(LINES):]] == LINES
    for phrase in ("signature 0x506e3", "24 of 24 processes", "50 of 50 address-space switches",
                   "with PCIDs, on 2 CPUs", "regions, END, the wrap and STOP", "wrap at 4095"):
        assert phrase in block
    # The model's cores run 0.1% slow, and a tick's last cycles are not counted.
    rates = re.search(r"GHz, (.*)% of nominal", block)[1].split(" to ")
    assert all(99.85 <= float(rate) <= 99.91 for rate in rates)
    # A wrap every 4,095 cycles, at 2.8 to 3.2 GHz, is two bytes. Each tick adds a PSB+.
    assert 1.3 <= float(re.search(r"compute [^,]* at (\S+) MiB/s", block)[1]) <= 2
    # The hooks add half as many instructions again to an exit, so this shows that they were on.
    assert float(re.search(r"VM exit \S+ us (\S+)%", block)[1]) > 25


def not_ok(step):
    """The status of each of the selftest's lines that is not ok, with None if it is absent."""
    found = findings(step)
    statuses = {name: found.get(name, {}).get("status") for name in LINES}
    return {name: status for name, status in statuses.items() if status != "ok"}


NO_GUEST = {"guest": "skipped", "guest-time": None}


@pytest.mark.slow
@pytest.mark.parametrize("machine, before, expected, phrase", [
    ({"kernel": "6.12", "cpu": "sapphire-rapids"}, "", {}, "with PCIDs"),
    ({"kernel": "latest", "cpu": "hybrid"}, "", {}, "with PCIDs"),
    ({"cpu": "broadwell"}, "", {**NO_GUEST, "skew": "skipped"}, "single regions"),
    ({}, "rmmod kvm_intel; modprobe kvm_intel ept=0", {"guest-time": None}, "without EPT its"),
    ({}, "rmmod kvm_intel", NO_GUEST, "needs kvm_intel"),
    ({}, "ptmodel break 0 leak-pcid; ptmodel break 1 leak-pcid", {}, "with PCIDs"),
], ids=["sapphire-rapids", "hybrid", "broadwell", "no-ept", "no-kvm", "leaking-pcid"])
def test_selftest_elsewhere(tmp_path, machine, before, expected, phrase):
    step = Steps(f"{before}\nmodprobe ptwho; step selftest {SELFTEST}", tmp_path,
                 **machine)["selftest"]
    found = not_ok(step)
    if machine.get("cpu") == "broadwell":
        assert found.pop("time", "warning") == "warning"  # its times are estimates
    assert (step.status, found) == (0, expected), step.stdout
    assert phrase in step.stdout


@pytest.mark.slow
def test_selftest_among_busy_processes(tmp_path):
    step = Steps(f"""
        modprobe ptwho
        taskset 2 sh -c 'while :; do :; done' &
        step selftest {SELFTEST}
    """, tmp_path)["selftest"]
    assert (step.status, not_ok(step)) == (0, {}), step.stdout


# Each defect of CPU 1, the lines that it must fail with their words, and those that it may fail.
DEFECTS = {
    "mute": ({"trace": "wrote nothing", "coverage": "unattributed", "ring": "0 of"}, LINES),
    "late-error 25": ({"trace": "hardware errors"}, ["ring"]),
    "wrong-pip": ({"names": "was not seen", "guest": "0 of 25"},
                  ["time", "guest-time", "skew"]),
    "drop-pip": ({"names": "was not seen", "time": "instead of", "guest": "of 25",
                  "skew": "missing"}, ["guest-time"]),
    "wrong-nr": ({"guest": "0 of 25", "guest-time": "0.0%"}, []),
    # The ticks still date a process that runs for several of them, so its time may be right.
    "drop-wraps": ({"guest-time": "the share", "skew": ""}, ["names", "time"]),
    "skew-tsc 10000": ({"skew": "late"}, []),
    "corrupt-region": ({"ring": "wrong bytes"}, []),
    "corrupt-end": ({"ring": "wrong bytes"}, []),
    "ignore-stop": ({"ring": "while the reader stalled"}, []),
    "slow-code": ({"overhead": "the compute loop"}, ["skew"]),
    "slow-pip 1500": ({"overhead": "the VM exit loop"}, ["skew"]),
    # Under PTI each switch of the loop has five PIPs, if both of its processes are on that CPU.
    "slow-pip 3000": ({"overhead": "the switch loop"}, ["skew"]),
    "slow-stop 30000": ({"overhead": "a tick takes"}, ["skew"]),
}


@pytest.fixture(scope="module")
def defective(tmp_path_factory):
    script = "".join(f"""
        ptmodel break 1 {defect}
        step {defect.replace(' ', '')} {SELFTEST}
        ptmodel mend 1
    """ for defect in DEFECTS)
    return Steps("modprobe ptwho" + script, tmp_path_factory.mktemp("defects"), timeout=1200)


@pytest.mark.slow
@pytest.mark.parametrize("defect", DEFECTS)
def test_selftest_blames_the_defective_cpu(defective, defect):
    step = defective.expect(defect.replace(" ", ""), 1)
    must, may = DEFECTS[defect]
    assert set(not_ok(step)) <= {*must, *may}, step.stdout
    for name, words in must.items():
        line = findings(step)[name]
        assert line["status"] == "failed" and line["detail"].startswith("CPU 1: "), line
        assert words in line["detail"].split(";")[0]


@pytest.fixture(scope="module")
def six_cpus(tmp_path_factory):
    return Steps(f"""
        modprobe ptwho
        cd /sys/fs/cgroup
        echo +cpuset >cgroup.subtree_control
        mkdir few
        echo 2,4 >few/cpuset.cpus
        cd /work
        ptmodel break 5 mute
        step cpuset sh -c 'echo $$ >/sys/fs/cgroup/few/cgroup.procs; exec {SELFTEST}'
        ptmodel mend 5
        for cpu in 0 1 2 3 4 5; do ptmodel break $cpu corrupt-end; done
        ptmodel break 3 wrong-nr
        step all {SELFTEST}
    """, tmp_path_factory.mktemp("six"), cpus=6, append="nopcid", timeout=900)


@pytest.mark.slow
def test_selftest_in_a_cpuset_still_judges_the_trace_of_other_cpus(six_cpus):
    step = six_cpus.expect("cpuset", 1)
    assert not_ok(step) == {"trace": "failed", "coverage": "failed"}, step.stdout
    assert re.match("CPU 5: .* ran on 2 of 6 CPUs", findings(step)["trace"]["detail"])
    assert "without PCIDs, on 2 CPUs" in findings(step)["guest"]["detail"]


@pytest.mark.slow
def test_selftest_names_a_few_cpus_of_many(six_cpus):
    step = six_cpus.expect("all", 1)
    assert set(not_ok(step)) == {"guest", "guest-time", "ring"}, step.stdout
    assert findings(step)["guest"]["detail"].startswith("CPU 3: ")
    assert findings(step)["ring"]["detail"].startswith("CPU 0 (also 1, 2, 3 and 2 more): ")


@pytest.mark.slow
def test_selftest_fails_on_faulty_hardware(tmp_path):
    steps = Steps(f"""
        modprobe ptwho
        while sleep 0.02; do ptmodel error 1 2>/dev/null; done &
        step selftest {SELFTEST}
        kill $!
    """, tmp_path)
    found = findings(steps.expect("selftest", 1))
    assert found["coverage"]["status"] == "failed"
    assert re.match("CPU 1: .*hw_error", found["coverage"]["detail"])
    assert found["skew"]["status"] == "ok"  # a PIP that was lost is not a wrong date


@pytest.mark.slow
def test_selftest_gives_up_on_a_process_that_never_runs(tmp_path):
    steps = Steps(f"""
        modprobe ptwho
        step selftest taskset 2 {SELFTEST} &
        until worker=$(pidof test-worker0); do sleep 0.02; done
        kill -STOP $worker
        wait
        sleep 0.1
        step left pidof test-worker0
    """, tmp_path)
    found = findings(steps.expect("selftest", 1))
    assert found["selftest"]["detail"].startswith("CPU 1: the test did not end within")
    steps.expect("left", 1)


def test_perf_holds_pt(skylake):
    skylake.expect("perf", 6, "PT is busy: a perf event", "stop that perf")


def test_lockdown_for_integrity(skylake):
    found = findings(skylake.expect("integrity", 4))
    assert "locked down for integrity" in found["lockdown"]["detail"]
    for step, certificate in [("integrity", "CERTIFICATE"), ("debian", "/var/lib/dkms/mok.pub"),
                              ("ubuntu", "/var/lib/shim-signed/mok/MOK.der")]:
        assert f"'mokutil --import {certificate}'" in findings(skylake[step])["lockdown"]["remedy"]
    skylake.expect("integrity-record", 4, "only signed modules")


def test_lockdown_for_confidentiality(tmp_path):
    steps = Steps(CONFIDENTIAL, tmp_path)
    assert findings(steps.expect("check", 5))["lockdown"]["remedy"] == (
        "boot with lockdown=integrity instead")
    steps.expect("record", 5, "locked down for confidentiality")


def test_no_pt_and_a_hypervisor_hiding_it(tmp_path):
    steps = Steps(f"""
        step check ptwho check --json
        step record {RECORD}
        ptmodel hypervisor 1
        step guest-check ptwho check --json
        step guest-record {RECORD}
    """, tmp_path, cpu="no-pt")
    assert "has no Intel PT" in findings(steps.expect("check", 3))["cpu"]["detail"]
    steps.expect("record", 3, "has no Intel PT", "Broadwell or later")
    assert "physical host" in findings(steps.expect("guest-check", 3))["cpu"]["remedy"]
    steps.expect("guest-record", 3, "hypervisor", "hides Intel PT")


def test_broadwell(tmp_path):
    steps = Steps(f"""
        modprobe ptwho
        step record {RECORD} -o out/forced
        mkfifo ready
        vmm --duration 0 --halt 100000 --ready ready >/dev/null &
        read x <ready
        step vmx {RECORD}
        step check ptwho check --json
        kill $!
    """, tmp_path, cpu="broadwell")
    steps.expect("record", 0, "BDM106", "cannot count cycles", "starting a VM will leave a gap")
    assert Capture(steps.out / "forced").of("cpu")[0].rtit_ctl & 1 << 13
    steps.expect("vmx", 6, "cannot trace while VMX is on", "Broadwell", "stop every VM")
    found = findings(steps.expect("check", 6))
    assert [found[name]["status"] for name in ("context-mode", "timing", "tracing", "kvm")] == [
        "warning", "warning", "failed", "warning"]


def test_cores_that_differ(tmp_path):
    everything = "--mode branches --no-tnt --ptwrite --fup-on-ptwrite --power-events --event-trace"
    steps = Steps(f"""
        modprobe ptwho
        chmod 666 /dev/ptwho
        step check unprivileged ptwho check --json
        step all {RECORD} --power-events
        step one {RECORD} --cpus 1 {everything} -o out/one
    """, tmp_path, cpu="hybrid")
    kinds = [check["detail"] for check in json.loads(steps["check"].stdout)["checks"]
             if check["name"] == "features"]
    assert ["--power-events" in kind for kind in kinds] == [False, True]
    steps.expect("all", 1, "CPU 0 does not offer --power-events")
    steps.expect("one", 0)
    wanted = 1 << 55 | 1 << 31 | 1 << 12 | 1 << 5 | 1 << 4
    assert Capture(steps.out / "one").of("cpu")[0].rtit_ctl & wanted == wanted
