"""What a seed decides before the run: the cluster, its configuration and the kind of work."""

from headrace.config.groups import levels_of
from headrace.sched.policies import BUILT_IN

from simulation.fakes.tasks import program

LOST_AFTER_SECONDS = 3.0
KILL_GRACE_SECONDS = 0.5


class Scenario:
    def __init__(self, world):
        pick = world.random.choice
        # A stream is many short jobs, which is when jobs are prefetched.
        self.stream = world.chance(0.35)
        self.nodes = pick([1, 1, 2, 3] if self.stream else [1, 2, 2, 3, 3, 4])
        self.cores, self.gpus = pick([1, 2, 2, 4]), pick([0, 0, 1])
        self.scripts = () if self.stream else pick([(), (), ("epilog",), ("prolog", "epilog")])
        self.elastic = world.chance(0.15 if self.stream else 0.5)
        self.requests = pick([5, 8]) if self.stream else pick([8, 14, 20])
        node = {"lost-after": LOST_AFTER_SECONDS, "kill-grace": KILL_GRACE_SECONDS}
        node["script-timeout"], node["enforce-memory"] = 1.5, True
        for kind in self.scripts:
            habits = pick([0.002, 0.05, 0.05, 0.85]), pick([0, 0.05])
            node[kind] = program(kind, *habits, stubborn=world.chance(0.2))
        scheduler = {"policy": pick(list(BUILT_IN)), "queue-depth": pick([2, 32])}
        scheduler["resize-interval"] = 0.3
        self.settings = {"test-size": self.nodes, "config": {"node": node, "scheduler": scheduler}}
        # The rack of each node. Where they alternate, the scheduler cannot index them.
        self.racks = pick([None, "aabb", "abab", "aaab"]) if self.nodes > 1 else None
        self.racks = self.racks and self.racks[-self.nodes :]
        self.suspends = world.chance(0.3)
        if self.suspends and world.chance(0.6):
            scheduler |= {"time-slice": pick([0.1, 0.25]), "slice-depth": pick([2, 2, 3])}
        self.divide_among(sites=1)
        self.banks = [None, "a", "b"] if world.chance(0.3) else None
        if self.banks:
            self.settings["config"]["fair-share"] = {"half-life": pick([2, "inf"])}
        self.is_limited = world.chance(0.25)
        if self.is_limited:
            cores = max(self.cores, self.nodes * self.cores - 1)
            limits = pick([{"running-jobs": 1}, {"running-jobs": 3}, {"ncores": cores}])
            self.settings["config"]["policy"] = {"limits": {"per-user": limits}}

    def divide_among(self, sites):
        """Each site has `nodes` machines, and racks of its own."""
        self.sites = sites
        if self.racks:
            names = [f"{rack}{site}" for site in range(sites) for rack in self.racks]
            groups = levels_of((rank, {"rack": name}) for rank, name in enumerate(names))
            self.settings["config"]["resources"] = {"groups": groups}
        self.settings["config"].setdefault("resources", {})["gpu-memory"] = "10G"
        self.settings["config"]["resources"]["pools"] = {"disk": 3}

    def __str__(self):
        return str(vars(self))
