# SPDX-License-Identifier: MIT
"""`ptwho events` on made captures and on a recording from real hardware."""
import csv
import random
import struct
from collections import Counter

import pytest

import made
from harness import ptwho, ptwho_lines, real_trace
from made import Record, Recorder, Thread

SH, QEMU = Thread(10, "sh", 0x10000), Thread(30, "qemu", 0x30000, tid=31)
VMCS, SCHEMA, STACK = 0x77000, 0x10, 0x11
GUID = bytes(range(16))
UNSIGNED, SIGNED, HEX, BOOL, TEXT = range(1, 6)


def schema(kind, *fields, version=0, provider=b"disk", name=b"write"):
    head = struct.pack("<16s16s24sHHBBH", GUID, provider, name, kind, version, 1, 4, len(fields))
    return Record(SCHEMA, payload=head + b"".join(struct.pack("<24sHHBxxx", *field)
                                                  for field in fields))


def events(capture, *options):
    return ptwho_lines("events", *options, "-", stdin=capture)


def busy_host():
    host = Recorder(pti=True)
    host.start(SH, 0)
    host.start(QEMU, 1)
    host.vcpu(5, VMCS, QEMU, index=2)
    host.put(10, made.pip(SH.root | 0x1800))
    host.enter(20, VMCS, 0x5000, cpu=1)
    host.put(30, b"\x02\x12\x78\x56\x34\x12")
    host.put(40, made.pip(0x6000, guest=True), cpu=1)
    host.add(made.FORK, 50, SH._replace(pid=11).pack(), 0, SH.ids)
    host.load(60, QEMU.root, cpu=1)
    host.put(70, b"\x02\xc2\x21" + bytes(7) + b"\x02\x22\x00\x51")
    host.put(80, made.cyc(1) + made.OVF)
    host.put(90, made.psb(made.tsc(host.zero + 90), made.pip(SH.root), made.cbr(made.RATIO)))
    return host.finish(100)


def brief(capture, *options):
    return [(event["time"] - 10**9, event["name"]) for event in events(capture, *options)
            if event["time"] > 10**9 and event["provider"] != "task"]


def test_the_trace_and_the_sideband_of_all_cpus_come_in_time_order():
    assert brief(busy_host()) == [
        (5, "vcpu"), (20, "vm_entry"), (30, "ptwrite"), (40, "space_switch"), (50, "start"),
        (60, "vm_exit"), (70, "power"), (70, "power"), (80, "gap"), (90, "space_switch")]


def test_fields_and_additions():
    listed = {event["time"] - 10**9: event
              for event in events(busy_host(), "--context", "--samples", "--providers=pt")}
    assert listed[30]["fields"] == {"value": "0x12345678", "size": 4}
    assert listed[70]["fields"] == {"kind": "entry", "state": 5, "substate": 1, "payload": "0x5100"}
    switch = listed[40]
    assert switch["fields"] == {"cr3": "0x6000", "previous": "0x5000", "vmcs": "0x77000",
                                "guest": True}
    assert (switch["pid"], switch["tid"], switch["wall_time"]) == (30, 31, 1772 * 10**15 + 40)
    assert [switch["context"][key] for key in ("where", "vm_pid", "vcpu")] == ["guest", 30, 2]
    assert switch["sample"] == {"cpu": 1, "khz": 1_600_000, "ip": None, "symbol": None}
    assert not {"context", "sample", "stack"} & set(events(busy_host())[-1])


def test_a_stack_finds_its_record_whatever_comes_between():
    def stack(time, kind, thread, frame, cpu=0):
        host.add(STACK, time, struct.pack("<I4xQ504x", kind, frame), cpu, thread.ids)

    def fork(time, parent, cpu=0):
        host.add(made.FORK, time, parent._replace(pid=time, tid=time).pack(), cpu, parent.ids)

    host = Recorder()
    host.start(SH, 0)
    host.start(QEMU, 1)
    stack(40, made.FORK, SH, 0xa)
    stack(41, made.SWITCH, SH, 0xb)
    stack(42, made.FORK, QEMU, 0xc)
    fork(43, QEMU)
    fork(44, SH, cpu=1)
    fork(45, SH, cpu=1)
    # The record of this one is lost, and so is the stack of the next.
    stack(50, made.FORK, SH, 0xd)
    host.add(made.SIDEBAND_LOST, 52, struct.pack("<QQ", 2, host.zero + 51))
    fork(53, SH)
    listed = events(host.finish(100), "--stacks", "--providers=process")
    assert [event.get("stack") for event in listed if event["name"] == "start"] == [
        ["0xc"], ["0xa"], None, None]


@pytest.mark.parametrize("options, times", [
    (["--providers", "process,kvm"], [5, 50]), (["--level", "warning"], [80]),
    (["--level", "info"], [5, 50, 80]), (["--pid", 11], [50, 80]),
    (["--pid", 31], [5, 20, 40, 60, 80]), (["--vm", 30], [5, 20, 40, 60, 80]),
    (["--cpus", 1], [5, 20, 40, 60]), (["--from", 10**9 + 30, "--to", 10**9 + 50], [30, 40]),
])
def test_filters(options, times):
    assert [time for time, _ in brief(busy_host(), *options)] == times


def with_records(*records):
    host = Recorder()
    host.start(SH)
    host.records += [record._replace(time=record.time and host.zero + record.time)
                     for record in records]
    return host.finish(100)


@pytest.mark.parametrize("kind, version, provider", [(0x7701, 0, "unknown"), (0x2f0, 0, "process"),
                                                     (made.EXIT, 9, "process")])
def test_an_unknown_event_is_stepped_over_and_keeps_its_payload(kind, version, provider):
    capture = with_records(Record(kind, 0, 10, b"\x00\xffnew", SH.ids, version),
                           Record(made.RENAME, 0, 20, SH._replace(comm="ls").pack()))
    strange, rename = (event for event in events(capture, "--strict")
                       if event["time"] > 10**9 and event["provider"] != "task")
    assert [strange[key] for key in ("provider", "name", "id", "version", "pid", "payload")] == [
        provider, "unknown", kind % 256, version, 10, b"\x00\xffnew".hex()]
    assert rename["fields"]["comm"] == "ls"
    assert "payload=00ff6e6577\n" in ptwho("events", "-", stdin=capture).stdout


def test_a_stored_schema_names_an_unknown_events_fields():
    capture = with_records(
        schema(0x7701, (b"delta", 0, 2, SIGNED), (b"odd", 2, 1, 99), (b"absent", 8, 8, HEX),
               (b"file", 3, 0, TEXT)),
        Record(0x7701, 0, 10, b"\xfe\xff\x07log"))
    event, = events(capture, "--providers", "disk")
    assert (event["name"], event["opcode"]) == ("write", "start")
    assert event["guid"] == "00010203-0405-0607-0809-0a0b0c0d0e0f"
    assert event["fields"] == {"delta": -2, "odd": "07", "file": "log"}


def test_random_schemas_and_payloads_give_sound_output():
    dice, records = random.Random(4), []
    for nth in range(300):
        kind = dice.choice([0x7700 + nth % 200, 0x11, 0x204, 0x302, 0x410, 0x427, 0x503, 0x601])
        fields = [(b"f%d" % i, dice.randrange(80), dice.randrange(12), dice.randrange(9))
                  for i in range(dice.randrange(40))]
        records += [schema(kind, *fields, name=dice.choice([b"fine", b'"\x1b', b"x" * 24])),
                    Record(kind, dice.choice([0, 9000]), 10, dice.randbytes(dice.randrange(90)))]
    capture = with_records(*records)
    assert len(events(capture, "--context", "--stacks", "--samples")) > 250
    assert "\x1b" not in ptwho("events", "--context", "-", stdin=capture).stdout


def test_names_stay_text():
    name = '=a",\x1b[2J\nb'
    capture = with_records(Record(made.RENAME, 0, 20, SH._replace(comm=name).pack()))
    options = "events", "--providers=process", "--from", 10**9, "-"
    assert events(capture, *options[1:-1])[0]["fields"]["comm"] == name
    _, line = ptwho(*options, stdin=capture).stdout.splitlines()
    row, = csv.DictReader(ptwho(*options, "--csv", stdin=capture).stdout.splitlines())
    assert r'comm="=a\x22,\x1b[2J\x0ab"' in row["details"] and line.endswith(row["details"])


def test_dropped_events_are_counted_whatever_the_filter():
    capture = with_records(Record(made.SIDEBAND_LOST, 0, 50, struct.pack("<QQ", 10**9 + 20, 42)),
                           Record(0x503, 0, 60, struct.pack("<QQ6I", 1, 0, 0, 1, 9, 8, 0, 0)))
    done = ptwho("events", "--providers=image", "--strict", "-", stdin=capture, status=1)
    assert "50 events were dropped" in done.stderr
    assert [event["fields"]["count"] for event in events(capture, "--level=warning")] == [42]


@pytest.mark.parametrize("options, message", [
    (["--providers", "pt,proces"], "no provider 'proces'"), (["--level", "loud"], "verbose"),
    (["--live"], "reads no file"), (["--duration", "1s"], "--live"),
])
def test_usage_errors(options, message):
    assert message in ptwho("events", *options, "-", stdin=busy_host(), status=2).stderr


def test_the_vm_entries_of_the_kvm_recording():
    listed = ptwho_lines("events", real_trace("skl-host-kvm.pt"))
    assert {event["clock"] for event in listed} == {"tsc"}
    assert Counter(event["fields"]["vmcs"] for event in listed if event["name"] == "vm_entry") == {
        "0x3f9f98000": 22, "0x45aff4000": 7, "0x418c93000": 6, "0x7c43d000": 6}
