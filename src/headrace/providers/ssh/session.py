"""Either end of an ssh session, which carries messages and any number of TCP streams."""

import asyncio
import contextlib
from collections.abc import Coroutine

import msgspec

from headrace.providers.ssh.messages import AnyMessage, Beat, Data

_BEAT_SECONDS = 2.0
_SILENT_BEATS = 6  # well within the default `lost-after`, so that a new session is in time
_CHUNK_BYTES = 1 << 16


class Session:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._streams: dict[int, asyncio.StreamWriter] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._decode = msgspec.msgpack.Decoder(AnyMessage).decode
        self._silent_beats = 0
        self.spawn(self._beat())

    def send(self, message: AnyMessage) -> None:
        if not self._writer.is_closing():
            body = msgspec.msgpack.encode(message)
            self._writer.write(len(body).to_bytes(4) + body)

    async def receive(self) -> AnyMessage:
        """The next message that is not a stream's. Raises EOFError or OSError at the end."""
        while True:
            size = int.from_bytes(await self._reader.readexactly(4))
            message: AnyMessage = self._decode(await self._read(size))
            if isinstance(message, Data):
                self._deliver(message)
            elif not isinstance(message, Beat):
                return message

    def carry(self, stream: int, reader: asyncio.StreamReader, to: asyncio.StreamWriter) -> None:
        self._streams[stream] = to
        self.spawn(self._pump(stream, reader))

    def spawn(self, work: Coroutine[None, None, None]) -> None:
        """Runs `work` for as long as the session lasts."""
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        for writer in (self._writer, *self._streams.values()):
            writer.close()

    async def _read(self, size: int) -> bytes:
        body = await self._reader.readexactly(size)
        self._silent_beats = 0
        return body

    def _deliver(self, message: Data) -> None:
        """It need not wait: manager and agents read all the time, and bound what they send."""
        if (writer := self._streams.get(message.stream)) and not writer.is_closing():
            if message.data:
                writer.write(message.data)
            else:
                writer.close()

    async def _pump(self, stream: int, reader: asyncio.StreamReader) -> None:
        with contextlib.suppress(OSError):
            while data := await reader.read(_CHUNK_BYTES):
                self.send(Data(stream, data))
                await self._writer.drain()
        self.send(Data(stream, b""))
        self._streams.pop(stream).close()

    async def _beat(self) -> None:
        """It counts beats rather than seconds, so that a stall of our own ends no session."""
        while self._silent_beats < _SILENT_BEATS:
            self.send(Beat())
            await asyncio.sleep(_BEAT_SECONDS)
            self._silent_beats += 1
        self._reader.set_exception(TimeoutError())
