# SPDX-License-Identifier: MIT
"""Progress on a terminal. A clock that leaps at each look makes any input a long one."""
import os
import pty
import re
import subprocess

import pytest

import made
from harness import BUILD, ptwho
from made import Recorder, Thread
from terminal import Terminal

MS = 10**6
LEAPING_CLOCK = """
#include <time.h>
int clock_gettime(clockid_t clock, struct timespec *now)
{
    static long looks;
    *now = (struct timespec){ looks / 4, looks % 4 * 250000000 };
    looks++;
    return 0;
}
"""


def recording(start, end):
    threads = [Thread(10, "even", 0x10000), Thread(20, "odd", 0x20000)]
    host = Recorder(zero=(1000 + start) * MS, date=(1_772_000_000_000 + start) * MS)
    host.start(threads[0])
    for step in range(1, end - start):
        host.run(step * MS, threads[step % 2])
        host.tick(step * MS)
    return host.finish((end - start) * MS, per_chunk=30)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("progress")
    subprocess.run(["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", folder / "clock.so"],
                   input=LEAPING_CLOCK, text=True, check=True)
    (folder / "series").mkdir()
    for nth in range(4):
        (folder / f"series/{nth}.ptwho").write_bytes(recording(nth * 600, nth * 600 + 500))
    (folder / "cut").write_bytes(recording(0, 500)[:-20])
    (folder / "raw").write_bytes(b"".join(
        made.psb(made.tsc(1000 + nth), made.pip(0x5000)) + bytes(1 << 16) for nth in range(256)))
    return folder


SLOWLY = "LD_PRELOAD=./clock.so ASAN_OPTIONS=verify_asan_link_order=0"


def sent_to_terminal(folder, line):
    pid, terminal = pty.fork()
    if not pid:
        os.chdir(folder)
        os.execve("/bin/sh", ["sh", "-c", line], {"PATH": f"{BUILD}:/usr/bin", "TERM": "xterm"})
    sent = b""
    try:
        while piece := os.read(terminal, 65536):
            sent += piece
    except OSError:  # how a pty ends
        pass
    os.close(terminal)
    assert os.waitpid(pid, 0)[1] == 0, sent
    return sent.decode()


@pytest.mark.parametrize("name", ["series", "raw"])
def test_it_rises_to_the_end_and_is_wiped(folder, name):
    sent = sent_to_terminal(folder, f"{SLOWLY} ptwho report --json {name} >result")
    percents = [int(number) for number in re.findall(r"read [\d.]+ \w+ of trace, (\d+)%", sent)]
    assert percents == sorted(percents) and percents[0] < 30 and percents[-1] > 90
    assert len(set(percents)) >= 4 and sent.endswith("\r\x1b[K")
    assert (folder / "result").read_text() == ptwho("report", "--json", folder / name).stdout


def test_a_pipe_has_no_percentage(folder):
    sent = sent_to_terminal(folder, f"cat raw | {SLOWLY} ptwho report - >result")
    assert "MiB of trace" in sent and "%" not in sent


@pytest.mark.parametrize("line", ["ptwho report series 2>errors", "TERM=dumb ptwho report series"])
def test_nothing_without_a_terminal_to_see_it(folder, line):
    assert sent_to_terminal(folder, f": >errors; {SLOWLY} {line} >result") == ""
    assert (folder / "errors").read_text() == ""


@pytest.mark.parametrize("words", ["report series", "report cut", "timeline --csv --to 5ms series",
                                   "timeline --csv --from 400ms --to 405ms series"])
def test_it_leaves_no_mark_among_results_and_warnings(folder, words):
    assert "of trace" in sent_to_terminal(folder, f"{SLOWLY} ptwho {words}")
    with Terminal(f"{SLOWLY} ptwho {words}", folder) as slow:
        with Terminal(f"TERM=dumb ptwho {words}", folder) as plain:
            assert slow.until("status 0") == plain.until("status 0")
