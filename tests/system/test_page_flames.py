# SPDX-License-Identifier: MIT
"""The flame graph of report --html, in headless Chromium."""
import collections
import struct

import pytest

import made
import made_flow
from folded import folded
from harness import ROOT, ptwho, ptwho_json
from made_flow import LOADED, ip_packet

ODD = '</script><img src=a>"\\&'
BOXES = """[...flames.children].map(box => {
    const { x, y, width } = box.getBoundingClientRect(), names = [];
    for (let frame = box.frame; frame.caller; frame = frame.caller) names.unshift(frame.name);
    return [names.join(";"), { x, y, width, text: box.textContent, kind: box.className }] })"""


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return made_flow.Program(tmp_path_factory.mktemp("bin") / "program")


@pytest.fixture(scope="module")
def capture(program):
    binary = program.binary(lambda name: (ODD if name == "thunk" else name).encode())
    return made.pack(made_flow.capture(program, binary=binary))


def show(browser, folder, data, *options):
    page = folder / "page.html"
    ptwho("report", "--html", page, *options, "-", stdin=data)
    browser.open(page, height=1400)
    assert (browser.requests, browser.errors) == ([page.as_uri()], [])
    return page


def boxes(browser):
    return dict(browser.value(BOXES))


def click(browser, box):
    for kind in "mouseMoved", "mousePressed", "mouseReleased":
        browser.mouse(kind, box["x"] + box["width"] / 2, box["y"] + 9, button="left", clickCount=1)


def test_the_boxes_are_the_folded_stacks(browser, capture, tmp_path):
    show(browser, tmp_path, capture)
    totals = collections.Counter()
    for stack, weight in folded("-", stdin=capture).items():
        names = stack.split(";")
        for depth in range(len(names) + 1):
            totals[";".join(names[:depth])] += weight
    drawn = boxes(browser)
    pixels = drawn[""]["width"] / totals[""]
    assert {stack: box["width"] for stack, box in drawn.items()} == pytest.approx(
        {stack: total * pixels for stack, total in totals.items()}, abs=0.1)
    for stack, box in drawn.items():
        caller = drawn[stack.rpartition(";")[0]]
        assert not stack or (box["y"] > caller["y"] and caller["x"] <= box["x"] and
                             box["x"] + box["width"] <= caller["x"] + caller["width"] + 0.1)
    main = "job;[incomplete];main"
    assert drawn[f"{main};outer"]["x"] == pytest.approx(
        drawn[f"{main};leaf"]["x"] + drawn[f"{main};leaf"]["width"], abs=0.1)
    assert [drawn[stack]["kind"] for stack in ("job", "job;[incomplete]", main)] == [
        "owner", "unknown", "user"]
    assert drawn[f"{main};outer;{ODD}"]["text"] == ODD
    assert browser.value("document.querySelectorAll('img').length") == 0


def test_zoom_and_search(browser, capture, tmp_path):
    show(browser, tmp_path, capture)
    whole, outer = boxes(browser), "job;[incomplete];main;outer"
    click(browser, whole[outer])
    zoomed = boxes(browser)
    assert zoomed[outer]["width"] == whole[""]["width"]
    assert "job;[incomplete];main;leaf" not in zoomed and f"{outer};leaf" in zoomed
    click(browser, zoomed[""])
    assert boxes(browser) == whole

    browser.value("search.focus()")
    browser.call("Input.insertText", text="LEAF")
    assert {stack for stack, box in boxes(browser).items() if box["kind"] == "match"} == {
        stack for stack in whole if stack.endswith(";leaf")}
    leaf, = (row for row in ptwho_json("report", "--by", "function", "-", stdin=capture)["rows"]
             if row["function"] == "leaf")
    assert browser.value("found.textContent").startswith(f"Found in {leaf['total'] / 1000:.2f} us")


def test_no_graph_without_calls(capture, tmp_path):
    for options, data in ((["--no-calls"], capture), (["--comm", "nobody"], capture),
                          ([], (ROOT / "tests/data/format-1.ptwho").read_bytes())):
        text = ptwho("report", "--html", "-", *options, "-", stdin=data).stdout
        assert "<h2>Totals</h2>" in text and "Flame graph" not in text


@pytest.mark.parametrize("count, tail", [(40_000, b""), (4000, b"<" * 1000)],
                         ids=["many frames", "long names"])
def test_a_large_graph_keeps_its_longest_frames(browser, tmp_path, count, tail):
    """A program of `count` functions that each jump to the next. The last one takes longest."""
    names, symbols = bytearray(b"/bin/program\0"), b""
    for number in range(count):
        symbols += struct.pack("<III", 2 * number, 2, len(names))
        names += b"f%d" % number + tail + b"\0"
    binary = (struct.pack("<QQQIII20sIIII", 0, 0, 1, 0, 0, 0, b"", 0, count, len(names),
                          2 * count) + symbols + names + b"\xff\xe0" * count)
    host = made_flow.start(made_flow.JOB)
    host.add(made_flow.IMAGE, 1, struct.pack("<QQQQQQIIiII20s", 0,
                                             made_flow.space_id(made_flow.JOB), LOADED, 2 * count,
                                             0, 1, 0, 0, 0, 0, 0, b"") + b"/bin/program\0")
    host.put(100, b"\x99\x01" + ip_packet(0x11, LOADED))
    for number in range(1, count):
        host.put(100 + 100 * number, ip_packet(0x0d, LOADED + 2 * number))
    end = 200 * count
    host.put(end, b"\x01")
    host.tick(end + 100, kind=made.STOP)
    for at in range(0, len(binary), 1 << 18):
        host.add(made_flow.CODE, end + 100,
                 struct.pack("<QQ", len(binary), at) + binary[at:at + (1 << 18)])
    host.add(made.END, end + 100)

    page = show(browser, tmp_path, made.pack(host.records))
    assert page.stat().st_size < 3 * 10**6
    assert "or less are left out" in browser.value("document.body.innerText")
    drawn = boxes(browser)
    last, = (box for stack, box in drawn.items()
             if stack.rpartition(";")[2].startswith(f"f{count - 1}"))
    assert last["width"] == pytest.approx(drawn[""]["width"] / 2, rel=0.01)
