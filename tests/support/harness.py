# SPDX-License-Identifier: MIT
"""What the tests share: where things are, and how to run the command."""
import json
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("PTWHO_BUILD", ROOT / "build"))
TRACES = Path(os.environ.get("PTWHO_TRACES", ROOT.parent / "shared" / "traces"))


def real_trace(name):
    """The path of a trace from real hardware. Skips the test where it is absent."""
    path = TRACES / name
    if not path.exists():
        pytest.skip(f"{name} is not in {TRACES}; set PTWHO_TRACES")
    return path


def ptwho(*args, status=0, stdin=b""):
    """Runs the command and checks its exit status. Its output comes back as text."""
    done = subprocess.run([BUILD / "ptwho", *map(str, args)], input=stdin, capture_output=True,
                          timeout=300)
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert done.returncode == status, done.stderr
    return done


def ptwho_json(*args, **options):
    return json.loads(ptwho(*args, "--json", **options).stdout)


def ptwho_lines(*args, **options):
    """For the commands that print one JSON object a line."""
    return [json.loads(line) for line in ptwho(*args, "--json", **options).stdout.splitlines()]
