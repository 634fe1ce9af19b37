/* SPDX-License-Identifier: MIT */
/*
 * Who owns each CR3 and each VMCS. Only what is alive is kept, and what was during the present
 * epoch.
 *
 * One thread applies the sideband. Between those calls any number may look things up, each from a
 * viewpoint of its own. With no viewpoint, the answer is as of the last record applied.
 */
#ifndef ATTRIB_OWNERS_H
#define ATTRIB_OWNERS_H

#include "attrib/cgroups.h"
#include "attrib/guest_threads.h"
#include "attrib/past.h"
#include "guest/names.h"

struct owner_table {
	struct map latest;
	struct past past;
};

struct owners {
	struct owner_table spaces;	    /* CR3 to struct space_owner */
	struct owner_table vcpus;	    /* VMCS to struct vcpu_owner */
	struct owner_table vcpu_threads;    /* tid to the VMCS of its vCPU */
	struct owner_table vms;		    /* id to struct vm_owner */
	struct owner_table vmms;	    /* pid to struct vmm_owner */
	struct past guest_spaces;	    /* what the VMs' names were */
	struct map unheard_vms;		    /* id to the time after which its names are not known */
	struct guest_threads guest_threads; /* effects.c gives it its records */

	struct cgroups *cgroups; /* not ours: rows need the paths after we have been cleared */
	struct owner_table cgroup_ids; /* the kernel's id to struct cgroup_id */
	uint64_t cgroup_dump;	       /* when the latest dump that named a cgroup began */
	struct map placements;	       /* tid to cgroup */
	bool places_threads;	       /* set it to have those kept; spans do not need them */

	uint64_t changes; /* grows whenever an answer might change */
	bool keeps_past;  /* set it, and .now, before each record of an epoch */
	struct instant now;
};

void owners_init(struct owners *owners, struct cgroups *cgroups);
/* Forgets everything. It may be used again afterwards. */
void owners_clear(struct owners *owners);

/* Steps over records that say nothing of owners. Returns 0 or -ENOMEM. */
int owners_put(struct owners *owners, const struct ptwho_record *record, const void *payload);

/*
 * After lost sideband, any CR3 of the host and any VMCS may have changed hands. The former are
 * forgotten. The latter are in doubt until they are stated again. Returns 0 or -ENOMEM.
 */
int owners_doubt(struct owners *owners);

/*
 * Whether a VMCS may be given its vCPU's name. One that is in doubt may only while that vCPU's own
 * thread runs it. @thread is the one on the CPU, or NULL if that is not known.
 */
bool owners_trust_vmcs(const struct owners *owners, struct viewpoint *view, uint64_t vmcs,
		       const struct ptwho_thread *thread);

/* Whether the VM has begun, and has not been seen to end. */
static inline bool owners_has_vm(const struct owners *owners, uint64_t vm_id)
{
	return map_find(&owners->vms.latest, &vm_id);
}

/* The number of the cgroup that the kernel knows by @id, or 0. */
uint32_t owners_cgroup(const struct owners *owners, struct viewpoint *view, uint64_t id);
uint32_t owners_cgroup_of_thread(const struct owners *owners, int32_t tid);

static inline bool move_includes(const struct ptwho_cgroup_move *move, int32_t pid, int32_t tid)
{
	return move->pid == pid && (!move->tid || move->tid == tid);
}

/* Nobody will look from before the last record any more. */
void owners_end_epoch(struct owners *owners);

/*
 * These VMs' agents have not been heard after @time, so a CR3 may have a new owner that we do not
 * know of. From then on their CR3s get no names. It replaces the last list. Returns 0 or -ENOMEM.
 */
int owners_set_unheard(struct owners *owners, const uint64_t *vm_ids, size_t count, uint64_t time);

/* These fill in an identity that begins as NOBODY. */
void identify_guest(const struct owners *owners, struct viewpoint *view, uint64_t vmcs,
		    uint64_t cr3, struct identity *who);
/* The vCPU that a thread runs, with no address space. False if it runs none. */
bool identify_vcpu(const struct owners *owners, struct viewpoint *view, int32_t tid,
		   struct identity *who);
/* The vCPU that made a VM exit, on thread @tid. */
void identify_exit(const struct owners *owners, struct viewpoint *view, int32_t tid, uint64_t vm_id,
		   uint32_t vcpu, struct identity *who);
/* @thread is the one that the scheduler had on the CPU, or NULL if that is not known. */
void identify_host(const struct owners *owners, struct viewpoint *view,
		   const struct ptwho_thread *thread, uint64_t cr3, struct identity *who);
/* Only the fields of the VM and the vCPU. */
void name_vcpu(const struct owners *owners, struct viewpoint *view, const struct ptwho_vcpu *vcpu,
	       struct identity *who);

/*
 * The address space that a guest's CR3 stands for: without a PCID, and of a PTI pair that has a
 * name, the kernel's half.
 */
uint64_t owners_fold_guest_cr3(const struct owners *owners, struct viewpoint *view, uint64_t vmcs,
			       uint64_t cr3, bool *ret_user_half);

/* NULL if the VMCS is not known. */
const struct ptwho_vcpu *owners_vcpu(const struct owners *owners, struct viewpoint *view,
				     uint64_t vmcs);

/* What the guest has said that it runs on a VMCS, as far as that may be used. */
struct guest_turns owners_guest_turns(const struct owners *owners, struct viewpoint *view,
				      uint64_t vmcs);

/* While this number stays the same for a VMCS, so does every answer about its guest's CR3s. */
uint64_t owners_guest_version(const struct owners *owners, struct viewpoint *view, uint64_t vmcs);

/* The VMCS of the vCPU that @thread runs, or 0. *@ret_nests says that it has one for L2 too. */
uint64_t owners_vmcs_of_thread(const struct owners *owners, struct viewpoint *view,
			       const struct ptwho_thread *thread, bool *ret_nests);

/* Kernel threads, and threads past exit_mm(), run on whichever CR3 is loaded. */
static inline bool thread_runs_on(const struct ptwho_thread *thread, uint64_t cr3)
{
	return thread->space.root == cr3 || !thread->space.root ||
	       thread->flags & PTWHO_THREAD_KERNEL;
}

#endif /* ATTRIB_OWNERS_H */
