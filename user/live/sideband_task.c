// SPDX-License-Identifier: MIT
/* The provider of scheduling attributes and of stacks: bpf/task.bpf.c. */
#include <errno.h>

#include "live/sideband_provider.h"

#include "task.skel.h"

static void choose_programs(struct task_bpf *bpf, bool attributes, bool stacks)
{
	bpf_program__set_autoload(bpf->progs.check_attributes, attributes);
	bpf_program__set_autoload(bpf->progs.dump_attributes, attributes);
	bpf_program__set_autoload(bpf->progs.on_idle, attributes);
	bpf_program__set_autoload(bpf->progs.stack_of_fork, stacks);
	bpf_program__set_autoload(bpf->progs.stack_of_exec, stacks);
	bpf_program__set_autoload(bpf->progs.stack_of_exit, stacks);
	bpf_program__set_autoload(bpf->progs.stack_of_switch, stacks);
	/* The wakes of all threads are recorded along with their attributes. */
	bpf_program__set_autoload(bpf->progs.stack_of_wake, stacks && attributes);
}

static int attach(struct sideband *sideband, unsigned int topics, void **ret_state)
{
	struct task_bpf *bpf = task_bpf__open();
	int err;

	if (!bpf)
		return -errno;
	choose_programs(bpf, topics & SIDEBAND_ATTRIBUTES, topics & SIDEBAND_STACKS);
	err = sideband_load(sideband, bpf->skeleton);
	if (!err)
		err = task_bpf__attach(bpf);
	if (err) {
		task_bpf__destroy(bpf);
		return err;
	}
	*ret_state = bpf;
	return 0;
}

static int dump(struct sideband *sideband, void *state, struct record_sink *sink)
{
	const struct task_bpf *bpf = state;

	return bpf->links.dump_attributes ? sideband_iterate(bpf->links.dump_attributes, sink) : 0;
}

static void detach(void *state)
{
	task_bpf__destroy(state);
}

const struct sideband_provider sideband_task_provider = {
	.name = "task",
	.topics = SIDEBAND_ATTRIBUTES | SIDEBAND_STACKS,
	.attach = attach,
	.dump = dump,
	.detach = detach,
};
