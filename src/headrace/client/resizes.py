"""Checks the arguments of a request to grow or shrink."""

from collections.abc import Mapping

from headrace.errors import FormatError
from headrace.formats import duration

_MOST_SECONDS = 1e9


def checked_count(count: int | None) -> int | None:
    if count is not None and (type(count) is not int or count < 1):
        raise FormatError(f"the count must be a number of 1 or more, not {count!r}")
    return count


def checked_pools(resources: Mapping[str, int] | None) -> dict[str, int] | None:
    from headrace.model.jobspec.sizing import check_units  # most clients never resize

    for name, units in (resources or {}).items():
        check_units(name, units)
    return dict(resources) if resources else None


def checked_seconds(value: float | str | None, flag: str, least: float) -> float | None:
    if value is None:
        return None
    try:
        seconds = duration.parse(str(value))
    except FormatError as error:
        raise FormatError(f"{flag}: {error}") from None
    if not least <= seconds <= _MOST_SECONDS:
        above = " above zero" if least else ""
        raise FormatError(f"{flag} must be a finite duration{above}, such as 90s, not {value!r}")
    return seconds
