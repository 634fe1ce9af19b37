# SPDX-License-Identifier: MIT
"""The instruction flow of made captures, where every count is known. The rig has the real ones."""
import json
import struct
import subprocess

import pytest

import made
import made_flow
import made_guests
from folded import folded, stacks_of
from harness import BUILD, ROOT, ptwho, ptwho_json, ptwho_lines

ROUNDS = 10
STACKS = {"[incomplete];main" + rest
          for rest in ("", ";outer", ";outer;thunk", ";outer;leaf", ";leaf")}
CONTEXT_CAPTURE = ROOT / "tests/data/format-1.ptwho"


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("root") / "bin"
    folder.mkdir()
    return made_flow.Program(folder / "program")


def file_of(program, **options):
    return made.pack(made_flow.capture(program, ROUNDS, **options))


def decoded(stacks):
    return {stack for stack in stacks if not stack.endswith("[untraced]")}


def functions(data, *options):
    report = ptwho_json("report", "--by", "function", *options, "-", stdin=data)
    return report, {row["function"]: row for row in report["rows"]}


def test_counts_with_returns_compressed_across_a_thunk(program):
    report, rows = functions(file_of(program))
    assert {name: (rows[name]["instructions"], rows[name]["calls"], rows[name]["tail_calls"])
            for name in program.starts} == {
        "main": (3 * ROUNDS, 0, 0), "outer": (2 * ROUNDS, ROUNDS, 0),
        "thunk": (3 * ROUNDS, ROUNDS, 0), "leaf": (4 * ROUNDS, 2 * ROUNDS, ROUNDS)}
    assert report["mismatches"] == 0
    assert sum(rows[name]["self"] for name in program.starts) == pytest.approx(
        ROUNDS * made_flow.ROUND_NS, rel=0.02)
    assert decoded(stacks_of(folded("-", stdin=file_of(program)), "job")) == STACKS


def test_a_raw_trace_without_a_pip_is_decoded(program):
    """One round of the program, at the addresses that it was linked for."""
    main, leaf = (0x1000 + program.starts[name] for name in ("main", "leaf"))
    trace = (made.psb(made.tsc(1000)) + b"\x99\x01" + made_flow.ip_packet(0x11, main) +
             made_flow.ip_packet(0x0d, leaf) + made_flow.tnt(1, 1, 1, 1) +
             made_flow.ip_packet(0x1d, main) + b"\x01" + made.psb(made.tsc(2000)))
    report, rows = functions(trace, "--kernel", program.path)
    assert (report["instructions"], report["mismatches"], rows["main"]["pid"]) == (12, 0, None)


def time_in_program(program, data):
    _, rows = functions(data, "--root", program.path.parents[1])
    return sum(rows[name]["self"] for name in program.starts)


def test_a_short_sleep_does_not_stretch_what_ran_before_it(program):
    host = made_flow.start_job(program)
    end = program.run(host, 100, ROUNDS)
    host.put(end, made.tsc(host.zero + end + 100))
    assert time_in_program(program, host.finish(end + 200)) == ROUNDS * made_flow.ROUND_NS


def test_the_pause_at_a_tick_does_not_stretch_what_ran_before_it(program):
    host = made_flow.start_job(program)
    end = program.run(host, 100, ROUNDS)
    host.tick(end + 100)
    assert time_in_program(program, host.finish(end + 200)) == ROUNDS * made_flow.ROUND_NS


@pytest.mark.parametrize("speed", [0.5, 2])
def test_cycles_count_at_the_frequency_of_their_time(program, speed):
    """The recorder writes a cycle for each ns that it is given, also after the CBR."""
    host = made_flow.start_job(program)
    change = program.run(host, 100, ROUNDS)
    host.put(change, made.cbr(int(made.RATIO * speed)))
    end = change + int((program.run(host, change, ROUNDS) - change) / speed)
    host.tick(end)
    assert time_in_program(program, host.finish(end + 100)) == end - 100


def test_code_before_a_sleep_is_dated_by_the_learnt_cycle_rate(program):
    """The CPU is 0.4% slower than its ratios say, which three ticks without a sleep show."""
    host, slowness, wraps, start = made_flow.start_job(program), 1.004, 2500, 0
    for _ in range(3):
        for wrap in range(wraps):
            host.put(start + (wrap + 1) * 4095, b"")
        start += int(wraps * 4095 * slowness)
        host.tick(start)
    end = program.run(host, start, 5000)
    host.put(end, made.tsc(host.zero + end + 10**6))
    assert time_in_program(program, host.finish(end + 2 * 10**6)) == pytest.approx(
        (end - start) * slowness, abs=3000)


@pytest.mark.parametrize("sleeper", [made.IDLE, made.Thread(15, "kworker")], ids=lambda t: t.comm)
def test_user_code_dated_into_a_kernel_threads_time_is_decoded(program, sleeper):
    """Without cycle counts, the trace's times are rougher than those of the switches."""
    host = made_flow.start_job(program)
    host.switch(100 + 2 * made_flow.ROUND_NS, made.IDLE)
    host.switch(100 + 4 * made_flow.ROUND_NS, sleeper)
    host.switch(100 + 7 * made_flow.ROUND_NS, made_flow.JOB)
    end = program.run(host, 100, ROUNDS)
    report, rows = functions(host.finish(end + 100), "--root", program.path.parents[1])
    assert (report["instructions"], report["mismatches"]) == (12 * ROUNDS, 0)
    assert "[no image]" not in rows


def test_a_root_of_unknown_owner_is_not_given_the_code_of_the_one_before(program):
    host = made_flow.start_job(program)
    host.switch(50, made.IDLE)
    host.load(60, 0x9000)
    end = program.run(host, 100, ROUNDS)
    report, rows = functions(host.finish(end + 100), "--root", program.path.parents[1])
    assert report["instructions"] == 0 and "[no image]" in rows


def test_names_stay_text(program):
    data = file_of(program, binary=program.binary(lambda name: name.encode() + b';\x1b[2J\n"\xff'))
    for command in (["report", "--by", "function"], ["events", "--sample-period", "100ns"],
                    ["export", "--format", "folded", "-o", "-"]):
        assert "\x1b" not in ptwho(*command, "-", stdin=data).stdout
    assert max(stack.count(";") for stack in decoded(folded("-", stdin=data))) == 4
    assert any(name.startswith('leaf;\x1b[2J\n"') for name in functions(data)[1])


@pytest.mark.parametrize("offset, value", [(32, 21), (60, 1 << 30), (64, 0), (68, 1 << 31),
                                           (72, 1 << 20), (76, 1 << 20), (80, 1 << 20)])
def test_unsound_code_is_no_image(program, offset, value):
    binary = bytearray(program.binary())
    struct.pack_into("<I", binary, offset, value)
    report, rows = functions(file_of(program, binary=bytes(binary)))
    assert report["instructions"] == 0 and rows["[no image]"]["file"] == "/bin/program"


def test_code_that_lost_a_part_is_no_image(program):
    records = made_flow.capture(program)
    del records[-3]
    assert functions(made.pack(records))[0]["instructions"] == 0


def test_a_root_serves_only_with_the_same_build_id(program, tmp_path):
    data = file_of(program, binary=b"")
    assert functions(data, "--root", program.path.parents[1])[0]["instructions"] == 12 * ROUNDS
    (tmp_path / "bin").mkdir()
    made_flow.Program(tmp_path / "bin/program", bytes(20))
    assert functions(data, "--root", tmp_path)[0]["instructions"] == 0


def test_a_link_does_not_lead_out_of_a_root(program, tmp_path):
    (tmp_path / "bin").symlink_to(program.path.parent)
    assert functions(file_of(program, binary=b""), "--root", tmp_path)[0]["instructions"] == 0


def test_wrong_code_is_counted_and_ends(program):
    """A jump to itself would need no trace at all."""
    binary = program.binary().replace(program.code, b"\xeb\xfe" + program.code[2:])
    report, rows = functions(file_of(program, binary=binary))
    assert report["mismatches"] >= 1 and "[mismatch]" in rows


@pytest.fixture(scope="module")
def guests(program, tmp_path_factory):
    """Two VMs run the program in a forked process. Each agent's file tells of the mapping."""
    threads = made.Thread(50, "vmm", 0x5000), made.Thread(60, "vmm", 0x6000)
    host, options, time = made_flow.start(threads[0]), [], 1000
    for thread, name in zip(threads, ("web01", "db01")):
        vm = made_guests.Vm(host, thread, name)
        host.run(time, thread)
        host.enter(time + 100, vm.vmcs, 0x30000)
        time = program.run(host, time + 200, ROUNDS) + 200
        host.load(time - 100, thread.root)
        table = tmp_path_factory.mktemp(name) / "names"
        table.write_bytes(made_guests.GREETING + b"".join(
            made_guests.message(kind, vm.tsc(10), payload) for kind, payload in [
                (2, made_guests.space(0x20000, 7, "parent")), (4, bytes(8) + program.image(7)),
                (5, struct.pack("<QQQQQiI", 0, 0x20000, 7, 0x30000, 8, 8, 0)),
                (2, made_guests.space(0x30000, 8, "child"))]) +
            made_guests.clock_message(vm.tsc(10**6)))
        options += ["--guest-table", f"{name}={table}"]
    return host.finish(time), options


def test_a_guests_process_is_decoded_from_its_root_by_the_agents_mappings(program, guests):
    data, tables = guests
    lines = folded("-", *tables, "--guest-root", f"db01={program.path.parents[1]}", stdin=data)
    assert decoded(stacks_of(lines, "db01;child")) == STACKS
    assert {stack.rpartition(";")[2] for stack in decoded(stacks_of(lines, "web01;child"))} == {
        "[no image]"}


@pytest.mark.parametrize("flags, stack", [(0, "[incomplete];main;outer"),
                                          (made_guests.UNKNOWN, "[incomplete];outer")])
def test_a_guests_thread_keeps_its_stack_unless_it_may_have_run_unseen(program, flags, stack):
    """`first` is stopped in leaf(), and returns from it after another thread has run."""
    vmm, root = made.Thread(50, "vmm", 0x5000), 0x20000
    main, outer, leaf = (made_flow.LOADED + program.starts[name]
                         for name in ("main", "outer", "leaf"))
    host, ip = made_flow.start(vmm), made_flow.ip_packet
    vm = made_guests.Vm(host, vmm, "web01")
    host.add(made_guests.SPACE, 1, made_guests.space(root, 7, "first", vmm.pid))
    host.add(made_guests.IMAGE, 2, struct.pack("<Q", vmm.pid) + program.image(7))
    for time, comm, tid, how in ((3, "first", 7, 0), (1000, "second", 8, flags),
                                 (3000, "first", 7, 0)):
        host.add(made_guests.GUEST_SWITCH, time, made_guests.guest_switch(
            vmm.pid, made_guests.thread(root, 7, comm, tid), flags=how))
    host.enter(100, vm.vmcs, root)
    host.put(200, b"\x99\x01" + ip(0x11, main))
    host.put(300, ip(0x0d, leaf))
    host.put(400, ip(0x1d, leaf) + b"\x01")
    program.run(host, 1100, 1)
    host.put(3100, ip(0x11, leaf))
    host.put(3200, ip(0x0d, outer + 5))
    host.put(3300, ip(0x1d, outer + 5) + b"\x01")
    lines = folded("-", "--guest-root", program.path.parents[1], "--from", host.zero + 3200,
                   stdin=host.finish(4000))
    assert decoded(stacks_of(lines, "web01;first")) == {stack}


def test_the_agents_mappings_are_events(guests):
    data, tables = guests
    events = ptwho_lines("events", "--providers", "guest", "--vm", "db01", *tables, "-", stdin=data)
    fields = {event["name"]: event["fields"] for event in events}
    assert (fields["image"]["path"], fields["image"]["vm_id"]) == ("/bin/program", 60)
    assert fields["inherit"] == {"vm_id": 60, "space": 8, "parent_space": 7}


LIBRARY_USER = r"""
#include <stdio.h>
#include <ptwho/event.h>

static struct ptwho_event *kept[1000];
static int count;

static int keep(void *user, const struct ptwho_event *event)
{
    return event->stack ? ptwho_event_copy(event, &kept[count++]) : 0;
}

int main(void)
{
    struct ptwho_read_options options = { sizeof(options), .sample_period = 100 };
    struct ptwho_reader *reader;
    int err = ptwho_reader_open_fd(0, &options, &reader);

    err = err ?: ptwho_reader_on_event(reader, keep, NULL) ?: ptwho_reader_run(reader);
    ptwho_reader_close(reader);
    for (int i = 0; i < count; i++)
        printf("[%lu, \"%s\"]\n", kept[i]->time, kept[i]->stack->symbols[0]);
    return -err;
}
"""


def test_the_library_gives_the_commands_samples(program, tmp_path):
    subprocess.run(["cc", "-xc", "-", f"-I{ROOT}/include", f"-L{BUILD}", f"-Wl,-rpath,{BUILD}",
                    "-lptwho", "-o", tmp_path / "user"], input=LIBRARY_USER.encode(), check=True)
    output = subprocess.check_output([tmp_path / "user"], input=file_of(program))
    samples = [[event["time"], event["symbols"][0]] for event in ptwho_lines(
        "events", "--sample-period", "100ns", "-", stdin=file_of(program))
        if event["name"] == "sample"]
    assert [json.loads(line) for line in output.splitlines()] == samples and len(samples) == 102
    refused = subprocess.run([tmp_path / "user"], input=CONTEXT_CAPTURE.read_bytes())
    assert refused.returncode == 42  # ENOMSG


def test_too_many_samples_are_refused(program):
    host = made_flow.start(made.Thread(40, "job", 0x5000))
    host.put(10**9, made_flow.ip_packet(0x11, made_flow.LOADED))
    done = ptwho("events", "--sample-period", "1ns", "-", stdin=host.finish(2 * 10**9), status=1)
    assert "choose a longer --sample-period" in done.stderr


@pytest.mark.parametrize("command", ["report --by function", "export --format folded -o -",
                                     "events --sample-period 1ms"])
def test_a_context_capture_is_refused_with_the_remedy(command):
    assert "--mode branches" in ptwho(*command.split(), CONTEXT_CAPTURE, status=1).stderr


@pytest.mark.parametrize("option, path, cause", [
    ("--guest-kernel", "/nowhere", "No such file"),
    ("--guest-kernel", __file__, "no whole x86 ELF"),
    ("--kernel", ROOT / "docs", "needs kcore and kallsyms"), ("--kernel", "/dev/zero", "no whole"),
    ("--guest-root", __file__, "Not a directory"), ("--debug-dir", "/nowhere", "No such file")])
def test_a_wrong_path_is_explained(program, option, path, cause):
    done = ptwho("report", "--by", "function", option, path, "-", stdin=file_of(program), status=1)
    assert option in done.stderr and cause in done.stderr


def test_memory_does_not_grow_with_the_trace(program, tmp_path):
    """Each tick has 400 changes of address space, and then the program runs."""
    def peak_kib(ticks):
        host = made_flow.start_job(program)
        changes = made.cyc(10) + made.pip(0x9000) + made.cyc(10) + made.pip(made_flow.JOB.root)
        for start in range(0, ticks * 10**7, 10**7):
            host.put(start, changes * 200)
            host.streams[0]["time"] += 4000
            program.run(host, start + 5000, 1)
            host.tick(start + 10**7)
        (tmp_path / "capture").write_bytes(host.finish(ticks * 10**7 + 10))
        # A child of this process would inherit its peak size, and one of GNU time does not.
        done = subprocess.run(["time", "-f", "%M", BUILD / "ptwho", "report", "--by", "function",
                               "--json", "--threads", "1", "--root", program.path.parents[1],
                               tmp_path / "capture"], capture_output=True, text=True, check=True)
        assert json.loads(done.stdout)["instructions"] == 12 * ticks
        return int(done.stderr.split()[-1])

    # The longer trace has 1.4 million more changes, so 8 bytes for each would exceed the margin.
    assert peak_kib(4500) < peak_kib(1000) + 8192
