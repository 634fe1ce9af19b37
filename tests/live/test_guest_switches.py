# SPDX-License-Identifier: MIT
"""With the agent, a guest's idle=poll loop and a busy kernel thread, against its own schedstat."""
import re
from collections import Counter

import pytest

from harness import ptwho_json, ptwho_lines
from rig import linux_guest, rig

pytestmark = pytest.mark.slow

# pktgen's kernel thread sends to the guest's own loopback interface, as fast as it can.
SCRIPT = linux_guest.SHELL + """
set -e
modprobe ptwho
guest_options=idle=poll
boot_guest poll01 -device virtio-serial-pci \\
    -chardev socket,id=agent,path=/run/poll01.sock,server=on,wait=off \\
    -device virtserialport,chardev=agent,name=org.ptwho.agent
in_guest 'mount -t cgroup2 none /sys/fs/cgroup; ip link set lo up; modprobe pktgen'
in_guest 'cd /proc/net/pktgen; echo add_device lo >kpktgend_0; echo dst 127.0.0.1 >lo'
in_guest 'echo count 12000 >lo; box=/sys/fs/cgroup/pods/web; kthread=$(pidof kpktgend_0)'
in_guest 'account() { cat /proc/self/stat /proc/schedstat /proc/$kthread/schedstat; }'
in_guest 'clock() { grep -m1 "now at" /proc/timer_list; }'
in_guest 'ptwho-agent 2>/tmp/log & until [ -s /tmp/log ]; do sleep 1; done; cat /tmp/log'

work='{ clock; account; spin --name cron --sleep 20000 --duration 600; echo start >pgctrl;'
work="$work"' mkdir -p $box; sh -c "echo 0 >$box/cgroup.procs; exec spin --name web --threads 2";'
work="$work"' clock; account; } >/tmp/work'
# The guest's accounts would count the time for which the recorder kept its vCPU waiting.
for thread in /proc/$qemu/task/*; do taskset -p 1 ${thread##*/} >/dev/null; done
taskset -p 2 $(grep -l KVM /proc/$qemu/task/*/comm | cut -d/ -f5) >/dev/null
taskset -p 1 $$ >/dev/null
mkfifo /tmp/begun /tmp/ended
ptwho record -o out/poll.ptwho --agent connect:/run/poll01.sock -- \\
    sh -c 'echo >/tmp/begun; read x </tmp/ended' &
read -r line </tmp/begun
in_guest "$work"
echo >/tmp/ended
wait $!
in_guest 'cat /tmp/work' >out/work.txt
kill $qemu
"""


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return rig.run(SCRIPT, tmp_path_factory.mktemp("poll"),
                   **linux_guest.rig_options())


@pytest.fixture(scope="module")
def spans(result):
    """The guest's, between the two readings of its accounts."""
    first, last = map(int, re.findall(r"(\d+) \(cat\)", result.text("work.txt")))
    spans = [span for span in ptwho_lines("timeline", result.out / "poll.ptwho")
             if span["where"] == "guest"]
    start = min(span["start"] for span in spans if span["pid"] == first)
    end = min(span["start"] for span in spans if span["pid"] == last)
    return [span for span in spans if start <= span["start"] < end]


def growth(result, pattern):
    before, after = map(int, re.findall(pattern, result.text("work.txt")))
    return after - before


def time_of(spans, comm):
    return sum(span["end"] - span["start"] for span in spans if span["comm"] == comm)


def test_the_idle_loop_has_the_time_that_no_task_had(result, spans):
    idle = growth(result, r"now at (\d+)") - growth(result, r"cpu0(?: \d+){6} (\d+)")
    assert idle > 400 * 10**6
    assert time_of(spans, "swapper") == pytest.approx(idle, rel=0.03)


def test_a_busy_kernel_thread_has_its_own_time(result, spans):
    ran = growth(result, r"guest: (\d+) \d+ \d+\s")
    assert ran > 100 * 10**6
    assert time_of(spans, "kpktgend_0") == pytest.approx(ran, rel=0.03)


def test_threads_are_told_apart_and_have_their_cgroup(spans):
    threads = Counter((span["comm"], span["cgroup"], span["tid"] == span["pid"]) for span in spans)
    assert threads["web", "/pods/web", True] and threads["web-1", "/pods/web", False]
    assert {cgroup for comm, cgroup, _ in threads if comm in ("cron", "kpktgend_0")} == {"/"}


def test_no_row_needs_a_mark(result):
    rows = ptwho_json("report", "--by", "process", result.out / "poll.ptwho")["rows"]
    assert {"cron", "swapper"} <= {row["comm"] for row in rows if row["where"] == "guest"}
    assert [row for row in rows if row["includes"] or row["owner_estimated"]] == []
    assert "warning" not in result.stdout + result.stderr
