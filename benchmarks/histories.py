"""Makes long histories without running a million processes.

The real core and store do the work, and only the agents are stood in for. The jobs belong to 100
users, have 50 common names and many rare ones, and end in a mix of results.
"""

import os
import random
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import headrace
from headrace.client.jobspec.jobspec import parts_of
from headrace.config.settings import Config
from headrace.core.core import Core
from headrace.core.ledger import Node
from headrace.core.template import Template, read_template
from headrace.model.jobspec.parts import join_jobspec
from headrace.model.orders import Exited, Launch, Raised, Started
from headrace.model.resources.rset import NodeShare
from headrace.store.database import Database
from headrace.store.store import Store

USERS = 100
NODES, CORES = 8, 125
BATCH = 10  # jobs that one user submits at a time


def grow(directory: Path, sizes: list[int]) -> Iterator[tuple[int, Path]]:
    """Yields a state directory for each size."""
    database = Database(str(directory / "growing.db"))
    database.connection.execute("PRAGMA synchronous = OFF")
    history = _History(Store(database), start=time.time() - sizes[-1] / 10)
    for size in sizes:
        while history.jobs < size:
            history.run_a_wave()
        database.checkpoint_wanted = True
        database.commit()
        state = directory / str(size)
        state.mkdir()
        (shutil.move if size == sizes[-1] else shutil.copy)(database.path, state / "headrace.db")
        yield size, state
    database.close()


class _History:
    def __init__(self, store: Store, start: float) -> None:
        self.jobs = 0
        self._store = store
        self._now = start
        self._random = random.Random(0)
        self._templates: dict[tuple[str, str | None], Template] = {}
        ids = store.id_generator(start)
        self._core = Core(Config(), store.workflows, ids, store.saved(), start)
        for rank in range(NODES):
            whole = NodeShare(rank, f"node{rank}", tuple(range(CORES)))
            self._core.nodes.connected(Node(whole, "stand-in"))

    def run_a_wave(self) -> None:
        core, draw = self._core, self._random.random
        for _ in range(NODES * CORES // BATCH):
            self._submit_batch()
        step = core.end()
        self._store.commit(step)
        self._now += 50
        core.begin(self._now)
        for rank, order in step.orders:
            assert isinstance(order, Launch)
            key, luck, end = (order.job, 1), draw(), self._now - 40 * draw()
            core.nodes.report(rank, Started(*key, self._now - 50))
            if luck < 0.04:
                core.nodes.report(
                    rank, Raised(*key, end, "timeout" if luck < 0.02 else "cancel", "")
                )
            core.nodes.report(rank, Exited(*key, end, 256 * (luck < 0.1), 2**20, 0.001))
        self._store.commit(core.end())

    def _submit_batch(self) -> None:
        pick, number = self._random.randrange, self.jobs // BATCH
        user = os.geteuid() + number % USERS
        template = self._template(f"queue{pick(3)}", "study" if pick(10) == 0 else None)
        name = f"rare-{number}" if pick(10) == 0 else f"stage{pick(50)}"
        ids = self._core.submit([(template, name)] * BATCH, user, 16)
        command = f'["{name}"]'.encode()
        self._store.jobspecs.add_jobs([(job, template.key, command, None) for job in ids])
        self.jobs += BATCH

    def _template(self, queue: str, dag: str | None) -> Template:
        if (queue, dag) not in self._templates:
            parts = parts_of(headrace.Jobspec.from_command(["x"], queue=queue, dag=dag))
            jobspecs = self._store.jobspecs
            environment = jobspecs.add_environment(parts.environment or {})
            template = read_template(join_jobspec(parts))
            self._templates[queue, dag] = jobspecs.add_template(
                template, parts.template, environment
            )
        return self._templates[queue, dag]
