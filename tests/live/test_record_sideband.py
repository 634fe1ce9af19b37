# SPDX-License-Identifier: MIT
"""The sideband, held against the workloads' own output and the simulator's log."""
import pytest

from harness import ptwho, ptwho_json
from rig import records, rig, truth
from rig.records import Capture

OFFSET, JUMP, L2_AHEAD = 0x12345678000, 0x5000000, 777000
UNSCALED = 1 << 48

# The old ones wait, stopped, while BPF loads: a second busy CPU would double the rig's time.
LIVES = f"""
modprobe ptwho
mkfifo ready
vmm --vcpus 2 --duration 0 --tsc-offset {OFFSET} --ready ready >out/old-vm &
old_vm=$!
read x <ready
sleep 0.01
kill -STOP $old_vm
echo >kvm-vcpu:7
sleep 100 <kvm-vcpu:7 &
echo $! >out/sleeper
cat >work <<END
spawn --work 50 10 >out/spawn
spin --name before --rename after --threads 2 --duration 5 --sleep 200 >/dev/null
vmm --duration 30 --io 5 --tsc-offset {OFFSET} --tsc-jump {JUMP} --tsc-khz 400000 >out/new-vm
vmm --guest nested --rounds 5 --weights 1,1 --tsc-offset {OFFSET} --argument {L2_AHEAD} >out/l1
kill -KILL $old_vm
sleep 0.2
END
ptwho record -o out/lives -- sh -e work
"""


def numbers(text, kind, key):
    return [getattr(line, key) for line in truth.parse(text, kind)]


@pytest.fixture(scope="module", params=["6.1", "6.12", "latest"])
def lives(request, tmp_path_factory):
    result = rig.run(LIVES, tmp_path_factory.mktemp("lives"), kernel=request.param)
    assert "warning" not in result.stderr
    return result, Capture(result.out / "lives")


def test_order_and_switches(lives):
    _, capture = lives
    capture.check_order()
    capture.check_switches(0)
    capture.check_switches(1)
    assert capture.records[0].flags & 7 == (
        records.HOST_PTI | records.HOST_SIDEBAND | records.HOST_KVM)
    assert {switch.leave for switch in capture.of("switch")} == {
        records.PREEMPTED, records.BLOCKED, records.DEAD}


def test_everything_that_ran_has_an_owner(lives):
    result, capture = lives
    assert capture.check_owners(result.text("truth.log"))
    assert {"init_mm", "poking_mm"} <= {space.comm for space in capture.of("kernel_space")}


def test_threads_older_than_the_trace(lives):
    result, capture = lives
    sleeper, = capture.of("thread", tid=int(result.text("sleeper")))
    assert sleeper.comm == "sleep" and sleeper.root and sleeper.born == sleeper.process_born
    assert capture.of("thread", comm="kthreadd", root=0, flags=1)
    running = [t for t in capture.of("thread") if t.flags & records.THREAD_RUNNING]
    assert [thread.cpu for thread in running] == [0, 1]
    assert "ptwho" in [thread.comm for thread in running]


def test_a_process_from_fork_to_its_last_page(lives):
    result, capture = lives
    pids = numbers(result.text("spawn"), "process", "pid")
    assert len(pids) == 10
    for number, pid in enumerate(pids):
        life = capture.of("fork", "exec_begin", "rename", "exec", "exit", pid=pid)
        assert [(record.kind, record.comm) for record in life] == [
            ("fork", "spawn"), ("exec_begin", "spawn"), ("rename", f"job{number}"),
            ("exec", f"job{number}"), ("exit", f"job{number}")]
        fork, begin, _, done, _ = life
        assert fork.parent_pid == fork.running_tid and done.old_tid == pid
        assert fork.root != begin.root == done.root
        for owner in fork, done:
            end, = capture.of("space_end", space_id=owner.space_id)
            assert end.root == owner.root and end.time > owner.time
        assert len(capture.of("switch", running_tid=pid, leave=records.DEAD)) == 1


def test_threads_and_renames(lives):
    _, capture = lives
    after, = capture.of("rename", comm="after")
    helper, = capture.of("rename", comm="before-1")
    assert capture.of("rename", comm="before")[0].tid == after.tid == helper.pid != helper.tid
    assert helper.root == after.root and helper.process_born == after.born < helper.born


def test_vcpus_older_than_the_trace(lives):
    result, capture = lives
    text = result.text("old-vm")
    pid = numbers(text, "vcpu", "pid")[0]
    dumped = capture.of("vcpu", cpu=records.NO_CPU)
    assert [(v.vm_pid, v.vcpu, v.tsc_offset, v.tsc_ratio, v.vmm_comm) for v in dumped] == [
        (pid, index, OFFSET, UNSCALED, "vmm") for index in range(2)]
    assert [vcpu.tid for vcpu in dumped] == numbers(text, "vcpu", "tid")
    assert sorted(v.vmcs for v in capture.of("vcpu_end", vm_pid=pid)) == sorted(
        {v.vmcs for v in dumped})


def test_a_vcpu_is_stated_only_when_it_changes(lives):
    result, capture = lives
    text = result.text("new-vm")
    assert numbers(text, "exits", "all")[0] > 50
    life = capture.of("vcpu", "vcpu_end", vm_pid=numbers(text, "vcpu", "pid")[0])
    assert [(v.kind, v.tsc_offset) for v in life] == [
        ("vcpu", OFFSET), ("vcpu", OFFSET + JUMP), ("vcpu_end", OFFSET + JUMP)]
    assert {(v.tid, v.tsc_ratio) for v in life} == {(numbers(text, "vcpu", "tid")[0], 2 * UNSCALED)}


def test_a_nested_vmcs(lives):
    result, capture = lives
    pid = numbers(result.text("l1"), "vcpu", "pid")[0]
    l1, l2 = capture.of("vcpu", vm_pid=pid)
    assert (l1.flags, l1.tsc_offset, l2.flags, l2.tsc_offset) == (2, OFFSET, 3, OFFSET + L2_AHEAD)
    assert l1.vm_id == l2.vm_id and l1.vmcs != l2.vmcs
    assert {l1.vmcs, l2.vmcs} <= capture.check_owners(result.text("truth.log"))
    assert {l1.vmcs, l2.vmcs} == {end.vmcs for end in capture.of("vcpu_end", vm_pid=pid)}


def test_each_vm_has_its_own_number(lives):
    _, capture = lives
    pairs = {(vcpu.vm_id, vcpu.vm_pid) for vcpu in capture.of("vcpu")}
    assert len(pairs) == len(dict(pairs)) == 3 and 0 not in dict(pairs)


CHANGES = """
modprobe ptwho
online=/sys/devices/system/cpu/cpu1/online
echo 0 >$online
cat >work <<END
echo 1 >$online
echo 0 >$online
echo 1 >$online
modprobe kvm_intel
until grep -q 'now loaded' out/messages; do sleep 0.2; done
vmm --duration 10 --pin 1 >out/vm
END
ptwho record -o out/changes -- sh -e work 2>out/messages
"""


def test_hotplug_and_kvm_loaded_late(tmp_path):
    result = rig.run(CHANGES, tmp_path, no_kvm=True)
    capture = Capture(result.out / "changes")
    capture.check_order()
    capture.check_switches(0)
    assert not capture.records[0].flags & records.HOST_KVM
    assert "warning" not in result.text("messages")
    assert "offline or suspended 1 time" in result.text("messages")

    starts = capture.of("clock", cpu=1, clock_kind=records.START)
    assert len(starts) == 2
    for start in starts:
        before = [switch for switch in capture.of("switch", cpu=1) if switch.time < start.time]
        assert before[-1].comm == "cpuhp/1"
    vcpu, = capture.of("vcpu", vm_pid=numbers(result.text("vm"), "vcpu", "pid")[0])
    assert capture.check_owners(result.text("truth.log")) == {vcpu.vmcs}


def test_without_the_module(tmp_path):
    """What an agent in a guest does: the addresses are looked up, and there are no switches."""
    result = rig.run("livesource alone out/alone 'spawn 3' >out/spawn", tmp_path)
    capture = Capture(result.out / "alone")
    roots = {capture.of("exec", pid=pid)[0].root
             for pid in numbers(result.text("spawn"), "process", "pid")}
    assert roots and all(f" cr3={root:#x}\n" in result.text("truth.log") for root in roots)
    assert capture.of("thread", comm="init") and not capture.of("switch")


def test_without_exits_a_vm_still_has_its_name(tmp_path):
    result = rig.run("""
        modprobe ptwho
        ptwho record --providers no-exits -o out/trace -- vmm -name guest=web01 --duration 100
        """, tmp_path)
    rows = ptwho_json("report", "--by", "vcpu", result.out / "trace")["rows"]
    assert [(row["vm"], row["steal"]) for row in rows if row["time"] and row["vm"]] == [
        ("web01", None)]
    refused = ptwho("report", "--by", "exit", result.out / "trace", status=1)
    assert "does not say why guests exit" in refused.stderr
