// SPDX-License-Identifier: MIT
#include "record/schemas.h"

#include <ptwho/event.h>

#include "util/util.h"

/* 5d0c81f2-7b3e-4a69-9c14-e2a7d6403bNN */
#define GUID(number)                                                                            \
	{                                                                                       \
		{                                                                               \
			0x5d, 0x0c, 0x81, 0xf2, 0x7b, 0x3e, 0x4a, 0x69, 0x9c, 0x14, 0xe2, 0xa7, \
				0xd6, 0x40, 0x3b, number                                        \
		}                                                                               \
	}

/* clang-format off */
#define LABELLED(name, payload, member, type, labels) \
	{ name, offsetof(struct payload, member), sizeof(((struct payload *)0)->member), \
	  PTWHO_FIELD_##type, PTWHO_LABELS_##labels }
#define NAMED(name, payload, member, type) LABELLED(name, payload, member, type, NONE)
#define FIELD(payload, member, type)	   NAMED(#member, payload, member, type)
#define CHOICE(payload, member, labels)	   LABELLED(#member, payload, member, UNSIGNED, labels)

#define SCHEMA(record, from, called, op, verbosity, ...) { \
	.guid = GUID(PTWHO_RECORD_##record >> 8), .provider = { from }, .name = { called }, \
	.type = PTWHO_RECORD_##record, .opcode = PTWHO_OPCODE_##op, \
	.level = PTWHO_LEVEL_##verbosity, .fields = { __VA_ARGS__ }, \
	.field_count = ARRAY_SIZE(((struct ptwho_schema_field[]){ __VA_ARGS__ })) }

#define SPACE(payload) \
	NAMED("root", payload, space.root, HEX), NAMED("space", payload, space.id, UNSIGNED)

#define THREAD_FIELDS \
	FIELD(ptwho_thread, pid, SIGNED), FIELD(ptwho_thread, tid, SIGNED), \
	NAMED("parent", ptwho_thread, parent_pid, SIGNED), FIELD(ptwho_thread, comm, TEXT), \
	SPACE(ptwho_thread), FIELD(ptwho_thread, flags, HEX)

#define RANGE_FIELDS \
	FIELD(ptwho_image, address, HEX), FIELD(ptwho_image, length, UNSIGNED), SPACE(ptwho_image)

#define IMAGE_FIELDS \
	{ "path", sizeof(struct ptwho_image), 0, PTWHO_FIELD_TEXT }, RANGE_FIELDS, \
	FIELD(ptwho_image, offset, UNSIGNED), FIELD(ptwho_image, major, UNSIGNED), \
	FIELD(ptwho_image, minor, UNSIGNED), FIELD(ptwho_image, inode, UNSIGNED), \
	{ "build_id", offsetof(struct ptwho_image, build_id_size), \
	  sizeof(__u32) + PTWHO_BUILD_ID_BYTES, PTWHO_FIELD_COUNTED_BYTES }, \
	FIELD(ptwho_image, flags, HEX)

#define VCPU_FIELDS \
	FIELD(ptwho_vcpu, vm_id, UNSIGNED), FIELD(ptwho_vcpu, vcpu, UNSIGNED), \
	FIELD(ptwho_vcpu, vmcs, HEX), FIELD(ptwho_vcpu, vmm_comm, TEXT), \
	FIELD(ptwho_vcpu, tsc_offset, SIGNED), FIELD(ptwho_vcpu, tsc_ratio, HEX), \
	FIELD(ptwho_vcpu, flags, HEX)

#define GUEST_FIELDS \
	FIELD(ptwho_guest_space, vm_id, UNSIGNED), FIELD(ptwho_guest_space, pid, SIGNED), \
	FIELD(ptwho_guest_space, comm, TEXT), SPACE(ptwho_guest_space), \
	FIELD(ptwho_guest_space, user_root, HEX)

static const struct ptwho_schema stored[] = {
	SCHEMA(SIDEBAND_LOST, "capture", "lost", INFO, WARNING,
	       FIELD(ptwho_sideband_lost, since, UNSIGNED),
	       FIELD(ptwho_sideband_lost, count, UNSIGNED)),

	SCHEMA(THREAD, "process", "present", PRESENT, INFO, THREAD_FIELDS),
	SCHEMA(FORK, "process", "start", START, INFO, THREAD_FIELDS),
	SCHEMA(EXEC_BEGIN, "process", "exec_begin", INFO, VERBOSE, THREAD_FIELDS),
	SCHEMA(EXEC, "process", "exec", INFO, INFO, THREAD_FIELDS,
	       FIELD(ptwho_exec, old_tid, SIGNED), FIELD(ptwho_exec_details, image, TEXT),
	       FIELD(ptwho_exec_details, command_line, WORDS)),
	SCHEMA(EXIT, "process", "end", STOP, INFO, THREAD_FIELDS,
	       FIELD(ptwho_exit, status, UNSIGNED), FIELD(ptwho_exit, signal, UNSIGNED),
	       FIELD(ptwho_exit, last, BOOL)),
	SCHEMA(RENAME, "process", "rename", INFO, INFO, THREAD_FIELDS),
	SCHEMA(SPACE_END, "process", "space_end", STOP, VERBOSE, FIELD(ptwho_space, root, HEX),
	       NAMED("space", ptwho_space, id, UNSIGNED)),
	SCHEMA(KERNEL_SPACE, "process", "kernel_space", PRESENT, VERBOSE,
	       FIELD(ptwho_kernel_space, name, TEXT), SPACE(ptwho_kernel_space)),
	SCHEMA(CGROUP, "process", "cgroup", PRESENT, VERBOSE, FIELD(ptwho_cgroup, id, UNSIGNED),
	       FIELD(ptwho_cgroup, parent, UNSIGNED), FIELD(ptwho_cgroup, name, TEXT)),
	SCHEMA(CGROUP_MOVE, "process", "cgroup_move", INFO, INFO,
	       FIELD(ptwho_cgroup_move, pid, SIGNED), FIELD(ptwho_cgroup_move, tid, SIGNED),
	       NAMED("cgroup_id", ptwho_cgroup_move, cgroup, UNSIGNED)),

	SCHEMA(IMAGE, "image", "present", PRESENT, INFO, IMAGE_FIELDS),
	SCHEMA(IMAGE_LOAD, "image", "load", START, INFO, IMAGE_FIELDS),
	SCHEMA(IMAGE_UNLOAD, "image", "unload", STOP, INFO, RANGE_FIELDS),
	SCHEMA(IMAGE_COPY, "image", "inherit", START, INFO,
	       NAMED("root", ptwho_image_copy, to.root, HEX),
	       NAMED("space", ptwho_image_copy, to.id, UNSIGNED),
	       NAMED("parent_space", ptwho_image_copy, from.id, UNSIGNED)),

	SCHEMA(SWITCH, "task", "switch", INFO, VERBOSE, CHOICE(ptwho_switch, leave, LEAVE),
	       NAMED("next_pid", ptwho_switch, next.pid, SIGNED),
	       NAMED("next_tid", ptwho_switch, next.tid, SIGNED),
	       NAMED("next_comm", ptwho_switch, next.comm, TEXT)),
	SCHEMA(WAKE, "task", "wake", INFO, VERBOSE, NAMED("queue", ptwho_wake, cpu, UNSIGNED),
	       FIELD(ptwho_wake, flags, HEX)),
	SCHEMA(MIGRATE, "task", "migrate", INFO, VERBOSE, NAMED("queue", ptwho_wake, cpu, UNSIGNED)),
	SCHEMA(THROTTLE, "task", "throttle", INFO, VERBOSE,
	       NAMED("cgroup_id", ptwho_throttle, cgroup, UNSIGNED),
	       NAMED("queue", ptwho_throttle, cpu, UNSIGNED), FIELD(ptwho_throttle, throttled, UNSIGNED)),
	SCHEMA(ATTRIBUTES, "task", "attributes", INFO, INFO,
	       CHOICE(ptwho_attributes, policy, POLICY), FIELD(ptwho_attributes, priority, SIGNED),
	       FIELD(ptwho_attributes, runtime, UNSIGNED),
	       FIELD(ptwho_attributes, deadline, UNSIGNED),
	       FIELD(ptwho_attributes, period, UNSIGNED)),
	SCHEMA(CPU_IDLE, "task", "cpu_idle", INFO, VERBOSE, FIELD(ptwho_cpu_idle, state, UNSIGNED)),

	SCHEMA(VCPU, "kvm", "vcpu", START, INFO, VCPU_FIELDS),
	SCHEMA(VCPU_END, "kvm", "vcpu_end", STOP, INFO, VCPU_FIELDS),
	SCHEMA(VM_EXIT, "kvm", "exit", INFO, VERBOSE, FIELD(ptwho_vm_exit, vm_id, UNSIGNED),
	       FIELD(ptwho_vm_exit, vcpu, UNSIGNED), CHOICE(ptwho_vm_exit, reason, VM_EXIT),
	       FIELD(ptwho_vm_exit, entered, UNSIGNED), FIELD(ptwho_vm_exit, sequence, UNSIGNED),
	       FIELD(ptwho_vm_exit, dropped, UNSIGNED), FIELD(ptwho_vm_exit, flags, HEX)),
	SCHEMA(VCPU_STATE, "kvm", "vcpu_state", PRESENT, VERBOSE,
	       CHOICE(ptwho_vcpu_state, state, RUN_STATE), FIELD(ptwho_vcpu_state, cpu, UNSIGNED)),
	SCHEMA(VM, "kvm", "vm", START, INFO, FIELD(ptwho_vm, vm_id, UNSIGNED),
	       FIELD(ptwho_vm, name, TEXT), FIELD(ptwho_vm, flags, HEX),
	       FIELD(ptwho_vm, uuid, TEXT)),

	SCHEMA(GUEST_SPACE, "guest", "space", START, INFO, GUEST_FIELDS),
	SCHEMA(GUEST_SPACE_END, "guest", "space_end", STOP, INFO, GUEST_FIELDS),
	SCHEMA(GUEST_FORGET, "guest", "forget", INFO, INFO,
	       FIELD(ptwho_guest_forget, vm_id, UNSIGNED)),
	SCHEMA(GUEST_SWITCH, "guest", "switch", INFO, VERBOSE,
	       FIELD(ptwho_guest_switch, vm_id, UNSIGNED),
	       FIELD(ptwho_guest_switch, apic_id, UNSIGNED),
	       NAMED("pid", ptwho_guest_switch, next.pid, SIGNED),
	       NAMED("tid", ptwho_guest_switch, next.tid, SIGNED),
	       NAMED("comm", ptwho_guest_switch, next.comm, TEXT),
	       FIELD(ptwho_guest_switch, cgroup, UNSIGNED), FIELD(ptwho_guest_switch, flags, HEX)),
	SCHEMA(GUEST_CGROUP, "guest", "cgroup", INFO, VERBOSE,
	       FIELD(ptwho_guest_cgroup, vm_id, UNSIGNED),
	       FIELD(ptwho_guest_cgroup, number, UNSIGNED),
	       { "path", offsetof(struct ptwho_guest_cgroup, path), 0, PTWHO_FIELD_TEXT }),
	SCHEMA(GUEST_IMAGE, "guest", "image", START, INFO,
	       FIELD(ptwho_guest_image, vm_id, UNSIGNED),
	       { "path", sizeof(struct ptwho_guest_image), 0, PTWHO_FIELD_TEXT },
	       NAMED("address", ptwho_guest_image, image.address, HEX),
	       NAMED("length", ptwho_guest_image, image.length, UNSIGNED),
	       NAMED("offset", ptwho_guest_image, image.offset, UNSIGNED),
	       NAMED("space", ptwho_guest_image, image.space.id, UNSIGNED)),
	SCHEMA(GUEST_IMAGE_COPY, "guest", "inherit", START, INFO,
	       FIELD(ptwho_guest_image_copy, vm_id, UNSIGNED),
	       NAMED("space", ptwho_guest_image_copy, copy.to.id, UNSIGNED),
	       NAMED("parent_space", ptwho_guest_image_copy, copy.from.id, UNSIGNED)),
};

#define ROOT_FIELDS \
	FIELD(ptwho_root, cr3, HEX), FIELD(ptwho_root, previous, HEX), \
	FIELD(ptwho_root, vmcs, HEX), FIELD(ptwho_root, guest, BOOL)

#define SOURCE CHOICE(ptwho_task_step, source, TASK_SOURCE)
#define STEP_FLAGS CHOICE(ptwho_task_step, flags, TASK_FLAGS)
#define EXECUTOR FIELD(ptwho_task_step, executor, SIGNED)
#define DURATION(name) NAMED(name, ptwho_task_step, duration, SIGNED)
#define TASK_FIELDS \
	SOURCE, FIELD(ptwho_task_step, task, UNSIGNED), FIELD(ptwho_task_step, name, TEXT), \
	CHOICE(ptwho_task_step, state, TASK_STATE)

/* These records are never stored. A reader derives them from the trace and the stored ones. */
static const struct ptwho_schema derived[] = {
	SCHEMA(SPACE_SWITCH, "pt", "space_switch", INFO, VERBOSE, ROOT_FIELDS),
	SCHEMA(GUEST_ENTRY, "pt", "vm_entry", START, VERBOSE, ROOT_FIELDS),
	SCHEMA(GUEST_EXIT, "pt", "vm_exit", STOP, VERBOSE, ROOT_FIELDS),
	SCHEMA(TRACE_GAP, "pt", "gap", INFO, WARNING, CHOICE(ptwho_gap, cause, GAP)),
	SCHEMA(PTWRITE, "pt", "ptwrite", INFO, VERBOSE, FIELD(ptwho_ptwrite, value, HEX),
	       FIELD(ptwho_ptwrite, size, UNSIGNED)),
	SCHEMA(POWER, "pt", "power", INFO, VERBOSE, CHOICE(ptwho_power, kind, POWER),
	       FIELD(ptwho_power, state, UNSIGNED), FIELD(ptwho_power, substate, UNSIGNED),
	       FIELD(ptwho_power, payload, HEX)),
	SCHEMA(FREQUENCY, "pt", "frequency", INFO, VERBOSE, FIELD(ptwho_frequency, ratio, UNSIGNED),
	       FIELD(ptwho_frequency, khz, UNSIGNED)),
	SCHEMA(SAMPLE, "pt", "sample", INFO, INFO, FIELD(ptwho_sample, ip, HEX),
	       { "symbol", sizeof(struct ptwho_sample), 0, PTWHO_FIELD_TEXT }),

	SCHEMA(POLL_START, "task", "poll_start", START, VERBOSE, SOURCE, EXECUTOR, STEP_FLAGS),
	SCHEMA(EXECUTOR_IDLE, "task", "executor_idle", STOP, VERBOSE, SOURCE, EXECUTOR, STEP_FLAGS),
	SCHEMA(IDLE, "task", "idle", INFO, VERBOSE, SOURCE, EXECUTOR, STEP_FLAGS),
	SCHEMA(TASK_NEW, "task", "task_new", START, INFO, TASK_FIELDS, STEP_FLAGS),
	SCHEMA(TASK_END, "task", "task_end", STOP, INFO, TASK_FIELDS, STEP_FLAGS),
	SCHEMA(TASK_READY_BEGIN, "task", "task_ready_begin", INFO, VERBOSE, TASK_FIELDS, STEP_FLAGS),
	SCHEMA(TASK_EXEC_BEGIN, "task", "task_exec_begin", START, VERBOSE, TASK_FIELDS, EXECUTOR,
	       DURATION("waited"), STEP_FLAGS),
	SCHEMA(TASK_EXEC_END, "task", "task_exec_end", STOP, VERBOSE, TASK_FIELDS, EXECUTOR,
	       DURATION("ran"), STEP_FLAGS),
	SCHEMA(TASK_NAME_SET, "task", "task_name_set", INFO, INFO, TASK_FIELDS, STEP_FLAGS),
	SCHEMA(TASK_PRIORITY_SET, "task", "task_priority_set", INFO, INFO, TASK_FIELDS,
	       FIELD(ptwho_task_step, priority, SIGNED), STEP_FLAGS),
	SCHEMA(TASK_DEADLINE_SET, "task", "task_deadline_set", INFO, VERBOSE, TASK_FIELDS,
	       FIELD(ptwho_task_step, deadline, UNSIGNED), STEP_FLAGS),
};
/* clang-format on */

const char *provider_name(unsigned int provider)
{
	static const char *const names[KNOWN_PROVIDERS] = {
		"capture", "pt", "process", "image", "task", "kvm", "guest",
	};

	return provider < KNOWN_PROVIDERS ? names[provider] : NULL;
}

struct ptwho_guid provider_guid(unsigned int provider)
{
	return (struct ptwho_guid)GUID(provider);
}

static const struct ptwho_schema *find_in(const struct ptwho_schema *schemas, size_t count,
					  unsigned int type, unsigned int version)
{
	for (size_t i = 0; i < count; i++)
		if (schemas[i].type == type && schemas[i].version == version)
			return &schemas[i];
	return NULL;
}

const struct ptwho_schema *schema_find(unsigned int type, unsigned int version)
{
	const struct ptwho_schema *schema = find_in(derived, ARRAY_SIZE(derived), type, version);

	return schema ?: find_in(stored, ARRAY_SIZE(stored), type, version);
}

/* Up to the end of its last field. */
static size_t schema_bytes(const struct ptwho_schema *schema)
{
	return offsetof(struct ptwho_schema, fields) +
	       schema->field_count * sizeof(schema->fields[0]);
}

/* Names become keys in JSON and words in lines of text. */
static bool is_name(const char *name, size_t room)
{
	size_t length = strnlen(name, room);

	return length && length < room &&
	       strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_") == length;
}

bool schema_read(struct ptwho_schema *schema, const struct ptwho_record *record,
		 const void *payload)
{
	record_read(schema, sizeof(*schema), record, payload);
	schema->field_count = min_u64(schema->field_count, PTWHO_SCHEMA_FIELDS);
	for (size_t i = 0; i < schema->field_count; i++)
		if (!is_name(schema->fields[i].name, sizeof(schema->fields[i].name)))
			return false;
	return !record->version && is_name(schema->provider, sizeof(schema->provider)) &&
	       is_name(schema->name, sizeof(schema->name));
}

int schemas_send(struct record_sink *sink)
{
	int err = 0;

	for (size_t i = 0; i < ARRAY_SIZE(stored) && !err; i++) {
		/* Its time is 0, so that it sorts before every record that it describes. */
		struct ptwho_record record = {
			.size = schema_bytes(&stored[i]),
			.type = PTWHO_RECORD_SCHEMA,
			.cpu = PTWHO_NO_CPU,
		};

		err = record_put(sink, &record, &stored[i]);
	}
	return err;
}
