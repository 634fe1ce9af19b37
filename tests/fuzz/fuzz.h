/* SPDX-License-Identifier: MIT */
/* What the fuzz targets share. Most run whole commands, so that the printing is covered too. */
#ifndef FUZZ_FUZZ_H
#define FUZZ_FUZZ_H

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#define require(condition) ((condition) ? (void)0 : abort())

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Makes the bytes a file, and returns its path. The next call replaces it. */
const char *fuzz_file(const void *bytes, size_t size);

/* A copy with no room to spare, so that ASan sees a read past its end. */
uint8_t *fuzz_copy(const uint8_t *bytes, size_t size);

/* Runs one of the reading commands, chosen by @choice, on the bytes. */
void fuzz_read(uint8_t choice, const void *bytes, size_t size);

#endif /* FUZZ_FUZZ_H */
