"""The database's tables, its format version, and the way from each version to the next."""

import sqlite3
from collections.abc import Callable

from headrace.errors import StateError
from headrace.store.checksums import checksum

APPLICATION_ID = 0x48645263  # "HdRc"

_VERSION_1 = """
CREATE TABLE meta (key TEXT PRIMARY KEY, value) WITHOUT ROWID;

-- What was submitted. It never changes, and equal parts are stored once.
CREATE TABLE environments (id INTEGER PRIMARY KEY, digest BLOB NOT NULL UNIQUE, body BLOB NOT NULL);
CREATE TABLE templates (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    digest BLOB NOT NULL UNIQUE,
    environment INTEGER,
    body BLOB NOT NULL
);
CREATE TABLE jobspecs (
    job INTEGER PRIMARY KEY,
    template INTEGER NOT NULL,
    command BLOB NOT NULL,
    copy INTEGER
);
CREATE INDEX templates_by_environment ON templates (environment);
CREATE INDEX jobspecs_by_template ON jobspecs (template);

-- The truth. A row holds consecutive events of one job, as a JSON array of
-- [timestamp, name, context], and seq is the number of the last of them.
CREATE TABLE events (seq INTEGER PRIMARY KEY, job INTEGER NOT NULL, body BLOB NOT NULL);
CREATE INDEX events_of_job ON events (job);
-- The same for the exec eventlog, whose events are numbered within their job.
CREATE TABLE exec_events (
    job INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (job, seq)
) WITHOUT ROWID;

CREATE TABLE output (
    id INTEGER PRIMARY KEY,
    job INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    task INTEGER NOT NULL,
    stream INTEGER NOT NULL,
    timestamp REAL NOT NULL,
    data BLOB NOT NULL
);
CREATE INDEX output_of_job ON output (job);

-- incarnation names the node's current agent, and reports counts that agent's reports up to its
-- latest committed output. in_line is a JSON array of the prefetched jobs, which the agent may
-- start by itself.
CREATE TABLE nodes (
    rank INTEGER PRIMARY KEY,
    host TEXT NOT NULL,
    ncores INTEGER NOT NULL,
    ngpus INTEGER NOT NULL,
    incarnation TEXT NOT NULL,
    reports INTEGER NOT NULL DEFAULT 0,
    in_line BLOB
);

-- Recent submits, so that one repeated after a crash is not taken twice.
CREATE TABLE receipts (first_job INTEGER PRIMARY KEY, token TEXT NOT NULL UNIQUE);
-- Waitable jobs whose result nobody has taken.
CREATE TABLE waitable (job INTEGER PRIMARY KEY, t_inactive REAL);
CREATE INDEX waitable_by_end ON waitable (t_inactive);

-- round is the symbol's latest generation. open says that no consumer has come since the last
-- producer, so that the next producer joins the same generation.
CREATE TABLE symbols (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    scope TEXT NOT NULL,
    name TEXT NOT NULL,
    round INTEGER NOT NULL,
    open INTEGER NOT NULL,
    produced INTEGER NOT NULL,
    UNIQUE (scope, name)
);
-- What became of each generation's producers: an exit code, or -1 if one never started.
CREATE TABLE outcomes (
    symbol INTEGER NOT NULL,
    outcome INTEGER NOT NULL,
    round INTEGER NOT NULL,
    job INTEGER NOT NULL,
    count INTEGER NOT NULL,
    cause BLOB NOT NULL,
    PRIMARY KEY (symbol, outcome, round, job)
) WITHOUT ROWID;
CREATE TABLE dags (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    userid INTEGER NOT NULL,
    name TEXT NOT NULL,
    t_open REAL NOT NULL,
    t_closed REAL,
    counts BLOB NOT NULL
);
CREATE INDEX dags_by_name ON dags (name, userid);
CREATE TABLE reruns (original INTEGER PRIMARY KEY, replacement INTEGER NOT NULL);

-- Jobs that are gone, and whose output is still to be removed.
CREATE TABLE purged_output (job INTEGER PRIMARY KEY);

-- Projections of the events. Among pending, running or ended jobs, the order is by position.
CREATE TABLE jobs (
    id INTEGER PRIMARY KEY,
    position REAL NOT NULL,
    status TEXT NOT NULL,
    name TEXT NOT NULL,
    queue TEXT,
    fate TEXT,        -- once it has ended
    upstream INTEGER, -- the job that took this one down
    root INTEGER,     -- and the one with which that began
    row BLOB NOT NULL,
    userid INTEGER NOT NULL,
    t_submit REAL NOT NULL,
    dag INTEGER,
    origin INTEGER    -- of a rerun: the first job of its line
);
CREATE INDEX jobs_by_status ON jobs (status, position);
CREATE INDEX jobs_by_user ON jobs (userid, status, position);
CREATE INDEX jobs_by_name ON jobs (name, status, position);
CREATE INDEX jobs_by_queue ON jobs (queue, status, position) WHERE queue NOTNULL;
CREATE INDEX jobs_by_dag ON jobs (dag, status, position) WHERE dag NOTNULL;
CREATE INDEX jobs_by_submit ON jobs (t_submit);
CREATE INDEX jobs_by_upstream ON jobs (upstream) WHERE upstream NOTNULL;
CREATE TABLE places (
    id INTEGER PRIMARY KEY,
    rank INTEGER NOT NULL,
    host TEXT NOT NULL,
    UNIQUE (rank, host)
);
CREATE TABLE placements (
    place INTEGER NOT NULL,
    position REAL NOT NULL,
    job INTEGER NOT NULL,
    PRIMARY KEY (place, position, job)
) WITHOUT ROWID;

-- Totals, which outlive a purge.
CREATE TABLE counts (
    queue TEXT NOT NULL,
    status TEXT NOT NULL,
    jobs INTEGER NOT NULL,
    PRIMARY KEY (queue, status)
) WITHOUT ROWID;
CREATE TABLE usage (
    day INTEGER NOT NULL,
    userid INTEGER NOT NULL,
    name TEXT NOT NULL,
    queue TEXT NOT NULL,
    dag TEXT NOT NULL,
    jobs INTEGER NOT NULL,
    core_seconds REAL NOT NULL,
    gpu_seconds REAL NOT NULL,
    node_seconds REAL NOT NULL,
    cpu_time REAL NOT NULL,
    PRIMARY KEY (day, userid, name, queue, dag)
) WITHOUT ROWID;
"""

_VERSION_2 = """
ALTER TABLE nodes ADD COLUMN memory INTEGER NOT NULL DEFAULT 0;
-- A JSON array of the number of cores in each socket.
ALTER TABLE nodes ADD COLUMN sockets BLOB;
ALTER TABLE nodes ADD COLUMN member TEXT NOT NULL DEFAULT '';
ALTER TABLE nodes ADD COLUMN allocation TEXT NOT NULL DEFAULT '';
ALTER TABLE nodes ADD COLUMN address TEXT NOT NULL DEFAULT '';
-- Where the instance of a batch or alloc job is, as JSON.
CREATE TABLE nests (job INTEGER PRIMARY KEY, body BLOB NOT NULL);
ALTER TABLE usage ADD COLUMN epilog_seconds REAL NOT NULL DEFAULT 0;
-- Metadata that belongs to no job, as JSON: drains, stopped queues, the loaded policy and the like.
CREATE TABLE kept (name TEXT PRIMARY KEY, body BLOB NOT NULL) WITHOUT ROWID;
"""

_VERSION_3 = """
ALTER TABLE jobspecs ADD COLUMN checksum INTEGER;
ALTER TABLE events ADD COLUMN checksum INTEGER;
ALTER TABLE exec_events ADD COLUMN checksum INTEGER;
-- An environment with a base has that one's variables too. A base has no base itself.
ALTER TABLE environments ADD COLUMN base INTEGER;
CREATE INDEX environments_by_base ON environments (base) WHERE base NOTNULL;
-- The scheduler's eventlog, an event to a row. A job that never waited has none.
CREATE TABLE sched_events (
    job INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    body BLOB NOT NULL,
    checksum INTEGER,
    PRIMARY KEY (job, seq)
) WITHOUT ROWID;
-- What a job was using on each node: the fields of `Reading`. A short job has none.
CREATE TABLE readings (
    job INTEGER NOT NULL,
    rank INTEGER NOT NULL,
    time REAL NOT NULL,
    attempt INTEGER NOT NULL,
    seconds REAL NOT NULL,
    memory INTEGER NOT NULL,
    cores REAL NOT NULL,
    gpu REAL,
    gpu_memory INTEGER,
    PRIMARY KEY (job, rank, time)
) WITHOUT ROWID;
-- The rows of output that count what a limit has left out.
CREATE INDEX output_gaps ON output (job) WHERE stream > 3;
-- The numbers by which Slurm's commands know jobs. A rerun has the same as its original.
CREATE TABLE numbers (
    job INTEGER PRIMARY KEY,
    number INTEGER NOT NULL,
    array INTEGER,
    element INTEGER
);
CREATE INDEX numbers_by_number ON numbers (number);
CREATE INDEX numbers_by_element ON numbers (array, element) WHERE array NOTNULL;
-- How many jobs of a sweep or a DAG with --max-fails have failed, as JSON.
CREATE TABLE failure_counts (
    name TEXT PRIMARY KEY,
    purged_with INTEGER, -- the last job of a sweep that has ended
    body BLOB NOT NULL
) WITHOUT ROWID;
-- A job's parameters, as a JSON object. Most jobs have none.
CREATE TABLE params (job INTEGER PRIMARY KEY, body BLOB NOT NULL, checksum INTEGER NOT NULL);
-- The N of NAME#N, which counts a user's DAGs of one name.
ALTER TABLE dags ADD COLUMN number INTEGER NOT NULL DEFAULT 1;
CREATE TEMP TABLE counted (id INTEGER PRIMARY KEY, number INTEGER);
INSERT INTO counted SELECT id, row_number() OVER (PARTITION BY name, userid ORDER BY id) FROM dags;
UPDATE dags SET number = (SELECT number FROM counted WHERE counted.id = dags.id);
DROP TABLE counted;
"""

# Each job that ends has a lower position than the last. SQLite leaves pages half empty when keys
# arrive in falling order, so these are stored in reverse and read backwards.
_REVERSE_POSITIONS = """
DROP INDEX jobs_by_status;
DROP INDEX jobs_by_name;
CREATE INDEX jobs_by_status ON jobs (status, position DESC, id DESC);
CREATE INDEX jobs_by_name ON jobs (name, status, position DESC, id DESC);
CREATE TABLE old_placements AS SELECT * FROM placements;
DROP TABLE placements;
CREATE TABLE placements (
    place INTEGER NOT NULL,
    position REAL NOT NULL,
    job INTEGER NOT NULL,
    PRIMARY KEY (place, position DESC, job DESC)
) WITHOUT ROWID;
INSERT INTO placements SELECT * FROM old_placements ORDER BY place, position DESC, job DESC;
DROP TABLE old_placements;
"""

# Rewriting a long history would take minutes, so older jobs that have ended get no checksum.
_ADD_CHECKSUMS = """
CREATE TEMP TABLE chosen AS
SELECT id FROM jobs WHERE status IN ('NEW', 'DEPEND', 'PRIORITY', 'SCHED', 'RUN', 'CLEANUP')
UNION SELECT * FROM (SELECT job FROM jobspecs ORDER BY job DESC LIMIT 20000);
UPDATE jobspecs SET checksum = checksum(CAST(command AS BLOB), job, template, copy)
WHERE job IN chosen;
UPDATE events SET checksum = checksum(CAST(body AS BLOB), job, seq) WHERE job IN chosen;
UPDATE exec_events SET checksum = checksum(CAST(body AS BLOB), job, seq) WHERE job IN chosen;
DROP TABLE chosen;
"""


def run_script(connection: sqlite3.Connection, script: str) -> None:
    """Unlike `executescript`, this stays within the open transaction."""
    statement = ""
    for line in script.splitlines(keepends=True):
        statement += line
        if sqlite3.complete_statement(statement):
            connection.execute(statement)
            statement = ""


def _to_version_3(connection: sqlite3.Connection) -> None:
    run_script(connection, _VERSION_3)
    run_script(connection, _REVERSE_POSITIONS)
    connection.create_function("checksum", -1, checksum)
    run_script(connection, _ADD_CHECKSUMS)


# Entry N takes a database from version N to N + 1. Released entries never change.
MIGRATIONS: list[Callable[[sqlite3.Connection], None]] = [
    lambda connection: run_script(connection, _VERSION_1),
    lambda connection: run_script(connection, _VERSION_2),
    _to_version_3,
]


def check_format(connection: sqlite3.Connection, path: str) -> int:
    """The database's format version, which is 0 for a new one. Writes nothing."""
    (application,) = connection.execute("PRAGMA application_id").fetchone()
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    empty = not connection.execute("SELECT 1 FROM sqlite_master").fetchone()
    if application != APPLICATION_ID and not empty:
        raise StateError(f"{path} is not a Headrace database")
    refuse_newer(version, path)
    return int(version)


def refuse_newer(version: int, path: str) -> None:
    if version > len(MIGRATIONS):
        raise StateError(
            f"{path} has format {version}, and this Headrace reads up to {len(MIGRATIONS)}; "
            "upgrade Headrace"
        )


def migrate(connection: sqlite3.Connection, version: int) -> None:
    """Brings the database up to date in one transaction, so a crash leaves it as it was."""
    if version == len(MIGRATIONS):
        return
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        advance(connection, version, len(MIGRATIONS))


def advance(connection: sqlite3.Connection, version: int, target: int) -> None:
    """Call within a transaction."""
    for migration in MIGRATIONS[version:target]:
        migration(connection)
    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {target}")
