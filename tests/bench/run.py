# SPDX-License-Identifier: MIT
"""Runs the benchmarks and prints each result beside its target. Start it with `make bench`."""
import argparse
import importlib
import itertools
import subprocess
import sys
import tempfile
from fnmatch import fnmatch
from pathlib import Path

from bench.measure import Bench, Skip
from harness import BUILD


def all_cases():
    return [case for path in sorted(Path(__file__).parent.glob("*_cases.py"))
            for case in importlib.import_module(f"bench.{path.stem}").CASES]


def positive(text):
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def outcome(case, bench):
    """One of measured, met, missed, skipped and failed, and the rest of the case's line."""
    try:
        result = case.run(bench)
    except Skip as reason:
        return "skipped", f"skipped: {reason}"
    except subprocess.CalledProcessError as error:
        return "failed", f"FAILED: {(error.stderr or str(error)).strip()}"
    if case.target is None:
        verdict, target = "measured", ""
    else:
        met = result.value <= case.target if case.lower_is_better else result.value >= case.target
        verdict = "met" if met else "missed"
        target = f"{'<=' if case.lower_is_better else '>='} {case.target:<4g} "
        target += "met" if met else "MISSED"
    return verdict, f"{result.value:7.2f} {case.unit:<9} {target:<15} {result.detail}"


def main():
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'report/*'")
    parser.add_argument("--mib", type=positive, default=256, help="the size of each input")
    parser.add_argument("--rounds", type=positive, default=3, help="of which the best counts")
    args = parser.parse_args()

    known = all_cases()
    for pattern in args.patterns:
        if not any(fnmatch(case.name, pattern) for case in known):
            parser.error(f"no case matches {pattern}; there are: "
                         + " ".join(case.name for case in known))
    cases = [case for case in known if any(fnmatch(case.name, each) for each in args.patterns)]

    width = max(len(case.name) for case in cases)
    print(f"{args.mib} MiB an input, CPU time, best of {args.rounds}")
    print(f"{'CASE':<{width}}  {'RESULT':>7} {'':<9} TARGET")
    verdicts = []
    for _, group in itertools.groupby(cases, lambda case: case.input):
        with tempfile.TemporaryDirectory(prefix="bench-", dir=BUILD) as folder:
            bench = Bench(Path(folder), args.mib << 20, args.rounds)
            for case in group:
                verdict, line = outcome(case, bench)
                verdicts.append(verdict)
                print(f"{case.name:<{width}}  {line}".rstrip(), flush=True)
    print(", ".join(f"{verdicts.count(each)} {each}"
                    for each in ("met", "missed", "skipped", "failed")))
    return "failed" in verdicts


if __name__ == "__main__":
    sys.exit(main())
