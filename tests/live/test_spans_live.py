# SPDX-License-Identifier: MIT
"""ptwho/span.h on a running host."""
import spans
from rig import rig
from spans import only

MS = 10**6

# The reader ends by itself, 600 ms after its start. The VM runs until then.
LIVE = f"""
modprobe ptwho
vmm --duration 0 --pin 1 >/dev/null &
print_spans spans=1 by=3 totals_period={100 * MS} to_base=1 to={600 * MS} >out/lines
kill $!
"""


def test_live_spans_and_totals(tmp_path):
    lines = rig.run(LIVE, tmp_path, programs=[spans.build(tmp_path)]).json_lines("lines")
    assert lines[-1]["result"] == 0

    reached = {}
    for span in only("span", lines):
        assert span["start"] == reached.get(span["cpu"], span["start"])
        reached[span["cpu"]] = span["end"]
    first = min(span["start"] for span in only("span", lines))
    assert reached == {0: first + 600 * MS, 1: first + 600 * MS}
    assert "print_spans" in {span["comm"] for span in only("span", lines)}

    periods = only("totals", lines)
    assert len(periods) > 1
    spans.check_periods(periods)
    guest = [span for span in map(spans.as_in_json, only("span", lines))
             if span["where"] == "guest"]
    assert {span["cpu"] for span in guest} == {1} and all(span["vm_pid"] for span in guest)
    assert sum(span["end"] - span["start"] for span in guest) == sum(
        row["time"] for totals in periods for row in map(spans.as_in_json, totals["rows"])
        if row["where"] == "guest")
