/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/*
 * The interface of /dev/ptwho. docs/abi.md explains it.
 *
 * Every ioctl argument starts with its size, which the caller sets. A longer struct than the module
 * knows must end in zeros; on return the size is that of the part the module filled.
 */
#ifndef PTWHO_UAPI_H
#define PTWHO_UAPI_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define PTWHO_DEVICE_PATH "/dev/ptwho"
#define PTWHO_ABI_VERSION 1 /* changes only when old programs would break */

#define PTWHO_CPU_WORDS	 128
#define PTWHO_MAX_RANGES 4

#define PTWHO_MIN_RING_BYTES	 (64ULL << 10)
#define PTWHO_DEFAULT_RING_BYTES (16ULL << 20)
#define PTWHO_MAX_RING_BYTES	 (1ULL << 30)
#define PTWHO_MIN_TICK_NS	 100000ULL
#define PTWHO_MAX_TICK_NS	 1000000000ULL
#define PTWHO_DEFAULT_LATENCY_NS 100000000ULL
#define PTWHO_MAX_LATENCY_NS	 60000000000ULL
#define PTWHO_MIN_READ_BYTES	 256

/* Why tracing cannot start, with the errno that goes with it. */
enum ptwho_reason {
	PTWHO_REASON_NONE,
	PTWHO_REASON_NO_PT,	   /* ENODEV: the CPU has no PT, or no ToPA output */
	PTWHO_REASON_HYPERVISOR,   /* ENODEV: this is a guest, and is not offered PT */
	PTWHO_REASON_NO_PMU,	   /* ENODEV: sysfs lacks intel_pt, through which PT is claimed */
	PTWHO_REASON_BUSY_OPENER,  /* EBUSY: process .pid traces through this device */
	PTWHO_REASON_BUSY_PERF,	   /* EBUSY: a perf event holds PT, LBR or BTS */
	PTWHO_REASON_BUSY_FOREIGN, /* EBUSY: firmware or another driver has set TraceEn */
	PTWHO_REASON_PT_MODE,	   /* EBUSY: kvm_intel has pt_mode=1 */
	PTWHO_REASON_VMX_ON,	   /* EBUSY: this CPU cannot trace while VMX is on (Broadwell) */
	PTWHO_REASON_LOCKDOWN,	   /* EPERM: the kernel is locked down for confidentiality */
	PTWHO_REASON_SHUTDOWN,	   /* EAGAIN: the host is about to suspend or reboot */
	PTWHO_REASON_NO_MEMORY,	   /* ENOMEM: .max, if not 0, is the largest ring that fits */
	PTWHO_REASON_CPU_OFFLINE,  /* ENXIO: a listed CPU is offline or does not exist */
	PTWHO_REASON_UNSUPPORTED,  /* EOPNOTSUPP: .cpu does not offer .option at all */
	PTWHO_REASON_BAD_VALUE,	   /* EINVAL: .option takes .legal, or else .min to .max */
	PTWHO_REASON_CONFLICT,	   /* EINVAL: .option cannot go with .other as that is set */
	PTWHO_REASON_HARDWARE,	   /* EIO: the CPU rejected a value that its CPUID allows */
};

enum ptwho_option {
	PTWHO_OPTION_NONE,
	PTWHO_OPTION_FLAGS, /* an unknown flag, or a reserved field that is not 0 */
	PTWHO_OPTION_CPUS,
	PTWHO_OPTION_RING_BYTES,
	PTWHO_OPTION_TICK,
	PTWHO_OPTION_LATENCY,
	PTWHO_OPTION_BRANCHES,
	PTWHO_OPTION_USER_ONLY,
	PTWHO_OPTION_KERNEL_ONLY,
	PTWHO_OPTION_NO_CYC,
	PTWHO_OPTION_CYC_THRESHOLD,
	PTWHO_OPTION_MTC_PERIOD,
	PTWHO_OPTION_PSB_PERIOD,
	PTWHO_OPTION_NO_RET_COMPRESSION,
	PTWHO_OPTION_NO_TNT,
	PTWHO_OPTION_PTWRITE,
	PTWHO_OPTION_FUP_ON_PTWRITE,
	PTWHO_OPTION_POWER_EVENTS,
	PTWHO_OPTION_EVENT_TRACE,
	PTWHO_OPTION_CR3_FILTER,
	PTWHO_OPTION_RANGE_COUNT,
	PTWHO_OPTION_RANGE, /* bounds that are reversed or not canonical */
};

struct ptwho_refusal {
	__u32 reason; /* enum ptwho_reason */
	__u32 option; /* enum ptwho_option */
	__u32 other;  /* enum ptwho_option */
	__s32 cpu;    /* -1 if it holds for every CPU */
	__s32 pid;    /* 0 if outside the caller's namespace */
	__u32 legal;  /* bit n: the value n is legal */
	__u64 min;
	__u64 max;
};

#define PTWHO_INFO_PTI		(1u << 0)
#define PTWHO_INFO_TSC_UNSTABLE (1u << 1)
#define PTWHO_INFO_HYPERVISOR	(1u << 2)

struct ptwho_info {
	__u32 size;
	__u32 abi_version;
	__u32 flags;
	__u32 cpu_limit; /* every CPU's number is below this */
	__u32 tsc_khz;
	__u32 reserved;
	__u64 page_offset_base; /* this and phys_base are 0 under confidentiality lockdown */
	__u64 phys_base;
	struct ptwho_refusal obstacle; /* what would stop any trace now, short of trying a claim */
};

#define PTWHO_CPU_PT	      (1u << 0)
#define PTWHO_CPU_PT_IN_VMX   (1u << 1) /* IA32_VMX_MISC[14]: guests can be traced */
#define PTWHO_CPU_VMX_ON      (1u << 2)
#define PTWHO_CPU_TRACING     (1u << 3) /* TraceEn is set, by whomever */
#define PTWHO_CPU_BRANCHES_ON (1u << 4) /* erratum BDM106: branches cannot be turned off */

struct ptwho_cpu_info {
	__u32 size;
	__u32 cpu; /* in */
	__u32 flags;
	__u32 signature;      /* CPUID.1:EAX */
	__u32 nonturbo_ratio; /* MSR_PLATFORM_INFO[15:8] */
	__u32 address_bits;   /* of a linear address: 48 or 57 */
	__u32 leaf_14_0[4];   /* EAX, EBX, ECX, EDX */
	__u32 leaf_14_1[4];
	__u32 leaf_15[4];
};

/* With no flag: kernel and user, TSC, CYC where the CPU has it, and no branches. */
#define PTWHO_OVERWRITE		 (1u << 0) /* a flight recorder: old ticks make room for new */
#define PTWHO_BRANCHES		 (1u << 1)
#define PTWHO_USER_ONLY		 (1u << 2)
#define PTWHO_KERNEL_ONLY	 (1u << 3)
#define PTWHO_NO_CYC		 (1u << 4)
#define PTWHO_CYC_THRESHOLD	 (1u << 5) /* insist on CYC, with .cyc_threshold */
#define PTWHO_MTC		 (1u << 6) /* with .mtc_period */
#define PTWHO_PSB_PERIOD	 (1u << 7) /* .psb_period, not the legal one nearest 16 KiB */
#define PTWHO_NO_RET_COMPRESSION (1u << 8) /* needs PTWHO_BRANCHES */
#define PTWHO_NO_TNT		 (1u << 9) /* needs PTWHO_BRANCHES */
#define PTWHO_PTWRITE		 (1u << 10)
#define PTWHO_FUP_ON_PTWRITE	 (1u << 11) /* needs PTWHO_PTWRITE */
#define PTWHO_POWER_EVENTS	 (1u << 12)
#define PTWHO_EVENT_TRACE	 (1u << 13)
#define PTWHO_CR3_FILTER	 (1u << 14) /* with .cr3 */
#define PTWHO_CONFIG_FLAGS	 ((1u << 15) - 1)

struct ptwho_range {
	__u64 first;
	__u64 last; /* inclusive */
};

/* Zero means the default. PTWHO_START writes back the sizes and times that it chose. */
struct ptwho_config {
	__u32 size;
	__u32 flags;
	__u64 ring_bytes;    /* for each CPU; a power of two */
	__u64 tick_ns;	     /* by default 10 ms, and down to 1 ms for rings under 16 MiB */
	__u64 latency_ns;    /* how long a mark may wait before poll() reports it */
	__u32 cyc_threshold; /* CycThresh: n > 0 is 2^(n-1) cycles */
	__u32 mtc_period;    /* MTCFreq: 2^n crystal ticks */
	__u32 psb_period;    /* PSBFreq: 2^(n+11) bytes */
	__u32 range_count;   /* address filters; they need PTWHO_BRANCHES or PTWHO_PTWRITE */
	__u64 cr3;
	struct ptwho_range ranges[PTWHO_MAX_RANGES];
	__u64 cpus[PTWHO_CPU_WORDS];  /* a bitmap. Empty: all, and those that come online later */
	struct ptwho_refusal refusal; /* out */
};

enum ptwho_state {
	PTWHO_STATE_NEW,
	PTWHO_STATE_TRACING,
	PTWHO_STATE_STOPPED, /* PT is free again; the rings can still be read */
};

struct ptwho_status {
	__u32 size;
	__u32 state;
	__u32 streams; /* grows when a CPU comes online for the first time */
	__u32 reserved;
	struct ptwho_refusal refusal; /* of the last CPU that could not join or rejoin */
};

struct ptwho_counters {
	__u64 bytes;
	__u64 ticks;
	__u64 late_ticks; /* those that came a whole period late, or more */
	__u64 wakeups;
	__u64 bad_tails;  /* ticks that found nonsense in the mapped tail */
	__u64 msr_faults; /* RTIT accesses that the CPU rejected */
	/* A gap that lasts several ticks counts once. */
	__u64 gaps_ring_full;
	__u64 gaps_hw_error;
	__u64 gaps_disabled;
	__u64 gaps_offline;
};

struct ptwho_stream_info {
	__u32 size;
	__u32 cpu; /* in */
	__u64 rtit_ctl;
	__u64 ring_bytes;
	__u32 region_bytes;		/* of one ToPA entry; smaller when memory is fragmented */
	__u32 mark_count;		/* a power of two */
	struct ptwho_cpu_info cpu_info; /* as it was when the stream began; never grows here */
	struct ptwho_counters counters;
};

/*
 * What one tick found, in this order: .size trace bytes that begin with a PSB+, a gap unless .gap
 * is 0, and a clock pair. Mark n is in slot n % mark_count. .gap and .kind take the values of enum
 * ptwho_gap_cause and enum ptwho_clock_kind in <ptwho/record.h>.
 */
struct ptwho_mark {
	__u64 position; /* the bytes start at position % ring_bytes, and may wrap */
	__u64 offset;	/* how many bytes the earlier marks hold */
	__u64 tsc;
	__u64 time; /* CLOCK_MONOTONIC in ns */
	__s64 realtime_offset;
	__u32 size;
	__u16 kind;
	__u16 gap;
	__u64 reserved[2];
};

/* The one writable page. The module checks the tail, and never reads the head. */
struct ptwho_control {
	__u64 head; /* marks published; load with acquire */
	__u64 padding[15];
	__u64 tail; /* marks consumed, with their bytes; store with release */
};

/* Offsets for mmap(). Each area is mapped whole and shared. */
#define PTWHO_AREA_CONTROL    0 /* one page */
#define PTWHO_AREA_MARKS      1 /* read-only */
#define PTWHO_AREA_TRACE      2 /* read-only */
#define PTWHO_MMAP(cpu, area) ((__u64)(cpu) << 32 | (__u64)(area) << 30)

#define PTWHO_IOCTL	 0xb7
#define PTWHO_GET_INFO	 _IO(PTWHO_IOCTL, 0xc0) /* struct ptwho_info */
#define PTWHO_GET_CPU	 _IO(PTWHO_IOCTL, 0xc1) /* struct ptwho_cpu_info; ENXIO if offline */
#define PTWHO_START	 _IO(PTWHO_IOCTL, 0xc2) /* struct ptwho_config; once for each open */
#define PTWHO_GET_STATUS _IO(PTWHO_IOCTL, 0xc3) /* struct ptwho_status */
#define PTWHO_GET_STREAM _IO(PTWHO_IOCTL, 0xc4) /* struct ptwho_stream_info; ENXIO if none */
/* These take the argument 0. */
#define PTWHO_FLUSH   _IO(PTWHO_IOCTL, 0xc5) /* tick now on every CPU */
#define PTWHO_STOP    _IO(PTWHO_IOCTL, 0xc6)
#define PTWHO_HOLD    _IO(PTWHO_IOCTL, 0xc7) /* overwrite mode: set each tail to the oldest mark */
#define PTWHO_RELEASE _IO(PTWHO_IOCTL, 0xc8) /* ... and overwrite nothing past it until this */

#endif /* PTWHO_UAPI_H */
