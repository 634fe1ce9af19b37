// SPDX-License-Identifier: MIT
/*
 * Time: TSC, TMA, MTC, CYC and CBR (SDM 36.8.3), and what a halt does to them.
 *
 * The model runs only when a hook is called, so each hook first sends the MTCs that have come due,
 * each with the cycle count of its own moment.
 */
#include "state.h"

#define PWRE_C1		   0x0000
#define PWRX_C1_INTERRUPT  0x0100
#define EXSTOP_FUP_FOLLOWS 0x80

static uint64_t crystal_at(const struct ptm_core *core, uint64_t tsc)
{
	return (unsigned __int128)tsc * core->crystal_ticks / core->tsc_ticks;
}

/* The first TSC at which the crystal shows `ticks`. */
static uint64_t tsc_at(const struct ptm_core *core, uint64_t ticks)
{
	return ((unsigned __int128)ticks * core->tsc_ticks + core->crystal_ticks - 1) /
	       core->crystal_ticks;
}

static bool clocks_stopped(const struct ptm_cpu *cpu)
{
	return cpu->clock.halted && ptm_core(cpu)->clocks_stop_in_halt;
}

static uint64_t cycles(const struct ptm_cpu *cpu)
{
	const struct ptm_core *core = ptm_core(cpu);
	uint64_t ticks = clocks_stopped(cpu) ? 0 : cpu->clock.now - cpu->clock.counting_from;

	return cpu->clock.cycles_before + ticks * core->core_bus_ratio / core->non_turbo_ratio;
}

/* Comes before each CYC-eligible packet. */
void ptm_send_cyc(struct ptm_cpu *cpu)
{
	uint64_t threshold = BIT(FIELD(cpu->rtit.ctl, CTL_CYC_THRESH)) / 2;
	uint64_t count, rest, tail = 0;
	size_t size = 0;

	ptm_flush_tnt(cpu);
	if (!(cpu->rtit.ctl & CTL_CYC_EN) || cpu->overflowing)
		return;
	count = cycles(cpu) - cpu->clock.cycles_sent;
	if (!count || count < threshold)
		return;
	cpu->clock.cycles_sent += count;

	for (rest = count >> 5; rest && size < sizeof(tail); rest >>= 7)
		tail |= ((rest & 0x7f) << 1 | (rest > 0x7f)) << 8 * size++;
	ptm_send(cpu, (count & 0x1f) << 3 | (size ? 4 : 0) | 3, 1, tail, size);
}

static void send_tma(struct ptm_cpu *cpu)
{
	const struct ptm_core *core = ptm_core(cpu);
	uint64_t ticks = crystal_at(core, cpu->clock.now);
	uint64_t fast_counter = cpu->clock.now - tsc_at(core, ticks);

	/* Erratum SKZ84: under TSC offsetting the payload is garbage, and one byte too long. */
	if (core->skz84 && cpu->seen.guest)
		ptm_send_extended(cpu, 0x73, cpu->clock.now * 0x9e3779b97f4a7c15 >> 16, 6);
	else
		ptm_send_extended(cpu, 0x73, fast_counter << 24 | (ticks & 0xffff), 5);
}

/* TSC, TMA and CBR, as far as they are enabled. */
void ptm_send_time(struct ptm_cpu *cpu)
{
	uint64_t now = cpu->clock.now;

	cpu->clock.tsc_lost = cpu->overflowing;
	ptm_send_cyc(cpu);
	if (cpu->rtit.ctl & CTL_TSC_EN) {
		ptm_send(cpu, 0x19, 1, cpu->seen.guest ? ptm_host_guest_tsc(cpu->id, now) : now, 7);
		if (cpu->rtit.ctl & CTL_MTC_EN)
			send_tma(cpu);
	}
	ptm_send_extended(cpu, 0x03, ptm_core(cpu)->core_bus_ratio, 2);
}

static void start_counting(struct ptm_cpu *cpu)
{
	struct ptm_clock *clock = &cpu->clock;
	uint64_t period = BIT(FIELD(cpu->rtit.ctl, CTL_MTC_FREQ));

	clock->counting_from = clock->now;
	if (cpu->rtit.ctl & CTL_MTC_EN)
		clock->next_mtc = (crystal_at(ptm_core(cpu), clock->now) / period + 1) * period;
}

void ptm_clock_start(struct ptm_cpu *cpu)
{
	cpu->clock = (struct ptm_clock){ .now = ptm_host_tsc(cpu->id) };
	start_counting(cpu);
}

static void send_mtcs_until(struct ptm_cpu *cpu, uint64_t now)
{
	unsigned int shift = FIELD(cpu->rtit.ctl, CTL_MTC_FREQ);
	uint64_t last = crystal_at(ptm_core(cpu), now);
	struct ptm_clock *clock = &cpu->clock;

	for (; clock->next_mtc <= last && ptm_trigger_en(cpu); clock->next_mtc += BIT(shift)) {
		ptm_flush_tnt(cpu);
		clock->now = tsc_at(ptm_core(cpu), clock->next_mtc);
		ptm_send_cyc(cpu);
		ptm_send(cpu, 0x59, 1, clock->next_mtc >> shift, 1);
		/* With PacketEn a PSB+ needs the IP of that moment, which nobody knows. */
		if (!cpu->flow.packet_en)
			ptm_send_psb_if_due(cpu);
	}
}

void ptm_clock_advance(struct ptm_cpu *cpu)
{
	uint64_t now = ptm_host_tsc(cpu->id);

	if (now < cpu->clock.now) { /* software wrote the TSC */
		ptm_clock_start(cpu);
		return;
	}
	if (cpu->rtit.ctl & CTL_MTC_EN && !clocks_stopped(cpu))
		send_mtcs_until(cpu, now);
	cpu->clock.now = now;
}

void ptm_clock_halt(struct ptm_cpu *cpu)
{
	bool with_ip = cpu->flow.packet_en;

	ptm_flush_tnt(cpu);
	if (cpu->rtit.ctl & CTL_PWR_EVT_EN) {
		ptm_send_extended(cpu, 0x22, PWRE_C1, 2);
		ptm_send_cyc(cpu);
		ptm_send_extended(cpu, 0x62 | (with_ip ? EXSTOP_FUP_FOLLOWS : 0), 0, 0);
		if (with_ip)
			ptm_send_ip(cpu, PTM_FUP, cpu->seen.this_ip);
	}
	if (ptm_core(cpu)->clocks_stop_in_halt)
		cpu->clock.cycles_before = cycles(cpu);
	cpu->clock.halted = true;
}

/* Advances the clock of a CPU that is running again, or never stopped. */
void ptm_clock_wake(struct ptm_cpu *cpu)
{
	ptm_clock_advance(cpu);
	if (!cpu->clock.halted)
		return;
	cpu->clock.halted = false;
	if (ptm_core(cpu)->clocks_stop_in_halt) {
		start_counting(cpu);
		ptm_send_time(cpu);
	}
	if (cpu->rtit.ctl & CTL_PWR_EVT_EN)
		ptm_send_extended(cpu, 0xa2, PWRX_C1_INTERRUPT, 5);
}
