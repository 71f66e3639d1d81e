"""The agent process. A provider starts it with its options as one JSON argument."""

import json
import logging
import os
import sys

import msgspec

from headrace.agent.agent import Agent
from headrace.agent.node import Node, NodeOptions
from headrace.formats.settings import PARENT_GROUP
from headrace.system.daemon import become_daemon
from headrace.system.statedir import StateDir, try_lock


def main() -> None:
    become_daemon("headrace-agent")
    options = msgspec.convert(json.loads(sys.argv[1]), NodeOptions)
    if options.member and options.group == PARENT_GROUP:  # its log is the output of a job
        logging.disable(logging.INFO)
    state = StateDir(options.state_dir)
    for directory in (os.path.dirname(state.spool(options.rank)), state.spool(options.rank)):
        os.makedirs(directory, mode=0o700, exist_ok=True)
    lock = try_lock(state.agent_lock(options.rank))
    if lock is not None:
        os.write(lock, b"%-20d\n" % os.getpid())
        sys.exit(Agent(Node(options)).run())


main()
