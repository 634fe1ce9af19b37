# SPDX-License-Identifier: MIT
"""The shape of user/: what may depend on what."""
import graphlib
import re
import subprocess
from collections import defaultdict

import pytest

from harness import BUILD, ROOT

USER = ROOT / "user"


def find_cycle(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def symbols(path, *options):
    text = subprocess.check_output(["nm", "--portability", *options, path], text=True)
    return {line.split()[0] for line in text.splitlines() if not line.endswith(":")}


def object_of(source):
    return BUILD / source.relative_to(ROOT).with_suffix(".o")


def includes():
    """For each folder, the other folders whose headers it includes."""
    graph = defaultdict(set)
    for path in USER.rglob("*.[ch]"):
        folder = str(path.parent.relative_to(USER))
        graph[folder] |= set(re.findall(r'^#include "(.+)/.+"', path.read_text(), re.M)) - {folder}
    return graph


@pytest.fixture(scope="module")
def calls():
    """For each source of the command, those whose symbols it uses."""
    sources = [path for path in (USER / "cli").rglob("*.c") if path.parent.name != "standalone"]
    homes = {name: path for path in sources
             for name in symbols(object_of(path), "--defined-only", "--extern-only")}
    return {path: {homes[name] for name in symbols(object_of(path), "--undefined-only")
                   if name in homes} for path in sources}


def test_no_include_cycle_among_the_folders():
    graph = includes()
    assert "util" in graph["live"]
    assert find_cycle(graph) is None


def test_commands_share_only_what_is_in_common():
    used = {(folder, other) for folder, others in includes().items() for other in others
            if other.startswith("cli/")}
    assert used and {pair for pair in used if pair[1] != "cli/common"} == set()


@pytest.mark.parametrize("folder", sorted({path.parent.name for path in (USER / "cli").rglob("*.c")}
                                          - {"standalone"}))
def test_no_call_cycle_within_a_folder_of_the_command(calls, folder):
    graph = {path: used for path, used in calls.items() if path.parent.name == folder}
    assert any(graph.values())
    assert find_cycle(graph) is None


def test_no_call_cycle_among_the_folders_of_the_command(calls):
    graph = defaultdict(set)
    for path, used in calls.items():
        graph[path.parent] |= {other.parent for other in used} - {path.parent}
    assert find_cycle(graph) is None


@pytest.mark.parametrize("library", ["libptwho.so", "libptwho.a"])
def test_the_library_has_nothing_of_the_service(library):
    service = {name for path in (USER / "service").glob("*.c")
               for name in symbols(object_of(path), "--defined-only", "--extern-only")}
    held = symbols(BUILD / library)
    assert "collector_new" in service and "live_open" in held
    assert service & held == set()
