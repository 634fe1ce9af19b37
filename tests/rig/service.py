# SPDX-License-Identifier: MIT
"""Real systemd in the rig, with the files that `make install` gives."""
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, ROOT
from rig import rig

SYSTEMD = Path("/lib/systemd")
# Enough to reach multi-user.target with a journal. The rest would only fail slowly.
UNITS = ["basic.target", "sysinit.target", "multi-user.target", "shutdown.target",
         "sockets.target", "modprobe@.service", "systemd-journald.service",
         "systemd-journald.socket", "systemd-journald-dev-log.socket"]

BOOT = """
until [ -S /run/systemd/private ]; do sleep 0.1; done
systemctl start systemd-journald
show() { systemctl show --value -p "$1" ptwho; }
state() { systemctl show -p ActiveState,MainPID,NRestarts,Result,ExecMainStatus,StatusText \\
    -p WatchdogTimestampMonotonic,ExecMainStartTimestampMonotonic ptwho >out/$1.state; }
journalctl -f -u ptwho -o json --output-fields PRIORITY,MESSAGE >out/journal &
logged() {
    for _ in $(seq 100); do grep -q "$1" out/journal && return; sleep 0.1; done
    cat out/journal
    return 1
}
"""


def install(root):
    """Fills the folder `root`, which run() lays over the machine's own files."""
    if not (SYSTEMD / "systemd").exists():
        pytest.skip("systemd is not installed")
    subprocess.run(["make", "-s", "install", f"O={BUILD}", f"DESTDIR={root}", "PREFIX=/usr"],
                   cwd=ROOT, check=True)
    units = root / "usr/lib/systemd/system"
    for name in UNITS:
        (units / name).write_bytes((SYSTEMD / "system" / name).read_bytes())
    (units / "default.target").symlink_to("multi-user.target")
    (root / "etc/machine-id").write_text("1" * 32 + "\n")


def run(script, folder, root, copy=(), programs=(), **options):
    return rig.run(script, folder, root=root, init=SYSTEMD / "systemd",
                   copy=[SYSTEMD / "systemd", SYSTEMD / "systemd-journald", *copy],
                   programs=["systemctl", "journalctl", *programs], **options)
