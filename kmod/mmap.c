// SPDX-License-Identifier: GPL-2.0
/* Mapping the rings. This runs under mmap_lock, and so takes no lock of ours. */
#include <linux/anon_inodes.h>
#include <linux/file.h>
#include <linux/module.h>

#include "compat.h"
#include "device.h"
#include "session.h"

#define PAGES_PER_CPU (PTWHO_MMAP(1, 0) >> PAGE_SHIFT)

static const struct file_operations mapping_fops = { .owner = THIS_MODULE };

/* All pages are inserted at once. Without a fault handler, one that the user drops is SIGBUS. */
static const struct vm_operations_struct mapping_ops;

static const struct area *find_area(const struct stream *stream, u64 offset)
{
	switch (offset) {
	case PTWHO_MMAP(0, PTWHO_AREA_CONTROL):
		return &stream->control_area;
	case PTWHO_MMAP(0, PTWHO_AREA_MARKS):
		return &stream->mark_area;
	case PTWHO_MMAP(0, PTWHO_AREA_TRACE):
		return &stream->trace_area;
	default:
		return NULL;
	}
}

/* A mapping would hold the device open. Give it a file of its own, so that close() stops PT. */
static int detach_from_device(struct vm_area_struct *vma)
{
	struct file *file = anon_inode_getfile("[ptwho]", &mapping_fops, NULL, O_RDWR);

	if (IS_ERR(file))
		return PTR_ERR(file);
	vma_set_file(vma, file);
	fput(file);
	return 0;
}

int ptwho_mmap(struct file *file, struct vm_area_struct *vma)
{
	struct stream *stream = session_stream(file->private_data, vma->vm_pgoff / PAGES_PER_CPU);
	unsigned long count = vma_pages(vma);
	const struct area *area;
	bool writable;
	int err;

	if (!stream)
		return -ENXIO;
	area = find_area(stream, (vma->vm_pgoff % PAGES_PER_CPU) << PAGE_SHIFT);
	if (!area || count != area->count || !(vma->vm_flags & VM_MAYSHARE))
		return -EINVAL;
	writable = area == &stream->control_area;
	if ((vma->vm_flags & VM_EXEC) || ((vma->vm_flags & VM_WRITE) && !writable))
		return -EACCES;

	vm_flags_mod(vma, VM_DONTEXPAND | VM_DONTDUMP | VM_DONTCOPY,
		     writable ? VM_MAYEXEC : VM_MAYEXEC | VM_MAYWRITE);
	vma->vm_ops = &mapping_ops;
	err = vm_insert_pages(vma, vma->vm_start, area->pages, &count);
	return err ? err : detach_from_device(vma);
}
