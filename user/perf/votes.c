// SPDX-License-Identifier: MIT
#include <stdlib.h>

#include "perf/votes.h"
#include "util/util.h"

struct candidate {
	uint64_t vmcs;
	struct votes *votes;
	bool is_first;	      /* no thread had this VMCS before */
	uint64_t first_entry; /* into the VMCS, or UINT64_MAX if that was from another process */
};

static int compare_by_vmcs(const void *left, const void *right)
{
	const struct candidate *a = left, *b = right;

	if (a->vmcs != b->vmcs)
		return a->vmcs < b->vmcs ? -1 : 1;
	return a->votes->first < b->votes->first ? -1 : a->votes->first > b->votes->first;
}

static int compare_by_thread(const void *left, const void *right)
{
	struct perf_ids a = ((const struct candidate *)left)->votes->ids;
	struct perf_ids b = ((const struct candidate *)right)->votes->ids;

	if (a.pid != b.pid)
		return a.pid < b.pid ? -1 : 1;
	return a.tid < b.tid ? -1 : a.tid > b.tid;
}

/*
 * Sets .beaten on the threads that wrongly seem to own a VMCS. A VMCS page may be reused by one
 * vCPU after another, but if two threads overlap in time, only the one with more votes is right.
 *
 * With @coarse times (no CYC or MTC), VM entries also seem to fall in the runs of neighbouring
 * threads. That is not worth telling from a reuse of the page, so only one thread wins each VMCS.
 */
static void resolve_vmcs_conflicts(struct candidate *list, size_t count, bool coarse)
{
	struct candidate *leader = list;

	qsort(list, count, sizeof(*list), compare_by_vmcs);
	leader->is_first = true;
	for (struct candidate *next = list + 1; next < list + count; next++) {
		if (next->vmcs == leader->vmcs &&
		    (coarse || next->votes->first <= leader->votes->last)) {
			next->votes->beaten = next->votes->weight <= leader->votes->weight;
			if (next->votes->beaten)
				continue;
			leader->votes->beaten = true;
			next->is_first = leader->is_first;
		}
		next->is_first |= next->vmcs != leader->vmcs;
		leader = next;
	}
}

static int publish_vcpus(struct recording *recording, struct candidate *list, size_t count)
{
	struct note note = { .kind = NOTE_VCPU, .cpu = PTWHO_NO_CPU };
	int err = 0;

	qsort(list, count, sizeof(*list), compare_by_thread);
	for (size_t i = 0; i < count && !err; i++) {
		const struct votes *votes = list[i].votes;

		if (votes->beaten)
			continue;
		/* Number the vCPUs by tid, since a VMM starts their threads in order. */
		note.rank = votes->ids.pid == note.ids.pid ?
				    note.rank + (votes->ids.tid != note.ids.tid) :
				    0;
		note.time = votes->first;
		/* Its first entry may have been too short for a vote, or before the switch records.
		 */
		if (list[i].is_first && list[i].first_entry != UINT64_MAX)
			note.time =
				votes->predates_trace ? 1 : min_u64(note.time, list[i].first_entry);
		note.ids = votes->ids;
		note.vmcs = list[i].vmcs;
		recording->host.flags |= PTWHO_HOST_KVM;
		err = perf_add_note(recording, &note);
	}
	return err;
}

/*
 * Where times are off, a guest seems to run in a neighbour's turn. But the trace shows, whatever
 * the times, from which CR3 it was entered, and that must be the thread's own.
 */
static bool is_of_vmm(const struct recording *recording, const struct votes *votes,
		      uint64_t vmm_cr3)
{
	const struct space *space = map_find(&recording->spaces, &votes->space_id);
	uint64_t ignored = recording->host.flags & PTWHO_HOST_PTI ? PTI_USER_HALF : 0;

	return !space || !vmm_cr3 || (vmm_cr3 & ~ignored) == space->cr3;
}

int perf_elect_vcpus(struct recording *recording, struct map *vmcs_votes)
{
	struct candidate *list = calloc(map_count(vmcs_votes) + 1, sizeof(*list));
	struct votes *votes;
	size_t count = 0;
	int err;

	if (!list)
		return -ENOMEM;
	map_for_each(vmcs_votes, votes) {
		const struct ballot *ballot = map_key(vmcs_votes, votes);
		const struct votes *entry =
			map_find(vmcs_votes, &(struct ballot){ FIRST_ENTRY, ballot->address });

		if (votes == entry || !is_of_vmm(recording, votes, votes->vmm_cr3))
			continue;
		list[count] =
			(struct candidate){ ballot->address, votes, .first_entry = votes->first };
		if (entry)
			list[count].first_entry = is_of_vmm(recording, votes, entry->vmm_cr3) ?
							  entry->first :
							  UINT64_MAX;
		count++;
	}
	resolve_vmcs_conflicts(list, count,
			       !(recording->setup.rtit_ctl & (RTIT_CYC_EN | RTIT_MTC_EN)));
	err = publish_vcpus(recording, list, count);
	free(list);
	return err;
}
