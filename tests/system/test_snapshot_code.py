# SPDX-License-Identifier: MIT
"""The code in snapshots, with a replay of a made capture. The rig has the kernel's."""
import random
import shutil
import struct
import subprocess

import pytest

import made
import made_flow
from collecting import Collector
from harness import ptwho, ptwho_json, ptwho_lines

ROUNDS, MS = 10, 10**6


@pytest.fixture
def program(tmp_path):
    """It is padded with code that does not compress."""
    program = made_flow.Program(tmp_path / "program")
    subprocess.run(["cc", "-xassembler", "-", "-nostdlib", "-shared", "-o", program.path,
                    f"-Wl,--build-id=0x{program.build_id.hex()},-z,separate-code"],
                   input=made_flow.SOURCE.encode() + b".byte " + b",".join(
                       b"%d" % byte for byte in random.Random(1).randbytes(100_000)) + b"\n",
                   check=True)
    return program


@pytest.fixture
def capture(program, tmp_path):
    """The program runs, and then trace is lost, which a trigger can fire on."""
    host = made_flow.start(made_flow.JOB)
    image = bytearray(program.image(made_flow.space_id(made_flow.JOB), str(program.path)))
    struct.pack_into("<Q", image, 40, program.path.stat().st_ino)
    host.add(made_flow.IMAGE, 1, bytes(image))
    program.run(host, 100, ROUNDS)
    host.tick(MS)
    host.tick(2 * MS, gap=made.RING_FULL)
    (tmp_path / "capture").write_bytes(host.finish(3 * MS))
    return tmp_path / "capture"


def snapshot(folder, capture, trigger={}, **recorder):
    """Its path, and the service's log."""
    folder.mkdir()
    with Collector(folder, capture, trigger=dict(loss="yes", **trigger), recorder=recorder,
                   capture={"enabled": "no"}) as collector:
        collector.wait()
    path, = (folder / "snapshots").iterdir()
    return path, collector.log.read_text()


def calls(path):
    return {row["function"]: row["calls"]
            for row in ptwho_json("report", "--by", "function", path)["rows"] if row["calls"]}


def test_it_decodes_when_the_program_is_gone_and_is_otherwise_the_same(program, capture, tmp_path):
    plain, _ = snapshot(tmp_path / "plain", capture)
    saved, log = snapshot(tmp_path / "saved", capture, code="all")
    program.path.unlink()
    assert "of code and symbols" in log and "cannot" not in log
    assert calls(saved) == {"outer": ROUNDS, "thunk": ROUNDS, "leaf": 2 * ROUNDS}
    assert calls(plain) == {}
    for command in ["timeline"], ["events"], ["report", "--by", "cpu"]:
        assert ptwho_lines(*command, saved) == ptwho_lines(*command, plain)
    assert ptwho("report", saved).stderr == ptwho("report", plain).stderr


def test_a_replaced_file_is_not_saved(program, capture, tmp_path):
    other = made_flow.Program(tmp_path / "other", bytes(20))
    shutil.copyfile(other.path, program.path)
    path, log = snapshot(tmp_path / "service", capture, code="user")
    assert "1 files were gone or replaced" in log
    assert made_flow.binaries_of(path.read_bytes()) == []


@pytest.mark.parametrize("settings, words", [
    (dict(code_limit="64K"), "did not fit; raise --code-limit"),
    (dict(trigger={"budget": "64K"}), "does not fit in the triggers' budget")])
def test_without_room_for_the_code_the_trace_is_still_written(capture, tmp_path, settings, words):
    path, log = snapshot(tmp_path / "service", capture, code="user", **settings)
    assert words in log and path.stat().st_size < 64 << 10
    assert calls(path) == {"outer": ROUNDS, "thunk": ROUNDS, "leaf": 2 * ROUNDS}


@pytest.mark.parametrize("trace, code, status", [
    ("mode = branches", "all", 0), ("mode = context", "none", 0), ("mode = context", "all", 2),
    ("mode = branches\nuser-only = yes", "kernel", 2)])
def test_code_needs_a_trace_that_can_use_it(tmp_path, trace, code, status):
    (tmp_path / "conf").write_text(f"[recorder]\ncode = {code}\n[trace]\n{trace}\n")
    done = ptwho("collect", "--check", "--config", tmp_path / "conf", status=status)
    assert ("conf:2: this trace has no branches" in done.stderr) == bool(status)
