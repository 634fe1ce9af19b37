# SPDX-License-Identifier: MIT
"""Where things are, and how the rig runs the host's tools."""
import os
import subprocess
import sys
from pathlib import Path
from typing import Optional, Union

RIG = Path(__file__).resolve().parent.parent
ROOT = RIG.parent.parent
BUILD = Path(os.environ.get("PTWHO_BUILD", ROOT / "build")).resolve()
JOBS = f"-j{len(os.sched_getaffinity(0))}"
SEARCH_PATH = os.environ.get("PATH", "/usr/bin") + ":/usr/sbin:/sbin"

Argument = Union[str, Path]


class RigError(Exception):
    """The rig failed, as opposed to the script. The message is for the user."""


def tail(text: str, lines: int = 40) -> str:
    return "\n".join(text.splitlines()[-lines:])


def announce(message: str) -> None:
    print(f"rig: {message}", file=sys.stderr, flush=True)


def tool(*command: Argument, cwd: Optional[Path] = None, stdin: bytes = b"",
         check: bool = True) -> bytes:
    """Runs a command and returns its output. Its messages are shown only if it fails."""
    # An outer make's flags and job server are not meant for ours.
    env = {name: value for name, value in os.environ.items()
           if name not in ("MAKEFLAGS", "MFLAGS", "MAKELEVEL")}
    env.update(LC_ALL="C", PATH=SEARCH_PATH)
    try:
        done = subprocess.run(command, cwd=cwd, env=env, input=stdin, capture_output=True)
    except FileNotFoundError:
        raise RigError(f"{command[0]} is not installed; run `make deps`") from None
    if check and done.returncode:
        messages = (done.stderr or done.stdout).decode(errors="replace")
        raise RigError(f"`{' '.join(map(str, command))}` failed:\n{tail(messages)}")
    return done.stdout


def installed(path: str) -> Path:
    if not os.path.exists(path):
        raise RigError(f"{path} is not installed; run `make deps`")
    return Path(path)
