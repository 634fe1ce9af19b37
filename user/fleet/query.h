/* SPDX-License-Identifier: MIT */
/* The SQL that reads the subjects of the chosen intervals. No value is ever part of it. */
#ifndef FLEET_QUERY_H
#define FLEET_QUERY_H

#include "fleet/columns.h"

/* Each row of an answer is the host, what is said here, and then a value for each column. */
enum query_type {
	QUERY_NAMES,  /* a fingerprint, for each subject */
	QUERY_SUMS,   /* the date of its last interval, for each subject and step */
	QUERY_STALLS, /* the boot's id, for each of the longest stalls */
};

#define FEW_STALLS  100
#define MANY_STALLS 20000

struct query {
	enum query_type type;
	struct columns columns;
	bool only_wanted; /* the subjects whose fingerprints are in the table "wanted" */
	bool by_pid;	  /* otherwise subjects that differ only in that are one, without a pid */
	bool by_step;
	bool has_many_stalls;
};

/* For sql_of() */
void print_query(FILE *sql, const void *query);

#endif /* FLEET_QUERY_H */
