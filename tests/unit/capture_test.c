// SPDX-License-Identifier: MIT
/* A capture gives back the very records that were written, however many threads compressed it. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

#include "capture/reader.h"
#include "capture/writer.h"
#include "support/core.h"
#include "support/dice.h"
#include "util/array.h"
#include "util/util.h"

#define MIB (1u << 20)

/* A sink that keeps a row of records. */
struct row {
	struct record_sink sink;
	uint8_t *bytes;
	size_t size, capacity;
};

static int keep(struct record_sink *sink, const struct ptwho_record *record, const void *payload)
{
	struct row *row = container_of(sink, struct row, sink);
	size_t size = record_stored_bytes(record->size);

	assert_int_equal(array_reserve(&row->bytes, &row->capacity, row->size + size), 0);
	memcpy(row->bytes + row->size, record, sizeof(*record));
	record_read(row->bytes + row->size + sizeof(*record), size - sizeof(*record), record,
		    payload);
	row->size += size;
	return 0;
}

/* Flips a few bits, or none. */
static void disturb(struct dice *dice, void *bytes, size_t size)
{
	while (size && dice_one_in(dice, 3))
		((uint8_t *)bytes)[dice_below(dice, size)] ^= 1 << dice_below(dice, 8);
}

/* Of any magnitude up to 2^@bits. */
static uint64_t some(struct dice *dice, unsigned int bits)
{
	return dice_below(dice, 2ull << dice_below(dice, bits));
}

static void add_trace(struct row *row, struct dice *dice)
{
	struct core core = { .cr3 = 0x1000, .offset = dice_roll(dice) >> 1 };
	struct ptwho_record record = { .type = PTWHO_RECORD_TRACE, .offset = core.offset };
	size_t from;

	core_start(&core, 0);
	for (uint64_t left = some(dice, 7); left; left--)
		core_load_cr3(&core, core.now + some(dice, 21), some(dice, 11) << 12,
			      dice_one_in(dice, 2));
	disturb(dice, core.out.bytes, core.out.size);
	/* A ring is drained at any byte, also inside a packet. */
	from = dice_below(dice, 40);
	record.offset += dice_one_in(dice, 8) ? 0 : from;
	record.size = 1 + dice_below(dice, core.out.size - from);
	keep(&row->sink, &record, core.out.bytes + from);
	encoder_done(&core.out);
}

static void add_exits(struct row *row, struct dice *dice)
{
	struct ptwho_record record = { sizeof(struct ptwho_vm_exit), PTWHO_RECORD_VM_EXIT,
				       .time = dice_one_in(dice, 2) ? -some(dice, 30) : 1 };
	struct ptwho_vm_exit exit = { .sequence = -some(dice, 5) };

	for (uint64_t left = some(dice, 7); left; left--) {
		exit.entered = record.time + some(dice, 26);
		record.time = exit.entered + some(dice, 26);
		exit.reason = some(dice, 10);
		exit.sequence++;
		disturb(dice, &exit, sizeof(exit));
		if (dice_one_in(dice, 4))
			disturb(dice, &record.version,
				sizeof(record) - offsetof(struct ptwho_record, version));
		keep(&row->sink, &record, &exit);
	}
}

static void add_others(struct row *row, struct dice *dice)
{
	struct ptwho_record record = { dice_below(dice, 120),
				       PTWHO_RECORD_SWITCH + dice_below(dice, 300) };
	uint8_t payload[120] = {};

	for (uint64_t left = some(dice, 6); left; left--) {
		record.time = dice_one_in(dice, 9) ? dice_roll(dice) : record.time + some(dice, 20);
		record.offset = some(dice, 60);
		disturb(dice, payload, record.size);
		keep(&row->sink, &record, payload);
	}
}

/* Records as a host makes them, and all kinds of near misses. */
static struct row make_records(uint64_t seed, size_t size)
{
	void (*const adders[])(struct row *, struct dice *) = { add_trace, add_exits, add_others };
	struct row row = { { keep } };
	struct dice dice = { seed };

	while (row.size < size)
		adders[dice_below(&dice, ARRAY_SIZE(adders))](&row, &dice);
	return row;
}

/* Returns the writer's error. */
static int write_records(int fd, const struct row *row, const struct capture_workers *workers)
{
	struct capture_writer *writer;
	int err = 0;

	assert_int_equal(capture_writer_new_threaded(fd, workers, &writer), 0);
	for (size_t at = 0; !err && at < row->size;) {
		const struct ptwho_record *record = (const void *)(row->bytes + at);

		err = record_put(capture_writer_sink(writer), record, record + 1);
		at += record_stored_bytes(record->size);
	}
	if (err)
		assert_int_equal(capture_writer_flush(writer), err);
	err = capture_writer_flush(writer);
	assert_int_equal(capture_writer_bytes(writer), lseek(fd, 0, SEEK_CUR));
	capture_writer_free(writer);
	return err;
}

static struct capture_state read_records(int fd, struct row *row)
{
	struct window input = { .fd = fd };
	struct capture_state state;

	assert_int_equal(lseek(fd, 0, SEEK_SET), 0);
	assert_int_equal(capture_read(&input, &row->sink, &state), 0);
	assert_int_equal(state.damaged_bytes + state.lost_chunks, 0);
	window_done(&input);
	return state;
}

static void any_records_come_back(void **state)
{
	for (uint64_t seed = 1; seed <= 200; seed++) {
		struct row written = make_records(seed, seed % 50 ? seed * 500 : 3 * MIB);
		struct row back = { { keep } };
		int fd = memfd_create("capture", 0);

		assert_int_equal(write_records(fd, &written, &(struct capture_workers){ 1 }), 0);
		read_records(fd, &back);
		assert_int_equal(back.size, written.size);
		assert_true(!memcmp(back.bytes, written.bytes, written.size));
		free(written.bytes);
		free(back.bytes);
		close(fd);
	}
}

static void the_file_does_not_depend_on_the_threads(void **state)
{
	struct row row = make_records(1, (size_t)15 * MIB);
	uint8_t *first = NULL;
	size_t first_size = 0;

	for (unsigned int threads = 1; threads <= 8; threads *= 2) {
		int fd = memfd_create("capture", 0);
		uint8_t *file;
		size_t size;

		assert_int_equal(write_records(fd, &row, &(struct capture_workers){ threads }), 0);
		size = lseek(fd, 0, SEEK_CUR);
		file = mmap(NULL, size, PROT_READ, MAP_SHARED, fd, 0);
		close(fd);
		if (!first) {
			first = file;
			first_size = size;
			continue;
		}
		assert_int_equal(size, first_size);
		assert_true(!memcmp(file, first, size));
		munmap(file, size);
	}
	munmap(first, first_size);
	free(row.bytes);
}

static int refuse_the_second(void *context)
{
	return ++*(int *)context == 2 ? -ENOSPC : 0;
}

static void an_error_between_chunks_ends_the_file_there(void **state)
{
	struct row row = make_records(1, (size_t)8 * MIB), back = { { keep } };
	int fd = memfd_create("capture", 0), calls = 0;
	struct capture_workers workers = { 3, refuse_the_second, .context = &calls };

	assert_int_equal(write_records(fd, &row, &workers), -ENOSPC);
	assert_int_equal(read_records(fd, &back).chunks, 2);
	assert_true(!memcmp(back.bytes, row.bytes, back.size));
	free(row.bytes);
	free(back.bytes);
	close(fd);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(any_records_come_back),
		cmocka_unit_test(the_file_does_not_depend_on_the_threads),
		cmocka_unit_test(an_error_between_chunks_ends_the_file_there),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
