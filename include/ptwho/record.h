/* SPDX-License-Identifier: MIT */
/*
 * Records: what every source yields and what a capture stores.
 *
 * These layouts are the file format. A payload may grow at its end, and fields that a shorter one
 * lacks read as zero; any other change takes a new version. The BPF programs include this file too.
 */
#ifndef PTWHO_RECORD_H
#define PTWHO_RECORD_H

#include <linux/types.h>

#define PTWHO_NO_CPU	   0xffffffffu
#define PTWHO_MAX_CPUS	   8192
#define PTWHO_GUEST_LAG_NS 250000000ull
#define PTWHO_COMM_BYTES   16

/* The high byte of a type names its provider, the low byte is its id there. */
enum ptwho_record_type {
	PTWHO_RECORD_HOST = 0x0001,	     /* struct ptwho_host */
	PTWHO_RECORD_CPU = 0x0002,	     /* struct ptwho_cpu */
	PTWHO_RECORD_TRACE = 0x0003,	     /* PT bytes, at .offset in the CPU's stream */
	PTWHO_RECORD_CLOCK = 0x0004,	     /* struct ptwho_clock */
	PTWHO_RECORD_GAP = 0x0005,	     /* struct ptwho_gap */
	PTWHO_RECORD_SIDEBAND_LOST = 0x0006, /* struct ptwho_sideband_lost */
	PTWHO_RECORD_END = 0x0007,	     /* no payload: the recording ended in good order */

	PTWHO_RECORD_SCHEMA = 0x0010, /* struct ptwho_schema, up to its last field */
	PTWHO_RECORD_STACK = 0x0011,  /* struct ptwho_stack */

	/* Not stored: the events that a reader finds in the trace. */
	PTWHO_RECORD_SPACE_SWITCH = 0x0101, /* struct ptwho_root */
	PTWHO_RECORD_GUEST_ENTRY = 0x0102,  /* struct ptwho_root */
	PTWHO_RECORD_GUEST_EXIT = 0x0103,   /* struct ptwho_root */
	PTWHO_RECORD_TRACE_GAP = 0x0104,    /* struct ptwho_gap */
	PTWHO_RECORD_PTWRITE = 0x0105,	    /* struct ptwho_ptwrite */
	PTWHO_RECORD_POWER = 0x0106,	    /* struct ptwho_power */
	PTWHO_RECORD_FREQUENCY = 0x0107,    /* struct ptwho_frequency */
	PTWHO_RECORD_SAMPLE = 0x0108,	    /* struct ptwho_sample */

	PTWHO_RECORD_THREAD = 0x0201,	  /* struct ptwho_placed_thread: older than the trace */
	PTWHO_RECORD_FORK = 0x0202,	  /* struct ptwho_placed_thread: the child */
	PTWHO_RECORD_EXEC_BEGIN = 0x0203, /* struct ptwho_thread, with the space it will load */
	PTWHO_RECORD_EXEC = 0x0204,	  /* struct ptwho_exec, as part of ptwho_exec_details */
	PTWHO_RECORD_EXIT = 0x0205,	  /* struct ptwho_exit */
	PTWHO_RECORD_RENAME = 0x0206,	  /* struct ptwho_thread, under its new name */
	PTWHO_RECORD_SPACE_END = 0x0207,  /* struct ptwho_space: its root page is free */

	PTWHO_RECORD_KERNEL_SPACE = 0x0208, /* struct ptwho_kernel_space */
	PTWHO_RECORD_CGROUP = 0x0209,	    /* struct ptwho_cgroup */
	PTWHO_RECORD_CGROUP_MOVE = 0x020a,  /* struct ptwho_cgroup_move */

	PTWHO_RECORD_IMAGE = 0x0301,	    /* struct ptwho_image: it is older than the trace */
	PTWHO_RECORD_IMAGE_LOAD = 0x0302,   /* struct ptwho_image: it replaces what it overlaps */
	PTWHO_RECORD_IMAGE_UNLOAD = 0x0303, /* struct ptwho_image, with only its space and range */
	PTWHO_RECORD_IMAGE_COPY = 0x0304,   /* struct ptwho_image_copy */
	PTWHO_RECORD_VDSO = 0x0305,	    /* the ELF image that 64-bit processes map as [vdso] */

	PTWHO_RECORD_SWITCH = 0x0401,  /* struct ptwho_switch */
	PTWHO_RECORD_WAKE = 0x0402,    /* struct ptwho_wake */
	PTWHO_RECORD_MIGRATE = 0x0403, /* struct ptwho_wake: a vCPU's thread changes its queue */

	PTWHO_RECORD_THROTTLE = 0x0404, /* struct ptwho_throttle */

	PTWHO_RECORD_ATTRIBUTES = 0x0410, /* struct ptwho_attributes: unless they are the default */
	PTWHO_RECORD_CPU_IDLE = 0x0411,	  /* struct ptwho_cpu_idle */

	/* Not stored: the hooks of task.h as events, in its order. struct ptwho_task_step */
	PTWHO_RECORD_POLL_START = 0x0420,
	PTWHO_RECORD_EXECUTOR_IDLE,
	PTWHO_RECORD_IDLE,
	PTWHO_RECORD_TASK_NEW,
	PTWHO_RECORD_TASK_END,
	PTWHO_RECORD_TASK_READY_BEGIN,
	PTWHO_RECORD_TASK_EXEC_BEGIN,
	PTWHO_RECORD_TASK_EXEC_END,
	PTWHO_RECORD_TASK_NAME_SET,
	PTWHO_RECORD_TASK_PRIORITY_SET,
	PTWHO_RECORD_TASK_DEADLINE_SET,

	PTWHO_RECORD_VCPU = 0x0501,	/* struct ptwho_vcpu: first seen, or a field changed */
	PTWHO_RECORD_VCPU_END = 0x0502, /* struct ptwho_vcpu: its VMCS pages are free */

	PTWHO_RECORD_VM_EXIT = 0x0503,	  /* struct ptwho_vm_exit */
	PTWHO_RECORD_VCPU_STATE = 0x0504, /* struct ptwho_vcpu_state: in a dump, after the vCPU */
	PTWHO_RECORD_VM = 0x0505,	  /* struct ptwho_vm: before its first vCPU */

	PTWHO_RECORD_GUEST_SPACE = 0x0601,     /* struct ptwho_guest_space: new, or renamed */
	PTWHO_RECORD_GUEST_SPACE_END = 0x0602, /* struct ptwho_guest_space */
	PTWHO_RECORD_GUEST_FORGET = 0x0603,    /* struct ptwho_guest_forget */
	/*
	 * The watermark. Guests' records come after the trace that they name. Those older than this
	 * one have all been sent, so a reader should not attribute beyond it until the next. The
	 * payload lists, each as a __u64, the ids of the VMs whose agents lag by more than
	 * PTWHO_GUEST_LAG_NS. A reader that cannot wait for them must not use their guests' names.
	 */
	PTWHO_RECORD_GUEST_HORIZON = 0x0604,
	PTWHO_RECORD_GUEST_IMAGE = 0x0605,	/* struct ptwho_guest_image */
	PTWHO_RECORD_GUEST_IMAGE_COPY = 0x0606, /* struct ptwho_guest_image_copy */
	PTWHO_RECORD_GUEST_SWITCH = 0x0607,	/* struct ptwho_guest_switch */
	PTWHO_RECORD_GUEST_CGROUP = 0x0608,	/* struct ptwho_guest_cgroup, up to its NUL */
	PTWHO_RECORD_GUEST_STAY = 0x0610,	/* struct ptwho_guest_stay */

	PTWHO_RECORD_CODE = 0x0701,	    /* struct ptwho_code */
	PTWHO_RECORD_CODE_PAGE = 0x0702,    /* struct ptwho_code_page */
	PTWHO_RECORD_JIT_FUNCTION = 0x0703, /* struct ptwho_jit_function */
};

struct ptwho_record {
	__u32 size; /* of the payload */
	__u16 type;
	__u16 version; /* of the payload's layout, from 0 */
	__u32 cpu;     /* or PTWHO_NO_CPU */
	__u32 reserved;
	__u64 time; /* CLOCK_MONOTONIC in ns, or 0 where the source has none */
	union {
		struct {
			__s32 pid; /* of the thread that was running, in the initial namespace */
			__s32 tid;
		};
		__u64 offset; /* trace records only */
	};
};

#define PTWHO_HOST_PTI		(1u << 0) /* user mode runs on root + 0x1000 */
#define PTWHO_HOST_SIDEBAND	(1u << 1) /* process and switch records follow */
#define PTWHO_HOST_KVM		(1u << 2) /* vCPU records follow */
#define PTWHO_HOST_TSC_UNSTABLE (1u << 3)
#define PTWHO_HOST_HAS_CLOCK	(1u << 4) /* clock records follow */
#define PTWHO_HOST_EXITS	(1u << 5) /* VM exits, and the wakes of vCPU threads, were asked for */
#define PTWHO_HOST_TASKS	(1u << 8)  /* all wakes, attributes and CPUs' sleeps follow */
#define PTWHO_HOST_CGROUPS	(1u << 9)  /* threads' cgroups in the v2 hierarchy follow */
#define PTWHO_HOST_QUOTAS	(1u << 10) /* throttle records follow */
#define PTWHO_HOST_CGROUP_V1	(1u << 11) /* the cpu controller is in a v1 hierarchy */

/* The first record of every source. Strings are padded with NUL and may fill their field. */
struct ptwho_host {
	__u32 flags;
	__u32 tsc_khz;
	__s64 realtime_offset; /* CLOCK_REALTIME minus CLOCK_MONOTONIC, in ns */
	char name[64];
	char kernel[64];
	char cpu_name[48];
	char recorder[32];
	__u8 boot_id[16]; /* the kernel's; times of different boots do not compare */
};

/* How one CPU traces. It precedes its trace, gaps and clocks. What is not known is 0. */
struct ptwho_cpu {
	__u64 rtit_ctl;
	__u64 ring_bytes;
	__u64 tick_ns;
	__u32 signature;      /* CPUID.1:EAX */
	__u32 nonturbo_ratio; /* MSR_PLATFORM_INFO[15:8] */
	__u32 leaf_14_0[4];   /* EAX, EBX, ECX, EDX */
	__u32 leaf_14_1[4];
	__u32 leaf_15[4];
};

enum ptwho_clock_kind {
	PTWHO_CLOCK_START, /* tracing began here: at first, after hotplug, after suspend */
	PTWHO_CLOCK_TICK,  /* tracing paused here; the next byte, if any, begins a PSB+ */
	PTWHO_CLOCK_STOP,  /* tracing ended here */
};

/*
 * A clock pair: the record's time and .tsc were read together, with tracing off. The CPU's trace
 * bytes before this record are older than it, and those after it are newer. While a CPU is traced
 * it yields one of these every tick, with or without bytes.
 */
struct ptwho_clock {
	__u64 tsc;
	__s64 realtime_offset;
	__u32 kind;
	__u32 reserved;
};

enum ptwho_gap_cause {
	PTWHO_GAP_NONE,
	PTWHO_GAP_OVERFLOW,    /* the CPU sent OVF */
	PTWHO_GAP_RING_FULL,   /* the reader left no room */
	PTWHO_GAP_HW_ERROR,    /* IA32_RTIT_STATUS.Error */
	PTWHO_GAP_DISABLED,    /* something else cleared TraceEn, or it could not be set */
	PTWHO_GAP_SLOW_WRITER, /* the collector dropped what it could not store */
	PTWHO_GAP_UNDECODABLE, /* bytes that are no packet */
	PTWHO_GAP_DAMAGED,     /* a part of the file is cut or corrupt */
	PTWHO_GAP_SIDEBAND,    /* the trace is whole, but who owned it was dropped */
	PTWHO_GAP_UNSTATED,    /* the trace has not yet said what runs */
	PTWHO_GAP_OFFLINE,     /* the CPU was offline or the host suspended */
	PTWHO_GAP_TIME_JUMP,   /* two parts of a stream that do not follow each other in time */
	PTWHO_GAP_UNTRACED,    /* perf kept only certain tasks or snapshots, or PT was off */
	/* Between two recordings of one boot, as during a reload. */
	PTWHO_GAP_NOT_RECORDING,
	PTWHO_GAP_CAUSES
};

/*
 * Trace is missing at this point of a CPU's stream, and the bytes before may end inside a packet.
 * The loss lasts from the last packet until the next PSB+. A loss that goes on may be stated again
 * at each tick, before that tick's clock record.
 */
struct ptwho_gap {
	__u32 cause;
	__u32 reserved;
};

/* The previous loss of the same queue lasts on. .count has only the new drops, and may be 0. */
#define PTWHO_LOST_CONTINUES (1u << 0)
/* Though the record has a CPU, records of any type may be lost, as in a perf.data file. */
#define PTWHO_LOST_ANY_KIND (1u << 1)

/*
 * Sideband was dropped between .since and the record's time. A loss of the ring that all CPUs share
 * (PTWHO_NO_CPU) is stated again at each drain, until a dump of all threads and vCPUs follows it.
 * With a CPU and a count, only that CPU's own records were lost: its switches, wakes, exits, idle
 * states, throttling and changes of scheduling attributes.
 */
struct ptwho_sideband_lost {
	__u64 since;
	__u64 count; /* 0 if not known */
	__u32 flags; /* PTWHO_LOST_* */
	__u32 reserved;
};

struct ptwho_space {
	__u64 root; /* physical address of the page-table root (under PTI, the kernel's half) */
	__u64 id;   /* mm_context_t.ctx_id, which is never reused */
};

#define PTWHO_THREAD_KERNEL  (1u << 0) /* a kernel thread or the idle task */
#define PTWHO_THREAD_EXITING (1u << 1)
#define PTWHO_THREAD_RUNNING (1u << 2) /* PTWHO_RECORD_THREAD: it is on the record's CPU now */

/* All that attribution needs of a thread, so that one lost record spoils no later one. */
struct ptwho_thread {
	__s32 pid;
	__s32 tid;
	__u64 born;		  /* task_struct.start_time */
	__u64 process_born;	  /* that of its group leader */
	struct ptwho_space space; /* zero without an mm */
	char comm[PTWHO_COMM_BYTES];
	__u32 flags;
	__s32 parent_pid;
};

struct ptwho_placed_thread {
	struct ptwho_thread thread;
	__u64 cgroup; /* the id of a struct ptwho_cgroup, or 0 */
};

#define PTWHO_MAX_CGROUP_LEVELS 64 /* with the root. Deeper cgroups are not named */

/*
 * A cgroup of the v2 hierarchy. It comes after its parent, and before or with the first thread that
 * is in it. Its end is not recorded: each dump states again all that have threads below them.
 */
struct ptwho_cgroup {
	__u64 id;	/* its folder's inode number, which is never reused within a boot */
	__u64 parent;	/* 0 for the root */
	__u64 dump;	/* when the latest dump began */
	char name[256]; /* of its folder */
};

struct ptwho_cgroup_move {
	__s32 pid;
	__s32 tid; /* 0 if all threads of the process have moved */
	__u64 cgroup;
};

enum ptwho_throttling {
	PTWHO_THROTTLE_OFF,
	PTWHO_THROTTLE_QUEUE, /* none of the cgroup's threads can run */
	/* Since Linux 6.18 they run until they leave the kernel. See PTWHO_SWITCH_THROTTLED. */
	PTWHO_THROTTLE_THREADS,
};

/* A cgroup has used up its quota on one CPU, or has been given more. It may be said twice. */
struct ptwho_throttle {
	__u64 cgroup;
	__u32 cpu;
	__u32 throttled; /* enum ptwho_throttling */
};

struct ptwho_exec {
	struct ptwho_thread thread; /* under its new name */
	__s32 old_tid; /* a thread that was not the leader takes the leader's id; this one ends */
	__u32 reserved;
};

/* Both texts are cut to fit. The record ends before the command line unless that was asked for. */
struct ptwho_exec_details {
	struct ptwho_exec exec;
	char image[256];	 /* the path given to execve(), with its NUL */
	char command_line[1024]; /* words that each end with a NUL, and then zeros */
};

struct ptwho_exit {
	struct ptwho_thread thread;
	__u8 status; /* as given to exit() */
	__u8 signal; /* that killed it, or 0 */
	__u8 last;   /* no thread of its process is left */
	__u8 reserved[5];
};

/* Page tables of the kernel's own, which any thread may load for a moment. They never end. */
struct ptwho_kernel_space {
	struct ptwho_space space;
	char name[PTWHO_COMM_BYTES];
};

#define PTWHO_IMAGE_VDSO	 (1u << 0)
#define PTWHO_IMAGE_PARTIAL_PATH (1u << 1) /* the path's start is missing, or it never had one */
#define PTWHO_IMAGE_WRITABLE	 (1u << 2) /* told only of anonymous memory */
#define PTWHO_BUILD_ID_BYTES	 20

/*
 * An executable mapping. A path follows, with its NUL: empty for anonymous memory, and otherwise
 * as the process's mount namespace has it. A space's images end with it, without records of their
 * own. An exec begins a new space, which is empty.
 */
struct ptwho_image {
	struct ptwho_space space;
	__u64 address;
	__u64 length;
	__u64 offset; /* in the file */
	__u64 inode;
	__u32 major, minor;
	__s32 pid;
	__u32 flags;
	__u32 build_id_size; /* 0 if it has none, or the file was gone before it could be read */
	__u8 build_id[PTWHO_BUILD_ID_BYTES];
};

/* A fork: the new space of process .pid starts with the images of the old one. */
struct ptwho_image_copy {
	struct ptwho_space from, to;
	__s32 pid;
	__u32 reserved;
};

#define PTWHO_STACK_FRAMES 32

/* The stacks at this thread's next record of .type: innermost first, and filled with zeros. */
struct ptwho_stack {
	__u32 type;
	__u32 reserved;
	__u64 kernel[PTWHO_STACK_FRAMES];
	__u64 user[PTWHO_STACK_FRAMES];
};

enum ptwho_leave {
	PTWHO_LEAVE_PREEMPTED, /* still ready to run */
	PTWHO_LEAVE_BLOCKED,
	PTWHO_LEAVE_DEAD,
};

/*
 * Tracing follows tasks, so the trace does not show this switch's root being loaded. If the next
 * thread's tid is -1, it is neither known nor traced.
 */
#define PTWHO_SWITCH_UNSEEN (1u << 0)
#define PTWHO_SWITCH_DELAY  (1u << 1) /* .delay is known */
#define PTWHO_SWITCH_REALTIME                                                                     \
	(1u << 2)			 /* the next thread is of a class that quotas do not bind \
					  */
#define PTWHO_SWITCH_THROTTLED (1u << 3) /* the thread that leaves is itself throttled */

/* The record's pid and tid are those of the thread that leaves. */
struct ptwho_switch {
	struct ptwho_thread next;
	__u32 leave;
	__u32 flags;
	/*
	 * What this wait adds to the next thread's run delay. The scheduler's clock stands still
	 * from a wake that preempts until its switch, so records' times would not tell.
	 */
	__u64 delay;
	__u64 cgroup; /* of the next thread, or 0 */
};

#define PTWHO_WAKE_NEW (1u << 0) /* for the first time, after its fork */
/* In a migration: the thread will leave the queue of .cpu, but the source does not know when. */
#define PTWHO_WAKE_MOVES_UNSEEN (1u << 1)

/*
 * A thread became ready. It may still be on a CPU, if it had not yet gone to sleep. The record's
 * CPU, pid and tid say where the kernel queued it, which need not be where the waker ran.
 */
struct ptwho_wake {
	__s32 pid;
	__s32 tid;
	__u32 cpu; /* in whose queue it waits */
	__u32 flags;
};

#define PTWHO_VCPU_NESTED    (1u << 0) /* .vmcs runs the L2 guests of this vCPU */
#define PTWHO_VCPU_LONG_MODE (1u << 1) /* so bits 11:5 of its CR3 are no part of the address */

struct ptwho_vcpu {
	__u64 vmcs;  /* physical address */
	__u64 vm_id; /* not 0, and never reused within a boot */
	__s64 tsc_offset;
	__u64 tsc_ratio; /* 2^48 means unscaled */
	__s32 vm_pid;
	__s32 tid;  /* of the thread that runs it, or 0 */
	__u32 vcpu; /* the number that its VMM gives it, which need not be its APIC id */
	__u32 flags;
	char vmm_comm[PTWHO_COMM_BYTES];
	__u32 apic_offset; /* added to .vcpu, it gives the APIC id, by which its guest knows it */
	__u32 reserved;
};

/*
 * A vCPU left its guest. There is no record of an entry: each exit dates the one before it, which
 * halves the cost. That is the re-entry of the last exit if their sequence numbers are adjacent.
 */
struct ptwho_vm_exit {
	__u64 vm_id;
	__u64 entered;
	__u32 vcpu;
	__u32 reason;	/* the VMCS field: the basic reason is in bits 15:0 */
	__u32 sequence; /* counts the thread's exits, those without a record too */
	__u32 dropped;	/* its exits since its last record for which there was no room */
	__u32 flags;	/* PTWHO_VCPU_NESTED */
	__u32 reserved;
};

enum ptwho_run_state {
	PTWHO_RUN_UNKNOWN,
	PTWHO_RUN_RUNNING,
	PTWHO_RUN_READY,
	PTWHO_RUN_HALTED,  /* asleep until its guest has work */
	PTWHO_RUN_BLOCKED, /* asleep for the host's reasons: I/O, a lock, a paused VM */
};

/* What the vCPU's thread is doing. Switches and wakes tell the rest. */
struct ptwho_vcpu_state {
	__s32 tid;
	__u32 state;
	__u32 cpu;   /* where it runs, waits or last ran */
	__u32 flags; /* PTWHO_SWITCH_REALTIME and PTWHO_SWITCH_THROTTLED, both of this thread */
	__u64 cgroup;
};

#define PTWHO_VM_NAME_BYTES 64
#define PTWHO_VM_UUID_BYTES 40

#define PTWHO_VM_SHADOW_PAGING (1u << 0) /* ept=0: the trace shows KVM's roots, not the guest's */

struct ptwho_vm {
	__u64 vm_id;
	__s32 vm_pid;
	__u32 flags;
	char name[PTWHO_VM_NAME_BYTES]; /* empty if the recorder found none */
	char uuid[PTWHO_VM_UUID_BYTES]; /* or whatever else its platform knows it by; or empty */
};

/* Where the name of a guest's process is from. */
enum ptwho_name_source {
	PTWHO_NAMED_BY_AGENT, /* in a capture of format 1, this may also have been a table */
	PTWHO_NAMED_BY_TABLE,
	PTWHO_NAMED_BY_MEMORY,
};

/* What a guest says of one of its address spaces. Only .vm_id and the time are the host's word. */
struct ptwho_guest_space {
	__u64 vm_id;
	struct ptwho_space space;
	__u64 user_root;    /* the other half of a PTI pair, or 0 */
	__u64 process_born; /* on any clock: it only tells the users of one pid apart */
	__s32 pid;
	union {
		__u32 source;	/* enum ptwho_name_source; this too is the host's word */
		__u32 reserved; /* its name in release 0.1 */
	};
	char comm[PTWHO_COMM_BYTES];
};

#define PTWHO_STAY_AT_EXIT (1u << 0) /* the stay is the run's last, and not its first */

/*
 * A name that is certain at one end of a vCPU's run in its guest, and so for as long as the trace
 * shows its root there without a break. The record's time is that of the run's entry.
 */
struct ptwho_guest_stay {
	struct ptwho_guest_space space;
	__u64 exited;
	__u64 from, until; /* outside these, other records say whether the name holds */
	__u32 cpu;
	__u32 flags;
};

/* An executable mapping in a guest. It replaces what it overlaps. Its path follows, with a NUL. */
struct ptwho_guest_image {
	__u64 vm_id;
	struct ptwho_image image;
};

struct ptwho_guest_image_copy {
	__u64 vm_id;
	struct ptwho_image_copy copy;
};

#define PTWHO_GUEST_MAX_VCPUS	4096
#define PTWHO_GUEST_MAX_CGROUPS 1024

#define PTWHO_GUEST_SWITCH_UNKNOWN   (1u << 0) /* nobody can tell what runs; .next is void */
#define PTWHO_GUEST_SWITCH_ESTIMATED (1u << 1) /* from a sample, so other threads may be missed */

/*
 * From now on a vCPU runs this thread of its guest. Tid 0 is the idle loop. The thread is believed
 * only while the trace shows a root of its own process. A kernel thread with no root is believed on
 * any, and one with a root only on that one.
 */
struct ptwho_guest_switch {
	__u64 vm_id;
	struct ptwho_thread next;
	__u32 apic_id; /* the vCPU's, which is KVM's vcpu_id; below PTWHO_GUEST_MAX_VCPUS */
	__u32 cgroup;  /* the number of a struct ptwho_guest_cgroup, or 0 */
	__u32 flags;
	__u32 source; /* enum ptwho_name_source */
};

/* In the guest's later switches, a number stands for this cgroup. Numbers may be used again. */
struct ptwho_guest_cgroup {
	__u64 vm_id;
	__u32 number; /* from 1 to PTWHO_GUEST_MAX_CGROUPS */
	__u32 reserved;
	char path[512];
};

/* All that the guest has said is void from here on. */
struct ptwho_guest_forget {
	__u64 vm_id;
};

#define PTWHO_POLICY_DEADLINE  6
#define PTWHO_DEFAULT_PRIORITY 120

struct ptwho_attributes {
	__s32 pid;
	__s32 tid;
	__u64 born;
	__u32 policy;	/* SCHED_* */
	__s32 priority; /* the kernel's: -1 for a deadline, 99 - real-time priority, 120 + nice */
	__u64 runtime, deadline, period; /* of SCHED_DEADLINE, in ns */
};

struct ptwho_cpu_idle {
	__u32 state; /* the idle driver's index */
	__u32 reserved;
};

/* The halves of a host's PTI pair count as one root. */
struct ptwho_root {
	__u64 cr3;
	__u64 previous; /* 0 if it was not known */
	__u64 vmcs;	/* that is loaded, or 0 */
	__u32 guest;
	__u32 reserved;
};

struct ptwho_ptwrite {
	__u64 value;
	__u32 size;
	__u32 reserved;
};

enum ptwho_power_kind {
	PTWHO_POWER_MWAIT, /* with the C-state that it asks for */
	PTWHO_POWER_ENTRY, /* with the thread's C-state */
	PTWHO_POWER_STOP,  /* execution has stopped */
	PTWHO_POWER_EXIT,  /* with the core's deepest C-state */
};

struct ptwho_power {
	__u64 payload; /* the packet's bytes after its opcode */
	__u32 kind;
	__u16 state, substate; /* as MWAIT encodes them, where 0 is C1 */
};

struct ptwho_frequency {
	__u32 ratio; /* of the core's clock to the bus's */
	__u32 khz;
};

/* Where a CPU was. The function's name follows, with its NUL. */
struct ptwho_sample {
	__u64 ip; /* 0 if not known */
};

#define PTWHO_TASK_NAME_BYTES 32

#define PTWHO_TASK_INFERRED  (1u << 0) /* it was not recorded, but must have happened by now */
#define PTWHO_TASK_LATE	     (1u << 1) /* a deadline was missed; it is told once for each */
#define PTWHO_TASK_ESTIMATED (1u << 2) /* the time is interpolated */

/* See struct ptwho_task_event. What is not known is -1. */
struct ptwho_task_step {
	__u64 serial; /* of the task, or else of the executor */
	__s64 duration;
	__u64 deadline;
	__u32 task;
	__s32 executor;
	__s32 priority;
	__u8 source;
	__u8 state;
	__u16 flags;
	char name[PTWHO_TASK_NAME_BYTES];
};

struct ptwho_guid {
	__u8 bytes[16]; /* in the order in which they are written */
};

enum ptwho_field_type {
	PTWHO_FIELD_BYTES, /* also what a reader makes of a type that it does not know */
	PTWHO_FIELD_UNSIGNED,
	PTWHO_FIELD_SIGNED,
	PTWHO_FIELD_HEX,
	PTWHO_FIELD_BOOL,
	PTWHO_FIELD_TEXT,	   /* up to a NUL, if there is one */
	PTWHO_FIELD_WORDS,	   /* texts with a NUL between them */
	PTWHO_FIELD_COUNTED_BYTES, /* in schemas only: a 32-bit count, then the bytes */
};

/* The sets of words by which a reader may show a number. */
enum ptwho_labels {
	PTWHO_LABELS_NONE,
	PTWHO_LABELS_GAP,
	PTWHO_LABELS_LEAVE,
	PTWHO_LABELS_POLICY,
	PTWHO_LABELS_VM_EXIT,
	PTWHO_LABELS_RUN_STATE,
	PTWHO_LABELS_POWER,
	PTWHO_LABELS_TASK_SOURCE,
	PTWHO_LABELS_TASK_STATE,
	PTWHO_LABELS_TASK_FLAGS,
};

struct ptwho_schema_field {
	char name[24];
	__u16 offset;
	__u16 size; /* 0 for the rest of the payload */
	__u8 type;
	__u8 labels;
	__u16 reserved;
};

#define PTWHO_SCHEMA_FIELDS 32

/* Describes the records of one type and version. Names are of a-z, 0-9 and _, and end with NUL. */
struct ptwho_schema {
	struct ptwho_guid guid;
	char provider[16];
	char name[24];
	__u16 type;
	__u16 version;
	__u8 opcode;
	__u8 level;
	__u16 field_count;
	struct ptwho_schema_field fields[PTWHO_SCHEMA_FIELDS];
};

/* A part of a binary follows. The parts come in order, at the end of the trace that they serve. */
struct ptwho_code {
	__u64 size; /* of the whole binary */
	__u64 offset;
};

#define PTWHO_BINARY_KERNEL   (1u << 0) /* it is at .address in every space of the host */
#define PTWHO_BINARY_STRIPPED (1u << 1) /* a debug file may have more symbols */
/* It is at .address in the VM whose id is .inode, from the time .offset on. */
#define PTWHO_BINARY_GUEST_KERNEL (1u << 2)
#define PTWHO_BINARY_CALL_SITES	  (1u << 3) /* see struct ptwho_call_site */

/*
 * A run of code: a file's executable segment, the kernel's text, or a module's. Its symbols, their
 * names and the code follow, in that order. The first name is the binary's own.
 */
struct ptwho_binary {
	__u64 address; /* as linked */
	__u64 offset;  /* in the file */
	__u64 inode;   /* this and the next four are those of the file's image records */
	__u32 major, minor;
	__u32 build_id_size;
	__u8 build_id[PTWHO_BUILD_ID_BYTES];
	__u32 flags;
	__u32 symbols;
	__u32 name_bytes;
	__u32 code_bytes;
};

/* Symbols are in the order of the code, and do not overlap. A name may be empty. */
struct ptwho_symbol {
	__u32 offset; /* in the code */
	__u32 size;
	__u32 name; /* an offset in the names */
};

/*
 * An exception that passes a call in this range of the code goes on at .landing_pad.
 *
 * A binary's names end with an array of these, in the order of the code and aligned to 4 bytes. One
 * more entry follows, whose .offset is their count and whose other fields are zero. So a reader
 * that knows nothing of them sees only names that no symbol uses.
 */
struct ptwho_call_site {
	__u32 offset;
	__u32 size;
	__u32 landing_pad; /* an offset in the code */
};

#define PTWHO_PAGE_BYTES 4096

/* The page has just been made executable and read-only, so the copy holds from now on. */
#define PTWHO_PAGE_SEALED (1u << 0)
/* No bytes follow: this page, and any at higher addresses, may have gone without a copy. */
#define PTWHO_PAGE_LOST (1u << 1)
/* The process is giving the page up, so a later copy of this address is of other code. */
#define PTWHO_PAGE_FREED (1u << 2)

/* A page of anonymous code follows, as it was at the record's time. */
struct ptwho_code_page {
	__u64 space_id;
	__u64 address;
	__u32 flags;
	__u32 uid; /* of the record's thread */
};

/* A function that a JIT compiler has listed. Its name follows, with a NUL, and maybe its code. */
struct ptwho_jit_function {
	__u64 space_id;
	__u64 address;
	__u64 size;
	__u64 since; /* when it was put there, or 0 if that is not known */
};

#endif /* PTWHO_RECORD_H */
