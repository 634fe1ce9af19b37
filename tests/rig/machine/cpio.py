# SPDX-License-Identifier: MIT
"""Writes cpio archives whose bytes depend on nothing but the files' names, modes and contents."""
import os
import stat
from pathlib import Path, PurePosixPath

from .host import RigError


class Archive:
    """Paths are absolute. Missing folders are added, and a later entry replaces an earlier."""

    def __init__(self) -> None:
        self._entries: dict[str, tuple[int, bytes]] = {}

    def _add(self, path: str, mode: int, data: bytes) -> None:
        name = PurePosixPath(os.path.normpath(path)).relative_to("/")
        for parent in reversed(name.parents[:-1]):
            self._entries.setdefault(str(parent), (stat.S_IFDIR | 0o755, b""))
        self._entries[str(name)] = (mode, data)

    def folder(self, path: str, mode: int = 0o755) -> None:
        self._add(path, stat.S_IFDIR | mode, b"")

    def file(self, path: str, data: bytes, mode: int = 0o644) -> None:
        self._add(path, stat.S_IFREG | mode, data)

    def link(self, path: str, target: str) -> None:
        self._add(path, stat.S_IFLNK | 0o777, os.fsencode(target))

    def copy(self, path: str, source: Path) -> None:
        self.file(path, source.read_bytes(), stat.S_IMODE(source.stat().st_mode))

    def copy_tree(self, path: str, source: Path, follow_links: bool) -> None:
        for child in sorted(source.iterdir()):
            inside = f"{path.rstrip('/')}/{child.name}"
            if child.is_symlink() and not (follow_links and child.exists()):
                self.link(inside, os.readlink(child))
            elif child.is_dir():
                self.folder(inside, stat.S_IMODE(child.stat().st_mode))
                self.copy_tree(inside, child, follow_links)
            elif child.is_file():
                self.copy(inside, child)
            else:
                raise RigError(f"{child} is not a file, a folder or a link")

    def pack(self) -> bytes:
        parts = []
        for name, (mode, data) in [*self._entries.items(), ("TRAILER!!!", (0, b""))]:
            encoded = os.fsencode(name) + b"\0"
            fields = (0, mode, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(encoded), 0)
            header = b"070701" + b"".join(b"%08x" % field for field in fields) + encoded
            parts += [header, bytes(-len(header) % 4), data, bytes(-len(data) % 4)]
        return b"".join(parts)
