# SPDX-License-Identifier: MIT
"""The command line of tests/rig/run."""
import argparse
import os
import shutil
import signal
import sys
from pathlib import Path
from typing import Callable

from . import bochs, product, rootfs, simulator
from .cpio import Archive
from .host import RigError, announce, tool
from .kernel import KERNELS, Kernel

# As for timeout(1) and env(1): the wrapper failed, not the command.
RIG_FAILED = 125

DESCRIPTION = f"""\
Runs SCRIPT with sh, as root, on a simulated machine with Intel PT and KVM. Exits with the script's
status, or with {RIG_FAILED} after a kernel warning, an illegal RTIT access or a time-out.

  echo 'modprobe ptwho && ptwho check' | tests/rig/run -
  tests/rig/run --kernel 6.12 --cpu hybrid --with perf --out results test.sh
"""


def _between(low: int, high: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not low <= int(text) <= high:
            raise argparse.ArgumentTypeError(f"must be from {low} to {high}")
        return int(text)
    return number


def _folder(text: str) -> Path:
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a folder")
    return Path(text)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/rig/run", description=DESCRIPTION,
                                     formatter_class=argparse.RawDescriptionHelpFormatter,
                                     allow_abbrev=False)
    add = parser.add_argument_group("the machine (each combination has its snapshot)").add_argument
    add("--kernel", choices=KERNELS, default="6.1", help="default: %(default)s")
    add("--cpu", choices=simulator.profiles(), default="skylake", help="default: %(default)s")
    add("--cpus", type=_between(1, simulator.model_constant("PTM_MAX_CPUS")), default=2,
        metavar="N", help="default: %(default)s")
    add("--memory", type=_between(256, 2048), default=1024, metavar="MIB",
        help="default: %(default)s")
    add("--append", action="append", default=[], metavar="ARGS",
        help="add to the kernel's command line")
    add("--bzimage", action="store_true", help="boot through the decompressor, with KASLR")
    add("--no-kvm", action="store_true", help="leave KVM's modules unloaded")

    add = parser.add_argument_group("files").add_argument
    add("--in", dest="input", type=_folder, metavar="DIR",
        help="copy its files to the working directory")
    add("--out", type=Path, metavar="DIR", help="gets the files of out/, truth.log and console.log")
    add("--with", dest="programs", action="append", default=[], metavar="PROGRAM",
        help="add a program of this machine, with its libraries")
    add("--copy", dest="copies", action="append", type=Path, default=[], metavar="PATH",
        help="add a file or folder of this machine at the same path, with its libraries")
    add("--module", dest="modules", action="append", default=[], metavar="NAME",
        help="add a stock module for modprobe, with those it needs")
    add("--root", dest="roots", action="append", type=_folder, default=[], metavar="DIR",
        help="copy its files over the root")
    add("--boot-files", action="store_true", help="add vmlinuz, vmlinux and initrd.img in /boot")
    add("--bare", action="store_true", help="leave out ptwho, its module and the test programs")

    add = parser.add_argument_group("the run").add_argument
    add("--init", metavar="PATH", help="make this process 1; the script runs beside it")
    add("--timeout", type=_between(1, 86400), default=300, metavar="SECONDS",
        help="of the simulator's CPU time; default: %(default)s")
    add("--cold", action="store_true", help="boot, without using or taking a snapshot")
    add("--delay", type=_between(0, 999999), default=os.environ.get("PTWHO_RIG_DELAY", "0"),
        metavar="US", help="start the script later, for another schedule; default: "
        "$PTWHO_RIG_DELAY, or 0")

    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("script", nargs="?", type=argparse.FileType("rb"), metavar="SCRIPT",
        help="a file, or - for standard input")
    add("--kdir", action="store_true", help="print the folder of the kernel's headers")
    add("--prepare", action="store_true", help="only fill the cache for this machine")
    return parser.parse_args()


def _input(options: argparse.Namespace, machine: bochs.Machine, modules: rootfs.Modules) -> bytes:
    archive = Archive()
    in_initramfs = list(modules.files)
    rootfs.add_programs(archive, [rootfs.find_program(name) for name in options.programs])
    if not options.bare:
        with product.built(machine.kernel) as built:
            rootfs.add_programs(archive, built.programs)
            modules.add("ptwho", built.module.read_bytes())
    modules.add_stock(options.modules)
    modules.install(archive, present=in_initramfs)
    if options.boot_files:
        archive.copy("/boot/vmlinuz", machine.kernel.bzimage)
        archive.copy("/boot/vmlinux", machine.kernel.elf)
        archive.file("/boot/initrd.img", machine.initramfs)
    for path in options.copies:
        rootfs.add_host_path(archive, path.absolute())
    for root in options.roots:
        archive.copy_tree("/", root, follow_links=False)
    if options.input:
        archive.copy_tree("/work", options.input, follow_links=True)
    if options.init:
        archive.link("/rig/init", options.init)
    # On the script's first line, so that the shell's messages keep their line numbers.
    delay = b"usleep %d; " % options.delay if options.delay else b""
    archive.file("/rig/script", delay + options.script.read())
    return archive.pack()


def _deliver(folder: Path, out: Path) -> None:
    # The status comes last, so without it the archive is missing or cut short.
    if (folder / "status").exists():
        tool("cpio", "--extract", "--unconditional", "--no-preserve-owner",
             "--no-absolute-filenames", "--file", folder / "output.cpio", cwd=out)
    for name in ("truth.log", "console.log"):
        (folder / name).touch()
        shutil.move(folder / name, out / name)


def _run(options: argparse.Namespace) -> int:
    kernel = Kernel(options.kernel)
    if options.kdir:
        print(kernel.headers)
        return 0
    append = " ".join(options.append)
    modules = rootfs.stock_modules(kernel, append)
    machine = bochs.Machine(simulator.build(), options.cpu, options.cpus, options.memory, kernel,
                            options.bzimage, append,
                            rootfs.initramfs(modules, load_kvm=not options.no_kvm))
    if options.prepare:
        machine.snapshot()
        return 0
    if options.out:
        options.out.mkdir(parents=True, exist_ok=True)
    with bochs.scratch_folder() as folder:
        (folder / "input.cpio").write_bytes(_input(options, machine, modules))
        try:
            if options.cold:
                return machine.run_cold(folder, options.timeout)
            return machine.run(folder, options.timeout)
        finally:
            if options.out:
                _deliver(folder, options.out)


def main() -> int:
    # Unwind as for Ctrl-C, so that scratch folders and half-built cache entries go.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        return _run(_parse())
    except (RigError, OSError) as error:
        announce(str(error))
        return RIG_FAILED
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
