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

	PTM_DEFECT, /* plus an enum ptm_defect. EBX: a CPU. EDX: the amount, or 0 to mend it */
};

/* Unlike a fault, a defect lasts. Where no N is named, any amount but 0 turns it on. */
enum ptm_defect {
	PTM_MUTE,	    /* no packet is sent */
	PTM_LATE_ERROR,	    /* every Nth tick ends with STATUS.Error, though nothing was lost */
	PTM_CORRUPT_REGION, /* the first byte is wrong after output moves on to another region */
	PTM_CORRUPT_END,    /* the same, but only where an END entry leads there */
	PTM_IGNORE_STOP,    /* output goes on past a STOP entry */
	PTM_SKEW_TSC,	    /* TSC packets are N ticks ahead */
	PTM_DROP_WRAPS,	    /* the cycle counter wraps without a CYC */
	PTM_DROP_PIP,	    /* a MOV to CR3 sends no PIP */
	PTM_WRONG_PIP,	    /* PIPs have an address bit flipped */
	PTM_WRONG_NR,	    /* PIPs never have the NR bit */
	PTM_LEAK_PCID,	    /* PIPs have bit 11 of the PCID, as on a real Skylake */
	PTM_SLOW_CODE,	    /* each traced instruction takes N more ticks */
	PTM_SLOW_PIP,	    /* each PIP takes N ticks */
	PTM_SLOW_STOP,	    /* clearing TraceEn takes N ticks */
	PTM_DEFECTS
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
