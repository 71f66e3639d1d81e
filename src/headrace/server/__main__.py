"""The manager process. Its argument is JSON, and so is the one line that it prints when ready."""

import json
import logging
import os
import sys

from headrace.errors import HeadraceError
from headrace.system.daemon import become_daemon
from headrace.system.statedir import StateDir, try_lock


def announce(**outcome: object) -> None:
    """Tells the command that started us, which may have gone, and lets go of it."""
    null = os.open(os.devnull, os.O_WRONLY)
    try:
        os.write(1, json.dumps(outcome).encode() + b"\n")
    except BrokenPipeError:
        pass
    finally:
        os.dup2(null, 1)
        os.close(null)


def main() -> None:
    if os.fork():  # so that the starter has no child to reap
        os._exit(0)
    become_daemon("headrace-mgr")
    options = json.loads(sys.argv[1])
    state = StateDir(options["state_dir"])
    try:
        # The lock comes before the slow imports, since many commands may be racing for it.
        lock = try_lock(state.manager_lock)
        from headrace.server.instance.ownership import refuse_if_owned_elsewhere

        refuse_if_owned_elsewhere(state, locked_out=lock is None)
        if lock is None:
            announce(busy=True)
            return
        from headrace.server.instance.damage import run_manager

        run_manager(state, lock, options["reason"], options["settings"], announce)
    except HeadraceError as error:
        announce(error=str(error), patience=getattr(error, "patience", None))
    except Exception as error:
        logging.exception("the manager failed")
        announce(error=f"the manager failed: {error}; see {state.log}")


main()
sys.stderr.flush()
os._exit(0)  # as in a crash: closing a damaged database would fold its WAL into it
