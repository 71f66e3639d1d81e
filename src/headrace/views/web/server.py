"""Listens on loopback, and serves the page until a signal ends the process."""

import os
import secrets
import signal
import socket
from typing import Self

import uvicorn

from headrace.client.instance import Instance
from headrace.errors import RefusedError
from headrace.system.users import username
from headrace.views.web.app import make_app
from headrace.views.web.gate import Gate

_LOOPBACK = "127.0.0.1"


class Server:
    def __init__(self, port: int) -> None:
        try:
            self._socket = socket.create_server((_LOOPBACK, port))
        except OSError as error:
            cause = os.strerror(error.errno or 0).lower()
            raise RefusedError(f"cannot listen on port {port}: {cause}") from None
        port = self._socket.getsockname()[1]
        self._token = secrets.token_hex(16)
        self.address = f"http://{_LOOPBACK}:{port}/{self._token}/"
        login = f"{username(os.geteuid())}@{os.uname().nodename}"
        self.tunnel_command = f"ssh -N -L {port}:{_LOOPBACK}:{port} {login}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._socket.close()

    def serve(self, instance: Instance) -> None:
        instance.close()  # until a page asks for it, so that an idle manager can leave
        config = uvicorn.Config(
            Gate(make_app(instance), self._token),
            access_log=False,  # each line would hold the token
            log_level="critical",
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=30,
            timeout_graceful_shutdown=1,
        )
        # Uvicorn raises the signal again once it has stopped. As KeyboardInterrupt, that would wait
        # for any thread that still waits for the manager.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        uvicorn.Server(config).run([self._socket])
