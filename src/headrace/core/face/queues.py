"""Commands and queries about the queues and the scheduling policy."""

from collections.abc import Iterable, Sequence

from headrace.config.queue_rules import QueueRules
from headrace.core.core import Core
from headrace.core.template import MAX_TASKS, Template
from headrace.errors import RefusedError
from headrace.formats.tree import Tree
from headrace.model.job.states import PENDING, RUNNING
from headrace.model.jobspec.task_bound import most_tasks


class QueuesFace:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._queues = core.queues
        self.find = core.queues.find
        self.of = core.queues.of
        self.require_enabled = core.queues.require_enabled
        self.load_policy = core.policy.load

    @property
    def policy(self) -> str:
        return self._core.policy.name

    @property
    def fault(self) -> str | None:
        """Why scheduling is suspended, if the policy has failed."""
        return self._core.scheduler.fault

    @property
    def open_to_all(self) -> bool:
        """Whether every queue is enabled, and takes every user's jobs."""
        access = (rules.access for rules in self._queues.rules.values())
        unrestricted = all(a.allow_user is None and a.allow_group is None for a in access)
        return unrestricted and not self._queues.disabled

    def switch(
        self, names: Iterable[str] | None, enabled: bool | None, started: bool | None, reason: str
    ) -> None:
        """None names all queues, or leaves a state as it is. No job may be prefetched."""
        chosen = self._queues.select(names)
        if enabled is not None:
            self._queues.switch(self._queues.disabled, chosen, None if enabled else reason)
        if started is not None:
            self._core.stop_queues(chosen, None if started else reason)

    def check_admissible(self, template: Template) -> None:
        """Refuses what its queue does not take, or the instance could never run."""
        self._core.check_admissible(template)
        nodes = [node.whole for node in self._core.nodes.known.values()]
        for shape, tasks in template.requests:
            if (most := most_tasks(shape, tasks, nodes, template.starts_tasks)) > MAX_TASKS:
                raise RefusedError(
                    f"tasks[0].count: a job may have {MAX_TASKS:,} tasks at most, "
                    f"and at its largest here this one has {most:,}"
                )

    def with_virtual(self, name: str) -> set[str]:
        """A queue's name, and those of its virtual queues."""
        queues = self._queues
        if queues.named and queues.rules[queues.select([name])[0]].parent:
            raise RefusedError(f"{name} is a virtual queue; wait for its parent instead")
        return {name} | {rules.name for rules in queues.rules.values() if rules.parent == name}

    def describe(
        self, names: Iterable[str] | None, counts: Sequence[tuple[str, str, int]]
    ) -> list[Tree]:
        """The fields of the public `QueueInfo`. `counts` has the jobs by queue and status."""
        rules = self._queues.rules
        return [self._describe(rules[name], counts) for name in self._queues.select(names)]

    def _describe(self, rules: QueueRules, counts: Sequence[tuple[str, str, int]]) -> Tree:
        queues = self._queues
        own = [(status, n) for queue, status, n in counts if rules.name in ("", queue)]
        stopper = queues.stopper_of(rules)
        blocked = "parent" if stopper not in (None, rules.name) else None
        return {
            "name": rules.name,
            "parent": rules.parent or None,
            "default": rules.is_default,
            "enabled": rules.name not in queues.disabled,
            "started": rules.name not in queues.stopped,
            "blocked": blocked or ("scheduler" if self.fault else None),
            "disable_reason": queues.disabled.get(rules.name),
            "stop_reason": queues.stopped.get(rules.name),
            "default_duration": rules.default_duration or None,
            "max_duration": rules.max_duration or None,
            "min_size": rules.least,
            "max_size": rules.most,
            "pending": sum(n for status, n in own if status in PENDING),
            "running": sum(n for status, n in own if status in RUNNING),
        }
