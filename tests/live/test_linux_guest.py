# SPDX-License-Identifier: MIT
"""The agent in a stock Linux guest under QEMU: over virtio-serial, over vsock, and to a file."""
import re

import pytest

from harness import ptwho_json
from rig import linux_guest, rig

pytestmark = pytest.mark.slow

SCRIPT = linux_guest.SHELL + """
set -e
modprobe -a ptwho vhost_vsock
boot_guest batch01 -device vhost-vsock-pci,guest-cid=7 -device virtio-serial-pci \\
    -chardev socket,id=agent,path=/run/batch01.sock,server=on,wait=off \\
    -device virtserialport,chardev=agent,name=org.ptwho.agent \\
    -chardev file,id=file,path=out/batch01.names -device virtserialport,chardev=file,nr=9

start_agent() {
    in_guest "ptwho-agent $1 2>/tmp/log & until [ -s /tmp/log ]; do sleep 1; done; cat /tmp/log"
}
work='spawn --prefix heavy --work 300000 1 & heavy=$!; spawn --prefix light --work 100000 1;'
work="$work"' wait $heavy; spawn --parallel 2 50'
record() {
    name=$1; shift
    rm -f /tmp/begun /tmp/ended; mkfifo /tmp/begun /tmp/ended
    ptwho record -o out/$name.ptwho "$@" -- sh -c 'echo >/tmp/begun; read x </tmp/ended' &
    read -r line </tmp/begun
    in_guest "$work" >out/$name.txt
    echo >/tmp/ended
    wait $!
}

start_agent
record serial --agent connect:/run/batch01.sock
record again --agent connect:/run/batch01.sock --overwrite

# A noisy neighbour that is a real Linux guest.
for thread in /proc/$qemu/task/*; do taskset -p 2 ${thread##*/} >/dev/null; done
vmm -name web01 --pin 1 --slice 3000 --halt 1000 --duration 0 >/dev/null & web=$!
vmm -name db01 --pin 0 --slice 1000 --io 2 --halt 3000 --duration 0 >/dev/null & db=$!
in_guest 'spin --name xz --duration 100000 >/dev/null & xz=$!'
in_guest 'spin --name rsync --sleep 4000 --duration 100000 >/dev/null & rsync=$!; sleep 0.2'
ptwho record -o out/neighbour.ptwho --duration 1s --agent connect:/run/batch01.sock
kill $web $db
in_guest 'kill $xz $rsync; killall ptwho-agent; wait'

start_agent '--vsock 7077'
record vsock --agent vsock:7077
in_guest 'killall ptwho-agent; wait'

start_agent '-o /dev/vport*p9'
record file
in_guest 'killall ptwho-agent; wait'
kill $qemu
"""


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return rig.run(SCRIPT, tmp_path_factory.mktemp("linux"), **linux_guest.rig_options())


def guest_rows(result, name, *options):
    if name == "file":
        options += ("--guest-table", f"batch01={result.out / 'batch01.names'}")
    report = ptwho_json("report", *options, result.out / f"{name}.ptwho")
    return [row for row in report["rows"] if row["where"] == "guest"]


@pytest.fixture(params=["serial", "again", "vsock", "file"])
def name(request):
    return request.param


def test_every_process_has_its_name(result, name):
    started = re.findall(r"pid=(\d+) name=(\w+)", result.text(f"{name}.txt"))
    rows = guest_rows(result, name, "--by", "process")
    assert len(started) == 52
    assert {(int(pid), comm) for pid, comm in started} <= {(r["pid"], r["comm"]) for r in rows}
    assert {row["vm"] for row in rows} == {"batch01"}
    assert sum(r["time"] for r in rows if r["pid"] is None) < 0.005 * sum(r["time"] for r in rows)


def test_the_split_is_three_to_one(result, name):
    times = {row["comm"]: row["time"] for row in guest_rows(result, name, "--by", "process")}
    assert times["heavy0"] / times["light0"] == pytest.approx(3, rel=0.03)


def test_pti_pairs_are_one_process_with_its_user_time_apart(result, name):
    heavy, = guest_rows(result, name, "--by", "process", "--comm", "heavy0")
    assert 0.8 * heavy["time"] < heavy["user_time"] < heavy["time"]


def test_roots_were_reused(result, name):
    rows = guest_rows(result, name, "--by", "space", "--comm", "job*")
    assert len({row["cr3"] for row in rows}) < len({row["pid"] for row in rows}) == 50


def test_without_names_each_root_has_a_row(result):
    report = ptwho_json("report", "--by", "space", result.out / "file.ptwho")
    rows = [row for row in report["rows"] if row["where"] == "guest"]
    assert len(rows) > 4 and {row["pid"] for row in rows} == {None}
    assert len({row["cr3"] for row in rows}) == len(rows)


def test_the_noisy_neighbour_is_found(result):
    victim, = guest_rows(result, "neighbour", "--by", "vcpu", "--vm", "web01")
    assert victim["held_by"][0]["vm"] == "batch01"
    assert victim["held_by"][0]["time"] > 0.9 * victim["steal"] > 200 * 10**6
    assert guest_rows(result, "neighbour", "--by", "process", "--vm", "batch01")[0]["comm"] == "xz"
    exits = guest_rows(result, "neighbour", "--by", "exit,process", "--vm", "batch01")
    assert {"xz", "rsync"} <= {row["comm"] for row in exits}


def test_no_recording_warned(result):
    assert "warning" not in result.stderr
