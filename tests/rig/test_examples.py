# SPDX-License-Identifier: MIT
"""The examples of --help that need more than a capture, run as they are written."""
from examples import COMMANDS, examples_of, needs_only_a_capture
from rig import rig

# Some run until they are stopped, and some lack a host to talk to. None may be a usage error.
SCRIPT = """
modprobe ptwho
ptwho() { timeout 1 /usr/bin/ptwho "$@"; status=$?; echo $status >>/work/statuses; }
while read -r line; do
    : >statuses
    (eval "$line") </dev/null >/dev/null 2>>out/errors
    echo $(cat statuses) >>out/statuses
done <examples
"""


def test_none_is_refused(tmp_path):
    lines = [line for command in COMMANDS for line in examples_of(command)
             if not needs_only_a_capture(line)] + ["ptwho events --live trace.ptwho"]
    result = rig.run(SCRIPT, tmp_path, files={"examples": "\n".join(lines) + "\n"})
    statuses = dict(zip(lines, result.text("statuses").splitlines(), strict=True))
    assert [line for line in lines if "2" in statuses[line].split()] == lines[-1:], (
        result.text("errors"))
    assert statuses["ptwho record --duration 5s"] == statuses["ptwho check"] == "0"
