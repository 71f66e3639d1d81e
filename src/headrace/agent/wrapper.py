"""A script that does what cannot be inherited, and becomes the task: SETUP PATH ARGV0 [ARG...]."""

import errno
import json
import os
import resource
import signal
import sys


def main() -> None:
    setup = json.loads(sys.argv[1])
    path, *arguments = map(os.fsencode, sys.argv[2:])
    # Python has by now changed its environment (LC_CTYPE) and two signals.
    with open("/proc/self/environ", "rb") as file:
        variables = dict(entry.split(b"=", 1) for entry in file.read().split(b"\0") if entry)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    try:
        if "cgroup" in setup:
            with open(setup["cgroup"], "w") as procs:
                procs.write(str(os.getpid()))
        for number, value in setup["limits"]:
            resource.setrlimit(number, (value, resource.getrlimit(number)[1]))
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
