# SPDX-License-Identifier: MIT
"""A C++ program, traced in the rig. Its calls and stacks must be those of its source."""
import shutil
import subprocess

import pytest

import engine
from folded import folded, stacks_of
from harness import BUILD, ptwho_json
from rig import rig

PROGRAM = BUILD / "rig/bin/engine"
SCRIPT = """
set -e
modprobe ptwho
record() { name=$1; shift; ptwho record --mode branches -o out/$name.ptwho "$@" 2>out/$name.txt; }
record plain --code user -- engine
record bare --code none -- engine
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return rig.run(SCRIPT, tmp_path_factory.mktemp("engine"))


@pytest.fixture(scope="module")
def root(run, tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    (root / "usr/bin").mkdir(parents=True)
    shutil.copy(PROGRAM, root / "usr/bin")
    return root


def rows_of(*arguments):
    return ptwho_json("report", "--by", "function", "--comm", "engine", *arguments)["rows"]


def marks_of(*arguments):
    return engine.marks(stacks_of(folded(*arguments), "engine"))


def test_an_exception_leaves_no_dead_frames(run):
    assert marks_of(run.out / "plain.ptwho") == engine.MARKS


def test_exception_tables_are_read_from_a_root_too(run, root):
    assert marks_of("--root", root, run.out / "bare.ptwho") == engine.MARKS


def test_cold_parts_belong_to_their_functions(run):
    symbols = subprocess.check_output(["nm", PROGRAM], text=True).split()
    assert symbols.count("namesake.cold") == 2 and "_ZN6WidgetC2Ev.cold" in symbols
    rows = rows_of(run.out / "plain.ptwho")
    assert not [row for row in rows if ".cold" in row["function"]]
    assert engine.calls(rows, engine.CALLS) == engine.CALLS
    assert [(row["calls"], row["tail_calls"]) for row in rows
            if row["function"] == "namesake"] == [(engine.ROUNDS, 0)] * 2
