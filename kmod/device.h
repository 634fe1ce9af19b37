/* SPDX-License-Identifier: GPL-2.0 */
/* The file operations of /dev/ptwho. A file's private data is its session. */
#ifndef PTWHO_DEVICE_H
#define PTWHO_DEVICE_H

#include <linux/fs.h>

extern const struct file_operations ptwho_fops;

int ptwho_mmap(struct file *file, struct vm_area_struct *vma);
ssize_t ptwho_read(struct file *file, char __user *buffer, size_t size, loff_t *position);
__poll_t ptwho_poll(struct file *file, struct poll_table_struct *table);

#endif /* PTWHO_DEVICE_H */
