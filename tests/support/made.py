# SPDX-License-Identifier: MIT
"""Makes and takes apart captures and PT by docs/capture-format.md, with none of ptwho's code."""
import ctypes
import struct
import zlib
from typing import NamedTuple

import made_columns

HOST, CPU, TRACE, CLOCK, GAP, SIDEBAND_LOST, END = range(1, 8)
THREAD, FORK, EXEC_BEGIN, EXEC, EXIT, RENAME, SPACE_END = range(0x201, 0x208)
SWITCH, VCPU, VCPU_END = 0x401, 0x501, 0x502
START, TICK, STOP = range(3)
RING_FULL = 2
NO_CPU = 0xffffffff
CONTEXT_MODE = 0x50f  # TraceEn, CYCEn, OS, User, ToPA, TSCEn
RATIO = 16  # non-turbo and CBR alike, so that a cycle is a TSC tick

RECORD = struct.Struct("<IHHIIQQ")
CHUNK = struct.Struct("<4sIIIQQQI")
CHUNK_MAGIC = b"\xf7PWc"
COLUMNS = 1  # the kind of chunk

_zstd = ctypes.CDLL("libzstd.so.1")
_zstd.ZSTD_createCCtx.restype = ctypes.c_void_p
_zstd.ZSTD_compress2.restype = _zstd.ZSTD_decompress.restype = ctypes.c_size_t
_compressor = ctypes.c_void_p(_zstd.ZSTD_createCCtx())
_zstd.ZSTD_CCtx_setParameter(_compressor, 201, 1)  # ZSTD_c_checksumFlag


def _through(function, *arguments, source, room):
    out = ctypes.create_string_buffer(room)
    size = function(*arguments, out, ctypes.c_size_t(room), source, ctypes.c_size_t(len(source)))
    assert size <= room
    return out.raw[:size]


def with_crc(header):
    return header + struct.pack("<I", zlib.crc32(header))


class Record(NamedTuple):
    type: int
    cpu: int = NO_CPU
    time: int = 0
    payload: bytes = b""
    ids: int = 0  # pid | tid << 32, or a trace record's offset
    version: int = 0

    def pack(self):
        size = len(self.payload)
        return (RECORD.pack(size, self.type, self.version, self.cpu, 0, self.time, self.ids) +
                self.payload + bytes(-size % 8))


def file_header(version=1):
    return with_crc(b"PTWHO\r\n\x1a" + struct.pack("<I", version))


def chunk_of(body, plain_bytes, sequence=0, kind=0, times=(0,), stands_alone=False):
    stored = _through(_zstd.ZSTD_compress2, _compressor, source=body, room=2 * len(body) + 512)
    return with_crc(CHUNK.pack(CHUNK_MAGIC, kind, len(stored), plain_bytes, sequence, min(times),
                               max(times), stands_alone)) + stored


def chunk(records, sequence=0, kind=0, stands_alone=False):
    plain = b"".join(record.pack() for record in records)
    times = [record.time for record in records if record.time and record.type > CPU] or [0]
    return chunk_of(plain, len(plain), sequence, kind, times, stands_alone)


def pack(records, per_chunk=1000):
    """A file. As ptwho does, it restates the host and the CPUs in each chunk."""
    groups, stated = [], {}
    for record in records:
        if record.type == HOST:
            groups.append((True, []))
        elif len(groups[-1][1]) >= per_chunk + len(stated):
            groups.append((False, list(stated.values())))
        if record.type <= CPU:
            stated[record.cpu] = record
        groups[-1][1].append(record)
    return file_header() + b"".join(chunk(group, nth, stands_alone=alone)
                                    for nth, (alone, group) in enumerate(groups))


def bodies(data):
    """(offset in the file, kind, size of the records, body without zstd) for each chunk."""
    assert data[:16] in (file_header(1), file_header(2))
    at = 16
    while at < len(data):
        _, kind, stored, size, *_ = CHUNK.unpack_from(data, at)
        body = at + CHUNK.size + 4
        assert data[at:body] == with_crc(data[at:body - 4])
        yield at, kind, size, _through(_zstd.ZSTD_decompress, source=data[body:body + stored],
                                       room=size)
        at = body + stored


def chunks(data):
    """(offset in the file, records) for each chunk."""
    for at, chunk_kind, size, body in bodies(data):
        plain = made_columns.join(body) if chunk_kind == COLUMNS else body
        assert len(plain) == size
        records, inside = [], 0
        while inside < size:
            length, kind, version, cpu, _, time, ids = RECORD.unpack_from(plain, inside)
            inside += RECORD.size
            records.append(Record(kind, cpu, time, plain[inside:inside + length], ids, version))
            inside += length + -length % 8
        yield at, records


OVF = b"\x02\xf3"
PSBEND = b"\x02\x23"


def pip(cr3, guest=False):
    return b"\x02\x43" + (cr3 >> 5 << 1 | guest).to_bytes(6, "little")


def vmcs(address):
    return b"\x02\xc8" + (address >> 12).to_bytes(5, "little")


def tsc(value):
    return b"\x19" + (value % 2**56).to_bytes(7, "little")


def tma(ctc, fast_counter=0):
    return struct.pack("<BBHBH", 2, 0x73, ctc, 0, fast_counter)


def mtc(payload):
    return bytes([0x59, payload % 256])


def cbr(ratio):
    return bytes([2, 3, ratio, 0])


def cyc(count):
    out, rest = [count % 32 << 3 | (count > 31) << 2 | 3], count >> 5
    while rest:
        out.append(rest % 128 << 1 | (rest > 127))
        rest >>= 7
    return bytes(out)


def wraps(count):
    """That many cycles, as a counter of 12 bits sends them."""
    return cyc(4095) * (count // 4095) + (cyc(count % 4095) if count % 4095 else b"")


def psb(*packets):
    return b"\x02\x82" * 8 + b"".join(packets) + PSBEND


class Thread(NamedTuple):
    pid: int
    comm: str
    root: int = 0
    tid: int = None
    born: int = 1

    @property
    def ids(self):
        return self.pid | (self.tid or self.pid) << 32

    def pack(self, running=False):
        space_id = self.root and self.root << 16 | self.pid + self.born
        return struct.pack("<QQQQQ16sIi", self.ids, self.born, self.born, self.root, space_id,
                           self.comm.encode(errors="surrogateescape"),
                           (not self.root) | running << 2, 1)


IDLE = Thread(0, "swapper/0")


class Recorder:
    """Plays a host whose TSC and CLOCK_MONOTONIC both count ns. Times are given from `zero`."""

    def __init__(self, zero=10**9, name="lab", pti=False, boot=1, date=1_772_000_000 * 10**9,
                 flags=0):
        self.zero, self.offset = zero, date - zero
        self.streams, self.threads = {}, {}
        self.records = [Record(HOST, time=zero - 1, payload=struct.pack(
            "<IIq64s64s48s32s16s", 0x16 | pti | flags, 10**6, self.offset, name.encode(), b"6.1",
            b"", b"made", bytes([boot])))]

    def add(self, kind, time, payload=b"", cpu=NO_CPU, ids=0):
        self.records.append(Record(kind, cpu, self.zero + time, payload, ids))

    def start(self, thread, cpu=0, time=0, root=None):
        """Declares a CPU, on which `thread` runs."""
        self.threads[cpu] = thread
        self.add(THREAD, time - 1, thread.pack(running=True), cpu)
        self.add(CPU, time, struct.pack("<QQQII48x", CONTEXT_MODE, 1 << 24, 10**7, 0, RATIO), cpu)
        self.streams[cpu] = {"offset": 0, "bytes": b"", "context": pip(root or thread.root)}
        self.tick(time, cpu, START)

    def put(self, time, packet, cpu=0):
        stream = self.streams[cpu]
        stream["bytes"] += cyc(time - stream["time"]) + packet
        stream["time"] = time

    def load(self, time, root, cpu=0):
        self.put(time, pip(root), cpu)
        self.streams[cpu]["context"] = pip(root)

    def enter(self, time, address, root, cpu=0):
        self.put(time, vmcs(address) + pip(root, guest=True), cpu)

    def switch(self, time, thread, cpu=0):
        self.add(SWITCH, time, thread.pack() + bytes(8), cpu, self.threads[cpu].ids)
        self.threads[cpu] = thread

    def run(self, time, thread, cpu=0):
        """A switch and its change of root, at once."""
        self.switch(time, thread, cpu)
        if thread.root:
            self.load(time, thread.root, cpu)

    def vcpu(self, time, address, thread, index=0, offset=0, ratio=1, kind=VCPU, nested=False):
        self.add(kind, time, struct.pack(
            "<QQqQiiII16s", address, thread.pid, offset, int(ratio * 2**48), thread.pid,
            thread.tid or thread.pid, index, nested, thread.comm.encode()))

    def flush(self, time, cpu=0):
        stream = self.streams[cpu]
        if stream["bytes"]:
            self.add(TRACE, time, stream["bytes"], cpu, stream["offset"])
        stream.update(offset=stream["offset"] + len(stream["bytes"]), bytes=b"")

    def tick(self, time, cpu=0, kind=TICK, gap=None):
        stream = self.streams[cpu]
        self.flush(time, cpu)
        if gap:
            self.add(GAP, time, struct.pack("<II", gap, 0), cpu)
        self.add(CLOCK, time, struct.pack("<QqII", self.zero + time, self.offset, kind, 0), cpu)
        stream.update(time=time, bytes=psb(tsc(self.zero + time), stream["context"], cbr(RATIO)))
        if kind == STOP:
            stream["bytes"] = b""

    def finish(self, time, kind=STOP, **options):
        """The file's bytes."""
        for cpu in self.streams:
            self.tick(time, cpu, kind)
        self.add(END, time)
        return pack(self.records, **options)
