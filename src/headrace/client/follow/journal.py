"""Reads the journal a page at a time, for `for` and for `async for`."""

from collections import deque
from typing import Any, Self

from headrace.client.follow.cursors import JournalEntry, journal_entry
from headrace.client.link.connection import deadline_after
from headrace.client.link.pool import ConnectionPool
from headrace.protocol import replies, requests


class Journal:
    """Holds no connection between pages, so one that is left half read needs no closing."""

    def __init__(
        self, pool: ConnectionPool, after: int | None, follow: bool, timeout: float | None
    ) -> None:
        self._pool = pool
        self._follow = follow
        self._timeout = timeout
        self._deadline: float | None = None
        self._cursor, self._horizon = after or 0, None if after is None else 0
        self._end: int | None = None
        self._page: deque[Any] = deque()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> JournalEntry:
        while not self._page:
            if (request := self._request()) is None:
                raise StopIteration
            self._take(self._pool.call(request, deadline=self._deadline))
        return journal_entry(self._page.popleft())

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> JournalEntry:
        while not self._page:
            from headrace.client.follow.awaiting import await_reply  # asyncio is slow to import

            if (request := self._request()) is None:
                raise StopAsyncIteration
            self._take(await await_reply(self._pool, request, self._deadline))
        return journal_entry(self._page.popleft())

    def close(self) -> None:
        """Ends the iteration, as it does a generator's."""
        self._page.clear()
        self._follow, self._end = False, 0

    def _request(self) -> requests.Journal | None:
        if self._end is None:
            self._deadline = deadline_after(self._timeout)
        elif not self._follow and self._cursor >= self._end:
            return None
        wait = self._follow and self._end is not None
        return requests.Journal(after=self._cursor, horizon=self._horizon, wait=wait)

    def _take(self, reply: replies.Journal) -> None:
        self._end = reply["last"] if self._end is None else self._end
        self._cursor, self._horizon = reply["cursor"], reply["horizon"]
        self._page.extend(reply["entries"])
