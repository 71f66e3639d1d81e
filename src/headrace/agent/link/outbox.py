"""Reports on their way to the manager: spooled, then sent within a window, until committed."""

from collections import deque

import msgspec

from headrace.agent.link.spool import Spool
from headrace.model.orders import AnyReport, Exited, ScriptEnded
from headrace.protocol.agent_messages import Reports

_MESSAGE_BYTES = 2**20
_WINDOW_BYTES = 4 * 2**20  # sent and not yet committed
_MEMORY_BYTES = 32 * 2**20  # held while the disk is full

_encode = msgspec.msgpack.Encoder().encode


class Outbox:
    def __init__(self, spool: Spool) -> None:
        self.spool = spool
        self.committed = spool.first - 1
        self._fresh: list[bytes] = []
        self._sent = self.committed
        self._in_flight: deque[tuple[int, int]] = deque()  # last number and size, by message
        self._bytes_in_flight = 0
        # Exits not yet committed. Until then the manager may repeat the launch, which we must drop.
        self._exits: dict[tuple[int, int, str], int] = {}
        self._load_exits()

    @property
    def delivered(self) -> bool:
        return not self._fresh and self.committed >= self.spool.last

    @property
    def window_full(self) -> bool:
        return self._bytes_in_flight >= _WINDOW_BYTES

    @property
    def memory_full(self) -> bool:
        return self.spool.bytes_in_memory >= _MEMORY_BYTES

    def has_ended(self, job: int, attempt: int, what: str = "tasks") -> bool:
        return (job, attempt, what) in self._exits

    def add(self, report: AnyReport) -> None:
        self._fresh.append(_encode(report))
        self._note_end(report, self.spool.last + len(self._fresh))

    def add_on_disk(self, report: Exited) -> bool:
        """Adds the report only if it can be written now."""
        if written := self.spool.append_to_file([*self._fresh, _encode(report)]):
            self._fresh = []
            self._note_end(report, self.spool.last)
        return written

    def write(self) -> None:
        if self._fresh:
            self.spool.append(self._fresh)
            self._fresh = []

    def next_message(self) -> Reports | None:
        if self._sent >= self.spool.last or self.window_full:
            return None
        first = self._sent + 1
        records = self.spool.read(first, _MESSAGE_BYTES)
        self._sent += len(records)
        self._in_flight.append((self._sent, size := sum(map(len, records))))
        self._bytes_in_flight += size
        return Reports(first, list(map(msgspec.Raw, records)))  # type: ignore[arg-type]

    def acknowledge(self, committed: int) -> None:
        if committed <= self.committed:
            return
        self.committed = committed
        self._sent = max(self._sent, committed)  # it may have arrived before a rewind
        while self._in_flight and self._in_flight[0][0] <= committed:
            self._bytes_in_flight -= self._in_flight.popleft()[1]
        self._exits = {key: number for key, number in self._exits.items() if number > committed}
        self.spool.trim(committed)

    def rewind(self, committed: int) -> None:
        """Starts over on a new connection."""
        self.acknowledge(committed)
        self._sent = self.committed
        self._in_flight.clear()
        self._bytes_in_flight = 0

    def _load_exits(self) -> None:
        decode = msgspec.msgpack.Decoder(AnyReport).decode
        number = self.spool.first
        while number <= self.spool.last:
            for report in map(decode, self.spool.read(number, _MESSAGE_BYTES)):
                self._note_end(report, number)
                number += 1

    def _note_end(self, report: AnyReport, number: int) -> None:
        if isinstance(report, Exited):
            self._exits[report.job, report.attempt, "tasks"] = number
        elif isinstance(report, ScriptEnded):
            self._exits[report.job, report.attempt, report.kind] = number
