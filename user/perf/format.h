/* SPDX-License-Identifier: MIT */
/*
 * What perf adds to the kernel's records to make a perf.data, as Linux's
 * tools/perf/Documentation/perf.data-file-format.txt describes it.
 */
#ifndef PERF_FORMAT_H
#define PERF_FORMAT_H

#include <linux/perf_event.h>
#include <stdint.h>

#include "record/rtit.h"

#define PERF_MAGIC	 "PERFILE2"
#define PERF_MAGIC_BYTES 8

/* In pipe mode the header ends after .size, and what a file has in sections comes as records. */
#define PERF_PIPE_HEADER_BYTES 16

struct perf_section {
	uint64_t offset, size;
};

struct perf_header {
	char magic[PERF_MAGIC_BYTES];
	uint64_t size;
	uint64_t attr_size; /* of a perf_event_attr and the section of its ids */
	struct perf_section attrs, data, event_types;
	uint64_t features[4]; /* after the data comes a section for each bit */
};

enum perf_feature {
	PERF_FEATURE_TRACING_DATA = 1,
	PERF_FEATURE_HOSTNAME = 3,
	PERF_FEATURE_OSRELEASE = 4,
	PERF_FEATURE_VERSION = 5,
	PERF_FEATURE_ARCH = 6,
	PERF_FEATURE_NRCPUS = 7,
	PERF_FEATURE_CPUDESC = 8,
	PERF_FEATURE_CPUID = 9,
	PERF_FEATURE_CMDLINE = 11,
	PERF_FEATURE_EVENT_DESC = 12,
	PERF_FEATURE_PMU_MAPPINGS = 16,
	PERF_FEATURE_AUXTRACE = 18,
	PERF_FEATURE_DIR_FORMAT = 24,
};

enum perf_user_record {
	PERF_USER_FIRST = 64,
	PERF_USER_ATTR = 64,
	PERF_USER_TRACING_DATA = 66,
	PERF_USER_ID_INDEX = 69,
	PERF_USER_AUXTRACE_INFO = 70,
	PERF_USER_AUXTRACE = 71,
	PERF_USER_FEATURE = 80,
	PERF_USER_COMPRESSED = 81,
	PERF_USER_COMPRESSED2 = 83,
};

#define PERF_AUXTRACE_INTEL_PT 1

/* The body of PERF_USER_AUXTRACE_INFO. Older versions of perf end it sooner. */
struct perf_pt_info {
	uint32_t type, reserved;
	uint64_t pmu_type;
	uint64_t time_shift, time_mult, time_zero, has_time_zero;
	uint64_t tsc_bit, noretcomp_bit;
	uint64_t switches;
	uint64_t snapshot;
	uint64_t per_cpu;
	uint64_t mtc_bit, mtc_freq_bits;
	uint64_t tsc_ticks, crystal_ticks;
	uint64_t cyc_bit;
	uint64_t nonturbo_ratio;
	uint64_t filter_length;
};

#define PERF_PT_SWITCHES_CPU_WIDE 3

#define PERF_MAX_PADDING 7

/* The trace bytes follow this record, and are not counted in its perf_event_header.size. */
struct perf_auxtrace {
	uint64_t size; /* with the zeros that make it a multiple of 8 */
	uint64_t offset;
	uint64_t reference; /* the TSC when perf read it */
	uint32_t index;
	int32_t tid;
	int32_t cpu;
	uint32_t reserved;
};

/* The bodies of the kernel's records, which linux/perf_event.h gives only as comments. */
struct perf_ids {
	int32_t pid, tid;
};

struct perf_fork {
	int32_t pid, parent_pid, tid, parent_tid;
	uint64_t time;
};

struct perf_aux {
	uint64_t offset, size, flags;
};

struct perf_mmap {
	struct perf_ids ids;
	uint64_t address, length, offset;
};

struct perf_mmap2 {
	struct perf_mmap range;
	union {
		struct {
			uint32_t major, minor;
			uint64_t inode, generation;
		};
		struct {
			uint8_t build_id_size, reserved[3];
			uint8_t build_id[20];
		};
	};
	uint32_t protection, flags;
};

#define PERF_ANONYMOUS_PATH "//anon"
#define PERF_VDSO_PATH	    "[vdso]"

/*
 * An intel_pt event's config holds the bits of IA32_RTIT_CTL that a user may choose. Its BranchEn
 * bit is honoured only if bit 0 ("pt") is set; otherwise branch tracing is on.
 */
#define PERF_PT_PASSTHROUGH 1ull
#define PERF_PT_CONFIG_BITS 0x008000008f7bfe32ull

static inline uint64_t perf_rtit_ctl(const struct perf_event_attr *attr)
{
	return (attr->config & PERF_PT_CONFIG_BITS) | (attr->exclude_kernel ? 0 : RTIT_OS) |
	       (attr->exclude_user ? 0 : RTIT_USER) |
	       (attr->config & PERF_PT_PASSTHROUGH ? 0 : RTIT_BRANCH_EN);
}

#endif /* PERF_FORMAT_H */
