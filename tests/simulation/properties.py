"""The properties of the elastic policy. They count cores by themselves, and ask no scheduler."""

import json
import math
from collections import Counter
from types import SimpleNamespace

from headrace.formats.count import parse_count
from headrace.model.job.held import held_at
from headrace.model.job.info import ROW_FIELDS
from headrace.model.job.states import SCHED
from headrace.model.resources.rset import ResourceSet, describe
from headrace.store.listing import rows_by_id


class Seen:
    """A job, by what it was submitted with and the cores that it has on each node."""

    def __init__(self, rounds, job):
        self.job, self.options, self._scenario = job, rounds.options[job.id], rounds.scenario
        self.by_node = "nodes" in self.options
        self.sizes = parse_count(self.options["nodes" if self.by_node else "ntasks"])
        self.unit = self._scenario.cores if self.by_node else 1
        self.ranks, self.most_cores = self._scenario.queues[self.options["queue"]]
        shares = job.current.shares_of(job.current.held) if job.running else ()
        self.cores = Counter({share.rank: len(share.cores) for share in shares})
        self.size = self.cores.total() // self.unit
        self.is_suspended = bool(job.running and job.current.suspension)
        self.borrows = self.options.get("malleable") and job.running and not self.is_suspended
        minimum = {rank: n for rank, n, *_ in job.current.minimum} if self.borrows else self.cores
        self.loan = self.cores - Counter(minimum)

    def __repr__(self):
        return f"{self.job.id} {self.options} on {dict(self.cores)}"

    def level(self, size):
        return (size - self.sizes.minimum) * self.unit / self.options["weight"]

    def places(self, in_service):
        """The sets of nodes, within one of which it has to lie."""
        racks, ranks = self._scenario.racks, in_service.intersection(self.ranks)
        if "same" not in self.options:
            return [ranks]
        names = {racks[rank] for rank in self.cores} or set(racks)
        return [{rank for rank in ranks if racks[rank] == name} for name in names]

    def units_in(self, cores, ranks):
        return sum(cores[rank] // self.unit for rank in ranks)


def check_quiet(rounds):
    core, scenario = rounds.core, rounds.scenario
    jobs = [Seen(rounds, job) for job in core.jobs.values()]
    in_service = core.nodes.up - core.registry.drains.keys()
    idle = Counter(dict.fromkeys(in_service, scenario.cores))
    for seen in jobs:
        idle -= Counter() if seen.is_suspended else seen.cores
    left_to_user = scenario.user_cores - sum(seen.cores.total() for seen in jobs)
    assert left_to_user >= 0, "the user's limit is passed"
    for seen in jobs:
        if seen.job.running:
            _check_limits(seen, in_service)
            _check_shown(rounds, seen)
    _check_waiting(rounds, jobs, idle, in_service, left_to_user)
    in_service -= {rank for seen in jobs if seen.is_suspended for rank in seen.cores}
    borrowers = [seen for seen in jobs if seen.borrows]
    for seen in borrowers:
        _check_share(seen, borrowers, idle, in_service, left_to_user)
    rounds.world.reached["shares compared"] += len(borrowers) > 1


def _check_limits(seen, in_service):
    """No growth passes a limit that a submit would meet."""
    assert seen.cores.total() <= seen.most_cores, f"{seen} passes its queue's limit"
    assert set(seen.cores) <= set(seen.ranks), f"{seen} has left its queue's nodes"
    assert len(seen.places(in_service)) == 1, f"{seen} has left its rack"
    assert set(seen.loan) <= in_service, f"{seen} has a loan on a drained node"
    if seen.borrows:
        assert seen.sizes.largest_within(seen.size) == seen.size, f"{seen} has no allowed size"


def _check_shown(rounds, seen):
    """What a job is shown to hold is what it holds."""
    disk, job = rounds.cluster.judge.disk, seen.job
    (row,) = rows_by_id(disk.database.connection, [job.id]).values()
    listed = SimpleNamespace(**dict(zip(ROW_FIELDS, json.loads(row), strict=False)))
    shown = held_at(disk.events.all_of(job.id, "main"), math.inf)
    tasks = [t for m in rounds.cluster.machines for t in m.tasks.values() if t.job == job.id]
    held = job.current.shares_of(job.current.held)
    assert listed.ranks.strip("[]") == shown.ranks == describe(held).ranks, (
        f"{seen} is listed as {listed}"
    )
    if not seen.is_suspended:
        assert listed.ncores == shown.ncores == seen.cores.total(), f"{seen} is listed as {listed}"
    used = {(task.machine.rank, cpu) for task in tasks for cpu in task.cpus}
    assert used <= {(share.rank, core) for share in held for core in share.cores}, seen
    if seen.options.get("on_resize") in ("tasks", "restart"):
        assert listed.ntasks == len(tasks) == seen.size, f"{seen} runs {len(tasks)} tasks"


def _check_waiting(rounds, jobs, idle, in_service, left_to_user):
    """Nothing is idle or lent that the first in line could use, unless it is kept for another."""
    waiting = [seen for seen in jobs if seen.job.state is SCHED]
    growing = any(seen.job.running and seen.job.current.resizing.growing for seen in jobs)
    reserved = any("start_at" in seen.options for seen in waiting)
    if growing or reserved or rounds.core.suspensions.waiting():
        return
    whole = Counter(dict.fromkeys(in_service, rounds.scenario.cores))
    loans = sum((seen.loan for seen in jobs), Counter())
    free, left_to_user = idle + loans, left_to_user + loans.total()

    def fits(seen, cores):
        return any(seen.units_in(cores, r) >= seen.sizes.minimum for r in seen.places(in_service))

    in_line = [s for s in waiting if fits(s, whole) and s.sizes.minimum * s.unit <= left_to_user]
    in_line.sort(key=lambda seen: (-seen.job.priority, seen.job.id))
    # The first of each queue has a reservation, which the others must not delay.
    first = list({seen.options["queue"]: seen for seen in reversed(in_line)}.values())
    if rounds.scenario.policy == "learned":  # it has its own order within a priority
        first += [seen for seen in in_line if seen.job.priority == in_line[0].job.priority]
    if rounds.scenario.policy == "conservative" and in_line[1:]:  # each has a reservation
        first = []
    assert not (first and all(fits(seen, free) for seen in first)), f"{first} could run on {free}"
    rounds.world.reached["first in line checked"] += bool(first)


def _check_share(seen, borrowers, idle, in_service, left_to_user):
    """Its next size fits neither in what is idle, nor with what richer jobs could spare."""
    size = seen.sizes.next_after(seen.size, seen.most_cores // seen.unit)
    if not size or seen.job.current.resizing.growing:
        return
    step, (ranks,) = size - seen.size, seen.places(in_service)
    if step * seen.unit > left_to_user:
        return
    units = seen.units_in(idle, ranks)
    assert units < step, f"{seen} could grow on {idle}"
    for other in borrowers:
        if other is not seen and other.unit >= seen.unit:
            fair = (n for n in range(other.size + 1) if other.level(n) <= seen.level(size))
            surplus = other.size - other.sizes.largest_within(max(fair))
            units += min(surplus, other.units_in(other.loan, ranks)) * other.unit // seen.unit
    assert units < step, f"{seen} lacks its share beside {borrowers}"


def check_resizes(rounds, events, changes):
    """One change costs a job one resize, or a move: a shrink here, and a growth elsewhere."""
    changes += sum(upsets_plans(event) or _is_preemption(event) for _, event in events)
    counts = Counter((job_id, event.name) for job_id, event in events)
    for job_id in rounds.options:
        shrinks, growths = counts[job_id, "shrink"], counts[job_id, "grow"]
        assert max(shrinks, growths) <= changes, f"{job_id}: {shrinks} shrinks, {growths} growths"
        if changes == 1 and shrinks and growths:
            left, came = (_cores_of(events, job_id, name) for name in ("shrink", "grow"))
            assert came - left and left - came, f"{job_id} gave up what it then took again"
            rounds.world.reached["job moved"] += 1
        rounds.world.reached["job resized"] += changes == 1 and bool(shrinks or growths)


def check_on_time(rounds, job_id, events):
    """A reservation that was called safe starts on time."""
    starts = [event.timestamp for key, event in events if (key, event.name) == (job_id, "alloc")]
    if not any(_is_failed_prolog(event) for _, event in events):
        assert starts, f"{job_id} was called safe, and did not start"
        assert 0 <= starts[0] - rounds.options[job_id]["start_at"] < 0.2, f"{job_id} was late"
        rounds.world.reached["reservation kept"] += 1
        preempted = any(_is_preemption(event) for _, event in events)
        rounds.world.reached["reservation kept by preemption"] += preempted


def upsets_plans(event):
    """Whether it is a further change in the machine, which the round's own has set off."""
    return event.name in ("suspend", "resume") or _is_failed_prolog(event)


def _is_failed_prolog(event):
    return event.name == "prolog-finish" and event.context["status"] != 0


def _is_preemption(event):
    return event.name == "abort" and event.context["type"] == "preempt"


def _cores_of(events, job_id, name):
    (event,) = (event for key, event in events if (key, event.name) == (job_id, name))
    shares = ResourceSet.from_dict(event.context["R"]).nodes
    return Counter({share.rank: len(share.cores) for share in shares})
