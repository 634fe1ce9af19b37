/* SPDX-License-Identifier: GPL-2.0 */
/* Intel PT's bit fields, under the names they have in the SDM, volume 3C. */
#ifndef PTWHO_BITS_H
#define PTWHO_BITS_H

#include "portable.h"

enum {
	EAX,
	EBX,
	ECX,
	EDX
};

/* CPUID.(14H,0):EBX */
#define CAP_CR3_FILTER	 BIT(0)
#define CAP_PSB_CYC	 BIT(1)
#define CAP_IP_FILTER	 BIT(2)
#define CAP_MTC		 BIT(3)
#define CAP_PTWRITE	 BIT(4)
#define CAP_POWER_EVENTS BIT(5)
#define CAP_EVENT_TRACE	 BIT(7)
#define CAP_TNT_DISABLE	 BIT(8)

/* CPUID.(14H,0):ECX */
#define CAP_TOPA	  BIT(0)
#define CAP_TOPA_MULTIPLE BIT(1)

/* IA32_RTIT_CTL */
#define CTL_TRACE_EN   BIT_ULL(0)
#define CTL_CYC_EN     BIT_ULL(1)
#define CTL_OS	       BIT_ULL(2)
#define CTL_USER       BIT_ULL(3)
#define CTL_PWR_EVT_EN BIT_ULL(4)
#define CTL_FUP_ON_PTW BIT_ULL(5)
#define CTL_CR3_FILTER BIT_ULL(7)
#define CTL_TOPA       BIT_ULL(8)
#define CTL_MTC_EN     BIT_ULL(9)
#define CTL_TSC_EN     BIT_ULL(10)
#define CTL_DIS_RETC   BIT_ULL(11)
#define CTL_PTW_EN     BIT_ULL(12)
#define CTL_BRANCH_EN  BIT_ULL(13)
#define CTL_EVENT_EN   BIT_ULL(31)
#define CTL_DIS_TNT    BIT_ULL(55)

#define CTL_MTC_FREQ(value)   ((u64)(value) << 14)
#define CTL_CYC_THRESH(value) ((u64)(value) << 19)
#define CTL_PSB_FREQ(value)   ((u64)(value) << 24)
#define CTL_ADDR_FILTER(n)    BIT_ULL(32 + 4 * (n))

/* IA32_RTIT_STATUS */
#define STATUS_ERROR   BIT_ULL(4)
#define STATUS_STOPPED BIT_ULL(5)

/* A ToPA entry */
#define TOPA_END	 BIT_ULL(0)
#define TOPA_STOP	 BIT_ULL(4)
#define TOPA_SIZE(order) ((u64)(order) << 6)

#endif /* PTWHO_BITS_H */
