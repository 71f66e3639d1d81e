"""Which scheduling policy is loaded. One loaded by hand lasts until another is configured."""

from collections.abc import Callable, Mapping

from headrace.core.ledger import Ledger
from headrace.errors import RefusedError
from headrace.formats.tree import Tree
from headrace.sched.policies import BUILT_IN, SchedulingPolicy
from headrace.sched.scheduler import Scheduler

PolicyLoaders = Mapping[str, Callable[[], SchedulingPolicy]]


class PolicyChoice:
    def __init__(
        self,
        ledger: Ledger,
        scheduler: Scheduler,
        plugins: PolicyLoaders,
        configured: str,
        metadata: Tree,
    ) -> None:
        self._ledger = ledger
        self._scheduler = scheduler
        self._plugins = plugins
        self._configured = configured
        self.name = configured
        if metadata.get("configured") == configured:
            self.name = metadata["loaded"]
        elif metadata:
            ledger.step.metadata["policy"] = {}
        try:
            scheduler.load(make_policy(self.name, plugins))
        except RefusedError as error:
            scheduler.suspend(str(error))

    def load(self, name: str) -> None:
        self._scheduler.load(make_policy(name, self._plugins))
        self.name = name
        self._ledger.step.metadata["policy"] = {"configured": self._configured, "loaded": name}


def make_policy(name: str, plugins: PolicyLoaders) -> SchedulingPolicy:
    if name in BUILT_IN:
        return BUILT_IN[name]()
    if name not in plugins:
        known = ", ".join((*BUILT_IN, *plugins))
        raise RefusedError(f"there is no scheduling policy {name!r}; known: {known}")
    try:
        policy = plugins[name]()
    except (Exception, SystemExit) as error:
        raise RefusedError(f"the policy {name} cannot be loaded: {error!r}") from None
    if not isinstance(policy, SchedulingPolicy):
        raise RefusedError(f"the policy {name} is not a headrace.SchedulingPolicy")
    return policy
