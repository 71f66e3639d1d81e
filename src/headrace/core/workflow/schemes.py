"""The public interface for dependency schemes, and `begin-time`, which is built on it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from typing import Any, ClassVar, Protocol

from headrace.formats.jobid import JobID


class PendingDependency(Protocol):
    """One dependency of one job. Only the first verdict counts, and any thread may give it."""

    @property
    def job_id(self) -> JobID: ...

    @property
    def userid(self) -> int: ...

    @property
    def value(self) -> str: ...

    @property
    def options(self) -> Mapping[str, Any]:
        """The keys after the `?`."""

    def satisfy(self) -> None: ...

    def fail(self, reason: str) -> None:
        """Ends the job with a `dependency` exception."""

    def call_at(self, timestamp: float, callback: Callable[[], object]) -> None:
        """Calls back on the manager's thread, if the dependency is still pending then.

        Use it from that thread only.
        """

    def call_later(self, seconds: float, callback: Callable[[], object]) -> None: ...


class DependencyScheme(ABC):
    """Subclass this, and name it in the entry-point group `headrace.dependency_schemes`.

    The entry point's name is the scheme's. The methods run on the manager's one thread, so they
    must not block. An exception fails or refuses the one job, and harms nothing else.
    """

    keys: ClassVar[Collection[str]] = ()
    """The keys that may follow the `?`. Any other is refused."""

    def validate(self, value: str, options: Mapping[str, Any]) -> None:  # noqa: B027
        """Raises ValueError to refuse the job at submit."""

    @abstractmethod
    def watch(self, dependency: PendingDependency) -> None:
        """Sees to it that the dependency gets a verdict, now or later.

        It is called at submit, and for each one still pending after the manager restarts. So a
        scheme needs no storage of its own.
        """

    def abandon(self, dependency: PendingDependency) -> None:  # noqa: B027
        """The job has ended without a verdict from this scheme."""

    def explain(self, dependency: PendingDependency) -> str | None:
        """For `why`: a phrase that follows "waits for"."""
        return None


class BeginTime(DependencyScheme):
    def validate(self, value: str, options: Mapping[str, Any]) -> None:
        if not (value.replace(".", "", 1).isdecimal() and float(value) < 1e11):
            raise ValueError("it needs seconds since the epoch; --begin-time takes other forms")

    def watch(self, dependency: PendingDependency) -> None:
        dependency.call_at(float(dependency.value), dependency.satisfy)

    def explain(self, dependency: PendingDependency) -> str:
        return "its begin time"
