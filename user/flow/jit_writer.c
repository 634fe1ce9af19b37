// SPDX-License-Identifier: MIT
#include "flow/jit_writer.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "flow/elf_file.h"
#include "flow/file_key.h"
#include "flow/jit_files.h"
#include "util/host.h"

/* Folders and files kept open while recording. The code writer takes half of the usual limit. */
#define MAX_HELD_FILES 256

/* A file's times come from a coarse clock. */
#define FILE_TIME_SLACK_NS (100 * NSEC_PER_MSEC)

#define PAGEMAP_ENTRIES	 512
#define PAGEMAP_HAS_PAGE (3ull << 62) /* in memory, or swapped out */

/* The most of one process's address space that is searched for pages. */
#define MAX_SEARCHED_BYTES (64ull << 30)

struct jit_space {
	uint64_t id;
	uint64_t born, ended;
	int32_t pid;
	int32_t own_pid; /* in its own pid namespace */
	uid_t uid;
	bool ran, has_code, was_visited;
	int tmp; /* its own /tmp, or -1 */
	int map; /* its perf map, or -1 */
};

static FILE *open_in_proc(const struct jit_space *space, const char *name)
{
	char path[48];

	snprintf(path, sizeof(path), "/proc/%d/%s", space->pid, name);
	return fopen(path, "re");
}

/* The last number of a line of /proc/PID/status. */
static unsigned long last_number(const char *line)
{
	return strtoul(strrchr(line, '\t') ?: "", NULL, 10);
}

/* Notes where the process would write its perf map, while /proc still tells. */
static void visit(struct jit_writer *writer, struct jit_space *space)
{
	char root[32], line[256];
	FILE *status;

	if (!space->ran || !space->has_code || space->was_visited ||
	    writer->held_files >= MAX_HELD_FILES)
		return;
	space->was_visited = true;
	status = open_in_proc(space, "status");
	if (!status)
		return;
	while (fgets(line, sizeof(line), status)) {
		if (!strncmp(line, "Uid:", strlen("Uid:")))
			space->uid = last_number(line);
		else if (!strncmp(line, "NSpid:", strlen("NSpid:")))
			space->own_pid = (int32_t)last_number(line);
	}
	fclose(status);
	snprintf(root, sizeof(root), "/proc/%d/root", space->pid);
	space->tmp = find_in_root(root, "/tmp");
	writer->held_files += space->tmp >= 0;
}

static void close_held(struct jit_writer *writer, int *fd)
{
	if (*fd >= 0) {
		close(*fd);
		writer->held_files--;
	}
	*fd = -1;
}

/* A process that ended before we could visit it is taken to have shared our /tmp. */
static void open_map(struct jit_writer *writer, struct jit_space *space)
{
	char path[48];
	int place;

	if (space->tmp >= 0)
		snprintf(path, sizeof(path), "perf-%d.map", space->own_pid);
	else
		snprintf(path, sizeof(path), "/tmp/perf-%d.map", space->pid);
	place = openat(space->tmp >= 0 ? space->tmp : AT_FDCWD, path,
		       O_PATH | O_NOFOLLOW | O_CLOEXEC);
	close_held(writer, &space->tmp);
	if (place < 0)
		return;
	space->map = open_place(place);
	writer->held_files += space->map >= 0;
}

/*
 * Anyone can write to /tmp, and old maps stay there. So the file must belong to the process's user
 * or to root, and must last have been written in the process's lifetime.
 */
static bool is_own_map(const struct jit_space *space, const struct stat *status)
{
	struct timespec now;
	int64_t age;
	uint64_t written;

	clock_gettime(CLOCK_REALTIME, &now);
	if (status->st_mtim.tv_sec < 0 || status->st_mtim.tv_sec > now.tv_sec + 1)
		return false;
	age = (now.tv_sec - status->st_mtim.tv_sec) * (int64_t)NSEC_PER_SEC + now.tv_nsec -
	      status->st_mtim.tv_nsec;
	if (age > (int64_t)host_now())
		return false;
	written = host_now() - age;
	return (!status->st_uid || status->st_uid == space->uid) &&
	       written + FILE_TIME_SLACK_NS >= space->born &&
	       (!space->ended || written <= space->ended + FILE_TIME_SLACK_NS);
}

struct counting_sink {
	struct record_sink sink;
	uint64_t room;
};

static int count_record(struct record_sink *sink, const struct ptwho_record *record,
			const void *payload)
{
	struct counting_sink *counter = container_of(sink, struct counting_sink, sink);

	if (record->size > counter->room)
		return -EFBIG;
	counter->room -= record->size;
	return 0;
}

struct saving_sink {
	struct record_sink sink;
	struct jit_writer *writer;
};

/* The file may have been rewritten since it was measured. */
static int save_record(struct record_sink *sink, const struct ptwho_record *record,
		       const void *payload)
{
	struct jit_writer *writer = container_of(sink, struct saving_sink, sink)->writer;

	if (record->size > writer->limit - writer->result->bytes)
		return 0;
	writer->result->bytes += record->size;
	return record_put(writer->next, record, payload);
}

/* A list is saved whole or not at all, since its later functions may replace earlier ones. */
static int save_list(struct jit_writer *writer, int fd, uint64_t space_id,
		     int (*read_list)(const struct jit_file *, struct record_sink *))
{
	struct counting_sink counter = { { count_record }, writer->limit - writer->result->bytes };
	off_t size = lseek(fd, 0, SEEK_END);
	struct jit_file file = { fd, size < 0 ? 0 : size, space_id, host_now() };
	int err = read_list(&file, &counter.sink);

	if (err == -EFBIG) {
		writer->result->unread_lists++;
		return 0;
	}
	return err ?: read_list(&file, &(struct saving_sink){ { save_record }, writer }.sink);
}

int jit_writer_save_dump(struct jit_writer *writer, int fd, uint64_t space_id)
{
	return save_list(writer, fd, space_id, jit_read_dump);
}

static int save_map(struct jit_writer *writer, struct jit_space *space)
{
	struct stat status;
	int err = 0;

	if (!space->ended)
		open_map(writer, space);
	if (space->map < 0 || fstat(space->map, &status))
		return 0;
	if (is_own_map(space, &status))
		err = save_list(writer, space->map, space->id, jit_read_perf_map);
	else
		writer->result->foreign_maps++;
	close_held(writer, &space->map);
	return err;
}

/* Pages come before all other code, so they get only half of the room. */
static int put_page(struct jit_writer *writer, const struct ptwho_record *record,
		    const void *payload)
{
	struct ptwho_record loss = *record;
	struct ptwho_code_page page;

	record_read(&page, sizeof(page), record, payload);
	if (!(page.flags & PTWHO_PAGE_LOST) &&
	    writer->result->bytes + record->size <= writer->limit / 2) {
		writer->result->bytes += record->size;
		return record_put(writer->next, record, payload);
	}
	writer->result->has_lost_pages = true;
	page.flags = PTWHO_PAGE_LOST;
	loss.size = sizeof(page);
	return record_put(writer->next, &loss, &page);
}

struct process_memory {
	const struct jit_space *space;
	FILE *mem, *pagemap;
	uint64_t searched;
};

/* Reading a page that was never used would make the kernel map it, so the pagemap is asked. */
static int save_range(struct jit_writer *writer, struct process_memory *memory, uint64_t start,
		      uint64_t end)
{
	struct {
		struct ptwho_code_page head;
		uint8_t bytes[PTWHO_PAGE_BYTES];
	} page = { { memory->space->id, start, .uid = memory->space->uid } };
	struct ptwho_record record = { sizeof(page), PTWHO_RECORD_CODE_PAGE, .cpu = PTWHO_NO_CPU,
				       .time = host_now() };
	uint64_t entries[PAGEMAP_ENTRIES];
	__u64 *address = &page.head.address;
	int err = 0;

	while (!err && *address < end && memory->searched < MAX_SEARCHED_BYTES) {
		ssize_t got = pread(fileno(memory->pagemap), entries, sizeof(entries),
				    (off_t)(*address / PTWHO_PAGE_BYTES * sizeof(*entries)));

		if (got < (ssize_t)sizeof(*entries))
			break;
		for (size_t i = 0; !err && i < got / sizeof(*entries) && *address < end; i++) {
			if (entries[i] & PAGEMAP_HAS_PAGE &&
			    pread(fileno(memory->mem), page.bytes, PTWHO_PAGE_BYTES,
				  (off_t)*address) == PTWHO_PAGE_BYTES)
				err = put_page(writer, &record, &page);
			if (writer->result->bytes + sizeof(page) > writer->limit / 2)
				memory->searched = MAX_SEARCHED_BYTES;
			*address += PTWHO_PAGE_BYTES;
			memory->searched += PTWHO_PAGE_BYTES;
		}
	}
	return err;
}

/*
 * A line of /proc/PID/maps is "START-END rwxp OFFSET DEVICE INODE NAME", with zeros where there is
 * no file. The stack is left out, as in image.bpf.c.
 */
static bool is_anonymous_code(const char *line, uint64_t *ret_start, uint64_t *ret_end)
{
	char *rest;

	*ret_start = strtoull(line, &rest, 16);
	*ret_end = strtoull(rest + !!*rest, &rest, 16);
	return strlen(rest) > strlen(" rwxp") && rest[strlen(" rw")] == 'x' &&
	       strstr(rest, " 00:00 0 ") && !strchr(rest, '/') && !strstr(rest, "[v") &&
	       !strstr(rest, "[stack]");
}

static int save_pages(struct jit_writer *writer, const struct jit_space *space)
{
	struct process_memory memory = { space, open_in_proc(space, "mem"),
					 open_in_proc(space, "pagemap") };
	FILE *maps = open_in_proc(space, "maps"), *files[] = { maps, memory.mem, memory.pagemap };
	uint64_t start, end;
	char *line = NULL;
	size_t size = 0;
	int err = 0;

	while (!err && maps && memory.mem && memory.pagemap && getline(&line, &size, maps) > 0) {
		if (is_anonymous_code(line, &start, &end))
			err = save_range(writer, &memory, start, end);
	}
	writer->result->has_lost_pages |= memory.searched >= MAX_SEARCHED_BYTES;
	free(line);
	for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
		if (files[i])
			fclose(files[i]);
	}
	return err;
}

int jit_writer_save(struct jit_writer *writer)
{
	struct jit_space *space;
	int err = 0;

	/* The pages first, since the processes may change them or exit. */
	map_for_each(&writer->spaces, space) {
		if (!err && space->ran && space->has_code && !space->ended)
			err = save_pages(writer, space);
	}
	map_for_each(&writer->spaces, space) {
		if (!err && space->ran && space->has_code)
			err = save_map(writer, space);
	}
	return err;
}

static struct jit_space *get_space(struct jit_writer *writer, uint64_t id, int32_t pid,
				   uint64_t born)
{
	struct jit_space *space = map_get(&writer->spaces, &id);

	if (space && !space->id)
		*space = (struct jit_space){ id,	born,	  .pid = pid, .own_pid = pid,
					     .tmp = -1, .map = -1 };
	return space;
}

static int note_image(struct jit_writer *writer, const struct ptwho_record *record,
		      const struct ptwho_image *image, const char *path)
{
	struct jit_space *space = get_space(writer, image->space.id, image->pid, record->time);

	if (!space)
		return -ENOMEM;
	space->ran |= record->type == PTWHO_RECORD_IMAGE_LOAD;
	space->has_code |= !*path;
	visit(writer, space);
	return 0;
}

static int note_copy(struct jit_writer *writer, const struct ptwho_record *record,
		     const struct ptwho_image_copy *copy)
{
	const struct jit_space *from = map_find(&writer->spaces, &copy->from.id);
	struct jit_space *space = get_space(writer, copy->to.id, copy->pid, record->time);

	if (!space)
		return -ENOMEM;
	space->has_code |= from && from->has_code;
	return 0;
}

static int note_thread(struct jit_writer *writer, const struct ptwho_thread *thread, bool runs)
{
	struct jit_space *space;

	if (!thread->space.id || thread->flags & PTWHO_THREAD_KERNEL)
		return 0;
	space = get_space(writer, thread->space.id, thread->pid, thread->process_born);
	if (!space)
		return -ENOMEM;
	space->ran |= runs;
	visit(writer, space);
	return 0;
}

static void note_end(struct jit_writer *writer, uint64_t space_id, uint64_t time)
{
	struct jit_space *space = map_find(&writer->spaces, &space_id);

	if (!space || space->ended)
		return;
	space->ended = time;
	if (space->ran && space->has_code &&
	    (space->tmp >= 0 || writer->held_files < MAX_HELD_FILES))
		open_map(writer, space);
	if (space->map < 0)
		map_remove(&writer->spaces, space);
}

/* Another process may be the one that takes an address space down. */
static void note_user(struct jit_writer *writer, const struct ptwho_record *record,
		      const struct ptwho_code_page *page)
{
	struct jit_space *space = map_find(&writer->spaces, &page->space_id);

	if (space && space->pid == record->pid && space->tmp < 0)
		space->uid = page->uid;
}

int jit_writer_put(struct jit_writer *writer, const struct ptwho_record *record,
		   const void *payload)
{
	union {
		struct ptwho_thread thread; /* also the first member of a switch record */
		struct ptwho_space space;
		struct ptwho_image image;
		struct ptwho_image_copy copy;
		struct ptwho_code_page page;
	} body;
	int err = 0;

	record_read(&body, sizeof(body), record, payload);
	switch (record->type) {
	case PTWHO_RECORD_IMAGE:
	case PTWHO_RECORD_IMAGE_LOAD:
		err = note_image(writer, record, &body.image,
				 record_path(record, payload, sizeof(body.image)));
		break;
	case PTWHO_RECORD_IMAGE_COPY:
		err = note_copy(writer, record, &body.copy);
		break;
	case PTWHO_RECORD_THREAD:
		err = note_thread(writer, &body.thread, body.thread.flags & PTWHO_THREAD_RUNNING);
		break;
	case PTWHO_RECORD_SWITCH:
		err = note_thread(writer, &body.thread, true);
		break;
	case PTWHO_RECORD_SPACE_END:
		note_end(writer, body.space.id, record->time);
		break;
	case PTWHO_RECORD_CODE_PAGE:
		note_user(writer, record, &body.page);
		return put_page(writer, record, payload);
	default:
		break;
	}
	return err ?: record_put(writer->next, record, payload);
}

void jit_writer_init(struct jit_writer *writer, struct record_sink *next,
		     struct code_writer_result *result, uint64_t limit)
{
	*writer = (struct jit_writer){ next, result, limit, MAP_OF(uint64_t, struct jit_space) };
}

void jit_writer_done(struct jit_writer *writer)
{
	struct jit_space *space;

	map_for_each(&writer->spaces, space) {
		close_held(writer, &space->tmp);
		close_held(writer, &space->map);
	}
	map_clear(&writer->spaces);
}
