// SPDX-License-Identifier: MIT
/* A guest kernel's BTF. */
#include <bpf/libbpf.h>

#include "fuzz/fuzz.h"
#include "introspect/btf_layout.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct guest_layout layout = {};
	uint16_t in_hot = 0;

	libbpf_set_print(NULL);
	layout_from_btf(data, size, &layout, &in_hot);
	require(layout_is_bounded(&layout) && in_hot < MAX_FIELD_OFFSET);
	return 0;
}
