"""`start --resubmit`: keeps the next batch job queued for as long as there is work for it."""

import contextlib
import signal
import threading
from enum import Enum, auto

from headrace.cli.console import Args, UsageError, complain, warn
from headrace.client.instance import Instance
from headrace.client.link.address import Address
from headrace.errors import HeadraceError, UnreachableError
from headrace.model.job.info import JobInfo
from headrace.model.job.states import DEPEND
from headrace.providers.slurm.successor import Successor
from headrace.system.daemon import python_command
from headrace.system.statedir import StateDir

_LOOK_SECONDS = 2.0  # how often to see whether the allocation is still of use


class _End(Enum):
    DRAINED = auto()
    TOO_SHORT = auto()  # for every job that could start
    STOPPED = auto()


class _Signaled(BaseException):
    pass


class Resubmission:
    def __init__(self, args: Args) -> None:
        if args.resubmit < 0:
            raise UsageError("--resubmit takes the number of further jobs, which is 0 or more")
        if args.provider != "slurm" or not args.state:
            raise UsageError("--resubmit needs --provider=slurm, and a --state to go on from")
        if args.detach:
            raise UsageError("--resubmit stays until the queue is empty, so omit --detach")
        self._state, self._left = StateDir(args.state), args.resubmit
        self._flags = ["--provider=slurm", f"--state={self._state.path}"]
        self._flags += ["--multi-user"] if args.multi_user else []
        self._successor = Successor(self._state)

    def queue_next(self) -> None:
        if not self._left:
            return
        arguments = "start", *self._flags, f"--resubmit={self._left - 1}"
        try:
            self._successor.queue(python_command("headrace", *arguments))
        except HeadraceError as error:
            warn(f"no job is queued to carry on after this one: {error}")
        else:
            complain(f"the Slurm job {self._successor.id} will carry on if work remains")

    def await_work(self, address: Address, interrupted: threading.Event) -> int:
        """Returns the exit status. The next job stays only if this one leaves it work."""
        end = _End.STOPPED if interrupted.is_set() else _work(address, interrupted)
        if end is _End.TOO_SHORT:
            complain("leaving early, since each waiting job's -t is longer than the time left")
            interrupted.set()  # so that the instance is not shut down for good
            return 0 if self._successor.id else 1
        try:
            if end is _End.DRAINED or (not interrupted.is_set() and self._was_shut_down()):
                self._successor.cancel()
        except HeadraceError as error:
            warn(f"the Slurm job {self._successor.id} is still queued: {error}")
        if end is _End.DRAINED:
            return 0
        return 128 + signal.SIGTERM if interrupted.is_set() else 1

    def _was_shut_down(self) -> bool:
        owner = self._state.read_owner()
        return owner is None or owner.ended == "shutdown"


def _work(address: Address, interrupted: threading.Event) -> _End:
    def interrupt(*_: object) -> None:
        if not interrupted.is_set():
            interrupted.set()
            raise _Signaled

    with contextlib.suppress(_Signaled, UnreachableError):
        try:
            for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
                signal.signal(number, interrupt)
            with Instance(address) as instance:
                return _drain(instance)
        finally:
            for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
                signal.signal(number, lambda *_: interrupted.set())
    return _End.STOPPED


def _drain(instance: Instance) -> _End:
    while True:
        with contextlib.suppress(TimeoutError):
            instance.drain(_LOOK_SECONDS)
            return _End.DRAINED
        if _is_too_short(instance):
            return _End.TOO_SHORT


def _is_too_short(instance: Instance) -> bool:
    """Whether the nodes would be paid for until their limit, with nothing running on them."""
    stats = instance.stats()
    if stats.running or not stats.states["sched"]:
        return False
    return all(map(_must_wait, instance.iter_jobs(user="all")))


def _must_wait(job: JobInfo) -> bool:
    if job.state == DEPEND:
        return not any(each.startswith("begin-time") for each in job.dependencies)
    reason = job.annotations.get("sched", {}).get("reason")
    return bool(job.duration) and reason == "allocation-ends"
