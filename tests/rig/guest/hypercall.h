/* SPDX-License-Identifier: MIT */
/*
 * How software in the rig talks to the simulator: CPUID with EAX = RIG_LEAF and the request in ECX.
 * Unlike an I/O port it needs no privilege, so it works under lockdown. A KVM guest's CPUID exits
 * first, so guests cannot reach it.
 */
#ifndef RIG_HYPERCALL_H
#define RIG_HYPERCALL_H

#define RIG_LEAF 0x52494700

/* Copies the kernel, its initramfs and the boot parameters into RAM. */
#define RIG_LOAD 0
/* The snapshot point; rewinds the input. EAX: 0 to ask again, else this boot's number. */
#define RIG_READY 1
/* The script is about to start. */
#define RIG_START 2
/* Ends the run, with the status in RDI. */
#define RIG_EXIT 3

/* These move RSI bytes at RDI. EAX: the number moved, which is less if a page is not mapped. */
#define RIG_READ_INPUT	 4
#define RIG_WRITE_OUTPUT 5
#define RIG_WRITE_STDOUT 6
#define RIG_WRITE_STDERR 7

#endif
