"""Targets for the files that users bring. A parser may raise FormatError and nothing else."""

import contextlib
import json

from headrace.compat.slurm.jobs import values
from headrace.compat.slurm.jobs.directives import read_sbatch
from headrace.config.settings import parse_config, read_settings
from headrace.core.template import read_template
from headrace.errors import FormatError, RefusedError
from headrace.formats import fastjson
from headrace.formats.directives import broken_continuations, read_directives, runnable
from headrace.formats.lines import LineBuffer
from headrace.formats.table import read_table
from headrace.formats.text import decode_text, json_or_text, printable, storable, to_bytes
from headrace.model.job.eventlog import parse_eventlog
from headrace.model.job.replay import replay
from headrace.model.jobspec import version2 as jobspec_v2
from headrace.model.jobspec.check import check_jobspec
from headrace.model.jobspec.parts import join_jobspec, split_jobspec
from headrace.model.jobspec.reading import parse_jobspec_text
from headrace.model.jobspec.shell_options import check_launch_settings
from headrace.model.resources.rset import ResourceSet
from headrace.sim.swf import read_swf

from fuzz.values import accepted


def texts(data: bytes) -> None:
    lines, cut = LineBuffer(), len(data) // 2
    assert lines.feed(data[:cut]) + lines.feed(data[cut:]) + lines.flush() == data
    text = decode_text(data)
    assert printable(text).isprintable()
    storable(text).encode()
    to_bytes(text)
    for value in (text, json_or_text(text)):
        assert fastjson.loads(fastjson.dumps(value)) == value


def jobspec_files(text: str) -> None:
    document = parse_jobspec_text(text)
    several = jobspec_v2.needs_expanding(document)
    for job in jobspec_v2.expand(document, 2e9).values() if several else [document]:
        check_jobspec(job)
        with accepted():
            assert parse_jobspec_text(json.dumps(job, allow_nan=False)) == job
        assert join_jobspec(split_jobspec(job)) == job
        check_launch_settings(job)
        with contextlib.suppress(RefusedError):
            read_template(job)


def scripts(text: str) -> None:
    assert runnable(text).startswith("#!")
    broken_continuations(text)
    with contextlib.suppress(FormatError):
        read_directives(text)
    if (sbatch := read_sbatch(text)) and "array" in sbatch.given:
        indexes, _ = values.array(sbatch.given["array"])
        assert indexes and all(indexes)


def tables(text: str) -> None:
    table = read_table(text, lambda columns: [] if "size" in columns else ["size"], None)
    assert all(len(row) == len(table.columns) for row in table.rows)
    assert "size" in table.columns


def configurations(text: str) -> None:
    """From a file, or as the JSON that `--conf` and the saved settings are."""
    if text.startswith("{"):
        read_settings(json_or_text(text))
        return
    table = parse_config(text)
    with accepted():  # as after a restart
        read_settings(json.loads(json.dumps({"config": table})))


def eventlogs(text: str) -> None:
    events = parse_eventlog(text)
    with accepted():
        assert parse_eventlog("\n".join(event.to_json() for event in events)) == events
    replay(events)


def resource_sets(text: str) -> None:
    resources = ResourceSet.from_dict(json_or_text(text))
    with accepted():
        assert ResourceSet.from_dict(resources.to_dict()).nodes == resources.nodes


def traces(data: bytes) -> None:
    workload = read_swf(data)
    cores = sum(len(node.whole.cores) for node in workload.nodes)
    assert all(0 < job.template.shape.least.cores <= cores for job in workload.jobs)
