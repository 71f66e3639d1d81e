"""Finds out whether the manager answers, and lets go of it while no page is open."""

import asyncio
from typing import Any

from headrace.client.instance import Instance
from headrace.errors import UnreachableError

_PATIENCE_SECONDS = 3
_LINGER_SECONDS = 60


class Presence:
    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self._question: asyncio.Future[dict[str, Any]] | None = None
        self._letting_go: asyncio.TimerHandle | None = None

    async def uptime(self) -> dict[str, Any]:
        """Requests share one question, so that a silent manager holds up a single thread."""
        self._let_go_later()
        if self._question is None or self._question.done():
            loop = asyncio.get_running_loop()
            self._question = loop.run_in_executor(None, self._instance.uptime)
        try:
            return await asyncio.wait_for(asyncio.shield(self._question), _PATIENCE_SECONDS)
        except TimeoutError:
            raise UnreachableError("the manager does not answer; it may be restarting") from None

    def _let_go_later(self) -> None:
        """An idle manager stays as long as it has a client. The next request connects again."""
        if self._letting_go:
            self._letting_go.cancel()
        loop = asyncio.get_running_loop()
        self._letting_go = loop.call_later(_LINGER_SECONDS, self._instance.close)
