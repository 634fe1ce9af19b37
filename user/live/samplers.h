/* SPDX-License-Identifier: MIT */
/* User space's end of bpf/kvm_samples.h and bpf/kvm_survey.h. */
#ifndef LIVE_SAMPLERS_H
#define LIVE_SAMPLERS_H

#include "introspect/protocol.h"
#include "live/bpf/sampler.h"
#include "live/sideband.h"

/* The KVM provider's BPF object, or NULL while that is not attached. In sideband_kvm.c. */
struct kvm_bpf *sideband_kvm_object(const struct sideband *sideband);

/* Zero-initialise it, and set .sideband. */
struct samplers {
	struct sideband *const *sideband;
	struct kvm_bpf *bpf;
	struct sampler *all; /* mapped at the first claim */
	unsigned int next;
};

void samplers_done(struct samplers *samplers);

/* NULL if none is free. */
struct sampler *sampler_claim(struct samplers *samplers, uint64_t vm_id, uint32_t vcpu_id,
			      unsigned int number);
void sampler_release(struct sampler *sampler);

/* Its .is_found is false if the vCPU is gone. */
struct vcpu_survey sampler_survey(const struct samplers *samplers, const struct sampler *sampler);
/*
 * The largest slots of the VM whose VMM is @pid. Returns their generation. If devices cannot be
 * told from memory, it gives no slots, and a generation that KVM never has.
 */
uint64_t sampler_survey_slots(const struct samplers *samplers, const struct sampler *sampler,
			      int32_t pid, struct guest_slots *ret);

/* Starts or goes on sampling, unless the plan does not fit the machine. The plan is not trusted. */
void sampler_arm(struct sampler *sampler, const struct guest_machine *machine, uint64_t generation,
		 const struct sampling_plan *plan);
void sampler_disarm(struct sampler *sampler);

/* Returns how many samples it gave. */
size_t sampler_take(struct sampler *sampler, struct guest_sample *to, size_t room);

#endif /* LIVE_SAMPLERS_H */
