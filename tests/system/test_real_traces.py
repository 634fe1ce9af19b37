# SPDX-License-Identifier: MIT
"""Attribution on traces from real hardware, against figures that libipt's dump of them gives."""
import itertools

from harness import ptwho_json, ptwho_lines, real_trace

GUESTS = {
    ("0x3f9f98000", "0x7bb61000"): 22,
    ("0x45aff4000", "0x79373000"): 7,
    ("0x418c93000", "0x79f9e000"): 6,
    ("0x7c43d000", "0x1c0b000"): 6,
}


def test_the_kvm_host_has_132_contexts_on_the_hosts_clock():
    trace = real_trace("skl-host-kvm.pt")
    spans = ptwho_lines("timeline", "--strict", trace)
    contexts = [(span["where"], span["vmcs"], span["cr3"]) for span in spans]
    assert len(list(itertools.groupby(contexts))) == len(spans) == 132
    assert len({cr3 for where, vmcs, cr3 in contexts if (where, vmcs) == ("host", None)}) == 6
    assert spans[0]["offset"] == 880
    assert sum(span["bytes"] for span in spans) == trace.stat().st_size - 880
    assert all(a["end"] == b["start"] for a, b in zip(spans, spans[1:]))
    assert all(hex(span["end"]).startswith("0x35ca1") and span["clock"] == "tsc" for span in spans)


def test_the_kvm_host_has_four_guests():
    report = ptwho_json("report", real_trace("skl-host-kvm.pt"))
    assert {(row["vmcs"], row["cr3"]): row["switches"]
            for row in report["rows"] if row["where"] == "guest"} == GUESTS
    assert sum(row["time"] for row in report["rows"]) == report["total"] > 0


def test_a_repeated_trace_gives_multiples_of_its_figures():
    data = real_trace("skl-host-kvm.pt").read_bytes()
    once, thrice = (ptwho_json("report", "-", stdin=data * times) for times in (1, 3))
    assert thrice["losses"]["time_jump"]["count"] == 2
    assert thrice["total"] == 3 * once["total"]


def test_echo_has_three_roots_of_which_two_are_a_pti_pair():
    trace = real_trace("skl-echo-cpu0.pt")
    assert {row["cr3"] for row in ptwho_json("report", trace)["rows"]} == {
        "0x363e12000", "0x3fd434000", "0x3fd435000"}
    assert len(ptwho_json("report", "--pti", trace)["rows"]) == 2


def test_mtcs_and_cycles_agree_on_a_user_mode_trace():
    """With the CPU's ratios, MTC packets date it; with the non-turbo ratio alone, cycles do."""
    trace = real_trace("skx-tiny-cyc.pt")
    by_cycles = ptwho_json("report", "--nonturbo", 37, trace)
    by_mtcs = ptwho_json("report", "--nonturbo", 37, "--mtc-freq", 3, "--tsc-art", "308:2", trace)
    assert 0 < abs(by_cycles["total"] - by_mtcs["total"]) < 0.01 * by_mtcs["total"]
    assert by_mtcs["unattributed"] == by_mtcs["total"], "it has no PIP, so any owner is a guess"
