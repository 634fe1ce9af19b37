// SPDX-License-Identifier: MIT
/*
 * Which packets each event causes (SDM 36.2.5 and 36.7).
 *
 * A hook on a tracing CPU goes: advance the clock, send what belongs to the old context, look at
 * the CPU, send what belongs to the new one, settle().
 */
#include "state.h"

#define CFE_INTERRUPT	      1
#define CFE_IRET	      2
#define CFE_VM_ENTRY	      7
#define CFE_VM_EXIT	      8
#define CFE_VM_EXIT_INTERRUPT 9
#define CFE_FUP_FOLLOWS	      0x80
#define EVD_QUALIFICATION     1
#define EVD_REASON	      2
#define EXIT_INTERRUPT	      1

#define PTW_8_BYTES	0x20
#define PTW_FUP_FOLLOWS 0x80

uint8_t ptm_wants[PTM_MAX_CPUS];

void ptm_update_wants(struct ptm_cpu *cpu)
{
	uint8_t wants = 0;

	if (ptm_trigger_en(cpu) && cpu->flow.context_en) {
		if (cpu->rtit.ctl & (CTL_BRANCH_EN | CTL_ADDR_CFGS))
			wants |= PTM_WANT_BRANCHES;
		/* For the address of a VM entry, which is gone when its hook runs. */
		if (cpu->rtit.ctl & CTL_EVENT_EN)
			wants |= PTM_WANT_RETIRED;
		if (cpu->defects[PTM_SLOW_CODE])
			wants |= PTM_WANT_RETIRED;
	}
	if (ptm_counting(cpu))
		wants = PTM_WANT_BRANCHES | PTM_WANT_RETIRED;
	ptm_wants[cpu->id] = wants;
}

static bool context_enabled(const struct ptm_cpu *cpu)
{
	const struct ptm_cpu_state *seen = &cpu->seen;
	uint64_t match = cpu->rtit.cr3_match & (seen->pae ? BITS(63, 5) : BITS(63, 12));

	if (!(cpu->rtit.ctl & (seen->cpl ? CTL_USER : CTL_OS)))
		return false;
	return !(cpu->rtit.ctl & CTL_CR3_FILTER) || ptm_cr3_address(seen->cr3, seen->pae) == match;
}

/* Whether `ip` is in a range configured as `kind`; `otherwise` if there is no such range. */
static bool in_ranges(const struct ptm_cpu *cpu, uint64_t kind, uint64_t ip, bool otherwise)
{
	if (!(cpu->rtit.ctl & CTL_ADDR_CFGS))
		return otherwise;
	for (size_t n = 0; n < MAX_RANGES; n++) {
		if (FIELD(cpu->rtit.ctl, CTL_ADDR_CFG(n)) != kind)
			continue;
		if (ip >= cpu->rtit.addr[2 * n] && ip <= cpu->rtit.addr[2 * n + 1])
			return true;
		otherwise = false;
	}
	return otherwise;
}

static void look(struct ptm_cpu *cpu)
{
	ptm_host_state(cpu->id, &cpu->seen);
	cpu->flow.context_en = context_enabled(cpu);
}

/*
 * Control has come to seen.ip by a taken branch or an event, the only times at which hardware
 * looks at the address ranges. Sends TIP.PGE or TIP.PGD if PacketEn changes. True if it stays set.
 */
static bool arrive(struct ptm_cpu *cpu)
{
	struct ptm_flow *flow = &cpu->flow;
	uint64_t ip = cpu->seen.ip;
	bool stops = flow->context_en && in_ranges(cpu, ADDR_CFG_STOP, ip, false);
	bool was_on = flow->packet_en;

	flow->filter_en = in_ranges(cpu, ADDR_CFG_FILTER, ip, true);
	flow->packet_en =
		cpu->rtit.ctl & CTL_BRANCH_EN && flow->context_en && flow->filter_en && !stops;

	if (flow->packet_en && !was_on) {
		ptm_send_mode(cpu);
		ptm_send_ip(cpu, PTM_TIP_PGE, ip);
	} else if (was_on && !flow->context_en) {
		ptm_send_pgd_without_ip(cpu);
	} else if (was_on && !flow->packet_en) {
		ptm_send_ip(cpu, PTM_TIP_PGD, ip);
		flow->return_count = 0;
	}
	if (stops && ptm_trigger_en(cpu)) {
		ptm_send_extended(cpu, 0x83, 0, 0);
		ptm_output_halt(cpu, STATUS_STOPPED);
	}
	return was_on && flow->packet_en;
}

/* Between two instructions, with seen.ip next: the place for PSB+ and for an overflow's end. */
static void settle(struct ptm_cpu *cpu)
{
	if (cpu->overflowing && cpu->clock.now >= cpu->overflow_end)
		ptm_send_overflow(cpu);
	ptm_send_psb_if_due(cpu);
}

static void finish_far_transfer(struct ptm_cpu *cpu)
{
	if (arrive(cpu)) {
		ptm_send_mode(cpu);
		ptm_send_ip(cpu, PTM_TIP, cpu->seen.ip);
	}
	settle(cpu);
	ptm_update_wants(cpu);
}

void ptm_flow_start(struct ptm_cpu *cpu)
{
	cpu->flow = (struct ptm_flow){ 0 };
	ptm_clock_start(cpu);
	look(cpu);
	if (!cpu->rtit.byte_count || !(ptm_core(cpu)->features & HAS_PSB_CYC))
		ptm_send_psb(cpu);
	else
		ptm_send_time(cpu);
	finish_far_transfer(cpu);
}

void ptm_flow_stop(struct ptm_cpu *cpu)
{
	ptm_clock_wake(cpu);
	ptm_host_state(cpu->id, &cpu->seen);
	cpu->seen.ip = cpu->seen.this_ip;
	if (cpu->overflowing)
		ptm_send_overflow(cpu);
	if (cpu->flow.packet_en) {
		ptm_send_ip(cpu, PTM_FUP, cpu->seen.ip);
		ptm_send_pgd_without_ip(cpu);
	}
}

/* Whether the hook has packets to make. If so, the clock is up to date. */
static bool begin(struct ptm_cpu *cpu)
{
	if (!ptm_trigger_en(cpu))
		return false;
	ptm_clock_wake(cpu);
	return true;
}

static bool traces_events(const struct ptm_cpu *cpu)
{
	return cpu->rtit.ctl & CTL_EVENT_EN && cpu->flow.context_en;
}

/* An asynchronous event shares the FUP that comes before its TIP; others have one of their own. */
static void send_event(struct ptm_cpu *cpu, uint8_t type, uint8_t vector, uint64_t from,
		       bool asynchronous)
{
	bool shared_fup = asynchronous && cpu->flow.packet_en;
	bool own_fup = traces_events(cpu) && cpu->flow.filter_en && !shared_fup;

	if (traces_events(cpu)) {
		ptm_send_cyc(cpu);
		ptm_send_extended(cpu, 0x13, vector << 8 | (own_fup ? CFE_FUP_FOLLOWS : 0) | type,
				  2);
	}
	if (shared_fup || own_fup)
		ptm_send_ip(cpu, PTM_FUP, from);
}

void ptm_interrupt(unsigned int id, uint64_t from, uint8_t vector)
{
	struct ptm_cpu *cpu = &ptm.cpu[id];

	if (!begin(cpu))
		return;
	send_event(cpu, CFE_INTERRUPT, vector, from, true);
	look(cpu);
	finish_far_transfer(cpu);
}

void ptm_far_branch(unsigned int id, enum ptm_far kind, uint64_t from)
{
	struct ptm_cpu *cpu = &ptm.cpu[id];

	if (!begin(cpu))
		return;
	if (kind == PTM_FAR_IRET)
		send_event(cpu, CFE_IRET, 0, from, false);
	look(cpu);
	finish_far_transfer(cpu);
}

void ptm_cr3(unsigned int id, uint64_t cr3)
{
	struct ptm_cpu *cpu = &ptm.cpu[id];
	struct ptm_cpu_state state;

	ptm_host_state(id, &state);
	state.cr3 = cr3;
	ptm_truth_owner(cpu, &state);
	if (!begin(cpu))
		return;
	cpu->seen = state;
	if (cpu->flow.context_en == context_enabled(cpu)) {
		if (!cpu->defects[PTM_DROP_PIP])
			ptm_send_pip(cpu);
		settle(cpu);
	} else {
		cpu->flow.context_en = !cpu->flow.context_en;
		ptm_send_pip(cpu);
		finish_far_transfer(cpu);
	}
}

void ptm_vmptrld(unsigned int id)
{
	struct ptm_cpu *cpu = &ptm.cpu[id];

	if (!begin(cpu))
		return;
	look(cpu);
	ptm_send_vmcs(cpu);
	settle(cpu);
}

static void cross_vmx_boundary(struct ptm_cpu *cpu)
{
	struct ptm_cpu_state state;

	ptm_host_state(cpu->id, &state);
	ptm_truth_owner(cpu, &state);
	if (!ptm_trigger_en(cpu))
		return;
	look(cpu);
	ptm_send_pip(cpu);
	finish_far_transfer(cpu);
}

void ptm_vm_entry(unsigned int id)
{
	struct ptm_cpu *cpu = &ptm.cpu[id];

	if (begin(cpu))
		send_event(cpu, CFE_VM_ENTRY, 0, cpu->seen.ip, false);
	cross_vmx_boundary(cpu);
}

static void send_event_data(struct ptm_cpu *cpu, uint8_t type, uint64_t data)
{
	ptm_flush_tnt(cpu);
	ptm_send(cpu, type << 16 | 0x5302, 3, data, sizeof(data));
}

void ptm_vm_exit_begin(unsigned int id, uint64_t ip, uint32_t reason, uint64_t qualification)
{
	struct ptm_cpu *cpu = &ptm.cpu[id];

	/* An entry that fails never reached the guest, and has no FUP. */
	if (!begin(cpu) || !cpu->seen.guest)
		return;
	if (traces_events(cpu) && reason != EXIT_INTERRUPT) {
		send_event_data(cpu, EVD_QUALIFICATION, qualification);
		send_event_data(cpu, EVD_REASON, reason);
	}
	send_event(cpu, reason == EXIT_INTERRUPT ? CFE_VM_EXIT_INTERRUPT : CFE_VM_EXIT, 0, ip,
		   true);
}

/* An exit takes no time in the simulator, so the clock stands where its beginning left it. */
void ptm_vm_exit_end(unsigned int id)
{
	cross_vmx_boundary(&ptm.cpu[id]);
}

void ptm_halt(unsigned int id)
{
	struct ptm_cpu *cpu = &ptm.cpu[id];

	if (!begin(cpu))
		return;
	look(cpu);
	ptm_clock_halt(cpu);
}

bool ptm_ptwrite(unsigned int id, uint64_t ip, uint64_t value, unsigned int size)
{
	struct ptm_cpu *cpu = &ptm.cpu[id];
	bool with_ip = cpu->rtit.ctl & CTL_FUP_ON_PTW;
	uint8_t opcode = 0x12 | (size == 8 ? PTW_8_BYTES : 0) | (with_ip ? PTW_FUP_FOLLOWS : 0);

	if (!(ptm_core(cpu)->features & HAS_PTWRITE))
		return false;
	if (!(cpu->rtit.ctl & CTL_PTW_EN) || !begin(cpu))
		return true;
	look(cpu);
	if (cpu->flow.context_en && cpu->flow.filter_en) {
		ptm_send_cyc(cpu);
		ptm_send_extended(cpu, opcode, value, size);
		if (with_ip)
			ptm_send_ip(cpu, PTM_FUP, ip);
	}
	settle(cpu);
	return true;
}

static void push_return(struct ptm_flow *flow, uint64_t address)
{
	flow->return_top = (flow->return_top + 1) % RETURN_STACK_DEPTH;
	flow->returns[flow->return_top] = address;
	if (flow->return_count < RETURN_STACK_DEPTH)
		flow->return_count++;
}

/* Whether a return to `to` can be compressed. */
static bool pop_return(struct ptm_flow *flow, uint64_t to)
{
	/* Decoders differ in what they pop at a miss, so nothing older is compressed after one. */
	if (!flow->return_count || flow->returns[flow->return_top] != to) {
		flow->return_count = 0;
		return false;
	}
	flow->return_top = (flow->return_top + RETURN_STACK_DEPTH - 1) % RETURN_STACK_DEPTH;
	flow->return_count--;
	return true;
}

static void send_taken_branch(struct ptm_cpu *cpu, enum ptm_near kind, uint64_t to, uint64_t next)
{
	/* A call to the next instruction only reads the IP, and will never return. */
	if (kind == PTM_CALL_INDIRECT || (kind == PTM_CALL && to != next))
		push_return(&cpu->flow, next);

	if (kind == PTM_TAKEN ||
	    (kind == PTM_RETURN && !(cpu->rtit.ctl & CTL_DIS_RETC) && pop_return(&cpu->flow, to)))
		ptm_send_tnt(cpu, true);
	else if (kind != PTM_JUMP && kind != PTM_CALL)
		ptm_send_ip(cpu, PTM_TIP, to);
}

void ptm_near_branch(unsigned int id, enum ptm_near kind, uint64_t from, uint64_t to, uint64_t next)
{
	struct ptm_cpu *cpu = &ptm.cpu[id];

	if (kind == PTM_CALL || kind == PTM_CALL_INDIRECT)
		ptm_count_call(cpu, to);
	if (!begin(cpu))
		return;
	cpu->seen.ip = to;
	if (kind == PTM_NOT_TAKEN) {
		if (cpu->flow.packet_en)
			ptm_send_tnt(cpu, false);
	} else if (arrive(cpu)) {
		send_taken_branch(cpu, kind, to, next);
	}
	/* After a direct branch, a decoder could not tell which lap of a loop a FUP meant. */
	if (kind != PTM_JUMP && kind != PTM_CALL)
		settle(cpu);
}

void ptm_retired(unsigned int id, uint64_t ip, uint64_t next)
{
	struct ptm_cpu *cpu = &ptm.cpu[id];

	cpu->seen.ip = next;
	if (ptm_trigger_en(cpu))
		cpu->delay += cpu->defects[PTM_SLOW_CODE];
	ptm_count_instruction(cpu, ip);
}
