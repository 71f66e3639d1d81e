"""The entry points of jobs that run Headrace's own code: `python -m headrace.entry NAME`.

A stored job or an installed systemd unit names this module and one of these programs, and may run
after an upgrade. So these names never change, while the modules behind them are free to move.

Jobs stored by version 0.1 name four more places, which stay for their sake: `cli/notify.py`,
`client/calls/worker.py`, and the folders `compat/bin` and `compat/site`.
"""

import sys
from importlib import import_module

_PROGRAMS = {
    "call": "headrace.client.executor.worker",
    "interpreter": "headrace.client.executor.interpreter",
    "on-end": "headrace.cli.notify",
    "service": "headrace.client.service.supervisor",
}

if __name__ == "__main__":
    sys.exit(import_module(_PROGRAMS[sys.argv.pop(1)]).main())
