// SPDX-License-Identifier: MIT
/* Stripped once it is built, so that only its debug file has the name of the static function. */
#include "../stacks.h"

static NOINLINE void hidden(void (*function)(void))
{
	function();
	stay();
}

void library_apply(void (*function)(void))
{
	hidden(function);
	stay();
}

void library_tail_call(void (*function)(void))
{
	function();
}
