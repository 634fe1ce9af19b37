// SPDX-License-Identifier: GPL-2.0
/* Opening, closing and the ioctls. */
#include "device.h"

#include <linux/module.h>
#include <linux/security.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "compat.h"
#include "cpu.h"
#include "session.h"

/*
 * The sizes of ABI version 1. A struct that grows keeps its old size here, as the least that a
 * caller may pass.
 */
#define INFO_SIZE_V1   80
#define CPU_SIZE_V1    72
#define CONFIG_SIZE_V1 1184
#define STATUS_SIZE_V1 56
#define STREAM_SIZE_V1 184

static_assert(sizeof(struct ptwho_info) == INFO_SIZE_V1);
static_assert(sizeof(struct ptwho_cpu_info) == CPU_SIZE_V1);
static_assert(sizeof(struct ptwho_config) == CONFIG_SIZE_V1);
static_assert(sizeof(struct ptwho_status) == STATUS_SIZE_V1);
static_assert(sizeof(struct ptwho_stream_info) == STREAM_SIZE_V1);
static_assert(sizeof(struct ptwho_mark) == 64);
static_assert(offsetof(struct ptwho_control, tail) == 128);

union argument {
	u32 size;
	struct ptwho_info info;
	struct ptwho_cpu_info cpu;
	struct ptwho_config config;
	struct ptwho_status status;
	struct ptwho_stream_info stream;
};

static int get_info(struct session *session, union argument *argument)
{
	struct ptwho_info *info = &argument->info;

	*info = (struct ptwho_info){
		.abi_version = PTWHO_ABI_VERSION,
		.cpu_limit = nr_cpu_ids,
		.tsc_khz = tsc_khz,
	};
	if (boot_cpu_has(X86_FEATURE_PTI))
		info->flags |= PTWHO_INFO_PTI;
	if (boot_cpu_has(X86_FEATURE_HYPERVISOR))
		info->flags |= PTWHO_INFO_HYPERVISOR;
	if (check_tsc_unstable())
		info->flags |= PTWHO_INFO_TSC_UNSTABLE;
	if (!security_locked_down(LOCKDOWN_PERF)) {
		info->page_offset_base = PAGE_OFFSET;
		info->phys_base = phys_base;
	}
	session_find_obstacle(&info->obstacle);
	return 0;
}

static int get_cpu_info(struct session *session, union argument *argument)
{
	return cpu_probe(argument->cpu.cpu, &argument->cpu);
}

static int start(struct session *session, union argument *argument)
{
	return session_start(session, &argument->config);
}

static int get_status(struct session *session, union argument *argument)
{
	session_status(session, &argument->status);
	return 0;
}

static int get_stream(struct session *session, union argument *argument)
{
	struct stream *stream = session_stream(session, argument->stream.cpu);

	if (!stream)
		return -ENXIO;
	stream_describe(stream, &argument->stream);
	return 0;
}

/* Copies a sized struct in, calls @handler, and copies it out even on failure, for the refusal. */
static int with_struct(struct session *session, u32 __user *user, u32 least, u32 known,
		       int (*handler)(struct session *session, union argument *argument))
{
	union argument *argument;
	u32 size;
	int err;

	if (get_user(size, user))
		return -EFAULT;
	if (size < least)
		return -EINVAL;
	if (size > PAGE_SIZE)
		return -E2BIG;

	argument = kzalloc(sizeof(*argument), GFP_KERNEL);
	if (!argument)
		return -ENOMEM;
	err = copy_struct_from_user(argument, known, user, size);
	if (err)
		goto free;

	/* Find out now if the answer cannot be written, and not once the trace has started. */
	size = min(size, known);
	if (copy_to_user(user, argument, size)) {
		err = -EFAULT;
		goto free;
	}

	err = handler(session, argument);
	argument->size = size;
	if (copy_to_user(user, argument, size))
		err = -EFAULT;
free:
	kfree(argument);
	return err;
}

static int snapshot_step(struct session *session, void (*step)(struct stream *stream))
{
	if (session_state(session) == PTWHO_STATE_NEW || !(session->config.flags & PTWHO_OVERWRITE))
		return -EBADFD;
	return session_apply(session, step);
}

static long ptwho_ioctl(struct file *file, unsigned int command, unsigned long value)
{
	struct session *session = file->private_data;
	u32 __user *user = (u32 __user *)value;

	switch (command) {
	case PTWHO_GET_INFO:
		return with_struct(session, user, INFO_SIZE_V1, sizeof(struct ptwho_info),
				   get_info);
	case PTWHO_GET_CPU:
		return with_struct(session, user, CPU_SIZE_V1, sizeof(struct ptwho_cpu_info),
				   get_cpu_info);
	case PTWHO_START:
		return with_struct(session, user, CONFIG_SIZE_V1, sizeof(struct ptwho_config),
				   start);
	case PTWHO_GET_STATUS:
		return with_struct(session, user, STATUS_SIZE_V1, sizeof(struct ptwho_status),
				   get_status);
	case PTWHO_GET_STREAM:
		return with_struct(session, user, STREAM_SIZE_V1, sizeof(struct ptwho_stream_info),
				   get_stream);
	case PTWHO_FLUSH:
		return value ? -EINVAL : session_apply(session, stream_flush);
	case PTWHO_STOP:
		return value ? -EINVAL : session_stop(session);
	case PTWHO_HOLD:
		return value ? -EINVAL : snapshot_step(session, stream_hold);
	case PTWHO_RELEASE:
		return value ? -EINVAL : snapshot_step(session, stream_release);
	default:
		return -ENOTTY;
	}
}

static int ptwho_open(struct inode *inode, struct file *file)
{
	file->private_data = session_create();
	if (!file->private_data)
		return -ENOMEM;
	return stream_open(inode, file);
}

static int ptwho_release(struct inode *inode, struct file *file)
{
	session_destroy(file->private_data);
	return 0;
}

const struct file_operations ptwho_fops = {
	.owner = THIS_MODULE,
	.open = ptwho_open,
	.release = ptwho_release,
	.read = ptwho_read,
	.poll = ptwho_poll,
	.mmap = ptwho_mmap,
	.unlocked_ioctl = ptwho_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
};
