// SPDX-License-Identifier: MIT
#include "flow/code_writer.h"

#include <stdlib.h>
#include <unistd.h>

#include "flow/elf_file.h"
#include "flow/file_key.h"
#include "flow/guest_kernel.h"
#include "flow/jit_writer.h"
#include "flow/kcore.h"
#include "live/live.h"
#include "live/sideband_image.h"
#include "util/host.h"
#include "util/map.h"

#define PART_BYTES (256u << 10)

/* For reading all guests' kernels. */
#define GUEST_KERNELS_NS (20 * NSEC_PER_SEC)

/* Files kept open while recording: half of the usual RLIMIT_NOFILE. Others open at the end. */
#define MAX_HELD_FILES 512

struct mapped_file {
	struct mapped_file *next;
	struct ptwho_image image;
	int fd;
	char path[];
};

struct watched_space {
	bool ran;
	struct mapped_file *waiting; /* its files, which are not opened until it runs */
};

struct code_writer {
	struct record_sink sink;
	struct binary_sink binaries;
	struct record_sink *next;
	struct code_writer_config config;
	struct code_writer_result result;
	struct map spaces; /* by id */
	struct map files;  /* struct file_key to a pointer to its struct mapped_file */
	struct jit_writer jit;
	bool ends;
	uint64_t end_time;
	int error; /* of .next */
	struct {
		struct ptwho_code head;
		uint8_t bytes[PART_BYTES];
	} part;
};

static int keep_file(struct code_writer *writer, struct mapped_file *file)
{
	struct file_key key = file_key_of(&file->image, 0);
	struct mapped_file **kept = map_get(&writer->files, &key);

	if (!kept || (*kept && (*kept)->fd >= 0)) {
		free(file);
		return kept ? 0 : -ENOMEM;
	}
	free(*kept);
	*kept = file;
	if (!writer->config.holds_no_files && map_count(&writer->files) <= MAX_HELD_FILES)
		file->fd = sideband_image_open(&file->image, file->path);
	return 0;
}

static int note_run(struct code_writer *writer, uint64_t space_id)
{
	struct watched_space *space = map_get(&writer->spaces, &space_id);
	int err = 0;

	if (!space)
		return -ENOMEM;
	space->ran = true;
	while (!err && space->waiting) {
		struct mapped_file *file = space->waiting;

		space->waiting = file->next;
		err = keep_file(writer, file);
	}
	return err;
}

static int note_image(struct code_writer *writer, const struct ptwho_record *record,
		      const void *payload)
{
	const char *path = record_path(record, payload, sizeof(struct ptwho_image));
	size_t path_bytes = strlen(path) + 1;
	struct watched_space *space;
	struct mapped_file *file;
	struct ptwho_image image;

	record_read(&image, sizeof(image), record, payload);
	if (!*path || image.flags & PTWHO_IMAGE_VDSO)
		return 0;
	space = map_get(&writer->spaces, &image.space.id);
	file = space ? malloc(sizeof(*file) + path_bytes) : NULL;
	if (!file)
		return -ENOMEM;
	*file = (struct mapped_file){ space->waiting, image, -1 };
	memcpy(file->path, path, path_bytes);
	space->waiting = file;
	if (space->ran || record->type == PTWHO_RECORD_IMAGE_LOAD)
		return note_run(writer, image.space.id);
	return 0;
}

static void forget_space(struct code_writer *writer, struct watched_space *space)
{
	if (!space)
		return;
	for (struct mapped_file *file = space->waiting, *next; file; file = next) {
		next = file->next;
		free(file);
	}
	map_remove(&writer->spaces, space);
}

static int watch(struct code_writer *writer, const struct ptwho_record *record, const void *payload)
{
	union {
		struct ptwho_thread thread; /* also the first member of a switch record */
		struct ptwho_space space;   /* also the first member of an image copy */
	} body;

	record_read(&body, sizeof(body), record, payload);
	switch (record->type) {
	case PTWHO_RECORD_IMAGE:
	case PTWHO_RECORD_IMAGE_LOAD:
		return note_image(writer, record, payload);
	case PTWHO_RECORD_THREAD:
		return body.thread.flags & PTWHO_THREAD_RUNNING ?
			       note_run(writer, body.thread.space.id) :
			       0;
	case PTWHO_RECORD_SWITCH:
		return note_run(writer, body.thread.space.id);
	case PTWHO_RECORD_IMAGE_COPY:
		return note_run(writer, body.space.id);
	default:
		return 0;
	}
}

static int write_binary(struct binary_sink *sink, struct ptwho_binary *binary)
{
	struct code_writer *writer = container_of(sink, struct code_writer, binaries);
	struct ptwho_record record = { .type = PTWHO_RECORD_CODE,
				       .cpu = PTWHO_NO_CPU,
				       .time = writer->end_time };
	uint64_t size = binary_size(binary);

	if (size > writer->config.limit - writer->result.bytes) {
		writer->result.over_limit++;
		size = 0;
	}
	writer->result.bytes += size;
	for (uint64_t done = 0; done < size && !writer->error; done += PART_BYTES) {
		size_t count = min_u64(size - done, PART_BYTES);

		writer->part.head = (struct ptwho_code){ size, done };
		memcpy(writer->part.bytes, (const char *)binary + done, count);
		record.size = sizeof(writer->part.head) + count;
		writer->error = record_put(writer->next, &record, &writer->part);
	}
	free(binary);
	return writer->error;
}

static void save_file(struct code_writer *writer, struct mapped_file *file)
{
	int fd = file->fd >= 0 ? file->fd : sideband_image_open(&file->image, file->path);
	int err = fd < 0 ? -ENOENT :
			   elf_file_read(fd, file->path, &file->image, SYSTEM_DEBUG_DIR,
					 &writer->binaries);

	if (err == -ENOEXEC) {
		err = jit_writer_save_dump(&writer->jit, fd, file->image.space.id);
		writer->error = err == -ENOEXEC ? 0 : err;
	}
	/* -ENOEXEC is no failure: a JIT compiler may map its code from a file that is not ELF. */
	writer->result.unreadable += err && err != -ENOEXEC;
	if (fd >= 0)
		close(fd);
	file->fd = -1;
}

/* A guest chooses its kernel's size and how long it takes, so each gets a share of what is left. */
static void save_guest_kernels(struct code_writer *writer, const struct introspector *introspector)
{
	uint64_t deadline = host_now() + GUEST_KERNELS_NS;
	const struct introspected_vm *vm = NULL;
	unsigned int left = 0;

	while ((vm = introspector_next_vm(introspector, vm)))
		left += vm->is_linux;
	while (left && !writer->error && (vm = introspector_next_vm(introspector, vm))) {
		uint64_t now = min_u64(host_now(), deadline);
		int err;

		if (!vm->is_linux)
			continue;
		err = guest_kernel_read(vm, (writer->config.limit - writer->result.bytes) / left,
					now + (deadline - now) / left, &writer->binaries);
		writer->result.unread_guests += err == -ENOEXEC;
		writer->result.over_limit += err == -EFBIG;
		left--;
	}
}

static int save(struct code_writer *writer)
{
	struct mapped_file **file;

	writer->error = jit_writer_save(&writer->jit);
	if (writer->config.kernel && !writer->error)
		writer->result.kernel_error = kcore_read("/proc", &writer->binaries);
	map_for_each(&writer->files, file) {
		if (!writer->error)
			save_file(writer, *file);
	}
	if (writer->config.kernel && writer->config.live && *writer->config.live)
		save_guest_kernels(writer, live_introspector(*writer->config.live));
	return writer->error;
}

static int put(struct record_sink *sink, const struct ptwho_record *record, const void *payload)
{
	struct code_writer *writer = container_of(sink, struct code_writer, sink);
	struct watched_space *space;
	int err = 0;

	if (record->type == PTWHO_RECORD_END && writer->ends) {
		writer->end_time = record->time;
		err = save(writer);
	} else if (record->type == PTWHO_RECORD_END) {
		/* The recording's next part begins with a full dump of the mappings. */
		map_for_each(&writer->spaces, space)
			forget_space(writer, space);
	} else if (writer->config.user) {
		err = watch(writer, record, payload);
		return err ?: jit_writer_put(&writer->jit, record, payload);
	}
	return err ?: record_put(writer->next, record, payload);
}

struct code_writer *code_writer_new(const struct code_writer_config *config,
				    struct record_sink *next)
{
	struct code_writer *writer = calloc(1, sizeof(*writer));

	if (!writer)
		return NULL;
	writer->sink.put = put;
	writer->binaries.take = write_binary;
	writer->next = next;
	writer->config = *config;
	jit_writer_init(&writer->jit, next, &writer->result, config->limit);
	writer->spaces = MAP_OF(uint64_t, struct watched_space);
	writer->files = MAP_OF(struct file_key, struct mapped_file *);
	return writer;
}

void code_writer_free(struct code_writer *writer)
{
	struct watched_space *space;
	struct mapped_file **file;

	if (!writer)
		return;
	map_for_each(&writer->spaces, space)
		forget_space(writer, space);
	map_for_each(&writer->files, file) {
		if ((*file)->fd >= 0)
			close((*file)->fd);
		free(*file);
	}
	jit_writer_done(&writer->jit);
	map_clear(&writer->files);
	free(writer);
}

struct record_sink *code_writer_sink(struct code_writer *writer)
{
	return &writer->sink;
}

void code_writer_expect_end(struct code_writer *writer)
{
	writer->ends = true;
}

const struct code_writer_result *code_writer_result(const struct code_writer *writer)
{
	return &writer->result;
}
