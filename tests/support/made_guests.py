# SPDX-License-Identifier: MIT
"""For made.py's captures: VMs, and an agent's stream as docs/guests.md describes it."""
import struct
import zlib

from made import VCPU

WAKE, MIGRATE = 0x402, 0x403
VM_EXIT, VCPU_STATE, VM = range(0x503, 0x506)
SPACE, SPACE_END, FORGET, HORIZON = range(0x601, 0x605)
IMAGE, GUEST_SWITCH, GUEST_CGROUP = 0x605, 0x607, 0x608
UNKNOWN, ESTIMATED = 1, 2
NESTED, LONG_MODE = 1, 2
GREETING = b"\0\0ptwho agent 1\n"


def space(root, pid, comm, vm=0, user_root=0):
    return struct.pack("<QQQQQiI16s", vm, root, pid, user_root, 0, pid, 0, comm.encode())


def thread(root, pid, comm, tid=None):
    """Of the process that space() names. Without a root, it is a kernel thread."""
    return struct.pack("<iiQQQQ16sIi", pid, pid if tid is None else tid, 0, 0, root,
                       pid if root else 0, comm.encode(), not root, 0)


def guest_switch(vm, who, cgroup=0, flags=0, apic_id=0):
    return struct.pack("<Q", vm) + who + struct.pack("<IIII", apic_id, cgroup, flags, 0)


def guest_cgroup(vm, number, path):
    return struct.pack("<QII", vm, number, 0) + path.encode() + b"\0"


def message(kind, tsc, payload):
    body = struct.pack("<HHQ", kind, len(payload), tsc) + payload
    return struct.pack("<I", zlib.crc32(body)) + body


def messages(stream):
    """(type, payload) for each message of an agent's file."""
    assert stream.startswith(GREETING)
    at = len(GREETING)
    while at < len(stream):
        kind, size = struct.unpack_from("<HH", stream, at + 4)
        yield kind, stream[at + 16:at + 16 + size]
        at += 16 + size


def clock_message(tsc):
    return message(1, tsc, bytes(8))


class Vm:
    """One vCPU, run by `thread`. Its id is the thread's pid."""

    def __init__(self, host, thread, name, flags=LONG_MODE, offset=0, ratio=1, shadow=False):
        self.host, self.thread, self.vmcs = host, thread, thread.pid << 20
        self.offset, self.ratio, self.exits = offset, ratio, 0
        host.add(VM, -1, struct.pack("<QiI64s", thread.pid, thread.pid, shadow, name.encode()))
        self.state(-1, flags=flags)

    def state(self, time, offset=None, vmcs=None, flags=LONG_MODE):
        self.offset, pid = offset or self.offset, self.thread.pid
        self.host.add(VCPU, time, struct.pack(
            "<QQqQiiII16s", vmcs or self.vmcs, pid, self.offset, int(self.ratio * 2**48), pid, pid,
            0, flags, self.thread.comm.encode()))

    def tsc(self, time):
        return int((self.host.zero + time) * self.ratio) + self.offset

    def run(self, start, end, root, reason, cpu=0, dropped=0):
        """Enters the guest and leaves it."""
        self.exits += 1 + dropped
        self.host.enter(start, self.vmcs, root, cpu)
        self.host.load(end, self.thread.root, cpu)
        self.host.add(VM_EXIT, end + 1, struct.pack(
            "<QQIIIIII", self.thread.pid, self.host.zero + start + 1, 0, reason, self.exits,
            dropped, 0, 0), cpu, self.thread.ids)

    def queue(self, time, cpu=0, kind=WAKE):
        self.host.add(kind, time, struct.pack("<QII", self.thread.ids, cpu, 0), cpu)
