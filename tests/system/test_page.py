# SPDX-License-Identifier: MIT
"""report --html, in headless Chromium."""
import collections
import json
import random
import re
import struct
import subprocess

import pytest

import made
from harness import BUILD, ptwho, ptwho_json
from made import RING_FULL, Recorder, Thread
from made_stalls import stalling_capture

MS = 10**6
WEB, DB = Thread(30, "web", 0x30000), Thread(40, "</script><b>x", 0x40000)
ODD = Thread(20, "<!--\"&lt;\\\udcff", 0x20000)
ODD_NAME = "<!--\"&lt;\\\\xff (pid 20)"
HOST = "</title><img src=a>"
CPU_0, CPU_1 = -2, -1  # rows


@pytest.fixture(scope="module")
def capture():
    """CPU 0 runs one VM for 40 ms and then another. CPU 1 loses from 50 to 70 ms."""
    host = Recorder(name=HOST)
    host.start(WEB, cpu=0)
    host.start(ODD, cpu=1)
    host.vcpu(1, 0x77000, WEB)
    host.vcpu(1, 0x88000, DB)
    host.enter(10, 0x77000, 0x1000)
    host.load(40 * MS - 10, WEB.root)
    host.run(40 * MS, DB)
    host.enter(40 * MS + 10, 0x88000, 0x1000)
    host.put(50 * MS, b"", cpu=1)
    host.tick(70 * MS, cpu=1, gap=RING_FULL)
    return host.finish(100 * MS)


def show(browser, folder, data, *options):
    page = folder / "page.html"
    ptwho("report", "--html", page, *options, "-", stdin=data)
    browser.open(page)
    assert (browser.requests, browser.errors) == ([page.as_uri()], [])
    return page


def point(browser, row, part):
    """The place in a row that is `part` of the way across the view. vCPUs' rows come first."""
    return browser.value(f"""{{
        const box = timeline.getBoundingClientRect();
        [box.x + GUTTER + {part} * (box.width - GUTTER), box.y + rows.at({row}).top + 4] }}""")


def tip_at(browser, row, part):
    browser.mouse("mouseMoved", *point(browser, row, part))
    return browser.value("tip.hidden ? null : tip.innerText")


def colour_at(browser, row, part):
    return tuple(browser.value(f"""[...pen.getImageData(
        GUTTER + {part} * (timeline.width - GUTTER), rows.at({row}).top + 4, 1, 1).data]"""))


def legend(browser):
    return {name: tuple(map(int, re.findall(r"\d+", colour))) + (255,)
            for name, colour in browser.value("""[...legend.children].map(
                entry => [entry.textContent, entry.firstChild.style.background])""")}


def shown_range(browser, data, *options):
    """In ms, as the report finds it when it is given the page's own words."""
    words = browser.value("range.textContent").split()
    report = ptwho_json("report", *words, *options, "-", stdin=data)
    return tuple((report[key] - 10**9) / MS for key in ("start", "end"))


def table(browser, name):
    return browser.value(f"[...document.querySelectorAll('#{name} tbody tr')].map(row => "
                         "[row.cells[0].textContent, Number(row.cells[1].dataset.time)])")


def test_totals_and_loss_equal_the_report_and_names_stay_text(browser, capture, tmp_path):
    show(browser, tmp_path, capture)
    times = {row["vm_pid"]: row["time"] + row["host_time"]
             for row in ptwho_json("report", "--by", "vm", "-", stdin=capture)["rows"] if row["vm"]}
    totals = table(browser, "totals")
    assert [f"VM {DB.comm}-40 (pid 40)", times[40]] == totals[0]
    assert ["VM web-30 (pid 30)", times[30]] in totals and [ODD_NAME, 80 * MS] in totals
    assert table(browser, "losses") == [["ring_full", 20 * MS]]
    assert browser.value("document.title") == f"ptwho {HOST}"
    assert browser.value("document.querySelectorAll('b, img').length") == 0
    assert tip_at(browser, CPU_1, 0.1).startswith(ODD_NAME + "\n50.00 ms on CPU 1")


def test_each_vm_has_its_colour_and_a_gap_is_named(browser, capture, tmp_path):
    show(browser, tmp_path, capture)
    db, web, host, *_ = legend(browser).values()
    assert len({db, web, host}) == 3
    assert [colour_at(browser, CPU_0, part) for part in (0.01, 0.39, 0.41, 0.99)] == [
        web, web, db, db]
    assert colour_at(browser, CPU_1, 0.45) == host != colour_at(browser, CPU_1, 0.55)
    assert tip_at(browser, CPU_1, 0.55).startswith("unattributed \u203a ring_full\n20.00 ms")


def test_the_wheel_zooms_a_drag_moves_and_a_button_shows_all(browser, capture, tmp_path):
    show(browser, tmp_path, capture)
    browser.mouse("mouseWheel", *point(browser, CPU_0, 0.5), deltaX=0, deltaY=-480)
    assert shown_range(browser, capture) == pytest.approx((37.5, 62.5), abs=0.1)
    assert DB.comm in tip_at(browser, CPU_0, 0.2)

    browser.mouse("mousePressed", *point(browser, CPU_0, 0.25), button="left", clickCount=1)
    browser.mouse("mouseMoved", *point(browser, CPU_0, 0.75), button="left")
    browser.mouse("mouseReleased", *point(browser, CPU_0, 0.75), button="left")
    assert shown_range(browser, capture) == pytest.approx((25, 50), abs=0.1)
    assert "VM web" in tip_at(browser, CPU_0, 0.2)

    browser.value("document.querySelector('button[value=\"0\"]').click()")
    assert shown_range(browser, capture) == (0, 100)
    assert browser.errors == []


def test_a_selection_keeps_the_recordings_times(browser, capture, tmp_path):
    show(browser, tmp_path, capture, "--vm", "30", "--from", "20ms", "--to", "60ms")
    assert shown_range(browser, capture) == (20, 60)
    assert "VM web" in tip_at(browser, CPU_0, 0.25) and tip_at(browser, CPU_0, 0.75) is None


def test_an_empty_selection_still_gives_a_page(browser, capture, tmp_path):
    show(browser, tmp_path, capture, "--cpus", "9")
    assert table(browser, "totals") == []


def texts(browser, selector):
    return browser.value(f"[...document.querySelectorAll('{selector}')].map(e => e.textContent)")


def test_the_page_opens_with_the_worst_stalls(browser, tmp_path):
    data = stalling_capture()
    show(browser, tmp_path, data)
    assert texts(browser, "h2")[0] == "Worst stalls"
    assert texts(browser, ".sentence") == [
        "web01 vCPU 0 stalled for 30.00 ms while running nginx (pid 7) +idle+kernel: "
        "<b>backup (pid 50) held its CPU for 30.00 ms.",
        "web01 vCPU 0 stalled for 5.00 ms while running nginx (pid 7) +idle+kernel: "
        "its own thread (tid 30) ran on the host for 5.00 ms after the exit IO_INSTRUCTION."]
    assert texts(browser, ".parts")[0] == (
        "From the exit EXTERNAL_INTERRUPT, on CPU 0: 30.00 ms held by <b>backup (pid 50) "
        "\u00b7 20 ns in KVM or the VMM")
    assert texts(browser, "b") == []
    assert [ptwho_json("report", "--from", date, "-", stdin=data)["start"] - 10**9
            for date in texts(browser, "#stalls a")] == [10 * MS, 80 * MS]


def test_a_click_zooms_to_the_stall(browser, tmp_path):
    data = stalling_capture()
    show(browser, tmp_path, data)
    box = browser.value("document.querySelectorAll('.sentence')[1].getClientRects()[0].toJSON()")
    for kind in "mousePressed", "mouseReleased":
        browser.mouse(kind, box["x"] + 5, box["y"] + 5, button="left", clickCount=1)
    assert shown_range(browser, data) == (77.5, 87.5)
    assert "stalled for 5.00 ms" in tip_at(browser, 0, 0.5)
    assert "on the host (tid 30)" in tip_at(browser, CPU_0, 0.5) and browser.errors == []


def test_a_vcpu_has_a_lane_and_its_vmms_other_thread_has_none(browser, tmp_path):
    show(browser, tmp_path, stalling_capture())
    assert browser.value("rows.length") == 3
    colours = legend(browser)
    stalled, halted = colours["stalled"], colours["halted or idle"]
    running = colour_at(browser, 0, 0.05)
    assert len({running, stalled, halted}) == 3
    assert [colour_at(browser, 0, part) for part in (0.35, 0.45, 0.65, 0.75, 0.84, 0.95)] == [
        stalled, running, halted, running, stalled, running]
    assert "vCPU 0\nhalted for 20.00 ms" in tip_at(browser, 0, 0.65)
    assert tip_at(browser, CPU_1, 0.1).startswith("VM web01 (pid 30) \u203a worker (tid 33)\n")
    totals = dict(table(browser, "totals"))
    assert totals["VM web01 (pid 30)"] == pytest.approx(75 * MS, abs=100)
    assert totals["worker (tid 33)"] == 25 * MS


def test_a_window_inside_a_stall_shows_it(browser, tmp_path):
    show(browser, tmp_path, stalling_capture(), "--vm", "web01", "--cpus", 0, "--from", "20ms",
         "--to", "30ms")
    sentence, = texts(browser, ".sentence")
    assert "backup (pid 50) held its CPU" in sentence
    assert colour_at(browser, 0, 0.9) == legend(browser)["stalled"]


def axis(browser):
    return browser.value("""{
        const drawn = [];
        pen.fillText = (text, x, y) => y < AXIS && drawn.push(text);
        draw();
        drawn }""")


def test_the_axis_is_the_time_of_day(browser, tmp_path, monkeypatch):
    monkeypatch.setenv("TZ", "<-0330>3:30")
    show(browser, tmp_path, stalling_capture())
    assert axis(browser) == [f"02:43:20.0{tens}0" for tens in "02468"] + ["2026-02-25"]

    host = Recorder(date=(1_772_000_000 - 3 * 3600) * 10**9)
    host.start(WEB)
    show(browser, tmp_path, host.finish(3600 * 10**9))
    assert axis(browser)[:4] == ["23:50:00", "2026-02-25", "00:10:00", "00:20:00"]


def test_without_a_clock_the_range_is_in_ticks(browser, tmp_path):
    start = 2**55 + 1
    stream = made.psb(made.tsc(start), made.pip(0x1000)) + made.psb(made.tsc(start + 5000))
    show(browser, tmp_path, stream)
    assert browser.value("range.textContent") == f"--from {start} --to {start + 5000}"


def test_on_a_large_host_a_stalls_rows_come_to_the_top(browser, tmp_path):
    subprocess.run([BUILD / "tests/bench/simulate", tmp_path / "host", "cpus=13", "vms=13",
                    "vcpus=4", "ticks=8"], check=True, capture_output=True)
    data = (tmp_path / "host").read_bytes()
    show(browser, tmp_path, data)
    assert "Of 52 vCPUs, the 48 with the longest stalls" in browser.value("document.body.innerText")
    stalls = ptwho_json("report", "--by", "stall", "--limit", 30, "-", stdin=data)["rows"]
    assert browser.value("[...document.querySelectorAll('#stalls a')].map(a => a.title)") == [
        stall["date"] for stall in stalls]
    for nth in 0, 29:
        browser.value(f"document.querySelectorAll('#stalls li')[{nth}].click()")
        assert browser.value("[rows[0].lane.vm, rows[0].lane.vcpu, rows[1].cpu.number]") == [
            stalls[nth][key] for key in ("vm", "vcpu", "cpu")]


def timeline_of(page):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', page.read_text(),
                                re.S)[1])


def test_a_million_spans_keep_their_shares_and_their_one_gap(browser, tmp_path):
    turns = made.cyc(900) + made.pip(0x1000, guest=True) + made.cyc(100) + made.pip(0xa000)
    half = 250_000
    stream = b"".join(made.psb(made.tsc(10**9 + nth * (1000 * half + 7)), made.pip(0xa000),
                               made.vmcs(0x77000), made.cbr(made.RATIO)) + rest
                      for nth, rest in enumerate([turns * half + made.OVF, turns * half, b""]))
    options = "--nonturbo", made.RATIO, "--tsc-khz", 10**6
    page = show(browser, tmp_path, stream, *options)
    assert page.stat().st_size < 5 * 10**6 and "Downsampled" in page.read_text()

    data, drawn = timeline_of(page), collections.Counter()
    segments = data["cpus"][0]["segments"]
    for length, actor in zip(segments[::2], segments[1::2]):
        drawn[data["actors"][actor]["name"]] += length
    report = ptwho_json("report", *options, "-", stdin=stream)
    assert drawn == {"overflow": 7, **{f"CR3 {row['cr3']}": row["time"] for row in report["rows"]}}
    assert re.match(r"(89|90)\.\d% CR3 0xa000\n(9|10)\.\d% guest", tip_at(browser, 0, 0.3))


def test_thousands_of_vms_with_the_longest_names_stay_under_5_mb(browser, tmp_path):
    dice, host = random.Random(5), Recorder()
    host.start(WEB)
    for vm in range(1, 3001):
        host.add(0x505, 1, struct.pack("<QiI64s", vm, vm, 0, b"<" * 63))
        host.vcpu(2, vm << 12, Thread(vm, "x"))
    entries = [made.cyc(MS) + made.vmcs(vm << 12) + made.pip(0x1000, guest=True)
               for vm in range(1, 3001)]
    host.put(0, b"".join(dice.choices(entries, k=159_999)))
    page = show(browser, tmp_path, host.finish(160_000 * 10**6))
    assert page.stat().st_size < 5 * 10**6
    assert table(browser, "totals")[-1][0] == "other VMs"
    assert sum(timeline_of(page)["cpus"][0]["segments"][::2]) == 160_000 * 10**6
