// SPDX-License-Identifier: GPL-2.0
#include "rtit.h"

#include "bits.h"
#include "compat.h"
#include "cpu.h"

/* No access here should fault. One that does is counted, and must not bring the host down. */
static bool get(struct rtit *rtit, u32 msr, u64 *value)
{
	if (likely(!rdmsrq_safe(msr, value)))
		return true;
	rtit->faults++;
	return false;
}

static bool set(struct rtit *rtit, u32 msr, u64 value)
{
	if (likely(!wrmsrq_safe(msr, value)))
		return true;
	rtit->faults++;
	return false;
}

static bool get_output(struct rtit *rtit, struct topa_pointer *output)
{
	return get(rtit, MSR_IA32_RTIT_OUTPUT_BASE, &output->base) &&
	       get(rtit, MSR_IA32_RTIT_OUTPUT_MASK, &output->mask_ptrs);
}

/* This and load() touch only the filter registers that we use, which are known to exist. */
static bool save(struct rtit *rtit, struct rtit_registers *to)
{
	bool ok = get_output(rtit, &to->output);

	if (rtit->ours.ctl & CTL_CR3_FILTER)
		ok &= get(rtit, MSR_IA32_RTIT_CR3_MATCH, &to->cr3_match);
	for (unsigned int i = 0; i < rtit->range_count; i++) {
		ok &= get(rtit, MSR_IA32_RTIT_ADDR0_A + 2 * i, &to->ranges[i].first);
		ok &= get(rtit, MSR_IA32_RTIT_ADDR0_B + 2 * i, &to->ranges[i].last);
	}
	return ok;
}

/* Clearing STATUS clears PacketByteCnt too, which makes the next enable begin with a PSB+. */
static bool load(struct rtit *rtit, const struct rtit_registers *from)
{
	bool ok = set(rtit, MSR_IA32_RTIT_STATUS, 0);

	ok &= set(rtit, MSR_IA32_RTIT_OUTPUT_BASE, from->output.base);
	ok &= set(rtit, MSR_IA32_RTIT_OUTPUT_MASK, from->output.mask_ptrs);
	if (rtit->ours.ctl & CTL_CR3_FILTER)
		ok &= set(rtit, MSR_IA32_RTIT_CR3_MATCH, from->cr3_match);
	for (unsigned int i = 0; i < rtit->range_count; i++) {
		ok &= set(rtit, MSR_IA32_RTIT_ADDR0_A + 2 * i, from->ranges[i].first);
		ok &= set(rtit, MSR_IA32_RTIT_ADDR0_B + 2 * i, from->ranges[i].last);
	}
	return ok;
}

int rtit_start(struct rtit *rtit, struct topa_pointer output)
{
	u64 ctl;

	if (!get(rtit, MSR_IA32_RTIT_CTL, &ctl))
		return -EIO;
	if ((ctl & CTL_TRACE_EN) || cpu_locked_by_vmx(rtit->cpu))
		return -EBUSY;

	if (!rtit->borrowed) {
		rtit->found.ctl = ctl;
		if (!save(rtit, &rtit->found))
			return -EIO;
		rtit->borrowed = true;
	}

	rtit->ours.output = output;
	if (!load(rtit, &rtit->ours))
		return -EIO;
	/* WRMSR serializes, so the CPU sees the tables as they are now. */
	return set(rtit, MSR_IA32_RTIT_CTL, rtit->ours.ctl | CTL_TRACE_EN) ? 0 : -EIO;
}

enum rtit_outcome rtit_stop(struct rtit *rtit, struct topa_pointer *output)
{
	u64 ctl, status;

	if (!get(rtit, MSR_IA32_RTIT_CTL, &ctl))
		return RTIT_TAKEN;
	/*
	 * Whoever set it, TraceEn goes off: the CPU may still be following our tables, which must
	 * not be edited or freed under it.
	 */
	if ((ctl & CTL_TRACE_EN) && !set(rtit, MSR_IA32_RTIT_CTL, ctl & ~CTL_TRACE_EN))
		return RTIT_TAKEN;

	/*
	 * Trace stores are weakly ordered, so smp_wmb() is not enough. This orders them before the
	 * release of the head in publish(), which pairs with the reader's acquire.
	 */
	wmb();

	if ((ctl & ~CTL_TRACE_EN) != rtit->ours.ctl || !get_output(rtit, output) ||
	    !get(rtit, MSR_IA32_RTIT_STATUS, &status))
		return RTIT_TAKEN;
	if (status & STATUS_ERROR)
		return RTIT_ERROR;
	if (status & STATUS_STOPPED)
		return RTIT_STOPPED;
	return (ctl & CTL_TRACE_EN) ? RTIT_WHOLE : RTIT_DISABLED;
}

/*
 * Perf's driver remembers what it last wrote to the output and filter registers, and skips writes
 * that it believes redundant. Left with our values, it would trace into pages that we have freed.
 */
void rtit_restore(struct rtit *rtit)
{
	u64 ctl;

	if (!rtit->borrowed)
		return;
	rtit->borrowed = false;

	if (!get(rtit, MSR_IA32_RTIT_CTL, &ctl) || (ctl & CTL_TRACE_EN))
		return;
	load(rtit, &rtit->found);
	if (!cpu_locked_by_vmx(rtit->cpu))
		set(rtit, MSR_IA32_RTIT_CTL, rtit->found.ctl);
}
