"""The manager's socket for clients. Requests and replies cross it as JSON."""

import json
import os

from headrace.formats import fastjson
from simulation.fakes.daemon import this_daemon


class Listener:
    def __init__(self, *arguments):
        self._manager = this_daemon()
        self._on_request = arguments[-1]
        self.clients = {}  # an ordered set
        self.connections_made = 0

    def open(self):
        self._manager.machine.cluster.listener = self
        self._manager.at_exit.append(self._close)

    def relay_gone(self, peer):
        pass

    def ask(self, request, on_reply):
        """The reply is None if the manager died first."""
        client, message = _Client(self, on_reply), json.dumps(request).encode()
        self.clients[client] = None
        self.connections_made += 1
        self._manager.post(lambda: self._on_request(client, message, b""))

    def _close(self):
        self._manager.machine.cluster.listener = None
        for client in self.clients:
            self._manager.world.after(0, client.on_reply, None)


class _Client:
    userid, is_owner = os.geteuid(), True

    def __init__(self, listener, on_reply):
        self.on_reply = on_reply
        self.on_close = []
        self.closed = False
        self._listener = listener

    def reply(self, reply):
        if self in self._listener.clients:
            manager = this_daemon()
            manager.boundary("before a reply")
            del self._listener.clients[self]
            manager.post(self._hang_up)
            self.on_reply(json.loads(fastjson.dumps(reply)))
            manager.boundary("after a reply")

    def _hang_up(self):
        self.closed = True
        for callback in self.on_close:
            callback()
