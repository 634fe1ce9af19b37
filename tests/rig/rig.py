# SPDX-License-Identifier: MIT
"""Runs scripts in the rig from pytest: `from rig import rig`, then `rig.run(script, folder)`."""
import functools
import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

from rig.truth import Truth

RUN = Path(__file__).resolve().parent / "run"
RIG_FAILED = 125
LONG_NAMES = {"programs": "with", "modules": "module"}


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str
    out: Path

    def text(self, name):
        """A file that the script left in out/, or truth.log or console.log."""
        return (self.out / name).read_text(errors="replace")

    def json(self, name):
        return json.loads(self.text(name))

    def json_lines(self, name):
        return [json.loads(line) for line in self.text(name).splitlines()]

    @functools.cached_property
    def truth(self):
        return Truth(self.text("truth.log"))


def _flags(options):
    for name, value in options.items():
        flag = "--" + LONG_NAMES.get(name, name).replace("_", "-")
        for item in value if isinstance(value, (list, tuple)) else [value]:
            if item is True:
                yield flag
            elif item is not None and item is not False:
                yield f"{flag}={item}"


def run(script, folder, *, status=0, files=None, **options):
    """Runs the text `script`, and checks its exit status unless `status` is None.

    `folder` is an empty one, such as tmp_path; the results arrive in its `out`. `files` maps names
    in the script's working directory to text, bytes or a Path to copy. The other options are those
    of tests/rig/run, as in kernel="6.12", cpus=4, append="pti=off", no_kvm=True; programs=["perf"]
    is --with and modules=["vhost_vsock"] is --module.
    """
    inputs, out = Path(folder) / "in", Path(folder) / "out"
    inputs.mkdir(parents=True)
    for name, content in (files or {}).items():
        path = inputs / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            path.symlink_to(content.resolve(strict=True))
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    done = subprocess.run([RUN, "--in", inputs, "--out", out, *_flags(options), "-"], input=script,
                          capture_output=True, text=True, errors="replace")
    assert status in (None, done.returncode), (
        f"the rig exited with {done.returncode}\n{done.stdout[-4000:]}\n{done.stderr[-12000:]}")
    return Result(done.returncode, done.stdout, done.stderr, out)
