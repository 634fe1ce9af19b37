/* SPDX-License-Identifier: MIT */
/*
 * Plays a host straight into a sink, as tests/support/made.py does into a file. Its TSC, its cycles
 * and CLOCK_MONOTONIC all count ns. Each call acts at .now, and fails the test if the sink fails.
 */
#ifndef SUPPORT_MADE_HOST_H
#define SUPPORT_MADE_HOST_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "record/sink.h"
#include "support/encoder.h"

#define MADE_CPUS  8
#define MADE_START 1000000000ull

struct made_cpu {
	struct encoder trace; /* since the last tick */
	uint64_t offset, last_packet;
	uint64_t cr3; /* the host's */
	struct ptwho_thread thread;
	bool started;
	bool drops_switches;
};

struct made_host {
	struct record_sink *sink;
	uint64_t now;
	struct made_cpu cpus[MADE_CPUS];
};

/* Without a @cr3 it is a kernel thread. Its address space's id is made from @pid and @born. */
struct ptwho_thread made_thread(int32_t pid, int32_t tid, const char *comm, uint64_t cr3,
				uint64_t born);

void made_put(struct made_host *host, struct ptwho_record record, const void *payload);

#define MADE_PUT(host, kind, on, payload)                                                 \
	made_put(host,                                                                    \
		 (struct ptwho_record){ sizeof(*(payload)), PTWHO_RECORD_##kind, 0, (on), \
					.time = (host)->now },                            \
		 payload)

/* Sends the host record, which made_restate() sends again. */
void made_begin(struct made_host *host, struct record_sink *sink);
void made_restate(struct made_host *host);
void made_start_cpu(struct made_host *host, uint32_t cpu, struct ptwho_thread thread);
/* Says which thread is on @cpu, as a dump does. */
void made_tell_running(struct made_host *host, uint32_t cpu);

/* The switch, and the load of the thread's CR3 if it has one. */
void made_switch(struct made_host *host, uint32_t cpu, struct ptwho_thread next);
/* Also for a change of CR3 inside the guest. */
void made_enter(struct made_host *host, uint32_t cpu, uint64_t vmcs, uint64_t cr3);
void made_exit(struct made_host *host, uint32_t cpu);

/* Each CPU sends its trace and a clock record. None may be in a guest. */
void made_tick(struct made_host *host);
void made_stop(struct made_host *host);

#endif /* SUPPORT_MADE_HOST_H */
