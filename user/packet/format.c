// SPDX-License-Identifier: MIT
/* Packets by name and as text. */
#include <inttypes.h>
#include <stdio.h>

#include <ptwho/packet.h>

const char *ptwho_packet_name(enum ptwho_packet_kind kind)
{
	static const char *const names[PTWHO_PACKET_KINDS] = {
		"pad",	  "tnt8", "tnt64", "tip", "tip.pge", "tip.pgd", "fup",	 "mode",
		"pip",	  "vmcs", "tsc",   "tma", "mtc",     "cyc",	"cbr",	 "psb",
		"psbend", "ovf",  "stop",  "mnt", "ptw",     "exstop",	"mwait", "pwre",
		"pwrx",	  "evd",  "cfe",   "bbp", "bip",     "bep",	"trig",
	};

	return (unsigned int)kind < PTWHO_PACKET_KINDS ? names[kind] : NULL;
}

#define FIELD(style, name, value) \
	(*next++ = (struct ptwho_packet_field){ name, value, PTWHO_PACKET_FIELD_##style })

size_t ptwho_packet_fields(const struct ptwho_packet *packet,
			   struct ptwho_packet_field fields[PTWHO_PACKET_MAX_FIELDS])
{
	struct ptwho_packet_field *next = fields;

	switch (packet->kind) {
	case PTWHO_PACKET_TNT8:
	case PTWHO_PACKET_TNT64:
		FIELD(NUMBER, "count", packet->tnt.count);
		FIELD(HEX, "bits", packet->tnt.bits);
		break;
	case PTWHO_PACKET_TIP:
	case PTWHO_PACKET_TIP_PGE:
	case PTWHO_PACKET_TIP_PGD:
	case PTWHO_PACKET_FUP:
		FIELD(NUMBER, "form", packet->ip.form);
		if (packet->ip.form != PTWHO_IP_SUPPRESSED)
			FIELD(HEX, "ip", packet->ip.address);
		break;
	case PTWHO_PACKET_MODE:
		if (packet->mode.leaf == PTWHO_MODE_EXEC) {
			FIELD(NUMBER, "exec_mode", packet->mode.exec_mode);
			FIELD(FLAG, "interrupts", packet->mode.interrupts);
		} else {
			FIELD(FLAG, "in_transaction", packet->mode.in_transaction);
			FIELD(FLAG, "aborted", packet->mode.aborted);
		}
		break;
	case PTWHO_PACKET_PIP:
		FIELD(HEX, "cr3", packet->pip.cr3);
		FIELD(FLAG, "non_root", packet->pip.non_root);
		break;
	case PTWHO_PACKET_VMCS:
		FIELD(HEX, "vmcs", packet->vmcs);
		break;
	case PTWHO_PACKET_TSC:
		FIELD(NUMBER, "tsc", packet->tsc);
		break;
	case PTWHO_PACKET_TMA:
		FIELD(NUMBER, "ctc", packet->tma.ctc);
		FIELD(NUMBER, "fast_counter", packet->tma.fast_counter);
		break;
	case PTWHO_PACKET_MTC:
		FIELD(NUMBER, "ctc", packet->mtc);
		break;
	case PTWHO_PACKET_CYC:
		FIELD(NUMBER, "cycles", packet->cyc);
		break;
	case PTWHO_PACKET_CBR:
		FIELD(NUMBER, "ratio", packet->cbr);
		break;
	case PTWHO_PACKET_MNT:
		FIELD(HEX, "payload", packet->mnt);
		break;
	case PTWHO_PACKET_PTW:
		FIELD(HEX, "payload", packet->ptw.payload);
		FIELD(NUMBER, "payload_size", packet->ptw.size);
		FIELD(FLAG, "fup", packet->ptw.fup);
		break;
	case PTWHO_PACKET_EXSTOP:
	case PTWHO_PACKET_BEP:
		FIELD(FLAG, "fup", packet->fup);
		break;
	case PTWHO_PACKET_MWAIT:
		FIELD(HEX, "hints", packet->mwait.hints);
		FIELD(HEX, "extensions", packet->mwait.extensions);
		break;
	case PTWHO_PACKET_PWRE:
		FIELD(NUMBER, "state", packet->pwre.state);
		FIELD(NUMBER, "sub_state", packet->pwre.sub_state);
		FIELD(FLAG, "hardware", packet->pwre.hardware);
		break;
	case PTWHO_PACKET_PWRX:
		FIELD(NUMBER, "last_state", packet->pwrx.last_state);
		FIELD(NUMBER, "deepest_state", packet->pwrx.deepest_state);
		FIELD(FLAG, "interrupt", packet->pwrx.interrupt);
		FIELD(FLAG, "timer", packet->pwrx.timer);
		FIELD(FLAG, "store", packet->pwrx.store);
		FIELD(FLAG, "hardware", packet->pwrx.hardware);
		break;
	case PTWHO_PACKET_EVD:
		FIELD(NUMBER, "type", packet->evd.type);
		FIELD(HEX, "payload", packet->evd.payload);
		break;
	case PTWHO_PACKET_CFE:
		FIELD(NUMBER, "type", packet->cfe.type);
		FIELD(NUMBER, "vector", packet->cfe.vector);
		FIELD(FLAG, "fup", packet->cfe.fup);
		break;
	case PTWHO_PACKET_BBP:
		FIELD(NUMBER, "type", packet->bbp.type);
		FIELD(NUMBER, "item_size", packet->bbp.item_size);
		break;
	case PTWHO_PACKET_BIP:
		FIELD(NUMBER, "block_type", packet->bip.block_type);
		FIELD(NUMBER, "id", packet->bip.id);
		FIELD(HEX, "payload", packet->bip.payload);
		FIELD(NUMBER, "payload_size", packet->bip.size);
		break;
	case PTWHO_PACKET_TRIG:
		FIELD(HEX, "triggers", packet->trig.triggers);
		FIELD(FLAG, "multiple", packet->trig.multiple);
		FIELD(FLAG, "fup", packet->trig.fup);
		if (packet->trig.has_instructions)
			FIELD(NUMBER, "instructions", packet->trig.instructions);
		break;
	default:
		break;
	}
	return next - fields;
}

void ptwho_packet_format(const struct ptwho_packet *packet, char text[PTWHO_PACKET_TEXT_BYTES])
{
	struct ptwho_packet_field fields[PTWHO_PACKET_MAX_FIELDS];
	size_t count = ptwho_packet_fields(packet, fields), used = 0;

	text[0] = '\0';
	for (size_t i = 0; i < count && used < PTWHO_PACKET_TEXT_BYTES; i++)
		used += snprintf(text + used, PTWHO_PACKET_TEXT_BYTES - used,
				 fields[i].style == PTWHO_PACKET_FIELD_HEX ? "%s%s=0x%" PRIx64 :
									     "%s%s=%" PRIu64,
				 i ? " " : "", fields[i].name, fields[i].value);
}
