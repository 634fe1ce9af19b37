# SPDX-License-Identifier: MIT
"""Linux's own PT driver and perf's decoder, held against what the simulated CPU says that it ran.

perf records in the rig and decodes here. The workloads are checked against the truth log too.
"""
import re
import subprocess
from collections import Counter, defaultdict
from itertools import groupby

import pytest

from harness import BUILD
from rig import rig
from rig.truth import TSC_HZ, Context, Truth, parse

# Reading the kernel's symbols takes perf ten times as long as all the rest.
PRELUDE = """
    set -e
    mount --bind /dev/null /proc/kallsyms
    step() { name=$1; shift; ptmodel mark 0; echo $name >> out/steps; "$@" > out/$name.txt; }
    record() { name=$1; shift; step $name perf record -q -B -N --no-bpf-event -o out/$name "$@"; }
"""
CONTEXTS = "-a --synth=no -e intel_pt/pt=1,branch=0,cyc,mtc=0/"
TSC_OFFSET, TSC_JUMP = 1 << 40, 1 << 44

SCRIPTS = {
    "skylake": f"""
        record flow -m 16,32 -e intel_pt//u branchy 40
        record noretcomp -e intel_pt/noretcomp,cyc,psb_period=0/u branchy 20
        record filter -e intel_pt//u --filter 'filter compare @ /usr/bin/branchy' branchy 5
        record contexts {CONTEXTS} -- sh -c '
            vmm --vcpus 2 --pin 0,1 --migrate 5 --duration 20 --halt 300 --io 1 &
            vmm --guest spaces32 --weights 1,2 --rounds 10 --pin 0
            spawn 10 --vfork
            wait'
        record clock {CONTEXTS.replace("mtc=0", "mtc=0,psb_period=0")} -- vmm --duration 20 \\
            --pin 1 --weights 1,1 --slice 2 --tsc-khz 300000 \\
            --tsc-offset {TSC_OFFSET} --tsc-jump {TSC_JUMP}
        record faults {CONTEXTS} -- taskset -c 1 sh -c '
            ptmodel overflow 1 20000; ptmodel status; ptmodel lose 0; ptmodel status'
        step shares vmm -name guest=web,debug-threads=on --weights 3,1 --rounds 20 --io 2 --pin 1
        step migration vmm --duration 30 --pin 0,1 --migrate 5
        step spawn spawn 5 --prefix p --parallel 2
        step spin sh -c 'spin --threads 2 --rename late --duration 1000 --sleep 50000 >&2 &
            sleep 0.2; cat /proc/$!/task/*/comm; sleep 0.5; cat /proc/$!/comm; wait'
        step ptwrite sh -c 'branchy 1 --ptwrite 2> /dev/null; echo $?'
    """,
    # Its trace has too few timestamps to be merged with other CPUs' records.
    "broadwell": "record flow --per-thread -m 16,32 -e intel_pt//u branchy 40",
    "sapphire-rapids": f"""
        record flow -m 16,32 -e intel_pt/ptw,fup_on_ptw,event,pwr_evt/u branchy 40 --ptwrite
        record events {CONTEXTS.replace("cyc", "event,pwr_evt")} -- vmm --rounds 3 --cpuid 2
    """,
    "hybrid": "record flow -m 16,32 -e intel_pt/cyc/u taskset -c 1 branchy 40",
}


class Step:
    """One command of a script: what it printed, what perf recorded, and its part of the log."""

    def __init__(self, result, name, log):
        self.result, self.name, self.truth = result, name, Truth(log)
        self.output = result.text(f"{name}.txt")

    def perf(self, *options):
        return subprocess.run(["perf", "script", "-i", self.result.out / self.name, *options],
                              check=True, capture_output=True, text=True, errors="replace").stdout

    def decode(self, *options):
        return self.perf("--symfs", self.result.out / "root", *options).splitlines()

    def packets(self):
        """For each CPU, the name and the operands of each packet, as perf reads them."""
        streams = defaultdict(list)
        for cpu, dump in re.findall(r"RECORD_AUXTRACE size:.* cpu: (\d+)\n+((?:\..*\n)+)",
                                    self.perf("-D")):
            assert "Bad packet" not in dump
            streams[int(cpu)] += re.findall(r"^\.  \w{8}:  .{48}(\S+) ?(.*)", dump, re.M)
        return streams


@pytest.fixture(scope="module")
def steps(tmp_path_factory):
    """steps(profile) runs that profile's script once, and gives its steps by name."""
    done = {}

    def run(profile):
        if profile not in done:
            result = rig.run(PRELUDE + SCRIPTS[profile], tmp_path_factory.mktemp(profile),
                             cpu=profile, programs=["perf"])
            (result.out / "root/usr").mkdir(parents=True)
            (result.out / "root/usr/bin").symlink_to((BUILD / "rig/bin").resolve())
            logs = re.split(r"^mark .*\n", result.text("truth.log"), flags=re.M)[1:]
            done[profile] = {name: Step(result, name, log)
                             for name, log in zip(result.text("steps").split(), logs, strict=True)}
        return done[profile]
    return run


def decoded_between_cpuids(step):
    """How often perf saw each instruction while branchy had the model count them."""
    lines = step.decode("--itrace=i1ie", "-F", "ip,sym,insn")
    first, last = (n for n, line in enumerate(lines) if line.endswith(" main insn: 0f a2"))
    assert not [line for line in lines[first:] if "trace error" in line]
    return Counter(int(line.split()[0], 16) for line in lines[first:last])


@pytest.mark.parametrize("profile, name", [*((profile, "flow") for profile in SCRIPTS),
                                           ("skylake", "noretcomp")])
def test_perf_decodes_every_instruction_that_ran(steps, profile, name):
    step = steps(profile)[name]
    decoded = decoded_between_cpuids(step)
    assert decoded == {line.ip: line.times for line in step.truth.events("executed")}
    assert decoded.total() == step.truth.events("counted")[0].instructions > 100_000


@pytest.mark.parametrize("profile", SCRIPTS)
def test_the_flow_outgrew_its_buffer_and_needed_the_pmi(steps, profile):
    assert steps(profile)["flow"].truth.events("pmi")


@pytest.mark.parametrize("name", ["flow", "noretcomp"])
def test_perf_finds_no_error_from_exec_to_exit(steps, name):
    assert steps("skylake")[name].decode("--itrace=e") == []


def test_return_compression_saves_a_tip_for_most_calls(steps):
    def tips_per_call(step):
        tips = sum(kind == "TIP" for stream in step.packets().values() for kind, _ in stream)
        return tips / step.truth.events("counted")[0].calls

    skylake = steps("skylake")
    assert tips_per_call(skylake["noretcomp"]) - tips_per_call(skylake["flow"]) > 0.7


def test_perf_sees_the_calls_that_the_model_counted(steps):
    step = steps("skylake")["noretcomp"]
    calls = Counter(int(words[-2], 16)
                    for words in map(str.split, step.decode("--itrace=c", "-F", "ip,addr,sym"))
                    if words[-1].startswith(("compare", "recurse", "unwind")))
    assert len(calls) >= 3
    assert calls.items() <= {(line.ip, line.called) for line in step.truth.events("executed")}


def test_an_address_filter_passes_one_function_whole(steps):
    step = steps("skylake")["filter"]
    lines = [line.split() for line in step.decode("--itrace=i1ie", "-F", "ip,sym")]
    assert {symbol for _, symbol in lines} == {"compare"}
    decoded = Counter(int(ip, 16) for ip, _ in lines)
    assert decoded == {line.ip: line.times for line in step.truth.events("executed")
                       if min(decoded) <= line.ip <= max(decoded)}


def test_ptwrite_reaches_perf(steps):
    lines = steps("sapphire-rapids")["flow"].decode("--itrace=w", "-F", "synth")
    assert [int(re.search(r"payload: (\w+)", line)[1], 16) for line in lines] == [
        value for number in range(1, 41) for value in (number, number << 32)]


def test_ptwrite_is_undefined_on_skylake(steps):
    assert steps("skylake")["ptwrite"].output == "132\n"


def test_perf_reads_vm_exits_and_halts_from_event_trace(steps):
    step = steps("sapphire-rapids")["events"]
    packets = [packet for stream in step.packets().values() for packet in stream]
    (kvm,) = parse(step.output, "exits")
    types = Counter(text.split()[2] for kind, text in packets if kind == "CFE")
    assert types["0x07"] == types["0x08"] + types["0x09"] == kvm.all
    assert packets.count(("EVD", "Type 0x02 Payload 0xa")) == 6
    assert {"PWRE", "EXSTOP", "PWRX"} <= {kind for kind, _ in packets}


def dated_contexts(packets):
    """Each (context, time) that a context-mode trace states, by the manual's rules."""
    non_turbo_ratio = 2
    time, ratio, vmcs, tsc, context, in_psb = 0, 1, None, None, None, False
    for kind, text in packets:
        value = int(text.split()[0], 16) if text else None
        if kind == "CYC":
            time += value * non_turbo_ratio / ratio / 0.999
        elif kind == "CBR":
            ratio = value
        elif kind == "VMCS":
            vmcs = value << 12
        elif kind == "TSC":
            tsc = value
        elif kind == "PIP":
            context = ("guest" if "NR=1" in text else "host", value << 5)
        in_psb = kind == "PSB" or in_psb and kind != "PSBEND"
        if in_psb:
            continue
        if tsc and context[0] == "host":
            time = tsc
        tsc = None
        if kind in ("PIP", "PSBEND"):
            yield Context(context[0], vmcs if context[0] == "guest" else None, context[1]), time


@pytest.mark.parametrize("cpu", [0, 1])
def test_packets_give_the_contexts_and_times_of_the_truth_log(steps, cpu):
    step = steps("skylake")["contexts"]
    traced = [next(run) for _, run in groupby(dated_contexts(step.packets()[cpu]),
                                              key=lambda pair: pair[0])]
    ((start, end),) = step.truth.traced(cpu)
    spans = step.truth.spans(cpu, start, end)
    assert [context for context, _ in traced] == [span.context for span in spans]
    assert max(abs(time - span.start) for (_, time), span in zip(traced, spans)) < 1
    guests = {span.context for span in spans if span.context.where == "guest"}
    assert len({context.vmcs for context in guests}) == (3, 2)[cpu]
    assert {context.cr3 for context in guests} == ({0x20000, 0x20020}, {0x20000})[cpu]


def test_a_guests_tsc_is_scaled_and_follows_its_offset(steps):
    step = steps("skylake")["clock"]
    values = [int(text, 16) for kind, text in step.packets()[1] if kind == "TSC"]
    ((start, end),) = step.truth.traced(1)
    in_guest = [divmod(value - TSC_OFFSET, TSC_JUMP) for value in values if value > end]
    assert [jumps for jumps, _ in groupby(jumps for jumps, _ in in_guest)] == [0, 1]
    assert all(start < scaled / 1.5 < end for _, scaled in in_guest)


def test_faults_come_on_demand(steps):
    step = steps("skylake")["faults"]
    assert [line.trace_en for line in parse(step.output)] == [1, 1, 0, 1]
    assert [kind for kind, _ in step.packets()[1]].count("OVF") == 1
    begin, end = step.truth.events("overflow", "overflow-end", cpu=1)
    assert end.tsc - begin.tsc >= 20000


def test_vmm_shares_time_by_weight_and_makes_its_exits(steps):
    step = steps("skylake")["shares"]
    seconds = {context.cr3: ticks / TSC_HZ for context, ticks in step.truth.times(1).items()
               if context.where == "guest"}
    assert seconds == pytest.approx({space.cr3: space.weight * 20 * 250e-6
                                     for space in parse(step.output, "space")}, rel=0.03)
    assert parse(step.output, "exits")[0].io == 20 * 2 + 1


def test_vmm_migrates_its_vcpu(steps):
    entries = [line for line in steps("skylake")["migration"].truth.events("context") if line.nr]
    assert len({line.vmcs for line in entries}) == 1
    assert len(list(groupby(line.cpu for line in entries))) >= 4


def test_host_workloads_have_their_names(steps):
    skylake = steps("skylake")
    processes = parse(skylake["spawn"].output)
    assert [process.name for process in processes] == ["p0", "p1", "p2", "p3", "p4"]
    assert len({process.pid for process in processes}) == 5
    assert skylake["spin"].output.split() == ["spin", "spin-1", "late"]


def test_suspend_resets_the_registers_and_an_illegal_write_fails_the_run(tmp_path):
    result = rig.run(r"""
        msr="bs=8 count=1 iflag=skip_bytes oflag=seek_bytes status=none"
        put() { printf "$2\0\0\0\0\0\0" | dd of=/dev/cpu/0/msr seek=$(($1)) $msr; }
        get() { dd if=/dev/cpu/0/msr skip=$(($1)) $msr | od -An -tx8; }
        modprobe msr
        put 0x560 '\0\20'; get 0x560
        echo mem > /sys/power/state; get 0x560
        put 0x572 '\1\0'
    """, tmp_path, status=rig.RIG_FAILED, modules=["msr"], bare=True)
    assert [int(word, 16) for word in result.stdout.split()] == [0x1000, 0]
    assert "#GP on WRMSR 0x572 of 0x1: a reserved bit" in result.stderr


@pytest.mark.slow
def test_perf_follows_the_kernel_up_to_a_guests_code(tmp_path):
    result = rig.run("perf record --kcore -o out/kernel -m 64,1024 -e intel_pt/cyc/ -- "
                     "sh -c 'branchy 20; vmm --rounds 3 --io 1 --halt 100'; touch out/kernel.txt",
                     tmp_path, programs=["perf"])
    flow = Step(result, "kernel", "").perf("--itrace=be", "-F", "flags,ip,sym")
    assert "vmentry" in flow and "vmexit" in flow and "asm_exc_page_fault" in flow
    # perf has no image of the programs, so only the kernel's half can be free of errors.
    assert not re.findall(r"trace error .* ip 0xffff.*", flow)
