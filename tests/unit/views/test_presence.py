import asyncio
import threading
from types import SimpleNamespace

import pytest

from headrace.errors import UnreachableError
from headrace.views.web import presence


def test_the_manager_is_let_go_once_requests_have_stopped(monkeypatch):
    monkeypatch.setattr(presence, "_LINGER_SECONDS", 0)

    async def ask_once():
        closed = asyncio.Event()
        instance = SimpleNamespace(uptime=lambda: {"pid": 1}, close=closed.set)
        assert await presence.Presence(instance).uptime() == {"pid": 1}
        await closed.wait()

    asyncio.run(ask_once())


def test_a_silent_manager_is_asked_only_once(monkeypatch):
    monkeypatch.setattr(presence, "_PATIENCE_SECONDS", 0)
    asked, answers = [], threading.Event()
    instance = SimpleNamespace(uptime=lambda: asked.append(answers.wait()), close=None)

    async def ask_often():
        watcher = presence.Presence(instance)
        for _ in range(5):
            with pytest.raises(UnreachableError, match="does not answer"):
                await watcher.uptime()
        answers.set()

    asyncio.run(ask_often())
    assert len(asked) == 1
