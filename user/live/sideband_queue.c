// SPDX-License-Identifier: MIT
#include "live/sideband_queue.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include <bpf/bpf.h>
#include <bpf/libbpf.h>

#include "live/bpf/shared.h"
#include "util/host.h"

#define load_acquire(p)		__atomic_load_n(p, __ATOMIC_ACQUIRE)
#define store_release(p, value) __atomic_store_n(p, value, __ATOMIC_RELEASE)

struct area {
	void *base;
	size_t bytes;
};

struct sideband_queue {
	int ring_fd, cpu_queues_fd, slots_fd;
	struct area consumer; /* the ring's read position */
	struct area producer; /* its write position; from the next page on, its data mapped twice */
	struct area cpu_queues, slots;
	size_t page_bytes, ring_bytes;
	int cpu_count;
	uint64_t last_report;
	uint64_t ring_lost_until; /* the time of the last record of a loss that lasts, or 0 */
};

static int map_area(struct area *area, int fd, size_t offset, size_t bytes, int protection)
{
	void *base = mmap(NULL, bytes, protection, MAP_SHARED, fd, (off_t)offset);

	if (base == MAP_FAILED)
		return -errno;
	*area = (struct area){ base, bytes };
	return 0;
}

static void unmap_area(struct area *area)
{
	if (area->base)
		munmap(area->base, area->bytes);
}

static int create_ring(struct sideband_queue *queue, size_t bytes)
{
	size_t page = queue->page_bytes;
	int err;

	queue->ring_bytes = bytes;
	queue->ring_fd = bpf_map_create(BPF_MAP_TYPE_RINGBUF, "ptwho_ring", 0, 0, bytes, NULL);
	if (queue->ring_fd < 0)
		return queue->ring_fd;
	err = map_area(&queue->consumer, queue->ring_fd, 0, page, PROT_READ | PROT_WRITE);
	return err ?: map_area(&queue->producer, queue->ring_fd, page, page + 2 * bytes, PROT_READ);
}

static int create_array(const char *name, size_t size, size_t count, int *fd, struct area *area)
{
	struct bpf_map_create_opts options = { .sz = sizeof(options), .map_flags = BPF_F_MMAPABLE };

	*fd = bpf_map_create(BPF_MAP_TYPE_ARRAY, name, sizeof(__u32), size, count, &options);
	if (*fd < 0)
		return *fd;
	return map_area(area, *fd, 0, size * count, PROT_READ | PROT_WRITE);
}

static struct cpu_queue *cpu_queue_at(const struct sideband_queue *queue, int index)
{
	return (struct cpu_queue *)queue->cpu_queues.base + index;
}

static bool is_wanted(const __u64 *cpus, int cpu)
{
	if (!cpus || cpus[cpu / 64] >> (cpu % 64) & 1)
		return true;
	for (int word = 0; word < PTWHO_MAX_CPUS / 64; word++)
		if (cpus[word])
			return false;
	return true;
}

static int create_cpu_queues(struct sideband_queue *queue, const __u64 *cpus, size_t slots_each)
{
	size_t total = 0;
	int err;

	err = create_array("ptwho_queues", sizeof(struct cpu_queue), QUEUE_OF_CPU(queue->cpu_count),
			   &queue->cpu_queues_fd, &queue->cpu_queues);
	if (err)
		return err;
	for (int cpu = 0; cpu < queue->cpu_count; cpu++) {
		struct cpu_queue *cpu_queue = cpu_queue_at(queue, QUEUE_OF_CPU(cpu));

		if (!is_wanted(cpus, cpu))
			continue;
		cpu_queue->first = total;
		cpu_queue->slots = slots_each;
		total += slots_each;
	}
	if (total > UINT32_MAX)
		return -ENOMEM;
	return create_array("ptwho_slots", sizeof(struct slot), total ?: 1, &queue->slots_fd,
			    &queue->slots);
}

int sideband_queue_new(const struct sideband_config *config, bool cpu_queues,
		       struct sideband_queue **ret)
{
	uint64_t bytes = config->buffer_bytes ?: SIDEBAND_DEFAULT_BYTES;
	int cpu_count = libbpf_num_possible_cpus();
	struct sideband_queue *queue;
	int err;

	if (cpu_count < 0)
		return cpu_count;
	if (bytes < SIDEBAND_MIN_BYTES || bytes > SIDEBAND_MAX_BYTES || (bytes & (bytes - 1)) ||
	    cpu_count > PTWHO_MAX_CPUS)
		return -EINVAL;
	queue = calloc(1, sizeof(*queue));
	if (!queue)
		return -ENOMEM;
	queue->ring_fd = queue->cpu_queues_fd = queue->slots_fd = -1;
	queue->page_bytes = sysconf(_SC_PAGESIZE);
	queue->cpu_count = cpu_count;
	queue->last_report = host_now();

	err = create_ring(queue, config->ring_bytes ?: 2 * bytes);
	if (!err)
		err = create_cpu_queues(queue, config->cpus,
					cpu_queues ? bytes / sizeof(struct slot) : 0);
	if (err) {
		sideband_queue_free(queue);
		return err;
	}
	*ret = queue;
	return 0;
}

static void close_map(int fd)
{
	if (fd >= 0)
		close(fd);
}

void sideband_queue_free(struct sideband_queue *queue)
{
	if (!queue)
		return;
	unmap_area(&queue->consumer);
	unmap_area(&queue->producer);
	unmap_area(&queue->cpu_queues);
	unmap_area(&queue->slots);
	close_map(queue->ring_fd);
	close_map(queue->cpu_queues_fd);
	close_map(queue->slots_fd);
	free(queue);
}

static int share_map(struct bpf_object *object, const char *name, int fd)
{
	struct bpf_map *map = bpf_object__find_map_by_name(object, name);

	return map ? bpf_map__reuse_fd(map, fd) : -ENOENT;
}

int sideband_queue_share(const struct sideband_queue *queue, struct bpf_object *object)
{
	int err = share_map(object, "ring", queue->ring_fd);

	if (!err)
		err = share_map(object, "cpu_queues", queue->cpu_queues_fd);
	return err ?: share_map(object, "slots", queue->slots_fd);
}

int sideband_queue_next_cpu(const struct sideband_queue *queue, int cpu)
{
	for (; cpu < queue->cpu_count; cpu++)
		if (cpu_queue_at(queue, QUEUE_OF_CPU(cpu))->slots)
			return cpu;
	return -1;
}

/*
 * libbpf's reader will not do here. It does not say whether it stopped at the end or at an
 * unfinished record with older ones behind it, and under a flood it never returns.
 */
static int drain_ring(struct sideband_queue *queue, struct record_sink *sink)
{
	const char *data = (const char *)queue->producer.base + queue->page_bytes;
	uint64_t end = load_acquire((const uint64_t *)queue->producer.base);
	uint64_t *consumed = queue->consumer.base;

	for (uint64_t position = *consumed; position < end;) {
		const char *entry = data + (position & (queue->ring_bytes - 1));
		const struct ptwho_record *record = (const void *)(entry + BPF_RINGBUF_HDR_SZ);
		uint32_t length = load_acquire((const uint32_t *)entry);
		int err;

		if (length & BPF_RINGBUF_BUSY_BIT)
			return 1;
		err = length & BPF_RINGBUF_DISCARD_BIT ? 0 : record_put(sink, record, record + 1);
		if (err)
			return err;
		length &= ~BPF_RINGBUF_DISCARD_BIT;
		position += (BPF_RINGBUF_HDR_SZ + length + 7) & ~7u;
		store_release(consumed, position);
	}
	return 0;
}

static int drain_cpu_queue(struct sideband_queue *queue, struct cpu_queue *cpu_queue,
			   struct record_sink *sink)
{
	const struct slot *slots = (const struct slot *)queue->slots.base + cpu_queue->first;
	uint64_t head = load_acquire(&cpu_queue->head); /* pairs with cpu_queue_end() */
	uint64_t mask = cpu_queue->slots - 1;
	uint64_t tail;
	int err = 0;

	for (tail = cpu_queue->tail; tail != head; tail++) {
		const struct slot *slot = &slots[tail & mask];

		err = record_put(sink, &slot->record, slot->payload);
		if (err)
			break;
	}
	store_release(&cpu_queue->tail, tail);
	return err;
}

int sideband_queue_drain_cpus(struct sideband_queue *queue, struct record_sink *sink)
{
	for (int cpu = 0; cpu < queue->cpu_count; cpu++) {
		int err = drain_cpu_queue(queue, cpu_queue_at(queue, QUEUE_OF_CPU(cpu)), sink);

		if (err)
			return err;
	}
	return 0;
}

int sideband_queue_drain(struct sideband_queue *queue, struct record_sink *sink)
{
	return sideband_queue_drain_cpus(queue, sink) ?: drain_ring(queue, sink);
}

int sideband_queue_report_drops(struct sideband_queue *queue, struct record_sink *sink)
{
	uint64_t began = host_now();
	int reports = 0;

	for (int index = 0; index < QUEUE_OF_CPU(queue->cpu_count); index++) {
		struct drops *drops = &cpu_queue_at(queue, index)->drops;
		uint64_t count = load_acquire(&drops->count);
		struct ptwho_sideband_lost lost = { drops->since, count - drops->reported };
		struct ptwho_record record = {
			.size = sizeof(lost),
			.type = PTWHO_RECORD_SIDEBAND_LOST,
			.cpu = index == SHARED_QUEUE ? PTWHO_NO_CPU :
						       (__u32)(index - QUEUE_OF_CPU(0)),
		};
		bool continues = index == SHARED_QUEUE && queue->ring_lost_until;
		int err;

		if (!lost.count && !continues)
			continue;
		/* A drop that raced with the last report did not note its time. */
		if (lost.since < queue->last_report)
			lost.since = queue->last_report;
		if (continues) {
			lost.since = queue->ring_lost_until;
			lost.flags = PTWHO_LOST_CONTINUES;
		}
		record.time = host_now();
		err = record_put(sink, &record, &lost);
		if (err)
			return err;
		store_release(&drops->reported, count);
		if (index == SHARED_QUEUE)
			queue->ring_lost_until = record.time;
		reports++;
	}
	queue->last_report = began;
	return reports;
}

void sideband_queue_end_loss(struct sideband_queue *queue)
{
	queue->ring_lost_until = 0;
}

static int discard(struct record_sink *sink, const struct ptwho_record *record, const void *payload)
{
	return 0;
}

void sideband_queue_discard(struct sideband_queue *queue)
{
	struct record_sink nowhere = { discard };

	/* This sink cannot fail, and records behind an unfinished one may as well stay. */
	(void)sideband_queue_drain(queue, &nowhere);
	(void)sideband_queue_report_drops(queue, &nowhere);
	sideband_queue_end_loss(queue);
}
