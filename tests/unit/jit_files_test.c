// SPDX-License-Identifier: MIT
/* Perf maps as runtimes and people write them, and the moves and times of a jitdump file. */
#include <elf.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

#include "flow/jit_files.h"
#include "util/io.h"

#define NOW 1000

static char found[4096];

static int note(struct record_sink *sink, const struct ptwho_record *record, const void *payload)
{
	const struct ptwho_jit_function *function = payload;
	const char *name = (const char *)(function + 1);

	snprintf(found + strlen(found), sizeof(found) - strlen(found), "%llx+%llx@%llu %.20s %zu;",
		 function->address, function->size, function->since, name,
		 record->size - sizeof(*function) - strlen(name) - 1);
	return 0;
}

static const char *read_with(int (*reader)(const struct jit_file *, struct record_sink *),
			     const void *bytes, size_t size)
{
	int fd = memfd_create("list", 0);

	*found = '\0';
	assert_int_equal(write_all(fd, bytes, size), 0);
	assert_int_equal(
		reader(&(struct jit_file){ fd, size, 1, NOW }, &(struct record_sink){ note }), 0);
	close(fd);
	return found;
}

static const char *read_map(const char *text)
{
	return read_with(jit_read_perf_map, text, strlen(text));
}

static void test_each_spelling_of_a_line(void **state)
{
	assert_string_equal(read_map("a0 1f JS:*f a.js:1\n0x00B0 0x10 g\r\n\n  c0\t2\th "),
			    "a0+1f@0 JS:*f a.js:1 0;b0+10@0 g 0;c0+2@0 h 0;");
}

static void test_lines_without_sense_are_skipped(void **state)
{
	assert_string_equal(read_map("a0 0 empty\na0 1\na0 -1 f\nroot:x:0:0\nax 1 f\n"
				     "ffffffffffffffff 2 wraps\nb0 1 good\n"),
			    "b0+1@0 good 0;");
}

static void test_the_rest_of_a_long_line_is_no_line(void **state)
{
	char text[4000] = "a0 1 ", *end = text + strlen(text);

	while (end < text + 3000)
		end = stpcpy(end, "b 1 ");
	stpcpy(end, "\nc0 1 next\n");
	assert_string_equal(read_map(text), "a0+1@0 b 1 b 1 b 1 b 1 b 1  0;c0+1@0 next 0;");
}

static void test_moves_and_times_of_a_jitdump(void **state)
{
	struct {
		uint32_t header[8];
		uint64_t flags, load[7];
		char name_and_code[8];
		uint64_t move[8], unknown_move[8], late_move[8];
	} dump = { { 0x4a695444, 1, 40, EM_X86_64 },
		   0,
		   { 64ull << 32, 10, 0, 0xa0, 0xa0, 3, 7 },
		   "name\0abc",
		   { 64ull << 32 | 1, 20, 0, 0xb0, 0xa0, 0xb0, 3, 7 },
		   { 64ull << 32 | 1, 30, 0, 0xc0, 0xb0, 0xc0, 3, 8 },
		   { 64ull << 32 | 1, NOW + 1, 0, 0xd0, 0xb0, 0xd0, 3, 7 } };

	assert_string_equal(read_with(jit_read_dump, &dump, sizeof(dump)),
			    "a0+3@10 name 3;b0+3@20 name 0;d0+3@0 name 0;");
	dump.flags = 1; /* the times are the TSC's */
	assert_string_equal(read_with(jit_read_dump, &dump, sizeof(dump)),
			    "a0+3@0 name 3;b0+3@0 name 0;d0+3@0 name 0;");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_each_spelling_of_a_line),
		cmocka_unit_test(test_lines_without_sense_are_skipped),
		cmocka_unit_test(test_the_rest_of_a_long_line_is_no_line),
		cmocka_unit_test(test_moves_and_times_of_a_jitdump),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
