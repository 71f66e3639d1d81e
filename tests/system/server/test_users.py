"""Several users, with real accounts, through the manager's socket and through an agent's relay."""

import json
import os
import pwd
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import headrace

from support.harness import Sandbox, await_lines
from support.hosts import needs
from support.observing import await_condition
from support.using import MIB, await_reading
from support.web import Web

pytestmark = needs("useradd", "setpriv", root=True)

# The Python under test may lie in root's home, so a guest's command may read all.
READING = "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"
# A guest's batch job runs that Python too, so there the right must outlast the change of user.
KEEPING_ACCESS = "setpriv", "--securebits=+no_setuid_fixup", *READING

VIEWS_OF_A_JOB = """
import sys, headrace
from headrace.views.gather.detail import read_detail
from headrace.views.gather.report import gather

with headrace.connect() as hr:
    job, report = hr.job(sys.argv[1]), gather(hr)
    print(read_detail(hr, job.id))
    print("spans:", sum(report.jobs[span[0]][0] == job.id.f58 for span in report.spans))
"""


@pytest.fixture(scope="module")
def accounts():
    stem = f"hr{os.urandom(3).hex()}"
    names, team = [f"{stem}a", f"{stem}b"], f"{stem}team"
    subprocess.run(["groupadd", team], check=True)
    for name in names:
        subprocess.run(["useradd", "--no-create-home", "--groups", team, name], check=True)
    yield names, team
    for name in names:
        subprocess.run(["userdel", name], check=True)
    subprocess.run(["groupdel", team], check=True)


def open_sandbox():
    """In a directory that guests can enter."""
    root = Path(tempfile.mkdtemp())
    root.chmod(0o755)
    hr = Sandbox(root)
    hr.cwd.chmod(0o1777)
    return hr


@pytest.fixture
def open_hr():
    yield (hr := open_sandbox())
    hr.close()
    shutil.rmtree(hr.root)


@pytest.fixture(scope="module")
def site(accounts):  # which can be deleted only once their launchers have gone
    """One instance for most of these tests."""
    hr = open_sandbox()
    hr.start(
        "--multi-user", "--test-size=1", "--test-cores=8", config="provider.listen = '127.0.0.1'"
    )
    hr.join("far", cores=8)
    uris = [
        hr("run", f"--requires={rank}", "printenv", "HEADRACE_URI").stdout.strip()
        for rank in ("rank:0", "rank:1")
    ]
    yield hr, dict(zip(("socket", "relay"), uris, strict=True))
    hr.close()
    shutil.rmtree(hr.root)


class Guest:
    def __init__(self, hr, name, uri, node):
        self.name, self._hr, self._node = name, hr, node
        ids = (f"--reuid={name}", f"--regid={pwd.getpwnam(name).pw_gid}", "--init-groups")
        self._how = {"prefix": ["setpriv", *ids, *READING], "env": {"HEADRACE_URI": uri}}

    def __call__(self, command, *arguments, **options):
        placed = (f"--requires=rank:{self._node}",) if command in ("run", "submit") else ()
        return self._hr(command, *placed, *arguments, **self._how, **options)

    def spawn(self, command, *arguments, **options):
        placed = f"--requires=rank:{self._node}"
        return self._hr.spawn(command, placed, *arguments, **self._how, **options)

    def python(self, script, *arguments):
        command = [*self._how["prefix"], sys.executable, "-c", script, *arguments]
        env = self._hr.env | self._how["env"]
        return subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, check=True)

    def denied(self, *arguments):
        done = self(*arguments, status=1)
        return "s3cret" not in done.stdout and "permission denied" in done.stderr


@pytest.fixture(params=["socket", "relay"])
def users(request, site, accounts):
    hr, uris = site
    node = int(request.param == "relay")
    yield hr, *(Guest(hr, name, uris[request.param], node) for name in accounts[0])
    hr.instance.cancel_all(user="all")
    hr.instance.drain()


def test_a_guests_job_is_measured_and_its_readings_are_private(users):
    hr, ann, bob = users
    holder = "kept=$(head -c 50000000 /dev/zero | tr '\\0' x); sleep 999; true"
    job = hr.instance.job(ann("submit", "sh", "-c", holder).stdout.strip())
    await_reading(job, lambda reading: reading.memory > 40 * MIB)
    assert int(ann("jobs", "-no", "{peak_mem}", job.id).stdout) > 40 * MIB
    script = "import sys, headrace; print(headrace.connect().job(sys.argv[1]).readings())"
    assert "Reading(" in ann.python(script, str(job.id)).stdout
    with pytest.raises(subprocess.CalledProcessError):
        bob.python(script, str(job.id))


def test_a_job_runs_as_its_submitter_with_their_groups(users, accounts):
    hr, ann, _ = users
    script = "id -un; id -Gn; grep CapEff /proc/self/status; "
    script += "echo x > $FLUX_JOB_TMPDIR/x; cat {{tmpdir}}/f > /dev/stdout"
    done = ann("run", "--add-file=f=kept\n", "sh", "-c", script)
    assert done.stdout.split() == [ann.name, ann.name, accounts[1], "CapEff:", "0" * 16, "kept"]
    ann("run", f"--output={ann.name}.out", "-l", "true")
    assert (hr.cwd / f"{ann.name}.out").owner() == ann.name


def test_a_guest_sees_only_the_size_of_another_users_job_and_none_of_its_failures(users):
    _, ann, bob = users
    flags = "--cc=7", "--mem=64M", "--param=key=s3cret", f"--output={ann.name}.s3cret.{{{{id}}}}"
    job = ann("submit", "--wait", *flags, "sh", "-c", "echo s3cret >&2; false", status=1).stdout
    fields = "{mem} {ngpus} {cc}{command}{output}{params}"
    assert bob("jobs", "-no", fields, job.strip()).stdout == f"{2**26} 0 \n"
    assert ann("jobs", "-no", fields, job.strip()).stdout.count("s3cret") == 3
    assert "s3cret" in ann("why", "--failed").stdout
    for words in (["jobs", "-A", "--csv"], ["jobs", "-aA", "--json"], ["why", "--failed"]):
        assert "s3cret" not in bob(*words).stdout
    asking = (
        "import sys, headrace; from headrace.protocol.requests import LastWords; "
        "request = LastWords(attempts=[(headrace.JobID(sys.argv[1]), 1)]); "
        "print(headrace.connect()._pool.call(request))"
    )
    assert "s3cret" in ann.python(asking, job.strip()).stdout
    assert "s3cret" not in bob.python(asking, job.strip()).stdout


def test_a_guests_task_inherits_what_the_owners_does(users):
    hr, ann, _ = users
    script = "umask; ulimit -a; pwd; ls /proc/self/fd; grep -E 'Sig(Blk|Ign)' /proc/self/status"
    for flags in (["--rlimit=cpu=600"], ["--rlimit=as=4000000000"]):  # borrowed, and forked for
        command = "run", *flags, "sh", "-c", script + "; kill $$"
        assert ann(*command, status=143).stdout == hr(*command, status=143).stdout != ""


def test_a_guests_launcher_has_no_more_rights_and_can_be_killed(users):
    hr, ann, _ = users
    script = "grep Uid /proc/$PPID/status; ls /proc/$PPID/fd || echo $PPID"
    _, *ids, launcher = ann("run", "sh", "-c", script).stdout.split()
    assert ids == [str(pwd.getpwnam(ann.name).pw_uid)] * 4
    (gate := hr.gate(f"{ann.name}-{launcher}")).path.chmod(0o666)
    job = hr.instance.job(
        ann("submit", "sh", "-c", f"echo $PPID; {gate.wait}; exit 7").stdout.strip()
    )
    await_condition(lambda: job.output() == f"{launcher}\n")
    os.kill(int(launcher), signal.SIGKILL)
    await_condition(lambda: not os.path.exists(f"/proc/{launcher}"))
    assert ann("run", "sh", "-c", "echo $PPID").stdout.strip() != launcher
    gate.open()
    assert job.wait().returncode == 7


def test_a_guest_may_lower_urgency_but_not_raise_it_past_the_default(users):
    hr, ann, _ = users
    assert ann.denied("submit", "--urgency=17", "true")
    job = ann("submit", "--urgency=3", "--begin-time=+1h", "true").stdout.strip()
    ann("job", "urgency", job, "16")
    assert ann.denied("job", "urgency", job, "expedite")
    hr("job", "urgency", job, "25")
    ann("job", "urgency", job, "20")
    assert ann.denied("job", "urgency", job, "21")
    assert ann.denied("job", "urgency", f"--user={ann.name}", "17")
    assert ann.denied("job", "urgency", "--user=all", "hold")
    assert "of 1 job" in ann("job", "urgency", "--name=true", "4").stderr


def test_a_guest_updates_only_its_own_waiting_jobs(users):
    _, ann, bob = users
    own, other = (
        u("submit", "--urgency=0", "--mem=auto", "true").stdout.strip() for u in users[1:]
    )
    assert ann.denied("update", own, other, "mem=1M")
    assert ann.denied("update", "--user=all", "mem=1M")
    assert "updated 1 job" in ann("update", "--name=true", "mem=1M").stderr
    assert ann("jobs", "-no", "{mem}").stdout.split() == [str(MIB)]
    assert "--mem=auto would choose" in bob("why", other).stdout


def test_several_users_have_fair_shares_unasked(users):
    _, ann, _ = users
    ann("run", "true")
    shares = json.loads(ann("shares", "--json").stdout)["shares"]
    assert {share["user"]: share["shares"] for share in shares}[ann.name] == 1


def test_a_guest_can_neither_touch_nor_read_anothers_job(users):
    hr, ann, bob = users
    job = ann(
        "submit", "--env=TOKEN=s3cret", "--dag=d", "--makes=s", "sh", "-c", "echo s3cret; sleep 999"
    ).stdout.strip()
    await_lines(hr.instance.job(job))
    ann("job", "memo", job, "note=s3cret")
    ann("job", "raise", "-s3", "-m", "s3cret", job)
    for command in (
        *("cancel", "job kill", "job raise", "job attach", "job eventlog", "job status", "why"),
        *("job wait-event {} clean", "job info {} jobspec", "job info {} guest.output", "rerun"),
        *("job memo {} a=1", "job urgency {} 0", "update {} name=x", "job resources", "watch"),
        *("submit --dependency=afterok:{} true", "proxy {} true"),
    ):
        assert bob.denied(*(command if "{}" in command else command + " {}").format(job).split()), (
            command
        )
    assert bob.denied("cancel", "--all", "--user=all")
    assert ann.denied("job", "suspend", job) and ann.denied("job", "resume", job)
    seen = bob("jobs", "-A", "--json").stdout
    assert ann.name in seen and "s3cret" not in seen + bob("journal").stdout
    assert "s3cret" in ann("jobs", "--json").stdout and "s3cret" in ann("journal").stdout
    assert hr.info(job)["state"] == "RUN"


def test_only_the_owner_runs_the_instance_and_makes_global_symbols(users):
    _, ann, _ = users
    for command in (
        "shutdown",
        "queue stop",
        "resource drain 0",
        "sched load fcfs",
        "job purge --force --num-limit=0",
    ):
        assert ann.denied(*command.split()), command
    done = ann("submit", "--dependency=string:s?type=out&scope=global", "true", status=1)
    assert "only the instance's owner may produce a global symbol" in done.stderr


def test_a_guests_files_are_stamped_with_their_rights_and_judged_stale(users):
    hr, ann, _ = users
    (folder := Path(tempfile.mkdtemp(dir=hr.root))).chmod(0o700)  # the job cannot look in here
    (hidden := folder / "hidden").touch()
    (source := Path(f"{folder}.in")).write_text("one")
    needs = f"--needs=file:{source}", f"--needs=file:{hidden}"
    job = ann("submit", f"--dag={folder.name}", "--wait", *needs, "true").stdout.strip()
    (seen,) = [e.context for e in hr.instance.job(job).events(log="exec") if e.name == "files"]
    assert seen["needed"][str(source)] and not seen["needed"][str(hidden)]
    source.write_text("three")
    assert f"{source} has changed" in ann("rerun", "-n", "--stale", f"--dag={folder.name}").stderr


def test_no_path_of_a_guests_job_is_opened_with_more_rights_than_theirs(users):
    hr, ann, _ = users
    (private := hr.root / "private").mkdir(mode=0o700, exist_ok=True)
    (secret := private / "secret").write_text("s3cret")
    secret.chmod(0o666)
    for flags in (
        *(f"--input={secret}", f"--output={secret}", f"--error={secret} -l", f"--cwd={private}"),
        *(f"--output={private}/new", "--input=/proc/self/maps", "--input=/proc/self/environ"),
    ):
        done = ann("run", *flags.split(), "cat", status=1)
        assert "Permission denied" in done.stderr and not done.stdout, flags
    assert "Permission denied" in ann("run", private / "program", status=126).stderr
    assert "which is not there" in ann("run", f"--makes=file://{secret}", "true", status=1).stderr
    swap = f"rm {ann.name}.err; ln -s {secret} {ann.name}.err; false"
    job = ann(
        "submit", f"--error={ann.name}.err", "--wait", "sh", "-c", swap, status=1
    ).stdout.strip()
    assert "s3cret" not in ann("why", job).stdout
    (hr.cwd / f"{ann.name}.err").unlink()
    assert (secret.read_text(), os.listdir(private)) == ("s3cret", ["secret"])


def test_a_guests_file_of_output_is_read_for_them_and_with_their_rights(users):
    hr, ann, bob = users
    path = hr.cwd / os.urandom(4).hex()
    job = ann("submit", "--wait", f"--output={path}", "echo", "s3cret").stdout.strip()
    assert ann("logs", job).stdout == hr("logs", job).stdout == "s3cret\n"
    assert bob.denied("logs", job)
    os.chown(path, 0, 0)
    path.chmod(0o600)
    assert "Permission denied" in ann("logs", job, status=1).stderr
    assert "Permission denied" in hr.refusal("logs", job)


def test_a_guests_call_is_not_unpickled_by_the_owner(users):
    hr, ann, _ = users
    script = "import headrace; pool = headrace.Executor(); print(pool.job(pool.submit(int)).id)"
    job = ann.python(script).stdout.strip()
    with pytest.raises(headrace.RefusedError, match="another user's job"):
        headrace.Executor(hr.instance).attach(job)


def test_a_guests_variables_reach_nothing_that_runs_as_root(users):
    hr, ann, _ = users
    ann("run", "--env=LD_DEBUG=libs", f"--env=LD_DEBUG_OUTPUT={hr.cwd}/loaded", "true")
    written = list(hr.cwd.glob("loaded.*"))
    assert {path.owner() for path in written} == {ann.name}


def test_a_guests_views_work_beside_anothers_failure_and_keep_it_private(users):
    hr, ann, bob = users
    failed = ann("submit", "--job-name=anns", "--env=T=s3cret", "sleep", "999").stdout.strip()
    after = ann("submit", f"--dependency=afterok:{failed}", "true").stdout.strip()
    ann("job", "wait-event", failed, "start")
    ann("job", "raise", "--type=fault", "-m", "s3cret", failed)
    ann("job", "wait-event", after, "clean")
    cause = "jobs", "-no", "{root_cause}", after
    assert ann(*cause).stdout.strip() and not bob(*cause).stdout.strip()
    page = hr.cwd / f"{os.urandom(4).hex()}.html"
    bob("report", f"--output={page}")
    assert "anns" in page.read_text() and "s3cret" not in page.read_text()
    simulated = "simulate", "--history", "--json"
    assert json.loads(bob(*simulated).stdout)["jobs"] == hr.json(*simulated)["jobs"]
    seen = bob.python(VIEWS_OF_A_JOB, failed).stdout
    assert "(anns) failed" in seen and "spans: 1" in seen and "s3cret" not in seen


def test_the_owners_notes_do_not_reach_a_guest_through_a_global_symbol(site, accounts):
    hr, uris = site
    ann = Guest(hr, accounts[0][0], uris["socket"], 0)
    maker = hr.submit("--urgency=hold", "--dependency=string:g?type=out&scope=global", "true")
    job = ann("submit", "--dag=g", "--dependency=string:g?type=in&scope=global", "true").stdout
    hr("cancel", "-m", "s3cret", maker)
    seen = ann("dag", "wait", "g", status=1).stderr + ann("why", job.strip()).stdout
    assert seen.count("was canceled") == 2 and "s3cret" not in seen


def test_a_killed_manager_comes_back_for_its_guests(users):
    hr, ann, _ = users
    script = "echo up; read line; echo $line"
    with ann.spawn("run", "sh", "-c", script, stdin=subprocess.PIPE) as run:
        assert run.stdout.readline() == "up\n"
        hr.kill_manager()
        assert ann("run", "echo", "new").stdout == "new\n"
        assert run.communicate("on\n")[0] == "on\n" and run.returncode == 0


def test_root_sees_into_a_guests_ended_batch_job_as_that_guest(open_hr, accounts):
    hr, name = open_hr, accounts[0][0]
    hr.start("--multi-user", prefix=KEEPING_ACCESS)
    (home := hr.cwd / "home").mkdir()
    shutil.chown(home, name)
    ann = Guest(hr, name, hr.instance.uri, 0)
    flags = "--wait", "-n1", f"--env=XDG_STATE_HOME={home}", "--output=none"
    job = ann("batch", *flags, "--wrap", "headrace run --job-name=inner true").stdout.strip()
    names = "-a", "-no", "{name}"
    assert "inner" in hr("jobs", "-A", "-R", *names, prefix=KEEPING_ACCESS).stdout
    assert hr("proxy", job, "headrace", "jobs", *names, prefix=KEEPING_ACCESS).stdout == "inner\n"
    assert {path.owner() for path in home.rglob("*")} == {name}


def test_start_warns_of_a_python_that_guests_cannot_read(open_hr):
    (closed := open_hr.cwd / "closed").mkdir(0o700)
    (closed / "venv").symlink_to(sys.prefix)
    start = closed / "venv/bin/python", "-m", "headrace", "start", "--multi-user", "true"
    done = subprocess.run(start, env=open_hr.env, capture_output=True, text=True, check=True)
    assert f"warning: {closed} is not open to every user" in done.stderr


def test_without_the_flag_nobody_else_gets_in(hr, accounts):
    hr.start()
    stranger = Guest(hr, accounts[0][0], hr.instance.uri, 0)
    assert "another user's" in stranger("jobs", status=1).stderr


def test_a_guests_live_page_shows_and_changes_only_their_own(users):
    hr, ann, bob = users
    ended = ann("submit", "--dag=private", "sh", "-c", "echo s3cret >&2; false").stdout.strip()
    hr.instance.job(ended).wait()
    waiting, own = (user("submit", "--urgency=0", "echo", user.name) for user in (ann, bob))
    ended, waiting, own = (
        hr.instance.job(text).id.f58plain for text in (ended, waiting.stdout, own.stdout)
    )
    web = Web(hr, prefix=bob._how["prefix"], env=hr.env | bob._how["env"])
    assert web.ask("jobs?state=pending").ids() == [own]
    assert web.ask("jobs?state=pending&user=all").ids() == [own, waiting]
    for view in ("", "jobs?user=all", "timeline", "dags", "nodes", f"jobs/{ended}"):
        page = web.ask(view)
        assert page.status == 200 and "s3cret" not in page.text
    assert web.ask(f"jobs/{ended}/output").status == 409
    assert web.act(f"action=rerun&id={ended}").status == 409
    web.act(f"action=cancel&id={waiting}&id={own}")
    assert hr.instance.job(own).wait().result == "CANCELED"
    assert hr.instance.job(waiting).info().result is None
    web.process.terminate()
