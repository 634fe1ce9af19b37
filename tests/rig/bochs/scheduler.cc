// SPDX-License-Identifier: MIT
// Runs the CPUs in turn. Bochs's own loop changes CPU after every branch and counts through idle
// time; longer turns are faster, and here sleeping costs nothing.
#include <csignal>
#include <sys/prctl.h>

#include "rig.h"

static const unsigned TURN_INSTRUCTIONS = 256;

// Static, since exceptions and VM exits leave an instruction by longjmp().
static unsigned current, turn_used, idle_cpus;
// In 32.32 fixed point, to keep a division out of the innermost loop.
static Bit64u instruction_ticks;

// All CPUs share one clock, so that TSCs agree and never step back. A round of turns takes as long
// as one turn would on CPUs that ran side by side.
static void charge(unsigned instructions)
{
	static Bit64u owed;

	turn_used += instructions;
	owed += instructions * instruction_ticks;
	BX_TICKN(owed >> 32);
	owed = (Bit32u)owed;
}

// False if the CPU has run nothing since the last call: it is asleep.
static bool charge_progress(BX_CPU_C *cpu)
{
	unsigned instructions = cpu->get_icount() - cpu->get_icount_last_sync();

	cpu->sync_icount();
	charge(instructions);
	return instructions;
}

static void finish_turn(BX_CPU_C *cpu)
{
	while (turn_used < TURN_INSTRUCTIONS) {
		cpu->cpu_run_trace();
		if (!charge_progress(cpu))
			break;
	}
	idle_cpus = turn_used ? 0 : idle_cpus + 1;
	if (turn_used < TURN_INSTRUCTIONS)
		charge(TURN_INSTRUCTIONS - turn_used);
	turn_used = 0;
}

// A timer may have fired during the idle round, for a CPU that had had its turn.
static bool wakeup_pending()
{
	for (unsigned i = 0; i < BX_SMP_PROCESSORS; i++)
		if (BX_CPU(i)->activity_state != BX_CPU_C::BX_ACTIVITY_STATE_WAIT_FOR_SIPI &&
		    !BX_CPU(i)->handleWaitForEvent())
			return true;
	return false;
}

// Says where each CPU was stuck, and then lets the signal end the process, as the runner expects.
static void time_out()
{
	for (unsigned i = 0; i < BX_SMP_PROCESSORS; i++) {
		ptm_cpu_state state;
		char message[128];

		ptm_host_state(i, &state);
		snprintf(message, sizeof(message), "cpu %u was %s %#lx in %s, interrupts %s", i,
			 BX_CPU(i)->activity_state ? "halted at" : "at", state.ip,
			 state.guest ? "a guest" : "the host", state.interrupts ? "on" : "off");
		rig_complain(message);
	}
	ptm_truth_stop();
	fflush(nullptr);
	signal(SIGXCPU, SIG_DFL);
	raise(SIGXCPU);
}

void rig_run()
{
	static volatile sig_atomic_t timed_out;

	signal(SIGXCPU, [](int) { timed_out = true; });
	// Never outlive the runner.
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	// Bochs seeds RDRAND from the host's clock, which would make runs differ.
	srand(rig_restored());
	if (rig_restored())
		rig_restore_model();
	instruction_ticks = (Bit64u(1) << 32) / BX_SMP_PROCESSORS;

	if (setjmp(BX_CPU_C::jmp_buf_env)) {
		BX_CPU_C *cpu = BX_CPU(current);

		cpu->icount++;
		cpu->prev_rip = cpu->get_instruction_pointer();
		cpu->speculative_rsp = false;
		charge_progress(cpu);
	}
	while (!bx_pc_system.kill_bochs_request) {
		finish_turn(BX_CPU(current));
		current = (current + 1) % BX_SMP_PROCESSORS;
		if (idle_cpus >= BX_SMP_PROCESSORS && !wakeup_pending())
			BX_TICKN(bx_pc_system.getNumCpuTicksLeftNextEvent());
		rig_snapshot_if_due();
		if (timed_out)
			time_out();
	}
	rig_die("the machine was switched off");
}
