// SPDX-License-Identifier: MIT
/* The process gets one REQUEST_MACHINE, and answers with the binary's bytes in datagrams. */
#include "flow/guest_kernel.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "flow/kcore.h"
#include "introspect/kallsyms.h"
#include "introspect/kernel.h"
#include "introspect/process.h"
#include "introspect/sandbox.h"
#include "util/host.h"
#include "util/util.h"

#define MAX_KERNEL_BYTES (128u << 20)
#define DATAGRAM_BYTES	 (64u << 10)

/* The process is short-lived, so it frees nothing. */
static struct ptwho_binary *make_binary(struct guest_memory *memory,
					const struct guest_registers *registers)
{
	static const char *const ends[] = { "_stext", "_etext" };
	struct kallsyms_cursor cursor = {};
	struct symbol_list list = {};
	struct ptwho_binary *binary;
	struct kernel_image image;
	struct kallsyms kallsyms;
	uint64_t text[2];
	uint8_t *code;

	memory->budget = KERNEL_SEARCH_BYTES;
	if (image_find(memory, registers, &image) ||
	    kernel_read_symbols(memory, &image, registers->lstar, &kallsyms))
		return NULL;
	kallsyms_look_up(&kallsyms, ends, ARRAY_SIZE(ends), text);
	if (!is_in_image(text[0]) || text[1] - text[0] > MAX_KERNEL_BYTES)
		return NULL;
	/* NOLINTBEGIN(clang-analyzer-unix.Malloc): the list keeps each name */
	while (kallsyms_next(&kallsyms, &cursor)) {
		char *name = strdup(cursor.text + 1);

		if (!name || kernel_symbol_add(&list, cursor.address, *cursor.text, name))
			return NULL;
	}
	/* NOLINTEND(clang-analyzer-unix.Malloc) */
	symbol_list_sort(&list);
	binary = binary_new(&(struct ptwho_binary){ text[0], .code_bytes = text[1] - text[0] },
			    KERNEL_NAME, &list, &code);
	memory->budget = MAX_KERNEL_BYTES;
	return binary && memory_read(memory, text[0] - image.shift, code, binary->code_bytes) ?
		       binary :
		       NULL;
}

int guest_kernel_main(void)
{
	const struct ptwho_binary *binary;
	struct request request;
	struct vmm_memory vmm;

	if (sandbox_enter() || read(READER_SOCKET, &request, sizeof(request)) <= 0)
		return EXIT_FAILURE;
	vmm_memory_init(&vmm, READER_MEM, READER_PAGEMAP);
	vmm.memory.slots = request.machine.slots;
	binary = make_binary(&vmm.memory, &request.machine.registers);
	for (size_t done = 0; binary && done < binary_size(binary); done += DATAGRAM_BYTES) {
		if (write(READER_SOCKET, (const char *)binary + done,
			  min_u64(binary_size(binary) - done, DATAGRAM_BYTES)) < 0)
			break;
	}
	return EXIT_SUCCESS;
}

/* Returns how many bytes came before the process hung up, or took too long. */
static size_t receive(int socket, void *to, uint64_t deadline)
{
	size_t size = 0;

	while (size < MAX_KERNEL_BYTES && host_now() < deadline) {
		ssize_t got;

		if (poll(&(struct pollfd){ socket, POLLIN }, 1, 100) <= 0)
			continue;
		got = read(socket, (char *)to + size, MAX_KERNEL_BYTES - size);
		if (got <= 0)
			break;
		size += got;
	}
	return size;
}

int guest_kernel_read(const struct introspected_vm *vm, uint64_t room, uint64_t deadline,
		      struct binary_sink *sink)
{
	struct request request = { REQUEST_MACHINE, .machine = *vm->machine };
	struct ptwho_binary *binary = malloc(MAX_KERNEL_BYTES);
	struct reader_process process = {};
	size_t size = 0;

	if (binary && !reader_process_start(&process, GUEST_KERNEL_ARGUMENT, vm->pid) &&
	    reader_process_send(&process, &request, sizeof(request.machine)))
		size = receive(process.socket, binary, deadline);
	reader_process_stop(&process, NULL);
	if (size >= sizeof(*binary) && size <= room) {
		binary->flags = PTWHO_BINARY_GUEST_KERNEL;
		binary->inode = vm->id;
		binary->offset = vm->booted;
		binary->major = binary->minor = binary->build_id_size = 0;
		if (binary_is_sound(binary, size))
			return sink->take(sink, binary);
	}
	free(binary);
	return size > room ? -EFBIG : -ENOEXEC;
}
