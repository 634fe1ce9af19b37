# SPDX-License-Identifier: MIT
"""Builds what is under test from this checkout: the command, the module, the test programs."""
import contextlib
from pathlib import Path
from typing import Iterator, NamedTuple

from . import cache
from .host import BUILD, JOBS, ROOT, tool
from .kernel import Kernel


class Product(NamedTuple):
    programs: list[Path]
    module: Path


def _make(*arguments: str) -> None:
    # Dependency files name their targets as the first make spelled them.
    out = BUILD.relative_to(ROOT) if BUILD.is_relative_to(ROOT) else BUILD
    tool("make", JOBS, f"O={out}", *arguments, cwd=ROOT)


def _module(kernel: Kernel) -> Path:
    """Kbuild takes seconds to find that it has nothing to do, so a digest decides."""
    folder = BUILD / "rig/kmod" / kernel.release
    stripped, stamp = folder / "stripped.bin", folder / "sources.digest"
    patterns = ("Kbuild", "Makefile", "mk/kmod.mk", "kmod/**/*", "include/**/*.h")
    key = cache.digest(*sorted(path for pattern in patterns for path in ROOT.glob(pattern)
                               if path.is_file()))
    if not stamp.exists() or stamp.read_text() != key:
        stamp.unlink(missing_ok=True)
        _make("kmod", f"KDIR={kernel.headers}", f"KMOD_OUT={folder}")
        tool("strip", "--strip-debug", "-o", stripped, folder / "ptwho.ko")
        stamp.write_text(key)
    return stripped


@contextlib.contextmanager
def built(kernel: Kernel) -> Iterator[Product]:
    """No other run rebuilds the files while the caller reads them."""
    with cache.locked(BUILD / "rig/lock"):
        _make("user", "rig-programs")
        programs = sorted(path for path in BUILD.glob("rig/bin/*") if path.is_file())
        yield Product([BUILD / "ptwho", *programs], _module(kernel))
