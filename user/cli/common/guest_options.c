// SPDX-License-Identifier: MIT
#include <errno.h>
#include <inttypes.h>

#include "cli/common/guest_options.h"

#define MAX_CHANNELS 1024

static void warn_of_guest(enum guest_trouble trouble, const char *name)
{
	static const char *const troubles[] = {
		[GUEST_GARBAGE] =
			"its agent sent garbage and was cut off, so its names are missing until it starts afresh",
		[GUEST_FLOOD] =
			"its agent sent more than 512 KiB a second and was cut off, so its names are missing until it calms down",
		[GUEST_SILENT] =
			"its agent has not kept up for 2 s, so its names are missing until it does; is the guest paused or overloaded?",
		[GUEST_GONE] = "its agent has gone, so its names are missing until it is back",
		[GUEST_OVERFULL] =
			"its guest has more than 32768 address spaces, and the rest have no names",
		[GUEST_TWICE] =
			"it has an agent or a table already, so another agent was refused; run only one",
		[GUEST_STRANGER] =
			"what is at its other end is not exactly one running VM, and was refused; for a socket that libvirt made, write VM=connect:PATH or just libvirt",
		[GUEST_NOT_ROOT] = "a guest's process was refused; run the agent as root",
		[GUEST_NO_FOLDER] =
			"its folder does not exist; the socket will be made when it does",
		[GUEST_NO_LISTEN] =
			"cannot listen there, and will keep trying; is the name taken, a folder on the way a link, or the folder read-only for the service (ReadWritePaths=)?",
		[GUEST_TOO_MANY] =
			"too many files or channels are there, so some agents may not be found; narrow the pattern, or raise the hard limit on open files (LimitNOFILE=)",
		[GUEST_NO_ANSWER] =
			"no agent was heard there; check the path or port, and run 'ptwho agent' in the guest",
	};

	cli_warning("%s%s: %s", trouble < GUEST_STRANGER ? "VM " : "", name, troubles[trouble]);
}

const char *option_agent(void *field, const char *value)
{
	struct agent_server_config *config = field;
	struct channel_spec spec;

	if (!value || !channel_parse(value, &spec))
		return "[VM=]connect:PATH, listen:PATH, vsock:PORT or libvirt, with a path of at most 107 bytes";
	if (config->channel_count == MAX_CHANNELS)
		return "at most 1024 channels; one vsock port serves any number of VMs";
	config->channels =
		cli_need(reallocarray(config->channels, config->channel_count + 1, sizeof(spec)));
	config->channels[config->channel_count++] = spec;
	config->warn = warn_of_guest;
	return NULL;
}

static int refuse_table(const char *path, int err, const struct table_error *error)
{
	if (err != -EBADMSG)
		cli_error("%s: %s; check the path after VM= in --guest-table", path,
			  strerror(-err));
	else if (error->line)
		cli_error("%s, line %lu: %s", path, error->line, error->text);
	else
		cli_error("%s: %s", path, error->text);
	return err == -EACCES ? EXIT_NO_PERMISSION : EXIT_FAILURE;
}

static const char *load_table(void *field, const char *value, int *ret_status)
{
	const char *equals = value ? strchr(value, '=') : NULL;
	struct table_error error;
	char *vm;
	int err;

	if (!equals || equals == value || !equals[1])
		return "VM=FILE, where VM is a name, a vm_id or the VMM's pid";
	vm = cli_need(strndup(value, equals - value));
	err = guest_tables_load(field, vm, equals + 1, &error);
	free(vm);
	if (err)
		*ret_status = refuse_table(equals + 1, err, &error);
	return err ? "a table that can be read" : NULL;
}

const char *option_guest_table(void *field, const char *value)
{
	int status = EXIT_SUCCESS;
	const char *expected = load_table(field, value, &status);

	if (status)
		exit(status);
	return expected;
}

const char *try_guest_table(void *field, const char *value)
{
	int status;

	return load_table(field, value, &status);
}

static const char *vsock_remedy(int error)
{
	if (error == -EADDRINUSE)
		return "choose another port";
	if (error == -EACCES)
		return "a port below 1024 takes CAP_NET_BIND_SERVICE, which the service lacks; choose a higher one, such as 7077";
	return "load the module vhost_vsock";
}

int explain_channel_failure(const struct channel_spec *channel, int error)
{
	if (channel->kind == CHANNEL_VSOCK)
		return cli_error("cannot listen on vsock port %u: %s; %s", channel->port,
				 strerror(-error), vsock_remedy(error));
	return cli_error("cannot listen on %s: %s; choose another path for --agent", channel->path,
			 strerror(-error));
}

void warn_of_unused_tables(const struct guest_tables *tables, const char *known_vms)
{
	for (const struct guest_table *table = tables->first; table; table = table->next) {
		if (table->damaged_at)
			cli_warning("%s is damaged from byte %" PRIu64
				    " on, so later names are missing; copy it again",
				    table->path, table->damaged_at);
		if (!table->matched)
			cli_warning("%s was not used, since there was no VM '%s'; %s", table->path,
				    table->vm,
				    known_vms ?: "'ptwho report --by vm' lists their names");
		else if (!table->used)
			cli_warning(
				"%s names nothing in the recorded time of VM %s; is it from another run, or another guest?",
				table->path, table->vm);
	}
}

void warn_of_shadow_paging(void)
{
	cli_warning(
		"KVM ran with ept=0, so guests' CR3s are its shadow roots and their processes have no names; load kvm_intel with ept=1");
}
