// SPDX-License-Identifier: MIT
/*
 * Prints all that ptwho/span.h gives, one JSON object a line, for test_spans.py.
 *
 *	print_spans [NAME=VALUE...] [PATH...]
 *
 * The names are those of struct ptwho_read_options, and: spans=1; by=N, which may be repeated;
 * events=1; fail=N and stop=N, to end the read at the Nth callback. A path of "-" is standard
 * input, and without any it reads live. Names in the input must need no escapes.
 */
#include <dirent.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <ptwho/span.h>

#define NUMBER(from, field) printf(", \"" #field "\": %" PRId64, (int64_t)(from)->field)
#define TEXT(from, field)   printf(", \"" #field "\": \"%s\"", (from)->field)
#define FAILURE		    42

static struct ptwho_reader *reader;
static struct {
	uint64_t spans, events, fail, stop, groupings;
} plan;
static uint64_t calls;
static int threads_seen;

static int count_threads(void)
{
	DIR *tasks = opendir("/proc/self/task");
	int count = 0;

	for (struct dirent *entry; tasks && (entry = readdir(tasks));)
		count += entry->d_name[0] != '.';
	if (tasks)
		closedir(tasks);
	return count;
}

static int end_call(void)
{
	puts("}");
	if (!calls++)
		threads_seen = count_threads();
	if (calls == plan.stop)
		ptwho_reader_stop(reader);
	return calls == plan.fail ? FAILURE : 0;
}

static void print_who(const struct ptwho_thread_context *who)
{
	NUMBER(who, where);
	NUMBER(who, cr3);
	NUMBER(who, vmcs);
	NUMBER(who, pid);
	NUMBER(who, tid);
	NUMBER(who, vm_pid);
	NUMBER(who, vcpu);
	TEXT(who, comm);
	TEXT(who, vm);
}

static int on_span(void *user, const struct ptwho_span *span)
{
	printf("{\"is\": \"%s\", \"cause\": \"%s\"", (const char *)user,
	       ptwho_gap_cause_name(span->cause));
	print_who(span->who);
	NUMBER(span, cpu);
	NUMBER(span, start);
	NUMBER(span, end);
	NUMBER(span, wall_time);
	NUMBER(span, user_time);
	NUMBER(span, offset);
	NUMBER(span, bytes);
	NUMBER(span, flags);
	return end_call();
}

static void print_row(const struct ptwho_row *row, bool first)
{
	printf("%s{\"cpu\": %" PRIu32, first ? "" : ", ", row->cpu);
	print_who(row->who);
	NUMBER(row, flags);
	NUMBER(row, time);
	NUMBER(row, user_time);
	NUMBER(row, bytes);
	NUMBER(row, switches);
	NUMBER(row, host_time);
	NUMBER(row, guest_time);
	NUMBER(row, idle_time);
	NUMBER(row, unattributed);
	putchar('}');
}

static int on_totals(void *user, const struct ptwho_totals *totals)
{
	printf("{\"is\": \"%s\"", (const char *)user);
	TEXT(totals->host, name);
	NUMBER(totals, by);
	NUMBER(totals, flags);
	NUMBER(totals, start);
	NUMBER(totals, end);
	NUMBER(totals, total);
	NUMBER(totals, estimated);
	NUMBER(totals, unattributed);
	printf(", \"losses\": {");
	for (size_t i = 0; i < totals->loss_count; i++)
		printf("%s\"%s\": {\"time\": %" PRIu64 ", \"count\": %" PRIu64 "}", i ? ", " : "",
		       ptwho_gap_cause_name(i), totals->losses[i].time, totals->losses[i].count);
	printf("}, \"rows\": [");
	for (size_t i = 0; i < totals->row_count; i++)
		print_row(totals->rows[i], !i);
	putchar(']');
	return end_call();
}

static int on_event(void *user, const struct ptwho_event *event)
{
	printf("{\"is\": \"%s\"", (const char *)user);
	NUMBER(event, time);
	return end_call();
}

#define TAKE(to, field, value)                             \
	if (!strncmp(setting, #field "=", sizeof(#field))) \
	(to)->field = (value)

static void take(const char *setting, struct ptwho_read_options *options)
{
	const char *text = strchr(setting, '=') + 1;
	uint64_t number = strtoull(text, NULL, 0);

	TAKE(options, vm, text);
	TAKE(options, comm, text);
	TAKE(options, cpus, text);
	TAKE(options, pid, (int32_t)number);
	TAKE(options, from, number);
	TAKE(options, to, number);
	TAKE(options, from_base, number);
	TAKE(options, to_base, number);
	TAKE(options, totals_period, number);
	TAKE(options, threads, number);
	TAKE(options, size, number);
	TAKE(&plan, spans, number);
	TAKE(&plan, events, number);
	TAKE(&plan, fail, number);
	TAKE(&plan, stop, number);
	if (!strncmp(setting, "by=", 3))
		plan.groupings |= 1ull << number % 64;
}

int main(int argc, char **argv)
{
	struct ptwho_read_options options = { .size = sizeof(options) };
	struct ptwho_read_stats stats = { .size = sizeof(stats) };
	int at = 1, err;

	for (; at < argc && strchr(argv[at], '=') && argv[at][0] != '/'; at++)
		take(argv[at], &options);
	if (at == argc)
		err = ptwho_reader_open_live(&options, &reader);
	else if (!strcmp(argv[at], "-"))
		err = ptwho_reader_open_fd(0, &options, &reader);
	else
		err = ptwho_reader_open_paths((const char *const *)argv + at, argc - at, &options,
					      &reader);
	if (!err && plan.spans)
		err = ptwho_reader_on_span(reader, on_span, "span");
	if (!err && plan.events)
		err = ptwho_reader_on_event(reader, on_event, "event");
	for (unsigned int by = 0; by < 64 && !err; by++) {
		if (plan.groupings >> by & 1)
			err = ptwho_reader_on_totals(reader, by, on_totals, "totals");
	}
	if (!err)
		err = ptwho_reader_run(reader);
	ptwho_reader_stats(reader, &stats);
	ptwho_reader_close(reader);

	printf("{\"is\": \"end\", \"result\": %d, \"threads\": %d", err, threads_seen);
	NUMBER(&stats, events);
	NUMBER(&stats, gaps);
	NUMBER(&stats, damaged_bytes);
	NUMBER(&stats, truncated);
	NUMBER(&stats, skipped_files);
	puts("}");
	return 0;
}
