// SPDX-License-Identifier: MIT
#include <stdio.h>

#include "support/made_host.h"

#define CONTEXT_MODE 0x50f /* TraceEn, CYCEn, OS, User, ToPA, TSCEn */
#define RATIO	     16	   /* non-turbo and CBR alike, so that a cycle is a TSC tick */

struct ptwho_thread made_thread(int32_t pid, int32_t tid, const char *comm, uint64_t cr3,
				uint64_t born)
{
	struct ptwho_thread thread = { pid, tid, born, born, .flags = PTWHO_THREAD_KERNEL };

	if (cr3) {
		thread.space = (struct ptwho_space){ cr3, born << 16 | pid };
		thread.flags = 0;
	}
	snprintf(thread.comm, sizeof(thread.comm), "%s", comm);
	return thread;
}

void made_put(struct made_host *host, struct ptwho_record record, const void *payload)
{
	assert_int_equal(record_put(host->sink, &record, payload), 0);
}

void made_restate(struct made_host *host)
{
	const struct ptwho_host facts = {
		PTWHO_HOST_SIDEBAND | PTWHO_HOST_KVM | PTWHO_HOST_HAS_CLOCK, .tsc_khz = 1000000
	};

	MADE_PUT(host, HOST, PTWHO_NO_CPU, &facts);
}

void made_begin(struct made_host *host, struct record_sink *sink)
{
	*host = (struct made_host){ sink, MADE_START };
	made_restate(host);
}

/* Writes the CYC that dates the next packet. */
static struct encoder *trace_now(struct made_host *host, uint32_t number)
{
	struct made_cpu *cpu = &host->cpus[number];

	encode_cyc(&cpu->trace, host->now - cpu->last_packet);
	cpu->last_packet = host->now;
	return &cpu->trace;
}

static void send_clock(struct made_host *host, uint32_t number, enum ptwho_clock_kind kind)
{
	const struct ptwho_clock clock = { host->now, .kind = kind };
	struct made_cpu *cpu = &host->cpus[number];
	struct encoder *trace = &cpu->trace;

	/* With the cycles up to the tick, the rate that is learnt from it is exact. */
	if (trace->size && host->now > cpu->last_packet)
		trace_now(host, number);
	if (trace->size)
		made_put(host,
			 (struct ptwho_record){ trace->size, PTWHO_RECORD_TRACE, 0, number,
						.time = host->now, .offset = cpu->offset },
			 trace->bytes);
	cpu->offset += trace->size;
	encoder_done(trace);
	MADE_PUT(host, CLOCK, number, &clock);
	if (kind == PTWHO_CLOCK_STOP)
		return;

	encode_psb(trace);
	encode_tsc(trace, host->now);
	encode_pip(trace, cpu->cr3, false);
	encode_cbr(trace, RATIO);
	encode_psbend(trace);
	cpu->last_packet = host->now;
}

void made_tell_running(struct made_host *host, uint32_t cpu)
{
	struct ptwho_thread thread = host->cpus[cpu].thread;

	thread.flags |= PTWHO_THREAD_RUNNING;
	MADE_PUT(host, THREAD, cpu, &thread);
}

void made_start_cpu(struct made_host *host, uint32_t cpu, struct ptwho_thread thread)
{
	const struct ptwho_cpu setup = { CONTEXT_MODE, .nonturbo_ratio = RATIO };

	host->cpus[cpu] =
		(struct made_cpu){ .cr3 = thread.space.root, .thread = thread, .started = true };
	made_tell_running(host, cpu);
	MADE_PUT(host, CPU, cpu, &setup);
	send_clock(host, cpu, PTWHO_CLOCK_START);
}

void made_switch(struct made_host *host, uint32_t number, struct ptwho_thread next)
{
	struct made_cpu *cpu = &host->cpus[number];
	const struct ptwho_switch change = { next };

	if (!cpu->drops_switches)
		made_put(host,
			 (struct ptwho_record){ sizeof(change), PTWHO_RECORD_SWITCH, 0, number,
						.time = host->now, .pid = cpu->thread.pid,
						.tid = cpu->thread.tid },
			 &change);
	cpu->thread = next;
	if (next.space.root && next.space.root != cpu->cr3) {
		cpu->cr3 = next.space.root;
		encode_pip(trace_now(host, number), cpu->cr3, false);
	}
}

void made_enter(struct made_host *host, uint32_t cpu, uint64_t vmcs, uint64_t cr3)
{
	struct encoder *trace = trace_now(host, cpu);

	encode_vmcs(trace, vmcs);
	encode_pip(trace, cr3, true);
}

void made_exit(struct made_host *host, uint32_t cpu)
{
	encode_pip(trace_now(host, cpu), host->cpus[cpu].cr3, false);
}

static void send_clocks(struct made_host *host, enum ptwho_clock_kind kind)
{
	for (uint32_t cpu = 0; cpu < MADE_CPUS; cpu++) {
		if (host->cpus[cpu].started)
			send_clock(host, cpu, kind);
	}
}

void made_tick(struct made_host *host)
{
	send_clocks(host, PTWHO_CLOCK_TICK);
}

void made_stop(struct made_host *host)
{
	send_clocks(host, PTWHO_CLOCK_STOP);
}
