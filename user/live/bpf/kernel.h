/* SPDX-License-Identifier: MIT */
/*
 * The kernel's types, cut down to the fields that we read. libbpf finds the real offsets by name.
 * Each struct that a program starts an access from costs one search of the kernel's BTF at load.
 */
#ifndef LIVE_BPF_KERNEL_H
#define LIVE_BPF_KERNEL_H

#include <stdbool.h>

#include <linux/bpf.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>

#define PF_EXITING	 0x00000004
#define PF_KTHREAD	 0x00200000
#define TASK_RUNNING	 0x0000
#define TASK_DEAD	 0x0080
#define MAX_RT_PRIO	 100
#define START_KERNEL_MAP 0xffffffff80000000ull

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct mm_struct {
	void *pgd;
	unsigned long arg_start, arg_end;
	struct {
		__u64 ctx_id;
	} context;
};

struct thread_info {
	__u32 cpu;
};

struct hlist_node {
	struct hlist_node *next;
};

struct signal_struct {
	struct {
		int counter;
	} live;
};

struct kernfs_node {
	const char *name;
	__u64 id;
};

struct cgroup {
	int level;
	struct kernfs_node *kn;
	struct cgroup *ancestors[]; /* by level, from the root to itself */
};

struct css_set {
	struct cgroup *dfl_cgrp; /* in the v2 hierarchy */
};

struct task_group {
	struct {
		struct cgroup *cgroup;
	} css;
};

struct rq {
	__u64 clock;
	int cpu;
};

struct cfs_rq {
	struct rq *rq;
	struct task_group *tg;
	int throttled;	    /* with CONFIG_CFS_BANDWIDTH */
	int throttle_count; /* of itself and its ancestors */
};

struct sched_entity {
	struct sched_entity *parent;
	struct cfs_rq *cfs_rq; /* with CONFIG_FAIR_GROUP_SCHED, for a thread of any class */
};

struct task_struct {
	struct sched_entity se;
	int prio;
	bool throttled; /* since 6.18 */
	struct css_set *cgroups;
	struct {
		__u64 last_queued;
	} sched_info;
	struct thread_info thread_info;
	struct hlist_node pid_links[1];
	int on_cpu;
	unsigned int __state;
	unsigned int flags;
	int exit_state;
	int exit_code;
	struct signal_struct *signal;
	int pid;
	int tgid;
	__u64 start_time;
	struct mm_struct *mm;
	struct task_struct *real_parent;
	struct task_struct *group_leader;
	char comm[16];
};

struct linux_binprm {
	const char *filename;
	struct mm_struct *mm;
};

struct super_block {
	unsigned long s_magic;
	__u32 s_dev;
};

struct inode {
	struct super_block *i_sb;
	unsigned long i_ino;
};

struct qstr {
	const unsigned char *name;
};

struct dentry {
	struct qstr d_name;
	struct dentry *d_parent;
	struct super_block *d_sb;
};

struct vfsmount {
	struct dentry *mnt_root;
};

struct path {
	struct vfsmount *mnt;
	struct dentry *dentry;
};

struct file {
	struct path f_path;
	struct inode *f_inode;
	void *private_data;
};

#pragma clang attribute pop

/* The contexts of iterators are laid out as their arguments, so they need no relocation. */
struct bpf_iter_meta {
	struct seq_file *seq;
};

struct bpf_iter__task {
	struct bpf_iter_meta *meta;
	struct task_struct *task;
};

struct bpf_iter__task_file {
	struct bpf_iter_meta *meta;
	struct task_struct *task;
	__u32 fd;
	struct file *file;
};

#endif /* LIVE_BPF_KERNEL_H */
