# SPDX-License-Identifier: MIT
"""The packages and the user-space tests, with the compilers and libraries of Debian 13.

The chroot is kept in the rig's cache. Each run has a copy of the checkout, and no network.
"""
import os
import re
import shutil
import subprocess

import pytest

from harness import BUILD, ROOT, TRACES
from rig.machine import apt, cache
from rig.machine.host import tool

pytestmark = [pytest.mark.slow,
              pytest.mark.skipif(os.geteuid() != 0, reason="a chroot takes root")]

# Of the group [test]. The rest is for the rig, the fuzzers, the benchmarks and the viewers.
FOR_TESTS = ["bash-completion", "libcmocka-dev", "linux-perf", "man-db", "openssl", "prometheus",
             "prometheus-node-exporter", "python3-pytest", "systemd", "time", "tmux"]

# The mounts end with their namespace, so nothing of this machine is ever left inside the cache.
ENTER = """root=$1 work=$2 traces=$3 script=$4
mount --bind "$root" "$root"
mount -o remount,bind,ro "$root"
mount --bind "$work" "$root/mnt"
mount --bind "$work/tmp" "$root/tmp"
[ ! -d "$traces" ] || mount --bind -o ro "$traces" "$root/srv"
mount --rbind /dev "$root/dev"
mount --rbind /sys "$root/sys"
mount -t tmpfs run "$root/run"
mount -t proc proc "$root/proc"
chroot "$root" ip link set lo up
exec chroot "$root" env -i -C /mnt/ptwho HOME=/tmp LC_ALL=C.UTF-8 PTWHO_TRACES=/srv \
    PATH=/usr/sbin:/usr/bin sh -ec "$script"
"""


def packages_of(group):
    text = (ROOT / "scripts/packages.txt").read_text()
    return re.findall(r"^\w\S+", text.split(f"[{group}]")[1].split("[")[0], re.M)


def chroot():
    packages = ",".join([*packages_of("build"), *packages_of("package"), *FOR_TESTS, "iproute2"])

    def bootstrap(folder):
        tool("mmdebstrap", "--variant=apt", f"--include={packages}", f"--keyring={apt.KEYRING}",
             "--aptopt=Acquire::Retries 3", "trixie", folder / "root", apt.mirror())

    return cache.entry("debian-13", cache.digest(packages), bootstrap, keep=1) / "root"


@pytest.fixture(scope="module")
def inside(tmp_path_factory):
    root, work = chroot(), tmp_path_factory.mktemp("debian-13")
    shutil.copytree(ROOT, work / "ptwho",
                    ignore=shutil.ignore_patterns(".git", "build", BUILD.name))
    (work / "tmp").mkdir()
    (work / "tmp").chmod(0o1777)

    def run(script):
        done = subprocess.run(["unshare", "--mount", "--net", "sh", "-ec", ENTER, "sh", root, work,
                               TRACES, script], text=True, errors="replace",
                              stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        assert done.returncode == 0, done.stdout[-20000:]
        return done.stdout

    assert run("cat /etc/debian_version").startswith("13.")
    return run


@pytest.fixture(scope="module")
def tested(inside):
    """What the tests say. Those of test_install.py build the packages, and leave them behind."""
    return inside("make -s -j$(nproc) test-programs; python3 -m pytest --basetemp /tmp/tests "
                  "--tb=short -m 'not slow' tests/unit tests/system || true")


def test_the_user_space_tests_pass(tested):
    assert re.search(r"^[1-9]\d* passed, 0 failed", tested, re.M), tested[-20000:]


def test_dpkg_purges_the_metrics_and_leaves_the_records(inside, tested):
    left = inside("""
        root=/tmp/installed
        metrics=$root/var/lib/prometheus/node-exporter
        dpkg="dpkg --root $root --force-depends --force-script-chrootless --log /dev/null"
        mkdir -p $metrics $root/srv $root/var/lib/ptwho/captures $root/var/lib/ptwho/history
        $dpkg --install /tmp/tests/made0/ptwho_*.deb
        printf '[metrics]\\nfile = /srv/own.prom\\n' >$root/etc/ptwho/ptwho.conf
        for file in $metrics/ptwho.prom $root/srv/own.prom; do
            $root/usr/bin/ptwho collect --replay tests/data/format-1.ptwho --set metrics.file=$file
            test -s $file
        done
        touch $metrics/other.prom $root/var/lib/ptwho/captures/a $root/var/lib/ptwho/history/b
        $dpkg --purge ptwho
        cd $root && find srv var -type f ! -path '*/dpkg/*' -printf 'left %p\\n'
    """)
    assert set(re.findall(r"^left (.*)", left, re.M)) == {
        "var/lib/prometheus/node-exporter/other.prom", "var/lib/ptwho/captures/a",
        "var/lib/ptwho/history/b"}
