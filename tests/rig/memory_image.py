# SPDX-License-Identifier: MIT
"""Images of a Linux guest's memory from QEMU's emulator, with what the guest says of itself."""
import re
import shutil
import struct
import subprocess
from pathlib import Path

from rig.machine import apt, cache
from rig.machine.cpio import Archive
from rig.machine.kernel import Kernel

INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t cgroup2 none /sys/fs/cgroup
mkdir -p /sys/fs/cgroup/web.slice/nginx.service
sleep 1000 &
echo $! >/sys/fs/cgroup/web.slice/nginx.service/cgroup.procs
tail -f /init >/dev/null &
sleep 1
grep -wE 'entry_SYSCALL_64|init_task|last_mm_ctx_id|_stext|_etext|schedule' /proc/kallsyms
for p in /proc/[0-9]*; do
    [ -e $p/exe ] && read name <$p/comm && read group <$p/cgroup &&
        echo "process ${p#/proc/} $name $group"
done
echo guest-is-ready
wait
"""

# The kernel, QEMU's CPU, and the kernel's options. All boot through the decompressor, with KASLR.
MACHINES = {
    "5.10": ("5.10", "qemu64", "pti=on"),
    "6.1": ("6.1", "qemu64", "pti=on"),
    "6.12": ("6.12", "qemu64,+la57", "pti=on"),
    "latest": ("latest", "qemu64", "pti=off"),
}


def _fetch_old_kernel(folder):
    debian = apt.Suites(folder / "apt", "bullseye")
    debian.unpack(debian.depends("linux-image-amd64", "linux-image-"), folder / "root")
    shutil.move(next(folder.glob("root/boot/vmlinuz-*")), folder / "vmlinuz")
    shutil.rmtree(folder / "root")
    shutil.rmtree(debian.folder)


def _bzimage(kernel):
    if kernel == "5.10":
        return cache.entry("old-kernels", kernel, _fetch_old_kernel, 1) / "vmlinuz"
    return Kernel(kernel).bzimage


def _take(name, folder):
    kernel, cpu, options = MACHINES[name]
    archive = Archive()
    for path in ("dev", "proc", "sys"):
        archive.folder(f"/{path}")
    archive.file("/init", INIT.encode(), 0o755)
    archive.copy("/bin/busybox", Path("/bin/busybox"))
    (folder / "initrd").write_bytes(archive.pack())
    with subprocess.Popen(
            ["qemu-system-x86_64", "-accel", "tcg,thread=single", "-cpu", cpu, "-smp", "2",
             "-object", f"memory-backend-file,id=ram,size=256M,mem-path={folder}/ram,share=on",
             "-M", "pc,memory-backend=ram", "-nodefaults", "-display", "none", "-no-reboot",
             "-kernel", _bzimage(kernel), "-initrd", folder / "initrd", "-serial", "mon:stdio",
             "-append", f"console=ttyS0 panic=-1 quiet cryptomgr.notests {options}"],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, errors="replace") as qemu:
        said = ""
        while "guest-is-ready" not in said:
            line = qemu.stdout.readline()
            assert line, said
            said += line
        said += qemu.communicate("\x01cstop\ninfo registers -a\nquit\n")[0]
    (folder / "said").write_text(said)


class Image:
    """It is kept in the rig's cache. `ram` is a file whose offsets are physical addresses."""

    def __init__(self, name):
        folder = cache.entry("memory-images", name, lambda to: _take(name, to), len(MACHINES))
        said = (folder / "said").read_text()
        self.ram = folder / "ram"
        _, self.cpu, self.options = MACHINES[name]
        self.symbols = {symbol: int(address, 16) for address, symbol
                        in re.findall(r"([0-9a-f]{16}) \w (\w+)$", said, re.M)}
        self.processes = {int(pid): (comm, cgroup) for pid, comm, cgroup
                          in re.findall(r"^process (\d+) (\S+) 0::(\S+)", said, re.M)}
        self.cr3, self.cr4, self.gs = (
            [int(value, 16) for value in re.findall(pattern, said)]
            for pattern in (r"CR3=(\w+)", r"CR4=(\w+)", r"GS =\w+ (\w+)"))


def hide_symbols(memory, names):
    """Misspells symbols in a kernel's kallsyms, in place. Returns those that it found."""
    digits = b"".join(b"%d\0" % digit for digit in range(10))
    # Tables of UTF-16 look the same, but have no long tokens.
    table = max(re.finditer(re.escape(digits) + rb"(?:[^\0]+\0){7}A\0B\0(?:[^\0]+\0){189}", memory),
                key=lambda match: len(match[0]))
    index = memory.find(b"\0\0", -(-table.end() // 4) * 4)
    index += 4 * (memory[index + 2] == 0)
    start = table.start() - struct.unpack_from("<H", memory, index + 2 * ord("0"))[0]
    tokens = memory[start:table.end()].split(b"\0")
    # The names come before the tokens. A walk that starts anywhere soon falls into step with them.
    at, hidden = start - (4 << 20), set()
    while at < start:
        spelling = memory[at + 1:at + 1 + memory[at]] if memory[at] < 32 else b""
        at += 1 + len(spelling)
        name = b"".join(map(tokens.__getitem__, spelling))[1:].decode("latin-1")
        if name in names:
            memory[at - 1] = ord("0")
            hidden.add(name)
    return hidden


# With these hidden, a kernel looks as one without CONFIG_DEBUG_INFO_BTF and CONFIG_KALLSYMS_ALL.
BTF = ["__start_BTF"]
DATA_SYMBOLS = ["init_task", "last_mm_ctx_id", "current_task", "pcpu_hot", "__per_cpu_offset"]
