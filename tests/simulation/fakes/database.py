"""Real SQLite, with a disk that fills, and a manager that can die on either side of a commit."""

import sqlite3

from headrace.server.engine import Engine
from headrace.store.database import Database

from simulation.fakes.daemon import InjectedError, this_daemon


class FallibleDatabase(Database):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.connection.execute("PRAGMA synchronous = OFF")  # no power is really lost
        self._manager = this_daemon()
        self.reserve_spent = False
        self._manager.at_exit.append(self.close)  # which rolls back

    def write(self, *arguments):
        # A write reaches the disk before its commit only when the cache spills.
        if self._is_full() and self._manager.world.chance(0.1):
            self._fail("write fails")
        return super().write(*arguments)

    def commit(self):
        if self.connection.in_transaction:
            self._manager.boundary("before a commit")
            if self._is_full():
                self._fail("commit fails")
        super().commit()

    def _is_full(self):
        return self._manager.machine.disk_is_full and not self.reserve_spent

    def _fail(self, what):
        self._manager.world.note(self._manager, what)
        error = sqlite3.OperationalError("database or disk is full")
        error.sqlite_errorcode = sqlite3.SQLITE_FULL
        raise error


class EndlessReserve:
    """Once it is spent, every commit succeeds though the disk is full."""

    def __init__(self, database):
        self._database, self._manager = database, this_daemon()
        self.commit_failed = False

    @property
    def spent(self):
        return self._database.reserve_spent

    def spend_if_full(self):
        if self._manager.machine.disk_is_full and not self.spent:
            self._manager.world.note(self._manager, "reserve spent")
            self._database.reserve_spent = True

    def refill(self):
        self._database.reserve_spent &= self._manager.machine.disk_is_full
        return not self.spent

    def adjust(self):
        pass

    def close(self, keep):
        pass


class WatchedEngine(Engine):
    """Shows the judge each step that is committed."""

    def load(self):
        super().load()
        cluster, report = this_daemon().machine.cluster, self.core.nodes.report
        cluster.judge.reloaded(self)

        def report_or_raise(rank, what, exits):
            """A bad report raises each time that it comes, and after it has had its effect."""
            key = type(what), getattr(what, "job", 0), getattr(what, "token", "")
            is_live = report(rank, what, exits)
            if key in cluster.bad_reports or cluster.world.chance(cluster.report_error):
                cluster.bad_reports.add(key)
                cluster.world.note("manager", "a report raises", type(what).__name__)
                raise InjectedError("a report")
            return is_live

        self.core.nodes.report = report_or_raise

    def commit(self):
        manager, changes = this_daemon(), self.database.connection.total_changes
        had_written = self.database.connection.in_transaction
        step = super().commit()
        wrote = had_written or self.database.connection.total_changes != changes
        manager.machine.cluster.judge.committed(self.core._core, step, wrote)
        if wrote:
            manager.boundary("after a commit")
        return step
