// SPDX-License-Identifier: MIT
#include "flow/branch_list.h"

#include <stdlib.h>

#include <ptwho/packet.h>

#include "clock/mtc.h"
#include "clock/timestamps.h"
#include "flow/opcode.h"
#include "packet/decoder.h"
#include "util/util.h"

/* More than any PSB+ takes. */
#define PSB_PLUS_BYTES 512

/* A stream that goes on for longer without a PSB is decoded only this far. */
#define MAX_LIST_BYTES (128u << 20)

/* More cycles or time than this are damage. The limit keeps all sums within a signed number. */
#define MAX_COUNT (1ull << 61)

/* The most that read_bulk() takes at once, since it first makes room for an item from each byte. */
#define BULK_BYTES 8192

/* What a callback returns to end the list. */
#define STOP 1

struct branch_decoder {
	struct branch_list *list;
	const struct time_anchor *next, *last;
	uint64_t time; /* of the time anchor before .next */
	/* Since that anchor, in the units of cycle_rate.h, which are the same at any frequency. */
	uint64_t cycles;
	uint32_t units_per_cycle; /* at the present frequency */
	/* Items with a time; in later ones, .time is still the cycles since the last anchor. */
	size_t dated;
	double tick_time; /* the length of a TSC tick on the anchors' clock, or 0 if not known */

	/* For a trace without CYC packets. Each MTC is then an anchor. */
	const struct cpu_trace *user_only; /* set if it has no kernel code either */
	struct mtc mtc;			   /* its TSCs count from .mtc_origin */
	uint64_t mtc_origin, mtc_period;   /* on the anchors' clock; the period is 0 without MTCs */
	uint64_t tma;			   /* of the open PSB+, if .has_tma */
	uint8_t last_mtc;
	bool has_tma;
	bool resumes; /* the anchor at hand is a TSC packet outside a PSB+ */

	uint64_t psb_offset, psb_address;
	uint8_t flags, mode;
	bool in_psb, enabled, has_cbr;
	bool skip_fup; /* the next FUP belongs to a packet that is no branch, such as a PTW */
};

static bool runs_no_user_code(const struct sched_interval *interval)
{
	return !interval->owner->who.space_id;
}

/*
 * Without cycles, gives the part of the time until @end over which the last items are spread. They
 * came before the next MTC was due. User code also came before its thread left the CPU, unless
 * another program has had the CPU since.
 */
static uint64_t room_for_items(const struct branch_decoder *decoder, uint64_t end)
{
	const struct cpu_trace *cpu_trace = decoder->user_only;

	if (decoder->mtc_period)
		end = min_u64(end, decoder->time + decoder->mtc_period);
	if (cpu_trace) {
		const struct sched_interval *intervals = cpu_trace->sched_intervals.at;
		size_t first = cpu_trace_sched_interval_at(cpu_trace, decoder->time);
		size_t last = cpu_trace_sched_interval_at(cpu_trace, end);

		/* Tracing resumes, with an anchor, before the thread that is back reaches user
		 * mode. */
		if (last > first && !runs_no_user_code(&intervals[last]) && decoder->resumes)
			last--;
		for (; last > first && runs_no_user_code(&intervals[last]); last--)
			end = intervals[last].start - 1;
	}
	return end - min_u64(end, decoder->time);
}

/*
 * Gives times to the items between the last time anchor and @anchor: by their cycles or, without
 * CYC packets, evenly.
 *
 * Time that the cycles do not account for goes at the end, since an anchor follows each sleep and
 * each pause of the trace. Spread over the items, it would move them past the scheduler's records,
 * and so into another thread.
 */
static void date_items(struct branch_decoder *decoder, const struct time_anchor *anchor)
{
	struct item *items = decoder->list->items.at + decoder->dated;
	size_t count = decoder->list->items.count - decoder->dated;
	uint64_t start = decoder->time;
	uint64_t room = count && !decoder->cycles ? room_for_items(decoder, anchor->time) :
						    anchor->time - start;
	double length = (double)min_u64(room, MAX_COUNT);
	double pace = length / (double)(decoder->cycles ?: count + 1);
	double unit_time = decoder->tick_time * anchor->bus_cycle_ticks / UNITS_PER_BUS_CYCLE;

	if (decoder->cycles && decoder->has_cbr && unit_time && unit_time < pace)
		pace = unit_time;
	for (size_t i = 0; !decoder->cycles && i < count; i++)
		items[i].time = i + 1;
	for (struct item *item = items; item < items + count; item++) {
		double passed = pace * (double)(int64_t)item->time + 0.5;

		item->time = start + (int64_t)(passed < length ? passed : length);
	}
	decoder->dated += count;
	decoder->time = anchor->time;
	decoder->cycles = 0;
}

static void date_until_offset(struct branch_decoder *decoder, uint64_t offset)
{
	for (; decoder->next <= decoder->last && decoder->next->offset <= offset; decoder->next++)
		date_items(decoder, decoder->next);
}

static inline int add_item(struct branch_decoder *decoder, enum item_kind kind, uint64_t value)
{
	int err =
		list_append(&decoder->list->items,
			    (struct item){ decoder->cycles, value,
					   .tag = item_tag(kind, decoder->flags, decoder->mode) });

	if (unlikely(decoder->flags & ~ITEM_GUEST) && kind != ITEM_SYNC)
		decoder->flags &= ITEM_GUEST;
	return err;
}

#define CALLBACK(name)                                                          \
	static int name(void *user, const struct ptwho_packet_context *context, \
			const struct ptwho_packet *packet)

CALLBACK(on_tnt)
{
	struct branch_decoder *decoder = user;

	return decoder->enabled && packet->tnt.count ?
		       add_item(decoder, ITEM_TNT,
				(packet->tnt.bits << 1 | 1) << (63 - packet->tnt.count)) :
		       0;
}

CALLBACK(on_cyc)
{
	struct branch_decoder *decoder = user;

	decoder->cycles += min_u64(packet->cyc * decoder->units_per_cycle,
				   MAX_COUNT - min_u64(decoder->cycles, MAX_COUNT));
	return 0;
}

/*
 * Takes TIP, TIP.PGE and TIP.PGD. A PSB+ just before a TIP.PGE may wrongly have a FUP, as if
 * tracing were on already (erratum BDM70); its ITEM_SYNC is then removed.
 */
CALLBACK(on_tip)
{
	struct branch_decoder *decoder = user;
	bool was_enabled = decoder->enabled;
	struct branch_list *list = decoder->list;

	if (packet->kind == PTWHO_PACKET_TIP_PGE && was_enabled && list->items.count &&
	    list->items.at[list->items.count - 1].kind == ITEM_SYNC) {
		decoder->dated = min_u64(decoder->dated, --list->items.count);
		was_enabled = false;
	}
	decoder->enabled = packet->kind != PTWHO_PACKET_TIP_PGD;
	if (!decoder->enabled)
		return was_enabled ? add_item(decoder, ITEM_PGD, packet->ip.address) : 0;
	return add_item(decoder, was_enabled ? ITEM_TIP : ITEM_PGE, packet->ip.address);
}

CALLBACK(on_fup)
{
	struct branch_decoder *decoder = user;

	if (decoder->in_psb)
		decoder->psb_address = packet->ip.address;
	else if (decoder->skip_fup)
		decoder->skip_fup = false;
	else if (decoder->enabled)
		return add_item(decoder, ITEM_FUP, packet->ip.address);
	return 0;
}

CALLBACK(on_mode)
{
	struct branch_decoder *decoder = user;

	if (packet->mode.leaf == PTWHO_MODE_EXEC)
		decoder->mode = packet->bytes[1] & (MODE_64 | MODE_32);
	else if (packet->mode.aborted)
		decoder->flags |= ITEM_ABORTED;
	else if (!decoder->in_psb)
		decoder->skip_fup = decoder->enabled;
	return 0;
}

/*
 * Whether a CFE of @type transfers control. If so, its FUP is also the FUP of that transfer (SDM,
 * "Event Tracing").
 */
static bool cfe_is_interruption(uint8_t type)
{
	enum {
		INTR = 1,
		SMI = 3,
		INIT = 6,
		VMEXIT = 8,
		VMEXIT_INTR,
		SHUTDOWN,
		UINTR = 12
	};

	return type == INTR || type == SMI || type == INIT || type == VMEXIT ||
	       type == VMEXIT_INTR || type == SHUTDOWN || type == UINTR;
}

CALLBACK(on_packet_with_fup)
{
	struct branch_decoder *decoder = user;

	if (packet->kind == PTWHO_PACKET_PTW)
		decoder->skip_fup |= packet->ptw.fup;
	else if (packet->kind == PTWHO_PACKET_CFE)
		decoder->skip_fup |= packet->cfe.fup && !cfe_is_interruption(packet->cfe.type);
	else if (packet->kind == PTWHO_PACKET_TRIG)
		decoder->skip_fup |= packet->trig.fup;
	else
		decoder->skip_fup |= packet->fup;
	return 0;
}

CALLBACK(on_context)
{
	struct branch_decoder *decoder = user;

	if (packet->kind == PTWHO_PACKET_PIP)
		decoder->flags =
			(decoder->flags & ~ITEM_GUEST) | (packet->pip.non_root ? ITEM_GUEST : 0);
	if (decoder->in_psb)
		return 0;
	decoder->resumes = packet->kind == PTWHO_PACKET_TSC;
	if (decoder->resumes)
		decoder->flags |= ITEM_WOKE;
	date_until_offset(decoder, context->offset);
	decoder->resumes = false;
	return 0;
}

/* Ties the MTCs to the last anchor. A TMA that was sent in a guest may be corrupt (SKZ84). */
static void align_mtcs(struct branch_decoder *decoder)
{
	if (decoder->has_tma && !(decoder->flags & ITEM_GUEST)) {
		mtc_align(&decoder->mtc, 0, decoder->tma);
		decoder->mtc_origin = decoder->time;
	}
	decoder->has_tma = false;
}

CALLBACK(on_tma)
{
	struct branch_decoder *decoder = user;

	decoder->tma = packet->tma.ctc | (uint64_t)packet->tma.fast_counter << 16;
	decoder->has_tma = true;
	if (!decoder->in_psb)
		align_mtcs(decoder);
	return 0;
}

CALLBACK(on_mtc)
{
	struct branch_decoder *decoder = user;
	struct mtc *mtc = &decoder->mtc;
	double since;
	uint64_t time;

	if (mtc->state == MTC_UNKNOWN) {
		mtc_align(mtc, 0, (uint16_t)(packet->mtc << mtc->period_shift));
		decoder->mtc_origin = decoder->time;
	}
	if (mtc->state == MTC_ALIGNED)
		mtc_take_first(mtc, packet->mtc);
	else
		mtc_count(mtc, (uint8_t)(packet->mtc - decoder->last_mtc));
	decoder->last_mtc = packet->mtc;
	if (decoder->in_psb || decoder->next > decoder->last)
		return 0;

	/* What comes before the next anchor must stay before it, since that may be a new CR3. */
	since = (double)(int64_t)mtc_tsc(mtc) * decoder->tick_time;
	time = decoder->next->time - (decoder->next->time > decoder->time);
	if (since < (double)(time - decoder->mtc_origin))
		time = decoder->mtc_origin + (since > 0 ? (uint64_t)since : 0);
	if (time > decoder->time)
		date_items(decoder, &(struct time_anchor){ .time = time });
	return 0;
}

CALLBACK(on_cbr)
{
	struct branch_decoder *decoder = user;

	if (packet->cbr) {
		decoder->units_per_cycle = (UNITS_PER_BUS_CYCLE + packet->cbr / 2) / packet->cbr;
		decoder->has_cbr = true;
	}
	return 0;
}

CALLBACK(on_psb)
{
	struct branch_decoder *decoder = user;

	decoder->in_psb = true;
	decoder->psb_offset = context->offset;
	decoder->psb_address = 0;
	return 0;
}

CALLBACK(on_psbend)
{
	struct branch_decoder *decoder = user;
	int err = 0;

	if (!decoder->in_psb)
		return 0;
	decoder->in_psb = false;
	date_until_offset(decoder, decoder->psb_offset);
	align_mtcs(decoder);
	/* A CYC in the list's first PSB+ counts cycles from before the list. */
	if (decoder->psb_offset == decoder->next[-1].offset)
		decoder->cycles = 0;
	if (decoder->next > decoder->last && decoder->last->is_psb) {
		decoder->list->whole = true;
		decoder->flags |= ITEM_CUT;
		if (decoder->enabled && decoder->psb_address) {
			err = add_item(decoder, ITEM_FUP, decoder->psb_address);
			if (!err)
				err = add_item(decoder, ITEM_PGD, 0);
		}
		return err ?: STOP;
	}
	if (decoder->psb_address) {
		err = add_item(decoder, ITEM_SYNC, decoder->psb_address);
	} else if (decoder->enabled) {
		err = add_item(decoder, ITEM_PGD, 0);
	}
	decoder->enabled = decoder->psb_address;
	return err;
}

CALLBACK(on_loss)
{
	return STOP;
}

/* The first byte of a TIP with each of the usual forms of its IP. */
#define TIP_OPCODE(form) (0x0d | (form) << 5)

/* An item's value for each short TNT packet. The packet's bit 0 makes room for our stop bit. */
#define TNT(byte)    ((byte) < 4 ? 0 : (uint64_t)((byte) | 1) << (__builtin_clzll((byte) | 2) + 1))
#define TNT_4(from)  TNT(from), TNT((from) + 2), TNT((from) + 4), TNT((from) + 6)
#define TNT_16(from) TNT_4(from), TNT_4((from) + 8), TNT_4((from) + 16), TNT_4((from) + 24)
#define TNT_64(from) TNT_16(from), TNT_16((from) + 32), TNT_16((from) + 64), TNT_16((from) + 96)
static const uint64_t short_tnts[128] = { TNT_64(0), TNT_64(128) };

/* Does what the callbacks do, for the packets that are nearly all of a branch trace. */
static size_t read_bulk(void *user, const uint8_t *bytes, size_t size, uint64_t *last_ip)
{
	struct branch_decoder *decoder = user;
	struct branch_list *list = decoder->list;
	const uint8_t *at = bytes, *end = bytes + min_u64(size, BULK_BYTES);
	uint64_t cycles = decoder->cycles, units = decoder->units_per_cycle, ip = *last_ip;
	uint32_t tnt = item_tag(ITEM_TNT, decoder->flags, decoder->mode);
	uint32_t tip = item_tag(ITEM_TIP, decoder->flags, decoder->mode);
	struct item *item;

	if (!decoder->enabled || decoder->flags & ~ITEM_GUEST ||
	    array_reserve(&list->items.at, &list->items.capacity, list->items.count + BULK_BYTES))
		return 0;
	item = list->items.at + list->items.count;
	while (at < end) {
		uint64_t opcode = *at;

		if ((opcode & 3) == 3) {
			if (!(opcode & 4)) {
				cycles += (opcode >> 3) * units;
				at++;
			} else if (likely(!(at[1] & 1) && !may_be_cut(at, 2) &&
					  load_le16(at + 1) != OVF_OPCODE)) {
				cycles += (opcode >> 3 | at[1] << 4) * units;
				at += 2;
			} else {
				break;
			}
			opcode = *at;
		}
		if (!(opcode & 1) && likely(opcode > OPCODE_EXTENDED)) {
			item->value = short_tnts[opcode >> 1];
			item->tag = tnt;
			item++->time = cycles;
			at++;
			continue;
		}
		if (opcode == TIP_OPCODE(PTWHO_IP_UPDATE_32) && !may_be_cut(at, 5)) {
			ip = (ip >> 32 << 32) | load_le32(at + 1);
			at += 5;
		} else if (opcode == TIP_OPCODE(PTWHO_IP_UPDATE_16) && !may_be_cut(at, 3)) {
			ip = (ip >> 16 << 16) | load_le16(at + 1);
			at += 3;
		} else if (opcode == TIP_OPCODE(PTWHO_IP_SIGNED_48) && !may_be_cut(at, 7)) {
			ip = (int64_t)(load_le64(at + 1) << 16) >> 16;
			at += 7;
		} else if (!opcode ||
			   (opcode == OPCODE_MTC && !decoder->mtc_period && !may_be_cut(at, 2))) {
			at += opcode ? 2 : 1;
			continue;
		} else {
			break;
		}
		item->value = ip;
		item->tag = tip;
		item++->time = cycles;
	}
	list->items.count = item - list->items.at;
	decoder->cycles = cycles;
	*last_ip = ip;
	return at - bytes;
}

static double tick_time(const struct trace_index *trace_index)
{
	const struct ptwho_host *host = analysis_host(trace_index->analysis);

	if (!(host->flags & PTWHO_HOST_HAS_CLOCK))
		return 1;
	return host->tsc_khz ? 1e6 / host->tsc_khz : 0;
}

static void make_up_for_cycles(struct branch_decoder *decoder, const struct cpu_trace *cpu_trace)
{
	const struct ptwho_cpu *setup = &cpu_trace->setup;
	struct mtc *mtc = &decoder->mtc;

	if ((setup->rtit_ctl & (RTIT_USER | RTIT_OS)) == RTIT_USER)
		decoder->user_only = cpu_trace;
	mtc_configure(mtc, setup);
	if (mtc->crystal_ticks)
		decoder->mtc_period = (uint64_t)(decoder->tick_time * (1 << mtc->period_shift) *
							 mtc->tsc_ticks / mtc->crystal_ticks +
						 0.5);
}

static int decode(struct branch_decoder *decoder, size_t size, uint64_t offset, uint32_t signature)
{
	const struct ptwho_packet_handler handler = {
		sizeof(handler),
		decoder,
		.tnt8 = on_tnt,
		.tnt64 = on_tnt,
		.tip = on_tip,
		.tip_pge = on_tip,
		.tip_pgd = on_tip,
		.fup = on_fup,
		.mode = on_mode,
		.pip = on_context,
		.vmcs = on_context,
		.tsc = on_context,
		.tma = decoder->mtc_period ? on_tma : NULL,
		.mtc = decoder->mtc_period ? on_mtc : NULL,
		.cyc = on_cyc,
		.cbr = on_cbr,
		.psb = on_psb,
		.psbend = on_psbend,
		.ovf = on_loss,
		.stop = on_loss,
		.ptw = on_packet_with_fup,
		.exstop = on_packet_with_fup,
		.cfe = on_packet_with_fup,
		.bep = on_packet_with_fup,
		.trig = on_packet_with_fup,
	};
	const struct ptwho_decode_options options = { sizeof(options), offset,
						      PTWHO_DECODE_NO_SEEK | PTWHO_DECODE_NO_RESYNC,
						      signature };
	struct ptwho_decode_status status = { sizeof(status) };

	(void)decode_in_bulk(decoder->list->raw, size, &handler, read_bulk, &options, &status);

	/* If a loss ended the list, its time anchor gives the last items their times. */
	if (!decoder->list->whole && decoder->next <= decoder->last) {
		date_items(decoder, decoder->next);
		decoder->next += !decoder->next->is_psb;
	}
	return status.handler_error < 0 ? status.handler_error : 0;
}

int branch_list_decode(struct branch_list *list, const struct trace_index *trace_index,
		       const struct cpu_trace *cpu_trace, size_t first, size_t last)
{
	const struct time_anchor *anchors = cpu_trace->time_anchors.at;
	size_t size = min_u64(anchors[last].offset - anchors[first].offset + PSB_PLUS_BYTES,
			      MAX_LIST_BYTES);
	struct branch_decoder decoder = {
		.list = list,
		.next = &anchors[first + 1],
		.last = &anchors[last],
		.time = anchors[first].time,
		.units_per_cycle = UNITS_PER_BUS_CYCLE / ASSUMED_RATIO,
		.tick_time = tick_time(trace_index),
		.mode = MODE_64,
	};
	long count;
	int err;

	if (!(cpu_trace->setup.rtit_ctl & RTIT_CYC_EN))
		make_up_for_cycles(&decoder, cpu_trace);
	list->items.count = 0;
	list->whole = false;
	if (array_reserve(&list->raw, &list->raw_capacity, size) ||
	    array_reserve(&list->items.at, &list->items.capacity, 1))
		return -ENOMEM;
	count = trace_index_read(trace_index, cpu_trace, anchors[first].offset, list->raw, size);
	if (count < 0)
		return (int)count;

	err = decode(&decoder, count, anchors[first].offset, cpu_trace->setup.signature);
	if (!err)
		err = add_item(&decoder, ITEM_END, 0);
	date_items(&decoder, &(struct time_anchor){ .time = decoder.time });
	list->reached = min_u64(decoder.next - anchors, last);
	return err;
}

void branch_list_done(struct branch_list *list)
{
	free(list->items.at);
	free(list->raw);
}
