// SPDX-License-Identifier: GPL-2.0
/* A module that misbehaves on request, to show that the rig notices. */
#include <linux/module.h>
#include <linux/sched.h>
#include <linux/string.h>

#include <asm/msr.h>

static char *kind = "";
module_param(kind, charp, 0);

static int *nowhere;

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
	return 0;
}
module_init(trouble_init);

MODULE_DESCRIPTION("Faults for the rig's own tests");
MODULE_LICENSE("GPL");
