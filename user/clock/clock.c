// SPDX-License-Identifier: MIT
#include "clock/clock.h"
#include "clock/guest_tsc.h"
#include "record/rtit.h"
#include "util/util.h"

/* Bounds memory where anchors are rare: past this many steps, they are dated by the rates. */
#define MOST_UNDATED (1u << 18)

/* A TSC that leaps further, over an hour, is taken for damage or for another recording. */
#define LONGEST_SILENCE (1ll << 44)

/* While NR is not known, a TSC must come this soon after the last to count as the host's. */
#define NEAR_TICKS (1ll << 32)

/* Twice the longest in the recorded traces, padding included. */
#define MAX_PSB_PLUS_BYTES 256

static inline struct step *add_step(struct clock *clock, enum step_kind kind, uint64_t offset,
				    uint64_t value)
{
	struct step_queue *queue = clock->dating.queue;
	struct step *step = &queue->steps[queue->count++];

	*step = (struct step){ clock->at.cycles, offset, value, clock->at.mtcs, kind };
	clock->step_cycles = clock->at.cycles;
	return step;
}

/* Dates the steps just added, which stand exactly where the last anchor does. */
static void date_at_anchor(struct clock *clock)
{
	struct dating *dating = &clock->dating;
	struct step_queue *queue = dating->queue;

	for (; queue->dated < queue->count; queue->dated++) {
		queue->steps[queue->dated].time = dating->latest;
		queue->steps[queue->dated].flags |= dating->shift ? STEP_ESTIMATED : 0;
	}
}

static void begin(struct clock *clock, uint64_t offset)
{
	if (!clock->begun)
		add_step(clock, STEP_BEGIN, offset, 0);
	clock->begun = true;
}

static void forget_context(struct clock *clock, enum ptwho_gap_cause cause)
{
	clock->root = NOT_STATED;
	clock->vmcs = NOT_STATED;
	clock->loss = cause;
}

void clock_lose(struct clock *clock, enum ptwho_gap_cause cause)
{
	/* A loss within the very first PSB+ counts like any other. */
	if (clock->psb.open)
		begin(clock, clock->psb.offset);
	clock->psb.open = false;
	if (!clock->begun)
		return;
	if (clock->root != NOT_STATED || clock->vmcs != NOT_STATED || clock->loss != cause)
		add_step(clock, STEP_LOSS, clock->at.offset, cause);
	forget_context(clock, cause);
	dating_lose(&clock->dating, &clock->at);
	clock->crystal.state = CRYSTAL_UNKNOWN;
	clock->last_mtc = -1;
}

/* The same for a loss that began at an earlier cycle position, with no step since. */
static void lose_since(struct clock *clock, uint64_t cycles, enum ptwho_gap_cause cause)
{
	uint64_t now = clock->at.cycles;

	clock->at.cycles = cycles;
	clock_lose(clock, cause);
	clock->at.cycles = now;
}

/*
 * Until the host's TSC is seen, two of one vCPU are all there is to learn the cycle rate from. Its
 * offset cancels out. Were it scaled, the host's would outvote it later.
 */
static void calibrate_by_guest(struct clock *clock, const struct anchor *stamp, uint64_t vmcs)
{
	if (vmcs == clock->guest_stamp_vmcs && !clock->dating.holed)
		dating_calibrate(&clock->dating, &clock->guest_stamp, stamp);
	clock->guest_stamp = *stamp;
	clock->guest_stamp_vmcs = vmcs;
}

static void take_guest_tsc(struct clock *clock, const struct anchor *stamp, uint64_t vmcs)
{
	const struct guest_tsc *guest = map_find(clock->guest_tscs, &vmcs);
	struct step *step;

	if (!clock->host_tsc && vmcs != NOT_STATED)
		calibrate_by_guest(clock, stamp, vmcs);
	if (!guest || !clock->dating.anchored)
		return;
	step = add_step(clock, STEP_GUEST_TSC, stamp->at.offset,
			guest_tsc_to_host(guest, stamp->tsc, clock->host_tsc));
	step->time = stamp->at.cycles;
	step->mtcs = stamp->at.mtcs;
	step->detail = stamp->kind;
	clock->dating.guest_notes++;
}

/*
 * A raw stream has no record of when tracing was off, and the PSB+ that starts it again looks like
 * any other. Only the time that no cycles account for gives it away.
 */
static void find_break(struct clock *clock, struct anchor *stamp)
{
	if (clock->supervised || !dating_finds_break(&clock->dating, stamp))
		return;
	clock->at.offset = stamp->at.offset;
	lose_since(clock, clock->psb.cycles, PTWHO_GAP_UNTRACED);
	stamp->kind = ANCHOR_WAKE;
}

/* Returns true if the packet became an anchor. */
static bool take_tsc(struct clock *clock, struct anchor stamp, uint64_t root, uint64_t vmcs)
{
	int64_t ahead = tsc_distance(stamp.tsc, clock->host_tsc);
	struct dating *dating = &clock->dating;

	clock->paused = false;
	if (root != NOT_STATED && root & ROOT_GUEST) {
		take_guest_tsc(clock, &stamp, vmcs);
		return false;
	}
	if (root == NOT_STATED && clock->seen_vmcs && (ahead < 0 || ahead > NEAR_TICKS))
		return false;

	if (dating->anchored)
		stamp.tsc = clock->host_tsc + ahead;
	if (!dating->anchored || (ahead >= 0 && ahead < LONGEST_SILENCE)) {
		if (clock->psb.open)
			find_break(clock, &stamp);
		dating_anchor(dating, &stamp);
	} else if (clock->supervised) {
		return false;
	} else {
		clock->at.offset = stamp.at.offset;
		clock_lose(clock, PTWHO_GAP_TIME_JUMP);
		dating_jump(dating, &stamp);
	}
	clock->host_tsc = stamp.tsc;
	/* The clocks may have stopped, so MTCs say nothing until a TMA ties them to this. */
	clock->crystal.state = CRYSTAL_UNKNOWN;
	return true;
}

static void restate(struct clock *clock, enum step_kind kind, uint64_t *known, uint64_t value)
{
	/* If it differs, it changed unseen at some time before. */
	uint8_t flags = STEP_RESTATED | (*known == NOT_STATED ? 0 : STEP_ESTIMATED);

	if (value != NOT_STATED && value != *known) {
		add_step(clock, kind, clock->psb.offset, value)->flags = flags;
		*known = value;
	}
}

static void end_psb(struct clock *clock)
{
	struct psb_state *psb = &clock->psb;
	bool anchored = false;

	if (psb->stamp.tsc != NOT_STATED)
		anchored = take_tsc(clock, psb->stamp, psb->root, psb->vmcs);
	psb->open = false;
	/* A TMA sent in a guest may be corrupt (SKZ84), and the crystal runs on without it. */
	if (anchored && psb->tma != NOT_STATED)
		crystal_align(&clock->crystal, clock->host_tsc, psb->tma);

	begin(clock, psb->offset);
	add_step(clock, STEP_PSB, psb->offset, 0);
	if (psb->root == NOT_STATED && clock->root == NOT_STATED &&
	    clock->loss != PTWHO_GAP_UNSTATED) {
		add_step(clock, STEP_LOSS, psb->offset, PTWHO_GAP_UNSTATED);
		clock->loss = PTWHO_GAP_UNSTATED;
	}
	restate(clock, STEP_VMCS, &clock->vmcs, psb->vmcs);
	restate(clock, STEP_ROOT, &clock->root, psb->root);
	if (anchored)
		date_at_anchor(clock);
}

static void begin_psb(struct clock *clock, uint64_t offset)
{
	clock->psb = (struct psb_state){
		.open = true,
		.offset = offset,
		.cycles = clock->at.cycles,
		.tma = NOT_STATED,
		.root = NOT_STATED,
		.vmcs = NOT_STATED,
		.stamp.tsc = NOT_STATED,
	};
}

static void take_tsc_mark(struct clock *clock, const struct mark *mark)
{
	struct anchor stamp = { clock->at, mark->value, ANCHOR_WAKE };

	/* Outside a PSB+, a TSC packet says that the clocks had stopped. */
	if (!clock->psb.open) {
		clock->tma_expected = take_tsc(clock, stamp, clock->root, clock->vmcs);
		if (clock->tma_expected && clock->begun) {
			add_step(clock, STEP_WAKE, mark->offset, 0);
			date_at_anchor(clock);
		}
		return;
	}
	/* So does a PSB+ after a pause, or one that no CYC leads up to: tracing was off. */
	if (!clock->paused && (clock->at.cycles != clock->step_cycles ||
			       clock->at.cycles == clock->dating.last.at.cycles))
		stamp.kind = ANCHOR_COUNTED;
	stamp.at.offset = clock->psb.offset;
	clock->psb.stamp = stamp;
}

/* The last MTC, which came @cycles_since cycles before the clock's position, is an anchor. */
static void anchor_on_mtc(struct clock *clock, uint64_t cycles_since)
{
	struct anchor anchor = { clock->at, crystal_tsc(&clock->crystal), ANCHOR_COUNTED };

	/* Inside a PSB+, its TSC is still to be read, and is the better anchor. */
	if (clock->psb.open && clock->psb.stamp.tsc != NOT_STATED)
		return;
	anchor.at.cycles -= cycles_since * clock->dating.units_per_cycle;
	if (anchor.tsc >= clock->dating.last.tsc)
		dating_anchor(&clock->dating, &anchor);
}

static void count_mtcs(struct clock *clock, uint32_t periods, uint64_t cycles_since)
{
	clock->at.mtcs += periods;
	if (clock->last_mtc >= 0)
		clock->last_mtc = (uint8_t)(clock->last_mtc + periods);
	if (clock->crystal.state == CRYSTAL_COUNTING) {
		crystal_count(&clock->crystal, periods);
		anchor_on_mtc(clock, cycles_since);
	}
}

static void take_mtc(struct clock *clock, uint8_t payload)
{
	if (clock->last_mtc >= 0)
		count_mtcs(clock, (uint8_t)(payload - clock->last_mtc), 0);
	clock->last_mtc = payload;
	if (clock->crystal.state == CRYSTAL_ALIGNED) {
		crystal_first_mtc(&clock->crystal, payload);
		anchor_on_mtc(clock, 0);
	}
}

static void take_cbr(struct clock *clock, const struct mark *mark)
{
	if (!mark->value || mark->value == clock->cbr)
		return;
	clock->cbr = mark->value;
	clock->dating.units_per_cycle = (UNITS_PER_BUS_CYCLE + clock->cbr / 2) / clock->cbr;
	clock->dating.cycle_rate.nominal = (double)clock->nonturbo_ratio / UNITS_PER_BUS_CYCLE;
	add_step(clock, STEP_PACKET, mark->offset, mark->value)->detail = MARK_CBR;
}

static void take_packet(struct clock *clock, const struct mark *mark)
{
	struct step *step = add_step(clock, STEP_PACKET, mark->offset, mark->value);

	step->detail = mark->kind;
	step->size = mark->detail;
}

static void take_vmcs(struct clock *clock, const struct mark *mark)
{
	clock->seen_vmcs |= mark->value != 0;
	if (clock->psb.open) {
		clock->psb.vmcs = mark->value;
	} else if (mark->value != clock->vmcs) {
		clock->vmcs = mark->value;
		add_step(clock, STEP_VMCS, mark->offset, mark->value);
	}
}

static void take_pip(struct clock *clock, const struct mark *mark)
{
	if (clock->psb.open) {
		clock->psb.root = mark->value;
	} else if (mark->value != clock->root) {
		clock->root = mark->value;
		add_step(clock, STEP_ROOT, mark->offset, mark->value);
	}
}

/*
 * OVF is sent when the overflow ends, and the CYC before it spans the loss (SDM 36.3.8.2). So the
 * context is known only up to the packet before that CYC.
 */
static void take_overflow(struct clock *clock, const struct mark *mark)
{
	uint64_t since_mtc = mark->cycles - mark->mtc_cycles;

	lose_since(clock,
		   clock->at.cycles -
			   min_u64(mark->value, since_mtc) * clock->dating.units_per_cycle,
		   PTWHO_GAP_OVERFLOW);
}

/* Whether @mark cannot be part of the open PSB+. OVF ends one by rule, the others after damage. */
static bool ends_psb(const struct psb_state *psb, const struct mark *mark)
{
	if (mark->offset - psb->offset > MAX_PSB_PLUS_BYTES)
		return true;
	switch (mark->kind) {
	case MARK_PIP:
		return psb->root != NOT_STATED;
	case MARK_VMCS:
		return psb->vmcs != NOT_STATED;
	case MARK_TSC:
		return psb->stamp.tsc != NOT_STATED;
	case MARK_PSB:
	case MARK_OVF:
	case MARK_STOP:
		return true;
	default:
		return false;
	}
}

static void take_mark(struct clock *clock, const struct mark *mark)
{
	bool tma_expected = clock->tma_expected;

	clock->tma_expected = false;
	switch (mark->kind) {
	case MARK_PSB:
		begin_psb(clock, mark->offset);
		break;
	case MARK_PSBEND:
		if (clock->psb.open)
			end_psb(clock);
		break;
	case MARK_PIP:
		take_pip(clock, mark);
		break;
	case MARK_VMCS:
		take_vmcs(clock, mark);
		break;
	case MARK_TSC:
		take_tsc_mark(clock, mark);
		break;
	case MARK_TMA:
		clock->corrupt_tmas += mark->detail;
		if (clock->psb.open)
			clock->psb.tma = mark->value;
		else if (tma_expected)
			crystal_align(&clock->crystal, clock->host_tsc, mark->value);
		break;
	case MARK_MTC:
		take_mtc(clock, mark->value);
		break;
	case MARK_CBR:
		take_cbr(clock, mark);
		break;
	case MARK_OVF:
		take_overflow(clock, mark);
		break;
	case MARK_STOP:
		clock_lose(clock, PTWHO_GAP_DISABLED);
		break;
	case MARK_ERROR:
		clock_lose(clock, PTWHO_GAP_UNDECODABLE);
		break;
	default:
		take_packet(clock, mark);
	}
}

static inline void advance(struct clock *clock, const struct mark *mark, uint64_t offset)
{
	clock->at.cycles += mark->cycles * clock->dating.units_per_cycle;
	clock->at.offset = offset;
	if (mark->mtcs)
		count_mtcs(clock, mark->mtcs, mark->cycles - mark->mtc_cycles);
}

/* Takes PIPs as far as they go, with the state in registers. Returns the mark after them. */
static const struct mark *take_pips(struct clock *clock, const struct mark *mark,
				    const struct mark *end)
{
	struct step_queue *queue = clock->dating.queue;
	uint64_t cycles = clock->at.cycles, root = clock->root,
		 units = clock->dating.units_per_cycle;
	struct step *step = &queue->steps[queue->count];
	uint32_t mtcs = clock->at.mtcs;

	do {
		cycles += mark->cycles * units;
		*step = (struct step){ cycles, mark->offset, mark->value, mtcs, STEP_ROOT };
		step += mark->value != root;
		root = mark->value;
	} while (++mark < end && mark->kind == MARK_PIP && !mark->mtcs);

	if (step > &queue->steps[queue->count])
		clock->step_cycles = step[-1].time;
	queue->count = step - queue->steps;
	clock->at.cycles = cycles;
	clock->at.offset = mark[-1].offset;
	clock->root = root;
	return mark;
}

void clock_take_marks(struct clock *clock, const struct mark *marks, size_t count)
{
	const struct step_queue *queue = clock->dating.queue;
	const struct mark *mark = marks, *end = marks + count;

	/* The bound is met at the same mark however the marks come in batches. */
	while (mark < end) {
		if (unlikely(clock->psb.open) && ends_psb(&clock->psb, mark))
			end_psb(clock);
		if (mark->kind == MARK_PIP && !mark->mtcs && !clock->psb.open) {
			size_t room =
				MOST_UNDATED - min_u64(queue->count - queue->dated, MOST_UNDATED);

			mark = take_pips(clock, mark, mark + min_u64(room, end - mark));
		} else {
			advance(clock, mark, mark->offset);
			take_mark(clock, mark++);
		}
		if (unlikely(queue->count - queue->dated >= MOST_UNDATED)) {
			/* A stream with no host TSC this far in counts from 0. */
			clock->dating.anchored = true;
			dating_extrapolate(&clock->dating, &clock->at);
		}
	}
}

void clock_take_tail(struct clock *clock, const struct mark *tail, uint64_t offset)
{
	/* One that was cut before its PIP does not say whose TSC it holds. */
	if (clock->psb.open && clock->psb.root != NOT_STATED)
		end_psb(clock);
	clock->psb.open = false;
	advance(clock, tail, offset);
}

void clock_pause(struct clock *clock, uint64_t tsc)
{
	struct anchor anchor = { clock->at, tsc, ANCHOR_PAUSE };

	dating_anchor(&clock->dating, &anchor);
	/* This outranks the packets, and the TSC itself starts anew after a suspend. */
	clock->dating.latest = tsc;
	clock->host_tsc = tsc;
	clock->crystal.state = CRYSTAL_UNKNOWN;
	clock->last_mtc = -1;
	clock->paused = true;
	begin(clock, clock->at.offset);
	date_at_anchor(clock);
}

void clock_end(struct clock *clock)
{
	if (!clock->begun)
		return;
	add_step(clock, STEP_END, clock->at.offset, 0);
	if (clock->paused) {
		date_at_anchor(clock);
	} else {
		clock->dating.anchored = true;
		dating_extrapolate(&clock->dating, &clock->at);
	}
	forget_context(clock, PTWHO_GAP_UNSTATED);
	clock->begun = false;
}

void clock_init(struct clock *clock, struct step_queue *queue, const struct map *guest_tscs)
{
	*clock = (struct clock){
		.dating.queue = queue,
		.guest_tscs = guest_tscs,
		.dating.units_per_cycle = UNITS_PER_BUS_CYCLE / ASSUMED_RATIO,
		.guest_stamp_vmcs = NOT_STATED,
		.last_mtc = -1,
	};
	forget_context(clock, PTWHO_GAP_UNSTATED);
}

void clock_configure(struct clock *clock, const struct ptwho_cpu *cpu, bool supervised)
{
	struct crystal *crystal = &clock->crystal;

	clock->supervised = supervised;
	clock->nonturbo_ratio = cpu->nonturbo_ratio;
	clock->dating.coarse = RTIT_CYC_THRESH(cpu->rtit_ctl);
	*crystal = (struct crystal){};
	if (cpu->rtit_ctl & RTIT_MTC_EN && cpu->leaf_15[0] && cpu->leaf_15[1]) {
		crystal->crystal_ticks = cpu->leaf_15[0];
		crystal->tsc_ticks = cpu->leaf_15[1];
		crystal->period_shift = RTIT_MTC_FREQ(cpu->rtit_ctl);
		clock->dating.mtc_ticks = (double)(1 << crystal->period_shift) * crystal->tsc_ticks;
		clock->dating.mtc_periods = crystal->crystal_ticks;
		clock->dating.mtc_is_nominal = true;
	}
}
