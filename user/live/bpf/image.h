/* SPDX-License-Identifier: MIT */
/* An image record as the BPF programs leave it. sideband_image.c completes it. */
#ifndef LIVE_BPF_IMAGE_H
#define LIVE_BPF_IMAGE_H

#include <ptwho/record.h>

#define IMAGE_PATH_BYTES 1024
#define IMAGE_NAME_BYTES 256

struct draft_image {
	struct ptwho_image image;
	__u32 used; /* of .names */
	__u32 reserved;
	/* The path's parts, last first, each with its NUL. The verifier needs the extra room. */
	char names[IMAGE_PATH_BYTES + IMAGE_NAME_BYTES];
};

#endif /* LIVE_BPF_IMAGE_H */
