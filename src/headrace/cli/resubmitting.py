"""`start --resubmit`: keeps the next batch job queued for as long as there is work for it."""

import contextlib
import signal
import threading

from headrace.cli.console import Args, UsageError, complain, warn
from headrace.client.instance import Instance
from headrace.client.link.address import Address
from headrace.errors import HeadraceError, UnreachableError
from headrace.providers.slurm.successor import Successor
from headrace.system.daemon import python_command
from headrace.system.statedir import StateDir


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

    def await_work(self, address: Address, interrupted: threading.Event) -> bool:
        """Returns whether the queue ran empty. The next job stays only if this one is cut off."""
        drained = not interrupted.is_set() and _drain(address, interrupted)
        try:
            if drained or (not interrupted.is_set() and self._was_shut_down()):
                self._successor.cancel()
        except HeadraceError as error:
            warn(f"the Slurm job {self._successor.id} is still queued: {error}")
        return drained

    def _was_shut_down(self) -> bool:
        owner = self._state.read_owner()
        return owner is None or owner.ended == "shutdown"


def _drain(address: Address, interrupted: threading.Event) -> bool:
    def interrupt(*_: object) -> None:
        if not interrupted.is_set():
            interrupted.set()
            raise _Signaled

    with contextlib.suppress(_Signaled, UnreachableError):
        try:
            for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
                signal.signal(number, interrupt)
            with Instance(address) as instance:
                instance.drain()
            return True
        finally:
            for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
                signal.signal(number, lambda *_: interrupted.set())
    return False
