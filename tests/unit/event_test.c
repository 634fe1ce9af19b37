// SPDX-License-Identifier: MIT
/* The calls of event.h, task.h and marker.h that the command does not make. */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

#include <ptwho/marker.h>
#include <ptwho/task.h>

#include "support/dice.h"

static struct ptwho_event *made_exit(unsigned int type, unsigned int version, size_t size)
{
	struct ptwho_exit end = { { .pid = 5, .tid = 6, .comm = "sh" }, .status = 3 };
	struct ptwho_record record = { size, type, version, 1, .time = 2000000001, .pid = 5, 6 };
	struct ptwho_event *event;

	assert_int_equal(ptwho_event_from_record(&record, &end, 100, &event), 0);
	return event;
}

static struct ptwho_event_data decoded(const struct ptwho_event *event)
{
	struct ptwho_event_data data = { .size = sizeof(data) };

	assert_int_equal(ptwho_event_decode(event, &data), 0);
	return data;
}

static void a_record_becomes_a_typed_event(void **state)
{
	struct ptwho_event *event = made_exit(PTWHO_RECORD_EXIT, 0, sizeof(struct ptwho_exit));
	struct ptwho_field fields[PTWHO_SCHEMA_FIELDS];

	assert_int_equal(event->wall_time, 2000000101);
	assert_int_equal(decoded(event).type, PTWHO_RECORD_EXIT);
	assert_int_equal(decoded(event).as.exit.status, 3);
	assert_int_equal(ptwho_event_fields(event, fields), 10);
	assert_string_equal(fields[7].name, "status");
	assert_int_equal(fields[7].type, PTWHO_FIELD_UNSIGNED);
	assert_int_equal(fields[7].number, 3);

	event->opcode = PTWHO_OPCODE_START;
	assert_int_equal(decoded(event).type, PTWHO_RECORD_UNKNOWN);
	event->opcode = PTWHO_OPCODE_STOP;
	event->provider.bytes[0] ^= 1;
	assert_int_equal(decoded(event).type, PTWHO_RECORD_UNKNOWN);
	ptwho_event_free(event);
}

static void an_older_payload_lacks_the_newer_fields(void **state)
{
	struct ptwho_event *event = made_exit(PTWHO_RECORD_EXIT, 0, sizeof(struct ptwho_thread));
	struct ptwho_field fields[PTWHO_SCHEMA_FIELDS];

	assert_int_equal(decoded(event).as.exit.status, 0);
	assert_int_equal(ptwho_event_fields(event, fields), 7);
	ptwho_event_free(event);
}

static void an_unknown_event_keeps_its_payload(void **state)
{
	struct ptwho_event *events[] = { made_exit(PTWHO_RECORD_EXIT, 1, 8),
					 made_exit(0x7705, 0, 8) };

	for (int i = 0; i < 2; i++) {
		assert_int_equal(decoded(events[i]).type, PTWHO_RECORD_UNKNOWN);
		assert_string_equal(events[i]->name, "unknown");
		assert_int_equal(events[i]->payload_size, 8);
		assert_memory_equal(events[i]->payload, "\5\0\0\0\6\0\0\0", 8);
		ptwho_event_free(events[i]);
	}
}

static void a_copy_outlives_all_that_it_was_made_from(void **state)
{
	struct ptwho_event *event = made_exit(PTWHO_RECORD_EXIT, 0, sizeof(struct ptwho_exit)),
			   *copy;
	struct ptwho_thread_context context = { .where = PTWHO_PLACE_HOST,
						.vcpu = -1,
						.comm = "sh" };
	struct ptwho_cpu_sample sample = { 1, 2000000, 0x20 };
	uint64_t frames[] = { 0x10, 0x20 };
	struct ptwho_stack_trace stack = { frames, 2, 1 };
	const char *wanted =
		"      2.000000001   1       5       6  process  end               pid=5 tid=6 parent=0 "
		"comm=\"sh\" root=0x0 space=0 flags=0x0 status=3 signal=0 last=no | host comm=\"sh\" | "
		"2000 MHz | ip 0x20 | stack 0x10 0x20";
	char line[256];

	event->context = &context;
	event->sample = &sample;
	event->stack = &stack;
	assert_int_equal(ptwho_event_copy(event, &copy), 0);
	memset((void *)event->payload, 0xff, event->payload_size);
	ptwho_event_free(event);
	frames[0] = sample.ip = stack.count = context.where = 0;

	for (size_t size = 1; size <= sizeof(line); size++) {
		memset(line, '#', sizeof(line));
		assert_int_equal(ptwho_event_format(copy, line, size), strlen(wanted));
		assert_true(strlen(line) < size && !strncmp(line, wanted, size - 1));
	}
	assert_int_equal(ptwho_event_format(copy, NULL, 0), strlen(wanted));
	ptwho_event_free(copy);
}

/* A raw stream in which a task runs once. */
static int marked_stream(void)
{
	static const char start[] = "\2\x82\2\x82\2\x82\2\x82\2\x82\2\x82\2\x82\2\x82"
				    "\x19\1\0\0\0\0\0\0\2\x43\0\5\0\0\0\0\2\x23";
	int fd = memfd_create("trace", 0);

	assert_int_equal(write(fd, start, sizeof(start) - 1), sizeof(start) - 1);
	for (int kind = PTWHO_MARKER_TASK_EXEC_BEGIN; kind <= PTWHO_MARKER_TASK_EXEC_END; kind++) {
		uint64_t word = ptwho_marker_word(kind, 0, 9);

		assert_int_equal(write(fd, "\2\x32", 2) + write(fd, &word, 8), 10);
	}
	lseek(fd, 0, SEEK_SET);
	return fd;
}

static int count_hook(void *user, const struct ptwho_task_event *event)
{
	((int *)user)[event->hook]++;
	return 0;
}

static int refuse_hook(void *user, const struct ptwho_task_event *event)
{
	return -ECANCELED;
}

static int refuse_event(void *user, const struct ptwho_event *event)
{
	++*(int *)user;
	return 42;
}

static int ignore_event(void *user, const struct ptwho_event *event)
{
	return 0;
}

static void a_reader_gives_events_and_hooks_at_once(void **state)
{
	struct ptwho_read_options options = { .size = sizeof(options), .providers = "pt" };
	struct ptwho_read_stats stats = { .size = sizeof(stats) };
	int fd = marked_stream(), counts[PTWHO_HOOKS] = {};
	struct ptwho_task_hooks hooks = { sizeof(hooks), counts, .otherwise = count_hook };
	const int wanted[PTWHO_HOOKS] = { 1, 1, 0, 1, 1, 1, 1, 1 };
	struct ptwho_reader *reader;

	assert_int_equal(ptwho_reader_open_fd(fd, &options, &reader), 0);
	assert_int_equal(ptwho_reader_on_tasks(reader, &hooks), 0);
	assert_int_equal(ptwho_reader_on_event(reader, ignore_event, NULL), 0);
	assert_int_equal(ptwho_reader_run(reader), 0);
	assert_int_equal(ptwho_reader_run(reader), -EALREADY);
	assert_int_equal(ptwho_reader_stats(reader, &stats), 0);
	assert_int_equal(stats.events, 3);
	assert_memory_equal(counts, wanted, sizeof(wanted));
	assert_string_equal(ptwho_hook_name(PTWHO_HOOK_TASK_DEADLINE_SET), "task_deadline_set");
	ptwho_reader_close(reader);
	close(fd);
}

static void a_callbacks_result_comes_back_unchanged(void **state)
{
	struct ptwho_task_hooks hooks = { sizeof(hooks), .task_exec_begin = refuse_hook };
	int fd = marked_stream(), calls = 0;
	struct ptwho_reader *reader;

	assert_int_equal(ptwho_reader_open_fd(fd, NULL, &reader), 0);
	assert_int_equal(ptwho_reader_on_event(reader, refuse_event, &calls), 0);
	assert_int_equal(ptwho_reader_run(reader), 42);
	ptwho_reader_close(reader);
	assert_int_equal(calls, 1);

	lseek(fd, 0, SEEK_SET);
	assert_int_equal(ptwho_reader_open_fd(fd, NULL, &reader), 0);
	assert_int_equal(ptwho_reader_on_tasks(reader, &hooks), 0);
	assert_int_equal(ptwho_reader_run(reader), -ECANCELED);
	ptwho_reader_close(reader);
	close(fd);
}

static void options_from_a_newer_program_are_refused(void **state)
{
	struct {
		struct ptwho_read_options options;
		uint64_t newer;
	} grown = { { .size = sizeof(grown) }, 1 };
	struct ptwho_read_options flagged = { .size = sizeof(flagged), .flags = 1u << 20 };
	struct ptwho_reader *reader;

	assert_int_equal(ptwho_reader_open_fd(0, &grown.options, &reader), -E2BIG);
	assert_int_equal(ptwho_reader_open_fd(0, &flagged, &reader), -EINVAL);
	assert_int_equal(ptwho_reader_open_fd(-1, NULL, &reader), -EBADF);
}

static void a_packed_deadline_is_never_early_and_hardly_late(void **state)
{
	struct dice dice = { 1 };

	for (int i = 0; i < 100000; i++) {
		uint64_t ns = dice_bits(&dice, 1 + dice_below(&dice, 41));
		uint16_t packed = ptwho_marker_pack_time(ns);

		assert_in_range((uint64_t)(packed & 0x7ff) << (packed >> 11), ns, ns + ns / 1000);
	}
	assert_int_equal(ptwho_marker_pack_time(UINT64_MAX), UINT16_MAX);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_record_becomes_a_typed_event),
		cmocka_unit_test(an_older_payload_lacks_the_newer_fields),
		cmocka_unit_test(an_unknown_event_keeps_its_payload),
		cmocka_unit_test(a_copy_outlives_all_that_it_was_made_from),
		cmocka_unit_test(a_reader_gives_events_and_hooks_at_once),
		cmocka_unit_test(a_callbacks_result_comes_back_unchanged),
		cmocka_unit_test(options_from_a_newer_program_are_refused),
		cmocka_unit_test(a_packed_deadline_is_never_early_and_hardly_late),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
