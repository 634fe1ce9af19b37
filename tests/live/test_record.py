# SPDX-License-Identifier: MIT
"""`ptwho record` as a command. Most runs do without BPF, whose loading is slow in the rig."""
import pytest

from harness import ptwho_json
from rig import records
from rig.records import Capture
from rig.steps import Steps

CTL_CYC, CTL_OS, CTL_USER, CTL_CR3, CTL_MTC = 1 << 1, 1 << 2, 1 << 3, 1 << 7, 1 << 9
CTL_DIS_RETC, CTL_BRANCH = 1 << 11, 1 << 13
CTL_DEFAULT = 0x300050f

SCRIPT = """
record="ptwho record --no-sideband --ring-size 256K --tick 5ms"
echo precious >out/old
step no-module ptwho record -o out/old
modprobe ptwho

step no-permission unprivileged ptwho record -o /tmp/x
step no-permission-here unprivileged ptwho record
chmod 666 /dev/ptwho
step no-bpf unprivileged ptwho record -o /dev/null
chmod 600 /dev/ptwho
step no-folder $record -o nowhere/x
step not-found $record -o out/old -- no-such-program
step not-runnable $record -o out/old -- /etc/passwd

umask 0
echo old >trace.ptwho
step command $record -- sh -c 'echo hello; exit 7'
stat -c %a trace.ptwho >out/mode
mv trace.ptwho out/default
step killed-command $record -o out/x -- sh -c 'kill -KILL $$'
step duration $record -o out/duration --duration 50ms
step cut-short $record -o out/x --duration 20ms -- sleep 100
step pipe sh -c "$record -o - -- echo hello | cat"
step closed-pipe sh -c "set -o pipefail; $record -o - | true"
step full-disk $record -o /dev/full -- sh -c 'sleep 0.05; echo finished'
head -c 100000 /dev/zero >target
ln -s target link
step link $record -o link --duration 1ms
[ -L link ] && stat -c %a target >out/target-mode && cp target out

for signal in INT TERM; do
    $record -o out/$signal 2>out/$signal.messages &
    await out/$signal
    echo $! >out/holder
    step busy $record -o out/old
    kill -$signal $!
    step $signal wait $!
done
$record -o out/relayed -- sleep 100 2>/dev/null &
await out/relayed
kill $!
step relayed wait $!
$record -o out/KILL 2>/dev/null &
await out/KILL
sleep 0.6
kill -KILL $!
wait $!

step error $record -o out/x -- sh -c 'ptmodel error 0; sleep 0.03; ptmodel lose 1; sleep 0.03'
step stalled $record --mode branches --code none --ring-size 64K --strict -o out/stalled -- \\
    sh -c 'kill -STOP $PPID; spin --duration 30; kill -CONT $PPID'

try() {
    name=$1
    shift
    step $name $record --duration 1ms -o out/$name "$@"
}
try one-cpu --cpus 1
try user --user-only
try kernel --kernel-only --no-cyc
try timing --cyc-threshold 4 --mtc-period 9 --psb-period 5
try branches --mode branches --code none --no-ret-compression \
    --range 0x1000-0x1fff --range 0x4000-0x4fff
try cr3 --cr3 0x5000
for option in ptwrite power-events event-trace; do try $option --$option; done
try no-tnt --mode branches --no-tnt
try bad-mtc --mtc-period 4
try bad-psb --psb-period 6
try bad-cpu --cpus 1,5
try bad-cr3 --cr3 0x5001
try bad-range --mode branches --range 0-0x800000000000
try many-ranges --mode branches --range 1-2 --range 3-4 --range 5-6
try too-big --ring-size 1G
try both-rings --user-only --kernel-only
try lone-range --range 1-2
ls -A . out | grep -c '^\\.ptwho' >out/drafts || true
"""


@pytest.fixture(scope="module")
def steps(tmp_path_factory):
    return Steps(SCRIPT, tmp_path_factory.mktemp("record"))


def whole(path):
    capture = Capture(path)
    capture.check_order()
    assert capture.of("trace")[0].payload.startswith(records.PSB)
    return capture


@pytest.mark.parametrize("name, status, phrases", [
    ("no-module", 4, ["module is not loaded", "modprobe ptwho"]),
    ("no-permission", 5, ["no permission to open /dev/ptwho", "run as root"]),
    ("no-permission-here", 5, ["no permission to open /dev/ptwho"]),
    ("no-bpf", 5, ["no permission to load BPF", "CAP_PERFMON"]),
    ("no-folder", 1, ["cannot write nowhere/x: No such file"]),
    ("not-found", 127, ["cannot run no-such-program"]),
    ("not-runnable", 126, ["cannot run /etc/passwd"]),
    ("ptwrite", 1, ["CPU 0 does not offer --ptwrite"]),
    ("power-events", 1, ["does not offer --power-events"]),
    ("event-trace", 1, ["does not offer --event-trace"]),
    ("no-tnt", 1, ["does not offer --no-tnt"]),
    ("bad-mtc", 2, ["--mtc-period", "it takes 0, 3, 6, 9\n"]),
    ("bad-psb", 2, ["--psb-period", "it takes 0, 1, 2, 3, 4, 5\n"]),
    ("bad-cpu", 1, ["CPU 5 is offline or does not exist"]),
    ("bad-cr3", 2, ["--cr3", "without PCID"]),
    ("bad-range", 2, ["--range", "canonical"]),
    ("many-ranges", 2, ["at most 2 ranges"]),
    ("too-big", 1, ["not enough memory", "--ring-size"]),
    ("both-rings", 2, ["--user-only cannot go with --kernel-only"]),
    ("lone-range", 2, ["--range needs --mode branches"]),
])
def test_refusals(steps, name, status, phrases):
    steps.expect(name, status, *phrases)
    assert not (steps.out / name).exists()


def test_busy_names_the_holder(steps):
    steps.expect("busy", 6, f"process {steps.result.text('holder').strip()} (ptwho)")


def test_a_run_that_does_not_start_leaves_things_as_they_were(steps):
    assert steps.result.text("old") == "precious\n"
    assert steps.result.text("drafts") == "0\n"


def test_a_command_keeps_its_output_and_gives_the_status(steps):
    assert steps.expect("command", 7, "to trace.ptwho", "on 2 CPUs").stdout == "hello\n"
    steps.expect("killed-command", 128 + 9)
    assert steps.result.text("mode") == "600\n"
    assert not whole(steps.out / "default").records[0].flags & records.HOST_SIDEBAND


def test_duration(steps):
    steps.expect("duration", 0)
    first, *_, last = whole(steps.out / "duration").of("clock", cpu=0)
    assert (first.clock_kind, last.clock_kind) == (records.START, records.STOP)
    assert 50e6 <= last.time - first.time < 100e6
    steps.expect("cut-short", 0, "wrote")


def test_a_pipe_carries_only_the_capture(steps):
    steps.expect("pipe", 0, "hello\n", "to standard output")
    whole(steps.out / "pipe.out")


def test_failed_writes(steps):
    steps.expect("closed-pipe", 1, "cannot write standard output: Broken pipe")
    assert steps.expect("full-disk", 1, "No space left").stdout == "finished\n"


def test_a_link_is_followed(steps):
    steps.expect("link", 0)
    assert steps.result.text("target-mode") == "600\n"
    assert (steps.out / "target").stat().st_size < 100000
    whole(steps.out / "target")


@pytest.mark.parametrize("name, status", [("INT", 0), ("TERM", 0), ("relayed", 128 + 15)])
def test_signals_end_it_cleanly(steps, name, status):
    steps.expect(name, status)
    whole(steps.out / name)


def test_a_killed_recorder_leaves_what_it_had_flushed(steps):
    clocks = Capture(steps.out / "KILL").of("clock")
    assert clocks[-1].time - clocks[0].time > 400e6
    assert ptwho_json("report", steps.out / "KILL")["rows"]


def test_the_summary_gives_loss_by_cause(steps):
    steps.expect("error", 0, "to a hardware error, in 1 gap;", "to PT being turned off, in 1 gap;")
    steps.expect("stalled", 1, "to a full ring", "--strict")
    assert whole(steps.out / "stalled").of("gap", cause=2)
    assert "lost" not in steps["duration"].stderr


@pytest.mark.parametrize("name, ctl, warnings", [
    ("user", CTL_DEFAULT & ~CTL_OS, ["--user-only"]),
    ("kernel", CTL_DEFAULT & ~CTL_USER & ~CTL_CYC, ["--kernel-only", "--no-cyc"]),
    ("timing", CTL_DEFAULT & ~(15 << 24) | CTL_MTC | 9 << 14 | 4 << 19 | 5 << 24, ["8 cycles"]),
    ("branches", CTL_DEFAULT | CTL_BRANCH | CTL_DIS_RETC | 1 << 32 | 1 << 36, []),
    ("cr3", CTL_DEFAULT | CTL_CR3, ["--cr3"]),
])
def test_options_reach_the_cpu(steps, name, ctl, warnings):
    step = steps.expect(name, 0, "with --no-sideband", *warnings)
    assert step.stderr.count("warning") == 1 + len(warnings)
    assert {(cpu.rtit_ctl, cpu.ring_bytes, cpu.tick_ns) for cpu in
            Capture(steps.out / name).of("cpu")} == {(ctl, 256 << 10, 5_000_000)}


def test_a_list_of_cpus(steps):
    steps.expect("one-cpu", 0, "on 1 CPU,")
    assert {clock.cpu for clock in whole(steps.out / "one-cpu").of("clock")} == {1}
