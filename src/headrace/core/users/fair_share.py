"""Charges jobs to their accounts as they run, and ranks the accounts.

An account grows by itself, at the rate of the cores that its jobs hold, so no running job is ever
polled. `note` sets that rate right whenever a job has had an event, and has the account stored in
the same commit. So a stored account and its jobs' eventlogs give the exact usage after any crash.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from headrace.config.fair_share import BankConfig, FairShareConfig
from headrace.core.job import Job
from headrace.core.ledger import Ledger
from headrace.core.users.account import Account
from headrace.core.users.banks import Banks
from headrace.core.users.fair_tree import Bank, factors, ranked
from headrace.formats.tree import Tree
from headrace.model.jobspec.updates import BANK_PATH

# A ranking visits every account, so the time between two grows with their number.
_SECONDS_FOR_EACH_ACCOUNT = 0.1
_MOST_SECONDS_BETWEEN_RANKINGS = 300.0
_STORED = "account "  # and the bank and the user, is the name of its metadata
_NEGLIGIBLE_CORE_SECONDS = 1e-3


class _Charge(NamedTuple):
    account: Account
    core_seconds: float  # of the job's whole life, until `at`
    at: float
    cores: int


class FairShare:
    def __init__(
        self,
        ledger: Ledger,
        config: FairShareConfig,
        banks: dict[str, BankConfig],
        username: Callable[[int], str],
    ) -> None:
        self._ledger = ledger
        self._banks = Banks(banks, config.half_life_seconds, username, ledger.now)
        self.check = self._banks.check
        self._by_owner: dict[tuple[int, str | None], Account] = {}  # by user id and --bank
        self._charges: dict[int, _Charge] = {}  # by job
        self._ranked_at, self._accounts_ranked = -math.inf, 0

    def restore(self, metadata: Mapping[str, Tree]) -> None:
        now, found = self._ledger.now, set[str]()
        for name, stored in metadata.items():
            if name.startswith(_STORED):
                found.add(name)
                if account := self._banks.reopen(stored["bank"], stored["user"], now):
                    account.usage, account.at = stored["usage"], stored["at"]
        jobs = [job for job in self._ledger.jobs.values() if job.attempt]
        for job in jobs:
            account = self.account_of(job)
            if _name_of(account) in found:
                self._charge(job, account, account.at)
        for job in jobs:
            self.note(job)
        for account in self._banks.accounts.values():
            is_idle = not account.cores and account.usage_by(now) < _NEGLIGIBLE_CORE_SECONDS
            if is_idle and _name_of(account) in found:
                self._ledger.step.metadata[_name_of(account)] = None

    def account_of(self, job: Job) -> Account:
        owner = job.userid, job.updated(BANK_PATH, job.template.bank)
        if (account := self._by_owner.get(owner)) is None:
            account = self._by_owner[owner] = self._banks.account_of(*owner, self._ledger.now)
        return account

    def note(self, job: Job) -> None:
        """Call when a job that has had an attempt has had events."""
        now, account = self._ledger.now, self.account_of(job)
        account.advance(now)
        before = self._charges.get(job.id) or _Charge(account, 0.0, now, 0)
        if before.account is not account:  # its bank was changed between two attempts
            before.account.advance(now)
        before.account.cores -= before.cores
        charge = self._charge(job, account, now)
        expected = before.core_seconds + before.cores * max(now - before.at, 0.0)
        before.account.correct(charge.core_seconds - expected, before.cores or charge.cores)
        for each in (account, before.account):
            stored = {"bank": each.bank, "user": each.user, "usage": each.usage, "at": now}
            self._ledger.step.metadata[_name_of(each)] = stored
        if job.t_inactive:
            del self._charges[job.id]

    @property
    def is_ranking_due(self) -> bool:
        accounts, age = len(self._banks.accounts), self._ledger.now - self._ranked_at
        interval = min(accounts * _SECONDS_FOR_EACH_ACCOUNT, _MOST_SECONDS_BETWEEN_RANKINGS)
        return accounts != self._accounts_ranked or not 0 <= age < interval

    def rank(self) -> bool:
        """Returns whether any account has another standing now."""
        self._ranked_at, self._accounts_ranked = self._ledger.now, len(self._banks.accounts)
        ranking, moved = self._ranking(), False
        for account, factor in factors(ranking).items():
            account.factor = factor
        for position, tied in enumerate(ranking):
            for account in tied:
                moved |= account.move_to(position)
        return moved

    def describe(self) -> list[Tree]:
        """The fields of the public `ShareInfo`, for each bank and then its members, as of now."""
        return list(_rows(self._banks.root, factors(self._ranking())))

    def check_rates(self) -> None:
        """Asserts that each account grows at the rate at which its running jobs are charged."""
        rates = dict.fromkeys(self._banks.accounts.values(), 0)
        for job in self._ledger.jobs.values():
            if job.attempt:
                rates[self.account_of(job)] += job.current.usage.cores_charged
        for account, cores in rates.items():
            assert account.cores == cores, "an account grows at another rate than its jobs"

    def _ranking(self) -> list[list[Account]]:
        for account in self._banks.accounts.values():
            account.advance(self._ledger.now)
        return ranked(self._banks.root)

    def _charge(self, job: Job, account: Account, at: float) -> _Charge:
        usage = job.current.usage
        charge = _Charge(account, usage.seconds_by(at)[0], at, usage.cores_charged)
        self._charges[job.id] = charge
        account.cores += charge.cores
        return charge


def _name_of(account: Account) -> str:
    return f"{_STORED}{account.bank!a} {account.user!a}"


def _rows(bank: Bank, factor_of: dict[Account, float]) -> Iterator[Tree]:
    def in_order(member: Bank | Account) -> tuple[bool, str]:
        return (True, member.name) if isinstance(member, Bank) else (False, member.user)

    for member in sorted(bank.members, key=in_order):
        row: Tree = {"shares": member.shares, "usage": round(member.usage, 3)}
        if isinstance(member, Bank):
            yield row | {"bank": member.name, "user": None, "parent": bank.name or None}
            yield from _rows(member, factor_of)
        else:
            yield row | {
                "bank": bank.name or None,
                "user": member.user,
                "factor": factor_of[member],
            }
