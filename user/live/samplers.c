// SPDX-License-Identifier: MIT
#include "live/samplers.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include <bpf/bpf.h>

#include "introspect/btf_layout.h"
#include "introspect/devices.h"
#include "live/bpf/shared.h"
#include "util/util.h"

#include "kvm.skel.h"

#define ALL_BYTES (MAX_SAMPLED_VCPUS * sizeof(struct sampler))

/* KVM marks a change in progress with the top bit, and never gets this far. */
#define NO_GENERATION UINT64_MAX

_Static_assert(sizeof(struct sampler) % 8 == 0, "an array map pads its values to 8 bytes");

void samplers_done(struct samplers *samplers)
{
	if (samplers->all)
		munmap(samplers->all, ALL_BYTES);
}

static bool map_all(struct samplers *samplers)
{
	void *all;

	samplers->bpf = sideband_kvm_object(*samplers->sideband);
	if (!samplers->bpf)
		return false;
	all = mmap(NULL, ALL_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED,
		   bpf_map__fd(samplers->bpf->maps.samplers), 0);
	samplers->all = all == MAP_FAILED ? NULL : all;
	return samplers->all;
}

struct sampler *sampler_claim(struct samplers *samplers, uint64_t vm_id, uint32_t vcpu_id,
			      unsigned int number)
{
	if (!samplers->all && !map_all(samplers))
		return NULL;
	/* One is reused as late as possible, since a hook may still be working with it. */
	for (size_t i = 0; i < MAX_SAMPLED_VCPUS; i++) {
		struct sampler *sampler = &samplers->all[samplers->next++ % MAX_SAMPLED_VCPUS];

		if (sampler->vm_id)
			continue;
		sampler->vcpu = 0;
		sampler->vcpu_id = vcpu_id;
		sampler->number = number;
		sampler->vm_id = vm_id;
		return sampler;
	}
	return NULL;
}

void sampler_release(struct sampler *sampler)
{
	sampler_disarm(sampler);
	sampler->vm_id = 0;
}

static struct vcpu_survey run_survey(const struct samplers *samplers, const struct sampler *sampler,
				     bool with_slots)
{
	struct bpf_test_run_opts run = { .sz = sizeof(run) };
	struct kvm_bpf *bpf = samplers->bpf;

	bpf->bss->survey = (struct vcpu_survey){ sampler - samplers->all, with_slots };
	(void)bpf_prog_test_run_opts(bpf_program__fd(bpf->progs.survey_vcpu), &run);
	return bpf->bss->survey;
}

struct vcpu_survey sampler_survey(const struct samplers *samplers, const struct sampler *sampler)
{
	return run_survey(samplers, sampler, false);
}

static bool drop_devices(int32_t pid, struct guest_slot *slots, size_t count)
{
	char path[32];
	bool is_done;
	FILE *maps;

	snprintf(path, sizeof(path), "/proc/%d/maps", pid);
	maps = fopen(path, "re");
	if (!maps)
		return false;
	is_done = drop_device_slots(maps, slots, count);
	fclose(maps);
	return is_done;
}

static int largest_first(const void *left, const void *right)
{
	const struct guest_slot *a = left, *b = right;

	return (a->bytes < b->bytes) - (a->bytes > b->bytes);
}

uint64_t sampler_survey_slots(const struct samplers *samplers, const struct sampler *sampler,
			      int32_t pid, struct guest_slots *ret)
{
	struct vcpu_survey survey = run_survey(samplers, sampler, true);
	struct guest_slot *slots = samplers->bpf->bss->surveyed_slots;

	*ret = (struct guest_slots){};
	if (!drop_devices(pid, slots, survey.slot_count))
		return NO_GENERATION;
	qsort(slots, survey.slot_count, sizeof(*slots), largest_first);
	memcpy(ret->slots, slots, min_u64(survey.slot_count, MAX_GUEST_SLOTS) * sizeof(*slots));
	return survey.generation;
}

/* 0 unless a word at @physical is in the guest's memory. */
static uint64_t host_address(const struct guest_slots *slots, uint64_t physical)
{
	const struct guest_slot *slot = guest_slot_of(slots, physical, sizeof(uint64_t));

	return slot && physical ? slot->host_address + (physical - slot->start) : 0;
}

void sampler_arm(struct sampler *sampler, const struct guest_machine *machine, uint64_t generation,
		 const struct sampling_plan *plan)
{
	const struct guest_layout *layout = &plan->layout;
	uint64_t current = host_address(&machine->slots, plan->currents[sampler->number]);
	uint64_t counter =
		host_address(&machine->slots, guest_physical(layout, layout->last_mm_id));

	if (!current || !counter || !layout_is_bounded(layout) ||
	    (sampler->armed && sampler->generation == generation))
		return;
	__atomic_store_n(&sampler->generation, NO_GENERATION, __ATOMIC_SEQ_CST);
	sampler->slots = machine->slots;
	sampler->current = current;
	sampler->last_mm_id = counter;
	if (!sampler->armed) {
		sampler->layout = *layout;
		sampler->anchor = machine->anchors[sampler->number];
		sampler->was_reset = false;
		sampler->last_exit = sampler->last_sent = 0;
		sampler->tail = sampler->head;
	}
	__atomic_store_n(&sampler->armed, true, __ATOMIC_RELEASE);
	__atomic_store_n(&sampler->generation, generation, __ATOMIC_RELEASE);
}

void sampler_disarm(struct sampler *sampler)
{
	__atomic_store_n(&sampler->armed, false, __ATOMIC_RELEASE);
}

size_t sampler_take(struct sampler *sampler, struct guest_sample *to, size_t room)
{
	uint64_t tail = sampler->tail;
	size_t count = min_u64(__atomic_load_n(&sampler->head, __ATOMIC_ACQUIRE) - tail, room);

	if (!sampler->armed)
		return 0;
	for (size_t i = 0; i < count; i++)
		to[i] = sampler->queue[(tail + i) % SAMPLER_QUEUE];
	__atomic_store_n(&sampler->tail, tail + count, __ATOMIC_RELEASE);
	return count;
}
