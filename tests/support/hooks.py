# SPDX-License-Identifier: MIT
"""The rules of docs/tasks.md, held against the output of `ptwho events --json`."""
EXECUTOR_MOVES = {
    "poll_start": ("idle", "scheduling"), "executor_idle": ("scheduling", "idle"),
    "idle": ("idle", "idle"), "task_exec_begin": ("scheduling", "polling"),
    "task_exec_end": ("polling", "scheduling"),
}
HOOKS = {*EXECUTOR_MOVES, "task_new", "task_end", "task_ready_begin", "task_name_set",
         "task_priority_set", "task_deadline_set"}


def after(hook, state, woken):
    """A task's next state, or None if the hook is not allowed in this one."""
    return {
        "task_new": {None: "spawned"},
        "task_ready_begin": {"spawned": "waiting", "idle": "waiting", "running": "running"},
        "task_exec_begin": {"waiting": "running"},
        "task_exec_end": {"running": "waiting" if woken else "idle"},
        "task_end": {state: state and "ended"},
    }.get(hook, {state: state}).get(state)


def check(events):
    """Asserts that the hooks are in time order, follow both state machines and all pair up.

    Events must have their context. Returns the number of hooks.
    """
    assert [event["time"] for event in events] == sorted(event["time"] for event in events)
    tasks, woken, executors, running = {}, set(), {}, {}
    hooks = [event for event in events if event["provider"] == "task" and event["name"] in HOOKS]
    for event in hooks:
        hook, fields, context = event["name"], event["fields"], event["context"]
        scope = (context["vm_pid"], context["cr3"]) if fields["source"] == "markers" else None
        executor, task = (scope, fields.get("executor")), (scope, fields.get("task"))
        if hook in EXECUTOR_MOVES:
            assert executors.get(executor, "idle") == EXECUTOR_MOVES[hook][0], event
            executors[executor] = EXECUTOR_MOVES[hook][1]
        if hook == "task_exec_begin":
            running[executor] = task
        if hook == "task_exec_end":
            was = running.pop(executor)
            assert was == ("ended" if fields["state"] == "ended" else task), event
            if was == "ended":
                continue
        if "task" not in fields:
            continue
        assert fields["state"] == after(hook, tasks.get(task), task in woken), event
        tasks[task] = fields["state"]
        if hook == "task_ready_begin" and fields["state"] == "running":
            woken.add(task)
        if hook in ("task_exec_end", "task_end"):
            woken.discard(task)
        if hook == "task_end":
            del tasks[task]
            running.update({key: "ended" for key, value in running.items() if value == task})
    assert not tasks and not running and set(executors.values()) <= {"idle"}
    return len(hooks)
