# SPDX-License-Identifier: MIT
"""Builds tests/system/print_spans.c, and puts its output in the terms of the command's JSON."""
import re
import subprocess

from harness import BUILD, ROOT

GROUPINGS = ["space", "process", "thread", "vm", "vcpu", "cpu"]
LAZY, KERNEL, IDLE, NESTED, ESTIMATED, TSC = 1, 2, 4, 8, 1 << 16, 1 << 17


def build(folder):
    needs = re.search("Libs.private:(.*)", (BUILD / "libptwho.pc").read_text())[1].split()
    subprocess.run(["cc", "-Wall", "-Wextra", "-Werror", f"-I{ROOT}/include",
                    ROOT / "tests/system/print_spans.c", BUILD / "libptwho.a", "-Wl,--as-needed",
                    *needs, "-o", folder / "print_spans"], check=True)
    return folder / "print_spans"


def only(kind, lines):
    return [line for line in lines if line["is"] == kind]


def as_in_json(item):
    """A span or a row, with the command's names and with None for what is not known."""
    flags = item["flags"]
    return {**item,
            **{key: None if item[key] == -1 else hex(item[key]) for key in ("cr3", "vmcs")},
            **{key: None if item[key] == -1 else item[key]
               for key in ("pid", "tid", "vm_pid", "vcpu")},
            **{key: item[key] or None for key in ("comm", "vm")},
            "where": ["unknown" if "cause" in item else None, "host", "guest"][item["where"]],
            "cause": None if item.get("cause") == "none" else item.get("cause"),
            "clock": "tsc" if flags & TSC else "monotonic", "nested": bool(flags & NESTED),
            "lazy": bool(flags & LAZY), "estimated": bool(flags & ESTIMATED)}


def check_periods(periods, has_all_rows=True):
    """Each period's rows add up, and the periods follow each other."""
    for totals in periods:
        rest = totals["total"] - totals["unattributed"] - sum(row["time"] for row in totals["rows"])
        assert rest == 0 if has_all_rows else rest >= 0
        assert sum(loss["time"] for loss in totals["losses"].values()) == totals["unattributed"]
    assert all(one["end"] <= other["start"] for one, other in zip(periods, periods[1:]))
