# SPDX-License-Identifier: MIT
"""Events and tasks from a real kernel, held against its own accounts and the simulator's log."""
import re
import subprocess
from collections import Counter, defaultdict

import pytest

import hooks
import made
from harness import BUILD, ROOT, ptwho_json, ptwho_lines
from rig import rig, truth

MS = 10**6

# The loops have CPU 1 and the recorder CPU 0, or it would now and then make a poll slow.
EVERYTHING = """
modprobe ptwho
mkdir -p /mnt && mount -t tmpfs none /mnt && mkdir /mnt/lib
cp $(which spin) '/mnt/lib/a b.so'
cat >work <<'END'
cat /proc/$PPID/maps | sed "s/^/$PPID /" >out/old-maps
map-code '/mnt/lib/a b.so' >out/maps || test $? = 7
taskset 2 event-loop >out/loop
vmm --guest loop --duration 0 --pin 1 >out/vmm
taskset 2 marked_loop >out/example
contend >out/contend
END
taskset 1 ptwho record --providers image,task --stacks --command-lines --ptwrite -o out/all \\
    -- taskset 3 sh -e work
"""

LIVE = """
modprobe ptwho
event-loop >out/loop
until_seen() { until grep -q /true $1; do $(which true); sleep 0.2; done; }
ptwho events --live --providers process --command-lines --json >out/live &
until_seen out/live
kill -INT $!
wait $!
exec_log --live >out/log &
until_seen out/log
kill -INT $!
wait $!
"""


def example(name, folder):
    subprocess.run(["cc", f"-I{ROOT}/include", ROOT / "examples" / f"{name}.c",
                    BUILD / "libptwho.a", "-Wl,--as-needed", *library_needs(), "-o", folder / name],
                   check=True)
    return folder / name


def library_needs():
    return re.search("Libs.private:(.*)", (BUILD / "libptwho.pc").read_text())[1].split()


@pytest.fixture(scope="module", params=["6.1", pytest.param("6.12", marks=pytest.mark.slow),
                                        pytest.param("latest", marks=pytest.mark.slow)])
def run(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("events")
    result = rig.run(EVERYTHING, folder, cpu="sapphire-rapids", kernel=request.param,
                     programs=[example("marked_loop", folder)])
    result.capture = result.out / "all"
    result.events = ptwho_lines("events", "--strict", "--context", "--stacks", "--samples",
                                result.capture)
    result.tasks = ptwho_json("report", "--by", "task", result.capture)["rows"]
    return result


def named(run, provider, name):
    return [event for event in run.events if (event["provider"], event["name"]) == (provider, name)]


def test_hooks_pair_up_and_all_eleven_come_from_each_source(run):
    assert hooks.check(run.events) > 1000
    for source in "scheduler", "markers":
        assert hooks.HOOKS == {event["name"] for event in run.events
                               if event["fields"].get("source") == source
                               and event["fields"]["flags"] != "inferred"}


@pytest.mark.parametrize("where", ["host", "guest"])
def test_the_report_shows_the_planted_stall_and_who_waited_for_it(run, where):
    rows = [row for row in run.tasks if row["source"] == "markers" and row["where"] == where
            and row["comm"] != "marked_loop"]
    assert rows[0]["name"] == "lookup"
    parse, lookup, reply = sorted(rows, key=lambda row: row["task"])
    assert [(row["name"], row["polls"]) for row in (parse, lookup, reply)] == [
        ("parse", 20), ("lookup", 20), ("reply", 20)]
    vcpu, = truth.parse(run.text("vmm"), "vcpu")
    assert lookup["vm_pid"] == (vcpu.pid if where == "guest" else None)
    assert 4.9 * MS < lookup["longest_poll"] < 5.5 * MS
    assert max(parse["longest_poll"], reply["longest_poll"]) < MS
    assert reply["latency_p50"] < MS and 5 * MS < reply["latency_p99"] == reply["latency_max"]
    assert (reply["priority"], reply["missed_deadlines"]) == (-2, 1)
    assert (parse["priority"], parse["missed_deadlines"]) == (None, None)


def test_wakes_came_from_another_cpu(run):
    loop, = truth.parse(run.text("loop"))
    assert (loop.on, loop.probe) == (1, 1)
    for hook, cpu in ("task_ready_begin", 0), ("task_exec_begin", 1):
        assert [event["cpu"] for event in named(run, "task", hook) if event["pid"] == loop.pid
                and event["fields"]["source"] == "markers"] == [cpu] * 60


def test_run_and_wait_times_are_the_kernels_within_2_percent(run):
    rows = {row["task"]: row for row in run.tasks if row["source"] == "scheduler"}
    accounts = truth.parse(run.text("contend"))[:3]
    assert [rows[kernel.pid]["name"] for kernel in accounts] == ["hog", "polite", "sleeper"]
    for kernel in accounts:
        row = rows[kernel.pid]
        print(row["name"], row["time"] / kernel.run, row["wait_time"] / kernel.wait)
        assert kernel.wait > 10 * MS
        assert row["time"] == pytest.approx(kernel.run, rel=0.02)
        assert row["wait_time"] == pytest.approx(kernel.wait, rel=0.02)
        assert row["polls"] == kernel.slices


def test_priorities_and_deadlines_come_from_the_scheduling_attributes(run):
    rows = {row["name"]: (row["priority"], row["missed_deadlines"]) for row in run.tasks}
    assert [rows[name] for name in ("hog", "polite", "event-loop", "periodic")] == [
        (120, None), (123, None), (89, None), (-1, 1)]


def test_a_vcpu_is_a_task(run):
    vcpu, = truth.parse(run.text("vmm"), "vcpu")
    row, = (row for row in run.tasks if row["source"] == "scheduler" and row["task"] == vcpu.tid)
    assert (row["vm_pid"], row["vcpu"]) == (vcpu.pid, 0) and row["time"] > 10 * MS


def test_the_examples_mark_and_find_slow_polls(run, tmp_path):
    assert run.text("example") == "markers are on\n"
    found = subprocess.run([example("slow_polls", tmp_path)], input=run.capture.read_bytes(),
                           capture_output=True, check=True).stdout.decode()
    assert Counter(re.findall(r"task (\d) in the (\w+)", found)) == {
        ("2", "host"): 1, ("2", "guest"): 1, ("1", "host"): 10}


def pages_by_proc(text):
    """For each pid, what each executable page holds: (path, offset, device, inode)."""
    pages = defaultdict(dict)
    for line in text.splitlines():
        pid, span, modes, offset, device, inode, path = (line.split(None, 6) + [""])[:7]
        start, end = (int(address, 16) for address in span.split("-"))
        for page in range(start, end, 4096) if "x" in modes and path != "[vsyscall]" else ():
            pages[int(pid)][page] = (path, int(offset, 16) + page - start,
                                     tuple(int(part, 16) for part in device.split(":")), int(inode))
    return pages


def pages_by_events(events):
    spaces, space_of = defaultdict(dict), {}
    for event in (event for event in events if event["provider"] == "image"):
        image = event["fields"]
        pages = spaces[image["space"]]
        space_of[event["pid"]] = image["space"]
        if event["name"] == "inherit":
            pages.update(spaces[image["parent_space"]])
            continue
        start = int(image["address"], 16)
        for page in range(start, start + image["length"], 4096):
            if event["name"] == "unload":
                del pages[page]
            else:
                pages[page] = (image["path"], image["offset"] + page - start,
                               (image["major"], image["minor"]), image["inode"])
    return {pid: spaces[space] for pid, space in space_of.items()}


def test_image_events_add_up_to_the_kernels_maps(run):
    wanted = pages_by_proc(run.text("old-maps") + run.text("maps"))
    replayed = pages_by_events(run.events)
    assert len(wanted) == 3
    for pid, pages in wanted.items():
        assert replayed[pid] == pages
    assert {"[vdso]", "", "/mnt/lib/a b.so"} < {page[0] for pages in wanted.values()
                                                for page in pages.values()}


def test_images_have_their_build_ids_and_the_vdso_is_stored(run):
    ids = {event["fields"]["path"]: event["fields"]["build_id"]
           for event in named(run, "image", "load") + named(run, "image", "present")}
    for path, file in ("/mnt/lib/a b.so", "rig/bin/spin"), ("/usr/bin/ptwho", "ptwho"):
        assert f"Build ID: {ids[path]}\n" in subprocess.check_output(
            ["readelf", "-n", BUILD / file], text=True)
    vdso, = (record.payload for _, records in made.chunks(run.capture.read_bytes())
             for record in records if record.type == 0x305)
    (run.out / "vdso").write_bytes(vdso)
    assert b"__vdso_clock_gettime" in subprocess.check_output(
        ["readelf", "-W", "--dyn-syms", run.out / "vdso"])


def test_a_process_has_its_parent_image_arguments_root_and_status(run):
    child, parent = pages_by_proc(run.text("maps"))
    execution, = (event["fields"] for event in named(run, "process", "exec")
                  if event["pid"] == parent)
    assert execution["image"] == "/usr/bin/map-code"
    assert execution["command_line"] == ["map-code", "/mnt/lib/a b.so"]
    assert execution["root"] in {event["fields"]["cr3"] for event in
                                 named(run, "pt", "space_switch") if event["pid"] == parent}
    assert [event["fields"]["parent"] for event in named(run, "process", "start")
            if event["pid"] == child] == [parent]
    ends = {event["tid"]: event["fields"] for event in named(run, "process", "end")}
    assert [(ends[pid]["status"], ends[pid]["signal"], ends[pid]["last"])
            for pid in (parent, child)] == [(7, 0, True), (0, 9, True)]


def test_a_stack_begins_in_the_kernel_and_goes_on_in_the_caller(run):
    _, parent = pages_by_proc(run.text("maps"))
    symbols = subprocess.check_output(["nm", "-S", BUILD / "rig/bin/map-code"], text=True)
    start, size = (int(word, 16) for word in re.search(r"(\w+) (\w+) . munmap\n", symbols).groups())
    unload = next(event for event in named(run, "image", "unload") if event["pid"] == parent)
    assert int(unload["stack"][0], 16) >> 63 and unload["sample"]["ip"] in unload["stack"]
    assert start <= int(unload["sample"]["ip"], 16) < start + size
    assert all("stack" in event for event in named(run, "process", "exec"))
    assert unload["sample"]["khz"] in {event["fields"]["khz"]
                                       for event in named(run, "pt", "frequency")}


def test_entries_and_exits_are_those_of_the_simulator(run):
    vcpu, = truth.parse(run.text("vmm"), "vcpu")
    log = truth.Truth(run.text("truth.log"))
    entries = sum(span.context.where == "guest" for cpu in (0, 1) for span in log.spans(cpu))
    for provider, name in ("pt", "vm_entry"), ("pt", "vm_exit"), ("kvm", "exit"):
        assert [(event["tid"], event["context"]["vm_pid"])
                for event in named(run, provider, name)] == [(vcpu.tid, vcpu.pid)] * entries
    assert Counter(event["fields"]["reason"] for event in named(run, "kvm", "exit"))[
        "IO_INSTRUCTION"] == 21
    kvm = [event for event in run.events if event["provider"] == "kvm"]
    assert len(ptwho_lines("events", "--providers=kvm", "--vm", vcpu.pid, run.capture)) == len(kvm)


def test_every_event_is_known(run):
    assert not [event for event in run.events if "payload" in event]


def test_the_captures_own_schemas_explain_records_of_an_unknown_provider(run, tmp_path):
    def renumbered(record):
        """What this capture would be to a reader from before the process provider."""
        if record.type == 0x10 and record.payload[57] == 2:
            payload = bytearray(record.payload)
            payload[15] = payload[57] = 0x42
            return record._replace(payload=bytes(payload))
        return record._replace(type=record.type + 0x4000) if record.type >> 8 == 2 else record

    records = [renumbered(record) for _, chunk in made.chunks(run.capture.read_bytes())
               for record in chunk]
    future = made.file_header() + made.chunk(records, stands_alone=True)
    events = ptwho_lines("events", "--providers", "process", "-", stdin=future)
    assert all("payload" in event for event in events)
    assert [event["fields"] for event in events if event["name"] == "exec"] == [
        event["fields"] for event in named(run, "process", "exec")]


def test_live_events_and_markers_on_a_cpu_without_ptwrite(tmp_path):
    result = rig.run(LIVE, tmp_path, programs=[example("exec_log", tmp_path)])
    loop, = truth.parse(result.text("loop"))
    assert (loop.on, loop.probe) == (0, 0)
    assert ["/usr/bin/true"] in [event["fields"].get("command_line")
                                 for event in result.json_lines("live")]
    assert 'image="/usr/bin/true"' in result.text("log")


LINUX_GUEST = """
modprobe ptwho
ptwho record --ptwrite -o out/capture -- qemu-system-x86_64 -enable-kvm -cpu host -m 256 \\
    -nodefaults -display none -no-reboot -serial file:out/console -name web01 \\
    -kernel /boot/vmlinux -initrd initrd \\
    -append 'console=ttyS0 quiet panic=-1 cryptomgr.notests idle=halt'
"""


@pytest.mark.slow
def test_a_process_in_a_linux_guest_finds_the_hidden_instruction(tmp_path):
    subprocess.run(["cc", "-static", f"-I{ROOT}/include", ROOT / "examples/marked_loop.c", "-o",
                    tmp_path / "init"], check=True)
    initrd = subprocess.check_output(["cpio", "-o", "-H", "newc"], input=b"init", cwd=tmp_path)
    result = rig.run(LINUX_GUEST, tmp_path, cpu="sapphire-rapids", files={"initrd": initrd},
                     boot_files=True, programs=["qemu-system-x86_64"],
                     copy=["/usr/share/qemu", "/usr/share/seabios"])
    assert "markers are on" in result.text("console")
    report = ptwho_json("report", "--by=task", result.out / "capture")
    blocking, quick = (row for row in report["rows"] if row["source"] == "markers")
    for row, name in (blocking, "blocking"), (quick, "quick"):
        assert (row["name"], row["where"], row["vm"], row["polls"]) == (name, "guest", "web01", 10)
    assert blocking["time"] > 20 * MS > 10 * quick["time"]
