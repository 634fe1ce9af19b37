# SPDX-License-Identifier: MIT
"""A stock Linux guest, decoded by its kernel's memory and the mappings that its agent sends."""
import shutil

import pytest

import engine
import made_flow
from folded import folded, stacks_of
from harness import BUILD, ptwho_json
from rig import linux_guest, rig

pytestmark = pytest.mark.slow

ROUNDS = 5
TEXT = 0xffffffff81000000  # at 16 MiB: without the decompressor there is no KASLR

# `spin` is older than the recording, so its mappings come from the agent's table.
SCRIPT = linux_guest.SHELL + f"""
set -e
modprobe ptwho
mkfifo /tmp/monitor.in /tmp/monitor.out
mkdir -p out/kernel out/root/tmp
boot_guest batch01 -monitor pipe:/tmp/monitor -device virtio-serial-pci \\
    -chardev file,id=file,path=out/kernel/kallsyms -device virtserialport,chardev=file,nr=9 \\
    -chardev file,id=dump,path=out/jit.tar -device virtserialport,chardev=dump,nr=8 \\
    -chardev socket,id=agent,path=/run/batch01.sock,server=on,wait=off \\
    -device virtserialport,chardev=agent,name=org.ptwho.agent
in_guest 'spin --name old --sleep 20000 --duration 100000 >/dev/null &'
in_guest "ptwho-agent --images 2>/tmp/log & until [ -s /tmp/log ]; do sleep 1; done; cat /tmp/log"
mkfifo /tmp/begun /tmp/ended
ptwho record --mode branches --code none --ring-size 64M -o out/guest.ptwho \\
    --agent connect:/run/batch01.sock -- sh -c 'echo >/tmp/begun; read x </tmp/ended' &
read -r line </tmp/begun
in_guest 'branchy {ROUNDS}; engine guest; spin --name pair --threads 2 --sleep 500 --duration 20'
in_guest 'usleep 50000'
echo >/tmp/ended
wait $!
in_guest 'cat /proc/kallsyms >/dev/$(cd /dev; echo vport*p9)'
in_guest 'start=$(grep vdso /proc/$$/maps | cut -d- -f1)'
in_guest 'dd if=/proc/$$/mem of="/[vdso]" bs=4096 skip=$((0x$start / 4096)) count=2'
in_guest 'tar c -C / tmp "[vdso]" >/dev/$(cd /dev; echo vport*p8)'
printf 'pmemsave 0x1000000 0x1000000 "out/text"\\nquit\\n' >/tmp/monitor.in
wait $qemu
tar xf out/jit.tar -C out/root
"""


@pytest.fixture(scope="module")
def arguments(tmp_path_factory):
    run = rig.run(SCRIPT, tmp_path_factory.mktemp("linux"), **linux_guest.rig_options())
    (run.out / "root/bin").mkdir(parents=True, exist_ok=True)
    for name in "branchy", "spin", "engine":
        shutil.copy(BUILD / "rig/bin" / name, run.out / "root/bin")
    text = (run.out / "text").read_bytes()
    (run.out / "kernel/kcore").write_bytes(made_flow.kcore([(TEXT, text)]))
    return ("--guest-root", f"batch01={run.out}/root", "--guest-kernel", run.out / "kernel",
            "--vm", "batch01", run.out / "guest.ptwho")


def test_a_new_process_has_its_calls_and_stacks(arguments):
    rows = ptwho_json("report", "--by", "function", *arguments)["rows"]
    calls = {row["function"]: row["calls"] for row in rows if row["comm"] == "branchy"}
    assert [calls[name] for name in ("sort", "unwind", "recurse")] == [ROUNDS, ROUNDS, 105 * ROUNDS]
    assert any(stack.endswith("main;unwind;recurse;recurse;recurse;recurse")
               for stack in stacks_of(folded(*arguments), "batch01;branchy"))


def test_the_guests_kernel_lies_on_its_process(arguments):
    stacks = stacks_of(folded(*arguments), "batch01;branchy")
    for end in ("main;fill_fresh_pages;asm_exc_page_fault;exc_page_fault;do_user_addr_fault",
                "entry_SYSCALL_64_after_hwframe;do_syscall_64;__x64_sys_munmap;__vm_munmap"):
        assert any(stack.endswith(end) for stack in stacks), end


def test_an_older_process_has_its_functions(arguments):
    stacks = stacks_of(folded(*arguments), "batch01;old")
    assert any(stack.endswith("spin_until") for stack in stacks)


def test_a_program_with_exceptions_and_a_jit_has_its_calls_and_stacks(arguments):
    marks = engine.marks(stacks_of(folded(*arguments), "batch01;engine"))
    rows = ptwho_json("report", "--by", "function", *arguments)["rows"]
    assert marks == engine.true_marks(engine.DUMPED)
    assert engine.calls(rows) == engine.true_calls(engine.DUMPED)


def test_each_thread_keeps_its_stack_across_switches(arguments):
    """Both threads sleep after every 500 us of work."""
    lines = folded(*arguments)
    first, second = ({stack for stack in stacks_of(lines, f"batch01;{name}")
                      if stack.endswith(";spin_until")} for name in ("pair", "pair-1"))
    assert first and all(stack.startswith("_start;__libc_start_main") for stack in first)
    assert second and all(";start_thread;" in stack for stack in second)
