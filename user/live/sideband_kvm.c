// SPDX-License-Identifier: MIT
/* The provider of vCPUs: bpf/kvm.bpf.c. While it is attached, kvm.ko cannot be unloaded. */
#include <errno.h>
#include <stdlib.h>

#include "live/samplers.h"
#include "live/sideband_provider.h"
#include "util/host.h"
#include "util/util.h"

#include "kvm.skel.h"

struct kvm_provider {
	struct kvm_bpf *bpf;
	struct vmm_command_copy command; /* the one last recalled */
};

static bool ready(void)
{
	return host_has_module("kvm_intel");
}

static void choose_programs(struct kvm_bpf *bpf, unsigned int topics, bool has_wakes)
{
	bool exits = topics & SIDEBAND_EXITS;

	bpf_program__set_autoload(bpf->progs.on_throttle, topics & SIDEBAND_QUOTAS);
	bpf_program__set_autoload(bpf->progs.on_unthrottle, topics & SIDEBAND_QUOTAS);
	bpf->rodata->wants_exits = exits;
	bpf_program__set_autoload(bpf->progs.on_vm_exit, exits);
	bpf_program__set_autoload(bpf->progs.on_vcpu_migrate, exits);
	bpf_program__set_autoload(bpf->progs.on_vcpu_wakeup, exits && !has_wakes);
}

static void choose_samples(struct kvm_bpf *bpf, bool samples)
{
	bpf->rodata->wants_samples = samples;
	bpf_program__set_autoload(bpf->progs.survey_vcpu, samples);
	bpf_program__set_autoattach(bpf->progs.survey_vcpu, false);
	bpf_map__set_max_entries(bpf->maps.samplers, samples ? MAX_SAMPLED_VCPUS : 1);
}

static int attach_topics(struct sideband *sideband, unsigned int topics, void **ret_state)
{
	struct kvm_bpf *bpf = kvm_bpf__open();
	struct kvm_provider *provider;
	int err;

	if (!bpf)
		return -errno;
	choose_programs(bpf, topics, sideband_topics(sideband) & SIDEBAND_WAKES);
	choose_samples(bpf, topics & SIDEBAND_SAMPLES);
	bpf->bss->layout = *sideband_layout(sideband);
	bpf->bss->next_vm_id = host_now();
	err = sideband_load(sideband, bpf->skeleton);
	if (!err)
		err = kvm_bpf__attach(bpf);
	provider = err ? NULL : calloc(1, sizeof(*provider));
	if (!provider) {
		kvm_bpf__destroy(bpf);
		return err ?: -ENOMEM;
	}
	sideband_add_topics(sideband, topics & SIDEBAND_QUOTAS);
	provider->bpf = bpf;
	*ret_state = provider;
	return 0;
}

static int attach(struct sideband *sideband, unsigned int topics, void **ret_state)
{
	if (!host_has_btf("kvm_intel"))
		return -ENODATA;
	/* A kernel may lack quotas, or have inlined the functions that we hook for them. */
	if (topics & SIDEBAND_EXITS && sideband_topics(sideband) & SIDEBAND_CGROUPS &&
	    !host_cgroups().has_v1_cpu &&
	    !attach_topics(sideband, topics | SIDEBAND_QUOTAS, ret_state))
		return 0;
	return attach_topics(sideband, topics, ret_state);
}

static int dump(struct sideband *sideband, void *state, struct record_sink *sink)
{
	const struct kvm_provider *provider = state;

	return sideband_iterate(provider->bpf->links.dump_vcpus, sink);
}

static bool look_up_command(struct kvm_provider *provider, uint64_t vm_id,
			    struct vmm_command_copy *ret)
{
	uint32_t index = vm_id % VMM_COMMANDS;

	return !bpf_map__lookup_elem(provider->bpf->maps.vmm_commands, &index, sizeof(index), ret,
				     sizeof(*ret), 0) &&
	       ret->vm_id == vm_id;
}

static struct vmm_command recall_command(void *state, uint64_t vm_id)
{
	struct kvm_provider *provider = state;
	struct vmm_command_copy *copy = &provider->command, again;

	/* The second look shows that no newer VM took the entry during the first. */
	if (!look_up_command(provider, vm_id, copy) || !look_up_command(provider, vm_id, &again))
		return (struct vmm_command){};
	return (struct vmm_command){ copy->arguments, min_u64(copy->size, VMM_COMMAND_BYTES),
				     copy->size <= VMM_COMMAND_BYTES };
}

struct kvm_bpf *sideband_kvm_object(const struct sideband *sideband)
{
	const struct kvm_provider *provider = sideband_state(sideband, &sideband_kvm_provider);

	return provider ? provider->bpf : NULL;
}

static void detach(void *state)
{
	struct kvm_provider *provider = state;

	kvm_bpf__destroy(provider->bpf);
	free(provider);
}

const struct sideband_provider sideband_kvm_provider = {
	.name = "kvm_intel",
	.topics = SIDEBAND_VCPUS | SIDEBAND_EXITS | SIDEBAND_SAMPLES,
	.ready = ready,
	.attach = attach,
	.dump = dump,
	.recall_command = recall_command,
	.detach = detach,
};
