# SPDX-License-Identifier: MIT
"""How packets become times. Each stream stands beside the spans that it must give."""
import pytest

from harness import ptwho, ptwho_json, ptwho_lines
from made import OVF, Recorder, Thread, cbr, cyc, mtc, pip, psb, tma, tsc, vmcs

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


@pytest.mark.parametrize("damage, cause", [(OVF, "overflow"), (b"\x02\xff", "undecodable")])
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
