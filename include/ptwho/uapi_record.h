/* SPDX-License-Identifier: MIT */
/* From the module's structs to record payloads, alike for read() and for readers of the rings. */
#ifndef PTWHO_UAPI_RECORD_H
#define PTWHO_UAPI_RECORD_H

#include <ptwho/record.h>
#include <ptwho/uapi.h>

static inline struct ptwho_cpu ptwho_cpu_record(const struct ptwho_stream_info *info, __u64 tick_ns)
{
	struct ptwho_cpu cpu = {
		.rtit_ctl = info->rtit_ctl,
		.ring_bytes = info->ring_bytes,
		.tick_ns = tick_ns,
		.signature = info->cpu_info.signature,
		.nonturbo_ratio = info->cpu_info.nonturbo_ratio,
		.leaf_14_0 = { 0 },
		.leaf_14_1 = { 0 },
		.leaf_15 = { 0 },
	};

	for (int i = 0; i < 4; i++) {
		cpu.leaf_14_0[i] = info->cpu_info.leaf_14_0[i];
		cpu.leaf_14_1[i] = info->cpu_info.leaf_14_1[i];
		cpu.leaf_15[i] = info->cpu_info.leaf_15[i];
	}
	return cpu;
}

static inline struct ptwho_clock ptwho_clock_record(const struct ptwho_mark *mark)
{
	struct ptwho_clock clock = {
		.tsc = mark->tsc,
		.realtime_offset = mark->realtime_offset,
		.kind = mark->kind,
		.reserved = 0,
	};

	return clock;
}

#endif /* PTWHO_UAPI_RECORD_H */
