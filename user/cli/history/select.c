// SPDX-License-Identifier: MIT
#include "cli/history/select.h"

#include <fnmatch.h>
#include <string.h>

#include "cli/history/names.h"
#include "util/util.h"

enum link_kind {
	VCPU_IN_CGROUP,	     /* any */
	VM_IN_CHOSEN_CGROUP, /* one that --cgroup names */
	VM_OF_MATCH,	     /* the rest are where a process that matches has run */
	CGROUP_OF_MATCH,
	HOST_OF_MATCH,
};

/* The keys of an answer's .matches. The texts are pooled. */
struct link {
	const char *host, *vm, *vm_id, *cgroup;
	uint64_t kind;
};

struct link_reader {
	struct history_reader reader;
	struct answer *answer;
};

static struct link link_of(enum link_kind kind, const struct subject *subject)
{
	struct link link = { subject->host, .kind = kind };

	if (kind != CGROUP_OF_MATCH && kind != HOST_OF_MATCH) {
		link.vm = subject->vm;
		link.vm_id = subject->vm_id;
	}
	if (kind == VCPU_IN_CGROUP || kind == CGROUP_OF_MATCH)
		link.cgroup = subject->cgroup;
	return link;
}

static void add_link(struct answer *answer, enum link_kind kind, const struct subject *subject)
{
	struct link link = link_of(kind, subject);

	cli_need(map_get(&answer->matches, &link));
}

static bool has_link(const struct answer *answer, enum link_kind kind,
		     const struct subject *subject)
{
	struct link link = link_of(kind, subject);

	return map_find(&answer->matches, &link);
}

bool select_has_host(const struct question *question, const char *host)
{
	const struct name_list *hosts = &question->hosts;

	for (unsigned int i = 0; i < hosts->count; i++) {
		if (!strcmp(hosts->names[i], host) || !fnmatch(hosts->names[i], host, 0))
			return true;
	}
	return !hosts->count;
}

/* The rules are those of selection_has_identity(). */
static bool has_process(const struct answer *answer, const struct subject *subject)
{
	const struct selection *selection = &answer->question->selection;
	struct identity who = identity_of_subject(subject);
	bool in_own = selection_has_cgroup(&selection->cgroups, subject->cgroup);

	if (!selection_has_identity(selection, &who))
		return false;
	if (!selection->cgroups.count || who.where != WHERE_GUEST)
		return in_own;
	return (in_own && selection->vms.count) || has_link(answer, VM_IN_CHOSEN_CGROUP, subject);
}

static bool names_processes(const struct selection *selection)
{
	return selection->comms.count || selection->pids.count;
}

static bool has_vm(const struct answer *answer, const struct subject *subject)
{
	const struct selection *selection = &answer->question->selection;
	struct identity who = identity_of_subject(subject);

	if (!*subject->vm || !selection_has_vm(&selection->vms, &who))
		return false;
	if (names_processes(selection) || selection->cgroups.count)
		return has_link(answer, VM_OF_MATCH, subject) ||
		       (!names_processes(selection) &&
			has_link(answer, VM_IN_CHOSEN_CGROUP, subject));
	return true;
}

bool select_has(const struct answer *answer, const struct subject *subject)
{
	const struct selection *selection = &answer->question->selection;

	if (!selection_names_someone(selection))
		return true;
	switch (subject->kind) {
	case SUBJECT_HOST:
		return has_link(answer, HOST_OF_MATCH, subject);
	case SUBJECT_PROCESS:
	case SUBJECT_STALL:
		return has_process(answer, subject);
	case SUBJECT_CGROUP:
		if (!selection_has_cgroup(&selection->cgroups, subject->cgroup))
			return false;
		return (!selection->vms.count && !names_processes(selection)) ||
		       has_link(answer, CGROUP_OF_MATCH, subject);
	default:
		return has_vm(answer, subject);
	}
}

static int link_row(struct history_reader *reader, const struct subject *lent, int64_t date,
		    const struct measures *measures)
{
	struct answer *answer = container_of(reader, struct link_reader, reader)->answer;
	struct subject subject = *lent;

	adopt_names(answer, &subject);
	if (subject.kind == SUBJECT_VCPU && *subject.cgroup) {
		add_link(answer, VCPU_IN_CGROUP, &subject);
		if (selection_has_cgroup(&answer->question->selection.cgroups, subject.cgroup))
			add_link(answer, VM_IN_CHOSEN_CGROUP, &subject);
	} else if (subject.kind == SUBJECT_PROCESS && has_process(answer, &subject)) {
		add_link(answer, VM_OF_MATCH, &subject);
		add_link(answer, HOST_OF_MATCH, &subject);
		if (!strcmp(subject.what, WHAT_HOST))
			add_link(answer, CGROUP_OF_MATCH, &subject);
	}
	return 0;
}

/* A guest's time is in the cgroups of its vCPUs. */
static void link_cgroups_of_vms(struct answer *answer)
{
	void *entry;

	map_for_each(&answer->matches, entry) {
		const struct link *link = map_key(&answer->matches, entry);
		struct subject vcpu = { .host = link->host,
					.vm = link->vm,
					.vm_id = link->vm_id,
					.cgroup = link->cgroup };

		if (link->kind == VCPU_IN_CGROUP && has_link(answer, VM_OF_MATCH, &vcpu))
			add_link(answer, CGROUP_OF_MATCH, &vcpu);
	}
}

int select_find_links(struct answer *answer, struct history_source *source)
{
	const struct selection *selection = &answer->question->selection;
	struct link_reader links = { { .row = link_row, .ignores_steps = true }, answer };
	enum subject_kind kind = answer->question->kind;
	bool is_place = kind == SUBJECT_HOST || kind == SUBJECT_CGROUP;
	bool is_process = kind == SUBJECT_PROCESS || kind == SUBJECT_STALL;
	int err = 0;

	answer->matches.key_size = sizeof(struct link);
	if (!selection_names_someone(selection))
		return 0;
	if (selection->cgroups.count || kind == SUBJECT_CGROUP)
		err = source->read(source, SUBJECT_VCPU, &links.reader);
	if (!err && !is_process &&
	    (is_place || names_processes(selection) || selection->cgroups.count))
		err = source->read(source, SUBJECT_PROCESS, &links.reader);
	link_cgroups_of_vms(answer);
	return err;
}
