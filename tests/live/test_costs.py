# SPDX-License-Identifier: MIT
"""Throttling, cgroups' times and a VM's whole cost, against the kernel's own accounts."""
import pytest

from harness import ptwho, ptwho_json
from rig.steps import Steps

CONTAINER = "0123456789ab" * 5 + "cdef"
DOCKER = f"system.slice/docker-{CONTAINER}.scope"

# Each quota is set and lifted inside its recording, so that cpu.stat covers the same time.
SCRIPT = rf"""
modprobe -a ptwho tun vhost_net
mkfifo ready
cd /sys/fs/cgroup
mkdir -p machine.slice/web.scope system.slice/before.service {DOCKER}
echo +cpu >cgroup.subtree_control; echo +cpu >machine.slice/cgroup.subtree_control
cd /work
C=/sys/fs/cgroup

quota() {{
    cp $C/$2/cpu.stat out/$1.before
    step $1 taskset 1 ptwho record -o out/$1.ptwho -- sh -c "
        echo 5000 20000 >$C/$2/cpu.max; $3; echo max >$C/$2/cpu.max"
    cp $C/$2/cpu.stat out/$1.after
}}
sh -c "echo 0 >$C/machine.slice/web.scope/cgroup.procs
    exec vmm -name guest=web01 --pin 1 --duration 0 --ready ready" >/dev/null &
read -r vm <ready
sleep 0.05
quota alone machine.slice/web.scope 'sleep 0.2'
quota neighbour machine.slice/web.scope 'spin --name rival --pin 1 --duration 250'
quota parent machine.slice 'spin --name rival --pin 1 --duration 250'
kill $vm; wait

# The kernel charges a move as of the last tick, which may be 4 ms back.
step move ptwho record -o out/move.ptwho -- sh -c "
    sh -c 'echo 0 >$C/system.slice/before.service/cgroup.procs; exec spin --pin 1 --duration 500' &
    sleep 0.26; echo \$! >$C/{DOCKER}/cgroup.procs; wait"
cp $C/system.slice/before.service/cpu.stat out/before.stat
cp $C/{DOCKER}/cpu.stat out/docker.stat
cp $C/system.slice/cpu.stat out/slice.stat

# The kernel charges a thread that preempts another from its wake on, and a vhost worker runs on
# for a while after that. With a CPU to themselves, the VM's threads trade that time only with each
# other.
taskset 2 vmm -name guest=net01 --vhost --io 1 --duration 0 --ready ready >/dev/null &
read -r vm <ready
worker=$(grep -l ^vhost- /proc/[0-9]*/comm | cut -d/ -f3)
[ -z "$worker" ] || taskset -p 2 $worker >/dev/null
threads() {{ cat /proc/$vm/task/*/schedstat ${{worker:+/proc/$worker/schedstat}}; }}
kill -STOP $vm; sleep 0.05; threads >out/threads.before
step vhost taskset 1 ptwho record -o out/vhost.ptwho -- sh -c "
    kill -CONT $vm; sleep 0.25; kill -STOP $vm; sleep 0.05"
threads >out/threads.after
kill -KILL $vm; wait

echo -cpu >$C/machine.slice/cgroup.subtree_control; echo -cpu >$C/cgroup.subtree_control
mkdir /tmp/v1
for try in $(seq 20); do mount -t cgroup -o cpu cgroup /tmp/v1 2>/dev/null && break; sleep 0.1; done
grep -q :cpu: /proc/self/cgroup && step v1 ptwho record -o out/v1.ptwho -- vmm --duration 10
true
"""


@pytest.fixture(scope="module", params=["6.1", pytest.param("6.12", marks=pytest.mark.slow),
                                        pytest.param("latest", marks=pytest.mark.slow)])
def steps(request, tmp_path_factory):
    return Steps(SCRIPT, tmp_path_factory.mktemp("costs"), kernel=request.param,
                 modules=["tun", "vhost_net"])


def rows(steps, name, by, *options):
    return ptwho_json("report", "--by", by, *options, steps.out / f"{name}.ptwho")["rows"]


def cpu_stat(steps, name, key):
    """In ns."""
    return 1000 * int(dict(line.split() for line in steps.result.text(name).splitlines())[key])


@pytest.mark.parametrize("name, cgroup", [("alone", "/machine.slice/web.scope"),
                                          ("neighbour", "/machine.slice/web.scope"),
                                          ("parent", "/machine.slice")])
def test_throttling_is_the_kernels_and_the_neighbour_gets_only_the_rest(steps, name, cgroup):
    before, after = (cpu_stat(steps, f"{name}.{when}", "throttled_usec")
                     for when in ("before", "after"))
    row, = rows(steps, name, "vcpu", "--vm", "web01")
    print(f"throttled: {row['throttled'] / (after - before):.4f} of cpu.stat")
    assert row["throttled"] == pytest.approx(after - before, rel=0.02)
    assert row["throttled_by"] == [{"cgroup": cgroup, "time": row["throttled"]}]
    assert sum(held["time"] for held in row["held_by"]) == row["steal"] - row["throttled"]
    assert f"the quota of {cgroup.split('/')[-1]}" in ptwho(
        "report", "--by", "vcpu", steps.out / f"{name}.ptwho").stdout


@pytest.mark.parametrize("stat, cgroup", [("before", "/system.slice/before.service"),
                                          ("docker", f"/{DOCKER}"), ("slice", "/system.slice")])
def test_a_cgroups_time_is_its_usage_though_its_process_moves(steps, stat, cgroup):
    row, = (row for row in rows(steps, "move", "cgroup") if row["cgroup"] == cgroup)
    usage = cpu_stat(steps, f"{stat}.stat", "usage_usec")
    print(f"time: {row['subtree_time'] / usage:.4f} of usage_usec")
    assert row["subtree_time"] == pytest.approx(usage, rel=0.02)


def test_a_container_goes_by_its_short_id(steps):
    assert "    container 0123456789ab " in ptwho("report", "--by", "cgroup",
                                                  steps.out / "move.ptwho").stdout
    row, = rows(steps, "move", "process", "--cgroup", CONTAINER[:12])
    assert (row["comm"], row["cgroup"]) == ("spin", f"/{DOCKER}")


def test_a_vms_whole_cost_is_its_threads_run_time(steps):
    before, after = (sum(int(line.split()[0]) for line in steps.result.text(name).splitlines())
                     for name in ("threads.before", "threads.after"))
    row, = rows(steps, "vhost", "vm", "--vm", "net01")
    cost = row["time"] + row["host_time"] + row["vmm_time"]
    print(f"cost: {cost / (after - before):.4f} of schedstat")
    assert cost == pytest.approx(after - before, rel=0.02)

    times = {row["comm"].split("-")[0]: row["time"]
             for row in rows(steps, "vhost", "thread", "--vm", "net01") if row["where"] == "host"}
    assert min(times["vhost"], times["IO iothread"]) > 0.02 * cost
    assert "VMM and vhost" in ptwho("report", steps.out / "vhost.ptwho").stdout


def test_quotas_in_cgroup_v1_are_said_to_be_unknown(steps):
    if not (steps.out / "v1.ptwho").exists():
        pytest.skip("this kernel does not let cgroup v1 have the cpu controller")
    assert {row["throttled"] for row in rows(steps, "v1", "vcpu")} == {None}
    assert "cgroup v1" in ptwho("report", "--by", "vcpu", steps.out / "v1.ptwho").stderr
