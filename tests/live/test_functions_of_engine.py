# SPDX-License-Identifier: MIT
"""A C++ program with a JIT, traced in the rig. Its calls and stacks must be those of its source."""
import shutil
import subprocess

import pytest

import engine
import made
from folded import folded, stacks_of
from harness import BUILD, ptwho, ptwho_json
from rig import rig

PROGRAM = BUILD / "rig/bin/engine"
CODE_PAGE = 0x702
# In `contained`, it is process 1 of a container with a /tmp of its own, and outlives the recording.
SCRIPT = """
set -e
modprobe ptwho
record() { name=$1; shift; ptwho record --mode branches -o out/$name.ptwho "$@" 2>out/$name.txt; }
record plain --code user -- engine
rm /tmp/jit-*.dump
record bare --code none -- engine
mkdir out/tmp
cp /tmp/jit-*.dump out/tmp
record personal --code user -- env SECRET=xyzzy /usr/bin/setarch -X true
mkfifo /done
cp /usr/bin/engine /stranger
record contained --user-only -- sh -c '
    sh -c "touch /tmp/perf-\\$\\$.map; chown 1000 /tmp/perf-\\$\\$.map; exec /stranger"
    unshare -mpf sh -c "mount -t tmpfs none /tmp; exec engine linger" >/done &
    read line </done'
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return rig.run(SCRIPT, tmp_path_factory.mktemp("engine"), programs=["setarch"])


@pytest.fixture(scope="module")
def root(run, tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    (root / "usr/bin").mkdir(parents=True)
    shutil.copy(PROGRAM, root / "usr/bin")
    shutil.copytree(run.out / "tmp", root / "tmp")
    return root


def rows_of(*arguments):
    return ptwho_json("report", "--by", "function", *arguments)["rows"]


def marks_of(*arguments):
    return engine.marks(stacks_of(folded(*arguments), "engine"))


@pytest.mark.parametrize("name", ["plain", "contained"])
def test_calls_and_stacks_are_the_sources(run, name):
    capture = run.out / f"{name}.ptwho"
    assert marks_of(capture) == engine.true_marks()
    assert engine.calls(rows_of(capture)) == engine.true_calls()


def test_strict_passes_where_all_code_is_known(run):
    ptwho("report", "--by", "function", "--strict", run.out / "contained.ptwho")


def saved_pages(capture):
    return [record.payload[-4096:] for _, records in made.chunks(capture.read_bytes())
            for record in records if record.type == CODE_PAGE]


def test_an_executable_stack_is_not_saved(run):
    """With READ_IMPLIES_EXEC, an exec puts the environment on a stack that is executable."""
    assert not any(b"xyzzy" in page for page in saved_pages(run.out / "personal.ptwho"))


def test_no_anonymous_memory_but_code_is_saved(run):
    """The program writes 32 bytes of code in each place. A stack or a heap would hold more."""
    pages = saved_pages(run.out / "plain.ptwho")
    assert pages and all(len(page.strip(b"\0")) <= 32 for page in pages)


def test_cold_parts_belong_to_their_functions(run):
    symbols = subprocess.check_output(["nm", PROGRAM], text=True).split()
    assert symbols.count("namesake.cold") == 2 and "_ZN6WidgetC2Ev.cold" in symbols
    rows = rows_of(run.out / "plain.ptwho")
    assert not [row for row in rows if ".cold" in row["function"]]
    assert [(row["calls"], row["tail_calls"]) for row in rows
            if row["function"] == "namesake"] == [(engine.ROUNDS, 0)] * 2


def test_a_root_gives_exception_tables_and_the_jitdump_file(run, root):
    assert marks_of("--root", root, run.out / "bare.ptwho") >= engine.true_marks(engine.DUMPED)


def test_around_code_that_is_missing_all_is_right_or_lost(run, root):
    """Under a root, the jitdump file's times are not used, so two functions share an address."""
    arguments = "--root", root, run.out / "bare.ptwho"
    doubtful = marks_of(*arguments) - engine.true_marks()
    assert doubtful and all("[no image]" in stack or "[incomplete]" in stack for stack in doubtful)
    calls = engine.calls(rows_of(*arguments))
    assert not calls - engine.true_calls()
    assert not calls["first outer"] and not calls["second outer"]
    # Generated code calls mark() through a register, so the trace states each of those calls.
    assert calls["mark"] >= engine.true_calls()["mark"] - (
        engine.true_calls()["afterwards"] - engine.LAPS)
    done = ptwho("report", "--by", "function", "--strict", "--comm", "engine", *arguments, status=1)
    assert "its calls may be missing" in done.stderr


def test_another_users_perf_map_names_nothing(run):
    assert "another user owns them" in run.text("contained.txt")
    calls = engine.calls(rows_of(run.out / "contained.ptwho"), "stranger")
    assert not calls["mapped outer"] and calls["mark"] == engine.true_calls()["mark"]


def test_inlined_frames_lie_between_those_that_an_exception_leaves(run, root):
    stacks = stacks_of(folded("--inline", "--root", root, run.out / "plain.ptwho"), "engine")
    for end in ("dive;" * 6 + "inlined_fail (inlined);fail",
                "with_cleanups;clean;clean;clean;Guard::~Guard() (inlined);mark",
                "with_cleanups;clean;Guard::~Guard() (inlined);mark"):
        assert any(stack.endswith(f";main;{end}") for stack in stacks), end


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["6.12", "latest"])
def test_anonymous_code_is_saved_on_later_kernels(kernel, tmp_path):
    run = rig.run("modprobe ptwho; ptwho record --mode branches --user-only -o out/a -- engine",
                  tmp_path, kernel=kernel)
    assert engine.calls(rows_of(run.out / "a")) == engine.true_calls()
