"""A user's shell after `eval "$(headrace compat env)"`, with the pinned clients on its PATH."""

import json
import subprocess
import sys

import pytest

from support.harness import BIN
from support.paths import ROOT, TESTS

CLIENTS = ROOT / ".venv/clients"
PROGRAMS = TESTS / "system/compat/programs"

needs_clients = pytest.mark.skipif(
    not (CLIENTS / ".installed").exists(), reason="this needs the clients: run `make clients`"
)

# For clients that listen on every interface and call back by host name: give them only loopback.
LOOPBACK_ONLY = (
    *("unshare", "--net", "--uts", "sh", "-ec"),
    'ip link set lo up; hostname localhost; exec "$@"',
    "confined",
)


class Shell:
    def __init__(self, hr, *names):
        self._names = " ".join(names)  # options of `compat env`
        self._cwd = hr.cwd
        self._children = []
        (home := hr.root / "home").mkdir()
        self._env = hr.env | {"HOME": str(home), "PATH": f"{CLIENTS / 'bin'}:{hr.env['PATH']}"}
        # The clients are installed uncompiled, since compiling all of them takes over a minute.
        self._env.pop("PYTHONDONTWRITEBYTECODE", None)

    def __call__(self, *command, status=0, env=None):
        child = self.spawn(*command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        stdout, stderr = child.communicate()
        assert status is None or child.returncode == status, stdout + stderr
        return subprocess.CompletedProcess(command, child.returncode, stdout, stderr)

    def spawn(self, *command, env=None, **options):
        script = f'eval "$("$0" compat env {self._names})" && exec "$@"'
        self._children.append(
            subprocess.Popen(
                ["sh", "-c", script, BIN / "headrace", *map(str, command)],
                **{"stdin": subprocess.DEVNULL, "text": True, **options},
                cwd=self._cwd,
                env=self._env | (env or {}),
            )
        )
        return self._children[-1]

    def python(self, code, **keywords):
        """Runs code that may use `flux` in Headrace's own Python, and returns what it printed."""
        return self(sys.executable, "-c", f"import flux\n{code}", **keywords).stdout.strip()

    def report_of(self, program, prefix=()):
        """Runs a client's program in the clients' Python, and reads its last line as JSON."""
        done = self(*prefix, CLIENTS / "bin/python", PROGRAMS / program)
        assert "Traceback" not in done.stderr, done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    def close(self):
        for child in self._children:
            with child:
                child.kill()


def results(instance):
    """How the jobs ended, in the order of their submission."""
    instance.drain()
    return [job.result for job in sorted(instance.jobs(states=["inactive"]), key=lambda j: j.id)]
