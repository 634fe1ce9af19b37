# SPDX-License-Identifier: MIT
"""Debian's stock kernels, unpacked into the cache together with their headers."""
import lzma
import re
import shutil
import struct
from pathlib import Path

from . import apt, cache
from .host import RigError, announce, tool

# The flavour in the names of each kernel's metapackages, and the suites that have it.
KERNELS = {
    "6.1": ("amd64", ("bookworm", "bookworm-security")),
    "6.12": ("6.12-amd64", ("bookworm", "bookworm-security")),
}


def _decompress(bzimage: bytes) -> bytes:
    """The ELF file inside a bzImage (Linux's Documentation/arch/x86/boot.rst)."""
    offset, size = struct.unpack_from("<II", bzimage, 0x248)
    start = (bzimage[0x1f1] + 1) * 512 + offset
    # The payload's last word is the unpacked size.
    payload = bzimage[start:start + size - 4]
    if payload.startswith(b"\xfd7zXZ"):
        return lzma.decompress(payload)
    return tool("zstd", "--decompress", "--stdout", stdin=payload)


def _relocate_headers(root: Path) -> None:
    for makefile in root.glob("usr/src/linux-headers-*-amd64/Makefile"):
        makefile.write_text(re.sub(r"(?<=\s)/usr/src/", f"{root}/usr/src/", makefile.read_text()))


def _fetch(name: str, root: Path) -> None:
    announce(f"fetching Linux {name}")
    flavour, suites = KERNELS[name]
    debian = apt.Suites(root / "apt", *suites)
    image = debian.depends(f"linux-image-{flavour}", "linux-image-")
    headers = debian.depends(f"linux-headers-{flavour}", "linux-headers-")
    headers += debian.depends(headers[0], "linux-headers-|linux-kbuild-")
    debian.unpack(image + headers, root)
    shutil.rmtree(debian.folder)
    _relocate_headers(root)
    next(root.glob("boot/vmlinuz-*")).rename(root / "vmlinuz")
    (root / "vmlinux").write_bytes(_decompress((root / "vmlinuz").read_bytes()))


class Kernel:
    def __init__(self, name: str) -> None:
        root = cache.entry("kernels", name, lambda folder: _fetch(name, folder), len(KERNELS))
        self.bzimage = root / "vmlinuz"
        self.elf = root / "vmlinux"
        self.headers = next(root.glob("usr/src/linux-headers-*-amd64"))
        self.release = self.headers.name.removeprefix("linux-headers-")
        self._modules = next(folder for lib in ("lib", "usr/lib")
                             if (folder := root / lib / "modules" / self.release / "kernel").exists()
                             ).parent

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
