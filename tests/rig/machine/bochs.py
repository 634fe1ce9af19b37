# SPDX-License-Identifier: MIT
"""Runs the simulator, from a cold boot or a snapshot, and judges how the run ended."""
import contextlib
import dataclasses
import os
import re
import resource
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Iterator

from . import boot, cache, rootfs, simulator
from .host import RigError, announce, installed, tail
from .kernel import Kernel

# Without idle=halt an idle CPU polls or wakes often, and sleeping is 30 times dearer.
KERNEL_ARGUMENTS = ("console=ttyS0,115200 loglevel=5 no_console_suspend panic=-1 oops=panic "
                    "cryptomgr.notests nmi_watchdog=0 idle=halt")
BOOT_CPU_SECONDS = 600
SNAPSHOTS_KEPT = 24

KERNEL_TROUBLE = re.compile(
    r"^(?:\[[ \d.]+\] )(?:WARNING: |(?:watchdog: |kernel )?BUG\b|Oops|Kernel panic|UBSAN: "
    r"|general protection fault|unchecked MSR access|INFO: task .* blocked|rcu: INFO: .*stall"
    r"|INFO: trying to register non-static key|Uhhuh\. NMI|.*: page allocation failure).*",
    re.MULTILINE)

CONFIGURATION = """\
memory: guest={memory}, host={memory}, block_size=2048
cpu: model={model}, count={cpus}, ips={ips}, ignore_bad_msrs=1
clock: sync=none, time0=1767225600
romimage: file={bios}, options=fastboot
vgaromimage: file={vga_bios}
vga: extension=none, update_freq=1, realtime=0
display_library: nogui
floppya: 1_44=floppy, status=inserted, write_protected=1
boot: floppy
ata0: enabled=0
ata1: enabled=0
com1: enabled=1, mode=file, dev=console.log
panic: action=fatal
error: action=ignore
info: action=ignore
"""


def _read(path: Path) -> str:
    return path.read_text(errors="replace") if path.exists() else ""


def _kernel_trouble(console: str) -> str:
    """The kernel's first complaint, with what led up to it and the backtrace after it."""
    found = KERNEL_TROUBLE.search(console)
    if not found:
        return ""
    before, after = console[:found.start()], console[found.start():]
    return "\n".join(before.splitlines()[-3:] + after.splitlines()[:60])


def _verdict(folder: Path, exit_code: int, cpu_seconds: int) -> int:
    """The script's status, unless something else went wrong."""
    console = _read(folder / "console.log")
    problems = _read(folder / "complaints").splitlines()
    if exit_code == -signal.SIGXCPU:
        problems.insert(0, f"timed out after {cpu_seconds} CPU seconds; see --timeout")
    elif not problems and (exit_code or not _read(folder / "status")):
        problems.append(f"Bochs stopped with status {exit_code}:\n"
                        + tail(_read(folder / "bochs.log"), 10))
    if trouble := _kernel_trouble(console):
        problems.insert(0, f"the kernel reported trouble:\n{trouble}")
    if not problems:
        return int(_read(folder / "status"))
    if not trouble or tail(console, 1) not in trouble:
        problems.append(f"the console ends with:\n{tail(console, 20)}")
    raise RigError("\nrig: ".join(problems))


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="ptwho-rig-") as name:
        yield Path(name)


@dataclasses.dataclass(frozen=True)
class Machine:
    program: Path
    profile: str
    cpus: int
    memory: int
    kernel: Kernel
    bzimage: bool
    append: str
    initramfs: bytes

    def _configuration(self) -> str:
        return CONFIGURATION.format(
            memory=self.memory, model=simulator.profiles()[self.profile], cpus=self.cpus,
            ips=simulator.model_constant("PTM_TSC_HZ"),
            bios=installed("/usr/share/bochs/BIOS-bochs-latest"),
            vga_bios=installed("/usr/share/vgabios/vgabios.bin"))

    def _command_line(self) -> str:
        return f"{KERNEL_ARGUMENTS} {self.append}".strip()

    def _start(self, folder: Path, arguments: list[str], cpu_seconds: int, **settings: str) -> int:
        def set_limits() -> None:
            resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds, cpu_seconds + 5))
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

        (folder / "floppy").symlink_to(rootfs.guest_file("floppy"))
        # Bochs chatters on its own standard streams, so the script gets copies of ours.
        with open(folder / "bochs.log", "wb") as log, \
                open(os.dup(1), "wb") as stdout, open(os.dup(2), "wb") as stderr:
            settings.update(RIG_PROFILE=self.profile, RIG_STDOUT=str(stdout.fileno()),
                            RIG_STDERR=str(stderr.fileno()), TZ="UTC")
            done = subprocess.run([self.program, "-q", *arguments], cwd=folder, env=settings,
                                  stdin=subprocess.DEVNULL, stdout=log, stderr=log,
                                  pass_fds=(stdout.fileno(), stderr.fileno()),
                                  preexec_fn=set_limits)
        return _verdict(folder, done.returncode, cpu_seconds)

    def run_cold(self, folder: Path, cpu_seconds: int, **settings: str) -> int:
        kernel = self.kernel.bzimage if self.bzimage else self.kernel.elf
        (folder / "image").write_bytes(
            boot.image(kernel.read_bytes(), self.initramfs, self._command_line()))
        (folder / "bochsrc").write_text(self._configuration())
        return self._start(folder, ["-f", "bochsrc"], cpu_seconds, **settings)

    def _take_snapshot(self, snapshot: Path) -> None:
        announce(f"booting Linux {self.kernel.release} on {self.profile} for a snapshot")
        with scratch_folder() as folder:
            (folder / "snapshot").symlink_to(snapshot)
            self.run_cold(folder, BOOT_CPU_SECONDS, RIG_SAVE="1")

    def snapshot(self) -> Path:
        key = cache.digest(simulator.state_key(), self.profile, self._configuration(),
                           self.kernel.release, str(self.bzimage), self._command_line(),
                           self.initramfs)
        return cache.entry("snapshots", key, self._take_snapshot, SNAPSHOTS_KEPT)

    def run(self, folder: Path, cpu_seconds: int) -> int:
        """Runs the input in `folder`, and leaves the results there."""
        (folder / "snapshot").symlink_to(self.snapshot())
        return self._start(folder, ["-r", "snapshot"], cpu_seconds)
