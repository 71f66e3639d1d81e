"""The command of a `batch` or `alloc` job's task, which is a node of an instance of its own."""

import json

from headrace.agent.launch.program import Program
from headrace.agent.node import Node
from headrace.model.orders import Launch
from headrace.system.daemon import python_command


def nested(
    command: list[str], node: Node, program: Program, launch: Launch, bound: bool
) -> list[str]:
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
