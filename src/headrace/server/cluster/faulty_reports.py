"""Reports that raise in the core.

The step is then thrown away, and the agent sends the same report again. The second time, its job
fails in the report's place. If that raises too, or no job can be blamed, its node is given up.
"""

import sqlite3

from headrace.core.face.core import CoreFace
from headrace.model.orders import AnyReport, Exited, Output

ReportKey = tuple[str, int]  # an agent's incarnation, and the report's number


class UnusableAgentError(Exception):
    """Its reports cannot be taken in, so it has to be replaced."""


class FaultyReports:
    def __init__(self) -> None:
        # Kept for good: there are few, and a commit that fails brings a report back once more.
        self._faults: dict[ReportKey, tuple[str, bool]] = {}  # the cause, and whether it recurred

    def feed(
        self, core: CoreFace, rank: int, key: ReportKey, report: AnyReport, exits: dict[int, Exited]
    ) -> bool:
        """Returns whether the report was about a live attempt."""
        fault = self._faults.get(key)
        try:
            if fault is None:
                return core.nodes.report(rank, report, exits)
            cause, recurred = fault
            if not recurred and core.nodes.refuse_report(rank, report, cause):
                return isinstance(report, Output) and report.job in core.jobs  # it is still kept
        except (sqlite3.Error, OSError):
            raise  # the disk is at fault, and not the report
        except Exception as error:
            kind, what = type(report).__name__, f"{type(error).__name__}: {error}"
            cause = f"the manager failed at its agent's report {kind}: {what}"
            self._faults[key] = cause, fault is not None
            raise
        raise UnusableAgentError(cause)
