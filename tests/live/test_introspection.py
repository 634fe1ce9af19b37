# SPDX-License-Identifier: MIT
"""--introspect on stock Linux guests under QEMU, against the agent's names for the same trace."""
import re
from collections import Counter
from types import SimpleNamespace

import pytest

from harness import ptwho_json, ptwho_lines
from rig import linux_guest, memory_image, rig
from rig.machine.kernel import Kernel

pytestmark = pytest.mark.slow

TWO_VCPUS = f"-smp 2 -bios {linux_guest.SMP_FIRMWARE}"

# The kernel, QEMU's options, and whether it has KASLR. A bare one has no BTF and no data symbols.
GUESTS = {
    "6.1": ("6.1", TWO_VCPUS, False),
    "6.12": ("6.12", "", True),
    "latest": ("latest", "", False),
    "6.1-bare": ("6.1", TWO_VCPUS, False),
    "6.12-bare": ("6.12", "", False),
    "latest-bare": ("latest", "", False),
}

SCRIPT = linux_guest.SHELL + """
set -e
modprobe ptwho
boot_guest batch01 -kernel kernel $options -device virtio-serial-pci \\
    -chardev file,id=file,path=out/names -device virtserialport,chardev=file,nr=9
in_guest 'ptwho-agent -o /dev/vport*p9 2>/tmp/log & until [ -s /tmp/log ]; do sleep 1; done'
record() {
    rm -f /tmp/begun /tmp/ended; mkfifo /tmp/begun /tmp/ended
    ptwho record -o out/$1.ptwho --introspect 'batch*' -- \\
        sh -c 'echo >/tmp/begun; read x </tmp/ended' &
    read -r line </tmp/begun
    cat /proc/$(pidof ptwho-reader)/status >out/reader
    in_guest "$2" >out/$1.txt
    echo >/tmp/ended
    wait $!
}
work='spawn --prefix heavy --work 300000 1 & heavy=$!; spawn --prefix light --work 100000 1;'
record programs "$work"' wait $heavy; spawn --parallel 2 50'
record forks 'spawn --no-exec --parallel 2 50'
in_guest 'killall ptwho-agent; wait'
kill $qemu
"""


def kernel_file(name):
    version, _, kaslr = GUESTS[name]
    if not name.endswith("-bare"):
        return Kernel(version).bzimage if kaslr else Kernel(version).elf
    elf = bytearray(Kernel(version).elf.read_bytes())
    names = memory_image.BTF + memory_image.DATA_SYMBOLS
    assert len(memory_image.hide_symbols(elf, names)) == len(names) - 1
    return bytes(elf)


@pytest.fixture(scope="module", params=GUESTS)
def result(request, tmp_path_factory):
    version, qemu_options, _ = GUESTS[request.param]
    options = linux_guest.rig_options(version) | {"boot_files": False}
    options["files"]["kernel"] = kernel_file(request.param)
    # Some forks of these guests meet no exit, so the reader must find them while they live. With
    # two CPUs, it would often be waiting behind the vCPUs and the recorder.
    options["cpus"] = 4 if version in ("6.1", "6.12") else 2
    options["copy"] = [*options["copy"], linux_guest.SMP_FIRMWARE]
    return rig.run(f"options='{qemu_options}'\n{SCRIPT}", tmp_path_factory.mktemp("linux"),
                   **options)


def compare(out, name):
    """The time that the agent gives to processes, by what was made of it without the agent."""
    def spans(*options):
        return [span for span in ptwho_lines("timeline", *options, out / f"{name}.ptwho")
                if span["where"] == "guest"]

    def place(span):
        return span["cpu"], span["start"]

    ours = sorted(spans(), key=place)
    times, named, wrong, at = Counter(), set(), set(), 0
    for true in sorted(spans("--guest-table", f"batch01={out / 'names'}"), key=place):
        # The agent gives the space that an exec leaves behind to the kernel, which has pid 0.
        if not true["pid"]:
            continue
        while (ours[at]["cpu"], ours[at]["end"]) <= place(true) and at + 1 < len(ours):
            at += 1
        for span in map(ours.__getitem__, range(at, len(ours))):
            if place(span) >= (true["cpu"], true["end"]):
                break
            # On a borrowed root, such as the kernel's while a process exits, we need not know who
            # runs. But if we name a borrower, it must be the right one.
            if true["lazy"] and not (span["lazy"] and span["pid"] not in (0, true["pid"])):
                continue
            verdict = {true["pid"]: "right", None: "unnamed"}.get(span["pid"], "wrong")
            times[verdict] += min(span["end"], true["end"]) - max(span["start"], true["start"])
            {"right": named, "wrong": wrong}.get(verdict, set()).add(span["pid"])
    return SimpleNamespace(named=named, misnamed=wrong, **{
        verdict: times[verdict] / times.total() for verdict in ("right", "wrong")})


def started(result, name):
    found = re.findall(r"pid=(\d+) name=(\w+)", result.text(f"{name}.txt"))
    return {(int(pid), comm) for pid, comm in found}


def test_nearly_all_time_has_the_agents_pid(result):
    found = compare(result.out, "programs")
    print(f"right {found.right:.2%}, wrong {found.wrong:.4%}")
    assert found.right >= 0.98 and found.wrong <= 0.0005


def test_every_program_has_its_name(result):
    rows = ptwho_json("report", "--by", "process", result.out / "programs.ptwho")["rows"]
    programs = started(result, "programs")
    assert len(programs) == 52
    assert programs <= {(row["pid"], row["comm"]) for row in rows if row["named_by"] == "memory"}


def test_bare_forks_are_named_and_none_wrongly(result):
    found = compare(result.out, "forks")
    named = found.named & {pid for pid, _ in started(result, "forks")}
    print(f"{len(named)} of 50 forks, right {found.right:.2%}")
    assert len(named) >= 45 and not found.misnamed


def test_the_reader_has_no_privileges(result):
    status = dict(re.findall(r"(\w+):\s+(\w+)", result.text("reader")))
    assert [status[key] for key in ("Uid", "Gid", "NoNewPrivs", "Seccomp")] == [
        "65534", "65534", "1", "2"]
    assert int(status["CapPrm"], 16) == 0


def test_no_recording_warned(result):
    assert "warning" not in result.stderr
