// SPDX-License-Identifier: MIT
/* A file from a guest's root. What we make of it must be as sound as what a capture may hold. */
#include <unistd.h>

#include "flow/code.h"
#include "flow/elf_file.h"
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

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	int fd = open_regular_file(fuzz_file(data, size));

	require(fd >= 0);
	(void)elf_file_read(fd, "input", NULL, "", &(struct binary_sink){ check_binary });
	close(fd);
	return 0;
}
