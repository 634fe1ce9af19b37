# SPDX-License-Identifier: MIT
"""The examples of --help that need more than a capture, run as they are written."""
import os
import subprocess

import pytest

from examples import COMMANDS, examples_of, needs_branches, needs_only_a_capture
from harness import BUILD
from rig import rig

# Some run until they are stopped, and some lack a host to talk to. None may be a usage error.
SCRIPT = """
modprobe ptwho
ptwho() {
    case "$*" in check | "record --duration 5s") limit=3 ;; *) limit=1 ;; esac
    timeout $limit /usr/bin/ptwho "$@"
    echo $? >>/work/statuses
}
while read -r line; do
    : >statuses
    (eval "$line") </dev/null >/dev/null 2>>out/errors
    echo $(cat statuses) >>out/statuses
done <examples
"""

# Those with --server name servers that are not ours to ask. test_fleet.py starts its own.
EXAMPLES = [line for command in COMMANDS for line in examples_of(command) if "--server" not in line]


@pytest.mark.slow
def test_none_is_refused(tmp_path):
    lines = [line for line in EXAMPLES if not needs_only_a_capture(line)
             and not needs_branches(line)] + ["ptwho events --live trace.ptwho"]
    result = rig.run(SCRIPT, tmp_path, files={"examples": "\n".join(lines) + "\n"})
    statuses = dict(zip(lines, result.text("statuses").splitlines(), strict=True))
    assert [line for line in lines if "2" in statuses[line].split()] == lines[-1:], (
        result.text("errors"))
    assert statuses["ptwho record --duration 5s"] == statuses["ptwho check"] == "0"


def test_those_that_follow_branches(tmp_path):
    record = "ptwho record --mode branches --user-only -o out/branches.ptwho -- true"
    result = rig.run(f"modprobe ptwho && {record}", tmp_path)
    subprocess.run(["bash", "-ec", "\n".join(filter(needs_branches, EXAMPLES))], check=True,
                   cwd=result.out, env=dict(os.environ, PATH=f"{BUILD}:{os.environ['PATH']}"))
    assert (result.out / "stacks.folded").read_text()
