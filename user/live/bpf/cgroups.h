/* SPDX-License-Identifier: MIT */
/*
 * The names of cgroups. Other records have only a cgroup's id, so each cgroup that has a thread is
 * named once for each dump: by the dump itself, or when its first thread arrives. A part of
 * process.bpf.c.
 */
#ifndef LIVE_BPF_CGROUPS_H
#define LIVE_BPF_CGROUPS_H

#include "live/bpf/thread.h"

#define MAX_NAMED_CGROUPS 8192

const volatile bool with_cgroups;

/* When the latest dump began. User space sets it. */
__u64 dump_began;

struct naming {
	__u64 dump_began;
	__u64 dumped_tid; /* the thread with which the dump named it, or 0 */
};

/* By id. A cgroup that drops out is only named once more. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, MAX_NAMED_CGROUPS);
	__type(key, __u64);
	__type(value, struct naming);
} named_cgroups SEC(".maps");

struct {
	struct ptwho_record record;
	struct ptwho_cgroup cgroup;
} dumped_cgroup;

/* Goes from the root down to one cgroup. */
struct descent {
	const char *ancestors;
	struct bpf_iter_meta *meta; /* of a dump */
	struct naming naming;
	__u64 parent;
};

/* If an iterator's buffer fills up, it discards its output for that thread and does it again. */
static __always_inline bool is_named(__u64 id, const struct naming *now)
{
	const struct naming *last = bpf_map_lookup_elem(&named_cgroups, &id);

	return last && last->dump_began == now->dump_began &&
	       (!now->dumped_tid || last->dumped_tid != now->dumped_tid);
}

static __always_inline long name_level(__u32 level, struct descent *descent, bool in_dump)
{
	const struct cgroup *cgroup = NULL;
	__u64 parent = descent->parent, id;
	struct ptwho_cgroup *out;

	bpf_probe_read_kernel(&cgroup, sizeof(void *), descent->ancestors + level * sizeof(void *));
	descent->parent = id = BPF_CORE_READ(cgroup, kn, id);
	if (is_named(id, &descent->naming))
		return 0;

	out = in_dump ? &dumped_cgroup.cgroup : ring_begin(PTWHO_RECORD_CGROUP, sizeof(*out));
	if (!out)
		return 1;
	*out = (struct ptwho_cgroup){ id, parent, descent->naming.dump_began, "" };
	bpf_probe_read_kernel_str(out->name, sizeof(out->name), BPF_CORE_READ(cgroup, kn, name));
	if (in_dump) {
		dump_stamp(&dumped_cgroup.record, PTWHO_RECORD_CGROUP, sizeof(*out));
		dump_write(descent->meta, &dumped_cgroup.record, sizeof(*out));
	} else {
		ring_end(out);
	}
	/* Only now, so that another CPU cannot date a child's record before this one. */
	bpf_map_update_elem(&named_cgroups, &id, &descent->naming, BPF_ANY);
	return 0;
}

static long send_level(__u32 level, void *descent)
{
	return name_level(level, descent, false);
}

static long dump_level(__u32 level, void *descent)
{
	return name_level(level, descent, true);
}

/* Names the cgroup of @task and those above it, through the ring or, with @meta, in a dump. */
static __always_inline void name_cgroups(const struct task_struct *task, struct bpf_iter_meta *meta,
					 long (*name)(__u32 level, void *descent))
{
	struct descent descent = { .meta = meta, .naming.dump_began = READ_ONCE(dump_began) };
	const struct cgroup *cgroup;
	__u32 levels;

	if (!with_cgroups)
		return;
	cgroup = BPF_CORE_READ(task, cgroups, dfl_cgrp);
	levels = BPF_CORE_READ(cgroup, level) + 1;
	if (name == dump_level)
		descent.naming.dumped_tid = task->pid;
	if (levels > PTWHO_MAX_CGROUP_LEVELS ||
	    is_named(BPF_CORE_READ(cgroup, kn, id), &descent.naming))
		return;
	descent.ancestors = (const char *)cgroup + bpf_core_field_offset(struct cgroup, ancestors);
	bpf_loop(levels, name, &descent, 0);
}

/* It fires after the move. One within a v1 hierarchy only states the thread's cgroup again. */
SEC("tp_btf/cgroup_attach_task")
int BPF_PROG(on_cgroup_move, struct cgroup *to, const char *path, struct task_struct *task,
	     bool whole_process)
{
	struct ptwho_cgroup_move *move;

	name_cgroups(task, NULL, send_level);
	move = ring_begin(PTWHO_RECORD_CGROUP_MOVE, sizeof(*move));
	if (move) {
		*move = (struct ptwho_cgroup_move){ task->tgid, whole_process ? 0 : task->pid,
						    cgroup_id_of(task, SELDOM) };
		ring_end(move);
	}
	return 0;
}

#endif /* LIVE_BPF_CGROUPS_H */
