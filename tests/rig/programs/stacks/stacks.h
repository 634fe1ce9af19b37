/* SPDX-License-Identifier: MIT */
/* What the program, its library and its plugin share. */
#ifndef RIG_STACKS_H
#define RIG_STACKS_H

#define NOINLINE __attribute__((noinline))

/* After a call, this keeps it from becoming a jump. */
#define stay() __asm__ volatile("" : : : "memory")

void library_apply(void (*function)(void));
void library_tail_call(void (*function)(void));

#endif
