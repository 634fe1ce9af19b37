# SPDX-License-Identifier: MIT
"""Record and report on each kernel and CPU, and with each way of keeping time."""
import pytest

from rig import rig
from rig.oracle import Recording
from rig.truth import parse

GUESTS = "vmm --weights 3,1 --pin 1 --duration 40 --tsc-offset 999999999999 --tsc-khz 333000 &"


def record(folder, *option_sets, guests=GUESTS, **machine):
    script = "set -e; modprobe ptwho\n" + "".join(f"""
        ptmodel mark {2 * nth}
        ptwho record -o out/{nth}.ptwho {options} -- sh -c '{guests} spawn 5; wait' >out/{nth}.who
        ptmodel mark {2 * nth + 1}
    """ for nth, options in enumerate(option_sets))
    result = rig.run(script + "ptwho report out/0.ptwho", folder, **machine)
    assert "job" in result.stdout
    recordings = [Recording(result, f"{nth}.ptwho", nth) for nth in range(len(option_sets))]
    for nth, recording in enumerate(recordings):
        recording.who = result.text(f"{nth}.who")
    return recordings


def check_names(recording):
    recording.check_tiling()
    report = recording.report("process", "--strict")
    assert report["unattributed"] < 0.01 * report["total"]
    names = {row["pid"]: row["comm"] for row in report["rows"] if row["where"] == "host"}
    assert [names[job.pid] for job in parse(recording.who, "process")] == [
        f"job{nth}" for nth in range(5)]
    assert {row["vm_pid"] for row in report["rows"] if row["where"] == "guest"} == {
        vcpu.pid for vcpu in parse(recording.who, "vcpu")}


@pytest.mark.parametrize("machine", [
    {"kernel": "6.12"}, {"kernel": "latest"}, {"cpu": "hybrid"}, {"bzimage": True},
], ids=["6.12", "latest", "hybrid", "kaslr"])
def test_record_and_report(tmp_path, machine):
    recording, = record(tmp_path, "", **machine)
    check_names(recording)
    recording.check_dates()
    recording.check_times(share=0.01)


def test_broadwell_has_the_order_and_estimates_the_times(tmp_path):
    recording, = record(tmp_path, "", guests="", cpu="broadwell", no_kvm=True)
    check_names(recording)
    recording.check_estimates()
    changes = [change for cpu in recording.cpus for change in recording.changes(cpu)]
    assert changes and all(change.estimated for change in changes)
    assert recording.report("cpu")["estimated"] == sum(
        span["end"] - span["start"] for span in recording.spans if span["estimated"])


def test_sapphire_rapids_with_and_without_its_corrupt_guest_tmas(tmp_path):
    for recording in record(tmp_path, "",
                            "--mtc-period 6 --psb-period 0 --mode branches --code none",
                            cpu="sapphire-rapids"):
        check_names(recording)
        recording.check_dates()
        recording.check_times(share=0.01)


@pytest.fixture(scope="module")
def modes(tmp_path_factory):
    options = {"branches": "--mode branches --code none",
               "mtc": "--no-cyc --mtc-period 3",
               "tsc": "--no-cyc --mode branches --code none --psb-period 0", "user": "--user-only"}
    return dict(zip(options, record(tmp_path_factory.mktemp("modes"), *options.values())))


@pytest.mark.parametrize("mode", ["branches", "mtc", "tsc"])
def test_each_way_of_keeping_time(modes, mode):
    check_names(modes[mode])
    modes[mode].check_estimates()
    if mode == "tsc":
        assert all(span["estimated"] for span in modes[mode].spans[1:-1]
                   if span["where"] == "guest")
    else:
        # An MTC period of 8 crystal ticks is far below the 3 us that cycles give.
        modes[mode].check_dates(estimates_too=mode == "mtc")
        modes[mode].check_times()


def test_without_pips_the_scheduler_names_the_host_and_guests_stay_unknown(modes):
    report = modes["user"].report("process")
    assert {f"job{nth}" for nth in range(5)} <= {row["comm"] for row in report["rows"]}
    assert all(row["where"] == "host" for row in report["rows"])
    assert report["losses"]["unstated"]["time"] > 20e6
