"""What a view is given, and what it gives back."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from starlette.datastructures import QueryParams

from headrace.client.instance import Instance
from headrace.model.job.info import JobInfo


class Visit(NamedTuple):
    instance: Instance
    uptime: dict[str, Any]
    path: Mapping[str, str]  # the variable parts of the address
    query: QueryParams

    @property
    def is_owner(self) -> bool:
        return os.geteuid() in (0, self.uptime["owner"])

    def may_open(self, job: JobInfo) -> bool:
        """Only to choose what to offer. It is the manager that refuses."""
        return self.is_owner or job.userid == os.geteuid()


class Page(NamedTuple):
    template: str
    values: dict[str, Any]
    status: int = 200


class Done(NamedTuple):
    """An action's result: where to go next, and what to say there."""

    address: str
    notice: str
