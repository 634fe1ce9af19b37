/* SPDX-License-Identifier: MIT */
/* A guest's names from a file: an agent's, or a CSV table. */
#ifndef GUEST_TABLE_H
#define GUEST_TABLE_H

#include "guest/wire.h"

#define GUEST_TABLE_MAX_BYTES (256u << 20)

struct guest_table {
	char *vm; /* a name, a vm_id or the VMM's pid */
	char *path;
	struct message_list list;
	uint64_t damaged_at; /* in an agent's file, the offset from which it is unreadable, or 0 */
	bool matched;	     /* a VM in the input matched .vm */
	bool used;	     /* and the table had names for some of that VM's time */
	struct guest_table *next;
};

/* Zero-initialised, it holds no tables. */
struct guest_tables {
	struct guest_table *first;
};

struct table_error {
	unsigned long line; /* or 0 */
	char text[256];	    /* the cause and the remedy */
};

/* Returns 0, the error of a read, or -EBADMSG and fills in @error. */
int guest_tables_load(struct guest_tables *tables, const char *vm, const char *path,
		      struct table_error *error);
void guest_tables_done(struct guest_tables *tables);

#endif /* GUEST_TABLE_H */
