/* SPDX-License-Identifier: MIT */
/* What the parts of `engine` share. */
#ifndef RIG_ENGINE_H
#define RIG_ENGINE_H

#include "../burn.h"
#include "../stacks/stacks.h"

#define INLINE inline __attribute__((always_inline))

extern "C" {
void mark(void);
void with_namesake(void);
void with_jitdump(void);
void with_other_jits(void);
}

#endif
