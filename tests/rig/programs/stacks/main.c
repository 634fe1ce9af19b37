// SPDX-License-Identifier: MIT
/*
 * A position-independent program without frame pointers. Each scene calls mark() at the end of a
 * stack that test_functions.py knows.
 */
#include <dlfcn.h>
#include <err.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "../burn.h"
#include "stacks.h"

#define PAGE_BYTES 4096UL
#define THREADS	   3

static sigjmp_buf escape;

static NOINLINE void mark(void)
{
	burn(20);
}

static NOINLINE void recurse(int depth, void (*function)(void))
{
	if (depth)
		recurse(depth - 1, function);
	else
		function();
	stay();
}

static NOINLINE void move_to(int cpu)
{
	cpu_set_t set = {};

	CPU_SET(cpu, &set);
	if (sched_setaffinity(0, sizeof(set), &set))
		err(EXIT_FAILURE, "sched_setaffinity");
}

static NOINLINE void wander(void)
{
	for (int round = 0; round < 4; round++) {
		move_to(round % 2);
		sched_yield();
		mark();
		usleep(50);
	}
}

static void *worker(void *depth)
{
	recurse((int)(intptr_t)depth, wander);
	return NULL;
}

static NOINLINE void with_threads(void)
{
	pthread_t threads[THREADS];

	for (intptr_t i = 0; i < THREADS; i++)
		pthread_create(&threads[i], NULL, worker, (void *)i);
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
}

static NOINLINE void with_libraries(void)
{
	library_apply(mark);
	library_tail_call(mark);
	stay();
}

/* The second plugin is mapped where the first one was. */
static NOINLINE void with_plugin(const char *file)
{
	void *plugin = dlopen(file, RTLD_NOW);

	if (!plugin)
		errx(EXIT_FAILURE, "%s", dlerror());
	((void (*)(void (*)(void)))dlsym(plugin, "plugin_run"))(mark);
	dlclose(plugin);
}

static void on_signal(int number)
{
	mark();
	if (number == SIGUSR2)
		siglongjmp(escape, 1);
}

static NOINLINE void with_signal(int number)
{
	signal(number, on_signal);
	if (!sigsetjmp(escape, 1))
		kill(getpid(), number);
	mark();
	stay();
}

static void jump_out(void)
{
	siglongjmp(escape, 1);
}

static NOINLINE void with_longjmp(void)
{
	if (!sigsetjmp(escape, 0))
		recurse(5, jump_out);
	mark();
	stay();
}

// NOLINTNEXTLINE(clang-diagnostic-unknown-attributes): gcc builds this
static NOINLINE __attribute__((indirect_branch("thunk"), function_return("thunk"))) void
through_thunks(void (*volatile function)(void))
{
	function();
	stay();
}

static NOINLINE void with_thunks(void)
{
	through_thunks(mark);
	mark();
	stay();
}

static NOINLINE void with_fork(void)
{
	if (!fork()) {
		mark();
		_exit(EXIT_SUCCESS);
	}
	wait(NULL);
}

/* Long enough for timer interrupts, and for a pause of the trace. */
static NOINLINE void with_interrupts(void)
{
	struct timespec now;

	burn(25000);
	clock_gettime(CLOCK_MONOTONIC, &now);
	getppid();
	mark();
	stay();
}

static void write_code(void *to, const uint8_t *code, size_t size)
{
	void *page = (void *)((uintptr_t)to & -PAGE_BYTES);

	if (mprotect(page, 2 * PAGE_BYTES, PROT_READ | PROT_WRITE | PROT_EXEC))
		err(EXIT_FAILURE, "mprotect");
	memcpy(to, code, size);
}

static NOINLINE void with_generated_code(void)
{
	/* push %rax; call *%rdi; pop %rax; ret */
	static const uint8_t code[] = { 0x50, 0xff, 0xd7, 0x58, 0xc3 };
	void *pages = mmap(NULL, 2 * PAGE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	write_code(pages, code, sizeof(code));
	((void (*)(void (*)(void)))pages)(mark);
	getppid();
	mark();
	stay();
}

static NOINLINE void patched(void)
{
	__asm__ volatile(".rept 16; nop; .endr");
}

static NOINLINE void with_patched_code(void)
{
	/* xor %eax, %eax; jnz .+2; ret */
	static const uint8_t code[] = { 0x31, 0xc0, 0x75, 0x00, 0xc3 };

	write_code(patched, code, sizeof(code));
	patched();
	getppid();
	library_apply(mark);
	stay();
}

int main(void)
{
	recurse(100, mark);
	with_libraries();
	with_plugin("libstacks-one.so");
	with_plugin("libstacks-two.so");
	with_signal(SIGUSR1);
	with_signal(SIGUSR2);
	with_longjmp();
	with_thunks();
	with_fork();
	with_threads();
	with_interrupts();
	with_generated_code();
	with_patched_code();
	return EXIT_SUCCESS;
}
