"""Makes the orders for a job's shards. It posts no event, and so changes no job."""

from collections.abc import Iterable, Iterator
from signal import SIGTERM

from msgspec.structs import replace

from headrace.config.settings import NodeConfig
from headrace.core.execution.retries import INTERRUPTIONS
from headrace.core.job import Job
from headrace.core.ledger import Ledger
from headrace.core.nodes.registry import NodeRegistry
from headrace.formats.text import storable
from headrace.model.job.attempt import Attempt
from headrace.model.job.shard import BY_LAYOUT, CLEANED, Shard
from headrace.model.orders import (
    Launch,
    Rebind,
    Resume,
    RunScript,
    ScriptKind,
    SetDuration,
    Signal,
    Suspend,
    Terminate,
    token_of,
)
from headrace.model.resources.gpus import WHOLE, Gpu, by_gpu
from headrace.model.resources.layout import TaskGroup, lay_out
from headrace.model.resources.rset import NodeShare, ResourceSet
from headrace.model.resources.taskmap import process_mapping


class Dispatch:
    def __init__(self, ledger: Ledger, registry: NodeRegistry, config: NodeConfig) -> None:
        self._ledger = ledger
        self._registry = registry
        self.config = config

    def launch_due(self, job: Job, rank: int | None = None) -> None:
        """The first shard starts ahead, to truncate a shared output file before others write."""
        attempt = job.current
        if job.stop_reason or attempt.scripts.in_prolog:
            return
        due = [
            key
            for key in (attempt.live if attempt.started_count else [attempt.first_shard])
            if attempt.shards[key].awaits_launch and rank in (None, attempt.rank_of(key))
        ]
        if attempt.scripts.prolog_status:
            failed = attempt.ranks_with_failed_prolog
            due = [key for key in due if attempt.rank_of(key) not in failed]
        if due:
            orders = [(attempt.rank_of(key), launch) for key, launch in self._launches(job, due)]
            self.locate(orders, attempt.on_rank)
            for to, launch in orders:
                if launch.gpus and job.template.nests:
                    launch.nest_gpus = self._gpus_of(to, launch)
                self._ledger.order(to, launch)
            if attempt.resizing.count:  # a launch has the resources that the job began with
                self.rebind(job, dict(orders))

    def _gpus_of(self, rank: int, launch: Launch) -> tuple[Gpu, ...]:
        gpus, parts = self._registry.gpus.of(self._registry.known[rank]), by_gpu(launch.gpu_shares)
        return tuple(gpus[gpu]._replace(part=parts.get(gpu, WHOLE)) for gpu in launch.gpus)

    def locate(self, orders: list[tuple[int, Launch]], ranks: Iterable[int]) -> None:
        """Tells each launch where its node lies. `ranks` are all those of its job."""
        known, groups, providers = self._registry.known, self._registry.groups, None
        for rank, launch in orders:
            if (node := known.get(rank)) and (node.group or groups.exist):
                if providers is None:
                    providers = self._registry.providers_of(ranks)
                launch.location = tuple(groups.with_provider(node).items())
                launch.providers = providers

    def terminate(self, job: Job, shards: Iterable[int], hurried: bool = False) -> None:
        """Tasks that may want to checkpoint get the job's own grace, unless `hurried`."""
        attempt, reason = job.current, job.stop_reason
        number = job.template.limit_signal if reason and reason.type == "timeout" else SIGTERM
        checkpoints = reason is None or reason.type in INTERRUPTIONS
        grace = (
            job.template.elasticity.grace
            if checkpoints and not (hurried or attempt.tasks_gone)
            else None
        )
        for shard in shards:
            self._ledger.order(
                attempt.rank_of(shard), Terminate(*_key(job, shard), int(number), grace)
            )

    def signal(self, job: Job, number: int) -> None:
        """In a nested instance only the first task runs a program; the others are node lenders."""
        attempt = job.current
        for shard in attempt.live:
            if shard == attempt.first_shard or not job.template.nests:
                self._ledger.order(attempt.rank_of(shard), Signal(*_key(job, shard), number))

    def set_limit(self, job: Job, shards: Iterable[int]) -> None:
        attempt = job.current
        for shard in () if attempt.suspension else shards:
            order = SetDuration(*_key(job, shard), _limit(attempt, shard))
            self._ledger.order(attempt.rank_of(shard), order)

    def pause_or_continue(self, job: Job, shards: Iterable[int]) -> None:
        kind = Suspend if job.current.suspension else Resume
        for shard in shards:
            self._ledger.order(job.current.rank_of(shard), kind(*_key(job, shard)))

    def rebind(self, job: Job, ranks: Iterable[int]) -> None:
        """Tasks that stay through a resize get all that the job now has on their node."""
        attempt = job.current
        for rank in ranks:
            shard = attempt.shards.get(rank)
            if shard and shard.tasks == BY_LAYOUT and shard.is_live:
                (share,) = attempt.shares_of(attempt.on_rank[rank])
                order = Rebind(
                    *_key(job, rank), share.cores, share.gpus, share.memory, share.gpu_shares
                )
                self._ledger.order(rank, order)

    def run_script(self, job: Job, shard: int, kind: ScriptKind) -> None:
        command = self.config.prolog if kind == "prolog" else self.config.epilog
        order = RunScript(*_key(job, shard), kind, command, job.userid)
        self._ledger.order(job.current.rank_of(shard), order)

    def _launches(self, job: Job, shards: list[int]) -> Iterator[tuple[int, Launch]]:
        attempt = job.current
        first_node = self._registry.known.get(attempt.first.nodes[0].rank)
        return shard_launches(job, shards, (first_node.address if first_node else "", attempt.port))


def shard_launches(
    job: Job, shards: list[int], meeting: tuple[str, int] = ("", 0)
) -> Iterator[tuple[int, Launch]]:
    """For these shards of the job's current attempt, each with its id."""
    attempt = job.current
    if not attempt.next_task:
        wanted, limit = set(shards), _limit(attempt, shards[0])
        found = launches(job, attempt.first, attempt.number, limit, meeting)
        yield from ((rank, launch) for rank, launch in found if rank in wanted)
        return
    tasks = sum(shard.tasks for shard in attempt.shards.values())
    for key in shards:
        shard = attempt.shards[key]
        groups = [TaskGroup(tuple(range(shard.first_task, shard.first_task + shard.tasks)))]
        place = shard.first_task // shard.tasks, len(attempt.on_rank), groups, tasks
        token = token_of(attempt.number, key)
        launch = _launch(Launch, job, token, shard.share, place, _limit(attempt, key))
        launch.meeting, launch.awaited = meeting, len(attempt.shards) > 1
        yield key, launch


def about(attempt: Attempt, shard: int) -> tuple[int, int, int]:
    """The first fields of a `ShardEvent`."""
    if shard >= 0:  # its id is its rank
        return shard, 0, attempt.number
    return attempt.rank_of(shard), shard, attempt.number


def script_has_ended(shard: Shard, kind: ScriptKind) -> bool:
    return shard.prolog_done if kind == "prolog" else shard.phase >= CLEANED


def launches(
    job: Job,
    resources: ResourceSet,
    attempt: int,
    limit: float,
    meeting: tuple[str, int],
    kind: type[Launch] = Launch,
) -> Iterator[tuple[int, Launch]]:
    nodes = resources.nodes
    layout = lay_out(job.shape, job.tasks, resources)
    tasks = sum(len(group.ranks) for groups in layout for group in groups)
    mapping = process_mapping(layout) if tasks > 1 else ""
    nodes_with_tasks = sum(map(bool, layout))
    for index, node in enumerate(nodes):
        launch = _launch(kind, job, attempt, node, (index, len(nodes), layout[index], tasks), limit)
        launch.nodes_with_tasks, launch.mapping = nodes_with_tasks, mapping
        launch.meeting, launch.awaited = meeting, len(nodes) > 1
        yield node.rank, launch


def adapted(launch: Launch, job: Job, limit: float) -> Launch:
    """A copy of the launch for another job of the same template."""
    name, attempt = storable(job.name), job.next_attempt
    return replace(
        launch, job=job.id, attempt=attempt, name=name, duration=limit, userid=job.userid
    )


def _launch(
    kind: type[Launch],
    job: Job,
    token: int,
    share: NodeShare,
    place: tuple[int, int, list[TaskGroup], int],
    limit: float,
) -> Launch:
    about_job = job.id, token, job.template.key, storable(job.name)
    launch = kind(*about_job, share.cores, share.gpus, share.memory, *place, limit, job.userid)
    launch.gpu_shares = share.gpu_shares
    if job.template.others:
        launch.alternative = job.current.shape
    return launch


def _key(job: Job, shard: int) -> tuple[int, int]:
    return job.id, token_of(job.current.number, shard)


def _limit(attempt: Attempt, shard: int) -> float:
    return attempt.limit.seconds_for(attempt.shards[shard].since)
