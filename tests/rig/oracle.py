# SPDX-License-Identifier: MIT
"""Holds a capture's timeline against the simulator's own log of what ran."""
import bisect
import collections
import functools
import itertools

from harness import ptwho_json, ptwho_lines
from rig.records import Capture
from rig.rings import packets
from rig.truth import TSC_HZ

NS_PER_TICK = 1e9 / TSC_HZ
PTI_USER_HALF = 0x1000
# What docs/reports.md promises of a time that is not marked as estimated.
EXACT_NS = 3000
# And of one by the nominal cycle rate, which is 0.1% off in a tick of 10 ms.
ESTIMATED_NS = EXACT_NS + 10_000

Change = collections.namedtuple("Change", "true_time time estimated")


def merged(stretches):
    """Joins neighbours of one context in a list of (context, ns)."""
    return [(context, sum(ns for _, ns in group))
            for context, group in itertools.groupby(stretches, key=lambda stretch: stretch[0])]


def context_of(span):
    return span["where"] == "guest", int(span["vmcs"] or "0", 16), int(span["cr3"], 16)


class Recording:
    """One capture, and the marks 2 * nth and 2 * nth + 1 that `ptmodel mark` set around it."""

    def __init__(self, result, name, nth=None):
        self.path = result.out / name
        self.truth = result.truth
        self.info = ptwho_json("info", self.path)
        self.spans = ptwho_lines("timeline", self.path)
        self.cpus = [cpu["cpu"] for cpu in self.info["cpus"]]
        marks = {mark.value: mark.tsc for mark in self.truth.events("mark")}
        self.window = (0, float("inf")) if nth is None else (marks[2 * nth], marks[2 * nth + 1])

    def report(self, by, *options):
        return ptwho_json("report", "--by", by, *options, self.path)

    def spans_of(self, cpu):
        return [span for span in self.spans if span["cpu"] == cpu]

    def traced(self, cpu):
        """The first and the last TSC at which the simulator had PT on."""
        edges = [edge.tsc for edge in self.truth.events("on", "off", cpu=cpu)
                 if self.window[0] <= edge.tsc <= self.window[1]]
        return edges[0], edges[-1]

    def true_spans(self, cpu):
        """(context, first TSC, last TSC), with the host's PTI pairs folded."""
        first, last = self.traced(cpu)
        for span in self.truth.spans(cpu):
            fold = PTI_USER_HALF if self.info["pti"] and not span.nr else 0
            if span.end > first and span.start < last:
                yield ((span.nr, span.vmcs, span.cr3 & ~fold),
                       max(span.start, first), min(span.end, last))

    def expected(self, cpu):
        return merged((context, (end - start) * NS_PER_TICK)
                      for context, start, end in self.true_spans(cpu))

    def found(self, cpu):
        return merged((context_of(span), span["end"] - span["start"])
                      for span in self.spans_of(cpu) if span["where"] != "unknown")

    def check_tiling(self):
        for cpu in self.cpus:
            spans = self.spans_of(cpu)
            assert all(span["start"] <= span["end"] for span in spans)
            assert all(a["end"] == b["start"] for a, b in zip(spans, spans[1:]))

    def check_order(self):
        for cpu in self.cpus:
            assert [c for c, _ in self.found(cpu)] == [c for c, _ in self.expected(cpu)]

    @functools.cached_property
    def capture(self):
        return Capture(self.path)

    def monotonic(self, cpu):
        """A function from the CPU's TSC to ns, by the capture's clock pairs."""
        clocks = self.capture.of("clock", cpu=cpu)

        def convert(tsc):
            nth = bisect.bisect(clocks, tsc, 1, len(clocks) - 1, key=lambda clock: clock.tsc)
            a, b = clocks[nth - 1:nth + 1]
            return a.time + (tsc - a.tsc) * (b.time - a.time) / (b.tsc - a.tsc)
        return convert

    def changes(self, cpu):
        """Each change of context. It is estimated if the spans on both sides of it are."""
        def runs(items, key):
            return [list(group) for _, group in itertools.groupby(items, key)]

        found = runs((span for span in self.spans_of(cpu) if span["where"] != "unknown"),
                     context_of)
        true, to_ns = runs(self.true_spans(cpu), lambda span: span[0]), self.monotonic(cpu)
        assert [context_of(spans[0]) for spans in found] == [spans[0][0] for spans in true]
        return [Change(to_ns(truth[0][1]), after[0]["start"],
                       before[-1]["estimated"] and after[0]["estimated"])
                for before, after, truth in zip(found, found[1:], true[1:])]

    def check_dates(self, ns=EXACT_NS, estimates_too=False):
        changes = [change for cpu in self.cpus for change in self.changes(cpu)
                   if estimates_too or not change.estimated]
        assert len(changes) > 20
        assert max(abs(change.time - change.true_time) for change in changes) <= ns

    def time_stamps(self, cpu):
        """The times of the CPU's ticks and of the host's TSC packets, which libipt finds."""
        stamps, data, last = [], b"", 0
        for record in self.capture.stream(cpu):
            if record.kind == "trace":
                data += record.payload
            elif record.kind == "clock":
                stamps += [packet.value for packet in (packets(data)[0] if data else [])
                           if packet.name == "tsc" and last < packet.value < record.tsc]
                stamps.append(record.tsc)
                data, last = b"", record.tsc
        return sorted(map(self.monotonic(cpu), stamps))

    def check_estimates(self):
        """All that an estimate promises: it lies between the same two time stamps as the truth."""
        for cpu in self.cpus:
            stamps = self.time_stamps(cpu)
            for change in self.changes(cpu):
                earliest = stamps[bisect.bisect_left(stamps, change.true_time) - 1]
                latest = stamps[bisect.bisect_right(stamps, change.true_time)]
                assert earliest - NS_PER_TICK <= change.time <= latest + NS_PER_TICK, change

    def check_times(self, share=0.01):
        """Each context's time is right within `share` of it, or within what its dates promise.

        The errors of many short stretches need not cancel, so each of their edges counts.
        """
        expected, found, slack = (collections.Counter() for _ in range(3))
        for cpu in self.cpus:
            for sums, stretches in (expected, self.expected(cpu)), (found, self.found(cpu)):
                for context, time in stretches:
                    sums[context] += time
        for span in self.spans:
            if span["where"] != "unknown":
                slack[context_of(span)] += 2 * (ESTIMATED_NS if span["estimated"] else EXACT_NS)
        wrong = {context: (time, found[context]) for context, time in expected.items()
                 if abs(found[context] - time) > max(share * time, slack[context], 2 * EXACT_NS)}
        assert expected
        assert wrong == {}

    def check_no_false_context(self, slack_ns):
        """Away from its edges, each attributed span lies within one true span of its context."""
        for cpu in self.cpus:
            spans = self.spans_of(cpu)
            zero = spans[0]["end"] - self.traced(cpu)[0] * NS_PER_TICK
            truth = collections.defaultdict(list)
            for context, group in itertools.groupby(self.true_spans(cpu), key=lambda s: s[0]):
                group = list(group)
                truth[context].append((zero + group[0][1] * NS_PER_TICK - slack_ns,
                                       zero + group[-1][2] * NS_PER_TICK + slack_ns))
            for span in spans:
                if span["where"] != "unknown":
                    stretches = truth[context_of(span)]
                    nth = bisect.bisect(stretches, (span["start"], float("inf"))) - 1
                    assert nth >= 0 and span["end"] <= stretches[nth][1], span
