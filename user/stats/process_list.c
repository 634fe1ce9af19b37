// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>

#include "stats/process_list.h"
#include "util/array.h"

#define MIN_PARTS_TO_JOIN 4096

struct process_sums {
	uint64_t born;
	uint64_t time, bytes, switches;
	uint64_t named_at;
	int32_t pid;
	uint8_t flags;
	bool is_left_out;
	bool has_own_name; /* .comm is the process's, and not that of one of its threads */
	char comm[PTWHO_COMM_BYTES + 1];
};

/* A process's parts follow each other, and the one with the best name is the last. */
static int compare_parts(const void *left, const void *right)
{
	const struct process_sums *a = left, *b = right;

	if (a->born != b->born)
		return a->born < b->born ? -1 : 1;
	if (a->pid != b->pid)
		return a->pid < b->pid ? -1 : 1;
	if (a->has_own_name != b->has_own_name)
		return a->has_own_name - b->has_own_name;
	if (a->named_at != b->named_at)
		return a->named_at < b->named_at ? -1 : 1;
	return strcmp(a->comm, b->comm);
}

void process_list_join(struct process_list *list)
{
	struct process_sums *all = list->processes;
	size_t count = 0;

	if (list->count)
		qsort(all, list->count, sizeof(*all), compare_parts);
	for (size_t i = 0; i < list->count; i++) {
		struct process_sums part = all[i];

		if (count && all[count - 1].born == part.born && all[count - 1].pid == part.pid) {
			count--;
			part.time += all[count].time;
			part.bytes += all[count].bytes;
			part.switches += all[count].switches;
			part.is_left_out &= all[count].is_left_out;
		}
		all[count++] = part;
	}
	list->count = list->joined = count;
}

int process_list_add(struct process_list *list, const struct row *part)
{
	const struct identity *who = &part->who;
	struct process_sums *sums;

	/* Parts may add a quarter to the memory, which bounds the sorting at a few times in all. */
	if (list->count >= list->joined + list->joined / 4 + MIN_PARTS_TO_JOIN)
		process_list_join(list);
	if (array_reserve(&list->processes, &list->capacity, list->count + 1))
		return -ENOMEM;
	sums = &list->processes[list->count++];
	*sums = (struct process_sums){
		who->process_born, part->time,	      part->bytes,
		part->switches,	   part->named_at,    who->pid,
		who->flags,	   part->is_left_out, *who->process_comm != '\0',
	};
	memcpy(sums->comm, who->comm, sizeof(sums->comm));
	return 0;
}

struct row process_list_row(const struct process_list *list, size_t index)
{
	const struct process_sums *sums = &list->processes[index];
	struct row row = { NOBODY,
			   NO_ID,
			   .time = sums->time,
			   .bytes = sums->bytes,
			   .switches = sums->switches,
			   .is_left_out = sums->is_left_out };

	row.who.where = WHERE_HOST;
	row.who.flags = sums->flags;
	row.who.pid = sums->pid;
	row.who.process_born = sums->born;
	memcpy(row.who.comm, sums->comm, sizeof(row.who.comm));
	return row;
}

void process_list_done(struct process_list *list)
{
	free(list->processes);
}
