# SPDX-License-Identifier: MIT
"""The packaged service beside real libvirt and two Linux guests, against what libvirt says."""
from xml.etree import ElementTree

import pytest

from collecting import read_metrics
from harness import ptwho_json
from rig import libvirt

pytestmark = pytest.mark.slow

UUIDS = {"web01": "7a1c3f52-90de-4b6b-8d11-0c5e2f6a9b01",
         "db01": "e4b8d6a0-27c9-4f35-a3e2-51d97c08f402"}

# vCPU 3 is the first core of the second socket. Its APIC id is 4, and KVM makes it second.
SPARSE_VCPUS = """<vcpu current="2">6</vcpu> <vcpus>
  <vcpu id="0" enabled="yes" hotpluggable="no"/> <vcpu id="3" enabled="yes" hotpluggable="yes"/>
</vcpus>"""
DOMAINS = {"web01": libvirt.domain("web01", UUIDS["web01"], SPARSE_VCPUS,
                                   '<topology sockets="2" cores="3" threads="1"/>'),
           "db01": libvirt.domain("db01", UUIDS["db01"])}

# web01 is older than the service, and db01 is born under its eyes.
SCRIPT = """
set -e
metrics=/var/lib/prometheus/node-exporter/ptwho.prom
mkdir -p ${metrics%/*}
settle() { printf '[capture]\\nkeep-free = 0\\n[trace]\\n%s\\n' "$1" >/etc/ptwho/ptwho.conf; }
work() {
    for vm in web01 db01; do
        use_guest $vm
        in_guest 'for cpu in $(seq $(nproc)); do spin --pin $((cpu - 1)) --duration 50; done'
        virsh qemu-monitor-command $vm --hmp info version
    done
}

create web01
settle 'ring-size = 4M'
systemctl start ptwho
create db01
work
settle 'ring-size = 8M'
systemctl reload ptwho
logged 'new settings'
work
systemctl stop ptwho

for vm in web01 db01; do
    cp /run/libvirt/qemu/$vm.xml out
    cp /proc/$(cat /run/libvirt/qemu/$vm.pid)/cgroup out/$vm.cgroup
done
cp -r /var/lib/ptwho/captures $metrics out
"""


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    return libvirt.run(SCRIPT, tmp_path_factory.mktemp("libvirt"), DOMAINS)


@pytest.fixture(scope="module")
def metrics(host):
    return read_metrics(host.out / "ptwho.prom")


def report(host, by, *options):
    return ptwho_json("report", "--strict", "--by", by, *options, host.out / "captures")


def status(host, vm):
    """What libvirt knows of the running domain."""
    return ElementTree.fromstring(host.text(f"{vm}.xml"))


def scope(host, vm):
    return host.text(f"{vm}.cgroup").removeprefix("0::").partition("/libvirt")[0]


def test_each_vm_is_one_row_under_its_name_and_uuid(host):
    rows = [row for row in report(host, "vm")["rows"] if row["where"] == "guest"]
    assert sorted((row["vm"], row["vm_id"], row["vm_pid"]) for row in rows) == sorted(
        (vm, uuid, int(status(host, vm).get("pid"))) for vm, uuid in UUIDS.items())


@pytest.mark.parametrize("vm, numbers", [("web01", [0, 3]), ("db01", [0])])
def test_vcpus_have_libvirts_numbers(host, vm, numbers):
    listed = {int(vcpu.get("pid")): int(vcpu.get("id"))
              for vcpu in status(host, vm).findall("vcpus/vcpu")}
    assert sorted(listed.values()) == numbers
    assert {row["tid"]: row["vcpu"] for row in report(host, "thread", "--vm", UUIDS[vm])["rows"]
            if row["where"] == "host" and row["vcpu"] is not None} == listed


@pytest.mark.parametrize("vm", UUIDS)
def test_a_guests_time_is_in_the_cgroups_of_its_vcpus(host, vm):
    assert scope(host, vm).startswith("/machine.slice/")
    assert {row["cgroup"]: row["guest_time"] for row in report(host, "cgroup")["rows"]
            if row["guest_time"] and row["cgroup"].startswith(scope(host, vm))} == {
        f"{scope(host, vm)}/libvirt/vcpu{row['vcpu']}": row["time"]
        for row in report(host, "vcpu")["rows"] if row["vm"] == vm}


def test_vmm_time_is_that_of_libvirts_emulator_cgroup(host):
    """Only for web01, since db01's QEMU ran for a while before it had a VM."""
    vm, = (row for row in report(host, "vm")["rows"] if row["vm"] == "web01")
    emulator, = (row for row in report(host, "cgroup")["rows"]
                 if row["cgroup"] == f"{scope(host, 'web01')}/libvirt/emulator")
    assert vm["vmm_time"] == pytest.approx(emulator["time"], rel=0.02) and vm["vmm_time"]


@pytest.mark.parametrize("vm", UUIDS)
def test_the_metrics_agree_with_the_report(host, metrics, vm):
    row, = (row for row in report(host, "vm")["rows"] if row["vm"] == vm)
    assert metrics["vm_guest_seconds_total", vm, UUIDS[vm]] == row["time"] > 0
    assert metrics["vm_vmm_seconds_total", vm, UUIDS[vm]] == row["vmm_time"] > 0

    # Prometheus's format doubles the backslashes that systemd puts in a unit's name.
    prefix = scope(host, vm).replace("\\", "\\\\")
    assert sum(time for key, time in metrics.items()
               if key[0] == "cgroup_seconds_total" and key[1].startswith(prefix)) == sum(
        row["time"] for row in report(host, "cgroup")["rows"]
        if (row["cgroup"] or "").startswith(scope(host, vm))) > 0


def test_the_reloads_gap_is_logged_and_counted(host, metrics):
    losses = report(host, "vm")["losses"]
    assert set(losses) <= {"unstated", "not_recording"}
    assert metrics["lost_seconds_total", "not_recording"] == losses["not_recording"]["time"] > 0
    assert host.text("journal").count("left a gap") == 1
