"""What `why --failed` reads: the jobs that failed by themselves, and the last that they printed."""

import sqlite3

from headrace.model.job.fates import FAILED, KNOCK_ON

_NOT_RERUN = "NOT IN (SELECT original FROM reruns)"


def failed_roots(
    connection: sqlite3.Connection, userid: int, dag: int | None, since: float
) -> list[tuple[int, int]]:
    """Each root cause of the user's failures, and how many jobs it took down.

    A job that was taken down counts as its own cause if the true one is purged or rerun.
    """
    sql = f"""
        WITH failed (id, cause) AS (
            SELECT jobs.id, ifnull(root.id, jobs.id) FROM jobs
            LEFT JOIN jobs AS root ON root.id = jobs.root AND root.id {_NOT_RERUN}
            WHERE jobs.status IN ('FAILED', 'TIMEOUT', 'CANCELED') AND jobs.fate IN (?, ?)
            AND jobs.id {_NOT_RERUN} AND +jobs.userid = ? AND (? ISNULL OR jobs.dag = ?)
            AND jobs.position <= ?
        )
        SELECT cause, sum(cause != id) FROM failed GROUP BY cause ORDER BY cause
    """  # an ended job's position is minus the time of its end
    return connection.execute(sql, (FAILED, KNOCK_ON, userid, dag, dag, -since)).fetchall()


def stdout_tail(connection: sqlite3.Connection, job_id: int, attempt: int, size: int) -> bytes:
    sql = """
        SELECT substr(data, -?) FROM output WHERE job = ? AND attempt = ? AND stream = 1
        ORDER BY id DESC LIMIT 4
    """
    rows = connection.execute(sql, (size, job_id, attempt)).fetchall()
    return b"".join(data or b"" for (data,) in reversed(rows))[-size:]
