// SPDX-License-Identifier: MIT
#include <errno.h>

#include "guest/vm.h"
#include "guest/vm_name.h"
#include "util/parse.h"
#include "util/util.h"

/*
 * The end of an address space is delayed by this much. Its page tables are freed just after their
 * last use, and the guest's times and the trace's may differ by more than that interval.
 */
#define END_GRACE_NS NSEC_PER_MSEC

/* How far two conversions of the same guest TSC may differ. */
#define CLOCK_SLACK_NS NSEC_PER_MSEC

void guest_vm_init(struct guest_vm *vm, const struct ptwho_vcpu *vcpu,
		   const struct vmm_facts *facts, uint64_t time)
{
	*vm = (struct guest_vm){ vcpu->vm_id, vcpu->vm_pid, *facts, .time = time };
	vmm_label(vm->label, facts->name, vcpu);
	guest_names_init(&vm->names);
	guest_images_init(&vm->images);
	guest_thread_table_init(&vm->threads);
}

void guest_vm_done(struct guest_vm *vm)
{
	guest_names_clear(&vm->names);
	guest_images_clear(&vm->images);
	guest_thread_table_clear(&vm->threads);
}

void guest_vm_note_vcpu(struct guest_vm *vm, const struct ptwho_vcpu *vcpu, uint64_t time)
{
	if (!vcpu->tsc_ratio || vcpu->flags & PTWHO_VCPU_NESTED)
		return;
	if (vm->tsc.ratio &&
	    (vm->tsc.offset != vcpu->tsc_offset || vm->tsc.ratio != vcpu->tsc_ratio)) {
		vm->old_tsc = vm->tsc;
		vm->tsc_changed = time;
	}
	vm->tsc = (struct guest_tsc){ vcpu->tsc_offset, vcpu->tsc_ratio };
}

bool guest_vm_is(const struct guest_vm *vm, const char *selector)
{
	uint64_t pid;

	return vm_name_equals(vm->label, selector) || vm_id_equals(vm->facts.uuid, selector) ||
	       (parse_number(selector, &pid) && pid == (uint64_t)vm->pid);
}

void guest_vm_choose_table(struct guest_vm *vm, const struct guest_tables *tables)
{
	for (struct guest_table *table = tables->first; table && !vm->table; table = table->next) {
		if (guest_vm_is(vm, table->vm)) {
			vm->table = table;
			table->matched = true;
		}
	}
}

/* Converts a guest's TSC to the host's ns. A double is exact to the tick for weeks around @near. */
static uint64_t convert(const struct guest_tsc *guest, uint64_t tsc, const struct host_moment *near)
{
	int64_t ticks = (int64_t)(tsc - guest_tsc_from_host(guest, near->tsc));
	double ns;

	if (!tsc || !guest->ratio || !near->tsc_khz)
		return tsc ? UINT64_MAX : 0;
	ns = (double)ticks * (double)(1ull << TSC_RATIO_SHIFT) / (double)guest->ratio * 1e6 /
	     near->tsc_khz;
	if (ns >= 0x1p62)
		return UINT64_MAX;
	return -ns >= (double)min_u64(near->ns, 1ull << 62) ? 0 : near->ns + (int64_t)ns;
}

/*
 * As convert(), across a change of the TSC offset. We may learn of the new offset before messages
 * that the guest sent under the old one. Messages are in order, so one is from before the change if
 * the old offset puts it between the previous message and the change. A TSC value that the guest
 * jumped over maps to the moment of the change.
 */
static uint64_t host_time(const struct guest_vm *vm, uint64_t tsc, const struct host_moment *near)
{
	uint64_t time = convert(&vm->tsc, tsc, near), old;

	if (!tsc || vm->time >= vm->tsc_changed)
		return time;
	old = convert(&vm->old_tsc, tsc, near);
	if (old < vm->tsc_changed && (vm->table || old + CLOCK_SLACK_NS >= vm->time))
		return old;
	return max_u64(time, vm->tsc_changed);
}

static int send(struct record_sink *sink, uint16_t type, uint64_t time, const void *payload,
		uint32_t size)
{
	struct ptwho_record record = { size, type, .cpu = PTWHO_NO_CPU, .time = time };

	return record_put(sink, &record, payload);
}

int guest_vm_send_forget(const struct guest_vm *vm, struct record_sink *sink)
{
	const struct ptwho_guest_forget forget = { vm->id };

	if (!map_count(&vm->names.spaces) && !map_count(&vm->threads.running))
		return 0;
	return send(sink, PTWHO_RECORD_GUEST_FORGET, vm->time, &forget, sizeof(forget));
}

int guest_vm_forget(struct guest_vm *vm, struct record_sink *sink)
{
	int err = guest_vm_send_forget(vm, sink);

	guest_names_clear(&vm->names);
	guest_images_clear(&vm->images);
	guest_thread_table_clear(&vm->threads);
	return err;
}

static enum ptwho_name_source source_of(const struct guest_vm *vm)
{
	return vm->table ? PTWHO_NAMED_BY_TABLE : PTWHO_NAMED_BY_AGENT;
}

bool guest_vm_adopt_space(const struct guest_vm *vm, struct ptwho_guest_space *space,
			  enum ptwho_name_source source)
{
	space->vm_id = vm->id;
	space->space.root &= GUEST_ROOT_BITS;
	space->user_root &= GUEST_ROOT_BITS;
	space->source = source;
	return space->space.root && space->pid >= 0;
}

static int take_space(struct guest_vm *vm, const struct guest_message *message,
		      struct record_sink *sink)
{
	struct ptwho_guest_space space = message->space;
	int err;

	if (!guest_vm_adopt_space(vm, &space, source_of(vm)))
		return 0;

	if (message->type == WIRE_SPACE_END) {
		guest_names_end(&vm->names, &space.space);
		guest_images_end(&vm->images, space.space.id);
		return send(sink, PTWHO_RECORD_GUEST_SPACE_END, vm->time + END_GRACE_NS, &space,
			    sizeof(space));
	}
	err = guest_names_put(&vm->names, &space);
	if (err == -ENOSPC) {
		vm->overfull = true;
		return 0;
	}
	return err ?: send(sink, PTWHO_RECORD_GUEST_SPACE, vm->time, &space, sizeof(space));
}

/* A mapping over the limit is still sent now. It is missing only from guest_vm_restate(). */
static int take_image(struct guest_vm *vm, const struct guest_message *message,
		      struct record_sink *sink)
{
	struct named_guest_image image;
	uint32_t size = guest_image_read(&image, message->data.bytes, message->data.size);

	image.head.vm_id = vm->id;
	if (guest_images_put(&vm->images, vm->time, &image, size) == -ENOMEM)
		return -ENOMEM;
	return send(sink, PTWHO_RECORD_GUEST_IMAGE, vm->time, &image, size);
}

static int take_copy(struct guest_vm *vm, const struct guest_message *message,
		     struct record_sink *sink)
{
	const struct ptwho_guest_image_copy copy = { vm->id, message->copy.copy };

	if (guest_images_copy(&vm->images, &copy.copy) == -ENOMEM)
		return -ENOMEM;
	return send(sink, PTWHO_RECORD_GUEST_IMAGE_COPY, vm->time, &copy, sizeof(copy));
}

static int take(struct guest_vm *vm, const struct guest_message *message, uint64_t time,
		struct record_sink *sink)
{
	vm->time = max_u64(vm->time, time);
	if (message->type == WIRE_HELLO)
		return guest_vm_forget(vm, sink);
	if (message->type == WIRE_SPACE || message->type == WIRE_SPACE_END)
		return take_space(vm, message, sink);
	if (message->type == WIRE_IMAGE)
		return take_image(vm, message, sink);
	if (message->type == WIRE_IMAGE_COPY)
		return take_copy(vm, message, sink);
	return guest_hear_of_threads(&vm->threads, message, vm->id, source_of(vm), vm->time, sink);
}

bool guest_vm_is_ahead(const struct guest_vm *vm, const struct guest_message *message,
		       const struct host_moment *now)
{
	return host_time(vm, message->tsc, now) > now->ns;
}

int guest_vm_hear(struct guest_vm *vm, const struct guest_message *message,
		  const struct host_moment *now, struct record_sink *sink)
{
	return take(vm, message, min_u64(host_time(vm, message->tsc, now), now->ns), sink);
}

int guest_vm_read_table(struct guest_vm *vm, uint64_t until, const struct host_moment *near,
			struct record_sink *sink)
{
	int err = 0;

	while (!err && vm->table && vm->table_next < vm->table->list.count) {
		const struct guest_message *message = &vm->table->list.messages[vm->table_next];
		uint64_t time = host_time(vm, message->tsc, near), before = vm->time;

		if (time > until)
			break;
		vm->table_next++;
		vm->table->used |= time > before && map_count(&vm->names.spaces);
		err = take(vm, message, time, sink);
	}
	if (vm->table && map_count(&vm->names.spaces))
		vm->table->used = true;
	return err;
}

static int restate_image(void *sink, uint64_t time, const struct named_guest_image *image,
			 uint32_t size)
{
	return send(sink, PTWHO_RECORD_GUEST_IMAGE, time, image, size);
}

int guest_vm_restate(const struct guest_vm *vm, struct record_sink *sink)
{
	struct ptwho_guest_space *space;

	map_for_each(&vm->names.spaces, space) {
		int err = send(sink, PTWHO_RECORD_GUEST_SPACE, vm->time, space, sizeof(*space));

		if (err)
			return err;
	}
	return guest_restate_threads(&vm->threads, vm->time, sink) ?:
		       guest_images_each(&vm->images, restate_image, sink);
}
