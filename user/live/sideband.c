// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include <bpf/bpf.h>

#include "live/sideband_provider.h"
#include "live/sideband_queue.h"
#include "record/dump_pace.h"
#include "util/host.h"

#define ITERATOR_BUFFER_BYTES (64 << 10)

static const struct sideband_provider *const providers[] = {
	/* Hooks run in the order of their attachment, and a stack has to precede its record. */
	&sideband_task_provider,
	&sideband_process_provider,
	&sideband_kvm_provider,
	&sideband_image_provider,
};

#define PROVIDER_COUNT (sizeof(providers) / sizeof(providers[0]))

struct sideband {
	struct sideband_queue *queue;
	struct sideband_observer observer;
	struct kernel_layout layout;
	unsigned int waiting;  /* the topics whose provider has not yet been tried */
	unsigned int attached; /* topics */
	bool dump_due;
	struct dump_cost last_repair; /* the last dump that a drain made */
	void *states[PROVIDER_COUNT]; /* NULL unless attached */
};

/* libbpf's print callback is global and has no user pointer, so it finds the observer here. */
static __thread const struct sideband_observer *listener;

static int pass_warning(enum libbpf_print_level level, const char *format, va_list arguments)
{
	if (level == LIBBPF_WARN && listener && listener->log)
		listener->log(format, arguments);
	return 0;
}

static int attach(struct sideband *sideband, size_t index)
{
	unsigned int topics = sideband->waiting & providers[index]->topics;
	libbpf_print_fn_t printer = libbpf_set_print(pass_warning);
	int err;

	listener = &sideband->observer;
	err = providers[index]->attach(sideband, topics, &sideband->states[index]);
	listener = NULL;
	libbpf_set_print(printer);

	sideband->waiting &= ~topics;
	if (!err)
		sideband->attached |= topics;
	return err;
}

static int attach_ready_providers(struct sideband *sideband, bool late)
{
	for (size_t i = 0; i < PROVIDER_COUNT; i++) {
		const struct sideband_provider *provider = providers[i];
		int err;

		if (!(sideband->waiting & provider->topics))
			continue;
		if (provider->ready && !provider->ready())
			continue;
		err = attach(sideband, i);
		if (err && !provider->ready)
			return err;
		if ((err || late) && sideband->observer.changed)
			sideband->observer.changed(provider->name, err);
		/* A provider joins only once, so its dump need not wait. */
		if (!err && late) {
			sideband->dump_due = true;
			sideband->last_repair = (struct dump_cost){};
		}
	}
	return 0;
}

int sideband_open(const struct sideband_config *config, struct sideband **ret)
{
	struct sideband *sideband;
	int err;

	if (!host_has_btf("vmlinux"))
		return -ENODATA;
	sideband = calloc(1, sizeof(*sideband));
	if (!sideband)
		return -ENOMEM;
	sideband->observer = config->observer;
	sideband->layout = (struct kernel_layout){ config->page_offset_base, config->phys_base };
	sideband->waiting = config->topics;

	err = sideband_queue_new(config, config->topics & SIDEBAND_SWITCHES, &sideband->queue);
	if (!err)
		err = attach_ready_providers(sideband, false);
	if (err) {
		sideband_close(sideband);
		return err;
	}
	/* The first hooks may have filled a queue while the others loaded. A dump replaces that. */
	sideband_queue_discard(sideband->queue);
	*ret = sideband;
	return 0;
}

void sideband_close(struct sideband *sideband)
{
	if (!sideband)
		return;
	for (size_t i = 0; i < PROVIDER_COUNT; i++)
		if (sideband->states[i])
			providers[i]->detach(sideband->states[i]);
	sideband_queue_free(sideband->queue);
	free(sideband);
}

unsigned int sideband_topics(const struct sideband *sideband)
{
	return sideband->attached;
}

int sideband_dump(struct sideband *sideband, struct record_sink *sink)
{
	int err = 0;

	for (size_t i = 0; i < PROVIDER_COUNT && !err; i++)
		if (sideband->states[i] && providers[i]->dump)
			err = providers[i]->dump(sideband, sideband->states[i], sink);
	return err;
}

static struct vmm_command recall_command(void *context, uint64_t vm_id)
{
	const struct sideband *sideband = context;

	for (size_t i = 0; i < PROVIDER_COUNT; i++)
		if (sideband->states[i] && providers[i]->recall_command)
			return providers[i]->recall_command(sideband->states[i], vm_id);
	return (struct vmm_command){};
}

struct vmm_witness sideband_vmm_witness(struct sideband *sideband)
{
	return (struct vmm_witness){ recall_command, sideband };
}

static struct record_sink *completing(const struct sideband *sideband, struct record_sink *sink)
{
	for (size_t i = 0; i < PROVIDER_COUNT; i++)
		if (sideband->states[i] && providers[i]->complete)
			sink = providers[i]->complete(sideband->states[i], sink);
	return sink;
}

/* Makes up for dropped records with a dump, unless the last such dump was too recent. */
static int repair(struct sideband *sideband, struct record_sink *sink)
{
	uint64_t now = host_now(), cpu_time;
	int err;

	if (dump_share(&sideband->last_repair, now) > DUMP_MAX_SHARE)
		return 0;
	cpu_time = host_thread_time();
	err = sideband_dump(sideband, sink);
	if (err)
		return err;
	sideband->last_repair = (struct dump_cost){ now, host_thread_time() - cpu_time };
	sideband->dump_due = false;
	sideband_queue_end_loss(sideband->queue);
	return 0;
}

int sideband_drain(struct sideband *sideband, struct record_sink *sink)
{
	int unfinished, reports, err;

	err = attach_ready_providers(sideband, true);
	if (err)
		return err;
	unfinished = sideband_queue_drain(sideband->queue, completing(sideband, sink));
	if (unfinished < 0)
		return unfinished;

	reports = sideband_queue_report_drops(sideband->queue, sink);
	if (reports)
		sideband->dump_due = true;
	if (reports < 0)
		return reports;
	err = sideband->dump_due ? repair(sideband, sink) : 0;
	return err ?: unfinished;
}

int sideband_drain_cpus(struct sideband *sideband, struct record_sink *sink)
{
	return sideband_queue_drain_cpus(sideband->queue, completing(sideband, sink));
}

int sideband_load(struct sideband *sideband, struct bpf_object_skeleton *skeleton)
{
	int err = sideband_queue_share(sideband->queue, *skeleton->obj);

	return err ?: bpf_object__load_skeleton(skeleton);
}

void sideband_add_topics(struct sideband *sideband, unsigned int topics)
{
	sideband->attached |= topics;
}

struct kernel_layout *sideband_layout(struct sideband *sideband)
{
	return &sideband->layout;
}

void *sideband_state(const struct sideband *sideband, const struct sideband_provider *provider)
{
	for (size_t i = 0; i < PROVIDER_COUNT; i++)
		if (providers[i] == provider)
			return sideband->states[i];
	return NULL;
}

int sideband_next_cpu(const struct sideband *sideband, int cpu)
{
	return sideband_queue_next_cpu(sideband->queue, cpu);
}

/* Sends the complete records in @buffer, and moves an incomplete last one to its start. */
static int send_whole_records(char *buffer, size_t *filled, struct record_sink *sink)
{
	size_t used = 0;

	while (*filled - used >= sizeof(struct ptwho_record)) {
		const struct ptwho_record *record = (const void *)(buffer + used);
		int err;

		if (*filled - used - sizeof(*record) < record->size)
			break;
		err = record_put(sink, record, record + 1);
		if (err)
			return err;
		used += sizeof(*record) + record->size;
	}
	*filled -= used;
	memmove(buffer, buffer + used, *filled);
	return 0;
}

static int read_records(int fd, char *buffer, struct record_sink *sink)
{
	size_t filled = 0;

	for (;;) {
		ssize_t got = read(fd, buffer + filled, ITERATOR_BUFFER_BYTES - filled);
		int err;

		if (!got)
			return filled ? -EBADMSG : 0;
		/* EAGAIN: the iterator has passed a million objects with nothing to say. */
		if (got < 0 && errno != EAGAIN && errno != EINTR)
			return -errno;
		filled += got > 0 ? got : 0;
		err = send_whole_records(buffer, &filled, sink);
		if (err)
			return err;
	}
}

int sideband_iterate(struct bpf_link *iterator, struct record_sink *sink)
{
	int fd = bpf_iter_create(bpf_link__fd(iterator));
	char *buffer;
	int err;

	if (fd < 0)
		return fd;
	buffer = malloc(ITERATOR_BUFFER_BYTES);
	err = buffer ? read_records(fd, buffer, sink) : -ENOMEM;
	free(buffer);
	close(fd);
	return err;
}
