"""Holds the product to its promises while it runs.

The core's own checker sees every step. All else is judged from outside: by what the fake processes
experience, and by what a second connection finds committed in the database.
"""

import math
import signal
from collections import Counter, defaultdict

from headrace.agent.workers import STALL_SECONDS
from headrace.core.invariants import InvariantChecker
from headrace.model.job.ordinary_run import OrdinaryRun
from headrace.model.job.states import INACTIVE, Result
from headrace.store.database import Database
from headrace.store.store import Store

from simulation.scenario import KILL_GRACE_SECONDS
from simulation.sweeps import Sweeps

_SLACK_SECONDS = 0.1  # for a daemon to wake, and a process to die
_MOST_RELOADS_A_SECOND = 200


class Judge:
    def __init__(self, world, scenario, database_path):
        self._world, self._scenario = world, scenario
        self._checker = InvariantChecker()
        self._sweeps = Sweeps(world.reached)
        self._database = Database(database_path)
        self.disk = Store(self._database)
        self.core = None
        self.tasks = defaultdict(dict)  # by job and attempt, then by rank
        self.submits = []  # those that were answered
        self.updated = set()  # jobs whose limit a user may have changed
        self.most_turns = {}  # of the throttles that a user may have raised
        self.stalled = set()  # jobs that have waited on a file, which counts against their limit
        self.limits_move = False  # as they do with the end of an allocation
        self.reruns_asked = self.shutdown_asked = False
        self.on_shrink_request = lambda job_id: None
        self._scripts = defaultdict(list)  # by job, kind and machine
        self._seen = {}  # keeps each job's template in the store's cache
        self._reloads = Counter()  # by the second
        self._newest_id = 0
        self._fresh_core = False
        self._stirred = set()  # machines on which a task has started

    def close(self):
        self._database.close()

    def reloaded(self, engine):
        self.core, self._fresh_core = engine.core._core, True
        self._reloads[second := int(self._world.now)] += 1
        assert self._reloads[second] < _MOST_RELOADS_A_SECOND, "the manager spins on a failure"

    def committed(self, core, step, wrote):
        if not (wrote or step.orders or self._fresh_core):
            return
        self._fresh_core = False
        reached = self._world.reached
        reached["step"] += 1
        self._checker.after_step(core, step)
        self._sweeps.committed(step)
        for job, event in (*step.events, *step.exec_events):
            self._world.note("eventlog", event.name, (job.id, event.context))
            if event.name == "submit":
                assert job.id > self._newest_id, "ids must keep rising"
                self._newest_id = job.id
            elif event.name == "shrink-request" and job.template.elasticity.mode == "notify":
                self.on_shrink_request(job.id)
            elif event.name in ("abort", "exception"):
                reached[f"{event.context['type']} failure"] += 1
                reached["prefetched job written off"] += "may have started" in event.context["note"]
                reached["node silent"] += "was silent" in event.context["note"]
            elif event.name == "size":
                reached["sized from history"] += bool(event.runs)
                reached["sized larger"] += bool(event.raised)
            elif event.name in ("alloc", "realloc") and job.attempt.first is event.resources:
                self._check_memory_granted(job)
            elif event.name == "release" and not event.context["final"]:
                reached["partial release"] += 1
        reached["ordinary run"] += sum(type(event) is OrdinaryRun for _, event in step.posted)
        for _, order in step.orders:
            reached[f"{type(order).__name__} order"] += 1

    def _check_memory_granted(self, job):
        """It is what the stored events ask for. A job that was only sent ahead is given none."""
        stored, nodes = self.disk.job(job.id), job.current.first.nodes
        if stored.running and stored.current.live and not stored.shape.exclusive:
            slots = sum(len(node.cores) for node in nodes) // stored.shape.slots[0].cores
            granted = sum(node.memory for node in nodes)
            assert granted == slots * stored.shape.memory, f"{job.id} got {granted} bytes"

    def submit_answered(self, submit):
        self.submits.append(submit)
        for job_id in submit.ids or ():
            assert self.disk.has_job(job_id), f"{job_id} was acknowledged before its commit"

    def cancel_answered(self, job_id, reply):
        if "error" not in reply:
            assert self.disk.job(job_id).fatal, f"{job_id}'s cancel was answered before its commit"

    def started(self, task):
        job = self._seen[task.job] = self.disk.job(task.job)
        assert job, f"{task} started before its job was committed"
        if job.next_attempt <= task.attempt:
            sent = any(job.id in ids for ids in self.disk.saved().prefetched.values())
            assert sent and job.next_attempt == task.attempt, f"{task} started off the record"
            assert job.urgency, f"{task} started while it was held"
            assert not job.fatal, f"{task} started after its cancel"
            self._world.reached["prefetched start"] += 1
            self._world.reached["prefetched start on several nodes"] += self._scenario.nodes > 1
            self._world.reached["prefetched dependent"] += "chain" in task.habits
            self._world.reached["prefetched under a throttle"] += bool(job.binding("throttle"))
        if task.kind == "task":
            self._task_started(task)
        else:
            runs = self._scripts[task.job, task.kind, task.machine]
            again = any(run.attempt == task.attempt for run in runs)
            assert job.current.resizing.count or not again, f"{task} started twice"
            runs.append(task)

    def signaled(self, task, number):
        # A shutdown takes a job that is within a second of its limit for one that has reached it.
        exact = not (self.shutdown_asked or task.job in self.stalled)
        # The limit runs from the start's beginning, so a stall of the agent within it counts.
        exact &= not (task.parent.has_stalled and self._world.now == task.began)
        if number == signal.SIGALRM and exact and self._has_fixed_limit(task):
            began = min(other.began for other in self.tasks[task.job, task.attempt].values())
            # Time frozen is not taken off: the manager's count holds, which a late Resume exceeds.
            used = self._world.now - began
            assert used > task.habits["limit"] - _SLACK_SECONDS, f"{task} timed out after {used}s"

    def ended(self, task):
        overtime = self._world.now - task.began - (task.habits.get("limit") or math.inf)
        if task.job in self.stalled:  # its tasks get no signal until the start is seen to hang
            overtime -= STALL_SECONDS
        if task.frozen_at is not None or task.time_frozen:
            return  # the manager's count of the suspension holds, which a late order makes longer
        if overtime > KILL_GRACE_SECONDS + _SLACK_SECONDS and self._has_fixed_limit(task):
            assert task.parent.has_stalled or not task.parent.alive, f"{task} outlived its limit"

    def at_rest(self, daemon):
        """Within one turn, repeated orders may give a core away just before taking it back."""
        if daemon.machine in self._stirred:
            self._stirred.remove(daemon.machine)
            users = {}
            for task in daemon.machine.tasks.values():
                for unit in (*task.cpus, *task.gpus):
                    if task.frozen_at is not None and unit in task.cpus:
                        continue
                    other = users.setdefault(unit, task)
                    same = (other.job, other.attempt) == (task.job, task.attempt)
                    assert same or self._may_share(unit, task, other), (
                        f"{task} shares {unit} with {other}"
                    )
            used = Counter()
            for task in daemon.machine.tasks.values():
                used.update(task.gpu_shares)
            for gpu, total in used.items():
                assert total < 1.00001 and gpu not in users, f"GPU {gpu} is overcommitted"

    def _may_share(self, unit, *tasks):
        """A suspended job is thawed to end, or when the manager is away. Its GPUs are its own."""
        if unit in tasks[0].gpus:
            return False
        jobs = (self.disk.job(task.job) for task in tasks)
        return any(task.time_frozen for task in tasks) or any(
            job.attempt and job.current.suspension and (job.stop_reason or task.is_ending)
            for job, task in zip(jobs, tasks, strict=True)
        )

    def _task_started(self, task):
        siblings = self.tasks[task.job, task.attempt]
        assert task.rank not in siblings, f"{task} started twice"
        assert task.cpus, f"{task} is not bound"
        siblings[task.rank] = task
        self._stirred.add(task.machine)
        if "prolog" in self._scenario.scripts:
            prologs = self._scripts[task.job, "prolog", task.machine]
            assert any(run.status == 0 for run in prologs), f"{task} started without its prolog"
        if not self.reruns_asked:
            self._check_turn(task)

    def _check_turn(self, task):
        submitted = self._seen[task.job]
        if "chain" in task.habits and self.disk.has_job(task.job - 1):
            before = self.disk.job(task.job - 1)
            if before.template is submitted.template:
                assert self._has_met("afterok", before), f"{task} started out of its chain's order"
        if throttle := submitted.binding("throttle"):
            # A node that was given up for lost may still run a job that no longer counts.
            others = (self._seen[each.job] for each in task.machine.tasks.values())
            admitted = {job.id for job in others if job.binding("throttle") == throttle}
            counted = [key for key in admitted | {task.job} if not self.disk.job(key).fatal]
            most = self.most_turns.get(throttle[0], throttle[1])
            assert len(counted) <= most, f"{task} started beyond its throttle"
        if "after" in task.habits:
            scheme, ids = task.habits["after"]
            for other in map(self.disk.job, ids):
                assert self._has_met(scheme, other), f"{task} started against {scheme}:{other.id}"
                self._world.reached["dependency kept"] += 1

    def _has_met(self, scheme, job):
        """An agent may start a dependent before the manager knows of the success."""
        tasks = self.tasks.get((job.id, job.current.number if job.attempt else 1), {}).values()
        # Nor does an agent that was given up for lost know that the job has been failed for it.
        stands = not job.fatal or "node failure" in job.fatal.note
        succeeded = tasks and all(task.status == 0 for task in tasks) and stands
        return _MEETS[scheme](job) or (scheme in ("afterok", "afterany") and succeeded)

    def _has_fixed_limit(self, task):
        if not task.habits.get("limit") or task.job in self.updated or self.limits_move:
            return False
        job = self.disk.job(task.job)
        return not (job.updates or job.current.resizing.count) if job.attempt else True


_MEETS = {
    "afterstart": lambda job: job.started,
    "afterany": lambda job: job.state is INACTIVE,
    "afterok": lambda job: job.result is Result.COMPLETED,
    "afternotok": lambda job: job.state is INACTIVE and job.result is not Result.COMPLETED,
}
