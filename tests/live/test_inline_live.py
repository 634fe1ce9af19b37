# SPDX-License-Identifier: MIT
"""--inline on a C++ program in the rig, as two compilers build it, and on a guest."""
import collections
import os
import re
import subprocess

import pytest

from folded import folded, stacks_of
from harness import BUILD, ROOT, ptwho_json, ptwho_lines
from rig import rig
from viewers import pprof

pytestmark = pytest.mark.slow

BUILDS = {"gcc": ["g++", "-g"], "clang": ["clang++", "-g"],
          "split": ["g++", "-gdwarf-4", "-gsplit-dwarf", "-no-pie", "-Wl,--build-id=none"]}
SCRIPT = """
set -e
modprobe ptwho
ptwho record --mode branches --user-only -o out/programs.ptwho -- sh -c './gcc; ./clang; ./split'
ptwho record --mode branches --code none -o out/vm.ptwho -- vmm -name web01 --rounds 3
"""
WORK = "shapes::work()"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """The programs, at the paths that they have in the rig."""
    root = tmp_path_factory.mktemp("root")
    (root / "work").mkdir()
    for name, compiler in BUILDS.items():
        subprocess.run([*compiler, "-O2", f"-I{ROOT}/tests", "-Wl,--as-needed", "-o", name,
                        ROOT / "tests/rig/programs/inlined.cc"], cwd=root / "work", check=True)
    return root


@pytest.fixture(scope="module")
def run(root, tmp_path_factory):
    return rig.run(SCRIPT, tmp_path_factory.mktemp("inline"),
                   files={name: root / "work" / name for name in BUILDS})


@pytest.fixture(scope="module")
def arguments(run, root):
    return "--root", root, run.out / "programs.ptwho"


@pytest.fixture(scope="module")
def profile(arguments, tmp_path_factory):
    return pprof.Profile(pprof.export(tmp_path_factory.mktemp("pprof"), "--inline", *arguments))


def executed(run, name):
    """How often the simulator ran each instruction of one program, by its address as linked."""
    image = next(event["fields"] for event in ptwho_lines("events", "--providers", "image",
                                                          run.out / "programs.ptwho")
                 if event["fields"].get("path") == f"/work/{name}")
    start = int(image["address"], 16)
    base = 0 if "-no-pie" in BUILDS[name] else start - image["offset"]
    return {line.ip - base: line.times for line in run.truth.events("executed")
            if 0 <= line.ip - start < image["length"]}


def addr2line(tool, program, addresses):
    """For each address, its frames from the inside out."""
    text = subprocess.check_output([tool, "-a", "-i", "-f", "-e", program, *map(hex, addresses)],
                                   text=True)
    for part in re.split(r"^0x\w+\n", text, flags=re.M)[1:]:
        yield [(symbol, source, int(line.replace("?", "0")))
               for symbol, source, line in re.findall(r"(.*)\n(.*):(\d+|\?).*\n", part)]


@pytest.mark.parametrize("name, tool", [("gcc", "addr2line"),
                                        *((name, "llvm-addr2line") for name in BUILDS)])
def test_each_instruction_has_the_frames_of_addr2line(run, root, profile, name, tool):
    def key(frames):
        """The outermost frame is named by its symbol, which may have a suffix such as .isra.0.
        And binutils takes that symbol for an innermost frame whose name is not mangled."""
        symbols = [symbol for symbol, _, _ in frames[:-1]]
        if tool == "addr2line" and symbols:
            symbols[0] = None
        return *symbols, *((os.path.normpath(source), line) for _, source, line in frames)

    counts, wanted = executed(run, name), collections.Counter()
    for times, frames in zip(counts.values(), addr2line(tool, root / "work" / name, counts),
                             strict=True):
        if frames[-1][0] != "main" and frames[-1][2]:
            wanted[key(frames)] += times

    found = collections.Counter()
    for sample in profile.samples:
        location = sample.locations[0]
        if (location.file == f"/work/{name}" and WORK in pprof.names(sample) and
                location.frames[-1].line):
            found[key([(frame.symbol, frame.source, frame.line) for frame in location.frames])
                  ] += sample.values["instructions"]
    assert +found == wanted
    assert sum(wanted.values()) > 10 * 200 and max(map(len, wanted)) > 8


@pytest.mark.parametrize("name", BUILDS)
def test_stacks_are_the_sources(arguments, name):
    stacks = {tuple(re.findall(r"(?:^|;)(?:shapes::)?([^;(]*)[^;]*?( \(inlined\))?(?=;|$)",
                               stack.partition(";main;")[2]))
              for stack in stacks_of(folded("--inline", *arguments), name) if ";main;" in stack}
    stacks = {" ".join(f"({name})" if inlined else name for name, inlined in stack)
              for stack in stacks}
    descend = "descend (step) " * 3
    assert {stack for stack in stacks if stack.endswith("mark") and len(stack) < 1000} == {
        *(f"work {way}(draw_both) (Polygon<{sides}>::draw) mark"
          for way in ("", descend) for sides in (3, 4)),
        "(in_child) spawn mark"}


def test_a_stack_that_is_too_deep_keeps_its_ends(profile):
    deepest = [pprof.names(sample) for sample in profile.samples
               if sample.values["calls"] and len(pprof.names(sample)) >= 1024]
    assert {len(names) for names in deepest} == {1024}
    assert all("main" in names for names in deepest)
    assert "shapes::mark(unsigned int)" in {names[-1] for names in deepest}


def sums(rows, value, key):
    total = collections.Counter()
    for row in rows:
        total[key(row)] += row[value]
    return +total


def test_real_functions_keep_their_calls_and_totals(arguments):
    plain, inlined = (ptwho_json("report", "--by", "function", *options, *arguments)
                      for options in ([], ["--inline"]))
    assert (inlined["instructions"], inlined["mismatches"]) == (plain["instructions"], 0)
    real = [row for row in inlined["rows"] if not row["inlined"]]
    assert len(real) == len(plain["rows"])

    def key(row):
        return row["pid"], row["file"], row["function"], row["address"]

    for value in "calls", "tail_calls":
        assert sums(real, value, key) == sums(plain["rows"], value, key)
    assert sums([row for row in real if row["function"] == WORK], "total", key) == sums(
        [row for row in plain["rows"] if row["function"] == WORK], "total", key)


def test_threads_change_nothing(arguments):
    assert folded("--lines", "--threads", 1, *arguments) == folded("--lines", "--threads", 5,
                                                                   *arguments)


def test_the_profile_of_a_guest_has_the_reports_rows(run, tmp_path):
    arguments = "--lines", "--guest-kernel", BUILD / "rig/bin/guest-spaces", run.out / "vm.ptwho"
    profile = pprof.Profile(pprof.export(tmp_path, *arguments))
    rows = [{"calls": 0, **{key: value for key, value in row.items() if value is not None}}
            for row in ptwho_json("report", "--by", "function", *arguments)["rows"]]
    assert any(row["where"] == "guest" and row["inlined"] for row in rows)
    for value, column in ("cpu", "self"), ("instructions", "instructions"), ("calls", "calls"):
        assert profile.sums(value, lambda it: (
            it.labels["where"], it.locations[0].file, *it.locations[0].frames[0][:3])
        ) == sums(rows, column, lambda row: (
            row["where"], row.get("file", ""), row["function"], row.get("source", ""),
            row.get("line", 0)))
