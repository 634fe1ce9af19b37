// SPDX-License-Identifier: MIT
#include <limits.h>

#include "perf/tasks.h"
#include "util/parse.h"
#include "util/text.h"
#include "util/util.h"

#define KTHREADD_PID 2

/* A space takes the order of the note that began it as its id, or else its pid above this. */
#define OLDER_SPACES (1ull << 32)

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
};

struct cpu {
	struct perf_ids running;
	bool has_run;
	uint64_t last_time;
};

/* A note, with what is known of its thread. */
struct subject {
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
	return (struct ptwho_space){ space->root, space->shares ?: id };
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
	/* Where perf follows tasks it names them all, so the trace shows nothing of any other. */
	if (!out.flags && (!tasks->recording->follows_tasks || (thread && thread->named)))
		out.space = space_of(tasks, process && process->space_id ? process->space_id :
									   OLDER_SPACES + ids.pid);
	return out;
}

static int put(struct tasks *tasks, const struct subject *subject, uint16_t type,
	       struct perf_ids running, const void *payload, size_t size)
{
	struct ptwho_record record = {
		.size = size,
		.type = type,
		.cpu = subject->cpu_number,
		.time = subject->note->time,
		.pid = running.pid,
		.tid = running.tid,
	};

	return record_put(tasks->sink, &record, payload);
}

static struct perf_ids ids_of(const struct subject *subject)
{
	return (struct perf_ids){ subject->thread->pid, subject->note->ids.tid };
}

static int put_thread(struct tasks *tasks, const struct subject *subject, uint16_t type)
{
	struct ptwho_thread thread = describe(tasks, ids_of(subject));

	return put(tasks, subject, type, ids_of(subject), &thread, sizeof(thread));
}

static int switch_to(struct tasks *tasks, const struct subject *subject, struct perf_ids next)
{
	struct ptwho_switch body = { .next = describe(tasks, next) };
	struct cpu *cpu = subject->cpu;
	const struct thread *leaving;
	struct perf_ids last;

	if (!cpu || (cpu->has_run && cpu->running.tid == next.tid))
		return 0;
	last = cpu->running;
	cpu->running = next;
	if (!cpu->has_run) {
		cpu->has_run = true;
		body.next.flags |= PTWHO_THREAD_RUNNING;
		return put(tasks, subject, PTWHO_RECORD_THREAD, next, &body.next,
			   sizeof(body.next));
	}

	leaving = map_find(&tasks->threads, &last.tid);
	if (subject->note->preempted)
		body.leave = PTWHO_LEAVE_PREEMPTED;
	else
		body.leave = leaving && leaving->exited ? PTWHO_LEAVE_DEAD : PTWHO_LEAVE_BLOCKED;
	body.flags = tasks->recording->follows_tasks ? PTWHO_SWITCH_UNSEEN : 0;
	return put(tasks, subject, PTWHO_RECORD_SWITCH, last, &body, sizeof(body));
}

static int take_fork(struct tasks *tasks, const struct subject *subject)
{
	const struct note *note = subject->note;
	struct ptwho_thread parent = describe(tasks, note->other), child;
	struct ptwho_image_copy copy;
	int err;

	*subject->thread = (struct thread){ note->time, note->ids.pid, .named = true };
	memcpy(subject->thread->comm, parent.comm, sizeof(parent.comm));
	if (note->ids.tid == note->ids.pid) {
		*subject->process = (struct process){
			.born = note->time,
			.space_id = note->time ? note->order + 1 : 0,
			.parent_pid = note->other.pid,
			.is_kernel = parent.tid && parent.flags & PTWHO_THREAD_KERNEL,
		};
	}
	/* For a thread that is older than the trace, its name follows. */
	if (!note->time)
		return 0;

	child = describe(tasks, note->ids);
	err = put(tasks, subject, PTWHO_RECORD_FORK, note->other, &child, sizeof(child));
	if (err || child.tid != child.pid || !parent.space.id || parent.space.id == child.space.id)
		return err;
	copy = (struct ptwho_image_copy){ parent.space, child.space, child.pid };
	return put(tasks, subject, PTWHO_RECORD_IMAGE_COPY, note->other, &copy, sizeof(copy));
}

static int take_name(struct tasks *tasks, const struct subject *subject)
{
	const struct note *note = subject->note;
	struct ptwho_exec exec = {};

	memcpy(subject->thread->comm, note->comm, sizeof(note->comm));
	subject->thread->named = true;
	if (!note->time) {
		/* In a pid namespace, any process may have that pid. */
		if (note->ids.pid == KTHREADD_PID &&
		    !strncmp(note->comm, "kthreadd", sizeof(note->comm)))
			subject->process->is_kernel = true;
		return put_thread(tasks, subject, PTWHO_RECORD_THREAD);
	}
	if (note->kind == NOTE_COMM)
		return put_thread(tasks, subject, PTWHO_RECORD_RENAME);

	subject->thread->exited = false;
	subject->process->space_id = note->order + 1;
	subject->process->is_kernel = false;
	exec.thread = describe(tasks, note->ids);
	exec.old_tid = note->ids.tid;
	if (subject->cpu && subject->cpu->running.pid == note->ids.pid) {
		exec.old_tid = subject->cpu->running.tid;
		subject->cpu->running = note->ids;
	}
	return put(tasks, subject, PTWHO_RECORD_EXEC, note->ids, &exec, sizeof(exec));
}

static int take_exit(struct tasks *tasks, const struct subject *subject)
{
	const struct recording *recording = tasks->recording;
	int err;

	if (!subject->note->time)
		return 0;
	err = put_thread(tasks, subject, PTWHO_RECORD_EXIT);
	subject->thread->exited = true;
	/* A task's own events end with it, so they do not tell of its last switch. */
	if (!err && recording->follows_tasks && recording->info.per_cpu &&
	    recording->info.switches != PERF_PT_SWITCHES_CPU_WIDE)
		err = switch_to(tasks, subject, (struct perf_ids){ NO_TASK, NO_TASK });
	return err;
}

static int take_mapping(struct tasks *tasks, const struct subject *subject)
{
	const struct mapping *mapping = subject->note->mapping;
	const struct perf_mmap2 *from = &mapping->body;
	bool is_anonymous = !strcmp(mapping->path, PERF_ANONYMOUS_PATH);
	struct {
		struct ptwho_image image;
		char path[PATH_MAX];
	} body;

	/* A helper that the kernel started has kthreadd for a parent, but is a program. */
	subject->process->is_kernel = false;
	body.image = (struct ptwho_image){
		.space = describe(tasks, ids_of(subject)).space,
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
	return put(tasks, subject,
		   subject->note->time ? PTWHO_RECORD_IMAGE_LOAD : PTWHO_RECORD_IMAGE,
		   ids_of(subject), &body, sizeof(body.image) + strlen(body.path) + 1);
}

/* QEMU's "CPU 3/KVM" and Firecracker's "fc_vcpu 3" give the number that perf does not record. */
static uint32_t vcpu_number(const struct thread *thread, uint32_t otherwise)
{
	char name[sizeof(thread->comm) + 1], *rest = name;
	const char *word;
	uint64_t number;

	text_copy(name, sizeof(name), thread->comm, sizeof(thread->comm));
	word = strsep(&rest, " ");
	if (rest && (!strcmp(word, "CPU") || !strcmp(word, "fc_vcpu")) &&
	    parse_number(strsep(&rest, "/"), &number) && number <= INT32_MAX)
		return number;
	return otherwise;
}

static int take_vcpu(struct tasks *tasks, const struct subject *subject)
{
	struct perf_ids ids = ids_of(subject);
	struct ptwho_thread leader = describe(tasks, (struct perf_ids){ ids.pid, ids.pid });
	struct ptwho_vcpu vcpu = {
		.vmcs = subject->note->vmcs,
		.vm_id = subject->process->space_id ?: OLDER_SPACES + ids.pid,
		.vm_pid = ids.pid,
		.tid = ids.tid,
		.vcpu = vcpu_number(subject->thread, subject->note->rank),
	};

	memcpy(vcpu.vmm_comm, *leader.comm ? leader.comm : subject->thread->comm,
	       sizeof(vcpu.vmm_comm));
	return put(tasks, subject, PTWHO_RECORD_VCPU, ids, &vcpu, sizeof(vcpu));
}

static int take_loss(struct tasks *tasks, const struct subject *subject)
{
	const struct note *note = subject->note;
	struct ptwho_sideband_lost lost = { note->time, note->lost };

	if (subject->cpu) {
		lost.since = subject->cpu->last_time ?: note->time;
		subject->cpu->has_run = false;
	}
	return put(tasks, subject, PTWHO_RECORD_SIDEBAND_LOST, note->ids, &lost, sizeof(lost));
}

static int take_subject(struct tasks *tasks, const struct subject *subject)
{
	const struct note *note = subject->note;

	switch (note->kind) {
	case NOTE_OUT:
		return switch_to(tasks, subject, note->other);
	case NOTE_IN:
		return switch_to(tasks, subject, ids_of(subject));
	case NOTE_FORK:
		return take_fork(tasks, subject);
	case NOTE_COMM:
	case NOTE_EXEC:
		return take_name(tasks, subject);
	case NOTE_EXEC_BEGIN:
		subject->process->space_id = note->space_id;
		subject->process->is_kernel = false;
		return put_thread(tasks, subject, PTWHO_RECORD_EXEC_BEGIN);
	case NOTE_EXIT:
		return take_exit(tasks, subject);
	case NOTE_MAP:
		return take_mapping(tasks, subject);
	case NOTE_VCPU:
		return take_vcpu(tasks, subject);
	default:
		return take_loss(tasks, subject);
	}
}

static int take_note(struct tasks *tasks, const struct note *note)
{
	const struct recording *recording = tasks->recording;
	struct subject subject = { note, .cpu_number = note->cpu };
	int err;

	if (!recording->info.per_cpu) {
		const struct aux_stream *aux_stream =
			map_find(&recording->aux_streams, &note->ids.tid);

		subject.cpu_number = aux_stream && note->time ? aux_stream->cpu : PTWHO_NO_CPU;
	}
	if (subject.cpu_number != PTWHO_NO_CPU) {
		subject.cpu = map_get(&tasks->cpus, &subject.cpu_number);
		if (!subject.cpu)
			return -ENOMEM;
	}

	subject.thread = map_get(&tasks->threads, &note->ids.tid);
	if (!subject.thread)
		return -ENOMEM;
	/* A AUX stream knows only its tid. */
	if (note->ids.pid != NO_TASK || note->ids.tid == NO_TASK)
		subject.thread->pid = note->ids.pid;
	else if (!subject.thread->pid)
		subject.thread->pid = note->ids.tid;
	subject.process = map_get(&tasks->processes, &subject.thread->pid);
	if (!subject.process)
		return -ENOMEM;

	err = take_subject(tasks, &subject);
	if (subject.cpu)
		subject.cpu->last_time = note->time;
	return err;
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
