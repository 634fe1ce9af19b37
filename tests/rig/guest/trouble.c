// SPDX-License-Identifier: GPL-2.0
/* A module that misbehaves on request, to show that the rig notices. */
#include <linux/debug_locks.h>
#include <linux/hrtimer.h>
#include <linux/module.h>
#include <linux/mutex.h>
#include <linux/sched.h>
#include <linux/slab.h>
#include <linux/string.h>

#include <asm/msr.h>

static char *kind = "";
module_param(kind, charp, 0);

static int *nowhere;

static DEFINE_MUTEX(first);
static DEFINE_MUTEX(second);

static void lock_both(struct mutex *outer, struct mutex *inner)
{
	mutex_lock(outer);
	mutex_lock(inner);
	mutex_unlock(inner);
	mutex_unlock(outer);
}

static void use_after_free(void)
{
	int *number = kzalloc(sizeof(*number), GFP_KERNEL), *stale = number;

	OPTIMIZER_HIDE_VAR(stale);
	kfree(number);
	pr_info("trouble: read %d\n", *stale);
}

static enum hrtimer_restart expire(struct hrtimer *timer)
{
	return HRTIMER_NORESTART;
}

static void free_armed_timer(void)
{
	struct hrtimer *timer = kzalloc(sizeof(*timer), GFP_KERNEL);

	hrtimer_init(timer, CLOCK_MONOTONIC, HRTIMER_MODE_REL);
	timer->function = expire;
	hrtimer_start(timer, ktime_set(1000, 0), HRTIMER_MODE_REL);
	kfree(timer);
}

/* These pass unseen on a stock kernel. */
static void cause_subtle_trouble(void)
{
	if (!strcmp(kind, "use-after-free"))
		use_after_free();
	if (!strcmp(kind, "armed-timer"))
		free_armed_timer();
	if (!strcmp(kind, "inversion")) {
		lock_both(&first, &second);
		lock_both(&second, &first);
	}
	if (!strcmp(kind, "might-sleep")) {
		preempt_disable();
		mutex_lock(&first);
		mutex_unlock(&first);
		preempt_enable();
	}
	/* As when one of lockdep's tables is full, of which the console hears nothing. */
	if (!strcmp(kind, "lockdep-off"))
		debug_locks_off();
}

static int __init trouble_init(void)
{
	pr_info("trouble: about to cause %s\n", kind);
	WARN_ON(!strcmp(kind, "warning"));
	BUG_ON(!strcmp(kind, "bug"));
	if (!strcmp(kind, "oops"))
		return *READ_ONCE(nowhere);
	if (!strcmp(kind, "atomic")) {
		preempt_disable();
		schedule();
	}
	/* A reserved bit. The kernel survives the fault in silence, so only the model can tell. */
	if (!strcmp(kind, "rtit"))
		wrmsrl_safe(MSR_IA32_RTIT_CTL, BIT_ULL(63));
	cause_subtle_trouble();
	return 0;
}
module_init(trouble_init);

MODULE_DESCRIPTION("Faults for the rig's own tests");
MODULE_LICENSE("GPL");
