/* SPDX-License-Identifier: MIT */
#ifndef LIVE_SIDEBAND_IMAGE_H
#define LIVE_SIDEBAND_IMAGE_H

#include <ptwho/record.h>

/* Opens the very file that a process of this host has mapped, or had. Returns -1 if it is gone. */
int sideband_image_open(const struct ptwho_image *image, const char *path);

#endif /* LIVE_SIDEBAND_IMAGE_H */
