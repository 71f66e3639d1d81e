"""What is known of a job whose processes are stopped."""

from typing import NamedTuple

BY_USER, BY_PREEMPTION, BY_TURN = "user", "preempt", "turn"
BY_PARENT = "parent"  # with the job that encloses its instance


class Suspension(NamedTuple):
    by: str
    note: str
    since: float
    waits: bool  # it is to go on as soon as it has its cores
