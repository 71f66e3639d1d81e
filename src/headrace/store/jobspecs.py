"""Submitted jobspecs. Equal environments and templates are kept once, on disk and in memory.

Whatever reads a part verifies it, and raises DamageError if it has changed.
"""

import sqlite3
from collections.abc import Iterable, Sequence
from hashlib import blake2b
from weakref import WeakValueDictionary

from headrace.core.template import Template, read_template
from headrace.formats import fastjson
from headrace.formats.tree import Tree
from headrace.model.jobspec.environments import Splitter
from headrace.model.jobspec.parts import JobspecParts
from headrace.store.checksums import DamageError, checksum, verify
from headrace.store.database import Database, json_list
from headrace.store.params import Params

_RECEIPTS_KEPT = 10_000
_JOB_COLUMNS = "template, CAST(command AS BLOB), copy, checksum"


class Jobspecs:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._templates: WeakValueDictionary[int, Template] = WeakValueDictionary()
        self.params = Params(database)
        self._splitter = Splitter()
        self._receipts_added = 0

    def add_environment(self, environment: Tree) -> int:
        """One that is much like those before it is stored as a base and the rest."""
        base, own = self._splitter.split(environment)
        return self.add_variables(own, self.add_variables(base) if base else None)

    def add_variables(self, variables: Tree, base: int | None = None) -> int:
        """Stores an environment that has already been split, or its base."""
        body = fastjson.dumps(variables)
        return self._add_once("environments", _environment_digest(base, body), base=base, body=body)

    def add_template(self, template: Template, document: Tree, environment: int | None) -> Template:
        """Stores the template unless an equal one exists. Returns the object that jobs share."""
        body = fastjson.dumps(document)
        digest = _template_digest(environment, body)
        template.key = self._add_once("templates", digest, environment=environment, body=body)
        return self._templates.setdefault(template.key, template)

    def _add_once(self, table: str, digest: bytes, **columns: object) -> int:
        """The id of the row with this digest. If that row is damaged, it is written anew."""
        names, values = ", ".join(columns), tuple(columns.values())
        marks = ", ".join("?" * len(values))
        sql = f"SELECT id, ({names}) IS ({marks}) FROM {table} WHERE digest = ?"
        key, sound = self._database.read(sql, (*values, digest)).fetchone() or (None, False)
        if not sound:
            sql = f"REPLACE INTO {table} (id, digest, {names}) VALUES (?, ?, {marks})"
            key = self._database.write(sql, (key, digest, *values)).lastrowid
        return int(key or 0)

    def add_jobs(self, rows: Iterable[tuple[int, int, bytes, int | None]]) -> None:
        """Each row is a job's id, its template's key, its command as JSON and its --cc id."""
        self._database.insert_many(
            "jobspecs",
            [
                (job, key, bytearray(command), copy, checksum(command, job, key, copy))
                for job, key, command, copy in rows
            ],
        )

    def copy_job(self, job_id: int, new_id: int, template: int | None = None) -> None:
        key, command, copy = self._job_row(job_id)
        self.add_jobs([(new_id, template or key, command, copy)])
        self.params.pass_on(job_id, new_id)

    def template(self, key: int) -> Template:
        template = self._templates.get(key)
        if template is None:
            body, _ = template_row(self._database.connection, key)
            self._templates[key] = template = read_template(fastjson.loads(body))
            template.key = key
        return template

    def document(self, key: int) -> tuple[Tree, int | None]:
        """A template as it was submitted, and the key of its environment."""
        body, environment = template_row(self._database.connection, key)
        return fastjson.loads(body), environment

    def verify_template(self, key: int) -> None:
        """Raises DamageError unless the template and its environment match their digests."""
        if environment := template_row(self._database.connection, key)[1]:
            self._environment(environment)

    def templates_of(self, ids: list[int]) -> tuple[list[int | None], dict[int, bytes]]:
        """The key of each job's template, and the body for each of those keys."""
        value, connection = self._database.value, self._database.connection
        keys = [value("SELECT template FROM jobspecs WHERE job = ?", (job,)) for job in ids]
        return keys, {key: template_row(connection, key)[0] for key in set(keys) if key}

    def command(self, job_id: int) -> tuple[bytes, int | None]:
        return self._job_row(job_id)[1:]

    def commands(self, ids: list[int]) -> dict[int, tuple[bytes, int | None]]:
        """As `command` gives them, in one query. One that is damaged or missing is left out."""
        return {job_id: row[1:] for job_id, row in self.job_rows(ids).items()}

    def job_rows(self, ids: Sequence[int]) -> dict[int, tuple[int, bytes, int | None]]:
        """The same, each after the key of its template."""
        sql = f"SELECT job, {_JOB_COLUMNS} FROM jobspecs WHERE job IN ({json_list()})"
        found = {}
        for job_id, key, command, copy, stored in self._database.read(sql, (str(list(ids)),)):
            try:
                verify(stored, command, job_id, key, copy)
            except DamageError:
                continue
            found[job_id] = key, command, copy
        return found

    def parts(self, job_id: int) -> JobspecParts:
        key, command, copy = self._job_row(job_id)
        template, environment = template_row(self._database.connection, key)
        return JobspecParts(
            fastjson.loads(template),
            self._environment(environment) if environment else None,
            fastjson.loads(command),
            copy,
            self.params.of(job_id),
        )

    def _job_row(self, job_id: int) -> tuple[int, bytes, int | None]:
        sql = f"SELECT {_JOB_COLUMNS} FROM jobspecs WHERE job = ?"
        if not (row := self._database.read(sql, (job_id,)).fetchone()):
            raise DamageError(f"the jobspec of job {job_id} is missing")
        key, command, copy, stored = row
        verify(stored, command, job_id, key, copy)
        return key, command, copy

    def _environment(self, key: int) -> Tree:
        sql = "SELECT digest, base, CAST(body AS BLOB) FROM environments WHERE id = ?"
        row = self._database.read(sql, (key,)).fetchone()
        if not row or row[0] != _environment_digest(row[1], row[2]):
            raise DamageError(f"the stored environment {key} does not match its checksum")
        variables: Tree = fastjson.loads(row[2])
        return self._environment(row[1]) | variables if row[1] else variables

    def receipt(self, token: str) -> int | None:
        """The first id that was issued for this submit, if it has been seen before."""
        sql = "SELECT first_job FROM receipts WHERE token = ?"
        first_job: int | None = self._database.value(sql, (token,))
        return first_job

    def add_receipt(self, token: str, first_job: int) -> None:
        self._database.write("INSERT INTO receipts VALUES (?, ?)", (first_job, token))
        if self._receipts_added % 1000 == 0:
            self._database.write(
                "DELETE FROM receipts WHERE first_job < "
                "(SELECT first_job FROM receipts ORDER BY first_job DESC LIMIT 1 OFFSET ?)",
                (_RECEIPTS_KEPT,),
            )
        self._receipts_added += 1


def template_row(connection: sqlite3.Connection, key: int) -> tuple[bytes, int | None]:
    """The template's body, and the key of its environment."""
    sql = "SELECT digest, environment, CAST(body AS BLOB) FROM templates WHERE id = ?"
    row = connection.execute(sql, (key,)).fetchone()
    if not row or row[0] != _template_digest(row[1], row[2]):
        raise DamageError(f"the stored template {key} does not match its checksum")
    return row[2], row[1]


def _environment_digest(base: int | None, body: bytes) -> bytes:
    return _digest(body if base is None else f"{base}:".encode() + body)


def _template_digest(environment: int | None, body: bytes) -> bytes:
    return _digest(b"%d:%s" % (environment or 0, body))


def _digest(body: bytes) -> bytes:
    return blake2b(body, digest_size=16).digest()
