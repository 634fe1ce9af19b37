# SPDX-License-Identifier: MIT
"""Many commands in one run of the rig, each with its own output and exit status."""
from types import SimpleNamespace

from rig import rig

# `step NAME COMMAND...` runs a command, `unprivileged COMMAND` a line as the user nobody, and
# `await FILE` waits until something is in that file.
PRELUDE = """
step() {
    name=$1
    shift
    "$@" >out/$name.out 2>out/$name.err
    echo $? >out/$name.status
}
unprivileged() { su nobody -c "$*"; }
await() { until [ -s "$1" ]; do sleep 0.05; done; }
"""


class Steps:
    def __init__(self, script, folder, **options):
        self.result = rig.run(PRELUDE + script, folder, **options)
        self.out = self.result.out

    def __getitem__(self, name):
        text = self.result.text
        return SimpleNamespace(status=int(text(f"{name}.status")), stdout=text(f"{name}.out"),
                               stderr=text(f"{name}.err"))

    def expect(self, name, status, *phrases):
        """Checks a step's exit status, and that its standard error has each phrase."""
        step = self[name]
        assert step.status == status, step.stderr
        for phrase in phrases:
            assert phrase in step.stderr
        return step
