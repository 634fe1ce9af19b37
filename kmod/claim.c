// SPDX-License-Identifier: GPL-2.0
/*
 * Sharing PT with the rest of the kernel.
 *
 * No exported function reserves PT. But its PMU is exclusive, so an intel_pt event that is never
 * enabled makes perf refuse all others, and perf's driver writes no MSR on its behalf.
 */
#include "claim.h"

#include <linux/fs.h>
#include <linux/perf_event.h>
#include <linux/security.h>

#include "refusal.h"

#define PMU_TYPE_PATH "/sys/bus/event_source/devices/intel_pt/type"
#define PT_MODE_PATH  "/sys/module/kvm_intel/parameters/pt_mode"

static int read_number(const char *path, u32 *number)
{
	struct file *file = filp_open(path, O_RDONLY | O_NONBLOCK, 0);
	char text[16] = "";
	loff_t position = 0;
	ssize_t length;

	if (IS_ERR(file))
		return PTR_ERR(file);
	length = kernel_read(file, text, sizeof(text) - 1, &position);
	filp_close(file, NULL);
	return length < 0 ? length : kstrtou32(text, 10, number);
}

static enum ptwho_reason find_obstacle(u32 *pmu_type)
{
	u32 pt_mode = 0;
	int err;

	/* The rule by which perf may not trace the kernel holds for us too. */
	if (security_locked_down(LOCKDOWN_PERF))
		return PTWHO_REASON_LOCKDOWN;

	/* Without kvm_intel, and in most kernels with it, the parameter does not exist. */
	if (read_number(PT_MODE_PATH, &pt_mode) == -ENOMEM)
		return PTWHO_REASON_NO_MEMORY;
	if (pt_mode)
		return PTWHO_REASON_PT_MODE;

	err = read_number(PMU_TYPE_PATH, pmu_type);
	if (err)
		return err == -ENOMEM ? PTWHO_REASON_NO_MEMORY : PTWHO_REASON_NO_PMU;

	/* Never a fixed type: a tracepoint would take event_mutex inside the hotplug lock. */
	return *pmu_type < PERF_TYPE_MAX ? PTWHO_REASON_NO_PMU : PTWHO_REASON_NONE;
}

struct claim_terms claim_find_terms(void)
{
	struct claim_terms terms = {};

	terms.obstacle = find_obstacle(&terms.pmu_type);
	return terms;
}

int claim_take(unsigned int cpu, u32 pmu_type, struct perf_event **claim,
	       struct ptwho_refusal *refusal)
{
	struct perf_event_attr attr = { .type = pmu_type, .size = sizeof(attr), .disabled = 1 };
	struct perf_event *event = perf_event_create_kernel_counter(&attr, cpu, NULL, NULL, NULL);

	if (event == ERR_PTR(-EBUSY))
		return refuse(refusal, PTWHO_REASON_BUSY_PERF);
	if (event == ERR_PTR(-ENOMEM))
		return refuse(refusal, PTWHO_REASON_NO_MEMORY);
	if (IS_ERR(event))
		return refuse(refusal, PTWHO_REASON_NO_PMU);

	/* The number came from whatever the caller has mounted on /sys. */
	if (!event->pmu->name || strcmp(event->pmu->name, "intel_pt") != 0) {
		perf_event_release_kernel(event);
		return refuse(refusal, PTWHO_REASON_NO_PMU);
	}
	*claim = event;
	return 0;
}

void claim_drop(struct perf_event **claim)
{
	if (*claim)
		perf_event_release_kernel(*claim);
	*claim = NULL;
}
