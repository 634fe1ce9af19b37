# SPDX-License-Identifier: MIT
"""Names, steal and exits of real KVM guests, against KVM's and the scheduler's own counters."""
import struct
import zlib

import pytest

from harness import ptwho, ptwho_json
from made_guests import GREETING
from rig import truth
from rig.oracle import NS_PER_TICK
from rig.steps import Steps

MS = 10**6
OFFSET, JUMP = 1 << 40, 1 << 44

WAITS = """
modprobe ptwho
mkfifo ready
start() { name=$1; shift; vmm --duration 0 --ready ready "$@" >out/$name & read -r x <ready; }
delays() {
    for tid in $(sed -n 's/^vcpu.* tid=//p' out/web out/batch out/roam); do
        cat /proc/$tid/schedstat
    done >out/$1
}

start web -name guest=web01,debug-threads=on --pin 1 --halt 1500; vms=$!
start batch -name batch,,01,debug-threads=on --pin 1; vms="$vms $!"
start roam --id i-123 --pin 0,1 --migrate 7 --halt 300; vms="$vms $!"
start asleep --halt 4000000; asleep=$!
kill -STOP $vms; sleep 0.05; delays before
step steal ptwho record -o out/steal.ptwho -- sh -c "
    kill -CONT $vms; spin --pin 0 --duration 300; kill -STOP $vms; sleep 0.05"
delays after
kill -KILL $vms $asleep; wait

step exits ptwho record -o out/exits.ptwho -- \\
    vmm --vcpus 2 --weights 1,1 --io 2 --cpuid 3 --halt 200 --rounds 30
step storm ptwho record -o out/storm.ptwho --sideband-size 16K -- \\
    vmm --pin 1 --cpuid 2000 --halt 30000 --rounds 2
"""

NAMES = f"""
echo 'cr3,pid,name
0x20000,1,first
0x20020,2,second' >table.csv
echo 'cr3,pid,name,start,end
0x20000,1,early,,{OFFSET + JUMP}
0x20000,2,late,{OFFSET + JUMP},' >out/jump.csv
for fate in honest garbage flood vanish mute; do
    start $fate -name $fate --halt 9000 --tsc-offset {OFFSET} --tsc-khz 400000
    standin $fate.sock $fate {OFFSET} 2 &
    set -- "$@" --agent $fate=connect:$fate.sock
done
step agents ptwho record -o out/agents.ptwho "$@" --agent connect:nobody.sock \\
    --guest-table pae=table.csv --guest-table l1=table.csv \\
    --guest-table jump=out/jump.csv -- sh -c '
    vmm -name pae --guest spaces32 --weights 3,1 --rounds 50
    vmm -name l1 --guest nested --weights 1,1 --rounds 100
    ptmodel mark 0
    vmm -name jump --duration 100 --tsc-offset {OFFSET} --tsc-jump {JUMP}
    ptmodel mark 1; sleep 2'
killall -KILL vmm standin; wait

ptwho agent -o out/agent.names 2>out/agent.err & agent=$!
await out/agent.err
spawn --vfork 5 >out/spawn
kill $agent; wait $agent; echo $? >out/agent.status
step agent-user unprivileged ptwho agent
step busy-path ptwho record --agent listen:table.csv -- true

rmmod kvm_intel
step shadow ptwho record -o out/shadow.ptwho --guest-table late=table.csv -- sh -c '
    modprobe kvm_intel ept=0; vmm --rounds 4 >/dev/null
    sleep 3; vmm -name late --cpuid 1 --rounds 200'
"""


@pytest.fixture(scope="module")
def steps(tmp_path_factory):
    return Steps(WAITS + NAMES, tmp_path_factory.mktemp("guests"))


def report(steps, name, by, *options):
    return ptwho_json("report", "--by", by, *options, steps.out / f"{name}.ptwho")


def vcpus(steps):
    return {row["vm"]: row for row in report(steps, "steal", "vcpu")["rows"] if row["vm"]}


def test_vms_have_their_names(steps):
    asleep = truth.parse(steps.result.text("asleep"), "vcpu")[0]
    assert set(vcpus(steps)) == {"web01", "batch,01", "i-123", f"vmm-{asleep.pid}"}


def check_steal(steps):
    before, after = ([int(line.split()[1]) for line in steps.result.text(name).splitlines()]
                     for name in ("before", "after"))
    rows = vcpus(steps)
    tasks = {row["vm"]: row for row in report(steps, "steal", "task")["rows"] if row["vcpu"] == 0}
    for vm, first, last in zip(("web01", "batch,01", "i-123"), before, after):
        assert rows[vm]["steal"] == pytest.approx(last - first, rel=0.02)
        assert tasks[vm]["wait_time"] == pytest.approx(last - first, rel=0.02)
        assert sum(holder["time"] for holder in rows[vm]["held_by"]) == rows[vm]["steal"] > MS


def test_steal_is_the_threads_run_delay(steps):
    check_steal(steps)
    assert {held["vm"] for held in vcpus(steps)["batch,01"]["held_by"][:2]} == {"web01", "i-123"}


def test_the_parts_add_up_to_the_recording(steps):
    whole = report(steps, "steal", "vcpu")
    for vm, row in vcpus(steps).items():
        parts = sum(row[key] for key in ("time", "host_time", "halted", "blocked", "steal"))
        assert parts == pytest.approx(whole["end"] - whole["start"], rel=0.01)
        if vm.startswith("vmm-"):
            assert row["halted"] == parts
    assert vcpus(steps)["batch,01"]["halted"] == 0 < vcpus(steps)["web01"]["halted"]


def check_exits(steps):
    counters = truth.parse(steps["exits"].stdout, "exits")
    counts = {row["reason"]: row["count"] for row in report(steps, "exits", "exit")["rows"]}
    assert sum(counts.values()) == sum(vcpu.all for vcpu in counters)
    assert counts["IO_INSTRUCTION"] == sum(vcpu.io for vcpu in counters)
    assert counts["HLT"] == sum(vcpu.halt for vcpu in counters)
    assert counts["CPUID"] == 2 * 3 * 30


def test_exit_counts_are_kvms(steps):
    check_exits(steps)


def test_exits_go_to_the_space_that_made_them(steps):
    last = truth.parse(steps["exits"].stdout, "space")[-1]
    rows = report(steps, "exits", "exit,process")["rows"]
    assert [row["cr3"] for row in rows if row["reason"] == "CPUID"] == [hex(last.cr3)]


def test_a_storm_of_exits_costs_only_their_reasons(steps):
    result = report(steps, "storm", "exit")
    counts = {row["reason"]: row["count"] for row in result["rows"]}
    assert sum(counts.values()) == truth.parse(steps["storm"].stdout, "exits")[0].all
    assert counts[None] > 1000 and "sideband" not in result["losses"]


def names(steps, vm, capture="agents", options=()):
    rows = report(steps, capture, "process", "--vm", vm, *options)["rows"]
    return {(row["comm"], row["nested"]): row["time"] for row in rows if row["where"] == "guest"}


def test_an_agents_times_survive_tsc_scaling(steps):
    times = names(steps, "honest")
    assert 0.5 * MS < times["before", False] < 0.2 * times["after", False]
    assert times.get((None, False), 0) < MS


@pytest.mark.parametrize("fate, words", [("garbage", "sent garbage"), ("flood", "sent more than"),
                                         ("vanish", "has gone"), ("mute", "has not kept up")])
def test_a_bad_agent_costs_only_its_own_names(steps, fate, words):
    steps.expect("agents", 0, f"VM {fate}: its agent {words}")
    times = names(steps, fate)
    assert 0.5 * MS < times["before", False] < 0.2 * times[None, False]
    assert set(report(steps, "agents", "vm")["losses"]) <= {"unstated"}


def test_a_channel_without_an_agent_is_pointed_out(steps):
    assert "VM honest" not in steps.expect("agents", 0, "nobody.sock: no agent").stderr


def test_a_file_is_not_replaced_by_a_socket(steps):
    steps.expect("busy-path", 1, "cannot listen on table.csv")


def test_a_table_names_a_pae_guest(steps):
    times = names(steps, "pae")
    assert times["first", False] / times["second", False] == pytest.approx(3, rel=0.03)


@pytest.mark.parametrize("given_to", ["record", "report"])
def test_times_and_names_survive_a_change_of_the_tsc_offset(steps, given_to):
    """The table's owner changes at a TSC that the guest skips, half way through its run."""
    table = ["--guest-table", f"jump={steps.out}/jump.csv"] * (given_to == "report")
    times = names(steps, "jump", options=table)
    assert times["early", False] == pytest.approx(times["late", False], rel=0.2)

    vmcs = int(report(steps, "agents", "space", "--comm", "late")["rows"][0]["vmcs"], 16)
    first, last = (mark.tsc for mark in steps.result.truth.events("mark"))
    ticks = sum(span.end - span.start for cpu in (0, 1) for span in steps.result.truth.spans(cpu)
                if span.nr and span.vmcs == vmcs and first < span.start < last)
    assert sum(times.values()) == pytest.approx(ticks * NS_PER_TICK, rel=0.001)


def test_l2_is_shown_under_its_vcpu(steps):
    assert set(names(steps, "l1")) == {("first", False), (None, True)}
    assert "L2 CR3 0x21000" in ptwho("report", "--vm", "l1", steps.out / "agents.ptwho").stdout


def test_kvm_loaded_late_and_without_ept(steps):
    assert set(names(steps, "late", "shadow")) == {(None, False)}
    done = ptwho("report", steps.out / "shadow.ptwho")
    assert "ept=0" in done.stderr and done.stdout.count("guest with VMCS") == 1
    counts = {row["reason"]: row["count"]
              for row in report(steps, "shadow", "exit", "--vm", "late")["rows"]}
    assert sum(counts.values()) == truth.parse(steps["shadow"].stdout, "exits")[0].all
    assert counts["CPUID"] == 200


def messages(data):
    """(type, tsc, pid, comm), read as docs/guests.md says."""
    assert data.startswith(GREETING)
    at = len(GREETING)
    while at < len(data):
        crc, kind, size, tsc = struct.unpack_from("<IHHQ", data, at)
        assert crc == zlib.crc32(data[at + 4:at + 16 + size])
        pid, comm = struct.unpack_from("<40xi4x16s", data, at + 16) if kind in (2, 3) else (0, b"")
        yield kind, tsc, pid, comm.split(b"\0")[0].decode()
        at += 16 + size


def test_the_agent_tells_each_life(steps):
    assert steps.result.text("agent.status") == "0\n"
    told = list(messages((steps.out / "agent.names").read_bytes()))
    for job in truth.parse(steps.result.text("spawn"), "process"):
        life = [(kind, comm) for kind, _, pid, comm in told if pid == job.pid]
        assert life == [(2, "spawn"), (2, job.name), (3, job.name)]
    assert told[-1][0] == 1 and told[-1][1] == max(tsc for _, tsc, *_ in told)
    steps.expect("agent-user", 5, "as root")


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["6.12", "latest"])
def test_steal_and_exits_on_newer_kernels(tmp_path, kernel):
    newer = Steps(WAITS, tmp_path, kernel=kernel)
    check_steal(newer)
    check_exits(newer)
