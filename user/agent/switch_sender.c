// SPDX-License-Identifier: MIT
#include <errno.h>

#include "agent/switch_sender.h"

struct sent_cpu {
	uint32_t apic_id;
	bool is_known; /* to the host */
};

int switch_sender_add_cpu(struct switch_sender *sender, uint32_t number, uint32_t apic_id)
{
	struct sent_cpu *cpu = map_get(&sender->cpus, &number);

	if (!cpu)
		return -ENOMEM;
	cpu->apic_id = apic_id;
	return 0;
}

int switch_sender_learn_cgroup(struct switch_sender *sender, const struct ptwho_cgroup *news)
{
	struct ptwho_cgroup *cgroup = map_get(&sender->cgroups, &news->id);

	if (!cgroup)
		return -ENOMEM;
	*cgroup = *news;
	return 0;
}

void switch_sender_start_over(struct switch_sender *sender)
{
	struct sent_cpu *cpu;

	map_clear(&sender->slots);
	map_clear(&sender->numbers);
	map_for_each(&sender->cpus, cpu)
		cpu->is_known = false;
}

static void charge(struct switch_sender *sender, const struct guest_message *message)
{
	sender->debt += wire_size(message);
	sender->total += wire_size(message);
}

void switch_sender_charge(struct switch_sender *sender, const struct message_list *others,
			  uint64_t now)
{
	uint64_t earned =
		(__uint128_t)(now - sender->debt_time) * SWITCH_BYTES_PER_SECOND / NSEC_PER_SEC;

	sender->debt -= min_u64(sender->debt, earned);
	sender->debt_time = now;
	for (size_t i = 0; i < others->count; i++)
		charge(sender, &others->messages[i]);
}

bool switch_sender_owes(const struct switch_sender *sender, uint32_t number)
{
	const struct sent_cpu *cpu = map_find(&sender->cpus, &number);

	return cpu && !cpu->is_known;
}

static int send_message(struct switch_sender *sender, const struct guest_message *message,
			struct message_list *to)
{
	charge(sender, message);
	return message_list_add(to, message);
}

/* Writes the path so that it ends at @end, and returns its start. NULL if there is none to give. */
static char *find_path(const struct switch_sender *sender, uint64_t id, const char *limit,
		       char *end)
{
	const struct ptwho_cgroup *cgroup;
	char *start = end;

	while ((cgroup = map_find(&sender->cgroups, &id)) && cgroup->parent) {
		size_t length = strnlen(cgroup->name, sizeof(cgroup->name));

		if (length >= (size_t)(start - limit))
			return NULL;
		start -= length;
		memcpy(start, cgroup->name, length);
		*--start = '/';
		id = cgroup->parent;
	}
	if (start == end)
		*--start = '/';
	return cgroup ? start : NULL;
}

/* Sets *@ret to the number by which the host knows the cgroup, or to 0. */
static int send_cgroup(struct switch_sender *sender, uint64_t id, uint64_t tsc,
		       struct message_list *to, uint32_t *ret)
{
	uint32_t number = 1 + hash_bytes(&id, sizeof(id)) % PTWHO_GUEST_MAX_CGROUPS;
	char payload[sizeof(number) + sizeof(((struct ptwho_guest_cgroup *)0)->path) - 1];
	char *end = payload + sizeof(payload), *start;
	uint64_t *sent = map_get(&sender->numbers, &number);

	if (!sent)
		return -ENOMEM;
	*ret = id ? number : 0;
	if (!id || *sent == id)
		return 0;
	start = find_path(sender, id, payload + sizeof(number), end);
	if (!start) {
		*ret = 0;
		return 0;
	}
	*sent = id;
	start = memcpy(start - sizeof(number), &number, sizeof(number));
	return send_message(
		sender, &(struct guest_message){ tsc, WIRE_CGROUP, .data = { start, end - start } },
		to);
}

static int send_thread(struct switch_sender *sender, const struct cpu_turn *turn, uint64_t tsc,
		       struct message_list *to, uint32_t *ret_slot)
{
	struct wire_thread thread = { (uint32_t)turn->thread.tid % WIRE_THREAD_SLOTS,
				      .thread = turn->thread };
	struct wire_thread *sent = map_get(&sender->slots, &thread.slot);

	if (!sent || send_cgroup(sender, turn->cgroup, tsc, to, &thread.cgroup))
		return -ENOMEM;
	*ret_slot = thread.slot;
	if (!memcmp(sent, &thread, sizeof(thread)))
		return 0;
	*sent = thread;
	return send_message(sender, &(struct guest_message){ tsc, WIRE_THREAD, .thread = thread },
			    to);
}

static bool has_room(const struct switch_sender *sender)
{
	return sender->debt < SWITCH_BURST_BYTES &&
	       (!sender->max_total || sender->total < sender->max_total);
}

int switch_sender_send(struct switch_sender *sender, const struct cpu_turn *turn, uint64_t tsc,
		       struct message_list *to)
{
	struct sent_cpu *cpu = map_find(&sender->cpus, &turn->cpu);
	struct guest_message message = { tsc, WIRE_SWITCH, .change.slot = WIRE_NO_THREAD };
	bool tells = turn->is_known && has_room(sender);

	if (!cpu || (!tells && !cpu->is_known))
		return 0;
	if (tells && send_thread(sender, turn, tsc, to, &message.change.slot))
		return -ENOMEM;
	cpu->is_known = tells;
	message.change.apic_id = cpu->apic_id;
	return send_message(sender, &message, to);
}

void switch_sender_init(struct switch_sender *sender)
{
	*sender = (struct switch_sender){
		.cpus = MAP_OF(uint32_t, struct sent_cpu),
		.cgroups = MAP_OF(uint64_t, struct ptwho_cgroup),
		.slots = MAP_OF(uint32_t, struct wire_thread),
		.numbers = MAP_OF(uint32_t, uint64_t),
	};
}

void switch_sender_done(struct switch_sender *sender)
{
	map_clear(&sender->cpus);
	map_clear(&sender->cgroups);
	map_clear(&sender->slots);
	map_clear(&sender->numbers);
}
