"""How a job reacts to failures and output: the attributes `retry`, `auto` and `on-output`."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from headrace.errors import FormatError
from headrace.formats import idset
from headrace.formats.text import to_bytes
from headrace.model.jobspec.check import check_duration, check_keys, check_os_text, expect, refuse
from headrace.model.jobspec.updates import DURATION_PATH, MAX_RETRIES, MEM_PATH

MAX_FACTOR = 100


class Retry(NamedTuple):
    times: int = 0
    codes: tuple[range, ...] | None = None  # None is any failure
    delay: float = 0.0
    mem_factor: float = 0.0  # for the attempt after one that ran out; 0 if none was given
    time_factor: float = 0.0

    def covers(self, exit_code: int) -> bool:
        return self.codes is None or any(exit_code in span for span in self.codes)


class OutputRule(NamedTuple):
    pattern: str  # text, or /a regular expression/
    action: str  # emit, retry or fail
    symbol: str = ""

    def matcher(self) -> Callable[[bytes], object]:
        """A function that says whether some bytes hold the pattern."""
        if not (len(self.pattern) > 2 and self.pattern[0] == self.pattern[-1] == "/"):
            text = to_bytes(self.pattern)
            return lambda data: text in data
        # RE2 takes time in proportion to the text, so no pattern can stall an agent.
        try:
            import re2
        except ImportError:
            raise FormatError(
                f"--on-output: {self.pattern} needs RE2, which is not installed; give plain text, "
                "or run `pip install 'headrace[regex]'`"
            ) from None

        options = re2.Options()
        options.log_errors = False
        try:
            search: Callable[[bytes], object] = re2.compile(
                to_bytes("(?m)" + self.pattern[1:-1]), options
            ).search
        except re2.error as error:
            cause = error.args[0].decode(errors="replace").replace("(?m)", "")
            raise FormatError(f"--on-output: {self.pattern} is not RE2 syntax: {cause}") from None
        return search


def read_retry(value: Any) -> Retry:
    place = "attributes.system.retry"
    check_keys(value, place, (), ("count", "codes", "delay", "mem", "time"))
    value = {"count": 0} | value
    if type(value["count"]) is not int or not 0 <= value["count"] <= MAX_RETRIES:
        refuse(f"{place}.count", f"--retries must be 0 to {MAX_RETRIES}, not {value['count']!r}")
    check_duration(value.get("delay", 0), f"{place}.delay")
    codes = None
    if "codes" in value:
        try:
            codes = tuple(idset.parse_ranges(str(value["codes"])))
        except FormatError as error:
            refuse(f"{place}.codes", f"--retry-on: {error}")
        if not codes or codes[0].start < 1 or codes[-1].stop > 256:
            refuse(f"{place}.codes", "--retry-on must name exit codes from 1 to 255")
    for key in value.keys() & {"mem", "time"}:
        if type(factor := value[key]) not in (int, float) or not 1 < factor <= MAX_FACTOR:
            wanted = f"above 1 and at most {MAX_FACTOR}"
            refuse(f"{place}.{key}", f"--retry-{key} must be {wanted}, not {factor!r:.60}")
    return Retry(value["count"], codes, *(value.get(key, 0) for key in ("delay", "mem", "time")))


def read_auto(value: list[Any]) -> tuple[str, ...]:
    """The paths of what is chosen from the job's history."""
    paths = {"mem": MEM_PATH, "duration": DURATION_PATH}
    if any(key not in tuple(paths) for key in value):
        refuse("attributes.system.auto", f"may name mem and duration, not {value!r:.60}")
    return tuple(path for key, path in paths.items() if key in value)


def read_output_rules(value: Any) -> tuple[OutputRule, ...]:
    expect(value, "attributes.system.on-output", list)
    rules = []
    for text in value:
        check_os_text(text, "attributes.system.on-output")
        match = re.fullmatch(r"(.+)=(?:(retry|fail)|(emit):(.+))", text)
        if not match:
            raise FormatError(
                f"--on-output: {text!r} is not TEXT=emit:SYMBOL, TEXT=retry or TEXT=fail"
            )
        rules.append(OutputRule(match[1], match[2] or match[3], match[4] or ""))
    return tuple(rules)
