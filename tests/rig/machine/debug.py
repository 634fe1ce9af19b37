# SPDX-License-Identifier: MIT
"""Builds the debug kernel from Debian's source, and lays it out as Debian's packages are."""
import shutil
from pathlib import Path

from . import apt, cache
from .host import JOBS, RIG, RigError, announce, installed, tool

PACKAGE = "linux-source-6.1"
SUITES = ("bookworm", "bookworm-security")
CONFIGURATION = RIG / "guest/debug.config"
NEEDS = ("/usr/bin/bc", "/usr/bin/bison", "/usr/bin/flex", "/usr/include/libelf.h",
         "/usr/include/openssl/bio.h")
# The PVH entry runs before KASAN has its shadow, so it must not be checked nor call what is.
VARIABLES = ("KASAN_SANITIZE_enlighten.o=n",
             "CFLAGS_enlighten.o=-Dmemcmp=__builtin_memcmp -minline-all-stringops")
# What Kbuild needs to build a module out of the tree.
HEADERS = (".config", "Makefile", "Module.symvers", "arch/x86/Makefile", "arch/x86/include",
           "include", "scripts", "tools/objtool/objtool")


def _options() -> list[str]:
    return [line for line in CONFIGURATION.read_text().splitlines() if line.startswith("CONFIG_")]


def key() -> str:
    return cache.digest(PACKAGE, *sorted(_options()), *VARIABLES, *HEADERS)


def check_options(wanted: list[str], configuration: str) -> None:
    """Kconfig drops in silence an option that it does not know, or whose needs are not met."""
    if dropped := sorted(set(wanted) - set(configuration.splitlines())):
        raise RigError(f"Linux did not take these lines of {CONFIGURATION.name}: "
                       + " ".join(dropped))


def _make(tree: Path, *arguments: str) -> str:
    # Snapshots and builds of the module go by the release, so it has to tell configurations apart.
    return tool("make", "-s", JOBS, f"LOCALVERSION=-debug-{key()}-amd64", *VARIABLES, *arguments,
                cwd=tree).decode()


def _unpack(folder: Path) -> Path:
    apt.Suites(folder / "apt", *SUITES).unpack([PACKAGE], folder)
    tool("tar", "-xf", f"usr/src/{PACKAGE}.tar.xz", "--no-same-owner", cwd=folder)
    return folder / PACKAGE


def _compile(tree: Path) -> None:
    _make(tree, f"KCONFIG_ALLCONFIG={CONFIGURATION}", "allnoconfig")
    check_options(_options(), (tree / ".config").read_text())
    _make(tree, "bzImage", "modules")


def _install(tree: Path, root: Path) -> None:
    release = (tree / "include/config/kernel.release").read_text().strip()
    shutil.copy(tree / "arch/x86/boot/bzImage", root / "vmlinuz")
    tool("strip", "--strip-debug", "-o", root / "vmlinux", tree / "vmlinux")
    modules = ["modules.order", "modules.builtin", *(tree / "modules.order").read_text().split()]
    for folder, names in ((root / "lib/modules" / release, modules),
                          (root / f"usr/src/linux-headers-{release}", list(HEADERS))):
        folder.mkdir(parents=True)
        tool("cp", "--recursive", "--parents", *names, folder, cwd=tree)


def build(root: Path) -> None:
    for path in NEEDS:
        installed(path)
    announce("building Linux with KASAN and lockdep, which takes ten minutes or so")
    tree = _unpack(root / "source")
    _compile(tree)
    _install(tree, root)
    shutil.rmtree(root / "source")
