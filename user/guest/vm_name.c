// SPDX-License-Identifier: MIT
#include <stdio.h>
#include <string.h>
#include <zlib.h>

#include <ptwho/record.h>

#include "guest/vm_name.h"

#define HASH_BYTES	 (sizeof("~01234567~") - 1)
#define MAX_CONTINUATION 3

static bool continues_character(char byte)
{
	return (byte & 0xc0) == 0x80;
}

void vm_name_fit(char *to, size_t size, const char *name, size_t length)
{
	size_t room = size - 1 - HASH_BYTES, head = room / 2, tail = room - head;

	memset(to, 0, size);
	if (length < size) {
		memcpy(to, name, length);
		return;
	}
	for (int i = 0; i < MAX_CONTINUATION; i++) {
		head -= continues_character(name[head]);
		tail -= continues_character(name[length - tail]);
	}
	snprintf(to, size, "%.*s~%08lx~%.*s", (int)head, name,
		 crc32_z(0, (const Bytef *)name, length), (int)tail, name + length - tail);
}

bool vm_name_equals(const char *name, const char *whole)
{
	char fitted[PTWHO_VM_NAME_BYTES];

	vm_name_fit(fitted, sizeof(fitted), whole, strlen(whole));
	return *name && !strcmp(name, fitted);
}

bool vm_id_equals(const char *id, const char *whole)
{
	char fitted[PTWHO_VM_UUID_BYTES];

	vm_name_fit(fitted, sizeof(fitted), whole, strlen(whole));
	return *id && !strcasecmp(id, fitted);
}
