/* SPDX-License-Identifier: MIT */
/* The model's state, and what its files call in one another. */
#ifndef PTM_STATE_H
#define PTM_STATE_H

#include "control.h"
#include "model.h"
#include "rtit.h"

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))

/* A kind of core. These are constants, so the state names them by their profile's index. */
struct ptm_core {
	uint32_t signature;  /* CPUID.1:EAX */
	uint32_t last_leaf;  /* CPUID.0:EAX */
	uint8_t hybrid_type; /* CPUID.1AH:EAX[31:24] */
	bool hypervisor;

	uint32_t features, outputs; /* HAS_* and OUTPUT_*; all zero without PT */
	uint16_t mtc_periods, cyc_thresholds, psb_periods;
	uint8_t ranges;
	bool traces_vmx; /* IA32_VMX_MISC[14] */

	uint32_t tsc_ticks, crystal_ticks; /* the ratio in CPUID.15H */
	uint8_t non_turbo_ratio;
	uint8_t core_bus_ratio; /* the highest of three, which take turns */
	uint8_t ratio_step;	/* between those */

	/* Where the manual leaves a choice, cores differ, so that no decoder relies on one. */
	uint32_t shallow_halt_ticks; /* a longer halt stops the cycle counter and MTC */
	bool pads_follow_cyc;	     /* so they stand between a CYC and the packet that it dates */
	bool time_leads_psb;	     /* in PSB+, TSC comes before the PIP that says whose it is */
	bool long_tnt;

	bool bdm106, skz84;
};

struct ptm_position {
	uint64_t base, ptrs; /* as in OUTPUT_BASE and OUTPUT_MASK_PTRS */
};

struct ptm_output {
	struct ptm_position at;	   /* of the next byte */
	struct ptm_position start; /* where TraceEn was set, and what RDMSR shows until it clears */
	uint64_t table_digest;	   /* of the entries ahead of `start` */
	uint64_t entry;		   /* the current ToPA entry */
	uint64_t region, region_size;
	bool corrupts_next_byte;

	/* Bytes that have their place in memory but have not reached it. */
	uint32_t held_bytes, held_pieces;
	struct {
		uint64_t address;
		uint32_t size;
	} pieces[64];
	uint8_t held[65536];
};

struct ptm_clock {
	uint64_t now;	   /* the host TSC of the packets being made */
	uint64_t cycles;   /* since the last CYC */
	uint64_t fraction; /* of a cycle; see cycle_divisor() */
	uint64_t stops_at; /* in a halt: when the clocks stop */
	uint64_t next_mtc; /* in crystal ticks */
	uint8_t ratio;	   /* core:bus */
	bool halted;
	bool tsc_lost, cbr_lost; /* to an overflow, so they are owed */
};

#define RETURN_STACK_DEPTH 64

struct ptm_flow {
	bool context_en, filter_en, packet_en;
	uint64_t tnt; /* oldest result in the highest of `tnt_count` bits */
	uint8_t tnt_count;
	uint8_t mode_sent; /* MODE.Exec's payload plus one; 0 if the decoder may not know it */
	bool last_ip_known;
	uint64_t last_ip;
	uint64_t returns[RETURN_STACK_DEPTH];
	uint8_t return_top, return_count;
};

struct ptm_cpu {
	unsigned int id;
	/* The CPU as the last hook saw it. Kept current only while TraceEn is set. */
	struct ptm_cpu_state seen;

	struct ptm_rtit {
		uint64_t ctl, cr3_match, addr[2 * MAX_RANGES];
		uint64_t status;       /* Error and Stopped */
		uint64_t stale_status; /* what RDMSR shows while TraceEn is set */
		uint32_t byte_count;   /* since the last PSB */
	} rtit;
	struct ptm_output output;
	struct ptm_clock clock;
	struct ptm_flow flow;
	uint64_t pmu[32];

	bool overflowing;
	uint64_t overflow_end;
	uint32_t pending_faults; /* a bit for each enum ptm_request */
	uint32_t overflow_ticks;
	uint32_t rtit_accesses;
	uint32_t defects[PTM_DEFECTS]; /* the amount of each */
	uint32_t stops;		       /* counted for PTM_LATE_ERROR */
	uint32_t delay;		       /* for ptm_take_delay() */

	/* Who runs, for the truth log. No packet is made from it, nor it from a packet. */
	struct ptm_owner {
		uint64_t cr3, vmcs;
		bool guest;
	} owner;
};

struct ptm_counts {
	bool on;
	uint64_t cr3;
	uint32_t used;
	struct ptm_count {
		uint64_t ip;
		uint32_t executed, called;
	} at[1 << 16];
};

struct ptm_machine {
	unsigned int profile, cpus;
	bool hypervisor, logging;
	uint32_t last_probe; /* the MSR; KVM's probe may change CPUs on its way */
	struct ptm_cpu cpu[PTM_MAX_CPUS];
	struct ptm_counts counts;
};

extern struct ptm_machine ptm;

static inline bool ptm_tracing(const struct ptm_cpu *cpu)
{
	return cpu->rtit.ctl & CTL_TRACE_EN;
}

static inline bool ptm_trigger_en(const struct ptm_cpu *cpu)
{
	return ptm_tracing(cpu) && !cpu->rtit.status;
}

/* The address bits of a CR3: no PCID, no flags. */
static inline uint64_t ptm_cr3_address(uint64_t cr3, bool pae)
{
	return cr3 & (pae ? BITS(31, 5) : BITS(51, 12));
}

/* profile.c */
const struct ptm_core *ptm_core(const struct ptm_cpu *cpu);

/* control.c */
void ptm_control(struct ptm_cpu *cpu, const struct ptm_regs *in, struct ptm_regs *out);
void ptm_inject_pending(struct ptm_cpu *cpu);

/* registers.c */
void ptm_clear_trace_en(struct ptm_cpu *cpu, const char *cause);

/* pmu.c */
void ptm_pmu_cpuid(struct ptm_regs *out);
bool ptm_pmu_read(struct ptm_cpu *cpu, uint32_t msr, uint64_t *value);
bool ptm_pmu_write(struct ptm_cpu *cpu, uint32_t msr, uint64_t value);
void ptm_pmu_interrupt(struct ptm_cpu *cpu);

/* output.c */
void ptm_output_start(struct ptm_cpu *cpu);
void ptm_output_put(struct ptm_cpu *cpu, const uint8_t *bytes, size_t size);
void ptm_output_halt(struct ptm_cpu *cpu, uint64_t status);
void ptm_output_finish(struct ptm_cpu *cpu);

/* packets.c */
enum ptm_ip_packet {
	PTM_TIP_PGD = 0x01,
	PTM_TIP = 0x0d,
	PTM_TIP_PGE = 0x11,
	PTM_FUP = 0x1d,
};

void ptm_send(struct ptm_cpu *cpu, uint64_t opcode, size_t opcode_size, uint64_t payload,
	      size_t payload_size);
void ptm_send_extended(struct ptm_cpu *cpu, uint8_t opcode, uint64_t payload, size_t size);
void ptm_send_padded_cyc(struct ptm_cpu *cpu);
void ptm_send_tnt(struct ptm_cpu *cpu, bool taken);
void ptm_flush_tnt(struct ptm_cpu *cpu);
void ptm_send_ip(struct ptm_cpu *cpu, enum ptm_ip_packet kind, uint64_t ip);
void ptm_send_pgd_without_ip(struct ptm_cpu *cpu);
void ptm_send_mode(struct ptm_cpu *cpu);
void ptm_send_pip(struct ptm_cpu *cpu);
void ptm_send_vmcs(struct ptm_cpu *cpu);
void ptm_send_psb(struct ptm_cpu *cpu);
void ptm_send_psb_if_due(struct ptm_cpu *cpu);
void ptm_send_overflow(struct ptm_cpu *cpu);

/* clock.c */
void ptm_clock_start(struct ptm_cpu *cpu);
void ptm_clock_advance(struct ptm_cpu *cpu);
void ptm_clock_halt(struct ptm_cpu *cpu);
void ptm_clock_wake(struct ptm_cpu *cpu);
size_t ptm_cyc_bytes(const struct ptm_cpu *cpu);
void ptm_send_cyc(struct ptm_cpu *cpu);
void ptm_send_cbr(struct ptm_cpu *cpu);
void ptm_send_time(struct ptm_cpu *cpu);

/* flow.c */
void ptm_flow_start(struct ptm_cpu *cpu);
void ptm_flow_stop(struct ptm_cpu *cpu);
void ptm_update_wants(struct ptm_cpu *cpu);

/* truth.c */
void ptm_log(const struct ptm_cpu *cpu, const char *event, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
void ptm_log_event(const struct ptm_cpu *cpu, const char *event);
void ptm_fail(const struct ptm_cpu *cpu, const char *format, ...)
	__attribute__((format(printf, 2, 3)));
void ptm_truth_owner(struct ptm_cpu *cpu, const struct ptm_cpu_state *state);
bool ptm_counting(const struct ptm_cpu *cpu);
void ptm_count_start(struct ptm_cpu *cpu);
void ptm_count_stop(struct ptm_cpu *cpu);
void ptm_count_instruction(struct ptm_cpu *cpu, uint64_t ip);
void ptm_count_call(struct ptm_cpu *cpu, uint64_t target);

#endif
