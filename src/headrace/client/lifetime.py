"""Starts and stops instances on purpose, as opposed to on demand."""

import contextlib
import os
import shutil
import tempfile
import time
from typing import TYPE_CHECKING, Any, NamedTuple

from headrace.client.files import read_text
from headrace.client.link.address import Address, PathLike
from headrace.client.link.connection import Connection
from headrace.client.link.launch import HeldElsewhereError, launch_manager
from headrace.errors import FormatError, RefusedError, StateError, UnreachableError
from headrace.protocol import requests
from headrace.system.daemon import is_alive
from headrace.system.statedir import StateDir

if TYPE_CHECKING:
    from headrace.protocol import replies
    from headrace.providers.provider import Provider

_SETTLING_SECONDS = 10.0  # for a manager that is just starting or leaving
_HANDOVER_SECONDS = 900.0  # its running jobs get their grace first


class WelcomesNodesError(StateError):
    """The state has a manager, which the nodes of the surrounding batch job can join."""

    state: StateDir
    allocation: "Provider"
    host: str


class NodeChoice(NamedTuple):
    """Where the nodes come from. Giving any of these replaces all that were saved."""

    test_size: int | None = None
    test_cores: int | None = None
    test_gpus: int | None = None
    test_sockets: int | None = None
    provider: str | None = None


def start_instance(
    state: PathLike | None,
    config: PathLike | None,
    nodes: NodeChoice,
    detach: bool,
    multi_user: bool = False,
) -> Address:
    """What is not given stays as it was saved, so that pending jobs still find their nodes."""
    from headrace.config.settings import read_settings  # loads msgspec

    temporary = state is None and not detach
    settings: dict[str, Any] = {
        "parent-pid": None if detach else os.getpid(),
        "temporary": temporary,
        "multi-user": multi_user,
    }
    if config is not None:
        settings["config"] = read_config(config)
    if nodes != NodeChoice():
        settings |= {name.replace("_", "-"): value for name, value in nodes._asdict().items()}
    read_settings(settings)

    if temporary:
        state = tempfile.mkdtemp(prefix="headrace-state-")
    directory = StateDir.default() if state is None else StateDir(state)
    try:
        return Address(uri=_launch(directory, settings))
    except UnreachableError:
        raise  # the log in the state directory has the cause
    except BaseException:
        if temporary:
            shutil.rmtree(directory.path, ignore_errors=True)
        raise


def stop_instance(address: Address, wait: bool = True, interrupted: bool = False) -> bool:
    """Returns whether it was running. After a crash, its agents still have to be stopped."""
    connection = Connection(address, reason=None)
    if not connection.open():
        state = address.state_dir()
        owner = state.read_owner()
        if owner is None or owner.ended == "shutdown":
            return False
        connection = Connection(address, reason="shutdown")
        connection.open()
    with contextlib.closing(connection):
        try:
            connection.call(requests.Shutdown(wait=wait, interrupted=interrupted))
        except UnreachableError:  # a relay exits before the manager sends its reply
            if address.dial():
                raise
    if wait and connection.greeting["host"] == os.uname().nodename:
        _await_exit(connection.greeting["pid"])
    return not connection.greeting["dormant"]


def _launch(state: StateDir, settings: dict[str, Any]) -> str:
    allocation = None
    if settings.get("provider") in ("slurm", "pbs"):
        from headrace.providers import surrounding

        if not surrounding.was_started_in_this_job(state):
            allocation = surrounding.surrounding_allocation(state, settings["provider"])
    began = time.monotonic()
    with contextlib.closing(Address(state=state.path)) as address:
        while True:
            problem, patience = state.describe_silence(), _SETTLING_SECONDS
            try:
                if uri := launch_manager(state, "start", settings):
                    return uri
            except HeldElsewhereError as error:
                problem, patience = str(error), error.patience_seconds
                if not (allocation or patience):
                    raise StateError(problem) from None
            greeting, waited = _greet(address), time.monotonic() - began
            if waited > (_HANDOVER_SECONDS if allocation else patience):
                raise StateError(problem)
            if allocation and not (greeting and greeting.get("takes_nodes")):
                if greeting or waited > _SETTLING_SECONDS:
                    state.ask_for_handover()
            elif greeting and greeting["dormant"]:
                stop_instance(address)
            elif greeting:
                raise _in_use(state, greeting, allocation)
            time.sleep(0.5 if allocation else 0.1)


def _greet(address: Address) -> "replies.Hello | None":
    with contextlib.closing(Connection(address, reason=None)) as connection:
        return connection.greeting if connection.open() else None


def _in_use(
    state: StateDir, greeting: "replies.Hello", allocation: "Provider | None"
) -> StateError:
    host = greeting["host"]
    where = "" if host == os.uname().nodename else f" on {host}"
    text = (
        f"a manager (pid {greeting['pid']}{where}) is already running on {state.path}; use it, or "
        f"stop it with {state.command('shutdown')}"
    )
    if allocation is None:
        return StateError(text)
    state.end_handover()
    error = WelcomesNodesError(text)
    error.state, error.allocation, error.host = state, allocation, host
    return error


def read_config(path: PathLike) -> dict[str, Any]:
    """Refuses a file with which no instance could start."""
    from headrace.config.settings import parse_config, read_settings

    text = read_text(path)
    try:
        config = parse_config(text)
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from None
    _check_policy(read_settings({"config": config}).config.scheduler.policy, path)
    return config


def _check_policy(name: str, path: PathLike) -> None:
    from headrace.core.queue.policy_choice import check_policy
    from headrace.system.plugins import SCHEDULERS, Installed

    try:
        check_policy(name, Installed(SCHEDULERS))
    except RefusedError as error:
        raise FormatError(f"{path}: scheduler.policy: {error}") from None


def _await_exit(pid: int) -> None:
    """The manager's last act is its reply, so this takes a moment at most."""
    for _ in range(1000):
        if not is_alive(pid):
            return
        time.sleep(0.002)
