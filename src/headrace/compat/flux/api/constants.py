"""The numbers that stand for states, results and urgencies (RFC 21 and 30)."""

from headrace.model.job.states import ACTIVE, PENDING, RESULT_BITS, RUNNING, STATE_BITS
from headrace.model.job.urgency import DEFAULT, EXPEDITE, HOLD

ANY_USER = 0xFFFFFFFF
ANY_JOB = 2**64 - 1

_GROUPS = {"PENDING": PENDING, "RUNNING": RUNNING, "ACTIVE": ACTIVE}
_URGENCIES = {"MIN": HOLD, "HOLD": HOLD, "DEFAULT": DEFAULT, "MAX": EXPEDITE, "EXPEDITE": EXPEDITE}

BY_NAME = {
    **{f"FLUX_JOB_STATE_{state}": bit for state, bit in STATE_BITS.items()},
    **{
        f"FLUX_JOB_STATE_{name}": sum(STATE_BITS[state] for state in states)
        for name, states in _GROUPS.items()
    },
    **{f"FLUX_JOB_RESULT_{result}": bit for result, bit in RESULT_BITS.items()},
    **{f"FLUX_JOB_URGENCY_{name}": level for name, level in _URGENCIES.items()},
    "FLUX_USERID_UNKNOWN": ANY_USER,
    "FLUX_JOBID_ANY": ANY_JOB,
}
