# SPDX-License-Identifier: MIT
"""Real JIT compilers: Node.js, with a perf map and with a jitdump file, and LuaJIT."""
import re
from pathlib import Path

import pytest

from folded import folded
from harness import ptwho_json
from rig import rig

pytestmark = pytest.mark.slow

# Debian keeps some of the built-in modules in files.
MODULES = [str(path) for path in Path("/usr/share").glob("nodejs")]
LAPS = 50
# The functions are compiled before the recording, which then sees the last run and the exit.
PROGRAM = f"""
const fs = require("fs");
function innerWork(n) {{ let sum = 0; for (let i = 0; i < n; i++) sum += i & 3; return sum; }}
function outerWork(laps) {{ let sum = 0; while (laps--) sum += innerWork(20); return sum; }}
for (let i = 0; i < 3000; i++) outerWork(10);
fs.writeFileSync("/tmp/ready", "\\n");
fs.readFileSync("/tmp/go");
outerWork({LAPS});
fs.writeFileSync("/tmp/ready", "\\n");
fs.readFileSync("/tmp/go");
"""
SCRIPT = """
set -e
modprobe ptwho
mkfifo /tmp/ready /tmp/go
record() {
    taskset 2 node $2 --no-turbo-inlining --no-concurrent-recompilation program.js &
    read line </tmp/ready
    taskset 1 ptwho record --mode branches --user-only --cpus 1 -o out/$1.ptwho -- \\
        sh -c "echo >/tmp/go; read line </tmp/ready; $3"
}
record map --perf-basic-prof ''
echo >/tmp/go
wait
finish='echo >/tmp/go; while pidof node >/dev/null; do usleep 20000; done'
record ended --perf-basic-prof "$finish"
record dump --perf-prof "$finish"
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return rig.run(SCRIPT, tmp_path_factory.mktemp("node"), files={"program.js": PROGRAM.encode()},
                   programs=["node"], copy=MODULES, timeout=1200)


@pytest.mark.parametrize("name", ["map", "ended", "dump"])
def test_nodes_compiled_functions_have_their_names_and_calls(run, name):
    capture = run.out / f"{name}.ptwho"
    rows = ptwho_json("report", "--by", "function", "--comm", "node", capture)["rows"]
    calls = {function: sum(row["calls"] for row in rows
                           if row["file"] == "[jit]" and f"*{function} " in row["function"])
             for function in ("outerWork", "innerWork")}
    assert calls == {"outerWork": 1, "innerWork": LAPS}
    assert any(re.search(r"\*outerWork [^;]*;[^;]*\*innerWork [^;]*$", stack)
               for stack in folded("--comm", "node", capture))


# Debian's LuaJIT is built without its own perf map. It compiles loops, and calls them traces.
# The branch in the second loop makes it patch that loop's code, to jump to a third trace.
LUA = """
local util = require("jit.util")
local map = io.open("/tmp/perf-" .. io.open("/proc/self/stat"):read("*n") .. ".map", "w")
jit.attach(function(what, trace)
    if what == "stop" then
        local code, address = util.tracemc(trace)
        map:write(string.format("%x %x trace %d\\n", address, #code, trace))
        map:flush()
    end
end, "trace")
local sum = 0
for i = 1, 10000 do sum = sum + i end
for i = 1, 10000 do if i > 5000 then sum = sum + 2 else sum = sum - 1 end end
"""


def test_luajits_traces_have_their_names_while_it_patches_them(tmp_path):
    capture = rig.run("modprobe ptwho; ptwho record --mode branches --user-only -o out/lua.ptwho "
                      "-- luajit program.lua", tmp_path, files={"program.lua": LUA.encode()},
                      programs=["luajit"]).out / "lua.ptwho"
    report = ptwho_json("report", "--by", "function", "--strict", "--comm", "luajit", capture)
    traces = {row["function"]: row["instructions"] for row in report["rows"]
              if row["file"] == "[jit]"}
    # Each runs for thousands of laps, with an addition, a count and a branch in each.
    assert all(traces[f"trace {number}"] > 3 * 4000 for number in (1, 2, 3)), traces
