"""The tree of banks, and which account of it a job is charged to.

With no bank configured, any name is a bank and is open to all. Otherwise a bank is open to the
users that it lists, or to all if it has neither a list nor banks below it.
"""

from collections.abc import Callable

from headrace.config.fair_share import BankConfig
from headrace.core.users.account import Account
from headrace.core.users.fair_tree import Bank
from headrace.errors import RefusedError

_NAMED_AT_MOST = 8


class Banks:
    def __init__(
        self,
        config: dict[str, BankConfig],
        half_life: float,
        username: Callable[[int], str],
        now: float,
    ) -> None:
        self._config, self._half_life, self._username = config, half_life, username
        self.root = Bank("")
        self._banks = {"": self.root} | {
            name: Bank(name, own.shares) for name, own in config.items()
        }
        self._open = {name for name, own in config.items() if own.users is None}
        self.accounts: dict[tuple[str, str], Account] = {}  # by bank and user
        for name, own in config.items():
            self._banks[own.parent or ""].members.append(self._banks[name])
            self._open.discard(own.parent or "")
            for user, shares in (own.users or {}).items():
                self._add(name, user, shares, now)

    def check(self, userid: int, bank: str | None) -> None:
        if not bank or self._name_in(bank, userid) is not None:
            return
        usable = [name for name in self._config if self._name_in(name, userid) is not None]
        cure = "leave --bank out"
        if usable:
            cure += f", or give one of {', '.join(usable[:_NAMED_AT_MOST])}"
        if bank not in self._config:
            raise RefusedError(f"there is no bank {bank!r}; {cure}")
        raise RefusedError(f"the bank {bank} is not open to {self._username(userid)}; {cure}")

    def account_of(self, userid: int, bank: str | None, now: float) -> Account:
        """Without a bank that is open to the user, the first that lists the user, if any."""
        listing = (name for name, own in self._config.items() if own.users)
        for name in (bank, *listing):
            if name and (user := self._name_in(name, userid)) is not None:
                return self.accounts.get((name, user)) or self._add(name, user, 1, now)
        user = self._username(userid)
        return self.accounts.get(("", user)) or self._add("", user, 1, now)

    def reopen(self, bank: str, user: str, now: float) -> Account | None:
        """An account of an earlier run, if the configuration still allows it."""
        if (bank, user) not in self.accounts and (not bank or self._is_open(bank)):
            self._add(bank, user, 1, now)
        return self.accounts.get((bank, user))

    def _is_open(self, bank: str) -> bool:
        return not self._config or bank in self._open

    def _name_in(self, bank: str, userid: int) -> str | None:
        if self._is_open(bank):
            return self._username(userid)
        listed = (self._config[bank].users if bank in self._config else None) or {}
        return next((n for n in (self._username(userid), str(userid)) if n in listed), None)

    def _add(self, bank: str, user: str, shares: int, now: float) -> Account:
        if bank not in self._banks:
            self._banks[bank] = Bank(bank)
            self.root.members.append(self._banks[bank])
        account = self.accounts[bank, user] = Account(bank, user, shares, self._half_life, now)
        self._banks[bank].members.append(account)
        return account
