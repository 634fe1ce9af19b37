/* SPDX-License-Identifier: MIT */
/*
 * Seeks the code that a capture lacks in this machine's files: in the kernels and root folders that
 * the user names, and for the host at the path from which it ran.
 */
#ifndef FLOW_CODE_SEARCH_H
#define FLOW_CODE_SEARCH_H

#include "attrib/span.h"
#include "flow/code.h"

/* A kernel or a root folder that the user named, for the host or for some VMs. */
struct user_code {
	struct user_code *next;
	const char *vm;
	const char *root;
	struct code *kernel;
};

/* The strings are not copied. */
struct code_search {
	struct user_code *user_code; /* what was added last comes first */
	const char *debug_dirs;
};

/* A file as the capture describes it. */
struct sought_file {
	struct ptwho_image image;
	char *path;
	bool stale; /* a file at that path had another build id */
};

void code_search_done(struct code_search *search);

/*
 * These add a kernel, or a folder that serves as the root file system. @vm is a name, a pattern or
 * a VMM's pid; NULL stands for the host. A kernel is an ELF file or a folder for kcore_read(), and
 * the errors are those of the two readers.
 */
int code_search_add_kernel(struct code_search *search, const char *vm, const char *path);
int code_search_add_root(struct code_search *search, const char *vm, const char *folder);

bool user_code_is_for(const struct user_code *user_code, const struct identity *who);

/* Returns a descriptor for the first file at that path, or a negative errno. */
int code_search_open(const struct code_search *search, const struct sought_file *file,
		     const struct identity *who);

/*
 * Fills the empty @list from the first file that is the right one. Returns 0 even if there is none,
 * or a negative errno if memory or descriptors ran out.
 */
int code_search_load(const struct code_search *search, struct sought_file *file,
		     const struct identity *who, struct code **list);

/* As elf_file_read(), into @list. Takes over @fd, which may be a negative errno. */
int code_search_read_elf(const struct code_search *search, int fd, const char *name,
			 const struct ptwho_image *image, struct code **list);

#endif /* FLOW_CODE_SEARCH_H */
