"""Turns a constraint into an SQL condition on the `jobs` table."""

import json
import sqlite3
from collections.abc import Mapping, Sequence
from typing import Any

from headrace.formats.text import storable
from headrace.model.constraint import TIME_OPERATORS, Term
from headrace.model.resources.rset import NodeShare
from headrace.store.database import json_list
from headrace.store.rows import row_field
from headrace.store.workflows import dags_named

# The nodes of each running job. Those of ended jobs are in the table `placements`.
Running = Mapping[int, Sequence[NodeShare]]


class Conditions:
    def __init__(self, connection: sqlite3.Connection, running: Running) -> None:
        self._connection = connection
        self._running = running
        self.parameters: dict[str, Any] = {}

    def bind(self, value: Any) -> str:
        self.parameters[name := f"p{len(self.parameters)}"] = value
        return ":" + name

    def resolve(self, term: Term) -> Term:
        """Puts names in the form in which they are stored, and looks up DAGs and hosts."""
        operator, values = term
        if operator in ("and", "or", "not"):
            return Term(operator, [self.resolve(child) for child in values])
        if operator in ("name", "queue"):
            return Term(operator, list(dict.fromkeys(map(storable, values))))
        if operator == "glob":  # SQLite negates a set with ^ where a shell has !
            return Term(operator, [storable(value).replace("[!", "[^") for value in values])
        if operator == "dag":
            named = (dags_named(self._connection, name).values() for name in values)
            return Term(operator, list(set[int]().union(*named)))
        if operator in ("hostlist", "ranks"):
            return self._on_nodes(term)
        return term if operator in TIME_OPERATORS else Term(operator, list(dict.fromkeys(values)))

    def sql(self, term: Term) -> str:
        """The condition for a resolved term. It is never NULL, since NOT NULL would not match."""
        operator, values = term
        if operator in ("and", "or", "not"):
            joined = (" OR " if operator == "or" else " AND ").join(map(self.sql, values)) or "1"
            return f"NOT ({joined})" if operator == "not" else f"({joined})"
        if operator in TIME_OPERATORS:
            comparison, timestamp = values[0]
            return f"ifnull({_time_column(operator)} {comparison} {self.bind(timestamp)}, 0)"
        if operator == "since":
            return f"(fate ISNULL OR jobs.position < {self.bind(-values[0])})"
        if operator == "glob":  # a plain 0 would make SQLite drop the terms that an index needs
            return f"({' OR '.join(f'+name GLOB {self.bind(v)}' for v in values) or '1 = 0'})"
        if operator == "nodes":
            places, running = values
            return (
                f"({self._among('jobs.id', running)} OR EXISTS (SELECT 1 FROM placements AS p "
                f"WHERE p.place IN {self._list(places)} "
                "AND p.position = jobs.position AND p.job = jobs.id))"
            )
        return self._among("jobs.id" if operator == "ids" else operator, values)

    def _among(self, column: str, values: list[Any]) -> str:
        return f"ifnull({column} IN {self._list(values)}, 0)"

    def _list(self, values: list[Any]) -> str:
        if len(values) == 1:
            return f"({self.bind(values[0])})"
        return f"({json_list(self.bind(json.dumps(values)))})"

    def _on_nodes(self, term: Term) -> Term:
        hosts = set(term.values) if term.operator == "hostlist" else None

        def chosen(rank: int, host: str) -> bool:
            return any(rank in span for span in term.values) if hosts is None else host in hosts

        known = self._connection.execute("SELECT id, rank, host FROM places")
        places = [place for place, rank, host in known if chosen(rank, host)]
        running = [
            job_id
            for job_id, nodes in self._running.items()
            if any(chosen(node.rank, node.host) for node in nodes)
        ]
        return Term("nodes", [places, running])


def _time_column(operator: str) -> str:
    if operator == "t_inactive":
        return "CASE WHEN fate NOTNULL THEN -jobs.position END"
    # A job is submitted and validated in one step, so these two times are equal.
    return "t_submit" if operator in ("t_submit", "t_depend") else row_field(operator)
