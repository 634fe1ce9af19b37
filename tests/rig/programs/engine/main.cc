// SPDX-License-Identifier: MIT
/*
 * A C++ program with exceptions, cold parts, inlined functions and generated code. Each scene calls
 * mark() at the end of a stack that tests/support/engine.py knows.
 *
 *	engine		all scenes
 *	engine guest	without those whose code only a recorder on the same kernel can save
 *	engine linger	all scenes; then it prints a line and waits to be killed
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine.h"

#define ROUNDS 3

static volatile bool always = true;

struct Guard {
	INLINE ~Guard()
	{
		mark();
		stay();
	}
};

/* A constructor has two names for one address, and its cold part is named after the second. */
struct Widget {
	NOINLINE Widget();
};

extern "C" {

NOINLINE void mark(void)
{
	burn(5);
}

/* GCC moves the calls of a cold function into the caller's cold part. */
static NOINLINE __attribute__((cold)) void seldom(void)
{
	mark();
	stay();
}

static NOINLINE void fail(void)
{
	if (always)
		throw 1;
}

static INLINE void inlined_fail(void)
{
	fail();
	stay();
}

/* Of six frames, the fourth catches. */
static NOINLINE void dive(int depth)
{
	if (depth == 4) {
		try {
			dive(depth + 1);
		} catch (int) {
			mark();
		}
	} else if (depth < 6) {
		dive(depth + 1);
	} else {
		inlined_fail();
	}
	stay();
}

/* The exception stops in every second frame, to run a destructor. */
static NOINLINE void clean(int depth)
{
	if (depth == 5) {
		fail();
	} else if (depth % 2) {
		Guard guard;

		clean(depth + 1);
	} else {
		clean(depth + 1);
	}
	stay();
}

static NOINLINE void with_cleanups(void)
{
	try {
		clean(1);
	} catch (...) {
		mark();
	}
	stay();
}

/* The third frame catches and throws again, and the first catches that. */
static NOINLINE void relay(int depth)
{
	if (depth == 1) {
		try {
			relay(2);
		} catch (int) {
			mark();
		}
	} else if (depth == 3) {
		try {
			relay(4);
		} catch (...) {
			mark();
			throw;
		}
	} else if (depth < 5) {
		relay(depth + 1);
	} else if (always) {
		throw 2;
	}
	stay();
}

/* namesake.cc has a function of the same name. */
static NOINLINE void namesake(void)
{
	if (always) {
		seldom();
		burn(1);
	}
	mark();
	stay();
}

} /* extern "C" */

Widget::Widget()
{
	if (always) {
		seldom();
		burn(1);
	}
	stay();
}

int main(int argc, char **argv)
{
	const char *mode = argc > 1 ? argv[1] : "";

	for (int round = 0; round < ROUNDS; round++) {
		dive(1);
		with_cleanups();
		relay(1);
		namesake();
		with_namesake();
		Widget();
	}
	with_jitdump();
	if (strcmp(mode, "guest") != 0)
		with_other_jits();
	if (!strcmp(mode, "linger")) {
		puts("done");
		fflush(stdout);
		pause();
	}
	return EXIT_SUCCESS;
}
