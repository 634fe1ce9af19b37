// SPDX-License-Identifier: MIT
/*
 * Lists each entry into a guest in a raw PT stream.
 *
 *     cc guest_entries.c $(pkg-config --cflags --libs libptwho) -o guest_entries
 *     ./guest_entries <trace.pt
 */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include <ptwho/packet.h>

struct cpu {
	uint64_t vmcs;
	bool in_guest;
};

/* A PSB+ restates the VMCS and the CR3, so only a change of the NR bit is an entry. */
static int on_pip(void *user, const struct ptwho_packet_context *context,
		  const struct ptwho_packet *packet)
{
	struct cpu *cpu = user;

	if (packet->pip.non_root && !cpu->in_guest)
		printf("offset %" PRIu64 ": vmcs 0x%" PRIx64 " cr3 0x%" PRIx64 "\n",
		       context->offset, cpu->vmcs, packet->pip.cr3);
	cpu->in_guest = packet->pip.non_root;
	return 0;
}

static int on_vmcs(void *user, const struct ptwho_packet_context *context,
		   const struct ptwho_packet *packet)
{
	(void)context;
	((struct cpu *)user)->vmcs = packet->vmcs;
	return 0;
}

int main(void)
{
	struct cpu cpu = { 0 };
	struct ptwho_packet_handler handler = {
		.size = sizeof(handler),
		.user = &cpu,
		.pip = on_pip,
		.vmcs = on_vmcs,
	};
	struct ptwho_decoder *decoder = NULL;
	int err = ptwho_decoder_new(&handler, NULL, &decoder);
	static uint8_t buffer[65536];

	while (!err && !feof(stdin) && !ferror(stdin))
		err = ptwho_decoder_feed(decoder, buffer, fread(buffer, 1, sizeof(buffer), stdin));
	if (!err)
		err = ptwho_decoder_finish(decoder);
	ptwho_decoder_free(decoder);

	if (err)
		fprintf(stderr, "guest_entries: %s\n", strerror(-err));
	else if (ferror(stdin))
		fputs("guest_entries: cannot read standard input\n", stderr);
	return err || ferror(stdin);
}
