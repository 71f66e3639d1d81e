"""The value of `--dependency`, as Headrace's dependencies."""

from collections.abc import Iterator

from headrace.client.link.pool import ConnectionPool
from headrace.client.numbers import numbers_of
from headrace.compat.slurm.jobs.facts import find_ids
from headrace.errors import FormatError, UnknownJobError
from headrace.formats.jobid import JobID
from headrace.formats.tree import Tree

_SCHEMES = ("after", "afterok", "afternotok", "afterany", "aftercorr")


class Dependencies:
    def __init__(self, text: str, pool: ConnectionPool) -> None:
        if "?" in text or "+" in text:
            raise FormatError("--dependency: alternatives with ? and delays with + are not offered")
        self.uris: list[str] = []
        self._arrays: list[dict[int | None, JobID]] = []  # those of `aftercorr`, by index
        for entry in filter(None, text.split(",")):
            scheme, *targets = ("afterany:" + entry if entry[0].isdigit() else entry).split(":")
            if entry == "singleton":
                self.uris.append(entry)
            elif scheme not in _SCHEMES or not targets:
                offered = ", ".join(f"{scheme}:ID" for scheme in _SCHEMES)
                raise FormatError(f"--dependency: {entry!r} is not one of {offered} or singleton")
            elif not all(targets):
                raise FormatError(f"--dependency: {entry!r} lacks a job's id; is a variable empty?")
            for target in targets:
                self._add(scheme, target, pool)

    def of_element(self, index: int | None) -> Iterator[Tree]:
        """What one job has besides `uris`. With no counterpart, it waits for the whole array."""
        for array in self._arrays:
            ids = [array[index]] if index in array else array.values()
            yield {"scheme": "afterok", "value": ",".join(job.dec for job in ids)}

    def _add(self, scheme: str, target: str, pool: ConnectionPool) -> None:
        if not (ids := find_ids(pool, target.removesuffix("_*"))):
            raise UnknownJobError(f"Job dependency problem: there is no job {target}")
        if scheme == "aftercorr":
            numbers = numbers_of(pool, ids)
            self._arrays.append({numbers[i].element if i in numbers else None: i for i in ids})
        elif scheme == "afternotok" and ids[1:]:
            raise FormatError("--dependency: afternotok of a whole array is not offered")
        else:
            self.uris.append(f"{scheme}:{','.join(job.dec for job in ids)}")
