# SPDX-License-Identifier: MIT
"""Debian's libvirt for rig.service, with systemd-machined, which puts its VMs in machine.slice."""
import re
import subprocess
from pathlib import Path

import pytest

from rig import linux_guest, service

DRIVER = Path("/usr/lib/x86_64-linux-gnu/libvirt/connection-driver/libvirt_driver_qemu.so")
TCG = Path("/usr/lib/x86_64-linux-gnu/qemu/accel-tcg-x86_64.so")  # libvirt probes it too
HOST_FILES = [DRIVER, TCG, Path("/usr/sbin/libvirtd"), Path("/usr/bin/virsh"),
              Path("/usr/bin/dbus-daemon"), service.SYSTEMD / "systemd-machined",
              Path("/usr/share/libvirt/cpu_map"), service.SYSTEMD / "system/machine.slice",
              Path("/usr/share/dbus-1/system-services/org.freedesktop.machine1.service"),
              Path("/usr/share/dbus-1/system-services/org.freedesktop.systemd1.service")]

# The packages' own units and settings need users and security modules that the rig lacks.
FILES = {
    "etc/libvirt/qemu.conf": """
security_driver = "none"
namespaces = []
stdio_handler = "file"
user = "root"
group = "root"
""",
    "etc/libvirt/libvirtd.conf": 'auth_unix_ro = "none"\nauth_unix_rw = "none"\n',
    "etc/dbus.conf": """<busconfig>
  <type>system</type> <auth>EXTERNAL</auth> <listen>systemd:</listen>
  <servicehelper>/bin/false</servicehelper> <standard_system_servicedirs/>
  <policy context="default">
    <allow user="*"/> <allow own="*"/> <allow send_destination="*"/> <allow receive_sender="*"/>
  </policy>
</busconfig>
""",
    "etc/systemd/system/dbus.socket": "[Socket]\nListenStream=/run/dbus/system_bus_socket\n",
    "etc/systemd/system/dbus.service": """[Unit]
Requires=dbus.socket
[Service]
ExecStart=/usr/bin/dbus-daemon --config-file=/etc/dbus.conf --nofork --systemd-activation
""",
    "etc/systemd/system/systemd-machined.service": """[Service]
BusName=org.freedesktop.machine1
ExecStart=/lib/systemd/systemd-machined
""",
    "etc/systemd/system/libvirtd.service": "[Service]\nType=notify\nExecStart=/usr/sbin/libvirtd\n",
}

# `create NAME` boots the domain in NAME.xml, and `use_guest NAME` points `in_guest` at it.
SHELL = service.BOOT + linux_guest.SHELL + """
ln -s /run /var/run
echo libvirt-qemu:x:64055:64055::/:/bin/false >>/etc/passwd
echo libvirt-qemu:x:64055: >>/etc/group
systemctl start dbus
systemctl start systemd-machined
systemctl start libvirtd || { journalctl --no-pager | tail -40; exit 1; }
use_guest() { exec 3<>/tmp/$1.in 4<>/tmp/$1.out; }
create() {
    mkfifo /tmp/$1.in /tmp/$1.out
    virsh create $1.xml || { journalctl --no-pager | tail -40; exit 1; }
    use_guest $1
    await_guest
}
"""


def domain(name, uuid, vcpus="<vcpu>1</vcpu>", topology=""):
    return f"""<domain type="kvm">
  <name>{name}</name> <uuid>{uuid}</uuid> <memory unit="MiB">256</memory> {vcpus}
  <os>
    <type arch="x86_64" machine="pc">hvm</type>
    <loader type="rom">{linux_guest.SMP_FIRMWARE}</loader>
    <kernel>/boot/vmlinux</kernel> <initrd>/work/guest.cpio</initrd>
    <cmdline>console=ttyS0 panic=-1 quiet cryptomgr.notests</cmdline>
  </os>
  <features> <acpi/> <smm state="off"/> </features>
  <cpu mode="host-passthrough" check="none">{topology}</cpu>
  <on_reboot>destroy</on_reboot>
  <devices>
    <emulator>/usr/bin/qemu-system-x86_64</emulator>
    <serial type="pipe"> <source path="/tmp/{name}"/> </serial>
    <controller type="usb" model="none"/> <memballoon model="none"/>
  </devices>
</domain>
"""


def run(script, folder, domains, **options):
    """`domains` maps each name to its XML."""
    for path in HOST_FILES:
        if not path.exists():
            pytest.skip(f"{path} is not installed")
    root = folder / "root"
    service.install(root)
    for name, text in FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    # The rig brings the libraries of programs, but not those of a plug-in.
    libraries = re.findall(r"=> (/\S+)", subprocess.check_output(["ldd", DRIVER], text=True))
    guest = linux_guest.rig_options()
    guest["copy"] = [*guest["copy"], linux_guest.SMP_FIRMWARE, *HOST_FILES, *libraries]
    guest["files"].update({f"{name}.xml": text for name, text in domains.items()})
    return service.run(SHELL + script, folder, root, memory=2048, **guest, **options)
