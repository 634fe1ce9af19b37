# SPDX-License-Identifier: MIT
"""What the history's tests share: filling one, and holding its sums against `report`."""
import shutil
import sqlite3
from collections import Counter
from contextlib import closing

from harness import ptwho, ptwho_json
from made import Recorder, Thread

SECOND = 10**9
MINUTE, HOUR, DAY = 60 * SECOND, 3600 * SECOND, 86400 * SECOND
TIERS = {"seconds": SECOND, "minutes": MINUTE, "hours": HOUR}
ON_THE_HOUR = 1_772_002_800 * SECOND  # 2026-02-25 07:00:00 UTC


def quiet_host(length, date=ON_THE_HOUR, tick=MINUTE, steps={}, **options):
    """The capture of one CPU that runs one process. At tick n the wall clock is set by steps[n]."""
    host = Recorder(date=date, **options)
    host.start(Thread(9, "daemon", 0x9000))
    for nth in range(1, length // tick):
        host.offset += steps.get(nth, 0)
        host.tick(nth * tick)
    return host.finish(length)


def at(date):
    return f"@{date // SECOND}.{date % SECOND:09}"


def fill(folder, replay, *settings, **options):
    return ptwho("collect", "--replay", replay, "--set", f"history.directory={folder}",
                 *(word for setting in settings for word in ("--set", f"history.{setting}")),
                 **options)


def only_tiers(folder, *tiers):
    """A copy of the history that has no other files."""
    copy = folder.with_name("-".join([folder.name, *tiers]))
    shutil.rmtree(copy, ignore_errors=True)
    copy.mkdir()
    for tier in tiers:
        for file in folder.glob(f"{tier}-*"):
            shutil.copy(file, copy)
    return copy


def query(file, sql):
    with closing(sqlite3.connect(f"file:{file}?mode=ro", uri=True)) as database:
        return database.execute(sql).fetchall()


def summed(rows, keys, fields):
    sums = Counter()
    for row in rows:
        for field in fields:
            sums[(*(row[key] for key in keys), field)] += row[field] or 0
    return +sums


def figures(command, *arguments):
    """All that `history` and `report` both give, in one form."""
    def rows(by, where=None):
        answer = ptwho_json(command, "--by", by, *arguments)
        return answer, [row for row in answer["rows"] if where in (None, row["where"])]

    answer, vms = rows("vm", "guest")
    vcpus, processes = rows("vcpu", "guest")[1], rows("process")[1]
    found = {
        "total": answer["total"], "unattributed": answer["unattributed"],
        "losses": {cause: loss["time"] for cause, loss in answer["losses"].items() if loss["time"]},
        "vms": summed(vms, ["vm", "vm_id"], ["time", "host_time", "vmm_time"]),
        "vcpus": summed(vcpus, ["vm", "vcpu"], ["time", "host_time", "steal", "throttled"]),
        "host processes": summed([row for row in processes if row["where"] == "host"], ["comm"],
                                 ["time"]),
        "guest processes": summed([row for row in processes if row["where"] == "guest"],
                                  ["vm", "comm"], ["time"]),
        "cgroups": summed(rows("cgroup", "host")[1], ["cgroup"], ["time", "guest_time"]),
        "holders": Counter(),
    }
    if command == "history":
        for row in rows("holder")[1]:
            quota = row["holder_cgroup"] if row["what"] == "quota" else None
            comm = None if row["holder_vm"] else row["holder_comm"]
            found["holders"][row["vm"], row["holder_vm"], comm, quota] += row["time"]
    else:
        for row in vcpus:
            for holder in row["held_by"] or []:
                comm = None if holder["vm"] else holder["comm"]
                found["holders"][row["vm"], holder["vm"], comm, None] += holder["time"]
            for quota in row["throttled_by"] or []:
                found["holders"][row["vm"], None, None, quota["cgroup"]] += quota["time"]
    return found


def check_each_tier(folder, capture, *range_options):
    expected = figures("report", *range_options, capture)
    for tier in TIERS:
        found = figures("history", *range_options, only_tiers(folder, tier))
        for name in expected:
            assert found[name] == expected[name], (tier, name)
    return expected
