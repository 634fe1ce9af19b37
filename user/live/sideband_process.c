// SPDX-License-Identifier: MIT
/* The provider of processes and switches: bpf/process.bpf.c. */
#include <errno.h>

#include <bpf/bpf.h>

#include "live/sideband_provider.h"
#include "util/host.h"

#include "process.skel.h"

static const char kernel_space_names[KERNEL_SPACES][PTWHO_COMM_BYTES] = {
	[KERNEL_SPACE_INIT] = "init_mm",
	[KERNEL_SPACE_POKING] = "poking_mm",
	[KERNEL_SPACE_EFI] = "efi_mm",
};

static void choose_programs(struct process_bpf *bpf, unsigned int topics)
{
	bool has_prepare_exec = host_kernel_at_least(6, 10);

	bpf_program__set_autoload(bpf->progs.on_prepare_exec, has_prepare_exec);
	bpf_program__set_autoload(bpf->progs.on_begin_new_exec, !has_prepare_exec);
	bpf_program__set_autoload(bpf->progs.on_switch, topics & SIDEBAND_SWITCHES);
	bpf_program__set_autoload(bpf->progs.on_wakeup, topics & SIDEBAND_WAKES);
	bpf_program__set_autoload(bpf->progs.on_wakeup_new, topics & SIDEBAND_WAKES);
	bpf_program__set_autoload(bpf->progs.on_cgroup_move, topics & SIDEBAND_CGROUPS);
	bpf->rodata->with_cgroups = topics & SIDEBAND_CGROUPS;
	bpf->rodata->with_command_lines = topics & SIDEBAND_COMMAND_LINES;
}

static int survey_kernel(struct process_bpf *bpf, struct kernel_layout *layout)
{
	struct bpf_test_run_opts run = { .sz = sizeof(run) };
	int err;

	bpf->bss->layout = *layout;
	err = bpf_prog_test_run_opts(bpf_program__fd(bpf->progs.survey_kernel), &run);
	if (err)
		return err;
	*layout = bpf->bss->layout;
	return layout->page_offset_base ? 0 : -EADDRNOTAVAIL;
}

static int attach(struct sideband *sideband, unsigned int topics, void **ret_state)
{
	struct process_bpf *bpf = process_bpf__open();
	int err;

	if (!bpf)
		return -errno;
	if (topics & SIDEBAND_SWITCHES && host_cgroups().has_v2)
		topics |= SIDEBAND_CGROUPS;
	choose_programs(bpf, topics);
	err = sideband_load(sideband, bpf->skeleton);
	if (!err)
		err = survey_kernel(bpf, sideband_layout(sideband));
	if (!err)
		err = process_bpf__attach(bpf);
	if (err) {
		process_bpf__destroy(bpf);
		return err;
	}
	sideband_add_topics(sideband, topics & SIDEBAND_CGROUPS);
	*ret_state = bpf;
	return 0;
}

static int dump_kernel_spaces(const struct process_bpf *bpf, struct record_sink *sink)
{
	struct ptwho_kernel_space space;
	struct ptwho_record record = {
		.size = sizeof(space),
		.type = PTWHO_RECORD_KERNEL_SPACE,
		.cpu = PTWHO_NO_CPU,
		.time = host_now(),
	};
	int err = 0;

	for (int i = 0; i < KERNEL_SPACES && !err; i++) {
		space.space = bpf->bss->kernel_spaces[i];
		memcpy(space.name, kernel_space_names[i], sizeof(space.name));
		if (space.space.root)
			err = record_put(sink, &record, &space);
	}
	return err;
}

/* A thread that never yields its CPU is in no switch record, so ask each CPU. */
static int dump_running(struct sideband *sideband, const struct process_bpf *bpf,
			struct record_sink *sink)
{
	const struct dumped_thread *dumped = &bpf->bss->dumped;

	for (int cpu = 0; (cpu = sideband_next_cpu(sideband, cpu)) >= 0; cpu++) {
		struct bpf_test_run_opts run = {
			.sz = sizeof(run),
			.flags = BPF_F_TEST_RUN_ON_CPU,
			.cpu = cpu,
		};
		int err = bpf_prog_test_run_opts(bpf_program__fd(bpf->progs.dump_running), &run);

		/* The CPU is offline. A switch to its hotplug thread will precede its trace. */
		if (err == -ENXIO)
			continue;
		if (!err)
			err = record_put(sink, &dumped->record, &dumped->placed);
		if (err)
			return err;
	}
	return 0;
}

static int dump(struct sideband *sideband, void *state, struct record_sink *sink)
{
	const struct process_bpf *bpf = state;
	int err = dump_kernel_spaces(bpf, sink);

	bpf->bss->dump_began = host_now();
	if (!err)
		err = sideband_iterate(bpf->links.dump_threads, sink);
	/* Last, when the cgroups of those threads have their names. */
	return err ?: dump_running(sideband, bpf, sink);
}

static void detach(void *state)
{
	process_bpf__destroy(state);
}

const struct sideband_provider sideband_process_provider = {
	.name = "process",
	.topics = SIDEBAND_PROCESSES | SIDEBAND_SWITCHES | SIDEBAND_WAKES | SIDEBAND_COMMAND_LINES,
	.attach = attach,
	.dump = dump,
	.detach = detach,
};
