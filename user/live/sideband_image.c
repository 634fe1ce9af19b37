// SPDX-License-Identifier: MIT
/* The provider of images: bpf/image.bpf.c. Paths and build ids are completed here. */
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

#include <gelf.h>

#include "live/bpf/image.h"
#include "live/sideband_image.h"
#include "live/sideband_provider.h"
#include "util/host.h"
#include "util/map.h"
#include "util/util.h"

#include "image.skel.h"

#define VDSO_NAME "[vdso]"

struct file_key {
	uint64_t inode;
	uint32_t major, minor;
};

struct build_id {
	uint32_t size;
	uint8_t bytes[PTWHO_BUILD_ID_BYTES];
};

struct images {
	struct record_sink sink;
	struct record_sink *next;
	struct image_bpf *bpf;
	/* Kept for one drain only, since a file can be rewritten in place. */
	struct map build_ids;
};

struct named_image {
	struct ptwho_image image;
	char path[IMAGE_PATH_BYTES + IMAGE_NAME_BYTES + 1];
};

static bool find_in_notes(Elf_Data *notes, struct build_id *id)
{
	size_t at = 0, name, value;
	GElf_Nhdr note;

	while (notes && (at = gelf_getnote(notes, at, &note, &name, &value))) {
		const char *bytes = notes->d_buf;

		if (note.n_type != NT_GNU_BUILD_ID || note.n_namesz != sizeof(ELF_NOTE_GNU) ||
		    memcmp(bytes + name, ELF_NOTE_GNU, sizeof(ELF_NOTE_GNU)) != 0 ||
		    note.n_descsz > sizeof(id->bytes))
			continue;
		id->size = note.n_descsz;
		memcpy(id->bytes, bytes + value, id->size);
		return true;
	}
	return false;
}

static void read_build_id(int fd, struct build_id *id)
{
	Elf *elf = elf_begin(fd, ELF_C_READ, NULL);
	GElf_Phdr segment;

	for (int i = 0; elf && gelf_getphdr(elf, i, &segment); i++) {
		if (segment.p_type != PT_NOTE || segment.p_filesz > UINT16_MAX)
			continue;
		if (find_in_notes(
			    elf_getdata_rawchunk(elf, (int64_t)segment.p_offset, segment.p_filesz,
						 segment.p_align == 8 ? ELF_T_NHDR8 : ELF_T_NHDR),
			    id))
			break;
	}
	elf_end(elf);
}

/* The path may by now name another file, even a device, so check the inode before opening it. */
static int open_if_same(const char *path, const struct ptwho_image *image)
{
	int place = open(path, O_PATH | O_CLOEXEC), fd = -1;
	struct stat status;
	char link[32];

	if (place < 0)
		return -1;
	/* On btrfs and overlayfs, stat() gives another device than the superblock's. */
	if (!fstat(place, &status) && S_ISREG(status.st_mode) && status.st_ino == image->inode) {
		snprintf(link, sizeof(link), "/proc/self/fd/%d", place);
		fd = open(link, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	}
	close(place);
	return fd;
}

/* While a file is mapped, /proc leads to it even if it is deleted or is in a container. */
int sideband_image_open(const struct ptwho_image *image, const char *path)
{
	char mapping[80];
	int fd;

	snprintf(mapping, sizeof(mapping), "/proc/%d/map_files/%llx-%llx", image->pid,
		 image->address, image->address + image->length);
	fd = open_if_same(mapping, image);
	if (fd < 0 && !(image->flags & PTWHO_IMAGE_PARTIAL_PATH))
		fd = open_if_same(path, image);
	return fd;
}

static int add_build_id(struct images *images, struct named_image *named)
{
	struct ptwho_image *image = &named->image;
	struct file_key key = { image->inode, image->major, image->minor };
	struct build_id *id = map_find(&images->build_ids, &key);

	if (!id) {
		int fd = sideband_image_open(image, named->path);

		if (fd < 0)
			return 0;
		id = map_get(&images->build_ids, &key);
		if (id)
			read_build_id(fd, id);
		close(fd);
		if (!id)
			return -ENOMEM;
	}
	image->build_id_size = id->size;
	memcpy(image->build_id, id->bytes, sizeof(id->bytes));
	return 0;
}

static void join_path(const struct draft_image *draft, char *path)
{
	size_t used = min_u64(draft->used, sizeof(draft->names));
	char *place = path + used;

	*place = '\0';
	for (size_t at = 0; at < used;) {
		size_t length = strnlen(draft->names + at, used - at - 1);

		place -= length + 1;
		*place = '/';
		memcpy(place + 1, draft->names + at, length);
		at += length + 1;
	}
}

static int complete_image(struct record_sink *sink, const struct ptwho_record *record,
			  const void *payload)
{
	struct images *images = container_of(sink, struct images, sink);
	const struct draft_image *draft = payload;
	struct ptwho_record whole;
	struct named_image named;
	int err = 0;

	if (record->type != PTWHO_RECORD_IMAGE && record->type != PTWHO_RECORD_IMAGE_LOAD)
		return record_put(images->next, record, payload);

	named.image = draft->image;
	join_path(draft, named.path);
	if (named.image.flags & PTWHO_IMAGE_VDSO)
		memcpy(named.path, VDSO_NAME, sizeof(VDSO_NAME));
	else if (draft->used)
		err = add_build_id(images, &named);
	whole = *record;
	whole.size = sizeof(named.image) + strlen(named.path) + 1;
	return err ?: record_put(images->next, &whole, &named);
}

static struct record_sink *complete(void *state, struct record_sink *next)
{
	struct images *images = state;

	map_clear(&images->build_ids);
	images->next = next;
	return &images->sink;
}

/*
 * The vDSO is in no file, and the kernel has patched it for this CPU, so copy our own mapping.
 * Its section headers come last, and so give its size.
 */
static int dump_vdso(struct record_sink *sink)
{
	const Elf64_Ehdr *vdso = (const void *)getauxval(AT_SYSINFO_EHDR);
	struct ptwho_record record = {
		.type = PTWHO_RECORD_VDSO,
		.cpu = PTWHO_NO_CPU,
		.time = host_now(),
	};

	if (!vdso)
		return 0;
	record.size = vdso->e_shoff + (size_t)vdso->e_shnum * vdso->e_shentsize;
	return record_put(sink, &record, vdso);
}

static int dump(struct sideband *sideband, void *state, struct record_sink *sink)
{
	struct images *images = state;
	int err = dump_vdso(sink);

	if (err)
		return err;
	return sideband_iterate(images->bpf->links.dump_images, complete(images, sink));
}

static void detach(void *state)
{
	struct images *images = state;

	image_bpf__destroy(images->bpf);
	map_clear(&images->build_ids);
	free(images);
}

/* @drop_function is the kernel's name for what on_drop_pages() hooks, or NULL to copy no pages. */
static int load(struct sideband *sideband, struct images *images, const char *drop_function,
		bool with_unprotect)
{
	bool with_pages = drop_function;

	image_bpf__destroy(images->bpf);
	images->bpf = image_bpf__open();
	if (!images->bpf)
		return -errno;
	images->bpf->bss->layout = *sideband_layout(sideband);
	images->bpf->rodata->with_stacks = sideband_topics(sideband) & SIDEBAND_STACKS;
	bpf_program__set_autoload(images->bpf->progs.on_protect, with_pages);
	bpf_program__set_autoload(images->bpf->progs.on_unprotect, with_unprotect);
	bpf_program__set_autoload(images->bpf->progs.on_drop_pages, with_pages);
	bpf_map__set_autocreate(images->bpf->maps.sealed_pages, with_pages);
	if (with_pages &&
	    bpf_program__set_attach_target(images->bpf->progs.on_drop_pages, 0, drop_function))
		return -ESRCH;
	return sideband_load(sideband, images->bpf->skeleton) ?: image_bpf__attach(images->bpf);
}

/*
 * Linux 7 has renamed the function that drops pages. From 6.3 to 6.5, mprotect_fixup() has more
 * arguments than BPF can hook. If a later kernel defeats all of these, we still need the mappings.
 */
static int load_with_pages(struct sideband *sideband, struct images *images)
{
	if (!load(sideband, images, "unmap_page_range", true) ||
	    !load(sideband, images, "__zap_vma_range", true))
		return 0;
	return load(sideband, images, "unmap_page_range", false);
}

static int attach(struct sideband *sideband, unsigned int topics, void **ret_state)
{
	struct images *images = calloc(1, sizeof(*images));
	int err;

	if (!images)
		return -ENOMEM;
	images->sink.put = complete_image;
	images->build_ids = MAP_OF(struct file_key, struct build_id);
	elf_version(EV_CURRENT);
	if (topics & SIDEBAND_CODE_PAGES && !load_with_pages(sideband, images))
		err = 0;
	else
		err = load(sideband, images, NULL, false);
	if (err) {
		detach(images);
		return err;
	}
	*ret_state = images;
	return 0;
}

/* A provider with .ready is optional: if it fails to attach, tracing goes on without images. */
static bool ready(void)
{
	return true;
}

const struct sideband_provider sideband_image_provider = {
	.name = "image",
	.topics = SIDEBAND_IMAGES | SIDEBAND_CODE_PAGES,
	.ready = ready,
	.attach = attach,
	.complete = complete,
	.dump = dump,
	.detach = detach,
};
