// SPDX-License-Identifier: MIT
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "guest/table.h"
#include "guest/table_csv.h"
#include "util/io.h"

/* The file of an agent that was killed, or still runs, may end inside a message. */
static int parse_stream(struct guest_table *table, const uint8_t *bytes, size_t size)
{
	struct guest_message message;
	size_t at = 0;
	int length;

	while ((length = wire_decode(bytes + at, size - at, &message)) > 0) {
		if (message_list_add(&table->list, &message))
			return -ENOMEM;
		at += length;
	}
	if (length < 0)
		table->damaged_at = at;
	/* End with a greeting, which voids the names: they hold only while the agent ran. */
	return message_list_add(&table->list, &(struct guest_message){ .type = WIRE_HELLO });
}

static int read_table(struct guest_table *table, struct table_error *error)
{
	struct window file = { .fd = open(table->path, O_RDONLY | O_CLOEXEC) };
	int err = 0;

	if (file.fd < 0)
		return -errno;
	while (!err && !file.ended && file.size <= GUEST_TABLE_MAX_BYTES)
		err = window_fill(&file, 2 * file.size + 1);
	close(file.fd);

	if (!err && file.size > GUEST_TABLE_MAX_BYTES)
		err = table_refuse(error, 0,
				   "it is larger than 256 MiB; keep a shorter time in it");
	else if (!err && wire_is_greeting(file.bytes, file.size))
		err = parse_stream(table, file.bytes, file.size);
	else if (!err)
		err = table_parse_csv((const char *)file.bytes, file.size, &table->list, error);
	window_done(&file);
	return err;
}

static void free_table(struct guest_table *table)
{
	message_list_done(&table->list);
	free(table->vm);
	free(table->path);
	free(table);
}

int guest_tables_load(struct guest_tables *tables, const char *vm, const char *path,
		      struct table_error *error)
{
	struct guest_table **link = &tables->first, *table;
	int err;

	for (; *link; link = &(*link)->next) {
		if (!strcmp((*link)->vm, vm))
			return table_refuse(error, 0, "that VM has a table already; give only one");
	}
	table = calloc(1, sizeof(*table));
	if (!table)
		return -ENOMEM;
	table->vm = strdup(vm);
	table->path = strdup(path);
	err = table->vm && table->path ? read_table(table, error) : -ENOMEM;
	if (err)
		free_table(table);
	else
		*link = table;
	return err;
}

void guest_tables_done(struct guest_tables *tables)
{
	while (tables->first) {
		struct guest_table *table = tables->first;

		tables->first = table->next;
		free_table(table);
	}
}
