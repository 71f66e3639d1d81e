"""Bugs to plant in the product, to show that the simulation finds them.

Each is one edit to the source of a function, which is compiled anew and put in its place.
"""

import contextlib
import inspect
import sys
import textwrap
from typing import NamedTuple
from unittest import mock

from headrace.agent.link.outbox import Outbox
from headrace.core.execution.prefetch import Prefetch
from headrace.store.store import Store


class Bug(NamedTuple):
    owner: type
    method: str
    right: str
    wrong: str
    symptom: str  # a pattern for the judge's complaint

    @contextlib.contextmanager
    def planted(self):
        source = textwrap.dedent(inspect.getsource(getattr(self.owner, self.method)))
        assert source.count(self.right) == 1, f"{self.method} has changed; plant the bug anew"
        made = {}
        exec(source.replace(self.right, self.wrong), vars(sys.modules[self.owner.__module__]), made)
        with mock.patch.object(self.owner, self.method, made[self.method]):
            yield


BUGS = {
    "the core requeues the jobs that were sent to a lost node": Bug(
        Prefetch,
        "write_off",
        "for job_id in list(",
        "self.returned(node.rank, FINAL_RETURN)\n    for job_id in list(",
        "started twice|off the record",
    ),
    "the store forgets how many reports it has": Bug(
        Store,
        "set_reports_committed",
        "(reports, rank, incarnation)",
        "(rank, reports, incarnation)",
        "garbled|started twice",
    ),
    "the agent forgets an exit before it is committed": Bug(
        Outbox,
        "rewind",
        "self._in_flight.clear()",
        "self._in_flight.clear(); self._exits.clear()",
        "started twice",
    ),
}
