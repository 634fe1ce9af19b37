# SPDX-License-Identifier: MIT
"""--introspect through the life of one Linux guest, and what it costs."""
import re

import pytest

from harness import ptwho_json, ptwho_lines
from rig import linux_guest, rig, truth

pytestmark = pytest.mark.slow

SCRIPT = linux_guest.SHELL + """
set -e
modprobe -a ptwho zram
mkfifo /tmp/monitor.in /tmp/monitor.out
boot_guest batch01 -action reboot=reset -m 256,slots=1,maxmem=1G -monitor pipe:/tmp/monitor \\
    -device virtio-balloon-pci -device virtio-serial-pci \\
    -chardev socket,id=agent,path=/run/batch01.sock,server=on,wait=off \\
    -device virtserialport,chardev=agent,name=org.ptwho.agent
cat /tmp/monitor.out >/dev/null &
monitor() { echo "$1" >/tmp/monitor.in; sleep 0.2; }
begin() {
    name=$1; shift
    rm -f /tmp/begun /tmp/ended; mkfifo /tmp/begun /tmp/ended
    ptwho record -o out/$name.ptwho "$@" -- sh -c 'echo >/tmp/begun; read x </tmp/ended' \\
        2>out/$name.log & recorder=$!
    read -r line </tmp/begun
}
end() { echo >/tmp/ended; wait $recorder; }
run() { in_guest "spawn --prefix $1 5" >out/$1.txt; }

for name in plain sampled; do
    begin $name $([ $name = plain ] || echo --introspect batch01)
    vmm -name other --rounds 1 --cpuid 2000 >/dev/null
    in_guest 'spawn 20 >/dev/null'
    end
done

begin branches --introspect $qemu --mode branches --code kernel --ring-size 64M
in_guest 'branchy 1'
end

mkdir /tmp/captures
ptwho collect --config /dev/null --set trace.introspect=batch01 --set control.socket=/tmp/socket \\
    --set capture.directory=/tmp/captures --set capture.keep-free=0 --set capture.file-age=1s \\
    --set recorder.size=0 2>out/service.log & service=$!
until [ -S /tmp/socket ] && [ "$(ls /tmp/captures)" ]; do sleep 0.2; done
run early; sleep 1.5; run late
kill $service; wait $service
cp -r /tmp/captures out

begin agent --introspect batch01 --agent connect:/run/batch01.sock
run before
in_guest 'ptwho-agent 2>/tmp/log & until [ -s /tmp/log ]; do sleep 1; done; sleep 1'
run during
in_guest 'sleep 0.3; killall ptwho-agent; wait; sleep 3'
run after
end

begin reboot --introspect batch01
monitor 'object_add memory-backend-ram,id=more,size=128M'
monitor 'device_add pc-dimm,memdev=more'
run plugged
in_guest 'spin --name old --duration 100000 >/dev/null & sleep 0.3'
monitor stop
cut -d' ' -f1 /proc/uptime >out/reset
monitor system_reset
monitor cont
await_guest
sleep 6
run new
end

# A second VMM that never starts holds the same kernel, so KSM merges what the search reads.
monitor stop
qemu-system-x86_64 -accel kvm -M pc,smm=off -m 128 -nodefaults -display none -S \\
    -kernel /boot/vmlinux -daemonize -pidfile /tmp/twin
ksm=/sys/kernel/mm/ksm
echo 10000 >$ksm/pages_to_scan; echo 1 >$ksm/run
for _ in $(seq 60); do [ $(cat $ksm/full_scans) -ge 3 ] || sleep 0.5; done
echo 0 >$ksm/run
shared() { grep -A20 -E '^Size: +262144 kB' /proc/$qemu/smaps | grep ^Shared_Dirty; }
shared >out/merged.txt
begin merged --introspect batch01; end
shared >>out/merged.txt
kill $(cat /tmp/twin); echo 2 >$ksm/run
monitor cont

in_guest 'modprobe virtio_balloon'
monitor 'balloon 330'
sleep 1
monitor stop
# Room for the files of the rig too, which are in memory.
echo 700M >/sys/block/zram0/disksize
mkswap /dev/zram0 >/dev/null; swapon /dev/zram0
resident() { grep -A20 -E '^Size: +262144 kB' /proc/$qemu/smaps | grep -E '^(Rss|Swap):' | xargs; }
for name in ballooned swapped; do
    [ $name = ballooned ] || echo 900M >/sys/fs/cgroup/memory.reclaim || :
    resident >out/$name.txt
    begin $name --introspect batch01; end
    resident >>out/$name.txt
done
kill $qemu
"""


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    options = linux_guest.rig_options()
    options["modules"].append("zram")
    return rig.run(SCRIPT, tmp_path_factory.mktemp("linux"), **options)


def sources(result, capture, prefix):
    """For the five programs of that prefix, where each one's name came from."""
    rows = ptwho_json("report", "--by", "process", result.out / capture)["rows"]
    named = {(row["pid"], row["comm"]): row["named_by"] for row in rows if row["where"] == "guest"}
    return [named.get((int(pid), comm))
            for pid, comm in re.findall(r"pid=(\d+) name=(\w+)", result.text(f"{prefix}.txt"))]


def test_an_exit_costs_little_more_and_another_vms_nothing(result):
    def instructions(name, vm, figure):
        capture = result.out / f"{name}.ptwho"
        rows = ptwho_json("report", "--by", "exit", "--vm", vm, capture)["rows"]
        return figure(next(row for row in rows if row["reason"] == "CPUID")) * truth.TSC_HZ / 1e9

    def added(vm, figure):
        return instructions("sampled", vm, figure) - instructions("plain", vm, figure)

    ours, others = (added(vm, lambda row: row["median"]) for vm in ("batch01", "other"))
    print(f"added {ours:.0f}, and {others:.0f} for another VM; means",
          *(added(vm, lambda row: row["time"] / row["count"]) for vm in ("batch01", "other")))
    # A median is exact to 1.6%, and an exit takes a few thousand instructions.
    assert 0 < ours <= 1200 and abs(others) < 100


def test_a_branch_capture_has_the_guests_kernel(result):
    rows = ptwho_json("report", "--by", "function", "--vm", "batch01",
                      result.out / "branches.ptwho")["rows"]
    assert {"do_user_addr_fault", "__x64_sys_munmap"} <= {
        row["function"] for row in rows if row["comm"] == "branchy"}


def test_the_service_names_processes_across_its_files(result):
    assert len(list((result.out / "captures").glob("*.ptwho"))) > 1
    for prefix in "early", "late":
        assert sources(result, "captures", prefix) == ["memory"] * 5


def test_an_agent_takes_precedence_while_it_is_there(result):
    assert [sources(result, "agent.ptwho", prefix) for prefix in ("before", "during", "after")] == [
        [source] * 5 for source in ("memory", "agent", "memory")]


def test_names_go_on_after_the_memory_slots_change(result):
    assert sources(result, "reboot.ptwho", "plugged") == ["memory"] * 5


def test_a_reboot_leaves_no_stale_name(result):
    reset = float(result.text("reset")) * 1e9
    spans = [span for span in ptwho_lines("timeline", result.out / "reboot.ptwho")
             if span["where"] == "guest" and span["pid"] is not None]
    assert "old" in {span["comm"] for span in spans if span["end"] < reset}
    later = {span["comm"] for span in spans if span["end"] > reset + 10**7}
    assert not {comm for comm in later if comm == "old" or comm.startswith("plugged")}
    assert sources(result, "reboot.ptwho", "new") == ["memory"] * 5
    assert "warning" not in result.text("reboot.log")


@pytest.mark.parametrize("name", ["ballooned", "swapped"])
def test_absent_pages_stay_so(result, name):
    before, after = result.text(f"{name}.txt").splitlines()
    print(before)
    assert before == after
    assert (int(before.split()[4]) > 0) == (name == "swapped")
    assert result.text(f"{name}.log").count("shown by CR3") == (name == "swapped")


def test_merged_pages_stay_shared(result):
    before, after = map(int, re.findall(r"\d+", result.text("merged.txt")))
    print(f"{before} kB shared")
    assert before == after > 8 << 10
    assert "warning" not in result.text("merged.log")
