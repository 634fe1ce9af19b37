// SPDX-License-Identifier: MIT
#include "cli/common/trigger_options.h"

#include <inttypes.h>
#include <stdio.h>

#include "attrib/stall.h"
#include "service/capture_dir.h"
#include "service/triggers.h"
#include "util/parse.h"
#include "util/text.h"
#include "util/util.h"

#define MAX_DURATION_NS	 (86400 * NSEC_PER_SEC)
#define MIN_BUDGET_BYTES (64u << 10)

/* `ptwho snapshot --trigger` waits for this long, and then for the write. */
#define MAX_AFTER_NS (60 * NSEC_PER_SEC)

/* "0" needs no unit. */
static bool parse_up_to(const char *value, uint64_t max, uint64_t *ret)
{
	*ret = 0;
	return !strcmp(value, "0") || (parse_duration(value, ret) && *ret <= max);
}

static const char *set_stall(void *field, const char *value)
{
	/* A bare number would be seconds, where milliseconds are more likely meant. */
	bool has_unit = value[strspn(value, "0123456789. ")];
	uint64_t *ns = field;
	bool on;

	if (!option_flag(&on, value) && !on)
		*ns = 0;
	else if (!has_unit || !parse_up_to(value, MAX_DURATION_NS, ns) || *ns < MIN_STALL_NS)
		return "no, or a duration from 100us to 24h with its unit, such as 10ms";
	return NULL;
}

static const char *add_vm(void *settings, const char *value)
{
	struct trigger_config *config = settings;

	if (config->vm_count == MAX_TRIGGER_VMS)
		return "no more than 32 of these; use a pattern such as web*";
	if (!*value || strlen(value) >= sizeof(*config->vms))
		return "a VM's name, pattern or pid, of at most 199 bytes";
	snprintf(config->vms[config->vm_count++], sizeof(*config->vms), "%s", value);
	return NULL;
}

static const char *set_time(void *field, const char *value)
{
	return parse_up_to(value, MAX_DURATION_NS, field) ? NULL :
							    "a duration from 0 to 24h, such as 30s";
}

static const char *set_after(void *field, const char *value)
{
	return parse_up_to(value, MAX_AFTER_NS, field) ? NULL :
							 "a duration from 0 to 60s, such as 2s";
}

static const char *set_budget(void *field, const char *value)
{
	if (!parse_size(value, field) || *(uint64_t *)field < MIN_BUDGET_BYTES)
		return "a size of 64K or more, such as 512M or 2GiB";
	return NULL;
}

#define AT(field) .offset = offsetof(struct trigger_config, field)

const struct option_spec trigger_settings[] = {
	{ "stall", .set = set_stall, AT(stall_ns) },
	{ "vm", .set = add_vm },
	{ "loss", .set = option_flag, AT(loss) },
	{ "marker", .set = option_flag, AT(marker) },
	{ "request", .set = option_flag, AT(request) },
	{ "before", .set = set_time, AT(before_ns) },
	{ "after", .set = set_after, AT(after_ns) },
	{ "cool-down", .set = set_time, AT(cool_down_ns) },
	{ "budget", .set = set_budget, AT(budget_bytes) },
	{},
};

const char *option_trigger(void *config, const char *value)
{
	size_t length = strcspn(value, "=");

	for (const struct option_spec *spec = trigger_settings; spec->name; spec++) {
		void *field = (char *)config + spec->offset;

		if (strlen(spec->name) != length || strncasecmp(spec->name, value, length) != 0)
			continue;
		if (value[length])
			return spec->set(field, value + length + 1);
		return spec->set(field, spec->set == option_flag ? NULL : "");
	}
	return "stall=TIME, loss, marker, request, vm=NAME, before=TIME, after=TIME, cool-down=TIME or budget=SIZE";
}

const char *trigger_obstacle(const struct trigger_config *config, const struct live_config *live)
{
	const unsigned int topics = SIDEBAND_PROCESSES | SIDEBAND_VCPUS | SIDEBAND_EXITS;

	if (config->stall_ns && (live->topics & topics) != topics)
		return "a stall trigger needs the sideband of VM exits; drop no-sideband, no-kvm and no-exits";
	if (config->marker && !(live->trace.flags & PTWHO_PTWRITE))
		return "a marker trigger needs PTWRITE in the trace; add the tracing option ptwrite";
	return NULL;
}

const char *snapshot_failure(int error)
{
	switch (error) {
	case -E2BIG:
		return "it is too large; raise the triggers' budget";
	case CAPTURE_DIR_BELOW_FLOOR:
		return "the disk is too full, even without the older triggered snapshots; free some space, or lower the service's keep-free";
	case -ENODATA:
	case -EOPNOTSUPP:
		return "the flight recorder no longer holds it; raise its size";
	default:
		return strerror(-error);
	}
}

void log_trigger(const struct notice *notice)
{
	const struct trigger_event *event = notice->event;
	const struct snapshot_file *file = notice->file;
	const char *name = trigger_names[event->kind];
	char reach[64] = "lacks its start, and holds", skipped[64] = "";

	if (notice->skipped)
		snprintf(skipped, sizeof(skipped), " (%" PRIu64 " skipped since the last)",
			 notice->skipped);
	if (notice->error) {
		cli_error("%s trigger%s: %s; cannot write its snapshot in %s: %s", name, skipped,
			  event->text, file->path, snapshot_failure(notice->error));
		return;
	}
	if (file->start <= event->start)
		snprintf(reach, sizeof(reach), "holds %s before it and",
			 format_duration(event->start - file->start).text);
	cli_warning("%s trigger%s: %s; the snapshot %s %s after it: %s", name, skipped, event->text,
		    reach, format_duration(file->end - min_u64(file->end, event->end)).text,
		    file->path);
}
