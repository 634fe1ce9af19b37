# SPDX-License-Identifier: MIT
"""report --html, in headless Chromium."""
import collections
import json
import random
import re
import struct

import pytest

import made
from harness import ptwho, ptwho_json
from made import RING_FULL, Recorder, Thread
from viewers.browser import Browser

MS = 10**6
WEB, DB = Thread(30, "web", 0x30000), Thread(40, "</script><b>x", 0x40000)
ODD = Thread(20, "<!--\"&lt;\\\udcff", 0x20000)
ODD_NAME = "<!--\"&lt;\\\\xff (pid 20)"
HOST = "</title><img src=a>"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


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
    """The place in a CPU's row that is `part` of the way across the view."""
    box = browser.value("timeline.getBoundingClientRect().toJSON()")
    return box["x"] + 64 + part * (box["width"] - 64), box["y"] + 22 + 56 * row + 6


def tip_at(browser, row, part):
    browser.mouse("mouseMoved", *point(browser, row, part))
    return browser.value("tip.hidden ? null : tip.innerText")


def colour_at(browser, row, part):
    return tuple(browser.value(
        f"[...pen.getImageData(64 + {part} * (timeline.width - 64), 28 + 56 * {row}, 1, 1).data]"))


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
    assert tip_at(browser, 1, 0.1).startswith(ODD_NAME + "\n50.00 ms on CPU 1")


def test_each_vm_has_its_colour_and_a_gap_is_named(browser, capture, tmp_path):
    show(browser, tmp_path, capture)
    swatches = browser.value("[...legend.querySelectorAll('.swatch')].map(s => s.style.background)")
    db, web, host, _ = (tuple(map(int, re.findall(r"\d+", text))) + (255,) for text in swatches)
    assert len({db, web, host}) == 3
    assert [colour_at(browser, 0, part) for part in (0.01, 0.39, 0.41, 0.99)] == [web, web, db, db]
    assert colour_at(browser, 1, 0.45) == host != colour_at(browser, 1, 0.55)
    assert tip_at(browser, 1, 0.55).startswith("unattributed \u203a ring_full\n20.00 ms")


def test_the_wheel_zooms_a_drag_moves_and_a_button_shows_all(browser, capture, tmp_path):
    show(browser, tmp_path, capture)
    browser.mouse("mouseWheel", *point(browser, 0, 0.5), deltaX=0, deltaY=-480)
    assert browser.value("range.textContent") == "37.5 ms to 62.5 ms"
    assert DB.comm in tip_at(browser, 0, 0.2)

    browser.mouse("mousePressed", *point(browser, 0, 0.25), button="left", clickCount=1)
    browser.mouse("mouseMoved", *point(browser, 0, 0.75), button="left")
    browser.mouse("mouseReleased", *point(browser, 0, 0.75), button="left")
    assert browser.value("range.textContent") == "25.0 ms to 50.0 ms"
    assert "VM web" in tip_at(browser, 0, 0.2)

    browser.value("document.querySelector('button[value=\"0\"]').click()")
    assert browser.value("range.textContent") == "0 ns to 100 ms"
    assert browser.errors == []


def test_a_selection_keeps_the_recordings_times(browser, capture, tmp_path):
    show(browser, tmp_path, capture, "--vm", "30", "--from", "20ms", "--to", "60ms")
    assert browser.value("range.textContent") == "20.0 ms to 60.0 ms"
    assert "VM web" in tip_at(browser, 0, 0.25) and tip_at(browser, 0, 0.75) is None


def test_an_empty_selection_still_gives_a_page(browser, capture, tmp_path):
    show(browser, tmp_path, capture, "--cpus", "9")
    assert table(browser, "totals") == []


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
