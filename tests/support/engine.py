# SPDX-License-Identifier: MIT
"""The calls and stacks that the rig's program `engine` has by its source."""
import collections

ROUNDS = 3
MARKS = {"main;" + stack + ";mark" for stack in (
    "dive;dive;dive;dive",
    "with_cleanups;clean;clean;clean", "with_cleanups;clean", "with_cleanups",
    "relay;relay;relay", "relay",
    "namesake", "namesake;seldom", "with_namesake;namesake;rarely",
    "Widget::Widget();seldom")}
CALLS = {name: count * ROUNDS for name, count in {
    "dive": 6, "clean": 5, "relay": 5, "fail": 2, "with_cleanups": 1, "with_namesake": 1,
    "namesake": 2, "seldom": 2, "rarely": 1, "Widget::Widget()": 1, "mark": len(MARKS)}.items()}


def marks(stacks):
    """The stacks that end in mark(), from main() on."""
    return {"main;" + stack.rpartition(";main;")[2] for stack in stacks if stack.endswith(";mark")}


def calls(rows, names):
    counts = collections.Counter()
    for row in rows:
        if row["comm"] == "engine" and row["function"] in names:
            counts[row["function"]] += row["calls"]
    return counts
