"""Job ids and their encodings (RFC 19)."""

import re
from collections.abc import Mapping

from headrace.errors import FormatError

ENCODINGS = ("dec", "f58", "f58plain", "hex", "dothex", "words", "kvs")

_BASE58 = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"
_ID_BYTES = 8


class JobID(int):
    """A job's id: an integer that also reads and writes the encodings of RFC 19."""

    __slots__ = ()

    def __new__(cls, value: int | str) -> "JobID":
        try:
            number = _decode(value.strip()) if isinstance(value, str) else value
        except (ValueError, KeyError, IndexError):
            number = -1
        if not isinstance(number, int) or not 0 <= number < 1 << 8 * _ID_BYTES:
            raise FormatError(f"{value!r} is not a job id; ids look like f2oLkTLb or 1234567")
        return super().__new__(cls, number)

    @property
    def dec(self) -> str:
        return str(int(self))

    @property
    def f58(self) -> str:
        return "ƒ" + base58(self)

    @property
    def f58plain(self) -> str:
        return "f" + base58(self)

    @property
    def hex(self) -> str:
        return f"{int(self):#x}"

    @property
    def dothex(self) -> str:
        return self.to_bytes(_ID_BYTES, "big").hex(".", 2)

    @property
    def kvs(self) -> str:
        return "job." + self.dothex

    @property
    def words(self) -> str:
        import mnemonicode  # its word list is slow to load

        return mnemonicode.mnformat(self.to_bytes(_ID_BYTES, "little"))

    def __str__(self) -> str:
        return self.f58

    def __repr__(self) -> str:
        return f"JobID({self.f58!r})"


def wants_ascii(environment: Mapping[str, str]) -> bool:
    """Whether ids shown in this environment must begin with `f` instead of `ƒ`."""
    if environment.get("FLUX_F58_FORCE_ASCII"):
        return True
    locale = environment.get("LC_ALL") or environment.get("LC_CTYPE") or environment.get("LANG")
    return "utf8" not in (locale or "").lower().replace("-", "")


def base58(number: int) -> str:
    digits = ""
    while number:
        digits = _BASE58[number % 58] + digits
        number //= 58
    return digits or _BASE58[0]


def _decode(text: str) -> int:
    if "." in text:
        _require(r"(job\.)?([0-9a-fA-F]{4}\.){3}[0-9a-fA-F]{4}", text)
        return int(text.removeprefix("job.").replace(".", ""), 16)
    if "-" in text:
        import mnemonicode

        _require(r"[a-z]+(-[a-z]+){2}--[a-z]+(-[a-z]+){2}", text)
        return int.from_bytes(mnemonicode.mnparse(text), "little")
    if text.startswith(("ƒ", "f")):
        _require(r".\w{1,20}", text)
        number = 0
        for digit in text[1:]:
            number = number * 58 + _BASE58.index(digit)
        return number
    _require(r"0x[0-9a-fA-F]{1,20}|[0-9]{1,20}", text)
    return int(text, 16 if text.startswith("0x") else 10)


def _require(pattern: str, text: str) -> None:
    if not re.fullmatch(pattern, text):
        raise ValueError(text)
