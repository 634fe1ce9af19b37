# SPDX-License-Identifier: MIT
"""A capture of each format version opens, whole. Never record these files anew."""
from collections import Counter

import pytest

from harness import ROOT, ptwho_json

# From `make demo`.
FORMAT_1 = ROOT / "tests/data/format-1.ptwho"

# In ns, from the simulator's log of that run.
TRUE_GUEST_TIMES = {
    ("web01", "0x20000"): 113_901_900 + 83_241_005,
    ("web01", "0x21000"): 38_030_670 + 27_747_075,
    ("db01", "0x20000"): 78_135_315,
    ("db01", "0x21000"): 38_995_605,
    ("db01", "0x22000"): 39_034_835,
}

# In the rig: ptwho record -- vmm -name guest=web01 --vcpus 2 --pin 0,1 --weights 3,1 --io 2
#     --cpuid 3 --halt 200 --rounds 30
FORMAT_2 = ROOT / "tests/data/format-2.ptwho"

# In ns, from the simulator's log of that run.
TRUE_FORMAT_2_TIMES = {("web01", "0x20000"): 45_209_370, ("web01", "0x21000"): 15_086_275}


def test_format_1_is_whole():
    info = ptwho_json("info", "--strict", FORMAT_1)
    assert (info["version"], info["complete"], info["damaged_bytes"]) == (1, True, 0)
    assert (info["trace_bytes"], info["switches"], info["execs"]) == (73011, 2938, 2)


def test_format_1_has_its_names_and_times():
    report = ptwho_json("report", "--strict", FORMAT_1)
    guests = {(row["vm"], row["cr3"]): row["time"] for row in report["rows"]
              if row["where"] == "guest"}
    assert guests == pytest.approx(TRUE_GUEST_TIMES, rel=1e-4)
    assert {"backup", "ptwho", "vmm"} <= {row["comm"] for row in report["rows"]}
    assert report["unattributed"] < report["total"] / 10_000


def test_format_1_has_its_exits():
    rows = ptwho_json("report", "--by", "exit", FORMAT_1)["rows"]
    counts = {(row["vm"], row["reason"]): row["count"] for row in rows}
    assert (counts["db01", "IO_INSTRUCTION"], counts["web01", "HLT"]) == (312, 262)


def test_format_2_is_whole():
    info = ptwho_json("info", "--strict", FORMAT_2)
    assert (info["version"], info["complete"], info["damaged_bytes"]) == (2, True, 0)
    assert (info["trace_bytes"], info["switches"], info["execs"]) == (204184, 314, 1)


def test_format_2_has_its_names_and_times():
    report = ptwho_json("report", "--strict", FORMAT_2)
    guests = Counter()
    for row in report["rows"]:
        if row["where"] == "guest":
            guests[row["vm"], row["cr3"]] += row["time"]
    assert guests == pytest.approx(TRUE_FORMAT_2_TIMES, rel=1e-4)
    assert report["unattributed"] < report["total"] / 10_000


def test_format_2_has_its_exits():
    """The figures are from KVM's own counters, and the CPUIDs from the guest's program."""
    rows = ptwho_json("report", "--by", "exit", FORMAT_2)["rows"]
    counts = {row["reason"]: row["count"] for row in rows}
    assert (counts["IO_INSTRUCTION"], counts["HLT"], counts["CPUID"]) == (122, 60, 180)
    assert sum(counts.values()) == 470


def test_the_stream_of_the_first_agent_still_names_its_guest():
    """In the rig, release 0.1's `ptwho-agent -o` ran in a guest beside `spawn --prefix job 3`."""
    data = ROOT / "tests/data"
    rows = ptwho_json("report", "--strict", "--by", "process", "--guest-table",
                      f"poll01={data / 'agent-0.1.names'}", data / "agent-0.1.ptwho")["rows"]
    guests = [row for row in rows if row["where"] == "guest"]
    assert {(row["pid"], row["comm"]) for row in guests} >= {
        (113, "job0"), (114, "job1"), (115, "job2")}
    assert {(row["named_by"], row["includes"]) for row in guests} == {("table", "idle+kernel")}
