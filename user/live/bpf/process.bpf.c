// SPDX-License-Identifier: MIT
/* The lives of threads and address spaces, and which thread has each CPU. */
#include "live/bpf/cgroups.h"
#include "live/bpf/throttle.h"

/* The kernel lends its tracing helpers only to programs that may also be used under the GPL. */
char LICENSE[] SEC("license") = "Dual MIT/GPL";

const volatile bool with_command_lines;

/* The results of the programs that user space runs itself, one at a time. */
struct ptwho_space kernel_spaces[KERNEL_SPACES];
struct dumped_thread dumped;

static __always_inline void place_thread(struct ptwho_placed_thread *placed,
					 const struct task_struct *task)
{
	describe_thread(&placed->thread, task, SELDOM);
	placed->cgroup = cgroup_id_of(task, SELDOM);
}

SEC("tp_btf/sched_process_fork")
int BPF_PROG(on_fork, struct task_struct *parent, struct task_struct *child)
{
	struct ptwho_placed_thread *placed;

	/* clone3() can start it in a cgroup that had no thread. */
	name_cgroups(child, NULL, send_level);
	placed = ring_begin(PTWHO_RECORD_FORK, sizeof(*placed));
	if (placed) {
		place_thread(placed, child);
		ring_end(placed);
	}
	return 0;
}

/* An exec loads its page tables long before sched_process_exec, often into a page just freed. */
static __always_inline int send_exec_begin(const struct task_struct *task,
					   const struct linux_binprm *bprm)
{
	struct ptwho_thread *thread = ring_begin(PTWHO_RECORD_EXEC_BEGIN, sizeof(*thread));

	if (thread) {
		describe_thread(thread, task, SELDOM);
		describe_space(&thread->space, BPF_CORE_READ(bprm, mm), SELDOM);
		ring_end(thread);
	}
	return 0;
}

SEC("tp_btf/sched_prepare_exec")
int BPF_PROG(on_prepare_exec, struct task_struct *task, struct linux_binprm *bprm)
{
	return send_exec_begin(task, bprm);
}

/* For kernels before 6.10, which lack that tracepoint. */
SEC("fentry/begin_new_exec")
int BPF_PROG(on_begin_new_exec, struct linux_binprm *bprm)
{
	return send_exec_begin(bpf_get_current_task_btf(), bprm);
}

static __always_inline void read_command_line(struct ptwho_exec_details *details,
					      const struct task_struct *task)
{
	const struct mm_struct *mm = BPF_CORE_READ(task, mm);
	unsigned long start = BPF_CORE_READ(mm, arg_start);
	unsigned long length = BPF_CORE_READ(mm, arg_end) - start;

	/* A read that fails fills its buffer with zeros, and clang has no memset() this long. */
	bpf_probe_read_kernel(details->command_line, sizeof(details->command_line), NULL);
	if (length > sizeof(details->command_line))
		length = sizeof(details->command_line);
	bpf_probe_read_user(details->command_line, length, (void *)start);
}

SEC("tp_btf/sched_process_exec")
int BPF_PROG(on_exec, struct task_struct *task, int old_tid, struct linux_binprm *bprm)
{
	struct ptwho_exec_details *details = ring_begin(
		PTWHO_RECORD_EXEC,
		sizeof(*details) - (with_command_lines ? 0 : sizeof(details->command_line)));

	if (!details)
		return 0;
	describe_thread(&details->exec.thread, task, SELDOM);
	details->exec.old_tid = old_tid;
	details->exec.reserved = 0;
	__builtin_memset(details->image, 0, sizeof(details->image));
	bpf_probe_read_kernel_str(details->image, sizeof(details->image),
				  BPF_CORE_READ(bprm, filename));
	if (with_command_lines)
		read_command_line(details, task);
	ring_end(details);
	return 0;
}

SEC("tp_btf/sched_process_exit")
int BPF_PROG(on_exit, struct task_struct *task)
{
	struct ptwho_exit *end = ring_begin(PTWHO_RECORD_EXIT, sizeof(*end));
	int code = task->exit_code;

	if (end) {
		*end = (struct ptwho_exit){ .status = code >> 8, .signal = code & 0x7f };
		end->last = !BPF_CORE_READ(task, signal, live.counter);
		describe_thread(&end->thread, task, SELDOM);
		ring_end(end);
	}
	return 0;
}

SEC("tp_btf/task_rename")
int BPF_PROG(on_rename, struct task_struct *task, const char *name)
{
	struct ptwho_thread *thread = ring_begin(PTWHO_RECORD_RENAME, sizeof(*thread));

	if (thread) {
		describe_thread(thread, task, SELDOM);
		__builtin_memset(thread->comm, 0, sizeof(thread->comm));
		bpf_probe_read_kernel_str(thread->comm, sizeof(thread->comm), name);
		ring_end(thread);
	}
	return 0;
}

/* Idle CPUs keep using page tables after their process is gone. This is where they are freed. */
SEC("fentry/__mmdrop")
int BPF_PROG(on_mmdrop, struct mm_struct *mm)
{
	struct ptwho_space *space = ring_begin(PTWHO_RECORD_SPACE_END, sizeof(*space));

	if (space) {
		describe_space(space, mm, SELDOM);
		ring_end(space);
	}
	return 0;
}

static __always_inline enum ptwho_leave why_it_leaves(bool preempted, unsigned int state)
{
	if (preempted || state == TASK_RUNNING)
		return PTWHO_LEAVE_PREEMPTED;
	return state & TASK_DEAD ? PTWHO_LEAVE_DEAD : PTWHO_LEAVE_BLOCKED;
}

/* Computes the run delay that sched_info_arrive() is about to add for the next thread. */
static __always_inline void note_delay(struct ptwho_switch *change, const struct task_struct *next)
{
	change->flags = 0;
	change->delay = 0;
	if (!bpf_core_field_exists(next->se.cfs_rq) ||
	    !bpf_core_field_exists(next->sched_info.last_queued) || !next->sched_info.last_queued)
		return;
	change->flags = PTWHO_SWITCH_DELAY;
	change->delay = BPF_CORE_READ(next, se.cfs_rq, rq, clock) - next->sched_info.last_queued;
}

SEC("tp_btf/sched_switch")
int BPF_PROG(on_switch, bool preempted, struct task_struct *prev, struct task_struct *next)
{
	struct cpu_queue *cpu_queue = this_cpu_queue();
	struct ptwho_switch *change;

	_Static_assert(sizeof(*change) <= SLOT_PAYLOAD_BYTES, "a switch must fit a slot");
	if (!cpu_queue)
		return 0;
	change = cpu_queue_begin(cpu_queue, PTWHO_RECORD_SWITCH, sizeof(*change));
	if (!change)
		return 0;
	describe_thread(&change->next, next, HOT);
	change->leave = why_it_leaves(preempted, prev->__state);
	note_delay(change, next);
	change->flags |= class_flags_of(next, HOT) | throttle_flag_of(prev, HOT);
	change->cgroup = cgroup_id_of(next, HOT);
	cpu_queue_end(cpu_queue);
	return 0;
}

SEC("tp_btf/sched_wakeup")
int BPF_PROG(on_wakeup, struct task_struct *task)
{
	return send_wake(task, 0);
}

SEC("tp_btf/sched_wakeup_new")
int BPF_PROG(on_wakeup_new, struct task_struct *task)
{
	return send_wake(task, PTWHO_WAKE_NEW);
}

SEC("iter/task")
int dump_threads(struct bpf_iter__task *ctx)
{
	struct task_struct *task = ctx->task;

	/* Skip zombies: their exit is past, so no record would ever end them. */
	if (!task || task->exit_state)
		return 0;
	name_cgroups(task, ctx->meta, dump_level);
	dump_stamp(&dumped.record, PTWHO_RECORD_THREAD, sizeof(dumped.placed));
	place_thread(&dumped.placed, task);
	dump_write(ctx->meta, &dumped.record, sizeof(dumped.placed));
	if (with_cgroups)
		dump_throttles(ctx->meta, task);
	return 0;
}

/* Never attached: user space has it run on each CPU, where it interrupts the running thread. */
SEC("raw_tp")
int dump_running(void *ctx)
{
	stamp(&dumped.record, PTWHO_RECORD_THREAD, sizeof(dumped.placed));
	place_thread(&dumped.placed, bpf_get_current_task_btf());
	dumped.placed.thread.flags |= PTWHO_THREAD_RUNNING;
	return 0;
}

/* One look-up in the kernel, where reading /proc/kallsyms would format every symbol. */
#define SYMBOL(name)                                                           \
	({                                                                     \
		char string[] = name;                                          \
		__u64 address = 0;                                             \
                                                                               \
		bpf_kallsyms_lookup_name(string, sizeof(string), 0, &address); \
		address;                                                       \
	})

static __always_inline __u64 read_word(__u64 address)
{
	__u64 word = 0;

	if (address)
		bpf_probe_read_kernel(&word, sizeof(word), (void *)address);
	return word;
}

static __always_inline void note_kernel_space(enum kernel_space which, __u64 address)
{
	const struct mm_struct *mm = (void *)address;

	if (mm && BPF_CORE_READ(mm, pgd))
		describe_space(&kernel_spaces[which], mm, SELDOM);
}

/* Run once, before anything is attached. */
SEC("syscall")
int survey_kernel(void *ctx)
{
	/* text_poke_mm was poking_mm until 6.16. */
	__u64 poking = SYMBOL("poking_mm") ?: SYMBOL("text_poke_mm");

	if (!layout.page_offset_base) {
		layout.page_offset_base = read_word(SYMBOL("page_offset_base"));
		layout.phys_base = read_word(SYMBOL("phys_base"));
	}
	note_kernel_space(KERNEL_SPACE_INIT, SYMBOL("init_mm"));
	note_kernel_space(KERNEL_SPACE_POKING, read_word(poking));
	note_kernel_space(KERNEL_SPACE_EFI, SYMBOL("efi_mm"));
	return 0;
}
