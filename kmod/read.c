// SPDX-License-Identifier: GPL-2.0
/* Waiting for trace, and read(): the rings as whole records of <ptwho/record.h>. */
#include <linux/mm.h>
#include <linux/poll.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include <ptwho/uapi_record.h>

#include "device.h"
#include "session.h"

struct output {
	char __user *buffer;
	size_t size;
	size_t used;
};

/* The put_ functions return -ENOSPC once the buffer is full. */
static int put_record(struct output *output, const struct ptwho_record *record, const void *payload)
{
	char __user *to = output->buffer + output->used;

	if (output->size - output->used < sizeof(*record) + record->size)
		return -ENOSPC;
	if (copy_to_user(to, record, sizeof(*record)) ||
	    copy_to_user(to + sizeof(*record), payload, record->size))
		return -EFAULT;
	output->used += sizeof(*record) + record->size;
	return 0;
}

static int put_cpu_record(struct output *output, const struct stream *stream,
			  struct ptwho_record record)
{
	struct ptwho_stream_info info;
	struct ptwho_cpu cpu;

	stream_describe(stream, &info);
	cpu = ptwho_cpu_record(&info, stream->config->tick_ns);
	record.type = PTWHO_RECORD_CPU;
	record.size = sizeof(cpu);
	return put_record(output, &record, &cpu);
}

/* A record for each page, since pages that follow each other in the ring need not in memory. */
static int put_trace(struct output *output, struct stream *stream, const struct ptwho_mark *mark,
		     struct ptwho_record record)
{
	struct stream_cursor *cursor = &stream->cursor;

	record.type = PTWHO_RECORD_TRACE;
	while (cursor->bytes < mark->size) {
		u64 at = (mark->position + cursor->bytes) & (stream->ring.bytes - 1);
		const char *page = page_address(stream->trace_area.pages[at >> PAGE_SHIFT]);
		size_t room = output->size - output->used;
		int err;

		if (room <= sizeof(record))
			return -ENOSPC;
		record.offset = mark->offset + cursor->bytes;
		record.size = min3((size_t)(mark->size - cursor->bytes),
				   PAGE_SIZE - offset_in_page(at), room - sizeof(record));
		err = put_record(output, &record, page + offset_in_page(at));
		if (err)
			return err;
		cursor->bytes += record.size;
		cond_resched();
	}
	return 0;
}

/* Goes on where the last call ran out of room. */
static int put_mark(struct output *output, struct stream *stream, const struct ptwho_mark *mark)
{
	struct ptwho_record record = { .cpu = stream->cpu.cpu, .time = mark->time };
	struct stream_cursor *cursor = &stream->cursor;
	struct ptwho_gap gap = { .cause = mark->gap };
	struct ptwho_clock clock = ptwho_clock_record(mark);
	int err;

	if (!cursor->sent_cpu) {
		err = put_cpu_record(output, stream, record);
		if (err)
			return err;
		cursor->sent_cpu = true;
	}

	err = put_trace(output, stream, mark, record);
	if (err)
		return err;

	if (gap.cause && !cursor->sent_gap) {
		record.type = PTWHO_RECORD_GAP;
		record.size = sizeof(gap);
		err = put_record(output, &record, &gap);
		if (err)
			return err;
		cursor->sent_gap = true;
	}

	record.type = PTWHO_RECORD_CLOCK;
	record.size = sizeof(clock);
	return put_record(output, &record, &clock);
}

static int put_stream(struct output *output, struct stream *stream)
{
	struct stream_cursor *cursor = &stream->cursor;
	u64 head = stream_head(stream);
	int err = 0;

	while (cursor->mark < head) {
		struct ptwho_mark mark = *ring_mark(&stream->ring, cursor->mark);

		err = put_mark(output, stream, &mark);
		if (err)
			break;
		*cursor = (struct stream_cursor){ .mark = cursor->mark + 1, .sent_cpu = true };
		cond_resched();
	}
	/* Pairs with the acquire in publish(). */
	smp_store_release(&stream->control->tail, cursor->mark);
	return err;
}

/* Each call begins with the next CPU, so that a busy one cannot starve the others. */
static ssize_t read_available(struct session *session, char __user *buffer, size_t size)
{
	struct output output = { .buffer = buffer, .size = size };
	int err = 0;

	if (mutex_lock_interruptible(&session->read_lock))
		return -ERESTARTSYS;
	for (unsigned int i = 0; i < nr_cpu_ids && !err; i++) {
		struct stream *stream = session_stream(session, session->read_cpu);

		session->read_cpu = (session->read_cpu + 1) % nr_cpu_ids;
		if (stream)
			err = put_stream(&output, stream);
	}
	mutex_unlock(&session->read_lock);
	return output.used ? (ssize_t)output.used : err;
}

static __poll_t readiness(const struct session *session)
{
	if (session_state(session) == PTWHO_STATE_STOPPED)
		return EPOLLIN | EPOLLRDNORM | EPOLLHUP;

	for (unsigned int cpu = 0; cpu < nr_cpu_ids; cpu++) {
		const struct stream *stream = session_stream(session, cpu);

		if (stream && stream_is_due(stream))
			return EPOLLIN | EPOLLRDNORM;
	}
	return 0;
}

__poll_t ptwho_poll(struct file *file, struct poll_table_struct *table)
{
	struct session *session = file->private_data;

	poll_wait(file, &session->readers, table);
	return readiness(session);
}

static int start_with_defaults(struct session *session)
{
	struct ptwho_config *config = kzalloc(sizeof(*config), GFP_KERNEL);
	int err;

	if (!config)
		return -ENOMEM;
	err = session_start(session, config);
	kfree(config);
	return err == -EALREADY ? 0 : err;
}

ssize_t ptwho_read(struct file *file, char __user *buffer, size_t size, loff_t *position)
{
	struct session *session = file->private_data;

	if (size < PTWHO_MIN_READ_BYTES)
		return -EINVAL;
	if (session_state(session) == PTWHO_STATE_NEW) {
		int err = start_with_defaults(session);

		if (err)
			return err;
	}
	if (session->config.flags & PTWHO_OVERWRITE)
		return -EBADFD;

	for (;;) {
		/* Look at the state first: the last marks are published before it changes. */
		bool stopped = session_state(session) == PTWHO_STATE_STOPPED;
		ssize_t done = read_available(session, buffer, size);

		if (done || stopped)
			return done;
		if (file->f_flags & O_NONBLOCK)
			return -EAGAIN;
		if (wait_event_interruptible(session->readers, readiness(session)) ||
		    signal_pending(current))
			return -ERESTARTSYS;
	}
}
