# SPDX-License-Identifier: MIT
"""The calls and stacks that the rig's program `engine` has by its source."""
import collections

ROUNDS, LAPS = 3, 20
THROWN = ("dive;dive;dive;dive",
          "with_cleanups;clean;clean;clean", "with_cleanups;clean", "with_cleanups",
          "relay;relay;relay", "relay",
          "namesake", "namesake;seldom", "with_namesake;namesake;rarely",
          "Widget::Widget();seldom")
CALLS_IN_A_ROUND = {"dive": 6, "clean": 5, "relay": 5, "fail": 2, "with_cleanups": 1,
                    "with_namesake": 1, "namesake": 2, "seldom": 2, "rarely": 1,
                    "Widget::Widget()": 1, "mark": len(THROWN)}
# Who enters generated code, and the name under which that code is listed.
DUMPED = [("with_jitdump", "dumped")]
GENERATED = DUMPED + [("with_other_jits;with_reuse", "first"),
                      ("with_other_jits;with_reuse", "second"),
                      ("with_other_jits;with_sealing", "sealed"),
                      ("with_other_jits;with_perf_map", "mapped"),
                      ("with_other_jits;with_unmapping", None),
                      ("with_other_jits;with_unmapping", None),
                      ("with_other_jits;with_decommit", "decommitted"),
                      ("with_other_jits;with_unsealing", None)]


def true_marks(generated=GENERATED):
    stacks = set(THROWN)
    for caller, name in generated:
        frames = f"{name} outer;{name} inner" if name else "[anonymous];[anonymous]"
        stacks |= {f"{caller};enter;{frames}", f"{caller};enter;afterwards"}
    return {f"main;{stack};mark" for stack in stacks}


def true_calls(generated=GENERATED):
    counts = collections.Counter({name: count * ROUNDS for name, count in CALLS_IN_A_ROUND.items()})
    for _, name in generated:
        counts.update({"enter": 1, "afterwards": LAPS, "mark": 2 * LAPS})
        counts.update({f"{name} outer": 1, f"{name} inner": LAPS} if name else
                      {"[anonymous]": 1 + LAPS})
    return counts


def marks(stacks):
    """The stacks that end in mark(), from main() on if they have it."""
    return {stack[stack.rfind(";main;") + 1:] for stack in stacks if stack.endswith(";mark")}


def calls(rows, comm="engine"):
    counts, names = collections.Counter(), true_calls()
    for row in rows:
        if row["comm"] == comm and row["function"] in names:
            counts[row["function"]] += row["calls"]
    return counts
