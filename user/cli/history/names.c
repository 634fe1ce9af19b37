// SPDX-License-Identifier: MIT
#include "cli/history/names.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "util/cgroup_label.h"

#define UUID_LENGTH 36

/* The nil UUID is what QEMU has if it is given none. */
bool is_uuid(const char *id)
{
	return strspn(id, "0123456789abcdefABCDEF-") == UUID_LENGTH && !id[UUID_LENGTH] &&
	       id[strspn(id, "0-")];
}

static void note_vm(struct answer *answer, const char *name, const char *id)
{
	const char **known = *name ? map_find(&answer->vm_ids, &name) : NULL;

	if (known && *known != id)
		*known = NULL;
	else if (*name && !known)
		*(const char **)cli_need(map_get(&answer->vm_ids, &name)) = id;
}

void adopt_names(struct answer *answer, struct subject *subject)
{
	if (text_pool_adopt(&answer->texts, subject))
		cli_need(NULL);
	note_vm(answer, subject->vm, subject->vm_id);
	note_vm(answer, subject->holder_vm, subject->holder_vm_id);
}

static void unescape(char *to, size_t size, const char *text)
{
	const char *end = to + size - 1;

	for (; *text && to < end; to++) {
		bool is_escape = text[0] == '\\' && text[1] == 'x' && text[2] >= '8' &&
				 isxdigit((unsigned char)text[2]) &&
				 isxdigit((unsigned char)text[3]);

		*to = is_escape ? (char)strtol((char[]){ text[2], text[3], '\0' }, NULL, 16) :
				  *text;
		text += is_escape ? 4 : 1;
	}
	*to = '\0';
}

/*
 * Undoes text_clean(), whose result may not fit the field that the name came from. A name that only
 * looks escaped stays as it is, or it could pass for another.
 */
static void copy_name(char *to, size_t size, const char *text)
{
	char again[SUBJECT_TEXT_BYTES];

	unescape(to, size, text);
	if (strcmp(text_clean(again, sizeof(again), to, strlen(to), false), text) != 0)
		text_copy(to, size, text, strlen(text));
}

static enum where where_of(const struct subject *subject)
{
	if (subject->kind == SUBJECT_HOLDER || !strcmp(subject->what, WHAT_GUEST))
		return WHERE_GUEST;
	if (!strcmp(subject->what, WHAT_OTHERS))
		return *subject->vm ? WHERE_GUEST : WHERE_HOST;
	if (!strcmp(subject->what, WHAT_HOST) || !strcmp(subject->what, WHAT_IDLE))
		return WHERE_HOST;
	return WHERE_UNKNOWN;
}

struct identity identity_of_subject(const struct subject *subject)
{
	struct identity who = NOBODY;

	who.where = where_of(subject);
	who.vm_id = *subject->vm != '\0';
	who.vcpu = subject->vcpu;
	copy_name(who.vm, sizeof(who.vm), subject->vm);
	copy_name(who.vm_uuid, sizeof(who.vm_uuid), subject->vm_id);
	if (subject->kind == SUBJECT_HOLDER)
		return who;
	who.flags = subject->flags;
	who.named_by = subject->named_by;
	who.pid = subject->pid;
	copy_name(who.comm, sizeof(who.comm), subject->comm);
	return who;
}

struct identity identity_for_people(const struct answer *answer, const struct subject *subject)
{
	const char *const *id = map_find(&answer->vm_ids, &subject->vm);
	struct identity who = identity_of_subject(subject);

	/* Ids that a platform counts up differ at their ends. */
	if (id && !*id && *subject->vm_id) {
		size_t length = strlen(subject->vm_id);

		snprintf(who.vm, sizeof(who.vm), "%.53s[%s]", subject->vm,
			 subject->vm_id + (length > 8 ? length - 8 : 0));
	}
	return who;
}

static struct label label_of(const char *text)
{
	struct label out;

	snprintf(out.text, sizeof(out.text), "%s", text);
	return out;
}

static struct label label_named_process(const struct subject *subject, const struct identity *who)
{
	struct label name = label_of(*who->comm ? who->comm : "unnamed"), out;
	const char *doubts = "";

	if (!strcmp(subject->what, WHAT_OTHERS))
		name = label_of("other processes");
	else if (who->flags & IDENTITY_IDLE)
		name = label_of("idle");
	else if (who->pid != NO_ID)
		name = label_process(who);
	if (who->flags & IDENTITY_DOUBTS)
		doubts = who->flags & IDENTITY_MIXED ? " +" MIXED_WITH : " (estimated)";
	if (!*who->vm)
		return name;
	snprintf(out.text, sizeof(out.text), "%.64s %s %s%s", name.text,
		 who->where == WHERE_GUEST ? "in" : "for", who->vm, doubts);
	return out;
}

struct label label_line(const struct answer *answer, const struct line *line)
{
	const struct subject *subject = &line->who;
	struct identity who = identity_for_people(answer, subject);

	switch (subject->kind) {
	case SUBJECT_HOST:
		return label_of(subject->host);
	case SUBJECT_PROCESS:
		return label_named_process(subject, &who);
	case SUBJECT_CGROUP:
		if (*subject->cgroup)
			return label_of(cgroup_label(subject->cgroup).text);
		return label_of(strcmp(subject->what, WHAT_HOST) != 0 ? subject->what : "unknown");
	default:
		if (!*who.vm)
			return label_of(who.where == WHERE_HOST ? "host" : "unnamed guests");
		return who.vcpu == NO_ID ? label_of(who.vm) : label_vcpu_of_vm(&who);
	}
}

struct label label_line_holder(const struct answer *answer, const struct line *line)
{
	struct subject holder = line->who;
	struct identity who;

	holder.kind = SUBJECT_PROCESS;
	holder.vm = holder.holder_vm;
	holder.vm_id = holder.holder_vm_id;
	who = identity_for_people(answer, &holder);
	if (!strcmp(holder.what, WHAT_QUOTA))
		return label_quota(holder.cgroup);
	if (*holder.vm)
		return label_holder(&who);
	if (!strcmp(holder.what, WHAT_HOST))
		return label_named_process(&holder, &who);
	return label_of(holder.what);
}

bool measure_is_time(enum measure measure)
{
	return measure != MEASURE_SWITCHES && measure != MEASURE_EXITS && measure != MEASURE_STALLS;
}

struct short_text format_measure(enum measure measure, uint64_t value)
{
	struct short_text out;

	if (measure_is_time(measure))
		return format_period(value);
	snprintf(out.text, sizeof(out.text), "%" PRIu64, value);
	return out;
}

struct short_text format_change(uint64_t before, uint64_t now)
{
	struct short_text out = { "new" };

	if (before || !now)
		snprintf(out.text, sizeof(out.text), "%+.1f%%",
			 before ? 100 * ((double)now - (double)before) / (double)before : 0);
	return out;
}
