// SPDX-License-Identifier: MIT
#include <errno.h>
#include <fnmatch.h>
#include <string.h>

#include "attrib/selection.h"
#include "guest/vm_name.h"
#include "util/cgroup_label.h"
#include "util/text.h"
#include "util/util.h"

/* Fewer hex digits than a pod's short id might as well be a word. */
#define MIN_ID_DIGITS 8

static uint64_t clamp_time(__int128_t time)
{
	return time < 0 ? 0 : time > UINT64_MAX ? UINT64_MAX : (uint64_t)time;
}

/* Returns NULL, or what is wrong. */
static const char *resolve(const struct moment *moment, const struct ptwho_host *host,
			   uint64_t origin, uint64_t last, uint64_t *time)
{
	bool has_clock = host->flags & PTWHO_HOST_HAS_CLOCK;
	__int128_t length = moment->value;

	if (moment->kind == MOMENT_CLOCK)
		*time = moment->value;
	if (moment->kind <= MOMENT_CLOCK)
		return NULL;

	if (moment->kind == MOMENT_DATE) {
		*time = clamp_time(length - host->realtime_offset);
		return has_clock ? NULL :
				   "it has no wall clock; give a time after its start, or in ticks";
	}
	if (!has_clock && !host->tsc_khz)
		return "its times are in ticks of unknown length; give plain ticks, or --tsc-khz";
	if (!has_clock)
		length = length * host->tsc_khz / NSEC_PER_MSEC;
	if (moment->kind == MOMENT_BEFORE_START)
		length = -length;
	if (moment->kind == MOMENT_BEFORE_END && !last)
		return "its end is known only for captures in files; give a time after its start";
	*time = clamp_time(moment->kind == MOMENT_BEFORE_END ? last - length : origin + length);
	return NULL;
}

static uint64_t resolve_date(struct moment *moment, const struct wall_clock *clock, uint64_t origin,
			     uint64_t earliest)
{
	uint64_t time = wall_clock_time(clock, moment->value, earliest), again;

	if (time < UINT64_MAX && wall_clock_showed(clock, moment->value, time + 1, &again))
		moment->again = again - origin;
	return time;
}

int selection_resolve(struct selection *selection, const struct ptwho_host *host, uint64_t origin,
		      uint64_t last, const struct wall_clock *clock)
{
	selection->resolved = true;
	selection->origin = origin;
	selection->start = 0;
	selection->end = UINT64_MAX;
	selection->problem = resolve(&selection->from, host, origin, last, &selection->start);
	if (!selection->problem)
		selection->problem = resolve(&selection->to, host, origin, last, &selection->end);
	if (clock && !clock->count)
		clock = NULL;
	if (clock && selection->from.kind == MOMENT_DATE)
		selection->start = resolve_date(&selection->from, clock, origin, 0);
	if (clock && selection->to.kind == MOMENT_DATE)
		selection->end = resolve_date(&selection->to, clock, origin, selection->start + 1);
	if (!selection->problem && selection->from.kind && selection->end <= selection->start)
		selection->problem = "the range ends before it begins; swap the two";
	return selection->problem ? -EDOM : 0;
}

static bool matches(const char *pattern, const char *name)
{
	return *name && (!strcmp(pattern, name) || !fnmatch(pattern, name, 0));
}

/* The kernel keeps only the first 15 bytes of a name, and people type all of it. */
static bool matches_comm(const char *pattern, const char *comm)
{
	return matches(pattern, comm) || (strlen(comm) == PTWHO_COMM_BYTES - 1 &&
					  !strncmp(pattern, comm, PTWHO_COMM_BYTES - 1));
}

bool selection_has_vm(const struct name_list *vms, const struct identity *who)
{
	for (unsigned int i = 0; i < vms->count; i++) {
		uint64_t pid;

		if (matches(vms->names[i], who->vm) || vm_name_equals(who->vm, vms->names[i]) ||
		    vm_id_equals(who->vm_uuid, vms->names[i]) ||
		    (parse_number(vms->names[i], &pid) && who->vm_pid > 0 &&
		     pid == (uint64_t)who->vm_pid))
			return true;
	}
	return !vms->count;
}

static bool has_comm(const struct name_list *comms, const struct identity *who)
{
	for (unsigned int i = 0; i < comms->count; i++) {
		if (matches_comm(comms->names[i], who->comm) ||
		    matches_comm(comms->names[i], who->process_comm))
			return true;
	}
	return !comms->count;
}

static bool has_pid(const struct pid_list *pids, const struct identity *who)
{
	for (unsigned int i = 0; i < pids->count; i++) {
		if (pids->pids[i] == who->pid || pids->pids[i] == who->tid)
			return true;
	}
	return !pids->count;
}

/* People paste a path from /sys/fs/cgroup, or type a container's id as far as they care to. */
static bool matches_cgroup(const char *pattern, const char *path)
{
	static const char mount[] = "/sys/fs/cgroup/";
	const char *folder = strrchr(path, '/') + 1;
	char typed[CGROUP_PATH_BYTES];
	size_t length;

	if (!strncmp(pattern, mount, strlen(mount)))
		pattern += strlen(mount) - 1;
	text_copy(typed, sizeof(typed), pattern, strlen(pattern));
	length = strlen(typed);
	if (length > 1 && typed[length - 1] == '/')
		typed[length - 1] = '\0';
	if (length >= MIN_ID_DIGITS && strspn(typed, "0123456789abcdef") == length &&
	    strstr(folder, typed))
		return true;
	return matches(typed, path) || matches(typed, path + 1) || matches(typed, folder) ||
	       matches(typed, cgroup_label(path).text);
}

bool selection_has_cgroup(const struct name_list *cgroups, const char *path)
{
	char rest[CGROUP_PATH_BYTES];

	if (!cgroups->count || !path || *path != '/')
		return !cgroups->count;
	text_copy(rest, sizeof(rest), path, strlen(path));
	for (;;) {
		char *last = strrchr(rest, '/');

		for (unsigned int i = 0; i < cgroups->count; i++) {
			if (matches_cgroup(cgroups->names[i], rest))
				return true;
		}
		if (!rest[1])
			return false;
		last[last == rest] = '\0';
	}
}

/*
 * A guest's time is in its vCPU's cgroup on the host. Its own cgroups count only where VMs are
 * chosen too, since a guest can give them the names of the host's.
 */
static bool has_cgroup(const struct selection *selection, const struct identity *who)
{
	const struct name_list *names = &selection->cgroups;

	return !names->count || !selection->paths ||
	       selection_has_cgroup(names, cgroups_path(selection->paths, who->host_cgroup)) ||
	       (who->where == WHERE_GUEST && selection->vms.count &&
		selection_has_cgroup(names, cgroups_path(selection->paths, who->cgroup)));
}

bool selection_has_identity(const struct selection *selection, const struct identity *who)
{
	return has_pid(&selection->pids, who) && selection_has_vm(&selection->vms, who) &&
	       has_comm(&selection->comms, who) && has_cgroup(selection, who);
}

bool selection_clip(const struct selection *selection, uint64_t *start, uint64_t *end)
{
	if (!selection->resolved || *start == *end)
		return selection_has_time(selection, *start);
	*start = max_u64(*start, selection->start);
	*end = min_u64(*end, selection->end);
	return *start < *end;
}

bool selection_clip_span(const struct selection *selection, struct span *span)
{
	uint64_t whole = span->end - span->start;

	if (!selection_has_cpu(selection, span->cpu) ||
	    !selection_clip(selection, &span->start, &span->end))
		return false;
	if (span->end - span->start < whole)
		span->user_time = (__uint128_t)span->user_time * (span->end - span->start) / whole;
	return true;
}
