"""Once all has ended, compares what is on record with what really happened."""

import gc
import json
from collections import Counter, defaultdict
from types import FunctionType, ModuleType

from headrace.agent.attempt import Attempt
from headrace.core.job import Job
from headrace.model.job.explanation import OUTPUT_LOST
from headrace.model.job.states import INACTIVE, Result
from headrace.model.jobspec.output_limit import gap_mark
from headrace.model.jobspec.updates import MEM_PATH, RETRIES_PATH
from headrace.store.listing import rows_by_id
from headrace.store.rows import row_of


def audit(cluster):
    judge, disk = cluster.judge, cluster.judge.disk
    ids = [job_id for (job_id,) in disk.database.read("SELECT id FROM jobs ORDER BY id")]
    jobs = [disk.job(job_id) for job_id in ids]
    _check_submits(judge, jobs)
    _check_projections(disk, jobs)
    for job in jobs:
        assert job.state is INACTIVE, f"{job.id} has not ended on disk"
        events, exec_events = (disk.events.all_of(job.id, log) for log in ("main", "exec"))
        _check_eventlog(job, events)
        _check_result(judge, job)
        _check_output(judge, job, exec_events)
        _check_use(judge, job)
        cluster.world.reached[f"job {job.result}"] += 1
    recorded = {(job.id, number) for job in jobs for number in range(1, job.next_attempt)}
    assert recorded >= judge.tasks.keys(), f"{judge.tasks.keys() - recorded} ran off the record"
    for machine in cluster.machines:
        assert not machine.tasks, f"{', '.join(map(str, machine.tasks.values()))} still runs"
        assert not reachable(machine.program, Attempt), f"{machine} remembers an attempt"
    assert not reachable(judge.core, Job, judge.core.timers), "the core remembers an ended job"


def _habits(disk, job):
    return json.loads(json.loads(disk.jobspecs.command(job.id)[0])[1])


def _check_submits(judge, jobs):
    """Each submit that was acknowledged was taken once, and one that was refused not at all."""
    taken = defaultdict(list)
    for job in jobs:
        if not job.binding("rerun_of"):
            taken[_habits(judge.disk, job)["serial"]].append(job.id)
    for submit in judge.submits:
        ids = taken.pop(submit.habits["serial"], None)
        assert ids == submit.ids, f"a submit was answered with {submit.ids}, and made {ids}"
    assert not taken, f"nobody submitted {list(taken.values())}"


def _check_projections(disk, jobs):
    rows = rows_by_id(disk.database.connection, [job.id for job in jobs])
    for job in jobs:
        folded = json.loads(json.dumps(row_of(job)))
        assert json.loads(rows[job.id]) == folded, f"the listing of {job.id} is not its eventlog's"
    counted = Counter({status: count for _, status, count in disk.counts()})
    assert counted == Counter(str(job.result) for job in jobs), "the counts are not the jobs'"


def _check_eventlog(job, events):
    asked = [
        event.context["request"]
        for event in events
        if event.name in ("grow-request", "shrink-request")
    ]
    answers = ("grow", "shrink", "resize-lapse")
    answered = [event.context["request"] for event in events if event.name in answers]
    assert asked == sorted(answered), f"a resize of {job.id} got no answer"
    urgency = None
    for event in events:
        if event.name in ("submit", "urgency"):
            urgency = event.context["urgency"]
        assert urgency or event.name != "alloc", f"{job.id} was given resources while it was held"
    if job.attempt:
        assert min(job.current.usage.seconds) >= 0 and job.t_run <= job.t_inactive, (
            "time ran backwards"
        )


def _check_result(judge, job):
    if job.attempt:
        retries = max(_habits(judge.disk, job)["retries"], job.updated(RETRIES_PATH, 0))
        assert job.current.tries <= retries + 1, f"{job.id} was tried too often"
    if job.fatal and job.fatal.type == "oom":  # a node has far more than any task needs
        assert MEM_PATH not in job.auto, f"{job.id} was not tried again with more memory"
    if job.result is Result.COMPLETED:
        tasks = judge.tasks.get((job.id, job.current.number), {})
        assert 0 in tasks, f"{job.id} completed without running"
        # A task that a shrink sends away may end as it likes.
        for task in [tasks[0]] if job.current.resizing.count else tasks.values():
            assert task.status == 0, f"{job.id} completed, but {task} ended with {task.status}"


def _check_use(judge, job):
    """Nothing is counted twice, or made up. Only with a lost node may some be missing."""
    if not job.attempt:
        return
    tasks = [
        t for n in range(1, job.next_attempt) for t in judge.tasks.get((job.id, n), {}).values()
    ]
    usage, held = job.current.usage, Counter()
    for task in tasks:
        held[task.attempt, task.machine.rank] += task.memory
    assert (usage.peak_mem or 0) <= max(held.values(), default=0), f"{job.id} never had its peak"
    used = sum(task.used for task in tasks)
    assert (usage.cpu_time or 0) <= used + 1e-3, f"{job.id} used less CPU time than is on record"
    if job.result is Result.COMPLETED and not job.current.resizing.count:
        assert usage.peak_mem >= tasks[-1].memory, f"{job.id} used more memory than is on record"
    if job.fatal and job.fatal.type == "oom":
        limit = min(node.memory for node in job.current.first.nodes)
        assert job.current.resizing.count or usage.peak_mem > limit, f"{job.id} had memory left"
    for reading in judge.disk.readings.of(job.id):
        assert reading.memory <= held[reading.attempt, reading.rank], f"{job.id} has {reading}"
        tasks[0].world.reached["reading kept"] += 1


def _check_output(judge, job, exec_events):
    """Nothing is doubled or out of order. Only with a lost node may the end be missing.

    A full disk may leave gaps, which the job's memo must own up to.
    """
    stored, cursor, more = defaultdict(bytes), 0, True
    left_out, after_gap, gaps = judge.disk.outputs.left_out(job.id), defaultdict(bytes), 0
    while more:
        chunks, data, cursor, more = judge.disk.outputs.page(job.id, cursor)
        for attempt, rank, _, _, size in chunks:
            chunk, data = data[:size], data[size:]
            if chunk == gap_mark(left_out):
                gaps += 1
            else:
                (after_gap if gaps else stored)[attempt, rank] += chunk
    lost = {
        (event.context.get("attempt", 1), event.context["rank"])
        for event in exec_events
        if event.name == "shell.lost"
    }
    if job.template.output_limit and OUTPUT_LOST in (job.memo or ()):
        return  # the notice of a full disk is output too, and may be cut itself
    size = sum(map(len, (*stored.values(), *after_gap.values())))
    assert size <= (job.template.output_limit or size), f"{job.id} has output past its limit"
    if left_out:
        assert gaps == 1, f"{job.id} has {gaps} marks of its gap"
        _check_clipped(judge, job, stored, after_gap, size + left_out, lost)
        return
    for attempt in range(1, job.next_attempt):
        for task in judge.tasks.get((job.id, attempt), {}).values():
            kept = stored.pop((attempt, task.rank), b"")
            if OUTPUT_LOST in (job.memo or ()):
                printed = iter(task.printed.splitlines())
                lines = [line for line in kept.splitlines() if line.startswith(b"line")]
                assert all(line in printed for line in lines), f"the output of {task} is garbled"
                continue
            assert task.printed.startswith(kept), f"the output of {task} is garbled"
            whole = kept == task.printed
            assert whole or (attempt, task.machine.rank) in lost, f"{task} lost output"
            task.world.reached["output kept"] += bool(kept)
    assert not stored, f"{job.id} has output that no task printed"


def _check_clipped(judge, job, starts, ends, counted, lost):
    """The start and the end are kept, and every byte between them is counted once."""
    tasks = [
        t for n in range(1, job.next_attempt) for t in judge.tasks.get((job.id, n), {}).values()
    ]
    printed = sum(len(task.printed) for task in tasks)
    assert job.template.output_limit < counted <= printed, f"{job.id} was cut without need"
    assert lost or counted == printed, f"{job.id} printed {printed} bytes, not {counted}"
    for task in tasks:
        start, end = starts[task.attempt, task.rank], ends[task.attempt, task.rank]
        rest = task.printed.removeprefix(start)
        assert task.printed.startswith(start), f"the start of the output of {task} is garbled"
        assert end in rest if lost else rest.endswith(end), f"the end of {task}'s is garbled"
    tasks[0].world.reached["output clipped"] += 1


def reachable(root, kind, *apart_from):
    """Whether the product's own objects lead to one of this kind."""
    seen, todo = set(map(id, apart_from)), [root]
    while todo:
        item = todo.pop()
        if id(item) in seen or isinstance(item, type | ModuleType):
            continue
        seen.add(id(item))
        if isinstance(item, kind):
            return True
        if isinstance(item, FunctionType):
            todo += item.__closure__ or ()
        elif not type(item).__module__.startswith("simulation"):
            todo += filter(gc.is_tracked, gc.get_referents(item))
    return False
