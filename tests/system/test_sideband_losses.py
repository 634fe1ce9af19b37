# SPDX-License-Identifier: MIT
"""Which CPUs' time a loss of sideband makes unknown."""
import struct

import pytest

import made
from harness import ptwho_json, ptwho_lines
from made import Recorder, Thread

ANY_KIND = 2  # PTWHO_LOST_ANY_KIND
SH, DB, WEB = Thread(10, "sh", 0x10000), Thread(20, "db", 0x20000), Thread(30, "web", 0x30000)
WORKER = Thread(5, "kworker")


def capture(cpu, count, flags):
    """Sideband is lost from 150 to 400, and with it two switches of CPU 0."""
    host = Recorder()
    host.start(SH)
    host.start(WEB, cpu=1)
    host.add(made.THREAD, 1, DB.pack())
    host.load(200, DB.root)
    host.threads[0] = WORKER  # from 250 on, with db's CR3 still loaded
    host.run(220, Thread(6, "ksoftirqd"), cpu=1)
    host.run(300, WEB, cpu=1)
    host.add(made.SIDEBAND_LOST, 400, struct.pack("<QQII", host.zero + 150, count, flags, 0), cpu)
    host.run(450, SH)
    host.run(500, DB, cpu=1)
    return host.zero, host.finish(600)


def stories(zero, data):
    """For each CPU, the name or the cause of each stretch of time, and its end."""
    cpus = [], []
    for span in ptwho_lines("timeline", "-", stdin=data):
        story, name = cpus[span["cpu"]], span["cause"] or span["comm"]
        if story and story[-1][0] == name:
            story.pop()
        story.append((name, span["end"] - zero))
    return cpus


def times(data):
    rows = ptwho_json("report", "--by", "process", "-", stdin=data)["rows"]
    return {row["comm"]: row["time"] for row in rows}


def test_a_loss_of_one_cpus_records_leaves_the_others_named():
    zero, data = capture(cpu=0, count=2, flags=0)
    assert stories(zero, data) == (
        [("sh", 150), ("sideband", 450), ("sh", 600)],
        [("web", 220), ("ksoftirqd", 300), ("web", 500), ("db", 600)])
    assert times(data) == {"sh": 300, "web": 420, "ksoftirqd": 80, "db": 100}


@pytest.mark.parametrize("cpu, count, flags", [(made.NO_CPU, 2, 0), (0, 0, 0), (0, 2, ANY_KIND)])
def test_any_other_loss_makes_the_host_unknown_on_every_cpu(cpu, count, flags):
    zero, data = capture(cpu, count, flags)
    assert stories(zero, data) == (
        [("sh", 150), ("sideband", 450), ("sh", 600)],
        [("web", 150), ("sideband", 500), ("db", 600)])
    assert times(data) == {"sh": 300, "web": 150, "db": 100}
