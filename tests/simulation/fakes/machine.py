"""A node: its wall clock, its processes, and what can be wrong with it."""

EPOCH = 1_700_000_000.0


class Machine:
    def __init__(self, cluster, rank):
        self.cluster, self.world, self.rank = cluster, cluster.world, rank
        self.agent = self.program = None  # the daemon, and the `Agent` that it runs
        self.tasks = {}  # the live ones, by pid
        self.boots = 0
        self.clock_error = 0.0
        self.off_until = self.partitioned_until = self.full_until = self.files_stalled_until = 0.0

    def __str__(self):
        return f"node{self.rank}"

    @property
    def wall_time(self):
        return EPOCH + self.world.now + self.clock_error

    @property
    def partitioned(self):
        return self.world.now < self.partitioned_until

    @property
    def disk_is_full(self):
        return self.world.now < self.full_until

    @property
    def has_agent(self):
        return self.agent is not None and self.agent.alive

    @property
    def is_idle(self):
        return self.has_agent and not (self.tasks or self.agent.mail)
