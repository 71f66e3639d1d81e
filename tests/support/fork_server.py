"""Runs a `headrace` command in a fork of a Python that has already imported it.

Imports are nine tenths of a short command's cost. The command is still a process of its own, with
its own environment, directory and pipes, and the managers and agents that it starts are ordinary
ones. This file is both the server's program and its client.
"""

import atexit
import functools
import gc
import io
import os
import pickle
import selectors
import signal
import socket
import subprocess
import sys
import threading
import time
from importlib import import_module

# A process reads these only as it starts, so a fork cannot take on other values.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_", "MALLOC_")
_IMPORTED_LATE = ("headrace.client.link.launch", "headrace.config.settings", "rich.table")


def _read_at_start(env):
    return {key: value for key, value in env.items() if key.startswith(_READ_AT_START)}


def _inherited():
    """What a child takes from this process, and a test may have changed since the server began."""
    with open("/proc/thread-self/status") as status, open("/proc/self/limits") as limits:
        kept = ("Umask", "Uid", "Gid", "Groups", "SigBlk", "Cpus_allowed")
        return [line for line in status if line.startswith(kept)], limits.read()


class ForkServer:
    def __init__(self, env):
        self._env, self._inherited = _read_at_start(env), _inherited()
        self._lock = threading.Lock()

    def run(self, command, cwd, env, text):
        """Like `subprocess.run` with no input. Returns None if the command needs a new Python."""
        alike = _read_at_start(env) == self._env and _inherited() == self._inherited
        if not (alike and self._lock.acquire(blocking=False)):
            return None
        try:
            status, *printed = self._run(list(map(os.fsdecode, command)), cwd, env)
        finally:
            self._lock.release()
        if text:
            printed = [io.TextIOWrapper(io.BytesIO(data)).read() for data in printed]
        return subprocess.CompletedProcess(command, status, *printed)

    def _run(self, *request):
        readers, writers = zip(os.pipe(), os.pipe(), strict=True)
        socket.send_fds(self._socket, [b"."], writers)
        for writer in writers:
            os.close(writer)
        self._socket.sendall(pickle.dumps(request))
        pid = pickle.load(self._replies)
        try:
            printed = _read_to_end(readers)
        except BaseException:  # the test has timed out, or was interrupted
            os.kill(pid, signal.SIGKILL)
            raise
        finally:
            for reader in readers:
                os.close(reader)
            status = pickle.load(self._replies)
        return status, *printed

    @functools.cached_property
    def _socket(self):
        ours, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, "-P", __file__, str(theirs.fileno())]
            # Python sets up its streams for the kind of file that they are at its start.
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            server = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=self._env,
                **pipes,
            )
        assert ours.recv(1), f"the fork server failed: {server.communicate()[1].decode()}"
        self._replies = ours.makefile("rb")
        atexit.register(server.communicate)
        atexit.register(ours.shutdown, socket.SHUT_RDWR)
        return ours


def _read_to_end(readers):
    data = {reader: bytearray() for reader in readers}
    with selectors.DefaultSelector() as selector:
        for reader in readers:
            selector.register(reader, selectors.EVENT_READ)
        while selector.get_map():
            for key, _ in selector.select():
                data[key.fd] += (piece := os.read(key.fd, 1 << 16))
                if not piece:
                    selector.unregister(key.fd)
    return list(map(bytes, data.values()))


def _import_commands(commands, words=()):
    from headrace.cli.main import module_of

    for word, entry in commands.items():
        if isinstance(entry, dict):
            _import_commands(entry, (*words, word))
        else:
            module_of([*words, word])


def _serve(client):
    """Returns in each child, with its request and its pipes."""
    client.sendall(b".")
    while writers := socket.recv_fds(client, 1, 2)[1]:
        with client.makefile("rb") as requests:
            request = pickle.load(requests)
        if not (pid := os.fork()):
            return *request, writers
        for writer in writers:
            os.close(writer)
        client.sendall(pickle.dumps(pid))
        client.sendall(pickle.dumps(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])))
    sys.exit()


def _main():
    from headrace.cli.main import COMMANDS, main

    _import_commands(COMMANDS)
    for name in _IMPORTED_LATE:
        import_module(name)
    gc.freeze()
    with socket.socket(fileno=int(sys.argv[1])) as client:
        sys.argv, cwd, env, writers = _serve(client)
    for number, writer in enumerate(writers, 1):
        os.dup2(writer, number)
        os.close(writer)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    return main()


if __name__ == "__main__":
    sys.exit(_main())
