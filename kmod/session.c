// SPDX-License-Identifier: GPL-2.0
#define pr_fmt(format) KBUILD_MODNAME ": " format

#include "session.h"

#include <linux/cpu.h>
#include <linux/mm.h>
#include <linux/sched.h>
#include <linux/slab.h>

#include "cpu.h"
#include "options.h"
#include "refusal.h"

#define CPU_LIST_BITS (PTWHO_CPU_WORDS * 64)

#define for_each_stream(stream, session)                       \
	for (unsigned int cpu_ = 0; cpu_ < nr_cpu_ids; cpu_++) \
		for ((stream) = (session)->streams[cpu_]; (stream); (stream) = NULL)

/*
 * Guards these variables and every change to a started session. It nests inside the hotplug lock,
 * which the hotplug callbacks hold already. User memory is never touched under either.
 */
static DEFINE_MUTEX(session_lock);
static struct session *active;
static bool suspended;
static bool shutting_down;

/* Taken before both, for the whole of a start. It guards the streams of a new session. */
static DEFINE_MUTEX(start_lock);

static void lock_all(void)
{
	cpus_read_lock();
	mutex_lock(&session_lock);
}

static void unlock_all(void)
{
	mutex_unlock(&session_lock);
	cpus_read_unlock();
}

static void set_state(struct session *session, enum ptwho_state state)
{
	/* Pairs with session_state(): who sees the state sees the streams and their last marks. */
	smp_store_release(&session->state, state);
}

static void add_stream(struct session *session, struct stream *stream)
{
	/* Pairs with session_stream(). */
	smp_store_release(&session->streams[stream->cpu.cpu], stream);
	session->stream_count++;
}

static struct stream *first_stream(const struct session *session)
{
	struct stream *stream;

	for_each_stream(stream, session)
		return stream;
	return NULL;
}

static const unsigned long *cpu_list(const struct session *session)
{
	return (const unsigned long *)session->config.cpus;
}

static bool wants_cpu(const struct session *session, unsigned int cpu)
{
	return bitmap_empty(cpu_list(session), CPU_LIST_BITS) ||
	       (cpu < CPU_LIST_BITS && test_bit(cpu, cpu_list(session)));
}

static int check_cpu_list(const struct session *session, struct ptwho_refusal *refusal)
{
	unsigned int cpu;

	for_each_set_bit(cpu, cpu_list(session), CPU_LIST_BITS) {
		if (cpu >= nr_cpu_ids || !cpu_online(cpu)) {
			refusal->cpu = cpu;
			refusal->option = PTWHO_OPTION_CPUS;
			return refuse(refusal, PTWHO_REASON_CPU_OFFLINE);
		}
	}
	return 0;
}

static int check_host_is_free(struct ptwho_refusal *refusal)
{
	if (suspended || shutting_down)
		return refuse(refusal, PTWHO_REASON_SHUTDOWN);
	if (active) {
		refusal->pid = pid_vnr(active->owner);
		return refuse(refusal, PTWHO_REASON_BUSY_OPENER);
	}
	return 0;
}

/* Rings cannot be reclaimed. Leave the host a quarter of what it has, lest its guests pay. */
static int check_memory(const struct stream *like, unsigned int rings,
			struct ptwho_refusal *refusal)
{
	u64 share = (u64)si_mem_available() * PAGE_SIZE / 4 * 3 / rings;
	u64 fits = like->ring.bytes;

	while (fits >= PTWHO_MIN_RING_BYTES && stream_most_memory(like, fits) > share)
		fits /= 2;
	if (fits == like->ring.bytes)
		return 0;

	refusal->option = PTWHO_OPTION_RING_BYTES;
	refusal->max = fits >= PTWHO_MIN_RING_BYTES ? fits : 0;
	return refuse(refusal, PTWHO_REASON_NO_MEMORY);
}

static int create_streams(struct session *session, struct ptwho_refusal *refusal)
{
	unsigned int cpu;

	for_each_online_cpu(cpu) {
		struct stream *stream;

		if (!wants_cpu(session, cpu))
			continue;
		refusal->cpu = cpu;
		stream = stream_create(cpu, &session->config, &session->readers, refusal);
		if (IS_ERR(stream))
			return PTR_ERR(stream);
		add_stream(session, stream);
	}
	refusal->cpu = -1;
	return 0;
}

static int claim_stream(struct session *session, struct stream *stream,
			struct ptwho_refusal *refusal)
{
	return claim_take(stream->cpu.cpu, session->terms.pmu_type, &stream->claim, refusal);
}

static int alloc_stream(struct session *session, struct stream *stream,
			struct ptwho_refusal *refusal)
{
	int err = stream_alloc_rings(stream);

	return err == -ENOMEM ? refuse(refusal, PTWHO_REASON_NO_MEMORY) : err;
}

static int start_stream(struct session *session, struct stream *stream,
			struct ptwho_refusal *refusal)
{
	int err = stream_start(stream);

	if (!err)
		return 0;
	return refuse(refusal, err == -EBUSY ? PTWHO_REASON_BUSY_FOREIGN : PTWHO_REASON_HARDWARE);
}

static int for_all_streams(struct session *session, struct ptwho_refusal *refusal,
			   int (*step)(struct session *, struct stream *, struct ptwho_refusal *))
{
	struct stream *stream;

	for_each_stream(stream, session) {
		int err = step(session, stream, refusal);

		if (err) {
			refusal->cpu = (s32)stream->cpu.cpu;
			return err;
		}
	}
	return 0;
}

static int add_late_cpu(struct session *session, unsigned int cpu, struct ptwho_refusal *refusal)
{
	struct stream *stream = stream_create(cpu, &session->config, &session->readers, refusal);
	int err;

	if (IS_ERR(stream))
		return PTR_ERR(stream);
	err = check_memory(stream, 1, refusal);
	if (!err)
		err = alloc_stream(session, stream, refusal);
	if (err)
		stream_destroy(stream);
	else
		add_stream(session, stream);
	return err;
}

static void join(struct session *session, unsigned int cpu)
{
	struct ptwho_refusal refusal = { .cpu = (s32)cpu };
	int err = session->streams[cpu] ? 0 : add_late_cpu(session, cpu, &refusal);

	if (!err)
		err = claim_stream(session, session->streams[cpu], &refusal);
	if (err) {
		pr_notice("cpu %u is online but not traced: %pe\n", cpu, ERR_PTR(err));
		session->late_refusal = refusal;
	} else if (!suspended) {
		stream_start(session->streams[cpu]);
	}
}

static void drop_claims(struct session *session)
{
	struct stream *stream;

	for_each_stream(stream, session)
		claim_drop(&stream->claim);
}

static void stop_streams(struct session *session)
{
	struct stream *stream;

	for_each_stream(stream, session)
		stream_stop(stream);
	drop_claims(session);
}

static void destroy_stream(struct session *session, struct stream *stream)
{
	session->streams[stream->cpu.cpu] = NULL;
	session->stream_count--;
	stream_destroy(stream);
}

static void destroy_streams(struct session *session)
{
	struct stream *stream;

	for_each_stream(stream, session)
		destroy_stream(session, stream);
}

/* The checks that are cheap next to allocating. The claims are a trial: hotplug would void them. */
static int prepare(struct session *session, struct ptwho_refusal *refusal)
{
	int err;

	lock_all();
	err = check_host_is_free(refusal);
	if (!err)
		err = check_cpu_list(session, refusal);
	if (!err)
		err = create_streams(session, refusal);
	if (!err)
		err = refuse(refusal, session->terms.obstacle);
	if (!err)
		err = for_all_streams(session, refusal, claim_stream);
	if (!err)
		err = check_memory(first_stream(session), session->stream_count, refusal);
	drop_claims(session);
	unlock_all();
	return err;
}

static int start_streams(struct session *session, struct ptwho_refusal *refusal)
{
	struct stream *stream;
	unsigned int cpu;
	int err;

	/* CPUs may have gone and come since prepare(). */
	for_each_stream(stream, session) {
		if (!cpu_online(stream->cpu.cpu))
			destroy_stream(session, stream);
	}
	err = for_all_streams(session, refusal, claim_stream);
	if (!err)
		err = for_all_streams(session, refusal, start_stream);
	if (err) {
		stop_streams(session);
		return err;
	}
	for_each_online_cpu(cpu) {
		if (wants_cpu(session, cpu) && !session->streams[cpu])
			join(session, cpu);
	}
	return 0;
}

static int activate(struct session *session, struct ptwho_refusal *refusal)
{
	int err;

	lock_all();
	err = check_host_is_free(refusal);
	if (!err)
		err = check_cpu_list(session, refusal);
	if (!err)
		err = start_streams(session, refusal);
	if (!err) {
		session->owner = get_task_pid(current, PIDTYPE_TGID);
		active = session;
		set_state(session, PTWHO_STATE_TRACING);
		/* A stream may have come due while poll() still saw a new session. */
		wake_up_interruptible(&session->readers);
	}
	unlock_all();
	return err;
}

/*
 * Allocating can take minutes on a large host, so it is done without the hotplug lock: behind one
 * waiting writer, all who want that lock would wait too. No CPU starts until all have their memory.
 */
static int start_locked(struct session *session, struct ptwho_config *config,
			struct claim_terms terms)
{
	struct ptwho_refusal *refusal = &config->refusal;
	int err;

	if (session_state(session) != PTWHO_STATE_NEW)
		return -EALREADY;
	session->config = *config;
	session->terms = terms;

	err = prepare(session, refusal);
	if (!err)
		err = for_all_streams(session, refusal, alloc_stream);
	if (!err)
		err = activate(session, refusal);
	if (err)
		destroy_streams(session);
	return err;
}

int session_start(struct session *session, struct ptwho_config *config)
{
	struct claim_terms terms = claim_find_terms();
	int err;

	config->refusal = (struct ptwho_refusal){ .cpu = -1 };
	err = options_complete(config, &config->refusal);
	if (err)
		return err;

	if (mutex_lock_killable(&start_lock))
		return -EINTR;
	err = start_locked(session, config, terms);
	mutex_unlock(&start_lock);
	return err;
}

static void stop_active(void)
{
	stop_streams(active);
	set_state(active, PTWHO_STATE_STOPPED);
	wake_up_interruptible(&active->readers);
	active = NULL;
}

int session_stop(struct session *session)
{
	if (session_state(session) == PTWHO_STATE_NEW)
		return -EBADFD;

	lock_all();
	if (active == session)
		stop_active();
	unlock_all();
	return 0;
}

int session_apply(struct session *session, void (*function)(struct stream *stream))
{
	struct stream *stream;

	if (session_state(session) == PTWHO_STATE_NEW)
		return -EBADFD;

	lock_all();
	for_each_stream(stream, session)
		function(stream);
	unlock_all();
	return 0;
}

void session_status(struct session *session, struct ptwho_status *status)
{
	mutex_lock(&session_lock);
	*status = (struct ptwho_status){
		.state = session->state,
		.streams = session->state == PTWHO_STATE_NEW ? 0 : session->stream_count,
		.refusal = session->late_refusal,
	};
	mutex_unlock(&session_lock);
}

static int check_cpus(struct ptwho_refusal *refusal)
{
	struct ptwho_cpu_info info;
	unsigned int cpu;

	for_each_online_cpu(cpu) {
		if (!cpu_probe(cpu, &info) && cpu_obstacle(&info)) {
			refusal->cpu = (s32)cpu;
			return refuse(refusal, cpu_obstacle(&info));
		}
	}
	return 0;
}

void session_find_obstacle(struct ptwho_refusal *refusal)
{
	struct claim_terms terms = claim_find_terms();

	*refusal = (struct ptwho_refusal){ .cpu = -1 };
	lock_all();
	if (!check_host_is_free(refusal) && !check_cpus(refusal))
		refuse(refusal, terms.obstacle);
	unlock_all();
}

struct session *session_create(void)
{
	struct session *session;

	session = kvzalloc(struct_size(session, streams, nr_cpu_ids), GFP_KERNEL_ACCOUNT);
	if (!session)
		return NULL;
	session->late_refusal.cpu = -1;
	init_waitqueue_head(&session->readers);
	mutex_init(&session->read_lock);
	return session;
}

void session_destroy(struct session *session)
{
	session_stop(session);
	destroy_streams(session);
	put_pid(session->owner);
	mutex_destroy(&session->read_lock);
	kvfree(session);
}

/* A CPU that cannot be traced must still come online, so this never fails. */
int session_cpu_online(unsigned int cpu)
{
	mutex_lock(&session_lock);
	if (active && wants_cpu(active, cpu))
		join(active, cpu);
	mutex_unlock(&session_lock);
	return 0;
}

/* Left alone, the timer would move to another CPU, and perf would detach the claim for good. */
int session_cpu_offline(unsigned int cpu)
{
	mutex_lock(&session_lock);
	if (active && active->streams[cpu]) {
		stream_stop(active->streams[cpu]);
		claim_drop(&active->streams[cpu]->claim);
	}
	mutex_unlock(&session_lock);
	return 0;
}

/* The boot CPU gets no hotplug callback, yet loses its registers like the others. */
void session_suspend(void)
{
	struct stream *stream;

	lock_all();
	suspended = true;
	if (active) {
		for_each_stream(stream, active)
			stream_stop(stream);
	}
	unlock_all();
}

void session_resume(void)
{
	struct stream *stream;

	lock_all();
	suspended = false;
	if (active) {
		for_each_stream(stream, active) {
			if (stream->claim)
				stream_start(stream);
		}
	}
	unlock_all();
}

/* After kexec, a CPU that still traced would write into the next kernel's memory. */
void session_shut_down(void)
{
	lock_all();
	shutting_down = true;
	if (active)
		stop_active();
	unlock_all();
}
