# SPDX-License-Identifier: MIT
"""`ptwho check` and `record` on each kind of machine that cannot trace, or not everything."""
import json

import pytest

from rig.records import Capture
from rig.steps import Steps

RECORD = "ptwho record --no-sideband --ring-size 1M --duration 2ms"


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
    assert {line.split()[0] for line in block.splitlines()[1:]} == {"ok"}
    for phrase in "signature 0x506e3", "24 of 24 processes", "50 of 50 address-space switches":
        assert phrase in block


@pytest.mark.slow
@pytest.mark.parametrize("machine, before", [
    ({"kernel": "6.12", "cpu": "sapphire-rapids"}, ""),
    ({"kernel": "latest", "cpu": "hybrid"}, ""),
    ({"cpu": "broadwell"}, ""),
    ({}, "rmmod kvm_intel; modprobe kvm_intel ept=0"),
], ids=["sapphire-rapids", "hybrid", "broadwell", "no-ept"])
def test_selftest_elsewhere(tmp_path, machine, before):
    steps = Steps(f"{before}\nmodprobe ptwho; step selftest ptwho check --selftest", tmp_path,
                  **machine)
    assert steps["selftest"].status == 0, steps["selftest"].stdout


@pytest.mark.slow
def test_selftest_fails_on_faulty_hardware(tmp_path):
    steps = Steps("""
        modprobe ptwho
        while sleep 0.02; do ptmodel error 1 2>/dev/null; done &
        step selftest ptwho check --selftest --json
        kill $!
    """, tmp_path)
    found = findings(steps.expect("selftest", 1))
    assert found["coverage"]["status"] == "failed" and "hw_error" in found["coverage"]["detail"]


def test_perf_holds_pt(skylake):
    skylake.expect("perf", 6, "PT is busy: a perf event", "stop that perf")


def test_lockdown_for_integrity(skylake):
    found = findings(skylake.expect("integrity", 4))
    assert "locked down for integrity" in found["lockdown"]["detail"]
    assert "mokutil" in found["lockdown"]["remedy"]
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
