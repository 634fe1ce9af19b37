// SPDX-License-Identifier: MIT
/*
 * libipt's bare block loop: `blocks TRACE PROGRAM OFFSET SIZE ADDRESS` prints its CPU seconds and
 * the instructions that it found.
 */
#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include <intel-pt.h>

static uint64_t count_instructions(struct pt_block_decoder *decoder)
{
	uint64_t count = 0;
	int status;

	while ((status = pt_blk_sync_forward(decoder)) != -pte_eos) {
		while (status >= 0) {
			struct pt_event event;
			struct pt_block block;

			if (status & pts_event_pending) {
				status = pt_blk_event(decoder, &event, sizeof(event));
			} else {
				status = pt_blk_next(decoder, &block, sizeof(block));
				count += block.ninsn;
			}
		}
	}
	return count;
}

int main(int argc, char **argv)
{
	struct pt_image_section_cache *cache = pt_iscache_alloc(NULL);
	int fd = argc == 6 ? open(argv[1], O_RDONLY) : -1, section;
	struct pt_block_decoder *decoder;
	struct pt_config config;
	uint64_t count;
	clock_t began;
	off_t size;

	if (fd < 0)
		errx(EXIT_FAILURE, "usage: blocks TRACE PROGRAM OFFSET SIZE ADDRESS");
	size = lseek(fd, 0, SEEK_END);
	pt_config_init(&config);
	config.begin = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_POPULATE, fd, 0);
	config.end = config.begin + size;
	decoder = config.begin == MAP_FAILED ? NULL : pt_blk_alloc_decoder(&config);

	/* Only a cached section keeps what the decoder has learnt of its blocks. */
	pt_iscache_set_limit(cache, 1u << 30);
	section = pt_iscache_add_file(cache, argv[2], strtoull(argv[3], NULL, 0),
				      strtoull(argv[4], NULL, 0), strtoull(argv[5], NULL, 0));
	if (!decoder || pt_image_add_cached(pt_blk_get_image(decoder), cache, section, NULL))
		errx(EXIT_FAILURE, "cannot decode %s with %s", argv[1], argv[2]);

	began = clock();
	count = count_instructions(decoder);
	printf("%f %" PRIu64 "\n", (double)(clock() - began) / CLOCKS_PER_SEC, count);
	pt_blk_free_decoder(decoder);
	pt_iscache_free(cache);
	return EXIT_SUCCESS;
}
