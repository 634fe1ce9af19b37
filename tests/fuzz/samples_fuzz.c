// SPDX-License-Identifier: MIT
/* Samples, with the times that the host would give them. What is published must be in order. */
#include <stdio.h>
#include <string.h>

#include "fuzz/fuzz.h"
#include "introspect/lifetimes.h"
#include "introspect/turns.h"
#include "util/util.h"

static struct turns turns;

static bool find_path(struct turns *unused, uint64_t cgroup, char path[GUEST_CGROUP_BYTES])
{
	snprintf(path, GUEST_CGROUP_BYTES, "/%u", (unsigned int)cgroup);
	return cgroup % 3;
}

static void publish(struct lifetimes *lifetimes, uint64_t until)
{
	uint64_t last = lifetimes->published + 1;

	require(!lifetimes_publish(lifetimes, until));
	findings_sort(&lifetimes->findings);
	for (size_t i = 0; i < lifetimes->findings.count; i++) {
		const struct finding *finding = &lifetimes->findings.list[i];

		require(finding->time >= last && finding->time <= until && finding->space.pid >= 0);
		last = finding->time;
	}
	require(!turns_publish(&turns, until, &lifetimes->findings));
	lifetimes->findings.count = 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct lifetimes lifetimes;
	struct guest_sample sample;
	uint64_t now = NSEC_PER_SEC;

	lifetimes_init(&lifetimes, size % 2);
	turns_init(&turns, find_path);
	for (size_t at = 0; at + sizeof(sample) <= size; at += sizeof(sample)) {
		memcpy(&sample, data + at, sizeof(sample));
		sample.previous = sample.previous ? now : 0;
		sample.entered = now += 1 + sample.entered % NSEC_PER_MSEC;
		sample.time = now += 1 + sample.time % NSEC_PER_SEC;
		if (sample.cpu & 1)
			lifetimes_see(&lifetimes, &sample);
		else
			lifetimes_sample(&lifetimes, &sample);
		require(!turns_sample(&turns, &sample));
		if (sample.cpu & 2)
			publish(&lifetimes, now - (sample.cpu >> 4));
	}
	publish(&lifetimes, now);
	lifetimes_done(&lifetimes);
	turns_done(&turns);
	return 0;
}
