# SPDX-License-Identifier: MIT
"""`make fuzz`: seeds each target, runs it for a given CPU time, and says what it found."""
import argparse
import os
import re
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import made
import made_flow
import made_guests
import made_kernel
import made_machine
import made_perf
from harness import BUILD, ROOT, TRACES

KEPT = ROOT / "tests/fuzz/kept"
TARGETS = sorted(path.name.removesuffix("_fuzz.c") for path in KEPT.parent.glob("*_fuzz.c"))
CHOICES = 22  # at least the commands that fuzz.c has
MOST_BYTES = 24 << 10
LIMITS = ["-close_fd_mask=3", "-timeout=20", "-rss_limit_mb=2048"]
# A guest chooses these inputs, so a case that takes more than a second of CPU time is a fault.
FROM_GUESTS = {"btf", "kallsyms", "memory", "samples"}


def program(target):
    return BUILD / f"fuzz/tests/fuzz/{target}_fuzz"


def excerpts(records):
    """The first few records of each type, and of each CPU, with the trace cut short."""
    seen = {}
    for record in records:
        seen[record[:2]] = seen.get(record[:2], 0) + 1
        if seen[record[:2]] <= 4 and (record.type == made.TRACE or len(record.payload) < 2000):
            yield record._replace(payload=record.payload[:2000])


def with_code():
    with tempfile.TemporaryDirectory() as folder:
        program = made_flow.Program(Path(folder) / "program")
        return made_flow.capture(program, part_bytes=1000)


def with_quotas():
    """A short stretch of sideband, with all of its trace."""
    host = made_machine.Machine(0, made_machine.LOSSES, ticks=1).host
    return [record for nth, record in enumerate(host.records)
            if nth < 140 or record.type <= made.END]


def libraries():
    with tempfile.NamedTemporaryFile() as file:
        subprocess.run(["c++", "-xc++", "-", "-O2", "-shared", "-fPIC", "-Wl,-z,noseparate-code",
                        "-o", file.name], check=True,
                       input=b"int a(); int b() { try { return a(); } catch (...) { return 1; } }")
        return [Path(file.name).read_bytes(), b"1000 10 f\n0x1008 0x10 g\n",
                made_flow.jitdump([(0x1000, 2, "f", 1, b"ab"), (0x1001, 1, "g", 2, b"c")])]


def captures():
    return [list(excerpts(record for _, records in made.chunks(path.read_bytes())
                          for record in records))
            for path in sorted((ROOT / "tests/data").glob("*.ptwho"))] + [
                with_code(), with_quotas()]


def columns():
    """The bodies of a small simulated host's chunks, each after the size of its records."""
    with tempfile.NamedTemporaryFile() as file:
        subprocess.run([BUILD / "tests/bench/simulate", file.name, "ticks=3", "part_ticks=2",
                        "tick_ms=1", "slices=4", "exits=3"], check=True, stdout=subprocess.DEVNULL)
        return [struct.pack("<I", size) + body
                for _, kind, size, body in made.bodies(Path(file.name).read_bytes())
                if kind == made.COLUMNS]


def streams():
    return [subprocess.check_output([BUILD / "tests/bench/synthesize", kind, "3000"])
            for kind in ("mixed", "context", "tnt")] + [
        path.read_bytes()[:6000] for path in sorted(TRACES.glob("*.pt"))]


def perf_files():
    return [subprocess.check_output([BUILD / "ptwho", "export", "--format", "perf", "-o", "-", "-"],
                                    input=made.pack(records), stderr=subprocess.DEVNULL)
            for records in captures()] + [
        path.read_bytes()[:MOST_BYTES] for path in sorted(TRACES.glob("*perf.data"))]


def rare_perf_files():
    """What no export holds: the pipe form, compression, snapshots, loss, a task, tracepoints."""
    host = made_perf.PerfWithTracepoints(["kvm_entry", "kvm_exit", "sched_waking"])
    host.start(0, 10, 0xa000)
    host.hit(100, "kvm_entry")
    host.put(100, made.vmcs(0x7000) + made.pip(0x5000, guest=True))
    host.put(200, made.pip(0xa000))
    host.hit(200, "kvm_exit", exit_reason=12)
    host.run(300, 11, 0xb000)
    host.hit(400, "sched_waking", pid=10)
    host.run(500_000, 10, 0xa000)
    yield host.finish(600_000).pipe()
    for kind, options in [(made_perf.COMPRESSED, {}), (made_perf.COMPRESSED2, {"snapshot": True}),
                          (None, {"task": 10, "wide": False}), (None, {"snapshot": True})]:
        host = made_perf.Perf(**options)
        host.name(None, 10, "sh")
        host.start(0, 10, 0xa000)
        host.fork(500, 11, 10)
        host.run(1000, 11, 0xb000)
        host.name(1100, 11, "CPU 1/KVM", misc=made_perf.EXEC)
        host.put(1200, made.vmcs(0x7000) + made.pip(0x5000, guest=True) + bytes(100))
        host.halt(1300, flags=1)
        host.flush()
        host.add(made_perf.LOST, 1500, bytes(16))
        host.sync(2000, 0xb000)
        host.fork(2500, 11, 10, kind=made_perf.EXIT)
        host.finish(3000)
        if kind:
            host.sideband = made_perf.compress(host.sideband, kind, 100)
        yield host.pipe()


def tables():
    text = 'cr3,pid,name,start,end,user_cr3\r\n0x1000,1,"a,b",5,9.0,0x2000\n0x3000,2,\u00e9,,,\n'
    agent = made_guests.GREETING + b"".join(
        made_guests.message(kind, (3 << 39) - 100 + kind, made_guests.space(0x1000, 1, "a"))
        for kind in (2, 1, 3))
    return [text.encode(), f"title\n{text}".replace(",", ";").encode("utf-16"), agent]


def with_choices(files):
    return [bytes([choice]) + file for file in files for choice in range(CHOICES)]


def agent_streams():
    body = struct.pack("<QQQQ", 7, 0x1000, 1, 0x2000) + bytes(range(48))
    return [b"\0\0ptwho agent 1\n" + b"".join(
        struct.pack("<IHHQ", 0, kind, len(body), (3 << 39) - 100 + kind) + body
        for kind in (2, 1, 4, 5, 3))]


def settings():
    """The shipped file with its defaults switched on, and each tracing option with some values."""
    shipped = re.sub(rb"(?m)^#(?=\w)|^# .*\n", b"", (ROOT / "data/ptwho.conf").read_bytes())
    options = re.findall(rb"(?m)^ +(?:-\w, )?--([\w-]+)",
                         subprocess.check_output([BUILD / "ptwho", "record", "--help"]))
    values = (b"yes", b"'0-3,8' ; why", b"1.5ms", b"0x1000-0x2000", b"vsock:7000", b"listen:/run/a")
    return [shipped, b"\xef\xbb\xbf" + shipped.replace(b"\n", b"\r\n") + b"\fcapture.budget=2GiB",
            *(b"[trace]\n%s = %s\n" % (name, value) for name in options for value in values)]


def memories():
    return [b"".join(struct.pack("<II", address, len(data)) + data
                     for address, data in made_kernel.pieces(form, stated))
            for form, stated in [("6.1", True), ("7.0", False)]]


def samples():
    """Two vCPUs that run a new process on one of three roots every other time."""
    return [b"".join(struct.pack("<8QiIIHH16s24x", 10**5, 500, 1, 2 + nth // 2,
                                 0x2000 << nth // 2 % 3, 2 + nth // 2, 0, 0, nth // 2, 1,
                                 nth % 5 // 2, nth % 2, nth // 2, b"job") for nth in range(40))]


def answers():
    """For each question of server_fuzz.c: the extent, the runs of two tiers, and the sums."""
    def row(*values):
        return b"".join(bytes([len(value)]) + value if isinstance(value, bytes) else
                        struct.pack("<q", value) for value in values)

    hour, vm = 3600 * 10**9, (b"guest", b"web", b"7")
    start, two_numbers = 492_000 * hour, 0
    plan = [row(b"h", b"boot", hour, 3 * hour, start, 0x620),
            row(b"h", b"boot", hour, 2 * hour, start, 0x620)]
    host = [row(b"h", start, b"host", *[hour] * 12), row(b"h", start, b"ring_full", 5)]
    vms, party = row(b"h", start, *vm, *[9] * 10), (*vm, b"sh", b"/a", two_numbers, two_numbers)
    for choice, rest in enumerate([
            [*host, vms], [*host, vms, row(b"h", 1, *vm), vms],
            [row(b"h", start, *vm), *host, row(b"h", start, *vm, *[b"x"] * 4, two_numbers, 9)],
            [*host, row(b"h", b"boot", *party, *party, start, *[1] * 11)],
            [vms, *plan, *host, vms]]):
        yield bytes([choice]) + b"".join(struct.pack("<H", len(answer)) + answer for answer in
                                         [row(b"h", start, start + 2 * hour), *plan, *rest])


SEEDS = {
    "agent": agent_streams,
    "btf": lambda: [made_kernel.btf()],
    "columns": columns,
    "config": settings,
    "elf": libraries,
    "files": lambda: with_choices([made.pack(records, 8) for records in captures()] + streams()),
    "kallsyms": lambda: [made_kernel.kallsyms(form) for form in ("6.1", "6.12", "6.18", "7.0")],
    "memory": memories,
    "packets": lambda: with_choices(streams()),
    "perf": lambda: with_choices([*perf_files(), *rare_perf_files()]),
    "records": lambda: with_choices(b"".join(map(made.Record.pack, records))
                                    for records in captures()),
    "samples": samples,
    "server": answers,
    "table": tables,
}


def cpu_seconds(pid):
    with open(f"/proc/{pid}/stat") as stat:
        ticks = stat.read().rpartition(")")[2].split()[11:13]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def fuzz(target, seconds):
    """Returns whether it found nothing. libFuzzer's own limit is by the clock, so it is unused."""
    corpus = BUILD / "fuzz/corpus" / target
    corpus.mkdir(parents=True, exist_ok=True)
    for nth, seed in enumerate(SEEDS[target]()):
        (corpus / f"seed-{nth}").write_bytes(seed)

    log = corpus.with_suffix(".log")
    limit = {"FUZZ_CASE_SECONDS": "1"} if target in FROM_GUESTS else {}
    with log.open("w") as output:
        run = subprocess.Popen([program(target), *LIMITS, f"-max_len={MOST_BYTES}",
                                f"-artifact_prefix={corpus}-", corpus, *KEPT.glob(target)],
                               stderr=output, env=os.environ | limit)
    while run.poll() is None and cpu_seconds(run.pid) < seconds:
        time.sleep(1)
    clean = run.poll() is None
    run.kill()
    run.wait()
    lines = log.read_text(errors="replace").splitlines()
    progress = [line for line in lines if line.startswith("#") and "cov:" in line] or ["no run"]
    print(f"{target}: {'nothing found' if clean else f'FAILED, see {log}'}:",
          *progress[-1].split()[:6], flush=True)
    return clean


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=300)
    parser.add_argument("targets", nargs="*", default=TARGETS)
    arguments = parser.parse_args()
    sys.exit(not all([fuzz(target, arguments.seconds) for target in arguments.targets]))
