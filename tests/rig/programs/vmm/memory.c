// SPDX-License-Identifier: MIT
/* The guest's memory: its program, its tables and its configuration. */
#include <elf.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "vmm.h"

#define PAGE_BYTES	 0x1000
#define LARGE_PAGE_BYTES 0x200000
#define PAE_ROOT_BYTES	 32
#define PRESENT		 0x01
#define WRITABLE	 0x02
#define LARGE		 0x80

#define DESCRIPTOR_CODE_64 0x00af9b000000ffff
#define DESCRIPTOR_CODE_32 0x00cf9b000000ffff
#define DESCRIPTOR_DATA	   0x00cf93000000ffff

static int open_guest(const char *name)
{
	char self[PATH_MAX] = "", path[2 * PATH_MAX];

	if (strchr(name, '/'))
		return checked(open(name, O_RDONLY), name);
	checked(readlink("/proc/self/exe", self, sizeof(self) - 1), "/proc/self/exe");
	snprintf(path, sizeof(path), "%s/guest-%s", dirname(self), name);
	return checked(open(path, O_RDONLY), path);
}

static void read_at(int file, void *data, size_t size, uint64_t offset)
{
	if (pread(file, data, size, offset) != (ssize_t)size)
		errx(EXIT_FAILURE, "the guest's file is cut short");
}

static Elf64_Phdr read_segment(int file, bool wide, uint64_t table, unsigned int index)
{
	Elf64_Phdr segment;
	Elf32_Phdr narrow;

	if (wide) {
		read_at(file, &segment, sizeof(segment), table + index * sizeof(segment));
		return segment;
	}
	read_at(file, &narrow, sizeof(narrow), table + index * sizeof(narrow));
	return (Elf64_Phdr){ .p_type = narrow.p_type,
			     .p_offset = narrow.p_offset,
			     .p_vaddr = narrow.p_vaddr,
			     .p_filesz = narrow.p_filesz,
			     .p_memsz = narrow.p_memsz };
}

static void load_program(struct vm *vm)
{
	int file = open_guest(vm->settings->guest);
	union {
		Elf64_Ehdr wide;
		Elf32_Ehdr narrow;
	} header;
	bool wide;

	read_at(file, &header, sizeof(header), 0);
	if (memcmp(header.wide.e_ident, ELFMAG, SELFMAG) != 0)
		errx(EXIT_FAILURE, "the guest is not an ELF file");
	wide = header.wide.e_ident[EI_CLASS] == ELFCLASS64;
	vm->long_mode = wide;
	vm->entry = wide ? header.wide.e_entry : header.narrow.e_entry;

	for (unsigned int i = 0; i < (wide ? header.wide.e_phnum : header.narrow.e_phnum); i++) {
		Elf64_Phdr segment = read_segment(
			file, wide, wide ? header.wide.e_phoff : header.narrow.e_phoff, i);

		if (segment.p_type != PT_LOAD)
			continue;
		if (segment.p_vaddr < GUEST_IMAGE || segment.p_vaddr > GUEST_MEMORY ||
		    segment.p_memsz > GUEST_MEMORY - segment.p_vaddr ||
		    segment.p_filesz > segment.p_memsz)
			errx(EXIT_FAILURE, "the guest must lie between %#x and %#x", GUEST_IMAGE,
			     GUEST_MEMORY);
		read_at(file, vm->memory + segment.p_vaddr, segment.p_filesz, segment.p_offset);
	}
	close(file);
}

static uint64_t *table_at(const struct vm *vm, uint64_t address)
{
	return (uint64_t *)(vm->memory + address);
}

static void build_tables(const struct vm *vm, struct guest_config *config)
{
	uint64_t *gdt = table_at(vm, GUEST_GDT);

	gdt[GUEST_CODE_SELECTOR / 8] = vm->long_mode ? DESCRIPTOR_CODE_64 : DESCRIPTOR_CODE_32;
	gdt[GUEST_DATA_SELECTOR / 8] = DESCRIPTOR_DATA;

	for (uint64_t page = 0; page < GUEST_MEMORY; page += LARGE_PAGE_BYTES)
		table_at(vm, GUEST_DIRECTORY)[page / LARGE_PAGE_BYTES] =
			page | LARGE | WRITABLE | PRESENT;
	*table_at(vm, GUEST_PDPT) = GUEST_DIRECTORY | WRITABLE | PRESENT;

	/* PAE's roots share a page, so only CR3's bits 11:5 tell them apart. */
	for (uint32_t i = 0; i < config->spaces; i++) {
		config->cr3[i] = GUEST_ROOTS + i * (vm->long_mode ? PAGE_BYTES : PAE_ROOT_BYTES);
		*table_at(vm, config->cr3[i]) =
			vm->long_mode ? GUEST_PDPT | WRITABLE | PRESENT : GUEST_DIRECTORY | PRESENT;
	}
}

void memory_create(struct vm *vm)
{
	struct kvm_userspace_memory_region region = { .memory_size = GUEST_MEMORY };

	vm->memory = mmap(NULL, GUEST_MEMORY, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			  -1, 0);
	if (vm->memory == MAP_FAILED)
		err(EXIT_FAILURE, "no memory for the guest");
	/* The simulator takes long to clear a huge page. */
	madvise(vm->memory, GUEST_MEMORY, MADV_NOHUGEPAGE);
	region.userspace_addr = (uintptr_t)vm->memory;
	kvm_ioctl(vm->fd, KVM_SET_USER_MEMORY_REGION, &region);

	load_program(vm);
	vm->config = vm->settings->config;
	build_tables(vm, &vm->config);
	memcpy(vm->memory + GUEST_CONFIG, &vm->config, sizeof(vm->config));
}
