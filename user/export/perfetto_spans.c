// SPDX-License-Identifier: MIT
#include "export/perfetto_spans.h"
#include "record/names.h"
#include "util/util.h"

/* In the order in which they are shown. After all vCPUs come the guest's processes, and then the
 * VMM's other threads. */
enum vcpu_track {
	VCPU_RUNS,
	VCPU_STALLS,
	VCPU_WAITS,
	VCPU_EXITS,
	VCPU_TRACKS
};

#define FIRST_PROCESS_TRACK (1ull << 24)
#define FIRST_VMM_TRACK	    (1ull << 25)

static struct perfetto_track *cpu_track(struct perfetto *writer, uint32_t cpu, bool gaps)
{
	char name[32];

	snprintf(name, sizeof(name), "CPU %u%s", cpu, gaps ? " gaps" : "");
	return perfetto_track(writer, perfetto_group(writer, 0, "CPUs", 0), name, 2 * cpu + gaps);
}

static uint64_t vm_group(struct perfetto *writer, const struct identity *who)
{
	return perfetto_group(writer, 0, label_vm(who).text, vm_key(who));
}

static struct label label_vcpu(const struct identity *who, const char *suffix)
{
	struct label out;

	if (who->vcpu == NO_ID)
		snprintf(out.text, LABEL_BYTES, "vCPU%s", suffix);
	else
		snprintf(out.text, LABEL_BYTES, "vCPU %d%s", who->vcpu, suffix);
	return out;
}

static struct perfetto_track *vcpu_track(struct perfetto *writer, const struct identity *who,
					 enum vcpu_track kind)
{
	static const char *const suffixes[] = { "", " stalls", " waits", " exits" };

	return perfetto_track(writer, vm_group(writer, who), label_vcpu(who, suffixes[kind]).text,
			      (who->vcpu + 1ull) * VCPU_TRACKS + kind);
}

static int draw_gap(struct perfetto *writer, const struct span *span)
{
	char name[32];

	snprintf(name, sizeof(name), "gap: %s", gap_cause_name(span->who->cause));
	return perfetto_slice(writer, cpu_track(writer, span->cpu, true), span->start, span->end,
			      &(struct perfetto_slice){ "gap", name });
}

static int draw_on_cpu(struct perfetto *writer, const struct span *span, const char *process)
{
	const struct identity *who = span->who;
	char name[2 * LABEL_BYTES + 2];
	struct perfetto_slice slice = {
		who->where == WHERE_GUEST ? "guest" : "host",
		name,
		{ { "pid", ARG_ID, who->pid },
		  { "tid", ARG_ID, who->tid },
		  { "vm_pid", ARG_ID, who->vm_pid },
		  { "vcpu", ARG_ID, who->vcpu },
		  { "cr3", ARG_ADDRESS, (int64_t)who->cr3 },
		  { "vmcs", ARG_ADDRESS, (int64_t)who->vmcs },
		  { "estimated", ARG_FLAG, span->estimated },
		  { "includes_idle_and_kernel", ARG_FLAG, !!(who->flags & IDENTITY_MIXED) },
		  { "owner_estimated", ARG_FLAG, !!(who->flags & IDENTITY_ESTIMATED) } },
	};

	if (belongs_to_vm(who))
		snprintf(name, sizeof(name), "%s: %s",
			 *who->vm ? label_vm_name(who).text : label_vm(who).text, process);
	else
		slice.name = process;
	return perfetto_slice(writer, cpu_track(writer, span->cpu, false), span->start, span->end,
			      &slice);
}

static int draw_in_vm(struct perfetto *writer, const struct span *span, const char *process)
{
	const struct identity *who = span->who;
	struct label vcpu = label_vcpu(who, "");
	int err = perfetto_slice(
		writer, vcpu_track(writer, who, VCPU_RUNS), span->start, span->end,
		&(struct perfetto_slice){ "vcpu", process, { { "cpu", ARG_ID, span->cpu } } });

	if (err || who->where != WHERE_GUEST)
		return err;
	/*
	 * A process may run on several vCPUs at once, so it has one track for each. They share a
	 * name, so the viewer merges them.
	 */
	return perfetto_slice(writer,
			      perfetto_track(writer, vm_group(writer, who), process,
					     FIRST_PROCESS_TRACK + who->vcpu),
			      span->start, span->end,
			      &(struct perfetto_slice){ "process", vcpu.text });
}

static int draw_vmm_thread(struct perfetto *writer, const struct span *span, const char *thread)
{
	struct perfetto_track *track = perfetto_track(writer, vm_group(writer, span->who), thread,
						      FIRST_VMM_TRACK + span->who->tid);

	return perfetto_slice(
		writer, track, span->start, span->end,
		&(struct perfetto_slice){ "vmm", "on the host", { { "cpu", ARG_ID, span->cpu } } });
}

static int draw_span(struct listener *listener, const struct span *span)
{
	struct perfetto *writer = container_of(listener, struct perfetto_spans, listener)->writer;
	struct label process;
	int err;

	if (span->start == span->end || ferror_unlocked(writer->file))
		return 0;
	if (span->who->where == WHERE_UNKNOWN)
		return draw_gap(writer, span);
	process = label_process(span->who);
	err = draw_on_cpu(writer, span, process.text);
	if (err || !belongs_to_vm(span->who))
		return err;
	if (is_vmm_thread(span->who))
		return draw_vmm_thread(writer, span, process.text);
	return draw_in_vm(writer, span, process.text);
}

static int draw_wait(struct vcpu_states *states, const struct vcpu_interval *interval)
{
	struct perfetto_spans *spans = container_of(states, struct perfetto_spans, states);
	uint64_t start = interval->start, end = interval->end;
	const char *name = "steal";

	if (!selection_has_identity(spans->selection, interval->vcpu) ||
	    !selection_has_cpu(spans->selection, interval->cpu) ||
	    !selection_clip(spans->selection, &start, &end))
		return 0;
	if (interval->state != PTWHO_RUN_READY)
		name = interval->state == PTWHO_RUN_HALTED ? "halted" : "blocked";
	return perfetto_slice(
		spans->writer, vcpu_track(spans->writer, interval->vcpu, VCPU_WAITS), start, end,
		&(struct perfetto_slice){ "wait",
					  name,
					  { { "cpu", ARG_ID, (int32_t)interval->cpu },
					    { "throttled", ARG_FLAG, !!interval->quota } } });
}

static bool wants_stall(struct stalls *stalls, const struct identity *vcpu, uint64_t start,
			uint64_t end)
{
	return selection_clip(container_of(stalls, struct perfetto_spans, stalls)->selection,
			      &start, &end);
}

/* As in the report, a stall is whole even where it reaches beyond the selected time. */
static int draw_stall(struct stalls *stalls, const struct stall *stall)
{
	struct perfetto_spans *spans = container_of(stalls, struct perfetto_spans, stalls);
	struct stall in_ns = stall_in_ns(stall, analysis_host(stalls->analysis));
	char name[LABEL_BYTES + 16];
	struct perfetto_slice slice = {
		"stall",
		name,
		{ { "steal", ARG_ID, (int64_t)in_ns.steal },
		  { "throttled", ARG_ID, (int64_t)in_ns.throttled },
		  { "blocked", ARG_ID, (int64_t)in_ns.blocked },
		  { "host_time", ARG_ID, (int64_t)in_ns.host_time },
		  { "cpu", ARG_ID, (int32_t)stall->cpu },
		  { "pid", ARG_ID, stall->who.pid },
		  { "partial", ARG_FLAG, !!(stall->flags & STALL_PARTIAL) } },
	};

	if (!stall_is_selected(spans->selection, stall))
		return 0;
	snprintf(name, sizeof(name), "%s: %s", stall_kind_name(stall_kind(stall)),
		 label_culprit(stall).text);
	return perfetto_slice(spans->writer, vcpu_track(spans->writer, &stall->who, VCPU_STALLS),
			      stall->start, stall->end, &slice);
}

static bool is_selected(const struct selection *selection, const struct vm_exit *exit)
{
	return selection_has_cpu(selection, exit->cpu) &&
	       selection_has_time(selection, exit->time) &&
	       selection_has_identity(selection, exit->who);
}

static int begin_exit(struct vm_exits *exits, const struct vm_exit *exit)
{
	struct perfetto_spans *spans = container_of(exits, struct perfetto_spans, exits);
	struct short_text reason = vm_exit_name(exit->reason);
	struct perfetto_track *track;

	if (!is_selected(spans->selection, exit))
		return 0;
	track = vcpu_track(spans->writer, exit->who, VCPU_EXITS);
	/* If the last exit's VM entry was never seen, close that slice with zero length. */
	perfetto_end(spans->writer, track, 0);
	return perfetto_begin(spans->writer, track, exit->time,
			      &(struct perfetto_slice){ "exit", reason.text });
}

static int end_exit(struct vm_exits *exits, const struct vm_exit *exit)
{
	struct perfetto_spans *spans = container_of(exits, struct perfetto_spans, exits);

	if (is_selected(spans->selection, exit))
		perfetto_end(spans->writer, vcpu_track(spans->writer, exit->who, VCPU_EXITS),
			     exit->resumed);
	return 0;
}

void perfetto_spans_init(struct perfetto_spans *spans, struct perfetto *writer,
			 struct analysis *analysis, const struct selection *selection)
{
	spans->listener = (struct listener){ .span = draw_span };
	spans->writer = writer;
	spans->selection = selection;
	vcpu_states_init(&spans->states, analysis);
	spans->states.interval = draw_wait;
	stalls_init(&spans->stalls, &spans->states);
	spans->stalls.wants = wants_stall;
	spans->stalls.found = draw_stall;
	vm_exits_init(&spans->exits, analysis);
	spans->exits.exit = begin_exit;
	spans->exits.resumed = end_exit;
}

int perfetto_spans_finish(struct perfetto_spans *spans)
{
	return vcpu_states_finish(&spans->states) ?: stalls_finish(&spans->stalls);
}

void perfetto_spans_done(struct perfetto_spans *spans)
{
	stalls_done(&spans->stalls);
	vcpu_states_done(&spans->states);
	vm_exits_done(&spans->exits);
}
