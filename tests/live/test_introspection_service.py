# SPDX-License-Identifier: MIT
"""--introspect in `top` and in the service under systemd, and across a guest's kexec."""
import re

import pytest

from harness import ptwho_json, ptwho_lines
from rig import linux_guest, service
from rig.machine.cpio import Archive
from rig.machine.kernel import Kernel
from rig.machine.rootfs import guest_file

pytestmark = pytest.mark.slow

CAP_SYS_PTRACE = 19

# QEMU has a user of its own, as under libvirt. Without KASLR the kernel that kexec starts has the
# addresses of the one before it, which makes the change hardest to see.
SCRIPT = service.BOOT + linux_guest.SHELL + """
set -e
modprobe ptwho
guest_options=nokaslr
boot_guest batch01 -kernel kernel -runas 64055:64055
run() { in_guest "spawn --prefix $1 5" >out/$1.txt; }
capabilities() { grep CapEff /proc/$(show MainPID)/status >out/$1; }

in_guest 'spin --name busy --duration 100000 >/dev/null & echo "pid=$! name=busy"' >out/busy.txt
ptwho top --introspect 'batch*' -d 200ms -n 4 --json >out/top 2>out/top.log
in_guest 'kill $!; wait'

printf '[capture]\\nkeep-free = 0\\n[trace]\\nintrospect = batch*\\n' >/etc/ptwho/ptwho.conf
systemctl start ptwho
logged CAP_SYS_PTRACE
capabilities without
run refused
systemctl stop ptwho
mv /var/lib/ptwho/captures out/refused

install -D -t /etc/systemd/system/ptwho.service.d /usr/share/ptwho/introspect.conf
systemctl daemon-reload
systemctl start ptwho
capabilities with
sleep 2
cat /proc/$(pidof ptwho-reader)/status >out/reader
run before
in_guest 'for n in $(seq 20); do sleep 1000 & done; sleep 0.3; dmesg -n 7'
echo 'rigctl kexec' >&3
timeout 20 grep -q 'Starting new kernel' <&4
cut -d' ' -f1 /proc/uptime >out/kexec
# Checksumming and unpacking the new kernel take about 30 simulated seconds.
await_guest 90
sleep 6
run after
state after
systemctl stop ptwho
mv /var/lib/ptwho/captures out/allowed
kill $qemu
"""


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    service.install(root)
    options, boot = linux_guest.rig_options("6.12") | {"boot_files": False}, Archive()
    boot.copy("/bin/rigctl", guest_file("rigctl"))
    boot.copy("/boot/vmlinuz", Kernel("6.12").bzimage)
    boot.file("/boot/initrd.img", options["files"]["guest.cpio"])
    options["files"]["guest.cpio"] += boot.pack()
    options["files"]["kernel"] = Kernel("6.12").elf
    options["programs"].append("install")
    return service.run(SCRIPT, tmp_path_factory.mktemp("linux"), root, **options)


def started(result, name):
    return {(int(pid), comm)
            for pid, comm in re.findall(r"pid=(\d+) name=(\w+)", result.text(f"{name}.txt"))}


def named(rows):
    return {(row["pid"], row["comm"]) for row in rows if row.get("named_by") == "memory"}


def processes(result, captures):
    return ptwho_json("report", "--by", "process", result.out / captures)["rows"]


def test_top_names_a_busy_process(result):
    rows = [row for row in result.json_lines("top")[-1]["rows"]
            if (row["kind"], row["where"]) == ("process", "guest")]
    assert named(rows[:1]) == started(result, "busy")
    assert not result.text("top.log")


def test_without_the_drop_in_the_service_says_so_once_and_keeps_the_cr3s(result):
    assert result.text("journal").count("CAP_SYS_PTRACE") == 1
    rows = [row for row in processes(result, "refused") if row["where"] == "guest"]
    assert rows and all(row["pid"] is None and row["cr3"] for row in rows)


def test_the_drop_in_adds_one_capability_which_the_reader_lacks(result):
    without, with_it = (int(result.text(name).split()[1], 16) for name in ("without", "with"))
    assert with_it ^ without == 1 << CAP_SYS_PTRACE
    reader = dict(re.findall(r"(\w+):\s+(\w+)", result.text("reader")))
    assert (int(reader["CapPrm"], 16), reader["Seccomp"]) == (0, "2")


@pytest.mark.parametrize("prefix", ["before", "after"])
def test_with_the_drop_in_programs_are_named_before_and_after_a_kexec(result, prefix):
    programs = started(result, prefix)
    assert len(programs) == 5 and programs <= named(processes(result, "allowed"))
    assert "NRestarts=0" in result.text("after.state").split()


def test_a_kexec_leaves_no_stale_name(result):
    kexec = float(result.text("kexec")) * 1e9
    spans = [span for span in ptwho_lines("timeline", result.out / "allowed")
             if span["where"] == "guest" and span["pid"] is not None]
    earlier = {span["comm"] for span in spans if span["end"] < kexec}
    # The old kernel runs on for a moment after its last message.
    later = {span["comm"] for span in spans if span["end"] > kexec + 10**8}
    old = {"sleep", "rigctl"} | {comm for _, comm in started(result, "before")}
    assert old <= earlier and not old & later
