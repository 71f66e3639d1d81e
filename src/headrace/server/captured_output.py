"""Stores what jobs print, within their limits, and short of the disk's last free space.

The rest is dropped. To hold it back instead would also hold back the reports behind it, which tell
of the ends of the node's other jobs.
"""

from collections import Counter

from msgspec.structs import replace

from headrace.core.face.core import CoreFace
from headrace.model.job.explanation import OUTPUT_LOST
from headrace.model.orders import Output
from headrace.store.limited_output import LimitedOutput
from headrace.store.reserve import Reserve
from headrace.store.store import Store
from headrace.system.files import spare_bytes

_BYTES_BETWEEN_LOOKS = 2**20
_BYTES_WHILE_LOW = 2**16  # for each job, so that one that prints little loses nothing
_TIDY_STREAMS = 1000  # those of ended jobs are forgotten once there are this many
_NOTE = "some of its output was dropped, because the disk of the instance's state was nearly full"
_NOTICE = b"\nheadrace: output is dropped from here on, while the state's disk is nearly full\n"


class CapturedOutput:
    def __init__(self, core: CoreFace, store: Store, reserve: Reserve, max_output: int) -> None:
        self._core = core
        self._store = store
        self._reserve = reserve
        self._max_output = max_output
        self._limited: dict[tuple[int, int], LimitedOutput] = {}  # by job and stream
        self._tidy_above = _TIDY_STREAMS
        self._unchecked_bytes = 0  # how much may be stored before the next look at the disk
        self._printed_while_low: Counter[int] = Counter()  # by job

    def add(self, chunk: Output) -> None:
        if not chunk.data or self._has_space(len(chunk.data)):
            self._keep(chunk)
            return
        before = self._printed_while_low[chunk.job]
        self._printed_while_low[chunk.job] += len(chunk.data)
        if before + len(chunk.data) <= _BYTES_WHILE_LOW:
            self._keep(chunk)
        elif before <= _BYTES_WHILE_LOW:
            self._keep(replace(chunk, stream=2, data=_NOTICE))
            if (job := self._core.jobs.get(chunk.job)) and OUTPUT_LOST not in (job.memo or ()):
                self._core.controls.add_memo(job, {OUTPUT_LOST: _NOTE})

    def _keep(self, chunk: Output) -> None:
        if not (limit := self._limit_for(chunk)):
            self._store.outputs.append(chunk)
            return
        if (key := (chunk.job, chunk.stream)) not in self._limited:
            if len(self._limited) > self._tidy_above:
                self._limited = {k: v for k, v in self._limited.items() if k[0] in self._core.jobs}
                self._tidy_above = 2 * len(self._limited) + _TIDY_STREAMS
            self._limited[key] = LimitedOutput(self._store.database, *key, limit)
        self._limited[key].append(chunk)

    def _limit_for(self, chunk: Output) -> int:
        job = self._core.jobs.get(chunk.job)
        if not job or chunk.stream > 2 or (job.template.is_call and chunk.stream == 1):
            return 0
        own = job.template.output_limit
        return min(own, self._max_output) or own or self._max_output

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
