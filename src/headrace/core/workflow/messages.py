"""Dependencies on messages, which need no job to produce them and stay sent until they are cleared.

A message is stored as a symbol in a scope of its own, whose generation counts the times that it
was sent. A job's `submit` event names the count that it waits for, so a later `clear` cannot take
the message away from it, even across a restart.
"""

import shlex
from collections.abc import Iterator

from headrace.core.job import Job
from headrace.core.ledger import Ledger
from headrace.core.workflow.records import Records, SymbolRecord
from headrace.core.workflow.symbols import scope_of
from headrace.core.workflow.waits import Obstacle, Wait
from headrace.model.jobspec.dependencies import OnMessage


class Messages:
    def __init__(self, ledger: Ledger, records: Records) -> None:
        self._ledger = ledger
        self._records = records
        self._waits: dict[tuple[str, str], dict[Wait, None]] = {}

    def is_sent(self, name: str, is_global: bool, userid: int) -> bool:
        return self._record(_scope(is_global, userid), name).produced

    def send(self, name: str, is_global: bool, userid: int) -> None:
        records, scope = self._records, _scope(is_global, userid)
        record = records.symbol(scope, name) or records.new_symbol(scope, name)
        if not record.produced:
            record.generation, record.produced = record.generation + 1, True
            records.save_symbol(record)
            self._ledger.step.sent_message = True
            for wait in self._waits.pop((scope, name), ()):
                wait.satisfy()

    def clear(self, name: str, is_global: bool, userid: int) -> bool:
        """Returns whether it had been sent."""
        record = self._record(_scope(is_global, userid), name)
        if was_sent := record.produced:
            record.produced = False
            self._records.save_symbol(record)
        return was_sent

    def bind(self, messages: tuple[OnMessage, ...], userid: int) -> dict[str, int]:
        counts = {}
        for description, name, is_global in messages:
            record = self._record(_scope(is_global, userid), name)
            counts[description] = record.generation + (not record.produced)
        return counts

    def waits(self, job: Job) -> Iterator[tuple[str, OnMessage]]:
        return ((message.description, message) for message in job.template.plan.messages)

    def watch(self, wait: Wait) -> None:
        record = self._record(*(key := _key(wait)))
        awaited = wait.job.binding("messages", {}).get(wait.description, record.generation + 1)
        if record.produced or record.generation >= awaited:
            wait.satisfy()
        else:
            self._waits.setdefault(key, {})[wait] = None

    def abandon(self, wait: Wait) -> None:
        """The message may never come, so the wait must not outlast its job."""
        waits = self._waits.get(key := _key(wait), {})
        waits.pop(wait, None)
        if not waits:
            self._waits.pop(key, None)

    def obstacle(self, wait: Wait) -> Obstacle:
        _, name, is_global = wait.detail
        scope = "--scope=global " if is_global else ""
        command = f"headrace symbol send {scope}{shlex.quote(name)}"
        return Obstacle(f"the message {name}, which `{command}` sends")

    def _record(self, scope: str, name: str) -> SymbolRecord:
        return self._records.symbol(scope, name) or SymbolRecord(0)


def _scope(is_global: bool, userid: int) -> str:
    return f"messages, {scope_of(is_global, userid, None)}"


def _key(wait: Wait) -> tuple[str, str]:
    return _scope(wait.detail.is_global, wait.job.userid), wait.detail.name
