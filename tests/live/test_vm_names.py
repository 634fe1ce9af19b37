# SPDX-License-Identifier: MIT
"""What real VMs and their vCPUs are called, against their command lines and QEMU's own list."""
import json
import zlib

import pytest

import made
from harness import ptwho_json, ptwho_lines
from rig import linux_guest, truth
from rig.steps import Steps

UUID = "7a1c3f52-90de-4b6b-8d11-0c5e2f6a9b01"
LONG = [f"ns_{'x' * 30}{middle}{'x' * 30}web01" for middle in "ab"]
SECRET = "password=hunter2"
CONTAINER = "3f4e5d6c7b8a" + "0" * 52
POD = "kubepods.slice/kubepods-pod0f1e2d3c_1111_2222_3333_444455556666.slice"

# The recorder is stopped while these VMs live, so /proc has nothing of them when it drains.
BRIEF = f"""
modprobe ptwho
cat >brief <<'END'
kill -STOP $PPID
run() {{ vmm --rounds 1 --slice 10 "$@" >/dev/null; }}
run -name guest=brief -uuid {UUID} --ignore {SECRET}
run --id i-123 --vcpus 2
run -name wordy --ignore $(printf %09000d 0)
run -name {LONG[0]}
run -name {LONG[1]}
kill -CONT $PPID
END
step brief ptwho record -o out/brief.ptwho -- sh brief
"""

# `start NAME CGROUP [OPTIONS]` runs a VM until it is killed, and leaves its output in out/NAME.
UNITS = f"""
cat >units <<'END'
enter() {{ mkdir -p /sys/fs/cgroup/$1; echo 0 >/sys/fs/cgroup/$1/cgroup.procs; }}
start() {{
    name=$1 cgroup=$2; shift 2
    mkfifo $name.ready
    (enter $cgroup; exec vmm --duration 0 --halt 50000 --ready $name.ready "$@" >out/$name) &
    read -r x <$name.ready
}}
start first system.slice/shop.service; sleep 0.3; kill $!; wait
start second system.slice/shop.service
start container system.slice/docker-{CONTAINER}.scope
start pod {POD}/cri-containerd-{CONTAINER}.scope
start login user.slice/user-0.slice/session-4.scope
start shared1 system.slice/docker-{CONTAINER[::-1]}.scope; sleep 0.1
start shared2 system.slice/docker-{CONTAINER[::-1]}.scope
mkfifo entered started
(enter system.slice/cron.service; exec sleep 100 3>entered) &
true <entered; sleep 0.1
start visitor system.slice/cron.service
start vsock / --vsock cid=9
start late / --ignore $(printf %09000d 0) -name late
unit=system.slice/script.service
(enter $unit; sleep 0.1; start script $unit; echo >started; wait) &
read -r x <started
for how in "wrap.sh sh /bin" "launch dash /usr/bin"; do
    set -- $how
    printf '#!%s\\nsleep 0.1\\nvmm "$@" &\\nwait\\n' $3/$2 >$1
    chmod +x $1; mkfifo $1.ready
    (enter system.slice/$2.service; exec ./$1 --duration 0 --halt 50000 --ready $1.ready >out/$1) &
    read -r x <$1.ready
done
sleep 0.3
killall vmm sleep; wait
END
step units ptwho record -o out/units.ptwho -- sh units
"""

RESTART = """
mkfifo ready
vmm -name lasting --vcpus 2 --duration 0 --halt 5000 --ready ready >/dev/null & read -r x <ready
mkdir out/restart
for n in 1 2; do ptwho record -o out/restart/$n.ptwho --duration 50ms; done
kill $!; wait
"""

# `named` has two vCPUs plugged in out of turn. A vCPU's thread is known once it has called KVM_RUN.
QEMU = f"""
qemu() {{
    name=$1; shift
    {{ echo '{{"execute": "qmp_capabilities"}} {{"execute": "query-cpus-fast"}}'; sleep 1000; }} |
        qemu-system-x86_64 -accel kvm -cpu host -m 32 -M pc,smm=off -nodefaults -display none \\
            -bios {linux_guest.SMP_FIRMWARE} -qmp stdio "$@" >out/$name &
    until grep -qs thread-id out/$name; do sleep 0.1; done
    sleep 0.1
    kill -STOP $!
}}
qemu plain -name plain -smp 6,sockets=2,cores=3
qemu named -name named,debug-threads=on -smp 1,maxcpus=6,sockets=2,cores=3 \\
    -device host-x86_64-cpu,socket-id=1,core-id=2,thread-id=0 \\
    -device host-x86_64-cpu,socket-id=1,core-id=0,thread-id=0
ptwho record -o out/qemu.ptwho --duration 10ms
"""


@pytest.fixture(scope="module")
def steps(tmp_path_factory):
    return Steps(BRIEF + UNITS + RESTART, tmp_path_factory.mktemp("names"), programs=["dash"])


def vms(path, *options, by="vm"):
    return [row for row in ptwho_json("report", "--by", by, *options, path)["rows"] if row["vm"]]


def shortened(name):
    """As docs/guests.md says."""
    return f"{name[:26]}~{zlib.crc32(name.encode()):08x}~{name[-27:]}"


def check_brief_vms(steps):
    assert {row["vm"]: row["vm_id"] for row in vms(steps.out / "brief.ptwho")} == {
        "brief": UUID, "i-123": "i-123", "wordy": None, **{shortened(name): None for name in LONG}}


def test_a_vm_that_ends_before_the_drain_has_its_name_and_id(steps):
    check_brief_vms(steps)


def test_the_rest_of_a_command_line_is_not_stored(steps):
    payloads = b"".join(record.payload for _, records in made.chunks(
        (steps.out / "brief.ptwho").read_bytes()) for record in records)
    assert UUID.encode() in payloads and b"hunter2" not in payloads


@pytest.mark.parametrize("selector, names", [
    (LONG[0], LONG[:1]), (shortened(LONG[1]), LONG[1:]), ("ns_*", LONG), ("*web01", LONG)])
def test_a_long_name_is_selected_whole_or_by_either_end(steps, selector, names):
    rows = vms(steps.out / "brief.ptwho", "--vm", selector)
    assert {row["vm"] for row in rows} == set(map(shortened, names))


@pytest.mark.parametrize("vm, name", [
    ("first", "shop.service"), ("second", "shop.service"), ("script", "script.service"),
    ("container", "container 3f4e5d6c7b8a"), ("pod", "pod 0f1e2d3c"), ("vsock", "vmm-cid9"),
    ("wrap.sh", "sh.service"), ("launch", "dash.service"),
    ("late", "late"), ("login", None), ("visitor", None), ("shared1", None), ("shared2", None)])
def test_a_nameless_vm_is_named_only_by_what_is_its_own(steps, vm, name):
    pid = truth.parse(steps.result.text(vm), "vcpu")[0].pid
    assert [row["vm"] for row in vms(steps.out / "units.ptwho") if row["vm_pid"] == pid] == [
        name or f"vmm-{pid}"]


def test_a_vm_is_one_row_across_two_recorders(steps):
    parts = [vms(path)[0] for path in (steps.out / "restart").iterdir()]
    whole, = vms(steps.out / "restart")
    assert len(parts) == 2
    assert whole["time"] == pytest.approx(sum(part["time"] for part in parts), rel=0.01)
    assert sorted(row["vcpu"] for row in vms(steps.out / "restart", by="vcpu")) == [0, 1]


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["6.1", "6.12", "latest"])
def test_vcpus_have_qemus_numbers(tmp_path, kernel):
    steps = Steps(BRIEF + QEMU, tmp_path, kernel=kernel, programs=["qemu-system-x86_64"],
                  copy=[*linux_guest.FIRMWARE, linux_guest.SMP_FIRMWARE])
    check_brief_vms(steps)
    for vm in ("plain", "named"):
        answers = [json.loads(line).get("return") for line in steps.result.text(vm).splitlines()]
        listed = {cpu["thread-id"]: cpu["cpu-index"] for cpu in next(filter(None, answers))}
        assert sorted(listed.values()) == ([0, 3, 5] if vm == "named" else list(range(6)))
        events = ptwho_lines("events", "--providers", "kvm", "--vm", vm, steps.out / "qemu.ptwho")
        assert {event["tid"]: event["fields"]["vcpu"] for event in events
                if event["name"] == "vcpu" and event["tid"]} == listed
