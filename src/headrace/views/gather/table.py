"""One page of a table of jobs that is filtered and sorted by the manager."""

from typing import NamedTuple

from headrace.client.instance import Instance, pool_of
from headrace.client.listing import JobFilter, constraint_of, with_details
from headrace.model.job.info import JobInfo, info_from_row
from headrace.model.job.order import Order
from headrace.protocol import requests


class TablePage(NamedTuple):
    jobs: list[JobInfo]
    has_earlier: bool
    has_later: bool
    matching: int
    is_exact: bool  # or else more jobs than `matching` match


def read_page(instance: Instance, wanted: JobFilter, order: Order, limit: int) -> TablePage:
    request = requests.SortJobs(constraint=constraint_of(wanted), limit=limit, **order._asdict())
    pool = pool_of(instance)
    reply = pool.call(request)
    jobs = with_details(pool, list(map(info_from_row, reply["rows"])))
    return TablePage(
        jobs, reply["has_earlier"], reply["has_later"], reply["count"], reply["count_is_exact"]
    )
