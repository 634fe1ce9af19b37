// SPDX-License-Identifier: GPL-2.0
/*
 * ptwho: streams each CPU's Intel Processor Trace through /dev/ptwho.
 *
 * The module loads on any x86-64 CPU, so that the device can say why one cannot be traced. It does
 * nothing until a trace is started.
 */
#include <linux/cpuhotplug.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/reboot.h>
#include <linux/suspend.h>

#include "device.h"
#include "session.h"

#ifndef CONFIG_X86_64
#error "ptwho needs an x86-64 kernel"
#endif
#ifndef CONFIG_PERF_EVENTS
#error "ptwho needs CONFIG_PERF_EVENTS, through which it claims Intel PT"
#endif

static int power_event(struct notifier_block *block, unsigned long event, void *unused)
{
	switch (event) {
	case PM_SUSPEND_PREPARE:
	case PM_HIBERNATION_PREPARE:
	case PM_RESTORE_PREPARE:
		session_suspend();
		return NOTIFY_OK;
	case PM_POST_SUSPEND:
	case PM_POST_HIBERNATION:
	case PM_POST_RESTORE:
		session_resume();
		return NOTIFY_OK;
	default:
		return NOTIFY_DONE;
	}
}

/* Unlike syscore shutdown, a reboot notifier runs before kexec in every kernel. */
static int reboot_event(struct notifier_block *block, unsigned long event, void *unused)
{
	session_shut_down();
	return NOTIFY_OK;
}

static struct notifier_block power_notifier = { .notifier_call = power_event };
static struct notifier_block reboot_notifier = { .notifier_call = reboot_event };
static enum cpuhp_state hotplug_state;

static struct miscdevice ptwho_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "ptwho",
	.fops = &ptwho_fops,
	.mode = 0600,
};

static int __init ptwho_init(void)
{
	int err;

	/* A dynamic state comes up after perf's and goes down before it, as the claim needs. */
	err = cpuhp_setup_state_nocalls(CPUHP_AP_ONLINE_DYN, "ptwho:online", session_cpu_online,
					session_cpu_offline);
	if (err < 0)
		return err;
	hotplug_state = err;

	err = register_pm_notifier(&power_notifier);
	if (err)
		goto power_failed;
	err = register_reboot_notifier(&reboot_notifier);
	if (err)
		goto reboot_failed;
	err = misc_register(&ptwho_device);
	if (err)
		goto device_failed;
	return 0;

device_failed:
	unregister_reboot_notifier(&reboot_notifier);
reboot_failed:
	unregister_pm_notifier(&power_notifier);
power_failed:
	cpuhp_remove_state_nocalls(hotplug_state);
	return err;
}

static void __exit ptwho_exit(void)
{
	misc_deregister(&ptwho_device);
	unregister_reboot_notifier(&reboot_notifier);
	unregister_pm_notifier(&power_notifier);
	cpuhp_remove_state_nocalls(hotplug_state);
}

module_init(ptwho_init);
module_exit(ptwho_exit);

MODULE_DESCRIPTION("Streams Intel Processor Trace from every CPU");
MODULE_LICENSE("GPL");
