# SPDX-License-Identifier: MIT
"""Holds a capture's timeline against the simulator's own log of what ran."""
import bisect
import collections
import itertools

from harness import ptwho_json, ptwho_lines
from rig.truth import TSC_HZ

NS_PER_TICK = 1e9 / TSC_HZ
PTI_USER_HALF = 0x1000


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

    def check_times(self, share=0.01, ns=0):
        """Each context's time is right within `share` of it, or within `ns`."""
        expected, found = collections.Counter(), collections.Counter()
        for cpu in self.cpus:
            for sums, stretches in (expected, self.expected(cpu)), (found, self.found(cpu)):
                for context, time in stretches:
                    sums[context] += time
        wrong = {context: (time, found[context]) for context, time in expected.items()
                 if abs(found[context] - time) > max(share * time, ns)}
        assert expected and not wrong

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
