// SPDX-License-Identifier: MIT
#include "live/device.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <ptwho/uapi_record.h>

#include "util/heap.h"

/*
 * A tick's trace is split into records of this size, so that no sink meets one as large as a ring.
 */
#define MAX_TRACE_RECORD_BYTES (1ULL << 20)

struct stream {
	struct ptwho_stream_info info;
	struct ptwho_control *control; /* NULL unless the CPU is traced */
	const struct ptwho_mark *marks;
	const unsigned char *trace;
	__u64 tail;
	__u64 noted;
	bool introduced; /* the CPU record has been sent */
};

struct device {
	int fd;
	struct ptwho_info info;
	struct ptwho_status status;
	__u64 tick_ns;
	bool overwrite;
	unsigned int mapped;
	struct stream *streams; /* by CPU */
};

static int call(const struct device *device, unsigned long request, void *argument)
{
	return ioctl(device->fd, request, argument) ? -errno : 0;
}

static int read_info(struct device *device)
{
	int err;

	device->info.size = sizeof(device->info);
	err = call(device, PTWHO_GET_INFO, &device->info);
	if (err == -ENOTTY || err == -EINVAL ||
	    (!err && device->info.abi_version != PTWHO_ABI_VERSION))
		return -EPROTO;
	if (err)
		return err;

	device->streams = calloc(device->info.cpu_limit, sizeof(*device->streams));
	return device->streams ? 0 : -ENOMEM;
}

int device_open(const char *path, struct device **ret)
{
	struct device *device = calloc(1, sizeof(*device));
	int err;

	if (!device)
		return -ENOMEM;
	device->fd = open(path ? path : PTWHO_DEVICE_PATH, O_RDWR | O_CLOEXEC);
	err = device->fd < 0 ? -errno : read_info(device);
	if (err) {
		device_close(device);
		/* These errors mean that the device node is left over from an unloaded module. */
		return err == -ENODEV || err == -ENXIO ? -ENOENT : err;
	}
	*ret = device;
	return 0;
}

static size_t mark_bytes(const struct stream *stream)
{
	return stream->info.mark_count * sizeof(*stream->marks);
}

static void unmap_stream(struct stream *stream)
{
	if (stream->control)
		munmap(stream->control, getpagesize());
	if (stream->marks)
		munmap((void *)stream->marks, mark_bytes(stream));
	if (stream->trace)
		munmap((void *)stream->trace, stream->info.ring_bytes);
	*stream = (struct stream){ 0 };
}

void device_close(struct device *device)
{
	if (!device)
		return;
	if (device->fd >= 0)
		close(device->fd);
	for (unsigned int cpu = 0; device->streams && cpu < device->info.cpu_limit; cpu++)
		unmap_stream(&device->streams[cpu]);
	free(device->streams);
	free(device);
}

const struct ptwho_info *device_info(const struct device *device)
{
	return &device->info;
}

const struct ptwho_status *device_status(const struct device *device)
{
	return &device->status;
}

int device_fd(const struct device *device)
{
	return device->fd;
}

int device_cpu_info(const struct device *device, unsigned int cpu, struct ptwho_cpu_info *ret)
{
	*ret = (struct ptwho_cpu_info){ .size = sizeof(*ret), .cpu = cpu };
	return call(device, PTWHO_GET_CPU, ret);
}

int device_stream_info(const struct device *device, unsigned int cpu, struct ptwho_stream_info *ret)
{
	*ret = (struct ptwho_stream_info){ .size = sizeof(*ret), .cpu = cpu };
	return call(device, PTWHO_GET_STREAM, ret);
}

int device_counters(const struct device *device, struct ptwho_counters *ret)
{
	struct ptwho_counters sum = { 0 };

	for (unsigned int cpu = 0; cpu < device->info.cpu_limit; cpu++) {
		struct ptwho_stream_info info;
		int err = device_stream_info(device, cpu, &info);

		if (err == -ENXIO)
			continue;
		if (err)
			return err;
		sum.bytes += info.counters.bytes;
		sum.ticks += info.counters.ticks;
		sum.late_ticks += info.counters.late_ticks;
		sum.wakeups += info.counters.wakeups;
		sum.bad_tails += info.counters.bad_tails;
		sum.msr_faults += info.counters.msr_faults;
		sum.gaps_ring_full += info.counters.gaps_ring_full;
		sum.gaps_hw_error += info.counters.gaps_hw_error;
		sum.gaps_disabled += info.counters.gaps_disabled;
		sum.gaps_offline += info.counters.gaps_offline;
	}
	*ret = sum;
	return 0;
}

static void *map_area(const struct device *device, unsigned int cpu, int area, size_t size)
{
	int protection = area == PTWHO_AREA_CONTROL ? PROT_READ | PROT_WRITE : PROT_READ;
	void *address =
		mmap(NULL, size, protection, MAP_SHARED, device->fd, (off_t)PTWHO_MMAP(cpu, area));

	return address == MAP_FAILED ? NULL : address;
}

static int map_stream(struct device *device, unsigned int cpu)
{
	struct stream *stream = &device->streams[cpu];
	int err = device_stream_info(device, cpu, &stream->info);

	if (err)
		return err == -ENXIO ? 0 : err;

	stream->trace = map_area(device, cpu, PTWHO_AREA_TRACE, stream->info.ring_bytes);
	if (stream->trace)
		stream->marks = map_area(device, cpu, PTWHO_AREA_MARKS, mark_bytes(stream));
	if (stream->marks)
		stream->control = map_area(device, cpu, PTWHO_AREA_CONTROL, getpagesize());
	if (!stream->control) {
		err = -errno;
		unmap_stream(stream);
		return err;
	}
	device->mapped++;
	return 0;
}

static int map_new_streams(struct device *device)
{
	int err;

	device->status.size = sizeof(device->status);
	err = call(device, PTWHO_GET_STATUS, &device->status);

	for (unsigned int cpu = 0;
	     !err && device->mapped < device->status.streams && cpu < device->info.cpu_limit; cpu++)
		if (!device->streams[cpu].control)
			err = map_stream(device, cpu);
	return err;
}

int device_start(struct device *device, struct ptwho_config *config)
{
	int err;

	config->size = sizeof(*config);
	config->refusal = (struct ptwho_refusal){ .cpu = -1 };
	err = call(device, PTWHO_START, config);
	if (err)
		return err;
	device->tick_ns = config->tick_ns;
	device->overwrite = config->flags & PTWHO_OVERWRITE;

	err = map_new_streams(device);
	if (err)
		(void)device_stop(device);
	return err;
}

int device_stop(struct device *device)
{
	return call(device, PTWHO_STOP, NULL);
}

int device_flush(struct device *device)
{
	return call(device, PTWHO_FLUSH, NULL);
}

static void note_heads(struct device *device)
{
	for (unsigned int cpu = 0; cpu < device->info.cpu_limit; cpu++) {
		struct stream *stream = &device->streams[cpu];

		/* Pairs with the module's release: the marks and their bytes are in memory. */
		if (stream->control)
			stream->noted = __atomic_load_n(&stream->control->head, __ATOMIC_ACQUIRE);
	}
}

int device_note(struct device *device)
{
	int err = map_new_streams(device);

	/* In overwrite mode the ring may be read only between PTWHO_HOLD and PTWHO_RELEASE. */
	if (!device->overwrite)
		note_heads(device);
	return err;
}

static const struct ptwho_mark *mark_at(const struct stream *stream, __u64 n)
{
	return &stream->marks[n & (stream->info.mark_count - 1)];
}

static int put(struct record_sink *sink, const struct stream *stream, const struct ptwho_mark *mark,
	       enum ptwho_record_type type, const void *payload, size_t size)
{
	struct ptwho_record record = {
		.size = size, .type = type, .cpu = stream->info.cpu, .time = mark->time
	};

	return record_put(sink, &record, payload);
}

static int put_trace(struct record_sink *sink, const struct stream *stream,
		     const struct ptwho_mark *mark)
{
	struct ptwho_record record = { .type = PTWHO_RECORD_TRACE,
				       .cpu = stream->info.cpu,
				       .time = mark->time };
	int err = 0;

	for (__u64 done = 0; !err && done < mark->size; done += record.size) {
		__u64 at = (mark->position + done) & (stream->info.ring_bytes - 1);
		__u64 size = mark->size - done;

		if (size > stream->info.ring_bytes - at)
			size = stream->info.ring_bytes - at;
		record.size = size < MAX_TRACE_RECORD_BYTES ? size : MAX_TRACE_RECORD_BYTES;
		record.offset = mark->offset + done;
		err = record_put(sink, &record, stream->trace + at);
	}
	return err;
}

static int put_mark(struct record_sink *sink, const struct stream *stream,
		    const struct ptwho_mark *mark)
{
	struct ptwho_gap gap = { .cause = mark->gap };
	struct ptwho_clock clock = ptwho_clock_record(mark);
	int err = put_trace(sink, stream, mark);

	if (!err && gap.cause)
		err = put(sink, stream, mark, PTWHO_RECORD_GAP, &gap, sizeof(gap));
	return err ? err : put(sink, stream, mark, PTWHO_RECORD_CLOCK, &clock, sizeof(clock));
}

/*
 * Sends the CPU record. In mid-stream it adds a PTWHO_CLOCK_START with the clock pair of the last
 * consumed mark, which the module keeps for this purpose.
 */
static int introduce(const struct device *device, struct record_sink *sink,
		     const struct stream *stream)
{
	const struct ptwho_mark *mark = mark_at(stream, stream->tail ? stream->tail - 1 : 0);
	struct ptwho_cpu cpu = ptwho_cpu_record(&stream->info, device->tick_ns);
	struct ptwho_clock clock = ptwho_clock_record(mark);
	int err = put(sink, stream, mark, PTWHO_RECORD_CPU, &cpu, sizeof(cpu));

	if (err || !stream->tail || mark->kind == PTWHO_CLOCK_STOP)
		return err;
	clock.kind = PTWHO_CLOCK_START;
	return put(sink, stream, mark, PTWHO_RECORD_CLOCK, &clock, sizeof(clock));
}

static int send_mark(const struct device *device, struct record_sink *sink, struct stream *stream)
{
	int err = stream->introduced ? 0 : introduce(device, sink, stream);

	if (err)
		return err;
	stream->introduced = true;

	err = put_mark(sink, stream, mark_at(stream, stream->tail));
	if (err)
		return err;
	/* Pairs with the module's acquire: from here on it may overwrite those bytes. */
	__atomic_store_n(&stream->control->tail, ++stream->tail, __ATOMIC_RELEASE);
	return 0;
}

static int await_turn(struct heap *turns, struct stream *stream)
{
	if (stream->tail >= stream->noted)
		return 0;
	return heap_push(turns, mark_at(stream, stream->tail)->time, stream->info.cpu, stream);
}

/*
 * Merges the CPUs' ticks by time. Otherwise a reader would have to buffer one CPU's whole ring
 * while it waited for the next CPU's.
 */
int device_drain(struct device *device, struct record_sink *sink)
{
	struct heap turns = {};
	int err = 0;

	for (unsigned int cpu = 0; !err && cpu < device->info.cpu_limit; cpu++)
		err = await_turn(&turns, &device->streams[cpu]);
	while (!err && turns.count) {
		struct stream *stream = heap_pop(&turns);

		err = send_mark(device, sink, stream) ?: await_turn(&turns, stream);
	}
	heap_done(&turns);
	return err;
}

void device_restate(struct device *device)
{
	for (unsigned int cpu = 0; cpu < device->info.cpu_limit; cpu++)
		device->streams[cpu].introduced = false;
}

int device_hold(struct device *device)
{
	/*
	 * Map before the hold: a CPU that comes online after it is not held, and must stay
	 * unmapped.
	 */
	int err = map_new_streams(device);

	if (!err)
		err = call(device, PTWHO_HOLD, NULL);
	if (err)
		return err;

	for (unsigned int cpu = 0; cpu < device->info.cpu_limit; cpu++) {
		struct stream *stream = &device->streams[cpu];

		if (stream->control)
			stream->tail = stream->control->tail;
	}
	note_heads(device);
	device_restate(device);
	return 0;
}

int device_snapshot(struct device *device, struct record_sink *sink)
{
	int err = device_drain(device, sink);
	int released = call(device, PTWHO_RELEASE, NULL);

	/* The release lets the module overwrite whatever was noted but not sent, so forget it. */
	for (unsigned int cpu = 0; cpu < device->info.cpu_limit; cpu++)
		device->streams[cpu].noted = 0;
	return err ? err : released;
}
