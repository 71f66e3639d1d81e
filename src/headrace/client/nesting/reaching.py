"""Reaches the instance of a batch or alloc job, while it runs or after it has ended."""

import json
import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress

from headrace.client.link.address import Address
from headrace.client.link.connection import Connection
from headrace.client.link.pool import ConnectionPool
from headrace.client.link.tunnel import Tunnel
from headrace.client.nesting.history import address_of_history
from headrace.errors import HeadraceError, RefusedError, UnreachableError
from headrace.formats.tree import Tree
from headrace.protocol import requests

_PATIENCE_SECONDS = 15  # for a nested manager that died to be replaced
_RECOUNT_SECONDS = 2


def find_nest(pool: ConnectionPool, job_id: int, wait: bool) -> Tree | None:
    reply = pool.call(requests.FindNest(id=job_id, wait=wait, ready=True))
    nest = reply["nest"]
    if not nest or (reply["active"] and not nest["ready"]):
        return None
    return dict(nest, active=reply["active"], ended=reply.get("ended"), userid=reply.get("userid"))


@contextmanager
def reach(nest: Tree | None) -> Iterator[Address]:
    if nest is None:
        raise RefusedError(
            "the job holds no instance; only one of `batch` or `alloc` does, if it has used it"
        )
    if _is_guests(nest) and not nest["active"]:
        from headrace.client.nesting.visit import visit

        with visit(nest) as address:
            yield address
    elif not nest["active"]:
        yield address_of_history(nest)
    elif is_within_reach(nest):
        yield Address(nest["uri"])
    else:
        with closing(Tunnel(_PATIENCE_SECONDS)) as tunnel:
            if not (uri := tunnel.open(json.dumps(nest["ticket"]).encode())):
                raise UnreachableError(f"its instance on {nest['host']} does not answer")
            yield Address(uri)


def await_nodes(
    pool: ConnectionPool, job_id: int, count: Callable[[], int], deadline: float | None
) -> None:
    """Until the job's instance, if it has begun one, has as many nodes as the job.

    One that begins later waits for them itself. `count` is asked anew now and then, since a node
    may leave the job before it has joined.
    """
    if not pool.call(requests.FindNest(id=job_id, wait=False, ready=False))["nest"]:
        return
    nest = find_nest(pool, job_id, wait=True)
    if not (nest and nest["active"]):
        return
    with suppress(HeadraceError), reach(nest) as address, closing(ConnectionPool(address)) as inner:
        while True:
            until = min(time.monotonic() + _RECOUNT_SECONDS, deadline or math.inf)
            try:
                inner.call(requests.AwaitNodes(count=count()), deadline=until)
                return
            except TimeoutError:
                if until == deadline:
                    raise


def is_within_reach(nest: Tree) -> bool:
    """Whether this process may and can use the URI of a running job's instance."""
    is_here = nest["host"] == os.uname().nodename
    return not _is_guests(nest) and is_here and _answers(Address(nest["uri"]))


def _is_guests(nest: Tree) -> bool:
    """The job itself wrote where its instance is, so root follows no path of a guest's job."""
    return os.geteuid() == 0 and bool(nest["userid"])


def _answers(address: Address) -> bool:
    connection = Connection(address)
    try:
        return connection.open()
    except UnreachableError:
        return False
    finally:
        connection.close()
