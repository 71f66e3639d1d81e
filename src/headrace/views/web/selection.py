"""The job table's filters, order and page, as they stand in its address."""

import contextlib
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, cast, get_args

from headrace.client.listing import JobFilter
from headrace.errors import FormatError
from headrace.formats.jobid import JobID
from headrace.formats.tree import Tree
from headrace.model.job.order import Order, SortKey
from headrace.views.fields import MORE_FIELDS, Field
from headrace.views.web.rendering import address

DETAILS = {"": "Command", "params": "Parameters", "metrics": "Metrics"}  # for the last column

_END = "end"  # as `before`, for the last page
_TEXT_KEYS = ("name", "status", "user", "queue")


class Selection(NamedTuple):
    """Each field is a parameter of the address, and is empty if that is not given."""

    state: str = ""  # states or results, with commas
    search: str = ""
    user: str = ""
    queue: str = ""
    dag: str = ""
    host: str = ""
    sort: str = ""  # a `SortKey`, after a minus for descending order
    show: str = ""  # a key of DETAILS
    after: str = ""
    before: str = ""

    @classmethod
    def from_query(cls, query: Mapping[str, str]) -> "Selection":
        return cls(*(query.get(name, "").strip() for name in cls._fields))

    def address(self, **changes: str) -> str:
        """Any change leads to the first page, unless it names another."""
        fields: dict[str, Any] = self._asdict() | {"after": "", "before": ""} | changes
        return address("jobs", **fields)

    def sorted_by(self, key: str) -> str:
        """The address behind a column's heading. Amounts and times begin with the largest."""
        order = self.order()
        descending = not order.descending if order.key == key else key not in _TEXT_KEYS
        return self.address(sort="-" * descending + key)

    def showing(self, detail: str) -> str:
        """The address of the same page, with another last column."""
        return self.address(show=detail, after=self.after, before=self.before)

    def detail(self) -> Field:
        if self.show not in DETAILS:
            known = ", ".join(filter(None, DETAILS))
            raise FormatError(f"cannot show {self.show!r}; known: {known}")
        return MORE_FIELDS[self.show or "command"]

    def order(self) -> Order:
        key = self.sort.removeprefix("-") or "id"
        if key not in get_args(SortKey):
            raise FormatError(f"cannot sort by {key!r}; known: {', '.join(get_args(SortKey))}")
        edge = self.before or self.after
        start = None if edge in ("", _END) else JobID(edge)
        descending = self.sort.startswith("-") or not self.sort
        return Order(cast(SortKey, key), descending, start, bool(self.before))

    def wanted(self, default_user: int | str) -> JobFilter:
        return JobFilter(
            states=self.state.split(",") if self.state else ["active", "inactive"],
            user=self.user or default_user,
            queues=self.queue or None,
            dag=self.dag or None,
            hosts=self.host or None,
            constraint=_found_by(self.search) if self.search else None,
        )


def _found_by(text: str) -> Tree:
    """A pattern if it has a star. Otherwise a part of a name, or an id."""
    if "*" in text:
        return {"glob": [text]}
    by_name = {"glob": ["*" + re.sub(r"[?\[]", r"[\g<0>]", text) + "*"]}
    with contextlib.suppress(FormatError):
        return {"or": [by_name, {"ids": [JobID(text)]}]}
    return by_name
