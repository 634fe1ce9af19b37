# SPDX-License-Identifier: MIT
"""--introspect's estimates of a polling idle loop and a kernel thread, against the agent's word."""
import pytest

from harness import ptwho_json
from rig import linux_guest, rig

pytestmark = pytest.mark.slow

SCRIPT = linux_guest.SHELL + """
set -e
modprobe ptwho
guest_options=idle=poll
boot_guest poll01 -device virtio-serial-pci \\
    -chardev file,id=file,path=out/names -device virtserialport,chardev=file,nr=9
in_guest 'mount -t cgroup2 none /sys/fs/cgroup; ip link set lo up; modprobe pktgen'
in_guest 'cd /proc/net/pktgen; echo add_device lo >kpktgend_0; echo dst 127.0.0.1 >lo'
in_guest 'echo count 12000 >lo; box=/sys/fs/cgroup/pods/web; mkdir -p $box'
in_guest 'ptwho-agent -o /dev/vport*p9 2>/tmp/log & until [ -s /tmp/log ]; do sleep 1; done'
mkfifo /tmp/begun /tmp/ended
ptwho record -o out/poll.ptwho --introspect poll01 -- sh -c 'echo >/tmp/begun; read x </tmp/ended' &
read -r line </tmp/begun
in_guest 'spin --name cron --sleep 20000 --duration 600 >/dev/null; echo start >pgctrl'
in_guest 'sh -c "echo 0 >$box/cgroup.procs; exec spin --name web" >/dev/null'
echo >/tmp/ended
wait $!
in_guest 'killall ptwho-agent; wait'
kill $qemu
"""


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return rig.run(SCRIPT, tmp_path_factory.mktemp("poll"), **linux_guest.rig_options()).out


def rows(out, comm, *options):
    return ptwho_json("report", "--by", "process", "--vm", "poll01", "--comm", comm, *options,
                      out / "poll.ptwho")["rows"]


def estimated_share(out, comm):
    ours, = rows(out, comm)
    true, = rows(out, comm, "--guest-table", f"poll01={out / 'names'}")
    assert (ours["owner_estimated"], ours["named_by"]) == (True, "memory")
    return ours["time"] / true["time"]


def test_the_idle_loop_is_off_by_at_most_a_tick_in_each_sleep(out):
    assert estimated_share(out, "swapper") == pytest.approx(1, abs=4 / 20)


def test_a_kernel_thread_gets_most_of_its_time_and_nobody_elses(out):
    assert 0.5 < estimated_share(out, "kpktgend_0") < 1.01


def test_a_process_has_its_cgroup(out):
    assert [row["cgroup"] for row in rows(out, "web")] == ["/pods/web"]
