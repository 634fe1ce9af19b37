# SPDX-License-Identifier: MIT
"""In the reports by task, exit and function, naming someone chooses rows and changes no figure."""
import random
import struct

import pytest

import made
import made_flow
from harness import ptwho, ptwho_json, ptwho_lines
from made import IDLE, Recorder, Thread
from made_guests import MIGRATE, SPACE, VCPU_STATE, WAKE, Vm, space
from made_stalls import stalling_capture

US = 1000
HOST_EXITS, HOST_TASKS, HOST_CGROUPS = 0x20, 0x100, 0x200
CGROUP, CGROUP_MOVE = 0x209, 0x20a
CGROUPS = {1: "", 2: "gold", 3: "bronze", 4: "brief"}
PREEMPTED, BLOCKED, HAS_DELAY, READY = 0, 1, 2, 2
GUESTS = {0x100000: (7, "nginx"), 0x200000: (8, "cron")}
END = 40_000 * US


class Host(Recorder):
    """Two CPUs under a scheduler that keeps each thread's run delay as Linux does."""

    def __init__(self, seed):
        super().__init__()
        first = self.records[0]
        flags = 0x16 | HOST_EXITS | HOST_TASKS | HOST_CGROUPS
        self.records[0] = first._replace(payload=struct.pack("<I", flags) + first.payload[4:])
        for number, name in CGROUPS.items():
            self.add(CGROUP, -1, struct.pack("<QQQ256s", number, number > 1, 1, name.encode()))
        self.dice = random.Random(seed)
        self.all = {pid: Thread(pid, comm, pid << 16) for pid, comm in
                    {30: "qemu", 31: "qemu", 32: "qemu", 50: "sh", 51: "sh"}.items()}
        self.names = {pid: {thread.comm} for pid, thread in self.all.items()}
        self.cgroups = {pid: [2] for pid in self.all}  # in which each has been
        self.run_delay = dict.fromkeys(self.all, 0)
        self.untold = dict.fromkeys(self.all, 0)  # of that, what no record can show
        self.leads, self.exits = {}, set()
        for cpu in range(2):
            self.start(IDLE, cpu, root=0x1000)
        for thread in self.all.values():
            self.add(made.THREAD, -1, thread.pack() + struct.pack("<Q", 2))
        self.vms = {pid: Vm(self, self.all[pid], f"vm{pid}") for pid in (30, 31, 32)}
        for pid in self.vms:
            self.add(VCPU_STATE, -1, struct.pack("<iIII", pid, READY, 0, 0))
            for root, process in GUESTS.items():
                self.add(SPACE, -1, space(root, *process, vm=pid))
        self.queued = {pid: (0, 0) for pid in self.vms}  # the CPU, and since when
        for time in range(100 * US, END, 100 * US):
            self.dice.choice([self.work, self.work, self.wake, self.wake, self.turn, self.move])(
                time, self.dice.randrange(2))
        for pid in self.queued:
            self.end_without_switch(END, pid)

    def end_without_switch(self, time, pid):
        self.run_delay[pid] += time - self.queued[pid][1]
        self.untold[pid] += self.leads.pop(pid, 0)

    def work(self, time, cpu):
        pid = self.threads[cpu].pid
        if pid and self.dice.random() < 0.03:
            for step, cgroup in enumerate([4, 3]):
                self.cgroups[pid].append(cgroup)
                self.add(CGROUP_MOVE, time + step * US, struct.pack("<iiQ", pid, 0, cgroup), cpu)
        elif pid in self.vms:
            root, reason = self.dice.choice(list(GUESTS)), self.dice.choice([1, 10, 30, 48])
            self.vms[pid].run(time, time + self.dice.randrange(US, 90 * US), root, reason, cpu)
            self.exits.add((pid, reason, GUESTS[root][1]))
        elif pid:
            self.threads[cpu] = self.all[pid] = self.all[pid]._replace(
                comm=self.dice.choice(["sh", "backup", "gzip"]))
            self.names[pid].add(self.all[pid].comm)
            self.add(made.RENAME, time, self.all[pid].pack(), cpu)

    def wake(self, time, cpu):
        pid = self.dice.choice(list(self.all))
        if pid in self.queued or self.all[pid] in self.threads.values():
            return
        self.add(WAKE, time, struct.pack("<QII", self.all[pid].ids, cpu, 0), cpu)
        self.queued[pid] = cpu, time
        if self.dice.random() < 0.6:
            # The queue's clock stands still from a wake that preempts until its switch.
            self.change(time + self.dice.randrange(US, 60 * US), time, cpu, pid, PREEMPTED)

    def move(self, time, cpu):
        pid = self.dice.choice(list(self.vms))
        if pid in self.queued:
            self.add(MIGRATE, time, struct.pack("<QII", self.all[pid].ids, cpu, 0), cpu)
            self.end_without_switch(time, pid)
            self.queued[pid] = cpu, time

    def turn(self, time, cpu):
        waiting = [pid for pid, (queue, _) in self.queued.items() if queue == cpu]
        if waiting or self.threads[cpu].pid:
            self.change(time, time, cpu, self.dice.choice(waiting or [0]),
                        self.dice.choice([PREEMPTED, BLOCKED]) if waiting else BLOCKED)

    def change(self, time, clock, cpu, pid, why):
        leaving, thread, delay = self.threads[cpu], self.all.get(pid, IDLE), 0
        if pid:
            delay = clock - self.queued.pop(pid)[1]
            self.run_delay[pid] += delay
            self.leads.pop(pid, 0)
        if leaving.pid and why == PREEMPTED:
            self.queued[leaving.pid] = cpu, clock
            self.leads[leaving.pid] = time - clock
        self.add(made.SWITCH, time, thread.pack() + struct.pack(
            "<IIQQ", why, HAS_DELAY, delay, self.cgroups.get(pid, [1])[-1]), cpu, leaving.ids)
        self.threads[cpu] = thread
        if thread.root:
            self.load(time, thread.root, cpu)


@pytest.fixture(scope="module", params=range(6))
def host(request):
    host = Host(request.param)
    host.data = host.finish(END)
    return host


def rows(data, by, *options):
    return ptwho_json("report", "--by", by, *options, "-", stdin=data)["rows"]


def cuts(dice):
    start = dice.randrange(END // 2)
    return [], ["--from", f"{start}ns", "--to", f"{start + END // 4}ns"], ["--cpus", 1]


def test_a_tasks_wait_time_is_its_run_delay_and_a_vcpus_steal(host):
    waits = {row["task"]: row["wait_time"] for row in rows(host.data, "task")}
    steal = {row["vm_pid"]: row["steal"] for row in rows(host.data, "vcpu") if row["vm"]}
    assert steal == {pid: waits[pid] for pid in host.vms}
    assert waits == {pid: delay - host.untold[pid] for pid, delay in host.run_delay.items()}


def test_waits_and_steal_agree_in_a_window_too(host):
    for start in range(1070 * US, END, 7000 * US):
        window = "--from", f"{start}ns", "--to", f"{start + 900 * US}ns"
        waits = {row["task"]: row["wait_time"] for row in rows(host.data, "task", *window)}
        for row in rows(host.data, "vcpu", *window):
            if row["vm"]:
                assert waits.get(row["vm_pid"], 0) == pytest.approx(row["steal"], abs=60 * US)


def test_a_task_that_ever_matches_has_its_whole_row(host):
    whole = rows(host.data, "task")
    for name in "sh", "backup", "qemu":
        assert rows(host.data, "task", "--comm", name) == [
            row for row in whole if name in host.names[row["task"]]]
    assert rows(host.data, "task", "--vm", "vm31") == [row for row in whole if row["task"] == 31]
    for number in 2, 3, 4:
        assert rows(host.data, "task", "--cgroup", CGROUPS[number]) == [
            row for row in whole if number in host.cgroups[row["task"]]]


def test_a_reason_that_a_process_ever_gave_has_its_whole_row(host):
    numbers = {"EXTERNAL_INTERRUPT": 1, "CPUID": 10, "IO_INSTRUCTION": 30, "EPT_VIOLATION": 48}
    assert rows(host.data, "exit", "--comm", "cron") == [
        row for row in rows(host.data, "exit")
        if (row["vm_pid"], numbers[row["reason"]], "cron") in host.exits] != []
    assert rows(host.data, "exit,process", "--pid", 7, "--vm", "vm3[01]") == [
        row for row in rows(host.data, "exit,process") if row["pid"] == 7 and row["vm_pid"] < 32]


@pytest.mark.parametrize("by", ["task", "exit", "exit,process"])
def test_only_times_and_cpus_cut_figures(host, by):
    seen = 0
    for cut in cuts(random.Random(len(host.data))):
        whole = rows(host.data, by, *cut)
        for names in (["--vm", 30], ["--pid", "8,50"], ["--comm", "nginx", "--comm", "gzip"],
                      ["--cgroup", "bronze"]):
            part = rows(host.data, by, *cut, *names)
            assert part == [row for row in whole if row in part]
            seen += len(part)
    assert seen


def test_a_vmms_other_thread_is_in_its_vm_and_is_no_vcpu():
    data = stalling_capture()
    assert {row["task"]: (row["vcpu"], row["wait_time"] is not None)
            for row in rows(data, "task", "--vm", "web01")} == {30: (0, True), 33: (None, False)}
    events = ptwho_lines("events", "--context", "--vm", "web01", "-", stdin=data)
    assert {(event["context"]["vm"], event["context"]["vcpu"]) for event in events
            if event["tid"] == 33} == {("web01", None)}


def test_a_vmms_functions_are_in_its_vm(tmp_path):
    (tmp_path / "bin").mkdir()
    program = made_flow.Program(tmp_path / "bin/program")
    host = made_flow.start_job(program)
    Vm(host, made_flow.JOB, "web01")
    host.run(50, made_flow.JOB._replace(tid=41, comm="worker"))
    data = host.finish(program.run(host, 100, 10) + 100)
    options = "--root", tmp_path, "--vm", "web01"
    leaf, = (row for row in rows(data, "function", *options) if row["function"] == "leaf")
    assert (leaf["where"], leaf["vm"], leaf["vcpu"], leaf["calls"]) == ("host", "web01", None, 20)
    assert "web01 (host)" in ptwho("report", "--by", "function", *options, "-", stdin=data).stdout


@pytest.mark.parametrize("seed", range(4))
def test_a_function_has_the_time_of_all_its_processs_threads(tmp_path, seed):
    (tmp_path / "bin").mkdir()
    dice, program = random.Random(seed), made_flow.Program(tmp_path / "bin/program")
    job, other = made_flow.JOB, Thread(60, "other", 0x6000)
    threads = [job, job._replace(tid=41, comm="worker"), other]
    host, time = made_flow.start_job(program), 100
    host.add(made_flow.IMAGE, 1, program.image(made_flow.space_id(other)))
    for thread in threads + dice.choices(threads, k=12):
        host.run(time, thread)
        host.tick(time + 500 * US)
        time = program.run(host, time + 1000 * US, dice.randrange(1, 30)) + 500 * US
        host.tick(time - 400 * US)
    data, root = host.finish(time), ("--root", tmp_path)
    whole = ptwho_json("report", "--by", "function", *root, "-", stdin=data)
    for names, pid in (["--comm", "worker"], 40), (["--pid", 41], 40), (["--comm", "other"], 60):
        part = ptwho_json("report", "--by", "function", *root, *names, "-", stdin=data)
        assert part["rows"] == [row for row in whole["rows"] if row["pid"] == pid] != []
        assert part["decoded_bytes"] < whole["decoded_bytes"]
