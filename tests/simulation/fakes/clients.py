"""Clients of the manager. Their frames come in by the way of a relay, which needs no socket."""

import json
from functools import partial

from headrace.protocol.agent_messages import Relayed
from headrace.protocol.frames import HEADER, frame
from headrace.server.instance.upkeep import Upkeep
from headrace.server.rpc.clients import Listener

from simulation.fakes.daemon import this_daemon


class SocketlessUpkeep(Upkeep):
    def _restore_files(self):
        pass


class SocketlessListener(Listener):
    def open(self):
        self._manager = this_daemon()
        self._manager.machine.cluster.listener = self
        self._manager.at_exit.append(self._vanish)
        self._callbacks = {}  # by stream

    def ask(self, request, on_reply):
        """The reply is None if the manager died first."""
        stream = next(self._manager.world.pids)
        self._callbacks[stream] = on_reply
        self._bring(Relayed(stream, frame(json.dumps(request).encode(), b"")))

    def _bring(self, message):
        self._manager.post(partial(self.relayed, b"users", message, self._take))

    def _take(self, message):
        if message.data:
            self._manager.boundary("before a reply")
            self._bring(Relayed(message.stream, b""))
            self._callbacks.pop(message.stream)(json.loads(message.data[HEADER.size :]))
            self._manager.boundary("after a reply")

    def _vanish(self):
        self._manager.machine.cluster.listener = None
        for on_reply in self._callbacks.values():
            self._manager.world.after(0, on_reply, None)
