/* SPDX-License-Identifier: MIT */
/*
 * The registers, as the manual (Intel SDM vol. 3C) names them. The module has its own definitions
 * on purpose: a wrong bit that both shared would go unnoticed.
 */
#ifndef PTM_RTIT_H
#define PTM_RTIT_H

#define BIT(n)		 (1ULL << (n))
#define BITS(high, low)	 ((~0ULL >> (63 - (high))) & (~0ULL << (low)))
#define FIELD(value, at) (((value) & (at)) >> __builtin_ctzll(at))

#define PAGE_BYTES   4096U
#define MAXPHYADDR   40 /* Bochs's */
#define PAGE_ADDRESS BITS(MAXPHYADDR - 1, 12)

#define MSR_OUTPUT_BASE	     0x560
#define MSR_OUTPUT_MASK_PTRS 0x561
#define MSR_CTL		     0x570
#define MSR_STATUS	     0x571
#define MSR_CR3_MATCH	     0x572
#define MSR_ADDR0_A	     0x580
#define MAX_RANGES	     4

#define CTL_TRACE_EN	BIT(0)
#define CTL_CYC_EN	BIT(1)
#define CTL_OS		BIT(2)
#define CTL_USER	BIT(3)
#define CTL_PWR_EVT_EN	BIT(4)
#define CTL_FUP_ON_PTW	BIT(5)
#define CTL_CR3_FILTER	BIT(7)
#define CTL_TOPA	BIT(8)
#define CTL_MTC_EN	BIT(9)
#define CTL_TSC_EN	BIT(10)
#define CTL_DIS_RETC	BIT(11)
#define CTL_PTW_EN	BIT(12)
#define CTL_BRANCH_EN	BIT(13)
#define CTL_MTC_FREQ	BITS(17, 14)
#define CTL_CYC_THRESH	BITS(22, 19)
#define CTL_PSB_FREQ	BITS(27, 24)
#define CTL_EVENT_EN	BIT(31)
#define CTL_ADDR_CFG(n) BITS(35 + 4 * (n), 32 + 4 * (n))
#define CTL_ADDR_CFGS	BITS(47, 32)
#define CTL_DIS_TNT	BIT(55)

#define ADDR_CFG_FILTER 1
#define ADDR_CFG_STOP	2

#define STATUS_FILTER_EN  BIT(0)
#define STATUS_CONTEXT_EN BIT(1)
#define STATUS_TRIGGER_EN BIT(2)
#define STATUS_ERROR	  BIT(4)
#define STATUS_STOPPED	  BIT(5)
#define STATUS_BYTE_COUNT BITS(48, 32)

#define PTRS_ONES   BITS(6, 0)
#define PTRS_INDEX  BITS(31, 7)
#define PTRS_OFFSET BITS(63, 32)

#define TOPA_END  BIT(0)
#define TOPA_INT  BIT(2)
#define TOPA_STOP BIT(4)
#define TOPA_SIZE BITS(9, 6)

/* CPUID.(14H,0):EBX */
#define HAS_CR3_FILTER	 BIT(0)
#define HAS_PSB_CYC	 BIT(1)
#define HAS_IP_FILTER	 BIT(2)
#define HAS_MTC		 BIT(3)
#define HAS_PTWRITE	 BIT(4)
#define HAS_POWER_EVENTS BIT(5)
#define HAS_EVENT_TRACE	 BIT(7)
#define HAS_TNT_DISABLE	 BIT(8)

/* CPUID.(14H,0):ECX */
#define OUTPUT_TOPA	    BIT(0)
#define OUTPUT_MANY_ENTRIES BIT(1)
#define OUTPUT_SINGLE_RANGE BIT(2)

#endif
