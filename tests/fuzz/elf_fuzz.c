// SPDX-License-Identifier: MIT
/* A file from a guest's root. What we make of it must be as sound as what a capture may hold. */
#include <unistd.h>

#include "flow/code.h"
#include "flow/elf_file.h"
#include "flow/jit_code.h"
#include "flow/jit_files.h"
#include "flow/names.h"
#include "fuzz/fuzz.h"

static int check_binary(struct binary_sink *sink, struct ptwho_binary *binary)
{
	struct map names = FUNCTION_NAMES;
	struct code *code = NULL;

	require(binary_is_sound(binary, binary_size(binary)));
	require(!code_append(&code, binary, 0) && !code_prepare(code, ""));
	for (uint32_t i = 0; i < code->binary->symbols; i++)
		require(function_names_get(&names, &code->functions[i]));
	function_names_done(&names);
	code_free_list(code);
	return 0;
}

static struct jit_code *jit;
static uint64_t last_address;

static int add_function(struct record_sink *sink, const struct ptwho_record *record,
			const void *payload)
{
	last_address = ((const struct ptwho_jit_function *)payload)->address;
	return jit_code_put(jit, record, payload);
}

static void read_as_jit_files(int fd, size_t size)
{
	const struct jit_file file = { fd, size, .now = UINT32_MAX };
	struct region region = { 0, UINT64_MAX, UINT64_MAX };

	jit = jit_code_new();
	last_address = 0;
	require(jit && !jit_read_perf_map(&file, &(struct record_sink){ add_function }));
	(void)jit_read_dump(&file, &(struct record_sink){ add_function });
	require(!jit_code_find(jit, 1, last_address, false, &region));
	require(region.start <= last_address && last_address <= region.last);
	require(!region.code || region.last - region.base < region.code->binary->code_bytes);
	jit_code_free(jit);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	int fd = open_regular_file(fuzz_file(data, size));

	require(fd >= 0);
	(void)elf_file_read(fd, "input", NULL, "", &(struct binary_sink){ check_binary });
	read_as_jit_files(fd, size);
	close(fd);
	return 0;
}
