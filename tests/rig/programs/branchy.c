// SPDX-License-Identifier: MIT
/*
 * Every kind of control flow that a decoder must follow, while the model counts the instructions.
 * It stays out of the vDSO, so its own file is all the code that a decoder needs.
 */
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "rig/model/control.h"
#include "workload.h"

/* Deeper than the CPU's stack for return compression. */
#define DEPTH	    100
#define FRESH_BYTES (4UL * 4096)

#define NOINLINE __attribute__((noinline))

static volatile unsigned int sink;
static jmp_buf escape;

static NOINLINE void recurse(unsigned int depth, bool escapes)
{
	if (depth)
		recurse(depth - 1, escapes);
	else if (escapes)
		longjmp(escape, 1);
	sink++;
}

static NOINLINE void unwind(void)
{
	if (!setjmp(escape))
		recurse(3, true);
}

static int compare(const void *a, const void *b)
{
	return *(const unsigned char *)a - *(const unsigned char *)b;
}

static NOINLINE void sort(void)
{
	unsigned char bytes[24];

	for (size_t i = 0; i < sizeof(bytes); i++)
		bytes[i] = random();
	qsort(bytes, sizeof(bytes), 1, compare);
}

/* Page faults in the middle of a REP instruction. */
static NOINLINE void fill_fresh_pages(void)
{
	size_t left = FRESH_BYTES;
	void *pages = mmap(NULL, left, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	void *at = pages;

	if (pages == MAP_FAILED)
		err(EXIT_FAILURE, "mmap");
	__asm__ volatile("rep stosb" : "+D"(at), "+c"(left) : "a"(1) : "memory");
	munmap(pages, FRESH_BYTES);
}

static void on_signal(int number)
{
	sink++;
}

static NOINLINE void write_packets(uint64_t value)
{
	__asm__ volatile("ptwritel %k0; ptwriteq %1" : : "r"(value), "r"(value << 32));
}

int main(int argc, char **argv)
{
	bool ptwrite = argc == 3 && strcmp(argv[2], "--ptwrite") == 0;
	unsigned int rounds;

	if (argc != 2 && !ptwrite)
		errx(EXIT_USAGE, "usage: branchy ROUNDS [--ptwrite]");
	rounds = parse_number(argv[1], 1, 1000000);
	signal(SIGUSR1, on_signal);

	ptm_request(PTM_COUNT_START, 0, 0);
	for (unsigned int round = 1; round <= rounds; round++) {
		sort();
		recurse(DEPTH, false);
		unwind();
		if (round % 16 == 1) {
			fill_fresh_pages();
			raise(SIGUSR1);
			usleep(100);
		}
		if (ptwrite)
			write_packets(round);
	}
	ptm_request(PTM_COUNT_STOP, 0, 0);
	return EXIT_SUCCESS;
}
