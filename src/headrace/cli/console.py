"""What every command needs: a parser, error messages, and job ids in and out."""

import argparse
import io
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from headrace.errors import FormatError, HeadraceError, RefusedError
from headrace.formats.jobid import JobID
from headrace.views.ids import id_writer, shown, with_ids_shown

Args = argparse.Namespace


class UsageError(HeadraceError):
    pass


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str) -> None:
        super().__init__(prog, description=description, allow_abbrev=False, formatter_class=_Help)
        self._takes_command = False
        self.keeps_words = False  # whether the arguments are kept too, as `given`
        self.takes_rest = False  # whether what follows `--` is kept apart, as `rest`
        self._optional_values: dict[str, tuple[str, Callable[[str], bool]]] = {}

    def flag(self, *names: str, help: str) -> None:
        self.add_argument(*names, action="store_true", help=help)

    def make_value_optional(self, flag: str, alone: str, is_value: Callable[[str], bool]) -> None:
        """The flag takes the next word only if that `is_value`. Otherwise it means `alone`."""
        self._optional_values[flag] = alone, is_value

    def take_command(self) -> None:
        """Options end at the first other word. That word and all the rest are the command."""
        self._takes_command = True
        self.add_argument("command", nargs=argparse.REMAINDER, help="a program and its arguments")

    def parse(self, arguments: list[str]) -> Args:
        if self._takes_command:
            args = self.parse_args(arguments, Args(given=arguments) if self.keeps_words else None)
            if args.command[:1] == ["--"]:
                del args.command[0]
            return args
        cut = arguments.index("--") if "--" in arguments else len(arguments)
        options, rest = self._with_values(arguments[:cut]), arguments[cut + 1 :]
        if rest and not self.takes_rest:
            return self.parse_args([*options, "--", *rest])
        return self.parse_intermixed_args(options, Args(rest=rest))

    def _with_values(self, words: list[str]) -> list[str]:
        whole = []
        for word, following in zip(words, [*words[1:], ""], strict=False):
            alone, is_value = self._optional_values.get(word, (word, bool))
            whole.append(word if is_value(following) else alone)
        return whole

    def error(self, message: str) -> NoReturn:
        message = message.replace("unrecognized arguments:", "not offered:")
        if message == "argument --or: expected one argument":
            message += ", and a dash begins another flag; join them with =, as in --or='-n2 -t1h'"
        raise UsageError(f"{message}; see `{self.prog} --help`")


class _Help(argparse.RawDescriptionHelpFormatter):
    def __init__(self, prog: str) -> None:
        # With a width given, argparse does not import shutil to ask for the terminal's.
        super().__init__(prog, max_help_position=34, width=100)


def prepare_streams() -> None:
    # A socket must not land on the number of a standard stream that was closed.
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)
    os.close(fd)
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None:  # started with it closed
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
        elif isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def complain(message: str) -> None:
    print(f"headrace: {with_ids_shown(message)}", file=sys.stderr, flush=True)


def warn(message: str) -> None:
    complain(f"warning: {message}")


def print_ids(ids: Iterable[int], as_json: bool) -> None:
    texts = list(map(id_writer(), map(JobID, ids)))
    sys.stdout.write(json.dumps(texts) + "\n" if as_json else "".join(t + "\n" for t in texts))


def read_id(text: str) -> JobID:
    if text.startswith("slurm:"):
        from headrace.client.instance import connect

        with connect() as instance:
            return instance.job(text).id
    if text != "self":
        return JobID(os.fsencode(text).decode("utf-8", "replace"))
    if "FLUX_JOB_ID" not in os.environ:
        if "FLUX_ENCLOSING_ID" in os.environ:
            raise FormatError(
                "`self` is no job here; for the batch or alloc job, begin with `headrace --parent`"
            )
        raise FormatError("give a job's id, since only a command inside a job can mean `self`")
    return read_id(os.environ["FLUX_JOB_ID"].replace("self", ""))


def read_ids(texts: Iterable[str]) -> list[JobID]:
    """Here `slurm:NUMBER` may name a whole array."""
    return [
        job_id
        for text in texts
        for job_id in (_slurm_ids(text) if text.startswith("slurm:") else [read_id(text)])
    ]


def _slurm_ids(text: str) -> list[JobID]:
    from headrace.client.instance import connect, pool_of
    from headrace.client.numbers import ids_of

    with connect() as instance:
        return ids_of(pool_of(instance), text)


@contextmanager
def about(job_id: int) -> Iterator[None]:
    """Puts the job's id in front of a refusal."""
    try:
        yield
    except RefusedError as error:
        raise type(error)(f"{shown(job_id)}: {error}") from None


def for_each(ids: Iterable[str], act: Callable[[JobID], object]) -> int:
    """Acts on every job, and goes on after a refusal. Returns the exit status."""
    status = 0
    for job_id in read_ids(ids):
        try:
            with about(job_id):
                act(job_id)
        except RefusedError as error:
            complain(str(error))
            status = 1
    return status


def key_and_value(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise UsageError(f"{text!r} is not of the form KEY=VALUE")
    return key, value


def comma_list(values: Iterable[str] | None) -> list[str]:
    return [item for value in values or () for item in value.split(",") if item]


def read_pools(texts: Iterable[str] | None) -> dict[str, Any]:
    """Units that are no number stay text, for the API to refuse."""
    pairs = [text.partition("=") for text in comma_list(texts)]
    if len({name for name, _, _ in pairs}) < len(pairs):
        raise UsageError("--resource names a pool twice; give the sum once")
    given = {name: units if equals else "1" for name, equals, units in pairs}
    return {name: int(n) if n.isdecimal() and len(n) < 19 else n for name, n in given.items()}


def is_small_number(word: str) -> bool:
    """Whether it is too small for a job id, which has a timestamp above its lowest 24 bits."""
    return word.isdecimal() and len(word) < 8


def count(text: str) -> int:
    """An argparse type."""
    if not (text.isdecimal() and len(text) < 19):
        raise UsageError(f"a count must be a number of 0 or more, not {text!r}")
    return int(text)
