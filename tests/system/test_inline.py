# SPDX-License-Identifier: MIT
"""--inline and --lines on made captures of a small C program. The rig has the real ones."""
import collections
import csv
import random
import re
import struct
import subprocess

import pytest

import made
import made_flow
from folded import folded, stacks_of
from harness import ptwho, ptwho_json
from made_flow import LOADED, ip_packet, tnt
from viewers import pprof
from viewers.perfetto import exported

BUILD_ID = bytes(range(20))
NOPS = 3
SOURCE = """\
#define INLINE static inline __attribute__((always_inline))
static __attribute__((noipa)) void leaf(void) { asm volatile("nop"); }
INLINE void inner(void) {
    leaf();
    asm volatile("nop; nop; nop");
}
INLINE void outer(void) {
    inner();
}
void entry(void) {
    outer();
    inner();
    asm volatile("nop");
}
"""
STACKS = {"entry", "entry;inner (inlined)", "entry;inner (inlined);leaf",
          "entry;outer (inlined);inner (inlined)", "entry;outer (inlined);inner (inlined);leaf"}
NO_DWARF = "no debug information for /bin/program"


def build(root, source=SOURCE, build_id=BUILD_ID):
    (root / "bin").mkdir(parents=True)
    (root / "program.c").write_text(source)
    subprocess.run(["gcc", "-O2", "-g", "-fcf-protection=none", "-nostdlib", "-shared", "program.c",
                    f"-Wl,--build-id=0x{build_id.hex()},-z,separate-code", "-o", "bin/program"],
                   cwd=root, check=True)
    return root


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return build(tmp_path_factory.mktemp("root"))


def record(root, build_id=BUILD_ID, packets=tnt(1, 1) + b"\x01"):
    """One call of entry(), with its code saved as the recorder would."""
    symbols = {name: (int(address, 16) - 0x1000, int(size, 16)) for address, size, _, name in (
        line.split() for line in subprocess.check_output(
            ["nm", "-nS", root / "bin/program"], text=True).splitlines() if " t " in line.lower())}
    code = (root / "bin/program").read_bytes()[0x1000:0x1000 + sum(symbols["entry"])]
    names = b"/bin/program\0leaf\0entry\0"
    identity = struct.pack("<I20s", len(build_id), build_id)
    binary = (struct.pack("<QQQII", 0x1000, 0x1000, 0, 0, 0) + identity +
              struct.pack("<IIII", 0, 2, len(names), len(code)) +
              b"".join(struct.pack("<III", *symbols[name], names.index(name.encode()))
                       for name in ("leaf", "entry")) + names + code)

    host = made_flow.start(made_flow.JOB)
    host.add(made_flow.IMAGE, 1, struct.pack("<QQQQQQIIiI", 0, made_flow.space_id(made_flow.JOB),
                                             LOADED, 0x1000, 0x1000, 0, 0, 0, 0, 0) + identity +
             b"/bin/program\0")
    host.put(100, b"\x99\x01" + ip_packet(0x11, LOADED + symbols["entry"][0]))
    host.put(10_100, packets[:1])
    host.put(20_100, packets[1:])
    host.tick(20_200, kind=made.STOP)
    host.add(made_flow.CODE, 20_200, struct.pack("<QQ", len(binary), 0) + binary)
    host.add(made.END, 20_200)
    return made.pack(host.records)


@pytest.fixture(scope="module")
def capture(root):
    return record(root)


def stacks(capture, *options):
    return {stack.removeprefix("[incomplete];")
            for stack in stacks_of(folded(*options, "-", stdin=capture), "job")
            if not stack.endswith("[untraced]")}


def rows_of(capture, *options):
    return [row for row in ptwho_json("report", "--by", "function", *options, "-",
                                      stdin=capture)["rows"] if row["file"] == "/bin/program"]


def test_an_inlined_function_has_one_row_and_its_caller_keeps_its_total(root, capture):
    plain = {row["function"]: row for row in rows_of(capture)}
    rows = rows_of(capture, "--inline", "--root", root)
    assert sorted((row["function"], row["inlined"], row["line"], row["calls"]) for row in rows) == [
        ("entry", False, 10, 0), ("inner", True, 3, None), ("leaf", False, 2, 2),
        ("outer", True, 7, None)]
    assert {row["source"] for row in rows} == {f"{root}/program.c"}

    rows = {row["function"]: row for row in rows}
    assert rows["inner"]["instructions"] == 2 * (1 + NOPS) and rows["outer"]["self"] == 0
    assert rows["inner"]["total"] == rows["inner"]["self"] + rows["leaf"]["self"]
    assert rows["entry"]["total"] == plain["entry"]["total"]
    for field in "self", "instructions":
        assert rows["entry"][field] + rows["inner"][field] == plain["entry"][field]


def test_a_row_for_each_line(root, capture):
    counts = {(row["function"], row["line"]): row["instructions"]
              for row in rows_of(capture, "--lines", "--root", root)}
    assert counts.items() >= {("inner", 4): 2, ("inner", 5): 2 * NOPS, ("outer", 8): 0,
                              ("entry", 11): 0, ("entry", 12): 0, ("entry", 13): 1}.items()


def test_the_table_and_csv(root, capture):
    def report(*options):
        return ptwho("report", "--by", "function", "--root", root, *options, "-",
                     stdin=capture).stdout.splitlines()

    assert any(line.split()[-3:] == ["program.c:3", "inner", "(inlined)"]
               for line in report("--inline"))
    old, new = (next(csv.reader(report("--csv", *options))) for options in ([], ["--inline"]))
    assert new == old + ["inlined", "source", "line"]


def test_folded_stacks(root, capture):
    assert stacks(capture, "--inline", "--root", root) == STACKS
    assert ("entry program.c:11;outer program.c:8 (inlined);inner program.c:4 (inlined);"
            "leaf program.c:2") in stacks(capture, "--lines", "--root", root)


def test_pprof_has_inlined_frames_within_one_location(root, capture, tmp_path):
    profile = pprof.Profile(pprof.export(tmp_path, "--inline", "--root", root, "-", stdin=capture))
    assert profile.sums("calls", lambda it: tuple(
        tuple((frame.name, frame.line) for frame in location.frames)
        for location in it.locations[:2])) == {
            ((("leaf", 2),), (("inner", 4), ("outer", 8), ("entry", 11))): 1,
            ((("leaf", 2),), (("inner", 4), ("entry", 12))): 1}


def test_each_instruction_has_the_frames_of_addr2line(root, capture, tmp_path):
    program, wanted = root / "bin/program", collections.Counter()
    for function, times in ("entry", 1), ("leaf", 2):
        listing = subprocess.check_output(
            ["objdump", f"--disassemble={function}", "--no-show-raw-insn", program], text=True)
        for address in re.findall(r"^ +(\w+):", listing, re.M):
            text = subprocess.check_output(["addr2line", "-i", "-f", "-e", program, address],
                                           text=True)
            wanted[tuple(re.findall(r"(.*)\n(.*):(\d+)", text))] += times
    profile = pprof.Profile(pprof.export(tmp_path, "--inline", "--root", root, "-", stdin=capture))
    assert profile.sums("instructions", lambda it: tuple(
        (frame.name, frame.source, str(frame.line)) for frame in it.locations[0].frames)) == wanted


@pytest.mark.slow
def test_pprof_itself_has_the_reports_functions_and_lines(root, capture, tmp_path):
    path = pprof.export(tmp_path, "--inline", "--root", root, "-", stdin=capture)
    for ours, theirs, form in (("--inline", "-functions", "{function}"),
                               ("--lines", "-lines", "{function} {source}:{line}")):
        assert pprof.top(path, theirs)[1].items() >= {
            form.format(**row) + " (inline)" * row["inlined"]: (row["self"], row["total"])
            for row in rows_of(capture, ours, "--root", root)}.items()


def test_perfetto_has_a_slice_for_an_inlined_call(root, capture, tmp_path):
    with exported(tmp_path, "--inline", "--root", root, "--min-call", 0, "-",
                  stdin=capture) as trace:
        assert trace.rows("select above.name from slice own join slice above on own.parent_id = "
                          "above.id where own.name = 'inner (inlined)' order by own.ts") == [
            ("outer (inlined)",), ("entry",)]


def test_an_interrupt_belongs_to_the_line_that_it_interrupts(root):
    listing = subprocess.check_output(["objdump", "-d", root / "bin/program"], text=True)
    after_call = listing.split("call")[1].splitlines()[1].split(":")[0]
    capture = record(root, packets=tnt(1) + ip_packet(0x1d, LOADED - 0x1000 + int(after_call, 16)) +
                     b"\x01")
    assert any(stack.endswith("inner program.c:5 (inlined);[untraced]")
               for stack in folded("--lines", "--root", root, "-", stdin=capture))


def test_a_separate_debug_file(root, capture, tmp_path):
    path = tmp_path / ".build-id" / BUILD_ID[:1].hex() / f"{BUILD_ID[1:].hex()}.debug"
    path.parent.mkdir(parents=True)
    subprocess.run(["objcopy", "--only-keep-debug", "--compress-debug-sections",
                    root / "bin/program", path], check=True)
    assert stacks(capture, "--inline", "--debug-dir", tmp_path) == STACKS


@pytest.mark.parametrize("build_id", [BUILD_ID, b""], ids=["by its id", "by its code"])
def test_another_build_gives_no_frames(root, tmp_path, build_id):
    capture = record(root, build_id)
    other = build(tmp_path, SOURCE.replace("nop; nop; nop", "nop; cld; nop"), bytes(20))
    assert stacks(capture, "--inline", "--root", root, "--root", other) == STACKS
    assert stacks(capture, "--inline", "--root", other) == {"entry", "entry;leaf"}
    for folder in root, other:
        done = ptwho("report", "--by", "function", "--inline", "--root", folder, "-", stdin=capture)
        assert (NO_DWARF in done.stderr) == (folder == other)


def test_damaged_debug_information_changes_no_count(root, capture, tmp_path):
    whole = (root / "bin/program").read_bytes()
    sections = [(int(words[5], 16), int(words[2], 16)) for words in map(
        str.split, subprocess.check_output(["objdump", "-h", root / "bin/program"],
                                           text=True).splitlines())
                if len(words) > 5 and words[1].startswith(".debug_")]
    wanted = sum(row["instructions"] for row in rows_of(capture))
    (tmp_path / "bin").mkdir()
    dice = random.Random(1)
    for _ in range(60):
        damaged = bytearray(whole)
        for start, size in dice.choices(sections, k=3):
            damaged[start + dice.randrange(size)] = dice.randrange(256)
        (tmp_path / "bin/program").write_bytes(damaged)
        assert sum(row["instructions"]
                   for row in rows_of(capture, "--lines", "--root", tmp_path)) == wanted


@pytest.mark.parametrize("line", ["report --inline", "report --by vm --lines",
                                  "export --format raw -o - --inline",
                                  "export --format perfetto --no-calls -o - --lines"])
def test_where_there_are_no_frames_it_is_refused(line):
    assert "--inline and --lines" in ptwho(*line.split(), "-", status=2).stderr
