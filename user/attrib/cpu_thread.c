// SPDX-License-Identifier: MIT
/* Follows the scheduler's word on which thread runs on a CPU, and squares it with the trace. */
#include "attrib/cpu_thread.h"
#include "record/sink.h"

/* The first switch on a CPU tells who had been running, if only by its ids. */
static void infer_thread(struct cpu_context *cpu, const struct ptwho_record *leaving)
{
	struct ptwho_thread thread = { leaving->pid, leaving->tid, .flags = PTWHO_THREAD_KERNEL };
	struct identity owner = NOBODY;

	if (leaving->tid) {
		identify_host(&cpu->machine->owners, &cpu->view, NULL, cpu->cr3, &owner);
		if (cpu->loss || owner.pid != leaving->pid || leaving->tid != leaving->pid)
			return;
		thread.flags = 0;
		thread.born = thread.process_born = owner.process_born;
		thread.space = (struct ptwho_space){ cpu->cr3, owner.space_id };
		memcpy(thread.comm, owner.comm, sizeof(thread.comm));
	}
	set_thread(cpu, &thread, 0);
}

/*
 * The two clocks may disagree by more than the time from sched_switch to the CR3 write, so the
 * switch may be seen on either side of its PIP. The span ends at the PIP wherever there is one.
 */
static int take_switch(struct cpu_context *cpu, const struct ptwho_record *record,
		       const struct ptwho_thread *next, uint32_t cgroup)
{
	bool pip_came_first;
	int err = 0;

	if (cpu->has_incoming && !in_guest(cpu))
		err = cpu_context_cut(cpu, cpu->incoming_time);
	admit_incoming(cpu);
	if (!cpu->has_thread)
		infer_thread(cpu, record);

	if (!cpu->loss && (in_guest(cpu) || !thread_runs_on(next, cpu->cr3))) {
		cpu->incoming = *next;
		cpu->incoming_cgroup = cgroup;
		cpu->incoming_time = record->time;
		cpu->has_incoming = true;
		return err;
	}

	pip_came_first = !cpu->loss && cpu->has_thread && next->space.root == cpu->cr3 &&
			 !thread_runs_on(&cpu->thread, cpu->cr3) && cpu->thread.pid != next->pid;
	if (!err && (!cpu->loss || lacks_pips(cpu)) && !pip_came_first)
		err = cpu_context_cut(cpu, record->time);
	set_thread(cpu, next, cgroup);
	return err;
}

/* No PIP is to come, so the scheduler's word is all there is, for the CR3 too. */
static int take_unseen_switch(struct cpu_context *cpu, uint64_t time,
			      const struct ptwho_thread *next)
{
	int err = !cpu->loss || lacks_pips(cpu) ? cpu_context_cut(cpu, time) : 0;

	cpu->untraced = next->tid == NO_ID;
	cpu->who = NULL;
	if (cpu->untraced)
		return err;
	if (!cpu->loss &&
	    (cpu->thread.tid != next->tid || cpu->thread.space.id != next->space.id)) {
		cpu->cr3 = next->space.root;
		cpu->in_user_half = false;
	}
	set_thread(cpu, next, 0);
	return err;
}

static int update_thread(struct cpu_context *cpu, uint64_t time, const struct ptwho_thread *thread,
			 int32_t old_tid)
{
	int err = 0;

	if (cpu->has_incoming && cpu->incoming.tid == old_tid) {
		cpu->incoming = *thread;
	} else if (cpu->has_thread && cpu->thread.tid == old_tid) {
		/* At an exec, no PIP has ended the old program's span. */
		if (lacks_pips(cpu) && cpu->thread.space.id != thread->space.id)
			err = cpu_context_cut(cpu, time);
		set_thread(cpu, thread, cpu->cgroup);
	}
	return err;
}

static uint32_t find_cgroup(struct cpu_context *cpu, uint64_t id)
{
	return owners_cgroup(&cpu->machine->owners, &cpu->view, id);
}

static int take_move(struct cpu_context *cpu, uint64_t time, const struct ptwho_cgroup_move *move)
{
	uint32_t cgroup = find_cgroup(cpu, move->cgroup);
	int err;

	if (cpu->has_incoming && move_includes(move, cpu->incoming.pid, cpu->incoming.tid))
		cpu->incoming_cgroup = cgroup;
	if (!cpu->has_thread || cpu->cgroup == cgroup ||
	    !move_includes(move, cpu->thread.pid, cpu->thread.tid))
		return 0;
	err = !cpu->loss || lacks_pips(cpu) ? cpu_context_cut(cpu, time) : 0;
	cpu->cgroup = cgroup;
	forget_thread_answers(cpu);
	return err;
}

bool cpu_context_wants(const struct ptwho_record *record)
{
	return record->type == PTWHO_RECORD_SWITCH || record->type == PTWHO_RECORD_THREAD ||
	       record->type == PTWHO_RECORD_EXEC || record->type == PTWHO_RECORD_RENAME;
}

int cpu_context_take_record(struct cpu_context *cpu, const struct ptwho_record *record,
			    const void *payload)
{
	union {
		struct ptwho_thread thread; /* with which the next three begin */
		struct ptwho_placed_thread placed;
		struct ptwho_switch change;
		struct ptwho_exec exec;
		struct ptwho_cgroup_move move;
	} body;
	const struct ptwho_thread *thread = &body.thread;

	record_read(&body, sizeof(body), record, payload);
	switch (record->type) {
	case PTWHO_RECORD_SWITCH:
		if (body.change.flags & PTWHO_SWITCH_UNSEEN)
			return take_unseen_switch(cpu, record->time, thread);
		return take_switch(cpu, record, thread, find_cgroup(cpu, body.change.cgroup));
	case PTWHO_RECORD_THREAD:
		if (thread->flags & PTWHO_THREAD_RUNNING && !cpu->has_thread && !cpu->has_incoming)
			set_thread(cpu, thread, find_cgroup(cpu, body.placed.cgroup));
		return 0;
	case PTWHO_RECORD_EXEC:
		return update_thread(cpu, record->time, thread, body.exec.old_tid ?: thread->tid);
	case PTWHO_RECORD_RENAME:
		return update_thread(cpu, record->time, thread, thread->tid);
	case PTWHO_RECORD_CGROUP_MOVE:
		return take_move(cpu, record->time, &body.move);
	default:
		return 0;
	}
}

void cpu_context_forget_thread(struct cpu_context *cpu, bool switches)
{
	admit_incoming(cpu);
	cpu->has_thread = false;
	cpu->has_thread_ids &= !switches;
	cpu->cgroup = 0;
	forget_thread_answers(cpu);
}
