# SPDX-License-Identifier: MIT
"""Guests' names while an agent is silent, and after a reload. watermark_test.c has the lag."""
import struct

import pytest

import made
import made_guests
from harness import ptwho_json, ptwho_lines
from made import Recorder, Thread

MS = 10**6
TICK = 50  # this and all times below are in ms
LAG = 250  # PTWHO_GUEST_LAG_NS
ROOT = 0x5000


class Host:
    """In each tick, each VM runs a new process on the same CR3. Its pid tells the tick."""

    def __init__(self, *names):
        self.host, self.now = Recorder(), 0
        self.vms, self.heard = {}, dict.fromkeys(names, 0)
        for cpu, name in enumerate(names):
            thread = Thread(30 + cpu, "qemu", 0x30000 + 0x10000 * cpu)
            self.host.start(thread, cpu)
            self.vms[name] = made_guests.Vm(self.host, thread, name)

    def hear(self, name, until):
        """The VM's agent names the processes that began before `until`."""
        while self.heard[name] < until:
            time = self.heard[name]
            self.host.add(made_guests.SPACE, time * MS + 1,
                          made_guests.space(ROOT, time + 1, "job", self.vms[name].thread.pid))
            self.heard[name] += TICK

    def watermark(self):
        late = [self.vms[name].thread.pid for name, time in self.heard.items()
                if time + LAG < self.now]
        self.host.add(made_guests.HORIZON, min(self.heard.values()) * MS,
                      struct.pack(f"<{len(late)}Q", *late))

    def play(self, end, **delays):
        """Only the agents in `delays` speak. With none, there is no watermark either."""
        while self.now < end:
            for cpu, vm in enumerate(self.vms.values()):
                vm.run((self.now + 10) * MS, (self.now + 20) * MS, ROOT, reason=1, cpu=cpu)
            self.now += TICK
            for name, delay in delays.items():
                self.hear(name, self.now - delay)
            if delays:
                self.watermark()
            for cpu in self.host.streams:
                self.host.tick(self.now * MS, cpu)

    def reload(self):
        """The next recording goes on from this one's last tick."""
        host = self.host
        host.add(made.END, self.now * MS)
        host.add(made.HOST, self.now * MS, host.records[0].payload)
        for cpu, thread in list(host.threads.items()):
            host.start(thread, cpu, self.now * MS)

    def named(self, command):
        """For each VM, the ticks whose process has a name. No name may be wrong."""
        for name in self.vms:
            self.hear(name, self.now)
        data, ticks = self.host.finish(self.now * MS + 1), {name: set() for name in self.vms}
        if command == "timeline":
            rows = ptwho_lines("timeline", "-", stdin=data)
        else:
            rows = ptwho_json("report", "--by", "process", "-", stdin=data)["rows"]
        for row in rows:
            if row["where"] != "guest" or row["pid"] is None:
                continue
            tick = row["pid"] - 1
            if command == "timeline":
                assert row["start"] - self.host.zero == (tick + 10) * MS
            else:
                assert row["time"] == 10 * MS
            ticks[row["vm"]].add(tick)
        return ticks


def ticks(start, end):
    return set(range(start, end, TICK))


# The timeline is an ordered listener, and the report a summing one.
both_ways = pytest.mark.parametrize("command", ["timeline", "report"])


@both_ways
@pytest.mark.parametrize("delay", [0, LAG])
def test_a_silent_agent_costs_only_its_own_vm_the_names(command, delay):
    host = Host("silent", "other")
    host.play(1000, silent=0, other=delay)
    host.play(8000, other=delay)
    host.play(9000, silent=0, other=delay)
    named = host.named(command)
    assert named["other"] == ticks(0, 9000)
    assert named["silent"] >= ticks(0, 1000) | ticks(8000 - LAG, 9000)
    # An epoch of up to 100 ms may still have been waiting when the agent came back.
    assert not named["silent"] & ticks(1000, 8000 - LAG - 100)


@both_ways
def test_a_silence_of_under_five_seconds_costs_no_name(command):
    host = Host("silent", "other")
    host.play(1000, silent=0, other=0)
    host.play(5900, other=0)
    host.play(7000, silent=0, other=0)
    assert host.named(command) == {"silent": ticks(0, 7000), "other": ticks(0, 7000)}


@both_ways
def test_after_a_reload_without_agents_nothing_waits_for_names(command):
    host = Host("web")
    host.play(1000, web=0)
    host.host.add(made_guests.FORGET, 1000 * MS, struct.pack("<Q", host.vms["web"].thread.pid))
    host.reload()
    host.play(4000)
    # These names come at the very end. They can be used only if the trace was held back for them.
    assert host.named(command)["web"] - ticks(4000 - 100, 4000) == ticks(0, 1000)


@both_ways
def test_a_reload_that_keeps_the_agents_costs_no_name(command):
    host = Host("web")
    host.play(1000, web=200)
    host.reload()
    host.play(1900)
    host.play(4000, web=200)
    assert host.named(command) == {"web": ticks(0, 4000)}
