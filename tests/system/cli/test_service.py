"""`service install`. The parser is systemd's own, and the test stands in for the rest of it."""

import json
import os
import re
import socket
import subprocess

import pytest

from support.harness import await_lines, kill_and_wait
from support.hosts import needs

pytestmark = needs("systemd-analyze")

ODD = "a b 'c' \"d\" $HOME ${X} %h ; é #\\"


@pytest.fixture
def units(hr):
    hr.env["XDG_CONFIG_HOME"] = str(hr.root / "config")
    return hr.root / "config/systemd/user"


def verified(hr, text, *flags):
    """What systemd makes of the unit. It must have no complaint."""
    (path := hr.root / "checked.service").write_text(text)
    (runtime := hr.root / "run").mkdir(exist_ok=True)
    command = "systemd-analyze", "verify", *flags, path
    env = hr.env | {"XDG_RUNTIME_DIR": str(runtime)}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0 and "checked.service" not in done.stderr, done.stderr
    env["SYSTEMD_LOG_LEVEL"] = "debug"
    dump = subprocess.run(command, env=env, capture_output=True, text=True).stdout
    return dump[dump.index("Unit checked.service:") :]


def command_in(dump):
    """systemd shows it quoted for a shell, and turns `$$` into `$` only when it runs it."""
    line = re.search(r"Command Line: (.*)", dump)[1]
    words = subprocess.check_output(["sh", "-c", f"printf '%s\\0' {line}"], text=True)
    assert "$" not in words.replace("$$", "")
    return words.replace("$$", "$").split("\0")[:-1]


class Systemd:
    def __init__(self, hr):
        self._hr = hr
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.bind("")  # an abstract name of the kernel's choice
        self.main = None

    def start(self, *flags):
        hr = self._hr
        text = hr("service", "install", "--dry-run", *flags).stdout
        name = "@" + self._socket.getsockname()[1:].decode()
        env = {"NOTIFY_SOCKET": name, "SANDBOX": hr.env["SANDBOX"], "PATH": "/usr/bin:/bin"}
        command = command_in(verified(hr, text, "--user"))
        self.main = subprocess.Popen(command, env=env, cwd="/", stderr=subprocess.PIPE, text=True)

    def status(self):
        ready, status = self._socket.recv(4096).decode().split("\n", 1)
        assert ready == "READY=1"
        return status.removeprefix("STATUS=")

    def stop(self):
        self.main.terminate()
        return self.ended()[0]

    def ended(self):
        stderr = self.main.communicate()[1]
        return self.main.returncode, stderr

    def close(self):
        if self.main and self.main.poll() is None:
            self.stop()
        self._socket.close()


@pytest.fixture
def systemd(hr):
    yield (stand_in := Systemd(hr))
    stand_in.close()


def manager_pid(hr):
    """Without a command, which would start a manager by itself."""
    return json.loads((hr.state / "owner.json").read_text())["pid"]


@pytest.mark.parametrize("system", [False, True])
def test_systemd_reads_odd_paths_as_they_are(hr, system):
    (folder := hr.cwd / ODD).mkdir()
    (config := folder / "c.toml").write_text("")
    flags = ["--system", "--multi-user"] if system else []
    paths = "--state", folder / ODD, "--config-path", os.path.join(ODD, "c.toml")
    text = hr("service", "install", "--dry-run", *flags, *paths).stdout
    dump = verified(hr, text, *([] if system else ["--user"]))
    assert json.loads(command_in(dump)[-1]) == {
        "state": str(folder / ODD),
        "config": str(config),
        "multi_user": system,
    }
    assert "Delegate: yes" in dump and "KillMode: mixed" in dump
    assert not system or f"RequiresMountsFor: {folder / ODD} " in dump


def test_a_unit_is_written_again_but_never_over_another(hr, units):
    advice = hr("service", "install").stdout
    assert str(units / "headrace.service") in advice
    assert "systemctl --user enable --now headrace\n" in advice and "enable-linger" in advice
    assert not hr.state.exists()
    hr("service", "install")
    assert "give --name" in hr.refusal("service", "install", "--state=other")
    hr("service", "install", "--state=other", "--name=other.service")
    assert str(hr.state) in (units / "headrace.service").read_text()
    assert (units / "other.service").stat().st_mode & 0o777 == 0o644


def test_what_could_not_start_at_boot_is_refused_now(hr, units):
    (hr.cwd / "c.toml").write_text("[scheduler]\npolicy = 'nosuch'\n")
    assert "nosuch" in hr.refusal("service", "install", "--config-path=c.toml")
    assert "add --system" in hr.refusal("service", "install", "--multi-user", status=2)
    assert "--name takes" in hr.refusal("service", "install", "--name=../x", status=2)
    assert "cannot take" in hr.refusal("service", "install", "--state=a\nb")
    inside = "start", "--test-size=1", "headrace", "service", "install"
    assert "lasts only as long" in hr.refusal(*inside)
    assert not units.exists()


@needs(root=True)
def test_a_system_unit_runs_as_the_owner_of_the_state(hr):
    (state := hr.cwd / "theirs").mkdir()
    os.chown(state, 1, 1)
    install = "service", "install", "--dry-run", "--state", state
    assert "User: daemon" in verified(hr, hr(*install, "--system").stdout)
    assert "a state of root's" in hr.refusal(*install, "--system", "--multi-user")
    assert "another user" in hr.refusal(*install)


def test_a_running_job_outlives_a_killed_manager(hr, systemd):
    systemd.start()
    status = systemd.status()
    assert status == f"takes jobs at {hr.json('uptime', '--json')['uri']}"
    gate = hr.gate()
    job = hr.sh(f"echo up; {gate.wait}")
    await_lines(job)
    hr.instance.close()
    kill_and_wait(killed := manager_pid(hr))
    assert systemd.status() == status
    assert manager_pid(hr) != killed
    gate.open()
    hr("job", "status", job.id)
    assert hr.info(job.id)["attempt"] == 1
    hr("shutdown")
    assert systemd.ended()[0] == 0


def test_a_stop_shuts_down_and_the_next_start_runs_what_was_pending(hr, systemd):
    hr.start("--test-size=1", "--test-cores=1")("shutdown")
    systemd.start()
    status = systemd.status()
    running, pending = hr.submit("sh", "-c", "echo up; sleep 1000"), hr.submit("true")
    hr("job", "wait-event", running, "start")
    assert systemd.stop() == 0
    assert json.loads((hr.state / "owner.json").read_text())["ended"] == "shutdown"
    systemd.start()
    assert systemd.status() == status
    hr("job", "status", pending)
    assert hr.info(running)["result"] == "CANCELED"


def test_a_manager_that_already_runs_is_left_alone_and_replaced_when_it_dies(hr, units, systemd):
    first = manager_pid(hr.start())
    assert "a manager is running" in hr("service", "install").stderr
    systemd.start()
    systemd.status()
    assert manager_pid(hr) == first
    kill_and_wait(first)
    systemd.status()
    assert manager_pid(hr) != first


def test_only_a_first_start_that_fails_ends_the_service(hr, systemd):
    hr.start()("shutdown")
    sound = (settings := hr.state / "settings.json").read_text()
    settings.write_text("{")
    systemd.start()
    code, stderr = systemd.ended()
    assert code == 1 and len(stderr.splitlines()) == 1 and str(settings) in stderr
    settings.write_text(sound)
    systemd.start()
    systemd.status()
    settings.write_text("{")
    kill_and_wait(manager_pid(hr))
    assert "no manager runs" in systemd.status()
    settings.write_text(sound)
    while "takes jobs" not in systemd.status():
        pass
