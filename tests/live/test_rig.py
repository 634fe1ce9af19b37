# SPDX-License-Identifier: MIT
"""The rig itself: what goes in comes out, the machine is as promised, and trouble fails a run."""
import filecmp
import functools
import random
import re
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from rig import rig
from rig.truth import TSC_HZ
from rig.machine import apt, cache, debug
from rig.machine.host import RigError

BLOB = random.Random(1).randbytes(300_001)

POWER = """
    cpu1=/sys/devices/system/cpu/cpu1/online
    echo 0 > $cpu1; nproc > out/cpus; echo 1 > $cpu1; nproc >> out/cpus
    echo mem > /sys/power/state; nproc >> out/cpus
    cp /sys/power/suspend_stats/success out/suspends
"""
KVM = """
    cat /sys/module/kvm_intel/parameters/ept /sys/module/kvm_intel/parameters/nested > out/kvm
    cp /proc/cpuinfo out
"""


def bare(script, folder, **options):
    return rig.run(script, folder, bare=True, **options)


def failure(script, folder, **options):
    return bare(script, folder, status=rig.RIG_FAILED, **options).stderr


def assert_power_cycled(result):
    assert result.text("cpus").split() == ["1", "2", "2"]
    assert result.text("suspends") == "1\n"


def assert_has_kvm(result):
    assert result.text("kvm").split() == ["Y", "Y"]
    assert "tsc_scaling" in result.text("cpuinfo").split()


@pytest.fixture(scope="module")
def tour(tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    (root / "etc").mkdir()
    (root / "etc/hosts").write_text("replaced\n")
    (root / "etc/alias").symlink_to("hosts")
    script = f"""
        set -e
        echo to stdout; echo to stderr >&2
        mkdir out/deep; cp 'odd name/blob' empty out/deep
        cp /etc/alias /proc/mounts /sys/devices/system/clocksource/*/current_clocksource out
        zstd --version > out/zstd
        cp /usr/share/bochs/BIOS-bochs-latest out
        modprobe vhost-vsock; cp /proc/modules out
        {KVM}
        cut -d' ' -f1 /proc/uptime > out/times; sleep 20; cut -d' ' -f1 /proc/uptime >> out/times
        sleep 1000 &
        exit 7
    """
    return bare(script, tmp_path_factory.mktemp("tour"), status=7, root=root, programs=["zstd"],
                copy="/usr/share/bochs", modules=["vhost_vsock"],
                files={"odd name/blob": BLOB, "empty": ""})


def test_streams_stay_apart(tour):
    assert tour.stdout == "to stdout\n"
    assert re.sub(r"(?m)^rig: .*\n", "", tour.stderr) == "to stderr\n"


def test_files_go_in_and_come_out(tour):
    assert (tour.out / "deep/blob").read_bytes() == BLOB
    assert tour.text("deep/empty") == ""
    assert filecmp.cmp(tour.out / "BIOS-bochs-latest", "/usr/share/bochs/BIOS-bochs-latest")
    assert tour.text("alias") == "replaced\n"


def test_host_program_runs(tour):
    assert tour.text("zstd") == subprocess.check_output(["zstd", "--version"], text=True)


def test_stock_module_loads_with_its_dependencies(tour):
    assert {"vhost_vsock", "vhost", "vsock"} <= set(tour.text("modules").split())


def test_file_systems_are_mounted(tour):
    types = {line.split()[2] for line in tour.text("mounts").splitlines()}
    assert {"proc", "sysfs", "devtmpfs", "tracefs", "debugfs", "bpf"} <= types


def test_kvm_has_ept_nesting_and_tsc_scaling(tour):
    assert_has_kvm(tour)


def test_linux_trusts_the_tsc_across_a_sleep(tour):
    before, after = map(float, tour.text("times").split())
    assert 20 <= after - before < 20.2
    assert tour.text("current_clocksource") == "tsc\n"


def test_truth_covers_the_script_on_each_cpu(tour):
    for cpu in 0, 1:
        spans = tour.truth.spans(cpu)
        assert all(span.start <= span.end for span in spans)
        assert 20 < (spans[-1].end - spans[0].start) / TSC_HZ < 30
        assert len({span.cr3 for span in spans}) > 2


def test_product_and_a_guest_run(tmp_path):
    result = rig.run("modprobe ptwho && ptwho --version && vmm --rounds 3 --weights 1,1", tmp_path)
    announced = {int(cr3, 16) for cr3 in re.findall(r"cr3=(\w+)", result.stdout)}
    assert len(announced) == 2
    assert announced <= {span.cr3 for cpu in (0, 1) for span in result.truth.spans(cpu) if span.nr}


def test_hotplug_and_suspend(tmp_path):
    assert_power_cycled(bare(POWER, tmp_path))


def test_runs_repeat_exactly(tmp_path):
    def once(delay):
        time.sleep(delay)  # so that the host's clock differs
        return bare("sleep 70; head -c 16 /dev/urandom | md5sum", tmp_path / str(delay))

    with ThreadPoolExecutor() as pool:
        first, second = pool.map(once, (0, 1))
    assert first.stdout == second.stdout
    assert first.text("truth.log") == second.text("truth.log") != ""


def test_a_delay_starts_the_script_later(tmp_path):
    prompt, late = (float(bare("cut -d' ' -f1 /proc/uptime", tmp_path / str(us), delay=us).stdout)
                    for us in (0, 500_000))
    assert late - prompt == pytest.approx(0.5, abs=0.05)


def test_another_init_is_process_one(tmp_path):
    result = bare("sleep 1; cat /proc/1/comm", tmp_path, init="/work/other",
                  files={"other": executable(tmp_path, "#!/bin/sh\nsleep 100\nexit\n")})
    assert result.stdout == "other\n"


def executable(folder, text):
    path = folder / "executable"
    path.write_text(text)
    path.chmod(0o755)
    return path


@pytest.fixture(scope="module")
def trouble_module(tmp_path_factory):
    @functools.cache
    def built_for(kernel):
        folder = tmp_path_factory.mktemp("trouble")
        shutil.copy(rig.RUN.parent / "guest/trouble.c", folder)
        (folder / "Kbuild").write_text("obj-m := trouble.o\n")
        headers = subprocess.check_output([rig.RUN, "--kernel", kernel, "--kdir"], text=True)
        subprocess.run(["make", "-s", "-C", headers.strip(), f"M={folder}", "modules"], check=True)
        return folder / "trouble.ko"

    return built_for


@pytest.mark.parametrize("kernel, kind, message", [
    ("6.1", "warning", "WARNING: CPU"),
    ("6.1", "bug", "kernel BUG at"),
    ("6.1", "oops", "BUG: kernel NULL pointer dereference"),
    ("6.1", "atomic", "BUG: scheduling while atomic"),
    ("6.1", "rtit", "#GP on WRMSR 0x570"),
    *(pytest.param(*case, marks=pytest.mark.slow) for case in [
        ("rt", "warning", "WARNING: CPU"),
        ("rt", "atomic", "BUG: scheduling while atomic"),
        ("debug", "use-after-free", "BUG: KASAN: use-after-free"),
        ("debug", "armed-timer", "ODEBUG: free active"),
        ("debug", "inversion", "WARNING: possible circular locking dependency"),
        ("debug", "might-sleep", "BUG: sleeping function called from invalid context"),
        ("debug", "lockdep-off", "BUG: lockdep has turned itself off"),
    ]),
])
def test_trouble_fails_the_run(tmp_path, trouble_module, kernel, kind, message):
    errors = failure(f"insmod trouble.ko kind={kind}; true", tmp_path, kernel=kernel,
                     files={"trouble.ko": trouble_module(kernel)})
    assert message in errors
    assert f"trouble: about to cause {kind}" in errors


def test_time_out_fails_the_run(tmp_path):
    errors = failure("echo last words > /dev/kmsg; while :; do :; done", tmp_path, timeout=2)
    assert "timed out after 2 CPU seconds" in errors
    assert "last words" in errors
    assert re.search(r"cpu \d was at 0x\w+ in the host", errors)


@pytest.mark.parametrize("script, message", [
    ("echo c > /proc/sysrq-trigger", "Kernel panic"),
    ("reboot -f", "the machine was reset"),
    ("poweroff -f", "soft power off"),
])
def test_losing_the_machine_fails_the_run(tmp_path, script, message):
    assert message in failure(script, tmp_path)


@pytest.mark.parametrize("options, status, message", [
    ({"programs": ["no-such-program"]}, rig.RIG_FAILED, "no such program"),
    ({"modules": ["no_such_module"]}, rig.RIG_FAILED, "has no module no_such_module"),
    ({"init": "/no/such/init"}, rig.RIG_FAILED, "/no/such/init: not found"),
    ({"cpu": "pentium"}, 2, "skylake"),
    ({"cpus": 0}, 2, "must be from 1 to"),
    ({"root": "/no/such/folder"}, 2, "is not a folder"),
])
def test_bad_options_are_explained(tmp_path, options, status, message):
    assert message in bare("sleep 1", tmp_path, status=status, **options).stderr


@pytest.mark.parametrize("name, form", [
    ("debian.list", "deb {} {} main\n"),
    ("debian.sources", "Types: deb\nURIs: {}\nSuites: {}\nComponents: main\n\n"),
])
def test_mirror_comes_from_apt(tmp_path, monkeypatch, name, form):
    sources = [("vendor", "bookworm"), ("debian", "bookworm"), ("debian", "bookworm-updates"),
               ("security", "bookworm-security")]
    (tmp_path / name).write_text("".join(form.format(f"file:/{folder}", suite)
                                         for folder, suite in sources))
    (tmp_path / "apt.conf").write_text(
        f'Dir::Etc::SourceList "/dev/null"; Dir::Etc::SourceParts "{tmp_path}";\n')
    monkeypatch.setenv("APT_CONFIG", str(tmp_path / "apt.conf"))
    assert (apt.mirror(), apt.mirror(security=True)) == ("file:/debian/", "file:/security/")


def test_cache_prunes_only_what_is_old_and_unused(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "CACHE", tmp_path)
    (tmp_path / "things/abandoned").mkdir(parents=True)
    (tmp_path / "things/abandoned/.done").touch()
    built = []
    for key in "in-use", "in-use", "new":
        cache.entry("things", key, built.append, keep=1)
    assert [folder.name for folder in built] == ["in-use", "new"]
    assert {mark.parent.name for mark in tmp_path.glob("things/*/.done")} == {"in-use", "new"}


def test_cache_forgets_a_failed_build(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "CACHE", tmp_path)
    with pytest.raises(FileNotFoundError):
        cache.entry("things", "key", lambda folder: (folder / "absent").read_text(), keep=1)
    assert cache.entry("things", "key", lambda folder: (folder / "made").touch(), keep=1) \
        .joinpath("made").exists()


def test_an_option_that_linux_drops_stops_the_build():
    taken = "CONFIG_SMP=y\nCONFIG_KVM=y\n# CONFIG_KASAN is not set\n"
    with pytest.raises(RigError, match="debug.config: CONFIG_KASAN=y CONFIG_KVM=m$"):
        debug.check_options(["CONFIG_SMP=y", "CONFIG_KVM=m", "CONFIG_KASAN=y"], taken)


@pytest.mark.slow
@pytest.mark.parametrize("kernel, release", [
    ("6.12", r"6\.12\."),
    ("latest", r"(?!6\.12?\.)"),
    ("rt", r"6\.1\..* PREEMPT_RT "),
    ("debug", r"6\.1\.\d+-debug-"),
])
def test_other_kernels(tmp_path, kernel, release):
    result = bare("uname -rv" + KVM + POWER, tmp_path, kernel=kernel)
    assert re.match(release, result.stdout)
    assert_has_kvm(result)
    assert_power_cycled(result)


@pytest.mark.slow
@pytest.mark.parametrize("cpus", [1, 3])
def test_machine_options(tmp_path, cpus):
    script = """
        nproc; awk '/MemTotal/ { print int($2 / 1024 / 64) }' /proc/meminfo
        grep -o 'pti=off' /proc/cmdline; ls /dev/kvm || modprobe kvm_intel && ls /dev/kvm
    """
    result = bare(script, tmp_path, cpus=cpus, memory=256, append="pti=off", no_kvm=True, cold=True)
    assert result.stdout.split() == [str(cpus), "3", "pti=off", "/dev/kvm"]
    assert "/dev/kvm: No such file" in result.stderr


@pytest.mark.slow
def test_bzimage_has_kaslr(tmp_path):
    address = bare("grep -m1 ' _stext$' /proc/kallsyms", tmp_path, bzimage=True).stdout.split()[0]
    assert int(address, 16) > 0xffffffff81000000


@pytest.mark.slow
def test_kexec_runs_the_script_again(tmp_path):
    result = bare("echo boot $RIG_BOOT; [ $RIG_BOOT = 2 ] || rigctl kexec", tmp_path,
                  boot_files=True)
    assert result.stdout == "boot 1\nboot 2\n"
