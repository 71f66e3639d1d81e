"""The table of targets. Each takes any bytes, and fails only on a bug."""

import contextlib
from collections.abc import Callable
from pathlib import Path

from headrace.errors import FormatError

from fuzz import documents, manager, values, wire
from fuzz.seeds import SEEDS

FINDINGS = Path(__file__).with_name("findings")

Target = Callable[[bytes], None]


def _of_bytes(check: Target) -> Target:
    def target(data: bytes) -> None:
        with contextlib.suppress(FormatError):
            check(data)

    return target


def _of_text(check: Callable[[str], None]) -> Target:
    """Decoded as an argument of a command is."""
    return _of_bytes(lambda data: check(data.decode(errors="surrogateescape")))


TARGETS: dict[str, Target] = {
    "idset": _of_text(values.idsets),
    "hostlist": _of_text(values.hostlists),
    "count": _of_text(values.counts),
    "duration": _of_text(values.durations),
    "jobid": _of_text(values.job_ids),
    "words": _of_text(values.words),
    "when": _of_text(values.times),
    "requires": _of_text(values.requirements),
    "dependency": _of_text(values.dependencies),
    "shape": _of_text(values.shapes),
    "text": _of_bytes(documents.texts),
    "yaml": _of_text(documents.jobspec_files),
    "version2": _of_text(documents.jobspec_files),
    "script": _of_text(documents.scripts),
    "table": _of_text(documents.tables),
    "config": _of_text(documents.configurations),
    "eventlog": _of_text(documents.eventlogs),
    "rset": _of_text(documents.resource_sets),
    "swf": _of_bytes(documents.traces),
    "ticket": _of_bytes(wire.tickets),
    "pmi": wire.pmi_lines,
    "frames": wire.frames,
    "outline": wire.outlines,
    "agent": wire.agent_messages,
    "request": manager.requests,
    "jobspec": manager.jobspecs,
}


def known_inputs(name: str) -> dict[str, bytes]:
    """The seeds, and every input on which the target once failed."""
    inputs = {f"seed-{number}": seed for number, seed in enumerate(SEEDS[name])}
    return inputs | {path.name: path.read_bytes() for path in sorted(FINDINGS.glob(f"{name}/*"))}
