"""Reads options by the table: from a command line as `getopt_long` does, and from variables."""

from collections.abc import Iterator, Mapping
from typing import Any

from headrace.compat.slurm.jobs.table import ADVICE, HONOURED, REFUSED, Option, by_flag
from headrace.errors import FormatError

Given = dict[str, Any]  # by long name: a number, the text as typed, or True

# Of each group, a job takes one.
_RIVALS = ({"mem", "mem-per-cpu", "mem-per-gpu"}, {"requeue", "no-requeue"})


def read_words(command: str, words: list[str]) -> tuple[Given, list[str]]:
    """The options, and the words from the first that is not one."""
    given, rest = Given(), words[::-1]
    while rest and rest[-1].startswith("-") and rest[-1] != "-":
        if (word := rest.pop()) == "--":
            break
        for option, text in _options_in(command, word):
            if text is None and option.needs_value:
                if not rest:
                    raise FormatError(f"--{option.name} needs a value")
                text = rest.pop()
            given[option.name] = _value(option, text, f"--{option.name}")
    return given, rest[::-1]


def read_variables(command: str, environment: Mapping[str, str]) -> Given:
    given = Given()
    for option in by_flag(command).values():
        for name in option.variables(command):
            text = environment.get(name)
            if text and option.value:
                given[option.name] = _value(option, text, name)
            elif text is not None and not option.needs_value and text.lower() not in ("0", "no"):
                given[option.name] = True
    return given


def combined(*sources: Given) -> Given:
    """Each source overrides those before it."""
    given = Given()
    for source in sources:
        for rivals in _RIVALS:
            if len(named := sorted(rivals & source.keys())) > 1:
                raise FormatError(f"--{named[0]} and --{named[1]} are mutually exclusive")
            given = {key: value for key, value in given.items() if not (named and key in rivals)}
        given |= source
    return given


def unheeded(given: Given) -> list[str]:
    """The warnings for options that are only advice."""
    names = [option.name for option in ADVICE if option.name in given]
    warnings = [f"--{name} has no effect here" for name in names if not name.startswith("mail-")]
    if len(warnings) < len(names):
        warnings.append("no mail is sent; `headrace batch --on-end` runs a command when a job ends")
    return warnings


def help_of(command: str, operands: str) -> str:
    lines = [f"Usage: {command} [OPTIONS] {operands}", "", "Slurm's command, on Headrace.", ""]
    for option in HONOURED:
        if command in option.commands:
            lines.append(f"  {', '.join(option.flags) + ' ' + option.value:<38} {option.help}")
    return "\n".join(lines)


def _options_in(command: str, word: str) -> Iterator[tuple[Option, str | None]]:
    flags = by_flag(command)
    if word.startswith("--"):
        flag, equals, text = word.partition("=")
        fitting = {o.name: o for name, o in flags.items() if name.startswith(flag)}
        if flag not in flags and len(fitting) != 1:
            choice = f"it may be --{' or --'.join(fitting)}" if fitting else f"see {command} --help"
            raise FormatError(f"unrecognized option {flag!r}; {choice}")
        yield flags.get(flag) or fitting.popitem()[1], text if equals else None
        return
    for index, letter in enumerate(word[1:], 2):
        if not (option := flags.get(f"-{letter}")):
            raise FormatError(f"unrecognized option '-{letter}'; see {command} --help")
        yield option, (word[index:] or None) if option.value else None
        if option.value:
            return


def _value(option: Option, text: str | None, source: str) -> object:
    try:
        if option in REFUSED:
            raise FormatError("it is not offered; leave it out")
        if text is None:
            return True
        if not option.value:
            raise FormatError("it takes no value")
        value = option.read(text)
    except FormatError as error:
        raise FormatError(f"{source}: {error}") from None
    return value if type(value) is int else text
