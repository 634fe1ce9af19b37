# SPDX-License-Identifier: MIT
"""Reading with several threads gives the very output of reading with one."""
import json
import os
import random
import subprocess

import pytest

import made
from harness import BUILD, ptwho, ptwho_json, ptwho_lines, real_trace


def synthetic(kind, size):
    return subprocess.run([BUILD / "tests/bench/synthesize", kind, str(size)], check=True,
                          capture_output=True).stdout


def spoiled(data, seed, places):
    dice, data = random.Random(seed), bytearray(data)
    for _ in range(places):
        at = dice.randrange(len(data))
        data[at:at + dice.randrange(4)] = dice.choice([b"\x02\x82" * 9, dice.randbytes(3)])
    return bytes(data)


def as_capture(data, at_psbs=False):
    """The bytes as the trace of three CPUs, in records of uneven size."""
    dice, host, at = random.Random(0), made.Recorder(), 0
    for cpu in range(3):
        host.start(made.Thread(10 + cpu, "job", 0x104000000), cpu)
    while at < len(data):
        cpu, size = dice.randrange(3), dice.randrange(100_000)
        if at_psbs:
            size = max(data.find(b"\x02\x82" * 8, at + size // 4) - at - dice.randrange(3), 5000)
        host.streams[cpu]["bytes"] += data[at:at + size]
        at += size
        host.switch(1000 * at, host.threads[cpu], cpu)
        if at_psbs and dice.random() < 0.5:
            host.flush(1000 * at, cpu)
        else:
            host.tick(1000 * at, cpu)
    return host.finish(1000 * at + 1, per_chunk=6)


INPUTS = {
    "context": lambda: synthetic("context", 1 << 20),
    "wraps": lambda: synthetic("wraps", 2 << 20),
    "dense": lambda: (made.psb(made.tsc(1)) + made.pip(4096) * 399 + made.pip(8192)) * 300,
    "mixed": lambda: synthetic("mixed", 2 << 20),
    "spoiled": lambda: spoiled(synthetic("tnt", 3 << 20), 1, 300),
    "kvm": lambda: real_trace("skl-host-kvm.pt").read_bytes() * 2,
    "echo": lambda: real_trace("skl-echo-cpu3.pt").read_bytes() * 12,
    "capture": lambda: as_capture(synthetic("context", 1 << 20)),
    "ticks": lambda: subprocess.check_output([BUILD / "tests/bench/long_capture", str(4 << 20)]),
    "cut-at-psbs": lambda: as_capture(spoiled(synthetic("context", 1 << 20), 3, 200), at_psbs=True),
    "spoiled-capture": lambda: spoiled(as_capture(synthetic("tnt", 2 << 20)), 2, 3),
}


@pytest.mark.parametrize("name", INPUTS)
def test_threads_change_nothing(tmp_path, name):
    (path := tmp_path / "input").write_bytes(INPUTS[name]())
    for command in ["timeline", "--csv"], ["report", "--json"]:
        one, *others = (ptwho(*command, "--threads", count, path) for count in (1, 2, 5))
        assert len(one.stdout) > 400
        assert all((other.stdout, other.stderr) == (one.stdout, one.stderr) for other in others)


HOSTS = {
    "few-cpus": "cpus=3 vms=2 vcpus=2 ticks=60 part_ticks=25 vm_starts=3",
    # More CPUs than five threads have groups, so that each group has several.
    "many-cpus": "cpus=23 vms=6 vcpus=4 ticks=45 part_ticks=40 vm_starts=5 jobs=3 roots=2",
}


@pytest.fixture(scope="module", params=HOSTS)
def host(request, tmp_path_factory):
    """A simulated host's capture, and the simulator's own totals."""
    path = tmp_path_factory.mktemp("host") / "host.ptwho"
    truth = subprocess.check_output(
        [BUILD / "tests/bench/simulate", path, *HOSTS[request.param].split()])
    return path, json.loads(truth)


def same_on_any_threads(*command):
    one, *others = (ptwho(*command, "--threads", count) for count in (1, 2, 5))
    for other in others:
        assert (other.stdout, other.stderr) == (one.stdout, one.stderr)
    return one.stdout


@pytest.mark.parametrize("by", ["space", "process", "thread", "vm", "vcpu", "cpu", "task", "exit",
                                "exit,process"])
def test_each_report_of_a_host_is_the_same(host, by):
    report = json.loads(same_on_any_threads("report", "--json", "--by", by, host[0]))
    assert len(report["rows"]) > 1


def test_the_tree_of_a_host_is_the_same(host):
    assert len(same_on_any_threads("report", host[0]).splitlines()) > 10


@pytest.mark.parametrize("selection", [
    "--cpus 1-2", "--from 123ms --to 377ms", "--vm *1*", "--comm job* --cpus 0,2 --from 50ms"])
def test_a_selection_of_a_host_is_the_same(host, selection):
    path, truth = host
    for by in "process", "vcpu":
        rows = json.loads(same_on_any_threads("report", "--json", "--by", by, *selection.split(),
                                              path))["rows"]
        assert 0 < sum(row["time"] for row in rows) < truth["total"]


def test_top_of_a_host_is_the_same(host):
    """It has no --threads, and takes a thread for each core that it may use."""
    path, truth = host
    command, cores = ("top", "--interval", "170ms", path), sorted(os.sched_getaffinity(0))
    views = []
    try:
        for count in 1, 2, 5:
            os.sched_setaffinity(0, cores[:count])
            views.append(ptwho_lines(*command))
    finally:
        os.sched_setaffinity(0, cores)
    assert views[0] == views[1] == views[2]
    assert sum(view["total"] for view in views[0]) == truth["total"]

    # In a file, --from skips earlier parts, and so learns a slightly different cycle rate.
    for view in views[0]:
        rows = ptwho_json("report", "--by", "cpu", "--threads", 5, "--from", view["start"],
                          "--to", view["end"], "-", stdin=path.read_bytes())["rows"]
        assert [(cpu["guest"], cpu["host"], cpu["idle"]) for cpu in view["cpus"]] == \
            [(row["guest_time"], row["host_time"], row["idle_time"]) for row in rows]


def threads_of(*arguments):
    """How many the command has when it is well into its input, and waits for its reader."""
    with subprocess.Popen([BUILD / "ptwho", *arguments], stdout=subprocess.PIPE) as command:
        assert command.stdout.read(8 << 20)
        count = len(os.listdir(f"/proc/{command.pid}/task"))
        command.kill()
    return count


@pytest.mark.parametrize("name, whole_folder", [
    ("context", False), ("capture", False), ("capture", True)])
def test_the_threads_that_are_asked_for_are_there(tmp_path, name, whole_folder):
    # What was read to tell the format is taken on one thread.
    data = made.psb() + bytes(8 << 20) + synthetic("context", 8 << 20)
    (path := tmp_path / "input.ptwho").write_bytes(as_capture(data) if name == "capture" else data)
    command = "timeline", "--json", tmp_path if whole_folder else path
    one, three, twelve = (threads_of(*command, "--threads", count) for count in ("1", "3", "12"))
    # A sanitizer adds a thread of its own when the first one starts.
    assert three >= one + 2 and twelve == three + 9
