"""Ways to damage a database, and a history on the real core and store to do it to."""

import copy
import shutil
import sqlite3
from contextlib import closing

from headrace.model.job.urgency import WAITABLE
from headrace.store.database import Database
from headrace.store.recovery.repair import repair

from support.model import Model
from support.soak import scaled

PAGE = 4096
FRAME = 24 + PAGE
WAL_HEADER = 32
SEEDS = scaled(6, 200)


def zero(path, start, length=None):
    size = path.stat().st_size
    start %= size
    with open(path, "r+b") as file:
        file.seek(start)
        file.write(bytes(min(length or size, size - start)))


def cut(path, length):
    with open(path, "r+b") as file:
        file.truncate(max(path.stat().st_size - length, 0))


def sql(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def query(path, statement):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(statement).fetchall()


def pages_of(path, name, kind="leaf"):
    """The offsets of a table's or an index's pages, in the order of its keys."""
    statement = f"SELECT pageno FROM dbstat WHERE name = '{name}' AND pagetype = '{kind}'"
    return [(number - 1) * PAGE for (number,) in query(path, statement)]


def files_in(directory, pattern="*"):
    return {
        str(path.relative_to(directory)): path.is_file() and path.read_bytes()
        for path in directory.rglob(pattern)
    }


def repaired(path):
    with closing(repair(str(path))) as findings:
        return findings


def symbol(name, kind):
    return {"scheme": "string", "type": kind, "value": name}


class History:
    """Jobs of every kind and in every state, with agents that know what was really launched."""

    def __init__(self, directory):
        directory.mkdir()
        self._closed = directory.with_name(directory.name + "-closed")
        self.model = model = Model(directory, nodes=0, checked=False)
        model.close()
        model.database = Database(model.database.path, marked=True)
        model.database.connection.execute("PRAGMA synchronous = OFF")
        model.restart()
        model.new_agent(0, cores=2, gpus=0)
        for wave in range(4):
            self._wave(wave)
        self.waiting = model.submit_many(40, system={"job": {"name": "short"}})
        model.settle()
        while len(model.core.jobs) > 20:
            model.tick(0.01)
            model.finish(model.running()[0])
        assert model.core.prefetch.jobs
        made = {"dag": "late", "dependencies": [symbol("a", "out")]}
        self.maker = model.submit(system=made, urgency=1, flags=WAITABLE)
        self.user = model.submit(system={"dag": "late", "dependencies": [symbol("a", "in")]})
        self.pending = model.submit_many(30, urgency=1)
        model.settle()
        self.ids = sorted(model.committed)
        self.results = {job_id: model.job(job_id).result for job_id in self.ids}

    def _wave(self, wave):
        model, dag = self.model, {"dag": f"wave{wave}", "environment": {"WAVE": str(wave) * 6000}}
        makers = model.submit_many(3, system=dag | {"dependencies": [symbol("a", "out")]})
        model.submit_many(3, system=dag | {"dependencies": [symbol("a", "in")]}, flags=WAITABLE)
        model.submit(system={"dependencies": [symbol(f"own{wave}", "out")]})
        model.cancel(model.submit_many(12, command=["app", "x" * 100])[-1])
        model.settle()
        model.tick(2)
        model.finish(makers[0], code=wave % 2)
        while model.running():
            model.tick(2)
            model.finish(model.running()[0])
        if wave == 1:
            model.rerun(makers[0])
            model.drain()
        model.close_dag(dag["dag"])

    def crashed(self, directory):
        """A copy of the files as a kill would leave them."""
        shutil.copytree(self.model.database.path.rpartition("/")[0], directory)
        return directory / "state.db"

    def closed(self, directory):
        """A copy of the files as a shutdown would leave them."""
        if not self._closed.exists():
            Database(str(self.crashed(self._closed)), marked=True).close()
        return shutil.copytree(self._closed, directory) / "state.db"

    def resume(self, path):
        """A manager on these files, whose agents have lived on. It asserts on a second launch."""
        old = self.model
        model = Model(path.parent, nodes=0, checked=False)
        model.launches, model.committed = old.launches.copy(), dict(old.committed)
        model._incarnations = iter(range(100, 200))
        model.agents = copy.deepcopy(old.agents, {id(old): model})
        model.tick(old.now - model.now + 1)
        model.connect_all()
        return model
