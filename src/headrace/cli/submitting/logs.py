"""Where each job's id, output and messages go: the terminal, or the files of --log."""

import contextlib
import sys
from typing import BinaryIO

LogPaths = tuple[str | None, str | None]  # for standard output and error


class Logs:
    def __init__(self) -> None:
        self.paths_of: dict[int, LogPaths] = {}
        self._created: set[str] = set()

    def create(self, paths: LogPaths) -> None:
        """Call before submitting, so that a bad path cannot lose the id of an accepted job."""
        for path in paths:
            if path and path not in self._created:
                open(path, "wb").close()
                self._created.add(path)

    def write(self, job_id: int, stream: str, data: bytes) -> None:
        out, error = self.paths_of.get(job_id, (None, None))
        path = out if stream == "stdout" else error or out
        file: BinaryIO
        # Opened each time, since there may be a file for each of thousands of jobs.
        with (
            open(path, "ab")
            if path
            else contextlib.nullcontext(getattr(sys, stream).buffer) as file
        ):
            file.write(data)
            file.flush()
