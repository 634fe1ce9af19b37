/* SPDX-License-Identifier: MIT */
/*
 * Counters by name, of which only so many are shown. At each settlement the busiest names keep or
 * get a place, and what the others did since the last one goes to LEDGER_OTHERS. So every counter
 * only grows, and nothing is left uncounted.
 */
#ifndef SERVICE_LEDGER_H
#define SERVICE_LEDGER_H

#include "attrib/span.h"
#include "util/map.h"
#include "util/text.h"

#define LEDGER_OTHERS "(others)"

enum ledger_counter {
	LEDGER_TIME,
	LEDGER_HOST_TIME,
	LEDGER_STEAL,
	LEDGER_EXITS,
	LEDGER_SWITCHES,
	LEDGER_COUNTERS
};

/* Clean text, so that no two keys can print alike. Padded with NUL. */
struct ledger_key {
	char vm[TEXT_CLEAN_BYTES(VM_NAME_BYTES)];
	char process[TEXT_CLEAN_BYTES(PTWHO_COMM_BYTES)];
};

struct ledger_entry {
	uint64_t counters[LEDGER_COUNTERS];
	uint64_t unsettled[LEDGER_COUNTERS];
	uint64_t score;	 /* recent time, fading */
	uint64_t active; /* when it last ran */
};

struct ledger {
	struct map entries;
	struct ledger_key others;
};

/* With @by_process the others are a process of that name, else a VM. */
void ledger_init(struct ledger *ledger, bool by_process);
void ledger_done(struct ledger *ledger);

/* These return 0 or -ENOMEM. */
int ledger_add(struct ledger *ledger, const char *vm, const char *process,
	       const uint64_t amounts[LEDGER_COUNTERS], uint64_t now);
/* Leaves at most @places entries beside the others'. Names that have long been idle lose theirs. */
int ledger_settle(struct ledger *ledger, size_t places, uint64_t now);

#endif /* SERVICE_LEDGER_H */
