// SPDX-License-Identifier: MIT
#include "clock/clock.h"
#include "clock/guest_tsc.h"
#include "record/rtit.h"
#include "util/util.h"

/*
 * Bounds memory where anchors are rare. Once this many steps wait for an anchor, their times are
 * extrapolated from the known cycle or MTC rate.
 */
#define MAX_UNDATED (1u << 18)

/* A TSC that jumps further ahead (over an hour) is taken for damage or for another recording. */
#define LONGEST_SILENCE (1ll << 44)

/*
 * After a VMCS has been seen, and while PIP's NR bit is unknown, a TSC packet may be a guest's. It
 * counts as the host's only if it is at most this far ahead of the last host TSC.
 */
#define NEAR_TICKS (1ll << 32)

/* Twice the longest PSB+ in the traces recorded from real CPUs, padding included. */
#define MAX_PSB_PLUS_BYTES 256

static inline struct step *add_step(struct clock *clock, enum step_kind kind, uint64_t offset,
				    uint64_t value)
{
	struct step_queue *queue = clock->timestamps.queue;
	struct step *step = &queue->steps[queue->count++];

	*step = (struct step){ clock->at.cycles, offset, value, clock->at.mtcs, kind };
	clock->step_cycles = clock->at.cycles;
	return step;
}

/* Gives the steps just added the time of the last anchor, since they lie exactly at it. */
static void date_at_anchor(struct clock *clock)
{
	struct timestamps *timestamps = &clock->timestamps;
	struct step_queue *queue = timestamps->queue;

	for (; queue->dated < queue->count; queue->dated++) {
		queue->steps[queue->dated].time = timestamps->latest;
		queue->steps[queue->dated].flags |= timestamps->shift ? STEP_ESTIMATED : 0;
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
	clock->cr3 = NOT_STATED;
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
	if (clock->cr3 != NOT_STATED || clock->vmcs != NOT_STATED || clock->loss != cause)
		add_step(clock, STEP_LOSS, clock->at.offset, cause);
	forget_context(clock, cause);
	timestamps_lose(&clock->timestamps, &clock->at);
	clock->mtc.state = MTC_UNKNOWN;
	clock->last_mtc = -1;
}

/* As clock_lose(), for a loss that began at the earlier position @cycles, with no step since. */
static void lose_since(struct clock *clock, uint64_t cycles, enum ptwho_gap_cause cause)
{
	uint64_t now = clock->at.cycles;

	clock->at.cycles = cycles;
	clock_lose(clock, cause);
	clock->at.cycles = now;
}

/*
 * Until a host TSC is seen, the cycle rate can be learnt only from two guest TSCs of the same vCPU,
 * whose TSC offset cancels out. If the guest's TSC is scaled the rate is wrong, and samples from
 * the host's TSC replace it later.
 */
static void calibrate_by_guest(struct clock *clock, const struct anchor *stamp, uint64_t vmcs)
{
	if (vmcs == clock->guest_stamp_vmcs && !clock->timestamps.after_loss)
		timestamps_calibrate(&clock->timestamps, &clock->guest_stamp, stamp);
	clock->guest_stamp = *stamp;
	clock->guest_stamp_vmcs = vmcs;
}

static void take_guest_tsc(struct clock *clock, const struct anchor *stamp, uint64_t vmcs)
{
	const struct guest_tsc *guest = map_find(clock->guest_tscs, &vmcs);
	struct step *step;

	if (!clock->host_tsc && vmcs != NOT_STATED)
		calibrate_by_guest(clock, stamp, vmcs);
	if (!guest || !clock->timestamps.anchored)
		return;
	step = add_step(clock, STEP_GUEST_TSC, stamp->at.offset,
			guest_tsc_to_host(guest, stamp->tsc, clock->host_tsc));
	step->time = stamp->at.cycles;
	step->mtcs = stamp->at.mtcs;
	step->detail = stamp->kind;
	clock->timestamps.guest_tsc_steps++;
}

/*
 * Detects that tracing was off before this PSB+. A raw stream has no record of that, and the PSB+
 * that restarts it looks like any other. The only sign is time that no cycles account for.
 */
static void find_break(struct clock *clock, struct anchor *stamp)
{
	if (clock->supervised || !timestamps_find_break(&clock->timestamps, stamp))
		return;
	clock->at.offset = stamp->at.offset;
	lose_since(clock, clock->psb.cycles, PTWHO_GAP_UNTRACED);
	stamp->kind = ANCHOR_WAKE;
}

/* Returns true if the packet became an anchor. */
static bool take_tsc(struct clock *clock, struct anchor stamp, uint64_t cr3, uint64_t vmcs)
{
	int64_t ahead = tsc_distance(stamp.tsc, clock->host_tsc);
	struct timestamps *timestamps = &clock->timestamps;

	clock->paused = false;
	if (cr3 != NOT_STATED && cr3 & CR3_GUEST) {
		take_guest_tsc(clock, &stamp, vmcs);
		return false;
	}
	if (cr3 == NOT_STATED && clock->seen_vmcs && (ahead < 0 || ahead > NEAR_TICKS))
		return false;

	if (timestamps->anchored)
		stamp.tsc = clock->host_tsc + ahead;
	if (!timestamps->anchored || (ahead >= 0 && ahead < LONGEST_SILENCE)) {
		if (clock->psb.open)
			find_break(clock, &stamp);
		timestamps_anchor(timestamps, &stamp);
	} else if (clock->supervised) {
		return false;
	} else {
		clock->at.offset = stamp.at.offset;
		clock_lose(clock, PTWHO_GAP_TIME_JUMP);
		timestamps_jump(timestamps, &stamp);
	}
	clock->host_tsc = stamp.tsc;
	/* The clocks may have stopped, so ignore MTCs until a TMA ties them to this TSC. */
	clock->mtc.state = MTC_UNKNOWN;
	return true;
}

/* Adds a step if a PSB+ states a CR3 or VMCS other than the *@known one. */
static void restate(struct clock *clock, enum step_kind kind, uint64_t *known, uint64_t value)
{
	/* If the old value was known, the change was missed, and its time is only an estimate. */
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
		anchored = take_tsc(clock, psb->stamp, psb->cr3, psb->vmcs);
	psb->open = false;
	/*
	 * Ignore a TMA sent in a guest, which may be corrupt (SKZ84). The crystal clock keeps
	 * running, so the last alignment still holds.
	 */
	if (anchored && psb->tma != NOT_STATED)
		mtc_align(&clock->mtc, clock->host_tsc, psb->tma);

	begin(clock, psb->offset);
	add_step(clock, STEP_PSB, psb->offset, timestamps_rate(&clock->timestamps));
	if (psb->cr3 == NOT_STATED && clock->cr3 == NOT_STATED &&
	    clock->loss != PTWHO_GAP_UNSTATED) {
		add_step(clock, STEP_LOSS, psb->offset, PTWHO_GAP_UNSTATED);
		clock->loss = PTWHO_GAP_UNSTATED;
	}
	restate(clock, STEP_VMCS, &clock->vmcs, psb->vmcs);
	restate(clock, STEP_CR3, &clock->cr3, psb->cr3);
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
		.cr3 = NOT_STATED,
		.vmcs = NOT_STATED,
		.stamp.tsc = NOT_STATED,
	};
}

static void take_tsc_token(struct clock *clock, const struct token *token)
{
	struct anchor stamp = { clock->at, token->value, ANCHOR_WAKE };

	/* Outside a PSB+, a TSC packet says that the clocks had stopped. */
	if (!clock->psb.open) {
		clock->tma_expected = take_tsc(clock, stamp, clock->cr3, clock->vmcs);
		if (clock->tma_expected && clock->begun) {
			add_step(clock, STEP_WAKE, token->offset,
				 timestamps_rate(&clock->timestamps));
			date_at_anchor(clock);
		}
		return;
	}
	/*
	 * Inside a PSB+, cycles were counted all the way up to the TSC, unless it follows a pause
	 * or no CYC leads up to it. In those two cases tracing was off.
	 */
	if (!clock->paused && (clock->at.cycles != clock->step_cycles ||
			       clock->at.cycles == clock->timestamps.last.at.cycles))
		stamp.kind = ANCHOR_COUNTED;
	stamp.at.offset = clock->psb.offset;
	clock->psb.stamp = stamp;
}

/* Makes an anchor of the last MTC, which came @cycles_since cycles before the current position. */
static void anchor_on_mtc(struct clock *clock, uint64_t cycles_since)
{
	struct anchor anchor = { clock->at, mtc_tsc(&clock->mtc), ANCHOR_COUNTED };

	/* The open PSB+ has a TSC that is not yet processed, and that is the better anchor. */
	if (clock->psb.open && clock->psb.stamp.tsc != NOT_STATED)
		return;
	anchor.at.cycles -= cycles_since * clock->timestamps.units_per_cycle;
	if (anchor.tsc >= clock->timestamps.last.tsc)
		timestamps_anchor(&clock->timestamps, &anchor);
}

static void count_mtcs(struct clock *clock, uint32_t periods, uint64_t cycles_since)
{
	clock->at.mtcs += periods;
	if (clock->last_mtc >= 0)
		clock->last_mtc = (uint8_t)(clock->last_mtc + periods);
	if (clock->mtc.state == MTC_COUNTING) {
		mtc_count(&clock->mtc, periods);
		anchor_on_mtc(clock, cycles_since);
	}
}

static void take_mtc(struct clock *clock, uint8_t payload)
{
	if (clock->last_mtc >= 0)
		count_mtcs(clock, (uint8_t)(payload - clock->last_mtc), 0);
	clock->last_mtc = payload;
	if (clock->mtc.state == MTC_ALIGNED) {
		mtc_take_first(&clock->mtc, payload);
		anchor_on_mtc(clock, 0);
	}
}

static void take_cbr(struct clock *clock, const struct token *token)
{
	if (!token->value || token->value == clock->cbr)
		return;
	clock->cbr = token->value;
	clock->timestamps.units_per_cycle = (UNITS_PER_BUS_CYCLE + clock->cbr / 2) / clock->cbr;
	clock->timestamps.cycle_rate.nominal = (double)clock->nonturbo_ratio / UNITS_PER_BUS_CYCLE;
	add_step(clock, STEP_PACKET, token->offset, token->value)->detail = TOKEN_CBR;
}

static void take_packet(struct clock *clock, const struct token *token)
{
	struct step *step = add_step(clock, STEP_PACKET, token->offset, token->value);

	step->detail = token->kind;
	step->size = token->detail;
}

static void take_vmcs(struct clock *clock, const struct token *token)
{
	clock->seen_vmcs |= token->value != 0;
	if (clock->psb.open) {
		clock->psb.vmcs = token->value;
	} else if (token->value != clock->vmcs) {
		clock->vmcs = token->value;
		add_step(clock, STEP_VMCS, token->offset, token->value);
	}
}

static void take_pip(struct clock *clock, const struct token *token)
{
	if (clock->psb.open) {
		clock->psb.cr3 = token->value;
	} else if (token->value != clock->cr3) {
		clock->cr3 = token->value;
		add_step(clock, STEP_CR3, token->offset, token->value);
	}
}

/*
 * OVF is sent when the overflow ends, and the CYC before it spans the loss (SDM 36.3.8.2). So the
 * context is known only up to the packet before that CYC.
 */
static void take_overflow(struct clock *clock, const struct token *token)
{
	uint64_t since_mtc = token->cycles - token->mtc_cycles;

	lose_since(clock,
		   clock->at.cycles -
			   min_u64(token->value, since_mtc) * clock->timestamps.units_per_cycle,
		   PTWHO_GAP_OVERFLOW);
}

/*
 * Whether @token cannot belong to the open PSB+, which must then be closed without a PSBEND. An OVF
 * may end a PSB+; the other cases come from damage.
 */
static bool ends_psb(const struct psb_state *psb, const struct token *token)
{
	if (token->offset - psb->offset > MAX_PSB_PLUS_BYTES)
		return true;
	switch (token->kind) {
	case TOKEN_PIP:
		return psb->cr3 != NOT_STATED;
	case TOKEN_VMCS:
		return psb->vmcs != NOT_STATED;
	case TOKEN_TSC:
		return psb->stamp.tsc != NOT_STATED;
	case TOKEN_PSB:
	case TOKEN_OVF:
	case TOKEN_STOP:
		return true;
	default:
		return false;
	}
}

static void take_token(struct clock *clock, const struct token *token)
{
	bool tma_expected = clock->tma_expected;

	clock->tma_expected = false;
	switch (token->kind) {
	case TOKEN_PSB:
		begin_psb(clock, token->offset);
		break;
	case TOKEN_PSBEND:
		if (clock->psb.open)
			end_psb(clock);
		break;
	case TOKEN_PIP:
		take_pip(clock, token);
		break;
	case TOKEN_VMCS:
		take_vmcs(clock, token);
		break;
	case TOKEN_TSC:
		take_tsc_token(clock, token);
		break;
	case TOKEN_TMA:
		clock->corrupt_tmas += token->detail;
		if (clock->psb.open)
			clock->psb.tma = token->value;
		else if (tma_expected)
			mtc_align(&clock->mtc, clock->host_tsc, token->value);
		break;
	case TOKEN_MTC:
		take_mtc(clock, token->value);
		break;
	case TOKEN_CBR:
		take_cbr(clock, token);
		break;
	case TOKEN_OVF:
		take_overflow(clock, token);
		break;
	case TOKEN_STOP:
		clock_lose(clock, PTWHO_GAP_DISABLED);
		break;
	case TOKEN_ERROR:
		clock_lose(clock, PTWHO_GAP_UNDECODABLE);
		break;
	default:
		take_packet(clock, token);
	}
}

static inline void advance(struct clock *clock, const struct token *token, uint64_t offset)
{
	clock->at.cycles += token->cycles * clock->timestamps.units_per_cycle;
	clock->at.offset = offset;
	if (token->mtcs)
		count_mtcs(clock, token->mtcs, token->cycles - token->mtc_cycles);
}

/* The fast path for a run of PIPs, with the state in registers. Returns the token after them. */
static const struct token *take_pips(struct clock *clock, const struct token *token,
				     const struct token *end)
{
	struct step_queue *queue = clock->timestamps.queue;
	uint64_t cycles = clock->at.cycles, cr3 = clock->cr3,
		 units = clock->timestamps.units_per_cycle;
	struct step *step = &queue->steps[queue->count];
	uint32_t mtcs = clock->at.mtcs;

	do {
		cycles += token->cycles * units;
		*step = (struct step){ cycles, token->offset, token->value, mtcs, STEP_CR3 };
		step += token->value != cr3;
		cr3 = token->value;
	} while (++token < end && token->kind == TOKEN_PIP && !token->mtcs);

	if (step > &queue->steps[queue->count])
		clock->step_cycles = step[-1].time;
	queue->count = step - queue->steps;
	clock->at.cycles = cycles;
	clock->at.offset = token[-1].offset;
	clock->cr3 = cr3;
	return token;
}

void clock_take_tokens(struct clock *clock, const struct token *tokens, size_t count)
{
	const struct step_queue *queue = clock->timestamps.queue;
	const struct token *token = tokens, *end = tokens + count;

	/* MAX_UNDATED must be hit at the same token, however the tokens are split into batches. */
	while (token < end) {
		if (unlikely(clock->psb.open) && ends_psb(&clock->psb, token))
			end_psb(clock);
		if (token->kind == TOKEN_PIP && !token->mtcs && !clock->psb.open) {
			size_t room =
				MAX_UNDATED - min_u64(queue->count - queue->dated, MAX_UNDATED);

			token = take_pips(clock, token, token + min_u64(room, end - token));
		} else {
			advance(clock, token, token->offset);
			take_token(clock, token++);
		}
		if (unlikely(queue->count - queue->dated >= MAX_UNDATED)) {
			/* If there has been no host TSC so far, the stream's time starts at 0. */
			clock->timestamps.anchored = true;
			timestamps_extrapolate(&clock->timestamps, &clock->at);
		}
	}
}

void clock_take_tail(struct clock *clock, const struct token *tail, uint64_t offset)
{
	/* Drop a PSB+ that was cut before its PIP: its TSC may be the host's or a guest's. */
	if (clock->psb.open && clock->psb.cr3 != NOT_STATED)
		end_psb(clock);
	clock->psb.open = false;
	advance(clock, tail, offset);
}

void clock_pause(struct clock *clock, uint64_t tsc)
{
	struct anchor anchor = { clock->at, tsc, ANCHOR_PAUSE };

	timestamps_anchor(&clock->timestamps, &anchor);
	/* The caller's TSC overrides the packets', even if earlier: a suspend restarts the TSC. */
	clock->timestamps.latest = tsc;
	clock->host_tsc = tsc;
	clock->mtc.state = MTC_UNKNOWN;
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
		clock->timestamps.anchored = true;
		timestamps_extrapolate(&clock->timestamps, &clock->at);
	}
	forget_context(clock, PTWHO_GAP_UNSTATED);
	clock->begun = false;
}

void clock_init(struct clock *clock, struct step_queue *queue, const struct map *guest_tscs)
{
	*clock = (struct clock){
		.timestamps.queue = queue,
		.guest_tscs = guest_tscs,
		.timestamps.units_per_cycle = UNITS_PER_BUS_CYCLE / ASSUMED_RATIO,
		.guest_stamp_vmcs = NOT_STATED,
		.last_mtc = -1,
	};
	forget_context(clock, PTWHO_GAP_UNSTATED);
}

void clock_configure(struct clock *clock, const struct ptwho_cpu *cpu, bool supervised)
{
	struct mtc *mtc = &clock->mtc;

	clock->supervised = supervised;
	clock->nonturbo_ratio = cpu->nonturbo_ratio;
	clock->timestamps.coarse = RTIT_CYC_THRESH(cpu->rtit_ctl);
	mtc_configure(mtc, cpu);
	if (mtc->crystal_ticks) {
		clock->timestamps.mtc_ticks = (double)(1 << mtc->period_shift) * mtc->tsc_ticks;
		clock->timestamps.mtc_periods = mtc->crystal_ticks;
		clock->timestamps.mtc_is_nominal = true;
	}
}
