/* SPDX-License-Identifier: MIT */
/*
 * The code that one process has generated: the functions that its compiler has listed, and the
 * copies of its anonymous pages. Both change with time, since a compiler uses its memory again.
 */
#ifndef FLOW_JIT_CODE_H
#define FLOW_JIT_CODE_H

#include "flow/region.h"
#include "record/sink.h"

struct jit_code;

struct jit_code *jit_code_new(void);
void jit_code_free(struct jit_code *jit);

/*
 * Takes a PTWHO_RECORD_CODE_PAGE or a PTWHO_RECORD_JIT_FUNCTION, and ignores one that is unsound.
 * All come before the first jit_code_find(). Returns 0 or -ENOMEM.
 */
int jit_code_put(struct jit_code *jit, const struct ptwho_record *record, const void *payload);

bool jit_code_has_functions(const struct jit_code *jit);

/*
 * Narrows @region, and sets its code and function if those are known at @time. @is_writable is of
 * the mapping at that time. Returns 0 or -ENOMEM.
 */
int jit_code_find(struct jit_code *jit, uint64_t time, uint64_t address, bool is_writable,
		  struct region *region);

#endif /* FLOW_JIT_CODE_H */
