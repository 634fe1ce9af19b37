// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>

#include "attrib/exit_causes.h"
#include "record/host_time.h"
#include "util/util.h"

/* The trace's clock and the sideband's may disagree by this much. */
#define CLOCK_SLACK_NS (20 * NSEC_PER_USEC)

struct last_guest {
	struct identity who;
	uint64_t end;
};

static int take_spans(struct listener *listener, const struct span *spans, size_t count)
{
	struct exit_causes *causes = container_of(listener, struct exit_causes, listener);
	struct last_guest **last = &causes->last_guests[spans->cpu];

	while (count && spans[count - 1].who->where != WHERE_GUEST)
		count--;
	if (!count)
		return 0;
	*last = *last ?: malloc(sizeof(**last));
	if (!*last)
		return -ENOMEM;
	(*last)->who = *spans[count - 1].who;
	(*last)->end = spans[count - 1].end;
	return 0;
}

const struct identity *exit_cause(struct exit_causes *causes, uint32_t cpu, uint64_t vm_id,
				  int32_t vcpu, uint64_t entered)
{
	const struct identity *running = analysis_running(causes->analysis, cpu);
	const struct last_guest *last = causes->last_guests[cpu];
	uint64_t slack = host_time_from_ns(analysis_host(causes->analysis), CLOCK_SLACK_NS);

	/* The hook runs just after the exit, but by the trace's clock the guest may not have left.
	 */
	if (is_in_vcpu(running, vm_id, vcpu))
		return running;
	if (running->where != WHERE_UNKNOWN && last && is_in_vcpu(&last->who, vm_id, vcpu) &&
	    last->end + slack >= entered)
		return &last->who;
	return NULL;
}

void exit_causes_init(struct exit_causes *causes, struct analysis *analysis)
{
	memset(causes, 0, sizeof(*causes));
	causes->listener = (struct listener){ .spans = take_spans, .sums = true };
	causes->analysis = analysis;
	analysis_listen(analysis, &causes->listener);
}

void exit_causes_done(struct exit_causes *causes)
{
	for (uint32_t cpu = 0; cpu < PTWHO_MAX_CPUS; cpu++)
		free(causes->last_guests[cpu]);
}
