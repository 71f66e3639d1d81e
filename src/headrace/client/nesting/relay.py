"""Carries dependencies between a nested instance and the one around it.

It waits on both managers at once, and neither answers before it has news. After any news or any
lost connection it starts again from the nested instance's outbox, so it has no state to lose.
"""

import contextlib
import selectors
import time

from headrace.client.link.connection import Connection, ConnectionLostError
from headrace.client.link.pool import ConnectionPool
from headrace.errors import HeadraceError, StateError, UnreachableError
from headrace.protocol import replies, requests

_PAUSE_AFTER_TROUBLE_SECONDS = 1.0


class Relay:
    def __init__(self, inner: ConnectionPool, parent: ConnectionPool, job_id: int) -> None:
        self._inner = inner
        self._parent = parent
        self._job_id = job_id
        self._told: tuple[set[str], set[str]] = set(), set()

    def run(self) -> None:
        """Raises UnreachableError once the nested instance is gone."""
        while True:
            outbox = self._inner.call(requests.ReadOutbox())
            try:
                self._deliver(outbox)
                self._await_news(outbox)
            except ConnectionLostError:
                pass
            except _InstanceGoneError:
                raise
            except HeadraceError:  # such as a full disk, which may pass
                time.sleep(_PAUSE_AFTER_TROUBLE_SECONDS)

    def flush(self) -> None:
        """Returns once the enclosing instance has all that was made for it."""
        outbox = self._inner.call(requests.ReadOutbox())
        while True:
            try:
                return self._deliver(outbox)
            except StateError:
                time.sleep(_PAUSE_AFTER_TROUBLE_SECONDS)

    def _deliver(self, outbox: replies.Outbox) -> None:
        promised, delivered = self._told
        request = requests.Deliver(
            id=self._job_id,
            promised=[name for name in outbox["promised"] if name not in promised],
            delivered=[name for name in outbox["delivered"] if name not in delivered],
        )
        if request.promised or request.delivered:
            self._parent.call(request)
            promised.update(request.promised)
            delivered.update(request.delivered)

    def _await_news(self, outbox: replies.Outbox) -> None:
        change = requests.ReadOutbox(unlike=outbox["digest"])
        asking = requests.AskParent(id=self._job_id, questions=outbox["questions"])
        # Closing a connection withdraws the request that got no answer.
        with (
            contextlib.closing(Connection(self._inner.address)) as inner,
            contextlib.closing(Connection(self._parent.address)) as parent,
            selectors.DefaultSelector() as selector,
        ):
            inner.send(change)
            selector.register(inner, selectors.EVENT_READ)
            if asking.questions:
                parent.send(asking)
                selector.register(parent, selectors.EVENT_READ)
            if any(key.fileobj is parent for key, _ in selector.select()):
                answers = parent.receive_once(asking)["answers"]
                self._inner.call(requests.TakeAnswers(answers=answers))
                return
            try:
                inner.receive_once(change)
            except ConnectionLostError:
                raise
            except UnreachableError as error:
                raise _InstanceGoneError(str(error)) from None


class _InstanceGoneError(UnreachableError):
    """The nested instance has been shut down."""
