/* SPDX-License-Identifier: MIT */
/* Binaries from ELF files: one for each executable segment. */
#ifndef FLOW_ELF_FILE_H
#define FLOW_ELF_FILE_H

#include "flow/binary.h"

#define SYSTEM_DEBUG_DIR "/usr/lib/debug"

/*
 * @image, unless NULL, is what the file must be. @debug_dirs are absolute, with colons between
 * them, and hold .build-id folders. Returns 0, the sink's error, or
 *   -ENOEXEC  it is no x86 program or library with code in it
 *   -ESTALE   its build id differs
 */
int elf_file_read(int fd, const char *name, const struct ptwho_image *image, const char *debug_dirs,
		  struct binary_sink *sink);

/* A copy of @binary with the symbols of its debug file as well. NULL if there is none. */
struct ptwho_binary *elf_file_add_symbols(const struct ptwho_binary *binary,
					  const char *debug_dirs);

/* Opens @path unless it is a device or a pipe. Returns the descriptor or a negative errno. */
int open_regular_file(const char *path);

/* The same for a path that a recording gives, which no link or .. leads out of @root. */
int open_in_root(const char *root, const char *path);

#endif /* FLOW_ELF_FILE_H */
