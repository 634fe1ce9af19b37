// SPDX-License-Identifier: GPL-2.0
/*
 * Fails ptwho's allocations on demand, and accounts for its pages. For the rig's Linux 6.1, which
 * has neither fault injection nor kmemleak. Load it first: ptwho itself is the one that users get.
 *
 *   countdown  the call that brings it to 0 fails, and its site is logged
 *   max_order  larger blocks are not to be had
 *   leaked     read it while no file is open: "pages not freed, pages seen" since the last read
 */
#include <linux/kprobes.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/xarray.h>

static int countdown;
module_param(countdown, int, 0600);
static unsigned int max_order = UINT_MAX;
module_param(max_order, uint, 0600);

static struct module *target;
static DEFINE_XARRAY(pages);

static void *give_null(void)
{
	return NULL;
}

/* As an int, a long and an error pointer alike. */
static long give_error(void)
{
	return -ENOMEM;
}

/* A reference of our own keeps the page from being reused, so its count stays telling. */
static void split_and_watch(struct page *block, unsigned int order)
{
	split_page(block, order);
	for (struct page *page = block; page < block + BIT(order); page++) {
		get_page(page);
		WARN_ON(xa_insert(&pages, page_to_pfn(page), page, GFP_KERNEL));
	}
}

static int count_leaked(char *text, const struct kernel_param *parameter)
{
	unsigned long pfn, leaked = 0, seen = 0;
	struct page *page;

	xa_for_each(&pages, pfn, page) {
		leaked += page_count(page) != 1;
		seen++;
		put_page(page);
	}
	xa_destroy(&pages);
	return sprintf(text, "%lu %lu\n", leaked, seen);
}

static const struct kernel_param_ops leaked_ops = { .get = count_leaked };
module_param_cb(leaked, &leaked_ops, NULL, 0400);

static struct hook {
	const char *name;
	void *substitute;
	struct kprobe probe;
} hooks[] = {
	{ "__alloc_pages", give_null },
	{ "kmalloc_trace", give_null },
	{ "kmalloc_node_trace", give_null },
	{ "kvmalloc_node", give_null },
	{ "vmap", give_null },
	{ "anon_inode_getfile", give_error },
	{ "vm_insert_pages", give_error },
	{ "filp_open", give_error },
	{ "kernel_read", give_error },
	{ "perf_event_create_kernel_counter", give_error },
	{ "__cpuhp_setup_state", give_error },
	{ "register_pm_notifier", give_error },
	{ "register_reboot_notifier", give_error },
	{ "misc_register", give_error },
	{ "split_page", split_and_watch },
};

static bool must_divert(const struct hook *hook, struct pt_regs *regs, void *site)
{
	if (hook->substitute == split_and_watch)
		return true;
	if (!strcmp(hook->name, "__alloc_pages") && regs_get_kernel_argument(regs, 1) > max_order)
		return true;
	if (!countdown || --countdown)
		return false;
	pr_notice("starved %s at %pS\n", hook->name, site);
	return true;
}

static int divert(struct kprobe *probe, struct pt_regs *regs)
{
	struct hook *hook = container_of(probe, struct hook, probe);
	unsigned long site = *(unsigned long *)regs->sp;

	if (!target || !within_module(site, target) || !must_divert(hook, regs, (void *)site))
		return 0;
	regs->ip = (unsigned long)hook->substitute;
	return 1;
}

/* Only a probe with a second handler may change the instruction pointer. */
static void after(struct kprobe *probe, struct pt_regs *regs, unsigned long flags)
{
}

static int module_event(struct notifier_block *block, unsigned long state, void *data)
{
	struct module *module = data;

	if (!strcmp(module->name, "ptwho"))
		target = state == MODULE_STATE_GOING ? NULL : module;
	return NOTIFY_OK;
}

static struct notifier_block module_notifier = { .notifier_call = module_event };

/* With no exit function it stays until the machine ends, so a failure needs no unwinding. */
static int __init starve_init(void)
{
	for (struct hook *hook = hooks; hook < hooks + ARRAY_SIZE(hooks); hook++) {
		hook->probe = (struct kprobe){ .symbol_name = hook->name,
					       .pre_handler = divert,
					       .post_handler = after };
		WARN(register_kprobe(&hook->probe), "cannot probe %s\n", hook->name);
	}
	return register_module_notifier(&module_notifier);
}

module_init(starve_init);

MODULE_DESCRIPTION("Fails ptwho's allocations, for tests");
MODULE_LICENSE("GPL");
