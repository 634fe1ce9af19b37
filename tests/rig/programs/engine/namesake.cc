// SPDX-License-Identifier: MIT
/* A static function with a cold part, whose name main.cc uses too. */
#include "engine.h"

static volatile bool always = true;

extern "C" {

static NOINLINE __attribute__((cold)) void rarely(void)
{
	mark();
	stay();
}

static NOINLINE void namesake(void)
{
	if (always) {
		rarely();
		burn(1);
	}
	stay();
}

NOINLINE void with_namesake(void)
{
	namesake();
	stay();
}

} /* extern "C" */
