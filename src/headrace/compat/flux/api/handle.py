"""`flux.Flux`: a connection to an instance."""

import errno
import os
import socket
import subprocess
import sys
import threading
from typing import Any, Self

from headrace.client.follow.end_callbacks import EndCallbacks
from headrace.client.instance import Instance
from headrace.client.link.address import Address
from headrace.compat.flux.api.refusals import Partial, not_offered, refuse_keywords
from headrace.compat.flux.api.reply import Reactor, Reply
from headrace.compat.flux.attributes import attributes_of
from headrace.compat.flux.uri import ambient_uri, is_headrace_uri
from headrace.errors import UnreachableError
from headrace.system.variables import COMPAT_VARIABLE

_FLUX_COMMAND = os.path.normpath(os.path.join(__file__, "../../../bin/flux"))


class Flux(Partial):
    def __init__(self, url: str | bytes | None = None, **others: object) -> None:
        refuse_keywords("Flux", others)
        uri = os.fsdecode(url) if url else ambient_uri()
        if url and uri and not is_headrace_uri(uri):
            raise UnreachableError(not_offered(f"{uri}, which is no local Headrace instance,"))
        self.instance = Instance(address := _AddressForAnyPython(uri))
        self.instance.uptime()  # clients expect to learn here that there is no instance
        self._is_around_us = not url or uri == os.environ.get("HEADRACE_URI")
        self.reactor = Reactor()
        self.ends = EndCallbacks(address, daemon=True)
        self.turn_to_reap = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self.instance.close()

    def attr_get(self, name: str) -> str:
        if (value := attributes_of(self.instance, self._is_around_us).get(name)) is None:
            raise OSError(errno.ENOENT, not_offered(f"the attribute {name!r}"))
        return value

    def get_rank(self) -> int:
        return int(self.attr_get("rank"))

    def reactor_run(self) -> int:
        return self.reactor.run()

    def reactor_stop(self) -> None:
        self.reactor.stop()

    def rpc(self, topic: str, payload: object = None, **others: object) -> Reply[Any]:
        refuse_keywords("rpc", others)
        return Reply(self, lambda: self._answer(topic))

    def _answer(self, topic: str) -> dict[str, Any] | None:
        if topic == "job-manager.drain":
            self.instance.drain()
            return None
        if topic == "config.get":
            names = [queue.name for queue in self.instance.queues() if queue.name]
            return {"queues": {name: {} for name in names}} if names else {}
        # Maestro knows an absent service by these first words.
        absent = f"No service matching {topic} is registered"
        raise OSError(errno.ENOSYS, f"{absent}: {not_offered('it')}")


class _AddressForAnyPython(Address):
    """Has Headrace's own Python start a manager, since a client's may lack what one needs."""

    def dial(self) -> socket.socket | None:
        connection = super().dial()
        python = os.environ.get(COMPAT_VARIABLE) or sys.executable
        if connection or python == sys.executable:
            return connection
        place = {"HEADRACE_URI": "", "FLUX_URI": "", "HEADRACE_STATE": str(self.state_dir().path)}
        done = subprocess.run(
            ["/bin/sh", _FLUX_COMMAND, "uptime"],
            env=os.environ | place,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
        )
        if done.returncode:
            raise UnreachableError(done.stderr.strip().removeprefix("headrace: "))
        return super().dial()
