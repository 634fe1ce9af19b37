// SPDX-License-Identifier: MIT
#include "cli/record/record_summary.h"

#include <inttypes.h>

#include "cli/common/cli.h"
#include "util/text.h"
#include "util/util.h"

static const struct {
	enum ptwho_gap_cause cause;
	const char *why;
	const char *remedy;
} losses[] = {
	{ PTWHO_GAP_RING_FULL, "a full ring", "use a larger --ring-size or a faster output" },
	{ PTWHO_GAP_HW_ERROR, "a hardware error", "see dmesg" },
	{ PTWHO_GAP_DISABLED, "PT being turned off", "see dmesg, and look for another tracer" },
	{ PTWHO_GAP_SLOW_WRITER, "a slow output", "write to a faster disk" },
};

static const char *plural(uint64_t count)
{
	return count == 1 ? "" : "s";
}

bool record_summary_losses(const struct tally *tally)
{
	bool any = tally->sideband_dropped;

	for (size_t i = 0; i < ARRAY_SIZE(losses); i++) {
		const struct tally_loss *loss = &tally->losses[losses[i].cause];

		if (!loss->count)
			continue;
		cli_warning("lost up to %s of CPU time to %s, in %" PRIu64 " gap%s; %s",
			    format_duration(loss->ns).text, losses[i].why, loss->count,
			    plural(loss->count), losses[i].remedy);
		any = true;
	}
	if (tally->sideband_dropped)
		cli_warning("lost %" PRIu64
			    " sideband record%s; use a larger --sideband-size or a faster output",
			    tally->sideband_dropped, plural(tally->sideband_dropped));
	return any;
}

bool record_summary(const struct tally *tally, const char *name, uint64_t file_bytes)
{
	const struct tally_loss *offline = &tally->losses[PTWHO_GAP_OFFLINE];

	cli_note("wrote %s to %s: %s on %u CPU%s, %s of trace, %" PRIu64 " sideband records",
		 format_size(file_bytes).text, name,
		 format_duration(tally->last_clock - tally->first_clock).text, tally->cpus,
		 plural(tally->cpus), format_size(tally->trace_bytes).text,
		 tally->sideband_records);
	if (offline->count)
		cli_note("CPUs were offline or suspended %" PRIu64 " time%s, for %s in all",
			 offline->count, plural(offline->count), format_duration(offline->ns).text);
	return record_summary_losses(tally);
}
