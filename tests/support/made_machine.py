# SPDX-License-Identifier: MIT
"""Plays a small host at random, with quotas and losses, and keeps its own record of what ran.

VMs end, and new ones take their pids and VMCS pages. A loss really drops the records that it is
about, so whatever the analysis then claims can be held against the truth.
"""
import random
import struct
from collections import Counter
from dataclasses import dataclass, field

import made
from made import IDLE, NO_CPU, Recorder, Thread
from made_guests import LONG_MODE, MIGRATE, SPACE, VCPU_STATE, VM, VM_EXIT, WAKE, space

CGROUP, CGROUP_MOVE, THROTTLE = 0x209, 0x20a, 0x404
HOST_FLAGS = 0x20 | 0x200 | 0x400  # exits, cgroups, quotas
RUNNING, READY, HALTED, BLOCKED = range(1, 5)
PREEMPTED, SLEEPS, DEAD = range(3)
HLT, IO = 12, 30
IN_QUEUE = {made.SWITCH, WAKE, MIGRATE, VM_EXIT, THROTTLE}
TICK, CPUS, GUEST_CR3S = 10**7, 3, (0x1000, 0x2000)
LOSSES = ("queue", "ring", "file", "trace")

PATHS = ["/", "/machine.slice", "/machine.slice/a.scope", "/machine.slice/b.scope",
         "/system.slice", "/system.slice/backup.service", "/system.slice/cron.service"]
QUOTAS = PATHS[1:3]


def cgroup_id(path):
    return PATHS.index(path) + 1


def is_below(path, ancestor):
    return (path + "/").startswith(ancestor.rstrip("/") + "/")


@dataclass(eq=False)
class Task:
    thread: Thread
    cgroup: str
    vm: "Vm" = None
    vcpu: int = None
    state: int = BLOCKED
    cpu: int = 0
    cr3: int = None  # while it is in its guest
    entered: int = 0
    exits: int = 0
    halting: bool = True
    stall: dict = None

    @property
    def vmcs(self):
        return self.thread.ids >> 32 << 20

    @property
    def name(self):
        """As a holder."""
        return (self.vm and self.vm.name, self.vcpu, self.thread.pid if self.vcpu is None else None)


@dataclass
class Vm:
    number: int
    name: str
    tasks: list = field(default_factory=list)


class Machine:
    """Its `data` is a capture. Its other fields are the truth, with times from `zero`.

    All takes `slowness` times as long. The `host` options are the Recorder's.
    """

    def __init__(self, seed, losses=(), ticks=6, slowness=1, **host):
        self.dice, self.losses, self.slowness = random.Random(seed), losses, slowness
        self.host = Recorder(flags=HOST_FLAGS, **host)
        self.zero, self.loss, self.throttles, self.vm_count = self.host.zero, None, set(), 0
        self.runs = [[] for _ in range(CPUS)]  # (start, end, VM's name, pid on the host)
        self.times, self.cgroup_times, self.held, self.stalls = Counter(), Counter(), Counter(), []
        self.running = [None] * CPUS
        self.tasks = [Task(Thread(20 + nth, comm, 0x20000 + nth * 0x2000), PATHS[5 + nth % 2])
                      for nth, comm in enumerate(["backup", "cron", "make"])]
        self.now = -10
        self.vms = [self.new_vm(place) for place in range(3)]
        self.dump()
        self.now = 0
        for cpu in range(CPUS):
            self.host.start(IDLE, cpu, root=0x10000)
        for _ in range(ticks):
            self.play_tick()
        self.pass_time(1000)
        self.data = self.host.finish(self.now)

    def send(self, kind, payload, cpu=NO_CPU, ids=0):
        loss = self.loss
        if loss and {"queue": kind in IN_QUEUE and cpu == loss["cpu"], "file": True,
                     "ring": kind not in IN_QUEUE}[loss["kind"]]:
            return
        self.host.add(kind, self.now, payload, cpu, ids)

    def new_vm(self, place):
        self.vm_count += 1
        vm, pid = Vm(self.vm_count, f"vm{self.vm_count}"), 100 + 10 * place
        for vcpu in None, 0, 1:
            tid = pid if vcpu is None else pid + 1 + vcpu
            thread = Thread(pid, "qemu", 0x100000 * (place + 1), tid, self.zero + self.now - 1)
            vm.tasks.append(Task(thread, PATHS[2 + place % 2], vm, vcpu,
                                 BLOCKED if vcpu is None else HALTED))
        self.tasks += vm.tasks
        return vm

    def send_vcpu(self, task, kind=made.VCPU):
        self.send(kind, struct.pack("<QQqQiiII16s", task.vmcs, task.vm.number, 0, 2**48,
                                    task.thread.pid, task.thread.tid, task.vcpu, LONG_MODE,
                                    b"qemu"))

    def state_vm(self, vm):
        self.send(VM, struct.pack("<QiI64s40s", vm.number, vm.tasks[0].thread.pid, 0,
                                  vm.name.encode(), f"id-{vm.number}".encode()))
        for task in vm.tasks[1:]:
            self.send_vcpu(task)
            self.send(VCPU_STATE, struct.pack("<iIIIQ", task.thread.tid, task.state, task.cpu, 0,
                                              cgroup_id(task.cgroup)))
        for pid, cr3 in enumerate(GUEST_CR3S, 1):
            self.send(SPACE, space(cr3, pid, f"{vm.name}-{pid}", vm=vm.number))

    def state_throttles(self):
        for cpu, path in sorted(self.throttles):
            self.send(THROTTLE, struct.pack("<QII", cgroup_id(path), cpu, 1))

    def dump(self):
        for path in PATHS:
            parent, _, name = path.rpartition("/")
            self.send(CGROUP, struct.pack(
                "<QQQ256s", cgroup_id(path), cgroup_id(parent or "/") * (path != "/"),
                self.zero + self.now, name.encode()))
        for task in self.tasks:
            self.send(made.THREAD, task.thread.pack() + struct.pack("<Q", cgroup_id(task.cgroup)))
        self.state_throttles()
        for cpu, task in enumerate(self.running if self.now > 0 else []):
            self.send(made.THREAD, (task.thread if task else IDLE).pack(running=True) +
                      struct.pack("<Q", cgroup_id(task.cgroup if task else "/")), cpu)
        for vm in self.vms:
            self.state_vm(vm)

    def quota_of(self, task, cpu=None):
        """The highest cgroup that holds it back."""
        cpu = task.cpu if cpu is None else cpu
        return next((path for path in QUOTAS
                     if (cpu, path) in self.throttles and is_below(task.cgroup, path)), None)

    def pass_time(self, time):
        for cpu, task in enumerate(self.running):
            self.runs[cpu].append((self.now, self.now + time, task and task.vm and task.vm.name,
                                   task.thread.pid if task else 0))
            if task:
                self.cgroup_times[task.cgroup] += time
            if task and task.vm:
                part = "vmm_time" if task.vcpu is None else "time" if task.cr3 else "host_time"
                self.times[task.vm.name, part] += time
        for task in self.tasks:
            if task.vcpu is not None and task.state == READY:
                self.add_steal(task, time)
            elif task.stall:
                task.stall["blocked" if task.state == BLOCKED else "host_time"] += time
        self.now += time

    def add_steal(self, task, time):
        quota, holder = self.quota_of(task), self.running[task.cpu]
        self.held[task.name, quota or (holder.name if holder else (None, None, 0))] += time
        task.stall["steal"] += time
        task.stall["throttled"] += time if quota else 0
        if not quota:
            guest_pid = holder and holder.cr3 and GUEST_CR3S.index(holder.cr3) + 1
            task.stall["held_by"][holder and holder.vm and holder.vm.name,
                                  guest_pid or (holder.thread.pid if holder else 0)] += time

    def begin_stall(self, task, comm=None):
        task.stall = task.stall or dict(
            vm=task.vm.name, vcpu=task.vcpu, comm=comm, start=self.zero + self.now, steal=0,
            throttled=0, blocked=0, host_time=0, held_by=Counter())

    def enter(self, task):
        task.cr3, task.entered = self.dice.choice(GUEST_CR3S), self.now
        self.host.enter(self.now, task.vmcs, task.cr3, task.cpu)
        if task.stall:
            self.stalls.append({**task.stall, "end": self.zero + self.now})
        task.stall = None

    def leave_guest(self, task):
        self.host.load(self.now, task.thread.root, task.cpu)
        task.exits, task.halting = task.exits + 1, self.dice.random() < 0.2
        self.send(VM_EXIT, struct.pack(
            "<QQIIIIII", task.vm.number, self.zero + task.entered, task.vcpu,
            HLT if task.halting else IO, task.exits, 0, 0, 0), task.cpu, task.thread.ids)
        if not task.halting:
            self.begin_stall(task, f"{task.vm.name}-{GUEST_CR3S.index(task.cr3) + 1}")
        task.cr3 = None

    def switch(self, cpu, leave):
        old = self.running[cpu]
        new = self.dice.choice([task for task in self.tasks if task.state == READY and
                                task.cpu == cpu and not self.quota_of(task)] or [None])
        if not old and not new:
            return
        thread = new.thread if new else IDLE
        self.send(made.SWITCH, thread.pack() + struct.pack(
            "<IIQQ", leave, 0, 0, cgroup_id(new.cgroup if new else "/")), cpu,
            (old.thread if old else IDLE).ids)
        # A kernel thread would keep the CR3, but the page may be freed and reused meanwhile.
        self.host.load(self.now, thread.root or 0x10000, cpu)
        self.running[cpu] = new
        if new:
            new.state = RUNNING
        if old and leave == PREEMPTED:
            old.state = READY
            if old.vcpu is not None:
                self.begin_stall(old)
        elif old and old.vcpu is not None and old.halting:
            old.state, old.stall = HALTED, None
        elif old:
            old.state = BLOCKED

    def queue(self, task, kind):
        task.state, task.cpu = READY, self.dice.randrange(CPUS)
        if task.vcpu is not None:
            self.begin_stall(task)
            self.send(kind, struct.pack("<QII", task.thread.ids, task.cpu, 0),
                      self.dice.randrange(CPUS))

    def toggle_quota(self, cpu):
        path, task = self.dice.choice(QUOTAS), self.running[cpu]
        self.throttles ^= {(cpu, path)}
        self.send(THROTTLE, struct.pack("<QII", cgroup_id(path), cpu,
                                        (cpu, path) in self.throttles), cpu)
        if task and self.quota_of(task):
            self.switch(cpu, PREEMPTED)

    def move(self, task):
        """A whole process of the host changes its cgroup, running or not."""
        task.cgroup = self.dice.choice(PATHS[4:])
        self.send(CGROUP_MOVE, struct.pack("<iiQ", task.thread.pid, 0, cgroup_id(task.cgroup)))

    def replace_vm(self, place):
        old = self.vms[place]
        if any(task.state == RUNNING for task in old.tasks):
            return
        for task in old.tasks[1:]:
            self.send_vcpu(task, made.VCPU_END)
        self.tasks = [task for task in self.tasks if task.vm is not old]
        self.pass_time(10)
        self.vms[place] = new = self.new_vm(place)
        for task in new.tasks:
            self.send(made.FORK, task.thread.pack() + struct.pack("<Q", cgroup_id(task.cgroup)))
        # The recorder states a vCPU's thread only in a dump, and so after the throttles.
        self.state_throttles()
        self.state_vm(new)

    def act(self):
        cpu, other, choice = (self.dice.randrange(CPUS), self.dice.choice(self.tasks),
                              self.dice.randrange(100))
        task = self.running[cpu]
        if choice < 15 and other.state in (HALTED, BLOCKED):
            self.queue(other, WAKE)
        elif choice < 18 and other.state == READY:
            self.queue(other, MIGRATE)
        elif 18 <= choice < 20 and not other.vm:
            self.move(other)
        elif choice == 20:
            self.replace_vm(self.dice.randrange(len(self.vms)))
        elif task and task.cr3:
            self.leave_guest(task)
        elif choice < 25:
            self.toggle_quota(cpu)
        elif task and task.vcpu is not None and choice < 80:
            self.enter(task)
        else:
            self.switch(cpu, PREEMPTED if choice % 4 else SLEEPS)

    def end_loss(self):
        loss, self.loss = self.loss, None
        self.send(made.SIDEBAND_LOST, struct.pack("<QQ8x", self.zero + loss["since"],
                                                  loss["kind"] != "file"),
                  loss["cpu"] if loss["kind"] == "queue" else NO_CPU)
        if self.dice.random() < 0.7:
            self.pass_time(1)
            self.dump()

    def play_tick(self):
        end, gap = self.now + TICK * self.slowness, None
        while self.now < end:
            self.pass_time(int(self.dice.expovariate(1 / 20_000 / self.slowness)) + 2)
            kind = self.losses and self.dice.random() < 0.003 and self.dice.choice(self.losses)
            if self.loss and self.dice.random() < 0.01:
                self.end_loss()
            elif kind == "trace":
                gap = self.dice.randrange(CPUS)
            elif kind and not self.loss:
                self.loss = dict(kind=kind, since=self.now, cpu=self.dice.randrange(CPUS))
            else:
                self.act()
        # The tick is an interrupt, which takes each CPU out of its guest.
        for task in self.running:
            self.pass_time(2)
            if task and task.cr3:
                self.leave_guest(task)
        self.pass_time(2)
        if self.loss:
            self.end_loss()
        self.pass_time(2)
        for cpu in range(CPUS):
            if cpu == gap:
                self.host.streams[cpu]["bytes"] = b""
            self.host.tick(self.now, cpu, gap=made.RING_FULL if cpu == gap else None)
