// SPDX-License-Identifier: MIT
#include "record/payload_times.h"

#include <errno.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

/* Times that follow each other in a payload. */
struct times {
	size_t offset, count;
};

static struct times times_of(uint16_t type)
{
	switch (type) {
	case PTWHO_RECORD_SIDEBAND_LOST:
		return (struct times){ offsetof(struct ptwho_sideband_lost, since), 1 };
	/* Each of these begins with a thread. */
	case PTWHO_RECORD_THREAD:
	case PTWHO_RECORD_FORK:
	case PTWHO_RECORD_EXEC_BEGIN:
	case PTWHO_RECORD_EXEC:
	case PTWHO_RECORD_EXIT:
	case PTWHO_RECORD_RENAME:
	case PTWHO_RECORD_SWITCH:
		return (struct times){ offsetof(struct ptwho_thread, born), 2 };
	case PTWHO_RECORD_CGROUP:
		return (struct times){ offsetof(struct ptwho_cgroup, dump), 1 };
	case PTWHO_RECORD_ATTRIBUTES:
		return (struct times){ offsetof(struct ptwho_attributes, born), 1 };
	case PTWHO_RECORD_VM_EXIT:
		return (struct times){ offsetof(struct ptwho_vm_exit, entered), 1 };
	case PTWHO_RECORD_GUEST_STAY:
		return (struct times){ offsetof(struct ptwho_guest_stay, exited), 3 };
	default:
		return (struct times){};
	}
}

int record_put_shifted(struct record_sink *sink, const struct ptwho_record *record,
		       const void *payload, uint64_t shift)
{
	struct times times = !record->version ? times_of(record->type) : (struct times){};
	uint8_t *copy;
	uint64_t time;
	int err;

	if (!times.count || record->size < times.offset + times.count * sizeof(time))
		return record_put(sink, record, payload);
	copy = malloc(record->size);
	if (!copy)
		return -ENOMEM;
	memcpy(copy, payload, record->size);
	for (uint8_t *at = copy + times.offset; times.count--; at += sizeof(time)) {
		memcpy(&time, at, sizeof(time));
		/* Those two stand for "not known" and "for ever". */
		if (time && time != UINT64_MAX)
			time += shift;
		memcpy(at, &time, sizeof(time));
	}
	err = record_put(sink, record, copy);
	free(copy);
	return err;
}
