/* SPDX-License-Identifier: MIT */
/*
 * Markers: an executor or an event loop tells the trace what its tasks do. This header is all that
 * it takes, on a host or in a guest, with or without a C library. The manual is docs/tasks.md.
 *
 * Call ptwho_marker_init() once. A marker is then one PTWRITE instruction, with no system call, no
 * lock and no store, so it is safe in signal and interrupt handlers. Before that call, and on a CPU
 * without the instruction, markers do nothing.
 */
#ifndef PTWHO_MARKER_H
#define PTWHO_MARKER_H

#include <stdbool.h>
#include <stdint.h>

#if defined(__x86_64__) && __STDC_HOSTED__
#include <setjmp.h>
#include <signal.h>
#endif

#ifdef __cplusplus
extern "C" {
#endif

/*
 * Each marker is whole in one word, so an interrupt or a migration cannot tear it:
 *
 *	63:52 PTWHO_MARKER_MAGIC   51:48 kind   47:32 argument   31:0 task
 */
#define PTWHO_MARKER_MAGIC 0xb7a

#define PTWHO_MARKER_NAME_BYTES 30 /* a longer name is cut */

/* The argument is the executor, unless a comment says otherwise. */
enum ptwho_marker_kind {
	PTWHO_MARKER_POLL_START,
	PTWHO_MARKER_EXECUTOR_IDLE,
	PTWHO_MARKER_IDLE,
	PTWHO_MARKER_TASK_NEW,
	PTWHO_MARKER_TASK_END,
	PTWHO_MARKER_TASK_READY_BEGIN,
	PTWHO_MARKER_TASK_EXEC_BEGIN,
	PTWHO_MARKER_TASK_EXEC_END,
	PTWHO_MARKER_NAME,	/* its first two bytes, the first in bits 7:0 */
	PTWHO_MARKER_PRIORITY,	/* signed */
	PTWHO_MARKER_DEADLINE,	/* ns from now: bits 10:0 shifted left by bits 15:11 */
	PTWHO_MARKER_MORE_NAME, /* the next two bytes; a NUL ends the name */
	PTWHO_MARKER_TRIGGER,	/* 0; the task's bits hold the program's own code */
};

#define PTWHO_MARKER_MANTISSA_BITS 11

/* Weak, so that all of a program's files share it. */
extern bool ptwho_markers_on;
__attribute__((weak)) bool ptwho_markers_on;

#ifdef __x86_64__

/* ptwrite %rax, spelled out for assemblers that lack it. */
static inline void ptwho_marker_ptwrite(uint64_t word)
{
	__asm__ __volatile__(".byte 0xf3, 0x48, 0x0f, 0xae, 0xe0" : : "a"(word) : "memory");
}

/* Returns EAX, EBX, ECX or EDX, by @which from 0 to 3. */
static inline uint32_t ptwho_marker_cpuid(uint32_t leaf, unsigned int which)
{
	uint32_t words[4];

	__asm__ __volatile__("cpuid"
			     : "=a"(words[0]), "=b"(words[1]), "=c"(words[2]), "=d"(words[3])
			     : "a"(leaf), "c"(0));
	return words[which];
}

#if __STDC_HOSTED__

#ifdef SA_RESTART
#define PTWHO_MARKER_JUMP(name) sig##name
#else
#define PTWHO_MARKER_JUMP(name) name
#endif

static inline PTWHO_MARKER_JUMP(jmp_buf) * ptwho_marker_way_out(void)
{
	static PTWHO_MARKER_JUMP(jmp_buf) place;

	return &place;
}

static inline void ptwho_marker_on_illegal(int number)
{
	(void)number;
	PTWHO_MARKER_JUMP(longjmp)(*ptwho_marker_way_out(), 1);
}

static inline bool ptwho_marker_survives(void)
{
#ifdef SA_RESTART
	if (sigsetjmp(*ptwho_marker_way_out(), 1))
#else
	if (setjmp(*ptwho_marker_way_out()))
#endif
		return false;
	ptwho_marker_ptwrite(0);
	return true;
}

/* Tries the instruction. It borrows SIGILL, so only one thread may do this at a time. */
static inline bool ptwho_marker_probe(void)
{
	bool works;
#ifdef SA_RESTART
	struct sigaction ours, theirs;
	sigset_t illegal, blocked;

	__builtin_memset(&ours, 0, sizeof(ours));
	ours.sa_handler = ptwho_marker_on_illegal;
	if (sigaction(SIGILL, &ours, &theirs))
		return false;
	sigemptyset(&illegal);
	sigaddset(&illegal, SIGILL);
	sigprocmask(SIG_UNBLOCK, &illegal, &blocked);
	works = ptwho_marker_survives();
	sigprocmask(SIG_SETMASK, &blocked, 0);
	sigaction(SIGILL, &theirs, 0);
#else /* Strict ISO C has only this. */
	void (*theirs)(int) = signal(SIGILL, ptwho_marker_on_illegal);

	if (theirs == SIG_ERR)
		return false;
	works = ptwho_marker_survives();
	signal(SIGILL, theirs);
#endif
	return works;
}

#undef PTWHO_MARKER_JUMP

#else

/* Without signals there is no safe way to try. Such a guest sets ptwho_markers_on itself. */
static inline bool ptwho_marker_probe(void)
{
	return false;
}

#endif /* __STDC_HOSTED__ */

/* Returns whether markers are on. KVM hides PT from its guests, but does not stop PTWRITE. */
static inline bool ptwho_marker_init(void)
{
	bool listed = ptwho_marker_cpuid(0, 0) >= 0x14 && ptwho_marker_cpuid(0x14, 1) & 1u << 4;
	bool in_guest = ptwho_marker_cpuid(1, 2) & 1u << 31;

	ptwho_markers_on = listed || (in_guest && ptwho_marker_probe());
	return ptwho_markers_on;
}

#else

static inline void ptwho_marker_ptwrite(uint64_t word)
{
	(void)word;
}

static inline bool ptwho_marker_init(void)
{
	return false;
}

#endif /* __x86_64__ */

static inline uint64_t ptwho_marker_word(enum ptwho_marker_kind kind, uint16_t argument,
					 uint32_t task)
{
	return (uint64_t)PTWHO_MARKER_MAGIC << 52 | (uint64_t)kind << 48 |
	       (uint64_t)argument << 32 | task;
}

static inline void ptwho_mark(enum ptwho_marker_kind kind, uint16_t argument, uint32_t task)
{
	if (ptwho_markers_on)
		ptwho_marker_ptwrite(ptwho_marker_word(kind, argument, task));
}

/* Rounds up, by less than 0.1%. The longest time is 73 minutes. */
static inline uint16_t ptwho_marker_pack_time(uint64_t ns)
{
	unsigned int shift = 0;

	for (; ns >> PTWHO_MARKER_MANTISSA_BITS; shift++)
		ns = ns / 2 + ns % 2;
	return shift > 31 ? UINT16_MAX : (uint16_t)(shift << PTWHO_MARKER_MANTISSA_BITS | ns);
}

/*
 * The eleven hooks. Ids are your own and may be reused. Within a process, executors that exist at
 * the same time need different ids, and so do tasks.
 */

/* The executor turns to its queue. */
static inline void ptwho_mark_poll_start(uint16_t executor)
{
	ptwho_mark(PTWHO_MARKER_POLL_START, executor, 0);
}

/* Its queue is drained. */
static inline void ptwho_mark_executor_idle(uint16_t executor)
{
	ptwho_mark(PTWHO_MARKER_EXECUTOR_IDLE, executor, 0);
}

/* Its thread or its core is about to sleep. */
static inline void ptwho_mark_idle(uint16_t executor)
{
	ptwho_mark(PTWHO_MARKER_IDLE, executor, 0);
}

static inline void ptwho_mark_task_new(uint32_t task)
{
	ptwho_mark(PTWHO_MARKER_TASK_NEW, 0, task);
}

/* It may come before the task's last exec_end. */
static inline void ptwho_mark_task_end(uint32_t task)
{
	ptwho_mark(PTWHO_MARKER_TASK_END, 0, task);
}

/* A wake, from any thread or handler. Mark it before an executor can see the task in its queue. */
static inline void ptwho_mark_task_ready_begin(uint32_t task)
{
	ptwho_mark(PTWHO_MARKER_TASK_READY_BEGIN, 0, task);
}

static inline void ptwho_mark_task_exec_begin(uint16_t executor, uint32_t task)
{
	ptwho_mark(PTWHO_MARKER_TASK_EXEC_BEGIN, executor, task);
}

static inline void ptwho_mark_task_exec_end(uint16_t executor, uint32_t task)
{
	ptwho_mark(PTWHO_MARKER_TASK_EXEC_END, executor, task);
}

/* One instruction for every two bytes. It may come before task_new. */
static inline void ptwho_mark_task_name_set(uint32_t task, const char *name)
{
	for (unsigned int at = 0; ptwho_markers_on; at += 2) {
		uint8_t first = at < PTWHO_MARKER_NAME_BYTES ? (uint8_t)name[at] : 0;
		uint8_t second = first ? (uint8_t)name[at + 1] : 0;

		ptwho_mark(at ? PTWHO_MARKER_MORE_NAME : PTWHO_MARKER_NAME,
			   (uint16_t)(second << 8 | first), task);
		if (!second)
			break;
	}
}

static inline void ptwho_mark_task_priority_set(uint32_t task, int16_t priority)
{
	ptwho_mark(PTWHO_MARKER_PRIORITY, (uint16_t)priority, task);
}

/* The task should have run, and have nothing left to do, within @ns from now. 0 withdraws that. */
static inline void ptwho_mark_task_deadline_set(uint32_t task, uint64_t ns)
{
	if (ptwho_markers_on)
		ptwho_mark(PTWHO_MARKER_DEADLINE, ptwho_marker_pack_time(ns), task);
}

/* Asks for a snapshot of the time around now, if a marker trigger is set. @code goes in the log. */
static inline void ptwho_mark_trigger(uint32_t code)
{
	ptwho_mark(PTWHO_MARKER_TRIGGER, 0, code);
}

#ifdef __cplusplus
}
#endif

#endif /* PTWHO_MARKER_H */
