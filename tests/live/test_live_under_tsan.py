# SPDX-License-Identifier: MIT
"""The collector under TSan, draining the module's rings and the sideband while it has clients."""
import pytest

from collecting import read_metrics
from harness import BUILD, ptwho_json
from rig import rig

# The VM outlives the collector, which reads its name from /proc and is slow under TSan.
SCRIPT = """
set -e
modprobe ptwho
mkdir -p /run/ptwho
mkfifo ready
vmm -name guest=web01 --vcpus 2 --duration 0 --halt 30000 --slice 100 --ready ready >/dev/null &
read -r _ <ready
TSAN_OPTIONS=halt_on_error=1 $program collect --set capture.directory=/work/out/captures \\
    --set capture.keep-free=0 --set recorder.directory=/work/snapshots \\
    --set metrics.file=/work/out/ptwho.prom --set metrics.interval=1s &
collector=$!
until test -S /run/ptwho/socket; do kill -0 $collector; sleep 0.2; done
ptwho top -d 300ms -n 2 >out/top
ptwho snapshot
kill $collector
wait $collector

cat >work <<'END'
kill -USR1 $PPID
until grep -q 'the last' out/record.err; do kill -0 $PPID; sleep 0.2; done
END
TSAN_OPTIONS=halt_on_error=1 $program record --overwrite --trigger stall=100us --trigger after=0 \\
    -o out/flight -- sh -e work 2>out/record.err || { cat out/record.err; exit 1; }
"""


@pytest.mark.slow
def test_the_live_collector_has_no_data_race(tmp_path):
    program = (BUILD / "tsan/ptwho").resolve()
    if not program.exists():
        pytest.skip("needs `make tsan`")
    # TSan ends the collector with status 66 at its first report, which fails the script.
    result = rig.run(f"program='{program}'" + SCRIPT, tmp_path, copy=[program])
    report = ptwho_json("report", "--by", "vm", result.out / "captures")
    assert "web01" in [row["vm"] for row in report["rows"]]
    assert read_metrics(result.out / "ptwho.prom")["traced_seconds_total"] > 0
