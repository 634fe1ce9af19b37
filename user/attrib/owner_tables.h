/* SPDX-License-Identifier: MIT */
/* What owners.c shares with guest_owners.c, which knows VMs and vCPUs, and cgroup_owners.c. */
#ifndef ATTRIB_OWNER_TABLES_H
#define ATTRIB_OWNER_TABLES_H

#include "attrib/owners.h"

static inline void table_init(struct owner_table *table, size_t key_size, size_t value_size)
{
	table->latest = (struct map){ .key_size = key_size, .value_size = value_size };
	past_init(&table->past, key_size, value_size);
}

static inline const void *table_find(const struct owner_table *table, struct viewpoint *view,
				     const void *key)
{
	return past_find(&table->past, key, view, map_find(&table->latest, key));
}

/* The entry for @key, to be changed. It is added if need be. NULL if memory ran out. */
void *table_edit(struct owners *owners, struct owner_table *table, const void *key);
/* @value is one of .latest. Returns 0 or -ENOMEM. */
int table_remove(struct owners *owners, struct owner_table *table, void *value);

void guest_owners_init(struct owners *owners);
void guest_owners_clear(struct owners *owners);
int guest_owners_put(struct owners *owners, const struct ptwho_record *record, const void *payload);

/* The vCPU that @thread runs, or NULL. */
const struct ptwho_vcpu *vcpu_of_thread(const struct owners *owners, struct viewpoint *view,
					const struct ptwho_thread *thread);
/* Any vCPU of a process's VM. NULL if it has no VM, or several. */
const struct ptwho_vcpu *vcpu_of_process(const struct owners *owners, struct viewpoint *view,
					 int32_t pid, uint64_t born);
int doubt_vcpus(struct owners *owners);

void cgroup_owners_init(struct owners *owners, struct cgroups *cgroups);
void cgroup_owners_clear(struct owners *owners);
int cgroup_owners_put(struct owners *owners, const struct ptwho_record *record,
		      const void *payload);

#endif /* ATTRIB_OWNER_TABLES_H */
