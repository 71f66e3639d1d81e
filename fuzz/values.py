"""Targets for the values of flags. A parser may raise FormatError and nothing else."""

import contextlib
import json
import math
from collections.abc import Iterator

from headrace.cli.arguments.when import parse_when
from headrace.errors import FormatError, RefusedError
from headrace.formats import duration, hostlist, idset, mustache
from headrace.formats.count import parse_count
from headrace.formats.dependency_uri import parse_dependency, symbol_dependency
from headrace.formats.jobid import ENCODINGS, JobID
from headrace.formats.signals import parse_warning, signal_number
from headrace.formats.sizes import encode_size, parse_size
from headrace.formats.text import json_or_text
from headrace.formats.tree import Tree, copied, get_path, set_path
from headrace.model.job.states import parse_statuses
from headrace.model.job.urgency import parse_urgency
from headrace.model.jobspec.check import check_jobspec
from headrace.model.jobspec.dependencies import as_uri, read_plan
from headrace.model.jobspec.shell_options import parse_affinity_map
from headrace.model.jobspec.sizing import Size, size_job
from headrace.model.jobspec.updates import resolve_updates
from headrace.model.resources.requirement import (
    describe_requirement,
    node_test,
    parse_query,
    requirement_of,
)
from headrace.model.resources.shape import read_shape


@contextlib.contextmanager
def accepted() -> Iterator[None]:
    """For what Headrace wrote itself, or has accepted once."""
    try:
        yield
    except FormatError as error:
        raise AssertionError(f"it is refused after all: {error}") from error


def idsets(text: str) -> None:
    ids = idset.parse(text, 10_000)
    with accepted():
        assert idset.parse(idset.encode(ids)) == ids == sorted(set(ids))
        assert [n for span in idset.joined(idset.parse_ranges(text) * 2) for n in span] == ids


def hostlists(text: str) -> None:
    unexpanded = hostlist.HostSet(text)
    with accepted():
        hosts = hostlist.parse(text)[:200]
        assert hostlist.parse(hostlist.encode(hosts)) == hosts
    for host in hosts[:5]:
        assert host in unexpanded
        for other in (host + "0", host[:-1], host.replace("0", "", 1)) if len(hosts) < 200 else ():
            assert (other in unexpanded) == (other in hosts)


def counts(text: str) -> None:
    count = parse_count(json_or_text(text))
    assert count.largest_within(count.minimum) == count.minimum
    if following := count.next_after(count.minimum, 2**31):
        assert count.largest_within(following) == following
        assert count.largest_within(following - 1) == count.minimum


def durations(text: str) -> None:
    seconds = duration.parse(text)
    assert seconds >= 0
    with accepted():
        again = duration.parse(duration.encode(min(seconds, 1e300)))
    assert math.isclose(again, min(seconds, 1e300), rel_tol=1e-3, abs_tol=1e-3)
    assert 0 <= duration.parse_time_limit(text) < math.inf


def job_ids(text: str) -> None:
    job_id = JobID(text)
    with accepted():
        assert all(JobID(getattr(job_id, encoding)) == job_id for encoding in ENCODINGS)


def words(text: str) -> None:
    """The parsers that are too small for a target each."""
    assert mustache.render(text, lambda tag: None) == text
    for check in (
        parse_urgency,
        signal_number,
        parse_warning,
        parse_affinity_map,
        _setting,
        lambda text: encode_size(parse_size(text)),
        lambda text: parse_statuses(text.split(",")),
        lambda text: resolve_updates({"duration": text}, lambda: 60.0),
    ):
        with contextlib.suppress(FormatError):
            check(text)


def _setting(text: str) -> None:
    key, _, value = text.partition("=")
    tree: Tree = {}
    set_path(tree, key, copied(json_or_text(value)))
    assert get_path(json.loads(json.dumps(tree, allow_nan=False)), key) == json_or_text(value)


def times(text: str) -> None:
    assert math.isfinite(parse_when(text))


def requirements(text: str) -> None:
    constraint = parse_query(text)
    with accepted():
        requirement = requirement_of(constraint)
        assert describe_requirement(requirement)
        holds, joined = node_test(requirement), node_test(f'{{"and": [{requirement}]}}')
        assert holds(1, "node1", {"big"}) == joined(1, "node1", {"big"})


def dependencies(text: str) -> None:
    with contextlib.suppress(FormatError):
        read_plan([symbol_dependency("needs", text)], "/work")
    dependency = parse_dependency(text)
    with accepted():
        assert parse_dependency(as_uri(dependency)) == dependency
    read_plan([dependency], "/work")


def shapes(text: str) -> None:
    sizing = size_job(Size(shape=text, mem="1G" if len(text) % 2 else None))
    task = {"command": ["app"], "slot": sizing.slot, "count": sizing.task_count}
    document = {"version": 1, "resources": sizing.resources, "tasks": [task], "attributes": {}}
    check_jobspec(document)
    with contextlib.suppress(RefusedError):
        assert read_shape(document).least.cores > 0
