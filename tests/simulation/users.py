"""The requests that users make, through the manager's real handlers."""

import json
from functools import partial
from types import SimpleNamespace

from headrace.model.job.urgency import DEFAULT
from headrace.model.jobspec.updates import (
    CORES_PATH,
    DURATION_PATH,
    MEM_PATH,
    RETRIES_PATH,
    THROTTLE_PATH,
)
from headrace.sched.policies import BUILT_IN

from simulation.workload import draw_jobs


class Users:
    def __init__(self, cluster):
        self._cluster, self._world, self._judge = cluster, cluster.world, cluster.judge
        self._scenario = scenario = cluster.scenario
        self.left = scenario.requests
        self.waiting = 0  # requests that have had no answer yet
        self._acknowledged = []
        self._moves = [self._submit] * 8 + [self._cancel, self._set_urgency] * 2
        if not scenario.stream or self._world.chance(0.3):
            self._moves += [self._submit] * 3 + [self._requeue, self._update, self._drain]
        if self._world.chance(0.5):
            self._moves += [self._update_waiting] * 3
        if scenario.elastic:
            self._moves += [self._grow, self._shrink] * 4
        if scenario.suspends:
            self._moves += [self._suspend] * 3
        rare = [self._rerun, self._signal, self._load_policy, self._cancel_all, self._shut_down]
        rare += [self._set_urgencies, self._close_dag, self._send_or_clear]
        self._moves += [move for move in rare if self._world.chance(0.3)]
        self._act_in_time()

    def at_boundary(self):
        # Prefetch begins only after several jobs in a row have ended undisturbed.
        if self._world.chance(0.01 if self._scenario.stream else 0.05):
            self._world.after(0, self._act)

    def clear_the_way(self):
        """Undoes what may rightly keep a job waiting for ever."""
        core = self._judge.core
        if self.waiting or not self._cluster.listener:
            return
        for job in core.jobs.values():
            if job.urgency == 0 and not job.running:
                self._ask("SetUrgency", id=job.id, urgency=DEFAULT)
            elif job.running and job.current.suspension and not job.current.suspension.waits:
                self._ask("Resume", id=job.id)
        for rank in core.registry.drains:
            self._ask("UndrainNodes", targets=str(rank), reason="", force=True)
        for dag in sorted({job.dag for job in core.jobs.values() if job.dag}):
            self._ask("CloseDag", dag=dag)
        if any("message=go" in job.dependencies for job in core.jobs.values()):
            self._ask("SendMessage", name="go", is_global=False)

    def _act_in_time(self):
        if self.left:
            self._act()
            self._world.after(self._world.span(0.1, 0.6), self._act_in_time)

    def _act(self):
        if self.left and self._cluster.listener and self.waiting < 4:
            self.left -= 1
            self._world.random.choice(self._moves if self._judge.core.jobs else [self._submit])()

    def _ask(self, op, on_reply=lambda reply: None, **fields):
        self.waiting += 1
        self._send({"op": op, **fields}, on_reply)

    def _send(self, request, on_reply):
        if self._cluster.listener:
            shown = {k: v for k, v in request.items() if k not in ("op", "jobs")}
            self._world.note("user", f"asks {request['op']}", shown)
            self._cluster.listener.ask(request, partial(self._answered, request, on_reply))
        else:
            self._world.after(0.1, self._send, request, on_reply)

    def _answered(self, request, on_reply, reply):
        op = request["op"]
        if reply is None and op == "Submit":  # as the real client does
            self._world.reached["submit repeated"] += 1
            self._send(request, on_reply)
            return
        self.waiting -= 1
        if reply is not None:
            # The text of an error may name the run's directory.
            refused = reply.get("kind")
            self._world.note("user", f"{op} {'refused' if refused else 'done'}", refused or reply)
            assert "malformed" not in reply.get("error", ""), reply
            assert refused not in ("FormatError", "HeadraceError"), reply
            on_reply(reply)

    def _job(self, running=None):
        """Users see the jobs as they are, and prefer those for which the request makes sense."""
        core = self._judge.core
        jobs = list(core.jobs.values())
        apt = [job for job in jobs if running in (None, job.running)]
        if core.prefetch.jobs and self._world.chance(0.7):
            self._world.reached["request about a prefetched job"] += 1
            followed = [core.jobs[job_id] for job_id in core.prefetch.holding]
            apt = followed if self._world.chance(0.3) else list(core.prefetch.jobs.values())
        return self._world.random.choice(apt or jobs)

    def _submit(self):
        pick = self._world.random.choice
        template, copies, command = draw_jobs(self._cluster, self._acknowledged)
        submit = SimpleNamespace(habits=json.loads(command[1]), copies=copies, ids=None)

        def answered(reply):
            if "first" in reply:
                submit.ids = list(range(reply["first"], reply["first"] + copies))
                self._acknowledged.append(submit)
            self._judge.submit_answered(submit)

        has_limit = copies > 1 and self._world.chance(0.25)
        if has_limit and submit.habits["failing"] and self._world.chance(0.7):
            self._world.after(self._world.span(0.1, 1), self._rerun)
        members = [job.id for job in self._judge.core.jobs.values() if job.dag and job.running]
        token = f"{submit.habits['serial']:x}"
        self._ask(
            "Submit",
            answered,
            token=token,
            environments=[{}],
            templates=[[template, 0]],
            jobs=[[0, command, None]] * copies,
            urgency=pick([DEFAULT] * 6 + [0, 10, 20, 31]),
            flags=[],
            submitter=pick(members) if members else None,
            max_fails=[token, pick([1, 2])] if has_limit else None,
            throttle=[token, 2]
            if self._world.chance(0.2 if self._scenario.stream else 0.1)
            else None,
        )

    def _cancel(self):
        job_id = self._job().id
        done = partial(self._judge.cancel_answered, job_id)
        self._ask("Raise", done, id=job_id, type="cancel", severity=0, note="")

    def _cancel_all(self):
        self._ask("CancelAll", userid=None, statuses=[self._world.random.choice(["sched", "run"])])

    def _set_urgency(self):
        urgency = self._world.random.choice([0, 0, 5, DEFAULT, 31])
        self._ask("SetUrgency", id=self._job(running=False).id, urgency=urgency)

    def _set_urgencies(self):
        self._ask("SetUrgencies", userid=None, urgency=self._world.random.choice([0, 5, 20]))

    def _signal(self):
        self._ask("Kill", id=self._job(running=True).id, signal=10)

    def _requeue(self):
        self._ask("Requeue", id=self._job(running=True).id, note="")

    def _suspend(self):
        job_id = self._job(running=True).id
        self._ask("Suspend", id=job_id, note="")
        self._world.after(self._world.span(0.01, 1), partial(self._ask, "Resume", id=job_id))

    def _update(self):
        job_id, seconds = self._job(running=True).id, self._world.random.choice([0.3, 2.0])
        self._judge.updated.add(job_id)
        self._ask("Update", id=job_id, updates={DURATION_PATH: seconds})

    def _update_waiting(self):
        pick, job = self._world.random.choice, self._job(running=False)
        if job.binding("throttle") and self._world.chance(0.7):
            self._judge.most_turns[job.binding("throttle")[0]] = 3
            self._ask("Update", id=job.id, updates={THROTTLE_PATH: pick([1, 3])})
            return
        cores = min(2, self._cluster.scenario.cores)  # or it could wait for a provider for ever
        updates = pick([{MEM_PATH: pick([20, 300]) << 20}, {CORES_PATH: pick([1, cores])}])
        updates |= pick([{}, {}, {RETRIES_PATH: 2}])
        if self._world.chance(0.5):
            self._ask("Update", id=job.id, updates=updates)
        else:
            self._ask("UpdateJobs", updates=updates, ids=pick([None, [job.id]]))

    def _grow(self):
        terms = {"shape": None, "same_nodes": self._world.chance(0.2), "by_itself": False}
        pick = self._world.random.choice
        count, disk = pick([(1, 0), (1, 0), (2, 0), (1, 1), (0, 1), (0, 2)])
        terms |= {"duration": pick([None, 0.05, 0.3]), "timeout": pick([None, None, 0, 0.2])}
        terms["pools"] = {"disk": disk} if disk else None
        job_id, regrets = self._job(running=True).id, self._world.chance(0.2)

        def answered(reply):
            if regrets:
                self._ask("CancelGrowth", id=job_id)

        self._ask("Grow", answered, id=job_id, count=count, **terms)

    def _shrink(self):
        job_id, by_itself = self._job(running=True).id, self._world.chance(0.3)
        job = self._judge.core.jobs[job_id]
        pools = {"disk": 1} if job.running and job.current.pools else None
        count = None if pools else 1
        self._ask("Shrink", id=job_id, count=count, ranks=None, by_itself=by_itself, pools=pools)

    def confirm_shrink(self, job_id):
        """What a job that is only told of a shrink does, unless it is too slow."""
        if self._world.chance(0.9):
            self._world.after(
                self._world.span(0.005, 0.3), partial(self._ask, "ConfirmShrink", id=job_id)
            )

    def _drain(self):
        rank = str(self._world.random.randrange(self._scenario.nodes))
        self._ask("DrainNodes", targets=rank, reason="", mode="all")
        undrain = partial(self._ask, "UndrainNodes", targets=rank, reason="", force=True)
        self._world.after(self._world.span(0.05, 1), undrain)

    def _close_dag(self):
        if dag := self._job().dag:
            self._ask("CloseDag", dag=dag)

    def _send_or_clear(self):
        if self._world.chance(0.6):
            self._ask("SendMessage", name="go", is_global=False)
        else:
            self._ask("ClearSymbol", symbol="go", is_global=False)

    def _rerun(self):
        self._judge.reruns_asked = True
        chance = self._world.chance
        request = {"ids": None, "dag": None, "canceled": chance(0.5), "downstream": chance(0.5)}
        if self._acknowledged and chance(0.5):
            request["ids"] = self._world.random.choice(self._acknowledged).ids[:1]
        if chance(0.3):
            request["updates"] = {CORES_PATH: 1}
        self._ask("Rerun", dry_run=False, **request)

    def _load_policy(self):
        self._ask("LoadPolicy", name=self._world.random.choice(list(BUILT_IN)))

    def _shut_down(self):
        self._judge.shutdown_asked = True
        self._ask("Shutdown", wait=False)
