"""Runs Headrace under caps on memory and CPU time, and speaks to its socket without the client."""

import json
import os
import socket
import subprocess
import sys

from headrace.model.jobspec.parts import split_jobspec
from headrace.protocol.frames import HEADER, frame

# An input that is far past a limit would need many times these, were it not refused.
CAPS = ("prlimit", f"--as={2**30}", "--cpu=60", "--core=0")
MIB = 2**20


class Capped:
    def __init__(self, hr):
        self.hr = hr
        hr.env["MALLOC_ARENA_MAX"] = "1"  # or each thread reserves 64 MiB that it never uses
        self._pid = None
        self._raws = []

    def __call__(self, *arguments, **options):
        return self.hr(*arguments, prefix=CAPS, **options)

    def refusal(self, *arguments, **options):
        line = self.hr.refusal(*arguments, prefix=CAPS, **options)
        assert "the manager failed" not in line
        return line

    def python(self, code):
        done = subprocess.run(
            [*CAPS, sys.executable, "-c", code], env=self.hr.env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def start(self, *options, descriptors=None, config=None):
        caps = (*CAPS, f"--nofile={descriptors}") if descriptors else CAPS
        self.hr.start("--test-size=1", "--test-cores=4", *options, prefix=caps, config=config)
        self.hr.env["HEADRACE_URI"] = (uptime := self.hr.instance.uptime())["uri"]
        self._pid = uptime["pid"]
        return self

    def raw(self, userid=None, uri=None):
        self._raws.append(Raw(uri or self.hr.env["HEADRACE_URI"], userid))
        return self._raws[-1]

    def hang_up(self):
        while self._raws:
            self._raws.pop().close()

    def close(self):
        self.hang_up()
        if self._pid:
            # Its own connection is older than any limit that the test has reached.
            assert self.hr.instance.uptime()["pid"] == self._pid
            assert self.hr.instance.submit(["true"], urgency=31).wait().returncode == 0
            assert "Traceback" not in (self.hr.state / "headrace.log").read_text()


class Raw:
    def __init__(self, uri, userid):
        self.socket = socket.socket(socket.AF_UNIX)
        own = os.geteuid()
        os.seteuid(own if userid is None else userid)  # the kernel notes who connects
        try:
            self.socket.connect(uri.removeprefix("local://"))
        finally:
            os.seteuid(own)

    def write(self, data):
        """Whether the other side took it all."""
        try:
            self.socket.sendall(data)
        except ConnectionError:
            return False
        return True

    def reply(self):
        sizes = HEADER.unpack(self.socket.recv(HEADER.size, socket.MSG_WAITALL))
        return json.loads(self.socket.recv(sum(sizes), socket.MSG_WAITALL)[: sizes[0]])

    def send(self, message, payload=b""):
        self.write(frame(message, payload))
        return self.reply()

    def ask(self, op, **fields):
        return self.send(json.dumps({"op": op, **fields}).encode())

    def submit(self, document, **fields):
        template, environment, command, *_ = split_jobspec(document)
        request = {
            "token": os.urandom(8).hex(),
            "environments": [environment],
            "templates": [[template, 0]],
            "jobs": [[0, command, None]],
            "urgency": 0,
            "flags": [],
        }
        return self.ask("Submit", **(request | fields))

    def is_served(self):
        return "pid" in self.ask("Describe")

    def close(self):
        self.socket.close()


def nested(levels):
    value = 1
    for _ in range(levels):
        value = [value]
    return value
