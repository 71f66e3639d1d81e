"""An upgrade in place: stored jobs name a release's own files, and its processes may still run.

The release is taken from this repository's history, and installed in an environment of its own.
"""

import json
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

import headrace

from support.harness import kill_and_wait, wait_for_exit
from support.observing import await_condition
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
        others = (path for path in sys.path if path.endswith("-packages"))
        (self._packages / "others.pth").write_text("\n".join(others))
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


class Upgrade:
    """An instance of a release with a job at a gate and one behind it, upgraded as it runs."""

    def __init__(self, hr, release):
        self._hr, installation = hr, Installation(hr.root / "venv")
        self._environment = hr.env | {"PATH": f"{installation.bin}:{hr.env['PATH']}"}
        self._environment.pop("PYTHONDONTWRITEBYTECODE", None)
        installation.install_release(release)
        self.gate = hr.gate()
        self.sh("headrace start --detach --test-size=1 --test-cores=1")
        script = f"{self.gate.wait}; echo last words; exit 7"
        self.running = self.sh(
            f"headrace submit --wait-event=start sh -c '{script}'"
        ).stdout.strip()
        self.pending = self.sh("headrace submit echo ran").stdout.strip()
        self.uptime = json.loads(self.sh("headrace uptime --json").stdout)
        installation.upgrade()

    def sh(self, script, check=True):
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        done = subprocess.run(["sh", "-c", script], env=self._environment, **options)
        assert not (check and done.returncode), done.stderr
        return done

    def check_nothing_is_lost(self):
        instance = self._hr.instance
        running, pending = instance.job(self.running), instance.job(self.pending)
        assert (running.wait().returncode, running.output()) == (7, "last words\n")
        assert (pending.wait().returncode, pending.output()) == (0, "ran\n")
        assert all(wait_for_exit(old["pid"]) for old in (self.uptime, *self.uptime["agents"]))
        assert "damaged" not in (self._hr.state / "headrace.log").read_text()


@pytest.mark.parametrize("release", RELEASES)
def test_the_advice_about_a_running_manager_of_a_release_loses_nothing(hr, release):
    upgrade = Upgrade(hr, release)
    refusal = upgrade.sh("headrace jobs", check=False).stderr
    assert "another version" in refusal and "kill" not in refusal
    stop, idle, shutdown, start = re.findall("`(.*?)`", refusal)
    upgrade.sh(stop)
    upgrade.gate.open()
    upgrade.sh(f"{idle} && {shutdown} && {start}")
    hr.start()
    upgrade.check_nothing_is_lost()


@pytest.mark.parametrize("release", RELEASES)
def test_what_an_agent_of_a_release_has_spooled_is_delivered(hr, release):
    upgrade = Upgrade(hr, release)
    kill_and_wait(upgrade.uptime["pid"])
    upgrade.gate.open()
    (spool,) = (hr.state / "spool/0").glob("*.1")
    await_condition(lambda: b"Exited" in spool.read_bytes())
    upgrade.check_nothing_is_lost()


@pytest.mark.parametrize("release", RELEASES)
def test_a_client_of_a_release_is_told_a_command_that_works(hr, release):
    installation = Installation(hr.root / "venv")
    installation.install_release(release)
    manager = hr.start().instance.uptime()["pid"]
    command = [installation.bin / "headrace", "jobs"]
    refusal = subprocess.run(command, env=hr.env, capture_output=True, text=True).stderr
    (advice,) = re.findall("`(.*?)`", refusal)
    subprocess.run(["sh", "-c", advice], env=hr.env, check=True)
    assert wait_for_exit(manager)
