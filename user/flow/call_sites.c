// SPDX-License-Identifier: MIT
/* libdw splits .eh_frame into its entries, but has no call that leads from those to the LSDAs. */
#include "flow/call_sites.h"

#include <dwarf.h>
#include <string.h>

#include <elfutils/libdw.h>
#include <gelf.h>

#include "util/util.h"

#define FORMAT_BITS 0x0f
#define BASE_BITS   0x70

struct section {
	Elf_Data *data;
	uint64_t address;
};

struct tables {
	struct section frames, lsdas;
	const unsigned char *ident;
	struct symbol_list *list;
	/* Bytes of call sites that may yet be read. Only in a hostile file do functions share them.
	 */
	uint64_t budget;
};

/* After a read that fails, .at is NULL and all further reads give 0. */
struct cursor {
	const struct section *section;
	const uint8_t *at, *end;
	unsigned int pointer_bytes;
};

/* How the frame descriptions (FDEs) of one common entry (CIE) encode their pointers. */
struct encodings {
	uint8_t code, lsda;
};

static struct cursor cursor_in(const struct tables *tables, const struct section *section,
			       const uint8_t *at, const uint8_t *end)
{
	return (struct cursor){ section, at, end, tables->ident[EI_CLASS] == ELFCLASS64 ? 8 : 4 };
}

static uint64_t fail(struct cursor *cursor)
{
	cursor->at = NULL;
	return 0;
}

static uint64_t read_fixed(struct cursor *cursor, unsigned int size)
{
	uint64_t value = 0;

	if (!cursor->at || cursor->end - cursor->at < size)
		return fail(cursor);
	memcpy(&value, cursor->at, size);
	cursor->at += size;
	return value;
}

static uint64_t read_uleb(struct cursor *cursor)
{
	uint64_t value = 0;

	for (unsigned int shift = 0; shift < 64; shift += 7) {
		uint64_t byte = read_fixed(cursor, 1);

		value |= (byte & 0x7f) << shift;
		if (!(byte & 0x80))
			return value;
	}
	return fail(cursor);
}

static uint64_t read_number(struct cursor *cursor, uint8_t encoding)
{
	switch (encoding & FORMAT_BITS) {
	case DW_EH_PE_absptr:
		return read_fixed(cursor, cursor->pointer_bytes);
	case DW_EH_PE_uleb128:
		return read_uleb(cursor);
	case DW_EH_PE_udata4:
		return read_fixed(cursor, 4);
	case DW_EH_PE_sdata4:
		return (int32_t)read_fixed(cursor, 4);
	case DW_EH_PE_udata8:
	case DW_EH_PE_sdata8:
		return read_fixed(cursor, 8);
	default:
		return fail(cursor);
	}
}

static uint64_t read_pointer(struct cursor *cursor, uint8_t encoding)
{
	const struct section *section = cursor->section;
	const uint8_t *place = cursor->at;
	uint64_t value = read_number(cursor, encoding);

	if (!value || (encoding & BASE_BITS) == DW_EH_PE_absptr)
		return value;
	if ((encoding & BASE_BITS) != DW_EH_PE_pcrel)
		return fail(cursor);
	return section->address + (place - (const uint8_t *)section->data->d_buf) + value;
}

/* Reads the table at the address @lsda, which belongs to the code that begins at @start. */
static int read_lsda(struct tables *tables, uint64_t lsda, uint64_t start)
{
	const Elf_Data *data = tables->lsdas.data;
	const uint8_t *bytes = data->d_buf;
	uint64_t offset = lsda - tables->lsdas.address, pads = start, size;
	struct cursor cursor;
	uint8_t encoding;
	int err = 0;

	if (offset >= data->d_size)
		return 0;
	cursor = cursor_in(tables, &tables->lsdas, bytes + offset, bytes + data->d_size);
	encoding = read_fixed(&cursor, 1);
	if (encoding != DW_EH_PE_omit)
		pads = read_pointer(&cursor, encoding);
	if (read_fixed(&cursor, 1) != DW_EH_PE_omit)
		read_uleb(&cursor); /* where the types that it catches are */
	encoding = read_fixed(&cursor, 1);
	size = read_uleb(&cursor);
	if (!cursor.at || size > min_u64(cursor.end - cursor.at, tables->budget))
		return 0;
	tables->budget -= size;
	cursor.end = cursor.at + size;

	while (!err && cursor.at && cursor.at < cursor.end) {
		uint64_t first = read_number(&cursor, encoding);
		uint64_t length = read_number(&cursor, encoding);
		uint64_t pad = read_number(&cursor, encoding);

		read_uleb(&cursor); /* the action */
		if (cursor.at && pad)
			err = symbol_list_add_call_site(
				tables->list,
				(struct call_site_draft){ start + first, length, pads + pad });
	}
	return err;
}

static int next_entry(const struct tables *tables, Dwarf_Off offset, Dwarf_Off *next,
		      Dwarf_CFI_Entry *entry)
{
	return dwarf_next_cfi(tables->ident, tables->frames.data, true, offset, next, entry);
}

/* Each letter of the augmentation string announces a field of the augmentation data. */
static struct encodings read_cie(const struct tables *tables, Dwarf_Off offset)
{
	const struct encodings none = { .lsda = DW_EH_PE_omit };
	struct encodings found = none;
	Dwarf_CFI_Entry entry;
	struct cursor cursor;

	if (next_entry(tables, offset, &offset, &entry) || !dwarf_cfi_cie_p(&entry) ||
	    entry.cie.augmentation[0] != 'z')
		return none;
	cursor = cursor_in(tables, &tables->frames, entry.cie.augmentation_data,
			   entry.cie.augmentation_data + entry.cie.augmentation_data_size);
	for (const char *letter = entry.cie.augmentation + 1; *letter && cursor.at; letter++) {
		if (*letter == 'L')
			found.lsda = read_fixed(&cursor, 1);
		else if (*letter == 'R')
			found.code = read_fixed(&cursor, 1);
		else if (*letter == 'P')
			read_number(&cursor, read_fixed(&cursor, 1));
	}
	return cursor.at ? found : none;
}

static int read_fde(struct tables *tables, const Dwarf_FDE *fde)
{
	struct cursor cursor = cursor_in(tables, &tables->frames, fde->start, fde->end);
	struct encodings encodings = read_cie(tables, fde->CIE_pointer);
	uint64_t start, lsda;

	if (encodings.lsda == DW_EH_PE_omit)
		return 0;
	start = read_pointer(&cursor, encodings.code);
	read_number(&cursor, encodings.code); /* the length of the code */
	read_uleb(&cursor);		      /* and of the augmentation data */
	lsda = read_pointer(&cursor, encodings.lsda);
	return lsda ? read_lsda(tables, lsda, start) : 0;
}

static bool find_section(Elf *elf, const char *wanted, struct section *ret)
{
	Elf_Scn *section = NULL;
	GElf_Shdr header;
	size_t names;

	if (elf_getshdrstrndx(elf, &names))
		return false;
	while ((section = elf_nextscn(elf, section)) && gelf_getshdr(section, &header)) {
		const char *name = elf_strptr(elf, names, header.sh_name);

		if (name && !strcmp(name, wanted)) {
			*ret = (struct section){ elf_rawdata(section, NULL), header.sh_addr };
			return ret->data && ret->data->d_buf;
		}
	}
	return false;
}

int call_sites_read(Elf *elf, struct symbol_list *list)
{
	struct tables tables = { .ident = (void *)elf_getident(elf, NULL), .list = list };
	Dwarf_CFI_Entry entry;
	Dwarf_Off offset = 0, next;
	int err = 0;

	if (!tables.ident || !find_section(elf, ".gcc_except_table", &tables.lsdas) ||
	    !find_section(elf, ".eh_frame", &tables.frames))
		return 0;
	tables.budget = tables.lsdas.data->d_size;
	for (; !err && !next_entry(&tables, offset, &next, &entry) && next > offset;
	     offset = next) {
		if (!dwarf_cfi_cie_p(&entry))
			err = read_fde(&tables, &entry.fde);
	}
	return err;
}
