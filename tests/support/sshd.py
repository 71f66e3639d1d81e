"""Debian's OpenSSH server on a test host, and an `ssh` whose configuration leads only to it."""

import contextlib
import os
import shutil
import subprocess

import psutil
import pytest

from support.hosts import needs

SSHD = "/usr/sbin/sshd"
needs_ssh = needs(SSHD, "ssh", "ssh-keygen", "ip", "nsenter", root=True)

SERVER = """
ListenAddress {address}:{port}
HostKey {root}/key
AuthorizedKeysFile {root}/key.pub
PidFile none
StrictModes no
UsePAM no
PermitRootLogin prohibit-password
DisableForwarding yes
SetEnv HOME={root} {variables}
"""
CLIENT = """
Host {name}
  HostName {address}
  Port {port}
  IdentityFile {root}/key
  IdentitiesOnly yes
  UserKnownHostsFile {root}/known_hosts
  StrictHostKeyChecking accept-new
  LogLevel ERROR
"""


class Server:
    """Known to `ssh` as `name`. It does not run until `start`."""

    def __init__(self, hr, hosts, index, name, port, variables):
        self.root, self._prefix, self._daemon = hr.root / "ssh" / name, hosts.on(index), None
        self.root.mkdir()
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", self.root / "key"])
        variables = {"SANDBOX": hr.root, "XDG_STATE_HOME": self.root / "state", **variables}
        fields = {"name": name, "address": hosts.ADDRESSES[index], "port": port, "root": self.root}
        pairs = " ".join(f"{key}={value}" for key, value in variables.items())
        (self.root / "sshd_config").write_text(SERVER.format(**fields, variables=pairs))
        with open(self.root.parent / "config", "a") as config:
            config.write(CLIENT.format(**fields))

    def start(self):
        os.makedirs("/run/sshd", exist_ok=True)  # where it confines itself before a login
        command = [*self._prefix, SSHD, "-De", "-f", self.root / "sshd_config"]
        self._daemon = subprocess.Popen(command, stderr=subprocess.PIPE)
        assert b"Server listening" in (line := self._daemon.stderr.readline()), line
        return self

    def drop_sessions(self):
        for session in psutil.Process(self._daemon.pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):  # it may go with its parent
                if session.name().startswith("sshd"):
                    session.kill()

    def stop(self):
        if self._daemon:
            self.drop_sessions()
            with self._daemon:
                self._daemon.terminate()
            self._daemon = None


@pytest.fixture
def make_sshd(hr):
    """Commands of `hr` get an `ssh` that knows the servers made so, and no other configuration."""
    (tools := hr.root / "ssh").mkdir()
    (tools / "ssh").write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {tools}/config "$@"\n')
    (tools / "ssh").chmod(0o755)
    hr.env["PATH"] = f"{tools}:{hr.env['PATH']}"
    servers = []

    def make(hosts, index, name, **variables):
        servers.append(Server(hr, hosts, index, name, 2200 + len(servers), variables))
        return servers[-1]

    yield make
    hr("shutdown", status=None)
    for server in servers:
        server.stop()
