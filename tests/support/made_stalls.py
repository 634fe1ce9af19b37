# SPDX-License-Identifier: MIT
"""A capture of 100 ms in which one vCPU stalls twice, for the tests of what draws it."""
import struct

import made
from made import IDLE, Recorder, Thread
from made_guests import SPACE, Vm, space

MS = 10**6
HOST_EXITS = 0x20
INTERRUPT, HLT, IO = 1, 12, 30
WEB = Thread(30, "qemu", 0x30000)
WORKER = WEB._replace(tid=33, comm="worker")
BACKUP = Thread(50, "<b>backup", 0x50000)


def stalling_capture():
    """On CPU 0, the vCPU runs nginx but for these times. The VMM's worker has CPU 1 until 25 ms.

    10 to 40 ms: BACKUP has its CPU.  50 to 70 ms: it is halted.  80 to 85 ms: the VMM does I/O.
    """
    host = Recorder()
    first = host.records[0]
    host.records[0] = first._replace(
        payload=bytes([first.payload[0] | HOST_EXITS]) + first.payload[1:])
    host.start(WEB, cpu=0)
    host.start(WORKER, cpu=1)
    web = Vm(host, WEB, "web01")
    host.add(SPACE, -1, space(0x100000, 7, "nginx", vm=WEB.pid))
    web.run(10, 10 * MS - 1, 0x100000, INTERRUPT)
    host.run(10 * MS + 10, BACKUP)
    host.run(25 * MS, IDLE, cpu=1)
    host.run(40 * MS - 10, WEB)
    web.run(40 * MS - 1, 50 * MS - 10, 0x100000, HLT)
    host.add(made.SWITCH, 50 * MS, IDLE.pack() + struct.pack("<II", 1, 0), 0, WEB.ids)
    host.threads[0] = IDLE
    web.queue(70 * MS)
    host.run(70 * MS + 10, WEB)
    web.run(70 * MS + 20, 80 * MS - 1, 0x100000, IO)
    web.run(85 * MS - 1, 100 * MS - 10, 0x100000, HLT)
    return host.finish(100 * MS)
