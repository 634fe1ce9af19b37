/* SPDX-License-Identifier: MIT */
/* The selftest's KVM guest: a few 64-bit instructions. Calls return 0 or a negative errno. */
#ifndef CLI_CHECK_SELFTEST_GUEST_H
#define CLI_CHECK_SELFTEST_GUEST_H

#include <stdbool.h>

#define GUEST_FIRST_CR3	  0x2000
#define GUEST_SECOND_CR3  0x3000
#define GUEST_ROUNDS	  25
#define GUEST_FIRST_SHARE 0.75

struct test_guest {
	int vcpu;
	const struct kvm_run *run;
	bool has_pcids;
};

/* Call it in a child process: only the end of the process frees the guest. */
int test_guest_create(struct test_guest *guest);
/* Goes GUEST_ROUNDS times from one address space to the other, with no VM exit under EPT. */
int test_guest_alternate(const struct test_guest *guest);
/* Causes @count VM exits of a kind that KVM handles in the kernel. */
int test_guest_exit(const struct test_guest *guest, unsigned int count);

#endif /* CLI_CHECK_SELFTEST_GUEST_H */
