"""Sets up what a task cannot inherit (cgroup, terminal, user, some limits), then execs the task.

It may start as root, so it reads the job's command and variables from the descriptor named in its
argument, and never has them itself: a variable such as LD_PRELOAD must act on the task alone.
"""

import errno
import json
import os
import resource
import signal
import sys
from typing import Any


def prepare(setup: dict[str, Any]) -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python has ignored these two
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    if "cgroup" in setup:
        with open(setup["cgroup"], "w") as procs:
            procs.write(str(os.getpid()))
    if setup.get("terminal"):
        import fcntl
        import termios

        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    if "user" in setup:
        user, group, groups = setup["user"]
        os.setgroups(groups)
        os.setgid(group)
        os.setuid(user)
        os.chdir(setup["directory"].encode("utf-8", "surrogateescape"))
    for number, value in setup["limits"]:
        resource.setrlimit(number, (value, resource.getrlimit(number)[1]))


def main() -> None:
    with open(int(sys.argv[1]), "rb") as file:
        setup = json.load(file)
    path, *arguments = (word.encode("latin-1") for word in setup["command"])
    variables = {k.encode("latin-1"): v.encode("latin-1") for k, v in setup["variables"].items()}
    try:
        prepare(setup)
        try:
            os.execve(path, arguments, variables)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            os.execve("/bin/sh", [b"/bin/sh", path, *arguments[1:]], variables)
    except (OSError, MemoryError) as error:
        cause = error.strerror if isinstance(error, OSError) else "its memory limit is too low"
        os.write(2, b"headrace: start failed: %s: %s\n" % (path, str(cause).encode()))
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)


if __name__ == "__main__":
    main()
