# SPDX-License-Identifier: MIT
"""The cache of simulators, kernels and snapshots, which concurrent runs and checkouts share."""
import contextlib
import fcntl
import hashlib
import os
import shutil
from pathlib import Path
from typing import Callable, Iterator, Union

CACHE = Path(os.environ.get("PTWHO_RIG_CACHE") or Path.home() / ".cache/ptwho-rig").resolve()


def digest(*parts: Union[str, bytes, Path]) -> str:
    """A key for these inputs. A path stands for its file's contents."""
    total = hashlib.sha256()
    for part in parts:
        data = part.read_bytes() if isinstance(part, Path) else part
        total.update(hashlib.sha256(data.encode() if isinstance(data, str) else data).digest())
    return total.hexdigest()[:16]


def _lock(path: Path, how: int) -> int:
    path.parent.mkdir(parents=True, exist_ok=True)
    fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.flock(fd, how)
    except OSError:
        os.close(fd)
        raise
    return fd


@contextlib.contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[None]:
    fd = _lock(path, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    try:
        yield
    finally:
        os.close(fd)


def _prune(shelf: Path, keep: int) -> None:
    """Removes all but the most recently used entries, sparing any that a run is using."""
    with locked(shelf / "locks/prune"):
        marks = sorted(shelf.glob("*/.done"), key=lambda mark: mark.stat().st_mtime)
        for mark in marks[:-keep]:
            with contextlib.suppress(BlockingIOError), \
                    locked(shelf / f"locks/{mark.parent.name}.use", wait=False):
                mark.unlink()
                shutil.rmtree(mark.parent)


def entry(kind: str, key: str, build: Callable[[Path], object], keep: int) -> Path:
    """The folder for this key, filled by `build` if need be. It stays until this process exits."""
    shelf = CACHE / kind
    folder = shelf / key
    _lock(shelf / f"locks/{key}.use", fcntl.LOCK_SH)
    with locked(shelf / f"locks/{key}.build"):
        fresh = not (folder / ".done").exists()
        if fresh:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            try:
                build(folder)
            except BaseException:
                shutil.rmtree(folder)
                raise
        (folder / ".done").touch()
    if fresh:
        _prune(shelf, keep)
    return folder
