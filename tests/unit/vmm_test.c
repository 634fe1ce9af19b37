// SPDX-License-Identifier: MIT
/* Names and ids from the command lines of real VMMs. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "guest/channel.h"
#include "guest/vm.h"
#include "guest/vm_name.h"
#include "util/text.h"

#define UUID	"7a1c3f52-90de-4b6b-8d11-0c5e2f6a9b01"
#define SANDBOX "sandbox-0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

/* Its arguments are parted by '|'. */
static struct vmm_facts parse(const char *command)
{
	size_t size = strlen(command) + 1;
	struct vmm_facts facts;
	char arguments[512];

	memcpy(arguments, command, size);
	for (char *at = arguments; (at = strchr(at, '|')); at++)
		*at = '\0';
	assert_int_equal(vmm_parse(arguments, size, &facts), 0);
	return facts;
}

static void command_lines_name_their_vms(void **state)
{
	static const struct {
		const char *command, *name, *uuid;
		uint32_t cid;
	} cases[] = {
		{ "qemu|-name|guest=web01,debug-threads=on|-uuid|" UUID "|-device|"
		  "{\"driver\":\"vhost-vsock-pci\",\"id\":\"vsock0\",\"guest-cid\":42}|-device|x",
		  "web01", UUID, 42 },
		{ "kvm|-id|100|-name|db,debug-threads=on|-smbios|type=1,uuid=" UUID, "db", "100" },
		{ "qemu|-smbios|type=1,uuid=" UUID ",family=x|-smbios|type=0|-name|a", "a", UUID },
		{ "qemu|--name|process=p,guest=a,,b=c|-device|vhost-vsock-pci,guest-cid=3", "a,b=c",
		  "", 3 },
		{ "qemu|-name|a|-name|debug-threads=on", "a", "" },
		{ "qemu|-uuid|" UUID, UUID, UUID },
		{ "qemu|-uuid|00000000-0000-0000-0000-000000000000", "", "" },
		{ "firecracker|--id|i-1|--api-sock|/s", "i-1", "i-1" },
		{ "firecracker|--id=i-2|--idle=3", "i-2", "i-2" },
		{ "cloud-hypervisor|--platform|num_pci_segments=1,uuid=" UUID, UUID, UUID },
		{ "cloud-hypervisor|--vsock|cid=3,socket=/run/vm.vsock", "", "" },
		{ "crosvm|run|--vsock|cid=5,device=/dev/vhost-vsock", "", "", 5 },
		{ "crosvm|run|--vsock|6", "", "", 6 },
		{ "crosvm|run|--cid=7", "", "", 7 },
		{ "qemu|-name|debug-threads=on", "", "" },
		{ "qemu|-name", "", "" },
		{ "sandbox|--name|box|--|login|--name|alice|--id=secret", "box", "" },
	};

	for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
		struct vmm_facts facts = parse(cases[i].command);

		assert_string_equal(facts.name, cases[i].name);
		assert_string_equal(facts.uuid, cases[i].uuid);
		assert_int_equal(facts.cid, cases[i].cid);
	}
}

static void an_argument_that_is_cut_off_is_no_name(void **state)
{
	static const char command[] = "qemu\0-name\0web01";
	struct vmm_facts facts;

	assert_int_equal(vmm_parse(command, sizeof(command) - 2, &facts), 0);
	assert_string_equal(facts.name, "");
}

static void names_that_differ_anywhere_stay_apart(void **state)
{
	char name[200], fitted[PTWHO_VM_NAME_BYTES];

	for (size_t length = 1; length < sizeof(name); length++) {
		memset(name, 'a', length);
		name[length] = '\0';
		vm_name_fit(fitted, sizeof(fitted), name, length);
		assert_true(vm_name_equals(fitted, name));
		assert_true(vm_name_equals(fitted, fitted));
		assert_int_equal(!strcmp(fitted, name), length < sizeof(fitted));
		for (size_t at = 0; at < length; at++) {
			name[at] = 'b';
			assert_false(vm_name_equals(fitted, name));
			name[at] = 'a';
		}
	}
}

static void a_long_name_is_cut_between_characters(void **state)
{
	char name[128], fitted[PTWHO_VM_NAME_BYTES], clean[TEXT_CLEAN_BYTES(sizeof(fitted))];

	for (int shift = 0; shift < 16; shift++) {
		char *end = name + sprintf(name, "%.*s", shift % 4, "abc");

		for (int i = 0; i < 20; i++)
			end = stpcpy(end, "\xf0\x9f\x90\xa7");
		sprintf(end, "%.*s", shift / 4, "xyz");
		vm_name_fit(fitted, sizeof(fitted), name, strlen(name));
		assert_string_equal(text_clean(clean, sizeof(clean), fitted, sizeof(fitted), false),
				    fitted);
	}
}

static void a_channel_takes_the_whole_name_or_the_id(void **state)
{
	struct vmm_facts facts = parse("qemu|-name|" SANDBOX "|-uuid|" UUID);
	struct channel_spec spec;
	struct guest_vm vm;

	guest_vm_init(&vm, &(struct ptwho_vcpu){ .vm_id = 1, .vm_pid = 7 }, &facts, 1);
	assert_true(channel_parse(SANDBOX "=connect:/run/a.sock", &spec));
	assert_true(guest_vm_is(&vm, spec.vm));
	assert_true(guest_vm_is(&vm, UUID));
	assert_false(guest_vm_is(&vm, SANDBOX "0"));
	guest_vm_done(&vm);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(command_lines_name_their_vms),
		cmocka_unit_test(an_argument_that_is_cut_off_is_no_name),
		cmocka_unit_test(names_that_differ_anywhere_stay_apart),
		cmocka_unit_test(a_long_name_is_cut_between_characters),
		cmocka_unit_test(a_channel_takes_the_whole_name_or_the_id),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
