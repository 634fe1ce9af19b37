# SPDX-License-Identifier: MIT
"""The service under real systemd, from the files that `make install` gives, tracing live."""
import json
import re
import shutil
import subprocess

import pytest

import made
import made_guests
from collecting import read_metrics
from harness import BUILD, ROOT, ptwho_json, ptwho_lines
from histories import SECOND, TIERS, check_each_tier, figures, fill, only_tiers, query
from rig import service
from rig.oracle import Recording
from rig.service import BOOT

SCRIPT = BOOT + """
set -e
conf=/etc/ptwho/ptwho.conf
home=/var/lib/ptwho
metrics=/var/lib/prometheus/node-exporter/ptwho.prom
mkdir -p $home ${metrics%/*}
mount -t tmpfs -o size=2G tmpfs $home
mkdir $home/history
mount -t tmpfs -o size=8M,mode=700 tmpfs $home/history

systemctl enable --now ptwho
state started
grep CapEff /proc/$(show MainPID)/status >out/capabilities
stat -c '%a %U' /run/ptwho/socket >out/socket
vmm -name guest=web01 --duration 30 --cpuid 1 >/dev/null

echo 'budget = plenty' >>$conf
systemctl reload ptwho || echo refused >out/bad-reload
printf '[capture]\\nfile-age = 1s\\nkeep-free = 0\\n' >$conf
printf '[trigger]\\nstall = 100ms\\nafter = 300ms\\nvm = app*\\n' >>$conf
systemctl reload ptwho
logged 'new settings'
snapshot=$(ptwho snapshot)
echo $snapshot >out/snapshot-path
cp $snapshot out/snapshot.ptwho

mkfifo ready
ptmodel mark 1
vmm -name guest=app01 --pin 1 --duration 0 --ready ready >/dev/null &
read -r _ <ready
sleep 0.05
taskset 2 chrt -f 50 spin --name hog --duration 150 >/dev/null
sleep 0.05
kill $!
wait $!
ptmodel mark 2
logged 'stall trigger'
sleep 1
cp $home/snapshots/* out
state reloaded

mount -o remount,size=1M $home
cat /dev/zero >$home/history/filler 2>/dev/null || logged 'cannot keep the history'
logged 'cannot store'
sleep 0.5
mount -o remount,size=2G $home
rm $home/history/filler
logged 'storing captures'
logged 'keeping the history'
state recovered

sleep 0.7
kill -KILL $(show MainPID)
read -r now _ </proc/uptime
echo $now >out/killed-at
mv $home/captures out/killed
logged 'Scheduled restart'
systemctl start ptwho
state returned

vmm -name guest=db01 --vcpus 2 --pin 1 --duration 40 --cpuid 1 >/dev/null
sleep 0.5
systemctl stop ptwho
state stopped
cp -r $home/captures out/whole
cp -r $home/history out
cp $metrics out/ptwho.prom
"""

RETRACE = BOOT + """
set -e
conf=/etc/ptwho/ptwho.conf
settle() { printf '[capture]\\nkeep-free = 0\\n[trace]\\nno-sideband = yes\\n%s\\n' "$1" >$conf; }
settle 'ring-size = 256K'
systemctl start ptwho
settle 'ptwrite = yes'
systemctl reload ptwho
logged 'old settings'
settle 'ring-size = 512K'
systemctl reload ptwho
logged 'new settings'
state reloaded
systemctl stop ptwho
logged 'stopped after'
cp -r /var/lib/ptwho/captures out
"""

CHANNELS = BOOT + """
set -e
conf=/etc/ptwho/ptwho.conf
settle() { printf '[capture]\\nkeep-free = 0\\n[trace]\\n%b\\n' "$1" >$conf; }
modprobe vhost_vsock
settle 'agent = listen:/var/lib/ptwho/jail/v.sock'
systemctl start ptwho
logged 'folder does not exist'
vmm -name web01 --duration 0 --halt 9000 --tsc-offset 4096 >/dev/null &
settle 'agent = web01=connect:/run/web01.ptwho'
systemctl reload ptwho
logged 'new settings'
standin /run/web01.ptwho honest 4096 1 &
sleep 1
settle 'agent = vsock:77'
systemctl reload ptwho
logged 'old settings'
sleep 0.3
systemctl stop ptwho
cp -r /var/lib/ptwho/captures out

# This machine stands in for a guest, and a file for the host.
mkdir -p /usr/sbin /etc/default /etc/systemd/system/ptwho-agent.service.d
cp ptwho-agent /usr/sbin
chmod +x /usr/sbin/ptwho-agent
cp ptwho-agent.service /etc/systemd/system
printf '[Unit]\\nConditionVirtualization=\\n[Service]\\nStateDirectory=agent\\n' \\
    >/etc/systemd/system/ptwho-agent.service.d/rig.conf
echo 'OPTIONS="--images -d 300ms -o /var/lib/agent/names"' >/etc/default/ptwho-agent
systemctl daemon-reload
systemctl start ptwho-agent
while systemctl -q is-active ptwho-agent; do sleep 0.5; done
journalctl -u ptwho-agent
cp /var/lib/agent/names out
"""

# The watchdog is shorter than the stall.
FROZEN = BOOT + """
set -e
home=/var/lib/ptwho
mkdir -p $home /etc/systemd/system/ptwho.service.d
printf '[Service]\\nWatchdogSec=3s\\n' >/etc/systemd/system/ptwho.service.d/short.conf
printf '[capture]\\nkeep-free = 0\\nbacklog = 256K\\n' >/etc/ptwho/ptwho.conf
for name in loop crc32c_generic ext4; do modprobe $name; done
truncate -s 64M disk
mke2fs -F disk >/dev/null
mount -t ext4 -o loop disk $home
systemctl start ptwho
state started

sleep 1
rm -r $home/captures
logged 'has vanished'
logged 'storing captures'
sleep 1
fsfreeze --freeze $home
logged 'disk is stalled'
sleep 4
fsfreeze --unfreeze $home
logged 'caught up'
sleep 1
state thawed
systemctl stop ptwho
cp -r $home/captures out
"""

# The program is another user's, and in a mount namespace that the service does not see.
CONTAINED = BOOT + """
set -e
printf '[capture]\\nkeep-free = 0\\n[trace]\\nproviders = image\\n' >/etc/ptwho/ptwho.conf
mkdir -p /box /etc/systemd/system/ptwho.service.d
mkfifo -m 666 /ready
unshare -m sh -ec "mount -t tmpfs -o mode=755 box /box; cp $(which dash) /box/boxed
    exec su nobody -c \\"/box/boxed -c 'echo >/ready; sleep 1000; exit'\\"" &
read -r _ </ready
record() {
    systemctl start ptwho
    systemctl stop ptwho
    mv /var/lib/ptwho/captures out/$1
}
record plain
cp /usr/share/ptwho/introspect.conf /etc/systemd/system/ptwho.service.d
systemctl daemon-reload
record with-drop-in
sleep 0.5
"""

NO_PT = BOOT + """
systemctl start ptwho
sleep 1.5
state refused
logged 'Failed to start'
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    service.install(root)

    def in_rig(script, programs=("chrt",), **options):
        return service.run(script, tmp_path_factory.mktemp("service"), root, programs=programs,
                           **options)
    return in_rig


@pytest.fixture(scope="module")
def life(run):
    return run(SCRIPT)


def state(result, name):
    return dict(line.split("=", 1) for line in result.text(f"{name}.state").splitlines())


def priorities(result, words):
    return [int(entry["PRIORITY"]) for entry in map(json.loads, result.text("journal").splitlines())
            if words in entry["MESSAGE"]]


def test_it_starts_from_the_installed_files_and_feeds_the_watchdog(life):
    assert state(life, "started")["ActiveState"] == "active"
    early, late = (int(state(life, name)["WatchdogTimestampMonotonic"])
                   for name in ("reloaded", "recovered"))
    assert late > early
    assert "of trace" in state(life, "reloaded")["StatusText"]
    assert life.text("socket") == "600 root\n"
    assert bin(int(life.text("capabilities").split()[1], 16)).count("1") <= 4


def test_reloads_keep_the_process_and_a_bad_one_names_its_line(life):
    lines = len((ROOT / "data/ptwho.conf").read_text().splitlines())
    assert life.text("bad-reload") == "refused\n"
    assert priorities(life, f"/etc/ptwho/ptwho.conf:{lines + 1}: budget") == [3]
    assert priorities(life, "the new settings are in force") == [6]
    assert state(life, "reloaded")["MainPID"] == state(life, "started")["MainPID"]


def test_a_snapshot_holds_the_guest_that_ran(life):
    assert life.text("snapshot-path").startswith("/var/lib/ptwho/snapshots/snapshot-")
    report = ptwho_json("report", "--by", "vm", "--strict", life.out / "snapshot.ptwho")
    assert [row["vm"] for row in report["rows"] if row["where"] == "guest"] == ["web01"]


def test_it_catches_a_stall_by_itself_and_the_snapshot_holds_it_whole(life):
    said, = re.findall(r'"(stall trigger[^"]*)"', life.text("journal"))
    assert re.search(r"app01 vCPU 0 stalled for .*: hog \(pid \d+\) held its CPU", said)
    assert priorities(life, "stall trigger") == [4]
    name = said.split(": /var/lib/ptwho/snapshots/")[1]
    stall = ptwho_json("report", "--by", "stall", "--strict", life.out / name)["rows"][0]
    assert stall["vm"] == "app01" and stall["held_by"][0]["comm"] == "hog"

    true = life.truth
    runs = [span for span in true.spans(1, true.mark(1), true.mark(2)) if span.nr]
    left, entered = max(((a.end, b.start) for a, b in zip(runs, runs[1:])),
                        key=lambda gap: gap[1] - gap[0])
    recording = Recording(life, name)
    start, end = map(recording.monotonic(1), (left, entered))
    assert [stall["start"], stall["end"]] == pytest.approx([start, end], abs=(end - start) / 200)
    spans = recording.spans_of(1)
    assert spans[0]["start"] < start - 1e8 and end + 2.5e8 < spans[-1]["end"]


def test_a_full_disk_is_logged_counted_and_outlived(life):
    assert priorities(life, "cannot store captures") == [3]
    assert state(life, "recovered")["MainPID"] == state(life, "started")["MainPID"]
    spans = ptwho_lines("timeline", life.out / "killed")
    gaps = [span for span in spans if span.get("cause") == "slow_writer"]
    for cpu in (0, 1):
        lost = [span for span in gaps if span["cpu"] == cpu]
        assert 0.5e9 < sum(span["end"] - span["start"] for span in lost) < 4e9
        assert any(span["cpu"] == cpu and span["start"] > lost[-1]["end"] and span["comm"]
                   for span in spans)


def test_each_rotated_file_stands_alone(life):
    files = sorted((life.out / "killed").iterdir())
    assert len(files) >= 3
    for file in files:
        report = ptwho_json("report", "--by", "process", file)
        assert report["rows"] and all(row["comm"] for row in report["rows"] if row["pid"])
        assert report["losses"].get("sideband", {"time": 0})["time"] < 1e6


def test_sigkill_costs_less_than_a_second_and_the_service_returns(life):
    spans = ptwho_lines("timeline", life.out / "killed")
    for cpu in (0, 1):
        last = max(span["end"] for span in spans if span["cpu"] == cpu)
        assert float(life.text("killed-at")) - last / 1e9 < 1
    returned = state(life, "returned")
    assert returned["ActiveState"] == "active"
    assert returned["MainPID"] != state(life, "started")["MainPID"]


def test_a_stop_flushes_and_live_totals_equal_the_report(life):
    assert state(life, "stopped")["Result"] == "success"
    metrics = read_metrics(life.out / "ptwho.prom")
    report = ptwho_json("report", "--by", "vcpu", "--strict", life.out / "whole")
    vcpus = [row for row in report["rows"] if row["vm"] == "db01"]
    exits = ptwho_json("report", "--by", "exit", life.out / "whole")["rows"]
    assert len(vcpus) == 2
    assert metrics["traced_seconds_total"] == report["total"]
    assert metrics["vm_guest_seconds_total", "db01"] == sum(row["time"] for row in vcpus) > 0
    assert metrics["vm_steal_seconds_total", "db01"] == sum(row["steal"] for row in vcpus) > 0
    assert metrics["vm_exits_total", "db01"] == sum(row["count"] for row in exits) > 0


@pytest.mark.slow
def test_the_live_history_equals_the_report_of_the_captures(life, tmp_path):
    history, captures = shutil.copytree(life.out / "history", tmp_path / "live"), life.out / "whole"
    reported = figures("report", captures)
    for tier in TIERS:
        kept = figures("history", only_tiers(history, tier))
        for name in "vms", "vcpus", "guest processes":
            of_db01 = {key: value for key, value in kept[name].items() if key[0] == "db01"}
            assert of_db01 and of_db01 == reported[name]

    fill(tmp_path / "replayed", captures)
    check_each_tier(tmp_path / "replayed", captures)


def test_the_history_outlives_a_full_disk_and_sigkill_with_no_hole(life):
    killed_at = float(life.text("killed-at")) * SECOND
    seconds = sorted(row for file in (life.out / "history").glob("seconds-*.db") for row in query(
        file, "SELECT monotonic_start, monotonic_end FROM intervals") if row[0] < killed_at)
    assert [end for _, end in seconds[:-1]] == [start for start, _ in seconds[1:]]
    assert killed_at - seconds[-1][1] < 3 * SECOND


def test_a_reload_changes_the_trace_or_goes_back_to_the_old_one(run):
    result = run(RETRACE)
    assert priorities(result, "ptwrite") == [3]
    assert state(result, "reloaded")["NRestarts"] == "0"
    assert priorities(result, "left a gap") == [4, 4]
    losses = ptwho_json("report", result.out / "captures")["losses"]
    assert losses["not_recording"]["time"] > 0 and "offline" not in losses
    file, = (result.out / "captures").iterdir()
    rings = [int.from_bytes(record.payload[8:16], "little")
             for _, records in made.chunks(file.read_bytes())
             for record in records if record.type == made.CPU]
    assert list(dict.fromkeys(rings)) == [256 << 10, 512 << 10]


@pytest.fixture(scope="module")
def channels(run):
    subprocess.run(["make", "-s", "agent-package", f"O={BUILD}"], cwd=ROOT, check=True)
    return run(CHANNELS, modules=["vhost_vsock"], files={
        "ptwho-agent": BUILD / "ptwho-agent-shared",
        "ptwho-agent.service": ROOT / "data/ptwho-agent.service"})


@pytest.mark.slow
def test_a_reload_changes_the_channels_and_leaves_no_gap(channels):
    file, = (channels.out / "captures").iterdir()
    assert set(ptwho_json("report", file)["losses"]) <= {"unstated"}
    guest = [span for span in ptwho_lines("timeline", file) if span["where"] == "guest"]
    assert guest[0]["comm"] is None and "after" in {span["comm"] for span in guest[-20:]}
    assert priorities(channels, "folder does not exist") == [4]
    assert priorities(channels, "a port below 1024") == [3]


@pytest.mark.slow
def test_the_agents_unit_leaves_it_the_rights_that_it_needs(channels):
    stream = list(made_guests.messages((channels.out / "names").read_bytes()))
    assert {kind for kind, _ in stream} >= {1, 2, 4, 6, 7, 8}
    assert any(payload.endswith(b"/ptwho-agent.service") for kind, payload in stream if kind == 8)
    id_sizes = [payload[72] for kind, payload in stream if kind == 4 and b"systemd" in payload]
    assert id_sizes and all(id_sizes)


@pytest.mark.slow
def test_a_vanished_directory_and_a_frozen_file_system_are_outlived(run):
    result = run(FROZEN, modules=["loop", "crc32c_generic", "ext4"])
    assert priorities(result, "has vanished") == [3]
    assert len(priorities(result, "disk is stalled")) == 1
    assert state(result, "thawed")["MainPID"] == state(result, "started")["MainPID"]
    spans = ptwho_lines("timeline", "--cpus", 0, result.out / "captures")
    gaps = [span for span in spans if span["cause"] == "slow_writer"]
    assert len(gaps) >= 2 and 4e9 < gaps[-1]["end"] - gaps[-1]["start"] < 7e9
    assert spans[-1]["end"] - gaps[-1]["end"] > 0.5e9
    assert sum(span["end"] - span["start"] for span in spans
               if span["cause"] not in (None, "slow_writer")) < 1e6


@pytest.mark.slow
def test_a_binary_in_a_container_has_its_build_id_or_a_warning_says_why_not(run):
    result = run(CONTAINED, programs=["dash"])
    notes = subprocess.check_output(["readelf", "-n", "/bin/dash"], text=True)

    def build_ids(folder):
        images = [record.payload for file in (result.out / folder).iterdir()
                  for _, records in made.chunks(file.read_bytes()) for record in records
                  if record.payload.endswith(b"/box/boxed\0")]
        return {bytes.fromhex(re.search(r"Build ID: (\w+)", notes)[1]) in image for image in images}

    assert build_ids("plain") == {False} and build_ids("with-drop-in") == {True}
    assert priorities(result, "the drop-in introspect.conf") == [4]
    assert len(priorities(result, "tracing, with captures")) == 2


@pytest.mark.slow
def test_it_does_not_restart_in_a_loop_without_pt(run):
    result = run(NO_PT, cpu="no-pt")
    refused = state(result, "refused")
    assert (refused["ActiveState"], refused["ExecMainStatus"], refused["NRestarts"]) == (
        "failed", "3", "0")
    assert priorities(result, "Intel PT") == [3]
