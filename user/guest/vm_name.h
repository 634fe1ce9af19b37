/* SPDX-License-Identifier: MIT */
/* A VM's name and id in fields of a fixed size. */
#ifndef GUEST_VM_NAME_H
#define GUEST_VM_NAME_H

#include <stdbool.h>
#include <stddef.h>

/*
 * Copies @length bytes of @name, and pads them with NUL. A name that does not fit becomes
 * HEAD~HASH~TAIL. The hash of the whole name keeps it apart from others, and patterns can still
 * match either end. Captures and metrics hold the result, so the rule must not change.
 */
void vm_name_fit(char *to, size_t size, const char *name, size_t length);

/* Whether a stored name is what vm_name_fit() makes of @whole. */
bool vm_name_equals(const char *name, const char *whole);
/* Likewise for an id. A UUID may be written in either case. */
bool vm_id_equals(const char *id, const char *whole);

#endif /* GUEST_VM_NAME_H */
