/* SPDX-License-Identifier: MIT */
/*
 * Joins recordings into one. Each begins with a host record and stands alone, so neighbours share
 * the sideband around their cut, and a snapshot may repeat what a file has had. A record that
 * is no later than those already passed on is dropped. Times of a later boot are moved onto the
 * first boot's clock, and trace offsets that restart are shifted to continue the CPU's stream.
 * A VM that outlives its recorder keeps its first id.
 */
#ifndef RECORD_SPLICE_H
#define RECORD_SPLICE_H

#include <stdbool.h>
#include <stdint.h>

#include "record/vm_aliases.h"

struct splice_cpu {
	uint64_t clock;	   /* the time of its last clock record */
	uint64_t sideband; /* and of its latest sideband */
	uint64_t floor;	   /* sideband up to this time was in an earlier recording */
	uint64_t end;	   /* the offset after its last trace byte */
	uint64_t offset_shift;
	bool catching_up;
};

struct splice {
	struct record_sink sink;
	struct vm_aliases aliases; /* records pass these, then .joiner, and then go to .next */
	struct record_sink joiner;
	struct record_sink *next;
	struct ptwho_host host; /* the latest, as it was recorded */
	int64_t wall_offset;	/* the latest, from the joined clock. It places the next boot */
	uint64_t shift;
	uint64_t newest;
	uint64_t repeated_bytes; /* of trace */
	uint32_t cpu_limit;
	bool begun;
	bool awaits_clock;	 /* the latest recording has had no clock record yet */
	uint64_t newest_clock;	 /* of any CPU */
	uint64_t unbroken_since; /* all time from here to .newest_clock was passed on */
	bool out_of_order;	 /* a recording began before that, so it may have been no repeat */
	struct splice_cpu cpus[PTWHO_MAX_CPUS + 1]; /* the last is for PTWHO_NO_CPU */
};

/* Its sink returns -EXDEV for a recording from another host. */
struct splice *splice_new(struct record_sink *next);
/* If the next recording, which has this @host, is of another boot, moves its times by @shift. */
void splice_place(struct splice *splice, const struct ptwho_host *host, uint64_t shift);
/* Accepts NULL. */
void splice_free(struct splice *splice);

#endif /* RECORD_SPLICE_H */
