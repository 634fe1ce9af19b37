// SPDX-License-Identifier: MIT
#include "flow/replay.h"

#include <stdlib.h>

#include "flow/inline_stack.h"
#include "util/heap.h"
#include "util/util.h"

/* Returned when a CPU must wait for the others to catch up before it changes threads. */
#define YIELD 1

struct thread {
	struct stack stack;
	struct inline_stack inline_stack; /* only with places */
	const struct owner *owner;
	uint64_t left; /* when it last ran */
	bool exits;

	/* In a guest. */
	struct vm *vm;
	uint64_t space_id; /* the last that was its own */
};

/* While a vCPU's switches are not known, any thread of its guest may run there unseen. */
struct vm {
	unsigned int unknown_vcpus; /* that are on a CPU now */
	uint64_t unknown_until;
};

/* A vCPU may lose its CPU in the middle of a switch, so it keeps its thread meanwhile. */
struct vcpu {
	struct thread *thread;
	struct owner *owner;
};

/* One CPU's position in the replay. */
struct player {
	const struct cpu_trace *cpu_trace;
	struct move_list moves;
	const struct move *move, *end;
	size_t next_time_anchor; /* at which the last piece ended */
	uint64_t now;
	uint64_t move_start;
	uint64_t counted; /* how many of the move's instructions have been charged */
	bool moved;	  /* the move has been played on the stack */
	bool in_guest;
	size_t sched_interval, task_event;
	/* The next time at which to check for a change of thread or a task event. */
	uint64_t next_check;
	/* The current thread in the host, and in the guest. */
	struct thread *threads[2];
	const struct thread *unseen; /* is about to run, and last ran outside the selection */
};

struct replay {
	struct replay_config config;
	struct map players; /* by CPU */
	struct map threads;
	struct map vms, vcpus; /* by id, and by VMCS */
	struct heap waiting;
	uint64_t limit;	   /* other CPUs have come only this far */
	uint64_t gap_end;  /* any thread may have run unseen until then */
	uint64_t from, to; /* the selected time */
};

static void release(struct replay *replay, struct player *player, bool guest)
{
	struct thread *thread = player->threads[guest];

	player->threads[guest] = NULL;
	if (!thread)
		return;
	if (guest && thread->owner && thread->owner->who.tid == NO_ID) {
		thread->vm->unknown_vcpus--;
		thread->vm->unknown_until = max_u64(thread->vm->unknown_until, player->now);
	}
	thread->left = player->now;
	thread->owner = NULL;
	if (thread->exits) {
		stack_done(&thread->stack);
		inline_stack_done(&thread->inline_stack);
		*thread = (struct thread){};
	}
}

static void forget_threads(struct replay *replay, struct player *player)
{
	for (int guest = 0; guest < 2; guest++) {
		if (player->threads[guest])
			stack_forget(&player->threads[guest]->stack);
		release(replay, player, guest);
	}
	player->next_check = 0;
}

static int take_task_event(struct replay *replay, struct player *player,
			   const struct task_event *task_event)
{
	struct thread *thread = player->threads[false], *child;
	int err;

	if (task_event->type == PTWHO_RECORD_FORK) {
		child = map_get(&replay->threads,
				&(struct thread_key){ .tid = task_event->tid, PTWHO_NO_CPU });
		if (!child)
			return -ENOMEM;
		if (child->owner)
			return 0;
		child->left = player->now;
		stack_forget(&child->stack);
		if (!thread || !thread->owner || !thread->owner->selected)
			return 0;
		err = stack_fork(&child->stack, &thread->stack, replay->config.tree,
				 task_event->is_thread);
		if (err || !replay->config.places)
			return err;
		return inline_stack_fork(&child->inline_stack, &child->stack, &thread->inline_stack,
					 &thread->stack);
	}
	if (thread && thread->owner && thread->owner->who.tid == task_event->tid) {
		thread->exits |= task_event->type == PTWHO_RECORD_EXIT;
		thread->stack.fresh |=
			task_event->type == PTWHO_RECORD_EXEC && thread->stack.kernel_base;
	}
	return 0;
}

static int take_task_events(struct replay *replay, struct player *player)
{
	const struct cpu_trace *cpu_trace = player->cpu_trace;
	int err = 0;

	for (; !err && player->task_event < cpu_trace->task_events.count; player->task_event++) {
		const struct task_event *task_event =
			&cpu_trace->task_events.at[player->task_event];

		if (task_event->time > player->now) {
			player->next_check = min_u64(player->next_check, task_event->time);
			break;
		}
		err = take_task_event(replay, player, task_event);
	}
	return err;
}

/* Code that we lack, such as a BPF program that runs at each switch, may hide __switch_to. */
static bool may_switch_here(const struct move *move)
{
	return move->function->kind == FUNCTION_SWITCH || !is_kernel_address(move->first_ip) ||
	       move->function->kind == FUNCTION_UNTRACED ||
	       move->function->kind == FUNCTION_NO_IMAGE;
}

/*
 * Classifies a VM entry by where the guest resumes: where it left off, just past an emulated
 * instruction, or in an interrupt handler.
 */
static enum move_kind kind_of_entry(const struct stack *stack, const struct move *move)
{
	if (function_is_blind(move->function) ||
	    move->first_ip - stack->last_ip <= LONGEST_INSTRUCTION)
		return MOVE_ON;
	return move->at_entry ? MOVE_INTERRUPT : MOVE_INDIRECT_JUMP;
}

/*
 * Whether the stack of @old is still in use, though the interval is already that of @next. If
 * may_switch_here() has not held within .switch_time, the switch was missed, and both stacks are
 * forgotten.
 */
static bool is_switching(struct replay *replay, struct player *player,
			 const struct sched_interval *interval, struct thread *old,
			 struct thread *next)
{
	const struct move *move = player->move;
	bool goes_on;

	if (!old || old == next || may_switch_here(move))
		return false;
	if (move->guest && !player->in_guest)
		goes_on = kind_of_entry(&old->stack, move) == MOVE_ON;
	else
		goes_on = old == player->threads[move->guest];
	player->next_check = 0;
	if (goes_on && player->now - interval->start < replay->config.switch_time)
		return true;
	stack_forget(&old->stack);
	stack_forget(&next->stack);
	return false;
}

/* Makes @thread the CPU's current one. Returns 0, YIELD or a negative errno. */
static int run_thread(struct replay *replay, struct player *player, struct thread *thread,
		      struct owner *owner)
{
	bool guest = player->move->guest;

	if (thread != player->threads[guest]) {
		release(replay, player, guest);
		/* A vCPU leaves the CPU with its thread. */
		release(replay, player, true);
		if (player->now > replay->limit)
			return YIELD;
		if (thread->left < replay->gap_end || thread == player->unseen)
			stack_forget(&thread->stack);
		if (thread == player->unseen)
			player->unseen = NULL;
		player->threads[guest] = thread;
	} else if (thread->owner == owner) {
		return 0;
	} else if (thread->owner && thread->owner->who.tid == NO_ID &&
		   function_is_blind(player->move->function)) {
		/* With no tid to go by, the thread changed in code that we lack. */
		stack_forget(&thread->stack);
	}
	if (guest && !thread->owner && owner->who.tid == NO_ID)
		thread->vm->unknown_vcpus++;
	thread->owner = owner;
	return stack_set_owner(&thread->stack, replay->config.tree, owner);
}

/* Whether @thread, which now begins to run on @vcpu, may have run since its stack was last seen. */
static bool is_stale(const struct vcpu *vcpu, const struct thread *thread)
{
	if (thread->owner->who.tid == NO_ID)
		return vcpu->thread;
	return thread->vm->unknown_vcpus || thread->left <= thread->vm->unknown_until;
}

static int switch_in_guest(struct replay *replay, struct player *player,
			   const struct sched_interval *interval, struct thread *thread)
{
	struct owner *owner = interval->owner;
	struct vcpu *vcpu = map_get(&replay->vcpus, &owner->who.vmcs);
	int err;

	if (!thread->owner)
		thread->vm = map_get(&replay->vms, &owner->who.vm_id);
	if (!vcpu || !thread->vm)
		return -ENOMEM;
	if (is_switching(replay, player, interval, vcpu->thread, thread))
		return run_thread(replay, player, vcpu->thread, vcpu->owner);
	err = run_thread(replay, player, thread, owner);
	if (err)
		return err;
	if (thread != vcpu->thread && is_stale(vcpu, thread))
		stack_forget(&thread->stack);
	*vcpu = (struct vcpu){ thread, owner };

	/* No record tells of an exec in a guest, but only an exec gives a thread another space. */
	if (owner->who.tid > 0 && owner->who.space_id) {
		thread->stack.fresh |= thread->space_id &&
				       thread->space_id != owner->who.space_id &&
				       thread->stack.kernel_base;
		thread->space_id = owner->who.space_id;
	}
	return 0;
}

/* Goes over to the interval's thread, once the kernel has. Returns as run_thread() does. */
static int switch_thread(struct replay *replay, struct player *player,
			 const struct sched_interval *interval)
{
	bool guest = player->move->guest;
	struct thread_key key = thread_key_of(&interval->owner->who, player->cpu_trace->cpu);
	struct thread *thread = map_get(&replay->threads, &key);

	if (!thread)
		return -ENOMEM;
	if (interval->unseen && thread != player->threads[guest])
		player->unseen = thread;
	if (guest)
		return switch_in_guest(replay, player, interval, thread);
	if (is_switching(replay, player, interval, player->threads[false], thread))
		return 0;
	return run_thread(replay, player, thread, interval->owner);
}

static const struct sched_interval *sched_interval_of(const struct player *player)
{
	return &player->cpu_trace->sched_intervals.at[player->sched_interval];
}

static uint64_t sched_interval_end(const struct player *player)
{
	return player->sched_interval + 1 < player->cpu_trace->sched_intervals.count ?
		       sched_interval_of(player)[1].start :
		       UINT64_MAX;
}

/* Brings the CPU's current thread and its task events up to the player's time. */
static int catch_up(struct replay *replay, struct player *player)
{
	enum where where = player->move->guest ? WHERE_GUEST : WHERE_HOST;
	const struct sched_interval *interval;
	int err = 0;

	while (sched_interval_end(player) <= player->now &&
	       sched_interval_end(player) != UINT64_MAX)
		player->sched_interval++;
	player->next_check = sched_interval_end(player);
	interval = sched_interval_of(player);

	if (interval->owner->who.where == where) {
		err = switch_thread(replay, player, interval);
	} else if (interval->owner->who.where == WHERE_UNKNOWN) {
		forget_threads(replay, player);
		if (interval->owner->who.cause == PTWHO_GAP_SIDEBAND)
			replay->gap_end = max_u64(replay->gap_end, player->now);
	}
	if (err == YIELD)
		player->next_check = 0;
	return err ?: take_task_events(replay, player);
}

static inline bool is_selected(const struct replay *replay, const struct thread *thread,
			       uint64_t time)
{
	return thread->owner->selected && time >= replay->from && time < replay->to;
}

static inline void count_call(struct node *node, bool called, int entry)
{
	node->counts.calls += called || entry;
	node->counts.tail_calls += entry == STACK_TAIL_CALL;
}

static inline int play_move(struct replay *replay, struct player *player, struct thread *thread)
{
	const struct move *move = player->move;
	struct stack *stack = &thread->stack;
	enum move_kind kind = move->kind;
	size_t depth = stack->frames.count;
	struct node *entered;
	int result;

	if (unlikely(player->moved))
		kind = MOVE_ON;
	else if (unlikely(move->guest != player->in_guest))
		kind = move->guest ? kind_of_entry(stack, move) : MOVE_ON;
	else if (unlikely(move->function->kind == FUNCTION_SWITCH) && move->at_entry &&
		 thread->owner->who.tid == NO_ID)
		stack_forget(stack);

	result = stack_move(stack, replay->config.tree, move, kind);
	if (unlikely(result < 0))
		return result;
	stack->last_ip = move->last_ip;
	entered = stack_top(stack);
	if (replay->config.places) {
		if (inline_stack_follow(&thread->inline_stack, stack, replay->config.tree,
					places_get(replay->config.places, move->place)))
			return -ENOMEM;
		entered = inline_stack_top(&thread->inline_stack)->entered;
	}
	if (is_selected(replay, thread, player->now))
		count_call(entered, kind == MOVE_CALL && stack->frames.count > depth, result);
	return 0;
}

/*
 * Charges the move's time up to @end to the current stack. If that is only part of the move, it
 * gets a proportional share of the instructions.
 */
static inline int charge(struct replay *replay, struct player *player, struct thread *thread,
			 uint64_t end)
{
	const struct move *move = player->move;
	struct stay_observer *observer = replay->config.observer;
	struct flow_totals *totals = replay->config.totals;
	uint64_t counted = move->instructions, instructions;
	struct node *node;

	if (unlikely(end < move->end))
		counted = (__uint128_t)counted * (end - player->move_start) /
			  (move->end - player->move_start);
	instructions = counted - player->counted;
	player->counted = counted;
	if (unlikely(!thread || !is_selected(replay, thread, player->now)))
		return 0;

	node = replay->config.places ? inline_stack_top(&thread->inline_stack)->innermost :
				       stack_top(&thread->stack);
	node->counts.self += end - player->now;
	node->counts.instructions += instructions;
	if (move->function->kind == FUNCTION_NO_IMAGE)
		totals->no_image_time += end - player->now;
	else if (move->function->kind == FUNCTION_MISMATCH)
		totals->mismatch_time += end - player->now;
	totals->instructions += instructions;
	totals->has_holes |= move->function->is_hole;
	if (!observer)
		return 0;
	return observer->stay(observer, &(struct stay){ node, &thread->stack, move, player->now,
							end, player->cpu_trace->cpu });
}

static int take_gap(struct replay *replay, struct player *player)
{
	forget_threads(replay, player);
	if (player->now > replay->limit)
		return YIELD;
	replay->gap_end = max_u64(replay->gap_end, player->move->end);
	return 0;
}

/* The next time at which the scheduling interval ends, or the selected time begins or ends. */
static inline uint64_t next_edge(const struct replay *replay, const struct player *player)
{
	uint64_t edge = player->now < replay->from ? replay->from :
			player->now < replay->to   ? replay->to :
						     UINT64_MAX;

	return min_u64(edge, sched_interval_end(player));
}

/* Plays the current move up to its end, or to the next edge before that. */
static inline int advance(struct replay *replay, struct player *player)
{
	const struct move *move = player->move;
	struct thread *thread;
	uint64_t end;
	int err = 0;

	if (unlikely(move->function->kind == FUNCTION_LOST))
		err = take_gap(replay, player);
	if (unlikely(player->now >= player->next_check || move->guest != player->in_guest) && !err)
		err = catch_up(replay, player);
	thread = player->threads[move->guest];
	if (unlikely(thread && !thread->owner))
		thread = NULL;
	if (likely(!err && thread))
		err = play_move(replay, player, thread);
	if (unlikely(err))
		return err;
	player->in_guest = move->guest;

	end = max_u64(min_u64(move->end, next_edge(replay, player)), player->now);
	err = charge(replay, player, thread, end);
	player->now = end;
	player->moved = end < move->end;
	if (!player->moved) {
		if (unlikely(move->function->kind == FUNCTION_LOST))
			forget_threads(replay, player);
		player->move++;
		player->move_start = end;
		player->counted = 0;
	}
	return err;
}

/* The fast path of advance(), for moves in ordinary functions while no switch or event is due. */
static void advance_plainly(struct replay *replay, struct player *player)
{
	struct thread *thread = player->threads[player->in_guest];
	struct flow_totals *totals = replay->config.totals;

	if (player->move == player->end || !player->move->is_plain || player->moved ||
	    player->move[-1].end != player->now || !thread || !thread->owner ||
	    !is_selected(replay, thread, player->now))
		return;
	player->move = stack_play_plainly(&thread->stack, player->move,
					  min_u64(player->next_check, next_edge(replay, player)),
					  &totals->instructions);
	player->move_start = player->now = player->move[-1].end;
}

/* Lets the CPUs take turns until all of them have come to @time, or to the end of their moves. */
static int play_until(struct replay *replay, uint64_t time)
{
	int err = 0;

	while (!err && replay->waiting.count && heap_time(&replay->waiting) <= time) {
		struct player *player = heap_pop(&replay->waiting);

		replay->limit = min_u64(heap_time(&replay->waiting), time);
		while (!err && player->move < player->end) {
			err = advance(replay, player);
			if (!err && !replay->config.observer && !replay->config.places)
				advance_plainly(replay, player);
		}
		if (err == YIELD)
			err = heap_push(&replay->waiting, player->now, player->cpu_trace->cpu,
					player);
	}
	return err;
}

/* Whether it is known that nobody who is selected ran from the player's time until @time. */
static bool only_others_ran(const struct player *player, uint64_t time)
{
	const struct cpu_trace *cpu_trace = player->cpu_trace;

	for (size_t at = cpu_trace_sched_interval_at(cpu_trace, player->now);
	     at < cpu_trace->sched_intervals.count &&
	     cpu_trace->sched_intervals.at[at].start < time;
	     at++) {
		const struct owner *owner = cpu_trace->sched_intervals.at[at].owner;

		if (owner->who.where == WHERE_UNKNOWN ||
		    (owner->selected && owner->needed_until >= player->now))
			return false;
	}
	return true;
}

/* Skips the trace between two pieces, which was not selected. The CPU's stacks are forgotten. */
static void skip_to(struct replay *replay, struct player *player, uint64_t time)
{
	const struct cpu_trace *cpu_trace = player->cpu_trace;

	/* The guest that last ran here is still the CPU's, but has not run since. */
	if (replay->config.trace_index->takes_kin && only_others_ran(player, time))
		release(replay, player, true);
	forget_threads(replay, player);
	player->now = time;
	while (player->task_event < cpu_trace->task_events.count &&
	       cpu_trace->task_events.at[player->task_event].time < time)
		player->task_event++;
}

int replay_take(struct replay *replay, struct piece *piece)
{
	uint64_t start = piece->cpu_trace->time_anchors.at[piece->first].time;
	struct player *player = map_get(&replay->players, &piece->cpu_trace->cpu);
	int err = player ? play_until(replay, start) : -ENOMEM;
	struct move_list played;

	if (err)
		return err;
	player->cpu_trace = piece->cpu_trace;
	if (!player->moves.at || player->next_time_anchor != piece->first)
		skip_to(replay, player, start);
	played = player->moves;
	player->moves = piece->moves;
	piece->moves = (struct move_list){ played.at, 0, played.capacity };
	player->move = player->moves.at;
	player->end = player->move + player->moves.count;
	player->next_time_anchor = piece->last;
	player->move_start = player->now;
	return heap_push(&replay->waiting, player->now, player->cpu_trace->cpu, player);
}

int replay_finish(struct replay *replay)
{
	return play_until(replay, UINT64_MAX);
}

struct replay *replay_new(const struct replay_config *config)
{
	const struct selection *selection = config->trace_index->selection;
	struct replay *replay = malloc(sizeof(*replay));

	if (replay)
		*replay = (struct replay){
			.config = *config,
			.players = MAP_OF(uint32_t, struct player),
			.threads = MAP_OF(struct thread_key, struct thread),
			.vms = MAP_OF(uint64_t, struct vm),
			.vcpus = MAP_OF(uint64_t, struct vcpu),
			.from = selection->resolved ? selection->start : 0,
			.to = selection->resolved ? selection->end : UINT64_MAX,
		};
	return replay;
}

void replay_free(struct replay *replay)
{
	struct player *player;
	struct thread *thread;

	if (!replay)
		return;
	map_for_each(&replay->players, player)
		free(player->moves.at);
	map_for_each(&replay->threads, thread) {
		stack_done(&thread->stack);
		inline_stack_done(&thread->inline_stack);
	}
	map_clear(&replay->players);
	map_clear(&replay->threads);
	map_clear(&replay->vms);
	map_clear(&replay->vcpus);
	heap_done(&replay->waiting);
	free(replay);
}
