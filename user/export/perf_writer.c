// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "export/perf_writer.h"
#include "record/signature.h"
#include "util/array.h"
#include "util/util.h"

/* The kernel numbers dynamic PMUs from here on. The file's PMU_MAPPINGS names this one intel_pt. */
#define PT_PMU_TYPE PERF_TYPE_MAX

/* The size of perf_event_attr in Linux 4.1, the first with Intel PT, so any perf can read it. */
#define ATTR_BYTES PERF_ATTR_SIZE_VER5

#define EVENT_COUNT 2

/* perf multiplies the TSC's low time_shift bits by time_mult, and that must fit in 64 bits. */
#define TIME_SHIFT   28
#define LOWEST_KHZ   10000
#define ASSUMED_KHZ  1000000
#define STRING_BYTES 64

#define SAMPLE_FIELDS                                                            \
	(PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_CPU | \
	 PERF_SAMPLE_IDENTIFIER)

/*
 * The start of the file. Its size is fixed, but its content is known only at the end. The data
 * section begins at .info_header.
 */
struct front {
	struct perf_header header;
	uint64_t ids[EVENT_COUNT];
	struct {
		uint8_t attr[ATTR_BYTES];
		struct perf_section ids;
	} events[EVENT_COUNT];
	struct perf_event_header info_header;
	struct perf_pt_info info;
};

static const enum perf_feature features[] = {
	PERF_FEATURE_HOSTNAME, PERF_FEATURE_OSRELEASE,	PERF_FEATURE_VERSION,
	PERF_FEATURE_ARCH,     PERF_FEATURE_NRCPUS,	PERF_FEATURE_CPUDESC,
	PERF_FEATURE_CPUID,    PERF_FEATURE_EVENT_DESC, PERF_FEATURE_PMU_MAPPINGS,
	PERF_FEATURE_AUXTRACE,
};

static void put(struct perf_writer *writer, const void *bytes, size_t size)
{
	if (size)
		fwrite(bytes, 1, size, writer->file);
	writer->offset += size;
}

static void put_padded(struct perf_writer *writer, const void *bytes, size_t size, size_t padded)
{
	static const uint8_t zeros[STRING_BYTES];

	put(writer, bytes, size);
	put(writer, zeros, padded - size);
}

static void put_u32(struct perf_writer *writer, uint32_t value)
{
	put(writer, &value, sizeof(value));
}

static void put_string(struct perf_writer *writer, const char *text, size_t max_length)
{
	size_t length = strnlen(text, max_length),
	       padded = (length / STRING_BYTES + 1) * STRING_BYTES;

	put_u32(writer, padded);
	put_padded(writer, text, length, padded);
}

static uint64_t time_mult(const struct perf_writer *writer)
{
	uint64_t khz = writer->host.tsc_khz < LOWEST_KHZ ? ASSUMED_KHZ : writer->host.tsc_khz;

	return ((NSEC_PER_MSEC << TIME_SHIFT) + khz / 2) / khz;
}

/* By how many bits time_mult and time_shift must be reduced, since perf keeps time_mult in 32. */
static unsigned int excess_bits(const struct perf_writer *writer)
{
	unsigned int bits = 0;

	while (time_mult(writer) >> bits > UINT32_MAX)
		bits++;
	return bits;
}

uint64_t perf_writer_time(const struct perf_writer *writer, uint64_t tsc)
{
	unsigned int excess = excess_bits(writer);

	return writer->time_zero + (uint64_t)((__uint128_t)tsc * (time_mult(writer) >> excess) >>
					      (TIME_SHIFT - excess));
}

void perf_writer_align(struct perf_writer *writer, uint64_t tsc, uint64_t time)
{
	writer->time_zero += time - perf_writer_time(writer, tsc);
}

void perf_write_event(struct perf_writer *writer, uint32_t type, uint16_t misc,
		      const struct perf_origin *origin, const void *body, size_t size)
{
	bool of_trace = type == PERF_RECORD_AUX || type == PERF_RECORD_ITRACE_START;
	struct {
		struct perf_ids ids;
		uint64_t time;
		uint32_t cpu, reserved;
		uint64_t id;
	} sample = { origin->ids, origin->time, origin->cpu, 0,
		     of_trace ? PERF_TRACE_ID : PERF_SIDEBAND_ID };
	struct perf_event_header header = { type, misc,
					    sizeof(header) + PERF_PADDED(size) + sizeof(sample) };

	if (origin->cpu < PTWHO_MAX_CPUS)
		writer->cpu_count = max_u64(writer->cpu_count, origin->cpu + 1);
	put(writer, &header, sizeof(header));
	put_padded(writer, body, size, PERF_PADDED(size));
	put(writer, &sample, sizeof(sample));
}

int perf_write_trace(struct perf_writer *writer, uint32_t cpu, uint64_t offset, uint64_t tsc,
		     const void *bytes, size_t size)
{
	struct perf_auxtrace trace = { PERF_PADDED(size), offset, tsc, cpu, -1, (int32_t)cpu };
	struct perf_event_header header = { PERF_USER_AUXTRACE, 0, sizeof(header) + sizeof(trace) };

	if (array_reserve(&writer->index, &writer->index_room, writer->index_count + 1))
		return -ENOMEM;
	writer->index[writer->index_count++] = (struct perf_section){ writer->offset, header.size };
	writer->cpu_count = max_u64(writer->cpu_count, cpu + 1);
	put(writer, &header, sizeof(header));
	put(writer, &trace, sizeof(trace));
	put_padded(writer, bytes, size, trace.size);
	return 0;
}

static struct perf_event_attr make_attr(const struct perf_writer *writer, uint64_t id)
{
	struct perf_event_attr attr = {
		.size = ATTR_BYTES,
		.sample_period = 1,
		.sample_type = SAMPLE_FIELDS,
		.read_format = PERF_FORMAT_ID,
		.sample_id_all = 1,
	};
	uint64_t ctl = writer->setup.rtit_ctl;

	if (id == PERF_SIDEBAND_ID) {
		attr.type = PERF_TYPE_SOFTWARE;
		attr.config = PERF_COUNT_SW_DUMMY;
		attr.mmap = attr.mmap2 = attr.comm = attr.comm_exec = attr.task = 1;
		attr.context_switch = !!(writer->host.flags & PTWHO_HOST_SIDEBAND);
		return attr;
	}
	/*
	 * A raw stream's RTIT_CTL is unknown, so claim TSC and branch packets in user and kernel
	 * mode.
	 */
	if (!(ctl & (RTIT_OS | RTIT_USER)))
		ctl |= RTIT_OS | RTIT_USER | RTIT_TSC_EN | RTIT_BRANCH_EN;
	attr.type = PT_PMU_TYPE;
	attr.config = (ctl & PERF_PT_CONFIG_BITS) | PERF_PT_PASSTHROUGH;
	attr.exclude_kernel = !(ctl & RTIT_OS);
	attr.exclude_user = !(ctl & RTIT_USER);
	return attr;
}

static void put_event_names(struct perf_writer *writer)
{
	put_u32(writer, EVENT_COUNT);
	put_u32(writer, ATTR_BYTES);
	for (uint64_t id = 1; id <= EVENT_COUNT; id++) {
		struct perf_event_attr attr = make_attr(writer, id);

		put(writer, &attr, ATTR_BYTES);
		put_u32(writer, 1);
		put_string(writer, id == PERF_TRACE_ID ? "intel_pt//" : "dummy:HG", STRING_BYTES);
		put(writer, &id, sizeof(id));
	}
}

static void put_feature(struct perf_writer *writer, enum perf_feature feature)
{
	const struct ptwho_host *host = &writer->host;
	struct cpu_model cpu = model_of(writer->setup.signature);
	uint64_t count = writer->index_count;
	char cpuid[STRING_BYTES];

	switch (feature) {
	case PERF_FEATURE_HOSTNAME:
		return put_string(writer, host->name, sizeof(host->name));
	case PERF_FEATURE_OSRELEASE:
		return put_string(writer, host->kernel, sizeof(host->kernel));
	case PERF_FEATURE_VERSION:
		return put_string(writer, "ptwho-" PTWHO_VERSION, STRING_BYTES);
	case PERF_FEATURE_ARCH:
		return put_string(writer, "x86_64", STRING_BYTES);
	case PERF_FEATURE_NRCPUS:
		put_u32(writer, writer->cpu_count);
		return put_u32(writer, writer->cpu_count);
	case PERF_FEATURE_CPUDESC:
		return put_string(writer, host->cpu_name, sizeof(host->cpu_name));
	case PERF_FEATURE_CPUID:
		snprintf(cpuid, sizeof(cpuid), "GenuineIntel,%u,%u,%u", cpu.family, cpu.model,
			 cpu.stepping);
		return put_string(writer, cpuid, sizeof(cpuid));
	case PERF_FEATURE_EVENT_DESC:
		return put_event_names(writer);
	case PERF_FEATURE_PMU_MAPPINGS:
		put_u32(writer, 1);
		put_u32(writer, PT_PMU_TYPE);
		return put_string(writer, "intel_pt", STRING_BYTES);
	default:
		put(writer, &count, sizeof(count));
		return put(writer, writer->index, count * sizeof(*writer->index));
	}
}

static void rewrite(struct perf_writer *writer, uint64_t offset, const void *bytes, size_t size)
{
	if (!fseeko(writer->file, (off_t)offset, SEEK_SET))
		fwrite(bytes, 1, size, writer->file);
}

static void put_features(struct perf_writer *writer)
{
	struct perf_section sections[ARRAY_SIZE(features)] = {};
	uint64_t table = writer->offset;

	put(writer, sections, sizeof(sections));
	for (size_t i = 0; i < ARRAY_SIZE(features); i++) {
		sections[i].offset = writer->offset;
		put_feature(writer, features[i]);
		sections[i].size = writer->offset - sections[i].offset;
	}
	rewrite(writer, table, sections, sizeof(sections));
}

static struct perf_pt_info make_info(const struct perf_writer *writer)
{
	return (struct perf_pt_info){
		.type = PERF_AUXTRACE_INTEL_PT,
		.pmu_type = PT_PMU_TYPE,
		.time_shift = TIME_SHIFT - excess_bits(writer),
		.time_mult = time_mult(writer) >> excess_bits(writer),
		.time_zero = writer->time_zero,
		.has_time_zero = 1,
		.tsc_bit = RTIT_TSC_EN,
		.noretcomp_bit = RTIT_DIS_RETC,
		.switches =
			writer->host.flags & PTWHO_HOST_SIDEBAND ? PERF_PT_SWITCHES_CPU_WIDE : 0,
		.per_cpu = 1,
		.mtc_bit = RTIT_MTC_EN,
		.mtc_freq_bits = 15 << RTIT_MTC_FREQ_SHIFT,
		.tsc_ticks = writer->setup.leaf_15[1],
		.crystal_ticks = writer->setup.leaf_15[0],
		.cyc_bit = RTIT_CYC_EN,
		.nonturbo_ratio = writer->setup.nonturbo_ratio,
	};
}

void perf_writer_finish(struct perf_writer *writer)
{
	const uint64_t data = offsetof(struct front, info_header);
	struct front front = {
		.header.size = sizeof(front.header),
		.header.attr_size = sizeof(front.events[0]),
		.header.attrs = { offsetof(struct front, events), sizeof(front.events) },
		.header.data = { data, writer->offset - data },
		.info_header = { PERF_USER_AUXTRACE_INFO, 0, sizeof(front) - data },
		.info = make_info(writer),
	};

	memcpy(front.header.magic, PERF_MAGIC, PERF_MAGIC_BYTES);
	for (size_t i = 0; i < ARRAY_SIZE(features); i++)
		front.header.features[0] |= 1ull << features[i];
	for (size_t i = 0; i < EVENT_COUNT; i++) {
		struct perf_event_attr attr = make_attr(writer, i + 1);

		front.ids[i] = i + 1;
		memcpy(front.events[i].attr, &attr, ATTR_BYTES);
		front.events[i].ids.offset = offsetof(struct front, ids) + i * sizeof(uint64_t);
		front.events[i].ids.size = sizeof(uint64_t);
	}
	put_features(writer);
	rewrite(writer, 0, &front, sizeof(front));
}

void perf_writer_init(struct perf_writer *writer, FILE *file)
{
	*writer = (struct perf_writer){ .file = file };
	put(writer, &(struct front){}, sizeof(struct front));
}

void perf_writer_done(struct perf_writer *writer)
{
	free(writer->index);
}
