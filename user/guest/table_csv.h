/* SPDX-License-Identifier: MIT */
/* The CSV form of a guest's table, which docs/guests.md describes. */
#ifndef GUEST_TABLE_CSV_H
#define GUEST_TABLE_CSV_H

#include "guest/table.h"

/* Adds the rows to @list, in time order. Returns 0, -ENOMEM, or -EBADMSG and fills in @error. */
int table_parse_csv(const char *bytes, size_t size, struct message_list *list,
		    struct table_error *error);

/* Fills in @error, and returns -EBADMSG. */
int table_refuse(struct table_error *error, unsigned long line, const char *format, ...)
	__attribute__((format(printf, 3, 4)));

#endif /* GUEST_TABLE_CSV_H */
