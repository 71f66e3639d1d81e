"""Stores what jobs print, but stops short of the disk's last free space.

The rest is dropped. To hold it back instead would also hold back the reports behind it, which tell
of the ends of the node's other jobs.
"""

from collections import Counter

from msgspec.structs import replace

from headrace.core.face.core import CoreFace
from headrace.model.job.explanation import OUTPUT_LOST
from headrace.model.orders import Output
from headrace.store.reserve import Reserve
from headrace.store.store import Store
from headrace.system.files import spare_bytes

_BYTES_BETWEEN_LOOKS = 2**20
_BYTES_WHILE_LOW = 2**16  # for each job, so that one that prints little loses nothing
_NOTE = "some of its output was dropped, because the disk of the instance's state was nearly full"
_NOTICE = b"\nheadrace: output is dropped from here on, while the state's disk is nearly full\n"


class CapturedOutput:
    def __init__(self, core: CoreFace, store: Store, reserve: Reserve) -> None:
        self._core = core
        self._store = store
        self._reserve = reserve
        self._unchecked_bytes = 0  # how much may be stored before the next look at the disk
        self._printed_while_low: Counter[int] = Counter()  # by job

    def add(self, chunk: Output) -> None:
        if not chunk.data or self._has_space(len(chunk.data)):
            self._store.outputs.append(chunk)
            return
        before = self._printed_while_low[chunk.job]
        self._printed_while_low[chunk.job] += len(chunk.data)
        if before + len(chunk.data) <= _BYTES_WHILE_LOW:
            self._store.outputs.append(chunk)
        elif before <= _BYTES_WHILE_LOW:
            self._store.outputs.append(replace(chunk, stream=2, data=_NOTICE))
            if (job := self._core.jobs.get(chunk.job)) and OUTPUT_LOST not in (job.memo or ()):
                self._core.controls.add_memo(job, {OUTPUT_LOST: _NOTE})

    def _has_space(self, size: int) -> bool:
        if self._reserve.spent:
            return False
        if size > self._unchecked_bytes:
            database = self._store.database
            spare = spare_bytes(database.path) - database.bytes_to_checkpoint()
            # Once low, wait for real relief, or the output would have a gap in every chunk.
            if spare < size + (8 * _BYTES_BETWEEN_LOOKS if self._printed_while_low else 0):
                return False
            self._unchecked_bytes = _BYTES_BETWEEN_LOOKS
            self._printed_while_low.clear()
        self._unchecked_bytes -= size
        return True
