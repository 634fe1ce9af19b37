# SPDX-License-Identifier: MIT
"""A terminal to run a command in and look at: a tmux server of the test's own."""
import os
import shlex
import subprocess
import tempfile
import time

from harness import BUILD

PATIENCE_SECONDS = 60


class Terminal:
    """Runs a line of bash, with the built ptwho on PATH, and then prints `status N`."""

    def __init__(self, line, folder, columns=80, rows=24):
        # A socket's path must be short.
        self.private = tempfile.TemporaryDirectory()
        # Where pytest loads readline, that exports a size, which ncurses would keep to.
        script = ("unset LINES COLUMNS; "
                  f"export PATH={shlex.quote(str(BUILD))}:$PATH LC_ALL=C.UTF-8 TZ=UTC; "
                  f"trap : INT; {line}; echo status $?; read")
        self.tmux("new-session", "-d", "-x", columns, "-y", rows, "-c", folder,
                  "bash", "-c", script)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.tmux("kill-server")
        self.private.cleanup()

    def tmux(self, *words):
        return subprocess.run(
            ["tmux", "-u", "-f", os.devnull, "-S", f"{self.private.name}/socket", *map(str, words)],
            check=True, capture_output=True, encoding="utf-8").stdout

    def lines(self):
        return self.tmux("capture-pane", "-p").splitlines()

    def until(self, wanted):
        """The screen's lines, once they hold a text or satisfy a function, and stand still."""
        holds = wanted if callable(wanted) else lambda lines: wanted in "\n".join(lines)
        deadline, before = time.monotonic() + PATIENCE_SECONDS, None
        while (lines := self.lines()) != before or not holds(lines):
            assert time.monotonic() < deadline, "\n".join(lines)
            before = lines
            time.sleep(0.02)
        return lines

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def resize(self, columns, rows):
        self.tmux("resize-window", "-x", columns, "-y", rows)
