"""The tasks that are Headrace's own Python: a nested instance's nodes, and `--on-end`.

They run in the agent's interpreter, and get the job's variables only in a form that cannot act on
them. They restore those for the user's program, with `system.variables.revealed`.
"""

import json
import os
import site

from headrace.agent.launch.program import Program
from headrace.agent.node import Node
from headrace.model.orders import Launch
from headrace.system.daemon import python_command
from headrace.system.statedir import URI_SCHEME, socket_path
from headrace.system.variables import WARNING_VARIABLE, hidden, pointed_at, within_instance

_FOR_THE_INTERPRETER = ("PYTHON", "LD_")  # without which it may not start, or find its packages


def shielded(variables: dict[bytes, bytes]) -> dict[bytes, bytes]:
    ours = {k: v for k, v in os.environ.items() if k.startswith(_FOR_THE_INTERPRETER)}
    ours["PYTHONUSERBASE"] = site.getuserbase()  # or it would follow the job's HOME
    return _as_bytes(hidden(_as_text(variables)) | ours)


def _as_text(variables: dict[bytes, bytes]) -> dict[str, str]:
    return {os.fsdecode(name): os.fsdecode(value) for name, value in variables.items()}


def _as_bytes(variables: dict[str, str]) -> dict[bytes, bytes]:
    return {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}


def on_end() -> list[str]:
    return python_command("headrace.entry", "on-end")


def for_script(variables: dict[bytes, bytes], program: Program, nest: str) -> dict[bytes, bytes]:
    """The variables of a `batch` or `alloc` job's program. `nest` is the directory of its URI."""
    inner = within_instance(_as_text(variables))
    if program.warning:
        inner[WARNING_VARIABLE] = str(program.warning[0])
    return _as_bytes(pointed_at(URI_SCHEME + socket_path(nest), inner))


def nested(node: Node, program: Program, launch: Launch, bound: bool) -> list[str]:
    """The command that makes this node a node of a `batch` or `alloc` job's own instance."""
    instance = {"waits": False, "program": True, "config": {}} | (program.instance or {})
    its_share = node.memory * len(launch.cores) // len(node.cores) >> 20 << 20
    facts = {
        "job": launch.job,
        "attempt": launch.attempt_number,
        "nnodes": launch.nnodes,
        "size": {
            "host": node.host,
            "bind": bound,
            "cores": None if bound else len(launch.cores),
            "memory": launch.memory or its_share,
            "gpu_kinds": launch.nest_gpus,
        },
        "address": node.address,
        "kill_grace": node.config.kill_grace_seconds,
        "warning": program.warning and program.warning[0],
    }
    return python_command("headrace.client.nesting", json.dumps(instance | facts))
