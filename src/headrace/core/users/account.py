"""What one user has used in one bank: core-seconds, which count for less as they recede."""

import math

from headrace.core.queue.order import Standing


class Account(Standing):
    __slots__ = ("_decay", "at", "bank", "cores", "factor", "shares", "usage", "user")

    def __init__(self, bank: str, user: str, shares: int, half_life: float, at: float) -> None:
        """`bank` is empty for a user's jobs that are in none."""
        super().__init__()
        self.bank, self.user, self.shares = bank, user, shares
        self.usage, self.at = 0.0, at
        self.cores = 0  # that its running jobs are being charged for
        self.factor = 1.0  # as of the latest ranking
        self._decay = math.log(2) / half_life  # for each second

    @property
    def name(self) -> str:
        return f"{self.user} in {self.bank}" if self.bank else self.user

    def usage_by(self, now: float) -> float:
        seconds = max(now - self.at, 0.0)
        return self.usage * math.exp(-self._decay * seconds) + self.cores * self._weight(seconds)

    def advance(self, now: float) -> None:
        self.usage, self.at = self.usage_by(now), now

    def correct(self, core_seconds: float, cores: int) -> None:
        """Adds what so many cores have used until now, or takes back what they turn out not to."""
        cores = max(cores, 1)
        amount = cores * self._weight(abs(core_seconds) / cores)
        self.usage = max(self.usage + math.copysign(amount, core_seconds), 0.0)

    def _weight(self, seconds: float) -> float:
        """What is left of one core's use throughout the last so many seconds."""
        return -math.expm1(-self._decay * seconds) / self._decay if self._decay else seconds
