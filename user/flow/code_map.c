// SPDX-License-Identifier: MIT
#include "flow/code_map.h"

#include <fnmatch.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "flow/elf_file.h"
#include "flow/file_key.h"
#include "flow/jit_code.h"
#include "flow/jit_files.h"
#include "util/array.h"
#include "util/io.h"
#include "util/map.h"

#define VDSO_NAME "[vdso]"

/* A JIT compiler maps its jitdump file as if it were code, so that profilers learn of it. */
#define JITDUMP_PATTERN "*/jit-*.dump"

/* How far back a new mapping is compared with the earlier ones. */
#define RECENT_MAPPINGS 64

struct file {
	struct sought_file source;
	struct code *code;
	struct function missing;
	bool sought;
	bool saved;    /* the code is the capture's */
	bool borrowed; /* .code belongs to the host's saved file with the same build id */
};

/*
 * Mappings are never removed. Code can run only where something is mapped, so the latest mapping of
 * an address is the right one.
 */
struct mapping {
	uint64_t since;
	uint64_t start, length, offset;
	struct file *file; /* NULL for anonymous memory */
	bool is_writable;
};

struct space_key {
	uint64_t vm_id, space_id;
};

struct space {
	/* The space that it was forked from, whose first .inherited mappings it shares. */
	const struct space *parent;
	size_t inherited;
	struct mapping *mappings;
	size_t count, capacity;
	struct file *jitdump; /* until it has been sought */
};

struct code_map {
	pthread_mutex_t lock; /* for the loading of code */
	struct map files;     /* by struct file_key */
	struct map spaces;    /* by struct space_key */
	struct map jits;      /* a struct space_key to its struct jit_code * */
	struct file vdso;
	struct code *kernel;
	struct map guest_kernels; /* a VM's id to its struct code * */
	struct code_search search;

	uint8_t *parts; /* of the binary that is being read */
	size_t part_bytes, part_capacity;
};

static int add_guest_kernel(struct code_map *code_map, struct ptwho_binary *binary, uint64_t time)
{
	struct code **list = map_get(&code_map->guest_kernels, &binary->inode);

	if (list)
		return code_append(list, binary, time);
	free(binary);
	return -ENOMEM;
}

static int add_saved(struct code_map *code_map, struct ptwho_binary *binary, uint64_t time)
{
	struct ptwho_image image = { .inode = binary->inode,
				     .major = binary->major,
				     .minor = binary->minor,
				     .build_id_size = binary->build_id_size };
	struct file_key key;
	struct file *file;

	if (binary->flags & PTWHO_BINARY_KERNEL)
		return code_append(&code_map->kernel, binary, time);
	if (binary->flags & PTWHO_BINARY_GUEST_KERNEL)
		return add_guest_kernel(code_map, binary, time);
	memcpy(image.build_id, binary->build_id, sizeof(image.build_id));
	key = file_key_of(&image, 0);
	file = map_get(&code_map->files, &key);
	if (file) {
		file->saved = true;
		return code_append(&file->code, binary, UINT64_MAX);
	}
	free(binary);
	return -ENOMEM;
}

/* Joins the parts of a saved binary. A binary that has lost a part to damage is dropped. */
static int put_code(struct code_map *code_map, const struct ptwho_record *record,
		    const void *payload)
{
	size_t size = record->size - sizeof(struct ptwho_code);
	struct ptwho_binary *binary;
	struct ptwho_code part;

	record_read(&part, sizeof(part), record, payload);
	if (!part.offset)
		code_map->part_bytes = 0;
	if (record->size <= sizeof(part) || part.offset != code_map->part_bytes ||
	    part.size > MAX_BINARY_BYTES || part.offset + size > part.size)
		return 0;
	if (array_reserve(&code_map->parts, &code_map->part_capacity, part.offset + size))
		return -ENOMEM;
	memcpy(code_map->parts + part.offset, (const char *)payload + sizeof(part), size);
	code_map->part_bytes += size;

	binary = (void *)code_map->parts;
	if (code_map->part_bytes < part.size || !binary_is_sound(binary, part.size))
		return 0;
	code_map->parts = NULL;
	code_map->part_bytes = code_map->part_capacity = 0;
	return add_saved(code_map, binary, record->time);
}

static int put_vdso(struct code_map *code_map, const struct ptwho_record *record,
		    const void *payload)
{
	int fd, err;

	if (code_map->vdso.code)
		return 0;
	fd = memfd_create(VDSO_NAME, MFD_CLOEXEC);
	if (fd < 0)
		return -errno;
	(void)write_all(fd, payload, record->size);
	err = code_search_read_elf(&code_map->search, fd, VDSO_NAME, NULL, &code_map->vdso.code);
	return err == -ENOMEM ? err : 0;
}

static struct file *get_file(struct code_map *code_map, uint64_t vm_id,
			     const struct ptwho_image *image, const char *path)
{
	struct file_key key = file_key_of(image, vm_id);
	struct file *file;

	/* The capture holds only one vDSO: the host's 64-bit one. */
	if (!strcmp(path, VDSO_NAME) && !vm_id && image->address > UINT32_MAX)
		return &code_map->vdso;
	file = map_get(&code_map->files, &key);
	if (!file || file->source.path)
		return file;
	file->source.image = *image;
	file->source.path = strdup(path);
	file->missing = function_hole;
	file->missing.file = file->source.path;
	return file->source.path ? file : NULL;
}

/* A JIT compiler makes the same memory executable again each time that it has added to it. */
static bool changes_nothing(const struct space *space, const struct mapping *added)
{
	for (size_t i = 1; !added->file && i <= min_u64(space->count, RECENT_MAPPINGS); i++) {
		const struct mapping *old = &space->mappings[space->count - i];

		if (old->start < added->start + added->length &&
		    added->start < old->start + old->length)
			return !old->file && old->is_writable == added->is_writable &&
			       old->start <= added->start &&
			       added->start + added->length <= old->start + old->length;
	}
	return false;
}

static int add_mapping(struct space *space, struct mapping mapping)
{
	if (space && changes_nothing(space, &mapping))
		return 0;
	if (!space || array_reserve(&space->mappings, &space->capacity, space->count + 1))
		return -ENOMEM;
	space->mappings[space->count++] = mapping;
	if (mapping.file && mapping.file->source.path &&
	    !fnmatch(JITDUMP_PATTERN, mapping.file->source.path, 0))
		space->jitdump = mapping.file;
	return 0;
}

static int put_image(struct code_map *code_map, uint64_t vm_id, uint64_t time,
		     const struct ptwho_image *image, const char *path)
{
	struct space_key key = { vm_id, image->space.id };
	struct file *file = *path ? get_file(code_map, vm_id, image, path) : NULL;

	if (*path && !file)
		return -ENOMEM;
	if (!key.space_id || image->address + image->length <= image->address)
		return 0;
	return add_mapping(map_get(&code_map->spaces, &key),
			   (struct mapping){ time, image->address, image->length, image->offset,
					     file, image->flags & PTWHO_IMAGE_WRITABLE });
}

static int put_copy(struct code_map *code_map, uint64_t vm_id, const struct ptwho_image_copy *copy)
{
	const struct space *from =
		map_find(&code_map->spaces, &(struct space_key){ vm_id, copy->from.id });
	struct space_key key = { vm_id, copy->to.id };
	struct space *to;

	/* It may exist already: where two parts of a capture meet, both may have the record. */
	if (!from || !key.space_id || map_find(&code_map->spaces, &key))
		return 0;
	to = map_get(&code_map->spaces, &key);
	if (!to)
		return -ENOMEM;
	*to = from->count ? (struct space){ from, from->count } :
			    (struct space){ from->parent, from->inherited };
	return 0;
}

static struct jit_code *get_jit(struct code_map *code_map, struct space_key key)
{
	struct jit_code **jit = map_get(&code_map->jits, &key);

	if (jit && !*jit)
		*jit = jit_code_new();
	return jit ? *jit : NULL;
}

int code_map_put(struct code_map *code_map, const struct ptwho_record *record, const void *payload)
{
	union {
		struct ptwho_image image;
		struct ptwho_image_copy copy;
		struct ptwho_guest_image guest;
		struct ptwho_guest_image_copy guest_copy;
		uint64_t space_id; /* the first field of a page, and of a JIT's function */
	} body;
	struct jit_code *jit;

	record_read(&body, sizeof(body), record, payload);
	switch (record->type) {
	case PTWHO_RECORD_CODE:
		return put_code(code_map, record, payload);
	case PTWHO_RECORD_CODE_PAGE:
	case PTWHO_RECORD_JIT_FUNCTION:
		jit = get_jit(code_map, (struct space_key){ 0, body.space_id });
		return jit ? jit_code_put(jit, record, payload) : -ENOMEM;
	case PTWHO_RECORD_VDSO:
		return put_vdso(code_map, record, payload);
	case PTWHO_RECORD_IMAGE:
	case PTWHO_RECORD_IMAGE_LOAD:
		return put_image(code_map, 0, record->time, &body.image,
				 record_path(record, payload, sizeof(body.image)));
	case PTWHO_RECORD_IMAGE_COPY:
		return put_copy(code_map, 0, &body.copy);
	case PTWHO_RECORD_GUEST_IMAGE:
		return put_image(code_map, body.guest.vm_id, record->time, &body.guest.image,
				 record_path(record, payload, sizeof(body.guest)));
	case PTWHO_RECORD_GUEST_IMAGE_COPY:
		return put_copy(code_map, body.guest_copy.vm_id, &body.guest_copy.copy);
	default:
		return 0;
	}
}

/* For a guest's file, uses the code saved from a host file with the same build id, if any. */
static void borrow(struct code_map *code_map, struct file *file)
{
	struct file_key key = file_key_of(&file->source.image, 0);
	const struct file *twin = key.build_id_size ? map_find(&code_map->files, &key) : NULL;

	file->borrowed = twin && twin->saved;
	file->code = file->borrowed ? twin->code : NULL;
}

static int seek_file(struct code_map *code_map, struct file *file, const struct identity *who)
{
	int err = code_search_load(&code_map->search, &file->source, who, &file->code);

	if (!err && !file->code && who->where != WHERE_HOST)
		borrow(code_map, file);
	return err;
}

struct jit_sink {
	struct record_sink sink;
	struct jit_code *jit;
};

static int put_in_jit(struct record_sink *sink, const struct ptwho_record *record,
		      const void *payload)
{
	return jit_code_put(container_of(sink, struct jit_sink, sink)->jit, record, payload);
}

/* Only the recorder knows that a jitdump file's clock is the trace's, so no times are used here. */
static int seek_jitdump(struct code_map *code_map, const struct file *file,
			const struct identity *who, struct jit_code *jit)
{
	int fd = code_search_open(&code_map->search, &file->source, who), err;
	off_t size;

	if (fd < 0)
		return 0;
	size = lseek(fd, 0, SEEK_END);
	err = jit_read_dump(&(struct jit_file){ fd, size < 0 ? 0 : size },
			    &(struct jit_sink){ { put_in_jit }, jit }.sink);
	close(fd);
	return err == -ENOMEM ? err : 0;
}

static bool find_in_kernel(struct code *list, uint64_t time, uint64_t address,
			   struct region *region)
{
	for (struct code *code = list; code; code = code->next) {
		if (code->saved < time)
			continue;
		if (code->binary->flags & PTWHO_BINARY_GUEST_KERNEL &&
		    time < code->binary->offset) {
			region->until = min_u64(region->until, code->binary->offset - 1);
			continue;
		}
		region->until = min_u64(region->until, code->saved);
		if (is_kernel_address(code->binary->address) == is_kernel_address(address))
			region->blind =
				is_kernel_address(address) ? &function_kernel_hole : &function_hole;
		if (region_narrow(region, address, code->binary->address,
				  code->binary->code_bytes)) {
			region->code = code;
			region->base = code->binary->address;
			return true;
		}
	}
	return false;
}

static const struct mapping *find_mapping(const struct space *space, uint64_t time,
					  uint64_t address, struct region *region)
{
	for (size_t count = space ? space->count : 0; space;
	     count = space->inherited, space = space->parent) {
		while (count--) {
			const struct mapping *mapping = &space->mappings[count];

			if (mapping->since > time)
				region->until = min_u64(region->until, mapping->since - 1);
			else if (region_narrow(region, address, mapping->start, mapping->length))
				return mapping;
		}
	}
	return NULL;
}

static int find_in_file(struct code_map *code_map, const struct identity *who,
			const struct mapping *mapping, uint64_t address, struct region *region)
{
	struct file *file = mapping->file;
	int err = 0;

	if (!file->code && !file->sought)
		err = seek_file(code_map, file, who);
	file->sought = true;
	region->blind = &file->missing;
	for (struct code *code = file->code; code && !region->code; code = code->next) {
		region->base = mapping->start - mapping->offset + code->binary->offset;
		if (region_narrow(region, address, region->base, code->binary->code_bytes))
			region->code = code;
	}
	return err;
}

static int find_in_space(struct code_map *code_map, const struct identity *who, uint64_t time,
			 uint64_t address, struct region *region)
{
	struct space_key key = { who->where == WHERE_GUEST ? who->vm_id : 0, who->space_id };
	struct space *space = map_find(&code_map->spaces, &key);
	const struct mapping *mapping = find_mapping(space, time, address, region);
	struct jit_code *jit;
	int err = 0;

	if (space)
		region->blind = mapping ? &function_anonymous : &function_hole;
	if (mapping && mapping->file)
		err = find_in_file(code_map, who, mapping, address, region);
	if (err || !mapping || region->code)
		return err;

	/* A JIT compiler may also run its code from a file that it shares with itself. */
	jit = get_jit(code_map, key);
	if (!jit)
		return -ENOMEM;
	if (space->jitdump && !jit_code_has_functions(jit))
		err = seek_jitdump(code_map, space->jitdump, who, jit);
	space->jitdump = NULL;
	return err ?: jit_code_find(jit, time, address, mapping->is_writable, region);
}

static int find(struct code_map *code_map, const struct identity *who, uint64_t time,
		uint64_t address, struct region *region)
{
	struct code **guest_kernel = map_find(&code_map->guest_kernels, &who->vm_id);

	for (struct user_code *user_code = code_map->search.user_code; user_code;
	     user_code = user_code->next)
		if (user_code_is_for(user_code, who) &&
		    find_in_kernel(user_code->kernel, time, address, region))
			return 0;
	if (!region_narrow(region, address, 1ull << 63, 1ull << 63))
		return find_in_space(code_map, who, time, address, region);
	if (who->where == WHERE_HOST)
		find_in_kernel(code_map->kernel, time, address, region);
	else if (guest_kernel)
		find_in_kernel(*guest_kernel, time, address, region);
	return 0;
}

int code_map_find(struct code_map *code_map, const struct identity *who, uint64_t time,
		  uint64_t address, struct region *ret)
{
	int err;

	*ret = (struct region){ 0, UINT64_MAX, UINT64_MAX,
				.blind = is_kernel_address(address) ? &function_no_kernel :
								      &function_no_image };
	pthread_mutex_lock(&code_map->lock);
	err = find(code_map, who, time, address, ret);
	if (!err && ret->code)
		err = code_prepare(ret->code, code_map->search.debug_dirs);
	pthread_mutex_unlock(&code_map->lock);
	return err;
}

struct code_search *code_map_search(struct code_map *code_map)
{
	return &code_map->search;
}

unsigned int code_map_stale_files(const struct code_map *code_map, const char **ret_example)
{
	unsigned int count = 0;
	struct file *file;

	map_for_each(&code_map->files, file) {
		if (file->source.stale && !file->code && !count++)
			*ret_example = file->source.path;
	}
	return count;
}

struct code_map *code_map_new(void)
{
	struct code_map *code_map = calloc(1, sizeof(*code_map));

	if (!code_map)
		return NULL;
	pthread_mutex_init(&code_map->lock, NULL);
	code_map->files = MAP_OF(struct file_key, struct file);
	code_map->spaces = MAP_OF(struct space_key, struct space);
	code_map->jits = MAP_OF(struct space_key, struct jit_code *);
	code_map->guest_kernels = MAP_OF(uint64_t, struct code *);
	code_map->search.debug_dirs = SYSTEM_DEBUG_DIR;
	code_map->vdso = (struct file){ .missing = function_hole, .sought = true };
	code_map->vdso.missing.file = VDSO_NAME;
	return code_map;
}

void code_map_free(struct code_map *code_map)
{
	struct code **guest_kernel;
	struct jit_code **jit;
	struct space *space;
	struct file *file;

	if (!code_map)
		return;
	map_for_each(&code_map->files, file) {
		if (!file->borrowed)
			code_free_list(file->code);
		free(file->source.path);
	}
	map_for_each(&code_map->spaces, space)
		free(space->mappings);
	code_search_done(&code_map->search);
	map_for_each(&code_map->guest_kernels, guest_kernel)
		code_free_list(*guest_kernel);
	map_for_each(&code_map->jits, jit)
		jit_code_free(*jit);
	map_clear(&code_map->jits);
	map_clear(&code_map->guest_kernels);
	map_clear(&code_map->files);
	map_clear(&code_map->spaces);
	code_free_list(code_map->vdso.code);
	code_free_list(code_map->kernel);
	pthread_mutex_destroy(&code_map->lock);
	free(code_map->parts);
	free(code_map);
}
