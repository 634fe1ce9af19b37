# SPDX-License-Identifier: MIT
"""export --format raw and perf, and what every export does with its file."""
import os
import resource
import signal
import subprocess
import time

import pytest

import made
import made_perf
from harness import BUILD, ptwho, ptwho_json, real_trace
from made import RING_FULL, Recorder, Thread, pip

SHELL, MAKE = Thread(10, "sh", 0xa000), Thread(11, "make", 0xc000)
WRITERS = [["export", "--format", name, "--cpus", "0", "-o"] for name in
           ("perfetto", "perf", "raw")] + [["report", "--html"]]
each_writer = pytest.mark.parametrize("writer", WRITERS, ids=["perfetto", "perf", "raw", "html"])


@pytest.fixture(scope="module")
def capture():
    """CPU 0's ring fills in the middle of a packet."""
    host = Recorder()
    host.start(SHELL, cpu=0)
    host.start(made.IDLE, cpu=1, root=0xe000)
    for turn in range(1, 200):
        host.run(turn * 100, (SHELL, MAKE)[turn % 2])
    host.put(20000, pip(SHELL.root)[:5])
    host.tick(30000, gap=RING_FULL)
    host.run(35000, SHELL)
    return host.finish(40000)


def test_raw_is_the_stream_and_prints_libipts_options(tmp_path):
    done = ptwho("export", "--format", "raw", "--cpus", 3, "-o", tmp_path / "3.pt",
                 real_trace("skl-echo.perf.data"))
    assert (tmp_path / "3.pt").read_bytes() == real_trace("skl-echo-cpu3.pt").read_bytes()
    assert done.stdout == (
        "--cpu 6/78/3 --nom-freq 12 --mtc-freq 3 --cpuid-0x15.eax 2 --cpuid-0x15.ebx 100\n")


def test_raw_has_an_overflow_in_place_of_a_cut_packet(capture, tmp_path):
    done = ptwho("export", "--format", "raw", "--cpu", 0, "-o", tmp_path / "0.pt", "-",
                 stdin=capture)
    assert "1 gap" in done.stderr
    assert pip(MAKE.root) + made.cyc(100) + made.OVF + b"\x02\x82" in (
        tmp_path / "0.pt").read_bytes()


def test_perf_reads_the_packets_and_the_switches(capture, tmp_path):
    path = tmp_path / "perf.data"
    ptwho("export", "--format", "perf", "-o", path, "-", stdin=capture)
    dump = made_perf.perf("script", "-D", "-i", path)
    assert "Bad packet" not in dump
    assert (dump.count(" PIP "), dump.count(" OVF")) == (203, 1)
    assert made_perf.switches(path)[:2] == [(0, 10**9 + 100, 10, 11), (0, 10**9 + 200, 11, 10)]
    assert "hostname : lab" in made_perf.perf("report", "--header-only", "-i", path)

    ours, again = (ptwho_json("report", "--by", "thread", "--cpus", 0, "-", stdin=data)
                   for data in (capture, path.read_bytes()))
    assert again["losses"]["ring_full"] == ours["losses"]["ring_full"]
    assert [(row["tid"], row["time"]) for row in again["rows"]] == [
        (row["tid"], row["time"]) for row in ours["rows"]]


@pytest.mark.parametrize("name, pips", [("skl-host-kvm.pt", 1148), ("skl-echo.perf.data", 441)])
def test_perf_reads_real_traces_from_us(name, pips, tmp_path):
    ptwho("export", "--format", "perf", "-o", tmp_path / "perf.data", real_trace(name))
    dump = made_perf.perf("script", "-D", "-i", tmp_path / "perf.data")
    assert (dump.count(" PIP "), dump.count("Bad packet")) == (pips, 0)


@pytest.mark.parametrize("options, status, words", [
    (["-o", "x"], 2, "choose a --format"),
    (["--format", "perf"], 2, "with -o"),
    (["--format", "ctf", "-o", "x"], 2, "perfetto, perf"),
    (["--format", "perf", "--vm", "a", "-o", "x"], 2, "only --cpus"),
    (["--format", "raw", "-o", "x"], 2, "--cpus 0 or --cpus 1"),
    (["--format", "raw", "--cpus", "5", "-o", "x"], 1, "no trace of the chosen CPUs"),
    (["--format", "perf", "-o", "missing/x"], 1, "cannot write missing/x"),
    (["--format", "perfetto", "-o", "/dev/full"], 1, "No space left"),
])
def test_mistakes_are_named_and_leave_no_file(capture, options, status, words, tmp_path,
                                              monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert words in ptwho("export", *options, "-", stdin=capture, status=status).stderr
    assert not os.listdir()


@each_writer
def test_files_are_private_and_the_same_as_what_a_pipe_gets(writer, capture, tmp_path):
    piped = subprocess.run([BUILD / "ptwho", *writer, "-", "-"], input=capture,
                           capture_output=True, check=True).stdout
    (tmp_path / "link").symlink_to("linked")
    for name, target in ("out", "out"), ("link", "linked"):
        (tmp_path / target).write_bytes(b"older" * 100000)
        (tmp_path / target).chmod(0o644)
        ptwho(*writer, tmp_path / name, "-", stdin=capture)
        assert (tmp_path / target).read_bytes() == piped
        assert (tmp_path / target).stat().st_mode & 0o777 == 0o600
    assert sorted(os.listdir(tmp_path)) == ["link", "linked", "out"]


@each_writer
def test_a_failure_keeps_the_older_file(writer, capture, tmp_path):
    (tmp_path / "out").write_bytes(b"older")
    (tmp_path / "link").symlink_to("out")
    for name in "out", "link":
        ptwho(*writer, tmp_path / name, "-", stdin=b"no trace", status=1)
    full = subprocess.run([BUILD / "ptwho", *writer, tmp_path / "out", "-"], input=capture,
                          preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (512, 512)),
                          capture_output=True)
    assert full.returncode == 1 and b"File too large" in full.stderr
    assert (tmp_path / "out").read_bytes() == b"older"
    assert sorted(os.listdir(tmp_path)) == ["link", "out"]


def test_a_signal_leaves_no_draft(tmp_path):
    with subprocess.Popen([BUILD / "ptwho", *WRITERS[0], tmp_path / "out", "-"],
                          stdin=subprocess.PIPE) as export:
        while export.poll() is None and not os.listdir(tmp_path):
            time.sleep(0.01)
        export.terminate()
        assert export.wait() == -signal.SIGTERM
    assert not os.listdir(tmp_path)


@each_writer
def test_no_recording_is_overwritten(writer, capture, tmp_path):
    raw = made.psb(pip(0x1000))
    (tmp_path / "a.ptwho").write_bytes(capture)
    (tmp_path / "b.pt").write_bytes(raw)
    for output in "a.ptwho", "b.pt":
        assert "is a recording" in ptwho(*writer, tmp_path / output, tmp_path / "b.pt",
                                         status=1).stderr
    assert [(tmp_path / name).read_bytes() for name in ("a.ptwho", "b.pt")] == [capture, raw]
    (tmp_path / "perf.data").write_bytes(b"PERFILE2")
    ptwho(*writer, tmp_path / "perf.data", tmp_path / "b.pt", status=int("perf" not in writer))
