// SPDX-License-Identifier: MIT
#include "cli/common/flow_options.h"

static const char *add_path(void *field, const char *value)
{
	struct name_list *list = field;

	if (!*value)
		return "a path";
	if (list->count == MAX_SELECTED)
		return "no more than 64 of these";
	list->names[list->count++] = value;
	return NULL;
}

#define AT(field) add_path, offsetof(struct flow_settings, field)

const struct option_spec flow_options[] = {
	{ "guest-kernel", "[VM=]PATH",
	  "A guest's code: an ELF file, or a folder with kcore and kallsyms", AT(guest_kernels) },
	{ "guest-root", "[VM=]DIR", "A copy of a guest's files, for the code of its processes",
	  AT(guest_roots) },
	{ "kernel", "PATH", "The same for the host's kernel, if the input lacks it", AT(kernels) },
	{ "root", "DIR", "The same for the host's files", AT(roots) },
	{ "debug-dir", "DIR", "Look here too for .build-id/NN/NNN.debug", AT(debug_dirs) },
	{},
};
