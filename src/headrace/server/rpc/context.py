"""What a request's handler may use, and how handlers are registered."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from headrace.protocol.requests import Request
from headrace.server.cluster.agents import Agents
from headrace.server.cluster.fleet import Fleet
from headrace.server.engine import Engine
from headrace.server.instance.ownership import Ownership
from headrace.server.instance.phases import Phases
from headrace.server.rpc.calls import Call, Handler, Waiting
from headrace.server.rpc.clients import Client, Reply
from headrace.server.rpc.readers import Readers
from headrace.server.rpc.watches import Watches


@dataclass(slots=True, kw_only=True)
class Context:
    ownership: Ownership
    engine: Engine
    agents: Agents
    fleet: Fleet
    phases: Phases
    readers: Readers
    watches: Watches
    started_at: float
    awaiting_exit: list[Client]


Function = TypeVar("Function", bound=Callable[[Context, Call, Any], Reply | Waiting])

HANDLERS: dict[type[Request], Handler] = {}


def reads(request: type[Request]) -> Callable[[Function], Function]:
    return lambda function: _register(request, function, writes=False)


def writes(request: type[Request]) -> Callable[[Function], Function]:
    return lambda function: _register(request, function, writes=True)


def _register(request: type[Request], function: Function, writes: bool) -> Function:
    HANDLERS[request] = Handler(function, writes)
    return function
