// SPDX-License-Identifier: MIT
/* The host's end of agents' channels, on real sockets and a made-up clock. We play the VMM. */
#include <errno.h>
#include <ftw.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#include "agent/uplink.h"
#include "attrib/owners.h"
#include "guest/agent_server.h"
#include "support/dice.h"

#define VM_ID  5
#define VMCS   0x7000
#define ROOT   0x100000
#define OFFSET (1ull << 60)
#define START  (100 * NSEC_PER_SEC)

static struct {
	char folder[32];
	struct channel_spec spec;
	struct agent_server *agent_server;
	struct record_sink sink;
	struct owners owners;
	uint64_t now, last_time, jump;
	unsigned int troubles, images;
	uint64_t watermark;   /* of the last record that gave one */
	unsigned int lagging; /* its list, with a bit for each VM's id */
	int agent;
} host;

static void take_watermark(const struct ptwho_record *record, const uint64_t *vm_ids)
{
	host.watermark = record->time;
	host.lagging = 0;
	for (size_t i = 0; i < record->size / sizeof(*vm_ids); i++) {
		assert_in_range(vm_ids[i], VM_ID, VM_ID + 2);
		assert_false(host.lagging & 1u << vm_ids[i]);
		host.lagging |= 1u << vm_ids[i];
	}
}

static int take(struct record_sink *sink, const struct ptwho_record *record, const void *payload)
{
	assert_in_range(record->time, START, host.now + NSEC_PER_MSEC);
	if (record->type == PTWHO_RECORD_GUEST_IMAGE) {
		assert_int_equal(((const struct ptwho_guest_image *)payload)->vm_id, VM_ID);
		assert_int_equal(((const char *)payload)[record->size - 1], '\0');
		host.images++;
	}
	if (record->type == PTWHO_RECORD_GUEST_HORIZON)
		take_watermark(record, payload);
	else
		host.last_time = record->time;
	return owners_put(&host.owners, record, payload);
}

static void warn(enum guest_trouble trouble, const char *name)
{
	host.troubles |= 1u << trouble;
}

static void tell_vcpu(uint16_t type, uint64_t vm_id, int32_t pid)
{
	const struct ptwho_vcpu vcpu = { VMCS + vm_id - VM_ID, vm_id, OFFSET + host.jump,
					 1ull << 48, pid };
	const struct ptwho_record record = { sizeof(vcpu), type, .time = host.now };

	assert_int_equal(
		record_put(agent_server_watch(host.agent_server, &host.sink), &record, &vcpu), 0);
}

static void drain(uint64_t after_ms)
{
	host.now += after_ms * NSEC_PER_MSEC;
	assert_int_equal(agent_server_drain(host.agent_server,
					    &(struct host_moment){ host.now, host.now, 1000000 },
					    &host.sink),
			 0);
}

static void say(struct guest_message message)
{
	assert_int_equal(uplink_send(host.agent, &(struct message_list){ &message, 1 }), 0);
}

static void name(uint64_t root, int32_t pid)
{
	say((struct guest_message){ host.now + OFFSET + host.jump, WIRE_SPACE,
				    .space = { 99, { root, pid }, .pid = pid } });
}

static int32_t owner(uint64_t root)
{
	struct identity who = NOBODY;

	identify_guest(&host.owners, NULL, VMCS, root, &who);
	return who.pid;
}

static void connect_agent(void)
{
	struct channel_peer peer;

	if (host.agent >= 0)
		close(host.agent);
	host.agent = channel_connect(&host.spec, CHANNEL_ANY_LINKS, &peer);
	assert_true(host.agent >= 0);
}

static void greet(void)
{
	connect_agent();
	say((struct guest_message){ .type = WIRE_HELLO });
	name(ROOT, 7);
	drain(1);
}

static int set_up(void **state)
{
	const struct agent_server_config config = { &host.spec, 1, .warn = warn };
	const struct channel_spec *failed;

	host = (typeof(host)){
		"/tmp/hub.XXXXXX", { CHANNEL_LISTEN }, .sink = { take }, .now = START, .agent = -1
	};
	assert_non_null(mkdtemp(host.folder));
	snprintf(host.spec.path, sizeof(host.spec.path), "%s/socket", host.folder);
	owners_init(&host.owners, NULL);
	assert_int_equal(agent_server_open(&config, &failed, &host.agent_server), 0);
	tell_vcpu(PTWHO_RECORD_VCPU, VM_ID, getpid());
	return 0;
}

static int tear_down(void **state)
{
	close(host.agent);
	agent_server_close(host.agent_server);
	owners_clear(&host.owners);
	return rmdir(host.folder);
}

static void the_channel_decides_whose_names_they_are(void **state)
{
	greet();
	assert_int_equal(owner(ROOT), 7);
	assert_null(map_find(&host.owners.vms.latest, &(uint64_t){ 99 }));
	assert_int_equal(host.last_time, START);
	assert_int_equal(host.troubles, 0);
}

static void a_peer_that_is_not_one_vm_is_refused(void **state)
{
	tell_vcpu(PTWHO_RECORD_VCPU, VM_ID + 1, getpid());
	greet();
	tell_vcpu(PTWHO_RECORD_VCPU_END, VM_ID + 1, getpid());
	tell_vcpu(PTWHO_RECORD_VCPU_END, VM_ID, getpid());
	tell_vcpu(PTWHO_RECORD_VCPU, VM_ID, getppid());
	greet();
	assert_int_equal(owner(ROOT), NO_ID);
	assert_int_equal(host.troubles, 1u << GUEST_STRANGER);
}

static void a_second_agent_does_not_displace_the_first(void **state)
{
	int first;

	greet();
	first = dup(host.agent);
	connect_agent();
	say((struct guest_message){ .type = WIRE_HELLO });
	drain(1);
	assert_int_equal(owner(ROOT), 7);
	assert_int_equal(host.troubles, 1u << GUEST_TWICE);
	close(first);
}

static void a_stream_may_begin_with_leftovers_and_come_in_bytes(void **state)
{
	const struct guest_message space = { host.now + OFFSET, WIRE_SPACE,
					     .space = { .space.root = ROOT, .pid = 8 } };
	uint8_t bytes[2 * WIRE_MAX_MESSAGE] = "the end of an older message";
	size_t size = 27;

	size += wire_encode(&(struct guest_message){ .type = WIRE_HELLO }, bytes + size);
	size += wire_encode(&space, bytes + size);
	connect_agent();
	for (size_t i = 0; i < size; i++) {
		assert_int_equal(owner(ROOT), NO_ID);
		assert_int_equal(write(host.agent, bytes + i, 1), 1);
		drain(0);
	}
	assert_int_equal(owner(ROOT), 8);
}

static void any_flipped_bit_costs_the_names_until_the_agent_is_back(void **state)
{
	const struct guest_message space = { .type = WIRE_SPACE,
					     .space = { .space.root = ROOT, .pid = 8 } };
	uint8_t bytes[WIRE_MAX_MESSAGE] = {};

	for (size_t bit = 0; bit < 8 * wire_encode(&space, bytes); bit++) {
		greet();
		assert_int_equal(owner(ROOT), 7);
		bytes[bit / 8] ^= 1 << bit % 8;
		assert_int_equal(write(host.agent, bytes, sizeof(bytes)), sizeof(bytes));
		drain(20);
		assert_int_equal(owner(ROOT), NO_ID);
	}
	assert_int_equal(host.troubles, 1u << GUEST_GARBAGE);
}

static void times_stay_in_the_recording_whatever_the_guest_says(void **state)
{
	struct dice dice = { 1 };

	greet();
	for (int i = 0; i < 2000; i++) {
		uint64_t before = host.last_time;

		say((struct guest_message){ dice_roll(&dice), WIRE_SPACE,
					    .space = { .space.root = ROOT, .pid = i } });
		drain(1);
		drain(0); /* a time in the future waits for one round */
		assert_in_range(host.last_time, before, host.now);
		assert_int_equal(owner(ROOT), i);
	}
}

/* As when the recorder is preempted between reading the clock and reading the socket. */
static void a_message_that_is_newer_than_the_round_keeps_its_time(void **state)
{
	uint64_t sent;

	greet();
	sent = host.now + 5 * NSEC_PER_MSEC;
	say((struct guest_message){ sent + OFFSET, WIRE_SPACE,
				    .space = { .space.root = ROOT, .pid = 8 } });
	drain(1);
	assert_int_equal(owner(ROOT), 7);
	assert_true(agent_server_watermark(host.agent_server) < sent);
	drain(20);
	assert_int_equal(owner(ROOT), 8);
	assert_int_equal(host.last_time, sent);
}

static void messages_that_a_new_tsc_offset_overtakes_keep_their_times(void **state)
{
	greet();
	for (int turn = 0; turn < 4; turn++) {
		uint64_t said = host.now += 10 * NSEC_PER_MSEC;

		name(ROOT, 8);
		host.now += 10 * NSEC_PER_MSEC;
		host.jump += turn % 2 ? -NSEC_PER_SEC : NSEC_PER_SEC;
		tell_vcpu(PTWHO_RECORD_VCPU, VM_ID, getpid());
		drain(10);
		assert_int_equal(host.last_time, said);

		said = host.now;
		name(ROOT, 9);
		drain(10);
		assert_int_equal(host.last_time, said);
	}
}

static void a_silent_agent_holds_the_watermark_only_so_long(void **state)
{
	greet();
	drain(1900);
	assert_int_equal(agent_server_watermark(host.agent_server), START);
	drain(200);
	assert_int_equal(agent_server_watermark(host.agent_server), host.now);
	assert_int_equal(owner(ROOT), NO_ID);
	assert_int_equal(host.last_time, START);
	assert_int_equal(host.troubles, 1u << GUEST_SILENT);
}

/* The server tells VMMs apart by the pid that connected, so a child connects for us. */
static int connect_second_vm(void)
{
	struct sockaddr_un address = { AF_UNIX };
	int fd = socket(AF_UNIX, SOCK_STREAM, 0), status;
	pid_t child;

	memcpy(address.sun_path, host.spec.path, sizeof(address.sun_path));
	child = fork();
	if (!child)
		_exit(connect(fd, (struct sockaddr *)&address, sizeof(address)) != 0);
	assert_true(child > 0);
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	tell_vcpu(PTWHO_RECORD_VCPU, VM_ID + 1, child);
	return fd;
}

static void speak(int agent, uint16_t type)
{
	struct guest_message message = { host.now + OFFSET, type };

	assert_int_equal(uplink_send(agent, &(struct message_list){ &message, 1 }), 0);
}

static void the_watermark_lists_exactly_the_vms_that_lag(void **state)
{
	const unsigned int first = 1u << VM_ID, second = first << 1;
	int other = connect_second_vm();
	uint64_t silence;

	tell_vcpu(PTWHO_RECORD_VCPU, VM_ID + 2, getppid()); /* it has no agent */
	speak(other, WIRE_HELLO);
	greet();
	silence = host.now += 1100 * NSEC_PER_MSEC;
	speak(other, WIRE_CLOCK);
	for (int ms = 10; ms <= 500; ms += 10) {
		speak(host.agent, WIRE_CLOCK);
		drain(10);
		assert_int_equal(host.watermark, silence);
		assert_int_equal(host.lagging, ms > 250 ? second : 0);
	}

	/* The list changes though the watermark stands still. */
	drain(240);
	assert_int_equal(host.lagging, second);
	drain(1);
	assert_int_equal(host.lagging, first | second);
	assert_int_equal(host.watermark, silence);

	speak(other, WIRE_CLOCK);
	drain(1);
	assert_int_equal(host.lagging, first);
	host.lagging = 0;
	assert_int_equal(agent_server_dump(host.agent_server, &host.sink), 0);
	assert_int_equal(host.lagging, first);

	speak(host.agent, WIRE_CLOCK);
	drain(1);
	assert_int_equal(host.lagging, 0);
	assert_int_equal(host.troubles, 0);
	close(other);
}

static void the_table_is_bounded(void **state)
{
	greet();
	for (int i = 1; i <= GUEST_MAX_SPACES; i++) {
		name(ROOT + i * 0x1000ull, i);
		if (i % 64 == 0)
			drain(1);
	}
	assert_int_equal(owner(ROOT + (GUEST_MAX_SPACES - 1) * 0x1000ull), GUEST_MAX_SPACES - 1);
	assert_int_equal(owner(ROOT + GUEST_MAX_SPACES * 0x1000ull), NO_ID);
	name(ROOT, 9);
	drain(1);
	assert_int_equal(owner(ROOT), 9);
	assert_int_equal(host.troubles, 1u << GUEST_OVERFULL);
}

static void connecting_again_does_not_renew_the_allowance(void **state)
{
	static const char filler[32 << 10];
	size_t sent;

	for (sent = 0; !(host.troubles & 1u << GUEST_FLOOD); sent += sizeof(filler)) {
		assert_true(sent <= LINK_BURST_BYTES);
		connect_agent();
		assert_int_equal(write(host.agent, filler, sizeof(filler)), sizeof(filler));
		close(host.agent);
		host.agent = -1;
		drain(0);
	}
	assert_true(sent > LINK_BURST_BYTES);
	drain(1000);
	greet();
	assert_int_equal(owner(ROOT), 7);
}

static void a_dump_stands_alone(void **state)
{
	greet();
	owners_clear(&host.owners);
	tell_vcpu(PTWHO_RECORD_VCPU, VM_ID, getpid());
	assert_int_equal(owner(ROOT), NO_ID);
	assert_int_equal(agent_server_dump(host.agent_server, &host.sink), 0);
	assert_int_equal(owner(ROOT), 7);

	assert_int_equal(agent_server_conclude(host.agent_server, host.now, &host.sink, &host.sink),
			 0);
	assert_int_equal(owner(ROOT), 7);
	assert_int_equal(agent_server_conclude(host.agent_server, host.now, &host.sink, NULL), 0);
	assert_int_equal(owner(ROOT), NO_ID);
}

/* It claims another VM's id, and its path has no end. */
static void map_code(uint64_t space_id, uint64_t page)
{
	struct named_guest_image image = { { 99, { { 0, space_id }, page << 12, 1 << 12 } } };

	memset(image.path, 'x', sizeof(image.path));
	say((struct guest_message){ host.now + OFFSET, WIRE_IMAGE,
				    .data = { &image, sizeof(image) } });
	drain(0);
}

static unsigned int images_in_a_dump(void)
{
	drain(1);
	host.images = 0;
	assert_int_equal(agent_server_dump(host.agent_server, &host.sink), 0);
	return host.images;
}

static void a_dump_has_the_images_of_live_spaces(void **state)
{
	greet();
	map_code(7, 1);
	map_code(7, 2);
	map_code(7, 1);
	assert_int_equal(images_in_a_dump(), 2);
	say((struct guest_message){ host.now + OFFSET, WIRE_IMAGE_COPY,
				    .copy.copy = { { ROOT, 7 }, { 2 * ROOT, 8 } } });
	assert_int_equal(images_in_a_dump(), 4);
	say((struct guest_message){ host.now + OFFSET, WIRE_SPACE_END,
				    .space.space = { ROOT, 7 } });
	assert_int_equal(images_in_a_dump(), 2);

	for (int page = 0; page < GUEST_MAX_SPACE_IMAGES + 9; page++)
		map_code(8, page);
	assert_int_equal(images_in_a_dump(), GUEST_MAX_SPACE_IMAGES);
	say((struct guest_message){ .type = WIRE_HELLO });
	assert_int_equal(images_in_a_dump(), 0);
}

static void nothing_is_kept_of_a_vm_that_has_ended(void **state)
{
	greet();
	tell_vcpu(PTWHO_RECORD_VCPU_END, VM_ID, getpid());
	assert_int_equal(map_count(&host.owners.vms.latest), 0);
	assert_int_equal(uplink_wait(host.agent, 0), -ENOTCONN);
}

static const char *in_folder(const char *prefix, const char *name)
{
	static char text[128];

	snprintf(text, sizeof(text), "%s%s/%s", prefix, host.folder, name);
	return text;
}

static struct channel_spec spec_of(const char *prefix, const char *name)
{
	struct channel_spec spec;

	assert_true(channel_parse(in_folder(prefix, name), &spec));
	return spec;
}

static int set_channels(struct channel_spec *specs, size_t count)
{
	const struct channel_spec *failed;

	return agent_server_set_channels(
		host.agent_server, &(struct agent_server_config){ specs, count, .warn = warn },
		&failed);
}

static void choose_channel(const char *prefix, const char *name)
{
	struct channel_spec spec = spec_of(prefix, name);

	assert_int_equal(set_channels(&spec, 1), 0);
	drain(1);
}

static void a_change_of_channels_disturbs_only_those_that_go(void **state)
{
	struct channel_spec specs[] = { host.spec, spec_of("listen:", "other") };

	greet();
	assert_int_equal(set_channels(specs, 2), 0);
	drain(1);
	assert_int_equal(owner(ROOT), 7);
	assert_int_equal(set_channels(specs + 1, 1), 0);
	drain(1);
	assert_int_equal(owner(ROOT), NO_ID);
	assert_int_equal(access(host.spec.path, F_OK), -1);
	host.spec = specs[1];
	greet();
	assert_int_equal(owner(ROOT), 7);
	assert_int_equal(host.troubles, 0);
}

static void a_change_that_fails_changes_nothing(void **state)
{
	struct channel_spec specs[] = { spec_of("listen:", "other"), spec_of("listen:", ".") };

	greet();
	assert_int_equal(set_channels(specs, 2), -EADDRINUSE);
	drain(1);
	assert_int_equal(owner(ROOT), 7);
	assert_int_equal(access(specs[0].path, F_OK), -1);
}

/* As Firecracker's jailer does for each run of a VM. */
static void remake_the_jail_twice(void)
{
	host.spec = spec_of("listen:", "jail/socket");
	for (int run = 0; run < 2; run++) {
		assert_int_equal(mkdir(in_folder("", "jail"), 0700), 0);
		drain(500);
		greet();
		assert_int_equal(owner(ROOT), 7);
		tell_vcpu(PTWHO_RECORD_VCPU_END, VM_ID, getpid());
		tell_vcpu(PTWHO_RECORD_VCPU, VM_ID, getpid());
		assert_int_equal(owner(ROOT), NO_ID);
		assert_int_equal(unlink(host.spec.path) || rmdir(in_folder("", "jail")), 0);
	}
}

static void a_socket_waits_for_its_folder_and_is_made_again(void **state)
{
	choose_channel("listen:", "jail/socket");
	remake_the_jail_twice();
	assert_int_equal(host.troubles, 1u << GUEST_NO_FOLDER);
}

static void each_folder_that_fits_a_pattern_gets_a_socket(void **state)
{
	choose_channel("listen:", "j*/socket");
	remake_the_jail_twice();
	assert_int_equal(host.troubles, 0);
}

static void expect_the_host_on(const char *file)
{
	struct channel_spec spec = spec_of("listen:", file);
	struct channel_listener listener;
	struct channel_peer peer;

	assert_int_equal(channel_listen(&spec, CHANNEL_ANY_LINKS, &listener), 0);
	drain(500);
	host.agent = channel_accept(&spec, listener.fd, &peer);
	assert_true(host.agent >= 0);
	say((struct guest_message){ .type = WIRE_HELLO });
	name(ROOT, 7);
	drain(1);
	assert_int_equal(owner(ROOT), 7);
	channel_stop_listening(&spec, &listener);
}

static void a_socket_that_fits_a_pattern_is_found_when_it_comes(void **state)
{
	choose_channel("connect:", "*.sock");
	expect_the_host_on("web01.sock");
	assert_int_equal(host.troubles, 0);
}

static void write_status(const char *file)
{
	FILE *status = fopen(in_folder("", file), "w");

	assert_non_null(status);
	fprintf(status,
		"<domstatus state='running' reason='booted' pid='%d'>\n  <domain type='kvm'>\n"
		"    <devices>\n"
		"      <channel type='unix'>\n        <source mode='bind' path='%s/qga'/>\n"
		"        <target type='virtio' name='org.qemu.guest_agent.0'/>\n      </channel>\n"
		"      <channel type='unix'>\n        <source mode='bind' path='%s/r&amp;d'/>\n"
		"        <target type='virtio' name='org.ptwho.agent' state='connected'/>\n"
		"      </channel>\n    </devices>\n  </domain>\n</domstatus>\n",
		getppid(), host.folder, host.folder);
	assert_int_equal(fclose(status), 0);
}

static void follow_libvirt(void)
{
	/* The socket's maker is then no VMM. */
	tell_vcpu(PTWHO_RECORD_VCPU_END, VM_ID, getpid());
	tell_vcpu(PTWHO_RECORD_VCPU, VM_ID, getppid());
	choose_channel("libvirt:", "");
}

static void libvirt_says_which_socket_is_whose(void **state)
{
	follow_libvirt();
	write_status("web01.xml");
	expect_the_host_on("r&d");
	assert_int_equal(unlink(in_folder("", "web01.xml")), 0);
	drain(500);
	assert_int_equal(owner(ROOT), NO_ID);
}

static void make_folder(const char *name, mode_t mode)
{
	assert_int_equal(mkdir(in_folder("", name), 0700) || chmod(in_folder("", name), mode), 0);
}

static void make_link(const char *name, const char *target)
{
	assert_int_equal(symlink(target, in_folder("", name)), 0);
}

static bool exists(const char *name)
{
	return !access(in_folder("", name), F_OK);
}

static int remove_below(const char *path, const struct stat *file, int type, struct FTW *place)
{
	return place->level ? remove(path) : 0;
}

static int clear_and_tear_down(void **state)
{
	return nftw(host.folder, remove_below, 8, FTW_DEPTH | FTW_PHYS) ?: tear_down(state);
}

static void a_status_file_that_could_not_be_read_is_tried_again(void **state)
{
	struct channel_spec spec = spec_of("listen:", "r&d");
	struct channel_listener listener;
	struct channel_peer peer;

	follow_libvirt();
	make_folder("later", 0700);
	make_link("web01.xml", "later/status");
	assert_int_equal(channel_listen(&spec, CHANNEL_ANY_LINKS, &listener), 0);
	/* A folder that has changed more recently is read again in any case. */
	sleep(2);
	drain(500);
	write_status("later/status");
	drain(500);
	host.agent = channel_accept(&spec, listener.fd, &peer);
	assert_true(host.agent >= 0);
	channel_stop_listening(&spec, &listener);
}

static void only_a_typed_path_connects_through_a_vmms_link(void **state)
{
	struct channel_spec other = spec_of("listen:", "other/monitor"), hard;
	struct channel_listener listener;
	struct channel_peer peer;

	make_folder("other", 0700);
	make_folder("jail", 0777);
	make_link("jail/soft", "../other/monitor");
	make_link("jail/folder", "../other");
	assert_int_equal(channel_listen(&other, CHANNEL_ANY_LINKS, &listener), 0);
	choose_channel("connect:", "j*/soft");
	choose_channel("connect:", "j*/folder/monitor");
	hard = spec_of("connect:", "jail/hard");
	assert_int_equal(link(other.path, hard.path), 0);
	choose_channel("connect:", "j*/hard");
	assert_int_equal(channel_accept(&other, listener.fd, &peer), -EAGAIN);
	choose_channel("connect:", "jail/soft");
	host.agent = channel_accept(&other, listener.fd, &peer);
	assert_true(host.agent >= 0);
	channel_stop_listening(&other, &listener);
}

static void no_socket_is_made_through_a_vmms_link(void **state)
{
	make_folder("other", 0700);
	make_folder("other/root", 0700);
	make_folder("jail", 0777);
	make_link("jail/folder", "../other");
	choose_channel("listen:", "j*/folder/root/socket");
	assert_false(exists("other/root/socket"));
	assert_int_equal(host.troubles, 1u << GUEST_NO_LISTEN);

	/* A typed path is taken at its word, but the VMM gets no second try. */
	choose_channel("listen:", "jail/folder/socket");
	assert_int_equal(unlink(in_folder("", "other/socket")), 0);
	drain(500);
	assert_false(exists("other/socket"));
}

static void a_link_like_var_run_is_followed(void **state)
{
	struct stat file;

	make_folder("run", 0755);
	make_folder("run/jail", 0777);
	make_link("var_run", "run");
	choose_channel("listen:", "var_run/j*/socket");
	assert_int_equal(stat(in_folder("", "run/jail/socket"), &file), 0);
	assert_int_equal(file.st_mode, S_IFSOCK | 0666);
	choose_channel("connect:", "var_run/*.sock");
	assert_false(exists("run/jail/socket"));
	expect_the_host_on("run/web01.sock");
}

static const char *replacement;

/* Stands in for libc's, so that a file can take the socket's place at the worst moment. */
int bind(int fd, __CONST_SOCKADDR_ARG address, socklen_t size)
{
	int result = (int)syscall(SYS_bind, fd, address.__sockaddr__, size);

	if (replacement)
		assert_int_equal(rename(replacement, address.__sockaddr_un__->sun_path), 0);
	replacement = NULL;
	return result;
}

static void a_file_that_takes_the_sockets_place_keeps_its_mode(void **state)
{
	struct channel_spec spec = spec_of("listen:", "other");
	struct channel_listener listener;
	struct stat file;

	replacement = in_folder("", "kernel");
	assert_int_equal(mknod(replacement, S_IFREG | 0600, 0), 0);
	assert_int_equal(channel_listen(&spec, CHANNEL_SAFE_LINKS, &listener), -ENOTSOCK);
	assert_int_equal(stat(spec.path, &file), 0);
	assert_int_equal(file.st_mode, S_IFREG | 0600);
}

static void a_path_for_one_vm_is_no_pattern(void **state)
{
	assert_false(spec_of("web01=connect:", "*.sock").is_pattern);
}

static void a_link_that_never_greeted_leaves_the_names(void **state)
{
	const struct guest_message space = { .type = WIRE_SPACE,
					     .space = { .space.root = ROOT, .pid = 8 } };
	const struct host_moment now = { host.now, host.now, 1000000 };
	struct link link = {};
	struct guest_vm vm;
	int ends[2];

	guest_vm_init(&vm, &(struct ptwho_vcpu){ VMCS, VM_ID, 0, 1ull << 48, getpid() },
		      &(struct vmm_facts){}, host.now);
	assert_int_equal(guest_vm_hear(&vm, &space, &now, &host.sink), 0);
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
	assert_int_equal(link_open(&link, ends[0]), 0);
	close(ends[1]);
	assert_int_equal(link_read(&link, &vm, &now, &host.sink), GUEST_GONE);
	assert_int_equal(owner(ROOT), 8);
	guest_vm_done(&vm);
}

static void make_folders(const char *prefix, int count)
{
	char name[32];

	for (int i = 0; i < count; i++) {
		snprintf(name, sizeof(name), "%s%d", prefix, i);
		make_folder(name, 0700);
	}
}

static void a_crowded_jail_is_read_only_in_part(void **state)
{
	make_folders("jail", 2);
	make_folders("jail0/", 300);
	make_folders("jail1/", 1);
	choose_channel("listen:", "j*/*/socket");
	assert_true(exists("jail1/0/socket"));
	assert_int_equal(host.troubles, 1u << GUEST_TOO_MANY);
}

/* In a child, since a hard limit cannot be raised again. */
static void patterns_leave_descriptors_for_the_recorder(void **state)
{
	struct channel_spec spec = spec_of("listen:", "j*/socket");
	int status, left = 0;
	pid_t child;

	make_folders("jail", 200);
	child = fork();
	if (!child) {
		if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 32, 128 }) || set_channels(&spec, 1))
			_exit(1);
		drain(1);
		while (dup(STDERR_FILENO) >= 0)
			left++;
		_exit(left < 64 || host.troubles != 1u << GUEST_TOO_MANY);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

#define FILES_TEST(test)	cmocka_unit_test_setup_teardown(test, set_up, clear_and_tear_down)
#define AGENT_SERVER_TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		AGENT_SERVER_TEST(the_channel_decides_whose_names_they_are),
		AGENT_SERVER_TEST(a_peer_that_is_not_one_vm_is_refused),
		AGENT_SERVER_TEST(a_second_agent_does_not_displace_the_first),
		AGENT_SERVER_TEST(a_stream_may_begin_with_leftovers_and_come_in_bytes),
		AGENT_SERVER_TEST(any_flipped_bit_costs_the_names_until_the_agent_is_back),
		AGENT_SERVER_TEST(times_stay_in_the_recording_whatever_the_guest_says),
		AGENT_SERVER_TEST(a_message_that_is_newer_than_the_round_keeps_its_time),
		AGENT_SERVER_TEST(messages_that_a_new_tsc_offset_overtakes_keep_their_times),
		AGENT_SERVER_TEST(a_silent_agent_holds_the_watermark_only_so_long),
		AGENT_SERVER_TEST(the_watermark_lists_exactly_the_vms_that_lag),
		AGENT_SERVER_TEST(the_table_is_bounded),
		AGENT_SERVER_TEST(connecting_again_does_not_renew_the_allowance),
		AGENT_SERVER_TEST(a_dump_stands_alone),
		AGENT_SERVER_TEST(a_dump_has_the_images_of_live_spaces),
		AGENT_SERVER_TEST(nothing_is_kept_of_a_vm_that_has_ended),
		AGENT_SERVER_TEST(a_change_of_channels_disturbs_only_those_that_go),
		AGENT_SERVER_TEST(a_change_that_fails_changes_nothing),
		AGENT_SERVER_TEST(a_socket_waits_for_its_folder_and_is_made_again),
		AGENT_SERVER_TEST(each_folder_that_fits_a_pattern_gets_a_socket),
		AGENT_SERVER_TEST(a_socket_that_fits_a_pattern_is_found_when_it_comes),
		AGENT_SERVER_TEST(libvirt_says_which_socket_is_whose),
		AGENT_SERVER_TEST(a_path_for_one_vm_is_no_pattern),
		AGENT_SERVER_TEST(a_link_that_never_greeted_leaves_the_names),
		FILES_TEST(a_status_file_that_could_not_be_read_is_tried_again),
		FILES_TEST(only_a_typed_path_connects_through_a_vmms_link),
		FILES_TEST(no_socket_is_made_through_a_vmms_link),
		FILES_TEST(a_link_like_var_run_is_followed),
		FILES_TEST(a_file_that_takes_the_sockets_place_keeps_its_mode),
		FILES_TEST(a_crowded_jail_is_read_only_in_part),
		FILES_TEST(patterns_leave_descriptors_for_the_recorder),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
