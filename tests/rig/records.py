# SPDX-License-Identifier: MIT
"""A capture's records, read without ptwho's own reader, and the rules that their order keeps."""
import bisect
import struct
from collections import defaultdict
from types import SimpleNamespace

import made
from rig import truth

THREAD = ("iiQQQQ16sIi", "pid tid born process_born root space_id comm flags parent_pid")
VCPU = ("QQqQiiII16s", "vmcs vm_id tsc_offset tsc_ratio vm_pid tid vcpu flags vmm_comm")
LAYOUTS = {
    0x0001: ("host", "IIq64s64s", "flags tsc_khz realtime_offset name kernel"),
    0x0002: ("cpu", "QQQ", "rtit_ctl ring_bytes tick_ns"),
    0x0003: ("trace", "", ""),
    0x0004: ("clock", "QqI", "tsc realtime_offset clock_kind"),
    0x0005: ("gap", "I", "cause"),
    0x0006: ("lost", "QQ", "since count"),
    0x0007: ("end", "", ""),
    0x0201: ("thread", *THREAD),
    0x0202: ("fork", *THREAD),
    0x0203: ("exec_begin", *THREAD),
    0x0204: ("exec", THREAD[0] + "i", THREAD[1] + " old_tid"),
    0x0205: ("exit", *THREAD),
    0x0206: ("rename", *THREAD),
    0x0207: ("space_end", "QQ", "root space_id"),
    0x0208: ("kernel_space", "QQ16s", "root space_id comm"),
    0x0401: ("switch", THREAD[0] + "I", THREAD[1] + " leave"),
    0x0501: ("vcpu", *VCPU),
    0x0502: ("vcpu_end", *VCPU),
}
NO_CPU = 0xffffffff
START, TICK, STOP = range(3)
PREEMPTED, BLOCKED, DEAD = range(3)
HOST_PTI, HOST_SIDEBAND, HOST_KVM = 1, 2, 4
THREAD_RUNNING = 4
PSB = b"\x02\x82" * 8


def _decoded(record):
    kind, layout, names = LAYOUTS.get(record.type, ("other", "", ""))
    values = [value.rstrip(b"\0").decode() if isinstance(value, bytes) else value
              for value in struct.unpack_from("<" + layout, record.payload)]
    return SimpleNamespace(kind=kind, number=record.type, cpu=record.cpu, time=record.time,
                           running_tid=record.ids >> 32, payload=record.payload,
                           **dict(zip(names.split(), values)))


class Capture:
    def __init__(self, path):
        self.records = [_decoded(record) for _, records in made.chunks(path.read_bytes())
                        for record in records]

    def of(self, *kinds, **fields):
        """The records of these kinds whose fields have these values, oldest first."""
        return sorted((record for record in self.records if record.kind in kinds and
                       all(getattr(record, name) == value for name, value in fields.items())),
                      key=lambda record: record.time)

    def stream(self, cpu):
        return [record for record in self.records
                if record.cpu == cpu and record.kind in ("cpu", "trace", "gap", "clock")]

    def check_order(self):
        """Holds the file to the rules of user/record/sink.h."""
        kinds = [record.kind for record in self.records]
        assert (kinds[0], kinds[-1]) == ("host", "end")
        assert kinds.count("end") == 1
        for cpu in {record.cpu for record in self.of("clock")}:
            first, second, *_ = self.stream(cpu)
            assert (first.kind, second.kind) == ("cpu", "clock")
        newest_clock = 0
        for record in self.records:
            if record.kind == "clock":
                newest_clock = max(newest_clock, record.time)
            elif record.number > 0xff:
                assert record.time >= newest_clock, record

    def check_switches(self, cpu):
        """Who runs is known from the CPU's first clock on, and each switch starts from them."""
        changes = self.of("switch", "thread", "exec", cpu=cpu)
        assert changes[0].time <= self.of("clock", cpu=cpu)[0].time
        for before, after in zip(changes, changes[1:]):
            assert after.kind == "exec" or after.running_tid == before.tid, (before, after)

    def contexts(self, truth_text):
        """The simulator's log within the trace, as (monotonic time, guest, vmcs, cr3)."""
        clocks = defaultdict(list)
        for clock in self.of("clock"):
            clocks[clock.cpu].append(clock)
        for line in truth.parse(truth_text, "context"):
            ticks = clocks[line.cpu]
            index = bisect.bisect(ticks, line.tsc, key=lambda clock: clock.tsc)
            if 0 < index < len(ticks) and ticks[index - 1].clock_kind != STOP:
                a, b = ticks[index - 1:index + 1]
                time = a.time + (line.tsc - a.tsc) * (b.time - a.time) // (b.tsc - a.tsc)
                yield time, line.nr, line.vmcs, line.cr3

    def check_owners(self, truth_text):
        """Each CR3 and VMCS that the simulated CPU used had a living owner. Returns the VMCSs."""
        lives = defaultdict(list)
        for record in self.of("thread", "fork", "exec_begin", "kernel_space", "space_end", "vcpu",
                              "vcpu_end"):
            lives[record.vmcs if "vcpu" in record.kind else record.root].append(record)
        pti_bit = 0x1000 if self.records[0].flags & HOST_PTI else 0
        used, count = set(), 0
        for count, (time, guest, vmcs, cr3) in enumerate(self.contexts(truth_text), 1):
            page = vmcs if guest else cr3 & ~pti_bit
            history = [record.kind for record in lives[page] if record.time <= time]
            assert history and not history[-1].endswith("_end"), (hex(page), time, history)
            used.add(vmcs)
        assert count > 10
        return used - {0}
