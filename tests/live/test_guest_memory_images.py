# SPDX-License-Identifier: MIT
"""Finding Debian's kernels in images of their memory, against what each guest said of itself."""
import mmap
import shutil
import subprocess

import pytest

from harness import BUILD
from rig import memory_image, truth

pytestmark = pytest.mark.slow

NO_KERNEL, NOT_RESIDENT, NOT_LINUX = 3, 5, 8  # enum memory_trouble


def search(image, ram=None, lstar=None, cr3=None, hole=(0, 0)):
    numbers = [lstar or image.symbols["entry_SYSCALL_64"], image.cr3[0] if cr3 is None else cr3,
               image.cr4[0], *hole, *filter(None, image.gs)]
    text = subprocess.check_output([BUILD / "tests/bench/find_kernel", ram or image.ram,
                                    *map(str, numbers)], text=True)
    found, = truth.parse(text, "search")
    found.layout, = truth.parse(text, "layout")
    found.cpus, found.processes = truth.parse(text, "cpu"), truth.parse(text, "process")
    return found


@pytest.fixture(scope="module", params=memory_image.MACHINES)
def image(request):
    return memory_image.Image(request.param)


@pytest.mark.parametrize("cr3", [None, 0, 0x7000], ids=["loaded", "none", "stale"])
def test_the_kernel_is_found_within_20_mib(image, cr3):
    found = search(image, cr3=cr3)
    assert found.trouble == 0 and found.bytes <= 20 << 20
    assert found.layout.init_task == image.symbols["init_task"]
    assert found.layout.last_mm_id == image.symbols["last_mm_ctx_id"]
    assert found.levels == (5 if "la57" in image.cpu else 4)
    assert found.pti == (image.options == "pti=on")
    assert found.cpus and all(cpu.found == cpu.current for cpu in found.cpus)


def test_processes_and_cgroups_are_those_in_proc(image):
    assert {process.pid: (process.comm, process.cgroup)
            for process in search(image).processes} == image.processes


@pytest.mark.parametrize("hidden", [memory_image.BTF, memory_image.DATA_SYMBOLS,
                                    memory_image.BTF + memory_image.DATA_SYMBOLS],
                         ids=["btf", "data", "both"])
def test_inference_agrees_with_btf_and_symbols(image, hidden, tmp_path):
    shutil.copy(image.ram, tmp_path / "ram")
    with open(tmp_path / "ram", "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        assert len(set(hidden) - memory_image.hide_symbols(memory, hidden)) <= 1
    found = search(image, tmp_path / "ram")
    (tmp_path / "ram").unlink()
    assert found.trouble == 0 and search(image).bytes <= found.bytes <= 20 << 20
    assert found.layout == search(image).layout
    assert {process.pid for process in found.processes} == set(image.processes)
    assert all((process.cgroup == "none") == (memory_image.BTF[0] in hidden)
               for process in found.processes)


def test_pages_that_are_not_present_stay_so(image):
    whole = search(image)
    found = search(image, hole=(whole.rodata, whole.rodata + whole.rodata_bytes))
    assert (found.trouble, found.faulted_in) == (NOT_RESIDENT, 0)


def test_another_entry_point_finds_nothing(image):
    assert search(image, lstar=image.symbols["entry_SYSCALL_64"] + (2 << 20)).trouble == NO_KERNEL
    assert search(image, lstar=0xfffff80012345000).trouble == NOT_LINUX
