// SPDX-License-Identifier: MIT
/* A guest kernel's read-only data, at the addresses of made_kernel.py. */
#include <string.h>

#include "fuzz/fuzz.h"
#include "introspect/kallsyms.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const char *const entry[] = { "entry_SYSCALL_64" };
	const uint64_t lstar = 0xffffffff81000080;
	struct kallsyms_cursor cursor = {};
	struct kallsyms kallsyms;
	uint64_t address;

	if (!kallsyms_find(data, size, 0xffffffff81001000, lstar, &kallsyms))
		return 0;
	while (kallsyms_next(&kallsyms, &cursor))
		require(*cursor.text && strlen(cursor.text) <= KALLSYMS_NAME_BYTES);
	kallsyms_look_up(&kallsyms, entry, 1, &address);
	require(address == lstar);
	return 0;
}
