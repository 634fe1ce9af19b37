// SPDX-License-Identifier: MIT
#include "export/perfetto_calls.h"

#include <stdlib.h>

#include "flow/names.h"
#include "util/util.h"

struct open_call {
	const struct node *node;
	uint64_t start;
};

/*
 * One thread's open calls. A call is drawn once it has lasted for .shortest; by then its callers
 * have too, so the drawn calls are the first .drawn of .open.
 */
struct call_track {
	const struct owner *owner;
	uint32_t cpu;
	uint64_t now;
	LIST_OF(struct open_call) open;
	size_t drawn;
	struct perfetto_track *track; /* valid while any is drawn */
};

static struct perfetto_track *find_track(struct perfetto *writer, const struct call_track *thread)
{
	const struct identity *who = &thread->owner->who;
	bool guest = who->where == WHERE_GUEST;
	uint64_t group = perfetto_group(writer, 0, "Calls", 0), key = 0;
	char name[2 * LABEL_BYTES];

	if (who->tid > 0) {
		snprintf(name, sizeof(name), "%s (tid %d)", who->comm, who->tid);
		key = who->tid;
	} else if (guest) {
		snprintf(name, sizeof(name), "%s on vCPU %d", label_process(who).text, who->vcpu);
		key = who->vmcs;
	} else {
		snprintf(name, sizeof(name), "%s on CPU %u", label_process(who).text, thread->cpu);
	}
	if (guest)
		group = perfetto_group(writer, group, label_vm(who).text, vm_key(who));
	return perfetto_track(writer, group, name, key);
}

static void end_calls(struct perfetto_calls *calls, struct call_track *thread, size_t kept)
{
	for (; thread->drawn > kept; thread->drawn--)
		perfetto_end(calls->writer, thread->track, thread->now);
	thread->open.count = kept;
}

static int follow_stack(struct perfetto_calls *calls, struct call_track *thread,
			const struct node *top)
{
	const struct node *node = top;

	if (array_reserve(&thread->open.at, &thread->open.capacity, top->depth))
		return -ENOMEM;
	for (; node->depth; node = node->parent) {
		struct open_call *call = &thread->open.at[node->depth - 1];

		if (node->depth <= thread->open.count && call->node == node)
			break;
		*call = (struct open_call){ node, thread->now };
	}
	end_calls(calls, thread, node->depth);
	thread->open.count = top->depth;
	return 0;
}

static int draw_calls(struct perfetto_calls *calls, struct call_track *thread)
{
	for (; thread->drawn < thread->open.count; thread->drawn++) {
		const struct open_call *call = &thread->open.at[thread->drawn];
		struct perfetto_slice slice = { "call" };

		if (thread->now - call->start < calls->shortest)
			break;
		if (!thread->drawn)
			thread->track = find_track(calls->writer, thread);
		slice.name = function_names_get(&calls->names, call->node->function);
		if (!slice.name ||
		    perfetto_begin(calls->writer, thread->track, call->start, &slice))
			return -ENOMEM;
	}
	return 0;
}

static struct call_track *find_thread(struct perfetto_calls *calls, const struct stay *stay)
{
	struct thread_key key = thread_key_of(&stay->node->owner->who, stay->cpu);

	if (calls->last && calls->last->owner == stay->node->owner && calls->last->cpu == stay->cpu)
		return calls->last;
	return calls->last = map_get(&calls->threads, &key);
}

static int draw_stay(struct stay_observer *observer, const struct stay *stay)
{
	struct perfetto_calls *calls = container_of(observer, struct perfetto_calls, observer);
	struct call_track *thread = find_thread(calls, stay);

	if (!thread)
		return -ENOMEM;
	if (thread->owner != stay->node->owner || thread->cpu != stay->cpu ||
	    thread->now != stay->start) {
		end_calls(calls, thread, 0);
		thread->owner = stay->node->owner;
		thread->cpu = stay->cpu;
		thread->now = stay->start;
	}
	if (follow_stack(calls, thread, stay->node))
		return -ENOMEM;
	thread->now = stay->end;
	return ferror_unlocked(calls->writer->file) ? 0 : draw_calls(calls, thread);
}

void perfetto_calls_init(struct perfetto_calls *calls, struct perfetto *writer, uint64_t shortest)
{
	*calls = (struct perfetto_calls){ { draw_stay },
					  writer,
					  shortest,
					  MAP_OF(struct thread_key, struct call_track),
					  FUNCTION_NAMES };
}

void perfetto_calls_done(struct perfetto_calls *calls)
{
	struct call_track *thread;

	map_for_each(&calls->threads, thread) {
		end_calls(calls, thread, 0);
		free(thread->open.at);
	}
	map_clear(&calls->threads);
	function_names_done(&calls->names);
}
