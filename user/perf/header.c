// SPDX-License-Identifier: MIT
/* Reads a perf.data's header and feature sections: its events, its machine and its clock. */
#include <stdio.h>

#include "perf/recording.h"
#include "perf/tracepoints.h"
#include "record/signature.h"
#include "util/array.h"
#include "util/parse.h"
#include "util/text.h"
#include "util/util.h"

#define MAX_ATTRS 65536

static int refuse_damage(struct recording *recording)
{
	return perf_refuse(recording, "its header is cut or damaged; copy or record it again");
}

static bool holds(const struct recording *recording, struct perf_section section)
{
	return section.offset <= recording->file->size &&
	       section.size <= recording->file->size - section.offset;
}

int perf_take_attr(struct recording *recording, const uint8_t *attr, size_t size,
		   const uint8_t *ids, size_t ids_size)
{
	size_t index = recording->attr_count;
	struct perf_event_attr copy = {};

	/* Each file of a recording repeats its events. */
	if (recording->file != recording->files && !recording->peeks)
		return 0;
	if (index == MAX_ATTRS)
		return refuse_damage(recording);
	if (array_reserve(&recording->attrs, &recording->attr_room, index + 1))
		return -ENOMEM;
	memcpy(&copy, attr, min_u64(size, sizeof(copy)));
	recording->attrs[recording->attr_count++] = copy;

	for (size_t at = 0; at + sizeof(uint64_t) <= ids_size; at += sizeof(uint64_t)) {
		struct event_id *id = map_get(&recording->event_ids, ids + at);

		if (!id)
			return -ENOMEM;
		id->attr = index;
	}
	return 0;
}

/* "GenuineIntel,6,78,3" */
static uint32_t parse_signature(char *cpuid)
{
	uint64_t part[3];

	strsep(&cpuid, ",");
	for (size_t i = 0; i < ARRAY_SIZE(part); i++) {
		if (!cpuid || !parse_number(strsep(&cpuid, ","), &part[i]) || part[i] > 255)
			return 0;
	}
	return signature_of((struct cpu_model){ part[0], part[1], part[2] });
}

/* Our own exports have no command line. perf takes any start of an option that is unambiguous. */
static bool shows_one_file(uint64_t feature, const char *text, const uint8_t *bytes, size_t size)
{
	if (feature == PERF_FEATURE_VERSION)
		return !strncmp(text, "ptwho-", strlen("ptwho-"));
	return feature == PERF_FEATURE_CMDLINE &&
	       !memmem(bytes, size, "--switch-o", strlen("--switch-o"));
}

void perf_take_feature(struct recording *recording, uint64_t feature, const uint8_t *bytes,
		       size_t size)
{
	struct ptwho_host *host = &recording->host;
	char text[sizeof(host->name) + 1] = "";

	/* Strings come after their length, and are padded with NUL. */
	if (size > sizeof(uint32_t))
		text_copy(text, sizeof(text), (const char *)bytes + sizeof(uint32_t),
			  size - sizeof(uint32_t));

	recording->is_one_file |= shows_one_file(feature, text, bytes, size);
	if (feature == PERF_FEATURE_TRACING_DATA)
		tracepoints_take_formats(recording, bytes, size);
	else if (feature == PERF_FEATURE_HOSTNAME)
		memcpy(host->name, text, sizeof(host->name));
	else if (feature == PERF_FEATURE_OSRELEASE)
		memcpy(host->kernel, text, sizeof(host->kernel));
	else if (feature == PERF_FEATURE_CPUDESC)
		memcpy(host->cpu_name, text, sizeof(host->cpu_name));
	else if (feature == PERF_FEATURE_VERSION && *text)
		snprintf(host->recorder, sizeof(host->recorder), "perf %.26s", text);
	else if (feature == PERF_FEATURE_CPUID)
		recording->setup.signature = parse_signature(text);
	else if (feature == PERF_FEATURE_DIR_FORMAT)
		recording->is_directory = true;
	else if (feature == PERF_FEATURE_NRCPUS && size >= 2 * sizeof(uint32_t))
		memcpy(&recording->online_cpus, bytes + sizeof(uint32_t), sizeof(uint32_t));
}

static void take_features(struct recording *recording, const struct perf_header *header)
{
	struct perf_section entry = { header->data.offset + header->data.size, sizeof(entry) };
	struct perf_section section;

	for (unsigned int bit = 0; bit < 8 * sizeof(header->features); bit++) {
		if (!(header->features[bit / 64] >> bit % 64 & 1))
			continue;
		if (!holds(recording, entry))
			return;
		memcpy(&section, recording->file->bytes + entry.offset, sizeof(section));
		if (holds(recording, section))
			perf_take_feature(recording, bit, recording->file->bytes + section.offset,
					  section.size);
		entry.offset += entry.size;
	}
}

static int take_attrs(struct recording *recording, const struct perf_header *header)
{
	uint64_t attr_size = header->attr_size - sizeof(struct perf_section), id_bytes = 0;
	int err = 0;

	if (!holds(recording, header->attrs) || header->attr_size > header->attrs.size ||
	    header->attr_size < PERF_ATTR_SIZE_VER0 + sizeof(struct perf_section))
		return refuse_damage(recording);

	for (uint64_t i = 0; !err && i < header->attrs.size / header->attr_size; i++) {
		const uint8_t *attr =
			recording->file->bytes + header->attrs.offset + i * header->attr_size;
		struct perf_section ids;

		memcpy(&ids, attr + attr_size, sizeof(ids));
		id_bytes += ids.size;
		if (!holds(recording, ids) || id_bytes > recording->file->size)
			return refuse_damage(recording);
		err = perf_take_attr(recording, attr, attr_size,
				     recording->file->bytes + ids.offset, ids.size);
	}
	return err;
}

int perf_parse_header(struct recording *recording, struct perf_section *ret_data)
{
	struct perf_header header = {};

	memcpy(&header, recording->file->bytes, min_u64(sizeof(header), recording->file->size));
	if (!memcmp(header.magic, "PERFFILE", PERF_MAGIC_BYTES))
		return perf_refuse(
			recording,
			"it has perf's first format, which is older than Intel PT; record it with a newer perf");
	if (memcmp(header.magic, PERF_MAGIC, PERF_MAGIC_BYTES) != 0)
		return perf_refuse(
			recording,
			"it is big-endian, so it is not from a machine with Intel PT; read it with perf");

	if (header.size == PERF_PIPE_HEADER_BYTES && recording->file->size >= header.size) {
		*ret_data =
			(struct perf_section){ header.size, recording->file->size - header.size };
		return 0;
	}
	if (recording->file->size < sizeof(header) || header.data.offset > recording->file->size)
		return refuse_damage(recording);

	/* perf writes the size of the data, and the features after it, only as it exits. */
	*ret_data = header.data;
	if (header.data.size && holds(recording, header.data)) {
		take_features(recording, &header);
	} else {
		ret_data->size = recording->file->size - header.data.offset;
		recording->file_is_cut = true;
	}
	return take_attrs(recording, &header);
}

static const char *name_other_trace(uint32_t type)
{
	switch (type) {
	case 0:
		return "it has no intel_pt event; record with 'perf record -a -e intel_pt//'";
	case 2:
		return "its trace is Intel BTS, not Intel PT; record with 'perf record -a -e intel_pt//'";
	case 3:
		return "its trace is Arm CoreSight, not Intel PT; read it with perf";
	case 4:
		return "its trace is Arm SPE, not Intel PT; read it with perf";
	default:
		return "its AUX trace is not Intel PT; read it with perf";
	}
}

static bool has_chunks(const struct recording *recording)
{
	const struct aux_stream *aux_stream;

	map_for_each(&recording->aux_streams, aux_stream) {
		if (aux_stream->chunk_count)
			return true;
	}
	return false;
}

static const char *find_refusal(const struct recording *recording, const struct perf_event_attr *pt)
{
	if (recording->is_directory && !recording->first_time && !has_chunks(recording))
		return "it is the index of a recording made with --threads; record without that option";
	if (recording->info.type != PERF_AUXTRACE_INTEL_PT || !pt)
		return name_other_trace(pt ? recording->info.type : 0);
	if (pt->use_clockid)
		return "it was recorded with --clockid, whose times cannot be set against the trace's; record without that option";
	for (size_t i = 0; i < recording->attr_count; i++) {
		if (recording->attrs[i].sample_type & PERF_SAMPLE_AUX)
			return "its trace is in samples (--aux-sample), which are not supported; record a whole trace or snapshots (-S)";
	}
	return NULL;
}

int perf_describe(struct recording *recording)
{
	const struct perf_pt_info *info = &recording->info;
	struct ptwho_cpu *setup = &recording->setup;
	const struct perf_event_attr *pt = NULL;
	const char *refusal;

	for (size_t i = 0; i < recording->attr_count && info->type && !pt; i++) {
		if (recording->attrs[i].type == (uint32_t)info->pmu_type)
			pt = &recording->attrs[i];
	}
	refusal = info->type > PERF_AUXTRACE_INTEL_PT ? name_other_trace(info->type) :
							find_refusal(recording, pt);
	if (refusal || !pt)
		return perf_refuse(recording, refusal);

	recording->state->kernel_only = pt->exclude_user && !pt->exclude_kernel;
	setup->rtit_ctl = perf_rtit_ctl(pt);
	setup->nonturbo_ratio = info->nonturbo_ratio;
	setup->leaf_15[0] = info->crystal_ticks;
	setup->leaf_15[1] = info->tsc_ticks;
	if (info->time_mult)
		recording->host.tsc_khz =
			(((__uint128_t)NSEC_PER_MSEC << info->time_shift) + info->time_mult / 2) /
			info->time_mult;
	if (!*recording->host.recorder)
		memcpy(recording->host.recorder, "perf", sizeof("perf"));
	return 0;
}
