# SPDX-License-Identifier: MIT
"""Decoding speed on one thread, against libipt's bare packet loop."""
from bench.measure import PTWHO, Case, cpu_seconds, loop

RECORDED = ["skl-host-kvm", "skl-echo-cpu3", "clx-hello-cyc"]
REPORT_TARGETS = {"skl-host-kvm": 12, "skl-echo-cpu3": 10, "clx-hello-cyc": 6, "tnt": 12,
                  "context": 3, "wraps": 12}


def command(*words):
    return lambda bench, path: cpu_seconds(PTWHO, *words, path)


def in_memory(name):
    return lambda bench, path: loop(name, path)[0]


def all_callbacks(bench, path):
    seconds, packets = loop("callbacks", path)
    expected = bench.libipt_packets(path)
    # The two may resume differently where a recording's end meets its start.
    assert abs(packets - expected) <= expected / 1000, f"{packets} packets, libipt {expected}"
    return seconds


def case(name, trace, seconds, target=None):
    def run(bench):
        path = bench.trace(trace)
        return bench.against_libipt(path, lambda: seconds(bench, path))
    return Case(f"{name}/{trace}", run, target, input=trace)


def cases(trace):
    recorded = trace in RECORDED
    return [
        case("report", trace, command("report", "--threads", "1"), REPORT_TARGETS[trace]),
        case("count", trace, command("packets", "--count"), 5 if recorded else None),
        case("callbacks", trace, all_callbacks, 2.5 if recorded else None),
        case("pip-only", trace, in_memory("pip")),
        case("scan", trace, in_memory("scan")),
        case("scan-scalar", trace, in_memory("scalar")),
    ]


CASES = [each for trace in REPORT_TARGETS for each in cases(trace)]
