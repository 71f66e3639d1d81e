"""`compat env` and the `flux` command."""

import getpass
import importlib.util
import sys

import pytest

from headrace import JobID

from support.harness import BIN
from support.shell import results

STALE = "local:///nonexistent/manager"


def test_an_install_shadows_no_flux():
    assert not (BIN / "flux").exists()
    spec = importlib.util.find_spec("flux")
    assert spec is None or "headrace" not in spec.origin


def test_env_keeps_what_was_there_and_can_be_repeated(shell):
    script = """
        echo "$PATH $PYTHONPATH"; eval "$(headrace compat env)"; echo "$PATH $PYTHONPATH"
    """
    done = shell("sh", "-c", script, env={"PYTHONPATH": "/it's $here"})
    first, second = done.stdout.splitlines()
    assert first == second
    assert first.endswith("/compat/site:/it's $here")


def test_the_command_lines_of_nextflow(hr, shell):
    def submit(name, script):
        (directory := hr.cwd / name).mkdir()
        (directory / ".command.run").write_text(script)
        options = f"--setattr=cwd={directory}", f"--job-name=nf-{name}", "--time-limit=05"
        output = f"--output={directory}/.command.log"
        done = shell("flux", "submit", *options, output, "/bin/bash", ".command.run")
        return done.stdout.strip()

    def statuses():
        options = "--suppress-header", "--format={id.f58} {status_abbrev}", "--since=-15m"
        done = shell("flux", "jobs", *options, f"--user={getpass.getuser()}")
        return dict(line.split() for line in done.stdout.splitlines())

    good, bad = submit("good", "pwd"), submit("bad", "exit 3")
    hr.instance.drain()
    endless = submit("endless", "sleep infinity")
    hr.instance.job(endless).wait_event("start")
    assert statuses() == {good: "CD", bad: "F", endless: "R"}
    shell("flux", "job", "cancel", endless)
    assert results(hr.instance) == ["COMPLETED", "FAILED", "CANCELED"]
    assert statuses()[endless] == "CA"
    assert (hr.cwd / "good/.command.log").read_text() == f"{hr.cwd}/good\n"
    assert hr.instance.job(good).info().duration == 300


def test_flux_shows_ids_in_f58_and_headrace_in_decimal(hr, shell):
    job = hr.instance.submit(["true"], urgency=0).id
    assert JobID(shown := shell("flux", "jobs", "-no", "{id}").stdout) == job
    assert shown[0] in "fƒ"
    assert hr("jobs", "-no", "{id}").stdout == f"{job.dec}\n"


@pytest.mark.parametrize("words", [["kvs", "get", "x"], ["job", "hostpids"], ["-p", "module"]])
def test_another_command_is_not_offered(shell, words):
    done = shell("flux", *words, status=2)
    assert "is not offered" in done.stderr and len(done.stderr.splitlines()) == 1


def test_start_gives_its_program_the_new_uri(shell):
    line = 'echo "$FLUX_URI" "$HEADRACE_URI"; flux run echo inside; exit 7'
    done = shell("flux", "start", line, env={"FLUX_URI": STALE}, status=7)
    flux_uri, uri, output = done.stdout.split()
    assert flux_uri == uri != STALE
    assert output == "inside"
    assert "cannot run absent" in shell("flux", "start", "--", "absent", status=127).stderr
    assert "not offered" in shell("flux", "start", "--wrap", "true", status=2).stderr
    assert "did you mean jobs?" in shell("flux", "jbos", status=2).stderr
    assert "lists what is" in shell("flux", "config", status=2).stderr


def test_a_login_shell_keeps_the_flux_command(hr, shell):
    (hr.cwd / "job.sh").write_text("#!/bin/bash -l\ncommand -v flux\n")
    shell("flux", "batch", "--wait", "--output=out", "job.sh")
    assert (hr.cwd / "out").read_text().endswith("/headrace/compat/bin/flux\n")


def test_flux_uri_alone_names_the_instance(hr, shell):
    env = {"FLUX_URI": hr.instance.uri, "HEADRACE_STATE": str(hr.root / "unused")}
    job = shell("flux", "submit", "true", env=env).stdout
    assert hr.instance.last()[0].id == JobID(job)
    assert shell.python("print(flux.Flux().attr_get('local-uri'))", env=env) == hr.instance.uri
    assert not (hr.root / "unused").exists()


def test_the_uri_of_a_real_flux_is_refused(hr, shell):
    done = shell("flux", "jobs", env={"FLUX_URI": f"local://{hr.root}/local-0"}, status=1)
    assert "is not a Headrace instance" in done.stderr and len(done.stderr.splitlines()) == 1


def test_a_batch_script_and_its_tasks_reach_their_own_instance(hr, shell):
    (hr.cwd / "level.py").write_text(
        "import flux, os\n"
        "level = flux.Flux().attr_get('instance-level')\n"
        "print(level, os.environ['FLUX_URI'] == os.environ['HEADRACE_URI'])\n"
    )
    (hr.cwd / "script").write_text(f"{sys.executable} level.py\nflux run {sys.executable} level.py")
    command = "headrace", "batch", "-n1", "--output=out", "script"
    shell(*command, env={"FLUX_URI": hr.instance.uri})
    assert results(hr.instance) == ["COMPLETED"]
    assert (hr.cwd / "out").read_text() == "1 True\n1 True\n"


SAME_URI = 'test "$FLUX_URI" = "$HEADRACE_URI" && echo same'


@pytest.mark.parametrize(
    "words",
    ["flux run", "headrace run", "flux alloc -n1", "flux alloc -n1 flux run", "headrace start"],
)
def test_a_program_gets_the_flux_uri_of_its_own_instance(shell, words):
    assert shell(*words.split(), "sh", "-c", SAME_URI).stdout == "same\n"


def test_proxy_leads_flux_to_the_inner_instance_even_after_its_end(hr, shell):
    env = {"FLUX_URI": hr.instance.uri}
    job = shell("flux", "alloc", "--bg", "-n1").stdout.strip()
    line = f"{SAME_URI}; flux run --job-name=inner true"
    assert shell("headrace", "proxy", job, "sh", "-c", line, env=env).stdout == "same\n"
    hr("cancel", job)
    hr.instance.drain()
    listed = shell("headrace", "proxy", job, "flux", "jobs", "-ano", "{name}", env=env)
    assert listed.stdout == "inner\n"


def test_without_compat_env_a_task_keeps_the_uri_of_a_real_flux(hr):
    assert hr("run", "printenv", "FLUX_URI", env={"FLUX_URI": STALE}).stdout.strip() == STALE


def test_flux_python_has_the_module_and_takes_every_word(hr, shell):
    code = "import sys; from flux.job.Jobspec import JobspecV1; print(sys.argv[1:])"
    done = shell("env", "-u", "PYTHONPATH", "flux", "python", "-c", code, "--", "--help")
    assert done.stdout == "['--', '--help']\n"
    assert shell("flux", "python", "--get-path").stdout.endswith("/compat/site\n")


def test_a_batch_script_finds_its_place(hr, shell):
    hr.start("--test-size=2", "--test-cores=1")
    gate = hr.gate()
    script = f"""
        for name in size instance-level jobid parent-uri; do flux getattr $name; done
        flux uri ..; flux uri /; flux exec -r 1 flux getattr rank
        flux submit --quiet --cc=1-2 --wait-ev=start --job-name=inner sh -c '{gate.wait}'
        flux --parent job memo $FLUX_ENCLOSING_ID ready=1
    """
    job = shell("flux", "mini", "batch", "-N2", "--out=out", "--wrap", script).stdout.strip()
    uri = hr("uri", "--wait", job).stdout.strip()
    hr("job", "wait-event", "-m", "ready=1", job, "memo")
    assert hr("pstree", "--ascii").stdout == ".\n`-- for\n    `-- 2*[inner]\n"
    label = "--parent-label={instance.stats} {instance.utilization!P}"
    assert hr("pstree", "-L0", label, job).stdout == "PD:0 R:2 CD:1 F:0 100%\n"
    assert (
        hr("jobs", "-no", "{instance.resources.free.ncores} {instance.stats.total}").stdout
        == "0 3\n"
    )
    assert hr("jobs", "-no", "{name}", env={"HEADRACE_URI": uri}).stdout == "inner\ninner\n"
    gate.open()
    assert results(hr.instance) == ["COMPLETED"]
    above = hr.instance.uri
    assert (hr.cwd / "out").read_text().split() == ["2", "1", job, above, above, above, "1"]
    assert "no running instance" in hr.refusal("uri", job)
    assert "empty" in hr.refusal("uri", "", status=2)
    assert "it has hostlist" in shell("flux", "getattr", "jobid", status=1).stderr


def test_exec_runs_beside_the_jobs_that_fill_the_nodes(hr):
    hr.start("--test-size=4", "--test-cores=1")
    busy = hr.sh("sleep infinity", nodes=2, requires="rank:2-3")
    busy.wait_event("start")
    hr.instance.drain_nodes(1)
    script = "sh", "-c", "cat; exit $HEADRACE_NODE_RANK"
    done = hr("exec", "-l", "-x0", *script, input="fed\n", status=3)
    assert sorted(done.stdout.splitlines()) == ["2: fed", "3: fed"]
    assert "rank 1 is drained" in done.stderr
    hr("exec", "-n", "--jobid", busy.id, "-r0", *script, status=2)
    assert "there are 0-3" in hr.refusal("exec", "-r7", "true", status=68)
    assert "drained" in hr.refusal("exec", "-r1", "true")
    assert "/absent" in hr.refusal("exec", "-r0", "--dir=/absent", "true")


def test_a_nested_instance_may_be_configured_in_json(hr):
    (hr.cwd / "c.json").write_text('{"scheduler": {"queue-depth": 3}}')
    jobspec = hr.json("batch", "--dry-run", "--conf=c.json", "--wrap", "true")
    config = jobspec["attributes"]["system"]["shell"]["options"]["instance"]["config"]
    assert config == {"scheduler": {"queue-depth": 3}}
