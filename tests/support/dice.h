/* SPDX-License-Identifier: MIT */
/* Random numbers that are the same for a seed on every machine (SplitMix64). */
#ifndef SUPPORT_DICE_H
#define SUPPORT_DICE_H

#include <stdbool.h>
#include <stdint.h>

struct dice {
	uint64_t state; /* the seed, at first */
};

static inline uint64_t dice_roll(struct dice *dice)
{
	uint64_t value = dice->state += 0x9e3779b97f4a7c15;

	value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
	value = (value ^ value >> 27) * 0x94d049bb133111eb;
	return value ^ value >> 31;
}

static inline uint64_t dice_below(struct dice *dice, uint64_t limit)
{
	return dice_roll(dice) % limit;
}

/* @count is from 1 to 64. */
static inline uint64_t dice_bits(struct dice *dice, unsigned int count)
{
	return dice_roll(dice) >> (64 - count);
}

static inline bool dice_one_in(struct dice *dice, uint64_t chances)
{
	return !dice_below(dice, chances);
}

#endif /* SUPPORT_DICE_H */
