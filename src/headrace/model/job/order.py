"""The order of a sorted table of jobs, and the place of one page in it."""

from typing import Literal, NamedTuple

SortKey = Literal["id", "name", "status", "user", "queue", "cores", "runtime", "memory", "ended"]


class Order(NamedTuple):
    key: SortKey = "id"  # ties go by id
    descending: bool = True
    start: int | None = None  # the job after which the page begins; None for the first page
    backwards: bool = False  # the page ends before `start`, or with None is the last
