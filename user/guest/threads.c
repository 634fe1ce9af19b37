// SPDX-License-Identifier: MIT
#include <errno.h>

#include "guest/names.h"
#include "guest/threads.h"
#include "util/text.h"

void guest_thread_table_init(struct guest_thread_table *table)
{
	table->slots = MAP_OF(uint32_t, struct wire_thread);
	table->running = MAP_OF(uint32_t, struct ptwho_guest_switch);
	table->cgroups = MAP_OF(uint32_t, struct ptwho_guest_cgroup);
}

void guest_thread_table_clear(struct guest_thread_table *table)
{
	map_clear(&table->slots);
	map_clear(&table->running);
	map_clear(&table->cgroups);
}

static int put_switch(const struct ptwho_guest_switch *change, uint64_t time,
		      struct record_sink *sink)
{
	struct ptwho_record record = { sizeof(*change), PTWHO_RECORD_GUEST_SWITCH,
				       .cpu = PTWHO_NO_CPU, .time = time };

	return record_put(sink, &record, change);
}

static int put_cgroup(const struct ptwho_guest_cgroup *cgroup, uint64_t time,
		      struct record_sink *sink)
{
	struct ptwho_record record = { offsetof(struct ptwho_guest_cgroup, path),
				       PTWHO_RECORD_GUEST_CGROUP, .cpu = PTWHO_NO_CPU,
				       .time = time };

	record.size += strnlen(cgroup->path, sizeof(cgroup->path) - 1) + 1;
	return record_put(sink, &record, cgroup);
}

int guest_send_switch(struct guest_thread_table *table, const struct ptwho_guest_switch *change,
		      uint64_t time, struct record_sink *sink)
{
	struct ptwho_guest_switch *running;

	if (change->apic_id >= PTWHO_GUEST_MAX_VCPUS)
		return 0;
	running = map_get(&table->running, &change->apic_id);
	if (!running)
		return -ENOMEM;
	*running = *change;
	return put_switch(change, time, sink);
}

int guest_send_cgroup(struct guest_thread_table *table, const struct ptwho_guest_cgroup *cgroup,
		      uint64_t time, struct record_sink *sink)
{
	struct ptwho_guest_switch *running;
	struct ptwho_guest_cgroup *known;

	if (!cgroup->number || cgroup->number > PTWHO_GUEST_MAX_CGROUPS)
		return 0;
	known = map_get(&table->cgroups, &cgroup->number);
	if (!known)
		return -ENOMEM;
	/* A restated switch must not get the path that its number has gone to since. */
	if (known->number && strncmp(known->path, cgroup->path, sizeof(known->path)) != 0) {
		map_for_each(&table->running, running) {
			if (running->cgroup == cgroup->number)
				running->cgroup = 0;
		}
	}
	*known = *cgroup;
	return put_cgroup(cgroup, time, sink);
}

static int fill_slot(struct guest_thread_table *table, const struct wire_thread *news)
{
	struct wire_thread *slot;

	if (news->slot >= WIRE_THREAD_SLOTS)
		return 0;
	slot = map_get(&table->slots, &news->slot);
	if (!slot)
		return -ENOMEM;
	*slot = *news;
	slot->thread.space.root &= GUEST_ROOT_BITS;
	return 0;
}

int guest_hear_of_threads(struct guest_thread_table *table, const struct guest_message *message,
			  uint64_t vm_id, enum ptwho_name_source source, uint64_t time,
			  struct record_sink *sink)
{
	if (message->type == WIRE_THREAD)
		return fill_slot(table, &message->thread);
	if (message->type == WIRE_SWITCH) {
		const struct wire_thread *slot = map_find(&table->slots, &message->change.slot);
		struct ptwho_guest_switch change = { vm_id, .apic_id = message->change.apic_id,
						     .source = source };

		if (slot) {
			change.next = slot->thread;
			change.cgroup = slot->cgroup;
		} else {
			change.flags = PTWHO_GUEST_SWITCH_UNKNOWN;
		}
		return guest_send_switch(table, &change, time, sink);
	}
	if (message->type == WIRE_CGROUP && message->data.size > sizeof(uint32_t)) {
		struct ptwho_guest_cgroup cgroup = { vm_id };

		memcpy(&cgroup.number, message->data.bytes, sizeof(cgroup.number));
		text_copy(cgroup.path, sizeof(cgroup.path),
			  (const char *)message->data.bytes + sizeof(uint32_t),
			  message->data.size - sizeof(uint32_t));
		return guest_send_cgroup(table, &cgroup, time, sink);
	}
	return 0;
}

int guest_restate_threads(const struct guest_thread_table *table, uint64_t time,
			  struct record_sink *sink)
{
	const struct ptwho_guest_switch *change;
	const struct ptwho_guest_cgroup *cgroup;
	int err = 0;

	map_for_each(&table->cgroups, cgroup)
		err = err ?: put_cgroup(cgroup, time, sink);
	map_for_each(&table->running, change)
		err = err ?: put_switch(change, time, sink);
	return err;
}
