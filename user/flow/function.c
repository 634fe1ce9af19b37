// SPDX-License-Identifier: MIT
#include "flow/function.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The C++ runtime's demangler, which has no header for C. */
char *demangle(const char *name, char *buffer, size_t *size, int *status) __asm__("__cxa_demangle");

const struct function function_incomplete = { "[incomplete]", .kind = FUNCTION_INCOMPLETE };
const struct function function_no_image = { "[no image]", .kind = FUNCTION_NO_IMAGE };
const struct function function_no_kernel = { "[no image]", "[kernel]", .kind = FUNCTION_NO_IMAGE };
const struct function function_hole = { "[no image]", .kind = FUNCTION_NO_IMAGE, .is_hole = true };
const struct function function_kernel_hole = { "[no image]", "[kernel]", .kind = FUNCTION_NO_IMAGE,
					       .is_hole = true };
const struct function function_anonymous = { "[no image]", ANONYMOUS_FILE,
					     .kind = FUNCTION_NO_IMAGE, .is_hole = true };
const struct function function_untraced = { "[untraced]", .kind = FUNCTION_UNTRACED };
const struct function function_mismatch = { "[mismatch]", .kind = FUNCTION_MISMATCH };
const struct function function_lost = { "[lost]", .kind = FUNCTION_LOST };

char *function_name(const struct function *function)
{
	const char *symbol = function->symbol, *file;
	char *name = NULL, *plain;
	int status;

	if (*symbol) {
		/* A version, as in memcpy@@GLIBC_2.14, is no part of the name. */
		plain = strndup(symbol, strcspn(symbol + 1, "@") + 1);
		if (plain && !strncmp(plain, "_Z", 2))
			name = demangle(plain, NULL, NULL, &status);
		if (!name)
			return plain;
		free(plain);
		return name;
	}
	file = basename(function->file);
	if (function->kind != FUNCTION_REST)
		status = asprintf(&name, "%s+0x%" PRIx64, file, function->address);
	else
		status = asprintf(&name, *file == '[' ? "%s" : "[%s]", file);
	return status < 0 ? NULL : name;
}
