/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The module is written for the newest kernel. This file supplies what older ones lack; Kbuild
 * probes their headers for the HAVE_ macros. Each part can go with the kernels before its version.
 */
#ifndef PTWHO_COMPAT_H
#define PTWHO_COMPAT_H

#include <linux/hrtimer.h>
#include <linux/mm.h>

#include <asm/msr.h>
#include <asm/processor.h>
#include <asm/tsc.h>

/* 6.3 */
#ifndef HAVE_VM_FLAGS_MOD
static inline void vm_flags_mod(struct vm_area_struct *vma, vm_flags_t set, vm_flags_t clear)
{
	vma->vm_flags = (vma->vm_flags | set) & ~clear;
}
#endif

/* 6.13 */
#ifndef HAVE_HRTIMER_SETUP
static inline void hrtimer_setup(struct hrtimer *timer,
				 enum hrtimer_restart (*function)(struct hrtimer *),
				 clockid_t clock, enum hrtimer_mode mode)
{
	hrtimer_init(timer, clock, mode);
	timer->function = function;
}
#endif

/* 6.16 */
#ifndef HAVE_RDMSRQ
#define rdmsrq_safe rdmsrl_safe
#define wrmsrq_safe wrmsrl_safe
#endif

/* 6.16: before, <asm/processor.h> declares cpuid_count(). */
#ifdef HAVE_CPUID_API
#include <asm/cpuid/api.h>
#endif

#endif /* PTWHO_COMPAT_H */
