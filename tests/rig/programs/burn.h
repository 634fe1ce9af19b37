/* SPDX-License-Identifier: MIT */
/* Work for hosts and guests alike. */
#ifndef RIG_BURN_H
#define RIG_BURN_H

/*
 * Uses about this much of the rig's CPU time, where an instruction takes a tick of 5 ns. It counts
 * instructions and reads no clock, so the time that others hold the CPU does not count.
 */
static inline void burn(unsigned long microseconds)
{
	unsigned long laps = microseconds * 20;

	if (laps)
		__asm__ volatile("1: .rept 8; nop; .endr; dec %0; jnz 1b" : "+r"(laps) : : "cc");
}

#endif
