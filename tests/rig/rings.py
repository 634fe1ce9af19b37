# SPDX-License-Identifier: MIT
"""Runs `ringsteps` scenarios, and holds their records against libipt and the simulator's log."""
import bisect
import collections
import ctypes
import re
import statistics
import struct
from dataclasses import dataclass

import pytest

from harness import ROOT
from rig import rig


def _constants():
    """The headers' flags and enumerators, without their PTWHO_."""
    text = "".join((ROOT / "include/ptwho" / name).read_text() for name in ("uapi.h", "record.h"))
    text = re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)
    found = {name: 1 << int(bit)
             for name, bit in re.findall(r"#define PTWHO_(\w+)\s+\(1u << (\d+)\)\s*$", text, re.M)}
    for body in re.findall(r"enum \w+ {(.*?)}", text, re.DOTALL):
        for index, (name, value) in enumerate(re.findall(r"PTWHO_(\w+)(?: = (\w+))?", body)):
            found[name] = int(value, 0) if value else index
    return type("Abi", (), found)


ABI = _constants()
KIB, MIB, MS = 1 << 10, 1 << 20, 10**6
START, STOP = ABI.CLOCK_START, ABI.CLOCK_STOP
SMALL = f"pin:0 ring:{64 * KIB} tick:{MS}"
MEDIUM = f"pin:0 ring:{MIB} tick:{2 * MS}"
# The period is in step with no timer of the kernel. A tick may take 2% of it to read the clock.
ODD_TICK, IN_PHASE = "tick:23456789", pytest.approx(0, abs=0.02)
CPU1 = "/sys/devices/system/cpu/cpu1/online"
OFFLINE, ONLINE = f"'sh:echo 0 >{CPU1}'", f"'sh:echo 1 >{CPU1}'"
# For a test's `kernel` parameter: the ordinary one, and the two that check the module.
KERNELS = ["6.1", *(pytest.param(name, marks=pytest.mark.slow) for name in ("rt", "debug"))]
# How many times as long a kernel takes over a system call, and so over a given amount of trace.
SLOWNESS = {"debug": 8}

PSB = b"\x02\x82" * 8
PACKET_NAMES = ("invalid unknown pad psb psbend fup tip tip.pge tip.pgd tnt8 tnt64 mode pip vmcs "
                "cbr tsc tma mtc cyc stop ovf mnt exstop mwait pwre pwrx ptw").split()
PACKET_BYTES = 24
END_OF_STREAM = -7

Packet = collections.namedtuple("Packet", "name value flag")


def tracing(text):
    """From the output of `ptmodel status`."""
    return [int(flag) for flag in re.findall(r"trace_en=(\d)", text)]


def packets(data):
    """Decodes with libipt. Returns the packets, and how many bytes of a cut one are left."""
    libipt = ctypes.CDLL("libipt.so.2")
    libipt.pt_pkt_alloc_decoder.restype = ctypes.c_void_p
    buffer = ctypes.create_string_buffer(data)
    packet = ctypes.create_string_buffer(PACKET_BYTES)
    begin = ctypes.addressof(buffer)
    decoder = ctypes.c_void_p(
        libipt.pt_pkt_alloc_decoder(struct.pack("3Q", 24, begin, begin + len(data))))
    libipt.pt_pkt_sync_set(decoder, ctypes.c_uint64(0))
    found, left = [], len(data)
    while (size := libipt.pt_pkt_next(decoder, packet, ctypes.c_size_t(PACKET_BYTES))) > 0:
        kind, value, flag = struct.unpack_from("I4xQI", packet)
        found.append(Packet(PACKET_NAMES[kind], value, flag & 1))
        left -= size
    libipt.pt_pkt_free_decoder(decoder)
    assert size == END_OF_STREAM, f"libipt error {size}, {left} bytes before the end"
    return found, left


@dataclass
class Tick:
    data: bytes
    gap: int
    kind: int
    tsc: int
    time: int


class Stream:
    """One CPU's records, which must come in the order that the ABI promises."""

    def __init__(self, payload):
        self.ctl, self.ring_bytes, self.tick_ns = struct.unpack_from("3Q", payload)
        self.ticks, self._data, self._gap, self._offset = [], b"", 0, None

    def add(self, kind, time, offset, payload):
        if kind == ABI.RECORD_TRACE:
            assert not self._gap and self._offset in (None, offset)
            self._data += payload
            self._offset = offset + len(payload)
        elif kind == ABI.RECORD_GAP:
            assert not self._gap
            self._gap, = struct.unpack_from("I", payload)
        else:
            assert kind == ABI.RECORD_CLOCK
            tsc, _, clock = struct.unpack_from("QqI", payload)
            self.ticks.append(Tick(self._data, self._gap, clock, tsc, time))
            self._data, self._gap = b"", 0

    @property
    def size(self):
        return sum(len(tick.data) for tick in self.ticks)

    @property
    def gaps(self):
        return {tick.gap for tick in self.ticks} - {0}

    @property
    def edges(self):
        """The kinds of its clock records, but for the ticks."""
        return [tick.kind for tick in self.ticks if tick.kind != ABI.CLOCK_TICK]

    @property
    def phases(self):
        """From each start on: how far into a period of CLOCK_MONOTONIC the ticks mostly come."""
        stretches = []
        for tick in self.ticks:
            if tick.kind == START:
                stretches.append([])
            elif tick.kind != STOP:
                stretches[-1].append(tick.time % self.tick_ns / self.tick_ns)
        return [statistics.median(stretch) for stretch in stretches]

    def count_packets(self):
        return collections.Counter(packet.name for tick in self.ticks if tick.data
                                   for packet in packets(tick.data)[0])


def parse(data):
    streams, at = {}, 0
    while at < len(data):
        size, kind, cpu, time, offset = struct.unpack_from("IH2xI4xQQ", data, at)
        payload, at = data[at + 32:at + 32 + size], at + 32 + size
        assert len(payload) == size
        if kind == ABI.RECORD_CPU:
            assert cpu not in streams
            streams[cpu] = Stream(payload)
        else:
            streams[cpu].add(kind, time, offset, payload)
    return streams


def _merged(items):
    return [item for index, item in enumerate(items) if not index or item != items[index - 1]]


class Run:
    """One boot. Each scenario is a name and the steps to run; a step's `@` stands for out/NAME.

    The steps that make system calls last longer on a slow kernel, so as to yield as much trace.
    """

    def __init__(self, folder, scenarios, *, before="", after="", **options):
        self.slowness = SLOWNESS.get(options.get("kernel"), 1)
        options.setdefault("timeout", 300 * self.slowness)
        lines = [f"ringsteps to:@ {self._paced(steps)} >@.json 2>@.err"
                 .replace("@", f"out/{name}") for name, steps in scenarios.items()]
        script = "\n".join([before, "modprobe ptwho", *lines, after, "rmmod ptwho"])
        self.result = rig.run(script, folder, **options)
        self.text = self.result.text
        self._truth = collections.defaultdict(list)
        for cpu, tsc, guest, cr3 in re.findall(
                r"^context cpu=(\d+) tsc=(\d+) nr=(\d) vmcs=\w+ cr3=(\w+)", self.text("truth.log"),
                re.M):
            self._truth[int(cpu)].append((int(tsc), int(cr3, 0), int(guest)))
        # The reset at the end of S3 is logged at TSC 0.
        for log in self._truth.values():
            log.sort(key=lambda entry: entry[0])

    def _paced(self, steps):
        return re.sub(r"\b(work|stall|snapshot):(\d+)",
                      lambda step: f"{step[1]}:{int(step[2]) * self.slowness}", steps)

    def answers(self, name):
        return {line["step"]: line for line in self.result.json_lines(f"{name}.json")}

    def streams(self, name):
        return parse((self.result.out / name).read_bytes())

    def _contexts(self, cpu, start, end):
        log = self._truth[cpu]
        first, last = bisect.bisect(log, (start,)) - 1, bisect.bisect(log, (end,))
        return _merged([entry[1:] for entry in log[first:last]])

    def _check_tick(self, cpu, last, tick, contexts):
        assert last.tsc < tick.tsc and last.time < tick.time
        if not tick.data:
            assert tick.gap, "a tick without bytes must say why"
            return
        assert tick.data.startswith(PSB)
        found, left = packets(tick.data)
        assert not left or tick.gap
        assert last.tsc < next(p.value for p in found if p.name == "tsc") < tick.tsc
        if contexts and not any(packet.name == "ovf" for packet in found):
            traced = _merged([(p.value, p.flag) for p in found if p.name == "pip"])
            truth = self._contexts(cpu, last.tsc, tick.tsc)
            assert traced == (truth[:len(traced)] if tick.gap else truth)

    def verified(self, name, contexts=True):
        """The streams, once every tick's bytes are known to be what ran in that very tick."""
        assert self.text(f"{name.split('.')[0]}.err") == ""
        streams = self.streams(name)
        assert streams, self.answers(name)
        for cpu, stream in streams.items():
            assert stream.ticks[0].kind == ABI.CLOCK_START and not stream.ticks[0].data
            for last, tick in zip(stream.ticks, stream.ticks[1:]):
                assert (last.kind == ABI.CLOCK_STOP) == (tick.kind == ABI.CLOCK_START)
                if tick.kind == ABI.CLOCK_START:
                    assert tick.gap == ABI.GAP_OFFLINE and not tick.data
                else:
                    self._check_tick(cpu, last, tick, contexts)
        return streams

    def refusal(self, name):
        start = self.answers(name)["start"]
        return start["errno"], start["reason"], start["option"], start["cpu"]
