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
from headrace.system.variables import hidden

_FOR_THE_INTERPRETER = ("PYTHON", "LD_")  # without which it may not start, or find its packages


def shielded(variables: dict[bytes, bytes]) -> dict[bytes, bytes]:
    ours = {k: v for k, v in os.environ.items() if k.startswith(_FOR_THE_INTERPRETER)}
    ours["PYTHONUSERBASE"] = site.getuserbase()  # or it would follow the job's HOME
    theirs = hidden({os.fsdecode(name): os.fsdecode(value) for name, value in variables.items()})
    return {os.fsencode(name): os.fsencode(value) for name, value in (theirs | ours).items()}


def on_end() -> list[str]:
    return python_command("headrace.entry", "on-end")


def nested(
    command: list[str], node: Node, program: Program, launch: Launch, bound: bool
) -> list[str]:
    """The command of a `batch` or `alloc` job's task, which is a node of an instance of its own."""
    instance = {"waits": False, "config": {}} | (program.instance or {})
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
        },
        "address": node.address,
        "kill_grace": node.config.kill_grace_seconds,
        "warning": program.warning and program.warning[0],
    }
    words = command if instance.get("program", True) else []
    return python_command("headrace.client.nesting", json.dumps(instance | facts), *words)
