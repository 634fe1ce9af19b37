// SPDX-License-Identifier: MIT
#include "event/steps.h"

#include "packet/scan.h"

#define BUS_KHZ 100000

/*
 * Masks a host CR3. Bits 11:5 can only be PCID bits there, and with PTI, bit 12 selects the user or
 * kernel half of the same address space.
 */
#define HOST_CR3_MASK(host) ((host)->flags & PTWHO_HOST_PTI ? ~0x1fffull : ~0xfffull)

static bool found(struct ptwho_record *record, unsigned int type, size_t size)
{
	record->type = type;
	record->size = size;
	return true;
}

static bool take_cr3(struct step_state *state, const struct ptwho_host *host, uint64_t value,
		     struct ptwho_record *record, struct ptwho_root *root)
{
	bool guest = value & CR3_GUEST, crosses = state->has_cr3 && guest != state->in_guest;
	uint64_t cr3 = value & (guest ? ~CR3_GUEST : HOST_CR3_MASK(host));
	unsigned int type = PTWHO_RECORD_SPACE_SWITCH;

	if (state->has_cr3 && !crosses && cr3 == state->cr3)
		return false;
	if (crosses)
		type = guest ? PTWHO_RECORD_GUEST_ENTRY : PTWHO_RECORD_GUEST_EXIT;
	*root = (struct ptwho_root){ cr3, state->cr3, guest || crosses ? state->vmcs : 0, guest };
	state->cr3 = cr3;
	state->in_guest = guest;
	state->has_cr3 = true;
	return found(record, type, sizeof(*root));
}

/* The bit positions are from the packet definitions in the Intel SDM. */
static struct ptwho_power read_power(unsigned int kind, uint64_t bytes)
{
	switch (kind) {
	case TOKEN_MWAIT:
		return (struct ptwho_power){ bytes, PTWHO_POWER_MWAIT, bytes >> 4 & 0xf,
					     bytes & 0xf };
	case TOKEN_PWRE:
		return (struct ptwho_power){ bytes, PTWHO_POWER_ENTRY, bytes >> 12 & 0xf,
					     bytes >> 8 & 0xf };
	case TOKEN_PWRX:
		return (struct ptwho_power){ bytes, PTWHO_POWER_EXIT, bytes & 0xf };
	default:
		return (struct ptwho_power){ .kind = PTWHO_POWER_STOP };
	}
}

static bool take_packet(struct step_state *state, const struct step *step,
			struct ptwho_record *record, union step_payload *payload)
{
	switch (step->detail) {
	case TOKEN_CBR:
		state->khz = step->value * BUS_KHZ;
		payload->frequency = (struct ptwho_frequency){ step->value, state->khz };
		return found(record, PTWHO_RECORD_FREQUENCY, sizeof(payload->frequency));
	case TOKEN_PTW:
		payload->ptwrite = (struct ptwho_ptwrite){ step->value, step->size };
		return found(record, PTWHO_RECORD_PTWRITE, sizeof(payload->ptwrite));
	case TOKEN_EXSTOP:
	case TOKEN_MWAIT:
	case TOKEN_PWRE:
	case TOKEN_PWRX:
		payload->power = read_power(step->detail, step->value);
		return found(record, PTWHO_RECORD_POWER, sizeof(payload->power));
	default:
		return false;
	}
}

bool step_to_record(struct step_state *state, const struct ptwho_host *host,
		    const struct step *step, struct ptwho_record *record,
		    union step_payload *payload)
{
	switch (step->kind) {
	case STEP_CR3:
		return take_cr3(state, host, step->value, record, &payload->root);
	case STEP_VMCS:
		state->vmcs = step->value;
		return false;
	case STEP_PACKET:
		return take_packet(state, step, record, payload);
	case STEP_BEGIN:
	case STEP_END:
		*state = (struct step_state){ .khz = state->khz };
		return false;
	case STEP_LOSS:
		*state = (struct step_state){ .khz = state->khz };
		payload->gap = (struct ptwho_gap){ .cause = step->value };
		return step->value != PTWHO_GAP_UNSTATED &&
		       found(record, PTWHO_RECORD_TRACE_GAP, sizeof(payload->gap));
	default:
		return false;
	}
}
