"""Finds the jobs and steps that a command line names."""

import contextlib
import os
import re
from argparse import Namespace
from collections.abc import Iterable, Iterator

from headrace.client.instance import Instance, pool_of
from headrace.client.link.pool import ConnectionPool
from headrace.client.listing import JobFilter, jobs_by_id, list_pages, userid_of
from headrace.client.nesting.reaching import find_nest, reach
from headrace.compat.slurm.commands.queries.arguments import Parser, comma_list
from headrace.compat.slurm.commands.queries.rows import Row
from headrace.compat.slurm.jobs import values
from headrace.compat.slurm.jobs.facts import describe, find_ids, find_jobs
from headrace.formats.tree import Tree

KEPT_SECONDS = 300  # for which squeue and scontrol list an ended job: Slurm's MinJobAge


def id_list(text: str) -> list[str]:
    """Splits at the commas that are not within an array's brackets."""
    return [word for word in re.split(r"[, ](?![^\[]*\])", text) if word]


def add_filters(parser: Parser, **flags: str) -> None:
    """The options that `passes` reads, with this command's flags for each."""
    for name, words in flags.items():
        variable = {"user": "USERS", "name": "NAMES"}.get(name, name.upper())
        if parser.prog != "squeue":
            variable = name.upper() if parser.prog == "scancel" else ""
        parser.names(words, f"only jobs with such a {name}", variable, dest=name, type=comma_list)
    parser.flag("--me", "only your own jobs")


def passes(row: Row, options: Namespace) -> bool:
    facts = {"name": row.name, "partition": row.partition, "account": row.info.bank}
    facts |= {"qos": row.asked("qos", "normal")}
    if any((wanted := getattr(options, key)) and has not in wanted for key, has in facts.items()):
        return False
    if options.nodelist and set(options.nodelist).isdisjoint(row.hosts):
        return False
    return not (users := users_of(options)) or row.info.userid in users


def users_of(options: Namespace) -> list[int]:
    """Empty for all."""
    users = [os.geteuid()] if options.me else list(map(userid_of, options.user or ()))
    return [] if None in users else [user for user in users if user is not None]


def named(pool: ConnectionPool, text: str) -> list[Row]:
    """The jobs of `12`, `12_3`, `12_[1-3,7]` or `12_*`."""
    if not (match := re.fullmatch(r"([0-9]+)_(\[.*\]|[0-9]+-[0-9]+)", text)):
        return [Row(pool, job) for job in find_jobs(pool, text.removesuffix("_*"))]
    ranges, _ = values.array(match[2].strip("[]"))
    jobs = describe(pool, filter(None, jobs_by_id(pool, find_ids(pool, match[1]))))
    return [Row(pool, job) for job in jobs if any(job.number.element in some for some in ranges)]


def all_named(pool: ConnectionPool, texts: Iterable[str]) -> list[Row]:
    return list({row.info.id: row for text in texts for row in named(pool, text)}.values())


def listed(pool: ConnectionPool, since: float | None, options: Namespace | None) -> list[Row]:
    """The active jobs, and those that have ended since then. The manager does what it can."""
    terms: list[Tree] = []
    if options and (users := users_of(options)):
        terms.append({"userid": users})
    if options and options.name:
        terms.append({"name": options.name})
    wanted = JobFilter(constraint={"and": terms}, since=since)
    wanted["states"] = ["active"] if since is None else ["active", "inactive"]
    infos = (info for page in list_pages(pool, None, wanted) for info in page)
    return [Row(pool, job) for job in describe(pool, infos)]


@contextlib.contextmanager
def steps_of(pool: ConnectionPool, row: Row) -> Iterator[list[Row]]:
    """What srun has run in this job. The rows' handles work until the block ends."""
    if not (row.start and row.holds_steps and (nest := find_nest(pool, row.info.id, wait=False))):
        yield []
        return
    with reach(nest) as address, Instance(address) as inner:
        found = sorted(listed(pool_of(inner), 0, None), key=lambda step: step.info.id)
        steps = [step for step in found if step.asked("step")]
        for step in steps:
            step.step, step.partition = f".{step.number.number - 1}", row.partition
            step.job = step.job._replace(number=row.number)
            step.number, step.elements = row.number, row.elements
        yield steps
