"""A run that changes one thing at a time, and holds the elastic policy to its properties.

Jobs run until they are canceled. Each round has one change, and then time for things to go quiet.
"""

import tempfile
from types import SimpleNamespace

from headrace.client.jobspec.building import build_template
from headrace.config.groups import levels_of
from headrace.sched.policies import BUILT_IN

from simulation import properties
from simulation.cluster import Cluster
from simulation.fakes.tasks import program
from simulation.patches import simulated_system
from simulation.run import IN_MEMORY
from simulation.world import World

_ROUNDS, _ROUND_SECONDS, _GRACE_SECONDS = 16, 4.0, 0.3
_FOR_EVER_SECONDS = 1e6


def simulate_policy(seed, show=None):
    world = World(seed, show)
    scenario = _draw_scenario(world)
    world.note("scenario", "is", vars(scenario))
    with tempfile.TemporaryDirectory(prefix="headrace-simulation-", dir=IN_MEMORY) as directory:
        cluster = Cluster(world, scenario, directory)
        with simulated_system():
            try:
                Rounds(cluster).play()
            finally:
                cluster.close()
    return world


def replay_policy(seed):
    return f"make soak ARGS='--policy --trace={seed}'"


def _draw_scenario(world):
    pick = world.random.choice
    scenario = SimpleNamespace(nodes=4, cores=pick([2, 4]), gpus=0, policy=pick(list(BUILT_IN)))
    scenario.scripts, scenario.racks = pick([(), (), ("prolog",)]), pick([None, "aabb", "abab"])
    node = {kind: program(kind, 0.02, failing=0.06) for kind in scenario.scripts}
    scheduler = {"policy": scenario.policy, "resize-interval": 0.5}
    config = {"node": node | {"kill-grace": 0.2}, "scheduler": scheduler, "policy": {}}
    if scenario.racks:
        racks = ((rank, {"rack": name}) for rank, name in enumerate(scenario.racks))
        config["resources"] = {"groups": levels_of(racks)}
    # Each queue's ranks, and the most cores that one of its jobs may have.
    scenario.queues = {None: (range(4), 4 * scenario.cores)}
    if world.chance(0.4):
        scenario.queues = {"wide": (range(4), 3 * scenario.cores), "back": ((2, 3), 99)}
        config["queues"] = {
            name: {
                "hosts": ",".join(f"node{rank}" for rank in ranks),
                "policy": {"limits": {"job-size": {"max": {"ncores": most}}}},
            }
            for name, (ranks, most) in scenario.queues.items()
        }
    scenario.user_cores = 99
    if world.chance(0.2):
        scenario.user_cores = 3 * scenario.cores
        config["policy"] = {"limits": {"per-user": {"ncores": scenario.user_cores}}}
    scenario.settings = {"test-size": scenario.nodes, "config": config}
    return scenario


class Rounds:
    def __init__(self, cluster):
        self.cluster, self.world, self.scenario = cluster, cluster.world, cluster.scenario
        self.options = {}  # of each job, by id
        self._pick = self.world.random.choice
        self._booked = {}  # the job whose --start-at is the change of each such round
        self._is_safe = {}  # what was last said of each
        self._round = self._seq = 0

    @property
    def core(self):
        return self.cluster.judge.core

    def play(self):
        cluster, world = self.cluster, self.world
        cluster.judge.on_shrink_request = lambda job_id: world.after(0.05, self._confirm, job_id)
        cluster.start_manager()
        world.run_for(60, lambda: cluster.listener and len(self.core.nodes.up) == 4)
        changes = [self._submit_malleable] * 4 + [self._submit_other, self._cancel] * 3
        changes += [self._book, self._book, self._drain, self._lose_node, self._suspend, self._grow]
        for self._round in range(_ROUNDS):
            end, drains = world.now + _ROUND_SECONDS, set(self.core.registry.drains)
            booked = self._booked.pop(self._round, None)
            change = None if booked else self._pick(changes if self.core.jobs else changes[:5])
            world.note("round", change.__name__[1:] if change else "a time comes", self._round)
            if change:
                change()
            world.run_for(end - world.now)
            events = self._new_events()
            if booked and self._is_safe.pop(booked):
                properties.check_on_time(self, booked, events)
            drains ^= self.core.registry.drains.keys()  # by the round, or for a failed prolog
            others = (change != self._drain) + (change == self._lose_node)
            properties.check_resizes(self, events, changes=max(1, len(drains) + others))
            properties.check_quiet(self)
            self._ask_about_reservations(change, events)

    def ask(self, op, **fields):
        replies = []
        self.cluster.listener.ask({"op": op, **fields}, replies.append)
        assert self.world.run_for(1, lambda: replies), f"{op} was not answered"
        self.world.note("user", f"asks {op}", (fields.get("id", ""), replies[0]))
        assert replies[0].get("kind") in (None, "RefusedError"), replies[0]
        return replies[0]

    def _new_events(self):
        events = []
        while page := self.cluster.judge.disk.events.journal(self._seq):
            self._seq = page[-1][0]
            events += [(job_id, event) for _, job_id, event in page]
        return events

    def _confirm(self, job_id):
        self.cluster.listener.ask({"op": "ConfirmShrink", "id": job_id}, lambda reply: None)

    def _ask_about_reservations(self, change, events):
        """No submit may put a safe one at risk, unless it makes a running job last longer."""
        is_harmless = change in (self._submit_malleable, self._submit_other, self._book)
        is_harmless &= not any(properties.upsets_plans(event) for _, event in events)
        is_harmless &= not self.core.users.limits  # or else it may use up the user's cores
        for job_id, was_safe in self._is_safe.items():
            why = self.ask("Why", id=job_id)["why"]
            self._is_safe[job_id] = job_id in self.core.jobs and "at risk" not in why
            assert self._is_safe[job_id] or not (was_safe and is_harmless), why

    def _submit(self, options, urgency=16):
        pick = self._pick
        options = {"queue": pick(list(self.scenario.queues)), "grace": _GRACE_SECONDS} | options
        options.setdefault("time_limit", pick([None, 1000, 2000]))
        if self.scenario.racks and self.world.chance(0.3):
            options["same"] = "rack"
        plain = {"cwd": "/", "rlimits": {}, "options": {"pmi": "off", "torch": "off"}}
        self.world.note("user", "submits", (options, urgency))
        command = program("task", _FOR_EVER_SECONDS, stubborn=self.world.chance(0.3))
        reply = self.ask(
            "Submit",
            token=f"{self._round}",
            environments=[{}],
            templates=[[build_template(options | plain), 0]],
            jobs=[[0, command, None]],
            urgency=urgency,
            flags=[],
            throttle=None,
        )
        if "first" in reply:
            self.options[reply["first"]] = options
        return reply

    def _submit_malleable(self):
        pick = self._pick
        size = pick([{"ntasks": n} for n in ("1-16", "2-6", "1-16:2:*")] + [{"nodes": "1-4"}])
        mode, weight = pick(["tasks", "notify", "restart"]), pick([1, 1, 3])
        self._submit(size | {"malleable": True, "on_resize": mode, "weight": weight})

    def _rigid_size(self):
        return self._pick([{"ntasks": n} for n in (1, 3, 6)] + [{"nodes": 1}, {"nodes": 2}])

    def _submit_other(self):
        preemptible = {"preemptible_after": 0.1, "requeue": True}
        kinds = [{}, {"on_resize": "tasks"}, preemptible, preemptible, {"on_preempt": "suspend"}]
        self._submit(self._rigid_size() | self._pick(kinds), self._pick([16, 16, 20]))

    def _book(self):
        ahead = self._pick([1, 2, 4])
        if self._round + ahead in self._booked:
            return
        start_at = self.cluster.head.wall_time + ahead * _ROUND_SECONDS + 1
        options = self._rigid_size() | {"start_at": start_at, "time_limit": 1000}
        if "first" in (reply := self._submit(options | {"if_late": "cancel"}, urgency=24)):
            self._booked[self._round + ahead] = reply["first"]
            self._is_safe[reply["first"]] = not reply["warnings"]
            self.world.reached["reservation warned of"] += bool(reply["warnings"])

    def _cancel(self):
        self.ask("Raise", id=self._pick(list(self.core.jobs)), type="cancel", severity=0, note="")

    def _drain(self):
        if (rank := self.world.random.randrange(4)) in self.core.registry.drains:
            self.ask("UndrainNodes", targets=str(rank), reason="", force=True)
        else:
            self.ask("DrainNodes", targets=str(rank), reason="", mode="all")

    def _lose_node(self):
        """It comes back as well, which is a second change."""
        self._pick(self.cluster.machines).agent.kill()

    def _suspend(self):
        if suspended := list(self.core.suspensions.jobs):
            self.ask("Resume", id=self._pick(suspended))
        else:
            self.ask("Suspend", id=self._pick(list(self.core.jobs)), note="")

    def _grow(self):
        if evolving := [key for key in self.core.jobs if not self.options[key].get("malleable")]:
            terms = {"shape": None, "same_nodes": False, "by_itself": False}
            self.ask("Grow", id=self._pick(evolving), count=self._pick([1, 4]), **terms)
