# SPDX-License-Identifier: MIT
"""export --format pprof of made captures, as protoc and pprof itself read it."""
import struct

import pytest

import made
import made_flow
import made_guests
from folded import folded
from harness import ROOT, ptwho, ptwho_json
from made_machine import CGROUP, CGROUP_MOVE
from viewers.pprof import Profile, export, names, top

ROUNDS = 10


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("root") / "bin"
    folder.mkdir()
    return made_flow.Program(folder / "program")


def test_stacks_and_counts_are_the_programs(program, tmp_path):
    data = made.pack(made_flow.capture(program, ROUNDS))
    profile = Profile(export(tmp_path, "-", stdin=data))
    assert profile.units == {"cpu": "nanoseconds", "instructions": "count", "calls": "count"}
    assert profile.sums("instructions", lambda it: (it.locations[0].file, names(it)[-1])) == {
        ("/bin/program", name): count * ROUNDS
        for name, count in dict(main=3, outer=2, thunk=3, leaf=4).items()}
    assert profile.sums("calls", lambda it: ";".join(names(it)[1:])) == {
        f"main;{stack}": ROUNDS for stack in ("outer", "outer;thunk", "outer;leaf", "leaf")}
    assert profile.sums("cpu", lambda it: ";".join([it.labels["thread"], *names(it)])) == folded(
        "-", stdin=data)

    report = ptwho_json("report", "--by", "function", "-", stdin=data)
    assert profile.fields["duration_nanos"] == [report["end"] - report["start"]]
    assert profile.fields["time_nanos"] == [1_772_000_000 * 10**9]


@pytest.fixture(scope="module")
def job_and_vm(program):
    vmm = made.Thread(50, "vmm", 0x6000)
    host = made_flow.start_job(program)
    host.add(CGROUP, 0, struct.pack("<QQQ256s", 1, 0, 0, b""))
    host.add(CGROUP, 0, struct.pack("<QQQ256s", 2, 1, 0, b"job.service"))
    host.add(CGROUP_MOVE, 0, struct.pack("<iiQ", made_flow.JOB.pid, 0, 2))
    vm = made_guests.Vm(host, vmm, "web01")
    time = program.run(host, 100, ROUNDS)
    host.run(time + 100, vmm)
    host.enter(time + 200, vm.vmcs, 0x30000)
    return host.finish(program.run(host, time + 300, ROUNDS))


def test_labels_say_who_ran(program, job_and_vm, tmp_path):
    def labels(*options):
        profile = Profile(export(tmp_path, "--root", program.path.parents[1], *options, "-",
                                 stdin=job_and_vm))
        return [sample.labels for sample in profile.samples]

    job = dict(where="host", process="job", thread="job", pid="40", cgroup="/job.service")
    guest = dict(where="guest", vm="web01", cr3="0x30000", includes="idle+kernel")
    host_side = dict(where="host", vm="web01", process="vmm", thread="vmm", pid="50")
    assert all(wanted in labels() for wanted in (job, guest, host_side)), labels()
    assert {it["vm"] for it in labels("--vm", "web01")} == {"web01"}


@pytest.mark.slow
@pytest.mark.parametrize("focus, selection", [
    ([], []), (["-tagfocus=cgroup=^/job"], ["--cgroup", "/job*"]),
    (["-tagfocus=process=^job$"], ["--comm", "job"]), (["-tagfocus=vm=web01"], ["--vm", "web01"])])
def test_pprof_itself_has_the_reports_totals(program, job_and_vm, tmp_path, focus, selection):
    arguments = "--root", program.path.parents[1], "-"
    path = export(tmp_path, *arguments, stdin=job_and_vm)
    rows = ptwho_json("report", "--by", "function", *selection, *arguments,
                      stdin=job_and_vm)["rows"]
    wanted = {}
    for row in rows:
        flat, cumulative = wanted.get(row["function"], (0, 0))
        wanted[row["function"]] = flat + row["self"], cumulative + row["total"]
    assert rows and top(path, *focus) == (sum(row["self"] for row in rows), wanted)


def test_any_name_is_valid_text_and_a_long_one_is_whole(program, tmp_path):
    tail = b';\x1b[2J\n"\xff' + b"x" * 50_000
    binary = program.binary(lambda name: name.encode() + tail)
    data = made.pack(made_flow.capture(program, binary=binary, part_bytes=4096))
    found = {name for sample in Profile(export(tmp_path, "-", stdin=data)).samples
             for name in names(sample)}
    assert 'leaf;\\x1b[2J\\x0a"\\xff' + "x" * 50_000 in found


def test_an_empty_selection_gives_a_profile_without_samples(program, tmp_path):
    data = made.pack(made_flow.capture(program))
    profile = Profile(export(tmp_path, "--comm", "nobody", "-", stdin=data))
    assert profile.samples == [] and "cpu" in profile.units


def test_a_context_capture_is_refused_and_leaves_no_file(tmp_path):
    done = ptwho("export", "--format", "pprof", "-o", tmp_path / "profile",
                 ROOT / "tests/data/format-1.ptwho", status=1)
    assert "--mode branches" in done.stderr and not list(tmp_path.iterdir())
