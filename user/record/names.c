// SPDX-License-Identifier: MIT
#include <stddef.h>

#include <ptwho/record.h>

#include "record/names.h"

static const struct {
	const char *name;
	const char *advice;
} causes[PTWHO_GAP_CAUSES] = {
	[PTWHO_GAP_NONE] = { "none", NULL },
	[PTWHO_GAP_OVERFLOW] = { "overflow",
				 "the CPU made packets faster than it could write them; enable fewer kinds" },
	[PTWHO_GAP_RING_FULL] = { "ring_full",
				  "a ring filled before it was read; record with a larger ring" },
	[PTWHO_GAP_HW_ERROR] = { "hw_error",
				 "the CPU reported an output error; run 'ptwho check --selftest'" },
	[PTWHO_GAP_DISABLED] = { "disabled",
				 "something else turned tracing off; stop other users of PT" },
	[PTWHO_GAP_SLOW_WRITER] = { "slow_writer",
				    "the disk did not keep up; write to a faster one or trace less" },
	[PTWHO_GAP_UNDECODABLE] = { "undecodable",
				    "some bytes are not PT packets; 'ptwho packets' shows where" },
	[PTWHO_GAP_DAMAGED] = { "damaged", "part of the file is missing; copy it again" },
	[PTWHO_GAP_SIDEBAND] = { "sideband",
				 "records of who ran were dropped; record on a less busy host or fewer CPUs" },
	[PTWHO_GAP_UNSTATED] = { "unstated", NULL },
	[PTWHO_GAP_UNTRACED] = { "untraced", NULL },
	[PTWHO_GAP_OFFLINE] = { "offline", NULL },
	[PTWHO_GAP_NOT_RECORDING] = { "not_recording", NULL },
	[PTWHO_GAP_TIME_JUMP] = { "time_jump",
				  "time steps back or leaps, as in a wrapped ring dump; later times are shifted to follow on" },
};

const char *gap_cause_name(unsigned int cause)
{
	return cause < PTWHO_GAP_CAUSES ? causes[cause].name : "other";
}

const char *gap_cause_advice(unsigned int cause)
{
	return cause < PTWHO_GAP_CAUSES ? causes[cause].advice : NULL;
}
