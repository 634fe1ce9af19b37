# SPDX-License-Identifier: MIT
"""Task hooks and their report, from made captures whose every time is known."""
import random
import struct
import subprocess

import pytest

import hooks
import made
from harness import ROOT, ptwho, ptwho_json, ptwho_lines
from made import IDLE, Recorder, Thread

LOOP, OTHER = Thread(10, "loop", 0x10000), Thread(20, "other", 0x20000)
(POLL_START, EXECUTOR_IDLE, SLEEP, NEW, END, READY, BEGIN, FINISH, NAME, PRIORITY, DEADLINE,
 MORE_NAME) = range(12)
WAKE, HAS_TASKS = 0x402, 0x100
PREEMPTED, BLOCKED, DEAD = range(3)


def marker(kind, task=0, argument=0):
    return b"\x02\x32" + struct.pack("<Q", 0xb7a << 52 | kind << 48 | argument << 32 | task)


class Host(Recorder):
    def __init__(self, *threads, wakes=True):
        super().__init__()
        if wakes:
            host = self.records[0]
            self.records[0] = host._replace(payload=struct.pack("<I", 0x16 | HAS_TASKS) +
                                            host.payload[4:])
        for cpu, thread in enumerate(threads or [LOOP]):
            self.start(thread, cpu, root=thread.root or 0x1000)

    def marks(self, *script, cpu=0):
        for time, *what in script:
            self.put(time, marker(*what), cpu)

    def leave(self, time, why, thread, cpu=0):
        self.add(made.SWITCH, time, thread.pack() + struct.pack("<Q", why), cpu,
                 self.threads[cpu].ids)
        self.threads[cpu] = thread
        if thread.root:
            self.load(time, thread.root, cpu)

    def wake(self, time, thread, cpu=0):
        self.add(WAKE, time, struct.pack("<QII", thread.ids, cpu, 0), cpu)


def checked(capture, *options):
    events = ptwho_lines("events", "--context", *options, "-", stdin=capture)
    hooks.check(events)
    return events


def story(host, end=1000):
    """The markers' hooks as (time, hook, state), with a ? on those that are inferred."""
    return [(event["time"] - host.zero, event["name"] + "?" * ("inferred" in fields["flags"]),
             *([fields["state"]] if "state" in fields else []))
            for event in checked(host.finish(end))
            for fields in [event["fields"]] if fields.get("source") == "markers"]


def rows(capture, source, *keys, options=()):
    checked(capture, *options)
    report = ptwho_json("report", "--by", "task", *options, "-", stdin=capture)
    return [tuple(row[key] for key in keys) for row in report["rows"] if row["source"] == source]


def test_a_wake_during_a_run_leaves_the_task_waiting():
    host = Host()
    host.marks((10, NEW, 1), (20, READY, 1), (25, READY, 1), (30, POLL_START), (40, BEGIN, 1),
               (50, READY, 1), (60, FINISH, 1), (70, BEGIN, 1), (80, FINISH, 1),
               (90, EXECUTOR_IDLE), (95, SLEEP), (99, END, 1))
    assert story(host) == [
        (10, "task_new", "spawned"), (20, "task_ready_begin", "waiting"), (30, "poll_start"),
        (40, "task_exec_begin", "running"), (50, "task_ready_begin", "running"),
        (60, "task_exec_end", "waiting"), (70, "task_exec_begin", "running"),
        (80, "task_exec_end", "idle"), (90, "executor_idle"), (95, "idle"),
        (99, "task_end", "ended")]


def test_a_name_may_come_first_and_an_id_be_reused_before_the_last_run_ends():
    host = Host()
    host.marks((1, NAME, 1, 0x6c6f), (2, MORE_NAME, 1, 0x64), (10, NEW, 1), (20, READY, 1),
               (30, BEGIN, 1), (40, END, 1), (45, NAME, 1, 0x6e), (50, NEW, 1), (60, FINISH, 1),
               (70, READY, 1), (75, BEGIN, 1), (80, FINISH, 1))
    assert rows(host.finish(100), "markers", "name", "time", "polls", "wait_time") == [
        ("old", 30, 1, 10), ("n", 5, 1, 5)]


def test_begins_and_ends_pair_at_the_edges():
    host = Host()
    host.marks((10, FINISH, 1), (20, BEGIN, 2))
    assert story(host, 100) == [
        (10, "poll_start?"), (10, "task_new?", "spawned"), (10, "task_ready_begin?", "waiting"),
        (10, "task_exec_begin?", "running"), (10, "task_exec_end", "idle"),
        (20, "task_new?", "spawned"), (20, "task_ready_begin?", "waiting"),
        (20, "task_exec_begin", "running"), (100, "task_exec_end?", "idle"),
        (100, "executor_idle?"), (100, "task_end?", "ended"), (100, "task_end?", "ended")]


def test_a_gap_is_neither_a_stall_nor_a_wait_but_spares_other_cpus_runs():
    host = Host(LOOP, OTHER)
    host.marks((10, NEW, 2), (11, READY, 2), (12, DEADLINE, 2, 100), (20, BEGIN, 1))
    host.put(30, made.pip(0x99000))
    host.tick(5000, gap=made.RING_FULL)
    host.marks((5010, FINISH, 1), (5020, BEGIN, 2), (5025, FINISH, 2))
    host.marks((15, BEGIN, 7), (5015, FINISH, 7), cpu=1)
    assert rows(host.finish(6000), "markers", "task", "longest_poll", "polls", "latency_max",
                "missed_deadlines") == [
        (7, 5000, 1, None, None), (1, 10, 1, None, None), (2, 5, 1, None, 0)]


def test_programs_and_guests_have_their_own_ids():
    host = Host()
    host.marks((10, BEGIN, 1), (20, FINISH, 1))
    host.run(30, OTHER)
    host.marks((40, BEGIN, 1), (60, FINISH, 1))
    host.vcpu(65, 0x77000, OTHER)
    host.enter(70, 0x77000, LOOP.root)
    host.marks((80, BEGIN, 1), (110, FINISH, 1))
    assert rows(host.finish(200), "markers", "where", "pid", "vm_pid", "time") == [
        ("guest", None, 20, 30), ("host", 20, None, 20), ("host", 10, None, 10)]


@pytest.mark.parametrize("script, missed", [
    ([(10, DEADLINE, 1, 50), (11, READY, 1), (20, BEGIN, 1), (60, FINISH, 1)], 0),
    ([(10, DEADLINE, 1, 50), (11, READY, 1), (20, BEGIN, 1), (61, FINISH, 1)], 1),
    ([(10, DEADLINE, 1, 50), (11, READY, 1)], 1),
    ([(10, DEADLINE, 1, 50), (11, READY, 1), (30, DEADLINE, 1, 0), (90, BEGIN, 1)], 0),
    ([(10, DEADLINE, 1, 50), (20, BEGIN, 1), (25, READY, 1), (30, FINISH, 1), (70, BEGIN, 1),
      (80, FINISH, 1), (90, BEGIN, 1), (95, FINISH, 1)], 1),
    ([(10, BEGIN, 1), (20, DEADLINE, 1, 50), (30, FINISH, 1), (80, BEGIN, 1), (90, FINISH, 1)], 1),
], ids=["met", "late", "starved", "withdrawn", "yielded", "for the next run"])
def test_deadlines(script, missed):
    host = Host()
    host.marks((1, NEW, 1), *script)
    assert rows(host.finish(1000), "markers", "missed_deadlines") == [(missed,)]


def test_percentiles_are_within_1_percent_and_the_rest_is_exact():
    dice, host, now = random.Random(1), Host(), 10
    waits = [int(dice.lognormvariate(9, 2)) + 1 for _ in range(1000)]
    host.marks((1, NEW, 1))
    for wait in waits:
        host.marks((now, READY, 1), (now + wait, BEGIN, 1), (now + wait + 7, FINISH, 1))
        now += wait + 10
    waits.sort()
    assert rows(host.finish(now), "markers", "time", "wait_time", "latency_p50", "latency_p99",
                "latency_max") == [(7000, sum(waits), pytest.approx(waits[499], rel=0.01),
                                    pytest.approx(waits[989], rel=0.01), waits[-1])]


def schedule(**options):
    host = Host(**options)
    host.wake(100, OTHER)
    host.leave(130, PREEMPTED, OTHER)
    host.wake(150, OTHER)  # before it has gone to sleep
    host.leave(200, BLOCKED, LOOP)
    host.leave(500, DEAD, IDLE)
    host.wake(600, OTHER)
    host.leave(610, PREEMPTED, OTHER)
    return host.finish(1000)


KEYS = "name", "time", "polls", "longest_poll", "wait_time", "latency_max"


def test_the_scheduler_feeds_the_same_hooks():
    assert rows(schedule(), "scheduler", *KEYS) == [("other", 460, 2, 390, 40, 30),
                                                    ("loop", 430, 2, 300, 70, 70)]


def test_waits_are_unknown_without_wakes():
    assert rows(schedule(wakes=False), "scheduler", "time", "wait_time") == [(460, None),
                                                                             (430, None)]
    assert "--providers task" in ptwho("report", "--by=task", "-",
                                       stdin=schedule(wakes=False)).stderr


def test_a_selection_cuts_runs_as_an_edge_does():
    options = "--from", 10**9 + 150, "--to", 10**9 + 301
    assert rows(schedule(), "scheduler", "name", "time", options=options) == [("loop", 100),
                                                                              ("other", 50)]
    row, = ptwho_json("report", "--by=task", "--pid=20", "-", stdin=schedule())["rows"]
    assert (row["name"], row["time"]) == ("other", 460)


def test_a_run_on_a_cpu_that_is_left_out_is_no_wait():
    host = Host(LOOP, IDLE)
    host.leave(100, PREEMPTED, OTHER)
    host.leave(110, PREEMPTED, LOOP, cpu=1)
    host.leave(800, PREEMPTED, IDLE, cpu=1)
    host.leave(810, BLOCKED, LOOP)
    assert rows(host.finish(1000), "scheduler", "name", "time", "wait_time",
                options=["--cpus=0"]) == [("other", 710, 0), ("loop", 290, 0)]


def test_lost_sideband_is_nobodys_run_time():
    host = Host()
    host.add(made.SIDEBAND_LOST, 700, struct.pack("<QQ", host.zero + 100, 42), cpu=0)
    host.add(made.THREAD, 800, LOOP.pack(running=True), cpu=0)
    assert rows(host.finish(1000), "scheduler", "time") == [(300,)]


def random_step(dice, host, time, threads):
    cpu, thread = dice.randrange(2), dice.choice(threads)
    roll = dice.random()
    if roll < 0.75:
        host.marks((time, dice.randrange(12), dice.randrange(3), dice.randrange(3)), cpu=cpu)
    elif roll < 0.85:
        host.leave(time, dice.randrange(3), dice.choice([thread, IDLE]), cpu)
    elif roll < 0.93:
        host.wake(time, thread, cpu)
    elif roll < 0.95:
        host.add(dice.choice([made.FORK, made.EXIT, made.RENAME]), time, thread.pack(), cpu)
    elif roll < 0.96:
        host.add(made.EXEC, time, thread.pack() + struct.pack("<Q", dice.choice(threads).pid), cpu)
    elif roll < 0.97:
        host.add(made.SPACE_END, time, struct.pack("<QQ", thread.root, 0), cpu)
    elif roll < 0.98:
        host.add(made.SIDEBAND_LOST, time, struct.pack("<QQ", host.zero + time - 25, 1), cpu)
    else:
        host.tick(time, cpu, gap=made.RING_FULL)


@pytest.mark.parametrize("seed", range(12))
def test_hooks_are_well_formed_whatever_is_recorded(seed):
    dice, host = random.Random(seed), Host(LOOP, OTHER)
    threads = [LOOP, OTHER, OTHER._replace(born=2), Thread(5, "kworker")]
    for time in range(100, 15000, 10):
        random_step(dice, host, time, threads)
    capture = host.finish(15000)
    options = ["--from", host.zero + 3000, "--to", host.zero + 9000] if seed % 2 else []
    assert hooks.check(ptwho_lines("events", "--context", *options, "-", stdin=capture)) > 500
    ptwho("report", "--by", "task", *options, "-", stdin=capture)


PROBER = r"""
#include <ptwho/marker.h>
#include <stdio.h>
int main(void)
{
    int on = ptwho_marker_init();
    ptwho_mark_task_name_set(1, "name");
    printf("%d", on == ptwho_marker_probe() && on == ptwho_marker_probe());
    return signal(SIGILL, SIG_DFL) != SIG_DFL;
}
"""


@pytest.mark.parametrize("language", ["c99", "gnu11", "c++11"])
def test_markers_are_on_just_where_the_instruction_works(language, tmp_path):
    subprocess.run(["cc", f"-std={language}", "-x", "c++" if "+" in language else "c", "-O2",
                    "-Wall", "-Wextra", "-pedantic", "-Werror", f"-I{ROOT}/include", "-", "-o",
                    tmp_path / "prober"], input=PROBER.encode(), check=True)
    assert subprocess.check_output(tmp_path / "prober") == b"1"
