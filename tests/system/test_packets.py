# SPDX-License-Identifier: MIT
"""`ptwho packets`, on raw PT and captures, and against `perf script -D`."""
import csv
import io
import re
import shlex
import shutil
import struct
import subprocess
import zlib
from collections import Counter

import pytest

from harness import BUILD, ptwho, ptwho_json, ptwho_lines, real_trace

KINDS = ("pad tnt8 tnt64 tip tip.pge tip.pgd fup mode pip vmcs tsc tma mtc cyc cbr psb psbend ovf "
         "stop mnt ptw exstop mwait pwre pwrx evd cfe bbp bip bep trig").split()
PSB = b"\x02\x82" * 8
PSBEND = b"\x02\x23"
RING_FULL = 2


def pip(cr3, non_root=False):
    return b"\x02\x43" + (cr3 >> 4 | non_root).to_bytes(6, "little")


def record(kind, cpu, payload=b"", offset=0):
    head = struct.pack("<IHHIIQQ", len(payload), kind, 0, cpu, 0, 0, offset)
    return head + payload + bytes(-len(payload) % 8)


def cpu_record(cpu, signature=0):
    return record(0x0002, cpu, struct.pack("<24xI", signature))


def trace_record(cpu, offset, data):
    return record(0x0003, cpu, data, offset)


def gap_record(cpu):
    return record(0x0005, cpu, struct.pack("<II", RING_FULL, 0))


def capture(*records):
    """A file of one chunk, whose zstd frame is one block that is stored as it is."""
    def sealed(header):
        return header + struct.pack("<I", zlib.crc32(header))

    plain = record(0x0001, 0xffffffff, bytes(16)) + b"".join(records) + record(0x0007, 0xffffffff)
    frame = (struct.pack("<IBI", 0xfd2fb528, 0xa0, len(plain))
             + (len(plain) << 3 | 1).to_bytes(3, "little") + plain)
    return (sealed(b"PTWHO\r\n\x1a" + struct.pack("<I", 1))
            + sealed(b"\xf7PWc" + struct.pack("<III28x", 0, len(frame), len(plain))) + frame)


def perf_data(trace):
    """The least that perf takes for a PT recording: one event, AUXTRACE_INFO and AUXTRACE."""
    def event(kind, body):
        return struct.pack("<IHH", kind, 0, 8 + len(body)) + body

    pmu = 8
    attr = struct.pack("<II5Q", pmu, 128, 0, 1, 0x10087, 0, 1 << 18).ljust(144, b"\0")
    data = (event(70, struct.pack("<IIQ72x", 1, 0, pmu))
            + event(71, struct.pack("<Q20xi8x", len(trace), -1)) + trace)
    header = struct.pack("<8s8Q32x", b"PERFILE2", 104, len(attr), 104, len(attr),
                         104 + len(attr), len(data), 0, 0)
    return header + attr + data


def in_perfs_words(packet):
    p = {key: int(value, 16) if str(value).startswith("0x") else value
         for key, value in packet.items()}
    kind = p["kind"]
    if kind in ("tnt8", "tnt64"):
        results = f"{p['bits']:0{p['count']}b}".replace("1", "T").replace("0", "N")
        return f"TNT {results} ({p['count']})"
    if "form" in p:
        sent = (1 << 8 * (p["size"] - 1)) - 1
        return f"{kind.upper()} " + ("no ip" if p["ip"] is None else f"{p['ip'] & sent:#x}")
    return {
        "mode": lambda: ("MODE.Exec IF:{interrupts:d} {exec_mode}" if "exec_mode" in p
                         else "MODE.TSX TXAbort:{aborted:d} InTX:{in_transaction:d}"),
        "pip": lambda: f"PIP {p['cr3'] >> 5:#x} (NR={p['non_root']:d})",
        "vmcs": lambda: f"VMCS {p['vmcs'] >> 12:#x}",
        "tsc": lambda: "TSC {tsc:#x}",
        "tma": lambda: "TMA CTC {ctc:#x} FC {fast_counter:#x}",
        "mtc": lambda: "MTC {ctc:#x}",
        "cyc": lambda: "CYC {cycles:#x}",
        "cbr": lambda: "CBR {ratio:#x}",
        "stop": lambda: "TraceSTOP",
        "mnt": lambda: "MNT {payload:#x}",
        "ptw": lambda: "PTWRITE {payload:#x} IP:{fup:d}",
        "exstop": lambda: "EXSTOP IP:{fup:d}",
        "mwait": lambda: "MWAIT Hints {hints:#x} Extensions {extensions:#x}",
        "pwre": lambda: "PWRE HW:{hardware:d} CState:{state} Sub-CState:{sub_state}",
        "pwrx": lambda: "PWRX Last CState:{last_state} Deepest CState:{deepest_state} Wake Reason "
        + hex(p["interrupt"] | p["timer"] << 1 | p["store"] << 2 | p["hardware"] << 3),
        "evd": lambda: "EVD Type {type:#04x} Payload {payload:#x}",
        "cfe": lambda: "CFE IP:{fup:d} Type {type:#04x} Vector {vector:#x}",
        "bbp": lambda: "BBP SZ {item_size}-byte Type {type:#x}",
        "bip": lambda: "BIP ID {id:#04x} Value {payload:#x}",
        "bep": lambda: "BEP IP:{fup:d}",
    }.get(kind, kind.upper)().format(**p)


@pytest.fixture(scope="module")
def mixed():
    return subprocess.run([BUILD / "tests/bench/synthesize", "mixed", "100000"], check=True,
                          capture_output=True).stdout


@pytest.mark.skipif(not shutil.which("perf"), reason="perf is not installed")
def test_every_kind_but_trig_reads_as_in_perf(mixed, tmp_path):
    (tmp_path / "perf.data").write_bytes(perf_data(mixed + bytes(-len(mixed) % 8)))
    dump = subprocess.run(["perf", "script", "-D", "-i", tmp_path / "perf.data"], check=True,
                          capture_output=True, text=True, errors="replace").stdout
    lines = re.findall(r"^\.  ([0-9a-f]{8}): (?: [0-9a-f]{2})+ +(.*)", dump, re.M)
    # perf folds a PAD into the line before, and prints a power packet's raw payload as well.
    theirs = [(int(offset, 16), re.sub(r"^(MWAIT|PWRE|PWRX) 0x\w+", r"\1", text))
              for offset, text in lines if text != "PAD"]

    packets = ptwho_lines("packets", "-", stdin=mixed)
    assert {packet["kind"] for packet in packets} == set(KINDS) - {"trig"}
    assert [(packet["offset"], in_perfs_words(packet))
            for packet in packets if packet["kind"] != "pad"] == theirs


def test_the_three_formats_and_the_count_agree(mixed):
    packets = ptwho_lines("packets", "-", stdin=mixed)
    rows = list(csv.DictReader(io.StringIO(ptwho("packets", "--csv", "-", stdin=mixed).stdout)))
    table = [line.split() for line in ptwho("packets", "-", stdin=mixed).stdout.splitlines()]
    expected = [(packet["offset"], packet["size"], packet["kind"]) for packet in packets]

    assert [(int(row["offset"]), int(row["size"]), row["kind"]) for row in rows] == expected
    assert table[0] == ["CPU", "OFFSET", "SIZE", "KIND", "FIELDS"]
    assert [(int(row[1], 16), int(row[2]), row[3]) for row in table[1:]] == expected
    assert [row[4:] for row in table[1:]] == [row["fields"].split() for row in rows]

    counts = ptwho_json("packets", "--count", "-", stdin=mixed)
    assert list(counts["packets"]) == KINDS
    assert Counter(counts["packets"]) == Counter(packet["kind"] for packet in packets)
    assert (counts["bytes"], counts["skipped_bytes"], counts["errors"]) == (len(mixed), 0, 0)


def test_count_as_a_table_and_as_csv():
    trace = PSB + PSBEND + b"\0\0"
    assert ptwho("packets", "--count", "-", stdin=trace).stdout.split() == (
        "ITEM COUNT bytes 20 skipped_bytes 0 errors 0 gaps 0 pad 2 psb 1 psbend 1").split()
    rows = dict(csv.reader(io.StringIO(ptwho("packets", "--count", "--csv", "-",
                                             stdin=trace).stdout)))
    assert (rows["item"], rows["pad"], rows["trig"]) == ("count", "2", "0")


def test_the_kvm_recording():
    path = real_trace("skl-host-kvm.pt")
    counts = ptwho_json("packets", "--count", "--strict", path)
    assert (counts["bytes"], counts["skipped_bytes"], counts["errors"]) == (2 << 20, 880, 0)
    assert [counts["packets"][kind] for kind in ("psb", "pip", "vmcs", "tsc")] == [
        1017, 1148, 1025, 1077]

    pips = ptwho_lines("packets", "--kinds", "pip", path)
    assert len(pips) == 1148
    guests = [packet["cr3"] for packet in pips if packet["non_root"]]
    assert len(guests) == 68
    assert set(guests) == {"0x7bb61000", "0x79373000", "0x79f9e000", "0x1c0b000"}


def test_damage_is_listed_counted_and_warned_of():
    trace = PSB + b"\x05" + pip(0x1000) + PSB + pip(0x2000, True)
    assert ptwho_lines("packets", "--kinds", "pip", "-", stdin=trace) == [
        {"cpu": 0, "offset": 16, "size": 0, "kind": "error", "cause": "bad_opcode"},
        {"cpu": 0, "offset": 41, "size": 8, "kind": "pip", "cr3": "0x2000", "non_root": True},
    ]
    counts = ptwho_json("packets", "--count", "-", stdin=trace)
    assert (counts["errors"], counts["skipped_bytes"]) == (1, 9)
    assert "undecodable" in ptwho("packets", "--strict", "-", stdin=trace, status=1).stderr


def test_each_cpu_of_a_capture_is_its_own_stream_and_restarts_at_gaps():
    first, second = PSB + pip(0x1000), PSB + pip(0x2000)
    file = capture(
        cpu_record(0), cpu_record(5),
        trace_record(0, 0, first[:19]), trace_record(5, 0, second[:21]),
        trace_record(0, 19, first[19:]), gap_record(5), gap_record(5),
        # Joined to what came before the gap, these bytes would complete a false PIP.
        trace_record(5, 21, bytes(3) + PSB + pip(0x3000)),
        trace_record(0, 100, pip(0x4000) + PSB + pip(0x5000)))

    def listed(*options):
        return [(each["cpu"], each["offset"], each.get("cr3") or each["cause"])
                for each in ptwho_lines("packets", "--kinds", "pip", *options, "-", stdin=file)]

    assert listed() == [(0, 16, "0x1000"), (5, 21, "ring_full"), (5, 40, "0x3000"),
                        (0, 24, "damaged"), (0, 124, "0x5000")]
    assert listed("--cpus", "5") == [(5, 21, "ring_full"), (5, 40, "0x3000")]
    counts = ptwho_json("packets", "--count", "-", stdin=file)
    assert (counts["gaps"], counts["skipped_bytes"], counts["errors"]) == (2, 16, 0)
    assert (counts["packets"]["pip"], counts["packets"]["psb"]) == (3, 4)
    assert "2 gaps" in ptwho("packets", "--strict", "-", stdin=file, status=1).stderr


def test_errata_follow_the_capture_or_the_option():
    def kinds(*options, stdin):
        return [each["kind"] for each in ptwho_lines("packets", *options, "-", stdin=stdin)]

    trace = PSB + b"\x0f\x02\xf3"
    assert kinds(stdin=trace) == ["psb", "cyc", "cyc"]
    assert kinds("--cpu-model", "6/94", stdin=trace) == ["psb", "ovf"]
    assert kinds(stdin=capture(cpu_record(0, 0x506e3), trace_record(0, 0, trace))) == ["psb", "ovf"]


@pytest.mark.parametrize("options, stdin, status, message", [
    ([], b"", 1, "empty"),
    (["--count"], b"just some text, with no trace in it", 1, "no PSB"),
    (["--count"], capture(cpu_record(0)), 1, "no packets"),
    (["--cpus", "3"], PSB, 1, "no packets"),
    (["--kinds", "pip,"], PSB, 2, "kinds of packet"),
    (["--kinds", "pi"], PSB, 2, "kinds of packet"),
    (["--count", "--kinds", "pip"], PSB, 2, "leave out --kinds"),
], ids=["empty", "text", "no-trace", "no-such-cpu", "empty-kind", "unknown-kind", "count-kinds"])
def test_refusals_name_their_cause(options, stdin, status, message):
    done = ptwho("packets", *options, "-", stdin=stdin, status=status)
    assert message in done.stderr
    assert done.stdout == ""


def test_csv_without_rows_has_its_header():
    assert ptwho("packets", "--csv", "--kinds", "ovf", "-", stdin=PSB).stdout == (
        "cpu,offset,size,kind,fields\n")


def test_a_failed_write_is_an_error(mixed):
    with open("/dev/full", "wb") as full:
        done = subprocess.run([BUILD / "ptwho", "packets", "-"], input=mixed, stdout=full,
                              stderr=subprocess.PIPE)
    assert done.returncode == 1
    assert b"No space left" in done.stderr


def test_the_examples_in_help_run(tmp_path):
    (tmp_path / "trace.ptwho").write_bytes(capture(cpu_record(0), trace_record(0, 0, PSB + pip(0))))
    examples = re.findall(r"^  ptwho (packets .*)", ptwho("packets", "--help").stdout, re.M)
    assert examples
    for example in examples:
        words = shlex.split(example.replace("trace.ptwho", str(tmp_path / "trace.ptwho")))
        assert "pip" in ptwho(*words).stdout
