// SPDX-License-Identifier: MIT
#include <stdio.h>

#include "attrib/selection.h"
#include "cli/common/cli.h"
#include "cli/common/vm_roster.h"
#include "guest/vmm.h"
#include "util/text.h"
#include "util/util.h"

#define MAX_LISTED 20

static int note_vm(struct vm_roster *roster, const struct ptwho_record *record, const void *payload)
{
	struct identity *who;
	struct ptwho_vm vm;

	record_read(&vm, sizeof(vm), record, payload);
	who = map_get(&roster->vms, &vm.vm_id);
	if (!who)
		return -ENOMEM;
	who->vm_pid = vm.vm_pid;
	if (*vm.name)
		text_copy(who->vm, sizeof(who->vm), vm.name, sizeof(vm.name));
	text_copy(who->vm_uuid, sizeof(who->vm_uuid), vm.uuid, sizeof(vm.uuid));
	return 0;
}

static int note_vcpu(struct vm_roster *roster, const struct ptwho_record *record,
		     const void *payload)
{
	static const struct ptwho_vm unnamed;
	struct ptwho_vcpu vcpu;
	struct identity *who;

	record_read(&vcpu, sizeof(vcpu), record, payload);
	who = map_get(&roster->vms, &vcpu.vm_id);
	if (!who)
		return -ENOMEM;
	who->vm_pid = vcpu.vm_pid;
	if (!*who->vm)
		vmm_label(who->vm, unnamed.name, &vcpu);
	return 0;
}

static int put(struct record_sink *sink, const struct ptwho_record *record, const void *payload)
{
	struct vm_roster *roster = container_of(sink, struct vm_roster, sink);
	int err = 0;

	if (record->type == PTWHO_RECORD_VM)
		err = note_vm(roster, record, payload);
	else if (record->type == PTWHO_RECORD_VCPU)
		err = note_vcpu(roster, record, payload);
	return err ?: record_put(roster->next, record, payload);
}

void vm_roster_init(struct vm_roster *roster, struct record_sink *next)
{
	*roster =
		(struct vm_roster){ { put, next->ahead }, next, MAP_OF(uint64_t, struct identity) };
}

void vm_roster_done(struct vm_roster *roster)
{
	map_clear(&roster->vms);
}

/* The first name in the alphabet that comes after @name, or NULL. */
static const char *next_name(const struct vm_roster *roster, const char *name)
{
	const struct identity *who;
	const char *next = NULL;

	map_for_each(&roster->vms, who) {
		if (strcmp(who->vm, name) > 0 && (!next || strcmp(who->vm, next) < 0))
			next = who->vm;
	}
	return next;
}

char *vm_roster_describe(const struct vm_roster *roster)
{
	const char *name = next_name(roster, "");
	char *text;
	size_t size;
	FILE *out = cli_need(open_memstream(&text, &size));

	fputs(name ? "the VMs are " : "no VM was recorded", out);
	for (int i = 0; name && i < MAX_LISTED; i++, name = next_name(roster, name))
		fprintf(out, "%s%s", i ? ", " : "", name);
	if (name)
		fputs(" and more, which 'ptwho report --by vm' lists", out);
	return cli_need(fclose(out) ? NULL : text);
}

void vm_roster_check(const struct vm_roster *roster, const char *option, const char *name)
{
	const struct name_list names = { { name }, 1 };
	const struct identity *who;
	char *known;

	map_for_each(&roster->vms, who) {
		if (selection_has_vm(&names, who))
			return;
	}
	known = vm_roster_describe(roster);
	cli_warning("'%s' in --%s matches no VM; %s", name, option, known);
	free(known);
}
