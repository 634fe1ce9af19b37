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
SAMPLE, MMAP = 9, 1
ATTR, TRACING_DATA, ID_INDEX, INFO, AUXTRACE, COMPRESSED, COMPRESSED2 = 64, 66, 69, 70, 71, 81, 83
OUT = EXEC = 1 << 13
PREEMPTED = 1 << 14
PMU = 8
SAMPLE_TID_TIME_CPU, SAMPLE_AUX = 0x86, 1 << 20
SAMPLE_RAW, SAMPLE_IDENTIFIER = 1 << 10, 1 << 16
EXCLUDE_USER, EXCLUDE_KERNEL, SAMPLE_ID_ALL, USE_CLOCKID = 1 << 4, 1 << 5, 1 << 18, 1 << 25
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
    """Plays `perf record -e intel_pt/cyc/` on CPU 0. Times are in ticks from ZERO."""

    event_id = b""

    def __init__(self, task=-1, snapshot=False, trace_type=1, fields=0, flags=0, wide=True,
                 tick_ns=1):
        self.tick_ns = tick_ns
        self.attr = struct.pack("<IIQQQQQ64x", PMU, 112, 0x403, 1, SAMPLE_TID_TIME_CPU | fields, 0,
                                SAMPLE_ID_ALL | flags)
        self.info = event(INFO, struct.pack(
            "<18Q", trace_type, PMU, 0, tick_ns, 0, 1, 0x400, 0x800, 3 if wide else 2, snapshot,
            1, 0x200, 0x3c000, 0, 0, 2, made.RATIO, 0))
        self.task, self.sideband, self.traces = task, b"", b""
        self.running, self.stream, self.time, self.offset = (0, 0), b"", 0, 0
        self.halted = 0  # the offset at the last halt

    def ns(self, time):
        return (ZERO + time) * self.tick_ns

    def add(self, kind, time, body=b"", misc=0):
        """A time of None is for what perf found in /proc."""
        sample = struct.pack("<iiQQ", *self.running, 0 if time is None else self.ns(time), 0)
        self.sideband += event(kind, body + bytes(-len(body) % 8) + sample + self.event_id, misc)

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

    def run(self, time, pid, root=None, tid=None, preempts=False):
        """A switch. The root is loaded 10 ticks later."""
        last, following = self.running, (pid, tid or pid)
        self.add(SWITCH_CPU_WIDE, time, struct.pack("<ii", *following), OUT | PREEMPTED * preempts)
        self.running = following
        self.add(SWITCH_CPU_WIDE, time + 20, struct.pack("<ii", *last))
        if root:
            self.put(time + 10, made.pip(root))

    def halt(self, time, flags=0):
        start, self.halted = self.halted, self.offset + len(self.stream)
        self.add(AUX, time, struct.pack("<QQQ", start, self.halted - start, flags))

    def copy(self, data, offset):
        data += bytes(-len(data) % 8)
        self.traces += event(AUXTRACE, struct.pack("<QQQIiiI", len(data), offset, ZERO + self.time,
                                                   0, self.task, 0, 0)) + data

    def flush(self):
        self.copy(self.stream, self.offset)
        self.offset, self.stream = self.offset + len(self.stream), b""

    def finish(self, time):
        self.halt(time)
        self.flush()
        return self

    def rotate(self):
        """Ends a file as --switch-output does: trace that was not flushed goes into the next."""
        data, self.sideband, self.traces = self.file(), b"", b""
        return data

    def events(self):
        return event(ATTR, self.attr)

    def pipe(self):
        return (b"PERFILE2" + struct.pack("<Q", 16) + self.events() + self.info + self.sideband +
                self.traces)

    def file(self, finished=True):
        data = self.info + self.traces + self.sideband
        return struct.pack("<8s8Q32x", b"PERFILE2", 104, 128, 104, 128, 232, len(data) * finished,
                           0, 0) + self.attr + bytes(16) + data


class PerfWithTracepoints(Perf):
    """Only its pipe form has the tracepoints. Their fields lie where no real kernel has them."""

    FIELDS = {"kvm_entry": [], "kvm_exit": ["isa", "exit_reason"],
              "sched_wakeup": ["target_cpu", "prio", "pid"], "sched_waking": ["pid", "target_cpu"]}
    event_id = struct.pack("<Q", 1)

    def __init__(self, names, period=1, tick_ns=1):
        super().__init__(fields=SAMPLE_IDENTIFIER, tick_ns=tick_ns)
        self.ids, self.period = {name: 2 + index for index, name in enumerate(names)}, period

    def hit(self, time, name, **values):
        if name in self.ids:
            data = bytes(8) + b"".join(struct.pack("<i", values.get(field, 0))
                                       for field in self.FIELDS[name])
            self.sideband += event(SAMPLE, struct.pack(
                "<QiiQQI", self.ids[name], *self.running, self.ns(time), 0, len(data)) + data)

    def events(self):
        attrs, index, formats = event(ATTR, self.attr + self.event_id), b"", ""
        fields = SAMPLE_TID_TIME_CPU | SAMPLE_RAW | SAMPLE_IDENTIFIER
        for name, number in self.ids.items():
            attrs += event(ATTR, struct.pack("<IIQQQQQ64xQ", 2, 112, 100 + number, self.period,
                                             fields, 0, SAMPLE_ID_ALL, number))
            index += struct.pack("<QQQq", number, 0, 0, -1)
            formats += f"name: {name}\nID: {100 + number}\nformat:\n"
            formats += "".join(f"\tfield:int {field};\toffset:{4 + 4 * at};\tsize:4;\tsigned:1;\n"
                               for at, field in enumerate(["common_pid", *self.FIELDS[name]]))
        formats += "\0" * (-len(formats) % 8)
        return (attrs + event(TRACING_DATA, struct.pack("<I", len(formats))) + formats.encode() +
                event(ID_INDEX, struct.pack("<Q", len(self.ids)) + index))
