# SPDX-License-Identifier: MIT
"""`report` sums spans by epochs. The timeline gets them in order, and must add up to the same."""
import collections
import json
import random

import pytest

import made
from harness import ptwho, ptwho_json


def busy_host(seed, guest_roots):
    """Two CPUs with PTI, whose threads make system calls and run a guest between their switches."""
    dice, host = random.Random(seed), made.Recorder(pti=True)
    threads = [made.Thread(10 + n, f"job{n}", 0x100000 + 0x2000 * n) for n in range(8)]
    for cpu in 0, 1:
        host.start(threads[cpu], cpu)
    for n, thread in enumerate(threads[:5]):
        host.vcpu(0, 0x900000 + 0x1000 * n, thread)
    time = 0
    for _ in range(8000):
        cpu, choice = dice.randrange(2), dice.random()
        time += dice.randrange(1, 2000)
        thread = host.threads[cpu]
        if choice < 0.01:
            host.run(time, dice.choice(threads[cpu::2]), cpu)
            continue
        if choice < 0.015:
            host.tick(time, cpu)
            continue
        if choice < 0.5 or thread not in threads[:5]:
            host.load(time, thread.root | 0x1800, cpu)
        else:
            host.enter(time, 0x900000 + 0x1000 * threads.index(thread),
                       0x1000 * dice.randrange(1, guest_roots), cpu)
        time += dice.randrange(500)
        host.load(time, thread.root, cpu)
    return host.finish(time + 1)


@pytest.mark.parametrize("seed, guest_roots", [(1, 3), (2, 40), (3, 5000)])
def test_sums_by_epochs_equal_the_timeline(tmp_path, seed, guest_roots):
    (path := tmp_path / "trace.ptwho").write_bytes(busy_host(seed, guest_roots))
    spans = collections.Counter()
    for span in map(json.loads, ptwho("timeline", "--json", path).stdout.splitlines()):
        spans[span["where"], span["vmcs"], span["cr3"]] += span["end"] - span["start"]
    rows = ptwho_json("report", path)["rows"]
    assert len(rows) > 10 and any(row["user_time"] for row in rows)
    assert {(row["where"], row["vmcs"], row["cr3"]): row["time"] for row in rows} == \
        {key: time for key, time in spans.items() if key[0] != "unknown"}

    # A selection takes another path to the sums. One that leaves nothing out changes nothing.
    for by in "space", "thread", "vm", "vcpu":
        assert ptwho_json("report", "--by", by, path) == \
            ptwho_json("report", "--by", by, "--cpus", "0-1", path)
