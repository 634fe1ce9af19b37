# SPDX-License-Identifier: MIT
"""What a benchmark case uses. Each tests/bench/*_cases.py lists its own in CASES."""
import os
import subprocess
from dataclasses import dataclass
from typing import Callable, Optional

from harness import BUILD, TRACES

PTWHO = BUILD / "ptwho"
PROGRAMS = BUILD / "tests" / "bench"


class Skip(Exception):
    """The case lacks what it needs on this machine."""


@dataclass
class Result:
    value: float
    detail: str = ""


@dataclass
class Case:
    name: str
    run: Callable[["Bench"], Result]
    target: Optional[float] = None
    unit: str = "x libipt"
    lower_is_better: bool = False
    input: str = ""  # cases with the same input run together, so that it is made once


def usage_of(*command, stdin=None):
    """The resources used by a command that must succeed."""
    with subprocess.Popen([str(word) for word in command], stdin=stdin, stdout=subprocess.DEVNULL,
                          stderr=subprocess.PIPE, text=True) as child:
        complaints = child.stderr.read()
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, child.args, stderr=complaints)
    return usage


def cpu_time(usage):
    return usage.ru_utime + usage.ru_stime


def cpu_seconds(*command):
    return cpu_time(usage_of(*command))


def loop(name, path):
    """The CPU seconds of one of the loops in loops.c, and how many things it found."""
    seconds, found = subprocess.run([PROGRAMS / "loops", name, path], check=True, text=True,
                                    capture_output=True).stdout.split()
    return float(seconds), int(found)


class Bench:
    def __init__(self, folder, size, rounds):
        self.folder, self.size, self.rounds = folder, size, rounds
        self._packets = {}

    def trace(self, name):
        """Raw PT of about self.size bytes: a recording repeated, or one from synthesize.c."""
        path = self.folder / f"{name}.pt"
        if path.exists():
            return path
        if name in ("tnt", "context", "wraps"):
            with path.open("wb") as file:
                subprocess.run([PROGRAMS / "synthesize", name, str(self.size)], stdout=file,
                               check=True)
        elif (TRACES / path.name).exists():
            recording = (TRACES / path.name).read_bytes()
            path.write_bytes(recording * -(-self.size // len(recording)))
        else:
            raise Skip(f"{path.name} is not in {TRACES}; set PTWHO_TRACES")
        return path

    def best(self, seconds):
        """The least of several runs: other work on the machine only ever adds time."""
        return min(seconds() for _ in range(self.rounds))

    def libipt_packets(self, path):
        if path not in self._packets:
            self._packets[path] = loop("libipt", path)[1]
        return self._packets[path]

    def against_libipt(self, path, seconds):
        """The two take turns, so that both meet the machine in the same state."""
        rounds = [(loop("libipt", path)[0], seconds()) for _ in range(self.rounds)]
        theirs, ours = map(min, zip(*rounds))
        megabytes = path.stat().st_size / 1e6
        return Result(theirs / ours,
                      f"{megabytes / ours:5.0f} MB/s, libipt {megabytes / theirs:.0f}")
