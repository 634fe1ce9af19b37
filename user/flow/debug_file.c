// SPDX-License-Identifier: MIT
#include "flow/debug_file.h"

#include <errno.h>
#include <unistd.h>

#include "flow/elf_file.h"

/* Takes over @fd, which may be a negative errno. */
static int try_file(struct debug_file *file, int fd, const struct ptwho_binary *binary,
		    const char *debug_dirs)
{
	Dwarf *dwarf;
	int err = fd;

	if (fd >= 0) {
		err = elf_file_open_same(fd, binary, debug_dirs, &file->elf);
		close(fd);
	}
	if (err)
		return err == -ENOMEM || err == -EMFILE ? err : 0;
	dwarf = elf_file_dwarf(file->elf, &file->bias);
	if (!dwarf) {
		debug_file_close(file);
		return 0;
	}
	file->info = debug_info_new(dwarf);
	return file->info ? 0 : -ENOMEM;
}

int debug_file_open(struct debug_file *file, const struct ptwho_binary *binary,
		    const struct code_search *search)
{
	const char *path = binary_names(binary), *dirs = search->debug_dirs;
	int err = 0;

	*file = (struct debug_file){};
	for (const char *dir = dirs; *dir && !err && !file->info;)
		err = try_file(file, open_debug_file(binary, &dir), binary, dirs);
	for (const struct user_code *user_code = search->user_code;
	     user_code && !err && !file->info; user_code = user_code->next)
		if (user_code->root)
			err = try_file(file, open_in_root(user_code->root, path), binary, dirs);
	if (!err && !file->info)
		err = try_file(file, open_regular_file(path), binary, dirs);
	return err;
}

void debug_file_close(struct debug_file *file)
{
	debug_info_free(file->info);
	elf_file_close(file->elf);
	*file = (struct debug_file){};
}
