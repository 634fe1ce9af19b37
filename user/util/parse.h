/* SPDX-License-Identifier: MIT */
/* Values as people type them. Each parser takes the whole text, or fails and changes nothing. */
#ifndef UTIL_PARSE_H
#define UTIL_PARSE_H

#include <stdbool.h>
#include <stdint.h>

#include <ptwho/record.h>

struct cpu_list {
	uint64_t bits[PTWHO_MAX_CPUS / 64];
	unsigned int count;
};

static inline bool cpu_list_has(const struct cpu_list *list, unsigned int cpu)
{
	return cpu < PTWHO_MAX_CPUS && list->bits[cpu / 64] >> (cpu % 64) & 1;
}

/* Decimal, or hexadecimal after "0x". */
bool parse_number(const char *text, uint64_t *ret);

/* "4096", "512M", "1.5 GiB". K, M, G and T are powers of 1024, with or without "B" or "iB". */
bool parse_size(const char *text, uint64_t *ret_bytes);

/* "10ms", "1.5s", "1h30m", with ns, us, ms, s, m, h or d. A bare number is in seconds. */
bool parse_duration(const char *text, uint64_t *ret_ns);

/* "0-3,8" */
bool parse_cpu_list(const char *text, struct cpu_list *ret);

/* "yes", "true", "on", "1" and their opposites. */
bool parse_bool(const char *text, bool *ret);

#endif /* UTIL_PARSE_H */
