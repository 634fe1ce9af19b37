// SPDX-License-Identifier: MIT
/* --guest-table's file: CSV, or an agent's. */
#include "fuzz/guest.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct record_sink sink = { check_record };
	struct guest_tables tables = {};
	struct table_error error = {};
	struct guest_vm vm;

	if (guest_tables_load(&tables, "7", fuzz_file(data, size), &error)) {
		require(*error.text);
	} else {
		fuzz_vm_init(&vm);
		guest_vm_choose_table(&vm, &tables);
		require(vm.table && !guest_vm_read_table(&vm, fuzz_now.ns, &fuzz_now, &sink));
		guest_vm_done(&vm);
	}
	guest_tables_done(&tables);
	return 0;
}
