# SPDX-License-Identifier: MIT
"""Makes perf.data files, and reads what perf says of them, with none of ptwho's code."""
import collections
import re
import shutil
import struct
import subprocess

import pytest

import made

LOST, COMM, EXIT, FORK, AUX, ITRACE_START, SWITCH, SWITCH_CPU_WIDE = 2, 3, 4, 7, 11, 12, 14, 15
ATTR, INFO, AUXTRACE, COMPRESSED, COMPRESSED2 = 64, 70, 71, 81, 83
OUT = EXEC = 1 << 13
PMU = 8
SAMPLE_TID_TIME_CPU, SAMPLE_AUX = 0x86, 1 << 20
SAMPLE_ID_ALL, USE_CLOCKID = 1 << 18, 1 << 25
ZERO = 10**9


def perf(*args):
    if not shutil.which("perf"):
        pytest.skip("perf is not installed; run make deps")
    done = subprocess.run(["perf", *map(str, args)], capture_output=True, text=True,
                          errors="replace", timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def switches(path):
    """(CPU, ns, leaving tid, next tid), by perf's reading of the file."""
    text = perf("script", "-i", path, "--no-itrace", "--ns", "--show-switch-events",
                "-F", "tid,cpu,time")
    found = re.findall(r"(\d+) \[(\d+)\] +(\d+)\.(\d{9}): PERF_RECORD_SWITCH_CPU_WIDE OUT"
                       r".*next pid/tid: +-?\d+/(-?\d+)", text)
    return [(int(cpu), int(s + ns), int(last), int(to)) for last, cpu, s, ns, to in found]


def run_times(path, start=0, cpus=None):
    """For each tid, its ns from one switch to the next, after `start`."""
    times, since = collections.Counter(), {}
    for cpu, time, _, following in switches(path):
        if cpu in since and (cpus is None or cpu in cpus):
            times[since[cpu][0]] += max(time, start) - max(since[cpu][1], start)
        since[cpu] = following, time
    return times


def event(kind, body=b"", misc=0):
    body += bytes(-len(body) % 8)
    return struct.pack("<IHH", kind, misc, 8 + len(body)) + body


def as_file(pipe):
    """The same recording in the file form: its events' attributes move into the header."""
    at, attrs, ids = 16, [], b""
    while (header := struct.unpack_from("<IHH", pipe, at))[0] == ATTR:
        (size,) = struct.unpack_from("<I", pipe, at + 12)
        own = pipe[at + 8 + size:at + header[2]]
        attrs.append(pipe[at + 8:at + 8 + size] + struct.pack("<QQ", 104 + len(ids), len(own)))
        ids += own
        at += header[2]
    table = b"".join(attrs)
    return struct.pack("<8s8Q32x", b"PERFILE2", 104, len(attrs[0]), 104 + len(ids), len(table),
                       104 + len(ids) + len(table), len(pipe) - at, 0, 0) + ids + table + pipe[at:]


def compress(events, kind, piece):
    """As records of `piece` compressed bytes each, which the events straddle."""
    packed = made._through(made._zstd.ZSTD_compress2, made._compressor, source=events,
                           room=2 * len(events) + 512)
    parts = [packed[at:at + piece] for at in range(0, len(packed), piece)]
    if kind == COMPRESSED2:
        return b"".join(event(kind, struct.pack("<Q", len(part)) + part) for part in parts)
    return b"".join(struct.pack("<IHH", kind, 0, 8 + len(part)) + part for part in parts)


class Perf:
    """Plays `perf record -e intel_pt/cyc/` on CPU 0 of a 1 GHz host. Times are from ZERO."""

    def __init__(self, task=-1, snapshot=False, trace_type=1, fields=0, flags=0, wide=True):
        self.attr = struct.pack("<IIQQQQQ64x", PMU, 112, 0x403, 1, SAMPLE_TID_TIME_CPU | fields, 0,
                                SAMPLE_ID_ALL | flags)
        self.info = event(INFO, struct.pack(
            "<18Q", trace_type, PMU, 0, 1, 0, 1, 0x400, 0x800, 3 if wide else 2, snapshot, 1,
            0x200, 0x3c000, 0, 0, 2, made.RATIO, 0))
        self.task, self.sideband, self.traces = task, b"", b""
        self.running, self.stream, self.time, self.offset = (0, 0), b"", 0, 0

    def add(self, kind, time, body=b"", misc=0):
        """A time of None is for what perf found in /proc."""
        sample = struct.pack("<iiQQ", *self.running, 0 if time is None else ZERO + time, 0)
        self.sideband += event(kind, body + bytes(-len(body) % 8) + sample, misc)

    def name(self, time, pid, comm, tid=None, misc=0):
        self.add(COMM, time, struct.pack("<ii", pid, tid or pid) + comm.encode() + b"\0", misc)

    def fork(self, time, pid, parent, tid=None, kind=FORK):
        self.add(kind, time, struct.pack("<iiiiQ", pid, parent, tid or pid, parent, 0))

    def start(self, time, pid, root):
        self.running = pid, pid
        self.add(ITRACE_START, time, struct.pack("<ii", pid, pid))
        self.sync(time, root)

    def sync(self, time, root):
        self.stream += made.psb(made.tsc(ZERO + time), made.pip(root), made.cbr(made.RATIO))
        self.time = time

    def put(self, time, packets):
        self.stream += made.cyc(time - self.time) + packets
        self.time = time

    def run(self, time, pid, root=None, tid=None):
        """A switch. The root is loaded 10 ticks later."""
        last, following = self.running, (pid, tid or pid)
        self.add(SWITCH_CPU_WIDE, time, struct.pack("<ii", *following), OUT)
        self.running = following
        self.add(SWITCH_CPU_WIDE, time + 20, struct.pack("<ii", *last))
        if root:
            self.put(time + 10, made.pip(root))

    def halt(self, time, flags=0):
        self.add(AUX, time, struct.pack("<QQQ", 0, self.offset + len(self.stream), flags))

    def copy(self, data, offset):
        data += bytes(-len(data) % 8)
        self.traces += event(AUXTRACE, struct.pack("<QQQIiiI", len(data), offset, ZERO, 0,
                                                   self.task, 0, 0)) + data

    def flush(self):
        self.copy(self.stream, self.offset)
        self.offset, self.stream = self.offset + len(self.stream), b""

    def finish(self, time):
        self.halt(time)
        self.flush()
        return self

    def pipe(self):
        return (b"PERFILE2" + struct.pack("<Q", 16) + event(ATTR, self.attr) + self.info +
                self.sideband + self.traces)

    def file(self, finished=True):
        data = self.info + self.traces + self.sideband
        return struct.pack("<8s8Q32x", b"PERFILE2", 104, 128, 104, 128, 232, len(data) * finished,
                           0, 0) + self.attr + bytes(16) + data
