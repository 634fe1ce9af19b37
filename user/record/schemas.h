/* SPDX-License-Identifier: MIT */
/* The names and fields of the records that are events, as this version knows them. */
#ifndef RECORD_SCHEMAS_H
#define RECORD_SCHEMAS_H

#include <stdbool.h>

#include "record/sink.h"

/* The high byte of a record's type. */
enum provider {
	PROVIDER_CAPTURE,
	PROVIDER_PT,
	PROVIDER_PROCESS,
	PROVIDER_IMAGE,
	PROVIDER_TASK,
	PROVIDER_KVM,
	PROVIDER_GUEST,
	KNOWN_PROVIDERS
};

#define MAX_PROVIDERS 256

static inline unsigned int provider_of(unsigned int type)
{
	return type >> 8;
}

/* NULL for one that is not known. */
const char *provider_name(unsigned int provider);

/* Every provider, known or not, has a GUID. They differ in the last byte, which is its number. */
struct ptwho_guid provider_guid(unsigned int provider);

/* NULL if there is none. */
const struct ptwho_schema *schema_find(unsigned int type, unsigned int version);

/* Takes a stored schema, which may hold anything. Returns false if it is of no use. */
bool schema_read(struct ptwho_schema *schema, const struct ptwho_record *record,
		 const void *payload);

/* Sends the schema of each record that a recorder may store. */
int schemas_send(struct record_sink *sink);

#endif /* RECORD_SCHEMAS_H */
