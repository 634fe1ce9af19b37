# SPDX-License-Identifier: MIT
"""Guests' names in made-up captures: from records, from CSV tables and from agents' files."""
import random
import struct

import pytest

from harness import ptwho, ptwho_json
from made import Recorder, Thread
from made_guests import (GREETING, HORIZON, LONG_MODE, NESTED, SPACE, SPACE_END, FORGET, Vm,
                         clock_message, message, space)

VMM = Thread(30, "qemu", 0x30000)
A, B, USER = 0x100000, 0x200000, 0x1000
MS = 10**6
OFFSET = -10**9 + 2**57  # so that the guest's TSC is 2^57 and the time in the test


def play(roots, flags=LONG_MODE, before=None, **options):
    """A guest that runs each root for 1 ms, from 1 ms on."""
    host = Recorder()
    host.start(VMM)
    vm = Vm(host, VMM, "web01", flags=flags, **{"offset": OFFSET, **options})
    if before:
        before(vm)
    for nth, root in enumerate(roots, 1):
        host.enter(nth * MS, vm.vmcs, root)
    host.load((len(roots) + 1) * MS, VMM.root)
    return host, vm


@pytest.fixture
def report(tmp_path):
    def run(host, table=None, by="process", vm="web01"):
        (tmp_path / "capture").write_bytes(host.finish(20_000 * MS))
        options = []
        if table is not None:
            (tmp_path / "table").write_bytes(table.encode() if isinstance(table, str) else table)
            options = ["--guest-table", f"{vm}={tmp_path / 'table'}"]
        rows = ptwho_json("report", "--by", by, *options, tmp_path / "capture")["rows"]
        run.stderr = ptwho("report", *options, tmp_path / "capture").stderr
        run.rows = [row for row in rows if row["where"] == "guest"]
        return {(row["pid"], row["comm"]) if row["comm"] else int(row["cr3"], 16): row["time"] / MS
                for row in run.rows}
    return run


def test_without_names_each_root_has_a_row(report):
    assert report(play([A, B, A, A + USER])[0]) == {A: 2, B: 1, A + USER: 1}
    assert {row["vm"] for row in report.rows} == {"web01"}


def test_a_vm_without_a_name_goes_by_its_command_and_pid(report):
    host = Recorder()
    host.start(VMM)
    host.enter(MS, Vm(host, VMM, "").vmcs, A)
    host.load(2 * MS, VMM.root)
    assert report(host, f"cr3,pid,name\n{A},1,init", vm="qemu-30") == {(1, "init"): 1}
    assert report.rows[0]["vm"] == "qemu-30"


def test_a_pti_pair_is_one_process_even_with_skylakes_pcid_bit(report):
    host, _ = play([A, A + USER + 0x800, A + USER + 0x800, A, B])
    assert report(host, f"cr3,user_cr3,pid,name\n{A},{A + USER},7,nginx") == {(7, "nginx"): 4, B: 1}
    assert (report.rows[0]["user_time"], report.rows[0]["switches"]) == (2 * MS, 1)


def test_pae_roots_share_a_page(report):
    host, _ = play([A, A + 0x20, A + 0x800], flags=0)
    assert report(host, f"cr3,pid,name\n{A + 0x20},7,old") == {A: 1, (7, "old"): 1, A + 0x800: 1}


@pytest.mark.parametrize("ratio", [1, 0.5, 3])
def test_a_reused_root_gets_each_owner(report, ratio):
    host, vm = play([A, B, A, B, A], ratio=ratio)
    table = (f"cr3,pid,name,start,end\n{A},2,second,{vm.tsc(2.5 * MS)},{vm.tsc(4.1 * MS)}\n"
             f"{A},1,first,,{vm.tsc(2.5 * MS)}\n")
    assert report(host, table) == {(1, "first"): 1, (2, "second"): 1, A: 1, B: 2}


def test_a_table_follows_a_change_of_the_tsc_offset(report):
    host, vm = play([A, B, A, B, A])
    second = vm.tsc(2.5 * MS)
    vm.state(3 * MS, offset=OFFSET + 10**12)
    third = vm.tsc(4.5 * MS)
    table = (f"cr3,pid,name,start,end\n{A},1,a,,{second}\n{A},2,b,{second},{third}\n"
             f"{A},3,c,{third},\n")
    assert report(host, table) == {(1, "a"): 1, (2, "b"): 1, (3, "c"): 1, B: 2}


def test_an_owner_from_a_tsc_that_was_skipped_begins_at_the_change(report):
    host, vm = play([A, B, A])
    skipped = vm.tsc(10**9)
    vm.state(5 * MS // 2, offset=OFFSET + 10**12)
    table = f"cr3,pid,name,start,end\n{A},1,a,,{skipped}\n{A},2,b,{skipped},\n"
    assert report(host, table) == {(1, "a"): 1, (2, "b"): 1, B: 1}


def test_an_l2_guest_does_not_get_the_names_of_l1(report):
    host, vm = play([A])
    vm.state(3 * MS, vmcs=0x9000, flags=LONG_MODE | NESTED)
    host.enter(4 * MS, 0x9000, A)
    host.load(6 * MS, VMM.root)
    assert report(host, f"cr3,pid,name\n{A},1,init") == {A: 2, (1, "init"): 1}
    assert [(row["nested"], row["vcpu"]) for row in report.rows] == [(True, 0), (False, 0)]


def test_shadow_roots_get_no_names_and_a_warning(report):
    assert report(play([A], shadow=True)[0], f"cr3,pid,name\n{A},1,init") == {A: 1}
    assert "ept=0" in report.stderr


def test_names_that_come_after_their_trace_are_awaited(report):
    host, vm = play([A, B], before=lambda vm: vm.host.add(HORIZON, 0))
    for time in range(100 * MS, 1500 * MS, 100 * MS):
        host.tick(time)
    host.add(SPACE, MS // 2, space(A, 7, "brief", vm=VMM.pid))
    host.add(SPACE_END, 2 * MS + 1, space(A, 7, "brief", vm=VMM.pid))
    host.add(HORIZON, 1400 * MS)
    assert report(host) == {(7, "brief"): 1, B: 1}


def test_a_guest_names_only_its_own_roots_and_only_while_it_vouches(report):
    host, _ = play([A, B, A])
    host.add(SPACE, 10, space(A, 7, "mine", vm=VMM.pid))
    host.add(SPACE, 20, space(B, 8, "forged", vm=99))
    host.add(FORGET, 5 * MS // 2, struct.pack("<Q", VMM.pid))
    assert report(host) == {(7, "mine"): 1, A: 1, B: 1}


def test_a_table_replaces_the_recorded_names(report):
    host, _ = play([A, B])
    host.add(SPACE, 10, space(A, 7, "recorded", vm=VMM.pid))
    assert report(host, f"cr3,pid,name\n{B},8,given", vm="30") == {A: 1, (8, "given"): 1}


def agent_file(vm):
    return (GREETING + message(2, vm.tsc(0), space(A, 7, "nginx")) +
            message(0x7777, vm.tsc(1), b"of a later version") + clock_message(vm.tsc(2.5 * MS)))


def test_an_agents_file_holds_until_its_last_clock(report):
    host, vm = play([A, B, A])
    assert report(host, agent_file(vm) + b"cut sh") == {(7, "nginx"): 1, A: 1, B: 1}
    assert not report.stderr


def test_a_damaged_file_keeps_what_came_before(report):
    host, vm = play([A, B, A])
    assert report(host, agent_file(vm) + random.Random(1).randbytes(99))[7, "nginx"] == 1
    assert f"damaged from byte {len(agent_file(vm))}" in report.stderr


def test_tables_that_name_nothing_are_pointed_out(report):
    assert report(play([A])[0], f"cr3,pid,name\n{A},1,init", vm="web02") == {A: 1}
    assert "no VM 'web02'" in report.stderr
    assert report(play([A])[0], f"cr3,pid,name,start,end\n{A},1,init,5,6") == {A: 1}
    assert "names nothing in the recorded time" in report.stderr


CLEAN = f'cr3,pid,name\n{A:#x},412,"café, bar"\n{B:#x},7,sshd\n'
SAVED = {
    "bom and crlf": b"\xef\xbb\xbf" + CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r"),
    "semicolons": f"sep=;\nCR3;PID;Name\n{A:#X};412;café, bar\n{B:#x};7;sshd",
    "utf-16 and tabs": f"cr3\tpid\tname\n{A}\t412\tcafé, bar\n{B}\t7\tsshd".encode("utf-16"),
    "title and empty cells": "web01,,,\n,,,\n" + CLEAN.replace("\n", ",\n") + ",,,\n\n",
    "other columns": f'name,note,pid,cr3\n"café, bar","two\nlines",412,{A}\nsshd,,7,{B}',
    "points": f'cr3,pid,name,start\n{A}.0,412.0,"café, bar",1.0\n{B}.00,7.00,sshd,',
    "blanks": f'"cr3", pid ,name\n " {A:#x} " ,\u00a0412,"café, bar"\n{B + 1:#x},7 , sshd',
}


@pytest.mark.parametrize("form", SAVED)
def test_a_spreadsheets_csv_reads_as_a_clean_one(report, form):
    assert report(play([A, B])[0], SAVED[form]) == {(412, "café, bar"): 1, (7, "sshd"): 1}


@pytest.mark.parametrize("table, words", [
    ("", "line 1: it is neither"),
    ("0x1000,1,init\n", "line 1: it is neither"),
    ("cr3,pid,name\n", "no rows"),
    ("title\ncr3,name\n0x1000,a\n", "line 2: the header has no column pid"),
    ("cr3,pid,name,PID\n", "line 1: the header has pid twice"),
    ("cr3,pid,name\r\n\r\n1a2000,1,a\r\n", "line 3: cr3 is '1a2000'"),
    ("cr3,pid,name\n123001,1,a\n", "line 2: cr3 is '123001', which is no root"),
    ("cr3,pid,name,start\n0x1000,1,a,1.23457E+15\n", "line 2: start is '1.23457E+15', which a sp"),
    ("cr3;pid;name\n0x1000;1.412;a\n", "line 2: pid is '1.412'"),
    ("cr3;pid;name\n0x1000;4.000;a\n", "line 2: pid is '4.000'"),
    ("cr3,pid,name,end\n0x1000,1,a,9007199254740992.0\n", "line 2: end is '9007199254740992.0'"),
    ("cr3,pid,name\n0x1000,4294967296,a\n", "line 2: pid is '4294967296'"),
    ("cr3,pid,name\n0x1000,1,a,b\n", "line 2: it has 4 fields"),
    ("cr3,pid,name\n0x1000,1,café\n", "line 2: name is 'caf\\xe9', which is not UTF-8"),
    ("cr3,pid,name\n0x1000,1\n", "line 2: name is empty"),
    ('cr3,pid,name\n0x1000,1,"a\n0x2000,2,b\n', "line 2: a quotation mark"),
    ("cr3,pid,name,start,end\n0x1000,1,a,9,9\n", "line 2: end is not after start"),
    ("cr3,pid,name\n0x1000,1,a\n\n0x1000,2,b\n", "line 4: cr3 0x1000 has an owner at that time on "
                                                 "line 2"),
    ("cr3,pid,name\n" + "".join(f"{n << 12},1,a\n" for n in range(1, 32770)), "more than 32768"),
], ids=lambda value: value[:40])
def test_a_bad_table_is_refused_by_line(tmp_path, table, words):
    (tmp_path / "t.csv").write_bytes(table.encode("cp1252"))
    done = ptwho("report", "--guest-table", f"web01={tmp_path}/t.csv", "-", status=1)
    assert words in done.stderr and "t.csv" in done.stderr


@pytest.mark.parametrize("arguments, status, words", [
    (["report", "--guest-table", "t.csv", "-"], 2, "VM=FILE"),
    (["report", "--guest-table", "a=/nowhere/t.csv", "-"], 1, "No such file"),
    (["record", "--agent", "/run/a.sock"], 2, "connect:PATH"),
    (["record", "--agent", "a=listen:/run/a.sock"], 2, "connect:PATH"),
    (["record", "--agent", "listen:/" + "x" * 107], 2, "107 bytes"),
    (["agent", "--vsock", "1", "-o", "a"], 2, "choose one"),
    (["agent", "--vsock", "x"], 2, "a port"),
])
def test_usage(arguments, status, words):
    assert words in ptwho(*arguments, status=status).stderr
