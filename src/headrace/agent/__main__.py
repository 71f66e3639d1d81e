"""The agent process. A provider starts it with its options as one JSON argument."""

import json
import logging
import os
import sys

import msgspec

from headrace.agent.agent import Agent
from headrace.agent.launch.inheritance import prepare_to_borrow, shed_starters_priorities
from headrace.agent.node import Node, NodeOptions
from headrace.config.settings import PARENT_GROUP
from headrace.system.daemon import EXIT_DISK_FULL, become_daemon
from headrace.system.files import DISK_FULL
from headrace.system.statedir import StateDir, try_lock


def main() -> None:
    become_daemon("headrace-agent")
    options = msgspec.convert(json.loads(sys.argv[1]), NodeOptions)
    if options.member and options.group == PARENT_GROUP:  # it logs to the outer job's output
        logging.disable(logging.INFO)
    if not (options.member or options.group):  # elsewhere they are the site's, or the outer job's
        shed_starters_priorities()
    prepare_to_borrow()
    try:
        agent = _set_up(options)
    except OSError as error:
        logging.error("cannot start: %s", error)
        sys.exit(EXIT_DISK_FULL if error.errno in DISK_FULL else 1)
    sys.exit(agent.run() if agent else 0)


def _set_up(options: NodeOptions) -> Agent | None:
    """None if the rank has an agent already."""
    state = StateDir(options.state_dir)
    for directory in (os.path.dirname(state.spool(options.rank)), state.spool(options.rank)):
        os.makedirs(directory, mode=0o700, exist_ok=True)
    lock = try_lock(state.agent_lock(options.rank))
    if lock is None:
        return None
    os.write(lock, b"%-20d\n" % os.getpid())
    return Agent(Node(options))


main()
