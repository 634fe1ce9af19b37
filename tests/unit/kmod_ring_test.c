// SPDX-License-Identifier: MIT
/*
 * The module's ring and ToPA arithmetic, against a CPU that knows only the SDM's table format and a
 * reader that is slow, stalled or hostile by turns.
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "../../kmod/ring.c" /* NOLINT(bugprone-suspicious-include) */
#include "../../kmod/topa.c" /* NOLINT(bugprone-suspicious-include) */

#define PAGE	     4096ULL
#define TABLES_AT    (1ULL << 40)
#define REGIONS_AT   (1ULL << 41)
#define ADDRESS_MASK 0x000ffffffffff000ULL
#define CELL	     64 /* memory is modelled in cells, each holding its offset in the stream */
#define SEEDS	     60
#define TICKS	     1500

struct machine {
	struct ring ring;
	struct topa topa;
	u64 *cells;
	u64 written;
	u64 tail;
	bool tracing;
	bool stopped;
	struct topa_pointer pointer;
	unsigned short seed[3];
};

static u64 below(struct machine *machine, u64 limit)
{
	return ((u64)nrand48(machine->seed) << 31 | nrand48(machine->seed)) % limit;
}

/* Tables and regions lie in reverse order, so that nothing works by being contiguous. */
static void build(struct machine *machine, u64 bytes, u32 region_shift, bool single, bool overwrite)
{
	struct topa *topa = &machine->topa;

	topa_init(topa, bytes, region_shift, single);
	topa->slots = calloc(topa->tables, PAGE);
	topa->table_address = calloc(topa->tables, sizeof(u64));
	for (u32 i = 0; i < topa->tables; i++)
		topa->table_address[i] = TABLES_AT - i * PAGE;
	for (u32 i = 0; i < topa->regions; i++)
		topa_set_region(topa, i, REGIONS_AT - ((u64)i << region_shift));

	machine->ring = (struct ring){ .marks = calloc(MIN_MARKS, sizeof(struct ptwho_mark)),
				       .mark_count = MIN_MARKS,
				       .bytes = bytes,
				       .region_bytes = 1ULL << region_shift,
				       .single_entry = single,
				       .overwrite = overwrite };
	machine->cells = calloc(bytes / CELL, sizeof(u64));
}

static void build_at_random(struct machine *machine, unsigned int seed, bool overwrite)
{
	bool single = seed % 3 == 0;
	u64 bytes = PTWHO_MIN_RING_BYTES << seed % 7;
	u32 best = __builtin_ctzll(ring_region_bytes(bytes, single));

	*machine = (struct machine){ .seed = { seed, 1, 2 } };
	build(machine, bytes, seed % 2 ? best : 12 + below(machine, best - 11), single, overwrite);
}

static void destroy(struct machine *machine)
{
	free(machine->topa.slots);
	free(machine->topa.table_address);
	free(machine->ring.marks);
	free(machine->cells);
}

static u64 fetch_entry(const struct machine *machine, u64 base, u64 index)
{
	u64 table = (TABLES_AT - base) / PAGE;

	assert_true(base % PAGE == 0 && table < machine->topa.tables && index < 512);
	return machine->topa.slots[table * 512 + index];
}

/* The CPU: writes up to @cells, and returns how many it wrote before it met a STOP. */
static u64 cpu_write(struct machine *machine, u64 cells)
{
	u64 base = machine->pointer.base, offset = machine->pointer.mask_ptrs >> 32;
	u64 index = (u32)machine->pointer.mask_ptrs >> 7, done = 0;

	machine->stopped = false;
	assert_false(fetch_entry(machine, base, index) & 1);
	assert_true(offset < machine->ring.region_bytes);

	while (done < cells && !machine->stopped) {
		u64 entry = fetch_entry(machine, base, index);
		u64 address = entry & ADDRESS_MASK, size = PAGE << (entry >> 6 & 15);

		if (entry & 1) {
			assert_true(index > 0 && entry == (address | 1));
			assert_false(machine->ring.single_entry);
			base = address;
			index = 0;
			continue;
		}
		assert_true(address && address % size == 0 && !(entry & ~(ADDRESS_MASK | 0x3d0)));
		if (machine->ring.single_entry)
			assert_int_equal(fetch_entry(machine, base, 1), base | 1);

		for (; done < cells && offset < size; done++, offset += CELL) {
			machine->cells[(REGIONS_AT - address + offset) / CELL] = machine->written;
			machine->written += CELL;
		}
		machine->stopped = offset == size && (entry & 0x10);
		if (offset == size && !machine->stopped && (done < cells || below(machine, 2))) {
			index++;
			offset = 0;
		}
	}
	machine->pointer = (struct topa_pointer){ base, offset << 32 | index << 7 | 0x7f };
	return done;
}

/* What stream.c does at each tick, after the CPU has tried to write @cells. */
static bool tick(struct machine *machine, u64 cells, enum ptwho_clock_kind kind)
{
	struct ring *ring = &machine->ring;
	struct ptwho_mark mark = { .kind = kind, .tsc = ring->head };
	bool was_tracing = machine->tracing;

	if (was_tracing) {
		mark.size = cpu_write(machine, cells) * CELL;
		assert_int_equal(topa_distance(&machine->topa, ring->position, machine->pointer),
				 mark.size);
		assert_int_equal(machine->stopped, ring->position + mark.size == ring->limit);
	}
	machine->tracing = false;

	ring_consume(ring, machine->tail);
	ring_reclaim(ring);
	if (!ring_publish(ring, &mark)) {
		assert_false(was_tracing);
		return false;
	}
	ring_reclaim(ring);
	machine->tracing = kind != PTWHO_CLOCK_STOP && ring_reserve(ring);
	if (machine->tracing) {
		topa_stop_at(&machine->topa, ring->limit);
		machine->pointer = topa_point(&machine->topa, ring->position);
	}
	return true;
}

static u64 random_load(struct machine *machine)
{
	return 1 + below(machine, below(machine, 40) ? 8 : machine->ring.bytes / CELL * 5 / 4);
}

/* Marks @from to @to - 1 must hold just what the CPU wrote for them, and so must the one before. */
static void check_marks(const struct machine *machine, u64 from, u64 to)
{
	const struct ring *ring = &machine->ring;

	for (u64 n = from; n < to; n++) {
		const struct ptwho_mark *mark = ring_mark(ring, n), *last = ring_mark(ring, n - 1);
		bool intact = true;

		assert_int_equal(mark->tsc, n);
		assert_true(!n || last->tsc == n - 1);
		assert_int_equal(mark->offset, n ? last->offset + last->size : 0);
		for (u64 at = 0; at < mark->size; at += CELL)
			intact &= machine->cells[((mark->position + at) & (ring->bytes - 1)) /
						 CELL] == mark->offset + at;
		assert_true(intact);
	}
}

static void read_up_to(struct machine *machine, u64 head)
{
	check_marks(machine, machine->tail, head);
	machine->tail = head;
}

static void unread_bytes_are_never_overwritten(void **state)
{
	u64 stops = 0, waits = 0;

	for (unsigned int seed = 0; seed < SEEDS; seed++) {
		struct machine machine;
		u64 patience = 1 + seed % 5 * 150;

		build_at_random(&machine, seed, false);
		for (int i = 0; i < TICKS; i++) {
			u64 unread;

			waits += !tick(&machine, random_load(&machine), PTWHO_CLOCK_TICK);
			stops += machine.stopped;
			unread = machine.ring.head - machine.tail;
			if (!below(&machine, patience))
				read_up_to(&machine, machine.tail + below(&machine, unread + 1));
		}
		assert_true(tick(&machine, 1, PTWHO_CLOCK_STOP));
		read_up_to(&machine, machine.ring.head);
		assert_int_equal(machine.ring.offset, machine.written);
		destroy(&machine);
	}
	assert_true(stops > 100 && waits > 100);
}

static void a_reader_that_keeps_up_loses_nothing(void **state)
{
	for (unsigned int seed = 0; seed < SEEDS; seed++) {
		struct machine machine;
		u64 most;

		build_at_random(&machine, seed, false);
		most = machine.ring.single_entry ? machine.ring.region_bytes / 2 :
						   machine.ring.bytes * 7 / 16;
		for (int i = 0; i < 200; i++) {
			tick(&machine, below(&machine, most / CELL), PTWHO_CLOCK_TICK);
			assert_true(machine.tracing && !machine.stopped);
			read_up_to(&machine, machine.ring.head);
		}
		assert_true(machine.written > 2 * machine.ring.bytes || machine.ring.single_entry);
		destroy(&machine);
	}
}

static void nonsense_in_the_tail_frees_nothing(void **state)
{
	for (unsigned int seed = 0; seed < SEEDS; seed++) {
		struct machine machine;

		build_at_random(&machine, seed, false);
		for (int i = 0; i < TICKS; i++) {
			struct ring *ring = &machine.ring;
			u64 nonsense[] = { ring->head + 1, ring->consumed - 1, ~0ULL, 1ULL << 63,
					   ring->head + ring->mark_count };

			assert_false(ring_consume(ring, nonsense[i % ARRAY_SIZE(nonsense)]));
			tick(&machine, random_load(&machine), PTWHO_CLOCK_TICK);
			if (!below(&machine, 100))
				read_up_to(&machine, ring->head);
		}
		destroy(&machine);
	}
}

static void overwriting_never_waits_and_keeps_the_newest(void **state)
{
	for (unsigned int seed = 0; seed < SEEDS; seed++) {
		struct machine machine;
		struct ring *ring = &machine.ring;

		build_at_random(&machine, seed, true);
		for (int i = 0; i < TICKS; i++) {
			u64 old_tail = ring->tail;

			machine.tail = below(&machine, ~0ULL);
			assert_true(tick(&machine, random_load(&machine), PTWHO_CLOCK_TICK));
			assert_true(machine.tracing && ring->tail < ring->head);
			assert_false(ring_is_due(ring, ~0ULL));
			/* No more was dropped than had to be. */
			assert_true(ring->tail == old_tail || fills(ring, ring->tail - 1, 3));
			if (i % 100 == 0)
				check_marks(&machine, ring->tail, ring->head);
		}
		assert_true(ring->tail > 0);
		destroy(&machine);
	}
}

static void a_held_snapshot_stays_intact(void **state)
{
	for (unsigned int seed = 0; seed < SEEDS; seed++) {
		struct machine machine;
		struct ring *ring = &machine.ring;

		build_at_random(&machine, seed, true);
		for (int round = 0; round < 3; round++) {
			u64 end;

			for (int i = 0; i < 300; i++)
				tick(&machine, random_load(&machine), PTWHO_CLOCK_TICK);
			assert_true(machine.tracing);
			ring_hold(ring);
			machine.tail = ring->tail;
			for (end = ring->head; machine.tail < end;) {
				for (u64 i = below(&machine, 8); i; i--)
					tick(&machine, random_load(&machine), PTWHO_CLOCK_TICK);
				read_up_to(&machine, machine.tail + 1);
			}
			ring->held = false;
		}
		destroy(&machine);
	}
}

static void the_reader_is_due_by_age_or_by_fill(void **state)
{
	struct machine machine = { 0 };
	struct ring *ring = &machine.ring;

	build(&machine, 1 << 20, 16, false, false);
	assert_false(ring_is_due(ring, ~0ULL));
	tick(&machine, 0, PTWHO_CLOCK_START);
	ring_mark(ring, 0)->time = 1000;
	assert_false(ring_is_due(ring, 999));
	assert_true(ring_is_due(ring, 1000));

	tick(&machine, ring->bytes / 4 / CELL, PTWHO_CLOCK_TICK);
	assert_false(ring_is_due(ring, 999));
	tick(&machine, 1, PTWHO_CLOCK_TICK);
	assert_true(ring_is_due(ring, 999));
	destroy(&machine);
}

static void the_largest_ring_chains_over_single_pages(void **state)
{
	struct machine machine = { .seed = { 7 } };
	const struct topa *topa = &machine.topa;

	build(&machine, PTWHO_MAX_RING_BYTES, 12, false, false);
	assert_int_equal(topa->tables, 514);
	assert_int_equal(fetch_entry(&machine, topa->table_address[513], 1), TABLES_AT | 1);

	for (int i = 0; i < 20000; i++) {
		u64 position = below(&machine, 1ULL << 62);
		u64 distance = below(&machine, PTWHO_MAX_RING_BYTES);
		struct topa_pointer pointer = topa_point(topa, position + distance);
		u64 entry = fetch_entry(&machine, pointer.base, (u32)pointer.mask_ptrs >> 7);

		assert_int_equal(REGIONS_AT - (entry & ADDRESS_MASK) + (pointer.mask_ptrs >> 32),
				 (position + distance) % PTWHO_MAX_RING_BYTES);
		assert_int_equal(topa_distance(topa, position, pointer), distance);
	}
	destroy(&machine);
}

static void a_pointer_to_elsewhere_is_refused(void **state)
{
	const struct topa_pointer wrong[] = {
		{ 0, 0x7f },
		{ TABLES_AT + 128, 0x7f },
		{ TABLES_AT, 17 << 7 },
		{ TABLES_AT, (PAGE + 1) << 32 },
		{ TABLES_AT, ~0ULL },
	};

	for (int single = 0; single < 2; single++) {
		struct machine machine = { 0 };

		build(&machine, PTWHO_MIN_RING_BYTES, 12, single, false);
		for (size_t i = 0; i < ARRAY_SIZE(wrong); i++)
			assert_int_equal(topa_distance(&machine.topa, 0, wrong[i]), -EINVAL);
		destroy(&machine);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(unread_bytes_are_never_overwritten),
		cmocka_unit_test(a_reader_that_keeps_up_loses_nothing),
		cmocka_unit_test(nonsense_in_the_tail_frees_nothing),
		cmocka_unit_test(overwriting_never_waits_and_keeps_the_newest),
		cmocka_unit_test(a_held_snapshot_stays_intact),
		cmocka_unit_test(the_reader_is_due_by_age_or_by_fill),
		cmocka_unit_test(the_largest_ring_chains_over_single_pages),
		cmocka_unit_test(a_pointer_to_elsewhere_is_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
