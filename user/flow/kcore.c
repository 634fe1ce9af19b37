// SPDX-License-Identifier: MIT
#include "flow/kcore.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <gelf.h>

#include "flow/elf_file.h"
#include "util/io.h"
#include "util/util.h"

#define MAX_KALLSYMS_BYTES (256u << 20)

/* kallsyms has no sizes. Past this distance from a symbol, a module's code is taken to end. */
#define LONGEST_FUNCTION (32u << 10)

struct kernel {
	struct symbol_list list;
	char *text; /* kallsyms, in which each name is followed by its module's, or by "" */
	uint64_t text_start, text_end;
	int fd;
	Elf *elf;
};

static int open_in(const char *folder, const char *name)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", folder, name);
	return open_regular_file(path);
}

static int read_kallsyms(struct kernel *kernel, const char *folder)
{
	struct window input = { .fd = open_in(folder, "kallsyms") };
	int err = input.fd < 0 ? input.fd : 0;

	while (!err && !input.ended)
		err = input.size > MAX_KALLSYMS_BYTES ? -EFBIG :
							window_fill(&input, 2 * input.size + 1);
	if (!err && !(kernel->text = calloc(1, input.size + 2)))
		err = -ENOMEM;
	if (!err && input.size)
		memcpy(kernel->text, input.bytes, input.size);
	window_done(&input);
	if (input.fd >= 0)
		close(input.fd);
	return err;
}

/* Ranks section markers and 32-bit system call entries last: better names share their addresses. */
static unsigned int rank_of(const char *name)
{
	return strstr(name, "text_start") || strstr(name, "text_end") || strstr(name, "__ia32_") ||
	       !strcmp(name, "_stext") || !strcmp(name, "_text");
}

int kernel_symbol_add(struct symbol_list *list, uint64_t address, char type, const char *name)
{
	if (!strchr("tTwW", type) || !strncmp(name, "__pfx_", strlen("__pfx_")))
		return 0;
	return symbol_list_add(list, (struct symbol_draft){ address, 0, name, rank_of(name) });
}

/*
 * Parses "ffffffffc0123000 t name\t[module]" in place. A name without a module is moved down one
 * byte, so that an empty string follows it for module_of().
 */
static int take_line(struct kernel *kernel, char *line)
{
	char *end, *name, *module;
	uint64_t address = strtoull(line, &end, 16);

	if (end == line || end[0] != ' ' || !end[1] || end[2] != ' ')
		return 0;
	name = end + 3;
	module = strchr(name, '\t');
	if (module) {
		*module = '\0';
	} else {
		name = memmove(name - 1, name, strlen(name) + 1);
		if (!strcmp(name, "_stext"))
			kernel->text_start = address;
		else if (!strcmp(name, "_etext"))
			kernel->text_end = address;
	}
	return kernel_symbol_add(&kernel->list, address, end[1], name);
}

static int parse_kallsyms(struct kernel *kernel)
{
	char *rest = kernel->text, *line;
	int err = 0;

	while (!err && (line = strsep(&rest, "\n")))
		err = take_line(kernel, line);
	symbol_list_sort(&kernel->list);
	if (!err && kernel->text_end <= kernel->text_start)
		return kernel->list.count && !kernel->list.symbols[0].address ? -EPERM : -ENOEXEC;
	return err;
}

static int read_range(struct kernel *kernel, const char *name, uint64_t start, uint64_t end,
		      struct binary_sink *sink)
{
	struct ptwho_binary head = { .address = start, .flags = PTWHO_BINARY_KERNEL }, *binary;
	GElf_Phdr segment;
	uint8_t *code;

	for (int i = 0; gelf_getphdr(kernel->elf, i, &segment); i++) {
		uint64_t skipped = start - segment.p_vaddr;

		if (segment.p_type != PT_LOAD || skipped >= segment.p_filesz)
			continue;
		head.code_bytes =
			min_u64(min_u64(end - start, segment.p_filesz - skipped), MAX_BINARY_BYTES);
		binary = binary_new(&head, name, &kernel->list, &code);
		if (!binary)
			return -ENOMEM;
		if (pread(kernel->fd, code, head.code_bytes, (off_t)(segment.p_offset + skipped)) ==
		    (ssize_t)head.code_bytes)
			return sink->take(sink, binary);
		free(binary);
		return -EIO;
	}
	return 0;
}

static const char *module_of(const struct symbol_draft *symbol)
{
	return symbol->name + strlen(symbol->name) + 1;
}

/* Each run of one module's symbols becomes a binary. */
static int read_modules(struct kernel *kernel, struct binary_sink *sink)
{
	const struct symbol_draft *next = kernel->list.symbols, *end = next + kernel->list.count;
	int err = 0;

	while (!err && next < end) {
		const struct symbol_draft *first = next;
		uint64_t reach;

		do
			reach = next++->address + LONGEST_FUNCTION;
		while (next < end && next->address < reach &&
		       !strcmp(module_of(next), module_of(first)));
		if (next < end)
			reach = min_u64(reach, next->address);
		if (*module_of(first) && reach > first->address)
			err = read_range(kernel, module_of(first), first->address, reach, sink);
	}
	return err;
}

int kcore_read(const char *folder, struct binary_sink *sink)
{
	struct kernel kernel = { .fd = open_in(folder, "kcore") };
	int err;

	if (kernel.fd < 0)
		return kernel.fd;
	elf_version(EV_CURRENT);
	kernel.elf = elf_begin(kernel.fd, ELF_C_READ, NULL);
	err = elf_kind(kernel.elf) == ELF_K_ELF ? read_kallsyms(&kernel, folder) : -ENOEXEC;
	if (!err)
		err = parse_kallsyms(&kernel);
	if (!err)
		err = read_range(&kernel, KERNEL_NAME, kernel.text_start, kernel.text_end, sink);
	if (!err)
		err = read_modules(&kernel, sink);
	elf_end(kernel.elf);
	close(kernel.fd);
	free(kernel.list.symbols);
	free(kernel.text);
	return err;
}
