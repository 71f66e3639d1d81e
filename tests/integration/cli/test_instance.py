"""`start`, `uptime` and `shutdown`."""

import json
import os

from support.harness import is_gone, wait_for_exit


def test_start_runs_a_command_in_an_instance_that_goes_with_it(hr):
    script = "headrace submit --quiet --wait-event=start sleep 999; headrace uptime --json; exit 4"
    uptime = json.loads(hr("start", "sh", "-c", script, status=4).stdout)
    assert all(is_gone(process["pid"]) for process in (uptime, *uptime["agents"]))
    assert not os.path.exists(uptime["state_dir"])
    assert not hr.state.exists()
    assert uptime["uri"] in hr.refusal("jobs", env={"HEADRACE_URI": uptime["uri"]})


def test_start_without_a_command_runs_a_shell_and_keeps_a_named_state(hr):
    done = hr("start", "--state", hr.state, input="hr run echo kept\n", env={"SHELL": "/bin/sh"})
    assert done.stdout == "kept\n"
    assert hr("jobs", "-ano", "{name}").stdout == "echo\n"


def test_an_instance_does_not_outlive_a_killed_start(hr):
    start = hr.spawn("start", "sh", "-c", "headrace uptime --json; read line")
    uptime = json.loads(start.stdout.readline())
    start.kill()
    start.wait()
    assert wait_for_exit(uptime["pid"], timeout=60)
    assert not os.path.exists(uptime["state_dir"])


def test_a_job_can_start_an_instance_on_its_own_resources(hr):
    done = hr("run", "headrace", "start", "sh", "-c", "hr run -N1 true; hr jobs -ano '{ncores}'")
    assert done.stdout == "1\n"
    assert len(hr.instance.last(None)) == 1


def test_uptime_describes_the_instance(hr):
    uri = hr("start", "--detach", "-s3", "--test-cores=1").stdout.strip()
    by_uri = {"HEADRACE_URI": uri, "HEADRACE_STATE": str(hr.root / "other")}
    uptime = json.loads(hr("uptime", "--json", env=by_uri).stdout)
    assert (uptime["uri"], uptime["state_dir"]) == (uri, str(hr.state))
    assert [(a["rank"], a["host"]) for a in uptime["agents"]] == [(r, f"node{r}") for r in range(3)]
    assert "3" in hr("uptime").stdout


def test_shutdown_of_nothing_starts_nothing(hr):
    assert "running" in hr("shutdown").stderr
    assert hr("shutdown", "--quiet").stderr == ""
    assert not hr.state.exists()


def test_shutdown_in_the_background(hr):
    manager = hr.json("uptime", "--json")["pid"]
    hr("shutdown", "--background")
    assert wait_for_exit(manager, timeout=60)


def test_a_bad_start_is_refused_by_name(hr):
    for config, named in {
        "[node]\nlost-afterr = '1s'": "lost-afterr",
        "[node]\nlost-after = 'soon'": "soon",
        "[scheduler]\npolicy = 'magic'": "magic",
        "[node": "bad.toml",
    }.items():
        (hr.cwd / "bad.toml").write_text(config)
        assert named in hr.refusal("start", "--detach", "--config-path=bad.toml")
    assert "absent.toml" in hr.refusal("start", "--config-path=absent.toml", "true")
    assert "test-size" in hr.refusal("start", "--test-size=0", "true")
    assert "no-such-program" in hr.refusal("start", "no-such-program", status=127)
    assert not hr.state.exists()
