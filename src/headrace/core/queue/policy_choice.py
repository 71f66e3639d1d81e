"""Which scheduling policy is loaded. One loaded by hand lasts until another is configured."""

from collections.abc import Callable, Mapping

from headrace.core.ledger import Ledger
from headrace.core.queue.predictions import Predictions
from headrace.errors import RefusedError
from headrace.formats.tree import Tree
from headrace.sched.learned import Learned
from headrace.sched.policies import BUILT_IN, BY_LIMITS, LEARNED, SchedulingPolicy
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
        new_predictions: Callable[[], Predictions],
    ) -> None:
        self._ledger = ledger
        self._scheduler = scheduler
        self._plugins = plugins
        self._configured = configured
        self._new_predictions = new_predictions
        self.predictions: Predictions | None = None  # only while they are used
        self.name = configured
        if metadata.get("configured") == configured:
            self.name = metadata["loaded"]
        elif metadata:
            ledger.step.metadata["policy"] = {}
        try:
            self._load(self.name)
        except RefusedError as error:
            scheduler.suspend(str(error))

    def load(self, name: str) -> None:
        self._load(name)
        self.name = name
        self._ledger.step.metadata["policy"] = {"configured": self._configured, "loaded": name}

    def _load(self, name: str) -> None:
        predictions = self._new_predictions() if name == LEARNED else None
        policy = Learned(predictions) if predictions else _make_policy(name, self._plugins)
        self._scheduler.load(policy)
        self.predictions = predictions


def check_policy(name: str, plugins: PolicyLoaders) -> None:
    if name not in BUILT_IN:
        _make_policy(name, plugins)


def _make_policy(name: str, plugins: PolicyLoaders) -> SchedulingPolicy:
    """Any but `learned`, which needs the core."""
    if name in BY_LIMITS:
        return BY_LIMITS[name]()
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
