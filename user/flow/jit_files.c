// SPDX-License-Identifier: MIT
#include "flow/jit_files.h"

#include <ctype.h>
#include <elf.h>
#include <stdlib.h>
#include <unistd.h>

#include "util/map.h"
#include "util/util.h"

/* A longer name is cut. A longer function is listed without its code. */
#define MAX_NAME_BYTES 1024
#define MAX_CODE_BYTES (256u << 10)

#define BUFFER_BYTES (1u << 20)

#define DUMP_MAGIC	   0x4a695444
#define DUMP_TIMES_ARE_TSC 1

enum {
	DUMP_LOAD,
	DUMP_MOVE,
};

struct dump_header {
	uint32_t magic, version, size, machine, padding, pid;
	uint64_t time, flags;
};

struct dump_record {
	uint32_t type, size;
	uint64_t time;
};

/* The name and the code follow. */
struct dump_load {
	struct dump_record record;
	uint32_t pid, tid;
	uint64_t vma, address, size, index;
};

struct dump_move {
	struct dump_record record;
	uint32_t pid, tid;
	uint64_t vma, old_address, address, size, index;
};

struct reader {
	struct jit_file file;
	struct record_sink *sink;
	struct map loads; /* a function's index to where its name is in the file */
	uint64_t offset;  /* of .buffer in the file */
	size_t filled;
	char buffer[BUFFER_BYTES];
	struct {
		struct ptwho_jit_function head;
		char rest[MAX_NAME_BYTES + 1 + MAX_CODE_BYTES];
	} out;
};

/* Returns the bytes from @offset on, and lowers *@size to as many as the file has. */
static const char *fetch(struct reader *reader, uint64_t offset, size_t *size)
{
	*size = min_u64(*size, reader->file.size - min_u64(offset, reader->file.size));
	if (offset < reader->offset || offset + *size > reader->offset + reader->filled) {
		ssize_t got = pread(reader->file.fd, reader->buffer, BUFFER_BYTES, (off_t)offset);

		reader->offset = offset;
		reader->filled = got < 0 ? 0 : got;
		*size = min_u64(*size, reader->filled);
	}
	return reader->buffer + (offset - reader->offset);
}

static bool fetch_whole(struct reader *reader, uint64_t offset, void *to, size_t size)
{
	size_t got = size;
	const char *bytes = fetch(reader, offset, &got);

	memcpy(to, bytes, got);
	return got == size;
}

/* Sends the function whose name is in reader->out, followed by @code_bytes of code. */
static int send(struct reader *reader, uint64_t time, uint64_t address, uint64_t size,
		size_t code_bytes)
{
	struct ptwho_record record = { .size = sizeof(reader->out.head) + strlen(reader->out.rest) +
					       1 + code_bytes,
				       .type = PTWHO_RECORD_JIT_FUNCTION,
				       .cpu = PTWHO_NO_CPU,
				       .time = reader->file.now };

	if (!size || address + size < address || !*reader->out.rest)
		return 0;
	reader->out.head = (struct ptwho_jit_function){ reader->file.space_id, address, size,
							time <= reader->file.now ? time : 0 };
	return record_put(reader->sink, &record, &reader->out);
}

static bool take_hex(char **text, uint64_t *ret)
{
	*text += strspn(*text, " \t");
	if (!isxdigit((unsigned char)**text))
		return false;
	*ret = strtoull(*text, text, 16);
	return **text == ' ' || **text == '\t';
}

/* A line is "START SIZE NAME", with both numbers in hexadecimal. */
static int read_line(struct reader *reader, const char *bytes, size_t length)
{
	char *line = reader->out.rest, *name = line;
	uint64_t address, size;

	while (length && isspace((unsigned char)bytes[length - 1]))
		length--;
	memcpy(line, bytes, length);
	line[length] = '\0';
	if (!take_hex(&name, &address) || !take_hex(&name, &size))
		return 0;
	name += strspn(name, " \t");
	memmove(line, name, strlen(name) + 1);
	return send(reader, 0, address, size, 0);
}

static int read_perf_map(struct reader *reader)
{
	bool starts_line = true;
	uint64_t offset = 0;
	int err = 0;

	while (!err) {
		size_t size = MAX_NAME_BYTES;
		const char *bytes = fetch(reader, offset, &size), *end = memchr(bytes, '\n', size);

		if (!size)
			break;
		if (end)
			size = end + 1 - bytes;
		if (starts_line)
			err = read_line(reader, bytes, size);
		starts_line = end;
		offset += size;
	}
	return err;
}

/* Copies the name at @offset to reader->out, and returns the place after it there. */
static char *read_name(struct reader *reader, uint64_t offset, size_t room)
{
	size_t length = min_u64(room, MAX_NAME_BYTES);
	ssize_t got = length;

	/* A move refers to a name far back, for which the buffer should not be filled anew. */
	if (offset < reader->offset)
		got = pread(reader->file.fd, reader->out.rest, length, (off_t)offset);
	else if (!fetch_whole(reader, offset, reader->out.rest, length))
		got = 0;
	reader->out.rest[got < 0 ? 0 : got] = '\0';
	return reader->out.rest + strlen(reader->out.rest) + 1;
}

static int read_load(struct reader *reader, uint64_t offset, uint32_t size)
{
	struct dump_load load;
	uint64_t *name;
	char *code;

	if (size <= sizeof(load) || !fetch_whole(reader, offset, &load, sizeof(load)) ||
	    load.size >= size - sizeof(load))
		return 0;
	name = map_get(&reader->loads, &load.index);
	if (!name)
		return -ENOMEM;
	*name = offset + sizeof(load);
	code = read_name(reader, *name, size - sizeof(load) - load.size);
	/* As in perf, the code is the end of the record. */
	if (load.size > MAX_CODE_BYTES ||
	    !fetch_whole(reader, offset + size - load.size, code, load.size))
		return send(reader, load.record.time, load.address, load.size, 0);
	return send(reader, load.record.time, load.address, load.size, load.size);
}

/* Code that moves has its relative jumps changed, so only its name is sent again. */
static int read_move(struct reader *reader, uint64_t offset, uint32_t size)
{
	struct dump_move move;
	const uint64_t *name;

	if (size < sizeof(move) || !fetch_whole(reader, offset, &move, sizeof(move)))
		return 0;
	name = map_find(&reader->loads, &move.index);
	if (!name)
		return 0;
	read_name(reader, *name, offset - *name);
	return send(reader, move.record.time, move.address, move.size, 0);
}

static int read_dump(struct reader *reader)
{
	struct dump_header header;
	struct dump_record record;
	int err = 0;

	if (!fetch_whole(reader, 0, &header, sizeof(header)) || header.magic != DUMP_MAGIC ||
	    header.size < sizeof(header) ||
	    (header.machine != EM_X86_64 && header.machine != EM_386))
		return -ENOEXEC;
	if (reader->file.size > MAX_JIT_FILE_BYTES)
		return -EFBIG;
	if (header.flags & DUMP_TIMES_ARE_TSC)
		reader->file.now = 0;
	for (uint64_t offset = header.size;
	     !err && fetch_whole(reader, offset, &record, sizeof(record)) &&
	     record.size >= sizeof(record) && record.size <= reader->file.size - offset;
	     offset += record.size) {
		if (record.type == DUMP_LOAD)
			err = read_load(reader, offset, record.size);
		else if (record.type == DUMP_MOVE)
			err = read_move(reader, offset, record.size);
	}
	return err;
}

static int read_with(int (*read_file)(struct reader *), const struct jit_file *file,
		     struct record_sink *sink)
{
	struct reader *reader = calloc(1, sizeof(*reader));
	int err;

	if (!reader)
		return -ENOMEM;
	reader->file = *file;
	reader->sink = sink;
	reader->loads = MAP_OF(uint64_t, uint64_t);
	err = read_file(reader);
	map_clear(&reader->loads);
	free(reader);
	return err;
}

int jit_read_perf_map(const struct jit_file *file, struct record_sink *sink)
{
	return file->size > MAX_JIT_FILE_BYTES ? -EFBIG : read_with(read_perf_map, file, sink);
}

int jit_read_dump(const struct jit_file *file, struct record_sink *sink)
{
	return read_with(read_dump, file, sink);
}
