// SPDX-License-Identifier: MIT
#include <limits.h>

#include "perf/tasks.h"
#include "util/parse.h"
#include "util/text.h"
#include "util/util.h"

#define KTHREADD_PID 2

struct process {
	uint64_t born, space_id;
	int32_t parent_pid;
	bool is_kernel;
};

struct thread {
	uint64_t born;
	int32_t pid;
	bool named, exited;
	char comm[PTWHO_COMM_BYTES];
	uint32_t cpu;	/* on which it ran last */
	bool has_state; /* as a vCPU: the analysis has been told whether it runs, waits or sleeps */
	/* For its next VM exit. .vm_id is 0 until it is known as a vCPU's thread. */
	struct ptwho_vm_exit exit;
};

struct cpu {
	struct perf_ids running;
	bool has_run;
};

/* A note, with what is known of its thread. */
struct note_context {
	const struct note *note;
	struct thread *thread;
	struct process *process;
	struct cpu *cpu; /* or NULL */
	uint32_t cpu_number;
};

static struct ptwho_space space_of(const struct tasks *tasks, uint64_t id)
{
	const struct space *space = map_find(&tasks->recording->spaces, &id);

	if (!space)
		return (struct ptwho_space){ .id = id };
	return (struct ptwho_space){ space->cr3, space->shares ?: id };
}

static struct ptwho_thread describe(const struct tasks *tasks, struct perf_ids ids)
{
	const struct thread *thread = map_find(&tasks->threads, &ids.tid);
	const struct process *process = map_find(&tasks->processes, &ids.pid);
	struct ptwho_thread out = { .pid = ids.pid, .tid = ids.tid };

	if (ids.tid <= 0) {
		out.flags = ids.tid ? 0 : PTWHO_THREAD_KERNEL;
		return out;
	}
	if (thread && thread->pid == ids.pid) {
		out.born = thread->born;
		out.flags = thread->exited ? PTWHO_THREAD_EXITING : 0;
		memcpy(out.comm, thread->comm, sizeof(out.comm));
	}
	if (process) {
		out.process_born = process->born;
		out.parent_pid = process->parent_pid;
		out.flags |= process->is_kernel ? PTWHO_THREAD_KERNEL : 0;
	}
	/*
	 * When perf follows tasks, it names every one that it traces. An unnamed thread is not in
	 * the trace, so it gets no address space.
	 */
	if (!out.flags && (!tasks->recording->follows_tasks || (thread && thread->named)))
		out.space = space_of(tasks, process && process->space_id ? process->space_id :
									   OLDER_SPACES + ids.pid);
	return out;
}

static int put(struct tasks *tasks, const struct note_context *context, uint16_t type,
	       struct perf_ids running, const void *payload, size_t size)
{
	struct ptwho_record record = {
		.size = size,
		.type = type,
		.cpu = context->cpu_number,
		.time = context->note->time,
		.pid = running.pid,
		.tid = running.tid,
	};

	return record_put(tasks->sink, &record, payload);
}

static struct perf_ids ids_of(const struct note_context *context)
{
	return (struct perf_ids){ context->thread->pid, context->note->ids.tid };
}

static int put_thread(struct tasks *tasks, const struct note_context *context, uint16_t type)
{
	struct ptwho_thread thread = describe(tasks, ids_of(context));

	return put(tasks, context, type, ids_of(context), &thread, sizeof(thread));
}

static bool is_running(const struct tasks *tasks, const struct thread *thread, int32_t tid)
{
	const struct cpu *cpu = map_find(&tasks->cpus, &thread->cpu);

	return cpu && cpu->has_run && cpu->running.tid == tid;
}

static bool follows_waits_of(const struct tasks *tasks, const struct thread *thread)
{
	return tasks->recording->host.flags & PTWHO_HOST_EXITS && thread && thread->exit.vm_id;
}

/* The analysis learns a vCPU's state from its switches. This states it before the first of them. */
static int put_state(struct tasks *tasks, const struct note_context *context, int32_t tid,
		     enum ptwho_run_state run_state, uint32_t cpu)
{
	struct thread *thread = map_find(&tasks->threads, &tid);
	struct ptwho_vcpu_state state = { tid, run_state, cpu };

	if (!follows_waits_of(tasks, thread))
		return 0;
	thread->has_state = true;
	return put(tasks, context, PTWHO_RECORD_VCPU_STATE, (struct perf_ids){ thread->pid, tid },
		   &state, sizeof(state));
}

static int put_queue(struct tasks *tasks, const struct note_context *context, uint16_t type,
		     uint32_t cpu, uint32_t flags)
{
	struct ptwho_wake wake = { context->thread->pid, context->note->ids.tid, cpu, flags };

	if (!follows_waits_of(tasks, context->thread))
		return 0;
	return put(tasks, context, type, ids_of(context), &wake, sizeof(wake));
}

static int switch_to(struct tasks *tasks, const struct note_context *context, struct perf_ids next)
{
	struct ptwho_switch body = { .next = describe(tasks, next) };
	struct cpu *cpu = context->cpu;
	struct thread *leaving, *arriving = map_get(&tasks->threads, &next.tid);
	struct perf_ids last;

	if (!arriving)
		return -ENOMEM;
	if (!cpu || (cpu->has_run && cpu->running.tid == next.tid))
		return 0;
	last = cpu->running;
	cpu->running = next;
	arriving->cpu = context->cpu_number;
	if (!cpu->has_run) {
		cpu->has_run = true;
		body.next.flags |= PTWHO_THREAD_RUNNING;
		return put(tasks, context, PTWHO_RECORD_THREAD, next, &body.next, sizeof(body.next)) ?:
			       put_state(tasks, context, next.tid, PTWHO_RUN_RUNNING,
					 arriving->cpu);
	}

	arriving->has_state = arriving->exit.vm_id;
	leaving = map_find(&tasks->threads, &last.tid);
	if (context->note->preempted)
		body.leave = PTWHO_LEAVE_PREEMPTED;
	else
		body.leave = leaving && leaving->exited ? PTWHO_LEAVE_DEAD : PTWHO_LEAVE_BLOCKED;
	body.flags = tasks->recording->follows_tasks ? PTWHO_SWITCH_UNSEEN : 0;
	return put(tasks, context, PTWHO_RECORD_SWITCH, last, &body, sizeof(body));
}

static int take_switch_out(struct tasks *tasks, const struct note_context *context)
{
	int err = switch_to(tasks, context, context->note->other);

	if (err || !context->note->moves_unseen)
		return err;
	return put_queue(tasks, context, PTWHO_RECORD_MIGRATE, context->cpu_number,
			 PTWHO_WAKE_MOVES_UNSEEN);
}

static int take_fork(struct tasks *tasks, const struct note_context *context)
{
	const struct note *note = context->note;
	struct ptwho_thread parent = describe(tasks, note->other), child;
	struct ptwho_image_copy copy;
	int err;

	/* After a missing file, perf lists again the threads that we know. */
	if (note->is_listed && note->time && context->thread->named && !context->thread->exited)
		return 0;
	*context->thread = (struct thread){ note->time, note->ids.pid, .named = true };
	memcpy(context->thread->comm, parent.comm, sizeof(parent.comm));
	if (note->ids.tid == note->ids.pid) {
		*context->process = (struct process){
			.born = note->time,
			.space_id = note->time ? note->order + 1 : 0,
			.parent_pid = note->other.pid,
			.is_kernel = parent.tid && parent.flags & PTWHO_THREAD_KERNEL,
		};
	}
	/* The thread is older than the trace. Its record is sent with the COMM that follows. */
	if (note->is_listed)
		return 0;

	child = describe(tasks, note->ids);
	err = put(tasks, context, PTWHO_RECORD_FORK, note->other, &child, sizeof(child));
	if (err || child.tid != child.pid || !parent.space.id || parent.space.id == child.space.id)
		return err;
	copy = (struct ptwho_image_copy){ parent.space, child.space, child.pid };
	return put(tasks, context, PTWHO_RECORD_IMAGE_COPY, note->other, &copy, sizeof(copy));
}

static int take_name(struct tasks *tasks, const struct note_context *context)
{
	const struct note *note = context->note;
	struct ptwho_exec exec = {};

	/* A process that has a new name after a missing file has most likely called exec. */
	if (note->is_listed && note->time && note->ids.tid == note->ids.pid &&
	    memcmp(context->thread->comm, note->comm, sizeof(note->comm)) != 0)
		context->process->space_id = note->order + 1;
	memcpy(context->thread->comm, note->comm, sizeof(note->comm));
	context->thread->named = true;
	if (note->is_listed) {
		/* Check the name too: in a pid namespace, any process may have pid 2. */
		if (note->ids.pid == KTHREADD_PID &&
		    !strncmp(note->comm, "kthreadd", sizeof(note->comm)))
			context->process->is_kernel = true;
		return put_thread(tasks, context, PTWHO_RECORD_THREAD);
	}
	if (note->kind == NOTE_COMM)
		return put_thread(tasks, context, PTWHO_RECORD_RENAME);

	context->thread->exited = false;
	context->process->space_id = note->order + 1;
	context->process->is_kernel = false;
	exec.thread = describe(tasks, note->ids);
	exec.old_tid = note->ids.tid;
	if (context->cpu && context->cpu->running.pid == note->ids.pid) {
		exec.old_tid = context->cpu->running.tid;
		context->cpu->running = note->ids;
	}
	return put(tasks, context, PTWHO_RECORD_EXEC, note->ids, &exec, sizeof(exec));
}

static int take_exit(struct tasks *tasks, const struct note_context *context)
{
	const struct recording *recording = tasks->recording;
	int err;

	if (!context->note->time)
		return 0;
	err = put_thread(tasks, context, PTWHO_RECORD_EXIT);
	context->thread->exited = true;
	/* A task's per-task events end when it exits, so its last switch out is not recorded. */
	if (!err && recording->follows_tasks && recording->info.per_cpu &&
	    recording->info.switches != PERF_PT_SWITCHES_CPU_WIDE)
		err = switch_to(tasks, context, (struct perf_ids){ NO_TASK, NO_TASK });
	return err;
}

static int take_mapping(struct tasks *tasks, const struct note_context *context)
{
	const struct mapping *mapping = context->note->mapping;
	const struct perf_mmap2 *from = &mapping->body;
	bool is_anonymous = !strcmp(mapping->path, PERF_ANONYMOUS_PATH);
	struct {
		struct ptwho_image image;
		char path[PATH_MAX];
	} body;

	/*
	 * A user-mode helper is a child of kthreadd, but its user mappings show that it is a
	 * program.
	 */
	context->process->is_kernel = false;
	body.image = (struct ptwho_image){
		.space = describe(tasks, ids_of(context)).space,
		.address = from->range.address,
		.length = from->range.length,
		.offset = from->range.offset,
		.pid = from->range.ids.pid,
		.flags = strcmp(mapping->path, PERF_VDSO_PATH) ? 0 : PTWHO_IMAGE_VDSO,
	};
	if (mapping->has_build_id) {
		body.image.build_id_size = min_u64(from->build_id_size, sizeof(from->build_id));
		memcpy(body.image.build_id, from->build_id, body.image.build_id_size);
	} else {
		body.image.inode = from->inode;
		body.image.major = from->major;
		body.image.minor = from->minor;
	}
	text_copy(body.path, sizeof(body.path), is_anonymous ? "" : mapping->path, PATH_MAX - 1);
	return put(tasks, context,
		   context->note->time ? PTWHO_RECORD_IMAGE_LOAD : PTWHO_RECORD_IMAGE,
		   ids_of(context), &body, sizeof(body.image) + strlen(body.path) + 1);
}

/* perf does not record a vCPU's number, so take it from the name that its VMM gave the thread. */
static uint32_t vcpu_number(const struct thread *thread, uint32_t otherwise)
{
	static const char *const prefixes[] = {
		"CPU ",	       /* QEMU's "CPU 3/KVM" */
		"fc_vcpu ",    /* Firecracker */
		"vcpu",	       /* cloud-hypervisor */
		"crosvm_vcpu", /* crosvm */
	};
	char name[sizeof(thread->comm) + 1];
	uint64_t number;

	text_copy(name, sizeof(name), thread->comm, sizeof(thread->comm));
	name[strcspn(name, "/")] = '\0';
	for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++) {
		size_t length = strlen(prefixes[i]);

		if (!strncmp(name, prefixes[i], length) && parse_number(name + length, &number) &&
		    number <= INT32_MAX)
			return number;
	}
	return otherwise;
}

static uint64_t vm_id_of(const struct note_context *context)
{
	return context->process->space_id ?: OLDER_SPACES + context->thread->pid;
}

static int take_vcpu(struct tasks *tasks, const struct note_context *context)
{
	struct perf_ids ids = ids_of(context);
	struct ptwho_thread leader = describe(tasks, (struct perf_ids){ ids.pid, ids.pid });
	struct ptwho_vcpu vcpu = {
		.vmcs = context->note->vmcs,
		.vm_id = vm_id_of(context),
		.vm_pid = ids.pid,
		.tid = ids.tid,
		.vcpu = vcpu_number(context->thread, context->note->rank),
	};
	int err;

	memcpy(vcpu.vmm_comm, *leader.comm ? leader.comm : context->thread->comm,
	       sizeof(vcpu.vmm_comm));
	context->thread->exit.vm_id = vcpu.vm_id;
	context->thread->exit.vcpu = vcpu.vcpu;
	err = put(tasks, context, PTWHO_RECORD_VCPU, ids, &vcpu, sizeof(vcpu));
	if (err || !is_running(tasks, context->thread, ids.tid))
		return err;
	return put_state(tasks, context, ids.tid, PTWHO_RUN_RUNNING, context->thread->cpu);
}

static int take_vm_exit(struct tasks *tasks, const struct note_context *context)
{
	struct ptwho_vm_exit *next = &context->thread->exit, exit;

	/* Without its entry, the exit must not be taken to end the one before it. */
	next->sequence += next->entered ? 1 : 2;
	exit = *next;
	next->entered = 0;
	exit.reason = context->note->exit_reason;
	if (!exit.vm_id) {
		exit.vm_id = vm_id_of(context);
		exit.vcpu = vcpu_number(context->thread, NO_TASK);
	}
	return put(tasks, context, PTWHO_RECORD_VM_EXIT, ids_of(context), &exit, sizeof(exit));
}

static int take_wake(struct tasks *tasks, const struct note_context *context)
{
	const struct note *note = context->note;
	const struct cpu *cpu = map_find(&tasks->cpus, &note->queue);
	int err = put_queue(tasks, context, PTWHO_RECORD_WAKE, note->queue, 0);

	/* A thread may be woken before it has left its CPU, so we must know who runs there. */
	if (!err && !context->thread->has_state && cpu && cpu->has_run &&
	    !is_running(tasks, context->thread, note->ids.tid))
		err = put_state(tasks, context, note->ids.tid, PTWHO_RUN_READY, note->queue);
	if (err || !note->moves_unseen)
		return err;
	return put_queue(tasks, context, PTWHO_RECORD_MIGRATE, note->queue,
			 PTWHO_WAKE_MOVES_UNSEEN);
}

/* A loss of one CPU's own records leaves the other CPUs and the owners of the CR3s as they are. */
static int put_loss(struct tasks *tasks, const struct note *note, uint32_t cpu)
{
	struct ptwho_sideband_lost lost = {
		.since = note->time,
		.count = note->loss.count,
		.flags = note->kind == NOTE_EARLY_TRACE ? 0 : PTWHO_LOST_ANY_KIND,
	};
	struct ptwho_record record = {
		.size = sizeof(lost),
		.type = PTWHO_RECORD_SIDEBAND_LOST,
		.cpu = cpu,
		.time = note->loss.end,
		.pid = note->ids.pid,
		.tid = note->ids.tid,
	};

	return record_put(tasks->sink, &record, &lost);
}

static int dispatch_note(struct tasks *tasks, const struct note_context *context)
{
	const struct note *note = context->note;

	switch (note->kind) {
	case NOTE_OUT:
		return take_switch_out(tasks, context);
	case NOTE_IN:
		return note->is_at_halt ? 0 : switch_to(tasks, context, ids_of(context));
	case NOTE_FORK:
		return take_fork(tasks, context);
	case NOTE_COMM:
	case NOTE_EXEC:
		return take_name(tasks, context);
	case NOTE_EXEC_BEGIN:
		context->process->space_id = note->space_id;
		context->process->is_kernel = false;
		return put_thread(tasks, context, PTWHO_RECORD_EXEC_BEGIN);
	case NOTE_EXIT:
		return take_exit(tasks, context);
	case NOTE_MAP:
		return take_mapping(tasks, context);
	case NOTE_VCPU:
		return take_vcpu(tasks, context);
	case NOTE_VM_ENTRY:
		context->thread->exit.entered = note->time;
		return 0;
	case NOTE_VM_EXIT:
		return take_vm_exit(tasks, context);
	case NOTE_WAKE:
		return take_wake(tasks, context);
	case NOTE_MIGRATE:
		return put_queue(tasks, context, PTWHO_RECORD_MIGRATE, note->queue, 0);
	case NOTE_LOSS_BEGINS:
	case NOTE_EARLY_TRACE:
		return put_loss(tasks, note, context->cpu_number);
	case NOTE_LOST:
		if (context->cpu)
			context->cpu->has_run = false;
		return 0;
	default:
		return 0;
	}
}

static int take_note(struct tasks *tasks, const struct note *note)
{
	const struct recording *recording = tasks->recording;
	struct note_context context = { note, .cpu_number = note->cpu };

	if (!recording->info.per_cpu) {
		const struct aux_stream *aux_stream =
			map_find(&recording->aux_streams, &note->ids.tid);

		context.cpu_number = aux_stream && note->time ? aux_stream->cpu : PTWHO_NO_CPU;
	}
	if (context.cpu_number != PTWHO_NO_CPU) {
		context.cpu = map_get(&tasks->cpus, &context.cpu_number);
		if (!context.cpu)
			return -ENOMEM;
	}

	context.thread = map_get(&tasks->threads, &note->ids.tid);
	if (!context.thread)
		return -ENOMEM;
	/* Wakes, and the switches that the survey makes for --per-thread, have no pid. */
	if (note->ids.pid != NO_TASK || note->ids.tid == NO_TASK)
		context.thread->pid = note->ids.pid;
	else if (!context.thread->pid)
		context.thread->pid = note->ids.tid;
	context.process = map_get(&tasks->processes, &context.thread->pid);
	if (!context.process)
		return -ENOMEM;

	return dispatch_note(tasks, &context);
}

int tasks_walk(struct tasks *tasks, uint64_t time)
{
	const struct recording *recording = tasks->recording;
	int err = 0;

	while (!err && tasks->next < recording->note_count &&
	       recording->notes[tasks->next].time <= time)
		err = take_note(tasks, &recording->notes[tasks->next++]);
	return err;
}

void tasks_init(struct tasks *tasks, const struct recording *recording, struct record_sink *sink)
{
	*tasks = (struct tasks){
		.recording = recording,
		.sink = sink,
		.threads = MAP_OF(int32_t, struct thread),
		.processes = MAP_OF(int32_t, struct process),
		.cpus = MAP_OF(uint32_t, struct cpu),
	};
}

void tasks_done(struct tasks *tasks)
{
	map_clear(&tasks->threads);
	map_clear(&tasks->processes);
	map_clear(&tasks->cpus);
}
