# SPDX-License-Identifier: MIT
"""Builds Bochs. Its core is compiled once; a change to the adapter or the model only relinks."""
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import apt, cache
from .host import JOBS, RIG, announce, tool

TARBALL = "pool/main/b/bochs/bochs_3.0+dfsg.orig.tar.xz"
TARBALL_SHA256 = "78f6c73d4a6472d5130a87ab9dc306d02c7c71ed8e25b3a8ef642e2a7acd282b"
OPTIMIZE = ["-O2", "-fno-stack-protector", "-fno-pie"]
CONFIGURE = """
    --with-nogui --enable-x86-64 --enable-cpu-level=6 --enable-vmx=2 --enable-smp --enable-avx
    --enable-pci --enable-repeat-speedups --enable-fast-function-calls --enable-handlers-chaining
    --disable-trace-linking --enable-instrumentation=instrument/stubs --disable-plugins
    --disable-docbook --disable-readline --disable-stats --disable-assert-checks
    --disable-large-ramfile --disable-xpm --disable-show-ips --disable-cdrom""".split()

ADAPTER = RIG / "bochs"
MODEL = RIG / "model"
CORE_INPUTS = [ADAPTER / "bochs.patch", ADAPTER / "instrument.h", ADAPTER / "core.mk"]


def _files(folder: Path, *patterns: str) -> list[Path]:
    return sorted(path for pattern in patterns for path in folder.glob(pattern))


def profiles() -> dict[str, str]:
    """The Bochs CPU model under each of the PT model's profiles."""
    return dict(re.findall(r'^PROFILE\("(.+?)", "(.+?)"', (MODEL / "profiles.def").read_text(),
                           re.MULTILINE))


def model_constant(name: str) -> int:
    return int(re.findall(rf"#define {name}\s+(\d+)", (MODEL / "model.h").read_text())[0])


def _core_key() -> str:
    return cache.digest(TARBALL_SHA256, *OPTIMIZE, *CONFIGURE, *CORE_INPUTS)


def state_key() -> str:
    """Covers what a snapshot depends on: the layout of the state, and what the CPU told Linux."""
    identity = [path for path in _files(MODEL, "*.c")
                if path.name == "profile.c" or "\nvoid ptm_cpuid(" in path.read_text()]
    return cache.digest(_core_key(), ADAPTER / "snapshot.cc", *_files(MODEL, "*.h", "*.def"),
                        *identity)


def _build_core(folder: Path) -> None:
    announce("building Bochs, which takes a minute or two")
    apt.download_file(TARBALL, TARBALL_SHA256, folder / "source.tar.xz")
    tool("tar", "-xf", "source.tar.xz", "--strip-components=1", "--no-same-owner", cwd=folder)
    tool("patch", "-p1", "-i", ADAPTER / "bochs.patch", cwd=folder)
    tool("cp", ADAPTER / "instrument.h", folder / "instrument/stubs")
    tool("./configure", *CONFIGURE, "CFLAGS=-O2", f"CXXFLAGS={' '.join(OPTIMIZE)}", cwd=folder)
    tool("make", JOBS, "-f", "Makefile", "-f", ADAPTER / "core.mk", "core", cwd=folder)


def _object(source: Path, core: Path) -> Path:
    if source.suffix == ".c":
        command = ["gcc", "-std=gnu11", "-D_GNU_SOURCE"]
        headers = _files(MODEL, "*.h", "*.def")
    else:
        command = ["g++", "-Wall", "-Wextra", "-Werror", "-D_FILE_OFFSET_BITS=64",
                   f"-isystem{core}", f"-isystem{core}/instrument/stubs"]
        headers = [ADAPTER / "rig.h", MODEL / "model.h", RIG / "guest/hypercall.h"]
    command += [*OPTIMIZE, "-Imodel", "-Iguest", "-c", str(source.relative_to(RIG))]
    return cache.entry("objects", cache.digest(*command, source, *headers),
                       lambda folder: tool(*command, "-o", folder / "object.o", cwd=RIG),
                       keep=300) / "object.o"


def build() -> Path:
    """The path of a Bochs with this checkout's adapter and model."""
    core = cache.entry("bochs", _core_key(), _build_core, keep=3)
    sources = _files(ADAPTER, "*.cc") + _files(MODEL, "*.c")
    with ThreadPoolExecutor(2) as pool:
        objects = list(pool.map(lambda source: _object(source, core), sources))

    def link(folder: Path) -> None:
        tool("g++", "-no-pie", "-o", folder / "bochs", *objects, *_files(core, "core/*.o"),
             "-Wl,--start-group", *_files(core, "core/*.a"), "-Wl,--end-group")

    return cache.entry("simulators", cache.digest(*map(str, objects)), link, keep=12) / "bochs"
