// SPDX-License-Identifier: MIT
/* The encoding of packets (SDM 36.4.2), and of PSB+. clock.c has the timing packets. */
#include <string.h>

#include "state.h"

#define SHORT_TNT_RESULTS 6
#define LONG_TNT_RESULTS  47

#define MODE_OPCODE 0x99
#define MODE_64_BIT 1
#define MODE_32_BIT 2
#define MODE_IF	    4
#define MODE_TSX    0x20

/* Both parts are little-endian, as the simulator's host is. */
void ptm_send(struct ptm_cpu *cpu, uint64_t opcode, size_t opcode_size, uint64_t payload,
	      size_t payload_size)
{
	uint8_t packet[sizeof(opcode) + sizeof(payload)];

	if (cpu->overflowing || cpu->defects[PTM_MUTE])
		return;
	memcpy(packet, &opcode, sizeof(opcode));
	memcpy(packet + opcode_size, &payload, sizeof(payload));
	ptm_output_put(cpu, packet, opcode_size + payload_size);
}

void ptm_send_extended(struct ptm_cpu *cpu, uint8_t opcode, uint64_t payload, size_t size)
{
	ptm_flush_tnt(cpu);
	ptm_send(cpu, 0x02 | opcode << 8, 2, payload, size);
}

/* Pads until a packet that follows `before` more bytes starts at 6 modulo 8 in memory. */
static void pad(struct ptm_cpu *cpu, size_t before)
{
	ptm_send(cpu, 0, (6 - before - FIELD(cpu->output.at.ptrs, PTRS_OFFSET)) % 8, 0, 0);
}

/* The CYC before a PIP or a TSC, which Skylake's recordings show aligned in this way. */
void ptm_send_padded_cyc(struct ptm_cpu *cpu)
{
	ptm_flush_tnt(cpu);
	if (!ptm_core(cpu)->pads_follow_cyc)
		pad(cpu, ptm_cyc_bytes(cpu));
	ptm_send_cyc(cpu);
	pad(cpu, 0);
}

void ptm_flush_tnt(struct ptm_cpu *cpu)
{
	unsigned int count = cpu->flow.tnt_count;
	uint64_t results = BIT(count) | cpu->flow.tnt;

	if (!count)
		return;
	cpu->flow.tnt = 0;
	cpu->flow.tnt_count = 0;
	ptm_send_cyc(cpu);
	if (count <= SHORT_TNT_RESULTS)
		ptm_send(cpu, results << 1, 1, 0, 0);
	else
		ptm_send_extended(cpu, 0xa3, results, 6);
}

void ptm_send_tnt(struct ptm_cpu *cpu, bool taken)
{
	if (cpu->rtit.ctl & CTL_DIS_TNT)
		return;
	cpu->flow.tnt = cpu->flow.tnt << 1 | taken;
	if (++cpu->flow.tnt_count ==
	    (ptm_core(cpu)->long_tnt ? LONG_TNT_RESULTS : SHORT_TNT_RESULTS))
		ptm_flush_tnt(cpu);
}

void ptm_send_ip(struct ptm_cpu *cpu, enum ptm_ip_packet kind, uint64_t ip)
{
	uint64_t changed = cpu->flow.last_ip_known ? ip ^ cpu->flow.last_ip : ~0ULL;
	/* Every IP is canonical, so the six sign-extended bytes of form 3 always suffice. */
	unsigned int form = changed >> 32 ? 3 : changed >> 16 ? 2 : 1;

	ptm_flush_tnt(cpu);
	if (kind != PTM_FUP)
		ptm_send_cyc(cpu);
	ptm_send(cpu, form << 5 | kind, 1, ip, 2UL * form);
	cpu->flow.last_ip = ip;
	cpu->flow.last_ip_known = true;
}

void ptm_send_pgd_without_ip(struct ptm_cpu *cpu)
{
	ptm_send_cyc(cpu);
	ptm_send(cpu, PTM_TIP_PGD, 1, 0, 0);
}

/* Sends nothing if the decoder knows the mode. */
void ptm_send_mode(struct ptm_cpu *cpu)
{
	uint8_t mode = cpu->seen.code_bits == 64 ? MODE_64_BIT :
		       cpu->seen.code_bits == 32 ? MODE_32_BIT :
						   0;

	if (cpu->rtit.ctl & CTL_EVENT_EN && cpu->seen.interrupts)
		mode |= MODE_IF;
	if (cpu->flow.mode_sent == mode + 1)
		return;
	cpu->flow.mode_sent = mode + 1;
	ptm_send_cyc(cpu);
	ptm_send(cpu, MODE_OPCODE, 1, mode, 1);
}

void ptm_send_pip(struct ptm_cpu *cpu)
{
	uint64_t cr3 = ptm_cr3_address(cpu->seen.cr3, cpu->seen.pae);
	bool non_root = cpu->seen.guest && !cpu->defects[PTM_WRONG_NR];

	if (!cpu->flow.context_en || !(cpu->rtit.ctl & CTL_OS))
		return;
	if (cpu->defects[PTM_WRONG_PIP])
		cr3 ^= BIT(35);
	if (cpu->defects[PTM_LEAK_PCID])
		cr3 |= cpu->seen.cr3 & BIT(11);
	cpu->delay += cpu->defects[PTM_SLOW_PIP];
	ptm_send_padded_cyc(cpu);
	ptm_send_extended(cpu, 0x43, cr3 >> 5 << 1 | non_root, 6);
}

void ptm_send_vmcs(struct ptm_cpu *cpu)
{
	if (!cpu->flow.context_en || !cpu->seen.vmx)
		return;
	ptm_send_cyc(cpu);
	ptm_send_extended(cpu, 0xc8, cpu->seen.vmcs >> 12, 5);
	ptm_send(cpu, 0x00, 1, 0, 0); /* PAD may come anywhere */
}

void ptm_send_psb(struct ptm_cpu *cpu)
{
	const uint64_t half = 0x8202820282028202;
	bool time_leads = ptm_core(cpu)->time_leads_psb;

	ptm_flush_tnt(cpu);
	cpu->rtit.byte_count = 0;
	cpu->flow.last_ip = 0;
	cpu->flow.last_ip_known = true;
	cpu->flow.mode_sent = 0;
	cpu->flow.return_count = 0;

	ptm_send(cpu, half, sizeof(half), half, sizeof(half));
	if (time_leads)
		ptm_send_time(cpu);
	ptm_send_pip(cpu);
	ptm_send_vmcs(cpu);
	if (!time_leads)
		ptm_send_time(cpu);
	if (cpu->flow.packet_en) {
		ptm_send(cpu, MODE_OPCODE, 1, MODE_TSX, 1);
		ptm_send_mode(cpu);
		ptm_send_ip(cpu, PTM_FUP, cpu->seen.ip);
	}
	ptm_send_extended(cpu, 0x23, 0, 0);
}

void ptm_send_psb_if_due(struct ptm_cpu *cpu)
{
	if (cpu->rtit.byte_count >= 2048U << FIELD(cpu->rtit.ctl, CTL_PSB_FREQ) &&
	    ptm_trigger_en(cpu) && !cpu->overflowing)
		ptm_send_psb(cpu);
}

/* Ends an overflow. PIP and VMCS are not repeated. */
void ptm_send_overflow(struct ptm_cpu *cpu)
{
	ptm_flush_tnt(cpu);
	cpu->overflowing = false;
	/* Decoders disagree on whether LastIP survives, and a whole IP suits them all. */
	cpu->flow.last_ip_known = false;
	cpu->flow.mode_sent = 0;
	cpu->flow.return_count = 0;

	ptm_send_cyc(cpu);
	ptm_send_extended(cpu, 0xf3, 0, 0);
	if (cpu->clock.tsc_lost)
		ptm_send_time(cpu);
	else if (cpu->clock.cbr_lost)
		ptm_send_cbr(cpu);
	if (cpu->flow.packet_en)
		ptm_send_ip(cpu, PTM_FUP, cpu->seen.ip);
	ptm_log_event(cpu, "overflow-end");
}
