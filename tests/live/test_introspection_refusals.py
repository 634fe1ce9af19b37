# SPDX-License-Identifier: MIT
"""Where --introspect cannot work, it says why once for each VM and keeps the CR3s."""
import pytest

from harness import ptwho_json
from rig.steps import Steps

pytestmark = pytest.mark.slow

# A VM lasts through many looks at it, and through more than one search for its kernel.
SCRIPT = """
modprobe ptwho
step guests ptwho record -o out/guests.ptwho --introspect 'vm-*' --introspect absent -- sh -c '
    vmm -name vm-bare --duration 300
    vmm -name vm-other --guest foreign --duration 300
    vmm -name vm-plain --guest foreign --argument 1 --duration 300
    vmm -name vm-empty --guest foreign --argument 2 --duration 1000
    vmm -name vm-host --guest nested --weights 1,1 --rounds 100
    vmm -name unchosen --guest foreign --duration 100'
"""

CAUSES = {
    "vm-bare": "no 64-bit system has started",
    "vm-other": "not 64-bit Linux",
    "vm-plain": "neither KVM's steal time nor PV EOI",
    "vm-empty": "no Linux kernel",
}


@pytest.fixture(scope="module")
def steps(tmp_path_factory):
    return Steps(SCRIPT, tmp_path_factory.mktemp("refusals"))


def warnings(steps, text):
    return [line for line in steps.expect("guests", 0).stderr.splitlines() if text in line]


@pytest.mark.parametrize("vm", CAUSES)
def test_the_cause_is_told_once_and_the_rows_keep_their_cr3s(steps, vm):
    warning, = warnings(steps, f"VM {vm}")
    assert CAUSES[vm] in warning
    rows = ptwho_json("report", "--by", "process", "--vm", vm, steps.out / "guests.ptwho")["rows"]
    rows = [row for row in rows if row["where"] == "guest"]
    assert rows and all(row["cr3"] and row["pid"] is None for row in rows)


def test_nested_guests_are_pointed_out_once(steps):
    assert len(warnings(steps, "VM vm-host runs guests of its own")) == 1


def test_only_chosen_vms_are_looked_at_and_a_name_that_fits_none_is_pointed_out(steps):
    assert not warnings(steps, "unchosen")
    warning, = warnings(steps, "no such VM")
    assert "--introspect absent" in warning
