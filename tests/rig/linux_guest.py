# SPDX-License-Identifier: MIT
"""A stock Linux guest under Debian's QEMU, for scripts that run in the rig."""
import subprocess
from pathlib import Path

from harness import BUILD, ROOT
from rig.machine.cpio import Archive
from rig.machine.kernel import Kernel
from rig.machine.rootfs import Modules

FIRMWARE = ["/usr/share/seabios/bios-256k.bin", "/usr/share/qemu/pvh.bin",
            "/usr/share/qemu/kvmvapic.bin", "/usr/share/qemu/linuxboot_dma.bin"]
# For several vCPUs. In the rig, SeaBIOS spins for good when it starts them.
SMP_FIRMWARE = "/usr/share/qemu/qboot.rom"

# The guest runs each line of its console as a command, and then says so.
INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
modprobe -a virtio_pci virtio_console vmw_vsock_virtio_transport
stty -echo
while echo guest-is-ready && read -r line; do eval "$line"; done
"""

# `boot_guest NAME [QEMU OPTIONS]` starts it, and `in_guest COMMAND` waits for the command's end.
# `await_guest [SECONDS]` waits for a guest that boots again.
SHELL = """
await_guest() {
    while read -r -t ${1:-20} line <&4; do
        case "$line" in guest-is-ready*) return ;; *) echo "guest: $line" ;; esac
    done
    echo "the guest does not answer" >&2
    exit 1
}
in_guest() { echo "$1" >&3; await_guest; }
boot_guest() {
    name=$1; shift
    mkfifo /tmp/console.in /tmp/console.out
    exec 3<>/tmp/console.in
    qemu-system-x86_64 -name "guest=$name,debug-threads=on" -accel kvm -cpu host -m 256 \\
        -M pc,smm=off -nodefaults -display none -no-reboot \\
        -kernel /boot/vmlinux -initrd guest.cpio \\
        -append 'console=ttyS0 panic=-1 quiet cryptomgr.notests pti=on'" $guest_options" \\
        -serial stdio "$@" <&3 >/tmp/console.out &
    qemu=$!
    exec 4</tmp/console.out
    await_guest
}
"""


def initramfs(kernel="6.1"):
    subprocess.run(["make", f"O={BUILD}", "agent", "rig-programs"], cwd=ROOT, check=True,
                   capture_output=True)
    archive, modules = Archive(), Modules(Kernel(kernel), signed=False)
    for name in ("dev", "proc", "sys", "tmp"):
        archive.folder(f"/{name}")
    archive.file("/init", INIT.encode(), 0o755)
    archive.copy("/bin/busybox", Path("/bin/busybox"))
    archive.copy("/bin/ptwho-agent", BUILD / "ptwho-agent")
    for name in ("spawn", "spin", "branchy", "engine"):
        archive.copy(f"/bin/{name}", BUILD / "rig/bin" / name)
    archive.link("/lib", "usr/lib")
    modules.add_stock(["virtio_pci", "virtio_console", "vmw_vsock_virtio_transport",
                       "pktgen", "virtio_balloon"])
    modules.install(archive)
    return archive.pack()


def rig_options(kernel="6.1"):
    """For rig.run(). `kernel` is the one whose modules the guest gets."""
    return dict(files={"guest.cpio": initramfs(kernel)}, programs=["qemu-system-x86_64"],
                copy=FIRMWARE, modules=["vhost_vsock"], boot_files=True, timeout=1200)
