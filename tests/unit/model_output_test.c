// SPDX-License-Identifier: MIT
/* The rig's PT model: ToPA, STOP, the PMI, and when bytes reach memory. */
#include <string.h>

#include "support/model_host.h"

#define PIP_BYTES	  8
#define MSR_GLOBAL_STATUS 0x38e
#define MSR_GLOBAL_RESET  0x390

static void make_pips(unsigned int count)
{
	for (uint64_t i = 1; i <= count; i++)
		host_load_cr3(i << 12);
}

static uint64_t pointers(uint64_t index, uint64_t offset)
{
	return offset << 32 | index << 7 | PTRS_ONES;
}

static void set_table(uint64_t first, uint64_t second)
{
	host_table()[0] = first;
	host_table()[1] = second;
	host_table()[2] = HOST_TABLE | TOPA_END;
}

static void nothing_shows_until_trace_en_is_cleared(void **state)
{
	host_boot("skylake");
	set_table(HOST_BUFFER, (HOST_BUFFER + PAGE_BYTES) | TOPA_STOP);
	host_start(CTL_CONTEXTS);
	make_pips(2 * PAGE_BYTES / PIP_BYTES);
	assert_int_equal(host.memory[HOST_BUFFER], 0);
	assert_int_equal(host_rdmsr(MSR_OUTPUT_MASK_PTRS), pointers(0, 0));
	assert_false(host_rdmsr(MSR_STATUS) & STATUS_STOPPED);

	host_stop();
	assert_int_equal(host.memory[HOST_BUFFER], 0x02);
	assert_int_equal(host_rdmsr(MSR_OUTPUT_MASK_PTRS), pointers(1, PAGE_BYTES));
	assert_true(host_rdmsr(MSR_STATUS) & STATUS_STOPPED);
}

static void stop_cuts_a_packet_and_the_position_cannot_be_reused(void **state)
{
	host_boot("skylake");
	set_table(HOST_BUFFER | TOPA_STOP, HOST_BUFFER + PAGE_BYTES);
	host_wrmsr(MSR_OUTPUT_MASK_PTRS, pointers(0, PAGE_BYTES - 3));
	host_start(CTL_CONTEXTS);
	host_stop();
	assert_memory_equal(&host.memory[HOST_BUFFER + PAGE_BYTES - 3], "\x02\x82\x02\0\0", 5);
	assert_string_equal(host.failure, "");

	host_wrmsr(MSR_STATUS, 0);
	host_start(CTL_CONTEXTS);
	host_stop();
	assert_contains(host.failure, "offset");
	assert_true(host_rdmsr(MSR_STATUS) & STATUS_ERROR);
}

static void scattered_regions_hold_the_same_stream(void **state)
{
	enum {
		PIPS = 20000,
		REGIONS = 64,
		SECOND_TABLE = 0x3000
	};
	static uint8_t expected[REGIONS * PAGE_BYTES];
	uint64_t size;

	host_boot("skylake");
	host_start(CTL_CONTEXTS);
	make_pips(PIPS);
	host_stop();
	size = FIELD(host_rdmsr(MSR_OUTPUT_MASK_PTRS), PTRS_OFFSET);
	memcpy(expected, host.memory + HOST_BUFFER, sizeof(expected));

	/* Pages in falling order, the first in one table and the rest in another. */
	host_boot("skylake");
	set_table(HOST_BUFFER + REGIONS * PAGE_BYTES, SECOND_TABLE | TOPA_END);
	for (uint64_t i = 1; i < REGIONS; i++)
		host.words[SECOND_TABLE / 8 + i - 1] = HOST_BUFFER + (REGIONS - i) * PAGE_BYTES;
	host_start(CTL_CONTEXTS);
	make_pips(PIPS);
	host_stop();
	assert_int_equal(host_rdmsr(MSR_OUTPUT_BASE), SECOND_TABLE);
	assert_int_equal(host_rdmsr(MSR_OUTPUT_MASK_PTRS),
			 pointers(size / PAGE_BYTES - 1, size % PAGE_BYTES));
	for (uint64_t i = 0; i < REGIONS; i++)
		assert_memory_equal(&host.memory[HOST_BUFFER + (REGIONS - i) * PAGE_BYTES],
				    &expected[i * PAGE_BYTES], PAGE_BYTES);
}

static void a_bad_table_is_an_error_and_fails_the_run(void **state)
{
	static const struct {
		const char *profile;
		uint64_t base, first, second;
		const char *reason;
	} cases[] = {
		{ "skylake", HOST_TABLE + 0x80, HOST_BUFFER, HOST_BUFFER, "4 KiB" },
		{ "skylake", HOST_MEMORY_SIZE, HOST_BUFFER, HOST_BUFFER, "table is not RAM" },
		{ "skylake", HOST_TABLE, HOST_TABLE | TOPA_END, 0, "entry 0" },
		{ "skylake", HOST_TABLE, HOST_BUFFER | BIT(3), 0, "reserved" },
		{ "skylake", HOST_TABLE, HOST_BUFFER | BIT(MAXPHYADDR), 0, "reserved" },
		{ "skylake", HOST_TABLE, HOST_MEMORY_SIZE, 0, "region is not RAM" },
		{ "skylake", HOST_TABLE, HOST_BUFFER, (HOST_BUFFER + PAGE_BYTES) | 1 << 6, "size" },
		{ "skylake", HOST_TABLE, HOST_BUFFER, HOST_TABLE | TOPA_END | TOPA_STOP, "STOP" },
		{ "broadwell", HOST_TABLE, HOST_BUFFER, HOST_BUFFER + PAGE_BYTES, "one region" },
		{ "broadwell", HOST_TABLE, HOST_BUFFER, 0x3000 | TOPA_END, "same table" },
	};

	for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
		host_boot(cases[i].profile);
		set_table(cases[i].first, cases[i].second);
		host_wrmsr(MSR_OUTPUT_BASE, cases[i].base);
		host_start(CTL_BRANCHES);
		make_pips(PAGE_BYTES / PIP_BYTES);
		host_stop();
		assert_contains(host.failure, cases[i].reason);
		assert_true(host_rdmsr(MSR_STATUS) & STATUS_ERROR);
	}
}

static void editing_a_live_table_fails_the_run(void **state)
{
	host_boot("skylake");
	set_table(HOST_BUFFER, (HOST_BUFFER + PAGE_BYTES) | TOPA_STOP);
	host_start(CTL_CONTEXTS);
	host_stop();
	host_table()[1] ^= TOPA_STOP;
	host_start(CTL_CONTEXTS);
	host_stop();
	assert_string_equal(host.failure, "");

	host_start(CTL_CONTEXTS);
	host_table()[1] ^= TOPA_STOP;
	host_stop();
	assert_contains(host.failure, "edited");
}

static uint64_t position_at_pmi(const char *profile)
{
	host_boot(profile);
	host_table()[0] = HOST_BUFFER | TOPA_INT | TOPA_STOP;
	host_start(CTL_BRANCHES);
	for (int i = 0; i < 1000 && !host.pmis; i++)
		make_pips(1);
	host_stop();
	assert_int_equal(host.pmis, 1);
	assert_int_equal(host_rdmsr(MSR_GLOBAL_STATUS), BIT(55));
	host_wrmsr(MSR_GLOBAL_RESET, BIT(55));
	assert_int_equal(host_rdmsr(MSR_GLOBAL_STATUS), 0);
	return FIELD(host_rdmsr(MSR_OUTPUT_MASK_PTRS), PTRS_OFFSET);
}

static void the_pmi_comes_early_only_with_a_single_entry(void **state)
{
	assert_int_equal(position_at_pmi("skylake"), PAGE_BYTES);
	assert_in_range(position_at_pmi("broadwell"), PAGE_BYTES - 512, PAGE_BYTES - 256);
}

static void a_single_range_wraps(void **state)
{
	const uint64_t first_pip = 38; /* after the PSB+, and padded to 6 modulo 8 */

	host_boot("skylake");
	host_wrmsr(MSR_OUTPUT_BASE, HOST_BUFFER);
	host_wrmsr(MSR_OUTPUT_MASK_PTRS, 0xff);
	host_start(CTL_CONTEXTS & ~CTL_TOPA);
	make_pips(100);
	host_stop();
	assert_int_equal(host_rdmsr(MSR_OUTPUT_MASK_PTRS),
			 (first_pip + 100UL * PIP_BYTES) % 256 << 32 | 0xff);
	assert_int_equal(host.words[(HOST_BUFFER + 256) / 8], 0);
	assert_string_equal(host.failure, "");
}

static void an_ignored_stop_and_a_corrupt_end(void **state)
{
	host_boot("skylake");
	host_cpuid(PTM_CONTROL_LEAF, 0, PTM_DEFECT + PTM_IGNORE_STOP, 1);
	host_cpuid(PTM_CONTROL_LEAF, 0, PTM_DEFECT + PTM_CORRUPT_END, 1);
	set_table(HOST_BUFFER, (HOST_BUFFER + PAGE_BYTES) | TOPA_STOP);
	host_wrmsr(MSR_OUTPUT_MASK_PTRS, pointers(1, PAGE_BYTES - 2));
	host_start(CTL_CONTEXTS);
	host_stop();
	assert_false(host_rdmsr(MSR_STATUS) & STATUS_STOPPED);
	/* The rest of the PSB, with one bit wrong. */
	assert_memory_equal(&host.memory[HOST_BUFFER], "\x12\x82\x02\x82", 4);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(nothing_shows_until_trace_en_is_cleared),
		cmocka_unit_test(stop_cuts_a_packet_and_the_position_cannot_be_reused),
		cmocka_unit_test(scattered_regions_hold_the_same_stream),
		cmocka_unit_test(a_bad_table_is_an_error_and_fails_the_run),
		cmocka_unit_test(editing_a_live_table_fails_the_run),
		cmocka_unit_test(the_pmi_comes_early_only_with_a_single_entry),
		cmocka_unit_test(a_single_range_wraps),
		cmocka_unit_test(an_ignored_stop_and_a_corrupt_end),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
