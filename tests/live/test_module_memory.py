# SPDX-License-Identifier: MIT
"""The module's memory: failing, fragmented and counted, with slab debugging on.

starve/starve.c fails the module's allocations and watches its pages.
"""
import errno
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, ROOT
from rig import rig
from rig.rings import ABI, KERNELS, KIB, MIB, MS, OFFLINE, ONLINE, SMALL, Run

STARVE = "/sys/module/starve/parameters"
DEBUG = "slub_debug=FZPU,kmalloc-* numa=fake=2"
MOST_ALLOCATIONS = 60
PAGES_PER_CPU = 16 + 4 + 1 + 1  # of the smallest ring: trace, marks, control, ToPA

# Busybox's modprobe tries a second time, which shows that the failed load left nothing behind.
BEFORE = f"""
cat >/bin/audit <<'END'
#!/bin/sh
mkdir out/audit
# KASAN keeps freed objects from their cache until that is shrunk.
for cache in /sys/kernel/slab/kmalloc-*; do echo 1 >$cache/shrink; done
cat {STARVE}/leaked >out/audit/pages
cat /proc/vmallocinfo >out/audit/vmalloc
cat /sys/kernel/debug/slab/kmalloc-*/alloc_traces >out/audit/slab
END
chmod +x /bin/audit
insmod starve.ko
for n in 1 2 3 4; do
    echo $n >{STARVE}/countdown
    modprobe ptwho && rmmod ptwho || exit
done
"""

AFTER = f"""
for n in $(seq {MOST_ALLOCATIONS}); do
    echo $n >{STARVE}/countdown
    ringsteps to:out/fail$n ring:{128 * KIB} tick:{MS} cpus:1 pin:1 start work:1 stop \\
        >out/fail$n.json 2>out/fail$n.err
done
cat {STARVE}/countdown >out/countdown
echo 2 >{STARVE}/countdown
cat /dev/ptwho 2>out/read.err

mkdir /sys/fs/cgroup/tight
echo +memory >/sys/fs/cgroup/cgroup.subtree_control
echo 8M >/sys/fs/cgroup/tight/memory.max
sh -c 'echo $$ >/sys/fs/cgroup/tight/cgroup.procs; exec ringsteps start' >out/cgroup.json
grep oom_kill /sys/fs/cgroup/tight/memory.events >out/oom

badcalls >out/badcalls
sleep 11  # kfree_rcu() saves its work up for 5 s at a time
audit
mv out/audit out/end
ringsteps {SMALL} start sh:audit >/dev/null
mv out/audit out/live
dmesg >out/dmesg
"""

NODES = "'sh:grep -h MemFree /sys/devices/system/node/node?/meminfo >>@.free'"
# On the traced CPU, a slow kernel's reader would make more branch trace than it takes away.
HALF_A_LAP = f"pin:0 fill:{MIB} pin:1 drain"
SCENARIOS = {
    "killed": f"{SMALL} start work:2 kill",
    "hotplug": f"{SMALL} {OFFLINE} start {ONLINE} {OFFLINE} {ONLINE} work:2 stop",
    "latecomer": f"{SMALL} {OFFLINE} start 'sh:echo 3 >{STARVE}/countdown' {ONLINE} stop report",
    "numa": f"pin:0 cpus:1 {NODES} start {NODES} 'sh:ls /sys/devices/system/cpu/cpu1 >@.cpu'",
    "fragmented": f"'sh:echo 0 >{STARVE}/max_order' pin:0 cpus:0 ring:{2 * MIB} tick:{MS} "
                  f"flags:{ABI.BRANCHES} start pin:1 'sh:echo 10 >{STARVE}/max_order' "
                  f"{HALF_A_LAP} {HALF_A_LAP} {HALF_A_LAP} stop report",
}


@pytest.fixture(scope="module", params=KERNELS)
def kernel(request):
    return request.param


@pytest.fixture(scope="module")
def starve(tmp_path_factory, kernel):
    folder = tmp_path_factory.mktemp("starve")
    shutil.copytree(ROOT / "tests/rig/starve", folder, dirs_exist_ok=True)
    headers = subprocess.check_output([rig.RUN, "--kernel", kernel, "--kdir"], text=True).strip()
    subprocess.run(["make", "-sC", headers, f"M={folder}", "KCFLAGS=-Werror"], check=True)
    subprocess.run(["strip", "--strip-debug", folder / "starve.ko"], check=True)
    release = Path(headers).name.removeprefix("linux-headers-")
    return {"starve.ko": folder / "starve.ko"}, BUILD / "rig/kmod" / release / "ptwho.ko"


@pytest.fixture(scope="module")
def run(tmp_path_factory, starve, kernel):
    return Run(tmp_path_factory.mktemp("memory"), SCENARIOS, before=BEFORE, after=AFTER,
               files=starve[0], append=DEBUG, kernel=kernel)


def pages(text):
    """Not freed, and seen."""
    return tuple(map(int, text.split()))


def held(run, audit):
    """The allocations with the module in their trace, but for its device and the slab allocator's
    own accounts. The probes are starve's, whose freed init code may lie where ptwho is now."""
    excused = re.compile("ptwho_init|memcg_alloc_slab_cgroups|register_kprobe")
    traces = run.text(f"{audit}/slab").split("\n\n") + run.text(f"{audit}/vmalloc").splitlines()
    return "".join(trace for trace in traces if "[ptwho]" in trace and not excused.search(trace))


def test_the_audit_sees_what_a_live_trace_holds(run):
    assert pages(run.text("live/pages")) == (2 * PAGES_PER_CPU,) * 2
    for site in ("session_create", "stream_create", "area_alloc+", "area_alloc_mapped+"):
        assert site in held(run, "live")


def test_nothing_leaks(run):
    leaked, seen = pages(run.text("end/pages"))
    assert leaked == 0 and seen > 5000
    assert held(run, "end") == ""


def test_every_site_has_failed(run, starve):
    hooked = set(re.findall(r'{ "(\w+)", give_', (ROOT / "tests/rig/starve/starve.c").read_text()))
    listing = subprocess.check_output(["objdump", "-r", starve[1]], text=True)
    calls = re.findall(r"R_X86_64_PLT32 +(\w+)", listing)
    imports = subprocess.check_output(["nm", "--undefined-only", starve[1]], text=True).split()
    assert {name for name in calls if "alloc" in name and name in imports} <= hooked
    failed = set(re.findall(r"starved (\w+) at (\S+)", run.text("dmesg")))
    assert sorted(name for name, _ in failed) == sorted(name for name in calls if name in hooked)
    assert int(run.text("countdown")) > 0, "raise MOST_ALLOCATIONS"


def test_a_failed_allocation_gives_enomem_or_a_good_trace(run):
    assert "Cannot allocate memory" in run.text("read.err")
    for name in (f"fail{n}" for n in range(1, MOST_ALLOCATIONS + 1)):
        if run.text(f"{name}.err"):
            assert "Cannot allocate memory" in run.text(f"{name}.err")
        elif run.refusal(name)[0]:
            assert run.refusal(name)[0] == errno.ENOMEM
        else:
            assert run.verified(name)[1].size


def test_a_cpu_comes_online_although_it_gets_no_ring(run):
    status = run.answers("latecomer")["status"]
    assert (status["reason"], status["cpu"]) == (ABI.REASON_NO_MEMORY, 1)
    assert list(run.verified("latecomer")) == [0]


def test_a_cgroups_limit_refuses_the_start_and_kills_nobody(run):
    assert run.refusal("cgroup")[:2] == (errno.ENOMEM, ABI.REASON_NO_MEMORY)
    assert run.text("oom").startswith("oom_kill 0\n")


def test_single_pages_chain_over_several_tables(run):
    stream = run.verified("fragmented")[0]
    assert run.answers("fragmented")["cpu0"]["region_bytes"] == 4096
    assert stream.size > 2 * MIB and not stream.gaps


def test_a_ring_lies_on_its_cpus_node(run):
    assert "node1" in run.text("numa.cpu")
    before0, before1, after0, after1 = map(int, re.findall(r"(\d+) kB", run.text("numa.free")))
    assert before1 - after1 > 15 * KIB and before0 - after0 < 4 * KIB


@pytest.mark.parametrize("kernel", ["6.1"], indirect=True)
def test_200_cycles_of_load_trace_and_unload(tmp_path, starve):
    result = rig.run(f"""
        set -e
        insmod starve.ko
        for cycle in $(seq 200); do
            insmod /lib/modules/*/ptwho.ko
            ringsteps ring:{64 * KIB} start stop report
            rmmod ptwho
        done >out/cycles
        cat {STARVE}/leaked
    """, tmp_path, files=starve[0], append=DEBUG)
    assert pages(result.stdout) == (0, 200 * 2 * PAGES_PER_CPU)
    assert sum(line.get("bytes", 0) > 0 for line in result.json_lines("cycles")) == 200 * 2


@pytest.mark.slow
def test_a_ring_of_1_gib(tmp_path):
    run = Run(tmp_path, {"huge": f"ring:{1 << 30} cpus:0 pin:0 start work:25 stop report"},
              memory=2048)
    assert run.verified("huge")[0].size > 100 * KIB
    assert run.answers("huge")["cpu0"]["region_bytes"] <= 4 * MIB
