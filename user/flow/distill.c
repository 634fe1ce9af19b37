// SPDX-License-Identifier: MIT
#include "flow/distill.h"

#include <stdlib.h>

#include <ptwho/packet.h>

#include "packet/frame.h"
#include "flow/opcode.h"
#include "util/util.h"

/* More than any PSB+ takes. */
#define PSB_PLUS_BYTES 512

/* A stream that goes on for longer without a PSB is decoded only this far. */
#define MOST_RUN_BYTES (128u << 20)

/*
 * Cycles that account for less of a stretch than this leave a pause, which comes at its end.
 * Before a wake there is one in any case.
 */
#define PAUSE_SHARE 0.98

/* What a callback returns to end the run. */
#define STOP 1

struct still {
	struct distillate *run;
	const struct waypoint *next, *last;
	uint64_t time; /* of the waypoint before .next */
	uint64_t cycles;
	size_t dated;	       /* the other items have their cycles since then for a time */
	double bus_cycle_time; /* of a core cycle at a ratio of 1, or 0 if it is not known */
	double cycle_time;

	uint64_t psb_offset, psb_address;
	uint8_t flags, mode;
	bool in_psb, enabled;
	bool spare_fup; /* the next FUP only says where something happened that is no branch */
};

/* Dates the items up to a waypoint: by their cycles, or else evenly. */
static void reach(struct still *still, uint64_t time)
{
	struct item *items = still->run->items.at + still->dated;
	size_t count = still->run->items.count - still->dated;
	uint64_t length = time - still->time;
	double pace = (double)length / (double)(still->cycles ?: count + 1);

	if (still->cycles && still->cycle_time &&
	    still->cycle_time < pace * (still->flags & ITEM_WOKE ? 1 : PAUSE_SHARE))
		pace = still->cycle_time;
	for (size_t i = 0; i < count; i++) {
		double passed = pace * (double)(still->cycles ? items[i].time : i + 1) + 0.5;

		items[i].time = still->time + (passed < (double)length ? (uint64_t)passed : length);
	}
	still->dated += count;
	still->time = time;
	still->cycles = 0;
}

static void reach_offset(struct still *still, uint64_t offset)
{
	for (; still->next <= still->last && still->next->offset <= offset; still->next++)
		reach(still, still->next->time);
}

static inline int add_item(struct still *still, enum item_kind kind, uint64_t value)
{
	int err = list_append(&still->run->items, (struct item){ still->cycles, value, kind,
								 still->flags, still->mode });

	if (unlikely(still->flags & ~ITEM_GUEST) && kind != ITEM_SYNC)
		still->flags &= ITEM_GUEST;
	return err;
}

#define CALLBACK(name)                                                          \
	static int name(void *user, const struct ptwho_packet_context *context, \
			const struct ptwho_packet *packet)

CALLBACK(on_tnt)
{
	struct still *still = user;

	return still->enabled && packet->tnt.count ?
		       add_item(still, ITEM_TNT,
				(packet->tnt.bits << 1 | 1) << (63 - packet->tnt.count)) :
		       0;
}

CALLBACK(on_cyc)
{
	((struct still *)user)->cycles += packet->cyc;
	return 0;
}

/* A PSB+ may claim that tracing is on just before it is turned on (erratum BDM70). */
CALLBACK(on_tip)
{
	struct still *still = user;
	bool was_enabled = still->enabled;
	struct distillate *run = still->run;

	if (packet->kind == PTWHO_PACKET_TIP_PGE && was_enabled && run->items.count &&
	    run->items.at[run->items.count - 1].kind == ITEM_SYNC) {
		still->dated = min_u64(still->dated, --run->items.count);
		was_enabled = false;
	}
	still->enabled = packet->kind != PTWHO_PACKET_TIP_PGD;
	if (!still->enabled)
		return was_enabled ? add_item(still, ITEM_PGD, packet->ip.address) : 0;
	return add_item(still, was_enabled ? ITEM_TIP : ITEM_PGE, packet->ip.address);
}

CALLBACK(on_fup)
{
	struct still *still = user;

	if (still->in_psb)
		still->psb_address = packet->ip.address;
	else if (still->spare_fup)
		still->spare_fup = false;
	else if (still->enabled)
		return add_item(still, ITEM_FUP, packet->ip.address);
	return 0;
}

CALLBACK(on_mode)
{
	struct still *still = user;

	if (packet->mode.leaf == PTWHO_MODE_EXEC)
		still->mode = packet->bytes[1] & (MODE_64 | MODE_32);
	else if (packet->mode.aborted)
		still->flags |= ITEM_ABORTED;
	else if (!still->in_psb)
		still->spare_fup = still->enabled;
	return 0;
}

/* The FUP of an event that is a branch is that of the branch too (SDM, "Event Tracing"). */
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
	struct still *still = user;

	if (packet->kind == PTWHO_PACKET_PTW)
		still->spare_fup |= packet->ptw.fup;
	else if (packet->kind == PTWHO_PACKET_CFE)
		still->spare_fup |= packet->cfe.fup && !cfe_is_interruption(packet->cfe.type);
	else if (packet->kind == PTWHO_PACKET_TRIG)
		still->spare_fup |= packet->trig.fup;
	else
		still->spare_fup |= packet->fup;
	return 0;
}

CALLBACK(on_context)
{
	struct still *still = user;

	if (packet->kind == PTWHO_PACKET_PIP)
		still->flags =
			(still->flags & ~ITEM_GUEST) | (packet->pip.non_root ? ITEM_GUEST : 0);
	if (still->in_psb)
		return 0;
	if (packet->kind == PTWHO_PACKET_TSC)
		still->flags |= ITEM_WOKE;
	reach_offset(still, context->offset);
	return 0;
}

CALLBACK(on_cbr)
{
	struct still *still = user;

	if (packet->cbr)
		still->cycle_time = still->bus_cycle_time / packet->cbr;
	return 0;
}

CALLBACK(on_psb)
{
	struct still *still = user;

	still->in_psb = true;
	still->psb_offset = context->offset;
	still->psb_address = 0;
	return 0;
}

CALLBACK(on_psbend)
{
	struct still *still = user;
	int err = 0;

	if (!still->in_psb)
		return 0;
	still->in_psb = false;
	reach_offset(still, still->psb_offset);
	if (still->next > still->last && still->last->is_psb) {
		still->run->whole = true;
		still->flags |= ITEM_CUT;
		if (still->enabled && still->psb_address)
			err = add_item(still, ITEM_FUP, still->psb_address) ?:
				      add_item(still, ITEM_PGD, 0);
		return err ?: STOP;
	}
	if (still->psb_address) {
		err = add_item(still, ITEM_SYNC, still->psb_address);
	} else if (still->enabled) {
		err = add_item(still, ITEM_PGD, 0);
	}
	still->enabled = still->psb_address;
	return err;
}

CALLBACK(on_loss)
{
	return STOP;
}

static double bus_cycle_time(const struct itinerary *itinerary, const struct lane *lane)
{
	const struct ptwho_host *host = analysis_host(itinerary->analysis);

	if (!(host->flags & PTWHO_HOST_HAS_CLOCK))
		return lane->setup.nonturbo_ratio;
	return host->tsc_khz ? 1e6 * lane->setup.nonturbo_ratio / host->tsc_khz : 0;
}

static int decode(struct still *still, size_t size, uint64_t offset, uint32_t signature)
{
	const struct ptwho_packet_handler handler = {
		sizeof(handler),
		still,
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

	(void)ptwho_decode(still->run->raw, size, &handler, &options, &status);

	/* The loss that ends a run has a waypoint, which dates the last items. */
	if (!still->run->whole && still->next <= still->last) {
		reach(still, still->next->time);
		still->next += !still->next->is_psb;
	}
	return status.handler_error < 0 ? status.handler_error : 0;
}

int distill(struct distillate *run, const struct itinerary *itinerary, const struct lane *lane,
	    size_t first, size_t last)
{
	const struct waypoint *points = lane->waypoints.at;
	size_t size = min_u64(points[last].offset - points[first].offset + PSB_PLUS_BYTES,
			      MOST_RUN_BYTES);
	struct still still = {
		.run = run,
		.next = &points[first + 1],
		.last = &points[last],
		.time = points[first].time,
		.bus_cycle_time = bus_cycle_time(itinerary, lane),
		.mode = MODE_64,
	};
	long count;
	int err;

	run->items.count = 0;
	run->whole = false;
	if (array_reserve(&run->raw, &run->raw_capacity, size) ||
	    array_reserve(&run->items.at, &run->items.capacity, 1))
		return -ENOMEM;
	count = itinerary_read(itinerary, lane, points[first].offset, run->raw, size);
	if (count < 0)
		return (int)count;

	err = decode(&still, count, points[first].offset, lane->setup.signature) ?:
		      add_item(&still, ITEM_END, 0);
	reach(&still, still.time);
	run->reached = min_u64(still.next - points, last);
	return err;
}

void distillate_done(struct distillate *run)
{
	free(run->items.at);
	free(run->raw);
}
