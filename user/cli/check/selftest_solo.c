// SPDX-License-Identifier: MIT
#include "cli/check/selftest_solo.h"

static int discard(struct record_sink *sink, const struct ptwho_record *record, const void *payload)
{
	return 0;
}

struct record_sink discarding_sink = { discard };

int solo_start(struct device *device, unsigned int cpu, struct ptwho_config *config)
{
	config->cpus[cpu / 64] = 1ull << cpu % 64;
	config->tick_ns = PTWHO_MAX_TICK_NS;
	return device_start(device, config);
}

int solo_read(struct device *device, struct record_sink *sink)
{
	int err = device_flush(device);

	if (err)
		return err;
	err = device_note(device);
	if (err)
		return err;
	return device_drain(device, sink);
}
