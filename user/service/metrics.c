// SPDX-License-Identifier: MIT
#include <inttypes.h>
#include <time.h>

#include "record/names.h"
#include "service/metrics.h"
#include "util/util.h"

#define UNNAMED "(unnamed)"

/* With more new names than this, counters_settle() is called early, to bound memory. */
#define MAX_CANDIDATES 4096

struct family {
	const char *name; /* after "ptwho_". Its end tells the type and the unit */
	const char *help;
};

void metrics_init(struct metrics *metrics)
{
	*metrics = (struct metrics){};
	counters_init(&metrics->vms, false);
	counters_init(&metrics->processes, true);
}

void metrics_done(struct metrics *metrics)
{
	counters_done(&metrics->vms);
	counters_done(&metrics->processes);
}

static int add_row(struct metrics *metrics, const struct view_row *row)
{
	const uint64_t amounts[COUNTERS_COUNTERS] = { row->time, row->host_time, row->steal,
						      row->exits, row->switches };
	const char *vm = *row->who.vm ? row->who.vm : UNNAMED;
	const char *process = *row->who.comm ? row->who.comm : UNNAMED;
	uint64_t now = metrics->sums.end;

	if (row->kind == VIEW_VM)
		return counters_add(&metrics->vms, vm, "", amounts, now);
	if (row->kind == VIEW_GUEST_PROCESS)
		return counters_add(&metrics->processes, vm, process, amounts, now);
	if (row->kind == VIEW_HOST_PROCESS && !(row->who.flags & IDENTITY_IDLE))
		return counters_add(&metrics->processes, "", process, amounts, now);
	return 0;
}

static int settle(struct metrics *metrics, struct counters *counters, size_t places, bool due)
{
	if (!due && map_count(&counters->entries) <= places + MAX_CANDIDATES)
		return 0;
	return counters_settle(counters, places, metrics->sums.end);
}

static int settle_both(struct metrics *metrics, bool due)
{
	int err = settle(metrics, &metrics->vms, metrics->most_vms, due);

	if (err)
		return err;
	return settle(metrics, &metrics->processes, metrics->most_processes, due);
}

int metrics_add(struct metrics *metrics, const struct view *view)
{
	int err = 0;

	metrics->host = view->host;
	view_sums_add(&metrics->sums, &view->sums);
	for (size_t i = 0; i < view->cpu_count; i++)
		view_cpu_add(&metrics->cpus, &view->cpus[i]);
	for (size_t i = 0; i < view->row_count && !err; i++)
		err = add_row(metrics, &view->rows[i]);
	return err ?: settle_both(metrics, false);
}

static void print_head(FILE *to, const struct family *family)
{
	fprintf(to, "# HELP ptwho_%s %s\n# TYPE ptwho_%s %s\n", family->name, family->help,
		family->name, strstr(family->name, "_total") ? "counter" : "gauge");
}

static void print_escaped(FILE *to, const char *text)
{
	for (; *text; text++) {
		if (strchr("\\\"\n", *text))
			fputc('\\', to);
		fputc(*text == '\n' ? 'n' : *text, to);
	}
}

/* @labels is names and values in turn, and then NULL. A value in seconds is given in ns. */
static void print_sample(FILE *to, const struct family *family, const char *const *labels,
			 uint64_t value)
{
	fprintf(to, "ptwho_%s", family->name);
	for (const char *const *label = labels; *label; label += 2) {
		fprintf(to, "%c%s=\"", label == labels ? '{' : ',', label[0]);
		print_escaped(to, label[1]);
		fputs(label[2] ? "\"" : "\"}", to);
	}
	if (strstr(family->name, "_seconds"))
		fprintf(to, " %llu.%09llu\n", value / NSEC_PER_SEC, value % NSEC_PER_SEC);
	else
		fprintf(to, " %" PRIu64 "\n", value);
}

#define LABELS(...) ((const char *const[]){ __VA_ARGS__, NULL })

static void print_single(FILE *to, const char *name, const char *help, uint64_t value)
{
	struct family family = { name, help };

	print_head(to, &family);
	print_sample(to, &family, LABELS(NULL), value);
}

static void print_info(FILE *to, const struct ptwho_host *host)
{
	static const struct family family = { "info", "The traced host, and ptwho's version." };
	char name[TEXT_CLEAN_BYTES(sizeof(host->name))];

	text_clean(name, sizeof(name), host->name, sizeof(host->name), false);
	print_head(to, &family);
	print_sample(to, &family, LABELS("host", name, "version", PTWHO_VERSION), 1);
}

static void print_time(FILE *to, const struct metrics *metrics)
{
	static const struct family modes = { "cpu_seconds_total", "Attributed time of all CPUs." };
	static const struct family lost = { "lost_seconds_total",
					    "Traced time that could not be attributed." };

	print_single(to, "traced_seconds_total", "Time of all CPUs, attributed or lost.",
		     metrics->sums.total);
	print_head(to, &modes);
	print_sample(to, &modes, LABELS("mode", "guest"), metrics->cpus.guest);
	print_sample(to, &modes, LABELS("mode", "host"), metrics->cpus.host);
	print_sample(to, &modes, LABELS("mode", "idle"), metrics->cpus.idle);
	print_head(to, &lost);
	for (int cause = PTWHO_GAP_NONE + 1; cause < PTWHO_GAP_CAUSES; cause++)
		print_sample(to, &lost, LABELS("cause", gap_cause_name(cause)),
			     metrics->sums.lost[cause]);
}

static void print_counters(FILE *to, const struct counters *counters, enum counters_counter counter,
			   const char *name, const char *help)
{
	struct family family = { name, help };
	const struct counters_entry *entry;

	print_head(to, &family);
	map_for_each(&counters->entries, entry) {
		const struct counters_key *key = map_key(&counters->entries, entry);

		print_sample(to, &family,
			     LABELS("vm", key->vm, *key->process ? "process" : NULL, key->process),
			     entry->counters[counter]);
	}
}

static void print_names(FILE *to, const struct metrics *metrics)
{
	const struct counters *vms = &metrics->vms;

	print_counters(to, vms, COUNTERS_TIME, "vm_guest_seconds_total", "Time inside the guest.");
	print_counters(to, vms, COUNTERS_HOST_TIME, "vm_host_seconds_total",
		       "Time of the VM's vCPU threads on the host.");
	if (metrics->host.flags & PTWHO_HOST_EXITS) {
		print_counters(to, vms, COUNTERS_STEAL, "vm_steal_seconds_total",
			       "Time for which the VM's vCPUs were ready and had no CPU.");
		print_counters(to, vms, COUNTERS_EXITS, "vm_exits_total", "VM exits.");
	}
	print_counters(to, &metrics->processes, COUNTERS_TIME, "process_seconds_total",
		       "Time of all processes of one name, in a VM or on the host.");
}

static void print_stages(FILE *to, const char *name, const char *help, uint64_t capture,
			 uint64_t analysis)
{
	struct family family = { name, help };

	print_head(to, &family);
	print_sample(to, &family, LABELS("stage", "capture"), capture);
	print_sample(to, &family, LABELS("stage", "analysis"), analysis);
}

static void print_triggers(FILE *to, const struct trigger_figures *figures)
{
	static const struct family family = { "triggers_total", "Events that met a trigger." };
	static const char *const outcomes[TRIGGER_OUTCOMES] = { "saved", "skipped", "failed" };

	print_head(to, &family);
	for (int kind = 0; kind < TRIGGER_KINDS; kind++) {
		for (int i = 0; i < TRIGGER_OUTCOMES; i++)
			print_sample(to, &family,
				     LABELS("trigger", trigger_names[kind], "outcome", outcomes[i]),
				     figures->counts[kind][i]);
	}
}

static void print_health(FILE *to, const struct health *health)
{
	const struct stage_figures *capture = &health->stages[STAGE_CAPTURE];
	const struct stage_figures *analysis = &health->stages[STAGE_ANALYSIS];

	print_single(to, "trace_bytes_total", "Trace drained from the CPUs.", health->trace_bytes);
	print_single(to, "written_bytes_total", "Captures written.", health->archive.written);
	print_single(to, "stored_bytes", "Captures on the disk.", health->archive.stored);
	print_single(to, "recorder_reach_seconds", "How far back a snapshot would reach.",
		     health->recorder.reach);
	print_single(to, "recorder_bytes", "Memory that the flight recorder holds.",
		     health->recorder.bytes);
	print_single(to, "recorder_limit_bytes", "The flight recorder's size.",
		     health->recorder.limit);
	print_triggers(to, &health->triggers);
	print_stages(to, "backlog_bytes", "Records that wait for a stage.", capture->backlog,
		     analysis->backlog);
	print_stages(to, "backlog_limit_bytes", "The backlog at which a stage drops.",
		     capture->limit, analysis->limit);
	print_stages(to, "dropped_seconds_total", "Time of all CPUs that a stage has dropped.",
		     capture->dropped, analysis->dropped);
	print_single(to, "last_update_timestamp_seconds", "When this was written.",
		     time(NULL) * NSEC_PER_SEC);
}

int metrics_print(struct metrics *metrics, const struct health *health, FILE *to)
{
	int err = settle_both(metrics, true);

	if (err)
		return err;
	if (*metrics->host.name)
		print_info(to, &metrics->host);
	print_time(to, metrics);
	print_names(to, metrics);
	print_health(to, health);
	return ferror(to) ? -ENOMEM : 0;
}
