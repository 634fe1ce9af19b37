// SPDX-License-Identifier: MIT
#include "model_host.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

struct model_host host;

void ptm_host_state(unsigned int cpu, struct ptm_cpu_state *state)
{
	*state = host.state;
}

uint64_t ptm_host_tsc(unsigned int cpu)
{
	return host.tsc;
}

uint64_t ptm_host_guest_tsc(unsigned int cpu, uint64_t tsc)
{
	return tsc + GUEST_TSC_OFFSET;
}

static bool is_ram(uint64_t address, size_t size)
{
	assert_true(address % PAGE_BYTES + size <= PAGE_BYTES);
	return address < HOST_MEMORY_SIZE;
}

bool ptm_host_read(uint64_t address, void *data, size_t size)
{
	return is_ram(address, size) && memcpy(data, host.memory + address, size);
}

bool ptm_host_write(uint64_t address, const void *data, size_t size)
{
	return is_ram(address, size) && memcpy(host.memory + address, data, size);
}

void ptm_host_pmi(unsigned int cpu)
{
	host.pmis++;
}

void ptm_host_truth(const char *line)
{
	strncat(host.truth, line, sizeof(host.truth) - strlen(host.truth) - 1);
}

void ptm_host_fail(const char *message)
{
	snprintf(host.failure, sizeof(host.failure), "%s", message);
}

uint64_t *host_table(void)
{
	return &host.words[HOST_TABLE / 8];
}

void host_boot(const char *profile)
{
	memset(&host, 0, sizeof(host));
	host.state = (struct ptm_cpu_state){
		.ip = HOST_IP, .this_ip = HOST_IP, .cr3 = HOST_CR3, .vmcs = ~0ULL, .code_bits = 64
	};
	host.tsc = 0x1000;
	host_table()[0] = HOST_BUFFER | 8 << 6;
	host_table()[1] = HOST_TABLE | TOPA_END;
	assert_true(ptm_init(profile, 2));
	for (unsigned int cpu = 0; cpu < 2; cpu++)
		ptm_wrmsr(cpu, MSR_OUTPUT_BASE, HOST_TABLE);
	host.failure[0] = '\0';
}

uint64_t host_rdmsr(uint32_t msr)
{
	uint64_t value = 0;

	assert_int_equal(ptm_rdmsr(host.cpu, msr, &value), PTM_MSR_DONE);
	return value;
}

void host_wrmsr(uint32_t msr, uint64_t value)
{
	if (ptm_wrmsr(host.cpu, msr, value) != PTM_MSR_DONE)
		fail_msg("%s", host.failure);
}

void host_start(uint64_t ctl)
{
	host_wrmsr(MSR_CTL, ctl | CTL_TRACE_EN);
}

void host_stop(void)
{
	host_wrmsr(MSR_CTL, host_rdmsr(MSR_CTL) & ~CTL_TRACE_EN);
}

struct ptm_regs host_cpuid(uint32_t eax, uint32_t ebx, uint32_t ecx, uint32_t edx)
{
	struct ptm_regs in = { eax, ebx, ecx, edx }, out = { 0 };

	ptm_cpuid(host.cpu, &in, &out);
	return out;
}

void host_load_cr3(uint64_t cr3)
{
	host.state.cr3 = cr3;
	ptm_cr3(host.cpu, cr3);
}

void host_far_branch(uint64_t to, uint8_t cpl)
{
	uint64_t from = host.state.ip;

	host.state.ip = to;
	host.state.cpl = cpl;
	ptm_far_branch(host.cpu, PTM_FAR_OTHER, from);
}

void host_vm_entry(uint64_t vmcs, uint64_t cr3, uint64_t ip)
{
	host.state.vmx = true;
	if (host.state.vmcs != vmcs) {
		host.state.vmcs = vmcs;
		ptm_vmptrld(host.cpu);
	}
	host.state.guest = true;
	host.state.cr3 = cr3;
	host.state.ip = ip;
	ptm_vm_entry(host.cpu);
}

void host_vm_exit(uint32_t reason)
{
	ptm_vm_exit_begin(host.cpu, host.state.ip, reason, 0);
	host.state.guest = false;
	host.state.cr3 = HOST_CR3;
	host.state.ip = HOST_IP;
	ptm_vm_exit_end(host.cpu);
}

struct pt_config host_trace(void)
{
	struct pt_config config;

	host_stop();
	assert_string_equal(host.failure, "");
	pt_config_init(&config);
	config.begin = host.memory + HOST_BUFFER;
	config.end = config.begin + FIELD(host_rdmsr(MSR_OUTPUT_MASK_PTRS), PTRS_OFFSET);
	return config;
}

/* An IP is shown as the packet has it: 4, 8 or 12 digits, or none. */
static void print_ip(FILE *text, const char *name, const struct pt_packet_ip *ip)
{
	fputs(name, text);
	if (ip->ipc != pt_ipc_suppressed)
		fprintf(text, ":%0*" PRIx64, 4 * ip->ipc, ip->ip);
}

static void print_packet(FILE *text, const struct pt_packet *packet)
{
	static const char *const names[] = {
		[ppt_psb] = "psb",   [ppt_psbend] = "psbend", [ppt_fup] = "fup",
		[ppt_tip] = "tip",   [ppt_tip_pge] = "pge",   [ppt_tip_pgd] = "pgd",
		[ppt_stop] = "stop", [ppt_ovf] = "ovf",	      [ppt_exstop] = "exstop",
		[ppt_pwre] = "pwre", [ppt_pwrx] = "pwrx",     [ppt_ptw] = NULL,
	};
	const typeof(packet->payload) *is = &packet->payload;

	switch (packet->type) {
	case ppt_fup:
	case ppt_tip:
	case ppt_tip_pge:
	case ppt_tip_pgd:
		print_ip(text, names[packet->type], &is->ip);
		break;
	case ppt_tnt_8:
	case ppt_tnt_64:
		fputs("tnt:", text);
		for (int bit = is->tnt.bit_size - 1; bit >= 0; bit--)
			fputc(is->tnt.payload >> bit & 1 ? 'T' : 'n', text);
		break;
	case ppt_mode:
		fputs(is->mode.leaf == pt_mol_tsx ? "tsx" :
		      is->mode.bits.exec.csl	  ? "64-bit" :
		      is->mode.bits.exec.csd	  ? "32-bit" :
						    "16-bit",
		      text);
		break;
	case ppt_pip:
		fprintf(text, "pip%s:%" PRIx64, is->pip.nr ? ".nr" : "", is->pip.cr3);
		break;
	case ppt_vmcs:
		fprintf(text, "vmcs:%" PRIx64, is->vmcs.base);
		break;
	case ppt_tsc:
		fprintf(text, "tsc:%" PRIx64, is->tsc.tsc);
		break;
	case ppt_tma:
		fprintf(text, "tma:%x+%u", is->tma.ctc, is->tma.fc);
		break;
	case ppt_mtc:
		fprintf(text, "mtc:%x", is->mtc.ctc);
		break;
	case ppt_cyc:
		fprintf(text, "cyc:%" PRIu64, is->cyc.value);
		break;
	case ppt_cbr:
		fprintf(text, "cbr:%u", is->cbr.ratio);
		break;
	case ppt_ptw:
		fprintf(text, "ptw%d:%" PRIx64, pt_ptw_size(is->ptw.plc), is->ptw.payload);
		break;
	default:
		assert_non_null(names[packet->type]);
		fputs(names[packet->type], text);
	}
}

const char *host_packets(void)
{
	static char words[1 << 16];
	struct pt_config config = host_trace();
	struct pt_packet_decoder *decoder = pt_pkt_alloc_decoder(&config);
	FILE *text = fmemopen(words, sizeof(words), "w");
	struct pt_packet packet;
	uint64_t offset;
	int status;

	assert_int_equal(pt_pkt_sync_set(decoder, 0), 0);
	while ((status = pt_pkt_next(decoder, &packet, sizeof(packet))) > 0) {
		if (packet.type == ppt_pad)
			continue;
		fputs(ftell(text) ? " " : "", text);
		print_packet(text, &packet);
	}
	pt_pkt_get_offset(decoder, &offset);
	pt_pkt_free_decoder(decoder);
	fclose(text);
	assert_int_equal(status, -pte_eos);
	assert_int_equal(offset, config.end - config.begin);
	return words;
}

const char *host_packets_after_psb(void)
{
	const char *words = host_packets();

	assert_contains(words, "psbend ");
	return strstr(words, "psbend ") + strlen("psbend ");
}

void assert_contains(const char *text, const char *part)
{
	if (!strstr(text, part))
		fail_msg("\"%s\" lacks \"%s\"", text, part);
}
