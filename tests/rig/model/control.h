/* SPDX-License-Identifier: MIT */
/*
 * How a program in the rig talks to the model: CPUID with a private leaf, which needs neither
 * privilege nor a driver. A KVM guest's CPUID exits, so guests cannot reach it.
 */
#ifndef PTM_CONTROL_H
#define PTM_CONTROL_H

#include <stdbool.h>
#include <stdint.h>

/* EAX in. ECX is the request, EBX and EDX are its arguments. */
#define PTM_CONTROL_LEAF 0x4f505400
/* EAX out, if the request was carried out. */
#define PTM_CONTROL_DONE 0x656e6f44

enum ptm_request {
	PTM_QUERY,	 /* EBX: a CPU. Gives TraceEn in EBX, and RTIT accesses so far in ECX */
	PTM_MARK,	 /* EBX: a number for the truth log */
	PTM_HYPERVISOR,	 /* EBX: the new value of CPUID's hypervisor bit */
	PTM_COUNT_START, /* counts the caller's address space in user mode, this CPUID included */
	PTM_COUNT_STOP,	 /* logs the counts, this CPUID excluded */

	/* Faults. EBX: a CPU. One that is not tracing suffers the fault when it next starts. */
	PTM_FAULT_OVERFLOW, /* EDX: for how many TSC ticks packets are lost */
	PTM_FAULT_ERROR,    /* STATUS.Error halts the output */
	PTM_FAULT_LOST,	    /* TraceEn is cleared behind software's back */
	PTM_FAULT_REFUSE,   /* the next write that would set TraceEn raises #GP */
};

struct ptm_reply {
	bool done;
	uint32_t ebx, ecx;
};

static inline struct ptm_reply ptm_request(enum ptm_request request, uint32_t ebx, uint32_t edx)
{
	uint32_t eax = PTM_CONTROL_LEAF, ecx = request;

	__asm__ volatile("cpuid" : "+a"(eax), "+b"(ebx), "+c"(ecx), "+d"(edx) : : "memory");
	return (struct ptm_reply){ .done = eax == PTM_CONTROL_DONE, .ebx = ebx, .ecx = ecx };
}

#endif
