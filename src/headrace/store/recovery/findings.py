"""What a check found. Findings may number a million, so only the first few stay in memory."""

import shutil
import tempfile
from collections import Counter
from enum import StrEnum
from typing import NamedTuple, TextIO

from headrace.formats.jobid import JobID

_SHOWN_OF_A_KIND = 20


class Kind(StrEnum):
    DAMAGED = "damaged"  # a file
    LOST = "lost"  # what cannot be had back
    ENDED = "ended"  # a job that cannot go on
    HELD = "held"  # a pending job that may have run
    REBUILT = "rebuilt"  # what follows from the events


class Finding(NamedTuple):
    kind: Kind
    text: str
    job: JobID | None

    def __str__(self) -> str:
        return f"{self.kind}: {f'{self.job}: ' if self.job else ''}{self.text}"


class Findings:
    def __init__(self) -> None:
        self.jobs = 0  # how many were checked
        self.counts: Counter[Kind] = Counter()
        self.first: list[Finding] = []
        self.kept_in: str | None = None  # the directory that has the damaged files
        self._all = tempfile.SpooledTemporaryFile(  # noqa: SIM115
            2**20, "w+", encoding="utf-8", errors="backslashreplace"
        )

    @property
    def has_losses(self) -> bool:
        return any(self.counts[kind] for kind in (Kind.LOST, Kind.ENDED, Kind.HELD))

    def add(self, kind: Kind, text: str, job: int | None = None) -> None:
        finding = Finding(kind, text, JobID(job) if job and job > 0 else None)
        self.counts[kind] += 1
        if self.counts[kind] <= _SHOWN_OF_A_KIND:
            self.first.append(finding)
        self._all.write(f"{finding}\n")

    def tally(self) -> str:
        return ", ".join(f"{self.counts[kind]} {kind}" for kind in Kind if self.counts[kind])

    def write_all(self, file: TextIO) -> None:
        self._all.seek(0)
        shutil.copyfileobj(self._all, file)

    def close(self) -> None:
        self._all.close()
