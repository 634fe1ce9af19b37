/* SPDX-License-Identifier: MIT */
/* The bits of IA32_RTIT_CTL, as struct ptwho_cpu stores it, that readers of a trace need. */
#ifndef RECORD_RTIT_H
#define RECORD_RTIT_H

#define RTIT_CYC_EN	     (1ull << 1)
#define RTIT_OS		     (1ull << 2)
#define RTIT_USER	     (1ull << 3)
#define RTIT_CR3_FILTER	     (1ull << 7)
#define RTIT_MTC_EN	     (1ull << 9)
#define RTIT_TSC_EN	     (1ull << 10)
#define RTIT_DIS_RETC	     (1ull << 11)
#define RTIT_BRANCH_EN	     (1ull << 13)
#define RTIT_MTC_FREQ_SHIFT  14
#define RTIT_MTC_FREQ(ctl)   ((ctl) >> RTIT_MTC_FREQ_SHIFT & 15)
#define RTIT_CYC_THRESH(ctl) ((ctl) >> 19 & 15)
#define RTIT_DIS_TNT	     (1ull << 55)

#endif /* RECORD_RTIT_H */
