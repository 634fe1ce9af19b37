# SPDX-License-Identifier: MIT
"""Branch captures from the rig, decoded on this machine, which has neither its kernel nor its
programs. The stacks are those that programs/stacks has by its source."""
import bisect
import collections
import functools
import re
import shutil
import subprocess

import pytest

import made_flow
import made_perf
from folded import folded, stacks_of
from harness import BUILD, ptwho, ptwho_json, ptwho_lines
from rig import rig
from viewers.perfetto import exported

BIN, LIB = BUILD / "rig/bin", BUILD / "rig/lib"
GUESTS = ["--guest-kernel", f"web01={BIN}/guest-spaces",
          "--guest-kernel", f"db*={BIN}/guest-spaces32"]

# KVM patches itself as VMs come and go, and for a second after, so they are older than the traces.
SCRIPT = """
set -e
modprobe ptwho
vmm -name web01 --weights 1,1 --slice 50 --halt 15000 --io 1 --cpuid 1 --duration 0 >/dev/null &
vmm -name db01 --guest spaces32 --slice 50 --halt 15000 --duration 0 >/dev/null &
sleep 2
record() { name=$1; shift; ptwho record --mode branches -o out/$name.ptwho "$@" 2>out/$name.txt; }
record all -- sh -c 'stacks; branchy 20'
record bare --code none -- stacks
killall vmm
wait
taskset -p 1 $$ >/dev/null
record user --user-only --code-limit 200K -- taskset 2 stacks
taskset -p 3 $$ >/dev/null
record changes --code kernel -- sh -c '
    echo 5 >/proc/self/oom_score_adj
    echo 1 >/sys/kernel/tracing/events/oom/oom_score_adj_update/enable
    taskset 2 spin --duration 100000 &
    usleep 20000; ptmodel overflow 1; usleep 10000; kill $!'
"""

MAIN = "_start;__libc_start_main;*;main;"
SCENES = {
    "recursion": MAIN + "recurse;" * 101 + "mark",
    "library": MAIN + "with_libraries;library_apply;hidden;mark",
    "tail call": MAIN + "with_libraries;mark",
    "dlopen": MAIN + "with_plugin;plugin_run;one::step(void (*)());mark",
    "dlopen at the same place": MAIN + "with_plugin;plugin_run;two::step(void (*)());mark",
    "signal": MAIN + "with_signal;kill;on_signal;mark",
    "after signals": MAIN + "with_signal;mark",
    "longjmp": MAIN + "with_longjmp;mark",
    "thunks": MAIN + "with_thunks;through_thunks;mark",
    "after thunks": MAIN + "with_thunks;mark",
    "fork": MAIN + "with_fork;mark",
    "interrupts": MAIN + "with_interrupts;mark",
    "generated code": MAIN + "with_generated_code;[anonymous];mark",
    "after generated code": MAIN + "with_generated_code;mark",
    **{f"thread {n}": "*;*;worker;" + "recurse;" * n + "wander;mark" for n in (1, 2, 3)},
}


def pattern(stack):
    """A frame * stands for one whose name depends on the C library's debug file."""
    return re.compile(";".join("[^;]+" if name == "*" else re.escape(name)
                               for name in stack.split(";")))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    subprocess.run(["make", f"O={BUILD}", "rig-programs"], cwd=rig.RUN.parents[2], check=True,
                   capture_output=True)
    return rig.run(SCRIPT, tmp_path_factory.mktemp("functions"),
                   files={path.name: path for path in LIB.glob("*.so")})


@pytest.fixture(scope="module")
def capture(run):
    return run.out / "all.ptwho"


def build_id(path):
    notes = subprocess.check_output(["readelf", "-n", path], text=True)
    return re.search(r"Build ID: (\w+)", notes)[1]


def debug_folder(folder, source):
    name = build_id(LIB / "libstacks.so")
    (folder / ".build-id" / name[:2]).mkdir(parents=True)
    shutil.copy(source, folder / ".build-id" / name[:2] / f"{name[2:]}.debug")
    return folder


@pytest.fixture(scope="module")
def debug(tmp_path_factory):
    return "--debug-dir", debug_folder(tmp_path_factory.mktemp("debug"), LIB / "libstacks.so.debug")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """The files of the programs, as the rig had them."""
    root = tmp_path_factory.mktemp("root")
    shutil.copytree(BIN, root / "usr/bin",
                    ignore=lambda _, names: {*names} - {"stacks", "branchy", "spin"})
    shutil.copytree(LIB, root / "work")
    return root


@pytest.fixture(scope="module")
def lines(capture, debug):
    return folded(capture, *debug, *GUESTS)


@pytest.fixture(scope="module")
def report(capture, debug):
    return ptwho_json("report", "--by", "function", *debug, *GUESTS, capture)


def rows_of(report, comm):
    return [row for row in report["rows"] if row["comm"] == comm]


def marks(lines):
    return {stack for stack in stacks_of(lines, "stacks") if stack.endswith(";mark")}


def assert_scenes(lines, optional=()):
    """Each scene has its stack, and no other stack passes for whole."""
    whole = {stack for stack in marks(lines)
             if "[incomplete]" not in stack and "[no image]" not in stack}
    seen = {scene for scene, stack in SCENES.items() if any(map(pattern(stack).fullmatch, whole))}
    assert seen | {*optional} == SCENES.keys()
    assert len(whole) == len(seen), whole


def test_counts_are_the_simulators(run, report):
    symbols = sorted((int(address, 16), int(size, 16)) for address, size in re.findall(
        r"(\w+) (\w+) [tTwW] ", subprocess.check_output(["nm", "-S", BIN / "branchy"], text=True)))
    instructions, calls = collections.Counter(), collections.Counter()
    for line in run.truth.events("executed"):
        start, size = symbols[bisect.bisect(symbols, (line.ip, 2**64)) - 1]
        if start <= line.ip < start + size:
            instructions[start] += line.times
            calls[start] += line.called
    rows = {int(row["address"], 16): row for row in rows_of(report, "branchy") if row["address"]}
    different = {rows[start]["function"] for start in instructions
                 if (rows[start]["instructions"], rows[start]["calls"] - rows[start]["tail_calls"])
                 != (instructions[start], calls[start])}
    # The simulator counts from within main(), and these run before that too.
    assert all(re.search("main|setjmp|sigjmp|memp?cpy", name) for name in different), different
    assert len(instructions) - len(different) > 15
    assert sum(calls.values()) > 20 * 200


def base_of(capture):
    """Where `stacks` was loaded."""
    image = next(event["fields"] for event in ptwho_lines("events", "--providers", "image", capture)
                 if event["fields"].get("path") == "/usr/bin/stacks")
    return int(image["address"], 16) - image["offset"]


def branches(capture, root, comm, last, folder, cpu=r"\d+", tid=r"-?\d+"):
    """Ours and perf's, within user mode, from main() to the function `last`."""
    shutil.copytree(root, folder / "root")
    for row in ptwho_json("report", "--by", "function", "--comm", comm, capture)["rows"]:
        path = row["file"] or ""
        if path.startswith("/usr/lib") and not (folder / f"root{path}").exists():
            (folder / f"root{path}").parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, folder / f"root{path}")
    symbols = subprocess.check_output(["nm", BIN / comm], text=True)
    start, end = (int(re.search(rf"(\w+) [tT] {name}$", symbols, re.M)[1], 16) +
                  (comm == "stacks" and base_of(capture)) for name in ("main", last))
    line = rf"^ *{tid} +\[0*{cpu}\] +(\w{{2,12}}) [ =>]*(\w{{2,12}})\b"

    def between(text):
        pairs = [(int(source, 16), int(target, 16))
                 for source, target in re.findall(line, text, re.M)]
        targets = [target for _, target in pairs]
        return pairs[targets.index(start):targets.index(end, targets.index(start))]

    ptwho("export", "--format", "perf", "-o", folder / "perf.data", capture)
    return (between(subprocess.check_output([BUILD / "tests/rig/branches", root],
                                            input=capture.read_bytes()).decode()),
            between(made_perf.perf("script", "-i", folder / "perf.data", "--symfs", folder / "root",
                                   "--itrace=b", "-F", "tid,cpu,ip,addr")))


def test_branches_are_those_of_perf_script(run, root, tmp_path):
    """The program has CPU 1 to itself until it forks."""
    ours, theirs = branches(run.out / "user.ptwho", root, "stacks", "with_fork", tmp_path, cpu=1)
    assert len(ours) > 5000 and ours == theirs


def test_branches_between_stretches_of_the_kernel_are_perfs(capture, report, root, tmp_path):
    """perf lacks the kernel's code and finds its way back late: after a guest, by thousands.

    That we have no branch too many follows from the simulator's counts on this capture.
    """
    ours, theirs = branches(capture, root, "branchy", "exit", tmp_path,
                            tid=rows_of(report, "branchy")[0]["pid"])
    rest = iter(ours)
    assert all(branch in rest for branch in theirs) and len(theirs) > len(ours) / 2 > 10000


def test_stacks_of_a_program_without_frame_pointers(lines):
    assert_scenes(lines)


def test_stacks_in_a_trace_of_user_mode_alone(run, root, debug):
    found = marks(folded(run.out / "user.ptwho", "--root", root, *debug))
    for scene, stack in SCENES.items():
        assert any(map(pattern(stack.removeprefix(MAIN)).search, found)), scene


def test_the_kernel_lies_on_the_caller_of_a_system_call(lines):
    call = pattern(MAIN + "with_interrupts;getppid;entry_SYSCALL_64_after_hwframe;do_syscall_64;"
                   "__do_sys_getppid;__task_pid_nr_ns")
    assert any(map(call.fullmatch, stacks_of(lines, "stacks")))


def test_an_interrupt_lies_on_what_it_interrupts(lines):
    tick = pattern(MAIN + "with_interrupts;asm_sysvec_apic_timer_interrupt;"
                   "sysvec_apic_timer_interrupt;__sysvec_apic_timer_interrupt;hrtimer_interrupt")
    assert any(map(tick.fullmatch, stacks_of(lines, "stacks")))


def test_the_vdso_and_modules_have_their_names(report):
    assert "clock_gettime" in {row["function"] for row in report["rows"] if row["file"] == "[vdso]"}
    assert {"[kvm]", "[kvm_intel]", "[ptwho]"} <= {row["file"] for row in report["rows"]}


def test_a_vm_exit_goes_on_with_the_stack_that_entered(lines):
    exits = {stack for stack in stacks_of(lines, "CPU 0/KVM") if stack.endswith(";handle_io")}
    assert exits and all(stack.endswith("kvm_arch_vcpu_ioctl_run;vmx_handle_exit;handle_io")
                         for stack in exits), exits


@pytest.mark.parametrize("vm", ["web01", "db01"])
def test_stacks_of_a_guest(lines, vm):
    """Its calls before the trace began are not known."""
    stacks = {stack.partition(";")[2] for stack in stacks_of(lines, vm)}
    whole = {f"[incomplete];guest_main{rest}" for rest in ("", ";run_round", ";run_round;on_timer")}
    assert whole <= stacks <= whole | {"[incomplete];on_timer", "[incomplete];run_round",
                                       "[incomplete];run_round;on_timer"}


def test_a_guest_without_an_image_spoils_nothing(capture, debug, lines):
    without = folded(capture, *debug, *GUESTS[2:])
    assert {stack.rpartition(";")[2] for stack in stacks_of(without, "web01")} == {"[no image]"}
    assert sum(stacks_of(without, "web01").values()) == pytest.approx(
        sum(stacks_of(lines, "web01").values()), rel=1e-3)
    assert stacks_of(without, "db01").keys() == stacks_of(lines, "db01").keys()
    assert_scenes(without)


def test_times_are_those_of_attribution(capture, report, lines):
    assert sum(lines.values()) == sum(row["self"] for row in report["rows"])
    assert sum(lines.values()) == pytest.approx(report["total"] - report["unattributed"], rel=1e-4)
    for row in ptwho_json("report", "--by", "vm", capture)["rows"]:
        if row["vm"]:
            assert sum(stacks_of(lines, row["vm"]).values()) == pytest.approx(row["time"], rel=1e-3)


def test_total_time_counts_recursion_once(report, lines):
    row, = (row for row in rows_of(report, "branchy") if row["function"] == "recurse")
    stacks = stacks_of(lines, "branchy").items()
    assert row["total"] == sum(ns for stack, ns in stacks if "recurse" in stack.split(";"))
    assert row["self"] == sum(ns for stack, ns in stacks if stack.endswith(";recurse"))


def test_a_long_loop_has_its_instructions_and_nearly_all_user_time(capture, report):
    row, = (row for row in rows_of(report, "stacks") if row["function"] == "with_interrupts")
    thread = ptwho_json("report", "--by", "thread", "--pid", row["pid"], capture)["rows"][0]
    assert row["instructions"] == pytest.approx(5_000_000, abs=20)
    assert 0.9 * thread["user_time"] < row["self"] < thread["user_time"]


def test_patched_user_code_is_the_only_mismatch(capture, report, lines):
    assert report["mismatches"] == 1
    assert "[incomplete];library_apply;hidden;mark" in marks(lines)
    done = ptwho("report", "--by", "function", "--strict", "--comm", "stacks", capture, status=1)
    assert "1 mismatch between the trace and the code" in done.stderr


def test_a_patched_kernel_is_a_mismatch_and_decoding_goes_on(run):
    report = ptwho_json("report", "--by", "function", run.out / "changes.ptwho")
    assert 1 <= report["mismatches"] < 100
    stacks = stacks_of(folded(run.out / "changes.ptwho"), "sh")
    assert any("[incomplete];oom_score_adj_write" in stack for stack in stacks)
    assert any("do_syscall_64;ksys_write;vfs_write;event_enable_write" in stack for stack in stacks)


def test_after_a_gap_the_stack_is_incomplete(run, root):
    capture = run.out / "changes.ptwho"
    gap, = (event for event in ptwho_lines("events", "--level", "warning", capture)
            if event["fields"].get("cause") == "overflow")
    samples = [event for event in ptwho_lines("events", "--sample-period", "100us", "--cpus", 1,
                                              "--comm", "spin*", "--root", root, capture)
               if event["name"] == "sample" and event["fields"]["symbol"] == "spin_until"]
    before = {event["symbols"][-1] for event in samples if event["time"] < gap["time"]}
    after = {event["symbols"][-1] for event in samples if event["time"] > gap["time"]}
    assert before and "[incomplete]" not in before and after == {"[incomplete]"}


def test_given_files_serve_a_capture_without_code(run, capture, root, debug, tmp_path):
    assert "saved" not in run.text("bare.txt")
    assert not marks(folded(run.out / "bare.ptwho"))
    found = marks(folded(run.out / "bare.ptwho", "--root", root, *debug))
    assert any(stack.endswith("with_libraries;library_apply;hidden;mark") for stack in found)
    made_flow.write_kernel(capture.read_bytes(), tmp_path / "kernel")
    # The generated code is in no file. Its return can be followed only if the CPU sent its target.
    assert_scenes(folded(run.out / "bare.ptwho", "--root", root,
                         "--kernel", tmp_path / "kernel", *debug),
                  optional=("generated code", "after generated code"))


def test_a_file_with_another_build_id_is_not_used(run, root, tmp_path):
    """The two plugins have the same instructions, so nothing else would tell."""
    shutil.copytree(root, tmp_path / "root")
    shutil.copy(LIB / "libstacks-two.so", tmp_path / "root/work/libstacks-one.so")
    done = ptwho("report", "--by", "function", "--csv", "--root", tmp_path / "root",
                 run.out / "bare.ptwho")
    assert "/work/libstacks-one.so is not used, since the build id differs" in done.stderr
    assert set(re.findall(r"libstacks-one.so,([^,]*)", done.stdout)) == {"[no image]"}
    assert "libstacks-two.so,two::step" in done.stdout


def test_a_debug_file_with_another_build_id_is_not_used(capture, tmp_path):
    folder = debug_folder(tmp_path, LIB / "libstacks-one.so")
    found = marks(folded(capture, "--comm", "stacks", "--debug-dir", folder))
    assert any(re.search(r"library_apply;libstacks\.so\+0x\w+;mark", stack) for stack in found)


def test_the_limit_on_code_holds(run):
    saved = re.search(r"saved ([\d.]+) KiB", run.text("user.txt"))
    assert 0 < float(saved[1]) <= 200 and "raise --code-limit" in run.text("user.txt")


def test_threads_do_not_change_the_result(capture):
    results = {ptwho("export", "--format", "folded", "-o", "-", "--threads", count, *GUESTS,
                     capture).stdout for count in (1, 2, 7)}
    assert len(results) == 1


def test_the_fast_paths_count_as_the_general_ones_do(capture):
    """--inline takes no fast path. It adds no frames to files that have no debug information."""
    def counts(*options):
        return collections.Counter(
            tuple(row[key] for key in ("function", "pid", "self", "calls", "tail_calls",
                                       "instructions"))
            for row in ptwho_json("report", "--by", "function", *options, capture)["rows"]
            if row["file"] in ("[kernel]", "/usr/bin/busybox"))

    fast = counts()
    assert fast == counts("--inline")
    assert {"[busybox]", "__x86_indirect_thunk_rax"} <= {function for function, *_ in fast}


def test_a_pipe_gives_what_the_file_does(capture, debug, lines):
    assert folded("-", *debug, *GUESTS, stdin=capture.read_bytes()) == lines


@pytest.mark.parametrize("option, value, field", [("--comm", "branchy", "comm"),
                                                  ("--vm", "db01", "vm")])
def test_a_selection_decodes_less_and_counts_the_same(capture, report, option, value, field):
    part = ptwho_json("report", "--by", "function", option, value, *GUESTS, capture)

    def figures(rows):
        """But for `total`, which a gap in the trace that is left out may change."""
        return {tuple({**row, "total": None}.items()) for row in rows
                if row[field] == value and row["instructions"]}

    assert figures(part["rows"]) == figures(report["rows"]) != set()
    assert part["decoded_bytes"] < report["decoded_bytes"]


def test_two_stretches_of_time_add_up(capture, report):
    middle = (report["start"] + report["end"]) // 2
    halves = [ptwho_json("report", "--by", "function", *GUESTS, option, middle, capture)
              for option in ("--to", "--from")]
    assert sum(half["instructions"] for half in halves) == pytest.approx(
        report["instructions"], rel=1e-3)
    assert sum(half["decoded_bytes"] for half in halves) < 1.1 * report["decoded_bytes"]


@pytest.fixture(scope="module")
def events(capture, debug):
    return ptwho_lines("events", "--stacks", "--samples", "--context", "--sample-period", "10us",
                       "--comm", "stacks", *debug, capture)


def test_samples_are_periodic_and_weigh_as_the_stacks_do(events, lines):
    samples = [event for event in events if event["name"] == "sample"]
    assert [event["time"] for event in events] == sorted(event["time"] for event in events)
    assert {event["time"] % 10_000 for event in samples} == {0}
    assert len({(event["time"], event["cpu"]) for event in samples}) == len(samples)
    assert len(samples) == pytest.approx(
        sum(stacks_of(lines, "stacks").values()) / 10_000, rel=0.01)
    assert_scenes({";".join(["stacks", *event["symbols"][::-1]]): 1 for event in samples})


def test_a_samples_addresses_are_in_its_functions(events, capture):
    base = base_of(capture)
    text = subprocess.check_output(["objdump", "-d", BIN / "stacks"], text=True)
    code = {int(address, 16): (name, operation)
            for name, body in re.findall(r"<(\S+)>:\n(.*?)\n\n", text, re.S)
            for address, operation in re.findall(r"^ +(\w+):\t.*\t(\w+)", body, re.M)}
    sample = next(event for event in events if event["name"] == "sample" and
                  event["symbols"][:2] == ["mark", "with_longjmp"])
    seen = [code[int(address, 16) - base] for address in sample["stack"][:3]]
    assert sample["fields"] == {"ip": sample["stack"][0], "symbol": "mark"}
    assert seen[0][0] == "mark" and seen[1:] == [("with_longjmp", "call"), ("main", "call")]


def test_events_have_the_stacks_that_brought_them_about(events):
    @functools.cache
    def stacks(name):
        return [event.get("symbols", []) for event in events if event["name"] == name]

    assert stacks("switch") and all("__schedule" in stack for stack in stacks("switch"))
    assert sum("with_plugin" in stack and "dlopen" in stack for stack in stacks("load")) == 2
    assert sum({"with_threads", "kernel_clone"} <= {*stack} for stack in stacks("start")) == 3
    assert all(event["sample"]["symbol"] == event["symbols"][0] for event in events
               if event["name"] == "switch")


def test_stacks_change_no_event(capture):
    plain = ptwho_lines("events", capture)
    assert [{key: event[key] for key in plain[0]}
            for event in ptwho_lines("events", "--stacks", capture)] == plain


def test_perfetto_has_a_slice_for_each_call(capture, report, tmp_path):
    with exported(tmp_path, "--min-call", 0, "--comm", "branchy", capture) as trace:
        slices = {row[0]: row[1:] for row in trace.rows(
            "select name, count(*), sum(dur) from drawn where category = 'call' "
            "and parent = 'Calls' group by name")}
        callers = trace.rows("select distinct above.name from slice own join slice above "
                             "on own.parent_id = above.id where own.name = 'unwind'")
    rows = {row["function"]: row for row in rows_of(report, "branchy")}
    assert callers == [("main",)]
    for name in "sort", "unwind", "compare", "main":
        assert slices[name][1] == rows[name]["total"]
    assert slices["compare"][0] == pytest.approx(rows["compare"]["calls"], abs=2)


def test_perfetto_leaves_out_short_calls_or_all(capture, tmp_path):
    calls = "select count(*), min(dur) from slice where category = 'call'"
    with exported(tmp_path, "--min-call", "20us", *GUESTS, capture) as trace:
        (count, shortest), = trace.rows(calls)
        assert count > 1000 and shortest >= 20_000
        assert trace.rows("select distinct substr(parent, 1, 7) from drawn "
                          "where name = 'run_round' order by 1") == [("VM db01",), ("VM web0",)]
    with exported(tmp_path, "--no-calls", capture) as trace:
        assert trace.rows(calls) == [(0, None)]
