/* SPDX-License-Identifier: MIT */
/* The times on CLOCK_MONOTONIC that stand in records' payloads, and so move with their headers'. */
#ifndef RECORD_PAYLOAD_TIMES_H
#define RECORD_PAYLOAD_TIMES_H

#include "record/sink.h"

/* Puts the record with @shift added to those times. The header's is the caller's to move. */
int record_put_shifted(struct record_sink *sink, const struct ptwho_record *record,
		       const void *payload, uint64_t shift);

#endif /* RECORD_PAYLOAD_TIMES_H */
