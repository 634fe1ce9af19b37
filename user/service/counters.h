/* SPDX-License-Identifier: MIT */
/*
 * Counters by name, of which only a limited number are shown as series. Each counters_settle()
 * keeps the busiest names, and adds what the others did since the last call to COUNTERS_OTHERS. So
 * every counter only grows, and nothing is left uncounted.
 */
#ifndef SERVICE_COUNTERS_H
#define SERVICE_COUNTERS_H

#include "attrib/span.h"
#include "util/map.h"
#include "util/text.h"

#define COUNTERS_OTHERS "(others)"

enum counters_counter {
	COUNTERS_TIME,
	COUNTERS_HOST_TIME,
	COUNTERS_STEAL,
	COUNTERS_EXITS,
	COUNTERS_SWITCHES,
	COUNTERS_COUNTERS
};

/* Clean text, so that no two keys can print alike. Padded with NUL. */
struct counters_key {
	char vm[TEXT_CLEAN_BYTES(VM_NAME_BYTES)];
	char process[TEXT_CLEAN_BYTES(PTWHO_COMM_BYTES)];
};

struct counters_entry {
	uint64_t counters[COUNTERS_COUNTERS];
	uint64_t unsettled[COUNTERS_COUNTERS];
	uint64_t score;	 /* recent time, fading */
	uint64_t active; /* when it last ran */
};

struct counters {
	struct map entries;
	struct counters_key others;
};

/* COUNTERS_OTHERS is the name of a process with @by_process, and otherwise of a VM. */
void counters_init(struct counters *counters, bool by_process);
void counters_done(struct counters *counters);

/* These return 0 or -ENOMEM. */
int counters_add(struct counters *counters, const char *vm, const char *process,
		 const uint64_t amounts[COUNTERS_COUNTERS], uint64_t now);
/*
 * Keeps at most @places entries beside COUNTERS_OTHERS, and drops names that have long been idle.
 */
int counters_settle(struct counters *counters, size_t places, uint64_t now);

#endif /* SERVICE_COUNTERS_H */
