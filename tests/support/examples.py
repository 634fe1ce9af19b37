# SPDX-License-Identifier: MIT
"""The commands, and the examples that their --help opens with."""
import re

from harness import ROOT, ptwho

COMMANDS = re.findall(r"^\tX\((\w+)\)", (ROOT / "user/cli/common/commands.h").read_text(), re.M)


def examples_of(*command):
    title, *lines = ptwho(*command, "--help").stdout.split("\n\n")[0].splitlines()
    assert title == "Examples:" and lines
    return [line.split("#")[0].strip() for line in lines]


def needs_branches(line):
    return bool(re.search(r"--by function|--format (folded|pprof)", line))


def needs_only_a_capture(line):
    return ("trace.ptwho" in line and not needs_branches(line)
            and not re.search(r"ptwho (record|agent|snapshot)", line))
