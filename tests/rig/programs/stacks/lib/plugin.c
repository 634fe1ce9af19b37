// SPDX-License-Identifier: MIT
/* Built twice, each time with another C++ name for NAME. */
#include "../stacks.h"

#ifndef NAME
#define NAME "step"
#endif

static NOINLINE void step(void (*function)(void)) __asm__(NAME);
void plugin_run(void (*function)(void));

static void step(void (*function)(void))
{
	function();
	stay();
}

void plugin_run(void (*function)(void))
{
	step(function);
	stay();
}
