"""Submitted jobspecs. Equal environments and templates are kept once, on disk and in memory."""

from collections.abc import Iterable
from hashlib import blake2b
from weakref import WeakValueDictionary

from headrace.core.template import Template, read_template
from headrace.formats import fastjson
from headrace.formats.tree import Tree
from headrace.model.jobspec.parts import JobspecParts
from headrace.store.database import DamageError, Database

_RECEIPTS_KEPT = 10_000


class Jobspecs:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._templates: WeakValueDictionary[int, Template] = WeakValueDictionary()
        self._receipts_added = 0

    def add_environment(self, environment: Tree) -> int:
        body = fastjson.dumps(environment)
        digest = _digest(body)
        key = self._database.value("SELECT id FROM environments WHERE digest = ?", (digest,))
        sql = "INSERT INTO environments VALUES (NULL, ?, ?)"
        return int(key or self._database.write(sql, (digest, body)).lastrowid or 0)

    def add_template(self, template: Template, document: Tree, environment: int | None) -> Template:
        """Stores the template unless an equal one exists. Returns the object that jobs share."""
        body = fastjson.dumps(document)
        digest = _template_digest(environment, body)
        key = self._database.value("SELECT id FROM templates WHERE digest = ?", (digest,))
        sql = "INSERT INTO templates VALUES (NULL, ?, ?, ?)"
        template.key = key or self._database.write(sql, (digest, environment, body)).lastrowid or 0
        return self._templates.setdefault(template.key, template)

    def add_jobs(self, rows: Iterable[tuple[int, int, bytes, int | None]]) -> None:
        """Each row is a job's id, its template's key, its command as JSON and its --cc id."""
        self._database.write_many("INSERT INTO jobspecs VALUES (?, ?, ?, ?)", rows)

    def copy_job(self, job_id: int, new_id: int) -> None:
        sql = "INSERT INTO jobspecs SELECT ?, template, command, copy FROM jobspecs WHERE job = ?"
        self._database.write(sql, (new_id, job_id))

    def template(self, key: int) -> Template:
        template = self._templates.get(key)
        if template is None:
            body = self._database.value("SELECT body FROM templates WHERE id = ?", (key,))
            self._templates[key] = template = read_template(fastjson.loads(body))
            template.key = key
        return template

    def verify_template(self, key: int) -> None:
        """Raises DamageError unless the template and its environment match their digests."""
        sql = "SELECT digest, environment, body FROM templates WHERE id = ?"
        row = self._database.read(sql, (key,)).fetchone()
        if not row or row[0] != _template_digest(*row[1:]):
            raise DamageError(f"template {key} is damaged")
        if environment := row[1]:
            sql = "SELECT digest, body FROM environments WHERE id = ?"
            row = self._database.read(sql, (environment,)).fetchone()
            if not row or row[0] != _digest(row[1]):
                raise DamageError(f"environment {environment} is damaged")

    def templates_of(self, ids: list[int]) -> tuple[list[int | None], dict[int, bytes]]:
        """The key of each job's template, and the body for each of those keys."""
        value = self._database.value
        keys = [value("SELECT template FROM jobspecs WHERE job = ?", (job,)) for job in ids]
        sql = "SELECT body FROM templates WHERE id = ?"
        return keys, {key: value(sql, (key,)) for key in set(keys) if key}

    def command(self, job_id: int) -> tuple[bytes, int | None]:
        sql = "SELECT command, copy FROM jobspecs WHERE job = ?"
        command, copy = self._database.read(sql, (job_id,)).fetchone()
        return command, copy

    def parts(self, job_id: int) -> JobspecParts:
        template, environment, command, copy = self._database.read(
            """
            SELECT templates.body, environments.body, command, copy FROM jobspecs
            JOIN templates ON templates.id = template
            LEFT JOIN environments ON environments.id = environment
            WHERE job = ?
            """,
            (job_id,),
        ).fetchone()
        loads = fastjson.loads
        return JobspecParts(
            loads(template), environment and loads(environment), loads(command), copy
        )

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


def _template_digest(environment: int | None, body: bytes) -> bytes:
    return _digest(b"%d:%s" % (environment or 0, body))


def _digest(body: bytes) -> bytes:
    return blake2b(body, digest_size=16).digest()
