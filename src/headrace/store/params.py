"""The parameters that jobs were submitted with, such as the row of `bulksubmit --table`.

They differ from job to job, so in a template they would keep an ensemble from sharing one.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from headrace.formats import fastjson
from headrace.formats.tree import Tree
from headrace.store.checksums import DamageError, checksum, verify
from headrace.store.database import Database, json_list

PARAMS_COLUMNS = "job, CAST(body AS BLOB), checksum"  # the arguments of `decode_params`


class Params:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, jobs: Iterable[tuple[int, Tree | None]]) -> None:
        bodies = ((job_id, fastjson.dumps(params)) for job_id, params in jobs if params)
        if rows := [(job, bytearray(body), checksum(body, job, 0)) for job, body in bodies]:
            self._database.insert_many("params", rows)

    def pass_on(self, job_id: int, copy: int) -> None:
        self.add([(copy, self.of(job_id))])

    def of(self, job_id: int) -> Tree | None:
        return self.of_all([job_id]).get(job_id)

    def of_all(self, ids: Sequence[int]) -> dict[int, Tree]:
        """Damaged ones are left out: a job runs without them, and `check` reports them."""
        sql = f"SELECT {PARAMS_COLUMNS} FROM params WHERE job IN ({json_list()})"
        found = {}
        for row in self._database.read(sql, (str(list(ids)),)):
            with suppress(DamageError):
                found[row[0]] = decode_params(*row)
        return found


def decode_params(job_id: int, body: bytes, stored: int) -> Tree:
    verify(stored, body, job_id, 0)
    params: Tree = fastjson.loads(body)
    return params
