"""A release stores jobs that name its own files, and they run after an upgrade in place.

The release is taken from this repository's history, and installed in an environment of its own.
"""

import json
import shutil
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest

import headrace

from support.paths import ROOT

RELEASES = ["e3f8f7b"]

SUBMIT_CALLS = """
import concurrent.futures, json, os, headrace

def describe(info, jobspec, state, number):
    return [info.name, jobspec.to_dict()["tasks"][0]["command"], str(state), number]

instance = headrace.connect()
executor = headrace.Executor(instance)
info = instance.submit(["true"], name="ended").wait()
earlier = executor.submit(lambda: info)
earlier.result()
foreign = concurrent.futures.Future()
foreign.set_result(7)
instance.set_queues(started=False)
jobspec = headrace.Jobspec.from_command(["app"])
described = executor.submit(describe, earlier, jobspec, info.state, foreign)
executor.submit(lambda value: json.dump(value, open("call.json", "w")), described)
os._exit(0)  # or it would wait for the calls
"""

SUBMIT_COMMANDS = """
set -e
headrace submit --on-end 'echo $HEADRACE_END_RESULT > on-end.txt' true
headrace batch -n1 --output=batch.txt --wrap headrace run echo nested
eval "$(headrace compat env)"
flux submit --output=flux.txt flux job id --to=dec 5
flux submit --output=module.txt python -c 'import flux; print(flux.job.JobID(6).dec)'
headrace shutdown
"""


class Installation:
    """A virtual environment with its own Headrace, and the tests' copy of every other package."""

    def __init__(self, root):
        venv.create(root, symlinks=True)
        self.bin = root / "bin"
        (self._packages,) = root.glob("lib/*/site-packages")
        (self._packages / "others.pth").write_text(sysconfig.get_path("purelib"))
        command = self.bin / "headrace"
        command.write_text(f'#!/bin/sh\nexec {self.bin}/python -m headrace "$@"\n')
        command.chmod(0o755)

    def install_release(self, commit):
        command = ["git", "-C", ROOT, "archive", f"{commit}:src", "headrace"]
        archive = subprocess.run(command, capture_output=True)
        if archive.returncode:
            pytest.skip("needs the repository's whole history")
        subprocess.run(["tar", "-xC", self._packages], input=archive.stdout, check=True)

    def upgrade(self):
        shutil.rmtree(self._packages / "headrace")
        shutil.copytree(Path(headrace.__file__).parent, self._packages / "headrace")


@pytest.mark.parametrize("release", RELEASES)
def test_pending_calls_notices_and_scripts_run_after_an_upgrade(hr, release):
    installation = Installation(hr.root / "venv")
    environment = hr.env | {"PATH": f"{installation.bin}:{hr.env['PATH']}"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)

    def run(*command):
        subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, check=True)

    installation.install_release(release)
    run("python", "-c", SUBMIT_CALLS)
    run("sh", "-c", SUBMIT_COMMANDS)
    assert not list(hr.cwd.iterdir())

    installation.upgrade()
    run("sh", "-ec", "headrace start --detach; headrace queue start; headrace queue drain")

    ended = list(hr.instance.jobs(states=["inactive"]))
    assert [hr.instance.job(info.id).why() for info in ended if not info.success] == []
    written = {path.name: path.read_text() for path in hr.cwd.iterdir()}
    assert json.loads(written.pop("call.json")) == ["ended", ["app"], "INACTIVE", 7]
    assert written == {
        "on-end.txt": "COMPLETED\n",
        "batch.txt": "nested\n",
        "flux.txt": "5\n",
        "module.txt": "6\n",
    }
