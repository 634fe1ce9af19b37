// SPDX-License-Identifier: MIT
/* The log of what really ran, taken from the simulated CPU and never from packets. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "state.h"

#define LINE_BYTES 256

/* `format` gives the fields after the CPU and the time, each with a space before it. */
void ptm_log(const struct ptm_cpu *cpu, const char *event, const char *format, ...)
{
	char fields[LINE_BYTES / 2], line[LINE_BYTES];
	va_list arguments;

	if (!ptm.logging)
		return;
	va_start(arguments, format);
	(void)vsnprintf(fields, sizeof(fields), format, arguments);
	va_end(arguments);
	(void)snprintf(line, sizeof(line), "%s cpu=%u tsc=%" PRIu64 "%s\n", event, cpu->id,
		       ptm_host_tsc(cpu->id), fields);
	ptm_host_truth(line);
}

void ptm_log_event(const struct ptm_cpu *cpu, const char *event)
{
	ptm_log(cpu, event, "%s", "");
}

void ptm_fail(const struct ptm_cpu *cpu, const char *format, ...)
{
	char what[LINE_BYTES], message[2 * LINE_BYTES];
	struct ptm_cpu_state state;
	va_list arguments;

	va_start(arguments, format);
	(void)vsnprintf(what, sizeof(what), format, arguments);
	va_end(arguments);
	ptm_host_state(cpu->id, &state);
	(void)snprintf(message, sizeof(message), "cpu %u, near %#" PRIx64 ": %s", cpu->id, state.ip,
		       what);
	ptm_host_fail(message);
}

static struct ptm_owner owner_of(const struct ptm_cpu_state *state)
{
	return (struct ptm_owner){
		.cr3 = ptm_cr3_address(state->cr3, state->pae),
		.vmcs = state->guest ? state->vmcs : 0,
		.guest = state->guest,
	};
}

static void set_owner(struct ptm_cpu *cpu, struct ptm_owner owner)
{
	cpu->owner = owner;
	ptm_update_wants(cpu);
	ptm_log(cpu, "context", " nr=%d vmcs=%#" PRIx64 " cr3=%#" PRIx64, owner.guest, owner.vmcs,
		owner.cr3);
}

void ptm_truth_owner(struct ptm_cpu *cpu, const struct ptm_cpu_state *state)
{
	struct ptm_owner owner = owner_of(state);

	if (owner.cr3 != cpu->owner.cr3 || owner.vmcs != cpu->owner.vmcs ||
	    owner.guest != cpu->owner.guest)
		set_owner(cpu, owner);
	else
		ptm_update_wants(cpu);
}

void ptm_truth_start(void)
{
	ptm.logging = true;
	for (unsigned int id = 0; id < ptm.cpus; id++) {
		struct ptm_cpu_state state;

		ptm_host_state(id, &state);
		set_owner(&ptm.cpu[id], owner_of(&state));
	}
}

void ptm_truth_stop(void)
{
	for (unsigned int id = 0; id < ptm.cpus; id++)
		ptm_log(&ptm.cpu[id], "end", " accesses=%u", ptm.cpu[id].rtit_accesses);
	ptm.logging = false;
}

bool ptm_counting(const struct ptm_cpu *cpu)
{
	return ptm.counts.on && !cpu->owner.guest && cpu->owner.cr3 == ptm.counts.cr3;
}

static void switch_counting(bool on)
{
	ptm.counts.on = on;
	for (unsigned int id = 0; id < ptm.cpus; id++)
		ptm_update_wants(&ptm.cpu[id]);
}

void ptm_count_start(struct ptm_cpu *cpu)
{
	memset(&ptm.counts, 0, sizeof(ptm.counts));
	ptm.counts.cr3 = cpu->owner.cr3;
	switch_counting(true);
}

void ptm_count_stop(struct ptm_cpu *cpu)
{
	uint64_t instructions = 0, calls = 0;

	switch_counting(false);
	for (size_t i = 0; i < ARRAY_SIZE(ptm.counts.at); i++) {
		const struct ptm_count *count = &ptm.counts.at[i];

		if (!count->ip)
			continue;
		ptm_log(cpu, "executed", " ip=%#" PRIx64 " times=%u called=%u", count->ip,
			count->executed, count->called);
		instructions += count->executed;
		calls += count->called;
	}
	ptm_log(cpu, "counted", " cr3=%#" PRIx64 " instructions=%" PRIu64 " calls=%" PRIu64,
		ptm.counts.cr3, instructions, calls);
}

/*
 * NULL if `ip` is not to be counted. User mode is told by the address, because SYSCALL and SYSRET
 * have changed the CPL by the time they retire.
 */
static struct ptm_count *find_count(struct ptm_cpu *cpu, uint64_t ip)
{
	const size_t slots = ARRAY_SIZE(ptm.counts.at);
	size_t slot = (ip * 0x9e3779b97f4a7c15 >> 32) % slots;

	if (!ptm_counting(cpu) || ip >> 63 || !ip)
		return NULL;
	while (ptm.counts.at[slot].ip && ptm.counts.at[slot].ip != ip)
		slot = (slot + 1) % slots;
	if (!ptm.counts.at[slot].ip && ++ptm.counts.used == slots) {
		ptm_fail(cpu, "cannot count more than %zu different instructions", slots - 1);
		switch_counting(false);
		return NULL;
	}
	ptm.counts.at[slot].ip = ip;
	return &ptm.counts.at[slot];
}

void ptm_count_instruction(struct ptm_cpu *cpu, uint64_t ip)
{
	struct ptm_count *count = find_count(cpu, ip);

	if (count)
		count->executed++;
}

void ptm_count_call(struct ptm_cpu *cpu, uint64_t target)
{
	struct ptm_count *count = find_count(cpu, target);

	if (count)
		count->called++;
}
