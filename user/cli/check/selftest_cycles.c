// SPDX-License-Identifier: MIT
#include "cli/check/selftest_cycles.h"

#include <stdio.h>

#include <ptwho/packet.h>

#include "record/rtit.h"
#include "util/util.h"

#define TSC_PACKET_MASK ((1ull << 56) - 1)

/* One tick, from its first TSC packet on. */
struct tick_count {
	bool started;
	uint64_t first_tsc;
	uint64_t cycles;
	double bus_cycles;
	uint64_t last_cyc; /* 0 if another packet has come since */
	uint8_t cbr;
};

struct cycles_cpu {
	struct ptwho_decoder *decoder; /* NULL if the CPU cannot count cycles */
	uint32_t nonturbo_ratio;
	struct tick_count tick;
	/* Sleep and loss only ever hide cycles, so the tick with the highest rate is the truest. */
	double share_of_nominal, cycles_per_tsc;
	uint64_t wrap, wrap_votes;
};

/* A running majority vote, so that one damaged packet does not decide. */
static void vote_for_wrap(struct cycles_cpu *cpu, uint64_t cycles)
{
	if (!cpu->wrap_votes)
		cpu->wrap = cycles;
	if (cpu->wrap == cycles)
		cpu->wrap_votes++;
	else
		cpu->wrap_votes--;
}

static int see_packet(void *user, const struct ptwho_packet_context *context,
		      const struct ptwho_packet *packet)
{
	struct cycles_cpu *cpu = user;
	struct tick_count *tick = &cpu->tick;

	if (packet->kind == PTWHO_PACKET_CYC) {
		/* A CYC dates the packet after it. One that is followed by another was a wrap. */
		if (tick->last_cyc)
			vote_for_wrap(cpu, tick->last_cyc);
		tick->last_cyc = packet->cyc;
		if (tick->started && tick->cbr) {
			tick->cycles += packet->cyc;
			tick->bus_cycles += (double)packet->cyc / tick->cbr;
		}
		return 0;
	}
	tick->last_cyc = 0;
	if (packet->kind == PTWHO_PACKET_CBR)
		tick->cbr = packet->cbr;
	/* A tick restarts the trace on the host, so its first TSC is never a guest's. */
	if (packet->kind == PTWHO_PACKET_TSC && !tick->started) {
		tick->started = true;
		tick->first_tsc = packet->tsc;
	}
	return 0;
}

static int add_cpu(struct cycles_cpu *cpu, const struct ptwho_cpu *setup)
{
	struct ptwho_decode_options options = { sizeof(options), .signature = setup->signature };
	struct ptwho_packet_handler handler = { sizeof(handler), cpu };

	if (cpu->decoder || !(setup->rtit_ctl & RTIT_CYC_EN))
		return 0;
	cpu->nonturbo_ratio = setup->nonturbo_ratio;
	(void)ptwho_packet_handler_set(&handler, PTWHO_PACKET_KINDS, see_packet);
	handler.pad = NULL;
	return ptwho_decoder_new(&handler, &options, &cpu->decoder);
}

static void end_tick(struct cycles_cpu *cpu, uint64_t tsc)
{
	double elapsed = (double)((tsc - cpu->tick.first_tsc) & TSC_PACKET_MASK);
	double nominal_tsc = cpu->tick.bus_cycles * cpu->nonturbo_ratio;

	if (elapsed > 0 && nominal_tsc / elapsed > cpu->share_of_nominal) {
		cpu->share_of_nominal = nominal_tsc / elapsed;
		cpu->cycles_per_tsc = (double)cpu->tick.cycles / elapsed;
	}
	cpu->tick = (struct tick_count){};
	(void)ptwho_decoder_finish(cpu->decoder);
}

/* One thread could not decode every packet of a large host, and this is all that it needs. */
static bool is_busy(const struct workload_cpu *cpu, uint64_t time)
{
	uint64_t from = cpu->busy_from, until = cpu->busy_until;

	return from && time > from && (!until || time < until);
}

static int measure(struct cycle_meter *meter, const struct ptwho_record *record,
		   const void *payload)
{
	struct cycles_cpu *cpus = meter->cpus;

	switch (record->type) {
	case PTWHO_RECORD_HOST:
		meter->tsc_khz = ((const struct ptwho_host *)payload)->tsc_khz;
		return 0;
	case PTWHO_RECORD_CPU:
		return add_cpu(&cpus[record->cpu], payload);
	case PTWHO_RECORD_TRACE:
		if (!cpus[record->cpu].decoder ||
		    !is_busy(&meter->workload->cpus[record->cpu], record->time))
			return 0;
		return ptwho_decoder_feed(cpus[record->cpu].decoder, payload, record->size);
	case PTWHO_RECORD_CLOCK:
		if (cpus[record->cpu].decoder)
			end_tick(&cpus[record->cpu], ((const struct ptwho_clock *)payload)->tsc);
		return 0;
	default:
		return 0;
	}
}

static int put(struct record_sink *sink, const struct ptwho_record *record, const void *payload)
{
	struct cycle_meter *meter = container_of(sink, struct cycle_meter, sink);
	int err = measure(meter, record, payload);

	if (err)
		return err;
	return record_put(meter->next, record, payload);
}

void cycle_meter_init(struct cycle_meter *meter, const struct workload *workload,
		      struct record_sink *next)
{
	*meter = (struct cycle_meter){
		.sink.put = put,
		.next = next,
		.workload = workload,
		.cpus = cli_need(calloc(workload->host->cpu_limit, sizeof(*meter->cpus))),
	};
}

void cycle_meter_done(struct cycle_meter *meter)
{
	for (unsigned int cpu = 0; cpu < meter->workload->host->cpu_limit; cpu++)
		if (meter->cpus[cpu].decoder)
			ptwho_decoder_free(meter->cpus[cpu].decoder);
	free(meter->cpus);
}

struct range {
	bool known;
	double low, high;
};

struct range_text {
	char text[64];
};

static void widen(struct range *range, double value)
{
	if (!range->known || value < range->low)
		range->low = value;
	if (!range->known || value > range->high)
		range->high = value;
	range->known = true;
}

static struct range_text format_range(const struct range *range, int decimals)
{
	struct range_text result;
	char low[24], high[24];

	snprintf(low, sizeof(low), "%.*f", decimals, range->low);
	snprintf(high, sizeof(high), "%.*f", decimals, range->high);
	if (strcmp(low, high) == 0)
		snprintf(result.text, sizeof(result.text), "%s", low);
	else
		snprintf(result.text, sizeof(result.text), "%s to %s", low, high);
	return result;
}

void cycle_meter_describe(const struct cycle_meter *meter, char *text, size_t size)
{
	struct range ghz = {}, percent = {}, wrap = {};

	for (unsigned int number = 0; number < meter->workload->host->cpu_limit; number++) {
		const struct cycles_cpu *cpu = &meter->cpus[number];

		if (cpu->share_of_nominal > 0) {
			widen(&ghz, cpu->cycles_per_tsc * meter->tsc_khz / 1e6);
			widen(&percent, 100 * cpu->share_of_nominal);
		}
		if (cpu->wrap_votes)
			widen(&wrap, (double)cpu->wrap);
	}
	if (!ghz.known)
		snprintf(text, size, "no cycles were counted");
	else
		snprintf(text, size, "cycles run at %s GHz, %s%% of nominal, and %s%s",
			 format_range(&ghz, 2).text, format_range(&percent, 2).text,
			 wrap.known ? "wrap at " : "did not wrap",
			 wrap.known ? format_range(&wrap, 0).text : "");
}
