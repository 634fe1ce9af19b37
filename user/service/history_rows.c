// SPDX-License-Identifier: MIT
#include "service/history_rows.h"

#include <errno.h>
#include <string.h>

#include "record/names.h"
#include "util/text.h"
#include "util/util.h"

/* A younger process is folded with the others of its name. */
#define LONG_LIVED_NS (10 * NSEC_PER_SEC)

/* What `report --by stall` shows by default. Shorter ones are only counted. */
#define MIN_KEPT_STALL_NS NSEC_PER_MSEC

#define KEPT_FLAGS (IDENTITY_KERNEL | IDENTITY_IDLE | IDENTITY_NESTED | IDENTITY_DOUBTS)

_Static_assert(IDENTITY_KERNEL == 2 && IDENTITY_IDLE == 4 && IDENTITY_NESTED == 8 &&
		       IDENTITY_MIXED == 16 && IDENTITY_ESTIMATED == 32,
	       "histories store these numbers");
_Static_assert(STALL_AFTER_HALT == 1 && STALL_PARTIAL == 2, "and these");
_Static_assert(TEXT_CLEAN_BYTES(CGROUP_PATH_BYTES - 1) <= SUBJECT_TEXT_BYTES, "any path fits");

struct converter {
	struct rowset *rows;
	const struct view *view;
	const struct view_origin *origin;
	struct namesakes *namesakes;
	struct map vmms; /* from a VMM's pid to its VM's identity, or NULL if it had several */
	struct measures host;
	int error;
};

struct vm_names {
	char name[TEXT_CLEAN_BYTES(VM_NAME_BYTES)];
	char id[TEXT_CLEAN_BYTES(VM_ID_BYTES)];
};

/* A subject, and room for its texts. */
struct draft {
	struct subject subject;
	struct vm_names vm, holder;
	char comm[TEXT_CLEAN_BYTES(PTWHO_COMM_BYTES)];
	char cgroup[SUBJECT_TEXT_BYTES];
};

#define CLEAN(to, text) text_clean(to, sizeof(to), text, strlen(text), false)

static void begin(const struct converter *converter, struct draft *draft, enum subject_kind kind,
		  const char *what)
{
	draft->subject = subject_of_kind(kind);
	draft->subject.host = converter->origin->host;
	draft->subject.what = what;
}

static void name_vm(struct converter *converter, struct vm_names *names, const struct identity *who)
{
	char id[VM_ID_BYTES];

	if (namesakes_id(converter->namesakes, who, id))
		converter->error = -ENOMEM;
	CLEAN(names->name, who->vm);
	CLEAN(names->id, id);
}

static void set_vm(struct converter *converter, struct draft *draft, const struct identity *who)
{
	name_vm(converter, &draft->vm, who);
	draft->subject.vm = draft->vm.name;
	draft->subject.vm_id = draft->vm.id;
}

static void set_cgroup(const struct converter *converter, struct draft *draft, uint32_t number)
{
	const char *path = view_cgroup_path(converter->view, number);

	if (path)
		draft->subject.cgroup = CLEAN(draft->cgroup, path);
}

static void set_process(const struct converter *converter, struct draft *draft,
			const struct identity *who)
{
	draft->subject.comm =
		CLEAN(draft->comm, *who->process_comm ? who->process_comm : who->comm);
	draft->subject.flags = who->flags & KEPT_FLAGS;
	draft->subject.named_by = who->named_by;
	set_cgroup(converter, draft, who->cgroup);
}

static const char *what_of(const struct identity *who)
{
	if (who->where == WHERE_GUEST)
		return WHAT_GUEST;
	if (who->where == WHERE_HOST)
		return who->flags & IDENTITY_IDLE ? WHAT_IDLE : WHAT_HOST;
	return WHAT_UNKNOWN;
}

static void add(struct converter *converter, const struct draft *draft,
		const struct measures *measures)
{
	static const struct measures none;

	if (memcmp(measures, &none, sizeof(none)) != 0 &&
	    rowset_add(converter->rows, &draft->subject, measures))
		converter->error = -ENOMEM;
}

static void add_time(struct converter *converter, const struct draft *draft, uint64_t time)
{
	add(converter, draft, &(struct measures){ .of[MEASURE_TIME] = time });
}

static void begin_cgroup(const struct converter *converter, struct draft *draft, uint32_t number)
{
	begin(converter, draft, SUBJECT_CGROUP, WHAT_HOST);
	set_cgroup(converter, draft, number);
}

static struct measures waits_of(const struct view_row *row)
{
	return (struct measures){ {
		[MEASURE_STEAL] = row->steal,
		[MEASURE_THROTTLED] = row->throttled,
		[MEASURE_EXITS] = row->exits,
		[MEASURE_STALLS] = view_row_stall_count(row),
		[MEASURE_STALL_TIME] = row->stall_time,
		[MEASURE_WORST_STALL] = row->worst_stall,
	} };
}

static void add_vm_or_vcpu(struct converter *converter, struct draft *draft,
			   const struct view_row *row)
{
	struct measures measures = waits_of(row);

	measures.of[MEASURE_TIME] = row->time;
	measures.of[MEASURE_HOST_TIME] = row->host_time;
	measures.of[MEASURE_VMM_TIME] = row->vmm_time;
	measures.of[MEASURE_SWITCHES] = row->switches;
	set_vm(converter, draft, &row->who);
	add(converter, draft, &measures);
}

/* @draft is that of the VM that waited. */
static void add_hold(struct converter *converter, struct draft *draft, const struct view_hold *hold)
{
	const struct identity *holder = &hold->holder;

	begin(converter, draft, SUBJECT_HOLDER, what_of(holder));
	draft->subject.vm = draft->vm.name;
	draft->subject.vm_id = draft->vm.id;
	if (hold->quota) {
		draft->subject.what = WHAT_QUOTA;
		set_cgroup(converter, draft, hold->quota);
	} else if (holder->vm_id) {
		name_vm(converter, &draft->holder, holder);
		draft->subject.holder_vm = draft->holder.name;
		draft->subject.holder_vm_id = draft->holder.id;
	} else if (holder->where == WHERE_HOST) {
		set_process(converter, draft, holder);
	}
	add_time(converter, draft, hold->time);
}

static void add_vm(struct converter *converter, const struct view_row *row)
{
	bool is_shared = map_find(&converter->vmms, &row->who.vm_pid);
	const struct identity **vm = map_get(&converter->vmms, &row->who.vm_pid);
	struct measures waits = waits_of(row);
	const struct view_hold *holds;
	struct draft draft;
	size_t count;

	if (vm)
		*vm = is_shared ? NULL : &row->who;
	else
		converter->error = -ENOMEM;
	measures_add(&converter->host, &waits);
	begin(converter, &draft, SUBJECT_VM, WHAT_GUEST);
	add_vm_or_vcpu(converter, &draft, row);
	holds = view_holds_of(converter->view, row, &count);
	for (size_t i = 0; i < count; i++)
		add_hold(converter, &draft, &holds[i]);
}

static void add_vcpu(struct converter *converter, const struct view_row *row)
{
	const struct measures of_cgroup = {
		{ [MEASURE_STEAL] = row->steal, [MEASURE_EXITS] = row->exits }
	};
	struct draft draft;

	begin(converter, &draft, SUBJECT_VCPU, WHAT_GUEST);
	draft.subject.vcpu = row->who.vcpu;
	set_cgroup(converter, &draft, row->who.host_cgroup);
	add_vm_or_vcpu(converter, &draft, row);

	begin_cgroup(converter, &draft, row->who.host_cgroup);
	add(converter, &draft, &of_cgroup);
}

static void add_process(struct converter *converter, const struct view_row *row)
{
	const struct identity *who = &row->who, **vm = NULL;
	struct draft draft;

	begin(converter, &draft, SUBJECT_PROCESS, what_of(who));
	set_process(converter, &draft, who);
	if (who->process_born + LONG_LIVED_NS <= converter->view->sums.end)
		draft.subject.pid = who->pid;
	if (who->where == WHERE_GUEST)
		set_vm(converter, &draft, who);
	else if (who->pid > 0)
		vm = map_find(&converter->vmms, &who->pid);
	if (vm && *vm)
		set_vm(converter, &draft, *vm);
	add(converter, &draft,
	    &(struct measures){
		    { [MEASURE_TIME] = row->time, [MEASURE_SWITCHES] = row->switches } });
}

static void add_cgroup(struct converter *converter, const struct view_cgroup *cgroup)
{
	struct draft draft;

	begin_cgroup(converter, &draft, cgroup->number);
	add(converter, &draft,
	    &(struct measures){ { [MEASURE_TIME] = cgroup->time,
				  [MEASURE_GUEST_TIME] = cgroup->guest_time,
				  [MEASURE_THROTTLED] = cgroup->throttled } });
}

/* A view has such time only once it has ended, all at once. In a history it is a lack of data. */
static bool is_unrecorded(unsigned int cause)
{
	return cause == PTWHO_GAP_OFFLINE || cause == PTWHO_GAP_NOT_RECORDING;
}

uint64_t view_recorded_time(const struct view *view)
{
	uint64_t time = view->sums.total;

	for (unsigned int cause = 0; cause < PTWHO_GAP_CAUSES; cause++)
		time -= is_unrecorded(cause) ? view->sums.lost[cause] : 0;
	return time;
}

/* With the rows for all of the host and for idle, each kind adds up to the host's time. */
static void add_host(struct converter *converter)
{
	const struct view *view = converter->view;
	uint64_t *host = converter->host.of;
	struct view_cpu cpus = {};
	struct draft draft;

	for (size_t i = 0; i < view->cpu_count; i++)
		view_cpu_add(&cpus, &view->cpus[i]);
	for (unsigned int cause = 0; cause < PTWHO_GAP_CAUSES; cause++) {
		if (is_unrecorded(cause))
			continue;
		host[MEASURE_UNATTRIBUTED] += view->sums.lost[cause];
		begin(converter, &draft, SUBJECT_LOSS, gap_cause_name(cause));
		add_time(converter, &draft, view->sums.lost[cause]);
	}
	host[MEASURE_TIME] = cpus.guest + cpus.host;
	host[MEASURE_GUEST_TIME] = cpus.guest;
	host[MEASURE_HOST_TIME] = cpus.host;
	host[MEASURE_IDLE_TIME] = cpus.idle;
	host[MEASURE_SWITCHES] = cpus.switches;
	begin(converter, &draft, SUBJECT_HOST, WHAT_HOST);
	add(converter, &draft, &converter->host);

	begin(converter, &draft, SUBJECT_VM, WHAT_HOST);
	add_time(converter, &draft, cpus.host + cpus.idle);
	begin(converter, &draft, SUBJECT_VCPU, WHAT_HOST);
	add_time(converter, &draft, cpus.host + cpus.idle);
	begin(converter, &draft, SUBJECT_CGROUP, WHAT_IDLE);
	add_time(converter, &draft, cpus.idle);
}

static void describe_party(struct converter *converter, struct draft *draft,
			   const struct identity *who)
{
	begin(converter, draft, SUBJECT_STALL, what_of(who));
	set_vm(converter, draft, who);
	set_process(converter, draft, who);
	draft->subject.vcpu = who->vcpu;
	draft->subject.pid = who->pid;
}

static void add_stall(struct converter *converter, const struct stall *stall)
{
	struct stall_row row = {
		.date = (int64_t)stall->start + converter->origin->date_offset,
		.start = (int64_t)stall->start - converter->origin->shift,
		.time = (int64_t)stall_length(stall),
		.steal = (int64_t)stall->steal,
		.throttled = (int64_t)stall->throttled,
		.blocked = (int64_t)stall->blocked,
		.host_time = (int64_t)stall->host_time,
		.held_time = (int64_t)stall->culprit.time,
		.cpu = stall->cpu,
		.vcpu_tid = stall->tid,
		.exit_reason = stall->exit_reason,
		.flags = stall->flags,
	};
	struct draft who, culprit;

	describe_party(converter, &who, &stall->who);
	if (stall_kind(stall) == STALL_THROTTLED) {
		begin(converter, &culprit, SUBJECT_STALL, WHAT_QUOTA);
		culprit.subject.cgroup = CLEAN(culprit.cgroup, stall->quota);
		row.held_time = row.throttled;
	} else if (stall->culprit.who.where == WHERE_UNKNOWN) {
		begin(converter, &culprit, SUBJECT_STALL, WHAT_UNKNOWN);
	} else {
		describe_party(converter, &culprit, &stall->culprit.who);
	}
	row.who = who.subject;
	row.culprit = culprit.subject;
	if (rowset_add_stall(converter->rows, &row))
		converter->error = -ENOMEM;
}

int history_rows_add(struct rowset *rows, const struct view *view, const struct view_origin *origin,
		     struct namesakes *namesakes)
{
	struct converter converter = { rows, view, origin, namesakes,
				       MAP_OF(int32_t, const struct identity *) };

	/* The VMs' rows come first. */
	for (const struct view_row *row = view->rows; row < view->rows + view->row_count; row++) {
		if (row->kind == VIEW_VM)
			add_vm(&converter, row);
		else if (row->kind == VIEW_VCPU)
			add_vcpu(&converter, row);
		else if (row->kind != VIEW_VMM_THREAD)
			add_process(&converter, row);
	}
	for (size_t i = 0; i < view->cgroup_count; i++)
		add_cgroup(&converter, &view->cgroups[i]);
	add_host(&converter);
	for (size_t i = 0; i < view->stall_count; i++) {
		if (stall_length(&view->stalls[i]) >= MIN_KEPT_STALL_NS)
			add_stall(&converter, &view->stalls[i]);
	}
	map_clear(&converter.vmms);
	return converter.error;
}
