# SPDX-License-Identifier: MIT
"""The kernels, each in the cache with its headers: Debian's stock ones, and one to debug with."""
import lzma
import os
import shutil
import struct
from pathlib import Path
from typing import NamedTuple

from . import apt, cache, debug
from .host import RigError, announce, tool


class Source(NamedTuple):
    flavour: str  # as in the name of the metapackage linux-image-FLAVOUR
    suites: tuple[str, ...]
    # Debian 12's compiler and C library are too old for this kernel's build tools.
    own_toolchain: bool = False


STOCK = {
    "6.1": Source("amd64", ("bookworm", "bookworm-security")),
    "6.12": Source("6.12-amd64", ("bookworm", "bookworm-security")),
    "latest": Source("amd64", ("trixie", "trixie-backports"), own_toolchain=True),
    "rt": Source("rt-amd64", ("bookworm", "bookworm-security")),
}
KERNELS = (*STOCK, "debug")
TOOLCHAIN = ("usr/bin/x86_64-linux-gnu-*", "usr/libexec/gcc/**/*", "usr/lib/linux-kbuild-*/**/*")


def _decompress(bzimage: bytes) -> bytes:
    """The ELF file inside a bzImage (Linux's Documentation/arch/x86/boot.rst)."""
    offset, size = struct.unpack_from("<II", bzimage, 0x248)
    start = (bzimage[0x1f1] + 1) * 512 + offset
    # The payload's last word is the unpacked size.
    payload = bzimage[start:start + size - 4]
    if payload.startswith(b"\xfd7zXZ"):
        return lzma.decompress(payload)
    return tool("zstd", "--decompress", "--stdout", stdin=payload)


def _headers(root: Path) -> Path:
    return next(root.glob("usr/src/linux-headers-*-amd64"))


def _relocate_headers(root: Path) -> None:
    makefile = _headers(root) / "Makefile"
    makefile.write_text(makefile.read_text().replace("/usr/src/", f"{root}/usr/src/"))
    # Without this file, Kbuild gives modules no BTF and so needs no pahole.
    (_headers(root) / "vmlinux").unlink(missing_ok=True)


def _relocate_toolchain(root: Path) -> None:
    """Binds the tools to their own C library, so that they need neither a chroot nor root."""
    libraries = root / "usr/lib/x86_64-linux-gnu"
    for path in [path for pattern in TOOLCHAIN for path in root.glob(pattern)]:
        if path.is_file() and not path.is_symlink() and os.access(path, os.X_OK) \
                and tool("patchelf", "--print-interpreter", path, check=False):
            tool("patchelf", "--set-interpreter", libraries / "ld-linux-x86-64.so.2",
                 "--force-rpath", "--set-rpath", libraries, path)
    with open(_headers(root) / ".kernelvariables", "a") as variables:
        variables.write(f"override CROSS_COMPILE = {root}/usr/bin/x86_64-linux-gnu-\n")


def _fetch(name: str, root: Path) -> None:
    announce(f"fetching Linux {name}")
    source = STOCK[name]
    debian = apt.Suites(root / "apt", *source.suites)
    image = debian.depends(f"linux-image-{source.flavour}", "linux-image-")
    image += debian.depends(image[0], "linux-binary-|linux-modules-")
    headers = debian.depends(f"linux-headers-{source.flavour}", "linux-headers-")
    if source.own_toolchain:
        headers = debian.closure(*headers, "binutils")
    else:
        headers += debian.depends(headers[0], "linux-headers-|linux-kbuild-")
    debian.unpack(image + headers, root)
    shutil.rmtree(debian.folder)

    _relocate_headers(root)
    if source.own_toolchain:
        _relocate_toolchain(root)
    bzimage = [*root.glob("boot/vmlinuz-*"), *root.glob("usr/lib/modules/*/vmlinuz")][0]
    shutil.copy(bzimage, root / "vmlinuz")
    (root / "vmlinux").write_bytes(_decompress(bzimage.read_bytes()))


class Kernel:
    def __init__(self, name: str) -> None:
        if name in STOCK:
            root = cache.entry("kernels", name, lambda folder: _fetch(name, folder), len(STOCK))
        else:
            root = cache.entry("debug-kernels", debug.key(), debug.build, keep=2)
        self.bzimage = root / "vmlinuz"
        self.elf = root / "vmlinux"
        self.headers = _headers(root)
        self.release = self.headers.name.removeprefix("linux-headers-")
        self._modules = [*root.glob("lib/modules/*/modules.order"),
                         *root.glob("usr/lib/modules/*/modules.order")][0].parent

    def _listed(self, listing: str) -> dict[str, str]:
        paths = (self._modules / listing).read_text().split()
        return {path.rpartition("/")[2].partition(".")[0].replace("-", "_"): path
                for path in paths}

    def is_built_in(self, module: str) -> bool:
        return module in self._listed("modules.builtin")

    def module(self, name: str) -> bytes:
        """A stock module, decompressed here since that is slow in the simulator."""
        listed = self._listed("modules.order").get(name)
        if not listed:
            raise RigError(f"Linux {self.release} has no module {name}")
        path = self._modules / listed
        if path.exists():
            return path.read_bytes()
        return lzma.decompress(path.with_suffix(".ko.xz").read_bytes())
