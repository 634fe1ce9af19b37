// SPDX-License-Identifier: MIT
#include <errno.h>
#include <inttypes.h>
#include <time.h>

#include "record/names.h"
#include "service/metrics.h"
#include "util/cgroup_label.h"
#include "util/text.h"
#include "util/util.h"

#define UNNAMED "(unnamed)"
#define UNKNOWN "(unknown)"
#define IDLE	"(idle)"

/* With more new names than this, counters_settle() is called early, to bound memory. */
#define MAX_CANDIDATES 1024

#define LABELS(...) ((const char *const[]){ __VA_ARGS__, NULL })
#define MAX_LABELS  6

#define VM_BYTES      (TEXT_CLEAN_BYTES(VM_NAME_BYTES) + TEXT_CLEAN_BYTES(PTWHO_VM_UUID_BYTES))
#define PROCESS_BYTES TEXT_CLEAN_BYTES(PTWHO_COMM_BYTES)

/* The counters of a process. */
enum {
	MIXED_TIME = 1,
	PROCESS_COUNTERS
};

/* Those of a VM. The other tables have only a time. */
enum {
	TIME,
	HOST_TIME,
	VMM_TIME,
	STEAL,
	THROTTLED,
	EXITS,
	STALL_TIME,
	FIRST_BUCKET,
	VM_COUNTERS = FIRST_BUCKET + STALL_BUCKETS
};

static const struct {
	const char *labels[MAX_LABELS];
	const char *others[MAX_LABELS];
	size_t key_bytes;
	size_t width; /* if it has more than a time */
} tables[METRICS_TABLES] = {
	[METRICS_VMS] = { { "vm", "vm_id" }, { COUNTERS_OTHERS }, VM_BYTES, VM_COUNTERS },
	[METRICS_PROCESSES] = { { "vm", "vm_id", "process" },
				{ "", "", COUNTERS_OTHERS },
				VM_BYTES + PROCESS_BYTES,
				PROCESS_COUNTERS },
	[METRICS_CGROUPS] = { { "cgroup" }, { COUNTERS_OTHERS }, CGROUP_PATH_BYTES },
	[METRICS_HOLDERS] = { { "vm", "vm_id", "holder_vm", "holder_vm_id", "holder_process" },
			      { COUNTERS_OTHERS, "", "", "", COUNTERS_OTHERS },
			      2 * VM_BYTES + PROCESS_BYTES },
	[METRICS_QUOTAS] = { { "vm", "vm_id", "cgroup" },
			     { COUNTERS_OTHERS, "", COUNTERS_OTHERS },
			     VM_BYTES + CGROUP_PATH_BYTES },
};

_Static_assert(VM_BYTES + CGROUP_PATH_BYTES <= COUNTERS_MAX_KEY_BYTES &&
		       2 * VM_BYTES + PROCESS_BYTES <= COUNTERS_MAX_KEY_BYTES,
	       "the keys fit");

struct family {
	const char *name; /* after "ptwho_". Its end tells the type and the unit */
	const char *help;
};

struct vm_labels {
	const char *name;
	char id[VM_ID_BYTES];
};

void metrics_init(struct metrics *metrics)
{
	*metrics = (struct metrics){};
	for (int i = 0; i < METRICS_TABLES; i++)
		counters_init(&metrics->tables[i], tables[i].key_bytes, tables[i].width ?: 1,
			      tables[i].others);
	namesakes_init(&metrics->namesakes);
}

void metrics_done(struct metrics *metrics)
{
	for (int i = 0; i < METRICS_TABLES; i++)
		counters_done(&metrics->tables[i]);
	namesakes_done(&metrics->namesakes);
}

void metrics_configure(struct metrics *metrics, const struct metrics_config *config)
{
	metrics->places[METRICS_VMS] = metrics->places[METRICS_QUOTAS] = config->most_vms;
	metrics->places[METRICS_PROCESSES] = config->most_processes;
	metrics->places[METRICS_CGROUPS] = config->most_cgroups;
	metrics->places[METRICS_HOLDERS] = config->most_holders;
}

static int get_vm_labels(struct metrics *metrics, const struct identity *who, struct vm_labels *ret)
{
	ret->name = *who->vm ? who->vm : UNNAMED;
	return namesakes_id(&metrics->namesakes, who, ret->id);
}

static int add_time(struct metrics *metrics, enum metrics_table table, const char *const *values,
		    uint64_t time)
{
	if (!counters_add(&metrics->tables[table], values, &time, time, metrics->sums.end))
		return -ENOMEM;
	return 0;
}

static int add_process(struct metrics *metrics, const char *const *values,
		       const struct view_row *row)
{
	const uint64_t amounts[PROCESS_COUNTERS] = {
		[TIME] = row->time,
		[MIXED_TIME] = row->who.flags & IDENTITY_MIXED ? row->time : 0,
	};

	if (!counters_add(&metrics->tables[METRICS_PROCESSES], values, amounts, row->time,
			  metrics->sums.end))
		return -ENOMEM;
	return 0;
}

static const char *holder_process(const struct metrics *metrics, const struct identity *holder)
{
	if (holder->where != WHERE_HOST)
		return UNKNOWN;
	if (holder->flags & IDENTITY_IDLE)
		return IDLE;
	/* That setting is how an operator keeps the names of processes out of a public file. */
	if (!metrics->places[METRICS_PROCESSES])
		return COUNTERS_OTHERS;
	return *holder->comm ? holder->comm : UNNAMED;
}

static const char *cgroup_value(const struct metrics *metrics, const char *path)
{
	if (!path || !*path)
		return UNKNOWN;
	return metrics->places[METRICS_CGROUPS] ? path : COUNTERS_OTHERS;
}

static int add_hold(struct metrics *metrics, const struct view *view, const struct vm_labels *vm,
		    const struct view_hold *hold)
{
	struct vm_labels holder = { "" };
	const char *process = "";

	if (hold->quota)
		return add_time(metrics, METRICS_QUOTAS,
				LABELS(vm->name, vm->id,
				       cgroup_value(metrics, view_cgroup_path(view, hold->quota))),
				hold->time);
	if (!hold->holder.vm_id)
		process = holder_process(metrics, &hold->holder);
	else if (get_vm_labels(metrics, &hold->holder, &holder))
		return -ENOMEM;
	return add_time(metrics, METRICS_HOLDERS,
			LABELS(vm->name, vm->id, holder.name, holder.id, process), hold->time);
}

static int add_vm(struct metrics *metrics, const struct view *view, const struct vm_labels *vm,
		  const struct view_row *row)
{
	uint64_t amounts[VM_COUNTERS] = {
		[TIME] = row->time,
		[HOST_TIME] = row->host_time,
		[VMM_TIME] = row->vmm_time,
		[STEAL] = row->steal,
		[THROTTLED] = row->throttled,
		[EXITS] = row->exits,
		[STALL_TIME] = row->stall_time,
	};
	uint64_t weight = row->time + row->host_time + row->vmm_time + row->steal;
	struct counters_entry *entry;
	const struct view_hold *holds;
	size_t count;
	int err = 0;

	memcpy(&amounts[FIRST_BUCKET], row->stalls, sizeof(row->stalls));
	entry = counters_add(&metrics->tables[METRICS_VMS], LABELS(vm->name, vm->id), amounts,
			     weight, metrics->sums.end);
	if (!entry)
		return -ENOMEM;
	peaks_add(&entry->peaks, row->worst_stall, metrics->sums.end);
	holds = view_holds_of(view, row, &count);
	for (size_t i = 0; i < count && !err; i++)
		err = add_hold(metrics, view, vm, &holds[i]);
	return err;
}

static int add_row(struct metrics *metrics, const struct view *view, const struct view_row *row)
{
	const char *process = *row->who.comm ? row->who.comm : UNNAMED;
	struct vm_labels vm;

	if (row->kind == VIEW_HOST_PROCESS && !(row->who.flags & IDENTITY_IDLE))
		return add_process(metrics, LABELS("", "", process), row);
	if (row->kind != VIEW_VM && row->kind != VIEW_GUEST_PROCESS)
		return 0;
	if (get_vm_labels(metrics, &row->who, &vm))
		return -ENOMEM;
	if (row->kind == VIEW_VM)
		return add_vm(metrics, view, &vm, row);
	return add_process(metrics, LABELS(vm.name, vm.id, process), row);
}

static int settle(struct metrics *metrics, bool due)
{
	int err = 0;

	for (int i = 0; i < METRICS_TABLES && !err; i++) {
		struct counters *table = &metrics->tables[i];

		if (due || map_count(&table->entries) > metrics->places[i] + MAX_CANDIDATES)
			err = counters_settle(table, metrics->places[i], metrics->sums.end);
	}
	return err;
}

/* In the order of their rows, so that a VM's number does not depend on whom it has held. */
static int number_vms(struct metrics *metrics, const struct view *view, const struct owners *owners)
{
	struct vm_labels unused;
	int err = 0;

	namesakes_release(&metrics->namesakes, owners);
	for (size_t i = 0; i < view->row_count && view->rows[i].kind == VIEW_VM && !err; i++)
		err = get_vm_labels(metrics, &view->rows[i].who, &unused);
	return err;
}

int metrics_add(struct metrics *metrics, const struct view *view, const struct owners *owners)
{
	int err = number_vms(metrics, view, owners);

	metrics->host = view->host;
	view_sums_add(&metrics->sums, &view->sums);
	for (size_t i = 0; i < view->cpu_count; i++)
		view_cpu_add(&metrics->cpus, &view->cpus[i]);
	for (size_t i = 0; i < view->row_count && !err; i++)
		err = add_row(metrics, view, &view->rows[i]);
	for (size_t i = 0; i < view->cgroup_count && !err; i++) {
		const struct view_cgroup *cgroup = &view->cgroups[i];

		if (cgroup->time && view->host.flags & PTWHO_HOST_CGROUPS)
			err = add_time(metrics, METRICS_CGROUPS,
				       LABELS(cgroup_value(metrics, cgroup->path)), cgroup->time);
	}
	return err ?: settle(metrics, false);
}

static void print_typed_head(FILE *to, const struct family *family, const char *type)
{
	fprintf(to, "# HELP ptwho_%s %s\n# TYPE ptwho_%s %s\n", family->name, family->help,
		family->name, type);
}

static void print_head(FILE *to, const struct family *family)
{
	print_typed_head(to, family, strstr(family->name, "_total") ? "counter" : "gauge");
}

/* Of the three that the format escapes, the newline cannot be in clean text. */
static void print_escaped(FILE *to, const char *text)
{
	for (; *text; text++) {
		if (*text == '\\' || *text == '"')
			fputc('\\', to);
		fputc(*text, to);
	}
}

static bool is_in_seconds(const char *name)
{
	return strstr(name, "_seconds") && !strstr(name, "_bucket") && !strstr(name, "_count");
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
	if (is_in_seconds(family->name))
		fprintf(to, " %llu.%09llu\n", value / NSEC_PER_SEC, value % NSEC_PER_SEC);
	else
		fprintf(to, " %" PRIu64 "\n", value);
}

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

	text_clean(name, sizeof(name), host->name, sizeof(host->name), true);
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

/* Names and values in turn. There is room for one more label, and for the NULL. */
struct label_list {
	const char *texts[2 * MAX_LABELS + 3];
	size_t count;
	char cgroup_name[TEXT_CLEAN_BYTES(sizeof(struct cgroup_label))];
};

static void add_label(struct label_list *list, const char *name, const char *value)
{
	list->texts[list->count++] = name;
	list->texts[list->count++] = value;
	list->texts[list->count] = NULL;
}

/* To Prometheus an empty label is none. Only `vm` has always been written even then. */
static void list_labels(const struct metrics *metrics, enum metrics_table table,
			const struct counters_entry *entry, struct label_list *list)
{
	const char *value = map_key(&metrics->tables[table].entries, entry);

	list->count = 0;
	list->texts[0] = NULL;
	for (const char *const *name = tables[table].labels; *name; name++) {
		if (*value || !strcmp(*name, "vm"))
			add_label(list, *name, value);
		if (!strcmp(*name, "cgroup")) {
			struct cgroup_label label = cgroup_label(value);

			add_label(list, "name",
				  text_clean(list->cgroup_name, sizeof(list->cgroup_name),
					     label.text, sizeof(label.text), true));
		}
		value += strlen(value) + 1;
	}
}

static void print_counters(FILE *to, const struct metrics *metrics, enum metrics_table table,
			   int counter, const char *name, const char *help)
{
	struct family family = { name, help };
	const struct counters_entry *entry;
	struct label_list labels;

	print_head(to, &family);
	map_for_each(&metrics->tables[table].entries, entry) {
		/* The host's processes never have any. */
		if (table == METRICS_PROCESSES && counter == MIXED_TIME &&
		    !entry->counters[counter])
			continue;
		list_labels(metrics, table, entry, &labels);
		print_sample(to, &family, labels.texts, entry->counters[counter]);
	}
}

static void print_histogram(FILE *to, struct label_list *labels, const uint64_t *counters)
{
	static const struct family bucket = { "vm_stall_seconds_bucket" };
	static const struct family sum = { "vm_stall_seconds_sum" };
	static const struct family count = { "vm_stall_seconds_count" };
	struct short_text bound;
	uint64_t stalls = 0;

	add_label(labels, "le", bound.text);
	for (int i = 0; i < STALL_BUCKETS; i++) {
		if (i == STALL_BUCKETS - 1)
			bound = (struct short_text){ "+Inf" };
		else
			snprintf(bound.text, sizeof(bound.text), "%g",
				 (double)stall_bucket_bounds[i] / NSEC_PER_SEC);
		stalls += counters[FIRST_BUCKET + i];
		print_sample(to, &bucket, labels->texts, stalls);
	}
	labels->texts[labels->count - 2] = labels->texts[labels->count - 1] = NULL;
	print_sample(to, &sum, labels->texts, counters[STALL_TIME]);
	print_sample(to, &count, labels->texts, stalls);
}

/* A new series shows no increase, so an alert on the histogram would miss a VM's first stall. */
static void print_stalls(FILE *to, const struct metrics *metrics)
{
	static const struct family histogram = {
		"vm_stall_seconds",
		"Stretches in which a vCPU wanted to run and was not in its guest."
	};
	static const struct family worst = {
		"vm_worst_stall_seconds", "The longest stall that ended in the last 5 minutes."
	};
	const struct map *vms = &metrics->tables[METRICS_VMS].entries;
	const struct counters_entry *entry;
	struct label_list labels;

	print_typed_head(to, &histogram, "histogram");
	map_for_each(vms, entry) {
		list_labels(metrics, METRICS_VMS, entry, &labels);
		print_histogram(to, &labels, entry->counters);
	}
	print_head(to, &worst);
	map_for_each(vms, entry) {
		list_labels(metrics, METRICS_VMS, entry, &labels);
		print_sample(to, &worst, labels.texts,
			     peaks_highest(&entry->peaks, metrics->sums.end));
	}
}

static void print_waits(FILE *to, const struct metrics *metrics)
{
	print_counters(to, metrics, METRICS_VMS, STEAL, "vm_steal_seconds_total",
		       "Time for which the VM's vCPUs were ready and had no CPU.");
	print_counters(to, metrics, METRICS_HOLDERS, TIME, "vm_held_seconds_total",
		       "The steal that no quota caused, by who had the CPU.");
	if (metrics->host.flags & PTWHO_HOST_QUOTAS) {
		print_counters(to, metrics, METRICS_VMS, THROTTLED, "vm_throttled_seconds_total",
			       "The part of the VM's steal that a CPU quota caused.");
		print_counters(to, metrics, METRICS_QUOTAS, TIME, "vm_quota_seconds_total",
			       "The VM's throttled time, by the cgroup whose quota was used up.");
	}
	print_counters(to, metrics, METRICS_VMS, EXITS, "vm_exits_total", "VM exits.");
	print_stalls(to, metrics);
}

static void print_names(FILE *to, const struct metrics *metrics)
{
	print_counters(to, metrics, METRICS_VMS, TIME, "vm_guest_seconds_total",
		       "Time inside the guest.");
	print_counters(to, metrics, METRICS_VMS, HOST_TIME, "vm_host_seconds_total",
		       "Time of the VM's vCPU threads on the host.");
	print_counters(to, metrics, METRICS_VMS, VMM_TIME, "vm_vmm_seconds_total",
		       "Time of the VMM's other threads and of its vhost workers.");
	if (metrics->host.flags & PTWHO_HOST_EXITS)
		print_waits(to, metrics);
	print_counters(to, metrics, METRICS_PROCESSES, TIME, "process_seconds_total",
		       "Time of all processes of one name, in a VM or on the host.");
	print_counters(to, metrics, METRICS_PROCESSES, MIXED_TIME, "process_mixed_seconds_total",
		       "The part of that which may be a guest's idle loop or kernel threads.");
	if (metrics->host.flags & PTWHO_HOST_CGROUPS)
		print_counters(to, metrics, METRICS_CGROUPS, TIME, "cgroup_seconds_total",
			       "Time of the cgroup's own threads, their guests included.");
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
	print_single(to, "history_bytes", "The history on the disk.", health->history.bytes);
	print_single(to, "history_dropped_seconds_total", "Time that the history could not store.",
		     health->history.dropped);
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
	int err = settle(metrics, true);

	if (err)
		return err;
	if (*metrics->host.name)
		print_info(to, &metrics->host);
	print_time(to, metrics);
	print_names(to, metrics);
	print_health(to, health);
	return ferror(to) ? -ENOMEM : 0;
}
