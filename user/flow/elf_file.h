/* SPDX-License-Identifier: MIT */
/* Binaries from ELF files: one for each executable segment. */
#ifndef FLOW_ELF_FILE_H
#define FLOW_ELF_FILE_H

#include <elfutils/libdw.h>

#include "flow/binary.h"

#define SYSTEM_DEBUG_DIR "/usr/lib/debug"

/*
 * Passes each executable segment of @fd to @sink. If @image is given and has a build id, the file
 * must have that id. @debug_dirs is a colon-separated list of absolute paths that hold .build-id
 * folders. Returns 0, the sink's error, or
 *   -ENOEXEC  it is no x86 program or library with code in it
 *   -ESTALE   its build id differs
 */
int elf_file_read(int fd, const char *name, const struct ptwho_image *image, const char *debug_dirs,
		  struct binary_sink *sink);

/* A copy of @binary with the symbols of its debug file as well. NULL if there is none. */
struct ptwho_binary *elf_file_add_symbols(const struct ptwho_binary *binary,
					  const char *debug_dirs);

struct elf_file;

/*
 * Opens @fd if it is the build that @binary came from: by the build id, or else by all of the code.
 * Returns 0, or a negative errno as elf_file_read() does.
 */
int elf_file_open_same(int fd, const struct ptwho_binary *binary, const char *debug_dirs,
		       struct elf_file **ret);
void elf_file_close(struct elf_file *file);

/* The DWARF in it or in its debug file, or NULL. Its addresses are *@ret_bias too low. */
Dwarf *elf_file_dwarf(struct elf_file *file, uint64_t *ret_bias);

/*
 * Opens the debug file of @binary in the first of the folders at *@debug_dirs, and moves that
 * pointer to the next. Returns the descriptor or a negative errno.
 */
int open_debug_file(const struct ptwho_binary *binary, const char **debug_dirs);

/* Opens @path unless it is a device or a pipe. Returns the descriptor or a negative errno. */
int open_regular_file(const char *path);

/*
 * As open_regular_file(), for a path from a recording. It is resolved with RESOLVE_IN_ROOT where
 * the kernel has openat2(), so that no symlink or ".." leads out of @root.
 */
int open_in_root(const char *root, const char *path);

/* Its two steps. A place is an O_PATH descriptor, which open_place() closes. */
int find_in_root(const char *root, const char *path);
int open_place(int place);

#endif /* FLOW_ELF_FILE_H */
