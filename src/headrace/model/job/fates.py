"""How an ended job counts in a workflow, with real failures apart from those that only follow."""

from headrace.formats.tree import Tree
from headrace.model.job.states import Result

COMPLETED = "completed"
FAILED = "failed"  # by itself, or at its time limit
CANCELED = "canceled"
KNOCK_ON = "knock_on"  # never ran, because another job failed or was canceled
SKIPPED = "skipped"  # never ran, because the failure that it was to handle did not happen

FATES = (COMPLETED, FAILED, CANCELED, KNOCK_ON, SKIPPED)
GOOD_FATES = (COMPLETED, SKIPPED)

_OWN = {Result.COMPLETED: COMPLETED, Result.CANCELED: CANCELED}


def fate_of(result: Result, cause: Tree | None) -> str:
    if cause:
        return SKIPPED if cause["result"] == Result.COMPLETED else KNOCK_ON
    return _OWN.get(result, FAILED)
