"""The agent process. A provider starts it with its options as one JSON argument."""

import json
import os
import sys

import msgspec

from headrace.agent.agent import Agent
from headrace.agent.node import Node, NodeOptions
from headrace.system.daemon import become_daemon
from headrace.system.statedir import StateDir, try_lock


def main() -> None:
    become_daemon("headrace-agent")
    options = msgspec.convert(json.loads(sys.argv[1]), NodeOptions)
    state = StateDir(options.state_dir)
    for directory in (os.path.dirname(state.spool(options.rank)), state.spool(options.rank)):
        os.makedirs(directory, mode=0o700, exist_ok=True)
    lock = try_lock(state.agent_lock(options.rank))
    if lock is not None:
        os.write(lock, b"%-20d\n" % os.getpid())
        Agent(Node(options)).run()


main()
