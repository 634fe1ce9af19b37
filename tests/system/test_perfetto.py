# SPDX-License-Identifier: MIT
"""export --format perfetto, read by Perfetto's trace processor. tests/rig has real VMs' tracks."""
import struct

import pytest

import made
from harness import ptwho, ptwho_json, ptwho_lines, real_trace
from made import RING_FULL, Recorder, Thread
from made_stalls import MS, stalling_capture
from viewers.perfetto import exported

QEMU, VCPU = Thread(30, "qemu", 0x30000), Thread(30, "qemu", 0x30000, tid=31)
ODD = Thread(20, "a\"'\n\udcff\u00e9", 0x20000)
ODD_NAME = "a\"'\\x0a\\xff\u00e9 (pid 20)"
ZERO = 10**9


@pytest.fixture(scope="module")
def capture():
    host = Recorder()
    host.start(QEMU, cpu=0)
    host.start(ODD, cpu=1)
    host.run(100, VCPU)
    host.vcpu(101, 0x77000, VCPU)
    host.enter(120, 0x77000, 0x1000)
    host.load(420, QEMU.root)
    host.put(700, b"", cpu=1)
    host.tick(950, cpu=1, gap=RING_FULL)
    return host.finish(1000)


def slices(trace, *categories):
    return trace.rows(f"select parent, track, name, ts - {ZERO}, dur from drawn "
                      f"where category in {(*categories, '')} order by 1, 2, 4")


def test_each_span_is_on_its_tracks_and_a_gap_is_a_hole(capture, tmp_path):
    with exported(tmp_path, "-", stdin=capture) as trace:
        assert slices(trace, "host", "guest", "gap", "vcpu", "process") == [
            ("CPUs", "CPU 0", "qemu (pid 30)", 0, 100),
            ("CPUs", "CPU 0", "qemu-30: on the host (tid 31)", 100, 20),
            ("CPUs", "CPU 0", "qemu-30: CR3 0x1000", 120, 300),
            ("CPUs", "CPU 0", "qemu-30: on the host (tid 31)", 420, 580),
            ("CPUs", "CPU 1", ODD_NAME, 0, 700),
            ("CPUs", "CPU 1", ODD_NAME, 950, 50),
            ("CPUs", "CPU 1 gaps", "gap: ring_full", 700, 250),
            ("VM qemu-30 (pid 30)", "CR3 0x1000", "vCPU 0", 120, 300),
            ("VM qemu-30 (pid 30)", "vCPU 0", "on the host (tid 31)", 100, 20),
            ("VM qemu-30 (pid 30)", "vCPU 0", "CR3 0x1000", 120, 300),
            ("VM qemu-30 (pid 30)", "vCPU 0", "on the host (tid 31)", 420, 580),
        ]
        assert trace.rows("select to_realtime(ts), extract_arg(arg_set_id, 'debug.vmcs') "
                          "from slice where category = 'guest'") == [
            (1_772_000_000 * 10**9 + 120, 0x77000)]


@pytest.mark.parametrize("options", [["--vm", "30"], ["--cpus", "1", "--from", "600ns"],
                                     ["--pid", "20", "--to", "800ns"]], ids=" ".join)
def test_a_selection_draws_its_spans_and_all_gaps(capture, options, tmp_path):
    report = ptwho_json("report", *options, "-", stdin=capture)
    spans = ptwho_lines("timeline", *options, "-", stdin=capture)
    selected = sum(span["end"] - span["start"] for span in spans if not span["cause"])
    gaps = report["unattributed"]
    with exported(tmp_path, *options, "-", stdin=capture) as trace:
        assert trace.rows("select sum(dur), sum(dur * (category = 'gap')) from drawn "
                          "where parent = 'CPUs'") == [(selected + gaps, gaps)]


def test_stalls_are_marked_and_a_vmms_other_thread_is_no_vcpu(tmp_path):
    with exported(tmp_path, "-", stdin=stalling_capture()) as trace:
        assert slices(trace, "stall", "vmm") == [
            ("VM web01 (pid 30)", "vCPU 0 stalls", "steal: <b>backup (pid 50)", 10 * MS, 30 * MS),
            ("VM web01 (pid 30)", "vCPU 0 stalls", "host_time: its own thread (tid 30)", 80 * MS,
             5 * MS),
            ("VM web01 (pid 30)", "worker (tid 33)", "on the host", 0, 25 * MS)]
        assert {row[1] for row in slices(trace, "vcpu")} == {"vCPU 0"}
        arguments = ", ".join(f"extract_arg(arg_set_id, 'debug.{name}')"
                              for name in ("steal", "host_time", "pid"))
        assert trace.rows(f"select {arguments} from slice where category = 'stall' "
                          "order by ts") == [(30 * MS - 20, 20, 7), (0, 5 * MS, 7)]


@pytest.mark.parametrize("options", [["--from", "30ms", "--to", "60ms"], ["--comm", "nginx"],
                                     ["--vm", "none"], ["--cpus", "1"]], ids=" ".join)
def test_a_selection_marks_the_stalls_of_its_report(options, tmp_path):
    data = stalling_capture()
    report = ptwho_json("report", "--by", "stall", *options, "-", stdin=data)
    with exported(tmp_path, *options, "-", stdin=data) as trace:
        assert trace.rows("select ts, dur from slice where category = 'stall' order by 2 desc") == [
            (row["start"], row["time"]) for row in report["rows"]]


def marker(kind, task, argument=0):
    return b"\x02\x32" + struct.pack("<Q", 0xb7a << 52 | kind << 48 | argument << 32 | task)


def test_marked_tasks_wait_run_and_miss(tmp_path):
    new, ready, begin, end, name, deadline = 3, 5, 6, 7, 8, 10
    host = Recorder()
    host.start(Thread(40, "server", 0x40000))
    host.put(100, marker(new, 5) + marker(name, 5, ord("x")) + marker(ready, 5) +
             marker(deadline, 5, 300))
    host.put(250, marker(begin, 5, 2))
    host.put(650, marker(end, 5, 2))
    with exported(tmp_path, "-", stdin=host.finish(1000)) as trace:
        assert slices(trace, "task", "poll", "miss") == [
            ("Tasks of server (pid 40)", "executor 2", "x (task 5)", 250, 400),
            ("Tasks of server (pid 40)", "missed deadlines", "x (task 5)", 650, 0),
            ("Tasks of server (pid 40)", "x (task 5)", "waiting", 100, 150),
            ("Tasks of server (pid 40)", "x (task 5)", "running", 250, 400),
        ]


def test_a_real_raw_trace_has_a_group_for_each_guest(tmp_path):
    path = real_trace("skl-host-kvm.pt")
    expected = {(f"guest with VMCS {row['vmcs']}", f"CR3 {row['cr3']}", row["time"])
                for row in ptwho_json("report", path)["rows"] if row["where"] == "guest"}
    with exported(tmp_path, path) as trace:
        assert len(expected) == 4 and expected == set(trace.rows(
            "select parent, track, sum(dur) from drawn where category = 'process' group by 1, 2"))


def test_names_stay_right_when_there_are_more_than_the_writer_remembers(tmp_path):
    count = 34000
    stream = made.psb(made.tsc(ZERO), made.pip(0x1000), made.vmcs(0x77000)) + b"".join(
        made.cyc(10) + made.pip(root << 12, guest=True) for root in range(1, count + 1))
    stream += made.cyc(10) + made.pip(0x1000) + made.psb(made.tsc(ZERO + 10 * count + 10))
    with exported(tmp_path, "--tsc-khz", 10**6, "-", stdin=stream) as trace:
        assert trace.rows(
            f"select count(*) from drawn where printf('CR3 0x%x000', (ts - {ZERO}) / 10) = "
            "iif(category = 'process', track, name)") == [(2 * count,)]


def test_too_many_slices_for_the_viewer_get_a_warning_and_a_remedy():
    turns = b"".join(made.cyc(10) + made.pip(root, guest=True) for root in (0x1000, 0x2000))
    stream = made.psb(made.tsc(ZERO), made.pip(0x1000), made.vmcs(0x77000)) + turns * 700_000
    done = ptwho("export", "--format", "perfetto", "-o", "/dev/null", "-", stdin=stream)
    assert "more than Perfetto's viewer can load" in done.stderr and "--from" in done.stderr
    assert "give --tsc-khz" in done.stderr
