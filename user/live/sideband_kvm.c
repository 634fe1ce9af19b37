// SPDX-License-Identifier: MIT
/* The provider of vCPUs: bpf/kvm.bpf.c. While it is attached, kvm.ko cannot be unloaded. */
#include <errno.h>

#include "live/sideband_provider.h"
#include "util/host.h"

#include "kvm.skel.h"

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

static int attach_topics(struct sideband *sideband, unsigned int topics, void **ret_state)
{
	struct kvm_bpf *bpf = kvm_bpf__open();
	int err;

	if (!bpf)
		return -errno;
	choose_programs(bpf, topics, sideband_topics(sideband) & SIDEBAND_WAKES);
	bpf->bss->layout = *sideband_layout(sideband);
	bpf->bss->next_vm_id = host_now();
	err = sideband_load(sideband, bpf->skeleton);
	if (!err)
		err = kvm_bpf__attach(bpf);
	if (err) {
		kvm_bpf__destroy(bpf);
		return err;
	}
	sideband_add_topics(sideband, topics & SIDEBAND_QUOTAS);
	*ret_state = bpf;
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
	const struct kvm_bpf *bpf = state;

	return sideband_iterate(bpf->links.dump_vcpus, sink);
}

static void detach(void *state)
{
	kvm_bpf__destroy(state);
}

const struct sideband_provider sideband_kvm_provider = {
	.name = "kvm_intel",
	.topics = SIDEBAND_VCPUS | SIDEBAND_EXITS,
	.ready = ready,
	.attach = attach,
	.dump = dump,
	.detach = detach,
};
