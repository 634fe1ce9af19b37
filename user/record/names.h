/* SPDX-License-Identifier: MIT */
/* What the numbers in records are called in output. */
#ifndef RECORD_NAMES_H
#define RECORD_NAMES_H

/* For scripts, such as "ring_full". */
const char *gap_cause_name(unsigned int cause);

/* For people: what happened, and what to do about it, or NULL if it is no fault. */
const char *gap_cause_advice(unsigned int cause);

#endif /* RECORD_NAMES_H */
