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
from headrace.server.rpc.clients import Client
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


Reply = TypeVar("Reply")
Function = Callable[[Context, Call, Any], Reply | Waiting[Reply]]

HANDLERS: dict[type[Request[Any]], Handler] = {}


def reads(kind: type[Request[Reply]]) -> Callable[[Function[Reply]], None]:
    return lambda function: HANDLERS.update({kind: Handler(function, writes=False)})


def writes(kind: type[Request[Reply]]) -> Callable[[Function[Reply]], None]:
    return lambda function: HANDLERS.update({kind: Handler(function, writes=True)})
