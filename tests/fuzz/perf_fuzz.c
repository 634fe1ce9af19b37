// SPDX-License-Identifier: MIT
/* perf.data. */
#include <string.h>

#include "fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (size > 8 && !memcmp(data + 1, "PERFILE2", 8))
		fuzz_read(*data, data + 1, size - 1);
	return 0;
}
