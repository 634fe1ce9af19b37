# SPDX-License-Identifier: MIT
"""The machine's files: an initramfs that is part of the snapshot, and each run's own input."""
import os
import re
import shutil
from pathlib import Path
from typing import Iterable

from . import cache
from .cpio import Archive
from .host import RIG, SEARCH_PATH, RigError, installed, tool
from .kernel import Kernel

GUEST = RIG / "guest"
STOCK_MODULES = ("kvm_intel", "msr", "cpuid")
SIGNATURE_MARKER = b"~Module signature appended~\n"


def _build_guest(folder: Path) -> None:
    tool("gcc", "-O2", "-Wall", "-Werror", "-D_GNU_SOURCE", "-static", "-s", GUEST / "rigctl.c",
         "-o", folder / "rigctl")
    tool("gcc", "-c", GUEST / "boot.S", "-o", folder / "boot.o")
    tool("objcopy", "--remove-section=.note.gnu.property", folder / "boot.o")
    tool("ld", "-Ttext=0x7c00", "--oformat=binary", folder / "boot.o", "-o", folder / "floppy")
    tool("truncate", "--size=1440K", folder / "floppy")


def guest_file(name: str) -> Path:
    """`rigctl`, or the `floppy` with the boot sector."""
    key = cache.digest(GUEST / "rigctl.c", GUEST / "boot.S", GUEST / "hypercall.h")
    return cache.entry("guest", key, _build_guest, keep=8) / name


def _unsigned(module: bytes) -> bytes:
    """Drops the signature, which ends in a struct module_signature and a marker."""
    if not module.endswith(SIGNATURE_MARKER):
        return module
    end = len(module) - len(SIGNATURE_MARKER)
    return module[:end - 12 - int.from_bytes(module[end - 4:end], "big")]


class Modules:
    """A set of modules that is closed under dependency, laid out for modprobe."""

    def __init__(self, kernel: Kernel, signed: bool) -> None:
        self._kernel = kernel
        self._signed = signed
        self._needs: dict[str, list[str]] = {}
        self.files: dict[str, bytes] = {}

    def add(self, name: str, data: bytes) -> None:
        self.files[name] = data if self._signed else _unsigned(data)
        listed = re.findall(rb"\0depends=([^\0]*)", data)[0].decode().replace("-", "_")
        direct = [need for need in listed.split(",") if need]
        self.add_stock(direct)
        # modprobe loads from the end of the list, so each module precedes all that it needs.
        needs = direct + [further for need in direct for further in self._needs[need]]
        self._needs[name] = list(dict.fromkeys(reversed(needs)))[::-1]

    def add_stock(self, names: Iterable[str]) -> None:
        for name in (name.replace("-", "_") for name in names):
            if name not in self.files and not self._kernel.is_built_in(name):
                self.add(name, self._kernel.module(name))

    def install(self, archive: Archive, present: Iterable[str] = ()) -> None:
        folder = f"/usr/lib/modules/{self._kernel.release}"
        for name in sorted(self.files.keys() - set(present)):
            archive.file(f"{folder}/{name}.ko", self.files[name])
        archive.file(f"{folder}/modules.dep", "".join(
            f"{name}.ko:{''.join(f' {need}.ko' for need in needs)}\n"
            for name, needs in self._needs.items()).encode())


def stock_modules(kernel: Kernel, append: str) -> Modules:
    # Checking KVM's signature takes seconds, so it stays only where the kernel insists on it.
    modules = Modules(kernel, signed=bool(re.search("lockdown=|sig_enforce", append)))
    modules.add_stock(STOCK_MODULES)
    return modules


def initramfs(modules: Modules, load_kvm: bool) -> bytes:
    archive = Archive()
    for name in ("bin", "sbin", "lib", "lib64"):
        archive.folder(f"/usr/{name}")
        archive.link(f"/{name}", f"usr/{name}")
    for name in ("dev", "proc", "sys", "run", "root", "var", "work/out"):
        archive.folder(f"/{name}")
    archive.folder("/tmp", 0o1777)
    archive.file("/etc/passwd", b"root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n")
    archive.file("/etc/group", b"root:x:0:\nnogroup:x:65534:\n")
    archive.file("/etc/hosts", b"127.0.0.1 localhost rig\n")

    busybox = installed("/bin/busybox")
    for applet in tool(busybox, "--list").decode().split():
        archive.link(f"/usr/bin/{applet}", "busybox")
    archive.link("/usr/sbin/modprobe", "../bin/busybox")
    archive.file("/usr/bin/busybox", busybox.read_bytes(), 0o755)
    archive.file("/usr/bin/rigctl", guest_file("rigctl").read_bytes(), 0o755)
    archive.file("/init", (GUEST / "init").read_bytes(), 0o755)
    modules.install(archive)
    if not load_kvm:
        archive.file("/rig/no-kvm", b"")
    return archive.pack()


def find_program(name: str) -> Path:
    path = shutil.which(name, path=SEARCH_PATH)
    if not path:
        raise RigError(f"--with {name}: no such program on this machine")
    return Path(path).absolute()


def _add_libraries(archive: Archive, programs: list[Path]) -> None:
    # ldd fails if any of them is static or a script, but still lists the libraries of the others.
    listing = tool("ldd", *programs, check=False).decode() if programs else ""
    if missing := re.findall(r"(\S+) => not found", listing):
        raise RigError(f"the library {missing[0]} is not installed")
    for library in sorted(set(re.findall(r"(/\S+) \(0x", listing))):
        archive.copy(library, Path(library))
        # The C library loads this by itself when a thread exits early or is cancelled.
        if library.endswith("/libc.so.6"):
            unwinder = Path(library).with_name("libgcc_s.so.1")
            archive.copy(str(unwinder), unwinder)


def add_programs(archive: Archive, programs: list[Path]) -> None:
    """Puts programs on the PATH, and their libraries where the host has them."""
    for program in programs:
        archive.copy(f"/usr/bin/{program.name}", program)
    _add_libraries(archive, programs)


def add_host_path(archive: Archive, path: Path) -> None:
    """Copies a file or folder to the same place, with the libraries of the programs in it."""
    if path.is_dir():
        archive.copy_tree(str(path), path, follow_links=False)
    else:
        archive.copy(str(path), path)
    _add_libraries(archive, [file for file in (path, *path.rglob("*"))
                             if file.is_file() and os.access(file, os.X_OK)])
