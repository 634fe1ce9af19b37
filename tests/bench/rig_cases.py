# SPDX-License-Identifier: MIT
"""What tracing adds on the traced CPU, in simulated instructions. It says nothing of hardware."""
import functools

from bench.measure import Case, Result, Skip
from rig import rig, truth

TICK = truth.TSC_HZ // 100

# The recorders run on CPU 0 and the workload on CPU 1. An empty kallsyms makes perf start sooner.
SCRIPT = """
set -e
modprobe ptwho
taskset 2 costs
taskset 1 ptwho record -o /tmp/trace.ptwho -- taskset 2 costs
taskset 1 ptwho record -o /tmp/trace.ptwho --providers no-exits -- taskset 2 costs
mount --bind /dev/null /proc/kallsyms
taskset 1 perf record -q -B -N -a -e intel_pt/branch=0/ -o /tmp/perf.data -- taskset 2 costs
"""


@functools.cache
def measure(bench):
    if bench.size < 16 << 20:
        raise Skip("the rig is left out of runs under 16 MiB")
    costs = truth.parse(rig.run(SCRIPT, bench.folder, programs=["perf"]).stdout, "cost")
    for cost in costs:
        cost.tick = TICK * (1 - cost.loops / costs[0].loops)
        cost.exit = cost.exit_ns * truth.TSC_HZ / 1e9
    return costs


def added(name, what, with_exits=True, target=None):
    def run(bench):
        plain, default, no_exits, perf = (getattr(cost, what) for cost in measure(bench))
        return Result((default if with_exits else no_exits) - plain,
                      f"perf adds {perf - plain:.0f}" + f", to {plain:.0f}" * bool(plain))
    return Case(f"rig/{name}", run, target, unit="instr.", lower_is_better=True, input="rig")


CASES = [added("tick", "tick"), added("switch", "switch"), added("exit", "exit", target=500),
         added("bare-exit", "exit", with_exits=False)]
