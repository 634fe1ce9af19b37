// SPDX-License-Identifier: MIT
#include "flow/code_search.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "attrib/selection.h"
#include "flow/elf_file.h"
#include "flow/kcore.h"
#include "util/io.h"
#include "util/util.h"

struct list_sink {
	struct binary_sink sink;
	struct code **list;
};

static int take_binary(struct binary_sink *sink, struct ptwho_binary *binary)
{
	return code_append(container_of(sink, struct list_sink, sink)->list, binary, UINT64_MAX);
}

int code_search_read_elf(const struct code_search *search, int fd, const char *name,
			 const struct ptwho_image *image, struct code **list)
{
	struct list_sink sink = { { take_binary }, list };
	int err;

	if (fd < 0)
		return fd;
	err = elf_file_read(fd, name, image, search->debug_dirs, &sink.sink);
	close(fd);
	return err;
}

static struct user_code *add_user_code(struct code_search *search, const char *vm, const char *root)
{
	struct user_code *user_code = malloc(sizeof(*user_code));

	if (user_code) {
		*user_code = (struct user_code){ search->user_code, vm, root };
		search->user_code = user_code;
	}
	return user_code;
}

int code_search_add_root(struct code_search *search, const char *vm, const char *folder)
{
	struct stat status;

	if (stat(folder, &status))
		return -errno;
	if (!S_ISDIR(status.st_mode))
		return -ENOTDIR;
	return add_user_code(search, vm, folder) ? 0 : -ENOMEM;
}

int code_search_add_kernel(struct code_search *search, const char *vm, const char *path)
{
	struct user_code *user_code = add_user_code(search, vm, NULL);
	struct stat status;

	if (!user_code)
		return -ENOMEM;
	if (!stat(path, &status) && S_ISDIR(status.st_mode))
		return kcore_read(path,
				  &(struct list_sink){ { take_binary }, &user_code->kernel }.sink);
	return code_search_read_elf(search, open_regular_file(path), path, NULL,
				    &user_code->kernel);
}

bool user_code_is_for(const struct user_code *user_code, const struct identity *who)
{
	const struct name_list vms = { { user_code->vm }, 1 };

	if (who->where != WHERE_GUEST)
		return !user_code->vm;
	return user_code->vm && (!strcmp(user_code->vm, "*") || selection_has_vm(&vms, who));
}

static int open_under(const struct sought_file *file, const char *root)
{
	int fd = open_in_root(root ?: "/", file->path);
	struct stat status;

	/*
	 * With no build id, and no root folder from the user, only the inode shows that this is the
	 * file that ran.
	 */
	if (fd >= 0 && !root && !file->image.build_id_size &&
	    (fstat(fd, &status) || status.st_ino != file->image.inode)) {
		close(fd);
		return -ENOENT;
	}
	return fd;
}

int code_search_open(const struct code_search *search, const struct sought_file *file,
		     const struct identity *who)
{
	int fd = -ENOENT;

	for (struct user_code *user_code = search->user_code; user_code && fd < 0;
	     user_code = user_code->next)
		if (user_code->root && user_code_is_for(user_code, who))
			fd = open_under(file, user_code->root);
	if (fd < 0 && who->where == WHERE_HOST)
		fd = open_under(file, NULL);
	return fd;
}

static int load_under(const struct code_search *search, struct sought_file *file, const char *root,
		      struct code **list)
{
	int err = code_search_read_elf(search, open_under(file, root), file->path, &file->image,
				       list);

	file->stale |= err == -ESTALE;
	return err == -ENOMEM || err == -EMFILE ? err : 0;
}

int code_search_load(const struct code_search *search, struct sought_file *file,
		     const struct identity *who, struct code **list)
{
	int err = 0;

	for (struct user_code *user_code = search->user_code; user_code && !err && !*list;
	     user_code = user_code->next)
		if (user_code->root && user_code_is_for(user_code, who))
			err = load_under(search, file, user_code->root, list);
	if (!err && !*list && who->where == WHERE_HOST)
		err = load_under(search, file, NULL, list);
	return err;
}

void code_search_done(struct code_search *search)
{
	for (struct user_code *user_code = search->user_code, *next; user_code; user_code = next) {
		next = user_code->next;
		code_free_list(user_code->kernel);
		free(user_code);
	}
}
