// SPDX-License-Identifier: MIT
/*
 * Time: TSC, TMA, MTC, CYC and CBR (SDM 36.8.3), and what a halt does to them.
 *
 * The model runs only when a hook is called, so each hook first sends the packets that time
 * alone has made due: MTCs, the CYC of each wrap of the cycle counter, and changes of frequency.
 */
#include "state.h"

#define PWRE_C1		   0x0000
#define PWRX_C1_INTERRUPT  0x0100
#define EXSTOP_FUP_FOLLOWS 0x80

/* The counter has 12 bits, and sends a CYC of its own when it is full (SDM 36.3.6.1). */
#define FULL_COUNTER 4095
/* What recorded traces show in the PSB+ that starts them. */
#define STARTING_CYCLES 157
/* The bus clock runs 0.1% below its nominal rate, as that of a recorded Xeon does. */
#define BUS_PER_MILLE 999
/* About 3.7 ms, so that the changes of frequency fall at all places in a tick. */
#define FREQUENCY_PERIOD 740011

#define NEVER UINT64_MAX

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
	return cpu->clock.halted && cpu->clock.now >= cpu->clock.stops_at;
}

static uint8_t ratio_at(const struct ptm_core *core, uint64_t tsc)
{
	return core->core_bus_ratio - (tsc / FREQUENCY_PERIOD % 3) * core->ratio_step;
}

/* The counter advances by .ratio * BUS_PER_MILLE in this many ticks. */
static uint64_t cycle_divisor(const struct ptm_cpu *cpu)
{
	return ptm_core(cpu)->non_turbo_ratio * 1000ULL;
}

/* Moves the clock on to `tsc`, with no packet. */
static void count_until(struct ptm_cpu *cpu, uint64_t tsc)
{
	struct ptm_clock *clock = &cpu->clock;

	clock->fraction += (tsc - clock->now) * clock->ratio * BUS_PER_MILLE;
	clock->cycles += clock->fraction / cycle_divisor(cpu);
	clock->fraction %= cycle_divisor(cpu);
	clock->now = tsc;
}

/* The first TSC at which the counter is full. */
static uint64_t next_wrap(const struct ptm_cpu *cpu)
{
	const struct ptm_clock *clock = &cpu->clock;
	uint64_t per_tick = (uint64_t)clock->ratio * BUS_PER_MILLE;
	uint64_t missing = (FULL_COUNTER - clock->cycles) * cycle_divisor(cpu) - clock->fraction;

	return clock->now + (missing + per_tick - 1) / per_tick;
}

static void send_count(struct ptm_cpu *cpu, uint64_t count)
{
	if (count < 32)
		ptm_send(cpu, count << 3 | 3, 1, 0, 0);
	else
		ptm_send(cpu, (count & 0x1f) << 3 | 7, 1, count >> 5 << 1, 1);
	cpu->clock.cycles -= count;
}

size_t ptm_cyc_bytes(const struct ptm_cpu *cpu)
{
	uint64_t threshold = BIT(FIELD(cpu->rtit.ctl, CTL_CYC_THRESH)) / 2;
	uint64_t count = cpu->clock.cycles;

	if (!(cpu->rtit.ctl & CTL_CYC_EN) || cpu->overflowing || !count || count < threshold)
		return 0;
	return count < 32 ? 1 : 2;
}

/* Comes before each CYC-eligible packet. */
void ptm_send_cyc(struct ptm_cpu *cpu)
{
	ptm_flush_tnt(cpu);
	if (ptm_cyc_bytes(cpu))
		send_count(cpu, cpu->clock.cycles);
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
	uint64_t now = cpu->clock.now + cpu->defects[PTM_SKEW_TSC];

	cpu->clock.tsc_lost = cpu->overflowing;
	if (cpu->rtit.ctl & CTL_TSC_EN) {
		ptm_send_padded_cyc(cpu);
		ptm_send(cpu, 0x19, 1, cpu->seen.guest ? ptm_host_guest_tsc(cpu->id, now) : now, 7);
		if (cpu->rtit.ctl & CTL_MTC_EN)
			send_tma(cpu);
	}
	ptm_send_cbr(cpu);
}

void ptm_send_cbr(struct ptm_cpu *cpu)
{
	cpu->clock.cbr_lost = cpu->overflowing;
	ptm_send_cyc(cpu);
	ptm_send_extended(cpu, 0x03, cpu->clock.ratio, 2);
}

static void start_counting(struct ptm_cpu *cpu)
{
	struct ptm_clock *clock = &cpu->clock;
	uint64_t period = BIT(FIELD(cpu->rtit.ctl, CTL_MTC_FREQ));

	clock->ratio = ratio_at(ptm_core(cpu), clock->now);
	if (cpu->rtit.ctl & CTL_MTC_EN)
		clock->next_mtc = (crystal_at(ptm_core(cpu), clock->now) / period + 1) * period;
}

void ptm_clock_start(struct ptm_cpu *cpu)
{
	cpu->clock = (struct ptm_clock){ .now = ptm_host_tsc(cpu->id), .cycles = STARTING_CYCLES };
	start_counting(cpu);
}

static void send_mtc(struct ptm_cpu *cpu)
{
	unsigned int shift = FIELD(cpu->rtit.ctl, CTL_MTC_FREQ);

	ptm_send_cyc(cpu);
	ptm_send(cpu, 0x59, 1, cpu->clock.next_mtc >> shift, 1);
	cpu->clock.next_mtc += BIT(shift);
}

static uint64_t earlier(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

/* Runs the clocks until `end`, and sends each packet that comes due at its own moment. */
static void run_until(struct ptm_cpu *cpu, uint64_t end)
{
	const struct ptm_core *core = ptm_core(cpu);
	struct ptm_clock *clock = &cpu->clock;
	uint64_t ctl = cpu->rtit.ctl;

	while (clock->now < end && ptm_trigger_en(cpu)) {
		uint64_t wrap = ctl & CTL_CYC_EN ? next_wrap(cpu) : NEVER;
		uint64_t mtc = ctl & CTL_MTC_EN ? tsc_at(core, clock->next_mtc) : NEVER;
		uint64_t change = (clock->now / FREQUENCY_PERIOD + 1) * FREQUENCY_PERIOD;
		uint64_t next = earlier(earlier(wrap, mtc), change);

		count_until(cpu, earlier(next, end));
		if (next > end)
			break;
		/* A wrap during an overflow is dropped like any packet, and its cycles with it. */
		if (next == wrap && cpu->defects[PTM_DROP_WRAPS])
			clock->cycles -= FULL_COUNTER;
		else if (next == wrap)
			send_count(cpu, FULL_COUNTER);
		if (next == mtc)
			send_mtc(cpu);
		if (clock->ratio != ratio_at(core, next)) {
			clock->ratio = ratio_at(core, next);
			ptm_send_cbr(cpu);
		}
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
	run_until(cpu, cpu->clock.halted ? earlier(now, cpu->clock.stops_at) : now);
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
	cpu->clock.stops_at = cpu->clock.now + ptm_core(cpu)->shallow_halt_ticks;
	cpu->clock.halted = true;
}

/* Advances the clock of a CPU that is running again, or never stopped. */
void ptm_clock_wake(struct ptm_cpu *cpu)
{
	ptm_clock_advance(cpu);
	if (!cpu->clock.halted)
		return;
	if (clocks_stopped(cpu)) {
		start_counting(cpu);
		ptm_send_time(cpu);
	}
	cpu->clock.halted = false;
	if (cpu->rtit.ctl & CTL_PWR_EVT_EN)
		ptm_send_extended(cpu, 0xa2, PWRX_C1_INTERRUPT, 5);
}
