// SPDX-License-Identifier: MIT
#include "support/core.h"
#include "util/util.h"

#define FULL_COUNTER	 4095
#define STARTING_CYCLES	 157
#define PSB_PERIOD	 16384
#define FREQUENCY_PERIOD 3700001
#define CYCLE_DIVISOR	 (CORE_NONTURBO_RATIO * 1000ull)

static uint8_t ratio_at(const struct core *core, uint64_t time)
{
	return core->exact ? 32 : 32 - time / FREQUENCY_PERIOD % 3 * 2;
}

static uint64_t position(const struct core *core)
{
	return core->offset + core->out.size;
}

static void send_cyc(struct core *core)
{
	if (core->cycles)
		encode_cyc(&core->out, core->cycles);
	core->cycles = 0;
}

/* So that the packet after it starts at 6 modulo 8. */
static void send_padded_cyc(struct core *core)
{
	unsigned int cyc_bytes = (core->cycles > 0) + (core->cycles > 31);

	while ((position(core) + cyc_bytes) % 8 != 6)
		encode_pad(&core->out);
	send_cyc(core);
}

static void send_time(struct core *core)
{
	send_padded_cyc(core);
	encode_tsc(&core->out, core->now);
	core->fraction = 0;
	core->ratio = ratio_at(core, core->now);
	encode_cbr(&core->out, core->ratio);
}

static void send_psb(struct core *core)
{
	core->psb_offset = position(core);
	encode_psb(&core->out);
	send_time(core);
	send_padded_cyc(core);
	encode_pip(&core->out, core->cr3, core->guest);
	if (core->vmcs)
		encode_vmcs(&core->out, core->vmcs);
	encode_psbend(&core->out);
}

void core_start(struct core *core, uint64_t time)
{
	core->now = time;
	core->cycles = STARTING_CYCLES;
	send_psb(core);
}

void core_run(struct core *core, uint64_t time)
{
	if (core->exact && core->now < time) {
		core->fraction += (time - core->now) * core->ratio * 1000;
		core->cycles += core->fraction / CYCLE_DIVISOR;
		core->fraction %= CYCLE_DIVISOR;
		core->now = time;
	}
	while (core->now < time) {
		uint64_t end = min_u64(time, (core->now / FREQUENCY_PERIOD + 1) * FREQUENCY_PERIOD);

		core->fraction += (end - core->now) * core->ratio * 999;
		core->cycles += core->fraction / CYCLE_DIVISOR;
		core->fraction %= CYCLE_DIVISOR;
		core->now = end;
		for (; core->cycles >= FULL_COUNTER; core->cycles -= FULL_COUNTER)
			encode_cyc(&core->out, FULL_COUNTER);
		if (core->ratio != ratio_at(core, end)) {
			core->ratio = ratio_at(core, end);
			send_cyc(core);
			encode_cbr(&core->out, core->ratio);
		}
		if (position(core) - core->psb_offset >= PSB_PERIOD)
			send_psb(core);
	}
}

void core_load_cr3(struct core *core, uint64_t time, uint64_t cr3, bool guest)
{
	core_run(core, time);
	send_padded_cyc(core);
	encode_pip(&core->out, cr3, guest);
	core->cr3 = cr3;
	core->guest = guest;
}

void core_load_vmcs(struct core *core, uint64_t time, uint64_t vmcs)
{
	core_run(core, time);
	send_cyc(core);
	encode_vmcs(&core->out, vmcs);
	core->vmcs = vmcs;
}

void core_sleep(struct core *core, uint64_t time)
{
	core->now = time;
	send_time(core);
}

void core_drained(struct core *core)
{
	core->offset += core->out.size;
	core->out.size = 0;
}
