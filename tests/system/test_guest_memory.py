# SPDX-License-Identifier: MIT
"""The search for a kernel in made-up memory, and what a report makes of a stay's record."""
import struct
import subprocess

import pytest

import made_guests
import made_kernel
from harness import BUILD, ptwho, ptwho_lines
from made import Recorder, Thread
from rig import truth

STAY, AT_EXIT = 0x610, 1
ROOT, OTHER = 0x4000, 0x8000


def search(tmp_path, pieces):
    (tmp_path / "ram").write_bytes(made_kernel.ram(pieces))
    text = subprocess.check_output([BUILD / "tests/bench/find_kernel", tmp_path / "ram",
                                    str(made_kernel.LSTAR), *"0000"], text=True, timeout=60)
    return truth.parse(text, "search")[0].trouble, truth.parse(text, "process")


@pytest.mark.parametrize("stated", [True, False], ids=["stated", "inferred"])
@pytest.mark.parametrize("form", ["6.1", "6.12", "6.18", "7.0"])
def test_each_form_of_kallsyms_leads_to_the_processes(tmp_path, form, stated):
    trouble, processes = search(tmp_path, made_kernel.pieces(form, stated))
    assert trouble == 0
    assert [(process.pid, process.comm, process.cgroup) for process in processes] == [
        (1, "systemd", "/init.scope" if stated else "none")]


def test_a_list_of_tasks_without_an_end_is_left(tmp_path):
    link = 0x102000 + made_kernel.TASK["tasks"]
    trouble, processes = search(tmp_path, [
        *made_kernel.pieces(), (link, made_kernel.words(made_kernel.DIRECT + link))])
    assert (trouble, len(processes)) == (0, 1)


def test_offsets_that_do_not_fit_the_first_tasks_are_refused(tmp_path):
    wrong_pid = (0x101000 + made_kernel.TASK["pid"], b"\7")
    assert search(tmp_path, [*made_kernel.pieces(), wrong_pid])[0] != 0


def named_spans(stays, loads):
    """One run of a vCPU, from 1000 to 2000, in which the guest loads these roots."""
    host, thread = Recorder(), Thread(30, "qemu", 0x30000)
    host.start(thread)
    vm = made_guests.Vm(host, thread, "web01")
    for time, root in loads:
        host.enter(time, vm.vmcs, root)
    host.load(2000, thread.root)
    for pid, flags in stays:
        space = made_guests.space(ROOT, pid, "job", thread.pid, user_root=ROOT + 0x1000)
        host.add(STAY, 990, space + struct.pack(
            "<QQQII", host.zero + 2010, host.zero + 990, host.zero + 2010, 0, flags))
    data = host.finish(3000)
    return [(span["start"] - host.zero, span["pid"])
            for span in ptwho_lines("timeline", "-", stdin=data) if span["pid"] in (7, 8)]


def test_a_root_that_changes_hands_in_one_run_has_a_name_at_each_end():
    loads = [(1000, ROOT), (1200, OTHER), (1400, ROOT), (1500, OTHER), (1700, ROOT + 0x1000)]
    assert named_spans([(7, 0), (8, AT_EXIT)], loads) == [(1000, 7), (1700, 8)]


def test_a_stay_that_the_trace_does_not_show_names_nothing():
    assert named_spans([(7, 0), (8, AT_EXIT)], [(1000, OTHER), (1400, ROOT), (1700, OTHER)]) == []


def test_the_option_needs_a_vm():
    assert "a VM's name" in ptwho("record", "--introspect", "", status=2).stderr
