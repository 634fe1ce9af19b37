// SPDX-License-Identifier: MIT
#include "flow/branch_list.h"

#include <stdlib.h>

#include <ptwho/packet.h>

#include "clock/timestamps.h"
#include "flow/opcode.h"
#include "packet/frame.h"
#include "util/util.h"

/* More than any PSB+ takes. */
#define PSB_PLUS_BYTES 512

/* A stream that goes on for longer without a PSB is decoded only this far. */
#define MAX_LIST_BYTES (128u << 20)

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

	uint64_t psb_offset, psb_address;
	uint8_t flags, mode;
	bool in_psb, enabled, has_cbr;
	bool skip_fup; /* the next FUP belongs to a packet that is no branch, such as a PTW */
};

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
	uint64_t length = anchor->time - decoder->time;
	double pace = (double)length / (double)(decoder->cycles ?: count + 1);
	double unit_time = decoder->tick_time * anchor->bus_cycle_ticks / UNITS_PER_BUS_CYCLE;

	if (decoder->cycles && decoder->has_cbr && unit_time && unit_time < pace)
		pace = unit_time;
	for (size_t i = 0; i < count; i++) {
		double passed = pace * (double)(decoder->cycles ? items[i].time : i + 1) + 0.5;

		items[i].time =
			decoder->time + (passed < (double)length ? (uint64_t)passed : length);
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
		list_append(&decoder->list->items, (struct item){ decoder->cycles, value, kind,
								  decoder->flags, decoder->mode });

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

	decoder->cycles += packet->cyc * decoder->units_per_cycle;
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
	if (packet->kind == PTWHO_PACKET_TSC)
		decoder->flags |= ITEM_WOKE;
	date_until_offset(decoder, context->offset);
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

static double tick_time(const struct trace_index *trace_index)
{
	const struct ptwho_host *host = analysis_host(trace_index->analysis);

	if (!(host->flags & PTWHO_HOST_HAS_CLOCK))
		return 1;
	return host->tsc_khz ? 1e6 / host->tsc_khz : 0;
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

	(void)ptwho_decode(decoder->list->raw, size, &handler, &options, &status);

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
