/* SPDX-License-Identifier: MIT */
/* The key that identifies a file of code: its build id or, if it has none, its inode. */
#ifndef FLOW_FILE_KEY_H
#define FLOW_FILE_KEY_H

#include <string.h>

#include "record/sink.h"
#include "util/util.h"

struct file_key {
	uint64_t vm_id; /* each VM has files of its own */
	uint64_t inode;
	uint32_t major, minor;
	uint32_t build_id_size;
	uint8_t build_id[PTWHO_BUILD_ID_BYTES];
};

static inline struct file_key file_key_of(const struct ptwho_image *image, uint64_t vm_id)
{
	struct file_key key = { vm_id, .build_id_size = min_u64(image->build_id_size,
								PTWHO_BUILD_ID_BYTES) };

	if (!key.build_id_size)
		return (struct file_key){ vm_id, image->inode, image->major, image->minor };
	memcpy(key.build_id, image->build_id, key.build_id_size);
	return key;
}

/* Returns the path at @offset in a record's payload, or "" if it is missing or has no NUL. */
static inline const char *record_path(const struct ptwho_record *record, const void *payload,
				      size_t offset)
{
	const char *bytes = payload;

	return record->size > offset && memchr(bytes + offset, 0, record->size - offset) ?
		       bytes + offset :
		       "";
}

#endif /* FLOW_FILE_KEY_H */
