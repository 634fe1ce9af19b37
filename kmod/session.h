/* SPDX-License-Identifier: GPL-2.0 */
/* A session is one open file and its trace. At most one session on the host traces at a time. */
#ifndef PTWHO_SESSION_H
#define PTWHO_SESSION_H

#include <linux/cpumask.h>
#include <linux/mutex.h>
#include <linux/nospec.h>

#include "claim.h"
#include "stream.h"

struct session {
	enum ptwho_state state;
	struct ptwho_config config;
	struct claim_terms terms;
	struct pid *owner;
	struct ptwho_refusal late_refusal;
	unsigned int stream_count;
	wait_queue_head_t readers;

	struct mutex read_lock; /* guards read_cpu and the cursors */
	unsigned int read_cpu;

	/* By CPU. Once the state has left PTWHO_STATE_NEW, streams are only added. */
	struct stream *streams[];
};

struct session *session_create(void);
void session_destroy(struct session *session);

/* Fills in the defaults of @config, and its refusal. */
int session_start(struct session *session, struct ptwho_config *config);
int session_stop(struct session *session);
/* Calls @function for each stream, under the locks that it needs. */
int session_apply(struct session *session, void (*function)(struct stream *stream));
void session_status(struct session *session, struct ptwho_status *status);
void session_find_obstacle(struct ptwho_refusal *refusal);

/* What happens to the host. The first two are hotplug callbacks. */
int session_cpu_online(unsigned int cpu);
int session_cpu_offline(unsigned int cpu);
void session_suspend(void);
void session_resume(void);
void session_shut_down(void);

static inline enum ptwho_state session_state(const struct session *session)
{
	/* Pairs with set_state(). */
	return smp_load_acquire(&session->state);
}

/* Needs no lock: the stream, if there is one, lives as long as the session. */
static inline struct stream *session_stream(const struct session *session, unsigned long cpu)
{
	if (cpu >= nr_cpu_ids || session_state(session) == PTWHO_STATE_NEW)
		return NULL;
	/* Pairs with add_stream(). */
	return smp_load_acquire(&session->streams[array_index_nospec(cpu, nr_cpu_ids)]);
}

#endif /* PTWHO_SESSION_H */
