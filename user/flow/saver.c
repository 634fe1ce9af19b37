// SPDX-License-Identifier: MIT
#include "flow/saver.h"

#include <stdlib.h>
#include <unistd.h>

#include "flow/elf_file.h"
#include "flow/file_key.h"
#include "flow/kcore.h"
#include "live/sideband_image.h"
#include "util/map.h"

#define PART_BYTES (256u << 10)

/* Half of the usual limit on descriptors. Further files are opened at the end. */
#define MOST_HELD_FILES 512

struct mapped_file {
	struct mapped_file *next;
	struct ptwho_image image;
	int fd;
	char path[];
};

struct watched_space {
	bool ran;
	struct mapped_file *waiting; /* until it runs */
};

struct saver {
	struct record_sink sink;
	struct binary_sink binaries;
	struct record_sink *next;
	struct saver_config config;
	struct saver_result result;
	struct map spaces; /* by id */
	struct map files;  /* struct file_key to a pointer to its struct mapped_file */
	bool ends;
	uint64_t end_time;
	int error; /* of .next */
	struct {
		struct ptwho_code head;
		uint8_t bytes[PART_BYTES];
	} part;
};

static int keep_file(struct saver *saver, struct mapped_file *file)
{
	struct file_key key = file_key_of(&file->image, 0);
	struct mapped_file **kept = map_get(&saver->files, &key);

	if (!kept || (*kept && (*kept)->fd >= 0)) {
		free(file);
		return kept ? 0 : -ENOMEM;
	}
	free(*kept);
	*kept = file;
	if (map_count(&saver->files) <= MOST_HELD_FILES)
		file->fd = sideband_image_open(&file->image, file->path);
	return 0;
}

static int note_run(struct saver *saver, uint64_t space_id)
{
	struct watched_space *space = map_get(&saver->spaces, &space_id);
	int err = 0;

	if (!space)
		return -ENOMEM;
	space->ran = true;
	while (!err && space->waiting) {
		struct mapped_file *file = space->waiting;

		space->waiting = file->next;
		err = keep_file(saver, file);
	}
	return err;
}

static int note_image(struct saver *saver, const struct ptwho_record *record, const void *payload)
{
	const char *path = record_path(record, payload, sizeof(struct ptwho_image));
	size_t path_bytes = strlen(path) + 1;
	struct watched_space *space;
	struct mapped_file *file;
	struct ptwho_image image;

	record_read(&image, sizeof(image), record, payload);
	if (!*path || image.flags & PTWHO_IMAGE_VDSO)
		return 0;
	space = map_get(&saver->spaces, &image.space.id);
	file = space ? malloc(sizeof(*file) + path_bytes) : NULL;
	if (!file)
		return -ENOMEM;
	*file = (struct mapped_file){ space->waiting, image, -1 };
	memcpy(file->path, path, path_bytes);
	space->waiting = file;
	if (space->ran || record->type == PTWHO_RECORD_IMAGE_LOAD)
		return note_run(saver, image.space.id);
	return 0;
}

static void forget_space(struct saver *saver, struct watched_space *space)
{
	if (!space)
		return;
	for (struct mapped_file *file = space->waiting, *next; file; file = next) {
		next = file->next;
		free(file);
	}
	map_remove(&saver->spaces, space);
}

static int watch(struct saver *saver, const struct ptwho_record *record, const void *payload)
{
	union {
		struct ptwho_thread thread; /* with which a switch begins */
		struct ptwho_space space;   /* and with which a copy does */
	} body;

	record_read(&body, sizeof(body), record, payload);
	switch (record->type) {
	case PTWHO_RECORD_IMAGE:
	case PTWHO_RECORD_IMAGE_LOAD:
		return note_image(saver, record, payload);
	case PTWHO_RECORD_THREAD:
		return body.thread.flags & PTWHO_THREAD_RUNNING ?
			       note_run(saver, body.thread.space.id) :
			       0;
	case PTWHO_RECORD_SWITCH:
		return note_run(saver, body.thread.space.id);
	case PTWHO_RECORD_IMAGE_COPY:
		return note_run(saver, body.space.id);
	default:
		return 0;
	}
}

static int write_binary(struct binary_sink *sink, struct ptwho_binary *binary)
{
	struct saver *saver = container_of(sink, struct saver, binaries);
	struct ptwho_record record = { .type = PTWHO_RECORD_CODE,
				       .cpu = PTWHO_NO_CPU,
				       .time = saver->end_time };
	uint64_t size = binary_size(binary);

	if (size > saver->config.limit - saver->result.bytes) {
		saver->result.over_limit++;
		size = 0;
	}
	saver->result.bytes += size;
	for (uint64_t done = 0; done < size && !saver->error; done += PART_BYTES) {
		size_t count = min_u64(size - done, PART_BYTES);

		saver->part.head = (struct ptwho_code){ size, done };
		memcpy(saver->part.bytes, (const char *)binary + done, count);
		record.size = sizeof(saver->part.head) + count;
		saver->error = record_put(saver->next, &record, &saver->part);
	}
	free(binary);
	return saver->error;
}

static void save_file(struct saver *saver, struct mapped_file *file)
{
	int fd = file->fd >= 0 ? file->fd : sideband_image_open(&file->image, file->path);
	int err = fd < 0 ? -ENOENT :
			   elf_file_read(fd, file->path, &file->image, SYSTEM_DEBUG_DIR,
					 &saver->binaries);

	/* A compiler at run time may map its output from a file that is no ELF file. */
	saver->result.unreadable += err && err != -ENOEXEC;
	if (fd >= 0)
		close(fd);
	file->fd = -1;
}

static int save(struct saver *saver)
{
	struct mapped_file **file;

	if (saver->config.kernel)
		saver->result.kernel_error = kcore_read("/proc", &saver->binaries);
	map_for_each(&saver->files, file) {
		if (!saver->error)
			save_file(saver, *file);
	}
	return saver->error;
}

static int put(struct record_sink *sink, const struct ptwho_record *record, const void *payload)
{
	struct saver *saver = container_of(sink, struct saver, sink);
	struct watched_space *space;
	int err = 0;

	if (record->type == PTWHO_RECORD_END && saver->ends) {
		saver->end_time = record->time;
		err = save(saver);
	} else if (record->type == PTWHO_RECORD_END) {
		/* The next part states every mapping anew. */
		map_for_each(&saver->spaces, space)
			forget_space(saver, space);
	} else if (saver->config.user) {
		err = watch(saver, record, payload);
	}
	return err ?: record_put(saver->next, record, payload);
}

struct saver *saver_new(const struct saver_config *config, struct record_sink *next)
{
	struct saver *saver = calloc(1, sizeof(*saver));

	if (!saver)
		return NULL;
	saver->sink.put = put;
	saver->binaries.take = write_binary;
	saver->next = next;
	saver->config = *config;
	saver->spaces = MAP_OF(uint64_t, struct watched_space);
	saver->files = MAP_OF(struct file_key, struct mapped_file *);
	return saver;
}

void saver_free(struct saver *saver)
{
	struct watched_space *space;
	struct mapped_file **file;

	if (!saver)
		return;
	map_for_each(&saver->spaces, space)
		forget_space(saver, space);
	map_for_each(&saver->files, file) {
		if ((*file)->fd >= 0)
			close((*file)->fd);
		free(*file);
	}
	map_clear(&saver->files);
	free(saver);
}

struct record_sink *saver_sink(struct saver *saver)
{
	return &saver->sink;
}

void saver_expect_end(struct saver *saver)
{
	saver->ends = true;
}

const struct saver_result *saver_result(const struct saver *saver)
{
	return &saver->result;
}
