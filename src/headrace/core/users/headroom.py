"""What users' limits leave for loans, on paper, while malleable jobs' shares are worked out."""

from headrace.core.job import Job
from headrace.core.queue.queues import Queues
from headrace.core.users.limits import Tally, UserLimits, add_counts, sizes_in, sizes_of_amount
from headrace.model.resources.amount import NOTHING, Amount, Claim


class Headroom:
    """It begins with what users hold or have been promised. With no limits, none is passed."""

    def __init__(self, limits: UserLimits | None, queues: Queues) -> None:
        self._limits, self._queues = limits, queues
        self._change = Tally()

    def take(self, job: Job, claim: Claim, sign: int = 1) -> None:
        if self._limits:
            add_counts(self._change, job.userid, self._queues.of(job), sizes_in(claim), sign)

    def lacks(self, job: Job, more: Amount = NOTHING) -> Tally:
        """By how much each limit on the job would be passed if it had so much more."""
        lacks = Tally()
        if self._limits:
            sizes = sizes_of_amount(more)
            for limit in self._queues.of(job).per_user:
                left = (
                    self._limits.left_to_lend(job.userid, limit) - self._change[job.userid, limit]
                )
                if limit.key in sizes and sizes[limit.key] > left:
                    lacks[job.userid, limit] = sizes[limit.key] - left
        return lacks

    def relief(self, job: Job, amount: Amount) -> Tally:
        """What the limits on the job would gain if it gave that up."""
        relief = Tally()
        add_counts(relief, job.userid, self._queues.of(job), sizes_of_amount(amount))
        return +relief
