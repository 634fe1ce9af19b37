/* SPDX-License-Identifier: MIT */
/*
 * Who owns each page-table root and each VMCS, as of the sideband taken so far. Only what is alive
 * is kept: the analysis asks in time order, so the past is never needed.
 */
#ifndef ATTRIB_OWNERS_H
#define ATTRIB_OWNERS_H

#include "attrib/span.h"
#include "guest/names.h"

#define FOLDED_ROOTS 256

struct vm_owner {
	struct ptwho_vm vm;
	struct guest_names names;
};

/* The address space that a guest's CR3 stands for. */
struct folded_root {
	uint64_t vmcs, seen, generation;
	uint64_t root; /* without a PCID; of a PTI pair that has a name, the kernel's half */
	bool user_half;
};

struct owners {
	struct map spaces;	 /* root to struct space_owner */
	struct map vcpus;	 /* VMCS to struct ptwho_vcpu */
	struct map vcpu_threads; /* tid to the VMCS of its vCPU */
	struct map vms;		 /* id to struct vm_owner */
	uint64_t generation;	 /* changes whenever an answer might */
	struct folded_root folded[FOLDED_ROOTS];
};

void owners_init(struct owners *owners);
void owners_done(struct owners *owners);

/* Steps over records that say nothing of owners. Returns 0 or -ENOMEM. */
int owners_put(struct owners *owners, const struct ptwho_record *record, const void *payload);

/* After lost sideband, any root may have changed hands. */
void owners_forget_spaces(struct owners *owners);
/* After a time without any, so may everything else. */
void owners_forget(struct owners *owners);

/* The VMCS of the vCPU that @thread runs, or 0. *@ret_nests says that it has one for L2 too. */
uint64_t owners_vmcs_of_thread(const struct owners *owners, const struct ptwho_thread *thread,
			       bool *ret_nests);

/* These fill in an identity that begins as NOBODY. */
void identify_guest(const struct owners *owners, uint64_t vmcs, uint64_t root,
		    struct identity *who);
/* The vCPU that a thread runs, with no address space. False if it runs none. */
bool identify_vcpu(const struct owners *owners, int32_t tid, struct identity *who);
/* @thread is the one that the scheduler had on the CPU, or NULL if that is not known. */
void identify_host(const struct owners *owners, const struct ptwho_thread *thread, uint64_t root,
		   struct identity *who);

void owners_fold_anew(const struct owners *owners, struct folded_root *fold);

/* A guest with PTI loads a root at each system call, so the answers are remembered. */
static inline const struct folded_root *owners_fold(struct owners *owners, uint64_t vmcs,
						    uint64_t root)
{
	struct folded_root *fold = &owners->folded[(root ^ vmcs << 7) * 0x9e3779b97f4a7c15 >> 56];

	if (fold->seen != root || fold->vmcs != vmcs || fold->generation != owners->generation) {
		*fold = (struct folded_root){ vmcs, root, owners->generation };
		owners_fold_anew(owners, fold);
	}
	return fold;
}

/* Kernel threads and threads past exit_mm() run on whichever root is loaded. */
static inline bool thread_runs_on(const struct ptwho_thread *thread, uint64_t root)
{
	return thread->space.root == root || !thread->space.root ||
	       thread->flags & PTWHO_THREAD_KERNEL;
}

#endif /* ATTRIB_OWNERS_H */
