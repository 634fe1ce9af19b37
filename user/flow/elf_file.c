// SPDX-License-Identifier: MIT
#include "flow/elf_file.h"

#include <dwarf.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <elfutils/libdwfl.h>
#include <linux/openat2.h>

#include "flow/call_sites.h"

enum rank {
	RANK_FUNCTION,
	RANK_LABEL,
	RANK_SECTION,
	RANK_NAMELESS,
};

struct elf_file {
	Dwfl_Callbacks callbacks;
	char *debug_dirs;
	Dwfl *dwfl;
	Dwfl_Module *module;
	Elf *elf;
	struct symbol_list list;
	bool has_local_symbols;
};

int open_regular_file(const char *path)
{
	struct stat status;
	int fd;

	if (stat(path, &status))
		return -errno;
	if (!S_ISREG(status.st_mode))
		return -ENOEXEC;
	fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC | O_NOCTTY);
	return fd < 0 ? -errno : fd;
}

int open_place(int place)
{
	char link[32];
	int fd;

	snprintf(link, sizeof(link), "/proc/self/fd/%d", place);
	fd = open_regular_file(link);
	close(place);
	return fd;
}

int find_in_root(const char *root, const char *path)
{
	struct open_how how = { .flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT };
	int folder = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC), place;

	if (folder < 0)
		return -errno;
	place = (int)syscall(SYS_openat2, folder, path, &how, sizeof(how));
	if (place < 0 && errno == ENOSYS)
		place = openat(folder, path + strspn(path, "/"), O_PATH | O_CLOEXEC);
	if (place < 0)
		place = -errno;
	close(folder);
	return place;
}

int open_in_root(const char *root, const char *path)
{
	int place = find_in_root(root, path);

	return place < 0 ? place : open_place(place);
}

static void close_file(struct elf_file *file)
{
	dwfl_end(file->dwfl);
	free(file->list.symbols);
	free(file->list.call_sites);
}

/*
 * Debug files are found by dwfl_build_id_find_debuginfo(). Unlike libdwfl's standard callback, it
 * checks build ids and never asks a debuginfod server.
 */
static int open_file(struct elf_file *file, int fd, const char *debug_dirs)
{
	GElf_Ehdr header;
	GElf_Addr bias;
	int copy;

	*file = (struct elf_file){
		.callbacks.find_debuginfo = dwfl_build_id_find_debuginfo,
		.callbacks.section_address = dwfl_offline_section_address,
		.callbacks.debuginfo_path = &file->debug_dirs,
		.debug_dirs = (char *)debug_dirs,
	};
	file->dwfl = dwfl_begin(&file->callbacks);
	if (!file->dwfl)
		return -ENOMEM;
	copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	if (copy < 0)
		return -errno;
	file->module = dwfl_report_elf(file->dwfl, "", "", copy, 0, true);
	if (!file->module) {
		close(copy);
		return -ENOEXEC;
	}
	dwfl_report_end(file->dwfl, NULL, NULL);
	file->elf = dwfl_module_getelf(file->module, &bias);
	if (!gelf_getehdr(file->elf, &header) ||
	    (header.e_machine != EM_X86_64 && header.e_machine != EM_386))
		return -ENOEXEC;
	return 0;
}

static bool has_build_id(const struct elf_file *file, const uint8_t *id, size_t size)
{
	const unsigned char *own;
	GElf_Addr address;

	return dwfl_module_build_id(file->module, &own, &address) == (int)size &&
	       !memcmp(own, id, size);
}

static int add_symbols(struct elf_file *file)
{
	int count = dwfl_module_getsymtab(file->module), err = 0;

	for (int i = 1; i < count && !err; i++) {
		GElf_Addr address;
		GElf_Word section;
		GElf_Sym symbol;
		const char *name = dwfl_module_getsym_info(file->module, i, &symbol, &address,
							   &section, NULL, NULL);
		int type;

		if (!name || !*name || section == SHN_UNDEF || section == SHN_ABS)
			continue;
		type = GELF_ST_TYPE(symbol.st_info);
		if (type == STT_FUNC && GELF_ST_BIND(symbol.st_info) == STB_LOCAL)
			file->has_local_symbols = true;
		if (type == STT_FUNC || type == STT_GNU_IFUNC || type == STT_NOTYPE)
			err = symbol_list_add(&file->list,
					      (struct symbol_draft){ address, symbol.st_size, name,
								     type == STT_NOTYPE ?
									     RANK_LABEL :
									     RANK_FUNCTION });
	}
	return err;
}

static int add_stubs(struct elf_file *file)
{
	Elf_Scn *section = NULL;
	GElf_Shdr header;
	size_t names;
	int err = 0;

	if (elf_getshdrstrndx(file->elf, &names))
		return 0;
	while (!err && (section = elf_nextscn(file->elf, section)) &&
	       gelf_getshdr(section, &header)) {
		const char *name = elf_strptr(file->elf, names, header.sh_name);

		if (name && !strncmp(name, ".plt", strlen(".plt")))
			err = symbol_list_add(&file->list,
					      (struct symbol_draft){ header.sh_addr, header.sh_size,
								     "[plt]", RANK_SECTION });
	}
	return err;
}

/* Adds the functions' start addresses from .eh_frame_hdr, which even a stripped file has. */
static int add_nameless(struct elf_file *file, const GElf_Phdr *segment)
{
	static const uint8_t usual[] = { 1, DW_EH_PE_pcrel | DW_EH_PE_sdata4, DW_EH_PE_udata4,
					 DW_EH_PE_datarel | DW_EH_PE_sdata4 };
	Elf_Data *data = elf_getdata_rawchunk(file->elf, (int64_t)segment->p_offset,
					      segment->p_filesz, ELF_T_BYTE);
	int32_t entry[2]; /* a function's start and its frame description */
	int err = 0;

	if (!data || data->d_size < sizeof(usual) || memcmp(data->d_buf, usual, sizeof(usual)) != 0)
		return 0;
	for (size_t at = sizeof(usual) + 2 * sizeof(uint32_t);
	     !err && at + sizeof(entry) <= data->d_size; at += sizeof(entry)) {
		memcpy(entry, (const char *)data->d_buf + at, sizeof(entry));
		err = symbol_list_add(
			&file->list,
			(struct symbol_draft){ segment->p_vaddr + entry[0], 0, "", RANK_NAMELESS });
	}
	return err;
}

/* Drops the labels and .eh_frame_hdr entries that lie inside a function, so as not to split it. */
static void drop_inner_symbols(struct symbol_list *list)
{
	uint64_t covered = 0;
	size_t kept = 0;

	for (size_t i = 0; i < list->count; i++) {
		const struct symbol_draft *symbol = &list->symbols[i];

		if (symbol->rank != RANK_FUNCTION && symbol->address < covered)
			continue;
		covered = symbol->address + symbol->size;
		list->symbols[kept++] = *symbol;
	}
	list->count = kept;
}

static int gather_symbols(struct elf_file *file)
{
	int err = add_symbols(file) ?: add_stubs(file);
	GElf_Phdr segment;

	for (int i = 0; !err && gelf_getphdr(file->elf, i, &segment); i++) {
		if (segment.p_type == PT_GNU_EH_FRAME)
			err = add_nameless(file, &segment);
	}
	if (!err)
		err = call_sites_read(file->elf, &file->list);
	symbol_list_sort(&file->list);
	drop_inner_symbols(&file->list);
	return err;
}

static int read_segment(struct elf_file *file, int fd, const GElf_Phdr *segment,
			struct ptwho_binary head, const char *name, struct binary_sink *sink)
{
	struct ptwho_binary *binary;
	uint8_t *code;

	if (segment->p_filesz > MAX_BINARY_BYTES)
		return -EFBIG;
	head.address = segment->p_vaddr;
	head.offset = segment->p_offset;
	head.code_bytes = segment->p_filesz;
	head.flags = file->has_local_symbols ? 0 : PTWHO_BINARY_STRIPPED;
	binary = binary_new(&head, name, &file->list, &code);
	if (!binary)
		return -ENOMEM;
	if (pread(fd, code, head.code_bytes, (off_t)head.offset) != (ssize_t)head.code_bytes) {
		free(binary);
		return -ENOEXEC;
	}
	return sink->take(sink, binary);
}

int elf_file_read(int fd, const char *name, const struct ptwho_image *image, const char *debug_dirs,
		  struct binary_sink *sink)
{
	struct ptwho_binary head = {};
	struct elf_file file;
	GElf_Phdr segment;
	bool found = false;
	int err = open_file(&file, fd, debug_dirs);

	if (!err && image) {
		if (image->build_id_size > sizeof(head.build_id) ||
		    (image->build_id_size &&
		     !has_build_id(&file, image->build_id, image->build_id_size)))
			err = -ESTALE;
		head = (struct ptwho_binary){ .inode = image->inode,
					      .major = image->major,
					      .minor = image->minor,
					      .build_id_size = image->build_id_size };
		memcpy(head.build_id, image->build_id, sizeof(head.build_id));
	}
	if (!err)
		err = gather_symbols(&file);
	for (int i = 0; !err && gelf_getphdr(file.elf, i, &segment); i++) {
		if (segment.p_type != PT_LOAD || !(segment.p_flags & PF_X) || !segment.p_filesz)
			continue;
		found = true;
		err = read_segment(&file, fd, &segment, head, name, sink);
	}
	close_file(&file);
	if (err)
		return err;
	return found ? 0 : -ENOEXEC;
}

static int copy_call_sites(struct symbol_list *list, const struct ptwho_binary *binary)
{
	uint32_t count;
	const struct ptwho_call_site *site = binary_call_sites(binary, &count);
	int err = 0;

	for (; !err && count--; site++)
		err = symbol_list_add_call_site(
			list, (struct call_site_draft){ binary->address + site->offset, site->size,
							binary->address + site->landing_pad });
	return err;
}

static struct ptwho_binary *merge_symbols(const struct ptwho_binary *binary, int fd)
{
	const struct ptwho_symbol *old = binary_symbols(binary);
	struct ptwho_binary *merged = NULL;
	struct elf_file file;
	uint8_t *code;
	int err = open_file(&file, fd, "");

	if (!err)
		err = has_build_id(&file, binary->build_id, binary->build_id_size) ?
			      add_symbols(&file) :
			      -ESTALE;
	for (uint32_t i = 0; !err && i < binary->symbols; i++)
		err = symbol_list_add(
			&file.list,
			(struct symbol_draft){ binary->address + old[i].offset, old[i].size,
					       binary_names(binary) + old[i].name, RANK_NAMELESS });
	if (!err)
		err = copy_call_sites(&file.list, binary);
	if (!err) {
		symbol_list_sort(&file.list);
		drop_inner_symbols(&file.list);
		merged = binary_new(binary, binary_names(binary), &file.list, &code);
	}
	if (merged)
		memcpy(code, binary_code(binary), binary->code_bytes);
	close_file(&file);
	return merged;
}

int open_debug_file(const struct ptwho_binary *binary, const char **debug_dirs)
{
	char id[2 * PTWHO_BUILD_ID_BYTES + 1] = "", path[PATH_MAX];
	const char *dir = *debug_dirs;
	int length = (int)strcspn(dir, ":");

	*debug_dirs += length + !!dir[length];
	for (size_t i = 0; i < binary->build_id_size; i++)
		snprintf(id + 2 * i, sizeof(id) - 2 * i, "%02x", binary->build_id[i]);
	snprintf(path, sizeof(path), "%.*s/.build-id/%.2s/%s.debug", length, dir, id, id + 2);
	return *id ? open_regular_file(path) : -ENOENT;
}

struct ptwho_binary *elf_file_add_symbols(const struct ptwho_binary *binary, const char *debug_dirs)
{
	struct ptwho_binary *merged = NULL;

	while (*debug_dirs && !merged) {
		int fd = open_debug_file(binary, &debug_dirs);

		if (fd < 0)
			continue;
		merged = merge_symbols(binary, fd);
		close(fd);
	}
	return merged;
}

static bool is_same_build(const struct elf_file *file, const struct ptwho_binary *binary)
{
	GElf_Phdr segment;
	Elf_Data *data;

	if (binary->build_id_size)
		return has_build_id(file, binary->build_id, binary->build_id_size);
	for (int i = 0; gelf_getphdr(file->elf, i, &segment); i++) {
		if (segment.p_type != PT_LOAD || segment.p_vaddr != binary->address ||
		    segment.p_filesz != binary->code_bytes)
			continue;
		data = elf_getdata_rawchunk(file->elf, (int64_t)segment.p_offset, segment.p_filesz,
					    ELF_T_BYTE);
		return data && !memcmp(data->d_buf, binary_code(binary), binary->code_bytes);
	}
	return false;
}

int elf_file_open_same(int fd, const struct ptwho_binary *binary, const char *debug_dirs,
		       struct elf_file **ret)
{
	struct elf_file *file = malloc(sizeof(*file));
	int err = file ? open_file(file, fd, debug_dirs) : -ENOMEM;

	if (!err && !is_same_build(file, binary))
		err = -ESTALE;
	if (err)
		elf_file_close(file);
	else
		*ret = file;
	return err;
}

void elf_file_close(struct elf_file *file)
{
	if (file)
		close_file(file);
	free(file);
}

Dwarf *elf_file_dwarf(struct elf_file *file, uint64_t *ret_bias)
{
	return dwfl_module_getdwarf(file->module, ret_bias);
}
