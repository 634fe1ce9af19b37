# SPDX-License-Identifier: MIT
"""Reads `export --format folded` as flame graph tools do."""
from harness import ptwho


def folded(*arguments, **options):
    """Each stack's weight."""
    text = ptwho("export", "--format", "folded", "-o", "-", *arguments, **options).stdout
    lines = [line.rpartition(" ") for line in text.splitlines()]
    weights = {stack: int(weight) for stack, _, weight in lines}
    assert len(weights) == len(lines)
    return weights


def stacks_of(weights, owner):
    """Those under one first frame, without it."""
    return {stack.removeprefix(f"{owner};"): weight for stack, weight in weights.items()
            if stack.startswith(f"{owner};")}
