# SPDX-License-Identifier: MIT
"""Reads the model's log of what really ran: `result.truth`.

Times are host TSC ticks. docs/rig-model.md lists the lines.
"""
from collections import Counter
from types import SimpleNamespace
from typing import NamedTuple, Optional

TSC_HZ = 200_000_000


class Context(NamedTuple):
    """As `ptwho timeline` has it: `where` is host or guest, and the host has no `vmcs`."""
    where: str
    vmcs: Optional[int]
    cr3: int


class Span(NamedTuple):
    context: Context
    start: int
    end: int

    @property
    def nr(self):
        return self.context.where == "guest"

    @property
    def vmcs(self):
        return self.context.vmcs or 0

    @property
    def cr3(self):
        return self.context.cr3


def _value(text):
    try:
        return int(text, 0)
    except ValueError:
        return text


def parse(text, kind=None):
    """The lines `KIND key=value ...`, of the log or of a workload's output, as objects."""
    lines = (line.split() for line in text.splitlines())
    return [SimpleNamespace(kind=words[0], **{key: _value(value) for key, _, value in
                                              (word.partition("=") for word in words[1:])})
            for words in lines if words and kind in (None, words[0])]


class Truth:
    def __init__(self, text):
        self.lines = parse(text)

    def events(self, *kinds, cpu=None):
        return [line for line in self.lines if line.kind in kinds and cpu in (None, line.cpu)]

    def mark(self, value):
        """When `ptmodel mark VALUE` ran."""
        (tsc,) = (line.tsc for line in self.events("mark") if line.value == value)
        return tsc

    def spans(self, cpu, start=0, end=2**64):
        """Who held the CPU between two times, in order. A span may have no length."""
        changes = self.events("context", "end", cpu=cpu)
        return [Span(Context("guest" if line.nr else "host", line.vmcs or None, line.cr3),
                     max(line.tsc, start), min(after.tsc, end))
                for line, after in zip(changes, changes[1:])
                if line.tsc <= end and after.tsc >= start]

    def times(self, cpu, start=0, end=2**64):
        """The ticks of each context."""
        total = Counter()
        for span in self.spans(cpu, start, end):
            total[span.context] += span.end - span.start
        return total

    def traced(self, cpu):
        """Each (start, end) in which TraceEn was set, with packets flowing or not."""
        changes = self.events("on", "off", "end", cpu=cpu)
        return [(line.tsc, after.tsc) for line, after in zip(changes, changes[1:])
                if line.kind == "on"]
