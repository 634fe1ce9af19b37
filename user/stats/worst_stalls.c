// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>

#include "record/host_time.h"
#include "stats/worst_stalls.h"
#include "util/array.h"
#include "util/util.h"

static bool has_room_for(const struct worst_stalls *worst, uint64_t length)
{
	return worst->count < worst->limit ||
	       (worst->count && length > stall_length(worst->stalls[worst->count - 1]));
}

static bool wants(struct stalls *finder, const struct identity *vcpu, uint64_t start, uint64_t end)
{
	struct worst_stalls *worst = container_of(finder, struct worst_stalls, finder);
	uint64_t shortest = host_time_from_ns(analysis_host(finder->analysis), worst->min_length);

	return end - start >= shortest && has_room_for(worst, end - start) &&
	       selection_has_vm(&worst->selection->vms, vcpu) &&
	       selection_clip(worst->selection, &start, &end);
}

/* A pid may be that of the guest's process, or of the vCPU's thread or VMM on the host. */
bool stall_is_selected(const struct selection *selection, const struct stall *stall)
{
	struct identity on_host = stall->who;

	on_host.pid = on_host.vm_pid;
	on_host.tid = stall->tid;
	return selection_has_cpu(selection, stall->cpu) &&
	       (selection_has_identity(selection, &stall->who) ||
		selection_has_identity(selection, &on_host));
}

static int keep(struct stalls *finder, const struct stall *stall)
{
	struct worst_stalls *worst = container_of(finder, struct worst_stalls, finder);
	struct stall *copy;
	size_t at;

	if (!has_room_for(worst, stall_length(stall)) ||
	    !stall_is_selected(worst->selection, stall))
		return 0;
	if (array_reserve(&worst->stalls, &worst->capacity, worst->count + 1))
		return -ENOMEM;
	copy = worst->count == worst->limit ? worst->stalls[--worst->count] : malloc(sizeof(*copy));
	if (!copy)
		return -ENOMEM;
	*copy = *stall;
	for (at = worst->count++; at && stall_length(worst->stalls[at - 1]) < stall_length(copy);
	     at--)
		worst->stalls[at] = worst->stalls[at - 1];
	worst->stalls[at] = copy;
	return 0;
}

void worst_stalls_init(struct worst_stalls *worst, struct vcpu_states *states,
		       const struct selection *selection, uint64_t min_length, size_t limit)
{
	memset(worst, 0, sizeof(*worst));
	stalls_init(&worst->finder, states);
	worst->finder.wants = wants;
	worst->finder.found = keep;
	worst->selection = selection;
	worst->min_length = min_length;
	worst->limit = limit;
}

void worst_stalls_done(struct worst_stalls *worst)
{
	for (size_t i = 0; i < worst->count; i++)
		free(worst->stalls[i]);
	free(worst->stalls);
	stalls_done(&worst->finder);
}
