/* SPDX-License-Identifier: GPL-2.0 */
/* The little that options.c, ring.c and topa.c need, so that they also build in the unit tests. */
#ifndef PTWHO_PORTABLE_H
#define PTWHO_PORTABLE_H

#include <linux/errno.h>
#include <linux/types.h>

#ifdef __KERNEL__
#include <linux/bits.h>
#include <linux/kernel.h>
#include <linux/minmax.h>
#else
#include <stdbool.h>

typedef __u32 u32;
typedef __u64 u64;
typedef __s64 s64;

#define BIT(n)		    (1UL << (n))
#define BIT_ULL(n)	    (1ULL << (n))
#define ARRAY_SIZE(array)   (sizeof(array) / sizeof((array)[0]))
#define DIV_ROUND_UP(n, d)  (((n) + (d)-1) / (d))
#define round_down(n, unit) ((n) & ~((u64)(unit)-1))
#define min(a, b)	    ((a) < (b) ? (a) : (b))
#define max(a, b)	    ((a) > (b) ? (a) : (b))
#endif

#include <ptwho/record.h>
#include <ptwho/uapi.h>

#endif /* PTWHO_PORTABLE_H */
