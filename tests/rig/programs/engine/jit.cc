// SPDX-License-Identifier: MIT
/* A JIT compiler in small. It knows two functions, and each way to put them in memory. */
#include <elf.h>
#include <err.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include <string>

#include "engine.h"

#define PAGE_BYTES 4096
#define AREA_BYTES (2 * PAGE_BYTES)
#define RWX	   (PROT_READ | PROT_WRITE | PROT_EXEC)
#define LAPS	   20

typedef void callback(void);
typedef void generated(callback *);

/* Calls its argument. */
static const uint8_t inner[] = {
	0x50,	    /* push %rax */
	0xff, 0xd7, /* call *%rdi */
	0x58, 0xc3, /* pop %rax; ret */
};

/* Calls the code that follows it LAPS times, with its own argument. */
static const uint8_t outer[] = {
	0x53, 0x55, 0x50,	   /* push %rbx; push %rbp; push %rax */
	0x48, 0x89, 0xfb,	   /* mov %rdi, %rbx */
	0xbd, LAPS, 0,	  0,	0, /* mov $LAPS, %ebp */
	0x48, 0x89, 0xdf,	   /* 1: mov %rbx, %rdi */
	0xe8, 8,    0,	  0,	0, /* call 2f */
	0xff, 0xcd, 0x75, 0xf4,	   /* dec %ebp; jnz 1b */
	0x58, 0x5d, 0x5b, 0xc3,	   /* pop %rax; pop %rbp; pop %rbx; ret; 2: */
};

/* This puts the end of a page in the middle of the direct call. */
#define OUTER_OFFSET (PAGE_BYTES - 16)

static FILE *dump, *perf_map;

static FILE *create(const char *prefix, const char *suffix)
{
	std::string path = prefix + std::to_string(getpid()) + suffix;
	FILE *file = fopen(path.c_str(), "w+");

	if (!file)
		err(EXIT_FAILURE, "%s", path.c_str());
	return file;
}

static uint8_t *map(int protection, int fd = -1, void *where = NULL)
{
	void *area = mmap(where, AREA_BYTES, protection, MAP_PRIVATE | (fd < 0 ? MAP_ANONYMOUS : 0),
			  fd, 0);

	if (area == MAP_FAILED)
		err(EXIT_FAILURE, "mmap");
	return (uint8_t *)area;
}

static void list_in_dump(const char *name, const uint8_t *code, size_t size)
{
	static uint64_t count;
	struct timespec now;

	if (!dump) {
		uint32_t header[10] = { 0x4a695444, 1, sizeof(header),
					EM_X86_64,  0, (uint32_t)getpid() };

		dump = create("/tmp/jit-", ".dump");
		fwrite(header, sizeof(header), 1, dump);
		map(PROT_READ | PROT_EXEC, fileno(dump));
	}
	clock_gettime(CLOCK_MONOTONIC, &now);
	uint64_t load[7] = { (sizeof(load) + strlen(name) + 1 + size) << 32,
			     now.tv_sec * 1000000000ull + now.tv_nsec,
			     getpid() * 0x100000001ull,
			     (uintptr_t)code,
			     (uintptr_t)code,
			     size,
			     count++ };
	fwrite(load, sizeof(load), 1, dump);
	fwrite(name, strlen(name) + 1, 1, dump);
	fwrite(code, size, 1, dump);
	fflush(dump);
}

static void list_in_map(const char *name, const uint8_t *code, size_t size)
{
	if (!perf_map)
		perf_map = create("/tmp/perf-", ".map");
	fprintf(perf_map, "%lx %zx %s\n", (uintptr_t)code, size, name);
	fflush(perf_map);
}

static generated *compile(uint8_t *area, const std::string &name = "",
			  void (*list)(const char *, const uint8_t *, size_t) = NULL)
{
	uint8_t *code = area + OUTER_OFFSET;

	memcpy(code, outer, sizeof(outer));
	memcpy(code + sizeof(outer), inner, sizeof(inner));
	if (list) {
		list((name + " outer").c_str(), code, sizeof(outer));
		list((name + " inner").c_str(), code + sizeof(outer), sizeof(inner));
	}
	return (generated *)code;
}

static void protect(uint8_t *area, int protection)
{
	if (mprotect(area, AREA_BYTES, protection))
		err(EXIT_FAILURE, "mprotect");
}

extern "C" {

static NOINLINE void afterwards(void)
{
	mark();
	stay();
}

static NOINLINE void enter(generated *code)
{
	code(mark);
	for (int lap = 0; lap < LAPS; lap++)
		afterwards();
}

NOINLINE void with_jitdump(void)
{
	enter(compile(map(RWX), "dumped", list_in_dump));
	stay();
}

/* Only the times in the jitdump file tell the two apart. */
static NOINLINE void with_reuse(void)
{
	uint8_t *area = map(RWX);

	enter(compile(area, "first", list_in_dump));
	enter(compile(area, "second", list_in_dump));
	stay();
}

/* The memory is never writable and executable at once. In the end it is wiped. */
static NOINLINE void with_sealing(void)
{
	uint8_t *area = map(PROT_READ | PROT_WRITE);
	generated *code = compile(area, "sealed", list_in_map);

	protect(area, PROT_READ | PROT_EXEC);
	enter(code);
	protect(area, PROT_READ | PROT_WRITE);
	memset(area, 0, AREA_BYTES);
	protect(area, PROT_READ | PROT_EXEC);
	stay();
}

static NOINLINE void with_perf_map(void)
{
	enter(compile(map(RWX), "mapped", list_in_map));
	stay();
}

/* The name is of the second code at this address, but nothing tells that. So neither gets it. */
static NOINLINE void with_unmapping(void)
{
	uint8_t *area = map(RWX);

	enter(compile(area));
	munmap(area, AREA_BYTES);
	enter(compile(map(RWX, -1, area), "successor", list_in_map));
	stay();
}

/* V8 gives memory back like this. By the time that the pages go, they are no longer code. */
static NOINLINE void with_decommit(void)
{
	uint8_t *area = map(RWX);

	enter(compile(area, "decommitted", list_in_map));
	protect(area, PROT_NONE);
	madvise(area, AREA_BYTES, MADV_DONTNEED);
	stay();
}

/* The child wipes code whose sealing it has not seen, as if that were older than the recording. */
static NOINLINE void with_unsealing(void)
{
	uint8_t *area = map(PROT_READ | PROT_WRITE);
	generated *code = compile(area);

	protect(area, PROT_READ | PROT_EXEC);
	if (!fork()) {
		enter(code);
		protect(area, PROT_READ | PROT_WRITE);
		memset(area, 0, AREA_BYTES);
		_exit(EXIT_SUCCESS);
	}
	wait(NULL);
	stay();
}

NOINLINE void with_other_jits(void)
{
	with_reuse();
	with_sealing();
	with_perf_map();
	with_unmapping();
	with_decommit();
	with_unsealing();
	stay();
}

} /* extern "C" */
