// SPDX-License-Identifier: MIT
/* What code each address space has mapped. */
#include "live/bpf/code_pages.h"
#include "live/bpf/image.h"
#include "live/bpf/stack.h"
#include "live/bpf/thread.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

#define VM_WRITE     0x2
#define VM_EXEC	     0x4
#define VM_GROWSDOWN 0x100
#define MINOR_BITS   20

/* Directories and mounts on the way to the root. */
#define MAX_PATH_STEPS 64

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct vm_area_struct {
	unsigned long vm_start;
	unsigned long vm_end;
	unsigned long vm_flags;
	unsigned long vm_pgoff;
	struct mm_struct *vm_mm;
	const void *vm_ops;
	struct file *vm_file;
	void *vm_private_data;
};

struct vm_special_mapping {
	const char *name;
};

struct mount {
	struct mount *mnt_parent;
	struct dentry *mnt_mountpoint;
	struct vfsmount mnt;
};

/* It counts the times that mmap_lock was held for writing. Its type changed in 6.14. */
struct mm_struct___counted {
	int mm_lock_seq;
};

struct mm_struct___sequenced {
	struct seqcount {
		unsigned int sequence;
	} mm_lock_seq;
};

#pragma clang attribute pop

struct bpf_iter__task_vma {
	struct bpf_iter_meta *meta;
	struct task_struct *task;
	struct vm_area_struct *vma;
};

const volatile bool with_stacks;

struct {
	struct ptwho_record record;
	struct draft_image draft;
} dumped;

struct load {
	__u64 start, end;
	__s64 lock_round;
};

/* The latest mapping made in each address space, by the space's id. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 16384);
	__uint(key_size, sizeof(__u64));
	__uint(value_size, sizeof(struct load));
} loads SEC(".maps");

struct walk {
	struct draft_image *draft;
	struct dentry *dentry;
	struct mount *mount;
};

/* bpf_d_path() is not allowed in these hooks. */
static long climb(__u32 step, struct walk *walk)
{
	struct draft_image *draft = walk->draft;
	struct dentry *dentry = walk->dentry;
	struct mount *mount = walk->mount;
	__u32 used = READ_ONCE(draft->used);
	long length;

	if (dentry == BPF_CORE_READ(mount, mnt.mnt_root)) {
		walk->dentry = BPF_CORE_READ(mount, mnt_mountpoint);
		walk->mount = BPF_CORE_READ(mount, mnt_parent);
		if (walk->mount != mount)
			return 0;
		draft->image.flags &= ~PTWHO_IMAGE_PARTIAL_PATH;
		return 1;
	}
	if (used >= IMAGE_PATH_BYTES)
		return 1;
	length = bpf_probe_read_kernel_str(draft->names + (used & (IMAGE_PATH_BYTES - 1)),
					   IMAGE_NAME_BYTES, BPF_CORE_READ(dentry, d_name.name));
	if (length <= 0)
		return 1;
	draft->used = used + length;
	walk->dentry = BPF_CORE_READ(dentry, d_parent);
	return walk->dentry == dentry;
}

static __always_inline void describe_file(struct draft_image *draft, const struct file *file)
{
	const struct inode *inode = BPF_CORE_READ(file, f_inode);
	__u32 device = BPF_CORE_READ(inode, i_sb, s_dev);
	struct walk walk = {
		.draft = draft,
		.dentry = BPF_CORE_READ(file, f_path.dentry),
		.mount = (void *)BPF_CORE_READ(file, f_path.mnt) -
			 bpf_core_field_offset(struct mount, mnt),
	};

	draft->image.inode = BPF_CORE_READ(inode, i_ino);
	draft->image.major = device >> MINOR_BITS;
	draft->image.minor = device & ((1 << MINOR_BITS) - 1);
	draft->image.flags = PTWHO_IMAGE_PARTIAL_PATH;
	bpf_loop(MAX_PATH_STEPS, climb, &walk, 0);
}

static __always_inline void describe_range(struct ptwho_image *image, __s32 pid,
					   const struct vm_area_struct *vma)
{
	*image = (struct ptwho_image){ .pid = pid, .address = BPF_CORE_READ(vma, vm_start) };
	image->length = BPF_CORE_READ(vma, vm_end) - image->address;
	describe_space(&image->space, BPF_CORE_READ(vma, vm_mm), SELDOM);
}

/* mm->context.vdso is set only after on_map() has run, so go by the mapping's name. */
static __always_inline bool is_vdso(const struct vm_area_struct *vma)
{
	const struct vm_special_mapping *special = BPF_CORE_READ(vma, vm_private_data);
	const char vdso[8] = "[vdso]";
	__u64 name = 0;

	bpf_probe_read_kernel_str(&name, sizeof(name), BPF_CORE_READ(special, name));
	return name == *(const __u64 *)vdso;
}

static __always_inline void describe_image(struct draft_image *draft, __s32 pid,
					   const struct vm_area_struct *vma)
{
	const struct file *file = BPF_CORE_READ(vma, vm_file);

	describe_range(&draft->image, pid, vma);
	draft->used = 0;
	draft->reserved = 0;
	if (file) {
		draft->image.offset = BPF_CORE_READ(vma, vm_pgoff) << PAGE_SHIFT;
		describe_file(draft, file);
	} else if (is_vdso(vma)) {
		draft->image.flags = PTWHO_IMAGE_VDSO;
	} else if (BPF_CORE_READ(vma, vm_flags) & VM_WRITE) {
		draft->image.flags = PTWHO_IMAGE_WRITABLE;
	}
}

static __always_inline bool is_code(const struct vm_area_struct *vma)
{
	return BPF_CORE_READ(vma, vm_flags) & VM_EXEC;
}

static __always_inline __s32 current_pid(void)
{
	return (__s32)(bpf_get_current_pid_tgid() >> 32);
}

/* How often mmap_lock has been held for writing, or -1 on a kernel that does not count that. */
static __always_inline __s64 lock_round(const void *mm)
{
	const struct mm_struct___sequenced *sequenced = mm;
	const struct mm_struct___counted *counted = mm;

	if (bpf_core_field_exists(sequenced->mm_lock_seq.sequence))
		return BPF_CORE_READ(sequenced, mm_lock_seq.sequence);
	if (bpf_core_field_exists(counted->mm_lock_seq))
		return (__u32)BPF_CORE_READ(counted, mm_lock_seq);
	return -1;
}

static __always_inline __u64 describe_load(struct load *load, const struct vm_area_struct *vma)
{
	const struct mm_struct *mm = BPF_CORE_READ(vma, vm_mm);

	load->start = BPF_CORE_READ(vma, vm_start);
	load->end = BPF_CORE_READ(vma, vm_end);
	load->lock_round = lock_round(mm);
	return BPF_CORE_READ(mm, context.ctx_id);
}

/* Since 6.12, MAP_FIXED frees what it has replaced only after it has told of the new mapping. */
static __always_inline bool is_replaced(const struct vm_area_struct *vma)
{
	struct load old;
	__u64 space = describe_load(&old, vma);
	const struct load *latest = bpf_map_lookup_elem(&loads, &space);

	return latest && latest->lock_round >= 0 && latest->lock_round == old.lock_round &&
	       latest->start <= old.start && old.end <= latest->end;
}

/* The kernel calls this for perf, listening or not, at every mmap, mprotect and exec. */
SEC("fentry/perf_event_mmap")
int BPF_PROG(on_map, struct vm_area_struct *vma)
{
	struct draft_image *draft;
	struct load load;
	__u64 space;

	if (!is_code(vma))
		return 0;
	space = describe_load(&load, vma);
	bpf_map_update_elem(&loads, &space, &load, BPF_ANY);
	if (with_stacks)
		send_stack(ctx, PTWHO_RECORD_IMAGE_LOAD);
	draft = ring_begin(PTWHO_RECORD_IMAGE_LOAD, sizeof(*draft));
	if (draft) {
		describe_image(draft, current_pid(), vma);
		ring_end(draft);
	}
	return 0;
}

/*
 * Runs when any mapping is freed, whichever call caused it. That includes one that merges into its
 * neighbour, but on_map() then sends the merged mapping. The teardown at an exit or an exec sends
 * nothing, because by then the thread has left the address space.
 */
SEC("fentry/vm_area_free")
int BPF_PROG(on_unmap, struct vm_area_struct *vma)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct ptwho_image *image;

	if (!is_code(vma) || BPF_CORE_READ(vma, vm_mm) != BPF_CORE_READ(task, mm) ||
	    is_replaced(vma))
		return 0;
	if (with_stacks)
		send_stack(ctx, PTWHO_RECORD_IMAGE_UNLOAD);
	image = ring_begin(PTWHO_RECORD_IMAGE_UNLOAD, sizeof(*image));
	if (image) {
		describe_range(image, current_pid(), vma);
		ring_end(image);
	}
	return 0;
}

/* Even an executable stack is not saved, since it holds the arguments and the environment. */
static __always_inline bool is_anonymous_code(const struct vm_area_struct *vma)
{
	return is_code(vma) && !(BPF_CORE_READ(vma, vm_flags) & VM_GROWSDOWN) &&
	       !BPF_CORE_READ(vma, vm_ops) && !BPF_CORE_READ(vma, vm_file);
}

/* In mprotect(), @vma has its new flags by now. */
SEC("?fentry/change_protection")
int BPF_PROG(on_protect, void *tlb, struct vm_area_struct *vma, __u64 start, __u64 end)
{
	if (is_anonymous_code(vma) && !(BPF_CORE_READ(vma, vm_flags) & VM_WRITE))
		copy_code_pages(BPF_CORE_READ(vma, vm_mm), start, end, COPY_AT_SEALING);
	return 0;
}

/*
 * By the time of on_protect(), nothing tells that a mapping was code. Here it has its old flags
 * still. Linux 6.3 put one more argument in front, so they are counted from the last.
 */
SEC("?fentry/mprotect_fixup")
int on_unprotect(void *ctx)
{
	__u64 count = bpf_get_func_arg_cnt(ctx), start = 0, end = 0, new_flags = 0;
	const struct vm_area_struct *vma = NULL;
	bool unseals;

	bpf_get_func_arg(ctx, count - 5, (__u64 *)&vma);
	bpf_get_func_arg(ctx, count - 3, &start);
	bpf_get_func_arg(ctx, count - 2, &end);
	bpf_get_func_arg(ctx, count - 1, &new_flags);
	if (new_flags & VM_EXEC || !is_anonymous_code(vma))
		return 0;
	/* If the arguments ever move again, no other memory must be taken for code. */
	if (start < BPF_CORE_READ(vma, vm_start) || end > BPF_CORE_READ(vma, vm_end) ||
	    start >= end)
		return 0;
	/* A compiler unseals code to add to it. Any other loss of VM_EXEC is the code's end. */
	unseals = !(BPF_CORE_READ(vma, vm_flags) & VM_WRITE) && new_flags & VM_WRITE;
	copy_code_pages(BPF_CORE_READ(vma, vm_mm), start, end,
			unseals ? COPY_AT_UNSEALING : COPY_AT_FREEING);
	return 0;
}

/* Every way to lose pages leads here: munmap(), madvise(), an exec and an exit. */
SEC("?fentry")
int BPF_PROG(on_drop_pages, void *tlb, struct vm_area_struct *vma, __u64 start, __u64 end)
{
	if (is_anonymous_code(vma))
		copy_code_pages(BPF_CORE_READ(vma, vm_mm), start, end, COPY_AT_FREEING);
	return 0;
}

SEC("tp_btf/sched_process_fork")
int BPF_PROG(on_fork, struct task_struct *parent, struct task_struct *child)
{
	struct mm_struct *from = BPF_CORE_READ(parent, mm), *to = BPF_CORE_READ(child, mm);
	struct ptwho_image_copy *copy;

	if (!from || !to || from == to)
		return 0;
	copy = ring_begin(PTWHO_RECORD_IMAGE_COPY, sizeof(*copy));
	if (copy) {
		describe_space(&copy->from, from, SELDOM);
		describe_space(&copy->to, to, SELDOM);
		copy->pid = child->tgid;
		copy->reserved = 0;
		ring_end(copy);
	}
	return 0;
}

SEC("iter/task_vma")
int dump_images(struct bpf_iter__task_vma *ctx)
{
	struct task_struct *task = ctx->task;
	struct vm_area_struct *vma = ctx->vma;

	if (!task || !vma || !is_code(vma))
		return 0;
	dump_stamp(&dumped.record, PTWHO_RECORD_IMAGE, sizeof(dumped.draft));
	describe_image(&dumped.draft, task->tgid, vma);
	dump_write(ctx->meta, &dumped.record, sizeof(dumped.draft));
	return 0;
}
