# SPDX-License-Identifier: MIT
"""How packets become times. Each stream stands beside the spans that it must give."""
import csv

import pytest

from harness import ptwho, ptwho_json, ptwho_lines
from made import OVF, Recorder, Thread, cbr, cyc, mtc, pip, psb, tma, tsc, vmcs, wraps

A, B, C, VMCS = 0xa000, 0xb000, 0xc000, 0x77000


def spans(*packets, options=(), fields=("cr3", "start", "end")):
    lines = ptwho_lines("timeline", *options, "-", stdin=b"".join(packets))
    for line in lines:
        line["cr3"] = int(line["cr3"], 16) if line["cr3"] else line["cause"]
    return [tuple(line[field] for field in fields) for line in lines]


def test_cycles_are_calibrated_against_the_tsc():
    assert spans(psb(tsc(1000), pip(A)), cyc(100), pip(B), cyc(300), pip(C), cyc(100),
                 psb(tsc(2000), pip(C)), cyc(50), pip(A),
                 fields=("cr3", "start", "end", "estimated")) == [
        (A, 1000, 1200, False), (B, 1200, 1800, False), (C, 1800, 2100, False),
        (A, 2100, 2100, False)]


def test_a_cycle_is_shorter_at_a_higher_core_ratio():
    assert spans(psb(tsc(0), pip(A), cbr(10)), cyc(100), cbr(40), pip(B), cyc(400), pip(C),
                 cyc(800), psb(tsc(400), pip(C), cbr(40))) == [
        (A, 0, 100), (B, 100, 200), (C, 200, 400)]


def test_sleep_goes_to_the_context_that_slept():
    assert spans(psb(tsc(0), pip(A), cbr(10)), cyc(100), pip(B), cyc(10), tsc(50_000), cyc(10),
                 pip(A), options=["--nonturbo", 20]) == [
        (A, 0, 200), (B, 200, 50_020), (A, 50_020, 50_020)]


def test_bytes_give_estimates_where_nothing_else_does():
    assert spans(psb(tsc(0), pip(A)), bytes(66), pip(B), bytes(292), psb(tsc(4000), pip(B)),
                 fields=("cr3", "start", "end", "estimated")) == [
        (A, 0, 1000, True), (B, 1000, 4000, True)]


@pytest.mark.parametrize("freq, ctc, first", [(3, 0x7fd, 0x100), (9, 0xff00, 0x180)])
def test_mtcs_count_from_the_tma(freq, ctc, first):
    """In both, a counter wraps between the TMA and the MTC. One MTC is dropped."""
    edge = 10_000 - 7 + ((first << freq) - ctc) % 2**16 * 100
    assert spans(psb(tsc(10_000), tma(ctc, 7), pip(A)), mtc(first), pip(B), mtc(first + 1),
                 mtc(first + 3), pip(C),
                 options=["--mtc-freq", freq, "--tsc-art", "200:2"])[:2] == [
        (A, 10_000, edge), (B, edge, edge + (3 << freq) * 100)]


def test_mtcs_of_unknown_length_are_calibrated():
    assert spans(psb(tsc(0), tma(0), pip(A)), mtc(254), mtc(255), pip(B), mtc(0), mtc(1), mtc(2),
                 psb(tsc(800), tma(0), pip(B))) == [(A, 0, 200), (B, 200, 800)]


def test_a_guests_tsc_does_not_move_the_hosts_time():
    assert spans(psb(tsc(10**9), pip(A), vmcs(VMCS)), cyc(10), pip(B, True), cyc(10),
                 psb(tsc(5), pip(B, True), vmcs(VMCS)), cyc(10), tsc(2**50), pip(A), cyc(10),
                 psb(tsc(10**9 + 40), pip(A)), fields=("where", "vmcs", "end")) == [
        ("host", None, 10**9 + 10), ("guest", hex(VMCS), 10**9 + 30), ("host", None, 10**9 + 40)]


@pytest.mark.parametrize("offset, ratio", [(-10**9, 1), (2**60, 1.5), (12345, 0.25)])
@pytest.mark.parametrize("stale", [False, True])
def test_a_guests_tsc_is_converted_if_it_fits(offset, ratio, stale):
    """The guest sleeps, and only its own TSC says for how long."""
    host, qemu = Recorder(), Thread(9, "qemu", A)
    host.start(qemu)
    host.vcpu(1, VMCS, qemu, offset=offset + stale * 10**7, ratio=ratio)
    host.enter(100, VMCS, B)
    host.put(200, tsc(int((host.zero + 5000) * ratio) + offset))
    host.load(300, A)
    guest = ptwho_lines("timeline", "-", stdin=host.finish(9000))[1]
    assert guest["end"] - host.zero == (300 if stale else 5100)


def test_the_56_bits_of_the_tsc_may_wrap():
    assert spans(psb(tsc(2**56 - 50), pip(A)), cyc(1), pip(B), cyc(1), psb(tsc(50), pip(B))) == [
        (A, 2**56 - 50, 2**56), (B, 2**56, 2**56 + 50)]


def test_time_goes_on_across_a_step_back():
    part = psb(tsc(1000), pip(A)) + cyc(5) + pip(B) + cyc(5) + psb(tsc(1100), pip(B))
    assert spans(part, part) == [
        (A, 1000, 1050), (B, 1050, 1100), ("time_jump", 1100, 1100), (A, 1100, 1150),
        (B, 1150, 1200)]
    assert "wrapped ring dump" in ptwho("report", "--strict", "-", stdin=2 * part, status=1).stderr


@pytest.mark.parametrize("damage, cause", [(cyc(9) + OVF, "overflow"),
                                           (b"\x02\xff", "undecodable")])
def test_the_context_is_unknown_after_a_loss(damage, cause):
    assert spans(psb(tsc(0), pip(A), cbr(8)), cyc(100), damage, psb(tsc(900), pip(A)), cyc(100),
                 psb(tsc(1000), pip(A)), options=["--nonturbo", 8]) == [
        (A, 0, 100), (cause, 100, 900), (A, 900, 1000)]


def test_after_an_overflow_a_guest_has_no_vmcs_and_is_dated_backwards():
    assert spans(psb(tsc(0), pip(A), vmcs(VMCS), cbr(8)), OVF, cyc(10), pip(B, True), cyc(20),
                 pip(A), cyc(30), psb(tsc(1000), pip(A)), options=["--nonturbo", 8],
                 fields=("cr3", "vmcs", "end", "estimated"))[1:] == [
        ("overflow", None, 950, True), (B, None, 970, True), (A, None, 1000, True)]


def test_a_ring_dump_may_start_inside_a_packet_and_end_in_zeros():
    stream = pip(C)[3:] + psb(tsc(0), pip(A)) + cyc(9) + psb(tsc(90), pip(A)) + bytes(5000)
    assert spans(stream, fields=("cr3", "offset", "bytes", "end")) == [(A, 5, len(stream) - 5, 90)]


def test_pti_pairs_fold_only_on_request():
    stream = psb(tsc(0), pip(A)) + cyc(3) + pip(A + 0x1800) + cyc(1) + psb(tsc(40), pip(A + 0x1800))
    assert spans(stream) == [(A, 0, 30), (A + 0x1000, 30, 40)]
    row, = ptwho_json("report", "--pti", "-", stdin=stream)["rows"]
    assert (row["cr3"], row["time"], row["user_time"]) == (hex(A), 40, 10)


def test_the_cyc_in_a_starting_psb_does_not_hide_that_tracing_was_off():
    def start(time, root):
        return psb(cyc(157), tsc(time), pip(root), cbr(30))

    million = wraps(10**6)
    stream = (start(0, A) + million + psb(tsc(10**6), pip(A), cbr(30)) + million + pip(B) +
              million + start(3 * 10**9, B) + million + pip(C))
    assert spans(stream) == [(A, 0, 2 * 10**6), (B, 2 * 10**6, 3 * 10**6),
                             ("untraced", 3 * 10**6, 3 * 10**9), (B, 3 * 10**9, 3001 * 10**6),
                             (C, 3001 * 10**6, 3001 * 10**6)]


def test_a_break_is_found_before_any_rate_is_known():
    found = spans(psb(cyc(157), tsc(0), pip(A), cbr(32)), wraps(10**6),
                  psb(cyc(157), tsc(10**9), pip(A), cbr(32)), fields=("cr3", "end", "estimated"))
    assert found[:2] == [(A, 10**6, True), ("untraced", 10**9, True)]


@pytest.mark.parametrize("before_ovf", [cyc(5000), cyc(905), bytes(3) + cyc(905) + bytes(2)])
@pytest.mark.parametrize("filler", [b"", b"\x06" * 300])
def test_an_overflow_begins_at_the_packet_before_its_cyc(before_ovf, filler):
    """That CYC spans the loss, but may have wrapped."""
    assert spans(psb(tsc(0), cbr(20), pip(A)), cyc(1000), pip(B), filler, wraps(8190), filler,
                 before_ovf, OVF, cyc(100), pip(C), cyc(900), filler,
                 psb(tsc(15_190), cbr(20), pip(C)), options=["--nonturbo", 20]) == [
        (A, 0, 1000), (B, 1000, 9190), ("overflow", 9190, 14_290), (C, 14_290, 15_190)]


@pytest.mark.parametrize("after", [cyc(10) + tsc(9000), cyc(10) + OVF + tsc(9000)],
                         ids=["a sleep", "another overflow"])
def test_what_nothing_dates_after_an_overflow_gets_no_time(after):
    found = spans(psb(tsc(0), cbr(20), pip(A)), cyc(100), pip(B), cyc(5), OVF, cyc(50), pip(C),
                  cyc(50), pip(A), after, options=["--nonturbo", 20])
    assert sum(end - start for who, start, end in found if who == "overflow") == 8900


@pytest.mark.parametrize("broken", range(3))
def test_a_psb_whose_end_is_missing_swallows_no_pip(broken):
    def period(nth):
        header = psb(tsc(6000 * nth), cbr(20), pip(A))
        return (header[:-2] if nth == broken else header) + (
            cyc(1000) + pip(B) + cyc(2000) + pip(C) + cyc(3000))

    stream = b"".join(map(period, range(3))) + psb(tsc(18_000), pip(C))
    rows = ptwho_json("report", "--strict", "--nonturbo", 20, "-", stdin=stream)["rows"]
    assert {int(row["cr3"], 16): row["time"] for row in rows} == {A: 3000, B: 6000, C: 9000}


CUT = {"pip": pip(0x82028000), "vmcs": vmcs(VMCS), "tsc": tsc(1500), "mtc": mtc(1),
       "cyc": cyc(2**20), "tip": b"\xcd" + bytes(range(1, 9)), "mnt": b"\x02\xc3\x88" + bytes(8),
       "psb": psb()[:16]}


@pytest.mark.parametrize("kind", CUT)
@pytest.mark.parametrize("filler", [b"", b"\x06" * 200, b"\x06\x03" * 1500, wraps(4095 * 99)],
                         ids=["short", "branches", "dated branches", "wraps"])
def test_a_psb_that_cuts_a_packet_is_found(kind, filler):
    for kept in range(1, len(CUT[kind])):
        stream = (psb(tsc(0), pip(A)) + filler + CUT[kind][:kept] + psb(tsc(10**6), pip(B)) +
                  filler + cyc(10) + psb(tsc(10**6 + 5000), pip(B)))
        found = spans(stream)
        assert [who for who, _, _ in found] == [A, "undecodable", B]
        assert found[-1][1] == 10**6
        for options in [], ["--count"]:
            listing = ptwho("packets", *options, "--csv", "-", stdin=stream).stdout
            rows = [row for row in csv.DictReader(listing.splitlines()) if "psb" in row.values()]
            assert sum(int(row.get("count", 1)) for row in rows) == 3


@pytest.mark.parametrize("damage, cause", [(OVF, "overflow"), (b"\x02\xff", "undecodable"),
                                           (b"\x02\x83", "disabled")])
def test_a_loss_in_the_first_psb_counts(damage, cause):
    stream = psb(tsc(0), pip(A))[:-2] + damage + psb(tsc(900), pip(A)) + psb(tsc(999), pip(A))
    assert cause in ptwho_json("report", "--strict", "-", stdin=stream, status=1)["losses"]


def test_corrupt_tmas_point_to_the_option_that_mends_them():
    stream = (psb(tsc(0), pip(A)) + cyc(10) + pip(B, True) +
              psb(tsc(7), b"\x02\x73\1\1\1\1\0\5", pip(B, True)) + cyc(10) + psb(tsc(20), pip(B)))
    assert "--cpu-model 6/85/7" in ptwho("report", "-", stdin=stream).stderr
    assert not ptwho("report", "--strict", "--cpu-model", "6/85/7", "-", stdin=stream).stderr


def guest_period(time, root=A):
    return (psb(tsc(time), cbr(20), pip(root, True), vmcs(VMCS))
            + cyc(1000) + pip(B, True) + cyc(2000))


def test_one_guests_tscs_calibrate_its_cycles():
    stream = b"".join(guest_period(10**12 + 9000 * nth) for nth in range(3))
    assert ptwho_json("report", "-", stdin=stream)["total"] == 27_000


def test_a_stream_that_begins_in_a_guest_is_dated_back_from_the_hosts_first_tsc():
    assert spans(guest_period(5), pip(C), cyc(10), psb(tsc(10**6), cbr(20), pip(C)),
                 options=["--nonturbo", 20])[:2] == [
        (A, 10**6 - 3010, 10**6 - 2010), (B, 10**6 - 2010, 10**6 - 10)]


def test_bytes_before_the_first_psb_are_mentioned():
    stream = bytes(range(3, 200)) + psb(tsc(0), pip(A)) + cyc(9) + psb(tsc(90), pip(A))
    for command in "report", "info":
        assert ptwho_json(command, "-", stdin=stream)["bytes_before_psb"] == 197
        assert ptwho_json(command, "-", stdin=stream[197:])["bytes_before_psb"] == 0
    assert "197 B before the first PSB" in ptwho("report", "-", stdin=stream).stdout
    assert "first PSB" not in ptwho("report", "-", stdin=stream[197:]).stdout


@pytest.mark.parametrize("others, vcpu, cr3", [
    ([], 3, hex(B)), ([{"index": 3, "nested": True}], 3, None), ([{"index": 4}], None, hex(B)),
], ids=["plain", "with nested guests", "one thread for two"])
def test_after_an_overflow_the_running_thread_tells_the_vcpu(others, vcpu, cr3):
    host, qemu = Recorder(), Thread(9, "qemu", A)
    host.start(qemu)
    for other in others:
        host.vcpu(1, VMCS + 0x1000, qemu, **other)
    host.vcpu(2, VMCS, qemu, index=3)
    host.put(100, OVF)
    for time in range(200, 2000, 200):
        host.put(time, pip(B, True))
        host.load(time + 100, A)
    capture = host.finish(2000)
    guests = [span for span in ptwho_lines("timeline", "-", stdin=capture)
              if span["where"] == "guest"]
    assert [(span["vcpu"], span["cr3"]) for span in guests] == [(vcpu, cr3)] * 9
    assert [(row["vcpu"], row["time"]) for row in ptwho_json("report", "-", stdin=capture)["rows"]
            if row["where"] == "guest"] == [(vcpu, 900)]
