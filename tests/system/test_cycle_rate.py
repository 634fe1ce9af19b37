# SPDX-License-Identifier: MIT
"""The cycle rate is learnt from ticks, on a made CPU that is 0.12% slower than its ratios say."""
import random

import pytest

from harness import ptwho_lines
from made import RATIO, Recorder, Thread, cbr, cyc, pip, tsc, wraps

TICK, TICKS, EXACT = 10**7, 12, 3000
CORE_RATIO = 3 * RATIO
CYCLES_PER_NS = 3 / 1.0012
A, B = 0xa000, 0xb000


def record(sleepy=(), spoil=None, count=wraps, seed=0):
    """For each tick, the (error, estimated) of its changes of root, one of them at its very end."""
    dice, host, true = random.Random(seed), Recorder(), []
    host.start(Thread(9, "job", A))
    for nth in range(TICKS):
        times = sorted(dice.sample(range(nth * TICK + 100, (nth + 1) * TICK - 5000), 7))
        times.append((nth + 1) * TICK - dice.randrange(500, 2500))
        data, counted = cbr(CORE_RATIO), nth * TICK
        for index, time in enumerate(times):
            if nth in sleepy and index == 7:
                counted = time - 1000
                data += tsc(host.zero + counted)
            data += count(round((time - counted) * CYCLES_PER_NS)) + pip((B, A)[index % 2])
            counted = time
        host.streams[0]["bytes"] += spoil(data, nth) if spoil else data
        true += times
        if nth < TICKS - 1:
            host.tick((nth + 1) * TICK)
    spans = ptwho_lines("timeline", "--strict", "-", stdin=host.finish(TICKS * TICK))
    changes = [(span["start"] - host.zero - time, before["estimated"] and span["estimated"])
               for before, span, time in zip(spans[:-1], spans[1:], true, strict=True)]
    return [changes[at:at + 8] for at in range(0, len(changes), 8)]


def exact(ticks):
    return all(abs(error) <= EXACT and not estimated for tick in ticks for error, estimated in tick)


@pytest.mark.parametrize("seed", range(5))
def test_ticks_without_a_sleep_teach_the_rate_to_those_with_one(seed):
    assert exact(record(sleepy=range(3, TICKS), seed=seed))


def test_until_it_is_learnt_times_are_estimates_by_the_nominal_rate():
    ticks = record(sleepy=range(4))
    early = [change for tick in ticks[:4] for change in tick[:7]]
    assert all(estimated for _, estimated in early)
    assert EXACT < max(-error for error, _ in early) <= 0.0012 * TICK
    assert exact(ticks[4:])


@pytest.mark.parametrize("damage", [b"", b"\xff", cyc(2**14), cyc(2**16), cyc(2**40)], ids=[
    "dropped", "half dropped", "4 us more", "20 us more", "minutes more"])
@pytest.mark.parametrize("bad", [1, 2, 6])
def test_a_bad_cyc_costs_no_more_than_its_tick(damage, bad):
    def spoil(data, nth):
        return data.replace(wraps(8190), damage + wraps(4095), 1) if nth == bad else data

    ticks = record(sleepy=range(9, TICKS), spoil=spoil)
    assert exact(ticks[:bad]) and exact(ticks[bad + 1:])
    assert all(estimated or abs(error) <= 2 * EXACT for error, estimated in ticks[bad])


def test_a_bad_first_tick_is_outvoted():
    def spoil(data, nth):
        return data if nth else data.replace(wraps(8190), cyc(2**16), 1)

    ticks = record(sleepy=range(4, TICKS), spoil=spoil)
    assert all(abs(error) <= EXACT for error, _ in ticks[1]) and exact(ticks[2:])


def test_a_counter_too_wide_to_wrap_is_learnt_from_two_ticks():
    ticks = record(sleepy=range(5, TICKS), count=cyc)
    assert all(estimated for _, estimated in ticks[0]) and exact(ticks[1:])
